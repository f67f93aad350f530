"""What the controller says of itself. Read these only once `ready`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from so106_control.reference.chunks import ChunkMotion
from so106_control.reference.generator import ReferenceGenerator
from so106_control.supervisor import Supervisor
from so106_core.arrays import Array
from so106_core.chain import forward
from so106_core.errors import So106Error
from so106_core.interface.backend import BackendInfo, ServoState
from so106_core.interface.commands import Owner
from so106_core.interface.status import Status, StatusValue
from so106_core.interface.view import TORQUE_OFF, ActionSchema, ControllerView
from so106_core.loads import overload
from so106_core.robot import GRIPPER, TWIST_SIZE

TOLERANCE_M, TOLERANCE_RAD = 0.005, 0.03  # A move has arrived: at the tool, and at each joint.
_GUARD_SHOWN_S = 0.25  # So that a status at 20 Hz cannot miss a guard that acted once.


class ChunkProgress(NamedTuple):
    """The newest chunk from `joint_trajectory`."""

    label: str
    arrival_s: float
    due_s: Array


class Reference(NamedTuple):
    """The reference of every joint, and the torque that the law wants for it."""

    time_s: float
    position: Array
    velocity: Array
    acceleration: Array
    effort: Array


class Reports:
    """A read-only face of the supervisor."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._arm = supervisor, supervisor.arm
        self._generators: list[ReferenceGenerator] = [self._arm.generator]
        if supervisor.gripper:
            self._generators.append(supervisor.gripper.generator)
        self._schema: tuple[object, ActionSchema] | None = None
        self.chunk: ChunkProgress | None = None
        self.commanded_s = -math.inf

    @property
    def ready(self) -> bool:
        """Whether the back end has been heard from, and the reference has started."""
        return self._arm.generator.time_s > -math.inf

    @property
    def has_backend(self) -> bool:
        return self._supervisor.info is not None

    @property
    def braking(self) -> bool:
        """Whether any reference is still under way."""
        return not all(generator.at_rest for generator in self._generators)

    @property
    def measured(self) -> ServoState:
        if self._supervisor.state is None:
            raise So106Error("no servo state has arrived yet")
        return self._supervisor.state

    @property
    def backend(self) -> BackendInfo:
        if self._supervisor.info is None:
            raise So106Error("the back end has not described itself yet")
        return self._supervisor.info

    @property
    def state(self) -> str:
        """holding, moving, starved, blocked, stopped or fault. The gripper is reported apart."""
        supervisor = self._supervisor
        if supervisor.latch or not self.backend.torque_on:
            return supervisor.latch or "stopped"
        if self._arm.blocked:
            return "blocked"
        if self._arm.generator.starved:
            return "starved"
        return "moving" if self._arm.busy else "holding"

    @property
    def fault(self) -> str:
        """Why the arm is halted, if it was not told to stop."""
        return self._supervisor.cause or ("" if self.backend.torque_on else TORQUE_OFF)

    @property
    def guard(self) -> str:
        """The guards that have just acted, joined by commas."""
        since_s = self._supervisor.tick_s - _GUARD_SHOWN_S
        acted = self._arm.generator.acted
        names = {name for name, time_s in acted.items() if time_s > since_s}
        return ",".join(sorted(names | {"contact"} if self._arm.blocked else names))

    @property
    def shortfall(self) -> str:
        """How the measured arm misses the reference, if it should be on it and is not."""
        errors = self._arm.law.table["error"]
        if self._arm.regime != "position" or not self.backend.calibrated:
            return ""
        if abs(errors[worst := np.abs(errors).argmax()]) > TOLERANCE_RAD:
            name = self.backend.names[worst]
            return f"{name} is {abs(errors[worst]):.2f} rad short: is something in the way?"
        gap = forward(self._arm.law.chain, self.measured.position)[1][:3] @ errors
        if (gap_m := math.sqrt(gap @ gap)) > TOLERANCE_M:
            return f"the tool is {1e3 * gap_m:.0f} mm short: is something in the way?"
        return ""

    @property
    def overload(self) -> str:
        """Which servo is too weak for the weight of the arm and what it holds, if one is."""
        return overload(self.backend.names, self._arm.law.table["gravity"], self.backend.max_effort)

    @property
    def headline(self) -> tuple[object, ...]:
        """The part of the status whose change should be published at once. Cheap."""
        supervisor = self._supervisor
        gripper = supervisor.gripper and supervisor.gripper.state
        return (
            self.state,
            supervisor.ownership.owner,
            supervisor.mode,
            self._running_chunk and self._running_chunk.label,
            gripper,
        )

    @property
    def _running_chunk(self) -> ChunkProgress | None:
        """The chunk, unless a stop, a fault, freedrive or a new epoch has dropped it."""
        chunk, ownership = self.chunk, self._supervisor.ownership
        barred_s = ownership.not_before_s if ownership.owner is Owner.NONE else -math.inf
        return chunk if chunk and chunk.arrival_s > barred_s else None

    def _consumed(self, chunk: ChunkProgress) -> int:
        now_s, motion = self._supervisor.tick_s, self._arm.generator.motion
        due = int(chunk.due_s.searchsorted(now_s))
        if isinstance(motion, ChunkMotion) and motion.slowed:
            return max(min(due, len(chunk.due_s) - motion.points_left(now_s)), 0)
        return due

    def reference(self) -> Reference:
        supervisor = self._supervisor
        state = np.concatenate([generator.state for generator in self._generators], axis=1)
        effort = self._arm.law.table["torque"].tolist()
        if supervisor.gripper:
            effort.append(supervisor.gripper.force_n)
        return Reference(self._arm.generator.time_s, state[0], state[1], state[2], np.array(effort))

    def tool_pose(self) -> Array:
        """The measured pose of `tcp` in `base_link`, 4 × 4."""
        return forward(self._arm.law.chain, self.measured.position)[0]

    def external_wrench(self) -> Array:
        """The estimated force and moment on the tool [N, N·m], along `base_link`'s axes."""
        return self._arm.estimator.wrench() if self.backend.torque_on else np.zeros(TWIST_SIZE)

    def status(self) -> Status:
        supervisor, chunk = self._supervisor, self._running_chunk
        acted = self._arm.generator.acted
        return Status(
            self.state,
            {
                "owner": supervisor.ownership.owner.value,
                "owner_since_s": supervisor.ownership.not_before_s,
                "resumed_since_s": supervisor.resumed_s,
                "grabbed": supervisor.ownership.grabbed(supervisor.tick_s),
                "mode": supervisor.mode,
                "guard": self.guard,
                "last_guard": max(acted, key=acted.__getitem__, default=""),
                "fault": self.fault,
                "chunk": chunk.label if chunk else "",
                "chunk_steps": len(chunk.due_s) if chunk else 0,
                "chunk_consumed": self._consumed(chunk) if chunk else 0,
                "gripper": supervisor.gripper.state if supervisor.gripper else "none",
                "gripper_since_s": supervisor.gripper.commanded_s if supervisor.gripper else 0.0,
                "tracking_error_rad": float(np.abs(self._arm.law.table["error"]).max()),
                "shortfall": self.shortfall,
                "overload": self.overload,
                "contact_since_s": acted.get("contact", -math.inf),
                "residual": self._arm.generator.offset is not None,
            },
            tuple(supervisor.results),
        )

    def health(self) -> dict[str, StatusValue]:
        """Figures for /diagnostics. `saturated`: torque hit its cap in the last second."""
        supervisor = self._supervisor
        return {
            "saturated": supervisor.tick_s - self._arm.generator.acted.get("torque", -math.inf)
            < 1.0,
            "command_age_s": supervisor.tick_s - self.commanded_s,
            "state_age_s": supervisor.tick_s - self.measured.time_s,
            "bus_rate_hz": self.backend.rate_hz,
        }

    def schema(self) -> ActionSchema:
        """The same object for as long as nothing in it changes."""
        supervisor, info = self._supervisor, self.backend
        key = info, supervisor.settings, self._arm.impedance.stiffness
        if self._schema is None or self._schema[0] != key:
            limits = np.concatenate([each.limits for each in self._generators], axis=1).tolist()
            lower, upper, velocity, acceleration, jerk = map(tuple, limits)
            schema = ActionSchema(
                joints=info.names,
                units=tuple("m" if name == GRIPPER else "rad" for name in info.names),
                lower=lower,
                upper=upper,
                max_velocity=velocity,
                max_acceleration=acceleration,
                max_jerk=jerk,
                max_effort=info.max_effort,
                mode=supervisor.mode,
                speed_scale=supervisor.settings.speed_scale,
                kp=supervisor.settings.kp,
                kd=supervisor.settings.kd,
                ki=supervisor.settings.ki,
                stiffness=self._arm.impedance.stiffness,
                control_rate_hz=1.0 / supervisor.dt_s,
                bus_rate_hz=info.rate_hz,
                calibrated=info.calibrated,
                identified=info.identified,
                tool=supervisor.figures.tool,
                robot=supervisor.figures.robot,
                contact_limit_n=supervisor.settings.contact_limit_n,
                tool_pose=tuple(supervisor.figures.tcp[:3].ravel().tolist()),
            )
            self._schema = key, schema
        return self._schema[1]

    def view(self) -> ControllerView:
        """What IK and the planner would gather from the controller's topics."""
        supervisor, reference = self._supervisor, self.reference()
        return ControllerView(
            time_s=reference.time_s,
            position=reference.position,
            velocity=reference.velocity,
            state=self.state,
            owner=supervisor.ownership.owner,
            owner_since_s=supervisor.ownership.not_before_s,
            grabbed=supervisor.ownership.grabbed(supervisor.tick_s),
            guard=self.guard,
            schema=self.schema(),
            resumed_since_s=supervisor.resumed_s,
            fault=self.fault,
            results=tuple(supervisor.results),
            contact_s=self._arm.generator.acted.get("contact", -math.inf),
            shortfall=self.shortfall,
            offset=self._arm.generator.offset is not None,
        )
