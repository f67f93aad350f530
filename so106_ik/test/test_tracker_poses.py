"""`IkCore` with single and streamed poses, in front of a perfect controller."""

import mink
import numpy as np
import pytest

from so106_core.clearance import GUARD_MARGIN_M, IK_MARGIN_M, Clearance
from so106_core.errors import Refusal
from so106_core.interface.commands import Owner
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_ik import Fold, Kinematics, pose_from_vector
from so106_ik.poses import gaps

FIGURES = load_figures()
LOWER, UPPER = FIGURES.lower[:6], FIGURES.upper[:6]
ARM = Kinematics()
HOME = ARM.fk(FIGURES.poses["home"])
WALL = Obstacle("wall", "box", (0.2, 0.002, 0.3), (0.4, 0.1, 0.15))


def shifted(x=0.0, y=0.0, z=0.0, pose=HOME):
    return pose_from_vector([x, y, z, 0, 0, 0]) @ pose


def assert_at(arm, pose):
    distance_m, angle_rad = gaps(arm.pose, pose)
    assert arm.state == "reached", arm.values
    assert distance_m < 1e-4 and angle_rad < np.radians(0.06)


def least_clearance(arm, obstacles=()):
    clearance = Clearance(FIGURES, obstacles)
    return min(min(clearance.distances(q, cutoff=0.02)) for q in arm.history)


def test_a_pose_is_reached_along_a_straight_line_with_one_chunk(ik_rig):
    arm = ik_rig()
    assert arm.state == "idle"
    arm.send("pose", shifted(y=0.2))
    assert arm.state == "tracking" and arm.values["goal_since_s"] == arm.now_s
    arm.settle()
    assert_at(arm, shifted(y=0.2))
    assert np.abs(arm.poses - HOME)[:, [0, 2], 3].max() < 3e-4
    assert max(arm.limit_shares()) < 0.86
    arm.run(1.0)
    assert len(arm.chunks) == 1


def test_any_clear_pose_on_the_fold_is_reached_after_any_other(ik_rig):
    """Most of these lines meet a limit, a singularity or the arm itself, and need a detour."""
    arm, clearance, random = ik_rig(np.zeros(6)), Clearance(FIGURES), np.random.default_rng(0)
    paths = []
    while len(paths) < 25:
        q = random.uniform(LOWER, UPPER) * [1, 1, 1, 0.7, 1, 1]
        if ARM.fold(q) == Fold.FRONT_UP_DIRECT and min(clearance.distances(q)) > IK_MARGIN_M:
            arm.go(ARM.fk(q))
            assert_at(arm, ARM.fk(q))
            paths.append(arm.values["path"])
    assert set(paths) == {"straight", "detour"}
    assert {ARM.fold(q) for q in arm.history} == {Fold.FRONT_UP_DIRECT}
    assert least_clearance(arm) > GUARD_MARGIN_M
    assert max(arm.limit_shares()) < 0.86


def test_a_new_pose_in_mid_move_and_a_repeated_one_are_smooth(ik_rig):
    arm = ik_rig()
    arm.send("pose", shifted(y=0.2))
    arm.run(0.6)
    for _ in range(150):
        arm.send("pose", shifted(x=-0.05, y=-0.1))
        arm.run(0.02)
    assert_at(arm, shifted(x=-0.05, y=-0.1))
    assert max(arm.limit_shares()) < 0.86


def test_a_long_slow_move_is_sent_in_parts_without_stopping(ik_rig):
    arm = ik_rig(max_velocity=(0.1,) * 7, max_acceleration=(0.5,) * 7, max_jerk=(5.0,) * 7)
    arm.go(shifted(y=0.2))
    assert_at(arm, shifted(y=0.2))
    speeds = np.abs(np.diff(arm.history, axis=0)).max(axis=1) / arm.step_s
    assert len(arm.chunks) > 2 and speeds[50:-80].min() > 0.07
    assert max(arm.limit_shares()) < 0.86


def test_out_of_reach_it_goes_to_the_nearest_pose_and_reports_the_gap(ik_rig):
    arm, far = ik_rig(), shifted(x=1.0)
    assert arm.go(far) == "unreachable"
    assert arm.values["cause"] == "out_of_reach" and "out of reach" in arm.values["reason"]
    reported = arm.values["position_gap_m"], arm.values["orientation_gap_rad"]
    assert reported == pytest.approx(gaps(arm.pose, far))
    assert reported[0] < ARM.solve(far, arm.q).position_gap_m + 0.005
    arm.go(HOME)
    assert_at(arm, HOME)


