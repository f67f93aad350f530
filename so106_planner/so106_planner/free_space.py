"""Free space as the planner sees it: which poses and curves keep their distance.

Each pair of the clearance check has a *floor*, which is normally its margin. A start or a goal may
lie inside the margin, or even in contact. Around such a pose the floor is a *funnel*: it drops to
that pose's own distance and rises away from it, so the only way is out.

Two links that lie side by side keep their distance until one has slid past the other, as in a
tightly folded arm. So for the arm's own pairs, the funnel at the start has a flat bottom.
"""

import math
from typing import NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.clearance import PLANNER_MARGIN_M, Clearance, measure_pairs, pair_sweep
from so106_core.compiled import LEAF, kernel

# A curve that passes is on or above the floor where it was checked, and within this in between.
SLACK_M = 0.001
# How far under the floor a stop may go. The margin of the controller's guard is lower still.
BRAKE_GIVE_M = 3 * SLACK_M
# The guide keeps this from the world. Its check, then the plan's, may each use up its slack.
WORLD_MARGIN_M = PLANNER_MARGIN_M + 3 * SLACK_M
# Less room than this costs something, since the real arm strays a few mm from its reference.
PREFERRED_WORLD_M, PREFERRED_SELF_M = 0.030, 0.015

HERE, START, FIRST_GOAL = 0, 1, 2  # The funnels' rows.
_FUNNEL_M_PER_RAD = 0.02
_FLAT_RAD = 0.4
_GOAL_FUNNEL_M_PER_RAD = 0.1
_FARTHEST_LOOK_M = 0.08
_MAX_SPANS = 1024


class FreeSpace(NamedTuple):
    """The kernels' view of the scene."""

    dof: int  # A row may hold more than the joints, so kernels are told how many there are.
    packed: Array  # `Clearance.packed`
    opening: float  # m
    slope: float  # m/rad: how fast the floor rises away from a funnel's centre.
    flats: Array  # rad, for each pair: how far from the start the floor begins to rise.
    margins: Array  # m, for each pair
    preferred: Array  # m, for each pair
    funnels: Array  # One row each: the joint angles, then each pair's distance.
    distances: Array  # Scratch: each pair's distance at the last pose checked.
    work: Array  # One value: the work done so far, in `measure_pairs`' units.


def make_space(
    clearance: Clearance, opening: float, start: Array, goals: Array, work: Array, *, tight: bool
) -> FreeSpace:
    """Return the space for one goal. A `tight` one keeps the least margin that is allowed."""
    is_world = np.arange(clearance.pair_count) < clearance.world_pair_count
    space = FreeSpace(
        len(start),
        clearance.packed,
        opening,
        _FUNNEL_M_PER_RAD,
        np.where(is_world, 0.0, _FLAT_RAD),
        np.where(is_world & (not tight), WORLD_MARGIN_M, PLANNER_MARGIN_M) + clearance.raised_m(),
        np.where(is_world, PREFERRED_WORLD_M, PREFERRED_SELF_M),
        np.empty((FIRST_GOAL + len(goals), len(start) + clearance.pair_count)),
        np.empty(clearance.pair_count),
        work,
    )
    for row, q in enumerate([start, start, *goals]):
        set_funnel(space, row, q)
    return space


def set_funnel(space: FreeSpace, row: int, q: Array, raised_m: float = 0.0) -> None:
    """Centre a funnel on q, `raised_m` higher than the distances there."""
    space.distances[:] = 2 * PREFERRED_WORLD_M
    measure_pairs(space.packed, floats(q), space.opening, space.distances)
    space.funnels[row] = np.concatenate([q, space.distances + (raised_m - 1e-7)])


@kernel(fastmath=True, **LEAF)
def distance(a: Array, b: Array, dof: int) -> float:
    """The distance between two poses in joint space [rad]."""
    total = 0.0
    for joint in range(dof):
        total += (a[joint] - b[joint]) ** 2
    return math.sqrt(total)


@kernel(fastmath=True, **LEAF)
def blend(a: Array, b: Array, share: float, dof: int, out: Array) -> None:
    """Fill `out` with the pose that lies this share of the way from a to b."""
    for joint in range(dof):
        out[joint] = a[joint] + share * (b[joint] - a[joint])


@kernel(fastmath=True, **LEAF)
def _funnel(space: FreeSpace, first: int, pair: int, q: Array, slope: float, level: float) -> float:
    funnels, dof = space.funnels, space.dof
    for row in range(first, len(funnels)):
        if funnels[row, dof + pair] < level:
            away = distance(funnels[row], q, dof) - (space.flats[pair] if row == START else 0.0)
            level = min(level, funnels[row, dof + pair] + slope * max(away, 0.0))
    return level


@kernel(fastmath=True, **LEAF)
def assess(space: FreeSpace, q: Array, give_m: float) -> tuple[float, float]:
    """Return a pose's proximity cost, and how far it lies under the floor less `give_m` [m].

    The cost is 0 with room to spare, and rises to 1 for each pair that touches. It is 0 at a goal.
    """
    distances, preferred = space.distances, space.preferred
    for pair in range(len(distances)):
        distances[pair] = preferred[pair]
    space.work[0] += measure_pairs(space.packed, q, space.opening, distances)[1]
    proximity = depth = 0.0
    for pair in range(len(distances)):
        if distances[pair] < preferred[pair] - 1e-9:
            wanted = _funnel(space, FIRST_GOAL, pair, q, _GOAL_FUNNEL_M_PER_RAD, preferred[pair])
            proximity += (max(wanted - distances[pair], 0.0) / preferred[pair]) ** 2
            floor = _funnel(space, 0, pair, q, space.slope, space.margins[pair])
            depth = max(depth, floor - give_m - distances[pair])
    return proximity, depth


@kernel(fastmath=True, **LEAF)
def _free_span(space: FreeSpace, q: Array, rates: Array, wanted: float, give_m: float) -> float:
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
def curve_is_clear(space: FreeSpace, controls: Array, give_m: float) -> bool:
    """Check the whole of one cubic B-spline segment (4 × n), against the floor less `give_m`.

    This is conservative advancement. The distances at one pose, and a bound on how fast each can
    change, clear a span around it. What remains is halved until none is left, so no wall is thin
    enough to slip between two checks.
    """
    dof = space.dof
    q, zero = np.zeros(dof), np.zeros(dof)
    for joint in range(dof):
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
        for joint in range(dof):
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
def edge_is_clear(space: FreeSpace, a: Array, b: Array, give_m: float) -> bool:
    """Check the whole of a straight move in joint space."""
    controls = np.empty((4, space.dof))
    for i in range(4):
        blend(a, b, i - 1.0, space.dof, controls[i])
    return curve_is_clear(space, controls, give_m)


@kernel
def path_is_clear(space: FreeSpace, path: Array, give_m: float) -> bool:
    """Check every edge of a path."""
    for i in range(len(path) - 1):  # noqa: SIM110
        if not edge_is_clear(space, path[i], path[i + 1], give_m):
            return False
    return True
