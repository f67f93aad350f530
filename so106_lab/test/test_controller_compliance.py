"""Impedance, freedrive, efforts and the gripper, against ground truth."""

from dataclasses import replace

import numpy as np
import pytest

from lockstep_trace import Trace
from so106_control.impedance import MAX_FORCE_N
from so106_core.errors import Refusal
from so106_core.robot import ARM_RATES
from so106_core.scene import Obstacle, Scene
from so106_ik import Kinematics
from so106_lab.stack import Loop, Stack
from so106_sim.backend import PlantSettings

KINEMATICS = Kinematics()
DEPTH_M = 0.06
both_actuators = pytest.mark.parametrize("actuator", ["servo", "ideal"])


def pointing_down(z, x=0.25, y=-0.045):
    pose = np.array([[0, -1, 0, x], [-1, 0, 0, y], [0, 0, -1, z], [0, 0, 0, 1.0]])
    return KINEMATICS.solve(pose, np.array([0, 0, 0, 1.5, 0, 0])).q


def over_the_table(actuator, mode="impedance", z=0.03, obstacles=(), **options):
    scene = Scene(obstacles, start=tuple(pointing_down(z)))
    stack = Stack(scene=scene, actuator=actuator, **options)
    stack.controller.configure(stack.now_s, mode=mode)
    stack.run(0.3)
    return stack


def glide(stack, points, seconds):
    """Move the tool's target, pointing down, in a straight line between two (z, x, y)."""
    share = (1 - np.cos(np.linspace(0, np.pi, 40))) / 2
    start, end = np.array(points)
    rows = [pointing_down(*(start + s * (end - start))) for s in share]
    stack.send_chunk(np.linspace(0, seconds, 40), rows)


def press(stack, stiffness):
    stack.controller.target_stiffness(np.array([stiffness] * 3 + [8.0] * 3))
    glide(stack, [[0.03], [-DEPTH_M]], 1.5)
    stack.run(3.0)
    return Trace(stack).run(1.0).contact[:, 2]


@both_actuators
def test_the_resting_force_follows_the_spring_without_chatter(actuator):
    stiffnesses = np.array([50.0, 100.0, 150.0, 200.0, 250.0])
    forces = np.array([press(over_the_table(actuator), k) for k in stiffnesses])
    print(actuator, forces.mean(axis=1).round(2))
    assert np.abs(forces.mean(axis=1) - stiffnesses * DEPTH_M).max() <= 2.5
    assert np.polyfit(stiffnesses, forces.mean(axis=1), 1)[0] == pytest.approx(DEPTH_M, rel=0.15)
    assert np.ptp(forces, axis=1).max() < 0.5
    unguarded = press(over_the_table(actuator, "position", guarded=False), 100.0)
    print("position mode", unguarded.mean())
    assert forces[1].mean() < unguarded.mean() / 2


@both_actuators
def test_wiping_keeps_contact(actuator):
    stack = over_the_table(actuator)
    press(stack, 150.0)
    glide(stack, [[-DEPTH_M, 0.25, -0.045], [-DEPTH_M, 0.25, 0.13]], 2.0)
    trace = Trace(stack).run(2.5)
    assert trace.contact[:, 2].min() > 3.0
    assert stack.backend.plant.tool_pose()[1, 3] > 0.07


@both_actuators
def test_the_force_is_capped_and_stiffness_changes_in_contact(actuator):
    stack = over_the_table(actuator)
    press(stack, 100.0)
    stack.controller.target_stiffness(np.array([500.0] * 3 + [8.0] * 3))
    trace = Trace(stack).run(2.0)
    assert trace.contact[:, 2].max() < MAX_FORCE_N + 2.5
    assert trace.contact[-1, 2] > MAX_FORCE_N - 4.0
    assert "force" in trace.guards


@both_actuators
def test_a_wrench_adds_to_the_spring(actuator):
    stack = over_the_table(actuator, z=0.001)
    stack.controller.target_wrench(np.array([0, 0, 8.0, 0, 0, 0]), "tcp", stack.now_s, stack.now_s)
    assert Trace(stack).run(2.0).contact[-1, 2] == pytest.approx(8.0, abs=2.0)


