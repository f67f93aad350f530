"""What stands on the table, or is held. The table itself is always there, as the plane z = 0."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np

from so106_core.arrays import Array
from so106_core.camera import Camera
from so106_core.errors import Refusal
from so106_core.robot import BASE_FRAME, TOOL_FRAME

Shape = Literal["box", "sphere", "cylinder"]
Placed = TypeVar("Placed", "Frame", "Obstacle")
MAX_OBSTACLES = 500
MAX_HELD = 8
MAX_HELD_KG = 2.0
MAX_FRAMES = 50
MAX_PLACE_M = 10.0


def _pose(position: tuple[float, ...], rotation: tuple[float, ...]) -> Array:
    from scipy.spatial.transform import Rotation  # Slow to import, and `so106 stop` must be quick.

    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(rotation).as_matrix(), position
    return pose


def placed(thing: Placed, pose: Array) -> Placed:
    """Return an obstacle or a frame at another 4 × 4 pose."""
    from scipy.spatial.transform import Rotation

    rotation = Rotation.from_matrix(pose[:3, :3]).as_rotvec()
    return replace(thing, position=tuple(pose[:3, 3].tolist()), rotation=tuple(rotation.tolist()))


@dataclass(frozen=True)
class Frame:
    """A named frame that is fixed in `base_link`."""

    name: str
    position: tuple[float, float, float]  # m
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)  # rad, axis-angle

    @property
    def pose(self) -> Array:
        return _pose(self.position, self.rotation)


@dataclass(frozen=True)
class Obstacle:
    """One shape. In the frame `tcp` it is a held object, which moves with the tool."""

    name: str
    shape: Shape
    size: tuple[float, ...]  # m. Box: edge lengths. Sphere: radius. Cylinder: radius, length (z).
    position: tuple[float, float, float]  # m, the centre
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)  # rad, axis-angle
    mass: float | None = None  # kg
    frame: str = BASE_FRAME  # Any other than these two is resolved before a core sees it.

    @property
    def held(self) -> bool:
        return self.frame == TOOL_FRAME

    @property
    def loose(self) -> bool:
        """With a mass, and not held, it lies loose in the sim, and the guards ignore it."""
        return self.mass is not None and not self.held

    @property
    def pose(self) -> Array:
        """4 × 4, in `frame`."""
        return _pose(self.position, self.rotation)

    @property
    def half_size(self) -> tuple[float, float, float]:
        """Of the box that just holds it [m]."""
        size = self.size
        if self.shape == "box":
            return size[0] / 2, size[1] / 2, size[2] / 2
        return size[0], size[0], size[1] / 2 if self.shape == "cylinder" else size[0]

    def in_base(self, frame_pose: Array) -> Obstacle:
        """Return it in `base_link`, given the pose of its frame there."""
        return replace(placed(self, frame_pose @ self.pose), frame=BASE_FRAME)


def check_placement(thing: Obstacle) -> None:
    """Refuse a pose at which the sim cannot put a loose object."""
    if thing.frame != BASE_FRAME or not all(abs(part) <= MAX_PLACE_M for part in thing.position):
        where = f"in {BASE_FRAME}, within {MAX_PLACE_M:g} m"
        raise Refusal(f"place {thing.name[:60]!r} {where}, not at {list(thing.position)}")


@dataclass(frozen=True)
class Scene:
    """The obstacles, the named frames, and where the simulated arm starts."""

    obstacles: tuple[Obstacle, ...] = ()
    start: tuple[float, ...] = (0.0,) * 6  # rad. All zeros suits an arm of any joint count.
    frames: tuple[Frame, ...] = ()
    cameras: tuple[Camera, ...] = ()  # Those that the sim publishes.

    @property
    def fixed(self) -> tuple[Obstacle, ...]:
        """What the guards mind: the obstacles to keep clear of, and the held objects."""
        return tuple(obstacle for obstacle in self.obstacles if not obstacle.loose)
