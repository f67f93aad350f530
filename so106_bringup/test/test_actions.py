"""The actions, driven by rclpy's stock client. Skipped where control_msgs is not installed."""

import threading

import numpy as np
import pytest
import rclpy
from action_msgs.msg import GoalStatus
from rclpy.action import ActionClient
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from trajectory_msgs.msg import JointTrajectoryPoint

from so106_core.interface.tickets import FREEZE_S
from so106_description.figures import load_figures
from so106_ros import Arm

action = pytest.importorskip("control_msgs.action")
JointTolerance = pytest.importorskip("control_msgs.msg").JointTolerance

NAMES, HOME = load_figures().arm_names, load_figures().poses["home"]
PAN = np.eye(6)[0]
FOLLOW = "follow_joint_trajectory"
SUCCEEDED, CANCELED, ABORTED = (
    GoalStatus.STATUS_SUCCEEDED,
    GoalStatus.STATUS_CANCELED,
    GoalStatus.STATUS_ABORTED,
)


class Caller:
    def __init__(self, namespace, context):
        self.node = rclpy.create_node("caller", namespace=namespace, context=context)
        self.executor = SingleThreadedExecutor(context=context)
        self.executor.add_node(self.node)
        self.feedback = []
        kinds = {
            FOLLOW: action.FollowJointTrajectory,
            "gripper_cmd": action.GripperCommand,
            "parallel_gripper_cmd": action.ParallelGripperCommand,
        }
        self.clients = {n: ActionClient(self.node, k, f"controller/{n}") for n, k in kinds.items()}
        assert all(client.wait_for_server(60) for client in self.clients.values())

    def finish(self, future):
        self.executor.spin_until_future_complete(future, timeout_sec=30)
        assert future.done()
        return future.result()

    def send(self, name, goal):
        self.feedback = kept = []
        return self.finish(
            self.clients[name].send_goal_async(goal, lambda m: kept.append(m.feedback))
        )

    def result(self, handle):
        assert handle.accepted
        reply = self.finish(handle.get_result_async())
        return reply.status, reply.result

    def run(self, name, goal):
        return self.result(self.send(name, goal))


@pytest.fixture(scope="module")
def stack(start_rig):
    context = rclpy.Context()
    context.init(args=[])
    with start_rig(scene="cube") as rig, Arm(rig.options.namespace, timeout_s=60) as arm:
        caller = Caller(rig.options.namespace, context)
        yield rig, arm, caller
        caller.node.destroy_node()
    context.shutdown()


@pytest.fixture
def ready(stack):
    stack[1].resume()
    stack[1].home()
    return stack


def move(target, duration_s, names=NAMES, at_rest=True, **fields):
    goal = action.FollowJointTrajectory.Goal(**fields)
    goal.trajectory.joint_names = names
    point = JointTrajectoryPoint(positions=target.tolist(), velocities=[0.0] * 6 * at_rest)
    point.time_from_start = Duration(seconds=duration_s).to_msg()
    goal.trajectory.points = [point]
    return goal


def grip(opening_m, force_n=0.0):
    goal = action.GripperCommand.Goal()
    goal.command.position, goal.command.max_effort = opening_m, force_n
    return goal


