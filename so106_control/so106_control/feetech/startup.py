"""Takes checked servos from whatever state they are in to holding, with our settings."""

from __future__ import annotations

from collections.abc import Mapping

from so106_control.feetech import power, runaway, turns
from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus
from so106_control.feetech.dump import Dump
from so106_control.feetech.survey import Finding
from so106_core.robot import DUTY_PER_P, Figures

TRIP_SLACK_TICKS = 32  # About the 20 % duty that an overloaded servo still gives.
_SAG_TICKS = 80  # 7°: more than a stretched arm sags at LeRobot's gains.


class Startup:
    """One torque-on. Making it sets up the servos, but neither gives nor takes a joint's support.

    A servo that is holding keeps its torque and its goal: that offset is what bears its load. One
    that has torque but is not holding its goal is stale, and is left alone until `engage`.
    """

    def __init__(self, bus: Bus, figures: Figures, dumps: Mapping[str, Dump]) -> None:
        self.notes: list[Finding] = []
        self._bus, self._servos = bus, dict(zip(figures.names, figures.servos, strict=True))
        powered = [n for n, dump in dumps.items() if dump[reg.TORQUE_ENABLE] and not dump[reg.MODE]]
        self._holding = [name for name in powered if self._holds(name, dumps[name])]
        self._stale = [name for name in powered if name not in self._holding]
        for name in self._holding:
            turns.refuse_hidden_turn(bus, name, dumps[name])
        for name, dump in dumps.items():
            if name not in self._stale:
                self._set_up(name, dump)

    def engage(self, dumps: Mapping[str, Dump]) -> None:
        """Give torque. If this raises, the servos that were limp are limp again."""
        for name in self._stale:  # One by one, so that each is limp only for a moment.
            self._set_up(name, dumps[name])
            runaway.engage(self._bus, {name: dumps[name]}, self._servos)
        rest = {name: dump for name, dump in dumps.items() if name not in self._stale}
        runaway.engage(self._bus, rest, self._servos, self._holding)

    def _holds(self, name: str, dump: Dump) -> bool:
        """Whether it has real torque, and a goal that our settings will not make it lunge for."""
        servo, limit = self._servos[name], power.torque_limit(dump)
        reach: float = _SAG_TICKS
        if not power.changes(servo, dump):
            reach = limit / 1000 / (servo.p * DUTY_PER_P) + TRIP_SLACK_TICKS
        return (
            dump[reg.TORQUE_ENABLE] == 1
            and dump[reg.TORQUE_LIMIT] >= limit / 2
            and abs(dump[reg.GOAL] - dump.tick) <= reach
            and not (dump.error & reg.ANY_ALARM or dump.seems_reversed)
        )

    def _set_up(self, name: str, dump: Dump) -> None:
        bus, limp = self._bus, name not in self._holding
        if limp and dump[reg.TORQUE_ENABLE]:
            power.set_register(bus, name, dump.id, reg.TORQUE_ENABLE, 0)
        power.configure(bus, name, self._servos[name], dump)
        self.notes += power.lift_acceleration_cap(bus, name, dump.id)
        if limp:
            turns.clear_turns(bus, name, dump)
