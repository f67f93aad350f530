"""The browser page's 3D view: the arm, its other folds, obstacles, objects and the plan."""

from __future__ import annotations

from collections.abc import Sequence, Set
from itertools import islice
from typing import Any

import numpy as np
import trimesh
import viser
from scipy.spatial.transform import Rotation

from so106_core.arrays import Array, floats
from so106_core.chain import link_frames, pack_chain
from so106_core.robot import TOOL_FRAME, Figures
from so106_core.scene import Obstacle
from so106_description.appearance import COLOURS, Part, finger_shapes, link_parts

_FAINT, _OBSTACLE, _PLAN = (30, 90, 210), (217, 140, 64), (20, 160, 90)
_LOOSE, _GRASPED = (33, 128, 217), (40, 190, 90)
_TABLE: dict[str, Any] = {
    "plane_color": (120, 135, 155),
    "plane_opacity": 0.6,
    "cell_color": (150, 160, 175),
    "section_color": (110, 120, 140),
}
_MAX_LABELS = 20
_MAX_CHANGES = 10  # Obstacles redrawn in one call, so that a large scene never holds up a stop.


def to_wxyz(poses: Array) -> Array:
    """Return the rotation of a pose, or of n poses, in viser's order."""
    return floats(np.roll(Rotation.from_matrix(poses[..., :3, :3]).as_quat(), 1, axis=-1))


def _mesh(parts: Sequence[Part]) -> tuple[Array, Any]:
    """Return the vertices and faces of these parts together."""
    pieces = []
    for part in parts:
        if part.axis is None:
            piece = trimesh.creation.box(2 * part.half_size)
        else:
            half = np.eye(3)[part.axis] * part.half_size
            piece = trimesh.creation.cylinder(part.radius, segment=[-half, half], sections=20)
        pieces.append(piece.apply_translation(part.centre))
    whole: Any = trimesh.util.concatenate(pieces)
    return floats(whole.vertices), np.asarray(whole.faces)


