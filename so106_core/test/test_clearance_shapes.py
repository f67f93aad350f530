"""The shape distances, against MuJoCo's."""

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from so106_core.clearance_shapes import solid_distance, sphere_distance


def cases(shape, count=1500):
    """Yield (our distance, MuJoCo's) for shapes near a box, half of them square to it."""
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><option ccd_tolerance="1e-9" ccd_iterations="500"/><worldbody>
        <geom type="box" size="1 1 1"/><geom type="{shape}" size="1 1 1"/></worldbody></mujoco>"""
    )
    data = mujoco.MjData(model)
    rng = np.random.default_rng(1)
    for i in range(count):
        a, b = rng.uniform(0.005, 0.08, (2, 3))
        turn = Rotation.from_rotvec(rng.normal(size=3) * (1.0, 1.0, 1e-3, 0.0)[i % 4]).as_matrix()
        t = rng.uniform(-0.11, 0.11, 3)
        model.geom_size[:] = a, (b[0], b[2], 0) if shape == "cylinder" else b
        data.geom_xpos[:], data.geom_xmat[:] = [np.zeros(3), t], [np.eye(3).ravel(), turn.ravel()]
        if shape == "cylinder":
            b[1] = b[0]
        if shape == "sphere":
            ours = sphere_distance(tuple(a), tuple(t), b[0])
        else:
            solid = (tuple(t), *map(tuple, turn.T), tuple(b))
            ours = solid_distance(tuple(a), solid, shape == "cylinder", 1.0)
        yield ours, mujoco.mj_geomDistance(model, data, 0, 1, 1.0, None)


@pytest.mark.parametrize("shape", ["box", "sphere", "cylinder"])
def test_distances_match_mujoco_and_are_never_larger(shape):
    ours, theirs = np.array(list(cases(shape))).T
    apart, shallow = theirs > 1e-4, (theirs < 0) & (theirs > -0.01)
    assert apart.sum() > 500 and shallow.sum() > 30
    assert (ours <= theirs + 1e-6).all()
    assert (theirs - ours)[apart].max() < 5e-5
    assert (theirs - ours)[shallow].max() < (2e-3 if shape == "cylinder" else 5e-5)
