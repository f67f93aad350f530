"""Single positions that come in a stream."""

from __future__ import annotations

import numpy as np

from so106_control.reference.limits import JERK, VELOCITY
from so106_control.reference.motion import Goal, Line, Motion
from so106_description.arrays import Array
from so106_description.stream import TargetHistory

_WINDOW_S = 0.06  # Speed is taken over this long, so that jitter in arrival matters little.
OVERSHOOT_RAD = 0.028  # How far past its last position a stream that stops dead may carry.


class Stream(Line):
    """Runs on from the newest position at the stream's speed, never far past it."""

    rate = 35.0  # Gentler than the default: each new position bends the line a little.

    def __init__(
        self, time_s: float, last: Array, velocity: Array, overshoot: float, overdue_s: float
    ) -> None:
        super().__init__(time_s, last, velocity)
        self._overshoot, self._overdue_s = overshoot, overdue_s

    def sample(self, time_s: float, dt_s: float, wishes: Array, fences: Array) -> None:
        super().sample(time_s, dt_s, wishes, fences)
        fences[0], fences[1] = self._position - self._overshoot, self._position + self._overshoot

    def renewed(self, now_s: float, state: Array, limits: Array) -> Motion:
        return Goal(now_s, state, limits, self._position)

    def successor(self, now_s: float, state: Array, limits: Array) -> Motion:
        return self if now_s < self._overdue_s else self.renewed(now_s, state, limits)


class PositionReader:
    """Tells a stream from separate goals. Ruckig aimed at each position would lag by 0.1 s."""

    def __init__(self, overshoot: float) -> None:
        self._overshoot = overshoot
        self._recent = TargetHistory()

    def forget(self) -> None:
        self._recent.clear()

    def motion(
        self, stamp_s: float, target: Array, now_s: float, state: Array, limits: Array
    ) -> Motion:
        """Take one more position, and return the motion that follows from it."""
        recent = self._recent
        recent.add(stamp_s, target)
        last = len(recent) - 1
        first = max(min(recent.before(last, _WINDOW_S), last - 2), 0)
        span_s = stamp_s - recent[first][0]
        if last < 2 or span_s < _WINDOW_S / 3 or np.array_equal(target, recent[-2][1]):
            return Goal(now_s, state, limits, target)
        velocity = recent.velocity(first, last)
        speed = np.abs(velocity)
        if (speed > limits[VELOCITY]).any():  # A step, or a stream too fast to follow.
            return Goal(now_s, state, limits, target)

        # Trail the stream by just enough to stop within the overshoot if no more comes.
        period_s = span_s / (last - first)
        needs_s = 0.7 * period_s + np.sqrt(speed / limits[JERK]) - self._overshoot / (speed + 1e-9)
        lag_s = max(float(needs_s.max()), 0.0)
        overdue_s = now_s + 1.5 * period_s + 0.01
        return Stream(now_s + lag_s, target, velocity, self._overshoot, overdue_s)
