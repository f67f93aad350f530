"""A caller's joints, poses and times as checked arrays, so that a mistake raises at the call."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.interface.checks import (
    check_point_count,
    check_positions,
    check_times,
    check_values,
    joint_indices,
)
from so106_core.interface.view import ActionSchema
from so106_core.robot import GRIPPER
from so106_ros.wire.geometry import pose_values, to_poses

# By name; or in the arm's order, with or without the gripper.
Joints = Mapping[str, ArrayLike] | ArrayLike


def _numbers(values: ArrayLike | list[ArrayLike], what: str) -> Array:
    try:
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise Refusal(f"{what} must be numbers, in rows of equal length") from None


def vector(values: ArrayLike, length: int, what: str) -> Array:
    array = _numbers(values, what)
    if array.shape != (length,) or not np.isfinite(array).all():
        raise Refusal(f"{what} must be {length} finite numbers, not {str(array.tolist())[:80]}")
    return array


def joints(
    given: Joints, schema: ActionSchema, what: str = "position", ndim: int = 1
) -> tuple[tuple[str, ...], Array]:
    """Return the names, and their values: one row, or with `ndim` 2 a row for each step."""
    if isinstance(given, Mapping):
        names, values = tuple(map(str, given)), _numbers(list(given.values()), f"each {what}").T
    else:
        values = _numbers(given, f"each {what}")
        count = values.shape[-1] if values.ndim else 1
        if count not in (schema.dof, len(schema.joints)):
            raise Refusal(f"got {count} {what} values: give one for {', '.join(schema.joints)}")
        names = schema.joints[:count]
    indices = joint_indices(names, schema.joints)
    if values.ndim != ndim:
        wanted = "a value for each joint" if ndim == 1 else "a row for each step"
        raise Refusal(f"give {wanted}, not an array of shape {values.shape}")
    if ndim == 2:
        check_point_count(len(values))
    if what == "position":
        check_positions(values, names, floats(schema.lower)[indices], floats(schema.upper)[indices])
    check_values(values, names, what)
    return names, floats(values)


def arm_joints(given: Joints, schema: ActionSchema) -> tuple[tuple[str, ...], Array]:
    """As `joints`, for a command that does not move the gripper."""
    names, values = joints(given, schema)
    if GRIPPER in names:
        raise Refusal("give only the arm's six joints here, and move the gripper with grip()")
    return names, values


def poses(given: ArrayLike, ndim: int = 2) -> Array:
    """Return a 4 × 4 pose, or with `ndim` 3 one for each step."""
    values = _numbers(given, "a pose")
    if values.ndim != ndim or values.shape[-2:] != (4, 4):
        wanted = "a pose must be a 4 × 4 matrix" if ndim == 2 else "the poses must be n × 4 × 4"
        raise Refusal(f"{wanted}, not an array of shape {values.shape}")
    stack = values.reshape(-1, 4, 4)
    check_point_count(len(stack))
    if np.abs(to_poses(floats([pose_values(pose) for pose in stack])) - stack).max() > 5e-3:
        raise Refusal("a pose must hold a rotation and a position, over a last row of 0 0 0 1")
    return values


def step_times(count: int, rate_hz: float | None, times_s: ArrayLike | None) -> Array:
    """Return each step's time from the start of its chunk."""
    if rate_hz is not None and times_s is None:
        if not 0 < rate_hz < math.inf:
            raise Refusal(f"rate_hz must be positive, not {rate_hz}")
        times = (np.arange(count) + 1) / rate_hz
    elif times_s is not None and rate_hz is None:
        times = vector(times_s, count, "times_s")
    else:
        raise Refusal("give either rate_hz or times_s")
    check_times(floats(times))
    return floats(times)
