"""The `Arm` client and the examples, against one running sim."""

import math
import runpy
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from so106_core.errors import Refusal, So106Error
from so106_description.figures import load_figures
from so106_ros import clock, topics
from so106_ros.client import Arm, MotionFailed
from so106_ros.client.motion import Goal
from so106_ros.wire.joints import encode_joints

EXAMPLES = Path(__file__).parents[2] / "examples"
HOME = load_figures().poses["home"]
PAN = np.eye(6)[0]


@pytest.fixture(scope="module")
def rig(start_rig):
    with start_rig(scene="cube") as running:
        yield running


@pytest.fixture(scope="module")
def client(rig):
    with Arm(rig.options.namespace, timeout_s=60) as connected:
        yield connected


@pytest.fixture
def arm(client):
    client.resume()
    client.configure(mode="position", speed_scale=1)
    client.home()
    return client


@pytest.fixture
def run_example(rig, monkeypatch, capsys):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name, rig.options.namespace])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def slow_pan(arm):
    """Start a chunk that would take a minute."""
    return arm.send_chunk(np.linspace(HOME, HOME + 2 * PAN, 600), 10)


def test_pick_and_place_example(run_example, arm):
    words = run_example("pick_and_place.py").split()
    assert float(words[2]) == pytest.approx(30, abs=2)
    assert words[-1] == "Placed"


def test_first_move_example(run_example, arm):
    height_m = arm.state.pose[2, 3]
    run_example("first_move.py")
    assert arm.state.pose[2, 3] == pytest.approx(height_m + 0.05, abs=0.006)


def test_policy_example(run_example, rig, arm):
    rig.watch(topics.JOINT_STATES)
    start_s = clock.now()
    assert "steps were used" in run_example("policy_node.py")
    pans = [state.position[0] for state in rig.joint_history(topics.JOINT_STATES, start_s)]
    assert max(pans) == pytest.approx(0.6, abs=0.05)
    np.testing.assert_allclose(arm.state.reference[:6], HOME, atol=0.02)


def test_a_blocking_move_returns_when_the_arm_is_there(arm):
    arm.move_joints({"wrist_roll": 0.2})
    np.testing.assert_allclose(arm.state.position[:6], HOME + 0.2 * np.eye(6)[5], atol=0.02)
    assert not arm.grip(0.01).grasped
    assert arm.state.position[6] == pytest.approx(0.01, abs=0.002)


def test_a_move_that_cannot_be_made_raises_the_reason(arm):
    far = arm.state.pose
    far[0, 3] += 1.0
    with pytest.raises(MotionFailed, match=r"blocked: .*reach"):
        arm.move_to(far)
    with pytest.raises(MotionFailed, match="unreachable: "):
        arm.move_to(far, straight=True)


def test_a_straight_move_never_takes_a_detour(rig, arm):
    arm.move_joints({"wrist_roll": 2.9})
    pose = arm.state.pose
    pose[:3, :3] = pose[:3, :3] @ Rotation.from_euler("z", 0.6).as_matrix()  # Past the limit, π.
    with pytest.raises(MotionFailed, match="straight line is cut"):
        arm.move_to(pose, straight=True)
    rig.wait(lambda: arm.status().state == "holding", "the brake")
    assert arm.state.reference[5] > 0.0  # The detour ends at −2.8.


def test_wiping_example(run_example, rig):
    """It follows a test that leaves the arm far from home, as a reset is the quickest way back."""
    rig.call(topics.SIM_RESET)
    assert 2.0 < float(run_example("wipe_table.py").split()[-2]) < 7.0


def test_mistakes_raise_at_the_call_and_move_nothing(arm):
    for mistake, cause in (
        (lambda: arm.stream_joints([45.0] * 6), "degrees"),
        (lambda: arm.move_joints({"gripper": 0.01}), r"grip\(\)"),
        (lambda: arm.grip(50.0), "metres"),
        (lambda: arm.grip(0.0, force_n=-1), "positive"),
        (lambda: arm.send_chunk([HOME], 10, start_s=arm.now_s() - 5), "was due"),
        (lambda: arm.send_chunk([HOME], 10, start_s=12.5), "state.time_s"),
        (lambda: arm.stream_twist([0.0] * 6, frame="world"), "unknown frame"),
        (lambda: arm.configure(speed_scale=-5), "speed_scale"),
        (lambda: arm.configure(speed=0.5), "speed"),
    ):
        with pytest.raises(Refusal, match=cause):
            mistake()
    np.testing.assert_allclose(arm.state.reference[:6], HOME, atol=0.002)


