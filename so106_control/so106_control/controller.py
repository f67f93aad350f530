"""The controller's core: takes commands and readings, and gives servo commands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from so106_control.commands import (
    Split,
    check_brake,
    check_chunk,
    check_not_expired,
    check_residual,
    check_target,
    knots_of,
)
from so106_control.gripper import GripperControl
from so106_control.outcomes import Outcomes
from so106_control.reports import ChunkProgress, Reports
from so106_control.settings import RANGES, ControllerSettings
from so106_control.supervisor import Supervisor
from so106_core.arrays import Array
from so106_core.chain import forward
from so106_core.errors import Refusal, argument
from so106_core.interface.backend import BackendInfo, ServoCommand, ServoState
from so106_core.interface.commands import (
    COMMAND_TIMEOUT_S,
    Chunk,
    JointTarget,
    Owner,
    check_resumed,
    check_stamp,
)
from so106_core.interface.tickets import REPLACED, Result, Ticket, outdated
from so106_core.interface.view import NEEDS_CALIBRATION, check_free, check_running, route_id
from so106_core.robot import BASE_FRAME, TOOL_FRAME, TWIST_SIZE, Figures
from so106_core.scene import Obstacle
from so106_core.values import read_number

RATE_HZ = 1000.0
_NEEDS_MODEL = "{} needs an identified model: run `so106 identify`, or pass {}"


class Controller:
    """A command is checked whole, and either acts or raises `Refusal` having changed nothing.

    One with no ticket counts as sent at its stamp, or if it is a chunk, just now.
    Call `tick` every `dt_s`. `report` gives the status, the reference and the rest.
    `guarded=False` switches the collision guard and the watchdogs off, for experiments only.
    """

    def __init__(
        self, figures: Figures, dt_s: float = 1 / RATE_HZ, *, guarded: bool = True
    ) -> None:
        self._supervisor = Supervisor(figures, dt_s, guarded)
        self._arm, self.admission = self._supervisor.arm, self._supervisor.ownership
        self._chunks = 0
        self.report = Reports(self._supervisor)
        self._outcomes = Outcomes(self._supervisor, self.report)

    @property
    def settings(self) -> ControllerSettings:
        return self._supervisor.settings

    def set_backend(self, info: BackendInfo, now_s: float) -> None:
        self._supervisor.set_backend(info, now_s)

    def offer_state(self, state: ServoState, now_s: float) -> None:
        self._supervisor.offer_state(state, now_s)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        self._supervisor.set_obstacles(obstacles)

    def tick(self, now_s: float) -> ServoCommand | None:
        """Return the command to send, or None to leave the arm to the back end's hold."""
        command = self._supervisor.tick(now_s)
        if command is not None and self._supervisor.observed_at_s == now_s:
            self._outcomes.look(now_s)
        return command

    def configure(self, now_s: float, **changes: Any) -> None:
        """Change any of `ControllerSettings`' fields."""
        settings = self.settings.changed(**changes)
        if "contact_limit_n" in changes:
            span = self._supervisor.usual_contact_n / 2, RANGES["contact_limit_n"][1]
            read_number("contact_limit_n", settings.contact_limit_n, *span)
        if changes.get("mode", "position") != "position" and self._supervisor.info is not None:
            self._check_trust(self._supervisor.info, f"{settings.mode} mode")
        self._supervisor.configure(settings, now_s)

    def stop(self, now_s: float, cause: str = "") -> None:
        """Brake, keep the grip, and refuse all motion until `resume`."""
        self._supervisor.stop(now_s, "stopped", cause)

    def resume(self, now_s: float, ticket: Ticket | None = None) -> None:
        """Accept commands again, unless a stop has come since this was sent. Nothing moves."""
        self._supervisor.resume(now_s, ticket.sent_s if ticket else math.inf)

    def grab(self, grabbed: bool, now_s: float) -> None:
        """Take teleoperation's heartbeat. A grab stops what another owner was doing."""
        self.admission.grab(grabbed, now_s)
        if grabbed and self.admission.owner is not Owner.TELEOP and not self._supervisor.latch:
            self._arm.switch(self._supervisor.mode)
            self._arm.halt()
            self._claim(Owner.TELEOP, Ticket("grab", now_s), None, now_s)

    def target_joint(self, target: JointTarget, now_s: float, ticket: Ticket | None = None) -> None:
        """Take positions, or velocities alone, or efforts alone."""
        ticket = ticket or self.admission.issue("target_joint", min(target.stamp_s, now_s))
        info = self._check_running(now_s)
        kind, values, split = check_target(target, info, now_s)
        if kind != "position" and not info.calibrated:
            raise Refusal(NEEDS_CALIBRATION)
        gripper = self._admit(Owner.DIRECT, ticket, split, now_s)
        made_s = min(ticket.sent_s, target.stamp_s, now_s)  # Best known, with or without a stamp.
        if split.columns:
            if kind == "effort":
                self._check_trust(info, "an effort command")
                if self._supervisor.mode != "position":
                    raise Refusal("effort commands need position mode: `so106 set mode position`")
            goal = (split.columns, values[split.picks]) if kind == "position" else None
            self._claim(Owner.DIRECT, ticket, goal, now_s)
            self._target_arm(kind, made_s, split.columns, values[split.picks], now_s)
        if gripper and split.gripper is not None:
            opening_m = min(max(values.item(split.gripper), info.lower[-1]), info.upper[-1])
            self._claim_jaws(gripper, ticket, not split.columns, now_s)
            self._outcomes.expect_jaws(opening_m if kind == "position" else None)
            self._target_gripper(gripper, kind, replace(target, stamp_s=made_s), split.gripper)

    def _target_arm(
        self, kind: str, stamp_s: float, columns: list[int], values: Array, now_s: float
    ) -> None:
        arm = self._arm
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
        capped = (kind == "effort" or len(target.names) == 1) and np.isfinite(target.effort).any()
        force_n = float(target.effort[place]) if capped else 0.0
        gripper.set_force(force_n)
        if kind == "position":
            gripper.channel.position(target.stamp_s, [0], target.position[place : place + 1])
        elif kind == "velocity":
            gripper.channel.velocity([0], target.velocity[[place]])
        else:  # Open or close, at no more than this force.
            gripper.channel.velocity([0], np.sign([force_n]))

    def chunk(self, chunk: Chunk, now_s: float) -> None:
        """Take a chunk from `joint_trajectory`."""
        ticket = chunk.ticket or self.admission.issue("joint_trajectory", now_s)
        if not len(chunk.times_s):
            self._brake(chunk, ticket, self._check_running(now_s), now_s)
            return
        split = check_chunk(chunk, self._check_running(now_s), now_s)
        check_resumed(chunk.stamp_s, self._supervisor.resumed_s)
        check_not_expired(chunk, now_s)
        self._start(chunk, ticket, split, now_s)
        self._chunks += 1
        label = chunk.label or str(self._chunks)
        self.report.chunk = ChunkProgress(label, now_s, chunk.stamp_s + chunk.times_s)

    def route(self, chunk: Chunk, now_s: float) -> Refusal | None:
        """Take a source's chunk, or return why not, which the source then reads in the results.

        One that has expired, or whose command has been overtaken, is only dropped: its source sees
        that for itself.
        """
        ticket, admission = chunk.ticket, self.admission
        assert ticket is not None
        self._supervisor.notice(now_s)
        expired = len(chunk.times_s) > 1 and chunk.stamp_s + chunk.times_s[-1] < now_s
        if expired or self._supervisor.latch or not admission.admits(ticket.sent_s):
            return None
        try:
            with admission.results.refusing(route_id(chunk.source, ticket)):
                info = self._check_running(now_s)
                # Until the arm is calibrated, the others keep to `home`, `park` and the sliders.
                if chunk.source is Owner.IK and not info.calibrated:
                    raise Refusal(NEEDS_CALIBRATION)
                # Of two commands from one instant, a replan never takes the arm from the other.
                tied = ticket.sent_s == admission.not_before_s
                if tied and admission.owner not in (chunk.source, Owner.NONE):
                    raise outdated(REPLACED)
                if len(chunk.times_s):
                    check_not_expired(chunk, now_s)
                    self._start(chunk, ticket, check_chunk(chunk, info, now_s), now_s)
                else:
                    self._brake(chunk, ticket, info, now_s)
        except Refusal as refusal:
            return refusal
        return None

    def _brake(self, chunk: Chunk, ticket: Ticket, info: BackendInfo, now_s: float) -> None:
        split = check_brake(chunk, info)
        gripper = self._admit(chunk.source, ticket, split, now_s)
        if split.columns:
            self._claim(chunk.source, ticket, None, now_s)
            self._arm.switch(self._supervisor.mode)
            self._arm.halt()
        if gripper:
            self._claim_jaws(gripper, ticket, not split.columns, now_s)
            self._outcomes.expect_jaws(None)
            gripper.channel.halt()

    def _start(self, chunk: Chunk, ticket: Ticket, split: Split, now_s: float) -> None:
        gripper = self._admit(chunk.source, ticket, split, now_s)
        self._arm.channel.check_room(chunk.stamp_s, now_s)
        if gripper:
            gripper.channel.check_room(chunk.stamp_s, now_s)
        if split.columns:
            knots = knots_of(chunk, split.picks)
            self._claim(chunk.source, ticket, (split.columns, knots.positions[-1]), now_s)
            timed = chunk.stamp_s, split.columns, knots
            self._arm.when_ready(lambda now_s: self._arm.channel.chunk(*timed, now_s), now_s)
        if gripper and split.gripper is not None:
            self._claim_jaws(gripper, ticket, not split.columns, now_s)
            self._outcomes.expect_jaws(None, chunk.stamp_s + chunk.times_s[-1])
            gripper.channel.chunk(chunk.stamp_s, [0], knots_of(chunk, [split.gripper]), now_s)

    def residual_joint(
        self, target: JointTarget, now_s: float, ticket: Ticket | None = None
    ) -> None:
        """Add a bounded offset to the reference. It fades when no more come."""
        ticket = ticket or self.admission.issue("residual_joint", target.stamp_s)
        info = self._check_running(now_s)
        split = check_residual(target, info, now_s)
        self._supervisor.extras.check(ticket.sent_s)
        if not info.calibrated:
            raise Refusal(NEEDS_CALIBRATION)
        self._check_arm_is_free(Owner.DIRECT, now_s)
        if not self._arm.follows_reference:
            raise Refusal(
                "a residual needs a reference to add to, and the arm is not following one"
            )
        self._arm.channel.residual(split.columns, target.position[split.picks])
        self.admission.results.add(Result(ticket.id, "done"))

    def target_wrench(
        self, wrench: Array, frame: str, stamp_s: float, now_s: float, ticket: Ticket | None = None
    ) -> None:
        """Set impedance mode's extra wrench, until the next one, a stop or a change of mode.

        Given in `tcp`, it is turned into `base_link`'s axes once, at the present reference.
        """
        ticket = ticket or self.admission.issue("target_wrench", stamp_s)
        self._check_running(now_s)
        check_stamp(stamp_s, now_s, streamed=True)
        self._supervisor.extras.check(ticket.sent_s)
        if self._supervisor.mode != "impedance":
            raise Refusal("a wrench needs impedance mode: run `so106 set mode impedance`")
        if frame == TOOL_FRAME and wrench.shape == (TWIST_SIZE,):
            rotation = forward(self._arm.law.chain, self._arm.generator.state[0])[0][:3, :3]
            wrench = (wrench.reshape(2, 3) @ rotation.T).ravel()
        elif frame not in ("", BASE_FRAME, TOOL_FRAME):
            raise Refusal(f"unknown frame {frame[:40]!r}: use {BASE_FRAME} or {TOOL_FRAME}")
        self._arm.impedance.set_wrench(wrench)
        self.admission.results.add(Result(ticket.id, "done"))

    def target_stiffness(self, stiffness: Array) -> None:
        """Set impedance mode's spring along `base_link`'s axes: 3 × N/m, then 3 × N·m/rad."""
        self._arm.impedance.set_stiffness(stiffness)

    def _check_running(self, now_s: float) -> BackendInfo:
        supervisor = self._supervisor
        supervisor.notice(now_s)
        if supervisor.info is not None:
            check_running(self.report.state, self.report.fault)
        if supervisor.info is None or not supervisor.listening:
            raise Refusal(
                "no servo state has arrived yet: is the sim or the hardware node running?"
            )
        return supervisor.info

    def _admit(
        self, source: Owner, ticket: Ticket, split: Split, now_s: float
    ) -> GripperControl | None:
        """Refuse a command that may not act. Returns the gripper, if the command may move it.

        A newer command to the gripper alone takes only the gripper's part from an older one.
        """
        jaws = self._supervisor.jaws
        if split.columns:
            self._check_arm_is_free(source, now_s)
        (self.admission if split.columns else jaws).check(ticket.sent_s)
        named = split.gripper is not None and jaws.admits(ticket.sent_s)
        return self._supervisor.gripper if named else None

    def _claim(
        self, source: Owner, ticket: Ticket, goal: tuple[list[int], Array] | None, now_s: float
    ) -> None:
        self.admission.take(source, ticket)
        self._outcomes.expect_arm(goal)
        self.report.chunk, self.report.commanded_s = None, now_s

    def _claim_jaws(
        self, gripper: GripperControl, ticket: Ticket, alone: bool, now_s: float
    ) -> None:
        self._supervisor.jaws.accept(ticket, reported=alone)
        gripper.commanded_s = now_s

    def _check_arm_is_free(self, source: Owner, now_s: float) -> None:
        check_free(source, self._supervisor.mode, self.admission.grabbed(now_s))
        if self.admission.parked_for_heat and source is not Owner.PLANNER:
            hot = ", ".join(self.report.backend.hot)
            raise Refusal(f"{hot} is too hot, so the planner keeps the arm: let it cool")

    @staticmethod
    def _check_trust(info: BackendInfo, what: str) -> None:
        if not info.calibrated:
            raise Refusal(NEEDS_CALIBRATION)
        if not info.identified:
            raise Refusal(_NEEDS_MODEL.format(what, argument("trust_calibration", "true")))
