"""The plugin in real LeRobot, against the sim. Skipped where LeRobot is not installed."""

import json
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("lerobot", minversion="0.7")

from lerobot.motors import Motor, MotorCalibration, MotorNormMode, SerialMotorsBus
from lerobot.robots import make_robot_from_config
from lerobot.utils.errors import DeviceNotConnectedError

from lerobot_robot_so106 import SO106Config
from lerobot_robot_so106.scales import load_scales
from running_stack import RunningStack
from so106_bringup.nodes import Options
from so106_bringup.startup import private_namespace
from so106_control.feetech.calibration_file import load_calibration
from so106_core.errors import Refusal, So106Error
from so106_description.figures import load_figures

FIGURES = load_figures()
KEYS = [f"{name}.pos" for name in FIGURES.names]
LEADER = dict(zip(KEYS[:4] + KEYS[5:], (30.0, -17.0, 11.0, 50.0, 20.0, 50.0), strict=True))
STILL = {"delta_x": 0.0, "delta_y": 0.0, "delta_z": 0.0, "gripper": 1}


@pytest.fixture(scope="module")
def rig():
    with RunningStack(
        Options(namespace=private_namespace("test"), realtime=False),
        only=("sim", "controller", "ik"),
    ) as running:
        yield running


@pytest.fixture
def robot(rig, tmp_path):
    def make(**settings):
        namespace = rig.options.namespace
        config = SO106Config(
            namespace=namespace, calibration_dir=tmp_path, timeout_s=60, **settings
        )
        return make_robot_from_config(config)

    return make


def test_lerobot_finds_the_plugin_by_itself(tmp_path):
    script = (
        "from lerobot.utils.import_utils import register_third_party_plugins as find; find();"
        "from lerobot.robots import RobotConfig; RobotConfig.get_choice_class('so106')"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, timeout=120)


@pytest.mark.parametrize("use_degrees", [True, False])
@pytest.mark.parametrize("drive_mode", [0, 1])
def test_every_tick_reads_and_writes_as_on_lerobots_own_bus(tmp_path, use_degrees, drive_mode):
    entry = {"drive_mode": drive_mode, "homing_offset": 85, "range_min": 866, "range_max": 3067}
    entries = {name: {"id": i + 1, **entry} for i, name in enumerate(FIGURES.names)}
    path = tmp_path / "arm.json"
    path.write_text(json.dumps(entries))
    mode = MotorNormMode.DEGREES if use_degrees else MotorNormMode.RANGE_M100_100
    motors = {"elbow_flex": Motor(3, "sts3215", mode)}
    motors["gripper"] = Motor(7, "sts3215", MotorNormMode.RANGE_0_100)
    bus = SerialMotorsBus(
        "unused", motors, {name: MotorCalibration(**entries[name]) for name in motors}
    )
    scales = load_scales(FIGURES, use_degrees, path, None)
    for joint in load_calibration(path, FIGURES).joints[2::4]:
        per_rad = 0.085 / abs(joint.angle(3067) - joint.angle(866)) if joint.id == 7 else 1.0
        scale = scales[joint.name]
        for tick in range(4096):
            value = bus._normalize({joint.id: tick})[joint.id]
            assert scale.value(joint.angle(tick) * per_rad) == pytest.approx(value, abs=1e-9)
            goal = joint.angle(bus._unnormalize({joint.id: value})[joint.id]) * per_rad
            assert abs(scale.position(value) - goal) <= 1.001 * per_rad * 2 * np.pi / 4096


@pytest.mark.parametrize(
    ("settings", "pan", "jaws", "pan_rad"),
    [
        ({}, 20.0, 50.0, 0.349),
        ({"use_degrees": False}, -10.0, 20.0, -0.2155),
        ({"use_radians": True}, 0.1, 0.03, 0.1),
    ],
)
def test_it_reads_and_moves_the_sim(rig, robot, settings, pan, jaws, pan_rad):
    with robot(**settings) as arm:
        assert list(arm.action_features) == list(arm.get_observation()) == KEYS
        action = {"shoulder_pan.pos": pan, "gripper.pos": jaws}

        def arrived():
            assert arm.send_action(action) == pytest.approx(action)
            seen = arm.get_observation()
            return {key: seen[key] for key in action} == pytest.approx(action, rel=0.05)

        rig.wait(arrived, "the action to be obeyed")
        assert rig.joints().position[0] == pytest.approx(pan_rad, abs=0.02)


def test_a_chunk_is_followed_to_its_end(robot):
    with robot() as arm:
        start = np.array(list(arm.get_observation().values()))
        goal = start + 10 * np.eye(7)[5]
        arm.send_chunk(np.linspace(start, goal, 30), fps=30).wait()
        assert arm.arm.state.reference[5] == pytest.approx(np.radians(goal[5]), abs=1e-3)


