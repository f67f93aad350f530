"""The turns that a servo counts and hides.

Its loop counts each crossing of the seam, even while limp, and a new homing offset keeps the count.
The position register leaves it out, so a goal equal to that position drives the joint a whole turn.
"""

from __future__ import annotations

from so106_control.feetech import power
from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus
from so106_control.feetech.dump import Dump, label
from so106_core.errors import So106Error
from so106_core.robot import TICKS_PER_TURN

_TRIES = 3


def count_turns(bus: Bus, name: str, dump: Dump) -> int:
    """Make the position show its turns for a moment. A firmware that will not, gives 0."""
    power.set_register(bus, name, dump.id, reg.LOCK, 1)
    phase = power.read_register(bus, name, dump.id, reg.PHASE)
    try:
        power.offer_register(bus, name, dump.id, reg.PHASE, phase | reg.PHASE_MULTI_TURN)
        bus.settle(dump.id)
        return power.read_register(bus, name, dump.id, reg.POSITION) // TICKS_PER_TURN
    finally:
        power.set_register(bus, name, dump.id, reg.PHASE, phase)


def refuse_hidden_turn(bus: Bus, name: str, dump: Dump) -> None:
    """For a servo that is holding. Clearing its count would drop its joint."""
    if count_turns(bus, name, dump):
        raise So106Error(
            f"{label(name, dump.id)} is holding with a hidden turn, from crossing its encoder's "
            "seam: support the arm, and turn its torque, or its power, off and on"
        )


def clear_turns(bus: Bus, name: str, dump: Dump) -> None:
    """Clear a limp servo's count, whether or not it shows one, and check that it is gone."""
    for _ in range(_TRIES):
        if power.read_register(bus, name, dump.id, reg.TORQUE_ENABLE):
            raise So106Error(f"{label(name, dump.id)} got torque unasked: close other programs")
        bus.reset_turns(dump.id)
        if not count_turns(bus, name, dump):
            return
    raise So106Error(
        f"{label(name, dump.id)} keeps a hidden turn, from crossing its encoder's seam, and would "
        "spin: switch the arm off and on"
    )
