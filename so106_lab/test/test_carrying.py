"""Held objects, a user's own tool, and paths at a speed."""

from dataclasses import replace

import numpy as np
import pytest

import carrying_trials as trials
from lockstep_trace import Trace
from so106_core.errors import Refusal, So106Error
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_lab.stack import Stack
from so106_ros.client.paths import timed_path
from so106_sim.backend import PlantSettings

ROD = Obstacle("rod", "cylinder", (0.006, 0.1), (0, 0, 0.03), mass=0.15, frame="tcp")
PEN = "base: none\ntcp: [0, 0, 0.15]\nshapes:\n  - {name: pen, cylinder: [0.005, 0.15], "
PEN += "position: [0, 0, 0.075], mass: 0.02}\n"


def down(z):
    return np.array([[0, -1, 0, 0.22], [-1, 0, 0, 0], [0, 0, -1, z], [0, 0, 0, 1.0]])


@pytest.mark.parametrize("seed", range(3))
def test_a_held_object_is_carried_with_no_contact(seed):
    assert trials.carry(seed) == ("reached", False)


def test_a_held_object_stops_the_arm_at_the_table_and_can_be_set_down_and_lifted():
    stack = Stack(scene=Scene((ROD,), tuple(Kinematics().solve(down(0.1)).q)))
    stack.send_pose(down(0.03))
    assert np.abs(Trace(stack).run(3.0).contact[:, :3]).max() < 10.0
    assert stack.ik.status().state == "blocked"
    assert stack.backend.plant.tool_pose()[2, 3] == pytest.approx(0.08, abs=0.003)
    for height_m in (0.1, 0.08, 0.1):
        stack.planner.set_pose_goal(down(height_m), stack.now_s, stack.view())
        assert stack.run_until(lambda: stack.planner.status().state != "moving", 8.0)
        assert stack.planner.status().state == "reached", stack.planner.status()


def test_a_held_mass_is_fed_forward():
    sags = []
    for mass in (None, 0.15):
        stack = Stack(plant=PlantSettings(payload_kg=0.15, friction=0.0))
        stack.controller.configure(0.0, ki=0.0)
        stack.controller.set_obstacles([replace(ROD, position=(0, 0, 0), mass=mass)])
        stack.run(2.0)
        sags.append(abs(stack.backend.plant.position[1:4]).sum())
    assert sags[1] < 0.4 * sags[0]


def test_a_tool_file_moves_the_tool_point_for_every_part_of_the_stack(tmp_path):
    (path := tmp_path / "pen.yaml").write_text(PEN)
    figures = load_figures(str(path))
    assert np.linalg.solve(figures.flange, figures.tcp)[:3, 3] == pytest.approx([0, 0, 0.15])
    stack = Stack(figures, Scene(start=tuple(figures.poses["home"])))
    stack.planner.set_pose_goal(down(0.02), stack.now_s, stack.view())
    stack.run(4.0)
    assert stack.backend.plant.tool_pose() == pytest.approx(down(0.02), abs=0.01)
    stack.send_joints({"shoulder_lift": 1.5})
    assert np.abs(Trace(stack).run(3.0).contact[:, :3]).max() < 10.0


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("base: none", "base: claw", "claw"),
        ("0, 0, 0.15]", "0, 0, 150]", "metres"),
        ("shapes", "shaeps", "shapes"),
        ("base: none", "version: 2\nbase: none", "version"),
    ],
)
def test_a_bad_tool_file_is_refused_with_its_cause(tmp_path, old, new, cause):
    (path := tmp_path / "pen.yaml").write_text(PEN.replace(old, new))
    with pytest.raises(So106Error, match=f"pen.yaml.*{cause}"):
        load_figures(str(path))


def test_a_path_keeps_its_speed_along_the_sides_and_rounds_its_corners():
    poses = np.tile(down(0.1), (3, 1, 1))
    poses[:, :2, 3] = [[0, 0], [0.1, 0], [0.1, 0.1]]
    times_s, path = timed_path(poses, 0.1, 0.01)
    speeds = np.linalg.norm(np.diff(path[:, :3, 3], axis=0), axis=1) / np.diff(times_s)
    assert speeds[8:-8] == pytest.approx(0.1, rel=0.02)
    nearest_m = np.linalg.norm(path[:, :3, 3] - poses[1, :3, 3], axis=1).min()
    assert nearest_m == pytest.approx(0.01 * (2**0.5 - 1), abs=3e-4)
    assert path[-1] == pytest.approx(poses[-1])
    with pytest.raises(Refusal, match="speed"):
        timed_path(poses, 0.0, 0.01)


def test_the_reference_traces_a_square_and_the_arm_follows_it():
    wanted, true = trials.square(0, PlantSettings())
    assert wanted[0] < 0.0005 and wanted[1] < 0.05
    assert true[0] < 0.003
