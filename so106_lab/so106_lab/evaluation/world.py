"""What every task is made of. Lengths are in m, in `base_link`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.camera import Camera
from so106_core.robot import Figures, Jaws
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_sim.contacts import Contact
from so106_sim.plant import Plant

_PLAY_M = 0.024  # Between open jaws and what they are to grasp.
MIDLINE_M = -0.045  # The tool's y when the SO-106 points straight ahead.


def box(name: str, size: ArrayLike, centre: ArrayLike, rotation: ArrayLike = (0, 0, 0)) -> Obstacle:
    position, turn = (tuple(floats(row).tolist()) for row in (centre, rotation))
    return Obstacle(name, "box", tuple(floats(size).tolist()), position, turn)


def raised(obstacles: Sequence[Obstacle], height_m: float) -> tuple[Obstacle, ...]:
    return tuple(
        one if one.held else replace(one, position=(*one.position[:2], one.position[2] + height_m))
        for one in obstacles
    )


class Brief(NamedTuple):
    """What a task is laid out from."""

    figures: Figures
    random: np.random.Generator
    table_error_m: float
    hole_error_m: float
    press_m: float  # How far past a surface the script aims.

    @property
    def shift(self) -> Array:
        """Layouts are written for the SO-106. Another arm's move as its tool point does, level."""
        return floats((self.figures.tcp - _usual_tcp())[:3, 3] * (1, 1, 0))


@cache
def _usual_tcp() -> Array:
    return load_figures().tcp


class Task(ABC):
    """One episode's world, the way through it that the scripted policy takes, and its judge.

    Attributes:
        obstacles: What the guards are told of, and the loose objects.
        fixtures: What the tool is meant to touch. The guards are not told, so that every action
            interface can reach it.
        goal: Where the policy is told to bring the tool or the object.
        route: A row for each waypoint: time [s], x, y, z and the gripper's opening.
        start: The arm's joints at the start. By default, the tool is at the first waypoint.
        tells_goal: False if the goal can be read from the loose objects.
        press_n: If not 0, how hard a script that can feel the contact should press down.
    """

    instruction: str  # For a policy that reads language.
    duration_s: float
    start: tuple[float, ...] | None = None
    tells_goal = True
    cameras: tuple[Camera, ...] = ()
    pitch_rad = math.pi / 2  # How far below level the tool points.
    touches = False
    press_n = 0.0
    obstacles: tuple[Obstacle, ...] = ()
    fixtures: tuple[Obstacle, ...] = ()
    goal: Array
    route: Array
    grasp: tuple[Jaws | None, float] = (None, 0.0)  # The jaws, and the width [m] that they grasp.

    def pose(self, point: Array) -> Array:
        """The tool's pose at a point, with the fingers opening along y.

        With an opening after it, the point is the middle of a grasp: a fixed finger goes beside it.
        """
        sine, cosine = math.sin(self.pitch_rad), math.cos(self.pitch_rad)
        x, y, z = point[:3].tolist()
        jaws, width = self.grasp
        if jaws and len(point) > 3:
            y += jaws.grasp_x(min(max(point[3], width), width + _PLAY_M))
        rows = [[0, -sine, cosine, x], [-1, 0, 0, y], [0, -cosine, -sine, z], [0, 0, 0, 1]]
        return np.array(rows, dtype=np.float64)

    def goal_at(self, time_s: float) -> tuple[Array, Array]:
        """The goal, and its velocity [m/s]."""
        return self.goal, np.zeros(3)

    def script(self, times_s: Array, goal: Array, goal_velocity: Array) -> Array:
        """Rows of x, y, z and opening, from what the policy was told at times_s[0]."""
        times, points = self.route[:, 0], self.route[:, 1:]
        place = np.interp(times_s, times, np.arange(len(times)))
        leg = np.minimum(place.astype(int), len(times) - 2)
        u = (place - leg)[:, None]
        return floats(points[leg] + u**3 * (10 - 15 * u + 6 * u**2) * np.diff(points, axis=0)[leg])

    def end_point(self) -> Array | None:
        """Where the tool itself should come to rest, if the task is one move to a point."""
        return None

    @abstractmethod
    def watch(self, time_s: float, tool: Array, plant: Plant, contacts: Iterable[Contact]) -> float:
        """Take the truth, up to 100 times a second, and return the task's error [m]."""

    @abstractmethod
    def shortfall(self) -> str:
        """Why the task is not done as of the last `watch`, or "" if it is."""
