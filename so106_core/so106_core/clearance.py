"""The one clearance check that the guards, IK and the planner share.

It watches *pairs*: each moving box of the arm against the table, each against all the obstacles,
then the boxes of links that are not neighbours against each other. The first two kinds are the
*world* pairs. Distances are signed, in metres, and capped at a cutoff, which is what makes them
fast. They are within 0.02 mm of the truth and never above it, with one exception: the gap between
the links of the figures' `close_pairs` counts tenfold. A held object is one more box of the arm.

The kernels take `Clearance.packed`, and can be called from other kernels. Of `q` they read the
arm's values [rad]; `opening` is the gripper's [m].
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from so106_core import clearance_packing as layout
from so106_core.arrays import Array, floats
from so106_core.chain import link_frames
from so106_core.clearance_packing import AXES, CENTRE, HALF, HIGH, LEVERS, LOW
from so106_core.clearance_shapes import Vector, dot, solid_distance, sphere_distance
from so106_core.compiled import kernel
from so106_core.robot import Figures
from so106_core.scene import Obstacle

# The margins nest, so that no layer asks for a motion that the one below it would stop.
GUARD_MARGIN_M = 0.005
IK_MARGIN_M = 0.007
PLANNER_MARGIN_M = 0.009

_PLACING_WORK, _SHAPE_WORK, _EXACT_WORK = 120, 15, 75


@kernel(fastmath=True)
def _vector(rows: Array, row: int, column: int) -> Vector:
    return rows[row, column], rows[row, column + 1], rows[row, column + 2]


@kernel(fastmath=True)
def _swing(packed: Array, row: int, opening: float, boxes: Array, i: int) -> None:
    """Turn a hinged box, which has been placed closed and centred on its hinge, and set it out."""
    angle = opening * packed[row, layout.TURN]
    c, s = math.cos(angle), math.sin(angle)
    for k in range(3):
        x, z = boxes[i, AXES + k], boxes[i, AXES + 6 + k]
        x, z = c * x + s * z, c * z - s * x
        boxes[i, AXES + k], boxes[i, AXES + 6 + k] = x, z
        boxes[i, CENTRE + k] += x * packed[row, layout.OFFSET] + z * packed[row, layout.OFFSET + 1]
        reach = abs(x) * boxes[i, HALF] + abs(z) * boxes[i, HALF + 2]
        reach += abs(boxes[i, AXES + 3 + k]) * boxes[i, HALF + 1]
        boxes[i, LOW + k] = boxes[i, CENTRE + k] - reach
        boxes[i, HIGH + k] = boxes[i, CENTRE + k] + reach


@kernel(fastmath=True)
def _place_boxes(packed: Array, q: Array, opening: float) -> Array:
    """Return the arm's boxes in `base_link`, laid out as the tree's leaves are."""
    first, chain = int(packed[0, layout.FIRST_BOX]), int(packed[0, layout.CHAIN])
    frames = np.empty((int(packed[0, layout.TREE]) - chain, 3, 4))
    link_frames(packed[chain : chain + len(frames)], q, frames)
    boxes = np.empty((chain - first, layout.KIND + 1))
    for i in range(len(boxes)):
        row = first + i
        link, raised = int(packed[row, layout.LINK]), packed[row, layout.RAISE]
        hinged = packed[row, layout.TURN] != 0.0
        for axis in range(3):
            centre, reach = frames[link, axis, 3] + raised * (axis == 2), 0.0
            for k in range(3):
                turn = frames[link, axis, k]
                centre += turn * (packed[row, CENTRE + k] + opening * packed[row, layout.SLIDE + k])
                if raised or hinged:
                    turn = dot(_vector(frames[link], axis, 0), _vector(packed, row, AXES + 3 * k))
                reach += abs(turn) * packed[row, HALF + k]
                boxes[i, AXES + 3 * k + axis] = turn
            boxes[i, LOW + axis], boxes[i, HIGH + axis] = centre - reach, centre + reach
            boxes[i, CENTRE + axis], boxes[i, HALF + axis] = centre, packed[row, HALF + axis]
        boxes[i, layout.KIND] = layout.BOX
        if hinged:
            _swing(packed, row, opening, boxes, i)
    return boxes


@kernel(fastmath=True)
def _bounds_gap(boxes: Array, i: int, shapes: Array, j: int) -> float:
    """The gap between two shapes' bounds, which their signed distance cannot be under."""
    gap = -1e9
    for k in range(3):
        gap = max(gap, shapes[j, LOW + k] - boxes[i, HIGH + k])
        gap = max(gap, boxes[i, LOW + k] - shapes[j, HIGH + k])
    return gap


