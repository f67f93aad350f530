"""What a target asks for: the cost of an error along, and about, each of the tool's axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.robot import TWIST_SIZE
from so106_ik.poses import METRES_PER_RAD, advance, difference, gaps, numbers

POSITION_COST = 1.0  # 1/m
ORIENTATION_COST = METRES_PER_RAD  # 1/rad

POSITION_TOLERANCE_M = 1e-4
ORIENTATION_TOLERANCE_RAD = math.radians(0.06)


def _three(values: ArrayLike, name: str) -> Array:
    cost = numbers(values, name).ravel()
    if len(cost) not in (1, 3) or not (np.isfinite(cost) & (cost >= 0.0)).all():
        raise Refusal(f"{name} must be one or three numbers from 0 up, not {cost[:9].tolist()}")
    return np.resize(cost, 3)


@dataclass(frozen=True, eq=False)
class Costs:
    """Six weights, scaled so that only their ratios count. A zero leaves that axis free."""

    weights: Array
    full: bool  # No axis is free.
    attainable: Callable[[Array, Array], Array] | None = None  # As `Constraints.attainable`.

    @classmethod
    def of(cls, position: ArrayLike, orientation: ArrayLike) -> Costs:
        weights = np.r_[_three(position, "position_cost"), _three(orientation, "orientation_cost")]
        if not weights.any():
            raise Refusal("position_cost and orientation_cost cannot both be 0")
        weights /= weights.max()
        # Any weaker, and the solver's damping would keep an axis from ever being met.
        weights[weights > 0.0] = np.maximum(weights[weights > 0.0], 0.01)
        return cls(weights, bool(weights.all()))

    def relax(self, target: Array, pose: Array) -> Array:
        """Return the pose nearest `pose` that meets as much of `target` as counts and can be."""
        asked = self._asked(target, pose)
        return asked if self.attainable is None else self.attainable(asked, pose)

    def given_up_rad(self, target: Array, pose: Array) -> float:
        """Return the angle by which `pose` misses `target`, if five joints are to blame."""
        return 0.0 if self.attainable is None else gaps(pose, self._asked(target, pose))[1]

    def _asked(self, target: Array, pose: Array) -> Array:
        if self.full:
            return target
        rotation, counts, step = pose[:3, :3], self.weights > 0.0, np.empty(TWIST_SIZE)
        difference(pose, target, step)
        step = ((step.reshape(2, 3) @ rotation * counts.reshape(2, 3)) @ rotation.T).ravel()
        if counts[3:].sum() == 2:  # The free axis must point the target's way: the least swing.
            free = int(counts[3:].argmin())
            (a, b, c), (x, y, z) = rotation[:, free].tolist(), target[:3, free].tolist()
            normal = np.array([b * z - c * y, c * x - a * z, a * y - b * x])
            sine = math.sqrt(normal @ normal)
            axis = normal / sine if sine > 1e-9 else rotation[:, free - 1]
            step[3:] = axis * math.atan2(sine, a * x + b * y + c * z)
        relaxed = np.empty((4, 4))
        advance(pose, step, 1.0, relaxed)
        return relaxed

    def gaps(self, target: Array, pose: Array) -> tuple[float, float]:
        """Return the distance [m] and the angle [rad] by which `pose` misses what counts."""
        return gaps(pose, self.relax(target, pose))


def is_met(distance_m: float, angle_rad: float) -> bool:
    """Whether gaps are small enough to call a target reached."""
    return distance_m <= POSITION_TOLERANCE_M and angle_rad <= ORIENTATION_TOLERANCE_RAD
