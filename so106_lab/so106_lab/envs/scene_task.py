"""A user's own scene and success test, as a task."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.scene import Scene
from so106_core.values import numbers_or_nan, unknown
from so106_description.scene_file import load_scene
from so106_lab.envs.arm_env import ArmEnv
from so106_lab.evaluation.policy import load_policy
from so106_lab.evaluation.world import Brief, Task
from so106_sim.contacts import Contact
from so106_sim.plant import Plant

Success = Callable[[dict[str, Array], Array], object]  # Of the loose objects' and the tool's poses.


class SceneTask(Task):
    """It has no route, and so no expert."""

    instruction = "Do the task."
    duration_s, touches, tells_goal = 20.0, True, False

    def __init__(
        self, scene: Scene, success: Success, spread: Mapping[str, Array], brief: Brief
    ) -> None:
        for one in scene.obstacles:
            if one.name in spread:
                x, y, z = (
                    one.position + spread[one.name] * brief.random.uniform(-1, 1, 3)
                ).tolist()
                one = replace(one, position=(x, y, z))
            self.obstacles += (one,)
        self.start, self.cameras = scene.start, scene.cameras
        self.goal, self.route = floats([0, 0, 0]), floats([[0, 0, 0, 0, 0]])
        self._success, self._done = success, False

    def script(self, times_s: Array, goal: Array, goal_velocity: Array) -> Array:
        raise Refusal("a scene of your own has no scripted expert")

    def watch(self, time_s: float, tool: Array, plant: Plant, contacts: Iterable[Contact]) -> float:
        self._done = bool(self._success(plant.loose_poses(), plant.tool_pose()))
        return math.nan

    def shortfall(self) -> str:
        return "" if self._done else "the success test does not hold"


def scene_env(
    scene: str | Path = "",
    success: Success | str | None = None,
    spread: Mapping[str, ArrayLike] | None = None,
    **options: Any,
) -> ArmEnv:
    """Make `so106/Scene-v0`.

    Args:
        success: A function, or `file.py:name`. With none, an episode never succeeds.
        spread: How far each named object may be moved at a reset, either way in x, y and z [m].
    """
    world = load_scene(scene)
    names, reaches = [one.name for one in world.obstacles], {}
    for name, value in (spread or {}).items():
        if name not in names:
            raise unknown("object", name, names)
        reaches[name] = reach = numbers_or_nan(value)
        if reach.shape != (3,) or not ((reach >= 0) & (reach <= 1)).all():
            raise Refusal(f"the spread of {name} is {value!r:.40}: give x, y, z, from 0 to 1 m")
    test: Any = load_policy(success, "success test") if isinstance(success, str) else success
    if test is not None and not callable(test):
        raise Refusal("success must be a function of (objects, tool), or file.py:name")
    return ArmEnv(partial(SceneTask, world, test or (lambda *_: False), reaches), **options)


scene_env.metadata = ArmEnv.metadata  # type: ignore[attr-defined]  # Gymnasium looks for it here.