def test_a_pose_on_another_fold_points_to_the_planner(ik_rig):
    arm = ik_rig()
    assert arm.go(ARM.fk([0.0, -1.0, -0.6, -0.9, 0.0, 0.0])) == "unreachable"
    assert arm.values["cause"] == "other_fold"
    assert "planner" in arm.values["reason"]
    assert ARM.fold(arm.q) == Fold.FRONT_UP_DIRECT


def test_the_table_and_a_thin_wall_block_it_at_the_margin(ik_rig):
    for target, name in ((shifted(z=-0.2), "the table"), (shifted(y=0.25, x=-0.03), "'wall'")):
        arm = ik_rig()
        arm.core.set_obstacles([WALL], arm.now_s)
        assert arm.go(target) == "blocked"
        assert name in arm.values["reason"]
        assert least_clearance(arm, [WALL]) == pytest.approx(IK_MARGIN_M, abs=5e-4)
        arm.go(HOME)
        assert_at(arm, HOME)


def test_an_obstacle_that_appears_stops_the_move_and_its_removal_starts_nothing(ik_rig):
    arm = ik_rig()
    arm.send("pose", shifted(y=0.22))
    arm.run(0.1)
    arm.core.set_obstacles([WALL], arm.now_s)
    assert arm.settle() == "blocked"
    assert least_clearance(arm, [WALL]) > GUARD_MARGIN_M
    stopped = arm.q
    arm.core.set_obstacles([], arm.now_s)
    arm.run(1.0)
    assert np.array_equal(arm.q, stopped)
    arm.go(shifted(y=0.22))
    assert_at(arm, shifted(y=0.22))


def test_in_impedance_mode_the_target_may_lie_inside_the_table(ik_rig):
    arm, inside = ik_rig(mode="impedance"), shifted(x=-0.03, z=-0.16)
    arm.go(inside)
    assert_at(arm, inside)


@pytest.mark.parametrize(("rate_hz", "lag_s"), [(50, 0.04), (20, 0.08), (10, 0.14)])
def test_a_stream_is_followed_with_little_lag(ik_rig, rate_hz, lag_s):
    arm, speed = ik_rig(), 0.075

    def circle(time_s):
        return shifted(0.05 * np.cos(1.5 * time_s) - 0.05, 0.05 * np.sin(1.5 * time_s))

    for tick in range(3 * rate_hz):
        arm.send("pose", circle(tick / rate_hz))
        arm.run(1 / rate_hz)
    errors = [gaps(pose, circle(i * arm.step_s))[0] for i, pose in enumerate(arm.poses)]
    assert max(errors[100:]) < speed * lag_s
    assert max(arm.limit_shares()) < 0.86
    arm.settle()
    assert_at(arm, circle(3 - 1 / rate_hz))


@pytest.mark.parametrize(("anticipate", "overshoot_m"), [(True, 0.012), (False, 1e-4)])
def test_the_overshoot_when_a_stream_stops_dead_is_bounded(ik_rig, anticipate, overshoot_m):
    arm = ik_rig()
    arm.core.anticipate = anticipate
    for tick in range(51):
        arm.send("pose", shifted(y=0.002 * tick))
        arm.run(0.02)
    arm.settle()
    assert arm.poses[:, 1, 3].max() - HOME[1, 3] - 0.1 < overshoot_m


def test_k2_a_stream_goes_a_metre_away_and_comes_back(ik_rig):
    arm = ik_rig()
    for distance in np.r_[0:1:100j, 1:0:100j]:
        arm.send("pose", shifted(x=distance, y=0.2 * distance))
        arm.run(0.02)
        if distance > 0.5:
            assert arm.state == "unreachable" and arm.values["position_gap_m"] > 0.3
    arm.settle()
    assert_at(arm, HOME)
    assert np.abs(arm.q - FIGURES.poses["home"]).max() < 2e-3
    assert max(arm.limit_shares()) < 0.86


