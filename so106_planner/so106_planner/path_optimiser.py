"""Makes a clear path shorter and roomier, by random changes that each keep it clear.

A row of a path is a vertex's joint angles, and then its proximity cost. A row of `draws` is three
random numbers that choose a change, one for each joint, and one for the change's size.
"""

import math

import numpy as np

from so106_core.arrays import Array
from so106_core.compiled import LEAF, kernel
from so106_planner.free_space import FreeSpace, assess, blend, distance, path_is_clear

SPACING_RAD = 0.15  # The longest edge.
PROXIMITY = -1
_PROXIMITY_WEIGHT = 3.0
_PUSH_SHARE = 0.35


def subdivide(space: FreeSpace, corners: Array) -> Array:
    """Return the same path with short edges, and with each vertex's proximity cost."""
    counts = np.ceil(np.linalg.norm(np.diff(corners, axis=0), axis=1) / SPACING_RAD).clip(1)
    marks = np.r_[0.0, np.cumsum(counts)]
    path = np.zeros((int(marks[-1]) + 1, space.dof + 1))
    for joint in range(space.dof):
        path[:, joint] = np.interp(np.arange(len(path)), marks, corners[:, joint])
    measure_proximity(space, path)
    return path


@kernel
def measure_proximity(space: FreeSpace, path: Array) -> None:
    """Fill in the path's last column."""
    for i in range(len(path)):
        path[i, PROXIMITY] = assess(space, path[i], 0.0)[0]


@kernel(fastmath=True, **LEAF)
def _edge(path: Array, i: int) -> float:
    return distance(path[i], path[i + 1], path.shape[1] - 1)


@kernel(fastmath=True, **LEAF)
def path_cost(path: Array, weight: float) -> float:
    """The length [rad], with crowded parts counting for more by this weight."""
    cost = 0.0
    for i in range(len(path) - 1):
        proximity = (path[i, PROXIMITY] + path[i + 1, PROXIMITY]) / 2
        cost += _edge(path, i) * (1.0 + weight * proximity)
    return cost


@kernel(fastmath=True)
def _respace(part: Array) -> Array:
    """Return evenly spaced vertices along a path, with the same two ends."""
    length = path_cost(part, 0.0)
    edges = max(math.ceil(length / SPACING_RAD), 1)
    even = np.zeros((edges + 1, part.shape[1]))
    i, passed = 0, 0.0
    for k in range(1, edges):
        while i < len(part) - 2 and passed + _edge(part, i) < k * length / edges:
            passed += _edge(part, i)
            i += 1
        share = (k * length / edges - passed) / (_edge(part, i) + 1e-12)
        blend(part[i], part[i + 1], share, part.shape[1] - 1, even[k])
    for column in range(part.shape[1]):
        even[0, column], even[edges, column] = part[0, column], part[-1, column]
    return even


@kernel(fastmath=True, **LEAF)
def _straighten(part: Array, draw: Array) -> None:
    """Pull all the joints, or some, toward a straight line, all of the way or some."""
    length, passed = path_cost(part, 0.0) + 1e-12, 0.0
    every_joint = draw[0] < _PUSH_SHARE + 0.25
    share = min(0.2 + 1.6 * draw[-1], 1.0)
    step = _edge(part, 0)
    for i in range(1, len(part) - 1):
        passed += step
        step = _edge(part, i)
        for joint in range(part.shape[1] - 1):
            if every_joint or draw[3 + joint] < 0.4:
                straight = part[0, joint] + passed / length * (part[-1, joint] - part[0, joint])
                part[i, joint] += share * (straight - part[i, joint])


@kernel(fastmath=True)
def _push(space: FreeSpace, part: Array, peak: int, size_rad: float, limits: Array) -> None:
    """Bend the path away from whatever crowds the vertex `peak`."""
    slope, q = np.empty(space.dof), part[peak].copy()
    steepness = 1e-12
    for joint in range(space.dof):
        q[joint] += 0.005
        slope[joint] = assess(space, q, 0.0)[0] - part[peak, PROXIMITY]
        q[joint] -= 0.005
        steepness += slope[joint] ** 2
    for i in range(1, len(part) - 1):
        share = i / peak if i <= peak else (len(part) - 1 - i) / (len(part) - 1 - peak)
        for joint in range(space.dof):
            moved = part[i, joint] - share * size_rad * slope[joint] / math.sqrt(steepness)
            part[i, joint] = min(max(moved, limits[0, joint]), limits[1, joint])


@kernel(fastmath=True)
def _is_better(space: FreeSpace, new: Array, old_cost: float) -> bool:
    """Judge a change, by the cheapest tests first."""
    cost = path_cost(new, _PROXIMITY_WEIGHT)
    edges = len(new) - 1
    step = path_cost(new, 0.0) / edges
    for k in range(edges - 1):
        if cost >= old_cost:
            return False
        i = 1 + (k + edges // 3) % (edges - 1)  # Trouble is most likely near the middle.
        proximity, depth = assess(space, new[i], 0.0)
        if depth > 0.0:
            return False
        new[i, PROXIMITY] = proximity
        cost += _PROXIMITY_WEIGHT * step * proximity
    return cost < old_cost and path_is_clear(space, new, 0.0)


@kernel(fastmath=True)
def optimise_path(
    space: FreeSpace, path: Array, limits: Array, draws: Array, until: float
) -> Array:
    """Try one change for each row of `draws`, until the work reaches `until`. The ends stay."""
    for d in range(len(draws)):
        draw, last = draws[d], len(path) - 1
        if last < 2 or space.work[0] >= until:
            break
        peak = 1 + int(draw[1] * (last - 1))
        pushing = draw[0] < _PUSH_SHARE
        if pushing:  # Take the most crowded of a few vertices.
            for k in range(3, len(draw) - 2):
                rival = 1 + int(draw[k] * (last - 1))
                peak = rival if path[rival, PROXIMITY] > path[peak, PROXIMITY] else peak
            if path[peak, PROXIMITY] < 0.01:
                continue
        reach = 1 + int(draw[2] ** 2 * (8 if pushing else last))
        low, high = max(peak - reach, 0), min(peak + reach, last)
        part = path[low : high + 1].copy()
        old_cost = path_cost(part, _PROXIMITY_WEIGHT)
        if pushing:
            _push(space, part, peak - low, 0.01 + 0.1 * draw[-1] ** 2, limits)
        else:
            _straighten(part, draw)
        new = _respace(part)
        space.work[0] += 10 * len(part)
        if _is_better(space, new, 0.997 * old_cost):
            path = np.concatenate((path[:low], new, path[high + 1 :]))
    return path
