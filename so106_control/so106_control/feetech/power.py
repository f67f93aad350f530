"""The writes that change a servo's state. Each is read back, since any packet may be lost."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus
from so106_control.feetech.dump import Dump, label
from so106_control.feetech.survey import Finding
from so106_core.errors import So106Error
from so106_core.interface.encoder import MAX_DUTY
from so106_core.robot import TICK_RAD, Servo

_TRIES = 5
_USUAL_THRESHOLD = 80  # % duty: the overload threshold that MAX_DUTY stays under.
_FULL_SPEED_TICKS_S = 6000  # More than either servo reaches.


def torque_limit(dump: Dump) -> int:
    """The duty cap to run this servo at [0.1 %].

    It is under the servo's overload threshold, so that even a dead host leaves no joint to trip.
    It is also under the value that the servo wakes with, so that a restart shows.
    """
    share = min(dump[reg.OVERLOAD_THRESHOLD] / _USUAL_THRESHOLD, 1.0)
    return min(round(1000 * MAX_DUTY * share), dump[reg.MAX_TORQUE] - 1)


def session_settings(servo: Servo, dump: Dump) -> dict[reg.Register, int]:
    """The registers that make a servo a plain spring which follows its goal at once."""
    phase = dump[reg.PHASE]
    speed = _FULL_SPEED_TICKS_S // (1 if phase & reg.PHASE_FINE_SPEED else 50)
    return {
        reg.LOCK: 1,  # First: it keeps the rest from being stored.
        reg.MODE: 0,
        reg.P_GAIN: servo.p,
        reg.D_GAIN: servo.d,
        reg.I_GAIN: 0,
        reg.START_FORCE: servo.start_force,
        reg.DEAD_ZONE: servo.dead_zone,
        reg.REVERSE_DEAD_ZONE: servo.dead_zone,
        reg.RETURN_DELAY: 0,
        reg.PHASE: phase & ~reg.PHASE_MULTI_TURN,
        reg.MAX_POSITION: dump.limits[1],  # 0 would mean multi-turn.
        reg.ACCELERATION: 0,
        reg.GOAL_TIME: 0,
        reg.GOAL_SPEED: 0 if phase & reg.PHASE_ZERO_IS_FULL_SPEED else speed,
        reg.TORQUE_LIMIT: torque_limit(dump),
    }


def changes(servo: Servo, dump: Dump) -> dict[reg.Register, int]:
    """The `session_settings` that it lacks. A change of mode may reset any of the others."""
    settings = session_settings(servo, dump).items()
    return {r: value for r, value in settings if dump[r] != value or dump[reg.MODE] != 0}


def configure(bus: Bus, name: str, servo: Servo, dump: Dump) -> None:
    """Apply `session_settings`, for this power cycle only. It must be limp, or near its goal."""
    for register, value in changes(servo, dump).items():
        set_register(bus, name, dump.id, register, value)


def lift_acceleration_cap(bus: Bus, name: str, servo: int) -> list[Finding]:
    """Call after `configure`, whose lock keeps it from being stored.

    A new servo's cap is under the arm's own limit. One that keeps its cap lags, but is safe.
    A cap that reads 0 may still be in force, so nothing here is ever skipped.
    """
    cap = 0  # The manual has no such register, so a firmware may not answer for it.
    with contextlib.suppress(So106Error):
        cap = offer_register(bus, name, servo, reg.ACCELERATION_CAP, 0)
    for acceleration in (1, 0):  # Only a change shows that the write arrived.
        set_register(bus, name, servo, reg.ACCELERATION, acceleration)
    if cap == 0:
        return []
    cause = f"{label(name, servo)} keeps its acceleration cap of {100 * cap * TICK_RAD:.1f} rad/s²"
    return [Finding(cause, "if it lags in fast moves, lower speed_scale", fatal=False)]


def set_register(bus: Bus, name: str, servo: int, register: reg.Register, value: int) -> None:
    """Write a register until it reads back right."""
    if (found := offer_register(bus, name, servo, register, value)) != value:
        raise So106Error(
            f"{label(name, servo)} keeps {register.name} = {found} when told {value}: "
            "check that no two servos share this id"
        )


def offer_register(bus: Bus, name: str, servo: int, register: reg.Register, value: int) -> int:
    """Write a register a few times at most, and return what it then holds."""
    for _ in range(_TRIES):
        bus.write(servo, register, value)
        if (found := read_register(bus, name, servo, register)) == value:
            break
    return found


def read_register(bus: Bus, name: str, servo: int, register: reg.Register) -> int:
    reply = bus.read_patiently(servo, register.address, register.size)
    if reply is None:
        raise silent_error(name, servo)
    return register.decode(reply.data, register.address)


def store(bus: Bus, name: str, servo: int, values: Mapping[reg.Register, int]) -> None:
    """Write registers for good. Only ever at a person's request."""
    set_register(bus, name, servo, reg.LOCK, 0)
    try:
        for register, value in values.items():
            set_register(bus, name, servo, register, value)
    finally:
        set_register(bus, name, servo, reg.LOCK, 1)


def go_limp(bus: Bus, ids: Mapping[str, int]) -> None:
    """Turn torque off on every servo that can be reached, and name those that cannot."""
    bus.sync_write(reg.TORQUE_ENABLE, dict.fromkeys(ids.values(), 0))
    failed = []
    for name, servo in ids.items():
        try:
            set_register(bus, name, servo, reg.TORQUE_ENABLE, 0)
        except So106Error:
            failed.append(label(name, servo))
    if failed:
        raise So106Error(f"{', '.join(failed)} may still have torque: support the arm, cut power")


def silent_error(name: str, servo: int) -> So106Error:
    return So106Error(f"{label(name, servo)} stopped answering: check its cable and the supply")
