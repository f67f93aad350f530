"""What an environment's actions and observations hold."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from so106_core.arrays import Array, floats
from so106_core.robot import Figures

ACTIONS = ("joint_position", "tool_delta", "impedance")
MAX_STEP_M, MAX_STEP_RAD = 0.02, 0.1  # Of one tool delta.
_REACH_M = 1.0
_OVERSHOOT = 0.1  # A reading may pass a joint's limit by this share of its range.
FAR_M = 100.0


def box(low: ArrayLike, high: ArrayLike) -> Box[Any]:
    return Box(np.asarray(low, np.float32), np.asarray(high, np.float32))


def joint_space(figures: Figures) -> Box[Any]:
    lower, upper = floats(figures.lower), floats(figures.upper)
    return box(lower - _OVERSHOOT * (upper - lower), upper + _OVERSHOOT * (upper - lower))


def action_space(figures: Figures, action: str) -> Box[Any]:
    """The arm's values, then the gripper's opening if there is one."""
    if action == "joint_position":
        return box(figures.lower, figures.upper)
    ends = [MAX_STEP_M, MAX_STEP_RAD] if action == "tool_delta" else [_REACH_M, math.pi]
    most, jaws = np.repeat(ends, 3), slice(figures.dof, None)
    return box(np.append(-most, figures.lower[jaws]), np.append(most, figures.upper[jaws]))


def environment_state(poses: Iterable[Array], goal: ArrayLike = ()) -> NDArray[np.float32]:
    """Each loose object's position, x axis and y axis, then the goal's point if there is one."""
    parts = [pose[:3, axis] for pose in poses for axis in (3, 0, 1)]
    return np.concatenate([*parts, floats(goal)], dtype=np.float32)
