"""The writes that change a servo's state. Each is read back, since any packet may be lost."""

from __future__ import annotations

from collections.abc import Mapping

from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus
from so106_control.feetech.survey import Dump, Finding, label, read_dump
from so106_description.errors import So106Error
from so106_description.figures import TICK_RAD, Servo
from so106_description.interface.encoder import MAX_DUTY

_TRIES = 5
_USUAL_THRESHOLD = 80  # % duty: the overload threshold that MAX_DUTY stays under.
_FULL_SPEED_TICKS_S = 6000  # More than either servo reaches.
_SAG_TICKS = 80  # 7°: more than a stretched arm sags at LeRobot's gains.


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
        reg.RETURN_DELAY: 0,
        reg.PHASE: phase & ~reg.PHASE_MULTI_TURN,
        reg.MAX_POSITION: dump.limits[1],  # 0 would mean multi-turn.
        reg.ACCELERATION: 0,
        reg.GOAL_TIME: 0,
        reg.GOAL_SPEED: 0 if phase & reg.PHASE_ZERO_IS_FULL_SPEED else speed,
        reg.TORQUE_LIMIT: torque_limit(dump),
    }


def configure(bus: Bus, name: str, servo: Servo, dump: Dump) -> None:
    """Apply `session_settings`, for this power cycle only."""
    changes = {r: value for r, value in session_settings(servo, dump).items() if dump[r] != value}
    if dump[reg.MODE] != 0:  # Its goal is stale, and position mode would act on it.
        set_register(bus, name, dump.id, reg.TORQUE_ENABLE, 0)
    elif changes and dump[reg.TORQUE_ENABLE] == 1 and abs(dump[reg.GOAL] - dump.tick) > _SAG_TICKS:
        # Only the old speed, gain or torque limit may be keeping it from that goal. Torque goes
        # off for a moment, as the servo's inner target would be slow to come back.
        set_register(bus, name, dump.id, reg.TORQUE_ENABLE, 0)
        hold_here(bus, name, dump.id, 0)
    for register, value in changes.items():
        set_register(bus, name, dump.id, register, value)


def lift_acceleration_cap(bus: Bus, name: str, servo: int) -> list[Finding]:
    """Call after `configure`, whose lock keeps it from being stored.

    A new servo's cap is under the arm's own limit. One that keeps its cap lags, but is safe.
    """
    if (cap := _offer(bus, name, servo, reg.ACCELERATION_CAP, 0)) == 0:
        return []
    cause = f"{label(name, servo)} keeps its acceleration cap of {100 * cap * TICK_RAD:.1f} rad/s²"
    return [Finding(cause, "if it lags in fast moves, lower speed_scale", fatal=False)]


def set_register(bus: Bus, name: str, servo: int, register: reg.Register, value: int) -> None:
    """Write a register until it reads back right."""
    if (found := _offer(bus, name, servo, register, value)) != value:
        raise So106Error(
            f"{label(name, servo)} keeps {register.name} = {found} when told {value}: "
            "check that no two servos share this id"
        )


def _offer(bus: Bus, name: str, servo: int, register: reg.Register, value: int) -> int:
    """Write a register a few times at most, and return what it then holds."""
    for _ in range(_TRIES):
        bus.write(servo, register, value)
        reply = bus.read_patiently(servo, register.address, register.size)
        if reply is None:
            raise silent_error(name, servo)
        if (found := register.decode(reply.data, register.address)) == value:
            break
    return found


def store(bus: Bus, name: str, servo: int, values: Mapping[reg.Register, int]) -> None:
    """Write registers for good. Only ever at a person's request."""
    set_register(bus, name, servo, reg.LOCK, 0)
    try:
        for register, value in values.items():
            set_register(bus, name, servo, register, value)
    finally:
        set_register(bus, name, servo, reg.LOCK, 1)


def hold_here(bus: Bus, name: str, servo: int, keep_within_ticks: float) -> None:
    """Turn torque on, with the goal first set to the position.

    A servo that is already holding a goal this near keeps it: that offset is what bears its load.
    """
    dump = read_dump(bus, servo)
    if dump is None:
        raise silent_error(name, servo)
    holding = dump[reg.TORQUE_ENABLE] == 1 and not dump.error & reg.ANY_ALARM
    if not holding or abs(dump[reg.GOAL] - dump.tick) > keep_within_ticks:
        low, high = dump.limits
        set_register(bus, name, servo, reg.GOAL, min(max(dump.tick, low), high))
        set_register(bus, name, servo, reg.TORQUE_ENABLE, 1)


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
