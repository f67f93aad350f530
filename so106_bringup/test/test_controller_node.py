"""The controller node's wiring, over real ROS processes."""

import json

import numpy as np
import pytest
from std_msgs.msg import Float64MultiArray

from so106_core.interface.commands import Chunk
from so106_description.figures import load_figures
from so106_ros import clock, topics
from so106_ros.wire.chunks import encode_chunk
from so106_ros.wire.geometry import encode_vector
from so106_ros.wire.joints import encode_joints

NAMES = load_figures().names


@pytest.fixture(scope="module")
def pair(start_rig):
    with start_rig(only=("sim", "controller")) as rig:
        yield rig


def schema(rig):
    return json.loads(rig.message(topics.ACTION_SCHEMA).data)


def keep_sending(rig, topic, message, until, what):
    """Best-effort inputs may lose a message, so send until it has had its effect."""
    rig.wait(lambda: rig.publish(topic, message) or until(), what)


def test_a_chunk_moves_arm_and_gripper_and_its_progress_is_reported(pair):
    times = np.arange(1, 31) / 30
    rows = np.outer((1 - np.cos(np.pi * times)) / 2, [0.3, 0, 0, 0.2, 0, 0, 0.03])
    chunk = Chunk(clock.now() + 0.2, NAMES, times, rows, label="first")
    pair.publish(topics.JOINT_TRAJECTORY, encode_chunk(chunk))
    pair.wait(lambda: pair.status().values["chunk_consumed"] == 30, "the chunk to be consumed")
    assert pair.status().values["chunk"] == "first"
    pair.wait(lambda: np.abs(pair.joints().position - rows[-1]).max() < 0.004, "the arm to arrive")
    assert pair.joints(topics.REFERENCE).position == pytest.approx(rows[-1], abs=1e-3)


def test_parameters_are_checked_and_show_in_the_schema(pair):
    for name, value in (("speed_scale", 0.0), ("kp", float("nan")), ("kd", -5), ("mode", "soft")):
        result = pair.set_parameter("controller", name, value)
        assert not result.successful
        assert name in result.reason
    assert pair.set_parameter("controller", "ki", 5).successful
    pair.wait(lambda: schema(pair)["ki"] == [5.0] * 6, "the schema to show the gain")
    assert pair.set_parameter("controller", "ki", 90).successful


def test_stop_refuses_motion_until_resume(pair):
    target = encode_joints(None, ["wrist_roll"], [0.3])
    assert pair.call(topics.STOP).success
    keep_sending(
        pair,
        topics.TARGET_JOINT,
        target,
        lambda: "resume" in pair.status().values["last_refusal"],
        "a refusal",
    )
    assert pair.status().state == "stopped"
    assert pair.joints(topics.REFERENCE).position[5] == pytest.approx(0.0, abs=2e-3)
    assert pair.call(topics.RESUME).success
    keep_sending(
        pair, topics.TARGET_JOINT, target, lambda: pair.joints().position[5] > 0.29, "the move"
    )


def test_stiffness_and_wrench_reach_impedance_mode(pair):
    pair.wait(lambda: pair.status().state == "holding", "the arm to rest")
    assert pair.set_parameter("controller", "mode", "impedance").successful
    stiffness = [100.0] * 3 + [5.0] * 3
    keep_sending(
        pair,
        topics.TARGET_STIFFNESS,
        Float64MultiArray(data=stiffness),
        lambda: schema(pair)["stiffness"] == stiffness,
        "the schema to show the stiffness",
    )

    def height():
        return pair.message(topics.CURRENT_POSE).pose.position.z

    start, lift = height(), encode_vector(None, [0, 0, 3.0, 0, 0, 0])
    keep_sending(pair, topics.TARGET_WRENCH, lift, lambda: height() > start + 0.01, "the lift")
    assert pair.message(topics.EXTERNAL_WRENCH).header.frame_id == "base_link"
    report = pair.wait(lambda: pair.diagnostics("controller: control"), "diagnostics")[-1]
    assert {"saturated", "command_age_s", "state_age_s", "bus_rate_hz"} <= set(report.values)
