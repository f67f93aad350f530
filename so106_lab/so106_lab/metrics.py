"""Figures of merit from sampled motion. Arrays have a row for each sample."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from so106_core.arrays import Array

SETTLING_SHARE = 0.02  # Of the step.
_SATURATED_SHARE = 0.99


class Spread(NamedTuple):
    """How large some values are, in their own unit."""

    rms: float
    median: float
    p95: float
    p99: float
    max: float


class StepResponse(NamedTuple):
    """How a move to a fixed target ended."""

    overshoot: float  # How far past the target it went, along the step. Never negative.
    settling_s: float  # From the first sample until it stays in the band; NaN if it never does.
    final_error: float


def spread(values: Array) -> Spread:
    """Summarise the sizes of the finite values. All is NaN if there are none."""
    sizes = np.abs(values[np.isfinite(values)])
    if not sizes.size:
        return Spread(*[math.nan] * 5)
    return Spread(math.sqrt(np.mean(sizes**2)), *np.percentile(sizes, [50, 95, 99, 100]).tolist())


def tracking_error(wanted: Array, actual: Array) -> Spread:
    """Summarise the distance between two series of numbers (n) or of points (n × k)."""
    gaps = actual - wanted
    return spread(gaps if gaps.ndim == 1 else np.linalg.norm(gaps, axis=1))


def step_response(
    times_s: Array, actual: Array, target: Array | float, band: float
) -> StepResponse:
    """Judge a move of a number (n) or a point (n × k) from its first sample to `target`.

    It has settled within `band`, or within 2 % of the step if that is more.
    """
    gaps = (actual - target).reshape(len(times_s), -1)
    distances = np.linalg.norm(gaps, axis=1)
    step = float(distances[0])
    overshoot = max(float((gaps @ -gaps[0]).max()) / step, 0.0) if step > 0.0 else 0.0
    outside = np.flatnonzero(distances > max(band, SETTLING_SHARE * step))
    first = outside[-1] + 1 if len(outside) else 0
    settling_s = float(times_s[first] - times_s[0]) if first < len(times_s) else math.nan
    return StepResponse(overshoot, settling_s, float(distances[-1]))


def peak_force_n(wrenches: Array) -> float:
    """The largest force among forces (n × 3) or wrenches (n × 6). Zero if there are none."""
    return float(np.linalg.norm(wrenches[:, :3], axis=1).max(initial=0.0))


def energy_j(times_s: Array, effort: Array, velocity: Array, max_gap_s: float = 0.1) -> Array:
    """The mechanical work that each joint's motor did. Braking gives none of it back.

    A gap in the samples longer than `max_gap_s` counts for nothing.
    """
    steps_s = np.diff(times_s)
    power_w = np.maximum(effort * velocity, 0.0)
    work: Array = np.where(steps_s > max_gap_s, 0.0, steps_s) @ (power_w[1:] + power_w[:-1]) / 2
    return work


def saturated(effort: Array, max_effort: Array) -> Array:
    """The share of the samples, 0 to 1, in which each joint's effort is at its cap."""
    share: Array = (np.abs(effort) >= _SATURATED_SHARE * max_effort).sum(axis=0)
    return share / max(len(effort), 1)
