"""Where a message's frame is: by the scene's `frames`, or by tf where tf2 is installed."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import yaml
from rclpy.time import Time

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.commands import MAX_TARGET_AGE_S
from so106_core.robot import BASE_FRAME, TOOL_FRAME
from so106_core.scene import Frame, Obstacle
from so106_ros import clock
from so106_ros.runtime.node import Node, decode_message
from so106_ros.topics import Topic
from so106_ros.wire.geometry import Stamped, pose_values, to_pose

TF = Topic("tf", "tf2_msgs/TFMessage", "in", "reliable", 100, "")
TF_STATIC = Topic("tf_static", "tf2_msgs/TFMessage", "in", "latched", 100, "")
HAS_TF = find_spec("tf2_ros") is not None
_KEPT_S = 1.5


class _Tf:
    """tf2's buffer. The robot's own links come at 100 Hz, so it is fed only when it is asked."""

    def __init__(self, node: Node) -> None:
        import tf2_ros

        self._errors, self._buffer = tf2_ros, tf2_ros.Buffer()
        self._waiting: deque[tuple[float, bytes]] = deque(maxlen=1000)
        node.subscribe(TF, lambda data, at: self._waiting.append((at, data)))
        node.subscribe_message(TF_STATIC, self._on_static)

    def _on_static(self, message: Any, _: float) -> None:
        for transform in message.transforms:
            self._buffer.set_transform_static(transform, TF_STATIC.name)

    def names(self) -> list[str]:
        listed = yaml.load(self._buffer.all_frames_as_yaml(), yaml.BaseLoader) or {}
        return [name for name in listed if self._buffer.can_transform(BASE_FRAME, name, Time())]

    def pose(self, name: str, stamp_s: float) -> Array | None:
        """The frame's pose at that time, or its newest if that is nearly as late."""
        while self._waiting:
            arrived_s, data = self._waiting.popleft()
            if clock.now() - arrived_s < _KEPT_S:
                for transform in decode_message(TF, data).transforms:
                    self._buffer.set_transform(transform, TF.name)
        sec, nanosec = clock.to_stamp(stamp_s)
        then = Time(seconds=sec, nanoseconds=nanosec)
        try:
            known = self._buffer.can_transform(BASE_FRAME, name, then)
            found = self._buffer.lookup_transform(BASE_FRAME, name, then if known else Time())
        except self._errors.TransformException:
            return None
        stamp, shift, turn = (
            found.header.stamp,
            found.transform.translation,
            found.transform.rotation,
        )
        if (age_s := stamp_s - clock.from_stamp(stamp.sec, stamp.nanosec, stamp_s)) > _KEPT_S:
            raise Refusal(f"the newest transform of frame {name[:40]!r} is {age_s:.1f} s old")
        return to_pose([shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w])


class Frames:
    """Brings poses, vectors and obstacles into `base_link`, or refuses an unknown frame."""

    def __init__(self, node: Node | None = None) -> None:
        """With a node, tf is followed too."""
        self._fixed: Sequence[Frame] = ()
        self._poses = {BASE_FRAME: np.eye(4)}
        self._tf = _Tf(node) if node and HAS_TF else None

    def set_fixed(self, frames: Sequence[Frame]) -> None:
        if frames != self._fixed:
            self._fixed = frames
            self._poses = {BASE_FRAME: np.eye(4)} | {frame.name: frame.pose for frame in frames}

    def pose(self, name: str, stamp_s: float, *, tool: bool = False) -> Array:
        """Return a frame's 4 × 4 pose. `tool` says that the caller would have taken `tcp` too."""
        if name in self._poses:
            return self._poses[name]
        stamp_s = min(max(stamp_s, clock.now() - MAX_TARGET_AGE_S), clock.now())
        if self._tf and name != TOOL_FRAME and (pose := self._tf.pose(name, stamp_s)) is not None:
            return pose
        others = sorted(set(self._tf.names()) - {TOOL_FRAME, *self._poses}) if self._tf else []
        known = ", ".join([*self._poses, *[TOOL_FRAME] * tool, *others])
        raise Refusal(f"unknown frame {name[:40]!r}: the known frames are {known:.600}")

    def target(self, given: Stamped) -> Array:
        return (
            given.value
            if given.frame == BASE_FRAME
            else self.pose(given.frame, given.stamp_s) @ given.value
        )

    def directed(self, given: Stamped) -> Stamped:
        """Turn a twist, a wrench or a step onto the axes of `base_link`, unless it is in `tcp`."""
        if given.frame in (BASE_FRAME, TOOL_FRAME):
            return given
        turn, value = np.eye(4), given.value
        turn[:3, :3] = self.pose(given.frame, given.stamp_s, tool=True)[:3, :3]
        turned = turn @ value @ turn.T if value.ndim == 2 else value.reshape(2, 3) @ turn[:3, :3].T
        return Stamped(given.stamp_s, BASE_FRAME, turned.reshape(value.shape))

    def obstacle(self, given: Obstacle, now_s: float) -> Obstacle:
        if given.frame in (BASE_FRAME, TOOL_FRAME):
            return given
        return given.in_base(self.pose(given.frame, now_s, tool=True))


def broadcast(node: Node, frames: Sequence[Frame]) -> None:
    """Put the scene's frames on `tf_static`, for rviz and others, if tf2 is installed."""
    if not (frames and HAS_TF):
        return
    from geometry_msgs.msg import TransformStamped

    message = TF_STATIC.type()
    for frame in frames:
        entry = TransformStamped(child_frame_id=frame.name)
        entry.header.frame_id = BASE_FRAME
        shift, turn = entry.transform.translation, entry.transform.rotation
        shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w = pose_values(frame.pose)
        message.transforms.append(entry)
    node.create_publisher(TF_STATIC.type, TF_STATIC.name, TF_STATIC.publisher_qos).publish(message)
