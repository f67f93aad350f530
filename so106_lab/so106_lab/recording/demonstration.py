"""The motion that a person gave the arm, by hand or by teleoperation, made fit to be played."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d
from scipy.signal import savgol_filter

from so106_core.arrays import Array, floats
from so106_core.errors import So106Error
from so106_core.interface.view import ActionSchema
from so106_lab.report.run import Run
from so106_lab.report.streams import Series

_STEP_S = 0.02
_SMOOTH_STEPS = 9  # Enough to hide the encoders' steps, and too few to round off a hand's motion.
_EASE_STEPS = 25
_REST_S = 0.3  # Kept before the first movement and after the last.
_MOVED_RAD, _MOVED_M = 0.01, 0.001
_TAUGHT_RAD = 0.05
_JUMP_RAD, _FASTEST_RAD_S, _GAP_S = 0.1, 25.0, 0.5


class Span(NamedTuple):
    """The part of a recording in which the arm moves, in seconds from its start."""

    first_s: float
    last_s: float
    note: str  # Why it ends early, if it does.


class JointPath(NamedTuple):
    """Positions of all the joints, a row for each time from 0 [rad; m for the gripper]."""

    times_s: Array
    positions: Array


def positions_at(series: Series, times_s: Array) -> Array:
    """Interpolate a joint series' positions."""
    return floats([np.interp(times_s, series.times_s, q) for q in series.values[:, 0].T]).T


def was_taught(run: Run) -> bool:
    """Whether a person moved the arm."""
    dof, theirs = run.figures.dof, run.operated() | run.during("controller", "mode", ("freedrive",))
    steps = np.diff(run.measured.values[:, 0], axis=0) * (theirs[1:] & theirs[:-1])[:, None]
    return bool(np.ptp(steps.cumsum(axis=0), axis=0)[:dof].max() > _TAUGHT_RAD)


def moving_span(run: Run) -> Span:
    """Leave out each end's wait, and all after a jump. Raises `So106Error` if none is left."""
    dof, times_s, note = run.figures.dof, run.measured.times_s, ""
    positions = run.measured.values[:, 0]
    steps, gaps_s = np.abs(np.diff(positions[:, :dof], axis=0)).max(axis=1), np.diff(times_s)
    jumps = (steps > _JUMP_RAD) & ((steps > _FASTEST_RAD_S * gaps_s) | (gaps_s > _GAP_S))
    least = floats([_MOVED_RAD] * dof + [_MOVED_M])[: positions.shape[1]]
    for part in np.split(np.arange(len(times_s)), np.flatnonzero(jumps) + 1):
        left, arrives = ((np.abs(positions[part] - positions[part[i]]) > least) for i in (0, -1))
        if left.any() and arrives.any():
            began_s, ended_s = times_s[part[[0, -1]]]
            if part[-1] + 1 < len(times_s):
                note = f"the joints jump at {ended_s:.1f} s, by a reset or a gap in the recording"
            first_s = max(times_s[part[left.any(axis=1)][0]] - _REST_S, began_s)
            last_s = min(times_s[part[arrives.any(axis=1)][-1]] + _REST_S, ended_s)
            return Span(float(first_s), float(last_s), note)
    raise So106Error("the arm never moves in it")


def measured_path(run: Run, span: Span) -> JointPath:
    """The arm's measured joints, smoothed, and what the jaws were told: that holds the squeeze."""
    count = max(round((span.last_s - span.first_s) / _STEP_S) + 1, _SMOOTH_STEPS)
    times_s, dof = _STEP_S * np.arange(count), run.figures.dof
    at_s = np.minimum(span.first_s + times_s, span.last_s)
    positions = positions_at(run.reference, at_s)
    measured = positions_at(run.measured, at_s)[:, :dof]
    positions[:, :dof] = savgol_filter(measured, _SMOOTH_STEPS, 3, axis=0)
    return JointPath(times_s, positions)


def within_limits(path: JointPath, schema: ActionSchema) -> JointPath:
    """Slow a path down just where a hand was faster than the arm may go, so its shape is kept."""
    dof, positions = schema.dof, path.positions.clip(schema.lower, schema.upper)
    velocity = np.gradient(positions[:, :dof], _STEP_S, axis=0)
    acceleration = np.gradient(velocity, _STEP_S, axis=0)
    too_fast = np.abs(velocity) / schema.max_velocity[:dof]
    too_sudden = np.sqrt(np.abs(acceleration) / schema.max_acceleration[:dof])
    stretch = np.maximum(1.05 * np.maximum(too_fast, too_sudden).max(axis=1), 1.0)
    stretch = uniform_filter1d(maximum_filter1d(stretch, _EASE_STEPS), _EASE_STEPS)
    return JointPath(_STEP_S * (stretch.cumsum() - stretch[0]), positions)
