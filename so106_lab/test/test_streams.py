"""Single targets from a hand or a policy, and the limits that a user can set."""

import numpy as np
import pytest

import target_streams as streams
from lockstep_trace import Trace
from so106_core.errors import Refusal
from so106_core.interface.commands import Chunk, JointTarget
from so106_core.scene import Scene
from so106_ik import Kinematics
from so106_lab.stack import Stack

RAISED = {"max_velocity": 4.0, "max_acceleration": 60.0, "max_jerk": 3000.0}
START = np.array(streams.START)
PAN = np.eye(6)[0]


@pytest.fixture
def stack():
    return Stack(scene=Scene(start=streams.START))


def test_a_hand_is_followed_sooner_and_closer_than_by_a_plain_driver():
    times_s = np.arange(150) / 30
    waves = np.sin(np.outer(times_s, [2.1, 2.9, 3.3, 4.1, 1.0, 3.7])) * np.tanh(times_s)[:, None]
    rows = np.round((START + waves * [0.6, 0.25, 0.25, 0.3, 0.0, 0.5]) / 0.0015) * 0.0015
    asked, plain = streams.asked_path(times_s, rows), streams.plain_driver(times_s, rows)
    ours = streams.so106_joints(times_s, rows, **RAISED)
    assert ours.lag_s(asked) < 0.65 * plain.lag_s(asked)
    assert ours.error_m(asked) < 0.5 * plain.error_m(asked)


def test_a_resting_leader_and_a_noisy_policy_do_not_shake_the_arm():
    for seed in (0, 3):
        assert streams.so106_joints(*streams.resting_leader(seed)).shake_m() < 0.001
    noisy = streams.noisy_policy(0)
    ours, plain = (f(*noisy).after(1.5) for f in (streams.so106_joints, streams.plain_driver))
    assert ours.shake_m() < 0.5 * plain.shake_m()


def test_jittered_poses_become_steady_motion():
    least, most, lag_s = streams.jittered_poses(1)[0]
    assert 0.07 < least < most < 0.13 and lag_s < 0.205


@pytest.mark.parametrize(("rate_hz", "silent"), [(10, True), (10, False), (30, True)])
def test_a_dead_stop_overshoots_under_8_mm(rate_hz, silent):
    assert streams.dead_stop_m(rate_hz, 0.2, silent=silent) < 0.008


@pytest.mark.parametrize("by", ["joints", "poses"])
def test_a_stream_through_pi_holds_the_wrist_and_takes_it_up_again(by):
    start, arm = np.array([*START[:5], 2.8]), Kinematics()
    stack, rolls = Stack(scene=Scene(start=tuple(start))), []
    for roll in np.r_[2.8:3.6:40j, 3.6:2.8:40j]:
        row = np.append(start[:5], (roll + np.pi) % (2 * np.pi) - np.pi)
        stack.send_joints(row) if by == "joints" else stack.send_pose(arm.fk(row))
        stack.run(0.033)
        rolls.append(stack.view().position[5])
    stack.run(1.0)
    assert min(rolls) > 2.75 and max(rolls) > 3.1
    assert stack.view().position[5] == pytest.approx(2.8, abs=0.01)


def test_an_empty_trajectory_stops_the_arm_and_latches_nothing(stack):
    stack.send_chunk([3.0, 6.0], [START + PAN, START + 2 * PAN])
    stack.run(1.0)
    stack.controller.chunk(Chunk(stack.now_s, (), np.empty(0), np.empty((0, 0))), stack.now_s)
    stack.run(1.0)
    assert stack.view().state == "holding" and stack.view().position[0] < 0.4


def test_nan_velocities_and_efforts_count_as_absent(stack):
    none = np.full(6, np.nan)
    target = JointTarget(stack.now_s, stack.figures.arm_names, START + 0.2 * PAN, none, none)
    stack.controller.target_joint(target, stack.now_s)
    stack.run(1.0)
    assert stack.view().position[0] == pytest.approx(0.2, abs=1e-3)


@pytest.mark.parametrize("from_measured", [False, True])
def test_one_point_trajectories_move_at_their_speed(stack, from_measured):
    def send():
        here = stack.controller.report.measured.position[0]
        pan = here + 0.5 * 0.02 if from_measured else 0.5 * (stack.now_s + 0.02)
        rows = np.array([[pan]]), np.array([[0.5]])
        chunk = Chunk(stack.now_s, ("shoulder_pan",), np.array([0.02]), *rows)
        stack.controller.chunk(chunk, stack.now_s)

    assert Trace(stack).run(2.0, send, 50).speed[1000:, 0].mean() == pytest.approx(0.5, rel=0.1)


def test_a_target_inside_the_table_holds_back_only_the_joints_that_would_hit_it(stack):
    stack.send_joints([1.0, 1.7, *START[2:5], 1.0])
    trace = Trace(stack).run(4.0)
    assert trace.reference[-1, 0] == pytest.approx(1.0, abs=0.01)
    assert "table" in trace.guards and not trace.contact.any()


@pytest.mark.parametrize("blend_s", [0.25, 0.8])
def test_a_gap_between_chunks_closes_in_the_time_that_is_set(stack, blend_s):
    stack.controller.configure(stack.now_s, blend_s=blend_s)
    stack.send_chunk(np.linspace(0.0, 1.0, 51), np.tile(START + 0.1, (51, 1)))
    gaps = np.abs(Trace(stack).run(1.0).reference - START - 0.1).max(axis=1)
    assert np.argmax(gaps < 0.002) / 1000 == pytest.approx(0.9 * blend_s, rel=0.2)


@pytest.mark.parametrize("by", ["joints", "ik", "planner"])
@pytest.mark.parametrize("limits", [(0.5, 3.0, 40.0), (3.0, 25.0, 1000.0)])
def test_every_source_keeps_to_the_limits_and_uses_them(stack, by, limits):
    stack.controller.configure(stack.now_s, **dict(zip(RAISED, limits, strict=True)))
    goal = START + 2.0 * np.eye(6)[5]
    assert stack.view().schema.max_velocity[:6] == (limits[0],) * 6
    if by == "planner":
        stack.planner.set_joint_goal(stack.joint_message(goal), stack.now_s, stack.view())
    else:
        stack.send_joints(goal) if by == "joints" else stack.send_pose(Kinematics().fk(goal))
    trace = Trace(stack).run(2.5 / limits[0] + 1.0)
    assert (trace.limit_use() <= 1.001 * np.array(limits)).all()
    assert trace.limit_use()[0] > 0.8 * limits[0]
    assert trace.reference[-1] == pytest.approx(goal, abs=2e-3)


def test_limits_are_bounded_by_what_the_servos_can_do(stack):
    stack.controller.configure(stack.now_s, max_velocity=8.0)
    speeds = [servo.model.no_load_speed for servo in stack.figures.servos[:6]]
    assert (np.array(stack.view().schema.max_velocity[:6]) < speeds).all()
    with pytest.raises(Refusal, match="max_velocity"):
        stack.controller.configure(stack.now_s, max_velocity=50.0)


def test_lowering_a_limit_in_motion_makes_no_step(stack):
    stack.send_joints(START + 2.0 * PAN)
    trace = Trace(stack).run(0.4)
    stack.controller.configure(stack.now_s, max_velocity=0.5)
    trace.run(4.0)
    assert (trace.limit_use() <= [2.001, 10.01, 400.4]).all()
    assert np.abs(trace.speed[800:]).max() <= 0.5 and trace.reference[-1, 0] == pytest.approx(2.0)
