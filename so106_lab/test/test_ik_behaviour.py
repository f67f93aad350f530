"""Cartesian targets through IK, the controller and the simulated servos, by ground truth."""

from dataclasses import replace

import numpy as np
import pytest

from so106_core.interface.commands import Owner
from so106_core.robot import TICK_RAD
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_ik import Kinematics, pose_from_vector
from so106_ik.poses import gaps
from so106_lab.stack import Stack
from so106_sim.backend import PlantSettings

ARM = Kinematics()
HOME_Q = load_figures().poses["home"]
HOME = ARM.fk(HOME_Q)
DOWN = pose_from_vector([0.22, -0.1, 0.08, 0, np.pi, 0])


def shifted(pose, *shift):
    return pose_from_vector([*shift, 0, 0, 0]) @ pose


def stack_at(q, **options):
    stack = Stack(scene=Scene(start=tuple(q)), **options)
    stack.run(1.0)
    return stack


def go(stack, pose, each=None):
    stack.send_pose(pose)
    assert stack.run_until(lambda: stack.ik.status().state != "tracking", 10.0, each)
    stack.run(1.0, each)
    return stack.ik.status().state


def assert_at(stack, pose):
    distance_m, angle_rad = gaps(stack.backend.plant.tool_pose(), pose)
    assert distance_m < 0.002 and angle_rad < np.radians(0.5)


@pytest.mark.parametrize(
    ("start", "shift"),
    [
        (HOME, (0, 0.2, 0)),
        (DOWN, (0, 0.2, 0)),
        (ARM.fk(np.zeros(6)), (0, 0, -0.2)),
        (shifted(DOWN, -0.12, 0, 0), (0.1414, 0.1414, 0)),
    ],
)
def test_a_20_cm_move_stays_within_3_mm_of_the_line(start, shift):
    stack, points = stack_at(ARM.solve(start).q), []
    target = shifted(start, *shift)
    state = go(stack, target, lambda: points.append(stack.backend.plant.tool_pose()[:3, 3].copy()))
    assert state == "reached"
    assert_at(stack, target)
    off_line = np.linalg.norm(np.cross(points - start[:3, 3], shift), axis=1) / 0.2
    assert off_line.max() < 0.003


def test_k1_jogging_only_the_base_for_a_minute_lets_no_other_joint_drift():
    """The arm is heavier than its model and the integral is off, so it sags all the while."""
    stack = stack_at(HOME_Q, plant=PlantSettings(mass=2.0))
    stack.controller.configure(stack.now_s, ki=(0.0,) * 6)
    stack.run(1.0)
    start, references = stack.view().position[:6].copy(), []
    in_tool = (ARM.jacobian(start)[:, 0].reshape(2, 3) @ ARM.fk(start)[:3, :3]).ravel()
    for tick in range(1200):
        pan_rad_s = 0.3 * np.sign(np.cos(tick / 1200 * 10 * np.pi))
        stack.ik.set_twist(pan_rad_s * in_tool, stack.now_s, stack.view(), "tcp")
        stack.wake(stack.ik)
        stack.run(0.05)
        references.append(stack.view().position[:6].copy())
    sag = np.abs(stack.backend.plant.position[:6] - references[-1])[1:].max()
    moved = np.abs(references - start)
    assert sag > 0.01 and moved[:, 0].max() > 0.8
    assert moved[:, 1:].max() < TICK_RAD / 4
    assert moved[-240:, 1:].max() < moved[:240, 1:].max() + 1e-6  # The last swing, and the first.


def test_k2_from_the_wrist_singularity_to_a_metre_away_and_back():
    stack, speeds = stack_at([0.0, -0.3, 0.2, 0.3, np.pi / 2, 0.0]), []

    def watch():
        speeds.append(np.abs(stack.backend.plant.velocity[:6]).max())

    assert go(stack, HOME, watch) == "reached"
    far = shifted(HOME, 1.0, 0, 0)
    assert go(stack, far, watch) == "unreachable"
    true_gap_m = gaps(stack.backend.plant.tool_pose(), far)[0]
    assert stack.ik.status().values["position_gap_m"] == pytest.approx(true_gap_m, abs=0.002)
    assert go(stack, HOME, watch) == "reached"
    assert_at(stack, HOME)
    assert max(speeds) < 2.2


def test_k3_a_start_outside_a_limit_moves_inward():
    upper = ARM.figures.upper[0]
    stack, pans = stack_at([upper + 0.02, *HOME_Q[1:]]), []
    target = ARM.fk([upper - 0.2, *HOME_Q[1:]])
    assert go(stack, target, lambda: pans.append(stack.view().position[0])) == "reached"
    assert max(pans) <= upper + 0.021
    assert_at(stack, target)


