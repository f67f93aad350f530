"""Poses as 4 × 4 matrices: checks, differences and steps. Kernels fill their last argument."""

import math

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.compiled import kernel
from so106_core.errors import Refusal
from so106_core.robot import TWIST_SIZE

# What a radian of orientation counts for when a pose cannot be met exactly.
METRES_PER_RAD = 0.3
_FARTHEST_M = 1e6
_SKEW = 2e-3  # A rotation typed with three decimals passes.


@kernel(inline="always")
def is_pose(pose: Array) -> bool:
    """Whether a 4 × 4 matrix is a rotation and a finite position."""
    fault = abs(pose[3, 0]) + abs(pose[3, 1]) + abs(pose[3, 2]) + abs(pose[3, 3] - 1.0)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        length = pose[0, i] ** 2 + pose[1, i] ** 2 + pose[2, i] ** 2
        dot = pose[0, i] * pose[0, j] + pose[1, i] * pose[1, j] + pose[2, i] * pose[2, j]
        cross = pose[j, 0] * pose[k, 1] - pose[k, 0] * pose[j, 1]
        fault += (abs(length - 1.0) + abs(dot) + abs(cross - pose[i, 2])) / 3.0
    return bool(fault < _SKEW and abs(pose[0, 3]) + abs(pose[1, 3]) + abs(pose[2, 3]) < _FARTHEST_M)


def numbers(values: ArrayLike, what: str) -> Array:
    """Return the values as a fresh float array, or refuse them."""
    try:
        return floats(values)
    except (TypeError, ValueError):
        raise Refusal(f"{what} must be an array of numbers") from None


def checked_vector(values: ArrayLike, length: int, what: str) -> Array:
    """Return `length` finite numbers as a fresh array, or refuse them."""
    vector = numbers(values, what)
    if vector.shape != (length,):
        raise Refusal(f"{what} must be {length} numbers, not an array of shape {vector.shape}")
    if not math.isfinite(sum(vector.tolist())):
        raise Refusal(f"{what} must be finite, not {vector.tolist()}")
    return vector


def checked_pose(values: ArrayLike, what: str = "the pose") -> Array:
    """Return a 4 × 4 pose as a fresh array with exact axes, or refuse it with the cause."""
    pose = numbers(values, what)
    if pose.shape != (4, 4):
        raise Refusal(f"{what} must be a 4 × 4 matrix, not an array of shape {pose.shape}")
    if square_up(pose[None]):
        return pose
    if not np.isfinite(pose).all():
        raise Refusal(f"{what} holds NaN or infinity")
    if np.abs(pose[:3, 3]).sum() >= _FARTHEST_M:
        raise Refusal(f"{what} is over {_FARTHEST_M:g} m away: give its position in metres")
    if np.abs(pose[3] - (0, 0, 0, 1)).max() > _SKEW / 4:
        raise Refusal(f"the last row of {what} must be 0 0 0 1: is it transposed?")
    raise Refusal(f"{what} holds no rotation: its axes must be orthonormal and right-handed")


@kernel
def difference(start: Array, end: Array, out: Array) -> tuple[float, float]:
    """Fill `out` with the shift [m] and the axis-angle turn [rad] from one pose to another.

    Both are along `base_link`'s axes. Returns their lengths.
    """
    turn = np.empty((3, 3))
    for i in range(3):
        out[i] = end[i, 3] - start[i, 3]
        for j in range(3):
            turn[i, j] = end[i, 0] * start[j, 0] + end[i, 1] * start[j, 1] + end[i, 2] * start[j, 2]
    x, y, z = turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]
    cosine = (turn[0, 0] + turn[1, 1] + turn[2, 2] - 1.0) / 2.0
    angle = math.atan2(math.sqrt(x * x + y * y + z * z) / 2.0, cosine)
    if cosine < -0.9:  # Near half a turn the skew part vanishes, so use the symmetric part.
        k = 0 if turn[0, 0] > max(turn[1, 1], turn[2, 2]) else 1 if turn[1, 1] > turn[2, 2] else 2
        for i in range(3):
            out[3 + i] = turn[i, k] + turn[k, i] - 2.0 * cosine * (i == k)
        sign = math.copysign(1.0, x * out[3] + y * out[4] + z * out[5])
        x, y, z = sign * out[3], sign * out[4], sign * out[5]
    scale = angle / max(math.sqrt(x * x + y * y + z * z), 1e-300)
    out[3], out[4], out[5] = x * scale, y * scale, z * scale
    return math.sqrt(out[0] ** 2 + out[1] ** 2 + out[2] ** 2), angle


