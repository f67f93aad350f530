"""The closed form: complete, exact, and the same as an independent solver's."""

from dataclasses import replace

import numpy as np
import pytest

from five_joints import FIVE_JOINTS
from so106_core.clearance import Clearance
from so106_core.errors import Refusal, So106Error
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_ik import Fold, Kinematics, Outcome, pose_from_vector
from so106_ik.folds import fold_depths
from so106_ik.geometry import BEND_AT_ZERO, pack_geometry
from so106_ik.poses import gaps

FIGURES = load_figures()
LOWER, UPPER = FIGURES.lower[:6], FIGURES.upper[:6]
GEOMETRY = pack_geometry(FIGURES, FIGURES.tcp)
STRETCHED = -GEOMETRY[BEND_AT_ZERO]
ARM = Kinematics()


def random_joints(count, seed=0):
    return np.random.default_rng(seed).uniform(LOWER, UPPER, (count, 6))


def changed_joint(figures, index, **changes):
    joints = list(figures.joints)
    joints[index] = replace(joints[index], **changes)
    return replace(figures, joints=tuple(joints))


def plain_fk(figures, joints):
    """The product of exponentials in NumPy, for many joint vectors. It shares no code with `fk`."""
    poses = np.eye(4)
    for joint, angle in zip(figures.joints, np.transpose(joints), strict=True):
        cross = np.cross(np.eye(3), joint.axis)
        twist = np.zeros((4, 4))
        twist[:3, :3], twist[:3, 3] = cross, -cross @ joint.point
        sine, cosine = np.sin(angle)[:, None, None], np.cos(angle)[:, None, None]
        poses = poses @ (np.eye(4) + sine * twist + (1 - cosine) * twist @ twist)
    return poses @ figures.tcp


def assert_complete(arm, joints, tolerance_rad):
    """Every answer closes inside the limits, and `solve` finds the original again."""
    figures = arm.figures
    for q, pose in zip(joints, plain_fk(figures, joints), strict=True):
        answers = arm.solve_all(pose, near=q)
        assert np.abs(answers - q).max(axis=1).min() < tolerance_rad
        assert np.abs(plain_fk(figures, answers) - pose).max() < 1e-8
        assert (answers >= figures.lower[:6]).all() and (answers <= figures.upper[:6]).all()
        solution = arm.solve(pose, q)
        assert solution.status == "ok"
        assert np.abs(solution.q - q).max() < tolerance_rad


def test_100000_random_joint_vectors_are_found_and_every_answer_closes():
    joints = random_joints(100_000)
    poses = plain_fk(FIGURES, joints)
    answers = ARM.solve_batch(poses)
    assert np.nanmin(np.abs(answers - joints[:, None]).max(axis=2), axis=1).max() < 1e-6
    index, slot = np.nonzero(np.isfinite(answers[..., 0]))
    found = answers[index, slot]
    assert np.abs(plain_fk(FIGURES, found) - poses[index]).max() < 1e-8
    assert (found >= LOWER).all() and (found <= UPPER).all()


def test_each_slot_holds_its_own_fold_and_the_three_solvers_agree():
    poses = plain_fk(FIGURES, random_joints(300, 1))
    seen = set()
    for pose, slots in zip(poses, ARM.solve_batch(poses), strict=True):
        filled = np.flatnonzero(np.isfinite(slots[:, 0]))
        assert np.array_equal(ARM.solve_all(pose), slots[filled])
        for slot in filled:
            assert ARM.fold(slots[slot]) == slot
            assert np.array_equal(ARM.solve(pose, fold=str(Fold(slot))).q, slots[slot])
        seen.update(filled)
    assert seen == set(range(8))


def test_the_answer_sets_match_eaiks():
    robot = pytest.importorskip("eaik.IK_HP").HPRobot
    points = [np.zeros(3), *(joint.point for joint in FIGURES.joints), FIGURES.tcp[:3, 3]]
    eaik = robot(np.array([joint.axis for joint in FIGURES.joints]), np.diff(points, axis=0))
    for pose in plain_fk(FIGURES, random_joints(2000, 2)):
        from_zero = pose.copy()
        from_zero[:3, :3] = pose[:3, :3] @ FIGURES.tcp[:3, :3].T
        result = eaik.IK(from_zero)
        theirs = (result.Q[~np.array(result.is_LS)] + np.pi) % (2 * np.pi) - np.pi
        theirs = theirs[((theirs >= LOWER) & (theirs <= UPPER)).all(axis=1)]
        ours = ARM.solve_all(pose)
        apart = np.abs(ours[:, None] - theirs).max(axis=2)
        assert len(ours) == len(theirs)
        assert apart.min(axis=0).max() < 1e-6 and apart.min(axis=1).max() < 1e-6


