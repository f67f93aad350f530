"""The obstacles as they are and as they are expected to be, each with its clearance check."""

from collections.abc import Sequence

from so106_description.clearance import Clearance
from so106_description.figures import Figures
from so106_description.scene import Obstacle
from so106_planner.forecast import ObstacleForecast

# Look as far ahead as it takes to notice an obstacle and get out of its way.
_REACTION_S, _DODGE_RAD = 0.6, 0.7


class World:
    """`actual` and `expected` are new after each change, and are one object if nothing moves."""

    def __init__(self, figures: Figures) -> None:
        self.actual = self.expected = Clearance(figures)
        self._forecast = ObstacleForecast()
        self._stale = False

    def observe(self, obstacles: Sequence[Obstacle], now_s: float) -> None:
        """Take the whole scene. The checks are rebuilt only when they are next needed."""
        self._stale |= tuple(obstacles) != self._forecast.obstacles
        self._forecast.observe(obstacles, now_s)

    def prepare(self) -> None:
        """While there is no goal, rebuild for a still scene, so that the next one starts sooner."""
        if self._stale and not self._forecast.has_movers:
            self.actual = self.expected = Clearance(self.actual.figures, self._forecast.obstacles)
            self._stale = False

    def refresh(self, now_s: float, speed: float) -> None:
        """Bring the checks up to date, for an arm with this top speed [rad/s]."""
        if self._forecast.expire(now_s) or self._stale:
            figures, self._stale = self.actual.figures, False
            self.actual = self.expected = Clearance(figures, self._forecast.obstacles)
            if self._forecast.has_movers:
                ahead_s = _REACTION_S + _DODGE_RAD / speed
                self.expected = Clearance(figures, self._forecast.expected(ahead_s))
