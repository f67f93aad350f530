"""rviz's interactive-marker protocol, served with visualization_msgs alone."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from visualization_msgs.msg import InteractiveMarkerFeedback as Feedback
from visualization_msgs.msg import InteractiveMarkerPose, InteractiveMarkerUpdate

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.robot import GRIPPER
from so106_ros.runtime.node import Node
from so106_ros.wire.geometry import check_frame, to_pose
from so106_teleop import marker, protocol
from so106_teleop.core import Teleop
from so106_teleop.marker import HANDLE, NOTE, STOP, Entry

# rviz takes one update a frame. With more, its marker trails by seconds, and then it resets.
_UPDATE_PERIOD_S = 0.19
_LOOK_PERIOD_S = 0.2
_MOVED = 1e-5  # m, or about rad


@dataclass
class _Shown:
    """A marker as clients have it."""

    look: object  # All but its pose. The marker is sent again whole when this changes.
    pose: Array
    message: Any


def _pose_of(feedback: Any) -> Array:
    check_frame(feedback.header.frame_id)
    point, turn = feedback.pose.position, feedback.pose.orientation
    return to_pose([point.x, point.y, point.z, turn.x, turn.y, turn.z, turn.w])


class MarkerServer:
    """Shows the core's handle to any number of rviz windows, and passes on what they do."""

    def __init__(self, node: Node, core: Teleop) -> None:
        self._node, self._core = node, core
        self._shown: dict[str, _Shown] = {}
        self._sequence = self._listeners = 0
        self._updated_s = self._looked_s = -math.inf
        self._misplaced = False  # A client may have the handle somewhere else than we last said.
        self._client = ""  # The last to grab,
        self._publishers: set[bytes] = set()  # and the feedback publishers that may be its own.
        topic, service = protocol.UPDATE, protocol.MARKERS
        self._updates = node.create_publisher(topic.type, topic.name, topic.publisher_qos)
        node.subscribe_message(protocol.FEEDBACK, self._on_feedback, urgent=True)
        node.create_service(service.type, service.name, self._on_request)
        topic, service = protocol.STOP_UPDATE, protocol.STOP_MARKERS
        node.create_publisher(topic.type, topic.name, topic.publisher_qos)
        node.subscribe_message(protocol.STOP_FEEDBACK, self._on_feedback, urgent=True)
        node.create_service(service.type, service.name, _give_button)

    def tick(self, now_s: float) -> None:
        if self._core.holder == _who(self._client) and now_s - self._looked_s > _LOOK_PERIOD_S:
            self._look_for_holder(now_s)
        if now_s - self._updated_s >= _UPDATE_PERIOD_S and self._core.handle is not None:
            self._updated_s = now_s
            self._publish(self._core.handle, now_s)

    def _on_request(self, _: Any, response: Any) -> Any:
        response.sequence_number = self._sequence
        response.markers = [copy.copy(shown.message) for shown in self._shown.values()]
        response.markers.append(marker.stop_marker(outer=False))
        return response

    def _on_feedback(self, feedback: Any, now_s: float) -> None:
        core, who, event = self._core, _who(feedback.client_id), feedback.event_type
        if event == Feedback.MENU_SELECT:
            self._choose(feedback, now_s)
        elif feedback.marker_name == STOP:
            if event in (Feedback.MOUSE_DOWN, Feedback.BUTTON_CLICK):
                core.stop()
        elif feedback.marker_name == NOTE:
            return
        elif feedback.marker_name != HANDLE:
            raise Refusal(f"unknown marker {feedback.marker_name[:40]!r}: it is called {HANDLE}")
        elif event == Feedback.MOUSE_DOWN:
            core.grab(who, now_s, _pose_of(feedback))
            self._client, self._publishers = feedback.client_id, set()
            self._look_for_holder(now_s)
        elif event == Feedback.POSE_UPDATE:  # One comes before MOUSE_DOWN, and moves nothing.
            core.drag(who, _pose_of(feedback), now_s)
        elif event == Feedback.MOUSE_UP:
            self._misplaced = True
            try:
                core.drag(who, _pose_of(feedback), now_s)
            finally:
                core.release(who, now_s)

    def _choose(self, feedback: Any, now_s: float) -> None:
        core, entry = self._core, feedback.menu_entry_id
        if entry == Entry.STOP:
            core.stop()
        elif entry == Entry.RESUME:
            core.resume()
        elif entry == Entry.OPEN_GRIPPER:
            core.jog(GRIPPER, float(core.figures.upper[-1]), now_s)
        elif entry == Entry.CLOSE_GRIPPER:
            core.jog(GRIPPER, 0.0, now_s)
        elif entry == Entry.HOME:
            core.home(now_s)
        elif entry == Entry.PLAN_TO_HERE:
            core.plan_to(now_s, None if core.live else _pose_of(feedback))
        elif entry == Entry.ARM_FOLLOWS_THE_MARKER:
            core.set_live(not core.live)
        else:
            raise Refusal(f"the menu has no entry {entry}")

    def _look_for_holder(self, now_s: float) -> None:
        """rviz sends no keep-alives, so watch its publisher. Its client id is its node's name."""
        self._looked_s = now_s
        topic = self._node.resolve_topic_name(protocol.FEEDBACK.name)
        present = {
            bytes(info.endpoint_gid): f"{info.node_namespace.rstrip('/')}/{info.node_name}"
            for info in self._node.get_publishers_info_by_topic(topic)
        }
        if not self._publishers:
            named = {gid for gid, name in present.items() if name == self._client}
            self._publishers = named or set(present)
        elif self._publishers.isdisjoint(present):
            self._core.lose(_who(self._client), now_s)

    def _publish(self, handle: Array, now_s: float) -> None:
        core, update = self._core, InteractiveMarkerUpdate(type=InteractiveMarkerUpdate.UPDATE)
        # A newcomer may have missed an update between its request and our discovery of it.
        listeners = self._updates.get_subscription_count()
        again = self._misplaced or listeners > self._listeners
        self._misplaced, self._listeners = False, listeners

        wanted: dict[str, tuple[object, Array]] = {HANDLE: (core.live, handle)}
        text = "; ".join(filter(None, [core.miss and core.miss.reason, core.notice(now_s)]))
        shown = self._shown.get(NOTE)
        place = core.miss.pose if core.miss else handle if text or not shown else shown.pose
        wanted[NOTE] = (text, bool(core.miss)), place
        for name, (look, pose) in wanted.items():
            shown = self._shown.get(name)
            if shown is None or shown.look != look or (again and name == NOTE):
                if name == HANDLE:
                    message = marker.handle_marker(gripper=bool(core.figures.jaws), live=core.live)
                else:
                    message = marker.note_marker(text, missed=bool(core.miss))
                message.pose = marker.to_message(pose)
                self._shown[name] = _Shown(look, pose, message)
                update.markers.append(message)
            elif again or np.abs(pose - shown.pose).max() > _MOVED:
                shown.pose, shown.message.pose = pose, marker.to_message(pose)
                update.poses.append(
                    InteractiveMarkerPose(
                        header=marker.header(), name=name, pose=shown.message.pose
                    )
                )
        if update.markers or update.poses:
            update.seq_num = self._sequence = self._sequence + 1
            self._updates.publish(update)


def _give_button(_: Any, response: Any) -> Any:
    response.markers = [marker.stop_marker(outer=True)]
    return response


def _who(client_id: str) -> str:
    return f"rviz {client_id}"
