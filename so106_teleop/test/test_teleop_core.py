"""Teleoperation's core on the whole stack, in simulated time."""

import re
import subprocess
import sys

import numpy as np
import pytest

from so106_core.errors import Refusal
from so106_core.interface.commands import Chunk, Owner
from so106_core.interface.view import check_free, check_running
from so106_core.scene import Obstacle
from so106_description.scene_file import load_scene
from so106_ik import Kinematics
from so106_teleop import core as rules
from so106_teleop.core import NOTICE_S
from so106_teleop.orders import Call
from so106_teleop.sliders import JOG_SPEED_RAD_S
from teleop_desk import HOME, KINEMATICS, Desk, moved


@pytest.fixture
def desk():
    return Desk()


def test_the_core_imports_no_ros():
    code = "import sys, so106_teleop.core; print({'rclpy', 'so106_ros'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_an_idle_handle_is_silent_and_follows_a_policy(desk):
    desk.stack.run(0.7, desk.policy)
    desk.core.drag("a", np.eye(4), desk.now)  # Without a grab.
    desk.stack.run(2.0)
    assert desk.sent == []
    assert abs(desk.stack.view().position[0]) > 0.3
    assert desk.core.handle == pytest.approx(desk.commanded(), abs=1e-9)


def test_a_grab_takes_the_arm_from_a_policy_and_gives_it_back_with_no_step(desk):
    stack, references, owners = desk.stack, [], set()

    def each():
        desk.policy()
        references.append(stack.view().position[:6].copy())

    stack.run(1.5, each)  # The base is at full swing.
    target = moved(desk.core.handle, [0, 0, 0.03])
    desk.core.grab("a", desk.now, desk.core.handle)
    desk.core.drag("a", target, desk.now)
    stack.run(0.05, each)
    stack.controller.configure(desk.now, mode="impedance")
    stack.controller.configure(desk.now, mode="position")
    stack.run(0.1, each)
    desk.core.drag("a", target, desk.now)
    stack.run(3.0, lambda: (each(), owners.add(stack.view().owner)))
    assert owners == {Owner.TELEOP}
    # The arm had moved on from where the handle was drawn, and a grab does not take it back.
    assert desk.gap(desk.core.handle) < 0.002
    assert desk.core.handle[2, 3] == pytest.approx(target[2, 3], abs=1e-3)

    desk.core.release("a", desk.now)
    stack.run(0.1, each)
    assert stack.view().owner is Owner.DIRECT
    stack.run(0.5, each)
    assert desk.core.status().state == "idle"
    assert np.abs(np.diff(references, axis=0)).max() < 2.0 * 1e-3 * 1.01
    assert np.abs(np.diff(references, 2, axis=0)).max() < 10.0 * 1e-6 * 1.05


def test_the_arm_ends_at_the_handle_even_after_a_flick(desk):
    target = moved(desk.core.handle, [-0.03, 0.1, 0.05])
    desk.core.grab("a", desk.now)
    desk.core.drag("a", target, desk.now)
    desk.core.release("a", desk.now)
    desk.stack.run(0.15)
    assert not desk.stack.view().grabbed
    assert desk.core.handle == pytest.approx(target)
    desk.stack.run(3.0)
    assert desk.gap(target) < 0.002
    desk.sent.clear()
    desk.stack.run(1.0)
    assert desk.sent == []


def test_the_arm_does_not_overshoot_a_hand_that_stops_dead(desk):
    target, ys = desk.pull([0, 0.12, 0], 0.4), []
    desk.stack.run(1.0, lambda: ys.append(desk.commanded()[1, 3]))
    assert max(ys) == pytest.approx(target[1, 3], abs=5e-4)


def test_a_target_out_of_reach_is_shown_until_the_next_move(desk):
    target = desk.pull([0.6, 0, 0])
    desk.stack.run(2.0)
    assert desk.core.handle == pytest.approx(target)
    assert "out of reach" in desk.core.miss.reason
    desk.core.release("a", desk.now)
    desk.stack.run(1.0)
    assert desk.core.status().state == "unreachable"
    assert desk.core.miss.pose == pytest.approx(target)
    assert desk.core.handle == pytest.approx(desk.commanded())
    desk.stack.send_joints(HOME)
    desk.stack.run(0.1)
    assert desk.core.miss is None


def test_plan_to_here_goes_round_what_blocked_the_drag():
    x, y, _ = KINEMATICS.fk(HOME)[:3, 3]
    desk = Desk((Obstacle("fence", "box", (0.1, 0.01, 0.16), (x, y + 0.13, 0.08)),))
    desk.stack.planner.warm_up()
    target = desk.pull([-0.04, 0.27, 0], 1.0)
    desk.core.release("a", desk.now)
    desk.stack.run(2.0)
    assert "fence" in desk.core.miss.reason
    assert "planner/" not in desk.core.miss.reason
    desk.core.plan_to(desk.now, desk.core.handle)
    assert desk.stack.run_until(lambda: desk.gap(target) < 0.002, 15.0)
    assert desk.core.miss is None


