"""Free space as the planner sees it: which poses and curves keep their distance.

Each pair of the clearance check has a *floor*, which is normally its margin. A start or a goal may
lie inside the margin, or even in contact. Around such an *anchor* the floor drops to the anchor's
own distance and rises away from it, like a funnel: the only way is out.

Two links that lie side by side keep their distance until one has slid past the other, as in a
tightly folded arm. So for the arm's own pairs, the funnel at the start has a flat bottom.
"""

import math
from typing import NamedTuple

import numpy as np

from so106_description.arrays import Array, floats
from so106_description.clearance import (
    PLANNER_MARGIN_M,
    Clearance,
    measure_pairs,
    pair_distances,
    pair_sweep,
)
from so106_description.compiled import kernel

# A curve that passes is on or above the floor where it was checked, and within this in between.
SLACK_M = 0.001
# How far under the floor a stop may go. The margin of the controller's guard is lower still.
BRAKE_GIVE_M = 3 * SLACK_M
# The guide keeps this from the world. Its check, then the plan's, may each
# use up its slack.
WORLD_MARGIN_M = PLANNER_MARGIN_M + 3 * SLACK_M
# Less room than this costs something, since the real arm strays a few mm from its reference.
COMFORT_WORLD_M, COMFORT_SELF_M = 0.030, 0.015

HERE, START, FIRST_GOAL = 0, 1, 2  # The anchors' rows.
_FUNNEL_M_PER_RAD = 0.02
_FLAT_RAD = 0.4
_COMFORT_FUNNEL_M_PER_RAD = 0.1
_FARTHEST_LOOK_M = 0.08
_MAX_SPANS = 1024


class Space(NamedTuple):
    """The kernels' view of the scene."""

    packed: Array  # `Clearance.packed`
    opening: float  # m
    slope: float  # m/rad: how fast the floor rises away from an anchor.
    flats: Array  # rad, for each pair: how far from the start the floor begins to rise.
    margins: Array  # m, for each pair
    comforts: Array  # m, for each pair
    anchors: Array  # One row each: six joint angles, then each pair's distance.
    distances: Array  # Scratch: each pair's distance at the last pose checked.
    work: Array  # One value: the work done so far, in `measure_pairs`' units.


def make_space(
    clearance: Clearance, opening: float, start: Array, goals: Array, work: Array, *, tight: bool
) -> Space:
    """Return the space for one journey. A `tight` one keeps the least margin that is allowed."""
    is_world = np.arange(clearance.pair_count) < clearance.world_pair_count
    space = Space(
        clearance.packed,
        opening,
        _FUNNEL_M_PER_RAD,
        np.where(is_world, 0.0, _FLAT_RAD),
        np.where(is_world & (not tight), WORLD_MARGIN_M, PLANNER_MARGIN_M),
        np.where(is_world, COMFORT_WORLD_M, COMFORT_SELF_M),
        np.empty((FIRST_GOAL + len(goals), 6 + clearance.pair_count)),
        np.empty(clearance.pair_count),
        work,
    )
    for row, q in enumerate([start, start, *goals]):
        set_anchor(space, row, q)
    return space


def set_anchor(space: Space, row: int, q: Array, raised_m: float = 0.0) -> None:
    """Put an anchor at q, with its funnel `raised_m` higher than the distances there."""
    pair_distances(space.packed, floats(q), space.opening, 2 * COMFORT_WORLD_M, space.distances)
    space.anchors[row, :6] = q
    space.anchors[row, 6:] = space.distances + (raised_m - 1e-7)


@kernel(fastmath=True)
def distance(a: Array, b: Array) -> float:
    """The distance between two poses in joint space [rad]."""
    total = 0.0
    for joint in range(6):
        total += (a[joint] - b[joint]) ** 2
    return math.sqrt(total)


@kernel(fastmath=True)
def blend(a: Array, b: Array, share: float, out: Array) -> None:
    """Fill `out` with the pose that lies this share of the way from a to b."""
    for joint in range(6):
        out[joint] = a[joint] + share * (b[joint] - a[joint])


@kernel(fastmath=True)
def _funnel(space: Space, first: int, pair: int, q: Array, slope: float, level: float) -> float:
    anchors = space.anchors
    for row in range(first, len(anchors)):
        if anchors[row, 6 + pair] < level:
            away = distance(anchors[row], q) - (space.flats[pair] if row == START else 0.0)
            level = min(level, anchors[row, 6 + pair] + slope * max(away, 0.0))
    return level


