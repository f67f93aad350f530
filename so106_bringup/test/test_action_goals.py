"""The actions' rules, with no ROS."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.interpolate import BPoly

from so106_bringup.actions.gripper_goal import GripperGoal
from so106_bringup.actions.trajectory_goal import Code, Request, Rules, TrajectoryGoal
from so106_bringup.actions.waypoints import Waypoint, curve_through
from so106_core.errors import Refusal
from so106_description.figures import load_figures

FIGURES = load_figures()
ARM = FIGURES.arm_names
SCHEMA = SimpleNamespace(joints=FIGURES.names, lower=FIGURES.lower, upper=FIGURES.upper)
NOW_S = 1.8e9
STILL, THERE = [0.0] * 6, [0.5, 0.0, 0.0, 0.0, 0.0, -0.2]
MOVE = Request(NOW_S, ARM, [Waypoint(2.0, THERE, STILL)])


def accept(rules=None, reference=None, **changes):
    reference = np.zeros((2, 7)) if reference is None else reference
    return TrajectoryGoal(replace(MOVE, **changes), rules or Rules(), SCHEMA, NOW_S, reference)


def tolerance(name="shoulder_pan", position=0.0, velocity=0.0):
    return [SimpleNamespace(name=name, position=position, velocity=velocity)]


def lagging(goal, elapsed_s, by=0.0, row=0, failure=""):
    actual = goal.desired(NOW_S + elapsed_s)
    actual[row, 0] -= by
    return goal.judge(NOW_S + elapsed_s, actual, failure)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_curve_is_linear_cubic_or_quintic(order):
    random = np.random.default_rng(order)
    times_s, knots = np.array([0.0, 0.4, 1.5]), random.normal(size=(3, 3, 2))
    expected = BPoly.from_derivatives(times_s, knots[:, :order])
    knots[:, order:] = np.nan
    grid_s = np.linspace(0.0, 1.5, 50)
    np.testing.assert_allclose(curve_through(times_s, knots)(grid_s), expected(grid_s), atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"names": ()}, "no joint names"),
        ({"names": (*ARM[:5], "thumb")}, "unknown joint 'thumb'"),
        ({"names": (*ARM[:5], ARM[0])}, "named twice"),
        ({"names": ARM[:1], "points": [Waypoint(1.0, [0.1])]}, "leaves out shoulder_lift"),
        ({"points": []}, "no points"),
        ({"points": [Waypoint(1.0, THERE[:5])]}, "5 position values in point 0"),
        ({"points": [Waypoint(1.0, [], STILL)]}, "0 position values"),
        ({"points": [Waypoint(1.0, THERE, [0.0])]}, "1 velocity values"),
        ({"points": [Waypoint(1.0, THERE, STILL, [np.nan] * 6)]}, "acceleration of shoulder_pan"),
        ({"points": [Waypoint(1.0, THERE, effort=STILL)]}, "effort"),
        ({"points": [Waypoint(1.0, [45.0] * 6)]}, "degrees"),
        ({"points": [Waypoint(1.0, THERE)] * 2}, "must rise"),
        ({"points": [Waypoint(1.0, THERE, [0.0] * 5 + [0.1])]}, "at rest, and wrist_roll"),
        ({"points": [Waypoint(9.0, THERE, [2.0] * 6), Waypoint(10.0, THERE)]}, "leaves the joint"),
        ({"stamp_s": NOW_S - 2.5}, "ended 0.5 s ago"),
        ({"stamp_s": NOW_S + 1e6}, "ahead of this machine's clock"),
    ],
)
def test_a_bad_goal_is_rejected_with_its_cause(changes, cause):
    with pytest.raises(Refusal, match=cause):
        accept(**changes)


def test_the_chunk_runs_from_the_present_reference_to_rest_with_joints_in_any_order():
    reference = np.array([np.arange(7) / 100, np.arange(7) / 50])
    goal = accept(reference=reference, names=ARM[::-1], points=[Waypoint(2.0, THERE[::-1], STILL)])
    chunk = goal.chunk
    assert goal.indices == [5, 4, 3, 2, 1, 0]
    np.testing.assert_allclose([chunk.positions[0], chunk.velocities[0]], reference[:, 5::-1])
    np.testing.assert_allclose(chunk.positions[-1], THERE[::-1], atol=1e-9)
    assert not chunk.velocities[-1].any()
    assert chunk.stamp_s + chunk.times_s[-1] == NOW_S + 2.0


def test_a_partial_goal_moves_only_its_joints_where_that_is_allowed():
    rules = Rules(allow_partial_joints_goal=True)
    assert accept(rules, names=ARM[2:3], points=[Waypoint(1.0, [0.1])]).chunk.names == ARM[2:3]


def test_a_future_stamp_delays_the_start_and_a_past_one_joins_in():
    delayed = accept(stamp_s=NOW_S + 1.0)
    assert not delayed.desired(NOW_S + 0.99).any()
    assert delayed.desired(NOW_S + 2.0)[0, 0] == pytest.approx(0.25)
    late = accept(stamp_s=NOW_S - 1.0, points=[Waypoint(0.0, STILL), Waypoint(2.0, THERE)])
    assert late.chunk.positions[0, 0] == pytest.approx(0.25)
    assert late.chunk.times_s[-1] == 1.0


@pytest.mark.parametrize("duration_s", [0.0, 0.001, 600.0])
def test_the_shortest_and_the_longest_goals_fit_in_a_chunk(duration_s):
    chunk = accept(points=[Waypoint(duration_s, THERE)]).chunk
    assert 2 <= len(chunk.times_s) <= 10_000
    np.testing.assert_allclose(chunk.positions[-1], THERE, atol=1e-9)


def test_it_succeeds_only_after_the_last_point_and_at_rest():
    goal = accept()
    assert lagging(goal, 1.99) is None
    assert lagging(goal, 2.01, by=0.5, row=1) is None
    assert lagging(goal, 2.01).code == Code.SUCCESSFUL


def test_a_path_tolerance_is_off_by_default_and_names_the_joint_and_the_amount():
    assert lagging(accept(), 1.0, by=1.0) is None
    goal = accept(path_tolerance=tolerance(position=0.05, velocity=0.3))
    assert lagging(goal, 1.0, by=0.04) is None
    outcome = lagging(goal, 1.0, by=0.06)
    assert outcome.code == Code.PATH_TOLERANCE_VIOLATED
    assert "shoulder_pan has a position error of 0.06 rad" in outcome.text
    assert "velocity error of -0.4 rad/s" in lagging(goal, 1.0, by=-0.4, row=1).text


@pytest.mark.parametrize(
    ("position", "error", "code"),
    [
        (0.0, 0.02, Code.SUCCESSFUL),
        (0.0, 0.04, Code.GOAL_TOLERANCE_VIOLATED),
        (0.01, 0.02, Code.GOAL_TOLERANCE_VIOLATED),
        (-1.0, 1.0, Code.SUCCESSFUL),
    ],
)
def test_a_goal_tolerance_of_zero_is_the_default_and_minus_one_is_none(position, error, code):
    assert lagging(accept(goal_tolerance=tolerance(position=position)), 4.1, error).code == code


@pytest.mark.parametrize(("given_s", "waits_s"), [(0.0, 2.0), (0.5, 0.5)])
def test_the_wait_at_the_goal_is_finite_by_default(given_s, waits_s):
    goal = accept(goal_time_s=given_s)
    assert lagging(goal, 2.0 + waits_s - 0.01, by=0.1) is None
    assert lagging(goal, 2.0 + waits_s + 0.01, by=0.1).code == Code.GOAL_TOLERANCE_VIOLATED


@pytest.mark.parametrize(
    "bad", [tolerance("thumb", 0.1), tolerance(position=-2.0), tolerance(velocity=np.nan)]
)
def test_one_bad_tolerance_gives_all_the_defaults_and_says_so(bad):
    goal = accept(path_tolerance=tolerance(position=0.01), goal_tolerance=bad)
    assert lagging(goal, 1.0, by=0.5) is None
    assert "using the default tolerances" in lagging(goal, 2.1).text


def test_a_gripper_that_an_object_stops_does_not_fail_the_goal():
    goal = accept(names=("gripper", *ARM), points=[Waypoint(2.0, [0.0, *THERE])])
    assert lagging(goal, 2.1, by=-0.04).code == Code.SUCCESSFUL


def test_a_chunk_that_the_controller_gave_up_aborts_with_its_reason():
    assert lagging(accept(), 1.0, failure="stopped").code == Code.INVALID_GOAL
    outcome = lagging(accept(), 2.1, by=0.2, failure="the table")
    assert outcome.code == Code.GOAL_TOLERANCE_VIOLATED
    assert outcome.text.endswith("the table")


def test_gripper_goals():
    assert GripperGoal.read(["gripper"], [0.02], [5.0]) == (0.02, 5.0)
    for no_limit in ([], [0.0], [-1.0]):
        assert GripperGoal.read([], [0.02], no_limit).force_n is None
    for bad in ((["thumb"], [0.0], []), ([], [], []), ([], [0, 0], []), ([], [0.0], [np.nan])):
        with pytest.raises(Refusal):
            GripperGoal.read(*bad)