@kernel
def advance(start: Array, step: Array, fraction: float, out: Array) -> None:
    """Fill `out` with `start`, moved by a fraction of a `difference`. It may be `start` itself."""
    length = max(math.sqrt(step[3] ** 2 + step[4] ** 2 + step[5] ** 2), 1e-300)
    x, y, z = step[3] / length, step[4] / length, step[5] / length
    c, s = math.cos(length * fraction), math.sin(length * fraction)
    for i in range(3):
        u, v, w = start[0, i], start[1, i], start[2, i]
        along = (x * u + y * v + z * w) * (1.0 - c)
        out[0, i] = u * c + (y * w - z * v) * s + x * along
        out[1, i] = v * c + (z * u - x * w) * s + y * along
        out[2, i] = w * c + (x * v - y * u) * s + z * along
        out[i, 3], out[3, i] = start[i, 3] + fraction * step[i], 0.0
    out[3, 3] = 1.0


@kernel
def interpolate(times: Array, poses: Array, at: Array, out: Array) -> None:
    """Fill `out` with the poses at rising times `at`, on straight lines, holding both ends."""
    step, last, k = np.empty(TWIST_SIZE), len(times) - 1, 0
    for i in range(len(at)):
        while k < last and times[k + 1] <= at[i]:
            k += 1
        after = min(k + 1, last)
        difference(poses[k], poses[after], step)
        fraction = max(at[i] - times[k], 0.0) / (times[after] - times[k]) if after > k else 0.0
        advance(poses[k], step, fraction, out[i])


@kernel
def square_up(poses: Array) -> int:
    """Make each pose's axes exactly orthonormal. Return the first that is no pose, or the count."""
    for index in range(len(poses)):
        pose = poses[index]
        if not is_pose(pose):
            return index
        for i in (2, 0, 1):  # z keeps its direction, and each other axis is a cross product.
            j, k = (i + 1) % 3, (i + 2) % 3
            x, y, z = pose[0, i], pose[1, i], pose[2, i]
            if i != 2:
                x = pose[1, j] * pose[2, k] - pose[2, j] * pose[1, k]
                y = pose[2, j] * pose[0, k] - pose[0, j] * pose[2, k]
                z = pose[0, j] * pose[1, k] - pose[1, j] * pose[0, k]
            length = math.sqrt(x * x + y * y + z * z)
            pose[0, i], pose[1, i], pose[2, i] = x / length, y / length, z / length
            pose[3, i] = 0.0
        pose[3, 3] = 1.0
    return len(poses)


def gaps(start: Array, end: Array) -> tuple[float, float]:
    """Return the distance [m] and the angle [rad] between two poses."""
    return difference(start, end, np.empty(TWIST_SIZE))


def pose_from_vector(vector: ArrayLike) -> Array:
    """Return the 4 × 4 pose for x, y, z [m] and an axis-angle vector [rad]."""
    pose = np.eye(4)
    advance(pose, checked_vector(vector, TWIST_SIZE, "a pose (x y z rx ry rz)"), 1.0, pose)
    return pose if is_pose(pose) else checked_pose(pose)


def vector_from_pose(pose: ArrayLike) -> Array:
    """Return x, y, z [m] and the axis-angle vector [rad] of a 4 × 4 pose."""
    vector = np.empty(TWIST_SIZE)
    difference(np.eye(4), checked_pose(pose), vector)
    return vector


def given_up(angle_rad: float) -> str:
    """Say what five joints could not meet."""
    return (
        f"five joints keep the position, and give up {math.degrees(angle_rad):.1f}° of orientation"
    )
