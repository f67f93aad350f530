"""One set of behaviours on the SO-106 and the SO-101, and then what only five joints do."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from lockstep_trace import Trace
from so106_bringup.cli import main
from so106_core.clearance import Clearance
from so106_core.errors import Refusal
from so106_core.robot import TOOL_FRAME
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_description.scene_file import load_scene, start_for
from so106_ik import Kinematics, pose_from_vector
from so106_ik.poses import gaps
from so106_lab.recording.lockstep import StackRecorder
from so106_lab.recording.writer import RecordingWriter
from so106_lab.stack import Stack
from so106_ros import topics
from so106_ros.wire.geometry import encode_pose
from so106_sim.randomisation import Randomisation
from so106_sim.settings import PlantSettings

SO106, SO101 = load_figures(), load_figures(robot="so101")
ON_5_VOLTS = SO101.with_servo_models([servo.model.at_volts(5.0) for servo in SO101.servos])
both = pytest.mark.parametrize("arm", [SO106, SO101], ids=["so106", "so101"])
every_build = pytest.mark.parametrize(
    "arm", [SO106, SO101, ON_5_VOLTS], ids=["so106", "so101", "so101 on 5 V"]
)


def at_home(arm, *obstacles, actuator="servo"):
    return Stack(arm, Scene(obstacles, tuple(arm.poses["home"])), actuator)


def commanded(stack):
    return Kinematics(figures=stack.figures).fk(stack.view().position[: stack.figures.dof])


def shifted(pose, *shift):
    return pose_from_vector([*shift, 0, 0, 0]) @ pose


def pointing_down(x, y, z):
    return pose_from_vector([x, y, z, 0, np.pi, 0])


def go(stack, pose, each=None):
    """Send a pose to IK, and return its status once it has ended."""
    stack.send_pose(pose)
    assert stack.run_until(lambda: stack.ik.status().state not in ("tracking", "idle"), 8.0, each)
    return stack.ik.status()


def plan(stack, each=None):
    assert stack.run_until(lambda: stack.planner.status().state in ("reached", "blocked"), 15, each)
    return stack.planner.status()


@pytest.mark.parametrize("actuator", ["servo", "ideal"])
@every_build
def test_it_follows_a_target_holds_and_grips(arm, actuator):
    stack = at_home(arm, actuator=actuator)
    report, plant = stack.controller.report, stack.backend.plant
    goal = arm.poses["home"] + np.resize([0.3, 0.1, -0.2, -0.2, 0.4], arm.dof)
    stack.send_joints([*goal, 0.05])
    stack.run(1.2)
    assert plant.position[-1] == pytest.approx(0.05, abs=0.001)
    plant.block_jaws(0.03)
    stack.send_joints({"gripper": 0.0})
    trace = Trace(stack).run(0.8)
    assert np.abs(trace.true_position - goal).max() < 0.015 and trace.states == {"holding"}
    assert report.status().values["gripper"] == "grasped"
    assert plant.effort[-1] == pytest.approx(-arm.jaws.force[1], rel=0.2)
    assert report.schema().units == ("rad",) * arm.dof + ("m",)


@both
def test_it_feels_a_push_and_yields_to_it_in_impedance_mode(arm):
    stack = at_home(arm)
    report, plant = stack.controller.report, stack.backend.plant
    force_n = stack.view().schema.contact_limit_n / 2
    stack.controller.configure(stack.now_s, contact_limit_n=30.0)
    stack.run(0.3)
    plant.push((0, 0, force_n))
    stack.run(0.8)
    assert 0.3 < report.external_wrench()[2] / force_n < 1.5 and report.state == "holding"
    plant.push()
    stack.run(0.6)
    stack.controller.configure(stack.now_s, mode="impedance")
    height_m = plant.tool_pose()[2, 3]
    for force_n in np.linspace(0, 8, 20):
        plant.push((0, 0, force_n))
        stack.run(0.05)
    stack.run(0.6)
    assert 0.01 < plant.tool_pose()[2, 3] - height_m < 0.06  # The spring alone gives 40 mm.
    assert report.state == "holding"


@every_build
def test_it_stops_pressing_on_what_it_was_not_told_of(arm):
    stack = at_home(arm)
    pose, limit_n = commanded(stack), stack.view().schema.contact_limit_n
    assert limit_n == {12.0: 10.0, 7.4: 5.0, 5.0: 3.4}[arm.servos[1].model.volts]
    top = (pose[0, 3], pose[1, 3], pose[2, 3] - 0.05)
    stack.backend.set_obstacles([Obstacle("box", "box", (0.1, 0.1, 0.04), top)])
    stack.send_pose(shifted(pose, 0, 0, -0.08))
    trace = Trace(stack).run(2.5)
    assert trace.contact[:, 2].max() > 1.0 and "blocked" in trace.states
    assert np.linalg.norm(trace.contact[-500:, :3], axis=1).max() < limit_n


@both
def test_a_pose_is_reached_in_a_straight_line(arm):
    stack, points = at_home(arm), []
    kinematics, start = Kinematics(figures=arm), commanded(stack)
    target = kinematics.fk(arm.poses["home"] + np.resize([0.7, 0.3, -0.4, 0.3, 0.5], arm.dof))
    status = go(stack, target, lambda: points.append(stack.view().position[: arm.dof]))
    assert (status.state, status.values["reason"]) == ("reached", "")
    line = (target - start)[:3, 3] / gaps(start, target)[0]
    off = [np.cross((kinematics.fk(q) - start)[:3, 3], line) for q in points[::10]]
    assert np.linalg.norm(off, axis=1).max() < 0.002
    stack.run(0.8)
    assert gaps(stack.backend.plant.tool_pose(), target)[0] < 0.003


@both
def test_streams_chunks_and_twists_keep_the_position(arm):
    stack = at_home(arm)
    start = commanded(stack)

    def circle(time_s):
        return shifted(start, 0, 0.04 * np.sin(2 * time_s), 0.03 * (1 - np.cos(2 * time_s)))

    errors = []
    for step in range(45):
        stack.send_pose(circle(step / 30))
        stack.run(1 / 30)
        errors.append(gaps(commanded(stack), circle(step / 30))[0])
    assert max(errors[15:]) < 0.008

    times_s, errors = np.arange(1, 15) / 30, []
    for since_s in 1.5 + 0.2 * np.arange(6):  # Each chunk overlaps the last, as a policy's do.
        poses = [circle(since_s + t) for t in times_s]
        stack.ik.set_pose_chunk(times_s, poses, stack.now_s, stack.view())
        stack.run(0.2)
        errors.append(gaps(commanded(stack), circle(since_s + 0.2))[0])
    assert max(errors[2:]) < 0.002
    stack.run(1.0)

    before = commanded(stack)
    for _ in range(20):
        stack.ik.set_twist([0, 0.08, 0, 0, 0, 0], stack.now_s, stack.view())
        stack.run(0.05)
    assert (commanded(stack) - before)[:3, 3] == pytest.approx([0, 0.073, 0], abs=0.008)
    assert abs((commanded(stack) - before)[[0, 2], 3]).max() < 0.0005


@both
def test_the_table_and_the_end_of_its_reach_stop_it_with_the_cause(arm):
    stack = at_home(arm)
    assert go(stack, pointing_down(0.2, 0.0, -0.03)).values["cause"] == "collision"
    assert not stack.backend.plant.contacts()
    far = go(stack, pose_from_vector([0.8, 0, 0.2, 0, np.pi / 2, 0]))
    assert (far.state, far.values["cause"]) == ("unreachable", "out_of_reach")
    assert commanded(stack)[0, 3] > 0.42


@both
def test_the_planner_goes_round_a_wall_and_parks(arm):
    scene = load_scene("wall")
    stack, start, least = Stack(arm, scene), start_for(scene, arm), []
    goal = Kinematics(figures=arm).fk([-start[0], *start[1:]])
    clearance, plant = Clearance(arm, scene.fixed), stack.backend.plant
    stack.planner.set_pose_goal(goal, stack.now_s, stack.view())
    status = plan(stack, lambda: least.append(clearance.distances(plant.position, 0.0, 0.02)[0]))
    assert status.state == "reached" and min(least) > 0.003
    assert max(gaps(commanded(stack), goal)) < 1e-3
    stack.planner.go_to("park", stack.now_s, stack.view())
    assert plan(stack).state == "reached"
    assert gaps(plant.tool_pose(), Kinematics(figures=arm).fk(arm.poses["park"]))[0] < 0.005


@every_build
def test_it_lifts_a_cube(arm):
    cube = Obstacle("cube", "box", (0.03,) * 3, (0.2, 0.0, 0.015), mass=0.05)
    stack = at_home(arm, cube)
    plant, aside = stack.backend.plant, -arm.jaws.grasp_x(0.036)  # The tool's x is the base's −x.
    stack.send_joints({"gripper": 0.06})
    for height_m in (0.07, 0.018):
        assert go(stack, pointing_down(0.2 - aside, 0.0, height_m)).state == "reached"
    stack.send_joints({"gripper": 0.0})
    assert stack.run_until(
        lambda: stack.controller.report.status().values["gripper"] == "grasped", 2
    )
    assert plant.position[-1] == pytest.approx(0.03, abs=0.002)
    go(stack, pointing_down(0.18, 0.08, 0.08))
    stack.run(1.0)
    assert plant.grasped() == {"cube"} and plant.loose_poses()["cube"][2, 3] > 0.07


@both
def test_its_recording_gives_a_report(arm, tmp_path):
    stack, path = at_home(arm), tmp_path / "run.mcap"
    with open(path, "wb") as file, closing(RecordingWriter(file, "")) as writer:
        recorder = StackRecorder(stack, writer)
        stack.run(0.2, recorder.sample)
        pose = shifted(commanded(stack), 0, 0.06, 0.03)
        recorder.add(topics.TARGET_POSE, encode_pose(stack.now_s, pose))
        stack.send_pose(pose)
        stack.run(1.5, recorder.sample)
    assert main(["report", str(path)]) == 0
    page = path.with_suffix(".html").read_text(encoding="utf-8")
    assert "wrist_roll" in page and ("wrist_yaw" in page) == (arm is SO106)


@both
def test_gains_and_plants_have_a_value_for_each_joint(arm):
    plants = Randomisation({"mass": (0.9, 1.1)})
    assert plants.draw(0, arm).mass == plants.draw(0).mass[: arm.dof + 1]
    stack = Stack(arm, plant=plants.draw(0, arm))
    with pytest.raises(Refusal, match=f"one value or {arm.dof}"):
        stack.controller.configure(stack.now_s, kp=[10.0] * 7)
    with pytest.raises(Refusal, match="mass has 4 values"):
        PlantSettings(mass=(1.0,) * 4).apply(arm)


@pytest.mark.parametrize(("arm", "warns"), [(SO106, False), (ON_5_VOLTS, True)])
def test_a_payload_that_the_servos_cannot_hold_is_warned_of(arm, warns):
    stack = at_home(arm)
    stack.run(0.1)
    assert stack.controller.report.status().values["overload"] == ""
    held = Obstacle("can", "sphere", (0.02,), (0, 0, 0), mass=0.25, frame=TOOL_FRAME)
    stack.set_obstacles([held])
    stack.run(0.1)
    assert ("N·m here" in stack.controller.report.status().values["overload"]) == warns


@pytest.mark.parametrize("turn", [(0, 0, 0.6), (0, 0.9, 0)], ids=["yaw", "pitch"])
@pytest.mark.parametrize("by", ["ik", "planner"])
def test_five_joints_keep_the_position_and_say_what_they_give_up(by, turn):
    stack = at_home(SO101)
    target = pose_from_vector([0.38, 0.05, 0.15, *turn]) @ pose_from_vector([0, 0, 0, 0, 1.8, 0])
    least_rad = Kinematics(figures=SO101).solve(target).orientation_gap_rad
    if by == "ik":
        status = go(stack, target)
    else:
        stack.planner.set_pose_goal(target, stack.now_s, stack.view())
        status = plan(stack)
    distance_m, angle_rad = gaps(commanded(stack), target)
    assert status.state == "reached" and distance_m < 2e-4 and least_rad > 0.3
    assert angle_rad == pytest.approx(least_rad, abs=0.005)
    assert status.values["orientation_gap_rad"] == pytest.approx(angle_rad, abs=1e-3)
    assert f"give up {np.degrees(angle_rad):.1f}°" in status.values["reason"]


def test_five_joints_say_when_a_twist_cannot_turn_them():
    level = replace(SO101, poses={**SO101.poses, "home": np.zeros(5)})
    stack = at_home(level)
    before = commanded(stack)
    for _ in range(8):
        stack.ik.set_twist([0, 0, 0, 0, 0, 0.5], stack.now_s, stack.view())
        stack.run(0.05)
    assert "cannot turn" in stack.ik.status().values["reason"]
    assert max(gaps(commanded(stack), before)) < 2e-3
