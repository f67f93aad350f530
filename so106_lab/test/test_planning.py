"""The planner with the real controller on the `servo` sim, judged by MuJoCo's own contacts."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from planning_problems import generate
from so106_core.clearance import Clearance
from so106_core.errors import Refusal
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_description.scene_file import load_scene, parse_scene
from so106_ik import Kinematics
from so106_lab.stack import Stack

ARM = load_figures()
GIVEN = Path(__file__).parents[3] / "shared/data/planning_problems.json"
WALL = load_scene("wall")
LEFT = np.array(WALL.start)
RIGHT = LEFT * [-1, 1, 1, 1, 1, 1]


def set_off(scene, goal):
    stack = Stack(scene=scene)
    stack.run(0.1)
    stack.planner.set_joint_goal(stack.joint_message(goal), stack.now_s, stack.view())
    return stack


def assert_untouched(stack):
    assert not stack.backend.plant.data.ncon, stack.backend.plant.contacts()


def assert_arrives(stack, goal, each=lambda: None):
    def watch():
        assert_untouched(stack)
        each()

    assert stack.run_until(lambda: stack.planner.status().state != "moving", 20.0, watch)
    assert stack.planner.status().state == "reached"
    assert stack.backend.plant.position[:6] == pytest.approx(goal, abs=0.02)


@pytest.mark.skipif(not GIVEN.exists(), reason="the shared planning problems are not here")
@pytest.mark.parametrize("index", range(16))
def test_the_given_problems_are_executed_with_no_contact(index):
    problem = json.loads(GIVEN.read_text(encoding="utf-8"))[index]
    assert_arrives(set_off(parse_scene(problem), problem["goal"]), problem["goal"])


@pytest.mark.parametrize("problem", itertools.islice(generate(ARM, 11), 4), ids=lambda p: p.name)
def test_generated_problems_never_trouble_the_controllers_guard(problem):
    stack = set_off(Scene(problem.obstacles, tuple(problem.start)), problem.goal)
    guards = set()
    assert_arrives(stack, problem.goal, lambda: guards.update(stack.view().guard.split(",")))
    assert guards.isdisjoint({"table", "self", "obstacle"})


@pytest.mark.parametrize("heading", [(-1, 0, 0), (0, 0, -1), (0, 1, 0)])
def test_an_obstacle_moved_into_the_path_at_a_tenth_of_a_metre_a_second_is_avoided(heading):
    start, goal = np.array([-1.5, 0.3, 0, 0.2, 0, 0]), np.array([1.5, 0.3, 0, 0.2, 0, 0])
    meeting = Kinematics().fk((start + goal) / 2)[:3, 3] - [0.04, 0, 0]

    def box(time_s):  # It is where the undisturbed tool would be, at the same time.
        place = meeting + 0.1 * np.array(heading) * (min(time_s, 1.8) - 1.35)
        return [Obstacle("box", "box", (0.06, 0.06, 0.06), tuple(place))]

    stack = set_off(Scene(tuple(box(0.0)), tuple(start)), goal)
    room = []

    def move_box():
        if round(stack.now_s * 1000) % 50 == 0:
            stack.set_obstacles(box(stack.now_s))
            room.append(Clearance(ARM, box(stack.now_s)).distances(stack.view().position)[0])

    assert Clearance(ARM, box(1.35)).distances((start + goal) / 2)[0] < 0
    assert_arrives(stack, goal, move_box)
    assert min(room) > 0.009


@pytest.mark.parametrize("dies_after_s", [0.1, 0.5, 0.9])
def test_a_dead_planner_leaves_the_arm_at_rest_and_clear(dies_after_s):
    stack = set_off(WALL, RIGHT)
    stack.run(dies_after_s)
    stack.planner.update = lambda *_: None
    stack.run(3.0, lambda: assert_untouched(stack))
    assert stack.view().state == "holding" and not stack.view().velocity.any()


def test_it_gets_out_of_a_contact_under_the_controllers_guard():
    clearance = Clearance(ARM, WALL.obstacles)
    start = next(q for q in np.linspace(LEFT, RIGHT, 999) if clearance.distances(q)[0] < -0.002)
    stack = set_off(Scene(WALL.obstacles, tuple(start)), RIGHT)
    assert clearance.distances(stack.view().position)[0] < 0.001
    stack.run(0.4)
    assert_arrives(stack, RIGHT)


def test_it_takes_a_moving_arm_from_another_source_and_yields_it_back():
    stack = Stack(scene=WALL)
    stack.send_joints({"shoulder_pan": -2.0})
    stack.run(0.3)
    stack.planner.set_joint_goal(stack.joint_message(RIGHT), stack.now_s, stack.view())
    assert_arrives(stack, RIGHT)
    stack.planner.set_joint_goal(stack.joint_message(LEFT), stack.now_s, stack.view())
    stack.run(0.2)
    stack.send_joints(RIGHT)
    stack.run(1.5)
    assert stack.planner.status().state == "idle"
    assert stack.view().position[:6] == pytest.approx(RIGHT, abs=1e-4)


def test_a_stop_ends_the_goal_and_resume_does_not_bring_it_back():
    stack = set_off(WALL, RIGHT)
    stack.run(0.4)
    late = stack.joint_message(RIGHT)
    stack.controller.stop(stack.now_s)
    stack.run(0.5)
    with pytest.raises(Refusal, match="resume"):
        stack.planner.go_to("home", stack.now_s, stack.view())
    held = stack.view().position.copy()
    stack.controller.resume(stack.now_s)
    stack.run(0.3)
    with pytest.raises(Refusal, match="resume"):
        stack.planner.set_joint_goal(late, stack.now_s, stack.view())
    assert stack.planner.status().state == "idle"
    assert stack.view().position == pytest.approx(held)


def test_a_residual_rides_on_top_of_the_plan():
    stack = set_off(Scene(start=WALL.start), RIGHT)

    def add_residual():
        if round(stack.now_s * 1000) % 50 == 0:
            stack.controller.residual_joint(stack.joint_message({"wrist_roll": 0.08}), stack.now_s)

    assert_arrives(stack, RIGHT + 0.08 * np.eye(6)[5], add_residual)


def test_a_goal_can_name_the_gripper_and_the_open_fingers_keep_clear():
    stack = set_off(WALL, [*LEFT, 0.085])
    assert_arrives(stack, LEFT)
    stack.planner.set_joint_goal(stack.joint_message(RIGHT), stack.now_s, stack.view())
    assert_arrives(stack, RIGHT)
    assert stack.backend.plant.position[6] == pytest.approx(0.085, abs=0.002)


def test_a_bare_flange_is_planned_for_too():
    figures = load_figures("none")
    stack = Stack(figures, WALL)
    stack.planner.warm_up()
    stack.planner.go_to("park", stack.now_s, stack.view())
    assert_arrives(stack, figures.poses["park"])
