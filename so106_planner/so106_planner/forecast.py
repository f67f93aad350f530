"""Where moving obstacles are about to be, from how they have just moved."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from so106_description.arrays import Array, floats
from so106_description.scene import Obstacle

_STILL_AFTER_S = 0.6
_SMOOTHING_S = 0.2
# Slower is a sensor's jitter. Faster is an obstacle that was put somewhere else.
_MIN_SPEED_M_S, _MAX_SPEED_M_S = 0.02, 0.5
_MAX_STRETCH_M = 0.25
_MAX_MOVERS = 32


class _Track(NamedTuple):
    position: tuple[float, float, float]
    time_s: float  # When it was first seen there.
    velocity: Array | None  # m/s; None until it has moved.


def _stretched(obstacle: Obstacle, travel: Array) -> Obstacle:
    """Return a shape of the same kind that holds this one all along its travel [m]."""
    x, y, z = np.abs(Rotation.from_rotvec(obstacle.rotation).apply(travel, inverse=True))
    growth = {
        "box": (x, y, z),
        "cylinder": (np.hypot(x, y) / 2, z),
        "sphere": (np.linalg.norm(travel) / 2,),
    }[obstacle.shape]
    size, position = floats(obstacle.size) + growth, obstacle.position + travel / 2
    return replace(obstacle, size=tuple(size.tolist()), position=tuple(position.tolist()))


class ObstacleForecast:
    """Follows obstacles by name, and takes each mover to keep its velocity."""

    def __init__(self) -> None:
        self.obstacles: tuple[Obstacle, ...] = ()
        self._tracks: dict[str, _Track] = {}
        self._movers: dict[str, Array] = {}

    @property
    def has_movers(self) -> bool:
        return bool(self._movers)

    def observe(self, obstacles: Sequence[Obstacle], now_s: float) -> None:
        """Take the whole scene."""
        self.obstacles = tuple(obstacles)
        tracks: dict[str, _Track] = {}
        movers: dict[str, Array] = {}
        for obstacle in obstacles:
            name, track = obstacle.name, self._tracks.get(obstacle.name)
            if track is None:
                track = _Track(obstacle.position, now_s, None)
            elif track.position != obstacle.position and now_s > track.time_s + 0.005:
                track = self._moved(track, obstacle.position, now_s)
            tracks[name] = track
            if track.velocity is None or len(movers) >= _MAX_MOVERS:
                continue
            if np.linalg.norm(track.velocity) > _MIN_SPEED_M_S:
                movers[name] = track.velocity
        self._tracks, self._movers = tracks, movers

    def expire(self, now_s: float) -> bool:
        """Forget the motion of obstacles that have stopped. Returns whether any had."""
        stopped = [n for n in self._movers if now_s - self._tracks[n].time_s > _STILL_AFTER_S]
        for name in stopped:
            del self._movers[name]
            self._tracks[name] = self._tracks[name]._replace(velocity=None)
        return bool(stopped)

    def expected(self, ahead_s: float) -> tuple[Obstacle, ...]:
        """The obstacles, with each mover stretched over the room that it will take in this time."""

        def stretch(obstacle: Obstacle) -> Obstacle:
            travel = self._movers[obstacle.name] * ahead_s
            return _stretched(obstacle, travel * min(_MAX_STRETCH_M / np.linalg.norm(travel), 1.0))

        return tuple(stretch(o) if o.name in self._movers else o for o in self.obstacles)

    @staticmethod
    def _moved(track: _Track, position: tuple[float, float, float], now_s: float) -> _Track:
        elapsed_s = now_s - track.time_s
        velocity = (floats(position) - track.position) / elapsed_s
        if elapsed_s > _STILL_AFTER_S or np.linalg.norm(velocity) > _MAX_SPEED_M_S:
            return _Track(position, now_s, None)
        before = np.zeros(3) if track.velocity is None else track.velocity
        share = min(elapsed_s / _SMOOTHING_S, 1.0)
        return _Track(position, now_s, before + share * (velocity - before))
