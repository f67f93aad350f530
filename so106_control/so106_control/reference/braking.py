"""The jerk-limited brake, in closed form.

A joint ramps its acceleration to a plateau, keeps it, and ramps it to zero as it comes to rest.
All joints take as long as the slowest, so the arm brakes nearly along the line it is moving on.
The guard samples this path in compiled code at every block, which Ruckig's Python API cannot offer.
"""

import math

import numpy as np

from so106_control.reference.limits import ACCELERATION, JERK, LOWER, UPPER
from so106_core.arrays import Array
from so106_core.compiled import kernel

# First jerk and how long, the plateau's length, last jerk and how long.
Profile = tuple[float, float, float, float, float]
Motion1D = tuple[float, float, float]


@kernel
def integrate(motion: Motion1D, jerk: float, t: float) -> Motion1D:
    """Advance (position, velocity, acceleration) under constant jerk."""
    p, v, a = motion
    return p + t * (v + t * (a / 2 + t * jerk / 6)), v + t * (a + t * jerk / 2), a + t * jerk


@kernel
def _profile(v: float, a: float, max_a: float, max_j: float, duration: float) -> Profile:
    """The brake that lasts `duration`, or the quickest one if that takes longer."""
    sign = 1.0 if v + a * abs(a) / (2 * max_j) >= 0.0 else -1.0
    v, a = sign * v, sign * a
    speed = v + a * a / (2 * max_j)
    plateau = max(min(math.sqrt(max(max_j * speed, 0.0)), max_a), -a)
    if plateau <= 0.0:  # At rest, or it will be just as its acceleration has ramped out.
        return -sign * max_j, a / max_j, 0.0, 0.0, 0.0
    flat = max(speed / plateau - plateau / max_j, 0.0)
    if duration > (a + 2 * plateau) / max_j + flat + 1e-9:
        if a < 0.0 and v - a * a / (2 * max_j) < -a * (duration + a / max_j):
            plateau = max(v - a * a / (2 * max_j), 0.0) / (duration + a / max_j)  # Ease off.
        else:
            span = duration - a / max_j
            plateau = 2 * speed / (span + math.sqrt(max(span * span - 4 * speed / max_j, 0.0)))
        flat = max(duration - (abs(a + plateau) + plateau) / max_j, 0.0)
    first = -max_j if a + plateau >= 0.0 else max_j
    return sign * first, abs(a + plateau) / max_j, flat, sign * max_j, plateau / max_j


@kernel
def _along(motion: Motion1D, profile: Profile, t: float) -> Motion1D:
    first, ramp_in, flat, last, ramp_out = profile
    motion = integrate(motion, first, min(t, ramp_in))
    motion = integrate(motion, 0.0, min(max(t - ramp_in, 0.0), flat))
    motion = integrate(motion, last, min(max(t - ramp_in - flat, 0.0), ramp_out))
    return (motion[0], 0.0, 0.0) if t >= ramp_in + flat + ramp_out else motion


@kernel
def stop_position(motion: Motion1D, max_a: float, max_j: float) -> float:
    """Where one joint comes to rest if it brakes as hard as it may."""
    return _along(motion, _profile(motion[1], motion[2], max_a, max_j, 0.0), 1e9)[0]


@kernel
def plan_brake(state: Array, limits: Array) -> tuple[Array, float]:
    """Return every joint's profile (n × 5), and the time to rest [s]."""
    profiles = np.empty((state.shape[1], 5))
    duration = 0.0
    for i in range(len(profiles)):
        quick = _profile(state[1, i], state[2, i], limits[ACCELERATION, i], limits[JERK, i], 0.0)
        duration = max(duration, quick[1] + quick[2] + quick[4])
    for i in range(len(profiles)):
        motion = (state[0, i], state[1, i], state[2, i])
        max_a, max_j = limits[ACCELERATION, i], limits[JERK, i]
        profile = _profile(motion[1], motion[2], max_a, max_j, duration)
        end = _along(motion, profile, 1e9)[0]
        if not min(limits[LOWER, i], motion[0]) <= end <= max(limits[UPPER, i], motion[0]):
            profile = _profile(motion[1], motion[2], max_a, max_j, 0.0)  # No room to dawdle.
        for k in range(5):
            profiles[i, k] = profile[k]
    return profiles, duration


@kernel
def sample_brake(state: Array, profiles: Array, t: float, out: Array) -> None:
    """Fill `out` (3 × n) with the state t seconds into the brake."""
    for i in range(len(profiles)):
        profile = (profiles[i, 0], profiles[i, 1], profiles[i, 2], profiles[i, 3], profiles[i, 4])
        out[0, i], out[1, i], out[2, i] = _along(
            (state[0, i], state[1, i], state[2, i]), profile, t
        )


@kernel
def brake(state: Array, limits: Array, dt_s: float, block: Array) -> float:
    """Fill `block` (m × 3 × n) with the brake's next m ticks. Returns the time to rest [s]."""
    profiles, duration = plan_brake(state, limits)
    for step in range(len(block)):
        sample_brake(state, profiles, (step + 1) * dt_s, block[step])
    return duration


def rest_position(state: Array, limits: Array) -> Array:
    """Where the brake would leave each joint."""
    block = np.empty((1, *state.shape))
    brake(state, limits, 1e9, block)
    return block[0, 0, :]
