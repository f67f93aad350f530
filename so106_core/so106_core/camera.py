"""A simulated pinhole camera."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from so106_core.arrays import Array, floats
from so106_core.robot import BASE_FRAME, TOOL_FRAME

Picture = NDArray[np.uint8]  # Rows, columns, then red, green and blue.


@dataclass(frozen=True)
class Camera:
    """It stands in `base_link`, or rides on the tool if its frame is `tcp`."""

    name: str
    position: tuple[float, ...]  # m, in `frame`
    look_at: tuple[float, ...]  # m, in `frame`
    frame: str = BASE_FRAME
    fov: float = 0.9  # rad, from the top of the picture to the bottom
    width: int = 320
    height: int = 240
    rate_hz: float = 30.0  # Over ROS.

    @property
    def focal_px(self) -> float:
        return self.height / 2 / math.tan(self.fov / 2)

    @property
    def pose(self) -> Array:
        """The optical frame in `frame`, 4 × 4: x to the right, y down and z ahead.

        Down is −z of `base_link`, or +y of `tcp`. A camera that looks that way has the base, or
        the wrist, at the bottom of its picture.
        """
        ahead = floats(self.look_at) - self.position
        ahead /= np.linalg.norm(ahead)
        on_tool = self.frame == TOOL_FRAME
        down, back = ((0, 1, 0), (0, 0, -1)) if on_tool else ((0, 0, -1), (-1, 0, 0))
        right = np.cross(down, ahead)
        if np.linalg.norm(right) < 1e-6:
            right = np.cross(back, ahead)
        right /= np.linalg.norm(right)
        pose = np.eye(4)
        pose[:3] = np.column_stack([right, np.cross(ahead, right), ahead, self.position])
        return pose
