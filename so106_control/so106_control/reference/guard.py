"""The collision guard: the reference only goes where it can still brake clear of everything."""

from collections.abc import Sequence

import numpy as np

from so106_control.reference.braking import plan_brake, sample_brake
from so106_core.arrays import Array
from so106_core.clearance import (
    GUARD_MARGIN_M,
    Clearance,
    pair_distances,
    pair_sweep,
    relax_margins,
)
from so106_core.compiled import kernel
from so106_core.robot import Figures
from so106_core.scene import Obstacle

_CUTOFF_M = 0.06
_DIP_M = 0.002  # How far a distance could fall under the margin, unseen, between two samples.


@kernel
def _first_conflict(
    packed: Array, now: Array, block: Array, limits: Array, opening: float, first: int, pairs: int
) -> int:
    """Return a pair that the block, or the brake after it, brings under its margin; else −1.

    A pair that is under the margin already may stay as it is, or move apart.
    """
    margins, distances = np.full(pairs, GUARD_MARGIN_M), np.empty(pairs)
    relax_margins(packed, now[0], opening, 0.0, margins)
    end = block[len(block) - 1]
    profiles, duration = plan_brake(end, limits)
    state, still, speeds = np.empty(end.shape), np.zeros(len(profiles)), np.empty(len(profiles))
    t = 0.0
    while True:
        sample_brake(end, profiles, t, state)
        pair_distances(packed, state[0], opening, _CUTOFF_M, distances)
        for i in range(len(speeds)):  # The highest speed from here on.
            speeds[i] = abs(state[1, i]) + state[2, i] ** 2 / (2 * abs(profiles[i, 3]) + 1e-9)
        step = 1e9
        for pair in range(first, pairs):
            room = distances[pair] - margins[pair]
            if room < -1e-8:
                return pair
            step = min(step, (room + 2 * _DIP_M) / (pair_sweep(packed, pair, still, speeds) + 1e-9))
        if t >= duration:
            return -1
        t = min(t + max(step, 0.002), duration)


class CollisionGuard:
    """Checks blocks of the arm's reference against the table, the obstacles and the arm itself."""

    def __init__(self, figures: Figures) -> None:
        self.clearance = Clearance(figures)
        self.opening_m = 0.0
        self.world = True  # False lets the reference into the table and the obstacles.

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        self.clearance = Clearance(self.clearance.figures, obstacles)

    @property
    def first_pair(self) -> int:
        return 0 if self.world else self.clearance.world_pair_count

    def conflict(self, now: Array, block: Array, limits: Array) -> str:
        """Return `table`, `obstacle` or `self` if the block is unsafe, else an empty string."""
        clearance = self.clearance
        packed, pairs = clearance.packed, clearance.pair_count
        pair = _first_conflict(packed, now, block, limits, self.opening_m, self.first_pair, pairs)
        return "" if pair < 0 else clearance.kind(pair)