@pytest.mark.parametrize("offset", [0.0, 1e-9, -1e-6, 1e-3])
def test_stretched_elbow(offset):
    joints = random_joints(150, 3)
    joints[:, 2] = STRETCHED + offset
    assert_complete(ARM, joints, 1e-5)


@pytest.mark.parametrize("offset", [0.0, -1e-6])
def test_folded_elbow(offset):
    """The real elbow's limit comes first, so this arm's is widened."""
    joints = random_joints(150, 4)
    joints[:, 2] = STRETCHED + np.pi + offset
    assert_complete(Kinematics(figures=changed_joint(FIGURES, 2, upper=2.5)), joints, 1e-4)
    assert ARM.solve(ARM.fk(joints[0]), fold=0).status != "ok"


@pytest.mark.parametrize("yaw", [np.pi / 2, -np.pi / 2, np.pi / 2 + 1e-10, np.pi / 2 - 1e-6])
def test_wrist_singularity(yaw):
    joints = random_joints(150, 5)
    joints[:, 4] = yaw
    assert_complete(ARM, joints, 1e-5)


def test_at_the_wrist_singularity_the_nearest_member_of_the_family_is_picked():
    joints, nears = random_joints(40, 6), random_joints(40, 7)
    joints[:, 4] = np.pi / 2
    for q, near in zip(joints, nears, strict=True):
        pose = ARM.fk(q)
        best = ARM.solve(pose, near)
        family = [q, *(a for seed in random_joints(20, 8) for a in ARM.solve_all(pose, seed))]
        assert np.abs(ARM.fk(best.q) - pose).max() < 1e-8
        distances = np.linalg.norm(np.array(family) - near, axis=1)
        assert np.linalg.norm(best.q - near) <= distances.min() + 1e-6


def test_shoulder_singularity():
    """The wrist centre is straight above the pan axis, but for the arm's side offset."""
    brentq = pytest.importorskip("scipy.optimize").brentq
    joints = []
    for q in random_joints(400, 9):

        def ahead(lift, q=q):
            return fold_depths(GEOMETRY, np.r_[q[0], lift, q[2:]])[0]

        if ahead(LOWER[1]) * ahead(UPPER[1]) < 0:
            joints.append(np.r_[q[0], brentq(ahead, LOWER[1], UPPER[1], xtol=1e-15), q[2:]])
    assert len(joints) > 100
    assert_complete(ARM, np.array(joints), 1e-5)


@pytest.mark.parametrize("joint", range(6))
def test_a_joint_exactly_at_a_limit(joint):
    joints = random_joints(60, 10)
    joints[:30, joint], joints[30:, joint] = LOWER[joint], UPPER[joint]
    assert_complete(ARM, joints, 1e-6)


@pytest.mark.parametrize("joint", range(3))
def test_just_past_a_limit_is_named_and_the_gap_is_small(joint):
    for q in random_joints(20, 11):
        q[joint] = UPPER[joint] + 1e-3
        solution = ARM.solve(ARM.fk(q), q, ARM.fold(q))
        assert solution.status is Outcome.JOINT_LIMIT
        assert solution.q[joint] == UPPER[joint]
        assert solution.position_gap_m < 1e-3 and solution.orientation_gap_rad < 2e-3


@pytest.mark.parametrize("beyond_m", [1e-6, 1e-3, 0.5])
def test_just_out_of_reach_is_named_with_the_closest_pose(beyond_m):
    for q in random_joints(20, 12) * [1, 0.2, 0, 0.1, 0.1, 1] + [0, 0.8, STRETCHED, 0, 0, 0]:
        edge, jacobian = ARM.fk(q), ARM.jacobian(q)
        outward = np.cross(jacobian[3:, 1], jacobian[:3, 1] - jacobian[:3, 3])
        target = edge.copy()
        target[:3, 3] -= beyond_m * outward / np.linalg.norm(outward)
        solution = ARM.solve(target, q, Fold.FRONT_UP_DIRECT)
        assert solution.status is Outcome.OUT_OF_REACH
        assert np.allclose(solution.pose, ARM.fk(solution.q))
        assert solution[4:] == pytest.approx(gaps(solution.pose, target))
        assert 0.3 * beyond_m < solution.position_gap_m <= 1.001 * beyond_m


