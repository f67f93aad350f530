"""Judges whether the arm is getting any nearer to its goal."""

import math

import numpy as np

from so106_core.arrays import Array

GIVE_UP_S = 2.5
WAIT_FOR_MOVERS_S = 10.0
_MOVED_ON_RAD = 0.5
_MAX_STALLS_HERE, _MAX_STALLS = 4, 12


class ProgressMonitor:
    """Times how long the arm has had no route, or has gained nothing along the one that it has."""

    def __init__(self, now_s: float) -> None:
        self.stalls_here = 0
        self._stalls = 0
        self._stalled_at: Array | None = None
        self._least_rad = math.inf
        self._gained_s = self._routed_s = now_s

    @property
    def hopeless(self) -> bool:
        """Whether new routes have stalled too often."""
        return self.stalls_here >= _MAX_STALLS_HERE or self._stalls >= _MAX_STALLS

    def lost_for_s(self, now_s: float) -> float:
        return now_s - self._routed_s

    def restart(self) -> None:
        """Measure afresh, along a new route."""
        self._least_rad = math.inf

    def idle_for_s(self, to_go_rad: float, least_gain_rad: float, now_s: float) -> float:
        """Note the cost-to-go along a route, and return the time since it last fell this much."""
        self._routed_s = now_s
        if to_go_rad < self._least_rad - least_gain_rad:
            self._least_rad, self._gained_s = to_go_rad, now_s
        return now_s - self._gained_s

    def note_stall(self, here: Array) -> None:
        if self._stalled_at is None or np.linalg.norm(here - self._stalled_at) > _MOVED_ON_RAD:
            self._stalled_at, self.stalls_here = here, 0
        self.stalls_here += 1
        self._stalls += 1