def test_a_chunk_reports_its_progress_until_another_replaces_it(rig, arm):
    first = slow_pan(arm)
    rig.wait(lambda: first.consumed >= 2, "two steps")
    second = arm.send_chunk([HOME, HOME], times_s=[0.3, 0.6])
    second.wait(math.inf)
    assert (second.state, second.consumed) == ("done", 2)
    assert (first.state, first.reason) == ("failed", "another command took over")
    assert 2 <= first.consumed < first.steps == 600


def test_a_move_fails_when_someone_else_takes_the_arm_and_leaves_it_to_them(rig, arm):
    arm.configure(speed_scale=0.2)
    motion = arm.move_joints(HOME + 2 * PAN, wait=False)
    rig.wait(lambda: motion.state == "running", "the planner to take the goal")
    rig.publish(topics.TARGET_JOINT, encode_joints(None, ["shoulder_pan"], [-0.05]))
    with pytest.raises(MotionFailed, match="took over"):
        motion.wait()
    rig.wait(lambda: abs(arm.state.reference[0] + 0.05) < 1e-3, "the other's target")


def test_park_is_not_done_when_the_planner_reaches_someone_elses_goal(rig, arm, monkeypatch):
    monkeypatch.setattr(Goal, "SETTLE_S", 0.1)
    motion = arm.park(wait=False)
    rig.publish(topics.GOAL_JOINT, encode_joints(None, load_figures().arm_names, HOME))
    with pytest.raises(MotionFailed):
        motion.wait()


def test_a_stop_from_another_thread_ends_a_wait_and_refuses_motion_until_resume(arm):
    motion = slow_pan(arm)
    stopper = threading.Timer(0.1, arm.stop)
    stopper.start()
    with pytest.raises(MotionFailed, match="stopped"):
        motion.wait()
    stopper.join()
    with pytest.raises(Refusal, match="resume"):
        arm.home()
    arm.resume()
    arm.send_chunk([HOME], times_s=[0.5]).wait()  # Not taken for one from before the stop.


def test_a_time_out_or_an_exception_brakes_the_arm(rig, arm):
    with pytest.raises(MotionFailed, match=r"within 0\.2 s"):
        slow_pan(arm).wait(0.2)
    rig.wait(lambda: arm.status().state == "holding", "the brake")
    with pytest.raises(KeyboardInterrupt), Arm(rig.options.namespace, timeout_s=60) as other:
        motion = slow_pan(other)
        rig.wait(lambda: motion.consumed and arm.status().state == "moving", "the chunk")
        with pytest.raises(So106Error):  # It is too late, so the first chunk runs on.
            other.send_chunk([HOME] * 2, times_s=[0.0, 0.01], start_s=other.now_s() - 0.03).wait()
        raise KeyboardInterrupt
    rig.wait(lambda: arm.status().state == "holding", "the brake")
    assert arm.state.reference[0] < 1.0
    with pytest.raises(So106Error, match="closed"):
        other.home()


@pytest.mark.parametrize("how", ["cancel", "hold", "Ctrl+C in park", "unstamped"])
def test_a_later_hold_beats_a_goal_that_a_paused_node_takes_after_it(rig, arm, how):
    node = "ik" if how == "hold" else "planner"
    before = set(arm.status(node).results)
    rig.freeze(node)
    thaw = threading.Timer(0.3, rig.thaw, [node])
    thaw.start()
    if how == "cancel":
        arm.move_joints(HOME + PAN, wait=False).cancel()
    elif how == "hold":
        arm.stream_pose(shift(0.2) @ arm.state.pose)
        arm.hold()
    elif how == "unstamped":
        rig.publish(topics.GOAL_JOINT, encode_joints(None, ["shoulder_pan"], [1.0]))
        rig.publish(topics.TARGET_JOINT, encode_joints(None, ["shoulder_pan"], HOME[:1]))
    else:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            arm.park()
    thaw.join()

    def ended():
        return [r for r in set(arm.status(node).results) - before if r.state != "accepted"]

    (result,) = rig.wait(ended, "the late goal's result")
    assert result.state in ("refused", "replaced")
    rig.wait(lambda: arm.status().state == "holding", "the brake")
    np.testing.assert_allclose(arm.state.reference[:6], HOME, atol=0.005)