def test_mistakes_are_refused_and_a_goal_past_a_limit_comes_back_clipped(robot):
    with pytest.raises(DeviceNotConnectedError):
        robot().get_observation()
    with pytest.raises(So106Error, match="tool=gripper"):
        robot(tool="none").connect()
    with robot(use_radians=True) as arm:
        devices = [
            {**LEADER, KEYS[0]: np.nan},
            {**STILL, "delta_x": np.nan},
            {**STILL, "gripper": 7},
        ]
        for action in (*devices, {KEYS[0]: 45.0}, {KEYS[0]: np.inf}, {"ee.x": 0.2}):
            with pytest.raises(Refusal):
                arm.send_action(action)
        assert arm.send_action({"gripper.pos": 0.09}) == {"gripper.pos": 0.085}


def test_the_stock_leader_is_joined_with_no_jump_and_its_roll_is_reversed(rig, robot):
    with robot(use_radians=True) as arm:
        before = arm.arm.state.reference
        first = arm.send_action(LEADER)
        assert list(first) == KEYS and list(first.values()) == pytest.approx(before, abs=0.02)
        goal = [*np.radians([30, -17, 11, 50, 0, -20]), 0.085 / 2]

        def joined():
            sent = list(arm.send_action(LEADER).values())
            return np.allclose([sent, arm.arm.state.reference], goal, atol=1e-3)

        rig.wait(joined, "the arm to join the leader")


def test_a_gamepads_steps_move_the_tool_and_come_back_as_joints(rig, robot):
    with robot(use_radians=True) as arm:
        arm.arm.send_chunk([[*FIGURES.poses["home"], 0.0]], times_s=[1.5]).wait()
        start = arm.arm.state.pose[:3, 3]

        def risen():
            sent = arm.send_action({**STILL, "delta_z": np.float32(0.5), "gripper": 2})
            state = arm.arm.state
            assert [sent[key] for key in KEYS] == pytest.approx(state.reference, abs=0.1)
            return state.pose[2, 3] > start[2] + 0.04 and state.position[-1] > 0.02

        rig.wait(risen, "the tool to rise and the jaws to open")
        arm.send_action(STILL)
        assert arm.arm.state.pose[:2, 3] == pytest.approx(start[:2], abs=0.01)


@pytest.mark.parametrize("cause", ["the camera top has failed", "is nearly full"])
def test_a_dead_camera_or_a_full_disk_brakes_a_chunk(rig, robot, tmp_path, monkeypatch, cause):
    def dead():
        raise TimeoutError("latest frame is too old")

    with robot(use_radians=True, watch_disk=tmp_path / "not yet" / "made") as arm:
        start = np.array(list(arm.get_observation().values()))
        motion = arm.send_chunk(np.linspace(start, start + np.eye(7)[0], 900), fps=30)
        rig.wait(lambda: motion.state == "running", "the chunk to start")
        if "camera" in cause:
            arm.cameras = {"top": SimpleNamespace(read_latest=dead)}
        else:
            monkeypatch.setattr("so106_lab.recording.disk.RESERVE_BYTES", 10**18)
        with pytest.raises(So106Error, match=cause):
            arm.get_observation()
        rig.wait(lambda: motion.ended and rig.status().state != "moving", "the arm to rest")
        assert arm.arm.state.reference[0] < start[0] + 0.5


def test_cameras_are_in_the_observation(robot, tmp_path, monkeypatch):
    cv2 = pytest.importorskip("cv2")
    from lerobot.cameras.opencv import OpenCVCamera, OpenCVCameraConfig

    # The camera plays a file, whose size and rate cannot be set.
    monkeypatch.setattr(OpenCVCamera, "_configure_capture_settings", lambda _: None)
    read = OpenCVCamera._read_from_hardware  # Unpaced, it would run out during the warm-up.
    monkeypatch.setattr(OpenCVCamera, "_read_from_hardware", lambda c: time.sleep(0.03) or read(c))
    video = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter_fourcc(*"MJPG"), 30, (64, 48))
    for _ in range(3000):
        writer.write(np.full((48, 64, 3), (255, 0, 0), np.uint8))
    writer.release()
    arm = robot(cameras={"front": OpenCVCameraConfig(video, fps=30, width=64, height=48)})
    assert arm.observation_features["front"] == (48, 64, 3)
    with arm:
        assert arm.get_observation()["front"].shape == (48, 64, 3)
    assert not arm.cameras["front"].is_connected
