"""Gives servos torque in steps, and cuts any that runs from its goal, whatever the cause.

A falling joint also leaves its goal, and a fast one coasts far after a cut. So a joint is first
left with almost no duty. If it falls, it is caught with a stiff loop, which stops any healthy servo
within a few ticks. If it rests, any motion is the motor's, and it is nudged at a low torque limit,
where a runaway is slow and stops as soon as its duty is taken away.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from so106_control.feetech import power
from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus
from so106_control.feetech.dump import Dump, label
from so106_control.feetech.health import SILENT_AFTER_CYCLES, SILENT_AFTER_S
from so106_control.feetech.readings import Reader, Reading
from so106_control.feetech.survey import EDGE_TICKS
from so106_core.errors import So106Error
from so106_core.robot import TICK_RAD, Servo

_BRAKING = 5  # A torque limit [0.1 % duty] at which the motor only damps.
_GENTLE_NM = 0.5  # Enough to overcome an unloaded servo's friction.
_STIFF_P = 80  # It reaches the usual torque limit 0.06 rad from its goal.

# Distances [ticks].
_NUDGE = 12
_FOLLOWED = 3
_STRAY = 14  # More than the gears' play.
_STRAY_AGAIN = 6
_FALL = 12
_LONG_FALL = 32
_OVERRUN = 18  # Past where it was caught.

# A joint that is too heavy for its servo sinks slower than this. A servo with less than _WEAK_NM
# at full duty may hardly carry the bare arm, and is allowed twice as much.
_SINKING_TICKS_S = 1.3 / TICK_RAD
_WEAK_NM = 3.0
_BRAKING_S = 0.06  # To stop a joint that was moving before it had torque.
_REST_S = 0.04
_PACE_S = 0.02
_PATIENCE_S = 0.3
_TIMEOUT_S = 5.0


class _Step(NamedTuple):
    nudge: int
    torque_nm: float
    seconds: float


_STEPS = (
    _Step(0, _GENTLE_NM, 0.015),
    # A reversed loop rests until it has an error to act on. A stop may be in the way on one side.
    *(_Step(way * share * _NUDGE, share * _GENTLE_NM, 0.08) for way in (1, -1) for share in (1, 2)),
    _Step(0, _GENTLE_NM, 0.03),
    _Step(0, 5 * _GENTLE_NM, 0.01),
    _Step(0, math.inf, 0.015),
)


class _Stage(Enum):
    LIMP = auto()
    COAST = auto()
    STEPS = auto()
    CATCH = auto()
    HELD = auto()  # It had torque already, so it is only sent its own goal again.


class RunawayError(So106Error):
    """A servo ran from its goal, and its torque was cut."""


class _Trial:
    """One servo's way to full torque. It takes readings, and says what to write."""

    def __init__(self, name: str, dump: Dump, servo: Servo, holding: bool, now_s: float) -> None:
        self.name, self.id, self.who = name, dump.id, label(name, dump.id)
        self.done = self.runs_away = False
        self.goal: int | None = None  # None: it gets no goal, and so no torque.
        self.p = self._usual_p = servo.p
        self._dump = dump
        self._full_duty_nm = (dump.model or servo.model).at_volts(dump.volts).full_duty_torque
        self.limit = self._full = power.torque_limit(dump)
        self._stage = _Stage.HELD if holding else _Stage.LIMP
        self._readings: list[Reading] = []
        self._first: Reading | None = None  # The first that shows this goal and limit in force.
        self._seen_s, self._missed = now_s, 0
        self._goal_sent = self._powered = self._follows = self._resists = False
        self._anchor = self._start = self._step = self._step_from = self._strays = (
            self._stray_pace
        ) = 0
        self._low = self._high = self._slack = self._fall_speed = 0.0

    def update(self, reading: Reading | None, now_s: float) -> tuple[reg.Register, int] | None:
        """Return the one write that is due. It shows in later readings, or else is made again."""
        if reading is None:
            self._missed += 1
            if self._missed >= SILENT_AFTER_CYCLES and now_s - self._seen_s > SILENT_AFTER_S:
                raise power.silent_error(self.name, self.id)
            return None
        restarted = not self._readings and reading.torque_limit != self._full
        if restarted or (not reading.powered and (self._powered or self._stage is _Stage.HELD)):
            raise So106Error(f"{self.who} lost torque or restarted: check the supply")
        self._seen_s, self._missed, self._powered = now_s, 0, reading.powered
        self._readings.append(reading)
        if reading.powered and (reading.goal, reading.torque_limit) == (self.goal, self.limit):
            self._first = self._first or reading
        self._advance(reading)

        if reading.torque_limit != self.limit:
            return reg.TORQUE_LIMIT, self.limit
        if self.goal is None:
            return None
        if reading.goal != self.goal or not self._goal_sent:
            self._goal_sent = True
            return reg.GOAL, self.goal
        return None if reading.powered else (reg.TORQUE_ENABLE, 1)

    def _advance(self, now: Reading) -> None:
        if now.powered and self._pushes_unasked(now):
            self.runs_away = True
        elif self._stage is _Stage.LIMP:
            self._begin(now)
        elif self._stage is _Stage.HELD:
            self.goal = now.goal if self.goal is None else self.goal
            self.done = self._elapsed_s() > _REST_S
        elif self._stage is _Stage.STEPS:
            self._take_steps(now)
        elif self._first and self._stage is _Stage.COAST:
            self._coast(now, self._first)
        elif self._first:
            self._catch(now, self._first)

    def _begin(self, now: Reading) -> None:
        self.limit, first = _BRAKING, self._readings[0]
        if now.torque_limit != _BRAKING or now.time_s - first.time_s < 0.01:
            return
        if not EDGE_TICKS <= now.tick <= reg.LAST_TICK - EDGE_TICKS:
            raise So106Error(f"{self.who} has moved to its encoder's seam: turn it back")
        self._start, self._anchor = now.tick, self._clamped(now.tick)
        self._low, self._high = min(now.tick, self._anchor), max(now.tick, self._anchor)
        self._low, self._high = self._low - _STRAY, self._high + _STRAY
        speed = max(abs(now.tick - first.tick) - 1, 0) / (now.time_s - first.time_s)
        self._slack = speed * _BRAKING_S
        self._enter(_Stage.COAST, 0, _BRAKING)

    def _coast(self, now: Reading, first: Reading) -> None:
        """With no duty, a joint that speeds up is moved by its load; one that slows was driven."""
        travel, elapsed_s = abs(now.tick - first.tick), self._elapsed_s()
        pace, late = self._spread(_PACE_S), elapsed_s > _PATIENCE_S
        resting = self._spread(_REST_S) <= 1 or 0 < 2 * pace <= min(self._stray_pace, _FALL / 2)
        if self._strays or travel >= _FALL / 3:  # A free joint may hunt in its play at this gain.
            self.p = _STIFF_P
        pulled = self._strays and travel >= _FALL / 3 and pace > 1.5 * self._stray_pace + 1
        falls = travel >= _FALL and (late or pace > max(self._stray_pace, 1))
        if pulled or falls or travel >= _LONG_FALL:
            self._fall_speed = self._speeds(_FALL / 2)[0]
            self._enter(_Stage.CATCH, 0, self._full)
        elif late or (elapsed_s > _REST_S and resting):
            # The gears' play or a hand may explain one stray.
            self.runs_away = self._strays > (0 if self._dump.seems_reversed else 1)
            self._low = min(self._low, now.tick - _STRAY_AGAIN)
            self._high = max(self._high, now.tick + _STRAY_AGAIN)
            self._start_step(0)

    def _take_steps(self, now: Reading) -> None:
        step, elapsed_s, quiet = _STEPS[self._step], self._elapsed_s(), self._spread(0.015) <= 1
        # A slow host may first see the joint when it has followed the whole nudge.
        toward = (now.tick - self._step_from) * math.copysign(1, step.nudge)
        if step.nudge and toward >= _FOLLOWED:
            self._follows = (now.tick - self._anchor) / step.nudge < 1.5
        if step.nudge and self._follows:  # It will run on a little.
            self._low = min(self._low, now.tick - _STRAY * (step.nudge < 0))
            self._high = max(self._high, now.tick + _STRAY * (step.nudge > 0))
        if not self._low <= now.tick <= self._high:
            self._strays, self._stray_pace = self._strays + 1, self._spread(_PACE_S)
            self._enter(_Stage.COAST, 0, _BRAKING)
            return
        over = elapsed_s > step.seconds + (0 if quiet else _PATIENCE_S / 3)
        if over or (step.nudge and self._follows):
            if self._step + 1 < len(_STEPS):
                self._start_step(self._step + 1)
            else:  # A blocked joint shows nothing, so its registers have to decide.
                self.done, self.runs_away = True, self._dump.seems_reversed and not self._follows

    def _catch(self, now: Reading, first: Reading) -> None:
        """At full torque, a healthy servo slows its joint, or at worst lets it sink."""
        ends, margin = (self._start, self._anchor, first.tick), _OVERRUN + self._slack
        speed, before = self._speeds(_OVERRUN / 2)
        self._resists |= abs(speed) < 0.6 * abs(self._fall_speed)
        outward = (now.tick - self._readings[-2].tick) * (now.tick - self._anchor) > 0
        if outward and not min(ends) - margin <= now.tick <= max(ends) + margin:
            sinking_ticks_s = _SINKING_TICKS_S * (2 if self._full_duty_nm < _WEAK_NM else 1)
            slow = abs(speed) < max(sinking_ticks_s, 1.8 * abs(self._fall_speed))
            due = min(self.p * reg.DUTY_PER_P * abs(now.goal - now.tick), self._full / 1000)
            sinking = (
                (slow or self._resists) and speed * self._fall_speed > 0 and _duty(now) > 0.7 * due
            )
            sinking &= not self._dump.seems_reversed
            self.runs_away = abs(speed) > 0.85 * abs(before) and not sinking
        elapsed_s = self._elapsed_s()
        self.done = elapsed_s > _PATIENCE_S or (elapsed_s > _REST_S and self._spread(_REST_S) <= 2)

    def _start_step(self, index: int) -> None:
        while self._follows and _STEPS[index].nudge:
            index += 1
        self._step, step = index, _STEPS[index]
        self.p, self._step_from = self._usual_p, self._readings[-1].tick
        limit = min(1000 * step.torque_nm / self._full_duty_nm, self._full)
        self._enter(_Stage.STEPS, step.nudge, round(limit))

    def _enter(self, stage: _Stage, nudge: int, limit: int) -> None:
        self._stage, self._first, self.done = stage, None, False
        self.goal, self.limit = self._clamped(self._anchor + nudge), limit

    def _clamped(self, tick: int) -> int:
        low, high = self._dump.limits
        return min(max(tick, low), high)

    def _elapsed_s(self) -> float:
        return self._readings[-1].time_s - self._first.time_s if self._first else 0.0

    def _recent(self, seconds: float) -> Sequence[Reading]:
        """The last readings, which span at least this time if there are enough."""
        since_s = self._readings[-1].time_s - seconds
        newer = sum(reading.time_s > since_s for reading in self._readings)
        return self._readings[-newer - 1 :]

    def _spread(self, seconds: float) -> int:
        ticks = [reading.tick for reading in self._recent(seconds)]
        return max(ticks) - min(ticks)

    def _speeds(self, ticks: float) -> tuple[float, float]:
        """Its speed over the last `ticks` of travel, and over as many before [ticks/s].

        One that it has not travelled far enough for is infinite, so it does not seem to speed up.
        """
        end, speeds = self._readings[-1], []
        for reading in reversed(self._readings):
            if abs(travel := end.tick - reading.tick) >= ticks:
                speeds.append(travel / (end.time_s - reading.time_s))
                end = reading
        speed, before, *_ = *speeds, math.inf, math.inf
        return speed, before

    def _pushes_unasked(self, now: Reading) -> bool:
        """Whether its duty is far more than its error calls for, which shows even when blocked."""
        error = max(abs(r.goal - r.tick) if r.powered else 0 for r in self._recent(_REST_S))
        due = self.p * reg.DUTY_PER_P * error
        if self._stage is _Stage.STEPS and not (self._step or self._strays):
            return _duty(now) > 1.5 * due + 0.02  # Its goal has not moved yet.
        return _duty(now) > max(2 * due + 0.1, 0.9 * self._full / 1000)


