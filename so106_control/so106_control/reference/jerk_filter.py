"""The filter between the desired motion and the reference.

It reproduces a motion that is inside the limits with no lag, and closes in on any other without
overshoot. Whatever is desired, the result keeps its position, speed, acceleration and jerk limits.
"""

import math

from so106_control.reference.braking import Motion1D, integrate, stop_position
from so106_control.reference.limits import ACCELERATION, JERK, LOWER, UPPER, VELOCITY
from so106_core.arrays import Array
from so106_core.compiled import kernel

# `follow` returns one bit for each limit that held the reference back.
GUARD_NAMES = ("joint_limit", "speed", "acceleration", "jerk")
_LIMIT, _SPEED, _ACCELERATION, _JERK = 1, 2, 4, 8
_BISECTIONS = 22


@kernel
def _most_acceleration(v: float, a: float, max_v: float, max_j: float, dt: float) -> float:
    """The highest acceleration at the next tick from which speed can level off at max_v."""
    room = 0.9999 * max_v - v - a * dt / 2
    return math.copysign(max_j * (math.sqrt(dt * dt + 2 * abs(room) / max_j) - dt), room)


@kernel
def _miss(
    now: Motion1D, jerk: float, wanted: Motion1D, rate: float, limit: Motion1D, dt: float
) -> float:
    """Where the error would come to rest after one tick of this jerk. It rises with the jerk."""
    p, v, a = integrate(now, jerk, dt)
    error = (p - wanted[0], v - wanted[1], a - wanted[2])
    spare_a = max(0.8 * limit[1] - abs(wanted[2]), 0.3 * limit[1])
    return stop_position(error, spare_a, 0.7 * limit[2]) + 3 * (error[1] + error[2] / rate) / rate


@kernel
def _tracking_jerk(
    now: Motion1D, wanted: Motion1D, wanted_jerk: float, rate: float, limit: Motion1D, dt: float
) -> float:
    """The jerk that puts the error's own stopping point on zero, by false position.

    For small errors this is a linear filter with three poles at −rate. It is solved for the next
    tick's error, which keeps it stable at any time step.
    """
    cube, most = rate**3, 1.01 * limit[2]
    old, old_miss = wanted_jerk, cube * _miss(now, wanted_jerk, wanted, rate, limit, dt)
    jerk = min(max(old - old_miss, -most), most)  # The miss has a slope over 1, so this brackets.
    miss = cube * _miss(now, jerk, wanted, rate, limit, dt) + jerk - wanted_jerk
    for _ in range(_BISECTIONS):
        if miss * old_miss >= 0.0 or abs(miss) < 1e-4 * abs(jerk - wanted_jerk):
            break
        new = jerk - miss * (jerk - old) / (miss - old_miss)
        new_miss = cube * _miss(now, new, wanted, rate, limit, dt) + new - wanted_jerk
        old, old_miss = (jerk, miss) if new_miss * miss < 0.0 else (old, old_miss / 2)
        jerk, miss = new, new_miss
    return jerk


@kernel
def _bounded_jerk(
    now: Motion1D, jerk: float, retreat: float, bound: float, limit: Motion1D, dt: float
) -> float:
    """Move `jerk` toward `retreat` until the joint can still stop at `bound`."""
    side = 1.0 if jerk > retreat else -1.0
    for _ in range(_BISECTIONS):
        middle = (jerk + retreat) / 2
        if side * (stop_position(integrate(now, middle, dt), limit[1], limit[2]) - bound) > 0.0:
            jerk = middle
        else:
            retreat = middle
    return retreat


@kernel
def follow(
    state: Array, desired: Array, bounds: Array, limits: Array, rate: float, dt: float, block: Array
) -> int:
    """Fill `block` (m × 3 × n) with the next m ticks, and return the limits that acted, as bits.

    Args:
        desired: (m + 1) × 3 × n, from the present tick on.
        bounds: 2 × n. A joint keeps able to stop between these and its limits, or, if it already
            cannot, goes no further out.
        rate: How fast small errors fade [1/s].
    """
    acted = 0
    for i in range(state.shape[1]):
        now = (state[0, i], state[1, i], state[2, i])
        limit = max_v, max_a, max_j = limits[VELOCITY, i], limits[ACCELERATION, i], limits[JERK, i]
        inset = 2e-5 * (limits[UPPER, i] - limits[LOWER, i])  # Room for the last tick's rounding.
        lower, upper = limits[LOWER, i] + inset, limits[UPPER, i] - inset
        for step in range(len(block)):
            p, v, a = desired[step + 1, 0, i], desired[step + 1, 1, i], desired[step + 1, 2, i]
            wanted_jerk = min(max((a - desired[step, 2, i]) / dt, -max_j), max_j)
            if not lower <= p <= upper:
                if not lower - 10 * inset <= p <= upper + 10 * inset:
                    acted |= _LIMIT
                p, v, a, wanted_jerk = min(max(p, lower), upper), 0.0, 0.0, 0.0
            elif abs(v) > max_v:
                v, a, wanted_jerk = math.copysign(max_v, v), 0.0, 0.0
            elif abs(a) > max_a:
                a, wanted_jerk = math.copysign(max_a, a), 0.0
            free = _tracking_jerk(now, (p, v, a), wanted_jerk, rate, limit, dt)

            top = _most_acceleration(now[1], now[2], max_v, max_j, dt)
            bottom = -_most_acceleration(-now[1], -now[2], max_v, max_j, dt)
            most = min(max((min(max(top, -max_a), max_a) - now[2]) / dt, -max_j), max_j)
            least = min(max((min(max(bottom, -max_a), max_a) - now[2]) / dt, -max_j), max_j)
            jerk = min(max(free, least), most)
            if jerk != free and abs(now[0] - p) > 0.1 * max_a**3 / max_j**2:
                if abs(jerk) == max_j:
                    acted |= _JERK
                else:
                    acted |= _ACCELERATION if abs(now[2]) > 0.9 * max_a else _SPEED

            stop = stop_position(now, max_a, max_j)
            high, low = max(min(bounds[1, i], upper), stop), min(max(bounds[0, i], lower), stop)
            side = math.copysign(1.0, now[1])
            room = abs(stop - (high if side > 0.0 else low))
            if room < 0.02 * max_a**3 / max_j**2 and abs(now[1]) > max_j * dt * dt:
                # A brake at a bound is seen through to rest, or the joint would bounce off it.
                ease = _most_acceleration(-side * now[1], -side * now[2], 0.0, max_j, dt)
                jerk = side * max(side * jerk, min((-ease - side * now[2]) / dt, max_j))
            next_stop = stop_position(integrate(now, jerk, dt), max_a, max_j)
            if next_stop > high:
                jerk = _bounded_jerk(now, jerk, least, high, limit, dt)
            elif next_stop < low:
                jerk = _bounded_jerk(now, jerk, most, low, limit, dt)
            now = integrate(now, jerk, dt)
            block[step, 0, i], block[step, 1, i], block[step, 2, i] = now
    return acted