@both_actuators
@pytest.mark.parametrize("how", ["mode", "stop"])
def test_turning_stiff_in_contact_relieves_the_force_with_no_step(actuator, how):
    stack = over_the_table(actuator)
    before = press(stack, 200.0).mean()
    trace = Trace(stack).run(0.01)
    if how == "mode":
        stack.controller.configure(stack.now_s, mode="position")
    else:
        stack.controller.stop(stack.now_s)
    trace.run(2.0)
    assert trace.contact[:, 2].max() < before + 1.0
    assert trace.contact[-1, 2] < 4.0
    assert np.abs(trace.torque[10] - trace.torque[9]).max() < 0.01
    assert (trace.limit_use() <= np.array(ARM_RATES) * 1.0001).all()
    assert KINEMATICS.fk(trace.reference[-1])[2, 3] > -0.002


@both_actuators
def test_freedrive_carries_the_arm_and_leaves_it_where_it_is_put(actuator):
    stack = over_the_table(actuator, "freedrive", z=0.08)
    start = stack.backend.plant.tool_pose()[:3, 3].copy()
    assert np.ptp(Trace(stack).run(2.0).true_position, axis=0).max() < 0.005
    stack.backend.plant.push(np.array([0.0, 2.0, 3.0]), np.zeros(3))
    tool = stack.backend.plant.tool_pose
    assert stack.run_until(lambda: np.linalg.norm(tool()[:3, 3] - start) > 0.035, 1.0)
    stack.backend.plant.push(np.zeros(3), np.zeros(3))
    stack.run(1.0)
    assert np.linalg.norm(tool()[:3, 3] - start) > 0.03
    trace = Trace(stack).run(3.0)
    assert np.ptp(trace.true_position, axis=0).max() < 0.003
    assert trace.reference[-1] == pytest.approx(trace.true_position[-1], abs=0.003)
    assert trace.states == {"holding"}
    with pytest.raises(Refusal, match="freedrive"):
        stack.send_joints(np.zeros(6))


@both_actuators
def test_an_effort_drives_its_joint_alone_and_times_out_into_a_hold(actuator):
    stack = Stack(actuator=actuator)
    effort = {"shoulder_pan": 0.6 if actuator == "servo" else 0.08}  # A servo's back-EMF drags.
    trace = Trace(stack).run(1.0, lambda: stack.send_joints(effort, "effort"))
    assert 0.15 < trace.true_speed[-1, 0] < 0.8
    trace.run(2.0)
    assert np.ptp(trace.true_position[-1000:], axis=0).max() < 0.01
    assert np.abs(trace.true_position[:, 1:3]).max() < 0.006  # No dip at either handover.
    assert stack.controller.report.state == "holding"
    assert (trace.limit_use() <= np.array(ARM_RATES) * 1.0001).all()


RUNAWAYS = {
    "freedrive, swung to a limit": ("freedrive", None, None),
    "effort, to a limit": ("position", None, {"shoulder_pan": 1.5}),
    "effort, at the table": ("position", None, {"shoulder_lift": 2.0}),
    "effort, flat out": ("position", None, {"shoulder_pan": 9.0}),
    "impedance, swung to a limit": ("impedance", None, None),
}


@pytest.mark.parametrize(("actuator", "stiffness"), [("servo", 0.6), ("servo", 1.7), ("ideal", 1)])
@pytest.mark.parametrize("case", RUNAWAYS)
def test_a_runaway_brakes_into_a_position_hold(case, actuator, stiffness):
    mode, force, effort = RUNAWAYS[case]
    stack = Stack(actuator=actuator, plant=PlantSettings(stiffness=stiffness))
    plant, report = stack.backend.plant, stack.controller.report
    stack.run(1.0)
    stack.controller.target_stiffness(np.array([0, 0, 200, 8, 8, 0.0]))
    stack.controller.configure(stack.now_s, mode=mode)
    if effort is None:
        plant.push(np.array(force or [0, 0, 0.0]), np.array([0, 0, 0 if force else 1.5]))
    trace = Trace(stack)
    while report.state != "stopped" and stack.now_s < 15.0:
        if effort:
            stack.send_joints(effort, "effort")
        trace.run(0.02)
    assert report.state == "stopped"
    print(case, report.status().values["fault"])
    plant.push(np.zeros(3), np.zeros(3))
    trace.run(3.0)
    assert np.ptp(trace.true_position[-500:], axis=0).max() < 0.01
    assert (np.abs(trace.true_position[:, :3]) < np.array([2.155, 1.78, 1.78]) + 0.04).all()
    assert np.abs(trace.contact[:, :3]).max() == np.abs(force or 0.0).max()  # The push alone.
    assert (trace.limit_use() <= np.array(ARM_RATES) * 1.0001).all()


