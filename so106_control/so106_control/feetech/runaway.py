"""Gives servos torque in steps, and cuts any that runs from its goal, whatever the cause.

A falling joint also leaves its goal, and a fast one coasts far after a cut. So a joint first coasts
with almost no duty. If it falls, it is caught at full torque. If it rests, any motion is the
motor's, and it is nudged at a low torque limit, where a runaway is slow and can be braked. The loop
is stiff throughout, so that a healthy joint stays within a few ticks of its goal.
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
from so106_core.robot import DUTY_PER_P, TICK_RAD, Servo

_BRAKING = 5  # A torque limit [0.1 % duty] at which the motor only damps.
_GENTLE_NM = 0.5  # Enough to overcome an unloaded servo's friction.
_STIFF_P = 50  # About twice the usual gain. At 80, a light joint rings in its play.

# Distances [ticks].
_NUDGE = 4
_FOLLOWED = 2
_STRAY = 12  # More than the gears' play.
_STRAY_7V4 = 18  # This servo has so little friction that it also overshoots a nudge by its play.
_STRAY_AGAIN = 8
_FALL = 10
_LONG_FALL = 32
_OVERRUN = 18  # Past where it was caught.
_BOLT = 24  # More than a healthy joint sags in the stiff loop.

_BOLT_TICKS_S = 2.5 / TICK_RAD  # No joint falls this fast against its motor's damping.
_SLOWER = 0.85  # A speed under this share of an earlier one has really dropped.
_BRAKING_S = 0.06  # To stop a joint that was moving before it had torque.
_REST_S = 0.04
_PATIENCE_S = 0.3
_TIMEOUT_S = 5.0


class _Step(NamedTuple):
    nudge: int
    torque_nm: float
    seconds: float


# A reversed loop rests until it has an error to act on. A joint that follows a nudge each way is
# sound, and skips to the last step.
_STEPS = (
    *(_Step(way * share * _NUDGE, share * _GENTLE_NM, 0.08) for share in (1, 2) for way in (1, -1)),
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
        self._dump, self._p = dump, servo.p if holding else _STIFF_P
        self._full_duty_nm = (dump.model or servo.model).at_volts(dump.volts).full_duty_torque
        self.limit = self._full = power.torque_limit(dump)
        self._stage = _Stage.HELD if holding else _Stage.LIMP
        self._readings: list[Reading] = []
        self._first: Reading | None = None  # The first that shows this goal and limit in force.
        self._seen_s, self._missed = now_s, 0
        self._goal_sent = self._powered = False
        self._condemned = False  # It is a runaway, and is braked before it is cut.
        self._start = self._anchor = 0  # Its tick when it got its goal, and that goal.
        self._rested = self._step_from = 0  # Its ticks when the steps, and this step, began.
        self._step = self._strays = 0
        self._followed: set[bool] = set()  # For each nudge that it has followed: was it upward?
        self._start_speed = self._fall_speed = 0.0  # ticks/s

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
        if self.goal is None:
            self._begin(now)
        elif self._bolts(now):
            self.runs_away = True
        elif self._pushes_unasked(now):
            self.runs_away, self._condemned = (
                self._stage is _Stage.COAST and bool(self._first),
                True,
            )
            self._enter(_Stage.COAST, 0, _BRAKING)
        elif self._stage is _Stage.HELD:
            self.done = self._settled(2 * _REST_S, 2)
        elif self._stage is _Stage.STEPS:
            self._take_steps(now)
        elif self._first and self._stage is _Stage.COAST:
            self._coast(now, self._first)
        elif self._first:
            self._catch(now, self._first)

    def _begin(self, now: Reading) -> None:
        self._start = now.tick
        if self._stage is _Stage.HELD:
            self.goal = self._anchor = now.goal
            return
        self.limit, first = _BRAKING, self._readings[0]
        if now.torque_limit != _BRAKING or now.time_s - first.time_s < 0.01:
            return
        if not EDGE_TICKS <= now.tick <= reg.LAST_TICK - EDGE_TICKS:
            raise So106Error(f"{self.who} has moved to its encoder's seam: turn it back")
        self._anchor = self._clamped(now.tick)
        self._start_speed = max(abs(now.tick - first.tick) - 1, 0) / (now.time_s - first.time_s)
        self._enter(_Stage.COAST, 0, _BRAKING)

    def _coast(self, now: Reading, first: Reading) -> None:
        """With no duty, a joint that keeps going is falling; one that stops was driven."""
        travel, (speed, before) = abs(now.tick - first.tick), self._speeds(_FALL / 2)
        if travel >= (_LONG_FALL if abs(speed) < _SLOWER * abs(before) else _FALL):
            self.runs_away, self._fall_speed = self._condemned, speed
            self._enter(_Stage.CATCH, 0, self._full)
        elif self._settled(_REST_S, 1):
            self.runs_away, self._rested = self._condemned, now.tick
            # The gears' play or a hand may explain one stray.
            self.runs_away |= self._strays > (0 if self._dump.seems_reversed else 1)
            self._followed.clear()
            self._start_step(0)

    def _take_steps(self, now: Reading) -> None:
        stray = _STRAY_7V4 if self._dump.low_voltage else _STRAY
        if self._beyond(self._anchor) > stray and self._beyond(self._rested) > _STRAY_AGAIN:
            self._strays += 1
            self._enter(_Stage.COAST, 0, _BRAKING)
            return
        step, quiet = _STEPS[self._step], self._spread(0.015) <= 1
        if (now.tick - self._step_from) * step.nudge >= _FOLLOWED * abs(step.nudge) > 0:
            self._followed.add(step.nudge > 0)
        elif self._elapsed_s() <= step.seconds + (0 if quiet else _PATIENCE_S / 3):
            return
        sound = len(self._followed) == 2
        if step != _STEPS[-1]:
            self._start_step(len(_STEPS) - 1 if sound else self._step + 1)
        else:  # A blocked joint shows nothing, so its registers have to decide.
            self.done, self.runs_away = True, self._dump.seems_reversed and not sound

    def _catch(self, now: Reading, first: Reading) -> None:
        """At full torque, a healthy servo slows its joint, or at worst lets it sink."""
        if self._leaves(now, _OVERRUN, first.tick):
            speed, before = self._speeds(_OVERRUN / 2)
            sinks = 0 < speed / self._fall_speed < _SLOWER and not self._dump.seems_reversed
            self.runs_away = abs(speed) > _SLOWER * abs(before) and not sinks
        self.done = self._settled(_REST_S, 2)

    def _settled(self, seconds: float, ticks: int) -> bool:
        """Whether it has kept within `ticks` for `seconds` of this stage, or has had its time."""
        elapsed_s = self._elapsed_s()
        return elapsed_s > _PATIENCE_S or (elapsed_s > seconds and self._spread(seconds) <= ticks)

    def _bolts(self, now: Reading) -> bool:
        """Whether it leaves faster than it could fall, as when the torque limit does not act."""
        fast = _BOLT_TICKS_S + self._start_speed
        return self._leaves(now, _BOLT) and abs(self._speeds(_FALL)[0]) > fast

    def _pushes_unasked(self, now: Reading) -> bool:
        """Whether its duty is far more than its error calls for, which shows even when blocked."""
        error = max(abs(r.goal - r.tick) if r.powered else 0 for r in self._recent(_REST_S))
        due = self._p * DUTY_PER_P * error
        duty = now.vitals.duty if now.vitals and now.powered else 0.0
        return duty > max(2 * due + 0.1, 0.9 * self._full / 1000)

    def _leaves(self, now: Reading, margin: int, *ticks: int) -> bool:
        """Whether it is moving away, `margin` past its start, its goal and these ticks."""
        outward = (now.tick - self._readings[-2].tick) * (now.tick - self._anchor) > 0
        past = self._beyond(self._start, *ticks)
        return outward and past > margin + self._start_speed * _BRAKING_S

    def _beyond(self, *ticks: int) -> int:
        """How far it is outside the span of its goal and these ticks."""
        tick = self._readings[-1].tick
        return max(min(self._anchor, *ticks) - tick, tick - max(self._anchor, *ticks))

    def _start_step(self, index: int) -> None:
        self._step, self._step_from, step = index, self._readings[-1].tick, _STEPS[index]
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


def engage(
    bus: Bus, dumps: Mapping[str, Dump], servos: Mapping[str, Servo], holding: Sequence[str] = ()
) -> None:
    """Make servos that `power.configure` has set up hold where they are.

    Those in `holding` keep their torque and their goals. If this raises, the others are limp.
    """
    limp = {name: dump.id for name, dump in dumps.items() if name not in holding}
    try:
        # One model at a time, as each takes a read of its own, which would make a cut later.
        for model in dict.fromkeys(dump[reg.MODEL] for dump in dumps.values()):
            group = {name: dump for name, dump in dumps.items() if dump[reg.MODEL] == model}
            for name in (stiffened := [name for name in group if name in limp]):
                power.set_register(bus, name, limp[name], reg.P_GAIN, _STIFF_P)
            now_s = bus.port.now()
            trials = [_Trial(n, dump, servos[n], n in holding, now_s) for n, dump in group.items()]
            _run(bus, list(group.values()), trials)
            for name in stiffened:
                power.set_register(bus, name, limp[name], reg.P_GAIN, servos[name].p)
    except BaseException:
        with contextlib.suppress(So106Error):
            power.go_limp(bus, limp)
            for name, servo in limp.items():
                power.set_register(bus, name, servo, reg.P_GAIN, servos[name].p)
                limit = power.torque_limit(dumps[name])
                power.set_register(bus, name, servo, reg.TORQUE_LIMIT, limit)
        raise


def _run(bus: Bus, dumps: Sequence[Dump], trials: Sequence[_Trial]) -> None:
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