class Drawing:
    """Each `show_*` sends only what has changed."""

    def __init__(self, scene: viser.SceneApi, figures: Figures) -> None:
        self._scene, self._figures, self._chain = scene, figures, pack_chain(figures)
        links = [figures.base, *(joint.link for joint in figures.joints)]
        bodies = [link_parts(figures, link) for link in links]
        bodies += [finger_shapes(figures, side) for side in (1, -1) if figures.jaws]
        self._bodies = [self._add_body(f"/arm/{i}", parts) for i, parts in enumerate(bodies)]
        self._faint = [self._add_faint(f"/folds/{i}", parts) for i, parts in enumerate(bodies[1:])]
        self._joints = self._folds = self._plan = np.empty(0)
        self._obstacles: dict[int, tuple[tuple[Obstacle, bool], Any]] = {}
        self._objects: dict[int, tuple[object, Any]] = {}
        self._line: Any = None
        scene.add_grid("/table", 1.5, 1.5, cell_size=0.05, section_size=0.25, **_TABLE)

    def show_arm(self, joints: Array) -> None:
        """Place the arm: its angles [rad], then the opening [m] if it has a gripper."""
        if not np.array_equal(joints, self._joints):
            self._joints = joints
            poses = self._body_poses(joints[: self._figures.dof])
            for body, pose, wxyz in zip(self._bodies, poses, to_wxyz(poses), strict=True):
                body.position, body.wxyz = pose[:3, 3], wxyz

    def show_folds(self, folds: Array) -> None:
        """Draw a faint arm for each row of angles [rad]."""
        key = np.append(folds, self._joints[self._figures.dof :]).round(3)
        if np.array_equal(key, self._folds):
            return
        self._folds, poses = key, floats([self._body_poses(q) for q in folds])
        for i, body in enumerate(self._faint, 1):
            if len(folds):
                body.batched_positions = poses[:, i, :3, 3].astype(np.float32)
                body.batched_wxyzs = to_wxyz(poses[:, i]).astype(np.float32)
            body.visible = len(folds) > 0

    def show_plan(self, points: Array) -> None:
        """Draw the tool's path (n × 3) [m]."""
        if np.array_equal(points, self._plan):
            return
        self._plan = points
        if len(points) > 1:
            segments = np.stack([points[:-1], points[1:]], axis=1)
            self._line = self._scene.add_line_segments("/plan", segments, _PLAN, thickness=0.003)
        elif self._line is not None:
            self._line.visible = False

    def show_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Bring the obstacles a few changes nearer to these."""
        drawn, named = self._obstacles, len(obstacles) <= _MAX_LABELS
        wanted = {i: (obstacle, named) for i, obstacle in enumerate(obstacles)}
        changed = (i for i in {*drawn, *wanted} if i not in drawn or drawn[i][0] != wanted.get(i))
        for i in list(islice(changed, _MAX_CHANGES)):
            if i in drawn:
                drawn.pop(i)[1].remove()
            if i in wanted:
                drawn[i] = wanted[i], self._add_obstacle(i, *wanted[i])

    def show_objects(self, objects: Sequence[Obstacle], grasped: Set[str]) -> None:
        """Place the sim's loose objects. One that is grasped turns green."""
        for i in [i for i in self._objects if i >= len(objects)]:
            self._objects.pop(i)[1].remove()
        for i, thing in enumerate(objects):
            colour = _GRASPED if thing.name in grasped else _LOOSE
            if self._objects.get(i, (None,))[0] != (look := (thing.shape, thing.size, colour)):
                self._objects[i] = look, self._add_shape(f"/objects/{i}", thing, color=colour)
            shape = self._objects[i][1]
            shape.position, shape.wxyz = thing.position, to_wxyz(thing.pose)

    def _body_poses(self, q: Array) -> Array:
        """Return each body's rigid motion from the zero pose (n × 3 × 4), fingers last."""
        frames = np.empty((len(q) + 1, 3, 4))
        link_frames(self._chain, floats(q), frames)
        if not (jaws := self._figures.jaws):
            return frames
        opening_m, flange = self._figures.opening(self._joints), frames[-1] @ self._figures.flange
        return np.concatenate([frames, [flange @ jaws.pose(side, opening_m) for side in (1, -1)]])

    def _add_body(self, name: str, parts: Sequence[Part]) -> viser.FrameHandle:
        frame = self._scene.add_frame(name, show_axes=False)
        for colour in {part.colour for part in parts}:
            mesh = _mesh([part for part in parts if part.colour == colour])
            rgb = floats(COLOURS[colour][:3])
            self._scene.add_mesh_simple(f"{name}/{colour}", *mesh, color=rgb, flat_shading=True)
        return frame

    def _add_faint(self, name: str, parts: Sequence[Part]) -> viser.BatchedMeshHandle:
        return self._scene.add_batched_meshes_simple(
            name,
            *_mesh(parts),
            batched_wxyzs=np.eye(1, 4),
            batched_positions=np.zeros((1, 3)),
            batched_colors=_FAINT,
            opacity=0.3,
            lod="off",
            flat_shading=True,
            cast_shadow=False,
            receive_shadow=False,
            visible=False,
        )

    def _add_obstacle(self, index: int, obstacle: Obstacle, named: bool) -> viser.FrameHandle:
        name, pose = f"/obstacles/{index}", obstacle.pose
        if obstacle.frame == TOOL_FRAME:  # It rides on the tool's body.
            name, pose = f"/arm/{self._figures.dof}/held{index}", self._figures.tcp @ pose
        frame = self._scene.add_frame(name, show_axes=False, position=pose[:3, 3])
        self._add_shape(f"{name}/shape", obstacle, color=_OBSTACLE, opacity=0.8, wxyz=to_wxyz(pose))
        if named:  # A label is drawn glyph by glyph: it is never read as markup.
            self._scene.add_label(f"{name}/name", obstacle.name[:40], anchor="center-center")
        return frame

    def _add_shape(self, name: str, thing: Obstacle, **look: Any) -> Any:
        if thing.shape == "box":
            return self._scene.add_box(name, dimensions=floats(thing.size), **look)
        if thing.shape == "sphere":
            return self._scene.add_icosphere(name, thing.size[0], **look)
        return self._scene.add_cylinder(name, thing.size[0], thing.size[1], **look)
