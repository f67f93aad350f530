"""The cameras that a recorder follows, and whether they are alive."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from so106_core.errors import So106Error
from so106_ros import topics
from so106_ros.runtime.observer import Arrival, Observer

_IMAGE = re.compile(r"camera/(\w+)/image_raw", re.ASCII)
DEAD_AFTER_S = 2.0
_MISSED_PICTURES = 5  # A slow camera gets so many of its own intervals.
_ARM_GAP_S = 0.1


class Cameras:
    """Follows the cameras in `names`, or else each one that turns up.

    Silence is counted in the arm's own readings, so that a stack that has ended, or a recorder that
    stood still, blames no camera.
    """

    def __init__(self, observer: Observer, names: Sequence[str] | None) -> None:
        self._observer, self._discovers = observer, names is None
        self._silent_s: dict[str, float] = {}
        self._patience_s: dict[str, float] = {}
        self._reading_ns = 0
        self.seen: set[str] = set()
        for name in names or ():
            if not _IMAGE.fullmatch(f"camera/{name}/image_raw") or name[0].isdigit():
                raise So106Error(
                    f"{name[:40]!r} is no camera's name: give NAME of camera/NAME/image_raw"
                )
            self._follow(name)

    @property
    def awaited(self) -> list[str]:
        """The cameras that were named, and have yet to send a picture."""
        return [] if self._discovers else sorted(self._silent_s.keys() - self.seen)

    def discover(self) -> None:
        if not self._discovers:
            return
        node, prefix = self._observer.node, self._observer.namespace.rstrip("/") + "/"
        for topic, kinds in node.get_topic_names_and_types():
            found = topic.startswith(prefix) and _IMAGE.fullmatch(topic.removeprefix(prefix))
            if found and found[1] not in self._silent_s and "sensor_msgs/msg/Image" in kinds:
                self._follow(found[1])

    def check(self, arrivals: Sequence[Arrival]) -> None:
        """Take note of what has arrived, and raise `So106Error` if a camera has died."""
        for received_ns, _, topic, _ in arrivals:
            if topic is topics.JOINT_STATES:
                step_s = min((received_ns - self._reading_ns) / 1e9, _ARM_GAP_S)
                self._silent_s = {name: s + step_s for name, s in self._silent_s.items()}
                self._reading_ns = received_ns
            elif found := _IMAGE.fullmatch(topic.name):
                name = found[1]
                interval_s = self._silent_s[name] if name in self.seen else 0.0
                self._patience_s[name] = max(DEAD_AFTER_S, _MISSED_PICTURES * interval_s)
                self._silent_s[name] = 0.0
                self.seen.add(name)
        for name, silent_s in self._silent_s.items():
            if silent_s > self._patience_s[name]:
                raise So106Error(
                    f"the camera {name} has sent no picture on camera/{name}/image_raw "
                    f"for {silent_s:.0f} s"
                )

    def _follow(self, name: str) -> None:
        self._silent_s[name], self._patience_s[name] = 0.0, math.inf
        self._observer.follow(*topics.of_camera(name))
