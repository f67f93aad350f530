"""From the readings of one leg to smooth signals that obey the joints' equation of motion.

The servo has no torque sensor, but its torque is its stiffness times (goal − position). Both sides
of the equation pass through one Gaussian window, whose derivatives give velocity and acceleration
without differencing the encoder's steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from so106_core.arrays import Array, floats
from so106_core.interface.backend import BackendInfo, ServoState
from so106_core.robot import D_PERIOD_S, Figures
from so106_description.identified import RANGES

DELAYS_S = np.arange(0.0, RANGES["delay_s"][1] + D_PERIOD_S + 0.01, 0.005)
SPEEDS_RAD_S = np.arange(0.0, 1.3, 0.04)

_GRID_S = 0.001
_WINDOW_S = 0.07  # The Gaussian's standard deviation.
_SPEED_WINDOW_S = 0.015  # Short, because friction is far from linear in speed.
_REACH_S = 3 * _WINDOW_S
_SPACING_S = 0.05
_SLIDING_RAD_S = 0.04  # Slower than this, a joint may be stuck, or crossing its backlash.
_LOST_CYCLES = 1.6  # A longer gap between readings means that one was lost.


class Reading(NamedTuple):
    """One `servo/state`. The back end writes its next goal just after it has sent it."""

    state: ServoState
    sent_s: float


@dataclass(frozen=True, eq=False)
class Signals:
    """Windowed samples, sample × joint each."""

    position: Array
    velocity: Array
    acceleration: Array
    jerk: Array
    goals: Array  # One for each of DELAYS_S: the goal in force, were that the delay.
    speeds: Array  # One for each of SPEEDS_RAD_S: the share of the window spent at that speed.
    sliding: Array  # 1 where the joint moves one way through the whole window, else 0.

    @staticmethod
    def joined(parts: Sequence[Signals]) -> Signals:
        def column(name: str) -> Array:
            return np.concatenate([getattr(part, name) for part in parts], axis=-2)

        return Signals(*(column(field.name) for field in fields(Signals)))


def _targets(grid_s: Array, starts_s: Array, goals: Array, max_speed: Array) -> Array:
    """The servo's internal target, which goes to each new goal at a bounded speed."""
    ramps_s = np.abs(np.diff(goals, axis=0, prepend=goals[:1])) / max_speed
    newest = np.maximum(starts_s.searchsorted(grid_s + _GRID_S / 2) - 1, 0)
    # A ramp is counted as a step at its middle, and a grid cell gets its share of a step.
    since_s = (grid_s - starts_s[newest])[:, None] - ramps_s[newest] / 2
    share = np.clip(since_s / _GRID_S + 0.5, 0.0, 1.0)
    targets: Array = share * goals[newest] + (1 - share) * goals[np.maximum(newest - 1, 0)]
    return targets


def signals_of(readings: Sequence[Reading], info: BackendInfo, figures: Figures) -> Signals | None:
    """Window one leg's readings. None if too few of them came in an unbroken run."""
    states = [reading.state for reading in readings]
    times_s = floats([state.time_s for state in states])
    if len(times_s) < 20 or (np.diff(times_s) <= 0.0).any():
        return None
    latency_s = float(np.median(floats([reading.sent_s for reading in readings]) - times_s))
    times_s -= times_s[0]
    rows = [(state.position, state.velocity, state.effort) for state in states]
    position, velocity, effort = np.stack(rows, 1)[..., : figures.dof]
    stiffness, damping = floats([info.stiffness, info.damping])[:, : figures.dof]
    goals = position + (effort + damping * velocity) / stiffness

    # A reading names the goal that was written after the reading before it. A goal stands for a
    # cycle, so one that acts at once is on average half a cycle late: that is the least delay.
    cycle_s = float(np.median(np.diff(times_s)))
    grid_s = np.arange(0.0, times_s[-1], _GRID_S, dtype=float)
    max_speed = floats([joint.servo.model.max_speed for joint in figures.joints])
    targets = _targets(grid_s, times_s[:-1] + latency_s - cycle_s / 2, goals[1:], max_speed)

    def windowed(values: Array, window_s: float = _WINDOW_S) -> Array:
        return floats(gaussian_filter1d(values, window_s / _GRID_S, axis=0, mode="nearest"))

    joined = CubicSpline(times_s, position)(grid_s)
    smooth = windowed(joined)
    rate = np.gradient(smooth, _GRID_S, axis=0)
    acceleration = np.gradient(rate, _GRID_S, axis=0)
    reach, lags = round(_REACH_S / _GRID_S), np.rint(DELAYS_S / _GRID_S).astype(int)
    at = np.arange(reach + lags[-1], len(grid_s) - reach, round(_SPACING_S / _GRID_S))
    for gap in np.flatnonzero(np.diff(times_s) > _LOST_CYCLES * cycle_s):
        early_s, late_s = times_s[gap] - _REACH_S, times_s[gap + 1] + _REACH_S
        at = at[(grid_s[at] < early_s) | (grid_s[at] > late_s)]
    if not len(at):
        return None
    offsets = np.arange(-reach, reach + 1, 15)
    around = rate[at + offsets[:, None]] * np.sign(rate[at])
    speed = np.abs(np.gradient(windowed(joined, _SPEED_WINDOW_S), _GRID_S, axis=0))
    steps = np.minimum(speed[at + offsets[:, None]], SPEEDS_RAD_S[-1]) / SPEEDS_RAD_S[1]
    nearness = np.maximum(1 - np.abs(steps[..., None] - np.arange(len(SPEEDS_RAD_S))), 0.0)
    weights = np.exp(-0.5 * (offsets * _GRID_S / _WINDOW_S) ** 2)
    return Signals(
        position=smooth[at],
        velocity=rate[at],
        acceleration=acceleration[at],
        jerk=np.gradient(acceleration, _GRID_S, axis=0)[at],
        goals=windowed(targets)[at - lags[:, None]],
        speeds=np.einsum("w,wnjs->snj", weights / weights.sum(), nearness),
        sliding=floats(around.min(axis=0) > _SLIDING_RAD_S),
    )
