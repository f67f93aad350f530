"""The hardware back end's life cycle. Its only clock is the port's, which may be simulated.

A fault freezes every goal. Once all servos answer with no alarm they are checked and set up
again, any that lost torque hold where they now are, and the fault ends with a new epoch. After a
runaway nothing is tried again until a person asks.
"""

from __future__ import annotations

import contextlib
import math
from dataclasses import replace

import numpy as np

from so106_control.feetech import power, survey
from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus, PortError
from so106_control.feetech.calibration import Calibration
from so106_control.feetech.dump import Dump
from so106_control.feetech.goals import GoalMap
from so106_control.feetech.health import SILENT_AFTER_S, Health
from so106_control.feetech.readings import Reader, Reading
from so106_control.feetech.runaway import RunawayError
from so106_control.feetech.startup import TRIP_SLACK_TICKS, Startup
from so106_control.feetech.supply import supply_for
from so106_core.arrays import floats
from so106_core.errors import So106Error
from so106_core.interface.backend import (
    HOLD_AFTER_S,
    BackendInfo,
    CommandGate,
    ServoCommand,
    ServoState,
)
from so106_core.interface.encoder import VelocityEstimator, spring_effort
from so106_core.robot import Figures

_STRAINS = int(reg.Alarm.OVERLOAD | reg.Alarm.CURRENT)
_TRIPS = _STRAINS | int(reg.Alarm.TEMPERATURE)
_REPEAT_TICKS = 4
_RETRY_S = 0.5
_FAULT_SHOWN_S = 0.5  # `servo/info` keeps only its newest value, and no fault may go unseen.


