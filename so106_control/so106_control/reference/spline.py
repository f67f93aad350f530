"""Cubic Hermite splines through timed knots, compiled. Knots are rows; joints are columns."""

import math

import numpy as np

from so106_core.arrays import Array
from so106_core.compiled import kernel


@kernel
def estimate_velocities(times: Array, positions: Array) -> Array:
    """Velocities for knots that have none, by Steffen's rule (1990), which never overshoots.

    The first and the last knot get the slope of their segment.
    """
    count = len(times)
    velocities = np.empty_like(positions)
    for k in range(count):
        before, after = min(max(k, 1), count - 1), min(k + 1, count - 1)
        h0, h1 = times[before] - times[before - 1], times[after] - times[after - 1]
        for i in range(positions.shape[1]):
            s0 = (positions[before, i] - positions[before - 1, i]) / h0
            s1 = (positions[after, i] - positions[after - 1, i]) / h1
            size = min(2 * abs(s0), 2 * abs(s1), abs(s0 * h1 + s1 * h0) / (h0 + h1))
            velocities[k, i] = math.copysign(size, s0) if s0 * s1 > 0.0 else 0.0
    return velocities


@kernel
def _cubic(
    times: Array, positions: Array, velocities: Array, k: int, i: int
) -> tuple[float, float]:
    """The t² and t³ coefficients of the segment after knot k."""
    h = times[k + 1] - times[k]
    slope = (positions[k + 1, i] - positions[k, i]) / h
    v0, v1 = velocities[k, i], velocities[k + 1, i]
    return (3 * slope - 2 * v0 - v1) / h, (v0 + v1 - 2 * slope) / (h * h)


@kernel
def add_spline(
    times: Array,
    positions: Array,
    velocities: Array,
    t: float,
    dt: float,
    runs_on: bool,
    out: Array,
) -> int:
    """Add the spline at t, t + dt, ... to `out` (m × 3 × n). Returns the last knot due at t.

    Before the first knot it is a straight line. After the last it rests, unless it `runs_on`.
    """
    last = len(times) - 1
    first, high = 0, last + 1
    while high - first > 1:
        middle = (first + high) // 2
        first, high = (middle, high) if times[middle] <= t else (first, middle)
    k = first
    for step in range(len(out)):
        while k < last and times[k + 1] <= t + step * dt:
            k += 1
        s = t + step * dt - times[k]
        for i in range(positions.shape[1]):
            v, b, c = velocities[k, i], 0.0, 0.0
            if k < last and s >= 0.0:
                b, c = _cubic(times, positions, velocities, k, i)
            elif k == last and not runs_on:
                v = 0.0
            out[step, 0, i] += positions[k, i] + s * (v + s * (b + s * c))
            out[step, 1, i] += v + s * (2 * b + 3 * s * c)
            out[step, 2, i] += 2 * b + 6 * s * c
    return first


@kernel
def ranges_ahead(times: Array, positions: Array, velocities: Array) -> Array:
    """For each knot, the lowest and the highest position from there to the end (k × 2 × n)."""
    ranges = np.empty((len(times), 2, positions.shape[1]))
    for i in range(positions.shape[1]):
        low = high = positions[len(times) - 1, i]
        for k in range(len(times) - 1, -1, -1):
            low, high = min(low, positions[k, i]), max(high, positions[k, i])
            if k < len(times) - 1:
                b, c = _cubic(times, positions, velocities, k, i)
                v = velocities[k, i]
                root = -(b + math.copysign(math.sqrt(max(b * b - 3 * c * v, 0.0)), b))
                for s in (root / (3 * c), v / root):  # Where the velocity is zero.
                    if 0.0 < s < times[k + 1] - times[k]:
                        turn = positions[k, i] + s * (v + s * (b + s * c))
                        low, high = min(low, turn), max(high, turn)
            ranges[k, 0, i], ranges[k, 1, i] = low, high
    return ranges
