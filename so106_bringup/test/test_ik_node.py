"""The `ik` node's inputs, parameters and refusals, over real ROS processes."""

import time

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped

from so106_ik import Kinematics, pose_from_vector
from so106_ik.poses import gaps
from so106_ros import topics
from so106_ros.wire.chunks import encode_pose_chunk
from so106_ros.wire.geometry import encode_pose, encode_vector

ARM = Kinematics()
HOME = ARM.fk(ARM.figures.poses["home"])


def shifted(*shift):
    return pose_from_vector([*shift, 0, 0, 0]) @ HOME


def reference(rig):
    return ARM.fk(rig.joints(topics.REFERENCE).position[:6])


def outcome(rig, topic, message):
    """Send a command, and wait for the status that is about it to give its outcome."""
    before_s = rig.status(topics.IK_STATUS).values["goal_since_s"]
    rig.publish(topic, message)

    def ended():
        status = rig.status(topics.IK_STATUS)
        fresh = status.values["goal_since_s"] > before_s + 0.01
        return status if fresh and status.state != "tracking" else None

    return rig.wait(ended, f"the outcome on {topic.name}")


@pytest.fixture
def at_home(rig):
    assert outcome(rig, topics.TARGET_POSE, encode_pose(None, HOME)).state == "reached"
    return rig


def test_a_step_a_chunk_and_a_twist_each_move_the_arm(at_home):
    rig, step = at_home, pose_from_vector([0.02, 0, 0, 0, 0, 0.1])
    assert outcome(rig, topics.TARGET_DELTA, encode_pose(None, step, "tcp")).state == "reached"
    rig.wait(lambda: gaps(reference(rig), HOME @ step)[0] < 1e-4, "the step")

    chunk = encode_pose_chunk(None, np.array([0.3, 0.6]), np.array([HOME, shifted(0, 0.03, 0)]))
    assert outcome(rig, topics.POSE_TRAJECTORY, chunk).values["input"] == "chunk"
    rig.wait(lambda: gaps(reference(rig), shifted(0, 0.03, 0))[0] < 1e-4, "the chunk's end")

    def jogged():
        rig.publish(topics.TARGET_TWIST, encode_vector(None, [0, -0.05, 0, 0, 0, 0]))
        time.sleep(0.02)
        return reference(rig)[1, 3] < HOME[1, 3]

    rig.wait(jogged, "the twist to bring it back")
    rig.wait(lambda: rig.status(topics.IK_STATUS).state == "idle", "the twist to time out")
    assert np.abs(reference(rig) - HOME)[[0, 2], 3].max() < 1e-3


def test_the_costs_make_a_position_only_target(at_home):
    rig, high = at_home, encode_pose(None, shifted(0, 0, 0.17))
    status = outcome(rig, topics.TARGET_POSE, high)
    assert status.state == "unreachable" and status.values["position_gap_m"] > 0.01
    assert not rig.set_parameter("ik", "orientation_cost", -1.0).successful
    assert rig.set_parameter("ik", "orientation_cost", 0).successful
    assert outcome(rig, topics.TARGET_POSE, high).state == "reached"
    assert rig.set_parameter("ik", "orientation_cost", [0.3, 0.3, 0.3]).successful


def test_k3_bad_poses_are_refused_with_their_cause(at_home):
    rig, no_rotation = at_home, PoseStamped()
    no_rotation.pose.orientation.w = 0.0
    for cause, message in (
        ("quaternion", no_rotation),
        ("NaN", encode_pose(None, HOME * [1, 1, 1, np.nan])),
        ("unknown frame 'map'", encode_pose(None, shifted(0, 0.1, 0), "map")),
    ):
        rig.publish(topics.TARGET_POSE, message)
        rig.wait(lambda c=cause: c in rig.status(topics.IK_STATUS).values["last_refusal"], cause)
    assert rig.status(topics.IK_STATUS).state == "reached"
    assert gaps(reference(rig), HOME)[0] < 1e-4
    assert "quaternion" in rig.log("ik")
