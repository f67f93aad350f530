"""The parts of the client that need no running arm."""

from types import SimpleNamespace

import numpy as np
import pytest

from so106_core.errors import Refusal
from so106_description.figures import load_figures
from so106_ros.client import Arm, arguments
from so106_ros.client.arm_clock import ArmClock

FIGURES = load_figures()
SCHEMA = SimpleNamespace(
    joints=FIGURES.names, dof=FIGURES.dof, lower=FIGURES.lower, upper=FIGURES.upper
)


@pytest.mark.parametrize("skew_s", [-3600.0, 0.0, 1e8])
def test_the_clock_follows_the_least_delayed_stamps_and_is_never_ahead(skew_s):
    clock, random = ArmClock(), np.random.default_rng(0)
    for sent_s in 1e4 + np.arange(200) / 100:
        clock.hear(sent_s + skew_s, sent_s + random.uniform(0.02, 0.04))
    assert -0.021 < clock.at(2e4) - (2e4 + skew_s) <= -0.02


def test_the_clock_follows_an_arm_whose_clock_is_set_back():
    clock = ArmClock()
    clock.hear(1000.0, 5.0)
    clock.hear(900.01, 5.01)
    assert clock.at(6.0) == pytest.approx(901.0)


def test_joints_are_given_by_name_or_in_order():
    assert arguments.joints([0.0] * 6, SCHEMA)[0] == FIGURES.arm_names
    assert arguments.joints(np.zeros((3, 7)), SCHEMA, ndim=2)[0] == FIGURES.names
    names, rows = arguments.joints({"gripper": [0, 0.01], "elbow_flex": [1, 0.5]}, SCHEMA, ndim=2)
    assert names == ("gripper", "elbow_flex")
    assert rows.tolist() == [[0, 1], [0.01, 0.5]]


@pytest.mark.parametrize(
    ("given", "ndim", "cause"),
    [
        ([0.0] * 5, 1, "got 5 position values"),
        (None, 1, "got 1 position values"),
        ("home", 1, "must be numbers"),
        ([[0.0] * 6, [0.0]], 2, "equal length"),
        ([0.0] * 6, 2, "a row for each step"),
        (np.zeros((2, 6)), 1, "a value for each joint"),
        (np.zeros((0, 6)), 2, "no points"),
        (np.zeros((10_001, 6)), 2, "the limit is 10000"),
        ([45.0] * 6, 1, "degrees"),
        ([np.nan] * 6, 1, "is nan"),
        ({}, 1, "no joint names"),
        ({"elbow": 0.0}, 1, "unknown joint"),
    ],
)
def test_bad_joints_are_refused(given, ndim, cause):
    with pytest.raises(Refusal, match=cause):
        arguments.joints(given, SCHEMA, ndim=ndim)


def test_only_a_rigid_transform_is_a_pose():
    pose = np.eye(4)
    pose[:3, 3] = 0.2
    assert (arguments.poses(pose.tolist()) == pose).all()
    mirrored = pose @ np.diag([1, 1, -1, 1])
    for bad in ([0.2, 0.0, 0.1], pose.T, mirrored, 2 * pose, np.zeros((4, 4)), pose * np.nan):
        with pytest.raises(Refusal):
            arguments.poses(bad)


def test_the_first_step_is_one_period_after_the_start():
    assert arguments.step_times(2, 10, None).tolist() == [0.1, 0.2]
    for rate_hz, times_s in ((None, None), (10, [1, 2]), (0, None), (np.nan, None), (None, [2, 1])):
        with pytest.raises(Refusal):
            arguments.step_times(2, rate_hz, times_s)


def test_a_bad_namespace_is_refused():
    with pytest.raises(Refusal, match="no ROS namespace"):
        Arm("left arm")
