"""The arm and the gripper on one back end: starting, stopping, faults and time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from so106_control.arm import ArmControl, Trouble
from so106_control.gripper import GripperControl
from so106_control.ownership import Ownership
from so106_control.settings import ControllerSettings, default_contact_limit_n
from so106_control.watchdogs import THINGS
from so106_core.errors import Refusal, So106Error
from so106_core.interface.backend import (
    HOLD_AFTER_S,
    BackendInfo,
    ServoCommand,
    ServoState,
    servo_info,
    with_servos_of,
)
from so106_core.interface.tickets import JAWS_STUCK, WOKE, Admission, Results, outdated
from so106_core.robot import Figures
from so106_core.scene import Obstacle

_STATE_TIMEOUT_S = 0.1  # With no reading for this long, leave the hold to the back end.
_LOST_AFTER_S = 0.5  # After a gap this long, no motion is taken up again.
_LATE_S, _STALLED_S = 0.004, 0.8 * HOLD_AFTER_S
_DISCOVERY_S = 5.0  # A back end may take this much longer to hear the first command.


class Supervisor:
    """Turns readings into servo commands, and keeps the arm safe when either side falls silent.

    Attributes:
        state: The newest reading of the present epoch.
        latch: `stopped` or `fault` until `resume`, else empty; `cause` says why.
        ownership, jaws, extras: Admit commands to the arm, to the gripper, and those that are
            added on top: residuals and wrenches.
    """

    def __init__(self, figures: Figures, dt_s: float, guarded: bool) -> None:
        self.figures, self.dt_s, self._guarded = figures, dt_s, guarded
        self.settings = ControllerSettings.defaults(figures)
        self.arm = ArmControl(figures, dt_s, guarded)
        self.gripper = GripperControl(figures, dt_s) if figures.jaws else None
        self.results = Results()
        self.ownership = Ownership(self.results, _LOST_AFTER_S)
        self.jaws, self.extras = Admission(self.results), Admission(self.results)
        self.usual_contact_n = default_contact_limit_n(figures, servo_info(figures, 0.0))
        self.settings = replace(self.settings, contact_limit_n=self.usual_contact_n)
        self.info: BackendInfo | None = None
        self._held: list[Obstacle] = []
        self.state: ServoState | None = None
        self.latch = self.cause = ""
        self.resumed_s = self.tick_s = self.observed_at_s = self._halted_s = -math.inf
        self._heard_s = self._observed_s = self._sent_s = -math.inf
        self._joined_s = -math.inf  # When the reference last started from rest.
        self._unheard_s = 0.0  # For how long the back end has held although we were sending.
        self._unread = self._restart_due = self._silent = False

    @property
    def mode(self) -> str:
        """The mode in force: only position, until the model is known."""
        trusted = self.info is not None and self.info.calibrated and self.info.identified
        return self.settings.mode if trusted else "position"

    def set_backend(self, info: BackendInfo, now_s: float) -> None:
        if info.names != self.figures.names:
            raise So106Error(
                f"the back end has the joints {', '.join(info.names)}, which do not fit the "
                f"controller's tool, {self.figures.tool}, on {self.figures.robot}: "
                "give every node the same tool and robot"
            )
        if self.info is None or (info.epoch, info.torque_on) != (
            self.info.epoch,
            self.info.torque_on,
        ):
            self._restart_due, self._unread = True, False
            self._heard_s = max(self._heard_s, now_s - _STATE_TIMEOUT_S)  # Its state comes next.
            self._bar(now_s, "the back end restarted, or its torque was switched")
        self.info, self.ownership.hot = info, bool(info.hot)
        if info.fault:
            self.stop(now_s, "fault", info.fault)
        before, self.figures = self.figures, with_servos_of(info, self.figures)
        settings, limit_n = self.settings.following(before, self.figures), self.usual_contact_n
        self.usual_contact_n = default_contact_limit_n(self.figures, info)
        if settings.contact_limit_n == limit_n:
            settings = replace(settings, contact_limit_n=self.usual_contact_n)
        self.configure(settings, now_s)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        self.arm.set_obstacles(obstacles)
        held, self._held = self._held, [obstacle for obstacle in obstacles if obstacle.held]
        if held != self._held and self.info is not None:  # Its weight is fed forward.
            self.arm.law.blend()
            self.arm.configure(self.figures.holding(self._held), self.info, self.settings)

    def configure(self, settings: ControllerSettings, now_s: float) -> None:
        if (
            "freedrive" in (settings.mode, self.settings.mode)
            and settings.mode != self.settings.mode
        ):
            self.ownership.bar(now_s, "freedrive mode began or ended")
        if settings != self.settings and self.arm.regime == "position":
            self.arm.law.blend()
        mode, self.settings = self.mode, settings
        if self.info is None:
            return
        self.arm.configure(self.figures.holding(self._held), self.info, settings)
        if self.gripper:
            self.gripper.configure(self.figures, self.info, settings.rates()[:, -1])
        if not self.latch and (self.arm.regime != "effort" or mode != self.mode):
            self.arm.switch(self.mode)

    def offer_state(self, state: ServoState, now_s: float) -> None:
        if self.info is None or state.epoch != self.info.epoch:
            return
        if math.isfinite(sum((state.position + state.velocity + state.effort).tolist())):
            if now_s - self._heard_s > _STALLED_S:  # It holds for its own stall, not for our loss.
                self._unheard_s = min(self._unheard_s, 0.0)
            self.state, self._heard_s, self._unread = state, now_s, True

    def stop(self, now_s: float, latch: str = "stopped", cause: str = "") -> None:
        """Brake into a position hold, keep the grip, and latch. A fault outranks a stop."""
        if self.latch != "fault":
            self.latch, self.cause = latch, cause or self.cause
        self.arm.switch("position")
        self._halt(now_s, f"the arm was stopped ({cause})" if cause else "the arm was stopped")

    def notice(self, now_s: float) -> None:
        """Drop all motion on waking from a freeze: someone may have reached in meanwhile."""
        if self.ownership.notice(now_s):
            self._halt(self.ownership.not_before_s, WOKE)

    def _bar(self, now_s: float, event: str) -> None:
        for admission in (self.ownership, self.jaws, self.extras):
            admission.bar(now_s, event)

    def _halt(self, now_s: float, event: str) -> None:
        self.arm.halt()
        if self.gripper:
            self.gripper.channel.halt()
        self._halted_s = now_s
        self._bar(now_s, event)

    def resume(self, now_s: float, sent_s: float) -> None:
        self.notice(now_s)
        if self.info is not None and self.info.fault:
            raise Refusal(f"the back end still has a fault: {self.info.fault}")
        if not self.latch:
            return
        if sent_s < self._halted_s:
            raise outdated("the arm was last stopped")
        if now_s - self._heard_s > _LOST_AFTER_S:
            raise Refusal("no servo state is arriving: is the sim or the hardware node running?")
        self.latch, self.cause, self.resumed_s = "", "", now_s
        self._restart_due |= self._silent
        self._silent = False
        self._bar(now_s, "the last resume")
        self.arm.switch(self.mode)

    @property
    def listening(self) -> bool:
        """Whether the reference has started from a reading of the present epoch."""
        return self.state is not None and not self._restart_due

    def tick(self, now_s: float) -> ServoCommand | None:
        self.notice(now_s)
        paused_s, self.tick_s = now_s - self.tick_s, now_s
        info, state = self.info, self.state
        if info is None or state is None:
            return None
        if paused_s > HOLD_AFTER_S and not self._unread:  # Our own stall is not the back end's.
            self._heard_s = max(self._heard_s, now_s - _STATE_TIMEOUT_S)
            return None
        if now_s - self._heard_s >= _STATE_TIMEOUT_S:
            # A limp arm's back end sends no state while it turns torque on.
            if now_s - self._heard_s > _LOST_AFTER_S and self.latch != "fault" and info.torque_on:
                self.stop(now_s, "fault", "servo state stopped arriving from the back end")
            return None
        if self._restart_due or self._silent or not info.torque_on:
            if not self._unread:
                return None
            self._restart(state, now_s)
            if self._silent or not info.torque_on:
                self._unread = False
                return None
        elif now_s - self._sent_s > HOLD_AFTER_S:
            self._rejoin(state, now_s)
        elif not state.holding:
            self._unheard_s = 0.0
        elif self._unread and now_s - self._joined_s > HOLD_AFTER_S:
            self._wait_to_be_heard(state, now_s)

        late_s = max(paused_s - self.dt_s, now_s - self._heard_s - 1 / info.rate_hz)
        if late_s > _LATE_S:
            self.arm.contact.allow_for(late_s)
        self._sent_s, arm, gripper = now_s, self.arm, self.gripper
        arm.advance(now_s)
        if gripper:
            gripper.channel.advance(now_s)
        if self._unread:
            self._observe(state, now_s)
        out = np.empty((3, len(info.names)))
        arm.command(out)
        if gripper:
            gripper.command(out)
        return ServoCommand(now_s, info.epoch, out[0], out[1], out[2])

    def _restart(self, state: ServoState, now_s: float) -> None:
        self._restart_due, self._observed_s = False, state.time_s
        self._joined_s, self._unheard_s = now_s, -_DISCOVERY_S
        self.arm.restart(state, now_s)
        if self.gripper and not self._silent:
            self.gripper.restart(state, now_s)
        if not self.latch:
            self.arm.switch(self.mode)
        self.arm.law.reset()
        self.arm.contact.reset()

    def _rejoin(self, state: ServoState, now_s: float) -> None:
        """The back end has been holding the arm. Start again from rest: never catch up."""
        if now_s - self._sent_s > _LOST_AFTER_S:
            self._halt(now_s, WOKE)
        self._joined_s = now_s
        self.arm.rejoin(state, now_s)
        if self.gripper:
            self.gripper.generator.resume_from(self.gripper.generator.state[0], now_s)

    def _wait_to_be_heard(self, state: ServoState, now_s: float) -> None:
        """Keep the reference with the held arm, which would lunge after it when commands return."""
        self._unheard_s += min(now_s - self._joined_s, 2 * HOLD_AFTER_S)
        if self._unheard_s > _LOST_AFTER_S and self.latch != "fault":
            self.stop(now_s, "fault", "servo commands are not reaching the back end")
        self._rejoin(state, now_s)

    def _observe(self, state: ServoState, now_s: float) -> None:
        dt_s = min(max(state.time_s - self._observed_s, 0.0), HOLD_AFTER_S)
        age_s = min(max(self.arm.generator.time_s - state.time_s, 0.0), _STATE_TIMEOUT_S)
        self._unread, self._observed_s, self.observed_at_s = False, state.time_s, now_s
        if self.gripper:
            self.gripper.observe(state, age_s, dt_s)
            self.arm.guard.opening_m = state.position.item(-1)
            if self._guarded and self.info and self.info.calibrated and self.gripper.channel.busy:
                self._guard_jaws(self.gripper, state, now_s)
        if trouble := self.arm.observe(state, age_s, dt_s):
            self._give_up(trouble, now_s)

    def _guard_jaws(self, gripper: GripperControl, state: ServoState, now_s: float) -> None:
        widest_m, kind = self.arm.guard.widest(state.position, state.position.item(-1))
        if kind and gripper.keep_within(widest_m):
            self.arm.generator.acted[kind] = now_s
            if not gripper.generator.motion:
                self.jaws.end(
                    "failed", f"{JAWS_STUCK} at {widest_m:.4f} m, short of {THINGS[kind]}"
                )

    def _give_up(self, trouble: Trouble, now_s: float) -> None:
        self.arm.hold_here()
        self.arm.generator.acted[trouble.guard] = now_s
        self.stop(now_s, "fault" if trouble.is_fault else "stopped", trouble.cause)
        # Our own feedback is what rings. After this tick's command, which carries only gravity,
        # the back end's hold takes over: it has no delay in its loop.
        self._silent = trouble.guard == "oscillation"
