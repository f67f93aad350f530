"""The marker server on the sim, with a client that keeps rviz's rules; and the .rviz file."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
import rclpy.node
import yaml
from rclpy.executors import SingleThreadedExecutor
from visualization_msgs.msg import InteractiveMarkerControl as Control
from visualization_msgs.msg import InteractiveMarkerFeedback as Feedback
from visualization_msgs.msg import InteractiveMarkerUpdate
from visualization_msgs.srv import GetInteractiveMarkers

import so106_teleop
from so106_ik import Kinematics
from so106_ros import topics
from so106_ros.wire.joints import encode_joints
from so106_teleop import protocol

KINEMATICS = Kinematics()
HOME = KINEMATICS.figures.poses["home"]
CONFIG = yaml.safe_load(Path(so106_teleop.__file__).with_name("so106.rviz").read_text())
DISPLAYS = {
    display["Class"].removeprefix("rviz_default_plugins/"): display
    for display in CONFIG["Visualization Manager"]["Displays"]
}


def point(pose):
    return np.array([pose.position.x, pose.position.y, pose.position.z])


def check_pose(message):
    turn = message.pose.orientation
    assert np.isfinite(point(message.pose)).all()
    assert math.hypot(turn.x, turn.y, turn.z, turn.w) == pytest.approx(1.0)
    assert message.header.frame_id == "base_link"
    assert message.header.stamp.sec == message.header.stamp.nanosec == 0


class Rviz:
    """Behaves as rviz's InteractiveMarkers display, but fails where that would reset or give up."""

    def __init__(self, rig, name):
        self.rig, self.markers, self.numbers = rig, None, []
        self.node = rclpy.node.Node(
            name, namespace=rig.node.get_namespace(), context=rig.node.context
        )
        self._queue, self._dragging, self._deferred = [], False, None
        self._executor = SingleThreadedExecutor(context=rig.node.context)
        self._executor.add_node(self.node)
        space = DISPLAYS["InteractiveMarkers"]["Interactive Markers Namespace"]
        self.node.create_subscription(InteractiveMarkerUpdate, f"{space}/update", self._take, 100)
        self._feedback = self.node.create_publisher(Feedback, f"{space}/feedback", 100)
        client = self.node.create_client(GetInteractiveMarkers, f"{space}/get_interactive_markers")
        self.wait(client.service_is_ready, "the marker service")
        self.wait(self._feedback.get_subscription_count, "the server to listen")
        for _ in range(30):  # rviz asks again each second.
            reply = client.call_async(GetInteractiveMarkers.Request())
            self._executor.spin_until_future_complete(reply, timeout_sec=1.0)
            if reply.done():
                break
        self.markers, self.joined_at = {}, reply.result().sequence_number
        self._apply(InteractiveMarkerUpdate(markers=reply.result().markers))
        self.wait(lambda: "tool" in self.markers, "the marker")

    def close(self):
        self._executor.shutdown()
        self.node.destroy_node()

    def wait(self, condition, what):
        def look():
            for _ in range(10):
                self._executor.spin_once(timeout_sec=0)
            while self.markers is not None and self._queue:
                update = self._queue.pop(0)
                if update.seq_num > self.joined_at:
                    self._apply(update)
            return condition()

        return self.rig.wait(look, what)

    @property
    def position(self):
        return point(self.markers["tool"].pose)

    def send(self, event, marker="tool", **fields):
        shown = self.markers.get(marker, self.markers["tool"])
        fields = {"header": shown.header, "pose": shown.pose, **fields}
        client = self.node.get_fully_qualified_name()
        self._feedback.publish(
            Feedback(client_id=client, marker_name=marker, event_type=event, **fields)
        )

    def press(self):
        self._dragging = True
        self.send(Feedback.POSE_UPDATE)
        self.send(Feedback.MOUSE_DOWN)

    def move(self, shift, steps=10):
        position = self.markers["tool"].pose.position
        for at in np.linspace(self.position, self.position + shift, steps + 1)[1:]:
            position.x, position.y, position.z = at.tolist()
            self.send(Feedback.POSE_UPDATE)
            self._executor.spin_once(timeout_sec=0.03)
        return self.position

    def let_go(self):
        self.send(Feedback.POSE_UPDATE)
        self.send(Feedback.MOUSE_UP)
        self.markers["tool"].pose = self._deferred or self.markers["tool"].pose
        self._dragging, self._deferred = False, None

    def choose(self, title, marker="tool"):
        (entry,) = (e for e in self.markers[marker].menu_entries if e.title == title)
        self.send(Feedback.MENU_SELECT, marker, menu_entry_id=entry.id)

    def _take(self, update):
        assert update.type == InteractiveMarkerUpdate.UPDATE
        assert not self.numbers or update.seq_num == self.numbers[-1] + 1
        self.numbers.append(update.seq_num)
        self._queue.append(update)

    def _apply(self, update):
        for marker in update.markers:
            check_pose(marker)
            assert marker.scale > 0
            assert len({control.name for control in marker.controls}) == len(marker.controls) > 0
            assert marker.description.isascii()
            assert not (self._dragging and marker.name == "tool"), "it would jump in the hand"
            self.markers[marker.name] = marker
        for moved in update.poses:
            check_pose(moved)
            if self._dragging and moved.name == "tool":
                self._deferred = moved.pose
            else:
                self.markers[moved.name].pose = moved.pose
        for name in update.erases:
            del self.markers[name]


