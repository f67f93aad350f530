"""The global guide: a clear path from the arm to the goal, found and kept up a slice at a time."""

import numpy as np

from so106_core.arrays import Array, floats
from so106_planner.free_space import SLACK_M, FreeSpace, path_is_clear
from so106_planner.path_optimiser import measure_proximity, optimise_path, subdivide
from so106_planner.rollout import REMAINING, project
from so106_planner.rrt_connect import RrtConnect

_NEAR_GOAL_RAD = 0.5
_CHANGES = 200  # The most that one slice of optimising tries.


def as_route(vertices: Array) -> Array:
    """Return a path's vertices, each with the length that remains from it [rad]."""
    route = floats(np.column_stack([vertices, np.zeros(len(vertices))]))
    lengths = np.linalg.norm(np.diff(route, axis=0), axis=1)
    route[:-1, REMAINING] = lengths[::-1].cumsum()[::-1]
    return route


class Guide:
    """Searches from the space's start. Once there is a path, it follows the arm and improves."""

    def __init__(self, space: FreeSpace, goals: Array, limits: Array, head_start: float) -> None:
        self._limits = limits
        self._search = RrtConnect(space, goals, limits, head_start)
        self._checked_in = space  # The search keeps to the scene that it began in.
        self._path: Array | None = None

    @property
    def route(self) -> Array | None:
        """The path as the rollouts read it, or None while the search goes on."""
        return None if self._path is None else as_route(self._path[:, :-1])

    def warm_start(self, route: Array, goals: Array) -> None:
        """Start from a route that ends near a goal, so that a drifting goal keeps its way round."""
        gaps = np.linalg.norm(goals - route[-1, :REMAINING], axis=1)
        if gaps.min() < _NEAR_GOAL_RAD:
            kept = route[: max(len(route) - 1, 1), :REMAINING]
            path = subdivide(self._checked_in, np.vstack([kept, goals[gaps.argmin()]]))
            if path_is_clear(self._checked_in, path, SLACK_M):
                self._path = path

    def search(self, budget: float, random: np.random.Generator) -> None:
        """Search on, if there is no path yet."""
        if self._path is None and (corners := self._search.run(budget, random)) is not None:
            self._path = subdivide(self._checked_in, corners)

    def update(
        self, space: FreeSpace, waypoint: Array, budget: float, random: np.random.Generator
    ) -> bool:
        """Drop what the arm has passed, and improve the rest. Returns False if it is blocked."""
        if self._path is None:
            return True
        until = space.work[0] + budget
        path = self._path[project(self._path, waypoint, 0, 4)[0] :]
        if space is not self._checked_in:
            self._checked_in = space
            if not path_is_clear(space, path, SLACK_M):
                return False
            measure_proximity(space, path)
        draws = random.random((_CHANGES, space.dof + 4))
        self._path = optimise_path(space, path, self._limits, draws, until)
        return True