@kernel(fastmath=True)
def appraise(space: Space, q: Array, give_m: float) -> tuple[float, float]:
    """Return how crowded a pose is, and how far it lies under the floor less `give_m` [m].

    Crowding is 0 with room to spare, and rises to 1 for each pair that touches. It is 0 at a goal.
    """
    distances, comforts = space.distances, space.comforts
    for pair in range(len(distances)):
        distances[pair] = comforts[pair]
    space.work[0] += measure_pairs(space.packed, q, space.opening, distances)[1]
    crowding = depth = 0.0
    for pair in range(len(distances)):
        if distances[pair] < comforts[pair] - 1e-9:
            wanted = _funnel(space, FIRST_GOAL, pair, q, _COMFORT_FUNNEL_M_PER_RAD, comforts[pair])
            crowding += (max(wanted - distances[pair], 0.0) / comforts[pair]) ** 2
            floor = _funnel(space, 0, pair, q, space.slope, space.margins[pair])
            depth = max(depth, floor - give_m - distances[pair])
    return crowding, depth


@kernel(fastmath=True)
def _free_span(space: Space, q: Array, rates: Array, wanted: float, give_m: float) -> float:
    """How far along a curve, both ways from q, no pair can sink through its slack; −1 if q has."""
    distances, margins = space.distances, space.margins
    for pair in range(len(distances)):
        distances[pair] = margins[pair] + min(rates[pair] * wanted, _FARTHEST_LOOK_M)
    space.work[0] += measure_pairs(space.packed, q, space.opening, distances)[1]
    span = 1.0
    for pair in range(len(distances)):
        floor = margins[pair]
        if distances[pair] < floor:
            floor = _funnel(space, 0, pair, q, space.slope, floor)
        room = distances[pair] - floor + give_m
        if room < 0.0:
            return -1.0
        if room + SLACK_M < span * rates[pair]:
            span = (room + SLACK_M) / rates[pair]
    return span


@kernel(fastmath=True)
def curve_is_clear(space: Space, controls: Array, give_m: float) -> bool:
    """Check the whole of one cubic B-spline segment (4 × 6), against the floor less `give_m`.

    This is conservative advancement. The distances at one pose, and a bound on how fast each can
    change, clear a span around it. What remains is halved until none is left, so no wall is thin
    enough to slip between two checks.
    """
    q, zero = np.zeros(6), np.zeros(6)
    for joint in range(6):
        for i in range(3):
            q[joint] = max(q[joint], abs(controls[i + 1, joint] - controls[i, joint]))
    rates = np.empty(len(space.distances))
    for pair in range(len(rates)):
        rates[pair] = pair_sweep(space.packed, pair, zero, q)
    spans = np.empty((_MAX_SPANS, 2))  # A ring: breadth first, to meet a collision early.
    spans[0, 0], spans[0, 1] = 0.0, 1.0
    taken, added = 0, 1
    while taken < added:
        low, high = spans[taken % _MAX_SPANS, 0], spans[taken % _MAX_SPANS, 1]
        taken += 1
        t = (low + high) / 2
        first, last = (1 - t) ** 3 / 6, t**3 / 6
        second = 2 / 3 - t * t + t**3 / 2
        third = 1 - first - second - last
        for joint in range(6):
            q[joint] = first * controls[0, joint] + second * controls[1, joint]
            q[joint] += third * controls[2, joint] + last * controls[3, joint]
        span = _free_span(space, q, rates, t - low, give_m)
        if span < 0.0 or added - taken + 2 > _MAX_SPANS:
            return False
        if t - span > low:
            spans[added % _MAX_SPANS, 0], spans[added % _MAX_SPANS, 1] = low, t - span
            added += 1
            spans[added % _MAX_SPANS, 0], spans[added % _MAX_SPANS, 1] = t + span, high
            added += 1
    return True


@kernel(fastmath=True)
def edge_is_clear(space: Space, a: Array, b: Array, give_m: float) -> bool:
    """Check the whole of a straight move in joint space."""
    controls = np.empty((4, 6))
    for i in range(4):
        blend(a, b, i - 1.0, controls[i])
    return curve_is_clear(space, controls, give_m)


@kernel
def first_blocked_edge(space: Space, path: Array, give_m: float) -> int:
    """Return the first i for which the edge from path[i] to path[i + 1] is not clear, or −1."""
    for i in range(len(path) - 1):
        if not edge_is_clear(space, path[i], path[i + 1], give_m):
            return i
    return -1
