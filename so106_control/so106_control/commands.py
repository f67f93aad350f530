"""Checks a joint command whole, and splits it between the arm and the gripper."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from so106_control.reference.chunks import Knots
from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.interface.backend import BackendInfo
from so106_core.interface.checks import check_positions, check_times, check_values, joint_indices
from so106_core.interface.commands import MAX_TARGET_AGE_S, Chunk, JointTarget, Owner, check_stamp
from so106_core.robot import GRIPPER

_ABSURD_RATE = 20.0  # rad/s or N·m: several times what any of these servos can do.
_ABSURD_RESIDUAL_RAD = 1.0


class Split(NamedTuple):
    """Where a command's values go."""

    columns: list[int]  # The arm joints that it names,
    picks: list[int]  # and the place of each among its values.
    gripper: int | None  # The gripper's place among its values.


def _split(names: tuple[str, ...], indices: list[int]) -> Split:
    picks = [place for place, name in enumerate(names) if name != GRIPPER]
    gripper = names.index(GRIPPER) if GRIPPER in names else None
    return Split([indices[i] for i in picks], picks, gripper)


def _check_size(
    values: Array, split: Split, names: tuple[str, ...], most: float, unit: str
) -> None:
    if split.picks:
        sizes = np.abs(values[..., split.picks]).reshape(-1, len(split.picks)).max(axis=0)
        if sizes.max() > most:
            name = names[split.picks[int(sizes.argmax())]]
            raise Refusal(f"{sizes.max():.6g} {unit} on {name} cannot be meant: check the units")


def _check_inside(values: Array, names: tuple[str, ...], at: list[int], info: BackendInfo) -> None:
    if values.shape == (len(at),):  # The usual case, found cheaply.
        pairs = zip(at, values.tolist(), strict=True)
        if all(info.lower[i] <= value <= info.upper[i] for i, value in pairs):
            return
    check_positions(values, names, floats(info.lower)[at], floats(info.upper)[at])


def check_target(target: JointTarget, info: BackendInfo, now_s: float) -> tuple[str, Array, Split]:
    """Return the field that acts (the first of position, velocity and effort), and its values.

    A field that is all NaN counts as absent, since ros2_control publishes unused ones so.
    """
    check_stamp(target.stamp_s, now_s, streamed=True)
    indices = joint_indices(target.names, info.names)
    given = {"position": target.position, "velocity": target.velocity, "effort": target.effort}
    given = {kind: row for kind, row in given.items() if not all(map(math.isnan, row.tolist()))}
    if not given:
        raise Refusal("the target has no positions, velocities or efforts but nan")
    for kind, values in given.items():
        check_values(values, target.names, kind)
    (kind, values), split = next(iter(given.items())), _split(target.names, indices)
    if kind == "position":
        _check_inside(values, target.names, indices, info)
    else:
        unit = "rad/s" if kind == "velocity" else "N·m"
        _check_size(values, split, target.names, _ABSURD_RATE, unit)
    return kind, values, split


def check_residual(target: JointTarget, info: BackendInfo, now_s: float) -> Split:
    """Check an offset in the positions of arm joints. A zero for the gripper is let pass."""
    check_stamp(target.stamp_s, now_s, streamed=True)
    split = _split(target.names, joint_indices(target.names, info.names))
    check_values(target.position, target.names, "position")
    if not split.columns or (split.gripper is not None and target.position[split.gripper] != 0.0):
        raise Refusal("a residual is for the arm joints, not the gripper")
    _check_size(target.position, split, target.names, _ABSURD_RESIDUAL_RAD, "rad")
    return split


def check_chunk(chunk: Chunk, info: BackendInfo, now_s: float) -> Split:
    """Check all of a chunk but whether it has expired."""
    check_times(chunk.times_s)
    check_stamp(chunk.stamp_s, now_s, streamed=False)
    indices = joint_indices(chunk.names, info.names)
    split = _split(chunk.names, indices)
    for values in (chunk.positions, chunk.velocities):
        if values is not None and (values.ndim != 2 or len(values) != len(chunk.times_s)):
            raise Refusal(f"the chunk needs a row of values for each of {len(chunk.times_s)} times")
    _check_inside(chunk.positions, chunk.names, indices, info)
    if chunk.velocities is not None:
        check_values(chunk.velocities, chunk.names, "velocity")
        _check_size(chunk.velocities, split, chunk.names, _ABSURD_RATE, "rad/s")
    return split


def check_not_expired(chunk: Chunk, now_s: float) -> None:
    """A lone point is a goal, so it may be as late as a streamed target."""
    late_s = now_s - chunk.stamp_s - chunk.times_s[-1]
    if late_s > (MAX_TARGET_AGE_S if len(chunk.times_s) == 1 else 0.0):
        raise Refusal(f"the chunk has expired: its last point was due {late_s:.6g} s ago")


def knots_of(chunk: Chunk, picks: list[int]) -> Knots:
    """Take some of a chunk's columns."""
    velocities = None if chunk.velocities is None else chunk.velocities[:, picks]
    return Knots(chunk.stamp_s + chunk.times_s, chunk.positions[:, picks], velocities)


def check_brake(chunk: Chunk, info: BackendInfo) -> Split:
    """A chunk with no points is for the joints that it names: all, unless it is a source's."""
    names = chunk.names or tuple(
        n for n in info.names if n != GRIPPER or chunk.source is Owner.DIRECT
    )
    return _split(names, joint_indices(names, info.names))