def test_a_cancel_leaves_a_later_command_to_run(arm):
    first, second = slow_pan(arm), arm.move_joints(HOME - 0.1 * PAN, wait=False)
    first.cancel()
    second.wait()


def test_a_refused_stream_is_logged(rig, arm, caplog):
    rig.wait(lambda: arm.stream_wrench(np.zeros(6)) or "impedance mode" in caplog.text, "a warning")


def test_a_chunk_can_be_braked_after_a_refused_one_and_beside_one_for_the_gripper(rig, arm):
    resumed_s = arm.now_s()
    arm.stop()
    arm.resume()
    motion = slow_pan(arm)
    with pytest.raises(MotionFailed, match="before the last resume"):
        arm.send_chunk([HOME], times_s=[5.0], start_s=resumed_s - 0.1).wait()
    jaws = arm.send_chunk({"gripper": [0.08]}, times_s=[60.0])
    rig.wait(lambda: jaws.state == "running", "the gripper's chunk")
    assert motion.state == "running"
    motion.cancel()
    rig.wait(lambda: arm.status().state == "holding", "the brake")
    rig.wait(lambda: arm.status().values["gripper"] == "holding", "the jaws to rest")


@pytest.mark.parametrize(
    ("method", "command"),
    [
        ("stream_joints", lambda state: state.reference[:6] - 0.03 * PAN),
        ("stream_velocities", lambda state: -0.3 * PAN),
        ("stream_residual", lambda state: -0.05 * PAN),
        ("stream_twist", lambda state: [0, 0.08, 0, 0, 0, 0]),
        ("stream_pose", lambda state: shift(0.03) @ state.pose),
        ("stream_delta", lambda state: shift(0.001)),
    ],
)
def test_each_stream_moves_the_tool_to_the_left(rig, arm, method, command):
    def moved():
        getattr(arm, method)(command(arm.state))
        return arm.state.reference[0] < -0.02

    assert rig.wait(moved, method)


def shift(left_m):
    step = np.eye(4)
    step[1, 3] = left_m
    return step


def test_two_sims_in_two_namespaces_obey_only_their_own_targets(start_rig, rig, arm):
    with (
        start_rig(only=("sim", "controller")) as second,
        Arm(second.options.namespace, timeout_s=60) as other,
    ):
        arm.resume()  # On two cores, starting the second can stall the first into a fault.
        other.send_chunk([0.3 * PAN], times_s=[0.6]).wait()
        np.testing.assert_allclose(rig.joints().position[:6], HOME, atol=0.02)
        other.stop()
        arm.move_joints(HOME - 0.3 * PAN)
        rig.wait(lambda: arm.status().state == "holding", "the first arm to rest")
        assert other.status().state == "stopped"
        assert rig.joints().position[0] == pytest.approx(-0.3, abs=0.02)
        np.testing.assert_allclose(second.joints().position[:6], 0.3 * PAN, atol=0.03)

        with pytest.raises(So106Error, match="no arm"):
            Arm("nobody", timeout_s=0.2)
        second.kill("controller")
        with pytest.raises(So106Error, match="silent"):
            rig.wait(lambda: not other.state, "the client to miss the controller")


def test_any_nodes_parameters_are_read_and_set_all_or_none(arm):
    with pytest.raises(Refusal, match=r"from 0\.01 to 1"):
        arm.configure(detour=False, speed_scale=7)
    assert arm.parameter("ik.detour") is True
    arm.configure(**{"planner.horizon_s": 1, "speed_scale": 0.5})
    assert (arm.parameter("horizon_s"), arm.parameter("controller.speed_scale")) == (1.0, 0.5)
    arm.configure(horizon_s=0.8)
    with pytest.raises(Refusal, match=r"planner\.seed is not live"):
        arm.configure(seed=1)
