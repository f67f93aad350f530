"""The identified-model file."""

import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

from so106_core.chain import pack_chain
from so106_core.dynamics import joint_torques, pack_bodies
from so106_core.errors import So106Error
from so106_core.friction import dry_friction, pack_friction
from so106_core.interface.backend import servo_info
from so106_core.interface.encoder import max_goal_offset
from so106_description.figures import load_figures
from so106_description.identified import ArmModel, JointModel, figures_for, save_model

NOMINAL = load_figures()
JOINTS = {j.name: JointModel(20.0, 2.0, 0.3, 0.02, j.link.mass, j.link.com) for j in NOMINAL.joints}


@pytest.fixture
def path(tmp_path):
    save_model(tmp_path / "model.yaml", ArmModel("gripper", JOINTS, 0.1, 0.02), {"note": "kept"})
    return tmp_path / "model.yaml"


def test_a_model_changes_the_servos_the_load_and_the_delay_but_not_the_duty_bound(path):
    figures = figures_for("gripper", path)
    info, servo = servo_info(figures, 0.011), figures.joints[0].servo.model
    assert info.stiffness[:6] == pytest.approx([20.0] * 6) and info.delay_s == 0.02
    assert (servo.viscous + servo.back_emf, servo.friction) == pytest.approx((2.0, 0.3))
    assert max_goal_offset(figures) == pytest.approx(max_goal_offset(NOMINAL))
    loaded, bare = (
        joint_torques(pack_chain(arm), pack_bodies(arm), np.zeros(6)) for arm in (figures, NOMINAL)
    )
    lever_m = NOMINAL.tcp[0, 3] - NOMINAL.joints[1].point[0]
    assert bare[1] - loaded[1] == pytest.approx(0.1 * 9.81 * lever_m, rel=1e-4)
    assert figures_for("gripper").delay_s is None


def test_a_version_1_file_keeps_its_one_friction_and_gets_none_from_load(tmp_path):
    own = {"stiffness": 30.0, "damping": 1.3, "friction": 0.4, "armature": 0.04}
    links = {j.name: {"link_mass": 0.2, "link_com": j.link.com.tolist()} for j in NOMINAL.joints}
    joints = {name: own | link for name, link in links.items()}
    old = {"version": 1, "tool": "gripper", "payload_kg": 0, "delay_s": 0.02, "joints": joints}
    (tmp_path / "old.yaml").write_text(yaml.safe_dump(old))
    for joint in figures_for("gripper", tmp_path / "old.yaml").joints:
        model = joint.servo.model
        found = (
            joint.servo.stiffness,
            model.viscous + model.back_emf,
            model.friction,
            model.armature,
        )
        assert found == pytest.approx(tuple(own.values()))
        assert dry_friction(pack_friction([model])[0], 2.0, 0.0) == 0.4


def test_a_model_keeps_its_servos_and_their_gears(tmp_path):
    gears = {"load_friction": 0.3, "stiction": 0.1, "stiction_speed": 0.2, "stiction_shape": 2.0}
    joints = {name: replace(joint, servo="sts3215_7v4", **gears) for name, joint in JOINTS.items()}
    save_model(tmp_path / "model.yaml", ArmModel("gripper", joints, 0.0, 0.02))
    servo = figures_for("gripper", tmp_path / "model.yaml").servos[1]
    assert (servo.model.name, servo.stiffness) == ("sts3215_7v4", pytest.approx(20.0))
    friction = dry_friction(pack_friction([servo.model])[0], -2.0, 0.4)
    assert friction == pytest.approx(0.3 + 2.0 * (0.3 + 0.1 * np.exp(-4)))


def test_it_reads_the_same_as_json_from_windows(path):
    before = pack_bodies(figures_for("gripper", path))
    text = json.dumps(yaml.safe_load(path.read_text(encoding="utf-8")), indent=2)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert (pack_bodies(figures_for("gripper", path)) == before).all()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version: 2", "version: 3", "its version is 3"),
        ("version: 2", "version: 1", "unknown key 'load_friction'"),
        ("stiction: 0.0", "stiction: 0.0\n    servo: mg996", "servo is 'mg996': choose from sts"),
        ("joints:", "obstacles:", "not a model file"),
        ("tool: gripper", "tool: none", "measured with the tool 'none'"),
        ("payload_kg: 0.1", "payload_kg: 100", "payload_kg is 100: give a number from 0 to 2"),
        ("delay_s: 0.02\n", "", "has no delay_s"),
        ("stiffness: 20.0", "stiffness: .nan", "shoulder_pan's stiffness is nan"),
        ("friction:", "fiction:", "unknown key 'fiction'"),
        ("wrist_yaw:", "wrist_jaw:", "unknown key 'wrist_jaw'"),
        ("link_com: [", "link_com: [0, ", "give 3 numbers"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(path, old, new, cause):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    with pytest.raises(So106Error, match=f"model.yaml: .*{cause}"):
        figures_for("gripper", path)


def test_a_model_that_would_not_read_back_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(So106Error, match="delay_s"):
        save_model(path, ArmModel("gripper", JOINTS, 0.0, 3.0))
    assert path.read_bytes() == before
