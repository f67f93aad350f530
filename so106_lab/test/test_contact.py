"""Touching the world: the contact limit, and guards that mind the real arm."""

import numpy as np
import pytest

import contact_trials as trials
from lockstep_trace import Trace
from so106_core.scene import Obstacle, Scene
from so106_ik import Kinematics, pose_from_vector
from so106_lab.stack import Stack
from so106_sim.backend import PlantSettings

BLOCK = Obstacle("block", "box", (0.3, 0.4, 0.05), (0.3, 0.0, 0.025))


def down(x=0.25, y=0.0, z=0.08):
    return np.array([[0, -1, 0, x], [-1, 0, 0, y], [0, 0, -1, z], [0, 0, 0, 1.0]])


def above(z=0.08, obstacles=(), **plant):
    start = Kinematics().solve(down(z=z)).q
    stack = Stack(scene=Scene(obstacles, tuple(start)), plant=PlantSettings(**plant))
    stack.run(1.0)
    return stack


def tool(stack):
    return stack.backend.plant.tool_pose()[:3, 3]


@pytest.mark.parametrize(("seed", "speed_m_s"), [(0, 0.02), (1, 0.1), (2, 0.4), (3, 0.1)])
def test_a_blocked_arm_eases_off_and_says_so(seed, speed_m_s):
    found = trials.blocked_move(seed, speed_m_s)
    assert found.later_n <= 10.0 and found.state == "blocked"


@pytest.mark.parametrize(("seed", "stall_s"), [(0, 0.0), (16, 0.0), (0, 0.05), (1, 0.12)])
def test_free_motion_is_no_contact_even_on_a_computer_that_stalls(seed, stall_s):
    assert trials.false_contacts(seed, 15.0, stall_s) == 0


def test_a_move_succeeds_once_what_blocked_it_has_gone():
    stack = above()
    for unknown, state in (([BLOCK], "blocked"), ([], "reached")):
        stack.backend.set_obstacles(unknown)
        stack.planner.set_pose_goal(down(z=0.03), stack.now_s, stack.view())
        stack.run(3.0)
        assert stack.planner.status().state == state


@pytest.mark.parametrize("by", ["ik", "planner", "joints"])
def test_a_move_onto_an_unknown_block_fails_and_the_next_ones_go_along_it_and_away(by):
    stack = above()
    stack.backend.set_obstacles([BLOCK])
    if by == "planner":
        stack.planner.set_pose_goal(down(z=0.03), stack.now_s, stack.view())
    else:
        goal = Kinematics().solve(down(z=0.03)).q
        stack.send_pose(down(z=0.03)) if by == "ik" else stack.send_joints(goal)
    trace = Trace(stack).run(3.0)
    status = (stack.controller.report if by == "joints" else getattr(stack, by)).status()
    assert status.state == "blocked" and status.results[-1].state == "failed"
    assert "contact" in trace.guards and np.abs(trace.contact[-1500:, :3]).max() < 10.0

    stack.send_pose(down(y=0.06, z=tool(stack)[2]))
    stack.run(2.0)
    assert tool(stack)[1] == pytest.approx(0.06, abs=0.005)
    assert stack.ik.status().results[-1].state == "done"
    stack.send_pose(down())
    stack.run(2.0)
    assert stack.ik.status().state == "reached" and stack.view().state == "holding"


def test_a_path_inside_an_unknown_block_slides_along_its_top():
    stack = above()
    stack.backend.set_obstacles([BLOCK])
    poses = [down(), down(z=0.04), down(y=0.1, z=0.04)]
    stack.ik.set_pose_chunk([0.01, 1.0, 3.0], poses, stack.now_s, stack.view())
    assert np.linalg.norm(Trace(stack).run(4.0).contact[1500:, :3], axis=1).max() < 10.0
    assert tool(stack)[1] > 0.07


