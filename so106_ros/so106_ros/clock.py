"""Monotonic time for the cores, system time for stamps, and the conversion between them.

Linux slews both clocks alike, so their offset changes only when the system clock is stepped. It is
kept constant otherwise: the same instant then always converts to the same stamp.
"""

import time

NO_SIM_TIME = "use_sim_time is ignored: so106 runs on the system clock, so stamp commands by that"

_STEP_NS = 2_000_000
_NS = 1_000_000_000


def _measure_offset_ns() -> int:
    """Return system minus monotonic time, from the least interrupted of a few readings."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(5)]
    before, system, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return system - (before + after) // 2


_offset_ns = _measure_offset_ns()


def now() -> float:
    """Return the monotonic time [s], and notice a step of the system clock."""
    global _offset_ns
    monotonic_ns = time.monotonic_ns()
    if abs(time.time_ns() - monotonic_ns - _offset_ns) > _STEP_NS:
        measured_ns = _measure_offset_ns()
        if abs(measured_ns - _offset_ns) > _STEP_NS:  # Or we were only pre-empted.
            _offset_ns = measured_ns
    return monotonic_ns / _NS


def to_system(time_s: float) -> float:
    """Convert monotonic seconds to seconds since 1970."""
    return time_s + _offset_ns / _NS


def from_system(system_s: float) -> float:
    """Convert seconds since 1970 to monotonic seconds."""
    return system_s - _offset_ns / _NS


def to_stamp(time_s: float | None) -> tuple[int, int]:
    """Return a header's (sec, nanosec) for a monotonic time. None gives the zero stamp."""
    return (0, 0) if time_s is None else divmod(round(time_s * _NS) + _offset_ns, _NS)


def from_stamp(sec: int, nanosec: int, now_s: float) -> float:
    """Return a header's stamp as monotonic seconds. A zero stamp means `now_s`."""
    return (sec * _NS + nanosec - _offset_ns) / _NS if sec or nanosec else now_s
