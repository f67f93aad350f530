"""A path through tool poses, with blended corners, timed at a speed."""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.interface.commands import MAX_HORIZON_S, MAX_POINTS

_ACCELERATION_M_S2 = 1.0  # Along the path, and across it in a corner.
_METRES_PER_RAD = 0.1  # A turn of the tool takes at least as long as a move of this much.
_SPACING_M, _STEP_S = 0.0005, 0.02


def blended(points: Array, blend_m: float) -> tuple[Array, Array]:
    """Return close points along the path, and each one's place among those given, 0 to n − 1.

    Each corner is a circular arc that leaves its two sides `blend_m` from it, or at their middles.
    """
    lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
    cuts = np.r_[0.0, np.minimum(np.minimum(lengths[:-1], lengths[1:]) / 2, blend_m), 0.0]
    sides = np.diff(points, axis=0) / np.maximum(lengths, 1e-12)[:, None]
    path, places = [points[:1]], [np.zeros(1)]
    for i, length in enumerate(np.maximum(lengths, 1e-12)):
        count = max(math.ceil(min(length / _SPACING_M, 2000)), 40)
        along = np.linspace(cuts[i], length - cuts[i + 1], count + 1)[1:]
        path.append(points[i] + along[:, None] * sides[i])
        places.append(i + along / length)
        if (cut := cuts[i + 1]) > 1e-6:  # An arc is a rational Bézier curve.
            t, weight = (
                np.linspace(0.0, 1.0, 41)[1:, None],
                np.linalg.norm(sides[i] + sides[i + 1]) / 2,
            )
            total = (1 - t) ** 2 + 2 * weight * t * (1 - t) + t**2
            path.append(
                points[i + 1] + cut * (t**2 * sides[i + 1] - (1 - t) ** 2 * sides[i]) / total
            )
            places.append(i + 1 + cut * (t[:, 0] / lengths[i + 1] - (1 - t[:, 0]) / length))
    return np.concatenate(path), np.concatenate(places)


def timed_path(poses: Array, speed_m_s: float, blend_m: float) -> tuple[Array, Array]:
    """Return times [s] and poses along the path through `poses`, from rest to rest."""
    if not 0 < speed_m_s < math.inf or not 0 <= blend_m < math.inf:
        raise Refusal(
            f"the speed must be positive and the blend 0 or more, not {speed_m_s} and {blend_m}"
        )
    points, places = blended(poses[:, :3, 3], blend_m)
    turn = Slerp(np.arange(len(poses)), Rotation.from_matrix(poses[:, :3, :3]))
    turns = turn(places.clip(0, len(poses) - 1))
    steps = np.c_[
        np.diff(points, axis=0), _METRES_PER_RAD * (turns[1:] * turns[:-1].inv()).as_rotvec()
    ]
    lengths = np.maximum(np.linalg.norm(steps[:, :3], axis=1), np.linalg.norm(steps[:, 3:], axis=1))
    moving = lengths > 1e-9
    if moving.sum() < 2:
        return floats([_STEP_S, 2 * _STEP_S]), poses[[-1, -1]]
    steps, lengths, kept = steps[moving], lengths[moving], np.r_[True, moving]
    bends = np.linalg.norm(np.diff(steps / lengths[:, None], axis=0), axis=1)
    radii = (lengths[:-1] + lengths[1:]) / 2 / np.maximum(bends, 1e-12)
    most = np.r_[0.0, np.minimum(speed_m_s**2, _ACCELERATION_M_S2 * radii), 0.0]  # Speeds, squared.
    gained = 2 * _ACCELERATION_M_S2 * np.r_[0.0, lengths.cumsum()]
    most = np.minimum.accumulate(most - gained) + gained
    speeds = np.sqrt((np.minimum.accumulate((most + gained)[::-1])[::-1] - gained).clip(0.0))
    due_s = np.r_[0.0, (2 * lengths / (speeds[:-1] + speeds[1:])).cumsum()]
    if due_s[-1] > MAX_HORIZON_S:
        raise Refusal(f"the path would take {due_s[-1]:.0f} s: the limit is {MAX_HORIZON_S:g} s")
    times_s = np.linspace(0.0, due_s[-1], min(math.ceil(due_s[-1] / _STEP_S) + 2, MAX_POINTS))
    timed = np.tile(np.eye(4), (len(times_s), 1, 1))
    timed[:, :3, 3] = np.column_stack([np.interp(times_s, due_s, axis) for axis in points[kept].T])
    timed[:, :3, :3] = turn(
        np.interp(times_s, due_s, places[kept]).clip(0, len(poses) - 1)
    ).as_matrix()
    return times_s, timed


def twists(times_s: Array, poses: Array) -> Array:
    """The tool's velocity [m/s, rad/s] as it leaves each pose."""
    turns = Rotation.from_matrix(poses[:, :3, :3])
    steps = np.c_[np.diff(poses[:, :3, 3], axis=0), (turns[1:] * turns[:-1].inv()).as_rotvec()]
    return np.vstack([steps / np.diff(times_s)[:, None], np.zeros_like(steps[0])])
