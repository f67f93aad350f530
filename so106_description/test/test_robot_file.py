"""Robot files, and the SO-101's hinged jaw in each model that is made from them."""

from pathlib import Path

import mujoco
import numpy as np
import pytest

import so106_description
from so106_core.clearance import Clearance
from so106_core.errors import So106Error
from so106_core.scene import Obstacle, Scene
from so106_description.figures import figures_like, load_figures
from so106_description.mjcf import build_mjcf
from so106_description.scene_file import start_for
from so106_description.urdf import build_urdf

SO101 = load_figures(robot="so101")
WHOLE = (Path(so106_description.__file__).parent / "robots" / "so101.yaml").read_text()


def load(folder, text):
    (path := folder / "arm.yaml").write_text(text, encoding="utf-8")
    return load_figures(robot=path)


def test_a_variant_changes_only_what_it_names(tmp_path):
    arm = load(
        tmp_path,
        """
        extends: SO-101
        servo_model: sts3215
        supply_volts: 9
        joints:
          wrist_flex: {shift: [0.03, 0, 0], limits: [-1.5, 1.5], link: {mass: 0.1}}
          wrist_roll: {servo: {id: 11}}
        """,
    )
    assert (arm.tcp - SO101.tcp)[:3, 3] == pytest.approx([0.03, 0, 0])
    forearm, before = arm.joints[2].link.boxes[0], SO101.joints[2].link.boxes[0]
    assert forearm.half_size - before.half_size == pytest.approx([0.015, 0, 0])
    assert [servo.id for servo in arm.servos] == [1, 2, 3, 4, 11, 6]
    assert [servo.model.stall_torque for servo in arm.servos] == pytest.approx([2.94 * 0.75] * 6)
    assert (arm.upper[3], arm.joints[3].link.mass, arm.upper[2]) == (1.5, 0.1, 1.69)
    assert load_figures(robot="so101").joints[3].point[0] == SO101.joints[3].point[0]
    assert load_figures(robot=arm.robot).tcp == pytest.approx(arm.tcp)


def test_a_whole_file_needs_no_parent(tmp_path):
    assert build_urdf(load(tmp_path, WHOLE)) == build_urdf(SO101)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("joint: {}", "unknown key 'joint': did you mean joints?"),
        ("joints: {wrist_yaw: {}}", "joints: unknown joint 'wrist_yaw'"),
        ("joints: [1]", "joints: give each joint's name"),
        ("joints: {elbow_flex: {axis: [0, 0.9, 0.1]}}", "elbow_flex: axis is .* along ±y"),
        ("joints: {elbow_flex: {limits: [-90, 90]}}", "elbow_flex: limits is .* rad"),
        ("joints: {elbow_flex: {limits: [1, -1]}}", "elbow_flex: limits is .* the lower, then"),
        ("joints: {elbow_flex: {limits: [-1, 1]}}", "poses: park has elbow_flex at"),
        ("joints: {elbow_flex: {point: [0.06, 0, 0.3]}}", "elbow_flex: point .* use shift"),
        ("joints: {elbow_flex: {shift: [0, 0, 20]}}", "elbow_flex: shift is .* m"),
        ("joints: {wrist_flex: {shift: [-0.2, 0, 0]}}", "wrist_flex: shift .* leaves nothing"),
        ("joints: {elbow_flex: {link: {mass: 104}}}", "elbow_flex: link: mass is 104"),
        ("joints: {elbow_flex: {link: {mass: .nan}}}", "elbow_flex: link: mass is nan"),
        ("joints: {elbow_flex: {link: {com: [0, 0, 0]}}}", "elbow_flex: link: com is"),
        ("joints: {elbow_flex: {link: {inertia: [0, 0, 0, 0]}}}", "link: inertia is"),
        ("joints: {elbow_flex: {link: {name: wrist_link}}}", "link: name is 'wrist_link'"),
        ("joints: {elbow_flex: {link: {name: tcp}}}", "link: name is 'tcp'"),
        ("joints: {elbow_flex: {servo: {id: 2}}}", "shoulder_lift and elbow_flex both have 2"),
        ("joints: {elbow_flex: {servo: 3}}", "elbow_flex: servo: it is 3"),
        ("servo_model: sts3125", "servo_model: unknown servo 'sts3125'"),
        ("supply_volts: 12", "supply_volts would harm shoulder_pan's servo"),
        ("tools: {gripper: {jaws: {stroke: 150}}}", "tools: gripper: jaws: stroke is 150"),
        ("flange_axes: [[1, 0, 0], [0, 1, 0], [0, 0, -1]]", "flange_axes must be"),
        ("close_pairs: [[base_link, hand]]", "close_pairs: unknown link 'hand'"),
        ("version: 2", "its version is 2"),
    ],
)
def test_a_mistake_gets_one_line_with_the_file_the_key_and_the_cause(tmp_path, change, words):
    with pytest.raises(So106Error, match=f"^{tmp_path}/arm.yaml: .*{words}") as error:
        load(tmp_path, f"extends: so101\n{change}")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "needs the key extends"),
        ("extends: ur5", "extends: unknown robot 'ur5'"),
        (WHOLE.replace("name: wrist_flex\n", "name: wrist_pitch\n"), "joints: the solvers cover"),
        (
            "extends: so106\njoints: {wrist_roll: {shift: [0, 0.005, 0]}}",
            "wrist_roll: point: .*meet",
        ),
    ],
    ids=["empty", "parent", "joints", "geometry"],
)
def test_an_arm_that_no_solver_covers_is_refused(tmp_path, text, words):
    with pytest.raises(So106Error, match=words):
        load(tmp_path, text)


