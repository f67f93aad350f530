"""The planner's core, under a controller that follows it perfectly."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline

from five_joints import FIVE_JOINTS, YAW
from ideal_controller import SCHEMA
from planning_problems import generate
from so106_core.clearance import IK_MARGIN_M, PLANNER_MARGIN_M, Clearance
from so106_core.errors import Refusal
from so106_core.interface.backend import servo_info
from so106_core.interface.commands import JointTarget, Owner
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_description.scene_file import load_scene
from so106_ik import Kinematics
from so106_planner.goals import GoalSet
from so106_planner.replanner import PlannerSettings, Replanner
from so106_planner.spline import STEP_S, Plan, plan_limits
from so106_planner.world import World

ARM = load_figures()
HOME, PARK = ARM.poses["home"], ARM.poses["park"]
WALL = (Obstacle("wall", "box", (0.3, 0.02, 0.24), (0.36, 0.0, 0.12)),)
LEFT = np.array(load_scene("wall").start)
RIGHT = LEFT * [-1, 1, 1, 1, 1, 1]


def distances(poses, obstacles=()):
    clearance = Clearance(ARM, obstacles)
    return np.array([clearance.distances(q, 0.0, 0.02) for q in poses])


def assert_within_limits(arm):
    assert max(arm.limit_shares()) <= 0.995


@pytest.mark.parametrize("problem", itertools.islice(generate(ARM, 7), 8), ids=lambda p: p.name)
def test_every_chunk_is_clear_and_ends_at_rest_and_the_goal_is_reached(rig, problem):
    arm = rig(problem.start, problem.obstacles)
    arm.send(problem.goal)
    assert arm.finish() == "reached"
    assert arm.q == pytest.approx(problem.goal, abs=1e-3)
    assert_within_limits(arm)
    for chunk in arm.chunks:
        assert not chunk.velocities[-1].any() and chunk.ticket.sent_s == 1.0
        curve = CubicHermiteSpline(chunk.times_s, chunk.positions, chunk.velocities)
        poses = curve(np.arange(0, chunk.times_s[-1], 0.017))
        world, own = distances(poses, problem.obstacles).min(axis=0)
        assert world >= PLANNER_MARGIN_M and own >= IK_MARGIN_M


def test_a_seed_repeats_and_another_differs(rig):
    def trace(seed):
        arm = rig(LEFT, WALL, seed=seed)
        arm.send(RIGHT)
        arm.finish()
        return np.array(arm.history)

    first = trace(3)
    assert np.array_equal(first, trace(3))
    assert not np.array_equal(first, trace(4))


@pytest.mark.parametrize(
    ("guide", "horizon_s", "outcome"),
    [
        (False, 0.2, "blocked"),
        (False, 3.0, "reached"),
        (True, 0.1, "reached"),
        (True, 0.2, "reached"),
        (True, 3, "reached"),
    ],
)
def test_a_trap_holds_only_a_short_horizon_with_no_guide(rig, guide, horizon_s, outcome):
    # A ledge over the arm's side of the wall stops it from sliding up and over.
    ledge = Obstacle("ledge", "box", (0.3, 0.08, 0.02), (0.36, 0.04, 0.23))
    arm = rig(LEFT, (*WALL, ledge))
    arm.planner.set_guide(guide)
    arm.planner.set_horizon(horizon_s)
    arm.send(RIGHT)
    assert arm.finish() == outcome
    assert ("trapped" in arm.status.values["reason"]) == (outcome == "blocked")


def test_a_pose_goal_changes_fold_when_the_nearest_collides(rig):
    kinematics = Kinematics()
    pose = kinematics.fk([0.9, 0.2, -0.9, 0.6, 0.9, 0.0])
    nearest = kinematics.solve(pose, HOME)
    elbow = Obstacle("lamp", "sphere", (0.02,), (0.075, -0.06, 0.27))
    assert distances([nearest.q], [elbow]).min() < 0
    assert len(Kinematics(avoid=Scene((elbow,)), margin_m=0.01).solve_all(pose))
    arm = rig(LEFT, [elbow])
    arm.planner.set_pose_goal(pose, arm.now_s, arm.view())
    assert arm.finish() == "reached"
    assert kinematics.fk(arm.q) == pytest.approx(pose, abs=1e-3)
    assert kinematics.fold(arm.q) != nearest.fold


def test_a_pose_goal_keeps_the_nearest_fold_when_it_can(rig):
    arm = rig(LEFT, WALL)
    arm.planner.set_pose_goal(Kinematics().fk(RIGHT), arm.now_s, arm.view())
    assert arm.finish() == "reached"
    assert arm.q == pytest.approx(RIGHT, abs=1e-3)


@pytest.mark.parametrize(
    ("goal", "words"),
    [
        ("far", "out of reach"),
        ([0.0, 0.5, 0.0, 0.2, 0.0, 0.0], "obstacle 'screen' overlap"),
        (RIGHT, "walled in"),
    ],
)
def test_a_hopeless_goal_is_blocked_within_three_seconds_and_the_arm_holds(rig, goal, words):
    screen = Obstacle("screen", "box", (1.0, 0.01, 1.0), (0.6, 0.0, 0.5))
    lid = Obstacle("lid", "box", (2.0, 2.0, 0.01), (0.0, 0.0, 0.33))
    back = Obstacle("back", "box", (0.01, 2.0, 1.0), (-0.08, 0.0, 0.5))
    arm = rig(LEFT, [screen, lid, back])
    if isinstance(goal, str):
        pose = np.eye(4)
        pose[:3, 3] = 1.0
        arm.planner.set_pose_goal(pose, arm.now_s, arm.view())
    else:
        arm.send(goal)
    assert arm.finish(timeout_s=2.9) == "blocked"
    assert words in arm.status.values["reason"]
    assert np.abs(arm.history - LEFT).max() < 1e-9


def test_it_plans_out_of_a_slight_contact_without_going_deeper(rig):
    start = next(q for q in np.linspace(LEFT, RIGHT, 999) if distances([q], WALL).min() < -0.003)
    arm = rig(start, WALL)
    arm.send(RIGHT)
    assert arm.finish() == "reached"
    world = distances(arm.history, WALL)[:, 0]
    assert world.min() > world[0] - 1e-4
    assert world[(world > PLANNER_MARGIN_M).argmax() :].min() > IK_MARGIN_M


@pytest.mark.parametrize("past_rad", [0.02, 0.15])
def test_a_start_outside_a_joint_limit_moves_inward(rig, past_rad):
    arm = rig([ARM.upper[0] + past_rad, *HOME[1:]])
    arm.planner.go_to("home", arm.now_s, arm.view())
    assert arm.finish() == "reached"
    assert np.max(arm.history, axis=0)[0] <= ARM.upper[0] + past_rad + 1e-9


def test_a_new_goal_and_a_new_obstacle_are_taken_in_motion_with_no_jump(rig):
    arm = rig([-2.0, *LEFT[1:]], speed_scale=0.7)
    arm.send(HOME)
    arm.finish(timeout_s=0.3)
    arm.send(RIGHT)
    assert (arm.status.values["goals"], arm.status.values["goal_since_s"]) == (2, arm.now_s)
    arm.finish(timeout_s=0.3)
    arm.planner.set_obstacles(WALL, arm.now_s)
    assert arm.finish() == "reached"
    assert distances(arm.history, WALL)[:, 0].min() >= PLANNER_MARGIN_M
    assert_within_limits(arm)


@pytest.mark.parametrize("drift_rad_s", [0.0, 0.1])
def test_a_goal_that_is_sent_again_and_again_is_reached_as_quickly(rig, drift_rad_s):
    def resend(arm):
        arm.send(RIGHT + drift_rad_s * min(arm.now_s - 2.0, 0.0))

    once, often = rig(LEFT, WALL), rig(LEFT, WALL)
    once.send(RIGHT)
    resend(often)
    assert once.finish() == often.finish(each=resend) == "reached"
    assert often.now_s < once.now_s + 0.6


def test_a_resent_goal_brings_the_joints_left_out_back_and_moves_the_gripper(rig):
    def resend(arm):
        arm.send([RIGHT[0], 0.08], ("shoulder_pan", "gripper"))

    arm = rig(LEFT, WALL)
    resend(arm)
    assert arm.finish(timeout_s=5.0, each=resend) == "reached"
    assert arm.position == pytest.approx([*RIGHT, 0.08], abs=1e-3)


def test_an_obstacle_too_close_to_plan_round_leaves_the_stop_to_the_controller(rig):
    arm = rig(LEFT)
    arm.send(RIGHT)
    while distances([arm.q], WALL).min() >= 0.02:
        arm.step()
    arm.planner.set_obstacles(WALL, arm.now_s)
    here = arm.q
    arm.step()
    assert (arm.chunks[-1].positions == here).all()
    assert arm.finish() == "reached"


def test_it_waits_for_an_obstacle_that_is_passing_over_the_goal(rig):
    tool = Kinematics().fk(RIGHT)[:3, 3]

    def ball(time_s):
        return [Obstacle("ball", "sphere", (0.04,), (*tool[:2], tool[2] + 0.1 * (time_s - 2.0)))]

    arm = rig(LEFT, ball(1.0))
    arm.send(RIGHT)
    assert arm.finish(each=lambda a: a.planner.set_obstacles(ball(a.now_s), a.now_s)) == "reached"
    assert min(distances([q], ball(1 + i / 100))[0, 0] for i, q in enumerate(arm.history)) > 0.005


def test_an_obstacle_that_stops_short_of_the_goal_no_longer_bars_it(rig):
    tool = Kinematics().fk(RIGHT)[:3, 3]

    def lower_ball(arm):
        place = (*tool[:2], tool[2] + max(0.2 - 0.1 * (arm.now_s - 1), 0.11))
        arm.planner.set_obstacles([Obstacle("ball", "sphere", (0.02,), place)], arm.now_s)

    arm = rig(LEFT)
    arm.send(RIGHT)
    assert arm.finish(timeout_s=5.0, each=lower_ball) == "reached"


@pytest.mark.parametrize("change", [{"owner": Owner.IK}, {"owner": Owner.NONE, "state": "stopped"}])
def test_it_drops_its_goal_when_it_loses_the_arm(rig, change):
    arm = rig(LEFT, WALL)
    arm.send(RIGHT)
    arm.finish(timeout_s=0.4)
    assert len(arm.planner.path()) > 10 and arm.planner.path()[-1] == pytest.approx(RIGHT)
    view = replace(arm.view(), owner_since_s=arm.now_s, **change)
    assert arm.planner.update(arm.now_s, view) is None
    assert arm.status.state == "idle" and not len(arm.planner.path())


def test_joints_left_out_hold_and_the_gripper_moves_last(rig):
    arm = rig(HOME)
    arm.send([0.05, 0.5], ("gripper", "shoulder_pan"))
    assert arm.finish() == "reached"
    assert arm.position == pytest.approx([0.5, *HOME[1:], 0.05], abs=1e-6)
    assert [len(chunk.names) for chunk in arm.chunks[-2:]] == [6, 7]


@pytest.mark.parametrize(
    ("names", "values", "ahead_s", "words"),
    [
        (("elbow_flex",), [45.0], 0, "degrees"),
        (("elbow",), [0.1], 0, "unknown joint"),
        (("elbow_flex",), [np.nan], 0, "nan"),
        (("elbow_flex",), [], 0, "position"),
        (("elbow_flex",), [0.1], 1e6, "clock"),
    ],
)
def test_a_bad_goal_is_refused_and_the_last_one_goes_on(rig, names, values, ahead_s, words):
    arm = rig(LEFT)
    arm.send(RIGHT)
    target = JointTarget(arm.now_s + ahead_s, names, np.array(values), np.empty(0), np.empty(0))
    with pytest.raises(Refusal, match=words):
        arm.planner.set_joint_goal(target, arm.now_s, arm.view())
    assert arm.finish() == "reached" and arm.status.values["goals"] == 1


def test_a_hot_arm_is_parked_once_unless_it_is_stopped(rig):
    arm, cool = rig(HOME), servo_info(ARM, 0.01)
    hot = replace(cool, hot=("shoulder_lift",))
    assert not arm.planner.watch_heat(cool, arm.now_s, arm.view())
    assert not arm.planner.watch_heat(hot, arm.now_s, replace(arm.view(), state="stopped"))
    assert arm.planner.watch_heat(hot, arm.now_s, arm.view())
    assert arm.finish() == "reached" and arm.q == pytest.approx(PARK, abs=1e-3)
    assert not arm.planner.watch_heat(hot, arm.now_s + 60, arm.view())


def test_an_arm_of_five_joints_is_steered_round_a_wall():
    start, goal, dof = np.delete(LEFT, YAW), np.delete(RIGHT, YAW), FIVE_JOINTS.dof
    limits, world = plan_limits(SCHEMA, start), World(FIVE_JOINTS)
    world.observe(WALL, 0.0)
    world.prepare()
    plan, goals = Plan(0.0, start, np.zeros(dof), limits), GoalSet("joint", goal[None])
    replanner = Replanner(goals, PlannerSettings(), np.random.default_rng(0), 0.0)
    assert world.actual.distances((start + goal) / 2)[0] < 0
    for now_s in STEP_S * np.arange(150):
        plan.advance(now_s)
        assert replanner.replan(plan, world, 0.0, limits, now_s)
        assert min(world.actual.distances(plan.position(now_s))) > IK_MARGIN_M
    assert replanner.arrived(plan)
