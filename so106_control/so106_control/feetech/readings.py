"""The reads of one cycle: a sync read for each servo model, as a mixed one corrupts replies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration import follow
from so106_control.feetech.dump import Dump
from so106_core.robot import TICK_RAD

# A goal turns torque on, so every cycle first reads from TORQUE_ENABLE up to the position: a
# servo that has just restarted or cut out must not be sent the old goal.
_START = reg.TORQUE_ENABLE.address
_SLOW_EVERY = 10  # Cycles between reads of load, volts and temperature.
_MAX_SPEED_TICKS_S = 20.0 / TICK_RAD  # No joint moves faster, even when it falls.
_MAX_STEP_TICKS = 32


class Vitals(NamedTuple):
    duty: float  # 0 to 1
    volts: float
    temperature_c: int


class Reading(NamedTuple):
    """One servo, in one cycle."""

    time_s: float
    error: int
    powered: bool
    torque_limit: int
    goal: int
    tick: int  # Runs on past the seam.
    vitals: Vitals | None


class Reader:
    """Reads the servos of `dumps`, following each one's position on from its entry in `ticks`."""

    def __init__(
        self, bus: Bus, dumps: Sequence[Dump], ticks: Sequence[int], vitals_every: int = _SLOW_EVERY
    ) -> None:
        self._bus, self._vitals_every = bus, vitals_every
        self._ids = [dump.id for dump in dumps]
        self._groups: dict[int, list[int]] = {}
        for dump in sorted(dumps, key=lambda dump: dump.id):
            self._groups.setdefault(dump[reg.MODEL], []).append(dump.id)
        self._cycle = 0
        self._ticks = list(ticks)
        self._seen_s = [-float("inf")] * len(dumps)

    def read(self) -> list[Reading | None]:
        """One entry for each joint: None where no believable reply came in this cycle."""
        slow = self._cycle % self._vitals_every == 0
        self._cycle += 1
        count = (reg.TEMPERATURE if slow else reg.POSITION).end - _START
        replies = {}
        for ids in self._groups.values():
            replies.update(self._bus.sync_read(ids, _START, count))

        readings: list[Reading | None] = [None] * len(self._ids)
        for i, servo in enumerate(self._ids):
            if servo not in replies:
                continue
            time_s, error, data = replies[servo]
            tick = follow(self._ticks[i], reg.POSITION.decode(data, _START))
            reach = _MAX_STEP_TICKS + _MAX_SPEED_TICKS_S * (time_s - self._seen_s[i])
            if abs(tick - self._ticks[i]) > reach:  # Damage that the checksum missed.
                self._bus.counts.corrupt += 1
                self._bus.counts.lost += 1
                continue
            self._ticks[i], self._seen_s[i] = tick, time_s
            vitals = None
            if slow:
                duty = abs(reg.LOAD.decode(data, _START)) / 1000
                volts = reg.VOLTAGE.decode(data, _START) / 10
                vitals = Vitals(duty, volts, reg.TEMPERATURE.decode(data, _START))
            powered = reg.TORQUE_ENABLE.decode(data, _START) == 1
            limit, goal = reg.TORQUE_LIMIT.decode(data, _START), reg.GOAL.decode(data, _START)
            readings[i] = Reading(time_s, error, powered, limit, goal, tick, vitals)
        return readings
