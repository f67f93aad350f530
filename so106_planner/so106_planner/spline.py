"""The plan as a curve: smooth, inside the limits and ending at rest, all by construction.

A plan is a list of waypoints, one for each step of STEP_S, no two further apart than the speed
limit allows. A moving average turns them into the control points of a cubic B-spline, which
bounds the acceleration and the jerk. The curve stays in the convex hull of its
waypoints, so it cannot overshoot a goal or a joint limit, and it comes to rest on the last one.
"""

import math

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.compiled import kernel
from so106_core.interface.checks import ARM_SLACK_RAD
from so106_core.interface.view import ActionSchema

LOWER, UPPER, SPEED, ACCELERATION, JERK = range(5)  # The rows of `limits`.

STEP_S = 0.04
_LEAST_TAPS, _MOST_TAPS = 5, 20  # Of the moving average.
_LOOK_BACK = 16  # Steps for which the curve's past is kept, to compare with a late reference.
_PAST_LIMIT_RAD = 0.9 * ARM_SLACK_RAD  # The controller refuses a chunk much further past a limit.
_SPEED_SHARE = 0.98  # The controller follows a chunk exactly only inside its limits.
LIMIT_SHARE = 0.985  # Likewise, of the acceleration and the jerk.


def _gain(acceleration: Array, jerk: Array) -> Array:
    """The speed that a start or a stop may gain or lose in one step [rad/s]."""
    return floats(0.998 * LIMIT_SHARE * STEP_S * np.minimum(acceleration, jerk * STEP_S))


def taps_for(limits: Array) -> int:
    """How many waypoints must be averaged, for a start at top speed to keep the limits."""
    steps = limits[SPEED] / _gain(limits[ACCELERATION], limits[JERK])
    return max(math.ceil(steps.max() - 1e-9), _LEAST_TAPS)


def plan_limits(schema: ActionSchema, start: Array) -> Array:
    """Return the limits (5 × n) of a plan that starts here, which may be outside a joint limit.

    The speed is one that a start or a stop can reach within the acceleration and jerk limits.
    """
    rates = [schema.max_velocity, schema.max_acceleration, schema.max_jerk]
    lower, upper, speed, acceleration, jerk = floats([schema.lower, schema.upper, *rates])[
        :, : len(start)
    ]
    speed = np.minimum(_SPEED_SHARE * speed, _MOST_TAPS * _gain(acceleration, jerk))
    start = start.clip(lower - _PAST_LIMIT_RAD, upper + _PAST_LIMIT_RAD)
    return floats([np.minimum(lower, start), np.maximum(upper, start), speed, acceleration, jerk])


@kernel(fastmath=True)
def control_points(history: Array, waypoints: Array, taps: int) -> Array:
    """Return the control points. The history alone gives the first three; the last are at rest."""
    known, dof = history.shape
    count = known + len(waypoints) + 2
    points, controls = np.empty((count + taps) * dof), np.zeros(count * dof)  # Flat, for speed.
    for k in range(count + taps):
        ahead = min(k - known, len(waypoints) - 1)
        for joint in range(dof):
            points[k * dof + joint] = history[k, joint] if k < known else waypoints[ahead, joint]
    for tap in range(taps):
        shifted = points[tap * dof :]
        for i in range(len(controls)):
            controls[i] += shifted[i] / taps
    return controls.reshape(count, dof)


class Plan:
    """The curve that the arm follows. Only `waypoints`, which lie after `time_s`, can change."""

    def __init__(self, time_s: float, position: Array, velocity: Array, limits: Array) -> None:
        """Start from this state, with a plan to brake."""
        self.time_s, self.taps = time_s, taps_for(limits)
        steps = np.arange(_LOOK_BACK + self.taps + 2) - (_LOOK_BACK + (self.taps + 1) / 2)
        self._past = floats(np.clip(position + np.outer(steps * STEP_S, velocity), *limits[:2]))
        self.waypoints = self._past[-1:].copy()

    @property
    def history(self) -> Array:
        """The waypoints that are already spent, as far back as they shape what is to come."""
        return self._past[_LOOK_BACK:]

    @property
    def at_rest(self) -> bool:
        """Whether the curve has ended."""
        last = self.waypoints[-1]
        return bool(
            max(np.abs(self.history - last).max(), np.abs(self.waypoints - last).max()) < 1e-9
        )

    def advance(self, now_s: float) -> None:
        """Spend the waypoints whose time has come, or will have when a chunk arrives."""
        steps = math.floor((now_s - self.time_s) / STEP_S + 0.75)
        if steps > 0:
            self.time_s += steps * STEP_S
            kept = len(self._past)
            spent = np.arange(max(steps - kept, 0), steps).clip(max=len(self.waypoints) - 1)
            self._past = np.vstack([self._past, self.waypoints[spent]])[-kept:]
            self.waypoints = self.waypoints[min(steps, len(self.waypoints) - 1) :]

    def position(self, time_s: float) -> Array:
        """The curve at a time up to `self.time_s`, or a little after it [rad]."""
        controls = control_points(self._past, self.waypoints, self.taps)
        place = min(max((time_s - self.time_s) / STEP_S + _LOOK_BACK, 0.0), len(controls) - 3.0)
        i = min(int(place), len(controls) - 4)
        t = place - i
        weights = floats([(1 - t) ** 3, 4 - 6 * t**2 + 3 * t**3, 1 + 3 * (t + t**2 - t**3), t**3])
        return weights @ controls[i : i + 4] / 6

    def points(self) -> tuple[float, Array, Array]:
        """Return a start time, and the position and velocity at each step from then to the end.

        The cubic Hermite spline through these points is the very same curve.
        """
        controls = control_points(self._past[_LOOK_BACK - 1 :], self.waypoints, self.taps)
        positions = (controls[:-2] + 4 * controls[1:-1] + controls[2:]) / 6
        velocities = (controls[2:] - controls[:-2]) / (2 * STEP_S)
        positions[-1], velocities[-1] = self.waypoints[-1], 0.0
        return self.time_s - STEP_S, positions, velocities
