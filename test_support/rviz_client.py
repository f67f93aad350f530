"""A client of the marker server that keeps rviz's rules, set up by our .rviz file."""

import copy
import math
import time
from collections import deque
from pathlib import Path

import numpy as np
import pytest
import rclpy.node
import yaml
from rclpy.executors import SingleThreadedExecutor
from visualization_msgs.msg import InteractiveMarkerFeedback as Feedback
from visualization_msgs.msg import InteractiveMarkerUpdate
from visualization_msgs.srv import GetInteractiveMarkers

import so106_teleop
from so106_ros.runtime.node import message_taker

CONFIG = yaml.safe_load(Path(so106_teleop.__file__).with_name("so106.rviz").read_text())
DISPLAYS = {display["Name"]: display for display in CONFIG["Visualization Manager"]["Displays"]}


def point(pose):
    return np.array([pose.position.x, pose.position.y, pose.position.z])


def _as_rviz_keeps_it(message):
    """Check a marker's or an update's pose, and return it in single precision."""
    pose = copy.deepcopy(message.pose)
    place, turn = pose.position, pose.orientation
    assert np.isfinite(point(pose)).all()
    assert math.hypot(turn.x, turn.y, turn.z, turn.w) == pytest.approx(1.0)
    assert message.header.frame_id == "base_link"
    assert message.header.stamp.sec == message.header.stamp.nanosec == 0
    place.x, place.y, place.z = point(pose).astype(np.float32).tolist()
    turn.x, turn.y, turn.z, turn.w = np.float32([turn.x, turn.y, turn.z, turn.w]).tolist()
    return pose


class Rviz:
    """One InteractiveMarkers display. It fails where rviz would reset or give up.

    Each frame takes one update, and repeats the pose of a handle that is held. Frames are drawn
    inside `wait`, which first makes up for those that were missed.

    Attributes:
        backlog: The most updates that have been left waiting after a frame.
    """

    def __init__(self, rig, name, display="Handle", fps=30):
        self.rig, self.fps, self.markers, self.numbers, self.backlog = rig, fps, {}, [], 0
        self.node = rclpy.node.Node(
            name, namespace=rig.node.get_namespace(), context=rig.node.context
        )
        self._queue, self._dragging, self._deferred = deque(), False, None
        self._lives, self._drawn_s = {}, time.monotonic()
        self._executor = SingleThreadedExecutor(context=rig.node.context)
        self._executor.add_node(self.node)
        space = DISPLAYS[display]["Interactive Markers Namespace"]
        self._updates = self.node.create_subscription(
            InteractiveMarkerUpdate, f"{space}/update", self._take, 100
        )
        self._feedback = self.node.create_publisher(Feedback, f"{space}/feedback", 100)
        client = self.node.create_client(GetInteractiveMarkers, f"{space}/get_interactive_markers")
        rig.wait(client.service_is_ready, "the marker service")
        rig.wait(self._feedback.get_subscription_count, "the server to listen")
        for _ in range(30):  # rviz asks again each second.
            reply = client.call_async(GetInteractiveMarkers.Request())
            self._executor.spin_until_future_complete(reply, timeout_sec=1.0)
            if reply.done():
                break
        self.joined_at = reply.result().sequence_number
        self._apply(InteractiveMarkerUpdate(markers=reply.result().markers))
        self.wait(lambda: display != "Handle" or "tool" in self.markers, "the handle")

    def close(self):
        self._executor.shutdown()
        self.node.destroy_node()

    def wait(self, condition, what):
        return self.rig.wait(lambda: self._draw() or condition(), what)

    def run(self, frames):
        until_s = time.monotonic() + frames / self.fps
        self.wait(lambda: self._drawn_s >= until_s, "frames")

    @property
    def position(self):
        return point(self.markers["tool"].pose)

    def send(self, event, marker="tool", **fields):
        shown = self.markers.get(marker) or self.markers["tool"]
        fields = {"header": shown.header, "pose": shown.pose, **fields}
        client = self.node.get_fully_qualified_name()
        self._feedback.publish(
            Feedback(client_id=client, marker_name=marker, event_type=event, **fields)
        )

    def press(self, marker="tool"):
        self._dragging = marker == "tool"
        self.send(Feedback.POSE_UPDATE, marker)
        self.send(Feedback.MOUSE_DOWN, marker)

    def move(self, shift, steps=10):
        position = self.markers["tool"].pose.position
        for at in np.linspace(self.position, self.position + shift, steps + 1)[1:]:
            position.x, position.y, position.z = at.tolist()
            self.run(1)
        return self.position

    def let_go(self):
        self.send(Feedback.POSE_UPDATE)
        self.send(Feedback.MOUSE_UP)
        self.markers["tool"].pose = self._deferred or self.markers["tool"].pose
        self._dragging, self._deferred = False, None

    def open_menu(self, marker="tool"):
        """Return a function that clicks an entry. An erased marker loses the click."""
        entries = {entry.title: entry.id for entry in self.markers[marker].menu_entries}
        life = self._lives[marker]

        def click(title):
            if self._lives.get(marker) is life:
                self.send(Feedback.MENU_SELECT, marker, menu_entry_id=entries[title])

        return click

    def choose(self, title, marker="tool"):
        self.open_menu(marker)(title)

    def _draw(self):
        frames = int((time.monotonic() - self._drawn_s) * self.fps)
        if not frames:
            return
        self._drawn_s += frames / self.fps
        while message_taker(self._updates)():
            pass
        for _ in range(min(frames, len(self._queue))):
            if (update := self._queue.popleft()).seq_num > self.joined_at:
                self._apply(update)
        self.backlog = max(self.backlog, len(self._queue))
        if self._dragging:
            self.send(Feedback.POSE_UPDATE)

    def _take(self, update):
        assert update.type == InteractiveMarkerUpdate.UPDATE
        assert not self.numbers or update.seq_num == self.numbers[-1] + 1
        self.numbers.append(update.seq_num)
        self._queue.append(update)

    def _apply(self, update):
        for marker in update.markers:
            marker.pose = _as_rviz_keeps_it(marker)
            assert marker.scale > 0
            assert len({control.name for control in marker.controls}) == len(marker.controls) > 0
            assert marker.description.isascii()
            assert not (self._dragging and marker.name == "tool"), "it would jump in the hand"
            self.markers[marker.name] = marker
            self._lives.setdefault(marker.name, object())
        for moved in update.poses:
            if self._dragging and moved.name == "tool":
                self._deferred = _as_rviz_keeps_it(moved)
            else:
                self.markers[moved.name].pose = _as_rviz_keeps_it(moved)
        for name in update.erases:
            del self.markers[name], self._lives[name]
