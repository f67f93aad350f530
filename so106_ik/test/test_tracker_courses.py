"""`IkCore` with twists, steps and pose chunks, in front of a perfect controller."""

import numpy as np
import pytest

from so106_core.clearance import GUARD_MARGIN_M, Clearance
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_ik import Fold, Kinematics, pose_from_vector
from so106_ik.poses import gaps

FIGURES = load_figures()
ARM = Kinematics()
HOME = ARM.fk(FIGURES.poses["home"])


def shifted(x=0.0, y=0.0, z=0.0):
    return pose_from_vector([x, y, z, 0, 0, 0]) @ HOME


def circle(time_s, rate=1.5):
    return shifted(0.05 * np.cos(rate * time_s) - 0.05, 0.05 * np.sin(rate * time_s))


def jog(arm, twist, seconds, frame="base_link"):
    for _ in range(round(seconds / 0.02)):
        arm.send("twist", twist, frame=frame)
        arm.run(0.02)


@pytest.mark.parametrize(("frame", "axes"), [("base_link", np.eye(3)), ("tcp", HOME[:3, :3])])
def test_a_twist_moves_at_its_speed_and_stops_after_the_last_one(ik_rig, frame, axes):
    arm, velocity = ik_rig(), np.array([-0.02, 0.04, -0.01])
    jog(arm, [*velocity, 0, 0, 0], 1.0, frame)
    arm.run(0.6)
    velocities = np.diff(arm.poses[:, :3, 3], axis=0) / arm.step_s
    assert np.abs(velocities[30:115] - axes @ velocity).max() < 1e-3
    assert np.abs(velocities[140:]).max() < 1e-6
    assert gaps(arm.pose, HOME)[1] < 1e-4 and arm.state == "idle"


def test_an_angular_twist_turns_about_the_tool_point(ik_rig):
    arm = ik_rig()
    jog(arm, [0, 0, 0, 0, -0.2, 0], 1.0)
    arm.settle()
    assert np.abs(arm.poses[:, :3, 3] - HOME[:3, 3]).max() < 2e-4
    assert gaps(arm.pose, HOME)[1] == pytest.approx(0.2 * 1.18, abs=0.01)


def test_a_twist_that_is_too_fast_keeps_its_direction_even_while_braking(ik_rig):
    arm, direction = ik_rig([-0.5, -0.6, 0.5, 0.9, 0.0, 0.0]), np.array([0.3, -0.9, 0.1])
    jog(arm, [*(50 * direction), 0, 0, 0], 0.5)
    jog(arm, np.zeros(6), 0.6)
    moved = arm.poses[:, :3, 3] - arm.poses[0, :3, 3]
    assert np.linalg.norm(moved[-1]) > 0.1
    assert np.linalg.norm(np.cross(moved, direction), axis=1).max() < 1e-3
    assert max(arm.limit_shares()) < 0.86


def test_a_twist_stops_at_full_stretch_without_winding_up(ik_rig):
    arm = ik_rig()
    jog(arm, [0.1, 0, 0, 0, 0, 0], 3.0)
    assert arm.state == "unreachable"
    assert np.abs(arm.pose - HOME)[1:3, 3].max() < 0.005
    stretched = arm.pose[0, 3]
    jog(arm, [-0.05, 0, 0, 0, 0, 0], 1.5)
    assert arm.state == "tracking" and arm.pose[0, 3] < stretched - 0.04
    assert {ARM.fold(q) for q in arm.history} == {Fold.FRONT_UP_DIRECT}
    assert max(arm.limit_shares()) < 0.86


@pytest.mark.parametrize("axis", range(6))
def test_k2_a_twist_from_the_wrist_singularity_is_bounded(ik_rig, axis):
    arm = ik_rig([0.0, -0.3, 0.2, 0.3, np.pi / 2, 0.0])
    jog(arm, np.eye(6)[axis] * (0.05 if axis < 3 else 0.3), 1.0)
    assert max(arm.limit_shares()) < 0.86
    assert np.abs(arm.q - arm.history[0]).max() < 1.0
    distance_m, angle_rad = gaps(arm.pose, arm.poses[0])
    assert distance_m > 0.03 or angle_rad > 0.2 or arm.state in ("unreachable", "blocked")


@pytest.mark.parametrize(
    ("twist", "pair"),
    [((0, 0, -0.2, 0, 0, 0), "table"), ((0, 0.2, 0, 0, 0, 0), "ball"), ((-0.2, 0, 0, 0, 0, 0), "")],
)
def test_a_twist_is_held_off_the_table_obstacles_and_the_arm(ik_rig, twist, pair):
    arm, ball = ik_rig(), Obstacle("ball", "sphere", (0.05,), (0.36, 0.1, 0.14))
    arm.core.set_obstacles([ball], arm.now_s)
    jog(arm, twist, 2.5)
    clearance = Clearance(FIGURES, [ball])
    assert min(min(clearance.distances(q)) for q in arm.history) > GUARD_MARGIN_M
    assert arm.state != "tracking" and pair in arm.values["reason"]


