"""The controller when it is paused, or when the link to its back end fails in either direction."""

from itertools import count

import numpy as np
import pytest

from lockstep_trace import Trace
from so106_core.errors import Refusal
from so106_core.robot import ARM_RATES
from so106_description.figures import load_figures
from so106_lab.stack import Loop
from so106_sim.backend import SimBackend

LIMITS = np.array(ARM_RATES) * 1.0001
PAN = np.eye(6)[0]


def lose_commands(backend):
    backend.offer = lambda *_: False


@pytest.mark.parametrize(("pause_s", "end"), [(0.2, 1.8), (2.0, None)])
def test_after_a_pause_it_starts_again_from_rest_or_drops_the_motion(stack, pause_s, end):
    stack.send_joints(1.8 * PAN)
    stack.run(0.5)
    before = stack.command.position[0]
    stack.frozen = True
    stack.run(pause_s)
    assert stack.backend.plant.position[0] == pytest.approx(before, abs=0.15)
    assert abs(stack.backend.plant.position[2]) < 0.01  # The back end's hold carries the weight.
    stack.frozen = False
    trace = Trace(stack).run(2.0)
    assert trace.reference[0, 0] == pytest.approx(before, abs=0.15)
    assert abs(trace.speed[0, 0]) < 0.01
    assert (trace.limit_use() <= LIMITS).all()
    assert trace.reference[-1, 0] == pytest.approx(end or trace.reference[0, 0], abs=2e-4)


def test_it_holds_when_state_stops_and_waits_for_resume(stack):
    stack.send_joints(1.8 * PAN)
    stack.run(0.3)
    stack.controller.offer_state = lambda *_: None
    stack.run(1.0)
    held = stack.backend.plant.position[0]
    assert held < 0.8
    assert "servo state stopped" in stack.controller.report.status().values["fault"]
    with pytest.raises(Refusal, match="no servo state"):
        stack.controller.resume(stack.now_s)
    del stack.controller.offer_state
    stack.run(0.1)
    stack.controller.resume(stack.now_s)
    trace = Trace(stack).run(1.0)
    assert np.abs(trace.true_position[:, 0] - held).max() < 0.02
    assert trace.states == {"holding"}


def test_while_commands_are_lost_the_reference_waits_with_the_arm(stack):
    stack.send_joints(1.8 * PAN)
    stack.run(0.4)
    lose_commands(stack.backend)
    stack.run(0.45)
    assert stack.command.position[0] == pytest.approx(stack.backend.plant.position[0], abs=0.02)
    del stack.backend.offer
    trace = Trace(stack).run(2.0)
    assert (trace.limit_use() <= LIMITS).all()
    assert np.abs(trace.true_position - trace.reference).max() < 0.05
    assert trace.reference[-1, 0] == pytest.approx(1.8, abs=2e-4)


def test_commands_that_stay_lost_are_a_fault_and_nothing_moves_when_they_return(stack):
    stack.send_joints(1.8 * PAN)
    stack.run(0.4)
    lose_commands(stack.backend)
    stack.run(1.0)
    held = stack.backend.plant.position[:6]
    assert "commands are not reaching" in stack.controller.report.status().values["fault"]
    del stack.backend.offer
    stack.run(0.1)
    stack.controller.resume(stack.now_s)
    trace = Trace(stack).run(1.0)
    assert np.abs(trace.true_position - held).max() < 0.02
    assert trace.states == {"holding"}


def test_a_back_end_that_holds_for_its_own_stalls_has_lost_no_commands(stack):
    offer, steps = stack.controller.offer_state, count()

    def stutter(state, now_s):  # One reading in 70 ms, as from a sim that is short of CPU.
        if next(steps) % round(0.07 * stack.backend.info.rate_hz) == 0:
            offer(state._replace(holding=True), now_s)

    stack.run(0.2)
    stack.controller.offer_state = stutter
    stack.run(2.0)
    del stack.controller.offer_state
    stack.send_joints(0.3 * PAN)
    stack.run(1.5)
    assert stack.backend.plant.position[0] == pytest.approx(0.3, abs=0.01)


def test_a_goal_waits_for_a_back_end_that_is_slow_to_find_the_controller():
    backend = SimBackend(load_figures())
    lose_commands(backend)
    loop = Loop(load_figures(), backend)
    loop.send_joints(PAN)
    loop.run(2.0)
    assert abs(loop.command.position[0]) < 0.01
    del backend.offer
    loop.run(2.0)
    assert backend.plant.position[0] == pytest.approx(1.0, abs=0.01)
