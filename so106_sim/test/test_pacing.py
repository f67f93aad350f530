"""Catching the physics up to a clock."""

import numpy as np
import pytest

from so106_core.interface.backend import ServoCommand
from so106_description.figures import load_figures
from so106_sim.backend import SimBackend
from so106_sim.pacing import MAX_CATCH_UP_S, Pacer


@pytest.fixture
def backend():
    return SimBackend(load_figures(), actuator="ideal")


def test_jittery_ticks_get_one_step_each(backend):
    pacer, generator = Pacer(backend), np.random.default_rng(0)
    pacer.advance(100.0)
    for tick in range(1, 500):
        now_s = 100 + tick / 1000 + generator.uniform(-0.0002, 0.0007)
        assert 0 <= now_s - pacer.advance(now_s).time_s < 0.001
    assert backend.plant.data.time == pytest.approx(0.5)
    assert pacer.caught_up_s == 0


def test_a_command_does_not_act_on_the_time_before_it_came(backend):
    pacer = Pacer(backend)
    pacer.advance(0.0)
    pacer.offer(ServoCommand(0.2, 0, np.zeros(7), np.zeros(7), 4 * np.eye(7)[0]), 0.2)
    state = pacer.advance(0.2)
    assert backend.plant.data.time == pytest.approx(0.201)
    assert state.effort[0] == 4
    assert abs(state.position[0]) < 1e-3


def test_a_long_freeze_is_mostly_skipped(backend):
    pacer = Pacer(backend)
    pacer.advance(0.0)
    assert pacer.advance(3600.0).time_s == pytest.approx(3600, abs=0.001)
    assert pacer.skipped_s == pytest.approx(3600 - MAX_CATCH_UP_S, abs=0.002)