@pytest.fixture(scope="module")
def rig(start_rig):
    only = ("sim", "controller", "planner", "scene", "teleop")
    with start_rig(only=only, teleop=True, teleop_address="none") as running:
        running.watch(topics.ROUTE_TELEOP)
        running.watch(topics.TELEOP_GRAB)
        yield running


@pytest.fixture(scope="module")
def window(rig):
    """One client for the whole file, so that it sees every update."""
    client = Rviz(rig, "rviz")
    yield client
    client.close()


@pytest.fixture
def rviz(rig, window):
    """The client, with the arm at home and the marker on it."""
    if rig.status().state == "stopped":
        rig.call(topics.RESUME)
    send_joints(rig, HOME)
    home = KINEMATICS.fk(HOME)[:3, 3]
    window.wait(lambda: np.linalg.norm(window.position - home) < 5e-5, "the marker to go home")
    return window


def send_joints(rig, q):
    rig.publish(topics.TARGET_JOINT, encode_joints(None, KINEMATICS.figures.arm_names, q))


def gap(rig, position):
    tool = KINEMATICS.fk(rig.joints(topics.TRUE_JOINT_STATES).position[:6])
    return np.linalg.norm(tool[:3, 3] - position)


def grabbed(rig):
    return rig.status().values["grabbed"]


def test_the_idle_marker_has_six_axes_follows_the_arm_and_is_silent(rig, rviz):
    for mode in (Control.MOVE_AXIS, Control.ROTATE_AXIS):
        turns = [c.orientation for c in rviz.markers["tool"].controls if c.interaction_mode == mode]
        x_axes = [
            (1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w))
            for x, y, z, w in ((turn.x, turn.y, turn.z, turn.w) for turn in turns)
        ]
        assert np.array(x_axes) == pytest.approx(np.eye(3))
    rviz.send(Feedback.POSE_UPDATE)
    q = [0.4, *HOME[1:]]
    send_joints(rig, q)
    rviz.wait(lambda: np.linalg.norm(rviz.position - KINEMATICS.fk(q)[:3, 3]) < 5e-5, "the marker")
    assert not rig.watch(topics.ROUTE_TELEOP)
    assert not rig.watch(topics.TELEOP_GRAB)


def test_a_drag_a_late_joiner_and_a_release(rig, rviz):
    rviz.press()
    rviz.move([0.0, 0.05, 0.0])
    rviz.wait(lambda: grabbed(rig), "the grab")
    late = Rviz(rig, "late")
    refusals = rig.status().values["refusals"]
    send_joints(rig, HOME)
    rviz.wait(lambda: rig.status().values["refusals"] > refusals, "the target to be refused")
    dropped = rviz.move([-0.02, 0.03, 0.05])
    rviz.let_go()
    rviz.wait(lambda: rig.status(protocol.STATUS).state == "idle", "the move to end")
    rviz.wait(lambda: gap(rig, dropped) < 0.002 and not grabbed(rig), "the arm to arrive")
    for client in (rviz, late):
        client.wait(lambda c=client: np.linalg.norm(c.position - dropped) < 2e-4, "the marker")
        assert len(client.numbers) > 1
        assert client.numbers == list(range(client.numbers[0], client.numbers[-1] + 1))
    assert late.joined_at > 0
    late.close()


def test_a_target_out_of_reach_is_marked_in_red(rig, rviz):
    rviz.press()
    dropped = rviz.move([0.5, 0.0, 0.0])

    def marked():
        note = rviz.markers.get("note")
        return note and np.linalg.norm(point(note.pose) - dropped) < 1e-4 and note

    note = rviz.wait(marked, "the note")
    assert "reach" in note.description
    assert note.controls[0].markers[0].color.r > 5 * note.controls[0].markers[0].color.g
    rviz.let_go()
    rviz.wait(lambda: gap(rig, rviz.position) < 0.005 and not grabbed(rig), "the marker's return")
    rviz.choose("Home")
    rviz.wait(lambda: "note" not in rviz.markers, "the note to go")
    rviz.wait(lambda: gap(rig, KINEMATICS.fk(HOME)[:3, 3]) < 0.005, "the arm to go home")


