"""The arm joints: their reference, the law in force, and the handovers between laws."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from so106_control.contact import ContactMonitor
from so106_control.cushion import Cushion
from so106_control.impedance import Impedance
from so106_control.law import Law
from so106_control.reference.channel import Channel
from so106_control.reference.generator import ReferenceGenerator
from so106_control.reference.guard import CollisionGuard
from so106_control.reference.limits import LOWER, UPPER, pack_limits
from so106_control.reference.motion import ConstantVelocity, PointToPoint
from so106_control.reference.stream import StreamFollower
from so106_control.settings import ControllerSettings
from so106_control.watchdogs import THINGS, ComplianceWatchdog, TrackingWatchdog
from so106_control.wrench import WrenchEstimator
from so106_core.arrays import Array, floats
from so106_core.dynamics import inertias
from so106_core.interface.backend import BackendInfo, ServoState
from so106_core.interface.commands import COMMAND_TIMEOUT_S
from so106_core.interface.view import PRESSING
from so106_core.robot import ARM_RATES, TICK_RAD, Figures
from so106_core.scene import Obstacle

Command = Callable[[float], None]  # Takes the time at which it runs.

UNCALIBRATED_SPEED_SCALE = 0.25
_NEAR_RAD = 0.1  # An arm this near its reference can be pulled onto it.
_FORGET_AFTER_S = 0.5
_SLOW_PERIOD_S = 0.008  # The compliance watchdog and the wrench estimate need no more.


class Trouble(NamedTuple):
    """Why the arm had to stop."""

    guard: str
    cause: str
    is_fault: bool


class ArmControl:
    """Runs one regime: `position`, `impedance`, `freedrive` or `effort`.

    In the last two the reference follows the arm. When the arm must turn stiff away from its
    reference, the law holds it at once where it is (`_hold`), while the reference travels
    there inside its limits. Commands wait until it has arrived.
    """

    def __init__(self, figures: Figures, dt_s: float, guarded: bool) -> None:
        self._names, self._guarded, dof = figures.arm_names, guarded, figures.dof
        self._joints = slice(dof)  # The arm's part of a reading, which may end with the gripper.
        self.guard = CollisionGuard(figures)
        limits = pack_limits(figures.lower[:dof], figures.upper[:dof], ARM_RATES)
        self.generator = ReferenceGenerator(limits, dt_s)
        self.law = Law(figures, dt_s)
        self.channel = Channel(self.generator, StreamFollower(TICK_RAD, self.law.chain))
        self.contact = ContactMonitor(self.law, figures)
        self._cushion = Cushion(self.law.table, self.guard)
        self._feels = self._stops_on_contact = False
        self.impedance = Impedance(self.law)
        self.estimator = WrenchEstimator(self.law)
        self._tracking = TrackingWatchdog(dof)
        self._compliance = ComplianceWatchdog(self.guard, self._names)
        self.regime = "position"
        self.effort_ends_s = math.inf
        self._hold: Array | None = None
        self._deferred: deque[tuple[float, Command]] = deque(maxlen=32)
        self._lag_s = self._early_s = self._slow_age_s = self._rested_s = 0.0
        self._state = ServoState(0.0, 0, np.zeros(dof), np.zeros(dof), np.zeros(dof))

    @property
    def busy(self) -> bool:
        return self.regime == "effort" or (self.regime != "freedrive" and self.channel.busy)

    @property
    def follows_reference(self) -> bool:
        return self.regime in ("position", "impedance") and self._hold is None

    @property
    def blocked(self) -> bool:
        """Whether the contact limit is holding back what was last asked for."""
        return self.contact.touch is not None and self.generator.opposed

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        pairs = self.guard.clearance.pair_count
        self.guard.set_obstacles(obstacles)
        if pairs != self.guard.clearance.pair_count:
            self._compliance.reset()
            self._cushion.reset()

    def configure(self, figures: Figures, info: BackendInfo, settings: ControllerSettings) -> None:
        self.law.configure(figures, info, settings)
        self._early_s = info.delay_s - 0.7 / info.rate_hz  # A reading names the last cycle's goal.
        self._lag_s = info.delay_s + 1.3 / info.rate_hz  # A reading acts in the next bus cycle.
        scale = settings.speed_scale * (1.0 if info.calibrated else UNCALIBRATED_SPEED_SCALE)
        speed, acceleration, jerk = settings.rates()[:, self._joints]
        speed = np.minimum(speed, info.max_velocity[self._joints] or np.inf)
        most = floats(info.max_effort[self._joints]) / inertias(self.law.chain, self.law.bodies)
        rates = scale * speed, np.minimum(acceleration, np.maximum(most, ARM_RATES[1])), jerk
        self.generator.set_limits(
            pack_limits(info.lower[self._joints], info.upper[self._joints], rates)
        )
        self.channel.blend_s, self.contact.limit_n = settings.blend_s, settings.contact_limit_n
        # Without the model, an arm's own weight would pass for a contact.
        self._feels = self._guarded and info.calibrated and settings.gravity_compensation
        self._stops_on_contact = settings.stop_on_contact

    def restart(self, state: ServoState, now_s: float) -> None:
        """Hold the measured pose, with no integral and no memory of any command."""
        self._state = state
        self._set_regime("position")
        self.halt()
        self._set_hold(None)
        self.generator.restart(state.position[self._joints], now_s)
        self.law.reset()
        self.contact.reset()
        self.estimator.reset(state)

    def rejoin(self, state: ServoState, now_s: float) -> None:
        """Go on from rest after the back end has held the arm for a moment."""
        position, here = self.generator.state[0], state.position[self._joints]
        moved = not self.generator.at_rest or np.abs(position - here).max() > _NEAR_RAD
        start = here if moved and self.regime != "impedance" else position
        self.generator.resume_from(start, now_s)

    def halt(self) -> None:
        """Brake the reference, and forget what was asked for."""
        self._deferred.clear()
        self.impedance.release()
        if self._hold is None:
            self.channel.halt()

    def when_ready(self, command: Command, now_s: float, lasts_s: float = math.inf) -> None:
        """Run a command on the channel now, or as soon as the reference is back on the arm."""

        def leave_effort_first(now_s: float) -> None:
            if self.regime == "effort":
                self.switch("position")
            self._run_or_defer(command, now_s, lasts_s)

        self._run_or_defer(leave_effort_first, now_s, lasts_s)

    def _run_or_defer(self, command: Command, now_s: float, lasts_s: float) -> None:
        if self._hold is None:
            command(now_s)
        else:
            self._deferred.append((now_s + lasts_s, command))

    def apply_effort(self, columns: Sequence[int], efforts: Array, now_s: float) -> None:
        """Let these joints go, and drive them with a torque on top of gravity's [N·m]."""
        self._run_or_defer(partial(self._let_go, columns, efforts), now_s, COMMAND_TIMEOUT_S)

    def _let_go(self, columns: Sequence[int], efforts: Array, now_s: float) -> None:
        self.switch("effort")
        self.effort_ends_s = now_s + COMMAND_TIMEOUT_S
        table = self.law.table
        table["stiff"], table["soft_torque"] = 1.0, 0.0
        table["stiff"][columns], table["soft_torque"][columns] = 0.0, efforts
        table["follow"] = table["stiff"]

    def switch(self, regime: str) -> None:
        """Hand over to another regime with no step in torque."""
        if regime == self.regime:
            return
        blends = "effort" not in (regime, self.regime)  # Fading an effort would delay the hold.
        if regime in ("freedrive", "effort"):
            self._set_hold(None)
            self.halt()
        elif self.regime == "effort":
            self.hold_here()
        elif self.regime == "freedrive" or (self.regime == "impedance" and self._strained()):
            self._hold_in_place()
        if blends:
            self.law.blend()
        self._set_regime(regime)

    def hold_here(self) -> None:
        """Turn stiff where the arm is, at once."""
        self._hold_in_place()
        self.law.reset()
        self._set_regime("position")

    def _strained(self) -> bool:
        """Whether position control toward the present reference would jerk, or press."""
        guard, state = self.guard, self.generator.state
        guard.world = True
        inside = guard.clearance.distances(state[0], guard.opening_m, 0.01)[0] < 0.0
        far = np.abs(self.law.table["error"]).max() > _NEAR_RAD
        return bool(inside or far or guard.conflict(state, state[None], self.generator.limits))

    def _hold_in_place(self) -> None:
        self._deferred.clear()
        self.channel.halt()
        self._hold_at(self._state.position[self._joints])

    def _hold_at(self, place: Array) -> None:
        generator, measured = self.generator, self._state.position[self._joints]
        here = place.clip(generator.limits[LOWER], generator.limits[UPPER])
        self._set_hold(np.vstack([here, np.zeros((2, len(here)))]))
        generator.start(PointToPoint(generator.time_s, generator.state, generator.limits, here))
        self.law.table["error"], self.law.table["error_rate"] = here - measured, 0.0

    def _feel(self, dt_s: float) -> Trouble | None:
        """At the contact limit, ease off at once, then go on with whatever is not in the way."""
        generator, contact = self.generator, self.contact
        motion = generator.motion
        if motion is not None and contact.touch is not None and self._rested_s > _FORGET_AFTER_S:
            contact.reset()  # What was in the way may have gone, so a new motion gets a fair try.
        self._rested_s = self._rested_s + dt_s if motion is None else 0.0
        going = motion is not None and generator.time_s < motion.end_s
        tripped = contact.observe(generator.state, dt_s, opposed=generator.opposed, going=going)
        self.guard.contact = contact.touch
        if not tripped:
            return None
        generator.acted["contact"], generator.opposed = generator.time_s, True
        if self._stops_on_contact:
            return Trouble("contact", PRESSING, False)
        self._deferred.appendleft((math.inf, self.channel.suspend()))
        self._hold_at(contact.eased())
        return None

    def _set_hold(self, hold: Array | None) -> None:
        self._hold = hold
        self.generator.guard = self.guard if self._guarded and self.follows_reference else None

    def _set_regime(self, regime: str) -> None:
        self.regime, table = regime, self.law.table
        self.effort_ends_s = math.inf
        self.guard.world = regime != "impedance"
        table["stiff"], table["soft_torque"] = regime == "position", 0.0
        table["follow"] = regime in ("position", "impedance")
        self.impedance.restart()
        self._tracking.reset()
        self._compliance.reset()
        self._cushion.reset()
        self.contact.reset()
        self.guard.contact = None
        self._set_hold(self._hold)
        if regime == "impedance":
            self.impedance.observe(self._state.position, self.generator.state, 0.0, self._lag_s)

    def advance(self, now_s: float) -> None:
        if now_s > self.effort_ends_s:
            self.switch("position")
        if self._hold is not None and self.generator.at_rest:
            self._set_hold(None)
            waiting = list(self._deferred)
            self._deferred.clear()
            for expires_s, command in waiting:
                if now_s < expires_s:
                    self._run_or_defer(command, now_s, expires_s - now_s)
        self.channel.advance(now_s)

    def observe(self, state: ServoState, age_s: float, dt_s: float) -> Trouble | None:
        """Take a reading. If it shows trouble, the caller must stop the arm."""
        self._state, generator = state, self.generator
        reference = generator.state if self._hold is None else self._hold
        self.law.observe(reference, age_s, state, dt_s)
        free = self.regime in ("freedrive", "effort")
        self.guard.error[:] = self.law.table["error"]
        if self.regime == "impedance":
            self.impedance.observe(state.position, reference, dt_s, self._lag_s)
            if self.impedance.capped:
                generator.acted["force"] = generator.time_s
        if self._guarded and (found := self._tracking.check(self.law.table, reference, dt_s)):
            name = self._names[found[0]]
            if not found[1]:
                return Trouble("following", f"{name} cannot follow: is it blocked?", True)
            if not free:
                cause = f"{name} oscillates: lower the gains or the stiffness, or cut the delay"
                return Trouble("oscillation", cause, True)

        self._slow_age_s += dt_s
        if self._slow_age_s < _SLOW_PERIOD_S:
            return None
        dt_s, self._slow_age_s = self._slow_age_s, 0.0
        self.estimator.observe(state, self._early_s, dt_s)
        if free:
            self._follow_arm(state)
        if self.regime == "position" or not self._guarded:
            return self._feel(dt_s) if self._feels and self._hold is None else None
        if struck := self._cushion.observe(dt_s):
            return Trouble(struck, f"the arm was about to strike {THINGS[struck]}", False)
        drift = state.velocity if free else -self.law.table["error_rate"]
        reading = state.position, state.velocity, drift
        trip = self._compliance.check(*reading, generator.limits, self._lag_s, self.regime)
        return trip and Trouble(*trip, is_fault=False)

    def _follow_arm(self, state: ServoState) -> None:
        stiff = self.law.table["stiff"] > 0.0
        position = np.where(stiff, self.generator.hold_position(), state.position[self._joints])
        velocity = np.where(stiff, 0.0, state.velocity[self._joints])
        self.generator.start(ConstantVelocity(state.time_s, position, velocity))

    def command(self, out: Array) -> None:
        """Fill the arm's columns of `out` with position, velocity and effort."""
        generator = self.generator
        if self.law.command(generator.state if self._hold is None else self._hold, out):
            generator.acted["torque"] = generator.time_s
