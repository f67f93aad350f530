"""What teleoperation asks of the other nodes, and what it knows about them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from so106_core.arrays import Array
from so106_core.interface.commands import JointTarget
from so106_core.interface.status import Status
from so106_core.scene import Obstacle


class Call(NamedTuple):
    """A Trigger service to call."""

    service: Literal["stop", "resume", "home"]


class PoseGoal(NamedTuple):
    """A pose of `tcp` in `base_link` (4 × 4) for the planner."""

    pose: Array


Order = Call | PoseGoal | JointTarget


@dataclass
class Readings:
    """The newest news of the arm, for display. The node fills it in."""

    joints: Array | None = None  # Measured, for each of the figures' names.
    controller: Status | None = None  # None while the controller is silent.
    planner: Status | None = None
    plan: Array = field(default_factory=lambda: np.empty((0, 3)))  # The tool's path [m].
    objects: tuple[Obstacle, ...] = ()  # The sim's loose ones.
    grasped: frozenset[str] = frozenset()  # The names of those that are between the jaws.
