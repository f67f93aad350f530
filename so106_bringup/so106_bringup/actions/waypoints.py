"""A goal's waypoints: their checks, and the curve that joint_trajectory_controller puts through."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PPoly

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.interface.checks import check_times, check_values


@dataclass(frozen=True)
class Waypoint:
    """One point as it was sent. An unused field is empty."""

    time_s: float  # From the start.
    positions: Sequence[float]
    velocities: Sequence[float] = ()
    accelerations: Sequence[float] = ()
    effort: Sequence[float] = ()


def read_waypoints(points: Sequence[Waypoint], names: Sequence[str]) -> tuple[Array, Array]:
    """Return the times (n) and the knots (n × 3 × joints): position, velocity and acceleration.

    What a point leaves out is NaN.
    """
    times_s = floats([point.time_s for point in points])
    check_times(times_s)
    knots = np.full((len(points), 3, len(names)), np.nan)
    for index, point in enumerate(points):
        if len(point.effort):
            raise Refusal(f"point {index} has effort values, which this action does not take")
        fields = (point.positions, point.velocities, point.accelerations)
        for row, what in enumerate(("position", "velocity", "acceleration")):
            if row == 0 or len(fields[row]):
                values = floats(fields[row])
                try:
                    check_values(values, names, what)
                except Refusal as refusal:
                    raise Refusal(f"{refusal} in point {index}") from None
                knots[index, row] = values
    return times_s, knots


def curve_through(times_s: Array, knots: Array) -> PPoly:
    """Join two or more knots.

    A piece is linear, cubic if both of its ends have velocities, and quintic if they have
    accelerations too.
    """
    span = np.diff(times_s)[:, None]
    (p0, v0, a0), (p1, v1, a1) = knots[:-1].transpose(1, 0, 2), knots[1:].transpose(1, 0, 2)
    slope = (p1 - p0) / span
    # Give the lower orders the end values with which the quintic is that very line or cubic.
    linear = np.isnan(v0 + v1)
    v0, v1 = np.where(linear, slope, v0), np.where(linear, slope, v1)
    cubic = linear | np.isnan(a0 + a1)
    a0 = np.where(cubic, (6 * slope - 4 * v0 - 2 * v1) / span, a0)
    a1 = np.where(cubic, (2 * v0 + 4 * v1 - 6 * slope) / span, a1)
    coefficients = [
        (6 * slope - 3 * (v0 + v1) + (a1 - a0) * span / 2) / span**4,
        (8 * v0 + 7 * v1 - 15 * slope + (1.5 * a0 - a1) * span) / span**3,
        (10 * slope - 6 * v0 - 4 * v1 + (a1 - 3 * a0) * span / 2) / span**2,
        a0 / 2,
        v0,
        p0,
    ]
    return PPoly(np.array(coefficients), times_s)