@pytest.mark.parametrize("yaw", [1.2, 1.9])
def test_k2_a_start_at_the_wrist_singularity_may_leave_on_either_side(ik_rig, yaw):
    arm = ik_rig([0.0, -0.3, 0.2, 0.3, np.pi / 2, 0.0])
    target = ARM.fk([0.2, 0.1, 0.0, 0.6, yaw, 0.3])
    arm.go(target)
    assert_at(arm, target)
    assert max(arm.limit_shares()) < 0.86


def test_a_stream_through_the_wrist_singularity_keeps_its_fold_and_swings_nothing(ik_rig):
    start = np.array([0.0, -0.3, 0.2, 0.3, 1.2, 0.0])
    arm = ik_rig(start)
    for yaw in np.r_[1.2:1.9:50j, 1.9:1.2:50j]:
        arm.send("pose", ARM.fk([*start[:4], yaw, 0.0]))
        arm.run(0.02)
    assert "unreachable" in arm.states
    arm.settle()
    assert_at(arm, ARM.fk(start))
    assert np.array(arm.history)[:, 4].max() < np.pi / 2 + 0.015
    assert np.abs(np.array(arm.history) - start).max() < 0.5


def test_there_is_no_detour_in_teleoperation_or_when_switched_off(ik_rig):
    start, goal = [0.0, -0.3, 0.2, 0.9, 0.0, 3.0], [0.0, -0.3, 0.2, 0.9, 0.0, -3.0]
    assert ik_rig(start).go(ARM.fk(goal)) == "reached"
    arm = ik_rig(start, Owner.TELEOP)
    assert arm.go(ARM.fk(goal)) == "unreachable"
    assert arm.values["cause"] == "joint_limit" and arm.q[5] > 3.0
    arm = ik_rig(start)
    arm.go(ARM.fk(start))  # The switch must act after a first pose too.
    arm.core.detour = False
    assert arm.go(ARM.fk(goal)) == "unreachable"


def test_a_stream_that_is_planned_afresh_still_takes_no_detour(ik_rig):
    start = [0.0, -0.3, 0.2, 0.9, 0.0, 3.0]
    arm = ik_rig(start)
    for roll in np.arange(3.0, 3.4, 0.02):
        arm.core.set_costs(1.0, 0.3)
        arm.send("pose", ARM.fk([*start[:5], roll]))
        arm.run(0.02)
        assert arm.values["path"] == "straight"


@pytest.mark.parametrize("streamed", [True, False])
def test_an_obstacle_that_moves_far_away_disturbs_neither_a_stream_nor_a_detour(ik_rig, streamed):
    start = [0.0, -0.3, 0.2, 0.9, 0.0, 3.0]
    still, busy = ik_rig(start), ik_rig(start)
    for tick in range(30):
        ball = Obstacle("ball", "sphere", (0.02,), (-0.6, 0.5, 0.1 + 0.001 * tick))
        busy.core.set_obstacles([ball], busy.now_s)
        goal = [0.005 * tick, *start[1:]] if streamed else [0.5, 0.0, 0.2, 0.5, 0.4, -3.0]
        for arm in (still, busy):
            arm.send("pose", ARM.fk(goal))
            arm.run(0.02)
    assert busy.values["path"] == ("straight" if streamed else "detour")
    assert np.array_equal(busy.history, still.history)


def test_a_position_only_target_is_met_where_its_orientation_cannot_be(ik_rig):
    arm, target = ik_rig(), shifted(x=0.08, z=0.25)
    assert arm.go(target) == "unreachable"
    arm.core.set_costs(1.0, 0.0)
    assert arm.go(target) == "reached"
    assert gaps(arm.pose, target)[0] < 1e-4


def test_an_axis_only_target_leaves_the_roll_free(ik_rig):
    arm = ik_rig()
    target = (
        shifted(y=0.1) @ pose_from_vector([0, 0, 0, 0.3, 0, 0]) @ pose_from_vector(np.eye(6)[5])
    )
    arm.core.set_costs(1.0, [0.3, 0.3, 0.0])
    assert arm.go(target) == "reached"
    assert np.abs(arm.pose - target)[:3, 2:].max() < 1.1e-3
    assert gaps(arm.pose, target)[1] > 0.5


