"""Where the arm may go just now: its joint limits, its fold, and what it must keep clear of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from so106_description import clearance_packing as layout
from so106_description.arrays import Array, floats
from so106_description.chain import forward
from so106_description.clearance import IK_MARGIN_M, Clearance, pair_distances
from so106_description.figures import Figures
from so106_description.interface.view import ActionSchema
from so106_description.scene import Obstacle
from so106_ik.answers import nearest_answer
from so106_ik.closed_form import MISS, fill_table
from so106_ik.folds import BACK, DOWN, FLIPPED, fold_depths, fold_of
from so106_ik.geometry import LOWER, UPPER, pack_geometry
from so106_ik.motion.paths import (
    COMPLETE,
    CUTOFF_M,
    EITHER_SIDE_RAD,
    all_clear,
    clear_fraction,
    trace,
    violated_pair,
)
from so106_ik.planar import ROUNDING

_MAX_KNOTS = 1500


class JointPath(NamedTuple):
    """Joint knots [rad], when each is wanted [s from now], and why they end (see `paths`)."""

    knots: Array
    due: Array
    stop: int = COMPLETE


def _mask(folds: Sequence[int]) -> int:
    return sum(1 << slot for slot in set(folds))


class Constraints:
    """The limits, obstacles, gripper opening and fold that every motion must respect."""

    def __init__(self, figures: Figures) -> None:
        self.figures = figures
        self.geometry = pack_geometry(figures, figures.tcp)
        self.lower = self.geometry[LOWER : LOWER + 6]  # Views: the closed form sees any change.
        self.upper = self.geometry[UPPER : UPPER + 6]
        self.clearance = Clearance(figures)
        self.opening_m = 0.0
        self.avoids_world = True  # In impedance mode a target may lie inside things.
        self.folds: tuple[int, ...] = (0,)  # More than one only after a start at a singularity.

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        self.clearance = Clearance(self.figures, obstacles)

    def set_schema(self, schema: ActionSchema) -> None:
        self.lower[:], self.upper[:] = schema.lower[:6], schema.upper[:6]
        self.avoids_world = schema.mode != "impedance"

    def pose(self, q: Array) -> Array:
        return forward(self.clearance.packed, q)[0]

    def clip(self, q: Array) -> Array:
        """Return q brought inside the joint limits."""
        clip: Array = np.minimum(np.maximum(q, self.lower), self.upper)
        return clip

    def folds_at(self, q: Array) -> tuple[int, ...]:
        """Return the fold that q is on, then any across a singularity that it sits at."""
        slots = [fold_of(self.geometry, q)]
        depths = fold_depths(self.geometry, q)
        for bit, depth in zip((BACK, DOWN, FLIPPED), depths, strict=True):
            if abs(depth) < EITHER_SIDE_RAD:
                slots += [slot ^ bit for slot in slots]
        return tuple(slots)

    def keep_fold(self, q: Array) -> None:
        """Narrow `folds` to those that q is on, or start afresh if it is on none."""
        present = self.folds_at(q)
        self.folds = tuple(slot for slot in present if slot in self.folds) or present

    def distances(self, q: Array) -> Array:
        """Return each pair's distance [m], capped a little above the margin."""
        distances = np.empty(self.clearance.pair_count)
        pair_distances(self.clearance.packed, q, self.opening_m, CUTOFF_M, distances)
        return distances

    def margins(
        self,
        *places: Array,
        margin_m: float = IK_MARGIN_M,
        slack_m: float = 1e-6,
        world: bool = False,
    ) -> Array:
        """Return each pair's least allowed distance: the margin, or what it is at any of `places`.

        So an arm inside a margin may move out, but never deeper. `world` watches the table and
        the obstacles even in impedance mode.
        """
        margins = np.full(self.clearance.pair_count, margin_m)
        for q in places:
            np.minimum(margins, self.distances(q) - slack_m, out=margins)
        if not (self.avoids_world or world):
            margins[: self.clearance.world_pair_count] = -np.inf
        return margins

    def violation(self, q: Array, margins: Array) -> int:
        """Return a pair that is under its margin at q, or a negative number."""
        return violated_pair(
            self.clearance.packed, q, self.opening_m, margins, np.empty(len(margins))
        )

    def all_clear(self, knots: Array, margins: Array, folds: Sequence[int]) -> bool:
        """Whether every knot keeps the margins, on one of these folds."""
        packed = self.clearance.packed
        return all_clear(self.geometry, packed, self.opening_m, margins, _mask(folds), knots)

    def clears_world(self, knots: Array) -> bool:
        """Whether every knot keeps the whole margin from the table and the obstacles."""
        margins = self.margins()
        margins[self.clearance.world_pair_count :] = -np.inf
        return self.all_clear(knots, margins, range(8))

    def clear_fraction(self, start: Array, end: Array, margins: Array) -> float:
        """Return how much of a straight move in joint space keeps the margins and the fold."""
        packed, folds = self.clearance.packed, _mask(self.folds)
        return clear_fraction(self.geometry, packed, self.opening_m, margins, folds, start, end)

    def is_world(self, pair: int) -> bool:
        """Whether a path's `stop` is the table or an obstacle."""
        return 0 <= pair < self.clearance.world_pair_count

    def is_obstacle(self, pair: int) -> bool:
        """Whether a path's `stop` is one of the scene's obstacles."""
        packed = self.clearance.packed
        row = layout.FIRST_BOX + int(packed[layout.COUNTS, 0]) + pair
        return pair >= 0 and bool(packed[row, layout.OTHER] == layout.OBSTACLES)

    def answer(self, pose: Array, near: Array, folds: Sequence[int]) -> Array | None:
        """Return the closed form's answer nearest `near` on these folds, clear or not."""
        q = np.empty(6)
        return q if nearest_answer(self.geometry, pose, near, _mask(folds), q) >= 0 else None

    def in_reach(self, pose: Array, near: Array) -> bool:
        """Whether some joint angles give the pose, were there no limits."""
        table = np.empty((8, 8))
        fill_table(self.geometry, pose, near, False, table)
        return bool(table[:, MISS].min() <= ROUNDING)

    def trace(
        self, start: Array, times: Array, poses: Array, margins: Array, max_gain: float
    ) -> JointPath:
        """Follow timed poses exactly from `start`, which is at the first, as far as possible."""
        paths = []
        for slot in self.folds:
            knots, due = np.empty((_MAX_KNOTS, 6)), np.empty(_MAX_KNOTS)
            knots[0] = start
            count, stop = trace(
                self.geometry,
                self.clearance.packed,
                self.opening_m,
                margins,
                slot,
                max_gain,
                times,
                poses,
                knots,
                due,
            )
            paths.append(JointPath(knots[:count], due[:count], stop))
        return max(paths, key=lambda path: float(path.due[-1]))

    def line(self, start: Array, end: Array, margins: Array, max_gain: float = 1e12) -> JointPath:
        """Follow the straight line to the pose `end`, as far and as soon as possible."""
        poses = floats([self.pose(start), end])
        path = self.trace(start, floats([0.0, 0.1]), poses, margins, max_gain)
        return path._replace(due=np.zeros(len(path.due)))
