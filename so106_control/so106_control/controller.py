"""The controller's core: takes commands and readings, and gives servo commands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from so106_control.commands import check_chunk, check_residual, check_target, knots_of
from so106_control.drive import Drive
from so106_control.gripper import GripperControl
from so106_control.reports import ChunkProgress, Reports
from so106_control.settings import Settings
from so106_description.arrays import Array
from so106_description.chain import forward
from so106_description.errors import Refusal
from so106_description.figures import BASE_FRAME, TOOL_FRAME, Figures
from so106_description.interface.backend import BackendInfo, ServoCommand, ServoState
from so106_description.interface.commands import (
    COMMAND_TIMEOUT_S,
    Chunk,
    JointTarget,
    Owner,
    check_resumed,
    check_stamp,
)
from so106_description.interface.view import GRABBED, IN_FREEDRIVE, NEEDS_CALIBRATION
from so106_description.scene import Obstacle

RATE_HZ = 1000.0
_NEEDS_MODEL = "{} needs an identified model: run `so106 identify`, or pass --trust-calibration"


class Controller:
    """A command is checked whole, and either acts or raises `Refusal` having changed nothing.

    Call `tick` every `dt_s`. `report` gives the status, the reference and the rest.
    `guarded=False` switches the collision guard and the watchdogs off, for experiments only.
    """

    def __init__(
        self, figures: Figures, dt_s: float = 1 / RATE_HZ, *, guarded: bool = True
    ) -> None:
        self._drive = Drive(figures, dt_s, guarded)
        self._arm, self._ownership = self._drive.arm, self._drive.ownership
        self._chunks = 0
        self.report = Reports(self._drive)

    @property
    def settings(self) -> Settings:
        return self._drive.settings

    def set_backend(self, info: BackendInfo, now_s: float) -> None:
        self._drive.set_backend(info, now_s)

    def offer_state(self, state: ServoState, now_s: float) -> None:
        self._drive.offer_state(state, now_s)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        self._arm.guard.set_obstacles(obstacles)

    def tick(self, now_s: float) -> ServoCommand | None:
        """Return the command to send, or None to leave the arm to the back end's hold."""
        return self._drive.tick(now_s)

    def configure(self, now_s: float, **changes: Any) -> None:
        """Change any of `Settings`' fields."""
        settings = self.settings.changed(**changes)
        if changes.get("mode", "position") != "position" and self._drive.info is not None:
            self._check_trust(self._drive.info, f"{settings.mode} mode")
        self._drive.configure(settings, now_s)

    def stop(self, now_s: float) -> None:
        """Brake, keep the grip, and refuse all motion until `resume`."""
        self._drive.stop(now_s)

    def resume(self, now_s: float) -> None:
        """Accept commands again. Nothing moves."""
        self._drive.resume(now_s)

    def grab(self, grabbed: bool, now_s: float) -> None:
        """Take teleoperation's heartbeat. A grab stops what another owner was doing."""
        self._ownership.grab(grabbed, now_s)
        if grabbed and self._ownership.owner is not Owner.TELEOP and not self._drive.latch:
            self._arm.switch(self._drive.mode)
            self._arm.halt()
            self._claim(Owner.TELEOP, now_s, now_s)

    def target_joint(self, target: JointTarget, now_s: float) -> None:
        """Take positions, or velocities alone, or efforts alone."""
        info = self._check_running(target.stamp_s, now_s)
        kind, values, split = check_target(target, info, now_s)
        if kind != "position" and not info.calibrated:
            raise Refusal(NEEDS_CALIBRATION)
        if split.columns:
            self._check_arm_is_free(now_s)
            if kind == "effort":
                self._check_trust(info, "an effort command")
                if self._drive.mode != "position":
                    raise Refusal("effort commands need position mode: `so106 set mode position`")
            self._target_arm(kind, target.stamp_s, split.columns, values[split.picks], now_s)
        if split.gripper is not None and self._drive.gripper:
            self._drive.gripper.commanded_s = now_s
            self._target_gripper(self._drive.gripper, kind, target, split.gripper)

    def _target_arm(
        self, kind: str, stamp_s: float, columns: list[int], values: Array, now_s: float
    ) -> None:
        arm = self._arm
        self._claim(Owner.DIRECT, now_s, now_s)
        if kind == "position":
            arm.when_ready(lambda _: arm.channel.position(stamp_s, columns, values), now_s)
        elif kind == "velocity":
            arm.when_ready(
                lambda _: arm.channel.velocity(columns, values), now_s, COMMAND_TIMEOUT_S
            )
        else:
            arm.apply_effort(columns, values, now_s)

    def _target_gripper(
        self, gripper: GripperControl, kind: str, target: JointTarget, place: int
    ) -> None:
        # Beside arm joints, an effort is more likely an echo of joint_states than a force cap.
        capped = len(target.effort) and (kind == "effort" or len(target.names) == 1)
        force_n = float(target.effort[place]) if capped else 0.0
        gripper.set_force(force_n)
        if kind == "position":
            gripper.channel.position(target.stamp_s, [0], target.position[[place]])
        elif kind == "velocity":
            gripper.channel.velocity([0], target.velocity[[place]])
        else:  # Open or close, at no more than this force.
            gripper.channel.velocity([0], np.sign([force_n]))

    def chunk(self, chunk: Chunk, now_s: float) -> None:
        """Take a chunk. One on a private route is dropped quietly if its goal has lost the arm."""
        issued_s = now_s if chunk.issued_s is None else chunk.issued_s
        direct = chunk.source is Owner.DIRECT
        if not direct and (
            self._drive.latch or not self._ownership.allows(chunk.source, issued_s, now_s)
        ):
            return
        info = self._check_running(chunk.stamp_s if direct else math.inf, now_s)
        split = check_chunk(chunk, info, now_s)
        # The planner itself keeps to `home` and `park` until the arm is calibrated.
        if chunk.source not in (Owner.DIRECT, Owner.PLANNER) and not info.calibrated:
            raise Refusal(NEEDS_CALIBRATION)
        self._arm.channel.check_room(chunk.stamp_s, now_s)
        if split.gripper is not None and self._drive.gripper:
            self._drive.gripper.channel.check_room(chunk.stamp_s, now_s)
        if split.columns:
            self._check_arm_is_free(now_s, chunk.source)
            self._claim(chunk.source, issued_s, now_s)
            timed = chunk.stamp_s, split.columns, knots_of(chunk, split.picks)
            self._arm.when_ready(lambda now_s: self._arm.channel.chunk(*timed, now_s), now_s)
        if split.gripper is not None and (gripper := self._drive.gripper):
            gripper.commanded_s = now_s
            gripper.channel.chunk(chunk.stamp_s, [0], knots_of(chunk, [split.gripper]), now_s)
        if direct:
            self._chunks += 1
            label = chunk.label or str(self._chunks)
            self.report.chunk = ChunkProgress(label, now_s, chunk.stamp_s + chunk.times_s)

    def residual_joint(self, target: JointTarget, now_s: float) -> None:
        """Add a bounded offset to the reference. It fades when no more come."""
        info = self._check_running(target.stamp_s, now_s)
        split = check_residual(target, info, now_s)
        if not info.calibrated:
            raise Refusal(NEEDS_CALIBRATION)
        self._check_arm_is_free(now_s)
        if not self._arm.follows_reference:
            raise Refusal(
                "a residual needs a reference to add to, and the arm is not following one"
            )
        self._arm.channel.residual(split.columns, target.position[split.picks])

    def target_wrench(self, wrench: Array, frame: str, stamp_s: float, now_s: float) -> None:
        """Set impedance mode's extra wrench, until the next one, a stop or a change of mode.

        Given in `tcp`, it is turned into `base_link`'s axes once, at the present reference.
        """
        self._check_running(stamp_s, now_s)
        check_stamp(stamp_s, now_s, streamed=True)
        if self._drive.mode != "impedance":
            raise Refusal("a wrench needs impedance mode: run `so106 set mode impedance`")
        if frame == TOOL_FRAME and wrench.shape == (6,):
            rotation = forward(self._arm.law.chain, self._arm.track.state[0])[0][:3, :3]
            wrench = (wrench.reshape(2, 3) @ rotation.T).ravel()
        elif frame not in ("", BASE_FRAME, TOOL_FRAME):
            raise Refusal(f"unknown frame {frame[:40]!r}: use {BASE_FRAME} or {TOOL_FRAME}")
        self._arm.impedance.set_wrench(wrench)

    def target_stiffness(self, stiffness: Array) -> None:
        """Set impedance mode's spring along `base_link`'s axes: 3 × N/m, then 3 × N·m/rad."""
        self._arm.impedance.set_stiffness(stiffness)

    def _claim(self, source: Owner, issued_s: float, now_s: float) -> None:
        self._ownership.take(source, issued_s)
        self.report.chunk, self.report.commanded_s = None, now_s

    def _check_running(self, stamp_s: float, now_s: float) -> BackendInfo:
        drive = self._drive
        if drive.latch:
            why = f" ({drive.cause})" if drive.cause else ""
            raise Refusal(f"the controller's state is {drive.latch}{why}: run `so106 resume`")
        if drive.info is None or not drive.listening:
            raise Refusal(
                "no servo state has arrived yet: is the sim or the hardware node running?"
            )
        if not drive.info.torque_on:
            raise Refusal("torque is off: run `so106 resume --torque`")
        if drive.out_of_touch(now_s):
            raise Refusal("the controller or its back end has been stalled: send the command again")
        check_resumed(stamp_s, drive.resumed_s)
        return drive.info

    def _check_arm_is_free(self, now_s: float, source: Owner = Owner.DIRECT) -> None:
        if self._drive.mode == "freedrive":
            raise Refusal(IN_FREEDRIVE)
        if self._ownership.grabbed(now_s) and source is not Owner.TELEOP:
            raise Refusal(GRABBED)
        if self._ownership.parked_for_heat and source is Owner.DIRECT:
            hot = ", ".join(self.report.backend.hot)
            raise Refusal(f"{hot} is too hot, so the planner keeps the arm: let it cool")

    @staticmethod
    def _check_trust(info: BackendInfo, what: str) -> None:
        if not info.calibrated:
            raise Refusal(NEEDS_CALIBRATION)
        if not info.identified:
            raise Refusal(_NEEDS_MODEL.format(what))
