"""What a gripper action's goal asks for. No ROS."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from so106_core.errors import Refusal
from so106_core.robot import GRIPPER


class GripperGoal(NamedTuple):
    opening_m: float
    force_n: float | None  # None: the controller's own cap.

    @classmethod
    def read(
        cls, names: Sequence[str], positions: Sequence[float], efforts: Sequence[float]
    ) -> GripperGoal:
        """Check a goal's fields. Stock clients send an effort of 0 or −1 for "no limit"."""
        if list(names) not in ([], [GRIPPER]):
            raise Refusal(f"the only joint is {GRIPPER}, not {str(list(names))[:60]}")
        if len(positions) != 1 or len(efforts) > 1:
            raise Refusal("give exactly one position, and at most one effort")
        if not all(map(math.isfinite, (*positions, *efforts))):
            raise Refusal("the goal holds NaN or infinity")
        return cls(positions[0], efforts[0] if len(efforts) and efforts[0] > 0 else None)