def test_with_following_off_the_handle_only_marks_a_goal(desk):
    with pytest.raises(Refusal, match="already there"):
        desk.core.plan_to(desk.now)
    desk.core.set_live(False)
    desk.pull([1.0, 0, 0], 0.1)
    assert desk.core.miss.reason == "out of reach"
    target = desk.pull([-1.0, 0.08, 0.03], 0.1)
    desk.core.release("a", desk.now)
    desk.stack.run(3.0)
    assert (desk.sent, desk.core.miss) == ([], None)
    assert desk.core.handle == pytest.approx(target)
    desk.stack.planner.warm_up()
    desk.core.plan_to(desk.now)
    assert desk.stack.run_until(lambda: desk.gap(target) < 0.002, 10.0)


def test_a_lost_front_end_brakes_and_releases(desk):
    target = desk.pull([0, 0.25, 0], 0.1)
    desk.core.lose("b", desk.now)
    assert desk.core.holder == "a"
    desk.core.lose("a", desk.now)
    desk.stack.run(0.03)
    assert not desk.stack.view().grabbed
    desk.stack.run(1.5)
    assert not desk.stack.view().velocity.any()
    assert desk.gap(target) > 0.1


def test_a_still_hand_keeps_the_arm_until_it_counts_as_abandoned(desk, monkeypatch):
    monkeypatch.setattr(rules, "ABANDONED_AFTER_S", 4.0)
    pose = desk.pull([0, 0.02, 0], 0.1)
    for _ in range(38):
        desk.core.drag("a", pose.astype(np.float32), desk.now)  # As rviz does at each frame.
        desk.stack.run(0.1)
        assert desk.stack.view().grabbed
    desk.stack.run(0.3)
    assert not desk.stack.view().grabbed
    assert "has not moved" in desk.core.notice(desk.now)


def test_a_second_person_waits_for_the_handle_to_rest(desk):
    desk.pull([0, 0.02, 0], 0.1)
    with pytest.raises(Refusal, match="someone else"):
        desk.core.grab("b", desk.now)
    desk.core.release("b", desk.now)
    desk.stack.run(1.0)
    assert desk.core.holder == "a"
    target = desk.pull([0, 0, 0.03], who="b")
    desk.core.drag("a", moved(target, [0, 0.1, 0]), desk.now)
    desk.stack.run(2.0)
    assert desk.gap(target) < 0.002


@pytest.mark.parametrize("cause", ["button", "service", "unseen stop", "freedrive", "pause"])
def test_a_drag_that_was_cut_short_stays_dead(desk, cause):
    stack, controller = desk.stack, desk.stack.controller
    target = desk.pull([0, 0.01, 0], 0.5)
    stack.run(1.0)
    desk.frozen = cause in ("unseen stop", "pause")
    if cause == "button":
        desk.core.stop()
    elif cause == "freedrive":
        controller.configure(desk.now, mode="freedrive")
    elif cause != "pause":
        controller.stop(desk.now)
    stack.run(2.5 if cause == "pause" else 0.1)
    if cause in ("button", "service", "freedrive"):
        with pytest.raises(Refusal, match=r"stopped|freedrive"):
            desk.core.grab("b", desk.now)
    if cause == "freedrive":
        controller.configure(desk.now, mode="position")
    elif cause != "pause":
        controller.resume(desk.now)
    desk.frozen = False
    desk.core.drag("a", moved(target, [0, 0.1, 0]), desk.now)
    stack.run(1.0)
    assert not stack.view().grabbed
    assert desk.gap(target) < 0.005


def test_of_what_was_clicked_during_a_freeze_only_a_stop_counts(desk):
    core, woke_s = desk.core, desk.now + 5.0

    def click_all(now_s):
        core.resume()
        core.jog("gripper", 0.0, now_s)
        core.home(now_s)
        core.observe(now_s, desk.stack.view())
        return core.take_orders(now_s)

    core.stop()
    assert click_all(woke_s) == [Call("stop")]
    assert click_all(woke_s + 0.1) == []  # The page's threads wake too, and bring their backlog.
    assert "stood still" in core.notice(woke_s + 0.1)
    assert not any(click_all(woke_s + later_s) for later_s in (1.5, 3.0, 4.5))  # DDS resends late.
    assert len(click_all(woke_s + 5.1)) == 3


def test_a_silent_controller_ends_the_drag(desk):
    desk.pull([0, 0.01, 0], 0.1)
    desk.core.observe(desk.now, None)
    assert (desk.core.holder, desk.core.heartbeat(desk.now)) == ("", False)
    with pytest.raises(Refusal, match="not publishing"):
        desk.core.grab("a", desk.now)
    desk.core.stop()
    assert desk.core.take_orders(desk.now) == [Call("stop")]


def test_a_move_waits_for_the_release_and_a_stop_cancels_it(desk):
    desk.pull([0, 0.01, 0], 0.1)
    with pytest.raises(Refusal, match="release the handle"):
        desk.core.home(desk.now)
    desk.core.release("a", desk.now)
    desk.core.home(desk.now)
    desk.sent.clear()
    desk.stack.run(0.1)
    assert [thing for thing in desk.sent if not isinstance(thing, Chunk)] == [False, Call("home")]
    desk.core.home(desk.now)
    desk.core.jog("gripper", 0.0, desk.now)
    desk.core.stop()
    assert desk.core.take_orders(desk.now) == [Call("stop")]


