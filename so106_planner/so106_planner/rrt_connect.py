"""RRT-Connect (Kuffner and LaValle, 2000) that can stop after any step and carry on later."""

import numpy as np
from numpy.typing import NDArray

from so106_core.arrays import Array
from so106_core.compiled import kernel
from so106_planner.free_space import START, FreeSpace, assess, blend, distance, edge_is_clear

_MAX_NODES = 6000  # In each tree.
_STEP_RAD = 1.5
_DRAWS = 128  # Samples handed to the kernel at a time.
_LOCAL_SHARE, _LOCAL_RAD = 0.2, 0.5
_PARENT = -1  # A node is the joint angles and its parent's index, or −1.
_Counts = NDArray[np.int64]  # Of each tree's nodes.


@kernel(fastmath=True)
def _nearest(space: FreeSpace, nodes: Array, count: int, q: Array) -> int:
    nearest, least = 0, 1e9
    for i in range(count):
        total = 0.0
        for joint in range(space.dof):
            total += (nodes[i, joint] - q[joint]) ** 2
        if total < least:
            nearest, least = i, total
    space.work[0] += count // 2
    return nearest


@kernel(fastmath=True)
def _extend(space: FreeSpace, nodes: Array, count: int, parent: int, target: Array) -> bool:
    """Try to add node number `count`, one step from `parent` toward the target."""
    old, new = nodes[parent], nodes[count]
    share = min(_STEP_RAD / (distance(old, target, space.dof) + 1e-12), 1.0)
    blend(old, target, share, space.dof, new)
    new[_PARENT] = parent
    return assess(space, new, 0.0)[1] <= 0.0 and edge_is_clear(space, old, new, 0.0)


@kernel(fastmath=True)
def _grow(
    space: FreeSpace, trees: Array, counts: _Counts, limits: Array, draws: Array, until: float
) -> bool:
    """Grow until the work reaches `until`. Returns True once the trees' last nodes are one pose."""
    target = np.empty(space.dof)
    for i in range(len(draws)):
        if space.work[0] >= until or max(counts[0], counts[1]) >= _MAX_NODES:
            break
        # Grow the smaller tree: it is the one that is shut in.
        side = 0 if counts[0] <= counts[1] else 1
        own, other = trees[side], trees[1 - side]
        centre = own[int(draws[i, -1] * counts[side])]
        for joint in range(space.dof):
            low, high = limits[0, joint], limits[1, joint]
            if draws[i, -2] < _LOCAL_SHARE:  # In a narrow place, only short steps get anywhere.
                reach = 0.05 + draws[i, -2] / _LOCAL_SHARE * _LOCAL_RAD
                low, high = max(low, centre[joint] - reach), min(high, centre[joint] + reach)
            target[joint] = low + draws[i, joint] * (high - low)
        parent = _nearest(space, own, counts[side], target)
        if not _extend(space, own, counts[side], parent, target):
            continue
        new = own[counts[side]]
        counts[side] += 1
        parent = _nearest(space, other, counts[1 - side], new)
        while counts[1 - side] < _MAX_NODES and _extend(
            space, other, counts[1 - side], parent, new
        ):
            parent = counts[1 - side]
            counts[1 - side] += 1
            if distance(other[parent], new, space.dof) < 1e-9:
                return True
    return False


class RrtConnect:
    """A search from the space's start to any of `goals`, which come nearest first.

    `limits` holds the lower and the upper joint limits. Farther goals join one at a time, each
    after `head_start` more work, so that the arm does not change fold to avoid a short detour.
    """

    def __init__(self, space: FreeSpace, goals: Array, limits: Array, head_start: float) -> None:
        self._space, self._limits, self._head_start = space, limits, head_start
        self._start = space.funnels[START, : space.dof].copy()
        self._goals, self._joined, self._spent = goals, 0, 0.0
        self._trees = np.empty((2, _MAX_NODES + len(goals), space.dof + 1))
        self._trees[0, 0] = *self._start, -1
        self._counts = np.array([1, 0], dtype=np.int64)

    def run(self, budget: float, random: np.random.Generator) -> Array | None:
        """Do about this much work. Returns the path's corners once there is one."""
        space, trees, counts = self._space, self._trees, self._counts
        began = space.work[0]
        while space.work[0] < began + budget:
            if counts.max() >= _MAX_NODES:  # Start afresh, since big trees grow slowly.
                counts[:], self._joined = (1, 0), 0
            spent = self._spent + space.work[0] - began
            if self._joined < len(self._goals) and spent >= self._joined * self._head_start:
                goal = self._goals[self._joined]
                self._joined += 1
                if edge_is_clear(space, self._start, goal, 0.0):
                    return np.array([self._start, goal])
                trees[1, counts[1]] = *goal, -1
                counts[1] += 1
            draws = random.random((_DRAWS, space.dof + 2))
            if _grow(space, trees, counts, self._limits, draws, began + budget):
                return np.array(self._branch(0)[::-1] + self._branch(1)[1:])
        self._spent += space.work[0] - began
        return None

    def _branch(self, side: int) -> list[Array]:
        """The poses from a tree's last node back to its root."""
        poses, node = [], int(self._counts[side]) - 1
        while node >= 0:
            poses.append(self._trees[side, node, :_PARENT])
            node = int(self._trees[side, node, _PARENT])
        return poses
