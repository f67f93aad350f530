"""Weighted least squares on the equation, and how far each figure can be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from so106_core.arrays import Array, floats
from so106_core.errors import So106Error
from so106_core.robot import TICK_RAD, Figures
from so106_description.identified import ArmModel
from so106_lab.identification import equation as eq
from so106_lab.identification.quantities import Key, quantities
from so106_lab.identification.signals import Signals

Basis = Literal["measured", "conditional", "assumed"]

_Z_95 = 1.96
_BELIEF_SHARE = 0.25  # Of the noise's variance. So beliefs widen a measured interval by under 12 %.
_NEGLIGIBLE = 0.005  # Of the figure itself: beliefs that move it less do not count either.
_MIN_SAMPLES = 100  # For each joint, in the fit; a fifth of that held out.
_LEAST_MISFIT_RAD = 0.2 * TICK_RAD  # Rounding to ticks leaves a bias that the misfit hides.


class Sample(NamedTuple):
    """One leg's signals."""

    signals: Signals
    held_out: bool
    weight_kg: float = 0.0  # The test weight that the arm carried.


class Estimate(NamedTuple):
    """One figure, with the half-width of its 95 % interval.

    `basis` is `measured` if the motion settles it with little help from beliefs; `conditional` if
    it does so where all the links share one factor on their nominal masses; and else `assumed`.
    """

    value: float
    half_width: float
    basis: Basis


@dataclass(frozen=True, eq=False)
class Identification:
    """A fitted model, and the evidence for it."""

    model: ArmModel
    estimates: dict[Key, Estimate]
    condition_number: float  # Of the combinations of unknowns that motion can show.
    misfit_rad: Array  # Each joint's, rms, on the legs that were fitted.
    held_out_rad: Array  # The same on the other legs,
    nominal_held_out_rad: Array  # and the nominal model's there.
    test_weight_kg: float


def _equation(unknowns: eq.Unknowns, samples: Sequence[Sample], least: int) -> eq.Equation:
    counts = sum(
        (sample.signals.sliding.sum(axis=0) for sample in samples), np.zeros(unknowns.figures.dof)
    )
    if counts.min() < least:
        name = unknowns.figures.arm_names[int(counts.argmin())]
        raise So106Error(
            f"too few readings show {name} moving steadily: check that it turns freely, "
            "that speed_scale is 1, and that the bus and this computer keep up"
        )
    weights = [np.full(len(sample.signals.position), sample.weight_kg) for sample in samples]
    signals = Signals.joined([sample.signals for sample in samples])
    return eq.Equation(unknowns, signals, np.concatenate(weights))


def _solve(equation: eq.Equation, legs: int) -> tuple[Array, Array]:
    """Return the unknowns, and the weighted misfit's Jacobian by each in units of its spread."""
    expected, spread, least, most = equation.unknowns.beliefs
    # Samples are far from independent: what the equation leaves out, such as backlash, lasts
    # through a leg, and the fit takes part of it up unseen. So a whole leg counts as one sample.
    share = np.sqrt(legs / equation.sliding.sum(axis=0))

    def residuals(z: Array, noise: Array) -> Array:
        misfit = equation.misfit(expected + spread * z) * share / noise
        return np.concatenate([misfit[equation.sliding], z])

    bounds = (least - expected) / spread, (most - expected) / spread
    z, noise = np.clip(0.0, bounds[0] + 0.01, None), np.full(equation.sliding.shape, TICK_RAD)
    for _ in range(3):  # Each pass finds the noise to weight the next by.
        result = least_squares(residuals, z, bounds=bounds, args=(noise,), x_scale="jac", ftol=1e-6)
        z = result.x
        x = expected + spread * z
        for group in equation.groups:
            few = group.sum(axis=0) < _MIN_SAMPLES
            rms = np.where(few, equation.rms(x), equation.rms(x, group))
            noise = np.where(group, np.maximum(rms, _LEAST_MISFIT_RAD), noise)
    return x, result.jac[: -len(x)]


def _estimates(unknowns: eq.Unknowns, x: Array, jacobian: Array) -> dict[Key, Estimate]:
    spread = unknowns.beliefs[1]

    def figures_at(z: Array) -> Array:
        return floats([*quantities(unknowns.figures, unknowns.model(x + spread * z)).values()])

    # A figure's error is the noise's share, plus that of each belief which the data left standing.
    information = jacobian.T @ jacobian
    slopes = approx_fprime(np.zeros(len(x)), figures_at, 1e-7)
    pulls = np.linalg.solve(information + np.eye(len(x)), slopes.T).T
    from_beliefs = pulls**2
    from_weight = from_beliefs[:, unknowns.weight].sum(axis=1)
    noise = ((pulls @ information) * pulls).sum(axis=1) + from_weight
    shape = from_beliefs[:, np.r_[unknowns.own_mass, unknowns.shift]].sum(axis=1)
    rest = from_beliefs.sum(axis=1) - shape - from_weight

    estimates = {}
    for i, (key, value) in enumerate(quantities(unknowns.figures, unknowns.model(x)).items()):
        whole, given = _Z_95 * np.sqrt([noise[i] + rest[i] + shape[i], noise[i] + rest[i]])
        if shape[i] + rest[i] < max(_BELIEF_SHARE * noise[i], (_NEGLIGIBLE * value) ** 2):
            estimates[key] = Estimate(value, float(whole), "measured")
        elif key[0].startswith("payload") and rest[i] < noise[i]:
            estimates[key] = Estimate(value, float(given), "conditional")
        else:
            estimates[key] = Estimate(value, float(whole), "assumed")
    return estimates


def _condition_number(u: eq.Unknowns, jacobian: Array) -> float:
    """Of the regressor with unit columns, for one set of unknowns that motion can tell apart."""
    kept = jacobian[:, np.r_[u.shift, u.armature, u.damping, u.friction, u.delay]]
    return float(np.linalg.cond(kept / np.linalg.norm(kept, axis=0)))


def fit_model(figures: Figures, samples: Sequence[Sample]) -> Identification:
    """Fit the nominal `figures` to the samples, or raise `So106Error` if they are too few."""
    unknowns = eq.Unknowns(figures)
    fitted = _equation(unknowns, [s for s in samples if not s.held_out], _MIN_SAMPLES)
    held_out = _equation(unknowns, [s for s in samples if s.held_out], _MIN_SAMPLES // 5)
    x, jacobian = _solve(fitted, sum(not sample.held_out for sample in samples))
    return Identification(
        model=unknowns.model(x),
        estimates=_estimates(unknowns, x, jacobian),
        condition_number=_condition_number(unknowns, jacobian),
        misfit_rad=fitted.rms(x),
        held_out_rad=held_out.rms(x),
        nominal_held_out_rad=held_out.rms(unknowns.beliefs[0]),
        test_weight_kg=max(sample.weight_kg for sample in samples),
    )
