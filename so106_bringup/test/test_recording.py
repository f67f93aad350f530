"""`so106 record`, `replay` and `identify`, as processes beside a running stack."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from mcap.reader import make_reader

from so106_core.interface.backend import BackendInfo
from so106_description.figures import load_figures
from so106_description.identified import ArmModel, JointModel, save_model
from so106_lab.recording.reader import Recording
from so106_lab.recording.writer import message_definition
from so106_ros import Arm, topics
from so106_ros.wire.text import decode_json

GOAL = [0.4, -0.2, 0.1, 0.5, 0.2, -0.3]
FIGURES = load_figures()


@pytest.fixture(scope="module")
def rig(start_rig, tmp_path_factory):
    """A stack that is given a model file."""
    path = tmp_path_factory.mktemp("model") / "model.yaml"
    joints = {
        j.name: JointModel(25.0, 1.3, 0.2, 0.04, j.link.mass, j.link.com) for j in FIGURES.joints
    }
    save_model(path, ArmModel("gripper", joints, 0.05, 0.015))
    with start_rig(model=str(path)) as running:
        yield running


@contextmanager
def so106(rig, *arguments):
    command = [sys.executable, "-m", "so106_bringup.cli", *map(str, arguments)]
    if arguments[0] != "report":
        command += ["--namespace", rig.options.namespace]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        yield child
    finally:
        child.kill()
        print(child.communicate()[0])


def reference(rig):
    return rig.joints(topics.REFERENCE).position[:6]


def count(path, topic):
    return sum(1 for _ in Recording(path).entries([topic]))


@pytest.fixture(scope="module")
def killed(rig, tmp_path_factory):
    """A recording of one chunk from the zero pose, whose recorder was killed."""
    path = tmp_path_factory.mktemp("recording") / "run.mcap"
    with so106(rig, "record", path) as recorder, Arm(rig.options.namespace) as arm:
        assert recorder.stdout.readline().startswith("Recording")
        rig.wait(lambda: path.stat().st_size > 20_000, "the first second")
        arm.send_chunk(np.outer(np.sin(np.linspace(0, np.pi / 2, 45)) ** 2, GOAL), 30.0).wait(30)
        size = count(path, "reference")
        rig.wait(lambda: count(path, "reference") > size + 150, "the rest to be written")
    return path


def test_the_model_reaches_the_back_end(rig):
    info = decode_json(rig.latest(topics.SERVO_INFO), BackendInfo)
    assert info.stiffness[:6] == pytest.approx([25.0] * 6) and info.delay_s == 0.015


def test_a_killed_recording_is_reported_on(rig, killed):
    with so106(rig, "report", killed) as reporter:
        assert reporter.wait(240) == 0
    figures = json.loads(killed.with_suffix(".json").read_text())
    assert figures["cut_off"] and figures["targets"] == {"joint_trajectory": 1}
    assert figures["asked_vs_commanded"]["compared_s"] > 1.0 and not figures["unreadable"]
    assert figures["missing"]["count"] == 0


def test_a_replay_goes_to_the_start_and_then_to_the_same_end(rig, killed):
    with Arm(rig.options.namespace) as arm:
        arm.home()
    with so106(rig, "replay", killed) as player:
        assert player.stdout.readline().startswith("The recording was cut off")
        rig.wait(lambda: np.abs(reference(rig)).max() < 0.02, "the start", 120)
        assert player.wait(120) == 0
    assert reference(rig) == pytest.approx(GOAL, abs=1e-3)


def test_an_interrupted_recording_is_whole_and_is_not_overwritten(rig, tmp_path):
    path = tmp_path / "run.mcap"
    with so106(rig, "record", path) as recorder:
        assert recorder.stdout.readline().startswith("Recording")
        rig.wait(lambda: path.stat().st_size > 20_000, "the first second")
        with Arm(rig.options.namespace) as arm:  # A new client's first command, sent at once.
            arm.send_chunk([arm.state.reference[:6]], times_s=[0.2]).wait(30)
        recorder.send_signal(signal.SIGTERM)
        assert recorder.wait(60) == 0
    with so106(rig, "record", path) as recorder:
        assert recorder.wait(60) == 1 and "--overwrite" in recorder.stdout.read()
    with open(path, "rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert reader.get_header().profile == "ros2" and reader.get_summary().chunk_indexes
        recorded = {channel.topic for _, channel, _ in reader.iter_messages()}
    names = ("joint_states", "reference", "action_schema", "controller/status", "joint_trajectory")
    assert {f"/{rig.options.namespace}/{name}" for name in names} <= recorded


def test_every_type_is_defined_as_in_ros():
    typesys = pytest.importorskip("rosbags.typesys")
    standard = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    for kind in {topic.type_name for topic in topics.TOPICS}:
        name, ours = kind.replace("/", "/msg/"), typesys.get_typestore(typesys.Stores.EMPTY)
        ours.register(typesys.get_types_from_msg(message_definition(kind), name))
        assert ours.hash_rihs01(name) == standard.hash_rihs01(name), kind


def test_identify_brakes_when_interrupted_and_writes_nothing(rig, tmp_path):
    with so106(rig, "identify", "--out", tmp_path / "model.yaml") as identify:
        rig.wait(lambda: rig.status().values["chunk_consumed"] in range(10, 40), "a leg", 120)
        steps = rig.status().values["chunk_steps"]
        identify.send_signal(signal.SIGINT)
        assert identify.wait(60) == 130
    rig.wait(lambda: rig.status().state != "moving", "the arm to rest")
    assert rig.status().values["chunk_steps"] < steps  # The brake's, and not the leg's.
    assert not (tmp_path / "model.yaml").exists()
