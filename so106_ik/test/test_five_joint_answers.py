"""The SO-101's closed form: against the maker's chain, itself, and a numerical search."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from so106_core.errors import Refusal
from so106_core.scene import Scene
from so106_ik import Kinematics, pose_from_vector
from so106_ik.poses import gaps

ARM = Kinematics(robot="so101")
LOWER, UPPER = ARM.figures.lower[:5], ARM.figures.upper[:5]
# Each joint's xyz and rpy in so101_new_calib.urdf, of TheRobotStudio/SO-ARM100. All turn about z.
MAKER = [
    ((0.0388353, 0, 0.0624), (3.14159, 0, -3.14159)),
    ((-0.0303992, -0.0182778, -0.0542), (-1.5708, -1.5708, 0)),
    ((-0.11257, -0.028, 0), (0, 0, 1.5708)),
    ((-0.1349, 0.0052, 0), (0, 0, -1.5708)),
    ((0, -0.0611, 0.0181), (1.5708, 0.0486795, 3.14159)),
    ((-0.0079, -0.000218121, -0.0981274), (0, 3.14159, 0)),
]


def random_joints(count, seed=0):
    return np.random.default_rng(seed).uniform(LOWER, UPPER, (count, 5))


def makers_pose(q, exact_pi):
    pose = pose_from_vector([-0.0388353, 0, 0.0024, 0, 0, 0])
    for (xyz, rpy), angle in zip(MAKER, [*q, 0], strict=True):
        if exact_pi:
            rpy = [round(a / np.pi * 2) * np.pi / 2 if abs(a) > 1 else a for a in rpy]
        turn = Rotation.from_euler("xyz", rpy) * Rotation.from_rotvec([0, 0, angle])
        pose = pose @ pose_from_vector([*xyz, *turn.as_rotvec()])
    return pose


def test_fk_matches_the_makers_urdf():
    for q in random_joints(100):
        distance_m, angle_rad = gaps(ARM.fk(q), makers_pose(q, exact_pi=False))
        assert distance_m < 1e-5 and angle_rad < 2.5e-5  # It writes π/2 as 1.5708, six times.
        assert max(gaps(ARM.fk(q), makers_pose(q, exact_pi=True))) < 1e-7


def test_ik_finds_100_000_joint_vectors_again():
    joints = random_joints(100_000)
    poses = np.array([ARM.fk(q) for q in joints])
    answers = ARM.solve_batch(poses)
    assert np.nanmin(abs(answers - joints[:, None]).max(axis=2), axis=1).max() < 1e-6
    for pose, q in zip(poses[:1000], joints, strict=False):
        assert all(max(gaps(ARM.fk(answer), pose)) < 1e-6 for answer in ARM.solve_all(pose))
        found = ARM.solve(pose, q)
        assert found.status == "ok" and found.fold == ARM.fold(q)


def test_a_general_pose_keeps_its_position_and_gives_up_the_least():
    random, excess = np.random.default_rng(1), []
    for q in random_joints(60, 1):
        target = ARM.fk(q) @ pose_from_vector([0, 0, 0, *random.normal(0, 0.4, 3)])
        if np.hypot(*target[:2, 3]) < 0.08:
            continue
        found = ARM.solve(target, q)
        assert found.status == "tilted" and not len(ARM.solve_all(target))
        assert gaps(ARM.fk(found.q), target) == pytest.approx(
            (0, found.orientation_gap_rad), abs=1e-8
        )
        search = minimize(
            lambda x, target=target: gaps(ARM.fk(x), target)[1] ** 2,
            q,
            bounds=list(zip(LOWER, UPPER, strict=True)),
            constraints={"type": "eq", "fun": lambda x, t=target: (ARM.fk(x) - t)[:3, 3]},
        )
        excess += [found.orientation_gap_rad - np.sqrt(search.fun)] if search.success else []
    assert len(excess) > 35 and max(excess) < 0.01


def test_a_position_pitch_and_roll_have_answers_on_both_shoulders():
    counts = set()
    for q in random_joints(300, 2):
        point = ARM.fk(q)[:3, 3]
        if str(ARM.fold(q)).startswith("front"):
            answers = ARM.solve_point(point, q[1:4].sum(), q[4])
            assert abs(answers - q).max(axis=1).min() < 1e-6
            assert all(abs(ARM.fk(answer)[:3, 3] - point).max() < 1e-8 for answer in answers)
            counts |= {str(ARM.fold(answer)) for answer in answers}
    assert len(counts) >= 3


def test_what_has_no_answer_says_why():
    far = ARM.solve(pose_from_vector([0.6, 0, 0.119, 0, np.pi, 0]))
    assert far.status == "out_of_reach" and far.position_gap_m == pytest.approx(0.159, abs=0.002)
    over = ARM.solve(pose_from_vector([0, 0, 0.45, 0, 0, np.pi / 2]))
    assert over.status == "tilted" and over.position_gap_m < 2e-5
    under = pose_from_vector([0.2, 0, -0.02, 0, np.pi, 0])
    assert Kinematics(robot="so101", avoid=Scene()).solve(under).status == "collision"
    with pytest.raises(Refusal, match="5 numbers"):
        ARM.solve(under, np.zeros(6))
    with pytest.raises(Refusal, match="NaN"):
        ARM.solve_all(under * np.nan)
    with pytest.raises(Refusal, match="flipped"):
        ARM.solve(under, fold="front-up-flipped")
