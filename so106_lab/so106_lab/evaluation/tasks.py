"""The tasks. Each draws its layout from a seeded generator. Lengths are in m, in `base_link`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.robot import Figures
from so106_lab.evaluation.placing import PickPlace, StackCubes
from so106_lab.evaluation.world import MIDLINE_M, Brief, Task, box
from so106_sim.contacts import Contact
from so106_sim.plant import Plant

_READY = (0.32, MIDLINE_M, 0.16)
_FORWARD_AND_DOWN_RAD = 0.8


def _overhang_m(figures: Figures) -> float:
    """How far a hinged pair of fingers reaches past the tool point."""
    if not (figures.jaws and figures.jaws.hinge):
        return 0.0
    finger = figures.jaws.finger
    tcp = np.linalg.solve(figures.flange, figures.tcp)
    return float(finger.centre[2] + finger.half_size[2] - tcp[2, 3])


class Reach(Task):
    """Bring the tool to rest within 5 mm of a point."""

    instruction = "Move the tool to the red mark."
    duration_s, pitch_rad = 4.0, _FORWARD_AND_DOWN_RAD

    def __init__(self, brief: Brief) -> None:
        self.goal = brief.random.uniform((0.28, -0.2, 0.06), (0.38, 0.11, 0.2)) + brief.shift
        self.route = floats([[0.0, *(_READY + brief.shift), 0.0], [1.2, *self.goal, 0.0]])
        self._error_m = math.inf

    def end_point(self) -> Array:
        return self.goal

    def watch(self, time_s: float, tool: Array, plant: Plant, contacts: Iterable[Contact]) -> float:
        self._error_m = math.dist(tool, self.goal)
        return self._error_m

    def shortfall(self) -> str:
        return "missed the goal" if self._error_m > 0.005 else ""


class Follow(Task):
    """Stay within 20 mm rms of a point that wanders. The policy sees it, but not its future."""

    instruction = "Follow the point."
    duration_s, pitch_rad = 8.0, _FORWARD_AND_DOWN_RAD
    _SWAY_M = floats([0.02, 0.04, 0.02])  # Of each of two waves along each axis.

    def __init__(self, brief: Brief) -> None:
        self.goal = _READY + brief.shift
        self.route = floats([[0.0, *self.goal, 0.0]])
        self._rates = 2 * math.pi * brief.random.uniform(0.1, 0.35, (2, 3))
        self._squares, self._count = 0.0, 0

    def goal_at(self, time_s: float) -> tuple[Array, Array]:
        angles = self._rates * time_s  # The waves are opposed, so the point starts at rest.
        waves, slopes = np.cos(angles), -self._rates * np.sin(angles)
        sway = self._SWAY_M
        return self.goal + sway * (waves[0] - waves[1]), sway * (slopes[0] - slopes[1])

    def script(self, times_s: Array, goal: Array, goal_velocity: Array) -> Array:
        ahead = goal + np.outer(times_s - times_s[0], goal_velocity)
        inside = ahead.clip(self.goal - 2 * self._SWAY_M, self.goal + 2 * self._SWAY_M)
        return floats(np.column_stack([inside, np.zeros(len(inside))]))

    def watch(self, time_s: float, tool: Array, plant: Plant, contacts: Iterable[Contact]) -> float:
        self._squares += math.dist(tool, self.goal_at(time_s)[0]) ** 2
        self._count += 1
        return math.sqrt(self._squares / self._count)

    def shortfall(self) -> str:
        return "fell behind" if self._squares > self._count * 0.02**2 else ""


class Lift(Task):
    """Pick a 40 mm, 100 g cube off the table, and leave it on a shelf within 20 mm of the goal."""

    instruction = "Put the cube on the shelf."
    duration_s, pitch_rad, touches = 11.0, _FORWARD_AND_DOWN_RAD, True
    _EDGE_M, _SHELF_M, _OPEN_M = 0.04, 0.1, 0.075

    def __init__(self, brief: Brief) -> None:
        x, y = brief.random.uniform((0.3, -0.14), (0.35, -0.06)) + brief.shift[:2]
        self.goal = floats([0.33, 0.1, self._SHELF_M + self._EDGE_M / 2]) + brief.shift
        self.grasp = brief.figures.jaws, self._EDGE_M
        cube = box("cube", [self._EDGE_M] * 3, (x, y, self._EDGE_M / 2))
        shelf = box(
            "shelf", (0.12, 0.12, 0.01), brief.shift + floats([0.35, 0.1, self._SHELF_M - 0.005])
        )
        self.obstacles = (replace(cube, mass=0.1), shelf)
        grip, high, wide = 0.026, self._SHELF_M + 0.065, self._OPEN_M
        there, placed = self.goal[:2], self._SHELF_M + grip + 0.002
        self.route = floats(
            [
                [0.0, *(_READY + brief.shift), wide],
                [1.0, x, y, 0.09, wide],
                [2.0, x, y, grip, wide],
                [2.3, x, y, grip, wide],
                [3.5, x, y, grip, 0.0],
                [4.7, x, y, high, 0.0],
                [6.2, *there, high, 0.0],
                [7.2, *there, placed, 0.0],
                [7.5, *there, placed, 0.0],
                [8.5, *there, placed, wide],
                [9.5, *there, high + 0.02, wide],
            ]
        )
        self._error_m, self._held = math.inf, False

    def watch(self, time_s: float, tool: Array, plant: Plant, contacts: Iterable[Contact]) -> float:
        cube = plant.loose_poses()["cube"][:3, 3] - (0, 0, plant.settings.table_height_m)
        self._error_m = math.dist(cube, self.goal)
        self._held = any(contact.other == "cube" for contact in contacts)
        return self._error_m

    def shortfall(self) -> str:
        if self._error_m > 0.02:
            return "the cube is not at the goal"
        return "the cube was not let go" if self._held else ""


class Wipe(Task):
    """Wipe 90 % of a 100 mm strip with at least 1 N, on a table top of the wrong height."""

    instruction = "Wipe across the red mark."
    duration_s, touches, press_n = 9.0, True, 3.0
    _TOP_M, _LENGTH_M, _PATCHES = 0.025, 0.1, 20

    def __init__(self, brief: Brief) -> None:
        x = brief.random.uniform(0.19, 0.22)
        self.goal = floats(
            [x, MIDLINE_M, self._TOP_M]
        )  # The middle of the strip, which is along y.
        top = self._TOP_M + brief.table_error_m
        self.fixtures = (box("table top", (0.14, 0.4, 0.04), (x, MIDLINE_M, top - 0.02)),)
        # Friction holds a soft arm back by about as much as it presses in.
        first = MIDLINE_M - self._LENGTH_M / 2 - 0.01
        last = first + self._LENGTH_M + 0.02 + 1.5 * brief.press_m
        low = self._TOP_M - brief.press_m + _overhang_m(brief.figures)
        self.route = floats(
            [
                [0.0, x, first, self._TOP_M + 0.04, 0.0],
                [3.0, x, first, low, 0.0],
                [4.0, x, first, low, 0.0],
                [8.0, x, last, low, 0.0],
            ]
        )
        self._wiped = np.zeros(self._PATCHES, dtype=bool)

    def watch(self, time_s: float, tool: Array, plant: Plant, contacts: Iterable[Contact]) -> float:
        pressed_n = sum(one.force[2] for one in contacts if one.other == "table top")
        patch = math.floor(((tool[1] - self.goal[1]) / self._LENGTH_M + 0.5) * self._PATCHES)
        if pressed_n >= 1.0 and abs(tool[0] - self.goal[0]) < 0.02 and 0 <= patch < self._PATCHES:
            self._wiped[patch] = True
        return float(1.0 - self._wiped.mean()) * self._LENGTH_M

    def shortfall(self) -> str:
        return "left the strip unwiped" if self._wiped.mean() < 0.9 else ""


class Peg(Task):
    """Put the closed fingers, as a peg, to within 3 mm of the floor of a misplaced hole.

    The hole is 30 mm deep with 0.5 mm of play each side of its throat, and flares by 5 mm.
    """

    instruction = "Put the closed fingers into the hole."
    duration_s, touches = 5.0, True
    _FLOOR_M, _DEPTH_M, _PLAY_M, _FLARE_M, _WALL_M = 0.015, 0.03, 0.0005, 0.005, 0.012
    _FLARE_RAD = math.radians(30)  # From upright.

    def __init__(self, brief: Brief) -> None:
        x, y = brief.random.uniform((0.18, -0.08), (0.21, -0.01))
        self.goal = floats([x, y, self._FLOOR_M])
        bearing = brief.random.uniform(0.0, 2 * math.pi)
        error = brief.hole_error_m * floats([math.cos(bearing), math.sin(bearing), 0.0])
        self._hole = self.goal + error
        if brief.figures.jaws is None or brief.figures.jaws.hinge:
            raise Refusal("the task peg needs parallel jaws: a hinged pair tapers, and is no peg")
        finger = brief.figures.jaws.finger.half_size
        self._half = floats([finger[1], 2 * finger[0]]) + self._PLAY_M
        floor = box("floor", (0.08, 0.08, 0.02), self._hole - (0, 0, 0.01))
        self.fixtures = (floor,)
        for axis, side in ((0, 1), (0, -1), (1, 1), (1, -1)):
            self._add_wall(axis, side)
        above = self._FLOOR_M + self._DEPTH_M + 0.015
        low = self._FLOOR_M - brief.press_m
        self.route = floats([[0.0, x, y, above, 0.0], [3.0, x, y, low, 0.0]])
        self._error_m = math.inf

    def _add_wall(self, axis: int, side: int) -> None:
        out, along, up = side * np.eye(3)[axis], np.eye(3)[1 - axis], np.eye(3)[2]
        flare_m = self._FLARE_M / math.sin(self._FLARE_RAD)
        height_m = self._DEPTH_M - flare_m * math.cos(self._FLARE_RAD)
        foot = self._hole + self._half[axis] * out
        for name, length_m, tilt in (("wall", height_m, 0.0), ("flare", flare_m, self._FLARE_RAD)):
            rise = math.cos(tilt) * up + math.sin(tilt) * out
            back = math.cos(tilt) * out - math.sin(tilt) * up
            size = self._WALL_M * np.abs(out) + 0.08 * along + length_m * up
            centre = foot + (length_m * rise + self._WALL_M * back) / 2
            if not tilt:  # Set back, or a peg that sinks into the flare would catch on its top.
                centre += self._PLAY_M * out
            label = f"{name} {'xy'[axis]}{side:+d}"
            self.fixtures += (box(label, size, centre, tilt * np.cross(up, out)),)
            foot = foot + length_m * rise

    def watch(self, time_s: float, tool: Array, plant: Plant, contacts: Iterable[Contact]) -> float:
        self._error_m = math.dist(tool - (0, 0, plant.settings.table_height_m), self._hole)
        return self._error_m

    def shortfall(self) -> str:
        return "the peg is not home" if self._error_m > 0.003 else ""


TASKS: dict[str, Callable[[Brief], Task]] = {
    "reach": Reach,
    "follow": Follow,
    "lift": Lift,
    "wipe": Wipe,
    "peg": Peg,
    "pick_place": PickPlace,
    "stack": StackCubes,
}
