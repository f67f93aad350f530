"""Which supply an arm needs. The STS3215 is sold for 12 V and for 7.4 V, and 12 V harms the latter.

All servos share one supply, so a single 7.4 V servo decides what is right for the whole arm.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from so106_control.feetech import registers as reg
from so106_control.feetech.dump import Dump


class Supply(NamedTuple):
    volts: float
    min_v: float  # Under this, the servos get no torque.
    low_v: float  # Under this, they may brown out.

    @property
    def advice(self) -> str:
        return f"use a {self.volts:g} V supply"


_FULL = Supply(12.0, 9.0, 10.5)
_LOW = Supply(7.4, 4.5, 4.7)  # Kits with these servos often come with a 5 V supply.


def supply_for(dumps: Iterable[Dump]) -> Supply:
    return _LOW if any(dump.low_voltage for dump in dumps) else _FULL


def over_voltage(who: str, dump: Dump, volts: float, supply: Supply) -> str:
    """Say so, with the cure, if this servo has more volts than it may."""
    limit = dump[reg.MAX_VOLTAGE] / 10
    if volts <= limit:
        return ""
    return (
        f"{who}, model {dump.title}, has {volts:.1f} V, over its limit of {limit:.1f} V: "
        f"switch off now, and {supply.advice}"
    )