@kernel(fastmath=True)
def _shape_distance(boxes: Array, i: int, shapes: Array, j: int, cutoff: float) -> float:
    x, y, z = _vector(boxes, i, AXES), _vector(boxes, i, AXES + 3), _vector(boxes, i, AXES + 6)
    own, other = _vector(boxes, i, CENTRE), _vector(shapes, j, CENTRE)
    t = (other[0] - own[0], other[1] - own[1], other[2] - own[2])
    t = (dot(x, t), dot(y, t), dot(z, t))
    half = _vector(boxes, i, HALF)
    if shapes[j, layout.KIND] == layout.SPHERE:
        return sphere_distance(half, t, shapes[j, HALF])
    u, v, w = _vector(shapes, j, AXES), _vector(shapes, j, AXES + 3), _vector(shapes, j, AXES + 6)
    u = (dot(x, u), dot(y, u), dot(z, u))
    v = (dot(x, v), dot(y, v), dot(z, v))
    w = (dot(x, w), dot(y, w), dot(z, w))
    is_round = shapes[j, layout.KIND] == layout.CYLINDER
    return solid_distance(half, (t, u, v, w, _vector(shapes, j, HALF)), is_round, cutoff)


@kernel(fastmath=True)
def measure_pairs(packed: Array, q: Array, opening: float, distances: Array) -> tuple[int, int]:
    """Lower each of `distances`, which holds each pair's cutoff, to the pair's distance [m].

    It may end before the pairs do.

    Returns the index of the nearest obstacle within its cutoff, or −1; and the work done, in units
    of one comparison of bounds, so that a caller can keep to a budget without a clock.
    """
    boxes = _place_boxes(packed, q, opening)
    pairs, root = len(distances), int(packed[0, layout.TREE])
    leaves = (len(packed) - root) // 2
    nearest, least, work = -1, 1e9, _PLACING_WORK
    for pair in range(pairs):
        row = 1 + pair
        own, other = int(packed[row, layout.OWN]), int(packed[row, layout.OTHER])
        best = cutoff = min(distances[pair], 1e3)
        if other == layout.TABLE:
            best = min(best, boxes[own, LOW + 2])
        elif other == layout.OBSTACLES:
            node = 1
            while True:
                work += 1
                if _bounds_gap(boxes, own, packed, root + node) < best:
                    if node < leaves:
                        node *= 2
                        continue
                    distance = _shape_distance(boxes, own, packed, root + node, best)
                    work += _EXACT_WORK if distance < best else _SHAPE_WORK
                    best = min(best, distance)
                    if best < min(least, cutoff):
                        nearest, least = int(packed[root + node, layout.INDEX]), best
                while node & 1:  # Climb to the next branch on the right.
                    node >>= 1
                if node == 0:
                    break
                node += 1
        else:
            gain = packed[row, layout.GAIN]
            if gain * _bounds_gap(boxes, own, boxes, other) < best:
                distance = gain * _shape_distance(boxes, own, boxes, other, best / gain)
                work += _EXACT_WORK if distance < best else _SHAPE_WORK
                best = min(best, distance)
        distances[pair] = best
    return nearest, work


@kernel
def pair_distances(packed: Array, q: Array, opening: float, cutoff: float, out: Array) -> int:
    """Fill `out` with each pair's signed distance [m], capped at `cutoff`. `q` must be finite.

    Returns the index of the nearest obstacle within the cutoff, or −1.
    """
    for pair in range(len(out)):
        out[pair] = cutoff
    return measure_pairs(packed, q, opening, out)[0]


@kernel
def relax_margins(packed: Array, q: Array, opening: float, slack: float, margins: Array) -> None:
    """Lower each pair's margin [m] to its distance at q less `slack`, where that is smaller.

    An arm at q that is inside a margin may then stay there or move out, but never go deeper.
    """
    distances = np.empty(len(margins))
    for pair in range(len(margins)):
        distances[pair] = margins[pair] + 2.0 * slack
    measure_pairs(packed, q, opening, distances)
    for pair in range(len(margins)):
        margins[pair] = min(margins[pair], distances[pair] - slack)


