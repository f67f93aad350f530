"""What the controller says of itself. Read these only once `ready`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from so106_control.drive import Drive
from so106_control.reference.chunks import ChunkMotion
from so106_control.reference.generator import ReferenceGenerator
from so106_core.arrays import Array
from so106_core.chain import forward
from so106_core.errors import So106Error
from so106_core.interface.backend import BackendInfo, ServoState
from so106_core.interface.commands import Owner
from so106_core.interface.status import Status, StatusValue
from so106_core.interface.view import TORQUE_OFF, ActionSchema, ControllerView
from so106_core.robot import GRIPPER, TWIST_SIZE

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
    """A read-only face of the drive."""

    def __init__(self, drive: Drive) -> None:
        self._drive = drive
        self._tracks: list[ReferenceGenerator] = [drive.arm.track]
        if drive.gripper:
            self._tracks.append(drive.gripper.track)
        self._schema: tuple[object, ActionSchema] | None = None
        self.chunk: ChunkProgress | None = None
        self.commanded_s = -math.inf

    @property
    def ready(self) -> bool:
        """Whether the back end has been heard from, and the reference has started."""
        return self._drive.arm.track.time_s > -math.inf

    @property
    def has_backend(self) -> bool:
        return self._drive.info is not None

    @property
    def braking(self) -> bool:
        """Whether any reference is still under way."""
        return not all(track.at_rest for track in self._tracks)

    @property
    def measured(self) -> ServoState:
        if self._drive.state is None:
            raise So106Error("no servo state has arrived yet")
        return self._drive.state

    @property
    def backend(self) -> BackendInfo:
        if self._drive.info is None:
            raise So106Error("the back end has not described itself yet")
        return self._drive.info

    @property
    def state(self) -> str:
        """holding, moving, starved, stopped or fault. The gripper's motion is reported apart."""
        drive = self._drive
        if drive.latch or not self.backend.torque_on:
            return drive.latch or "stopped"
        if drive.arm.track.starved:
            return "starved"
        return "moving" if drive.arm.busy else "holding"

    @property
    def fault(self) -> str:
        """Why the arm is halted, if it was not told to stop."""
        return self._drive.cause or ("" if self.backend.torque_on else TORQUE_OFF)

    @property
    def guard(self) -> str:
        """The guards that have just acted, joined by commas."""
        since_s = self._drive.tick_s - _GUARD_SHOWN_S
        acted = self._drive.arm.track.acted
        return ",".join(sorted(name for name, time_s in acted.items() if time_s > since_s))

    @property
    def headline(self) -> tuple[object, ...]:
        """The part of the status whose change should be published at once. Cheap."""
        drive = self._drive
        gripper = drive.gripper and drive.gripper.state
        return (
            self.state,
            drive.ownership.owner,
            drive.mode,
            self._running_chunk and self._running_chunk.label,
            gripper,
        )

    @property
    def _running_chunk(self) -> ChunkProgress | None:
        """The chunk, unless a stop, a fault, freedrive or a new epoch has dropped it."""
        chunk, ownership = self.chunk, self._drive.ownership
        barred_s = ownership.not_before_s if ownership.owner is Owner.NONE else -math.inf
        return chunk if chunk and chunk.arrival_s > barred_s else None

    def _consumed(self, chunk: ChunkProgress) -> int:
        now_s, motion = self._drive.tick_s, self._drive.arm.track.motion
        due = int(chunk.due_s.searchsorted(now_s))
        if isinstance(motion, ChunkMotion) and motion.slowed:
            return max(min(due, len(chunk.due_s) - motion.points_left(now_s)), 0)
        return due

    def reference(self) -> Reference:
        drive = self._drive
        state = np.concatenate([track.state for track in self._tracks], axis=1)
        effort = drive.arm.law.table["torque"].tolist()
        if drive.gripper:
            effort.append(drive.gripper.force_n)
        return Reference(drive.arm.track.time_s, state[0], state[1], state[2], np.array(effort))

    def tool_pose(self) -> Array:
        """The measured pose of `tcp` in `base_link`, 4 × 4."""
        return forward(self._drive.arm.law.chain, self.measured.position)[0]

    def external_wrench(self) -> Array:
        """The estimated force and moment on the tool [N, N·m], along `base_link`'s axes."""
        estimator = self._drive.arm.estimator
        return estimator.wrench() if self.backend.torque_on else np.zeros(TWIST_SIZE)

    def status(self) -> Status:
        drive, chunk = self._drive, self._running_chunk
        acted = drive.arm.track.acted
        return Status(
            self.state,
            {
                "owner": drive.ownership.owner.value,
                "owner_since_s": drive.ownership.not_before_s,
                "resumed_since_s": drive.resumed_s,
                "grabbed": drive.ownership.grabbed(drive.tick_s),
                "mode": drive.mode,
                "guard": self.guard,
                "last_guard": max(acted, key=acted.__getitem__, default=""),
                "fault": self.fault,
                "chunk": chunk.label if chunk else "",
                "chunk_steps": len(chunk.due_s) if chunk else 0,
                "chunk_consumed": self._consumed(chunk) if chunk else 0,
                "gripper": drive.gripper.state if drive.gripper else "none",
                "gripper_since_s": drive.gripper.commanded_s if drive.gripper else 0.0,
                "tracking_error_rad": float(np.abs(drive.arm.law.table["error"]).max()),
            },
            tuple(drive.results),
        )

    def health(self) -> dict[str, StatusValue]:
        """Figures for /diagnostics. `saturated`: torque hit its cap in the last second."""
        drive = self._drive
        return {
            "saturated": drive.tick_s - drive.arm.track.acted.get("torque", -math.inf) < 1.0,
            "command_age_s": drive.tick_s - self.commanded_s,
            "state_age_s": drive.tick_s - self.measured.time_s,
            "bus_rate_hz": self.backend.rate_hz,
        }

    def schema(self) -> ActionSchema:
        """The same object for as long as nothing in it changes."""
        drive, info = self._drive, self.backend
        key = info, drive.settings, drive.arm.impedance.stiffness
        if self._schema is None or self._schema[0] != key:
            limits = np.concatenate([track.limits for track in self._tracks], axis=1).tolist()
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
                mode=drive.mode,
                speed_scale=drive.settings.speed_scale,
                kp=drive.settings.kp,
                kd=drive.settings.kd,
                ki=drive.settings.ki,
                stiffness=drive.arm.impedance.stiffness,
                control_rate_hz=1.0 / drive.dt_s,
                bus_rate_hz=info.rate_hz,
                calibrated=info.calibrated,
                identified=info.identified,
                tool=drive.figures.tool,
            )
            self._schema = key, schema
        return self._schema[1]

    def view(self) -> ControllerView:
        """What IK and the planner would gather from the controller's topics."""
        drive, reference = self._drive, self.reference()
        return ControllerView(
            time_s=reference.time_s,
            position=reference.position,
            velocity=reference.velocity,
            state=self.state,
            owner=drive.ownership.owner,
            owner_since_s=drive.ownership.not_before_s,
            grabbed=drive.ownership.grabbed(drive.tick_s),
            guard=self.guard,
            schema=self.schema(),
            resumed_since_s=drive.resumed_s,
            fault=self.fault,
            results=tuple(drive.results),
        )
