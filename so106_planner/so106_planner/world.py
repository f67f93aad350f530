"""The obstacles as they are and as they are expected to be, each with its clearance check."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from so106_core.arrays import Array, floats
from so106_core.clearance import Clearance
from so106_core.robot import Figures
from so106_core.scene import Obstacle

_STILL_AFTER_S = 0.6
_SMOOTHING_S = 0.2
# Slower is a sensor's jitter. Faster is an obstacle that was put somewhere else.
_MIN_SPEED_M_S, _MAX_SPEED_M_S = 0.02, 0.5
_MAX_STRETCH_M = 0.25
_MAX_MOVING = 32
# Look as far ahead as it takes to notice an obstacle and get out of its way.
_REACTION_S, _DODGE_RAD = 0.6, 0.7


class _Track(NamedTuple):
    position: tuple[float, float, float]
    time_s: float  # When it was first seen there.
    velocity: Array | None  # m/s; None until it has moved.


def _stretched(obstacle: Obstacle, travel: Array) -> Obstacle:
    """Return a shape of the same kind that holds this one all along its travel [m]."""
    travel = travel * min(_MAX_STRETCH_M / np.linalg.norm(travel), 1.0)
    x, y, z = np.abs(Rotation.from_rotvec(obstacle.rotation).apply(travel, inverse=True))
    growth = {
        "box": (x, y, z),
        "cylinder": (np.hypot(x, y) / 2, z),
        "sphere": (np.linalg.norm(travel) / 2,),
    }[obstacle.shape]
    size, position = floats(obstacle.size) + growth, obstacle.position + travel / 2
    return replace(obstacle, size=tuple(size.tolist()), position=tuple(position.tolist()))


def _moved(track: _Track, position: tuple[float, float, float], now_s: float) -> _Track:
    elapsed_s = now_s - track.time_s
    velocity = (floats(position) - track.position) / elapsed_s
    if elapsed_s > _STILL_AFTER_S or np.linalg.norm(velocity) > _MAX_SPEED_M_S:
        return _Track(position, now_s, None)
    before = np.zeros(3) if track.velocity is None else track.velocity
    share = min(elapsed_s / _SMOOTHING_S, 1.0)
    return _Track(position, now_s, before + share * (velocity - before))


class World:
    """Follows obstacles by name, and takes each one that moves to keep its velocity.

    `actual` checks against them as they are, and `expected` against the room that they are about
    to take. Both are new after each change, and are one object if nothing moves.
    """

    def __init__(self, figures: Figures) -> None:
        self.actual = self.expected = Clearance(figures)
        self._obstacles: tuple[Obstacle, ...] = ()
        self._tracks: dict[str, _Track] = {}
        self._moving: dict[str, Array] = {}  # Their velocities [m/s].
        self._stale = False

    def observe(self, obstacles: Sequence[Obstacle], now_s: float) -> None:
        """Take the whole scene. The checks are rebuilt only when they are next needed."""
        self._stale |= tuple(obstacles) != self._obstacles
        known, self._obstacles, self._tracks, self._moving = self._tracks, tuple(obstacles), {}, {}
        for obstacle in obstacles:
            track = known.get(obstacle.name) or _Track(obstacle.position, now_s, None)
            if obstacle.held:  # Its position is in `tcp`, so a change there is no travel.
                continue
            if track.position != obstacle.position and now_s > track.time_s + 0.005:
                track = _moved(track, obstacle.position, now_s)
            self._tracks[obstacle.name] = track
            if track.velocity is None or len(self._moving) >= _MAX_MOVING:
                continue
            if np.linalg.norm(track.velocity) > _MIN_SPEED_M_S:
                self._moving[obstacle.name] = track.velocity

    def prepare(self) -> None:
        """While there is no goal, rebuild for a still scene, so that the next one starts sooner."""
        if self._stale and not self._moving:
            self._rebuild(0.0)

    def refresh(self, now_s: float, speed: float) -> None:
        """Bring the checks up to date, for an arm with this top speed [rad/s]."""
        for name in [n for n in self._moving if now_s - self._tracks[n].time_s > _STILL_AFTER_S]:
            del self._moving[name]
            self._tracks[name], self._stale = self._tracks[name]._replace(velocity=None), True
        if self._stale:
            self._rebuild(_REACTION_S + _DODGE_RAD / speed)

    def _rebuild(self, ahead_s: float) -> None:
        figures, obstacles, self._stale = self.actual.figures, self._obstacles, False
        self.actual = self.expected = Clearance(figures, obstacles)
        if travels := {name: velocity * ahead_s for name, velocity in self._moving.items()}:
            swept = [_stretched(o, travels[o.name]) if o.name in travels else o for o in obstacles]
            self.expected = Clearance(figures, swept)
