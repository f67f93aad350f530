"""Awkward orders of events: one command or change arriving in the middle of another."""

import numpy as np
import pytest

from lockstep_trace import Trace
from so106_core.errors import Refusal
from so106_core.scene import Obstacle, Scene
from so106_lab.stack import Stack

PAN = np.eye(6)[0]


def residual(stack, **values):
    stack.controller.residual_joint(stack.joint_message(values), stack.now_s)


def heading_for_the_table(speed_scale):
    stack = Stack()
    stack.controller.configure(0.0, mode="impedance", speed_scale=speed_scale)
    stack.send_joints({"shoulder_lift": 1.2})
    return stack


def test_waypoints_sent_in_motion_do_not_swing_past_the_braking_point():
    stack = Stack()
    stack.send_joints(-1.5 * PAN)
    stack.run(0.35)
    stack.send_chunk([4, 5], np.outer([-0.3, 0.0], PAN))
    pan = Trace(stack).run(5.2).reference[:, 0]
    assert pan.min() > -0.7
    assert pan[[3999, -1]] == pytest.approx([-0.3, 0.0], abs=1e-3)


@pytest.mark.parametrize("speed_scale", [0.4, 1.0])
def test_a_stop_just_above_the_table_in_impedance_does_not_press_on_it(speed_scale):
    stack = heading_for_the_table(speed_scale)
    while stack.backend.plant.tool_pose()[2, 3] > 0.03:
        stack.step()
    stack.controller.stop(stack.now_s)
    assert Trace(stack).run(2.0).contact[-1, 2] < 1.0
    assert stack.controller.report.state == "stopped"


def test_commands_wait_while_the_reference_comes_out_of_the_table_and_rates_expire():
    stack = heading_for_the_table(0.3)
    before = Trace(stack).run(3.5).contact[-1, 2]
    stack.controller.configure(stack.now_s, mode="position")
    stack.send_joints({"wrist_roll": 0.0}, "effort")
    stack.send_joints({"shoulder_pan": 0.5}, "velocity")
    stack.send_joints({"wrist_roll": 0.2, "shoulder_lift": 0.3})
    pan = stack.backend.plant.position[0]  # It has slid a little on the table.
    trace = Trace(stack).run(3.5)
    assert trace.contact[:, 2].max() < before + 1.0
    assert trace.reference[-1, 0] == pytest.approx(pan, abs=0.005)
    assert trace.reference[-1, [1, 5]] == pytest.approx([0.3, 0.2], abs=1e-3)


def test_a_residual_stream_does_not_keep_a_blocked_goal_alive():
    wall = Obstacle("wall", "box", (0.3, 0.004, 0.5), (0.35, 0.2, 0.25))
    stack = Stack(scene=Scene((wall,)))
    stack.send_joints(-1.5 * PAN)
    Trace(stack).run(2.0, lambda: residual(stack, wrist_roll=0.0))
    stack.set_obstacles([])
    trace = Trace(stack).run(1.0, lambda: residual(stack, wrist_roll=0.0))
    assert np.ptp(trace.reference[:, 0]) < 1e-3


def test_a_residual_against_a_limit_does_not_make_a_held_joint_creep():
    stack = Stack(scene=Scene(start=(0, 0, 0, 0, 0, 3.14)))

    def send():
        residual(stack, wrist_roll=0.1)
        stack.send_joints({"shoulder_pan": 0.1})

    assert Trace(stack).run(1.2, send).run(1.0).reference[:, 5].min() > 3.13


def test_a_slowed_chunk_keeps_its_path_and_its_count_when_the_speed_changes():
    stack, times = Stack(), np.arange(31) / 30
    stack.controller.configure(0.0, speed_scale=0.2)
    stack.send_chunk(times, np.outer(0.3 - 0.3 * np.cos(2 * np.pi * times), PAN))
    trace = Trace(stack).run(1.05)
    assert 5 < stack.controller.report.status().values["chunk_consumed"] < 15
    stack.controller.configure(stack.now_s, speed_scale=0.21)
    assert trace.run(1.0).reference[:, 0].max() == pytest.approx(0.6, abs=0.005)
    stack.controller.configure(stack.now_s, mode="freedrive")
    assert stack.controller.report.status().values["chunk"] == ""


def test_the_slowest_speed_and_the_longest_move_can_be_planned():
    rng, stack = np.random.default_rng(0), Stack()
    for _ in range(300):
        stack.send_chunk([590.0], [rng.uniform(-0.4, 0.4, 6)])
        stack.run(0.02)
        assert np.abs(stack.view().velocity).max() < 0.01
    stack.controller.configure(stack.now_s, speed_scale=0.01)
    stack.send_joints(2.1 * PAN)
    assert Trace(stack).run(0.5).speed[-1, 0] == pytest.approx(0.02, rel=0.01)


def test_no_command_is_lost_without_a_refusal():
    stack = Stack()
    for i in range(32):
        stack.send_chunk([0.1], [0.8 * PAN], stack.now_s + 0.05 + 0.001 * i)
    with pytest.raises(Refusal, match="32 chunks are waiting"):
        stack.send_chunk([0.1], [0.8 * PAN], stack.now_s + 1.0)
    stack.frozen = True
    stack.run(0.1)
    stack.send_chunk([0.5], [-0.3 * PAN])  # Newer than those that came due in the pause.
    stack.frozen = False
    assert Trace(stack).run(1.0).reference[-1, 0] == pytest.approx(-0.3, abs=1e-3)
    stack.frozen = True
    stack.run(0.6)
    with pytest.raises(Refusal, match="stalled"):
        stack.send_joints(np.zeros(6))
