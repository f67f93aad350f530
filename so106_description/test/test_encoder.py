"""The velocity estimate and the goal's bounds, which the sim and the driver share."""

import numpy as np
import pytest

from so106_core.interface.backend import ServoCommand
from so106_core.interface.encoder import VelocityEstimator, bounded_goal, max_goal_offset
from so106_core.robot import TICK_RAD
from so106_description.figures import load_figures

TIMES_S = np.arange(0, 6, 0.01)
REGISTER_STEP_RAD_S = 50 * TICK_RAD


def estimate(position, times_s=TIMES_S):
    estimator = VelocityEstimator(np.array([TICK_RAD]))
    ticks = np.round(position / TICK_RAD) * TICK_RAD
    readings = zip(times_s + 1e6, ticks[:, None], strict=True)
    return np.array([estimator.update(*reading)[0] for reading in readings])


@pytest.mark.parametrize("amplitude, rate", [(0.02, 2.0), (0.3, 1.0), (0.5, 2.0)])
def test_it_beats_a_perfect_rounding_to_the_registers_steps(amplitude, rate):
    error = estimate(amplitude * np.sin(rate * TIMES_S)) - amplitude * rate * np.cos(rate * TIMES_S)
    assert np.sqrt(np.mean(error[20:] ** 2)) < REGISTER_STEP_RAD_S / np.sqrt(12)


def test_it_does_not_lag_a_steady_acceleration():
    assert np.mean((estimate(2.5 * TIMES_S**2) - 5 * TIMES_S)[10:50]) == pytest.approx(0, abs=0.01)


def test_it_sees_a_dead_stop_within_four_readings():
    assert estimate(np.minimum(TIMES_S, 1.0))[104:] == pytest.approx(0, abs=0.03)


def test_lost_readings_make_no_spike_and_a_long_gap_is_forgotten():
    position = 0.5 * TIMES_S
    position[np.random.default_rng(0).random(len(position)) < 0.2] = np.nan
    position[300:400], position[400:] = np.nan, -2.0
    velocity = estimate(position)
    assert velocity[20:300] == pytest.approx(0.5, abs=0.05)
    assert velocity[330:] == pytest.approx(0)


def test_the_goal_stays_near_the_reference_and_under_the_overload_duty():
    figures, zero, one = load_figures(), np.zeros(7), np.ones(7)
    offset = max_goal_offset(figures)
    duty = [servo.p for servo in figures.servos] * offset * figures.gearing / TICK_RAD / 4000
    assert duty == pytest.approx(0.75, abs=0.005)
    wild, far = ServoCommand(0, 0, zero, zero, 1e6 * one), ServoCommand(0, 0, -one, zero, zero)
    assert bounded_goal(wild, offset / 2, one, one, offset) == pytest.approx(offset)
    assert bounded_goal(far, zero, one, one, offset) == pytest.approx(-offset)
