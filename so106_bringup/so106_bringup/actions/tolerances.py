"""How far the arm may be from a trajectory, by the rules of control_msgs/JointTolerance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.robot import GRIPPER

USE_DEFAULT = 0.0
NO_LIMIT = -1.0


class JointTolerance(Protocol):
    """One joint's entry in a goal. Its acceleration is not read: nothing measures that."""

    @property
    def name(self) -> str: ...
    @property
    def position(self) -> float: ...
    @property
    def velocity(self) -> float: ...


@dataclass(frozen=True, eq=False)
class Tolerances:
    """The largest position (row 0) and velocity (row 1) error of each joint; inf for no limit."""

    names: tuple[str, ...]
    limits: Array

    @classmethod
    def uniform(
        cls, names: tuple[str, ...], position_rad: float = np.inf, velocity_rad_s: float = np.inf
    ) -> Tolerances:
        """The same for each arm joint, and none for the gripper, which an object may stop."""
        columns = [(np.inf,) * 2 if n == GRIPPER else (position_rad, velocity_rad_s) for n in names]
        return cls(names, np.array(columns).T)

    def overridden(self, entries: Sequence[JointTolerance], joints: Sequence[str]) -> Tolerances:
        """Apply a goal's entries. They may name any of `joints`, moved by the goal or not."""
        limits = self.limits.copy()
        for entry in entries:
            if entry.name not in joints:
                raise Refusal(f"a tolerance names the unknown joint {entry.name[:40]!r}")
            for row, value in enumerate((entry.position, entry.velocity)):
                if not (value >= 0 or value == NO_LIMIT):
                    raise Refusal(f"a tolerance of {entry.name} is {value:g}: use -1 for no limit")
                if entry.name in self.names and value != USE_DEFAULT:
                    limits[row, self.names.index(entry.name)] = value if value > 0 else np.inf
        return Tolerances(self.names, limits)

    def violation(self, error: Array) -> str:
        """Name the worst error, of those laid out as `limits`, that is too large; else ""."""
        share = np.abs(error) / self.limits
        row, column = np.unravel_index(share.argmax(), share.shape)
        if share[row, column] <= 1:
            return ""
        name = self.names[column]
        unit = ("m" if name == GRIPPER else "rad") + ("/s" if row else "")
        return (
            f"{name} has a {'velocity' if row else 'position'} error of {error[row, column]:.4g} "
            f"{unit}, over the tolerance of {self.limits[row, column]:.4g}"
        )
