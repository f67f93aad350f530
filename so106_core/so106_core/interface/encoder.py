"""What the host makes of a position servo's readings. The sim and the driver share all of it."""

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.compiled import kernel
from so106_core.interface.backend import ServoCommand, goal_position
from so106_core.robot import Figures

MAX_DUTY = 0.75  # The overload trip counts time spent above 0.8.
SERVO_DELAY_S = 0.005  # From receiving a goal to acting on it, as Rhoban identified it.

_WINDOW = 16  # readings
_MAX_AGE_S = 0.25
_STAMP_JITTER_S = 0.0002


def max_goal_offset(figures: Figures) -> Array:
    """How far each of `figures.names` may be from its goal before its duty passes MAX_DUTY."""
    full = floats([servo.model.full_duty_torque / servo.stiffness for servo in figures.servos])
    return MAX_DUTY * full / figures.gearing


def bounded_goal(
    command: ServoCommand, measured: Array, stiffness: Array, damping: Array, max_offset: Array
) -> Array:
    """Return `goal_position`, kept within `max_offset` of the reference and then of the joint.

    The first bound keeps a wild effort from driving the joint away. The second keeps a blocked
    joint, or a jump in the reference, under the overload trip.
    """
    goal = goal_position(command, stiffness, damping)
    for centre in (command.position, measured):
        goal = np.minimum(np.maximum(goal, centre - max_offset), centre + max_offset)
    return goal


def spring_effort(
    goal: Array, position: Array, velocity: Array, stiffness: Array, damping: Array
) -> Array:
    """Return `ServoState.effort`: the torque that the goal in force should be giving."""
    return stiffness * (goal - position) - damping * velocity


class VelocityEstimator:
    """Velocity from quantised positions, by an adaptive window.

    For each joint it fits a parabola to the longest run of recent readings that one explains to
    within the encoder's step, and takes the slope at the newest. So it is quiet at low speed, has
    no lag under steady acceleration, and shortens its memory when the motion changes abruptly.
    """

    def __init__(self, resolution: Array) -> None:
        """`resolution` is each joint's encoder step. The kernel is compiled here, not in a loop."""
        self._resolution = floats(resolution)
        self._history = np.empty((len(resolution), _WINDOW, 2))  # (time, position), newest first
        self.reset()
        self.update(0.0, np.full(len(resolution), np.nan))

    def reset(self) -> None:
        """Forget all readings, as after a jump in position that was no motion."""
        self._history[:] = -np.inf

    def update(self, time_s: float, position: Array) -> Array:
        """Take one reading and return the velocities. NaN marks a joint that did not answer."""
        velocity = np.empty(len(position))
        _update(self._history, self._resolution, float(time_s), position, velocity)
        return velocity


@kernel
def _update(history: Array, resolution: Array, time_s: float, position: Array, out: Array) -> None:
    for joint in range(len(position)):
        past = history[joint]
        if np.isfinite(position[joint]) and time_s > past[0, 0]:
            for i in range(_WINDOW - 1, 0, -1):
                past[i, 0], past[i, 1] = past[i - 1, 0], past[i - 1, 1]
            past[0, 0], past[0, 1] = time_s, position[joint]
        out[joint] = _slope(past, resolution[joint], time_s - _MAX_AGE_S)


@kernel
def _slope(past: Array, step: float, oldest_s: float) -> float:
    """Grow the window one reading at a time, keeping the sums of a least-squares parabola."""
    slope = 0.0
    t1 = t2 = t3 = t4 = y0 = y1 = y2 = yy = 0.0
    for i in range(1, _WINDOW):
        if past[i, 0] < oldest_s:
            break
        t, y, n = past[i, 0] - past[0, 0], past[i, 1] - past[0, 1], i + 1.0
        t1, t2, t3, t4 = t1 + t, t2 + t**2, t3 + t**3, t4 + t**4
        y0, y1, y2, yy = y0 + y, y1 + y * t, y2 + y * t**2, yy + y * y
        a, b, c = t2 - t1 * t1 / n, t3 - t1 * t2 / n, t4 - t2 * t2 / n  # About their means.
        u, v = y1 - y0 * t1 / n, y2 - y0 * t2 / n
        if i < 3:  # Too few readings to test a parabola: a line.
            slope = u / a
            continue
        linear, quadratic = (c * u - b * v) / (a * c - b * b), (a * v - b * u) / (a * c - b * b)
        residual = yy - y0 * y0 / n - linear * u - quadratic * v
        variance = step**2 / 12 + (linear * _STAMP_JITTER_S) ** 2
        if i == 3 or residual <= variance * (1.5 * (n - 3) + 3):
            slope = linear
    return slope
