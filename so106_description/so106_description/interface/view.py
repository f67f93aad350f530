"""The controller as IK, the planner and teleoperation see it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from so106_description.arrays import Array
from so106_description.errors import Refusal
from so106_description.interface.commands import Chunk, Owner, check_resumed
from so106_description.interface.status import Status
from so106_description.scene import Obstacle

MODES = ("position", "impedance", "freedrive")

# Refusals that the controller gives, and that its sources give on its behalf.
NEEDS_CALIBRATION = "only joint positions, home and park work until you run `so106 calibrate`"
IN_FREEDRIVE = "the controller is in freedrive mode: run `so106 set mode position`"
GRABBED = "teleoperation holds the arm: release the marker"


@dataclass(frozen=True)
class ActionSchema:
    """What a command means just now; `action_schema` is its JSON. Tuples follow `joints`."""

    joints: tuple[str, ...]
    units: tuple[str, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    max_velocity: tuple[float, ...]  # In force: `speed_scale` is already applied.
    max_acceleration: tuple[float, ...]
    max_jerk: tuple[float, ...]
    max_effort: tuple[float, ...]
    mode: str
    speed_scale: float
    kp: tuple[float, ...]  # The six arm joints.
    kd: tuple[float, ...]
    ki: tuple[float, ...]
    stiffness: tuple[float, ...]  # Impedance mode's spring: 3 × N/m, 3 × N·m/rad.
    control_rate_hz: float
    bus_rate_hz: float
    calibrated: bool
    identified: bool
    tool: str
    base_frame: str = "base_link"
    tool_frame: str = "tcp"
    version: int = 1


@dataclass(frozen=True, eq=False)
class ControllerView:
    """The newest `reference`, `controller/status` and `action_schema`."""

    time_s: float  # Of the reference.
    position: Array  # The reference, for each of schema.joints.
    velocity: Array
    state: str  # holding, moving, starved, stopped or fault
    owner: Owner
    # When the owning command arrived, or the last stop, resume, mode change or new epoch.
    owner_since_s: float
    grabbed: bool  # Teleoperation excludes the rest.
    guard: str  # The guards that are acting, joined by commas; empty if none.
    schema: ActionSchema
    resumed_since_s: float = -math.inf  # Commands stamped before the last `resume` are refused.

    @property
    def held_back(self) -> bool:
        """Whether the collision guard is slowing the reference."""
        return not {"table", "self", "obstacle"}.isdisjoint(self.guard.split(","))

    def check_accepts(
        self, source: Owner, stamp_s: float = math.inf, *, needs_calibration: bool = True
    ) -> None:
        """Raise `Refusal` if the controller would refuse motion from this source."""
        if self.state in ("stopped", "fault"):
            raise Refusal(
                f"the controller's state is {self.state}: run `so106 resume`, "
                "with --torque if torque is off"
            )
        check_resumed(stamp_s, self.resumed_since_s)
        if needs_calibration and not self.schema.calibrated:
            raise Refusal(NEEDS_CALIBRATION)
        if self.schema.mode == "freedrive":
            raise Refusal(IN_FREEDRIVE)
        if self.grabbed and source is not Owner.TELEOP:
            raise Refusal(GRABBED)

    def displaces(self, source: Owner, issued_s: float) -> bool:
        """Whether a goal that arrived at `issued_s` has lost the arm, and must be dropped."""
        return self.owner is not source and self.owner_since_s > issued_s


class MotionSource(Protocol):
    """A core that feeds the controller chunks by a private route: IK or the planner."""

    period_s: float

    def update(self, now_s: float, view: ControllerView) -> Chunk | None:
        """Advance. Call it every `period_s`, and at once after handing over a new command."""

    def let_go(self) -> None:
        """Drop the command that is under way."""

    def set_obstacles(self, obstacles: Sequence[Obstacle], now_s: float) -> None:
        """Replace the fixed obstacles."""

    def status(self) -> Status:
        """The state word and figures, without the refusal count, which the node adds."""
