"""A tool file, the scene's frames, paths, contact and held objects, through `Arm` over ROS."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from so106_core.errors import Refusal
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_ros import clock, topics
from so106_ros.client import Arm, MotionFailed
from so106_ros.wire.geometry import encode_pose

EXAMPLES = Path(__file__).parents[2] / "examples"
PEN = str(EXAMPLES / "pen.yaml")
# With a mass it is loose, so that the guards know nothing of it.
BLOCK = "obstacles: [{name: block, box: [0.08, 0.08, 0.03], position: [0.2, 0.16, 0.015], mass: 2}]"


def down(x, y, z):
    return np.array([[0, -1, 0, x], [-1, 0, 0, y], [0, 0, -1, z], [0, 0, 0, 1.0]])


@pytest.fixture(scope="module")
def rig(start_rig, tmp_path_factory):
    scene = tmp_path_factory.mktemp("scene") / "desk.yaml"
    scene.write_text((EXAMPLES / "desk.yaml").read_text() + BLOCK)
    with start_rig(tool=PEN, scene=str(scene)) as running:
        yield running


@pytest.fixture(scope="module")
def arm(rig):
    with Arm(rig.options.namespace, timeout_s=60) as connected:
        yield connected


def test_the_pen_example_draws_its_square_on_the_paper(rig, arm, monkeypatch):
    rig.watch(topics.TRUE_JOINT_STATES, keep=5000)
    start_s, fk = clock.now(), Kinematics(figures=load_figures(PEN)).fk
    monkeypatch.setattr(sys, "argv", ["draw", rig.options.namespace])
    runpy.run_path(str(EXAMPLES / "draw_with_pen.py"), run_name="__main__")
    to_paper = np.linalg.inv(arm.frame_pose("paper"))
    states = rig.joint_history(topics.TRUE_JOINT_STATES, start_s)
    tips = np.array([(to_paper @ fk(state.position))[:3, 3] for state in states])
    ink = tips[tips[:, 2] < 0.001, :2]
    assert np.abs(ink).max(axis=1) == pytest.approx(0.03, abs=0.008)
    assert np.ptp(ink, axis=0) == pytest.approx(0.06, abs=0.012)


def test_a_target_may_name_a_frame_and_an_unknown_one_lists_the_known(rig, arm):
    arm.move_to(down(0.2, 0.0, 0.06))
    rig.publish(topics.TARGET_POSE, encode_pose(None, down(0.0, 0.02, 0.05), "paper"))
    wanted = arm.frame_pose("paper") @ down(0.0, 0.02, 0.05)
    rig.wait(lambda: np.abs(arm.state.pose - wanted)[:3, 3].max() < 0.003, "the target")
    rig.publish(topics.TARGET_POSE, encode_pose(None, wanted, "papre"))
    rig.wait(lambda: "base_link, paper" in arm.status("ik").values["last_refusal"], "the refusal")
    with pytest.raises(Refusal, match=r"papre.*base_link, paper"):
        arm.move_to(wanted, frame="papre")


def test_a_target_may_name_a_frame_on_tf_until_its_transform_is_old(rig, arm):
    pytest.importorskip("tf2_ros", reason="tf2 comes with a ROS 2 install")
    from geometry_msgs.msg import TransformStamped

    from so106_ros.runtime.frames import TF

    tray = TransformStamped(child_frame_id="tray")
    tray.header.frame_id, tray.transform.translation.x = "paper", -0.02  # A frame of the scene.
    wanted = (arm.frame_pose("paper") @ down(-0.02, -0.02, 0.06))[:3, 3]

    def aim(stamp_s):
        tray.header.stamp.sec, tray.header.stamp.nanosec = clock.to_stamp(stamp_s)
        rig.advertise(TF).publish(TF.type(transforms=[tray]))
        rig.publish(topics.TARGET_POSE, encode_pose(None, down(0.0, -0.02, 0.06), "tray"))

    arm.move_to(down(0.2, 0.0, 0.06))
    rig.wait(lambda: aim(clock.now()) or abs(arm.state.pose[:3, 3] - wanted).max() < 0.003, "tray")
    last_s = clock.now()
    rig.wait(lambda: aim(last_s) or "s old" in arm.status("ik").values["last_refusal"], "a refusal")


def test_move_until_contact_finds_a_block_that_the_scene_does_not_list(arm):
    arm.move_to(down(0.2, 0.16, 0.06))
    with pytest.raises(MotionFailed, match="met nothing"):
        arm.move_until_contact([0, 0, -0.01], 0.05)
    assert arm.move_until_contact([0, 0, -0.04])[2, 3] == pytest.approx(0.03, abs=0.005)
    arm.move_to(down(0.2, 0.16, 0.06), straight=True)


def test_a_held_object_keeps_the_arm_up_until_it_is_let_go(arm):
    arm.move_to(down(0.2, 0.0, 0.07))
    arm.attach("ball", "sphere", 0.03, mass_kg=0.01)
    with pytest.raises(MotionFailed, match=r"'ball'.*table"):
        arm.move_to(down(0.2, 0.0, 0.015))
    with pytest.raises(Refusal, match="holds ball"):
        arm.detach("cup")
    arm.detach()
    arm.move_to(down(0.2, 0.0, 0.015))
    assert arm.state.pose[2, 3] == pytest.approx(0.015, abs=0.005)
