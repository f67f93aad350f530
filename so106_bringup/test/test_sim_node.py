"""The sim node alone, over ROS, with this test in the controller's place."""

import numpy as np
import pytest

from so106_core.interface.backend import BackendInfo, ServoCommand
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_ros import clock, topics
from so106_ros.wire.geometry import decode_vector
from so106_ros.wire.joints import encode_servo
from so106_ros.wire.markers import encode_scene, key_of
from so106_ros.wire.text import decode_json

NAMES = load_figures().names
ZERO, PAN = np.zeros(7), np.eye(7)[0]


@pytest.fixture(scope="module")
def sim(start_rig):
    with start_rig(only=("sim",)) as rig:
        yield rig


@pytest.fixture
def rig(sim):
    epoch = info(sim).epoch
    assert sim.call(topics.SIM_RESET).success
    sim.wait(lambda: info(sim).epoch == epoch + 1, "a new epoch")
    sim.wait(lambda: np.abs(truth(sim)).max() < 1e-3, "the arm at its start")
    return sim


def info(rig):
    return decode_json(rig.latest(topics.SERVO_INFO), BackendInfo)


def truth(rig):
    return rig.joints(topics.TRUE_JOINT_STATES).position


def stream(rig, position, until, epoch=None):
    def send():
        command = ServoCommand(clock.now(), epoch or info(rig).epoch, position, ZERO, ZERO)
        rig.publish(topics.SERVO_COMMAND, encode_servo(command, NAMES))
        return until()

    rig.wait(send, "the streamed command's effect")


def test_it_obeys_this_epoch_only(rig):
    end_s = clock.now() + 0.3
    stream(rig, 0.5 * PAN, lambda: clock.now() > end_s, info(rig).epoch - 1)
    assert abs(truth(rig)[0]) < 1e-3
    stream(rig, 0.5 * PAN, lambda: abs(rig.joints(topics.SERVO_STATE).position[0] - 0.5) < 0.02)
    rig.wait(lambda: abs(truth(rig)[0] - 0.5) < 0.02, "ground truth to agree")


def test_the_arm_falls_onto_the_table_without_torque(rig):
    assert rig.call(topics.TORQUE, data=False).success
    rig.wait(lambda: not info(rig).torque_on, "servo/info to say so")
    rig.wait(
        lambda: decode_vector(rig.latest(topics.CONTACT_WRENCH), 0.0).value[2] > 1, "the landing"
    )


def test_an_obstacle_on_scene_stops_the_arm(rig):
    post = Obstacle("post", "cylinder", (0.02, 0.8), (0.35, -0.2, 0.4))
    rig.publish(topics.SCENE, encode_scene({key_of("post"): post}))
    end_s = clock.now() + 0.5
    stream(rig, ZERO, lambda: clock.now() > end_s)
    stream(rig, PAN, lambda: decode_vector(rig.latest(topics.CONTACT_WRENCH), 0.0).value[1] > 3)
    assert truth(rig)[0] < 0.5
    rig.publish(topics.SCENE, encode_scene({}))
    stream(rig, PAN, lambda: truth(rig)[0] > 0.95)


def test_it_catches_up_after_a_freeze(rig):
    rig.watch(topics.DIAGNOSTICS)
    before = rig.wait(lambda: rig.diagnostics("sim: bus"), "diagnostics")[-1].values
    rig.freeze("sim")
    end_s = clock.now() + 0.3
    rig.wait(lambda: clock.now() > end_s, "the freeze to end")
    rig.thaw("sim")
    after = rig.wait(lambda: rig.diagnostics("sim: bus", end_s), "diagnostics")[-1].values
    assert float(after["caught_up_s"]) - float(before["caught_up_s"]) > 0.25
    rig.wait(lambda: rig.joints(topics.SERVO_STATE).stamp_s > end_s, "a fresh state")
