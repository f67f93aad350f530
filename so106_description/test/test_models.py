"""The MJCF and the URDF, against the maker's poses and against each other."""

import xml.etree.ElementTree as ET
from pathlib import Path

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from so106_core.scene import Obstacle, Scene
from so106_description.appearance import link_parts
from so106_description.figures import load_figures, tool_names
from so106_description.mjcf import build_mjcf
from so106_description.urdf import build_urdf

POSES = Path(__file__).resolve().parents[3] / "shared" / "data" / "flange_poses.csv"
FIGURES = load_figures()
RANDOM_Q = np.random.default_rng(0).uniform(FIGURES.lower[:6], FIGURES.upper[:6], (20, 6))


def in_mujoco(figures, q, **options):
    model = mujoco.MjModel.from_xml_string(build_mjcf(figures, **options))
    data = mujoco.MjData(model)
    data.qpos[: len(q)] = q
    mujoco.mj_forward(model, data)
    return model, data


def in_pinocchio(figures, q, opening=0.0):
    pin = pytest.importorskip("pinocchio")
    model = pin.buildModelFromXML(build_urdf(figures))
    data, full = model.createData(), np.full(model.nq, opening / 2)
    full[:6] = q
    pin.framesForwardKinematics(model, data, full)
    poses = {frame.name: data.oMf[i].homogeneous for i, frame in enumerate(model.frames)}
    return poses, pin.computeGeneralizedGravity(model, data, full)[:6], pin.crba(model, data, full)


def mujoco_site(figures, q, name):
    site = in_mujoco(figures, q, visuals=False)[1].site(name)
    return np.block([[site.xmat.reshape(3, 3), site.xpos[:, None]], [np.eye(4)[3]]])


@pytest.mark.skipif(not POSES.exists(), reason="the maker's poses are not here")
@pytest.mark.parametrize(
    "flange",
    [lambda q: mujoco_site(FIGURES, q, "flange"), lambda q: in_pinocchio(FIGURES, q)[0]["flange"]],
    ids=["mjcf", "urdf"],
)
def test_the_flange_is_where_the_makers_model_has_it(flange):
    for row in np.loadtxt(POSES, delimiter=",", skiprows=1):
        pose = flange(row[:6])
        turn = Rotation.from_matrix(pose[:3, :3]) * Rotation.from_rotvec(row[9:]).inv()
        assert np.linalg.norm(pose[:3, 3] - row[6:9]) < 1e-6
        assert turn.magnitude() < 1e-6


@pytest.mark.parametrize("tool", tool_names())
@pytest.mark.parametrize("opening", [0.0, None])
def test_both_models_agree_on_tool_pose_gravity_and_inertia(tool, opening):
    figures = load_figures(tool)
    for q in RANDOM_Q:
        model, data = in_mujoco(figures, q, opening=opening, visuals=False)
        poses, gravity, inertia = in_pinocchio(figures, q)
        assert poses["tcp"] == pytest.approx(mujoco_site(figures, q, "tcp"), abs=1e-9)
        assert data.qfrc_bias[:6] == pytest.approx(gravity, abs=1e-9)
        column = np.empty(model.nv)
        mujoco.mj_mulM(model, data, column, np.eye(model.nv)[5])
        column[5] -= model.dof_armature[5]
        assert column[:6] == pytest.approx(inertia[:6, 5], abs=1e-8)


def test_the_geoms_that_collide_are_the_envelopes():
    model, data = in_mujoco(FIGURES, np.zeros(6))
    links = [FIGURES.base, *(joint.link for joint in FIGURES.joints)]
    boxes = {f"{link.name}_{i}": box for link in links for i, box in enumerate(link.boxes)}
    solid = {model.geom(i).name for i in np.flatnonzero(model.geom_contype)}
    assert solid == {*boxes, "table", "left_finger", "right_finger"}
    assert (model.nq, data.ncon) == (6, 0)
    for name, box in boxes.items():
        assert data.geom(name).xpos == pytest.approx(box.centre)
        assert model.geom(name).size == pytest.approx(box.half_size)


def test_the_fingers_open_alike_in_every_form():
    fixed = in_mujoco(FIGURES, np.zeros(6), opening=0.06)
    sliding = in_mujoco(FIGURES, [0] * 6 + [0.03] * 2, opening=None)
    assert sliding[1].tendon("gripper").length == pytest.approx(0.06)
    for _, data in (fixed, sliding):
        across = data.geom("left_finger").xpos - data.geom("right_finger").xpos
        assert across == pytest.approx([0, 0.06 + 0.02, 0])  # Each is 20 mm thick.
    poses = in_pinocchio(FIGURES, np.zeros(6), 0.06)[0]
    assert (poses["left_finger"] - poses["right_finger"])[:3, 3] == pytest.approx([0, 0.06, 0])
    mimics = [mimic.attrib for mimic in ET.fromstring(build_urdf(FIGURES)).iter("mimic")]
    assert mimics == [{"joint": "gripper", "multiplier": "0.5"}] * 2


def test_the_picture_stays_within_4_mm_of_the_envelopes():
    for link in [FIGURES.base, *(joint.link for joint in FIGURES.joints)]:
        for part in link_parts(FIGURES, link):
            overhangs = [
                (np.abs(part.centre - box.centre) + part.half_size - box.half_size).max()
                for box in link.boxes
            ]
            assert min(overhangs) < 0.004, link.name


def test_obstacles_are_placed_and_loose_ones_are_free():
    scene = Scene(
        (
            Obstacle('<a & "b">', "cylinder", (0.02, 0.3), (0.3, 0.3, 0.1), (0.3, -0.5, 0.2)),
            Obstacle("cube", "box", (0.03, 0.04, 0.05), (0.3, -0.3, 0.1), mass=0.1),
        )
    )
    model, data = in_mujoco(FIGURES, np.zeros(6), scene=scene)
    turned = Rotation.from_rotvec((0.3, -0.5, 0.2)).as_matrix()
    assert data.geom("obstacle_0").xmat == pytest.approx(turned.ravel())
    assert model.geom("obstacle_0").size[:2] == pytest.approx([0.02, 0.15])
    assert model.geom("obstacle_1").size == pytest.approx([0.015, 0.02, 0.025])
    assert (model.nq, model.body("obstacle_1").mass[0]) == (13, pytest.approx(0.1))


@pytest.mark.parametrize("name", FIGURES.poses)
@pytest.mark.parametrize("opening", [0.0, 0.085])
def test_named_poses_are_15_mm_clear(name, opening):
    model, data = in_mujoco(FIGURES, FIGURES.poses[name], opening=opening, visuals=False)
    for a in range(model.ngeom):
        for b in range(a):
            names = {model.geom(a).name, model.geom(b).name}
            fixed = "base_link_0" in names and "table" in names
            apart = abs(model.geom_bodyid[a] - model.geom_bodyid[b]) > 1
            if apart and not fixed and names != {"forearm_link_0", "wrist_yaw_link_0"}:
                assert mujoco.mj_geomDistance(model, data, a, b, 0.05, None) > 0.015, names
    assert data.ncon == 0
