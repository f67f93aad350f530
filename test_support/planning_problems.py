"""Random planning problems of four kinds, for the tests and the benchmark."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.chain import forward, pack_chain
from so106_core.clearance import Clearance
from so106_core.robot import Figures
from so106_core.scene import Obstacle

WORLD_CLEARANCE_M, SELF_CLEARANCE_M = 0.015, 0.010

Region = tuple[tuple[float, float, float], tuple[float, float, float]]  # Low and high corners [m]
Layout = tuple[list[Obstacle], Region, Region]  # With where the tool starts and where it ends.

_LOW = (-2.1, -1.2, -1.6, -1.6, -1.1, -1.5)
_HIGH = (2.1, 1.4, 1.4, 1.6, 1.1, 1.5)


class Problem(NamedTuple):
    """Both ends are clear, with the gripper closed, and the straight way between them is not."""

    name: str
    obstacles: tuple[Obstacle, ...]
    start: Array
    goal: Array


def _box(name: str, size: tuple[float, float, float], x: float, y: float, z: float) -> Obstacle:
    return Obstacle(name, "box", size, (x, y, z))


def _wall(random: np.random.Generator) -> Layout:
    height, x, y = random.uniform((0.18, 0.32, -0.04), (0.28, 0.38, 0.04))
    wall = _box("wall", (0.3, 0.02, height), x, y, height / 2)
    return (
        [wall],
        ((0.15, 0.1, 0.03), (0.42, 0.35, 0.16)),
        ((0.15, -0.35, 0.03), (0.42, -0.1, 0.16)),
    )


def _posts(random: np.random.Generator) -> Layout:
    posts = []
    for i, (x, y) in enumerate([(0.2, -0.24), (0.33, 0.0), (0.23, 0.24)]):
        height, (dx, dy) = random.uniform(0.2, 0.5), random.uniform(-0.04, 0.04, 2)
        posts.append(_box(f"post{i}", (0.04, 0.04, height), x + dx, y + dy, height / 2))
    return posts, ((-0.2, 0.25, 0.03), (0.1, 0.5, 0.25)), ((-0.2, -0.5, 0.03), (0.4, -0.12, 0.25))


def _shelf(random: np.random.Generator) -> Layout:
    height, y = random.uniform((0.2, -0.03), (0.26, 0.03))
    shelf = [
        _box("board", (0.2, 0.5, 0.015), 0.44, 0.0, height),
        _box("top", (0.2, 0.5, 0.015), 0.44, 0.0, height + 0.2),
        _box("divider", (0.2, 0.015, height), 0.44, y, height / 2),
    ]
    below = ((0.35, 0.04, 0.03), (0.48, 0.24, height))
    return shelf, below, ((0.35, -0.24, height), (0.48, 0.24, height + 0.2))


def _trap(random: np.random.Generator) -> Layout:
    height, y = random.uniform((0.28, 0.15), (0.35, 0.19))
    trap = [
        _box("left", (0.26, 0.015, height), 0.37, y, height / 2),
        _box("right", (0.26, 0.015, height), 0.37, -y, height / 2),
        _box("roof", (0.26, 2 * y, 0.015), 0.37, 0.0, height),
    ]
    return trap, ((0.3, -0.1, 0.03), (0.46, 0.1, 0.22)), ((-0.1, 0.24, 0.03), (0.3, 0.45, 0.3))


KINDS: dict[str, Callable[[np.random.Generator], Layout]] = {
    "wall": _wall,
    "posts": _posts,
    "shelf": _shelf,
    "trap": _trap,
}


def generate(figures: Figures, seed: int) -> Iterator[Problem]:
    """Yield problems for ever, of each kind in turn. Not every one can be solved."""
    random, chain = np.random.default_rng(seed), pack_chain(figures)

    def pose_in(region: Region, clearance: Clearance) -> Array:
        while True:
            q = floats(random.uniform(_LOW[: figures.dof], _HIGH[: figures.dof]))
            tool = forward(chain, q)[0][:3, 3]
            if (tool.clip(*region) == tool).all():
                world, own = clearance.distances(q, cutoff=0.02)
                if world >= WORLD_CLEARANCE_M and own >= SELF_CLEARANCE_M:
                    return q

    count = 0
    while True:
        kind = list(KINDS)[count % len(KINDS)]
        obstacles, source, target = KINDS[kind](random)
        clearance = Clearance(figures, obstacles)
        start, goal = pose_in(source, clearance), pose_in(target, clearance)
        if any(min(clearance.distances(q, cutoff=0.01)) < 0 for q in np.linspace(start, goal, 60)):
            yield Problem(f"{kind}-{count // len(KINDS) + 1}", tuple(obstacles), start, goal)
            count += 1
