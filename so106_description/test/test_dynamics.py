"""The compiled chain and dynamics, against MuJoCo."""

import mujoco
import numpy as np
import pytest

from five_joints import FIVE_JOINTS, YAW
from so106_core.chain import forward, link_frames, pack_chain
from so106_core.dynamics import joint_torques, mass_matrix, pack_bodies
from so106_description.figures import load_figures
from so106_description.mjcf import build_mjcf


@pytest.mark.parametrize("figures", [load_figures(), load_figures("none"), FIVE_JOINTS])
def test_torques_and_inertia_match_mujoco(figures):
    dof, rng = figures.dof, np.random.default_rng(0)
    chain, bodies = pack_chain(figures), pack_bodies(figures)
    model = mujoco.MjModel.from_xml_string(build_mjcf(figures))
    data, frames, inertia = mujoco.MjData(model), np.empty((dof + 1, 3, 4)), np.empty((dof, dof))
    for _ in range(20):
        data.qpos, data.qvel, qdd = rng.uniform(-1.5, 1.5, (3, dof))
        mujoco.mj_forward(model, data)
        inertial = np.empty(dof)
        mujoco.mj_mulM(model, data, inertial, qdd)
        torques = joint_torques(chain, bodies, data.qpos.copy(), data.qvel.copy(), qdd)
        assert torques == pytest.approx(inertial + data.qfrc_bias, abs=1e-6)
        link_frames(chain, data.qpos.copy(), frames)
        mass_matrix(chain, bodies, frames, inertia)
        assert inertia @ qdd == pytest.approx(inertial, abs=1e-6)


def test_a_chain_of_five_joints_is_the_chain_of_six_with_one_locked():
    five, six = pack_chain(FIVE_JOINTS), pack_chain(load_figures())
    for q in np.random.default_rng(0).uniform(-1.5, 1.5, (20, 5)):
        pose, jacobian = forward(six, np.insert(q, YAW, 0.0))
        assert forward(five, q)[0] == pytest.approx(pose)
        assert forward(five, q)[1] == pytest.approx(np.delete(jacobian, YAW, axis=1))
