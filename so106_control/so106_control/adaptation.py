"""Integral action that also learns by how much each term of the feed-forward is wrong.

A plain integral must start again at every reversal, where friction changes sign. So while a joint
moves, a Kalman filter shares its error between a bias, which is the integral, and a weight on each
term. At rest only the bias changes, and in a way that cannot hunt in stiction or backlash.
"""

import numpy as np

from so106_core.arrays import Array
from so106_core.compiled import LEAF, kernel

# The terms [N·m]. LOAD is the links' weight and inertia, and DRAG all that grows with speed.
TERM_COUNT = 6
BIAS, LOAD, DRY, STICTION, DRAG, ARMATURE = range(TERM_COUNT)
# The planes of `Adaptation.terms`: as fed forward, as the arm feels them by now, and their weights.
FED, _FELT, WEIGHT = range(3)
_APPLIED, _WOUND, _SIDE, _OVERSHOOTS = range(4)

# What is believed beforehand, as standard deviations of the weights. A servo's stiffness scales
# every term, and mass those that grow with load. Each is partly shared by the whole arm.
_OWN = (0.0, 0.03, 0.1, 0.2, 0.05, 0.5)
_BY_STIFFNESS, _BY_MASS = (0.0, 0.1, 0.1, 0.1, 0.1, 0.1), (0.0, 0.1, 0.1, 0.1, 0.0, 0.0)
_MOST_WEIGHT = (0.0, 1.0, 2.0, 2.0, 1.0, 4.0)
_LEAST_WEIGHT = (0.0, -0.5, -0.8, -1.0, -0.5, -0.8)
_FORGETTING_S = 40.0
_NOISE = 7e-4  # (N·m)²·s
_RESPONSE_S = 0.045  # From asking for a torque to seeing its effect.
_MOVING_RAD_S = 1e-3
_CONTACT_RAD = 0.04  # An error past this is more likely a contact than a wrong weight.
# Under this load a link rattles in its backlash, and most of an error that small says nothing.
_MESHED_NM, _RATTLE_SHARE = 0.1, 0.7
_IDENTIFIED_SHARE = 0.3  # Of the beliefs' spread, once the arm has been measured.
_DEAD_BAND_STEPS = 0.6  # Inside this the encoder cannot tell. Each overshoot widens it,
_WIDENING_STEPS = 0.4  # by this.


class Adaptation:
    """The arrays that `learn` keeps, for `count` joints."""

    def __init__(self, count: int, identified: bool) -> None:
        self.terms, self._memory = np.zeros((3, count, TERM_COUNT)), np.zeros((count, 4))
        shared = np.outer(_BY_STIFFNESS, _BY_STIFFNESS) + np.outer(_BY_MASS, _BY_MASS)
        self._prior = np.kron(np.eye(count), np.diag(np.square(_OWN))) + np.kron(
            np.eye(count) + 1.0, shared
        )
        self._prior *= _IDENTIFIED_SHARE**2 if identified else 1.0
        self._covariance = self._prior.copy()
        self.arrays = self.terms, self._memory, self._covariance, self._prior

    def reset(self) -> None:
        self.terms[:] = self._memory[:] = 0.0
        self._covariance[:] = self._prior


@kernel(**LEAF)
def correction(terms: Array, joint: int) -> float:
    """The torque to add to a joint's feed-forward [N·m]."""
    total = 0.0
    for term in range(TERM_COUNT):
        total += terms[WEIGHT, joint, term] * terms[FED, joint, term]
    return total


@kernel
def learn(
    arrays: tuple[Array, Array, Array, Array],
    joint: int,
    error: float,
    speed: float,
    kp: float,
    ki: float,
    resolution: float,
    backlash: float,
    friction: float,
    dt_s: float,
) -> None:
    """Take one joint's error [rad], at the reference's speed [rad/s]. `friction` is at rest."""
    terms, memory, covariance, prior = arrays
    own, felt, weights = memory[joint], terms[_FELT, joint], terms[WEIGHT, joint]
    share, expected = dt_s / (dt_s + _RESPONSE_S), 0.0
    own[_APPLIED] += share * (correction(terms, joint) - own[_APPLIED])
    for term in range(TERM_COUNT):
        felt[term] += share * (terms[FED, joint, term] - felt[term])
        expected += felt[term] * weights[term]
    if abs(speed) < _MOVING_RAD_S:
        weights[BIAS] += _settle(own, error, ki * dt_s, resolution, friction)
        return
    own[_WOUND] = own[_SIDE] = own[_OVERSHOOTS] = 0.0
    if abs(error) > _CONTACT_RAD:
        weights[BIAS] += ki * error * dt_s
        return
    play = backlash / 2 * min(max(2.0 - abs(felt[LOAD]) / _MESHED_NM, 0.0), 1.0)
    error -= _RATTLE_SHARE * min(max(error, -play), play)
    bias = joint * TERM_COUNT
    covariance[bias, bias] += _NOISE * (ki / kp) ** 2 * dt_s  # Alone, it then integrates at ki.
    for i in range(bias + 1, bias + TERM_COUNT):
        covariance[i, i] += max(prior[i, i] - covariance[i, i], 0.0) * dt_s / _FORGETTING_S
    _update(terms, covariance, joint, kp * error + own[_APPLIED] - expected, _NOISE / dt_s)


@kernel
def _update(terms: Array, covariance: Array, joint: int, innovation: float, noise: float) -> None:
    """The Kalman filter's update of every weight, by one joint's unexplained torque."""
    pull, first, variance = np.zeros(len(covariance)), joint * TERM_COUNT, noise
    for term in range(TERM_COUNT):
        for i in range(len(pull)):
            pull[i] += covariance[first + term, i] * terms[_FELT, joint, term]
    for term in range(TERM_COUNT):
        variance += pull[first + term] * terms[_FELT, joint, term]
    for i in range(len(pull)):
        gain, other, term = pull[i] / variance, i // TERM_COUNT, i % TERM_COUNT
        for k in range(len(pull)):
            covariance[i, k] -= gain * pull[k]
        weight = terms[WEIGHT, other, term] + gain * innovation
        if term != BIAS:
            weight = min(max(weight, _LEAST_WEIGHT[term]), _MOST_WEIGHT[term])
        terms[WEIGHT, other, term] = weight


@kernel
def _settle(own: Array, error: float, gain: float, resolution: float, friction: float) -> float:
    """A reset integrator's step: on arrival it gives back what it wound up against friction."""
    dead_band = (_DEAD_BAND_STEPS + _WIDENING_STEPS * own[_OVERSHOOTS]) * resolution
    side, step = np.sign(error) * (abs(error) > dead_band), 0.0
    if side * own[_WOUND] <= 0.0:
        step, own[_WOUND] = -min(max(own[_WOUND], -friction), friction), 0.0
    if side != 0.0:
        own[_OVERSHOOTS] = min(own[_OVERSHOOTS] + (side * own[_SIDE] < 0.0), 8.0)
        own[_SIDE], own[_WOUND] = side, own[_WOUND] + gain * error
        step += gain * error
    return step