def test_a_slider_moves_one_joint_slowly(desk):
    speeds = []
    for position in (0.02, 0.2, 1.2):  # A slider that is dragged.
        desk.core.jog("shoulder_pan", position, desk.now)
        desk.stack.run(0.2, lambda: speeds.append(desk.stack.view().velocity[0]))
    desk.core.jog("gripper", 0.05, desk.now)
    desk.stack.run(3.0, lambda: speeds.append(desk.stack.view().velocity[0]))
    assert desk.stack.view().position == pytest.approx([1.2, *HOME[1:], 0.05], abs=1e-3)
    assert max(speeds) < 1.6 * JOG_SPEED_RAD_S


@pytest.mark.parametrize("how", ["drag", "slider"])
def test_a_move_whose_chunks_are_lost_says_that_it_ended_short(desk, how):
    desk.stack.route = lambda _: None
    if how == "drag":
        desk.pull([0, 0.05, 0], 0.1)
        desk.core.release("a", desk.now)
    else:
        desk.core.jog("shoulder_pan", 0.2, desk.now)
    desk.stack.run(NOTICE_S + 3.0)  # The reason stands until the next move.
    said = desk.core.notice(desk.now)
    assert re.search("(50 mm|11°) short: .*(late|lost)", said), said
    desk.stack.run(0.2, desk.policy)
    assert desk.core.notice(desk.now) == ""


def test_a_miss_leaves_no_word_behind_once_a_policy_has_the_arm(desk):
    desk.pull([0.3, 0, 0], 0.2)
    desk.core.release("a", desk.now)
    desk.stack.run(2.0)
    assert desk.core.miss
    desk.stack.send_joints(desk.stack.view().position[:6])
    desk.stack.run(0.2)
    assert (desk.core.miss, desk.core.notice(desk.now)) == (None, "")


def test_late_word_of_our_own_grab_is_not_taken_for_a_leader(desk):
    desk.pull([0, 0.01, 0], 0.1)
    late = desk.stack.view()
    desk.core.release("a", desk.now)
    desk.stack.run(1.0)
    desk.core.observe(desk.now, late)
    desk.core.grab("a", desk.now)
    assert late.grabbed and desk.core.holder == "a"


def test_home_works_in_the_wall_example():
    scene = load_scene("wall")
    desk = Desk(scene.fixed, scene.start)
    desk.core.home(desk.now)
    assert desk.stack.run_until(lambda: desk.gap(KINEMATICS.fk(HOME)) < 0.002, 10.0)


@pytest.mark.parametrize(
    "refused",
    [
        lambda: check_running("stopped", ""),
        lambda: check_running("fault", "shoulder_lift is blocked"),
        lambda: check_free(Owner.DIRECT, "position", grabbed=True),
    ],
)
def test_what_a_button_can_mend_names_no_command_or_service(desk, refused):
    with pytest.raises(Refusal) as refusal:
        refused()
    desk.core.notify(str(refusal.value), desk.now)
    assert re.search("press Resume$|let go of the handle$", desk.core.notice(desk.now))


def test_bad_input_is_refused_and_changes_nothing(desk):
    target = desk.pull([0, 0.01, 0], 0.1)
    for pose in (np.full((4, 4), np.nan), np.zeros((4, 4)), [1, 2, 3]):
        with pytest.raises(Refusal):
            desk.core.drag("a", pose, desk.now)
    desk.core.release("a", desk.now)
    for name, position in (("elbow_flex", 45.0), ("elbow_flex", np.nan), ("knee", 0.0)):
        with pytest.raises(Refusal):
            desk.core.jog(name, position, desk.now)
    desk.stack.run(2.0)
    assert desk.gap(target) < 0.002


def test_the_other_folds_reach_the_handle_and_are_not_the_arms_own():
    start = (0.6, -0.5, -0.9, 0.8, -0.7, -0.9)
    desk = Desk(start=start)
    folds = desk.core.other_folds()
    # Of the four answers, one is the arm's own, and one is too near it to be told apart.
    assert (len(KINEMATICS.solve_all(desk.core.handle)), len(folds)) == (4, 2)
    for q in folds:
        assert KINEMATICS.fk(q) == pytest.approx(desk.core.handle, abs=1e-6)
        assert KINEMATICS.fold(q) != KINEMATICS.fold(start)


def test_five_joints_follow_the_handles_position_and_the_status_says_what_is_given_up():
    figures = Kinematics(robot="so101").figures
    desk = Desk(start=figures.poses["home"], figures=figures)
    target = desk.pull([-0.02, 0.1, 0.0])
    desk.stack.run(0.15)
    assert "give up" in desk.core.status().values["reason"]
    desk.core.let_go()
    desk.stack.run(1.0)
    assert desk.gap(target) < 0.01 and desk.core.miss is None and desk.core.status().state == "idle"