@both_actuators
def test_blocked_jaws_keep_a_capped_grip_for_a_minute_and_through_a_stop(actuator):
    stack = Stack(actuator=actuator)
    plant, report = stack.backend.plant, stack.controller.report
    stack.send_joints({"gripper": 0.085})
    stack.run(2.0)
    assert report.status().values["gripper"] == "holding"
    plant.block_jaws(0.034)
    for _ in range(60 if actuator == "servo" else 3):  # Only servos have a trip to run into.
        stack.send_joints({"gripper": 0.0})
        stack.run(1.0)
    stack.controller.stop(stack.now_s)
    stack.run(1.0)
    assert report.status().values["gripper"] == "grasped"
    assert plant.effort[6] == pytest.approx(-20.0, abs=2.0)
    assert not stack.backend.info.fault

    stack.controller.resume(stack.now_s)
    gentle = replace(stack.joint_message({"gripper": 0.0}), effort=np.array([10.0]))
    stack.controller.target_joint(gentle, stack.now_s)
    stack.run(1.0)
    assert plant.effort[6] == pytest.approx(-10.0, abs=2.0)
    stack.send_joints({"gripper": 0.06})
    stack.run(0.9)
    assert plant.position[6] == pytest.approx(0.06, abs=5e-4)


def test_the_gears_do_not_lock_in_more_squeeze_than_the_cap():
    cube = Obstacle("cube", "box", (0.03, 0.03, 0.03), (0.25, -0.045, 0.015), mass=0.1)
    stack = over_the_table("servo", "position", z=0.08, obstacles=(cube,))
    stack.send_joints({"gripper": 0.06})
    glide(stack, [[0.08], [0.008]], 1.2)
    stack.run(1.6)
    for cap_n in (20.0, 10.0):
        grip = replace(stack.joint_message({"gripper": 0.0}), effort=np.array([cap_n]))
        stack.controller.target_joint(grip, stack.now_s)
        stack.run(1.2)
        pads = [contact for contact in stack.backend.plant.contacts() if contact.other == "cube"]
        squeeze_n = sum(abs(contact.force @ contact.normal) for contact in pads) / 2
        assert 0.5 * cap_n < squeeze_n < 1.1 * cap_n
        assert stack.controller.report.status().values["gripper"] == "grasped"


@pytest.mark.parametrize("plant", [{}, {"stiffness": 0.85}, {"extra_delay_s": 0.01}])
def test_free_jaws_that_fall_behind_do_not_crawl(plant):
    stack = Stack(plant=PlantSettings(**plant))
    for opening in (0.07, 0.0):
        stack.send_joints({"gripper": opening})
        stack.run(2.0)
        assert stack.backend.plant.position[-1] == pytest.approx(opening, abs=0.002)


def test_a_restarted_controller_keeps_the_grip():
    stack = Stack()
    stack.send_joints({"gripper": 0.03})
    stack.run(1.0)
    stack.backend.plant.block_jaws(0.02)
    stack.send_joints({"gripper": 0.0})
    stack.run(1.0)
    restarted = Loop(stack.figures, stack.backend)
    restarted.run(1.0)
    assert stack.backend.plant.effort[6] == pytest.approx(-20.0, abs=2.0)
    assert restarted.controller.report.status().values["gripper"] == "grasped"


@both_actuators
def test_the_gripper_picks_up_a_cube_carries_it_and_sets_it_down(actuator):
    cube = Obstacle("cube", "box", (0.03, 0.03, 0.03), (0.25, -0.045, 0.015), mass=0.1)
    stack = over_the_table(actuator, "position", z=0.08, obstacles=(cube,))
    here, there = [0.25, -0.045], [0.22, 0.1]

    def cube_position():
        return stack.backend.plant.loose_poses()["cube"][:3, 3]

    def move(*points):
        glide(stack, points, 1.2)
        stack.run(1.6)

    def grip(opening):
        stack.send_joints({"gripper": opening})
        stack.run(1.5)

    grip(0.06)
    move([0.08, *here], [0.008, *here])
    grip(0.0)
    assert stack.controller.report.status().values["gripper"] == "grasped"
    move([0.008, *here], [0.08, *here])
    move([0.08, *here], [0.08, *there])
    assert cube_position()[2] > 0.08
    move([0.08, *there], [0.009, *there])
    grip(0.06)
    move([0.009, *there], [0.08, *there])
    assert cube_position() == pytest.approx([*there, 0.015], abs=0.004)