def _duty(reading: Reading) -> float:
    return reading.vitals.duty if reading.vitals else 0.0


def engage(
    bus: Bus, dumps: Mapping[str, Dump], servos: Mapping[str, Servo], holding: Sequence[str] = ()
) -> None:
    """Make servos that `power.configure` has set up hold where they are.

    Those in `holding` keep their torque and their goals. If this raises, the others are limp.
    """
    limp = {name: dump.id for name, dump in dumps.items() if name not in holding}

    trials = [_Trial(n, dump, servos[n], n in holding, bus.port.now()) for n, dump in dumps.items()]
    gains = {name: servos[name].p for name in dumps}  # As last written.
    try:
        _run(bus, list(dumps.values()), trials, gains)
        for name, servo in limp.items():
            if gains[name] != servos[name].p:
                power.set_register(bus, name, servo, reg.P_GAIN, servos[name].p)
    except BaseException:
        with contextlib.suppress(So106Error):
            power.go_limp(bus, limp)
            for name, servo in limp.items():
                power.set_register(bus, name, servo, reg.P_GAIN, servos[name].p)
                limit = power.torque_limit(dumps[name])
                power.set_register(bus, name, servo, reg.TORQUE_LIMIT, limit)
        raise


def _run(bus: Bus, dumps: Sequence[Dump], trials: Sequence[_Trial], gains: dict[str, int]) -> None:
    reader = Reader(bus, dumps, [dump.tick for dump in dumps], vitals_every=1)
    deadline_s = bus.port.now() + _TIMEOUT_S
    while waiting := [trial.who for trial in trials if not trial.done]:
        if bus.port.now() > deadline_s:
            raise So106Error(f"{', '.join(waiting)} did not take torque: check the servo cables")
        writes: dict[reg.Register, dict[int, int]] = {}
        for trial, reading in zip(trials, reader.read(), strict=True):
            if write := trial.update(reading, bus.port.now()):
                writes.setdefault(write[0], {})[trial.id] = write[1]
        if runaways := [trial for trial in trials if trial.runs_away]:
            _cut(bus, runaways)
        for register, values in writes.items():
            bus.sync_write(register, values)
        for trial in trials:
            if gains[trial.name] != trial.p:  # The readings do not show it.
                gains[trial.name] = trial.p
                power.set_register(bus, trial.name, trial.id, reg.P_GAIN, trial.p)


def _cut(bus: Bus, runaways: Sequence[_Trial]) -> None:
    outcome = (
        "its torque was cut: rest the arm, and switch it off and on; if it runs away unloaded too, "
        "restore that servo's phase (register 18) with Feetech's tool, or replace it"
    )
    try:
        power.go_limp(bus, {trial.name: trial.id for trial in runaways})
    except So106Error as error:
        outcome = str(error)
    who = ", ".join(trial.who for trial in runaways)
    raise RunawayError(f"runaway: {who} ran away from its goal as torque came on, and {outcome}")
