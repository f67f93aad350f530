"""The way to a goal: the straight line if the arm can follow it, or else a detour on its fold."""

import math
from functools import cache
from itertools import pairwise

import numpy as np

from so106_core.arrays import Array, floats
from so106_ik.motion.constraints import COMPLETE, Constraints, JointPath

_KNOT_RAD = 0.02
_CORNERS = 160
_TRIED_IN_PAIRS = 12
CUT_IN_M = 3e-4  # The line between two places at the margin may dip this far into it.


def straight(constraints: Constraints, start: Array, goal: Array) -> JointPath:
    """Return the tool's straight line toward `goal`'s pose. If complete, it ends on that pose."""
    margins = constraints.margins(start, goal, slack_m=CUT_IN_M)
    return constraints.line(start, constraints.pose(goal), margins)


def arrives_directly(path: JointPath, goal: Array) -> bool:
    """Whether a line arrives without the swing that passing close to a singularity brings."""
    if path.stop != COMPLETE:
        return False
    travel = np.abs(np.diff(path.knots, axis=0)).sum(axis=0).max()
    return bool(travel < np.abs(goal - path.knots[0]).max() + 1.5)


def joint_path(*corners: Array) -> JointPath:
    """Return the path through these joint vectors, straight in joint space between them."""
    legs = [floats([corners[0]])]
    for start, end in pairwise(corners):
        count = max(math.ceil(np.abs(end - start).max() / _KNOT_RAD), 4)
        legs.append(start + np.arange(1, count + 1)[:, None] / count * (end - start))
    knots = np.concatenate(legs)
    return JointPath(knots, np.zeros(len(knots)))


def is_direct(constraints: Constraints, start: Array, goal: Array) -> bool:
    """Whether the straight move in joint space is clear."""
    return (
        constraints.clear_fraction(start, goal, constraints.margins(start, goal, slack_m=CUT_IN_M))
        == 1.0
    )


def detour(constraints: Constraints, start: Array, goal: Array) -> list[Array]:
    """Return the corners after `start` of a clear way to `goal` in joint space, or none.

    It tries the direct move, then one corner, then two. Anything harder is the planner's work.
    """
    margins = constraints.margins(start, goal, slack_m=CUT_IN_M, world=True)

    def clear(a: Array, b: Array) -> bool:
        return constraints.clear_fraction(a, b, margins) == 1.0

    if clear(start, goal):
        return [goal]
    from_start: list[Array] = []
    to_goal: list[Array] = []
    for corner in _corners(constraints, start, goal):
        if not constraints.all_clear(corner[None], margins, constraints.folds):
            continue
        leaves, arrives = clear(start, corner), clear(goal, corner)
        if leaves and arrives:
            return [corner, goal]
        if leaves or arrives:
            (from_start if leaves else to_goal).append(corner)
    for first in from_start[:_TRIED_IN_PAIRS]:
        for second in to_goal[:_TRIED_IN_PAIRS]:
            if clear(first, second):
                return [first, second, goal]
    return []


def _corners(constraints: Constraints, start: Array, goal: Array) -> Array:
    """Return corners to try, the shortest way round first: toward home, and scattered."""
    fractions, scatter = _pattern(len(start))
    between = start + fractions[:, :1] * (goal - start)
    home = np.tile(constraints.figures.poses["home"], (len(between), 1))
    home[:, [0, -1]] = between[:, [0, -1]]
    corners = constraints.clip(between + fractions[:, 1:] * (home - between) + scatter)
    lengths = np.linalg.norm(corners - start, axis=1) + np.linalg.norm(corners - goal, axis=1)
    return floats(corners[lengths.argsort()])


@cache
def _pattern(dof: int) -> tuple[Array, Array]:
    """A fixed scatter, so that the same request always takes the same way."""
    random = np.random.default_rng(0)
    fractions, directions = random.uniform(size=(_CORNERS, 2)), random.normal(size=(_CORNERS, dof))
    return fractions, directions * random.uniform(size=(_CORNERS, 1))