def test_the_menu_works_the_gripper_and_plans(rig, rviz):
    rviz.choose("Open gripper")
    rviz.wait(lambda: rig.joints().position[6] > 0.08, "the gripper to open")
    rviz.choose("Close gripper")
    rviz.choose("[x]Arm follows the marker")
    rviz.wait(lambda: rviz.markers["tool"].menu_entries[-1].title[:3] == "[ ]", "the tick to go")
    rviz.press()
    goal = rviz.move([0.0, -0.08, 0.04], steps=2)
    rviz.let_go()
    rviz.wait(lambda: np.linalg.norm(rviz.position - goal) < 1e-6, "the marker to stay")
    rviz.choose("Plan to here")
    rviz.wait(lambda: gap(rig, goal) < 0.002, "the arm to arrive")
    assert rig.status().values["owner"] == "planner"
    rviz.wait(lambda: rig.joints().position[6] < 0.003, "the gripper to close")
    rviz.choose("[ ]Arm follows the marker")
    rviz.wait(lambda: rviz.markers["tool"].menu_entries[-1].title[:3] == "[x]", "the tick")


def test_while_stopped_a_drag_moves_nothing_and_the_marker_comes_back(rig, rviz):
    start = rviz.position
    rviz.choose("Stop")
    rviz.wait(lambda: rig.status().state == "stopped", "the stop")
    rviz.wait(lambda: "note" in rviz.markers, "the note")
    rviz.press()
    rviz.move([0.0, 0.05, 0.0], steps=2)
    rviz.let_go()
    rviz.wait(lambda: np.linalg.norm(rviz.position - start) < 1e-4, "the marker's return")
    rviz.choose("Resume")
    rviz.wait(lambda: rig.status().state == "holding", "the resume")
    assert rig.joints(topics.REFERENCE).position[:6] == pytest.approx(HOME, abs=1e-3)


def test_bad_feedback_is_refused_and_still_releases(rig, rviz):
    before = rig.status(protocol.STATUS).values["refusals"]
    tool = rviz.markers["tool"]
    nan, elsewhere = copy.deepcopy(tool.pose), copy.deepcopy(tool.header)
    nan.position.x, elsewhere.frame_id = math.nan, "map"
    rviz.send(Feedback.MOUSE_DOWN)
    rviz.wait(lambda: grabbed(rig), "the grab")
    rviz.send(Feedback.POSE_UPDATE, pose=nan)
    rviz.send(Feedback.POSE_UPDATE, header=elsewhere)
    rviz.send(Feedback.POSE_UPDATE, "other")
    rviz.send(Feedback.MENU_SELECT, menu_entry_id=99)
    rviz.send(Feedback.MOUSE_UP, pose=nan)
    rviz.wait(lambda: rig.status(protocol.STATUS).values["refusals"] == before + 5, "refusals")
    rviz.wait(lambda: not grabbed(rig), "the release")
    assert rig.joints(topics.REFERENCE).position[:6] == pytest.approx(HOME, abs=1e-3)


def test_an_rviz_that_goes_in_mid_drag_releases_the_arm(rig, rviz):
    other = Rviz(rig, "doomed")
    other.press()
    other.move([0.0, 0.02, 0.0], steps=2)
    other.wait(lambda: grabbed(rig), "the grab")
    other.close()
    rviz.wait(lambda: not grabbed(rig), "the release")
    rviz.wait(lambda: "gone" in getattr(rviz.markers.get("note"), "description", ""), "the note")


def test_a_server_that_dies_in_mid_drag_releases_the_arm(rig, rviz):
    rviz.press()
    rviz.wait(lambda: grabbed(rig), "the grab")
    assert rig.log("teleop").count("Traceback") == 0
    rig.kill("teleop")
    rig.wait(lambda: not grabbed(rig), "the release")


def test_the_rviz_file_listens_to_our_topics_as_they_are_published():
    manager = CONFIG["Visualization Manager"]
    assert manager["Global Options"]["Fixed Frame"] == "base_link"
    assert manager["Tools"][0]["Class"] == "rviz_default_plugins/Interact"
    assert all(display["Enabled"] for display in DISPLAYS.values())
    for block, name in (
        (DISPLAYS["MarkerArray"]["Topic"], topics.SCENE.name),
        (DISPLAYS["Path"]["Topic"], topics.PLANNER_PATH.name),
        (DISPLAYS["RobotModel"]["Description Topic"], "robot_description"),
    ):
        assert (block["Value"], block["Durability Policy"]) == (name, "Transient Local")
