"""One hold on the handle, from the grab until its last target has been sent."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from so106_core.arrays import Array
from so106_ik.poses import gaps

_SAME_M, _SAME_RAD = 1e-3, 5e-3
_UNMOVED = 1e-4  # rviz keeps a pose as float32, and a bare click shifts it by about 1e-5.


def is_same(first: Array, second: Array) -> bool:
    distance_m, angle_rad = gaps(first, second)
    return distance_m < _SAME_M and angle_rad < _SAME_RAD


@dataclass
class Drag:
    """A window may show the handle where the tool was a while ago, and a grab must not go there.

    So if `relative`, the tool moves by as much as the handle has moved since it was `seen`.
    """

    who: str
    began_s: float
    moved_s: float
    relative: bool
    seen: Array | None  # If the window did not say, the first pose that it sends.
    held: bool = True
    unsent: bool = False  # IK has yet to get the newest target.
    granted: bool = False  # The controller has confirmed the grab.
    _last: Array | None = None
    _tool: Array | None = None  # At the first movement.

    def target(self, pose: Array, tool: Array) -> Array | None:
        """Return the target for this pose of the handle, or None if the hand has not moved."""
        if self.relative and self.seen is None:
            self.seen = pose
        last = self.seen if self._last is None else self._last
        if last is not None and np.abs(pose - last).max() < _UNMOVED:
            return None
        self._last, self._tool = pose, tool if self._tool is None else self._tool
        if not self.relative or self.seen is None or is_same(self.seen, self._tool):
            return pose
        target = np.eye(4)
        target[:3, :3] = pose[:3, :3] @ self.seen[:3, :3].T @ self._tool[:3, :3]
        target[:3, 3] = (pose - self.seen + self._tool)[:3, 3]
        return target
