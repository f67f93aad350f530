"""The controller as other nodes see it, and the states in which it refuses motion."""

from __future__ import annotations

import math
from dataclasses import dataclass

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.commands import Owner
from so106_core.interface.status import HALTED
from so106_core.interface.tickets import REPLACED, Result, Ticket
from so106_core.robot import DEFAULT_ROBOT

MODES = ("position", "impedance", "freedrive")
TORQUE_OFF = "torque is off"
PRESSING = "the arm is pressing on something (contact)"
SETTLE_S = 2.0  # How long the measured arm may take to get within tolerance after a move.
_TAKEN_S = 0.1  # By then the controller has a source's first chunk.

NEEDS_CALIBRATION = "only joint positions, home and park work until you run `so106 calibrate`"


def check_running(state: str, fault: str) -> None:
    """Refuse every motion while the controller is stopped or has a fault."""
    if state in HALTED:
        what = "has a fault" if state == "fault" else "is stopped"
        why = f" ({fault})" if fault else ""
        how = " --torque`" if fault == TORQUE_OFF else "` or call resume"
        raise Refusal(f"the arm {what}{why}: when it is safe, run `so106 resume{how}")


def check_free(source: Owner, mode: str, grabbed: bool) -> None:
    """Refuse a motion of the arm's joints while a person has them."""
    if mode == "freedrive":
        raise Refusal("the controller is in freedrive mode: run `so106 set mode position`")
    if grabbed and source is not Owner.TELEOP:
        raise Refusal("teleoperation holds the arm: release the marker")


def route_id(source: Owner, ticket: Ticket) -> str:
    """The id under which the controller reports that it refused a source's chunk."""
    return f"{source.value}/{ticket.id}"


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
    kp: tuple[float, ...]  # One for each arm joint.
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
    contact_limit_n: float = 10.0
    tool_pose: tuple[float, ...] = ()  # Of `tcp` with all joints at zero: 3 × 4, by rows.
    robot: str = DEFAULT_ROBOT  # A built-in arm, or the path of a robot file on its computer.

    @property
    def dof(self) -> int:
        """How many joints the arm has, without the gripper."""
        return len(self.kp)


@dataclass(frozen=True, eq=False)
class ControllerView:
    """The newest `reference`, `controller/status` and `action_schema`."""

    time_s: float  # Of the reference.
    position: Array  # The reference, for each of schema.joints.
    velocity: Array
    state: str  # holding, moving, starved, blocked, stopped or fault
    owner: Owner
    owner_since_s: float  # The controller's `Admission.not_before_s`.
    grabbed: bool  # Teleoperation excludes the rest.
    guard: str  # The guards that are acting, joined by commas; empty if none.
    schema: ActionSchema
    resumed_since_s: float = -math.inf  # Chunks stamped before the last `resume` are refused.
    fault: str = ""  # Why it is halted, if it was not told to stop.
    results: tuple[Result, ...] = ()
    contact_s: float = -math.inf  # When the contact limit last held a motion back.
    shortfall: str = ""  # How the measured arm misses the reference, if by over the tolerance.
    offset: bool = False  # A residual is riding on the reference.

    @property
    def halted(self) -> bool:
        return self.state in HALTED

    @property
    def held_back(self) -> bool:
        """Whether the collision guard is slowing the reference."""
        return not {"table", "self", "obstacle"}.isdisjoint(self.guard.split(","))

    def blocks(self, began_s: float) -> bool:
        """Whether the contact limit is holding back the motion that began then."""
        return self.state == "blocked" and self.contact_s > began_s + _TAKEN_S

    def check_accepts(self, source: Owner) -> None:
        """Raise `Refusal` if the controller would refuse to move the arm for this source."""
        check_running(self.state, self.fault)
        check_free(source, self.schema.mode, self.grabbed)

    def check_calibrated(self) -> None:
        if not self.schema.calibrated:
            raise Refusal(NEEDS_CALIBRATION)

    def displaces(self, source: Owner, sent_s: float) -> str:
        """What has come after a command to this source, and ends it; empty if nothing has."""
        if self.owner is Owner.NONE and self.owner_since_s > sent_s:
            return "the last stop, resume, stall or change of mode"
        taken = self.owner not in (source, Owner.NONE) and self.owner_since_s > sent_s
        return REPLACED if taken else ""
