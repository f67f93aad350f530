"""Pictures of the plant, drawn on a model of their own so that the physics carries no visuals."""

from __future__ import annotations

import math
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import mujoco
import numpy as np

from so106_core.arrays import Array, floats
from so106_core.camera import Camera, Picture
from so106_core.robot import TOOL_FRAME, Figures
from so106_core.scene import MAX_OBSTACLES, Obstacle, Scene
from so106_description.markup import add
from so106_description.mjcf import (
    OBSTACLE_RGBA,
    TABLE,
    build_mjcf,
    geom_size,
    geom_wxyz,
    obstacle_geom,
)
from so106_sim.model import GEOM_TYPES
from so106_sim.opengl import open_context
from so106_sim.plant import Plant

_LOOSE_RGB = ((0.13, 0.5, 0.85), (0.2, 0.68, 0.35), (0.85, 0.22, 0.2), (0.95, 0.8, 0.15))
_GOAL_RGBA, _GOAL_RADIUS_M = (0.85, 0.22, 0.2, 1.0), 0.006


class Snapshot(NamedTuple):
    """All that changes in a picture."""

    qpos: Array  # The plant's.
    table_height_m: float
    obstacles: Sequence[Obstacle]  # The fixed ones.
    goal: Array | None = None  # A point to mark, in `base_link`.

    @staticmethod
    def of(plant: Plant, goal: Array | None = None) -> Snapshot:
        return Snapshot(plant.qpos, plant.settings.table_height_m, plant.obstacles, goal)


def display_model(figures: Figures, scene: Scene) -> str:
    """The XML of the arm and the loose objects, as they look. Its `qpos` starts the plant's."""
    loose = Scene(tuple(one for one in scene.obstacles if one.loose))
    return build_mjcf(figures.holding(scene.obstacles), loose, opening=None)


def add_obstacles(scene: Any, obstacles: Sequence[Obstacle], rgba: Any = OBSTACLE_RGBA) -> None:
    """Append shapes to one of MuJoCo's abstract scenes, as far as it has room."""
    colour, rotation = np.array(rgba, np.float32), np.empty(9)
    for obstacle in obstacles[: scene.maxgeom - scene.ngeom]:
        mujoco.mju_quat2Mat(rotation, geom_wxyz(obstacle))
        size, position = np.resize(geom_size(obstacle), 3), floats(obstacle.position)
        scene.ngeom += 1
        geom = scene.geoms[scene.ngeom - 1]
        mujoco.mjv_initGeom(geom, GEOM_TYPES[obstacle.shape], size, position, rotation, colour)


class Renderer:
    """Draws what these cameras see. Use it on the thread that made it.

    `shadows` also smooths the edges. Without a graphics card, the two cost ten times the rest.
    """

    def __init__(
        self, figures: Figures, scene: Scene, cameras: Sequence[Camera], shadows: bool = False
    ) -> None:
        self.model = model = _with_cameras(figures, scene, cameras)
        size = max(one.width for one in cameras), max(one.height for one in cameras)
        model.vis.global_.offwidth, model.vis.global_.offheight = size
        if not shadows:
            model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
            model.vis.quality.numslices, model.vis.quality.numstacks = 16, 8
            model.vis.quality.numquads = 1
        table = model.geom(TABLE)
        table.size[:], table.sameframe[0] = (2.0, 2.0, 1.0), 0  # Endless, it has 40,000 tiles.
        for i, rgb in zip(range(sum(one.loose for one in scene.obstacles)), cycle(_LOOSE_RGB)):
            model.geom(obstacle_geom(i)).rgba[:3] = rgb
        self._data, self._option = mujoco.MjData(model), mujoco.MjvOption()
        self._scene = mujoco.MjvScene(model, model.ngeom + MAX_OBSTACLES + 1)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = shadows
        self._view = mujoco.MjvCamera()
        self._view.type = mujoco.mjtCamera.mjCAMERA_FIXED
        self._gl = open_context(*size)
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def draw(self, snapshot: Snapshot, cameras: Sequence[Camera]) -> dict[str, Picture]:
        """Return a picture from each of these cameras, by name."""
        model, data, scene = self.model, self._data, self._scene
        data.qpos[:] = snapshot.qpos[: model.nq]  # The plant's rotors come last.
        model.geom(TABLE).pos[2] = snapshot.table_height_m
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        self._gl.make_current()
        pictures = {}
        for camera in cameras:
            self._view.fixedcamid = model.camera(camera.name).id
            everything = mujoco.mjtCatBit.mjCAT_ALL
            mujoco.mjv_updateScene(model, data, self._option, None, self._view, everything, scene)
            add_obstacles(scene, snapshot.obstacles)
            if snapshot.goal is not None:
                x, y, z = snapshot.goal
                mark = Obstacle("goal", "sphere", (_GOAL_RADIUS_M,), (x, y, z))
                add_obstacles(scene, [mark], _GOAL_RGBA)
            area = mujoco.MjrRect(0, 0, camera.width, camera.height)
            upturned = np.empty((camera.height, camera.width, 3), np.uint8)
            mujoco.mjr_render(area, scene, self._context)
            mujoco.mjr_readPixels(upturned, None, area, self._context)
            pictures[camera.name] = upturned[::-1].copy()
        return pictures

    def close(self) -> None:
        self._gl.make_current()  # Or another renderer's buffers would be freed.
        self._context.free()
        self._gl.free()


def _with_cameras(figures: Figures, scene: Scene, cameras: Sequence[Camera]) -> mujoco.MjModel:
    root, last = ET.fromstring(display_model(figures, scene)), figures.joints[-1]
    tool = next(body for body in root.iter("body") if body.get("name") == last.link.name)
    for camera in cameras:
        pose, parent = camera.pose, next(root.iter("worldbody"))
        if camera.frame == TOOL_FRAME:
            pose, parent = figures.tcp @ pose, tool
            pose[:3, 3] -= last.point
        axes = floats([pose[:3, 0], -pose[:3, 1]])  # MuJoCo's y is up.
        fovy = math.degrees(camera.fov)
        add(parent, "camera", name=camera.name, pos=pose[:3, 3], xyaxes=axes, fovy=fovy)
    return mujoco.MjModel.from_xml_string(ET.tostring(root, encoding="unicode"))
