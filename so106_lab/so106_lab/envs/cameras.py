"""An environment's cameras."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from so106_core.camera import Camera, Picture
from so106_core.errors import Refusal
from so106_core.robot import Figures
from so106_core.scene import Scene
from so106_core.values import read_count, unknown
from so106_description.cameras import MAX_PIXELS, all_cameras
from so106_lab.evaluation.world import Task
from so106_sim.plant import Plant
from so106_sim.rendering import Renderer, Snapshot


class EnvCameras:
    """OpenGL is opened at the first picture, so an environment that is only made can be forked."""

    def __init__(
        self,
        figures: Figures,
        task: Task,
        names: Sequence[str],
        size: Sequence[int] | None,
        shadows: bool,
    ) -> None:
        known = all_cameras(task.cameras)
        if size is not None:
            if np.shape(size) != (2,):
                raise Refusal(f"image_size is {size!r:.40}: give (height, width)")
            height, width = (read_count("image_size", side, 8, MAX_PIXELS) for side in size)
            known = {name: replace(one, width=width, height=height) for name, one in known.items()}
        wanted = dict.fromkeys([names] if isinstance(names, str) else names)
        for name in wanted.keys() - known:
            raise unknown("camera", name, known)
        self.observed = [known[name] for name in wanted]
        shapes = {one.name: (one.height, one.width, 3) for one in self.observed}
        self.space = spaces.Dict(
            {n: spaces.Box(0, 255, one, np.uint8) for n, one in shapes.items()}
        )
        self._figures, self._known, self._shadows = figures, known, shadows
        self._renderer: Renderer | None = None

    def pictures(self, plant: Plant, task: Task) -> dict[str, Picture]:
        return self._draw(plant, task, self.observed)

    def overview(self, plant: Plant, task: Task) -> Picture:
        return self._draw(plant, task, [self._known["front"]])["front"]

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None

    def _draw(self, plant: Plant, task: Task, cameras: Sequence[Camera]) -> dict[str, Picture]:
        if self._renderer is None:  # Every layout of a task has the same loose objects.
            scene, every = Scene(task.obstacles), list(self._known.values())
            self._renderer = Renderer(self._figures, scene, every, self._shadows)
        goal = task.goal if task.tells_goal else None
        return self._renderer.draw(Snapshot.of(plant, goal), cameras)
