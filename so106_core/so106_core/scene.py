"""What stands on the table. The table itself is always there, as the plane z = 0."""

from dataclasses import dataclass
from typing import Literal

Shape = Literal["box", "sphere", "cylinder"]
MAX_OBSTACLES = 500


@dataclass(frozen=True)
class Obstacle:
    """One shape, in `base_link`."""

    name: str
    shape: Shape
    size: tuple[float, ...]  # m. Box: edge lengths. Sphere: radius. Cylinder: radius, length (z).
    position: tuple[float, float, float]  # m, the centre
    rotation: tuple[float, float, float] = (0.0, 0.0, 0.0)  # rad, axis-angle
    mass: float | None = None  # kg. With a mass it is a loose object, which the guards ignore.


@dataclass(frozen=True)
class Scene:
    """The obstacles, and where the simulated arm starts."""

    obstacles: tuple[Obstacle, ...] = ()
    start: tuple[float, ...] = (0.0,) * 6  # rad. All zeros suits an arm of any joint count.

    @property
    def fixed(self) -> tuple[Obstacle, ...]:
        """The obstacles that the arm must keep clear of."""
        return tuple(obstacle for obstacle in self.obstacles if obstacle.mass is None)