def test_a_streamed_circle_is_followed_closely():
    stack, errors = stack_at(HOME_Q), []

    def circle(time_s):
        return shifted(HOME, 0.05 * np.cos(2 * time_s) - 0.05, 0.05 * np.sin(2 * time_s), 0)

    for tick in range(200):
        stack.send_pose(circle(tick / 50))
        errors.append(gaps(stack.backend.plant.tool_pose(), circle(tick / 50))[0])
        stack.run(0.02)
    assert max(errors[50:]) < 0.006  # 60 ms at this speed.
    assert stack.controller.report.status().values["last_guard"] in ("", "jerk")  # At the start.


def test_a_target_under_the_table_is_blocked_with_no_contact():
    stack, contacts = stack_at(HOME_Q), []
    under = shifted(HOME, 0, 0, -0.2)
    assert go(stack, under, lambda: contacts.extend(stack.backend.plant.contacts())) == "blocked"
    assert contacts == []
    assert stack.backend.plant.tool_pose()[2, 3] < 0.02


def test_a_residual_is_neither_fought_nor_folded_into_the_target():
    stack, target = stack_at(HOME_Q), shifted(HOME, 0, 0.1, 0)
    stack.send_pose(target)
    for _ in range(150):
        stack.controller.residual_joint(stack.joint_message({"wrist_roll": 0.09}), stack.now_s)
        stack.run(0.02)
    assert stack.ik.status().state == "reached"
    assert gaps(ARM.fk(stack.view().position[:6]), target)[1] == pytest.approx(0.09, abs=1e-3)
    stack.run(1.5)
    assert gaps(ARM.fk(stack.view().position[:6]), target)[1] < 1e-4


def test_a_pose_sent_to_an_arm_parked_for_heat_does_not_act_when_it_has_cooled():
    parked, states = ARM.figures.poses["park"], set()
    stack = Stack(scene=Scene(start=tuple(parked)))
    hot = replace(stack.backend.info, hot=("shoulder_lift",))
    stack.controller.set_backend(hot, stack.now_s)
    assert stack.planner.watch_heat(hot, stack.now_s, stack.view())
    stack.run(0.1)
    pose_id = stack.send_pose(ARM.fk(parked + 0.05 * np.eye(6)[0]))
    stack.run(2.1, lambda: states.add(stack.ik.status().state))
    stack.controller.set_backend(stack.backend.info, stack.now_s)
    stack.run(0.2)
    assert states == {"tracking", "idle"}
    (result,) = stack.ik.status().results
    assert result[:2] == (pose_id, "failed") and "shoulder_lift is too hot" in result.cause
    assert stack.view().position[:6] == pytest.approx(parked, abs=1e-6)


def test_it_takes_over_from_a_moving_joint_target_and_gives_way_to_the_next():
    stack, references = stack_at(HOME_Q), []

    def watch():
        references.append(stack.view().position[:6].copy())

    stack.send_joints({"shoulder_pan": 1.5})
    stack.run(0.4, watch)
    assert go(stack, HOME, watch) == "reached"
    assert np.abs(np.diff(references, 2, axis=0)).max() < 10.1e-6  # 10 rad/s², at 1 ms.
    stack.send_pose(shifted(HOME, 0, 0.2, 0))
    stack.run(0.3)
    stack.send_joints(HOME_Q)
    stack.run(2.5)
    assert stack.ik.status().state == "idle"
    assert_at(stack, HOME)


@pytest.mark.parametrize("command", ["twist", "still", "pose", "delta", "pose_chunk"])
@pytest.mark.parametrize(("joint", "speed", "until"), [(2, -2.0, -1.4), (0, 2.0, 2.05)])
def test_it_takes_over_an_arm_that_is_jogged_at_a_limit_at_full_speed(command, joint, speed, until):
    start = np.where(np.arange(6) == joint, until - 0.4 * speed, HOME_Q)
    stack, chunks = Stack(scene=Scene(start=tuple(start))), []
    while (until - stack.view().position[joint]) * speed > 0.0:
        stack.send_joints({ARM.figures.names[joint]: speed}, "velocity")
        stack.run(0.005)
    values = {
        "twist": ([0, 0, 0.05, 0, 0, 0],),
        "still": (np.zeros(6),),
        "pose": (ARM.fk(start),),
        "delta": (shifted(np.eye(4), 0, 0, -0.01),),
        "pose_chunk": ([0.5], [ARM.fk(start)]),
    }[command]
    route = stack.route
    stack.route = lambda chunk: (chunks.append(chunk), route(chunk))
    getattr(stack.ik, f"set_{command.replace('still', 'twist')}")(
        *values, stack.now_s, stack.view()
    )
    stack.run(0.8)
    positions = np.vstack([chunk.positions for chunk in chunks])
    assert positions == pytest.approx(
        positions.clip(ARM.figures.lower[:6], ARM.figures.upper[:6]), abs=1e-3
    )
    assert stack.view().owner is Owner.IK
    if command == "pose":  # On its way the elbow has passed straight, onto another fold.
        assert stack.run_until(lambda: stack.ik.status().state != "tracking", 5.0)
        assert stack.ik.status().values["cause"] == ("other_fold" if joint == 2 else "")
