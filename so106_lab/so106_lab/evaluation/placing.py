"""The tasks of putting one loose object on another. `so106 up --scene` has the same worlds."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache

from so106_core.arrays import Array, floats
from so106_core.chain import forward, pack_chain
from so106_core.scene import Scene
from so106_description.scene_file import example_scenes, load_scene
from so106_lab.evaluation.world import Brief, Task
from so106_sim.contacts import Contact
from so106_sim.plant import Plant


@cache
def _example(name: str) -> Scene:
    return load_scene(example_scenes()[name])


class PickPlace(Task):
    """Pick up a 30 mm cube, and leave it on a plate within 25 mm of the middle."""

    instruction = "Put the cube on the plate."
    duration_s, pitch_rad, touches, tells_goal = 12.0, 0.8, True, False
    _SCENE, _WITHIN_M = "pick_place", 0.025
    _SPREAD_M, _TURN_RAD = 0.04, 0.25  # Either way, from where the scene has each object.
    _OPEN_M, _SQUEEZE_M, _SUNK_M = 0.075, 0.015, 0.004

    def __init__(self, brief: Brief) -> None:
        laid_out = []
        for one in _example(self._SCENE).obstacles:
            dx, dy, turn = brief.random.uniform(-1, 1, 3).tolist()
            x, y, z = one.position
            position = x + dx * self._SPREAD_M, y + dy * self._SPREAD_M, z
            laid_out.append(replace(one, position=position, rotation=(0, 0, turn * self._TURN_RAD)))
        self.obstacles = cube, base = laid_out[0], laid_out[1]
        self.grasp = brief.figures.jaws, cube.size[1]
        if brief.shift[0] < -0.05:  # A shorter arm reaches the same places with a flatter tool.
            self.pitch_rad = 0.5
        self._above = floats([0.0, 0.0, cube.half_size[2] + base.half_size[2]])
        self.goal = base.position + self._above
        self.start = tuple(brief.figures.poses["home"].tolist())
        home = forward(pack_chain(brief.figures), floats(self.start))[0][:3, 3]
        here, there, wide, tight = cube.position[:2], self.goal[:2], self._OPEN_M, self._SQUEEZE_M
        grip, placed = cube.position[2] + 0.003, self.goal[2] + 0.006
        self.route = floats(
            [
                [0.0, *home, 0.0],
                [1.4, *here, grip + 0.06, wide],
                [2.4, *here, grip, wide],
                [4.0, *here, grip, tight],  # Under their force cap, stiff jaws close at 35 mm/s.
                [4.8, *here, placed + 0.05, tight],
                [6.0, *there, placed + 0.05, tight],
                [6.9, *there, placed, tight],
                [7.7, *there, placed, 0.06],
                [8.5, *there, placed + 0.07, 0.06],
            ]
        )
        self._there = self._held = False

    def watch(self, time_s: float, tool: Array, plant: Plant, contacts: Iterable[Contact]) -> float:
        error_m = self.judge(plant.loose_poses())
        self._held = self._there and any(contact.other == "cube" for contact in contacts)
        return error_m

    def judge(self, objects: Mapping[str, Array]) -> float:
        """The part of `watch` that needs only the objects' poses."""
        cube, base = (objects[one.name][:3, 3] for one in self.obstacles)
        x, y, z = (cube - base - self._above).tolist()
        self._there = math.hypot(x, y) <= self._WITHIN_M and abs(z) <= self._SUNK_M
        return math.hypot(x, y, z)

    def shortfall(self) -> str:
        if not self._there:
            return f"the cube is not on the {self.obstacles[1].name}"
        return "the cube was not let go" if self._held else ""


class StackCubes(PickPlace):
    """Pick up a 30 mm cube, and leave it on a 40 mm block within 12 mm of the middle."""

    instruction = "Stack the cube on the block."
    _SCENE, _WITHIN_M = "stack", 0.012