@pytest.mark.parametrize("at_rest", [True, False], ids=["cubic", "linear"])
def test_a_goal_in_any_joint_order_is_followed_with_feedback(ready, at_rest):
    _, arm, caller = ready
    target = HOME + 0.3 * PAN
    status, result = caller.run(FOLLOW, move(target[::-1], 1.0, NAMES[::-1], at_rest))
    assert (status, result.error_code) == (SUCCEEDED, 0)
    np.testing.assert_allclose(arm.state.position[:6], target, atol=0.03)
    feedback = caller.feedback[len(caller.feedback) // 2]
    assert feedback.joint_names == list(NAMES[::-1])
    error = np.subtract(feedback.desired.positions, feedback.actual.positions)
    np.testing.assert_allclose(feedback.error.positions, error, atol=1e-9)


def test_bad_goals_are_rejected_and_leave_the_running_one_alone(ready):
    rig, _, caller = ready
    running = caller.send(FOLLOW, move(HOME + 0.1 * PAN, 1.0))
    old = move(HOME, 1.0)
    old.trajectory.header.stamp.sec = 1
    for bad in (move(HOME * np.nan, 1.0), move(HOME, 1.0, ("thumb", *NAMES[1:])), old):
        assert not caller.send(FOLLOW, bad).accepted
    assert not caller.send("gripper_cmd", grip(0.8)).accepted
    assert caller.result(running)[0] == SUCCEEDED
    assert rig.wait(lambda: "position of shoulder_pan is nan" in rig.log("actions"), "the log")


def test_a_cancel_holds(ready):
    rig, arm, caller = ready
    handle = caller.send(FOLLOW, move(HOME + 2 * PAN, 20.0, at_rest=False))
    rig.wait(lambda: arm.state.reference[0] > 0.02, "the arm to set off")
    assert caller.finish(handle.cancel_goal_async()).goals_canceling
    assert caller.result(handle)[0] == CANCELED
    rig.wait(lambda: arm.status().state == "holding", "the brake")
    assert arm.state.reference[0] < 1.0


def test_a_new_goal_preempts(ready):
    _, arm, caller = ready
    first = caller.send(FOLLOW, move(HOME + 2 * PAN, 20.0))
    assert caller.run(FOLLOW, move(HOME - 0.1 * PAN, 0.6))[0] == SUCCEEDED
    status, result = caller.result(first)
    assert (status, result.error_code) == (ABORTED, result.INVALID_GOAL)
    assert arm.state.position[0] == pytest.approx(-0.1, abs=0.03)


def test_a_goal_for_the_gripper_alone_brakes_the_goal_that_it_preempts(ready):
    rig, arm, caller = ready
    assert rig.set_parameter("actions", "allow_partial_joints_goal", True).successful
    first = caller.send(FOLLOW, move(HOME + 2 * PAN, 100.0, at_rest=False))
    rig.wait(lambda: arm.status().state == "moving", "the arm to set off")
    assert caller.run(FOLLOW, move(np.array([0.03]), 0.8, ["gripper"], False))[0] == SUCCEEDED
    assert caller.result(first)[0] == ABORTED
    rig.wait(lambda: arm.status().state == "holding", "the brake")
    assert rig.set_parameter("actions", "allow_partial_joints_goal", False).successful


def test_a_goal_that_was_sent_during_a_freeze_is_rejected(ready):
    rig, _, caller = ready
    rig.freeze("actions")
    threading.Timer(FREEZE_S + 0.2, rig.thaw, ["actions"]).start()
    assert not caller.send(FOLLOW, move(HOME + PAN, 1.0)).accepted
    rig.wait(lambda: caller.send(FOLLOW, move(HOME, 0.1)).accepted, "a new goal to be accepted")


def test_a_goal_that_is_too_fast_violates_its_path_tolerance_and_holds(ready):
    rig, arm, caller = ready
    tight = [JointTolerance(name="shoulder_pan", position=0.05)]
    status, result = caller.run(FOLLOW, move(HOME + 2 * PAN, 0.6, path_tolerance=tight))
    assert (status, result.error_code) == (ABORTED, result.PATH_TOLERANCE_VIOLATED)
    assert "shoulder_pan" in result.error_string
    rig.wait(lambda: arm.status().state == "holding", "the brake")
    assert arm.state.reference[0] < 1.8


def test_a_goal_in_the_table_violates_its_goal_tolerance(ready):
    status, result = ready[2].run(FOLLOW, move(np.array([1.0, 0.6, 0.2, 0.9, 0.0, 0.0]), 1.2))
    assert (status, result.error_code) == (ABORTED, result.GOAL_TOLERANCE_VIOLATED)


def test_a_stop_aborts_the_goal_and_rejects_the_next(ready):
    _, arm, caller = ready
    handle = caller.send(FOLLOW, move(HOME + PAN, 20.0))
    arm.stop()
    status, result = caller.result(handle)
    assert status == ABORTED and result.error_code != 0 and "stopped" in result.error_string
    assert not caller.send(FOLLOW, move(HOME, 1.0)).accepted


def test_the_gripper_reaches_its_goal_or_stalls_on_the_cube(ready):
    rig, arm, caller = ready
    goal = action.ParallelGripperCommand.Goal()
    goal.command.name, goal.command.position = ["gripper"], [0.06]
    status, result = caller.run("parallel_gripper_cmd", goal)
    assert (status, result.reached_goal, result.stalled) == (SUCCEEDED, True, False)
    assert result.state.position[0] == pytest.approx(0.06, abs=0.002)

    pose = np.array([[0, -1, 0, 0.28], [-1, 0, 0, -0.045], [0, 0, -1, 0.045], [0, 0, 0, 1]])
    arm.move_to(pose)
    pose[2, 3] = 0.012
    arm.move_to(pose, straight=True)
    status, result = caller.run("gripper_cmd", grip(0.0, 10.0))
    assert (status, result.reached_goal, result.stalled) == (SUCCEEDED, False, True)
    assert result.position == pytest.approx(0.03, abs=0.003)
    assert abs(result.effort) == pytest.approx(10.0, abs=3.0)

    assert rig.set_parameter("actions", "allow_stalling", False).successful
    status, result = caller.run("gripper_cmd", grip(0.0, 10.0))
    assert (status, result.stalled) == (ABORTED, True)