class Driver:
    """The servos as a back end. Making one checks the arm, then holds it where it is.

    If a check fails it raises `So106Error`, and leaves no torque on a servo that was limp.
    Each cycle is `sense`, then `act`.
    """

    def __init__(
        self,
        bus: Bus,
        figures: Figures,
        calibration: Calibration,
        *,
        trusted: bool = False,
    ) -> None:
        self.bus = bus
        self.notes: list[survey.Finding] = []  # What the last check found and let pass.
        self.health: list[Health] = []
        self.limp = False  # Every servo has confirmed that its torque is off.
        self._figures, self._calibration = figures, calibration
        self._ids = calibration.ids
        self._calibrated = calibration.confirmed or trusted
        self._identified = figures.delay_s is not None or trusted  # Only a model file has one.
        self._gate = CommandGate()
        self._torque_on = True
        self._fault = self._runaway = ""
        self._mended_s: float | None = None  # When the present fault's cause went.
        self._retry_s = self._sensed_s = self._acted_s = -math.inf
        self._readings: list[Reading | None] = [None] * len(self._ids)
        self._velocity = np.zeros(len(self._ids))
        self._published: tuple[object, ...] = ()
        bus.port.open()
        self._power_up()
        self._gate.new_epoch(bus.port.now())

    @property
    def info(self) -> BackendInfo:
        """The same object for as long as nothing in it changes."""
        hot = tuple(health.name for health in self.health if health.hot)
        key = (self._map, self._gate.epoch, self._torque_on, self._fault, hot)
        if key != self._published:
            self._published = key
            self._info = replace(
                self._map.info,
                epoch=self._gate.epoch,
                torque_on=self._torque_on,
                fault=self._fault,
                calibrated=self._calibrated,
                identified=self._identified,
                hot=hot,
            )
        return self._info

    def offer(self, command: ServoCommand, now_s: float) -> bool:
        """Take a command, unless the arm is limp or faulted, or the command is stale or unsound."""
        shape = (len(self._ids),)
        sound = command.position.shape == command.velocity.shape == command.effort.shape == shape
        return sound and self._torque_on and not self._fault and self._gate.offer(command, now_s)

    def sense(self, now_s: float) -> ServoState | None:
        """Read the servos. There is a state only if every one of them answered in this cycle."""
        self._readings, self._sensed_s = [None] * len(self._ids), now_s
        try:
            self.bus.port.open()
            self._readings = self._reader.read()
            for health, reading in zip(self.health, self._readings, strict=True):
                health.update(reading)
            state = self._estimate()
            if cause := self._cause_of_fault(now_s):
                self._enter_fault(cause, now_s)
            elif self._fault and state is not None:
                mended_s = self._mended_s
                self._mend(now_s)
                # A mended arm was read afresh, and a new epoch needs a reading of its own.
                return state if self._fault and self._mended_s == mended_s else None
        except PortError as error:
            self._readings = [None] * len(self._ids)
            for health in self.health:
                health.update(None)
            who = ", ".join(health.who for health in self.health)
            self._fault, self._mended_s = f"no answer from {who}: {error}", None
            return None
        return state

    def act(self, now_s: float) -> None:
        """Send the newest command's goals to the servos that `sense` has just found in order."""
        # After a pause of this process, what `sense` found may no longer be so.
        if not self._torque_on or now_s - self._sensed_s > SILENT_AFTER_S:
            return
        with contextlib.suppress(PortError):  # The next `sense` reports it.
            if self._fault:
                self._ease_tripped()
            elif command := self._gate.command(now_s):
                self._send(command)
                if any(self._readings):
                    self._acted_s = now_s

    def set_torque(self, on: bool, now_s: float) -> None:
        """Go limp, or hold where the arm now is. Raises `So106Error` if that cannot be done."""
        self._runaway = ""
        if not on:
            self._torque_on = False
            self._go_limp()
        elif self._fault or not self._torque_on:
            # Overload clears with torque off, and over-current with torque on.
            tripped = {h.name: self._ids[h.name] for h in self.health if h.alarms & _TRIPS}
            power.go_limp(self.bus, tripped)
            self._power_up(ignored_alarms=_STRAINS)
            self._torque_on = True
            if self._fault:
                self._mended_s = self.bus.port.now()
            else:
                self._gate.new_epoch(self.bus.port.now())

    def close(self, now_s: float) -> None:
        """Leave the arm as it is, holding or limp, and give up the port."""
        try:
            if self._torque_on and not self._fault:
                self.sense(now_s)
                with contextlib.suppress(PortError):
                    self._freeze(now_s)
        finally:
            self.bus.port.close()

    def _go_limp(self) -> None:
        power.go_limp(self.bus, self._ids)
        self.limp = True

    def _power_up(self, ignored_alarms: int = 0) -> None:
        """Check the servos, set them up, check again, and only then give them torque."""
        # Read afresh, such a joint would seem a whole turn from where it is.
        if crossed := [health.who for health in self.health if health.past_seam]:
            raise So106Error(" | ".join(map(_across_seam, crossed)))
        dumps = self._checked(ignored_alarms)
        startup = Startup(self.bus, self._figures, dumps)
        dumps = self._checked(ignored_alarms)
        found = list(dumps.values())
        goal_map = GoalMap(self._figures, self._calibration, found)
        # Before torque, as the first one ever made is compiled.
        estimator = VelocityEstimator(floats(goal_map.info.resolution))
        self.limp = False
        try:
            startup.engage(dumps)
        except RunawayError as error:
            self._fault = self._runaway = str(error)
            self._mended_s = None
            raise
        self.notes += startup.notes
        self._map, self._estimator = goal_map, estimator
        self._reader = Reader(self.bus, found, [dump.tick for dump in found])
        self._limits = [power.torque_limit(dump) for dump in found]
        self._ticks = floats([dump.tick for dump in found])
        self._readings = [None] * len(found)
        supply, now_s = supply_for(found), self.bus.port.now()
        self.health = [Health(name, dump, now_s, supply) for name, dump in dumps.items()]

    def _checked(self, ignored_alarms: int) -> dict[str, Dump]:
        dumps, findings = survey.examine(self.bus, self._figures, self._ids, ignored_alarms)
        findings += survey.calibration_findings(self._calibration, dumps)
        survey.refuse_if_fatal(findings)
        self.notes = findings
        return dumps

    def _estimate(self) -> ServoState | None:
        fresh = [reading for reading in self._readings if reading]
        if not fresh:
            return None
        rows = [(r.tick, r.goal, r.time_s) if r else (math.nan,) * 3 for r in self._readings]
        ticks, goals, times_s = floats(rows).T
        position, asked_s = self._map.positions(ticks), sorted({r.time_s for r in fresh})
        for time_s in asked_s:
            then = np.where(times_s == time_s, position, math.nan)
            self._velocity = self._estimator.update(time_s, then)
        if len(fresh) < len(rows):
            self._ticks = np.where(np.isnan(ticks), self._ticks, ticks)
            return None
        # Stamp the state with its oldest reading, and carry the others back to that time.
        self._ticks, time_s = ticks, asked_s[0]
        position -= self._velocity * (times_s - time_s)
        goal, k, b = self._map.positions(goals), self._map.stiffness, self._map.damping
        effort = spring_effort(goal, position, self._velocity, k, b) * [r.powered for r in fresh]
        holding = self._gate.holding(time_s) or time_s - self._acted_s > HOLD_AFTER_S
        return ServoState(time_s, self._gate.epoch, position, self._velocity, effort, holding)

    def _in_order(self, index: int) -> bool:
        """Whether a servo has just answered, with our torque and settings, so may have a goal."""
        reading = self._readings[index]
        return reading is not None and (
            reading.powered and reading.torque_limit == self._limits[index]
        )

    def _cause_of_fault(self, now_s: float) -> str:
        """What is wrong now, or empty. In a fault, torque lost or kept is for `_mend`."""
        causes, restarted, powered = [], [], []
        for i, (health, reading) in enumerate(zip(self.health, self._readings, strict=True)):
            if reading is None:
                continue
            if reading.powered and not 0 <= reading.tick <= reg.LAST_TICK:
                # Not every firmware is known to count the turn, and a goal may send it round.
                self.bus.sync_write(reg.TORQUE_ENABLE, {self._ids[health.name]: 0})
                self._readings[i] = None
                causes.append(_across_seam(health.who))
            elif health.alarms:
                causes.append(health.trip())
            elif self._torque_on and not self._in_order(i):
                restarted.append(health.who)
            elif not self._torque_on and reading.powered:
                powered.append(health.who)
        if silent := [health.who for health in self.health if health.silent(now_s)]:
            causes.append(f"no answer from {', '.join(silent)}: check the cables and the supply")
        if not self._fault or self._mended_s is not None:
            if restarted:
                causes.append(_brown_out(restarted))
            if powered:
                causes.append(f"{', '.join(powered)} still has torque: support the arm")
        return " | ".join(causes)

    def _enter_fault(self, cause: str, now_s: float) -> None:
        fresh = not self._fault
        if fresh or _gist(cause) != _gist(self._fault):
            self._fault = cause
        self._mended_s = None
        if fresh and self._torque_on:
            self._freeze(now_s)

    def _mend(self, now_s: float) -> None:
        if self._runaway:
            self._fault = self._runaway
        elif self._mended_s is not None:
            if now_s - self._mended_s >= _FAULT_SHOWN_S:
                self._fault, self._mended_s = "", None
                self._gate.new_epoch(now_s)
        elif now_s >= self._retry_s:
            self._retry_s = now_s + _RETRY_S
            readings = zip(self.health, self._readings, self._limits, strict=True)
            restarted = [h.who for h, r, limit in readings if r and r.torque_limit != limit]
            try:
                if self._torque_on:
                    self._power_up()
                else:
                    self._go_limp()
            except So106Error as error:
                self._fault = str(error)
                return
            self._mended_s = self.bus.port.now()
            if restarted:  # It was silent while it restarted: now we know why.
                self._fault = _brown_out(restarted)

    def _freeze(self, now_s: float) -> None:
        """Drop the velocity's share of the goals, so that they can be left standing."""
        if command := self._gate.command(now_s):
            self._send(command._replace(velocity=np.zeros_like(command.velocity)))

    def _send(self, command: ServoCommand) -> None:
        goals = self._map.goals(command, self._map.positions(self._ticks), self._velocity)
        ready = {}
        for i, (servo, reading) in enumerate(zip(self._ids.values(), self._readings, strict=True)):
            if reading and self._in_order(i) and not self.health[i].alarms:
                # A goal may clear a trip unseen, so a straining servo is not sent its own again.
                repeat = abs(goals[i] - reading.goal) <= _REPEAT_TICKS
                if not (repeat and self.health[i].strained):
                    ready[servo] = goals[i]
        self.bus.sync_write(reg.GOAL, ready)

    def _ease_tripped(self) -> None:
        """Keep a tripped servo's goal near its joint, so it cannot snap back when the trip ends."""
        goals = {}
        for servo, health, r in zip(self._ids.values(), self.health, self._readings, strict=True):
            if r and r.powered and health.cut_out and abs(r.goal - r.tick) > TRIP_SLACK_TICKS:
                goals[servo] = r.tick + int(math.copysign(TRIP_SLACK_TICKS, r.goal - r.tick))
        self.bus.sync_write(reg.GOAL, goals)


def _across_seam(who: str) -> str:
    return f"{who} was forced across its encoder's seam: turn it back"


def _brown_out(who: list[str]) -> str:
    return f"{', '.join(who)} lost torque or restarted, as in a brown-out: check the supply"


def _gist(message: str) -> str:
    """A fault without its figures, which change from one reading to the next."""
    return "".join(letter for letter in message if not letter.isdigit())