def test_a_missing_robot_file_is_named_or_stood_in_for(caplog):
    with pytest.raises(So106Error, match="unknown robot 'so102': choose so106, so101 or"):
        load_figures(robot="so102")
    assert figures_like("gripper", "/gone.yaml", SO101.names).robot == "so101"
    assert "stands in" in caplog.text


def test_a_scene_starts_five_joints_unless_it_needs_the_yaw():
    assert start_for(Scene(start=(1, 0, 0, 0.5, 0, 0.2)), SO101).tolist() == [1, 0, 0, 0.5, 0.2]
    with pytest.raises(So106Error, match="6 angles, and this arm 5"):
        start_for(Scene(start=(1, 0, 0, 0.5, 0.1, 0.2)), SO101)


def posed(xml, q):
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    data.qpos[:] = q
    mujoco.mj_kinematics(model, data)
    return model, data


@pytest.mark.parametrize("opening", [0.0, 0.01, 0.025, 0.04])
def test_the_opening_is_the_gap_between_the_pads(opening):
    model, data = posed(build_mjcf(SO101, opening=None), [0] * 5 + [opening * SO101.gearing[-1]])
    pads = model.geom("left_finger").id, model.geom("right_finger").id
    assert mujoco.mj_geomDistance(model, data, *pads, 1, None) == pytest.approx(opening, abs=0.002)


def test_the_clearance_check_the_mjcf_and_the_urdf_swing_the_jaw_alike():
    pin, random = pytest.importorskip("pinocchio"), np.random.default_rng(0)
    urdf = pin.buildModelFromXML(build_urdf(SO101))
    placed, swing = urdf.createData(), urdf.getJointId("left_finger_joint")
    for opening in np.linspace(0, 0.15, 12):
        q, angle = SO101.poses["home"] + random.uniform(-0.3, 0.3, 5), opening * SO101.gearing[-1]
        _, data = posed(build_mjcf(SO101, opening=None), [*q, angle])
        pad = data.geom("left_finger")
        out = pad.xpos + pad.xmat.reshape(3, 3) @ (-0.004 - 0.003 - 0.002, 0, 0)
        ball = Obstacle("ball", "sphere", (0.002,), tuple(out))
        assert Clearance(SO101, [ball]).distances(q, opening)[0] == pytest.approx(0.003, abs=1e-4)

        values = np.append(q, np.zeros(urdf.nq - 5))
        values[urdf.joints[swing].idx_q] = angle
        pin.forwardKinematics(urdf, placed, values)
        centre = placed.oMi[swing].act(SO101.jaws.boxes(-1)[0].centre - SO101.jaws.hinge.point)
        assert centre == pytest.approx(pad.xpos, abs=1e-9)