def test_the_posture_task_costs_no_accuracy(ik_rig):
    """Position-only targets are met by mink alone, which also pulls toward home."""
    arm, random = ik_rig([0.5, 0.3, -0.2, 0.4, 0.6, 1.0]), np.random.default_rng(1)
    arm.core.set_costs(1.0, 0.0)
    for _ in range(30):
        target = ARM.fk(arm.history[0] + random.uniform(-0.15, 0.15, 6))
        assert arm.go(target) == "reached"
        assert gaps(arm.pose, target)[0] < 1e-4
    assert abs(arm.q[5]) < 0.5


@pytest.mark.parametrize("past_rad", [0.02, 0.15])
def test_k3_a_start_outside_a_limit_moves_inward(ik_rig, past_rad):
    start = np.array([UPPER[0] + past_rad, -0.3, 0.2, 0.9, 0.0, 0.0])
    for goal in (start, start - 0.2 * np.eye(6)[0]):
        arm = ik_rig(start)
        arm.go(ARM.fk(goal))
        assert np.array(arm.history)[:, 0].max() <= start[0] + 1e-9
        assert arm.q[0] <= UPPER[0]
    assert_at(arm, ARM.fk(goal))


def test_k3_a_solver_failure_holds_the_arm_until_the_next_target(ik_rig, monkeypatch):
    def fail(*args, **options):
        raise mink.NoSolutionFound("daqp")

    arm = ik_rig()
    with monkeypatch.context() as patch:
        patch.setattr(mink, "solve_ik", fail)
        assert arm.go(shifted(x=1.0)) == "unreachable"
    assert arm.values["cause"] == "solver"
    assert np.allclose(arm.history, arm.history[0])
    assert arm.go(shifted(y=0.05)) == "reached"


def test_bad_input_is_refused_whole_and_the_arm_carries_on(ik_rig):
    arm = ik_rig()
    arm.send("pose", shifted(y=0.1))
    arm.run(0.2)
    no_rotation = np.diag([0.0, 0.0, 0.0, 1.0])  # What a zero quaternion comes to.
    for cause, kind, values, options in (
        ("NaN", "pose", [HOME * np.nan], {}),
        ("no rotation", "pose", [no_rotation], {}),
        ("old", "pose", [HOME], {"stamp_s": arm.now_s - 1}),
        ("ahead", "pose", [HOME], {"stamp_s": arm.now_s + 1e6}),
        ("unknown frame 'map'", "delta", [np.eye(4)], {"frame": "map"}),
        ("6 numbers", "twist", [[0.1, 0, 0]], {}),
        ("finite", "twist", [[np.inf] * 6], {}),
        ("point 1", "pose_chunk", [[0, 1], [HOME, no_rotation]], {}),
        ("must rise", "pose_chunk", [[1, 1], [HOME, HOME]], {}),
        ("2 times", "pose_chunk", [[0, 1], [HOME]], {}),
        ("expired", "pose_chunk", [[0, 1], [HOME, HOME]], {"stamp_s": arm.now_s - 2}),
    ):
        with pytest.raises(Refusal, match=cause):
            arm.send(kind, *values, **options)
    for costs in ((-1, 1), (np.nan, 1), ([1, 1], 1), (0, 0)):
        with pytest.raises(Refusal, match="_cost"):
            arm.core.set_costs(*costs)
    arm.settle()
    assert_at(arm, shifted(y=0.1))


def test_a_stop_or_another_owner_drops_the_target(ik_rig):
    for news in ({"state": "stopped"}, {"owner": Owner.PLANNER}):
        arm = ik_rig()
        arm.send("pose", shifted(y=0.2))
        arm.run(0.2)
        arm.fields.update(news, owner_since_s=arm.now_s)
        arm.run(0.1)
        assert arm.state == "idle" and len(arm.chunks) == 1


def test_a_reference_that_the_guard_holds_back_is_blocked_not_reached(ik_rig):
    arm = ik_rig()
    arm.frozen, arm.fields["guard"] = True, "obstacle"
    arm.send("pose", shifted(y=0.1))
    arm.run(2.0)
    assert arm.state == "blocked" and arm.values["cause"] == "guard"
    arm.frozen, arm.fields["guard"] = False, ""
    arm.run(3.0)
    assert_at(arm, shifted(y=0.1))