def test_a_contact_can_latch_a_stop():
    stack = above()
    stack.backend.set_obstacles([BLOCK])
    stack.controller.configure(stack.now_s, stop_on_contact=True)
    stack.send_pose(down(z=0.03))
    assert np.abs(Trace(stack).run(3.0).contact[-1500:, :3]).max() < 10.0
    assert stack.view().state == "stopped" and "pressing" in stack.view().fault


@pytest.mark.parametrize(
    "plant",
    [
        {"stiffness": 0.6},
        {"payload_kg": 0.2},
        {"extra_delay_s": 0.02, "calibration_error_rad": (0.0, -0.02, 0.0, 0.0, 0.0, 0.0)},
    ],
    ids=["weak", "laden", "late"],
)
def test_a_target_through_the_table_is_a_gentle_touch_at_most(plant):
    stack = Stack(plant=PlantSettings(**plant))
    stack.run(1.0)
    stack.send_joints({"shoulder_lift": 1.7})
    assert np.linalg.norm(Trace(stack).run(3.0).contact[:, :3], axis=1).max() < 10.0


@pytest.mark.parametrize("seed", range(3))
def test_random_commands_touch_known_things_gently(seed):
    found = trials.random_mix(seed, 12)
    assert found.stiff_n < 10.0 and found.speed_m_s < 0.15


@pytest.mark.parametrize("how", ["wrench", "target", "hand"])
def test_a_compliant_arm_lands_slowly_and_does_not_latch(how):
    stack, heights = above(0.15), []
    stack.controller.configure(stack.now_s, mode="freedrive" if how == "hand" else "impedance")
    if how == "wrench":
        stack.controller.target_stiffness(np.array([200, 200, 0, 8, 8, 8.0]))
        push = np.array([0, 0, -10.0, 0, 0, 0])
        stack.controller.target_wrench(push, "base_link", stack.now_s, stack.now_s)
    elif how == "target":
        stack.send_joints(Kinematics().solve(down(z=-0.06)).q)
    else:
        stack.backend.plant.push((0, 0, -8.0))

    def touching():
        return stack.backend.plant.contacts()

    assert stack.run_until(touching, 6.0, lambda: heights.append(tool(stack)[2]))
    assert np.diff(heights[-30:]).min() > -0.15e-3
    stack.run(1.0)
    assert stack.view().state not in ("stopped", "fault")


def test_a_weak_shoulder_has_the_torque_to_lift_a_load_at_full_stretch():
    assert trials.false_contacts(25, 7.0) == 0  # 0.7 of the stiffness, and 149 g.


def test_an_arm_that_lies_on_the_table_lifts_off_it_without_crawling():
    def lifting_s(z):
        stack = above(z)
        start_s, goal = stack.now_s, stack.view().position[1] - 0.3
        stack.send_joints({"shoulder_lift": goal})
        assert stack.run_until(lambda: abs(stack.view().position[1] - goal) < 0.01, 3.0)
        return stack.now_s - start_s

    assert lifting_s(0.0) < 1.5 * lifting_s(0.05)


def test_freedrive_lets_a_person_spin_the_wrist():
    stack = above(0.15)
    stack.controller.configure(stack.now_s, mode="freedrive")
    stack.backend.plant.push(torque=(0, 0, 0.6))
    trace = Trace(stack).run(0.35)
    stack.backend.plant.push()
    assert np.abs(trace.run(1.0).true_speed[:, 5]).max() > 3.0
    assert stack.view().state not in ("stopped", "fault")


def test_the_jaws_do_not_open_into_an_obstacle():
    fingers = (down() @ pose_from_vector([0.045, 0, -0.02, 0, 0, 0]))[:3, 3]
    stack = above(obstacles=(Obstacle("post", "sphere", (0.01,), tuple(fingers)),))
    stack.send_joints({"gripper": 0.085})
    trace = Trace(stack).run(2.0)
    assert 0.01 < stack.backend.plant.position[6] < 0.04 and not trace.contact.any()
    assert "obstacle" in stack.controller.report.status().results[-1].cause