@pytest.mark.parametrize("frame", ["base_link", "tcp"])
def test_steps_add_up_exactly(ik_rig, frame):
    arm, step = ik_rig(), pose_from_vector([-0.002, 0.003, 0, 0, 0, 0.01])
    expected = HOME.copy()
    for _ in range(20):
        arm.send("delta", step, frame=frame)
        arm.run(0.04)
        if frame == "tcp":
            expected = expected @ step
        else:
            expected[:3, :3] = step[:3, :3] @ expected[:3, :3]
            expected[:3, 3] += step[:3, 3]
    assert arm.settle() == "reached"
    assert np.abs(arm.pose - expected).max() < 1e-6


def test_steps_into_the_table_do_not_pile_up(ik_rig):
    arm = ik_rig()
    for _ in range(100):
        arm.send("delta", pose_from_vector([0, 0, -0.005, 0, 0, 0]))
        arm.run(0.04)
    assert arm.settle() == "blocked"
    low = arm.pose
    assert gaps(low, HOME)[1] < 0.05
    arm.send("delta", pose_from_vector([0, 0, 0.02, 0, 0, 0]))
    assert arm.settle() == "reached"
    assert arm.pose[2, 3] - low[2, 3] == pytest.approx(0.02, abs=1e-4)


@pytest.mark.parametrize("every_s", [4.0, 0.2])
def test_pose_chunks_are_followed_on_time(ik_rig, every_s):
    arm, times = ik_rig(), np.arange(1, 121) / 30
    for start_s in np.arange(0, 4, every_s):
        arm.send("pose_chunk", times, [circle(start_s + time_s) for time_s in times])
        arm.run(every_s)
    errors = [gaps(pose, circle(i * arm.step_s))[0] for i, pose in enumerate(arm.poses)]
    assert max(errors[70:380]) < 5e-4
    assert arm.settle() == "reached"
    assert gaps(arm.pose, circle(start_s + 4))[0] < 1e-4
    assert max(arm.limit_shares()) < 0.86


def test_a_chunk_that_is_too_fast_is_followed_late_but_on_its_path(ik_rig):
    arm, times = ik_rig(), np.arange(61) / 100
    arm.send("pose_chunk", times, [circle(time_s, 10.0) for time_s in times])
    assert arm.settle() == "reached"
    radii = np.linalg.norm(arm.poses[:, :2, 3] - shifted(-0.05)[:2, 3], axis=1)
    assert np.abs(radii - 0.05).max() < 0.002
    assert arm.poses[:, 0, 3].min() < HOME[0, 3] - 0.098
    assert max(arm.limit_shares()) < 0.86


def test_sparse_waypoints_give_straight_lines_and_pauses(ik_rig):
    arm, corner = ik_rig(), shifted(y=0.1)
    arm.send("pose_chunk", [1, 2, 3], [corner, corner, shifted(y=0.1, z=-0.05)])
    assert arm.settle() == "reached"
    poses = arm.poses
    assert gaps(poses[60], shifted(y=0.06))[0] < 0.002
    assert max(gaps(pose, corner)[0] for pose in poses[125:190]) < 1e-4
    assert gaps(poses[260], shifted(y=0.1, z=-0.03))[0] < 0.002


def test_a_late_chunk_starts_within_the_limits(ik_rig):
    arm, times = ik_rig(), np.arange(30) / 30
    poses = [shifted(y=0.1 * time_s) for time_s in times]
    arm.send("pose_chunk", times, poses, stamp_s=arm.now_s - 0.7)
    assert arm.settle() == "reached"
    assert gaps(arm.pose, poses[-1])[0] < 1e-4
    assert max(arm.limit_shares()) < 0.86


def test_a_chunk_through_the_table_is_blocked_there_and_then_carries_on(ik_rig):
    arm = ik_rig()
    arm.send("pose_chunk", [1.5, 3.0], [shifted(z=-0.2), shifted(y=0.05)])
    arm.run(3.0)
    assert "blocked" in arm.states
    assert arm.settle() == "reached"
    clearance = Clearance(FIGURES)
    assert min(clearance.distances(q)[0] for q in arm.history) > GUARD_MARGIN_M


def test_brake_stops_on_the_line(ik_rig):
    arm = ik_rig()
    arm.send("pose", shifted(y=0.22))
    arm.run(0.5)
    arm.core.brake()
    assert arm.settle() == "idle"
    assert arm.pose[1, 3] < HOME[1, 3] + 0.19
    assert np.abs(arm.poses - HOME)[:, [0, 2], 3].max() < 5e-4