def test_a_named_fold_is_kept_even_with_no_answer_on_it():
    far = pose_from_vector([0.9, 0.1, 0.2, 0, 1.5, 0])
    assert ARM.solve_all(far).shape == (0, 6)
    assert np.isnan(ARM.solve_batch([far])).all()
    for fold in Fold:
        solution = ARM.solve(far, fold=fold)
        sides = [-1 if fold & bit else 1 for bit in (4, 2, 1)]
        assert (np.multiply(fold_depths(GEOMETRY, solution.q), sides) > -1e-5).all()


def test_another_tool_length_or_axis_direction_just_works():
    longer = changed_joint(FIGURES, 2, point=np.add(FIGURES.joints[2].point, [0.01, 0.02, 0.05]))
    bent_tool = replace(FIGURES, tcp=FIGURES.tcp @ pose_from_vector([0.03, 0.01, 0, 0.4, 0.2, 1]))
    reversed_yaw = changed_joint(FIGURES, 4, axis=np.array([0.0, 0.0, 1.0]))
    for figures in (load_figures("none"), longer, bent_tool, reversed_yaw):
        assert_complete(Kinematics(figures=figures), random_joints(60, 13), 1e-6)
    with pytest.raises(So106Error, match="axis of elbow_flex"):
        Kinematics(figures=changed_joint(FIGURES, 2, axis=np.array([1.0, 0.0, 0.0])))


def test_colliding_answers_can_be_left_out():
    scene = Scene((Obstacle("post", "cylinder", (0.03, 0.4), (0.2, 0.1, 0.2)),))
    careful, clearance = Kinematics(avoid=scene), Clearance(FIGURES, scene.obstacles)
    poses = plain_fk(FIGURES, random_joints(150, 14))
    outcomes = set()
    for pose, slots in zip(poses, careful.solve_batch(poses), strict=True):
        clear = [q for q in ARM.solve_all(pose) if min(clearance.distances(q)) >= 0]
        assert np.array_equal(careful.solve_all(pose), np.reshape(clear, (-1, 6)))
        assert np.isfinite(slots[:, 0]).sum() == len(clear)
        solution = careful.solve(pose)
        assert solution.status is (Outcome.OK if clear else Outcome.COLLISION)
        assert not clear or min(clearance.distances(solution.q)) >= 0
        outcomes.add(solution.status)
    assert len(outcomes) == 2


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        (np.eye(3), "4 × 4"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.diag([0.0, 0.0, 0.0, 1.0]), "no rotation"),
        (np.diag([1.0, 1.0, -1.0, 1.0]), "right-handed"),
        (ARM.fk(np.zeros(6)).T, "transposed"),
        ("pose", "numbers"),
    ],
)
def test_a_bad_pose_is_refused_with_the_cause(pose, cause):
    for call in (ARM.solve, ARM.solve_all, lambda pose: ARM.solve_batch([pose])):
        with pytest.raises(Refusal, match=cause):
            call(pose)


def test_other_bad_input_is_refused_with_the_cause():
    pose = ARM.fk([0, 0, 0, 0, 0, 0])
    for call, cause in (
        (lambda: ARM.fk(np.zeros(7)), "6 numbers"),
        (lambda: ARM.jacobian([np.inf] * 6), "finite"),
        (lambda: ARM.solve(pose, [np.nan] * 6), "near must be finite"),
        (lambda: ARM.solve(pose, fold="up"), "front-up-direct"),
        (lambda: ARM.solve_batch([pose, 2 * pose]), "pose 1"),
        (lambda: Kinematics("hand"), "tcp or flange"),
    ):
        with pytest.raises(Refusal, match=cause):
            call()
    assert ARM.solve_batch([]).shape == (0, 8, 6)
    assert ARM.solve(pose.astype(np.float32).tolist()).status == "ok"


def test_five_joints_have_answers_with_the_tool_beside_the_arms_plane():
    five, q = Kinematics(figures=FIVE_JOINTS), [0.4, -0.3, 0.2, 0.9, -1.0]
    assert five.solve(five.fk(q), q).q == pytest.approx(q)
    with pytest.raises(So106Error, match="needs 5 or 6 joints, and this arm has 4"):
        Kinematics(figures=replace(FIVE_JOINTS, joints=FIVE_JOINTS.joints[1:]))