@kernel
def violated_pair(packed: Array, q: Array, opening: float, margins: Array) -> int:
    """Return the first pair that is under its margin [m] at q, or −1."""
    distances = margins.copy()
    measure_pairs(packed, q, opening, distances)
    for pair in range(len(margins)):
        if distances[pair] < margins[pair]:
            return pair
    return -1


@kernel
def clearances(packed: Array, q: Array, opening: float, cutoff: float) -> tuple[float, float]:
    """Return the least distance to the world and the least to itself [m], capped at `cutoff`."""
    pairs, world_pairs = int(packed[0, layout.PAIRS]), int(packed[0, layout.WORLD_PAIRS])
    distances = np.empty(pairs)
    pair_distances(packed, q, opening, cutoff, distances)
    world = own = cutoff
    for pair in range(pairs):
        if pair < world_pairs:
            world = min(world, distances[pair])
        else:
            own = min(own, distances[pair])
    return world, own


@kernel(fastmath=True)
def pair_sweep(packed: Array, pair: int, start: Array, end: Array) -> float:
    """Bound how much one pair's distance can change along a straight move in joint space [m]."""
    total = 0.0
    for joint in range(int(packed[0, layout.DOF])):
        total += packed[1 + pair, LEVERS + joint] * abs(end[joint] - start[joint])
    return total


@kernel
def sweep(packed: Array, start: Array, end: Array) -> float:
    """Bound how far any point of the arm travels along a straight move in joint space [m].

    It leaves out any change in the gripper's opening.
    """
    longest = 0.0
    for pair in range(int(packed[0, layout.WORLD_PAIRS])):
        longest = max(longest, pair_sweep(packed, pair, start, end))
    return longest


class Nearest(NamedTuple):
    """The closest pair at one pose."""

    distance_m: float
    pair: str  # In words, such as "a finger and obstacle 'wall'".


class Clearance:
    """The check for one arm among fixed obstacles. Make a new one when they change."""

    def __init__(self, figures: Figures, obstacles: Sequence[Obstacle] = ()) -> None:
        self.figures = figures
        self.obstacles = tuple(one for one in obstacles if not (one.loose or one.held))
        self._held = tuple(one for one in obstacles if one.held)
        self.packed = layout.pack(figures, self.obstacles, self._held)
        self.pair_count = int(self.packed[0, layout.PAIRS])
        self.world_pair_count = int(self.packed[0, layout.WORLD_PAIRS])

    def kind(self, pair: int) -> str:
        """Say what a pair guards against: `table`, `obstacle` or `self`."""
        other = int(self.packed[1 + pair, layout.OTHER])
        return {layout.TABLE: "table", layout.OBSTACLES: "obstacle"}.get(other, "self")

    def raised_m(self) -> Array:
        """For each pair, how much nearer than its distance a held object's underside may be."""
        first_box = int(self.packed[0, layout.FIRST_BOX])
        own = self.packed[1:first_box, layout.OWN].astype(int)
        return floats(self.packed[first_box + own, layout.RAISE])

    def distances(
        self, q: Array, opening: float = 0.0, cutoff: float = np.inf
    ) -> tuple[float, float]:
        """Return the least distance to the world and the least to itself [m]."""
        return clearances(self.packed, floats(q), float(opening), float(cutoff))

    def nearest(self, q: Array, opening: float = 0.0, *, world: bool = True) -> Nearest:
        """Name the closest pair. With `world=False`, look only at the arm itself."""
        distances = np.empty(self.pair_count)
        obstacle = pair_distances(self.packed, floats(q), float(opening), np.inf, distances)
        first = 0 if world else self.world_pair_count
        pair = first + int(distances[first:].argmin())
        own, other, gain = self.packed[1 + pair, :LEVERS]
        boxes = layout.arm_boxes(self.figures, self._held)
        if other == layout.OBSTACLES:
            name = f"obstacle {self.obstacles[obstacle].name!r}"
        else:
            name = "the table" if other == layout.TABLE else boxes[int(other)].name
        return Nearest(float(distances[pair] / gain), f"{boxes[int(own)].name} and {name}")
