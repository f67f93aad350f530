"""Where the arm may go just now, and how far along a line it can get there.

`margins` holds the least distance [m] allowed for each pair of the clearance check.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from so106_core.approach import least_time
from so106_core.arrays import Array, floats
from so106_core.chain import forward, pack_chain
from so106_core.clearance import IK_MARGIN_M, Clearance, relax_margins, sweep, violated_pair
from so106_core.compiled import kernel
from so106_core.interface.view import ActionSchema
from so106_core.robot import TWIST_SIZE, Figures
from so106_core.scene import Obstacle
from so106_ik.closed_form import MISS, TABLE_SHAPE, is_answer
from so106_ik.either_arm import fill_table, nearest_answer
from so106_ik.folds import BACK, DOWN, FLIPPED, fold_depths, fold_of, on_folds
from so106_ik.geometry import FOLDS, JOINTS, LEAST_BEND, LOWER, UPPER, pack_geometry
from so106_ik.planar import ROUNDING
from so106_ik.poses import METRES_PER_RAD, advance, difference

# Why a path ends. A value from 0 up is the pair that came too close.
COMPLETE, FULL, REACH, LIMIT, SINGULAR = -1, -2, -3, -4, -5

ANY_FOLD = range(FOLDS)
KNOT_S = 0.02  # The longest step between knots, in the time of the poses.
_KNOT_RAD = 0.04
_KNOT_SWEEP_M = 0.008  # So short that nothing can slip past between two knots.
_MAX_KNOTS = 1500
_APPROACH_SHARE = 0.7  # Of the speed at which the controller lets the arm close on something.
_LEAST_BEND_RAD = 0.1  # Five joints give up pitch before their elbow is straighter than this.
_EITHER_SIDE_RAD = 0.02  # An arm that starts this near a singularity is on the folds of both sides.

# What the kernels check against: the geometry, `Clearance.packed`, the opening and the margins.
_Check = tuple[Array, Array, float, Array]


class JointPath(NamedTuple):
    """Joint knots [rad], when each is wanted [s from now], and why they end."""

    knots: Array
    due: Array
    stop: int = COMPLETE


@kernel
def _all_clear(check: _Check, folds: int, knots: Array) -> bool:
    geometry, packed, opening, margins = check
    for i in range(len(knots)):
        if violated_pair(packed, knots[i], opening, margins) >= 0:
            return False
        if not on_folds(geometry, knots[i], folds, _EITHER_SIDE_RAD / 2.0):
            return False
    return True


@kernel
def _clear_fraction(check: _Check, folds: int, start: Array, end: Array) -> float:
    q = np.empty((1, len(start)))
    step = 1.0 / math.ceil(sweep(check[1], start, end) / _KNOT_SWEEP_M + 1e-9)
    done, halvings = 0.0, 0
    while done < 1.0 and halvings < 7:
        fraction = min(done + step, 1.0)
        for i in range(len(start)):
            q[0, i] = start[i] + fraction * (end[i] - start[i])
        if _all_clear(check, folds, q):
            done = fraction
        else:
            step, halvings = step / 2.0, halvings + 1
    return done


@kernel
def _trace(
    check: _Check, slot: int, max_gain: float, times: Array, poses: Array, knots: Array, due: Array
) -> tuple[int, int]:
    """Follow straight lines through timed poses exactly, on one fold.

    `knots[0]` holds the joints at `poses[0]`. Fills the rest, and `due` with each knot's time.
    Where the joints must turn by more than `max_gain` [rad/m] for the tool's motion, the line
    counts as singular. Returns the number of knots, and why they end.
    """
    geometry, packed, opening, margins = check
    table, pose, step = np.empty(TABLE_SHAPE), np.empty((4, 4)), np.empty(TWIST_SIZE)
    count, due[0] = 1, times[0]
    for k in range(len(poses) - 1):
        distance, angle = difference(poses[k], poses[k + 1], step)
        length, duration = math.hypot(distance, METRES_PER_RAD * angle), times[k + 1] - times[k]
        longest = 1.0 / math.ceil(duration / KNOT_S - 1e-6) if duration > KNOT_S else 1.0
        done, stride = 0.0, longest
        while done < 1.0:
            if count == len(knots):
                return count, FULL
            # Share out what is left evenly, so that no sliver remains at the end.
            steps_left = math.ceil((1.0 - done) / stride - 1e-6)
            fraction = done + (1.0 - done) / steps_left if steps_left > 1 else 1.0
            advance(poses[k], step, fraction, pose)
            last = knots[count - 1]
            fill_table(geometry, pose, last, table)
            q, found, turn = knots[count], is_answer(table, slot), 0.0
            for i in range(len(q)):  # A row that is no answer may hold no joints at all.
                q[i] = table[slot, i] if found else last[i]
                turn += (q[i] - last[i]) ** 2
            turn = math.sqrt(turn)
            size = max(turn / _KNOT_RAD, sweep(packed, last, q) / _KNOT_SWEEP_M)
            travel = (fraction - done) * length
            if not found:
                stop = REACH if table[slot, MISS] > ROUNDING else LIMIT
            elif size > 1.0:  # A step too long, unless it is a jump that no halving mends.
                stop = LIMIT if turn > 6.0 else SINGULAR
            elif turn > max_gain * travel + 1e-6:
                return count, SINGULAR
            else:
                stop = violated_pair(packed, q, opening, margins)  # Or −1, which is COMPLETE.
            if stop == COMPLETE:
                due[count] = times[k] + fraction * duration
                stride = min(longest, (fraction - done) * min(0.9 / size, 2.0))
                count, done = count + 1, fraction
            elif travel < (2e-5 if stop >= 0 else 1e-7):
                return count, stop
            else:
                stride = (fraction - done) / 2.0
    return count, COMPLETE


@kernel
def _least_times(
    packed: Array, knots: Array, opening: float, compliant: bool, speed: float
) -> Array:
    times = np.zeros(len(knots) - 1)
    for k in range(len(times)):
        floor_s = 1e-9
        for i in range(knots.shape[1]):
            floor_s = max(floor_s, _APPROACH_SHARE * abs(knots[k + 1, i] - knots[k, i]) / speed)
        time_s, pair, _ = least_time(packed, knots[k], knots[k + 1], opening, compliant, floor_s)
        times[k] = time_s / _APPROACH_SHARE * (pair >= 0)
    return times


def _mask(folds: Sequence[int]) -> int:
    return sum(1 << slot for slot in set(folds))


class Constraints:
    """The limits, obstacles, gripper opening and fold that every motion must respect."""

    def __init__(self, figures: Figures) -> None:
        self.figures, self.chain = figures, pack_chain(figures)
        self.geometry = pack_geometry(figures, figures.tcp)
        # These are views, so the closed form sees any change.
        self.lower, self.upper = (self.geometry[i : i + figures.dof] for i in (LOWER, UPPER))
        self.yields = (
            figures.dof < JOINTS
        )  # It keeps a target's position, and gives up orientation.
        self.geometry[LEAST_BEND] = _LEAST_BEND_RAD
        self.clearance = Clearance(figures)
        self.opening_m = 0.0
        self.avoids_world = True  # In impedance mode a target may lie inside things.
        self.folds: tuple[int, ...] = (0,)  # More than one only after a start at a singularity.

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        self.clearance = Clearance(self.figures, obstacles)

    def set_schema(self, schema: ActionSchema) -> None:
        dof = self.figures.dof
        self.lower[:], self.upper[:] = schema.lower[:dof], schema.upper[:dof]
        self.avoids_world = schema.mode != "impedance"

    def pose(self, q: Array) -> Array:
        return forward(self.chain, q)[0]

    def clip(self, q: Array) -> Array:
        """Return q brought inside the joint limits."""
        inside: Array = np.minimum(np.maximum(q, self.lower), self.upper)
        return inside

    def folds_at(self, q: Array) -> tuple[int, ...]:
        """Return the fold that q is on, then any across a singularity that it sits at."""
        slots = [fold_of(self.geometry, q)]
        depths = fold_depths(self.geometry, q)
        for bit, depth in zip((BACK, DOWN, FLIPPED), depths, strict=True):
            if abs(depth) < _EITHER_SIDE_RAD:
                slots += [slot ^ bit for slot in slots]
        return tuple(slots)

    def nears_singularity(self, q: Array) -> bool:
        """Whether an arm that overshot q could find itself on another fold."""
        return min(map(abs, fold_depths(self.geometry, q))) < 0.15

    def keep_fold(self, q: Array) -> None:
        """Narrow `folds` to those that q is on, or start afresh if it is on none."""
        present = self.folds_at(q)
        self.folds = tuple(slot for slot in present if slot in self.folds) or present

    def margins(
        self,
        *places: Array,
        margin_m: float = IK_MARGIN_M,
        slack_m: float = 1e-6,
        world: bool = False,
    ) -> Array:
        """Return each pair's margin, relaxed to what its distance is at any of `places`.

        `world` watches the table and the obstacles even in impedance mode.
        """
        margins = np.full(self.clearance.pair_count, margin_m)
        for q in places:
            relax_margins(self.clearance.packed, q, self.opening_m, slack_m, margins)
        if not (self.avoids_world or world):
            margins[: self.clearance.world_pair_count] = -np.inf
        return margins

    def violation(self, q: Array, margins: Array) -> int:
        """Return a pair that is under its margin at q, or −1."""
        return violated_pair(self.clearance.packed, q, self.opening_m, margins)

    def all_clear(self, knots: Array, margins: Array, folds: Sequence[int]) -> bool:
        """Whether every knot keeps the margins, on one of these folds."""
        return _all_clear(self._check(margins), _mask(folds), knots)

    def clears_world(self, knots: Array) -> bool:
        """Whether every knot keeps the whole margin from the table and the obstacles."""
        margins = self.margins()
        margins[self.clearance.world_pair_count :] = -np.inf
        return self.all_clear(knots, margins, ANY_FOLD)

    def clear_fraction(self, start: Array, end: Array, margins: Array) -> float:
        """Return how much of a straight move in joint space keeps the margins and the fold."""
        return _clear_fraction(self._check(margins), _mask(self.folds), start, end)

    def least_times(self, knots: Array, speed: float) -> Array:
        """Each step's least time [s] for a slow approach; 0 if `speed` is slow enough."""
        packed, compliant = self.clearance.packed, not self.avoids_world
        return _least_times(packed, floats(knots), self.opening_m, compliant, speed)

    def is_world(self, pair: int) -> bool:
        """Whether a path's `stop` is the table or an obstacle."""
        return 0 <= pair < self.clearance.world_pair_count

    def is_obstacle(self, pair: int) -> bool:
        """Whether a path's `stop` is one of the scene's obstacles."""
        return pair >= 0 and self.clearance.kind(pair) == "obstacle"

    def answer(self, pose: Array, near: Array, folds: Sequence[int]) -> Array | None:
        """Return the closed form's answer nearest `near` on these folds, clear or not."""
        q = np.empty(len(near))
        return q if nearest_answer(self.geometry, pose, near, _mask(folds), q) >= 0 else None

    def attainable(self, target: Array, pose: Array | None = None) -> Array:
        """Return `target`, less any orientation that five joints must give up to keep its position.

        If this fold has no answer for that position, the orientation of `pose` will do.
        """
        if not self.yields:
            return target
        if (q := self.answer(target, self.figures.poses["home"], self.folds)) is not None:
            return self.pose(q)
        nearest = floats(target if pose is None else pose)
        nearest[:3, 3] = target[:3, 3]
        return nearest

    def in_reach(self, pose: Array, near: Array) -> bool:
        """Whether some joint angles give the pose, were there no limits."""
        table = np.empty(TABLE_SHAPE)
        fill_table(self.geometry, pose, near, table)
        return bool(table[:, MISS].min() <= ROUNDING)

    def trace(
        self, start: Array, times: Array, poses: Array, margins: Array, max_gain: float
    ) -> JointPath:
        """Follow timed poses exactly from `start`, which is at the first, as far as possible."""
        paths = []
        for slot in self.folds:
            knots, due = np.empty((_MAX_KNOTS, len(start))), np.empty(_MAX_KNOTS)
            knots[0] = start
            count, stop = _trace(self._check(margins), slot, max_gain, times, poses, knots, due)
            paths.append(JointPath(knots[:count], due[:count], stop))
        return max(paths, key=lambda path: float(path.due[-1]))

    def line(self, start: Array, end: Array, margins: Array, max_gain: float = 1e12) -> JointPath:
        """Follow the straight line to the pose `end`, as far and as soon as possible."""
        poses = floats([self.pose(start), self.attainable(end)])
        path = self.trace(start, floats([0.0, 0.1]), poses, margins, max_gain)
        return path._replace(due=np.zeros(len(path.due)))

    def _check(self, margins: Array) -> _Check:
        return self.geometry, self.clearance.packed, self.opening_m, margins
