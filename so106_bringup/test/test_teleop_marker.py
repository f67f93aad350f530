"""The marker server on the sim, with a client that keeps rviz's rules; and the .rviz file."""

import copy
import math
from contextlib import closing

import numpy as np
import pytest
from visualization_msgs.msg import InteractiveMarkerControl as Control
from visualization_msgs.msg import InteractiveMarkerFeedback as Feedback

from rviz_client import CONFIG, DISPLAYS, Rviz, point
from so106_ik import Kinematics
from so106_ros import clock, topics
from so106_ros.wire.joints import encode_joints
from so106_teleop import protocol

KINEMATICS = Kinematics()
HOME = KINEMATICS.figures.poses["home"]


@pytest.fixture(scope="module")
def rig(start_rig):
    only = ("sim", "controller", "planner", "scene", "teleop")
    with start_rig(only=only, teleop=True, teleop_address="none") as running:
        running.watch(topics.ROUTE_TELEOP)
        running.watch(topics.TELEOP_GRAB)
        running.watch(topics.TELEOP_POSE)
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
    window.fps = 30
    if rig.status().state == "stopped":
        rig.call(topics.RESUME)
    window.wait(lambda: not grabbed(rig), "the release")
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


def note(rviz):
    return " ".join(rviz.markers["note"].description.split())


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

    rviz.wait(lambda: np.linalg.norm(point(rviz.markers["note"].pose) - dropped) < 1e-4, "a ball")
    rviz.wait(lambda: "reach" in note(rviz), "the note")
    (ball,) = rviz.markers["note"].controls[0].markers
    assert ball.color.r > 5 * ball.color.g
    rviz.let_go()
    rviz.wait(lambda: gap(rig, rviz.position) < 0.005 and not grabbed(rig), "the marker's return")
    click = rviz.open_menu("note")
    rviz.choose("Home")
    rviz.wait(lambda: not rviz.markers["note"].controls[0].markers, "the ball to go")
    rviz.wait(lambda: gap(rig, KINEMATICS.fk(HOME)[:3, 3]) < 0.005, "the arm to go home")
    click("Stop")  # In the menu of a ball that has gone.
    rviz.wait(lambda: rig.status().state == "stopped", "the stop")


@pytest.mark.parametrize("fps", [10, 30])
def test_beside_a_policy_the_handle_keeps_up_and_the_stop_button_stands_still(rig, rviz, fps):
    rviz.fps, rviz.backlog, first, began_s = fps, 0, len(rviz.numbers), clock.now()

    def policy():
        send_joints(rig, [0.4 * math.sin(2 * (clock.now() - began_s)), *HOME[1:]])

    with closing(Rviz(rig, f"button_{fps}", "Stop button", fps)) as button:
        rviz.wait(lambda: policy() or len(rviz.numbers) > first + 8, "the handle to move")
        assert rviz.backlog <= 1
        button.press("stop")
        rviz.wait(lambda: policy() or rig.status().state == "stopped", "the stop")
        button.choose("Resume", "stop")
        button.wait(lambda: rig.status().state != "stopped", "the resume")
        assert button.numbers == []


def test_a_handle_that_is_drawn_late_moves_the_arm_only_as_far_as_it_is_dragged(rig, rviz):
    q = [0.25, *HOME[1:]]
    tool, asked = KINEMATICS.fk(q)[:3, 3], rig.watch(topics.TELEOP_POSE)
    send_joints(rig, q)
    rig.wait(lambda: gap(rig, tool) < 0.002, "the arm to arrive, while rviz draws nothing")
    assert np.linalg.norm(rviz.position - tool) > 0.06
    asked.clear()
    rviz.press()
    rviz.wait(lambda: grabbed(rig), "the grab")
    rviz.run(5)
    assert not asked
    rviz.move([0.0, 0.0, 0.02], steps=2)
    rviz.let_go()
    rviz.wait(lambda: gap(rig, tool + np.array([0, 0, 0.02])) < 0.002, "the arm to rise")


def test_a_handle_that_repeats_its_pose_counts_as_still(rig, rviz):
    rviz.press()
    rviz.move([0.0, 0.01, 0.0], steps=2)
    with closing(Rviz(rig, "second", fps=10)) as second:

        def taken_over():
            second.press()
            rviz.run(3)
            second.let_go()
            rviz.run(3)
            return not grabbed(rig)

        rviz.wait(lambda: grabbed(rig), "the grab")
        rviz.wait(taken_over, "the second window to get the handle, and let it go")
    rviz.let_go()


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
    rviz.wait(lambda: "press Resume" in note(rviz), "the note")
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
    rviz.wait(lambda: "gone" in note(rviz), "the note")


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
        (DISPLAYS["Obstacles"]["Topic"], topics.SCENE.name),
        (DISPLAYS["Loose objects"]["Topic"], topics.SIM_OBJECTS.name),
        (DISPLAYS["Plan"]["Topic"], topics.PLANNER_PATH.name),
        (DISPLAYS["Arm"]["Description Topic"], "robot_description"),
    ):
        assert (block["Value"], block["Durability Policy"]) == (name, "Transient Local")
