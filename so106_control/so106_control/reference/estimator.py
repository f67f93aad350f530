"""A sender's motion, estimated from its noisy targets by interacting multiple models (IMM).

Several Kalman filters run side by side: one for rest, and the others for steady motion that is
ever less steady. Each is weighted by how well it has been predicting. All joints share the weights,
so they are filtered alike and a straight line stays straight. The noise is measured for each joint.
"""

from __future__ import annotations

import math

import numpy as np

from so106_core.arrays import Array
from so106_core.compiled import kernel

_BANDWIDTHS = (0.0, 1.5, 5.0, 15.0, 50.0, 150.0)  # rad/s. The first is the model of rest.
_SWITCH_HZ = 0.15  # How often a sender changes its kind of motion.
_LEAST_NOISE_STEPS = 0.4  # Of the encoder: no sender is believed more exactly.
_NOISE_SAMPLES, _NOISE_S = 25.0, 1.0  # The noise is measured over the longer of these.
_FIRST_SAMPLES = 8.0
_TRUST = 0.35  # Joints share much of their noise, so together they say less than they seem to.
_WEIGHT, _PP, _PV, _VV = range(4)  # A model's row. The covariance is in units of the noise's.
_LAST, _VARIANCE, _USED = range(3)  # The rows of `noise`.


@kernel
def _measure_noise(recent: Array, count: float, least: float, dt_s: float, noise: Array) -> None:
    """Noise makes successive third differences opposite, and motion makes them alike.

    A row of `recent` is a time and a target; there are four.
    """
    weights, norm, mean = np.ones(4), 0.0, 0.0
    for k in range(4):
        for other in range(4):
            weights[k] /= recent[k, 0] - recent[other, 0] if other != k else 1.0
        norm += weights[k] ** 2
    for i in range(noise.shape[1]):
        third = 0.0
        for k in range(4):
            third += weights[k] * recent[k, 1 + i] / math.sqrt(norm)
        sample, noise[_LAST, i] = -third * noise[_LAST, i] / 0.75, third
        if count > 4.0:
            if count > 4.0 + _FIRST_SAMPLES:  # One step is no noise.
                most = 12.0 * max(noise[_VARIANCE, i], least**2)
                sample = min(max(sample, -most), most)
            share = max(1.0 / (count - 4.0), min(dt_s / _NOISE_S, 1.0 / _NOISE_SAMPLES))
            noise[_VARIANCE, i] += share * (sample - noise[_VARIANCE, i])
        noise[_VARIANCE, i] = max(noise[_VARIANCE, i], 0.0)
        mean += noise[_VARIANCE, i] / noise.shape[1]
    for i in range(noise.shape[1]):  # An estimate that is too low would pass noise as motion.
        noise[_USED, i] = max(
            1.3 * noise[_VARIANCE, i], max(_FIRST_SAMPLES / count, 0.7) * mean, least**2
        )


@kernel
def _update(
    models: Array, states: Array, variances: Array, target: Array, dt: float, period_s: float
) -> None:
    """Mix, predict and correct. `states` is models × (position, velocity) × joints."""
    count, dof = len(models), len(target)
    old, before, scores = models.copy(), states.copy(), np.empty(count)
    switch = 1.0 - math.exp(-_SWITCH_HZ * dt)
    for m in range(count):
        prior = (1.0 - switch) * old[m, _WEIGHT] + switch / count
        pp = pv = vv = 0.0
        states[m] = 0.0
        for spread in (False, True):
            for k in range(count):
                share = ((1.0 - switch) * (k == m) + switch / count) * old[k, _WEIGHT] / prior
                for i in range(dof):
                    if not spread:
                        states[m, 0, i] += share * before[k, 0, i]
                        states[m, 1, i] += share * before[k, 1, i]
                        continue
                    dp, dv = before[k, 0, i] - states[m, 0, i], before[k, 1, i] - states[m, 1, i]
                    pp += share * (old[k, _PP] + dp * dp / variances[i]) / dof
                    pv += share * (old[k, _PV] + dp * dv / variances[i]) / dof
                    vv += share * (old[k, _VV] + dv * dv / variances[i]) / dof
        drive = _BANDWIDTHS[m] ** 4 * period_s
        if m == 0:
            states[m, 1], pp, pv, vv = 0.0, pp + 0.02 * dt, 0.0, 0.0
        pp += dt * (2.0 * pv + dt * vv) + drive * dt**3 / 3.0
        pv, vv = pv + dt * vv + drive * dt**2 / 2.0, vv + drive * dt
        total, surprise = pp + 1.0, 0.0
        for i in range(dof):
            error = target[i] - states[m, 0, i] - dt * states[m, 1, i]
            states[m, 0, i] = target[i] - error / total
            states[m, 1, i] += pv / total * error
            surprise += error * error / variances[i] / total
        models[m, _PP], models[m, _PV], models[m, _VV] = pp / total, pv / total, vv - pv**2 / total
        scores[m] = math.log(prior) - _TRUST * (dof * math.log(total) + surprise) / 2.0
    best, total = -1e300, 0.0
    for m in range(count):
        best = max(best, scores[m])
    for m in range(count):
        total += math.exp(scores[m] - best)
    for m in range(count):
        models[m, _WEIGHT] = math.exp(scores[m] - best) / total


class MotionEstimator:
    """Starts at rest on a first target. `step` is one step of the joints' encoders.

    Attributes:
        position, velocity: The sender's, at its newest target.
        bandwidth: How quickly the estimate is following the targets [rad/s].
    """

    def __init__(self, target: Array, step: float) -> None:
        self._least = _LEAST_NOISE_STEPS * step
        self._models = np.empty((len(_BANDWIDTHS), 4))
        self._states = np.empty((len(_BANDWIDTHS), 2, len(target)))
        self._noise = np.zeros((3, len(target)))
        self._noise[_USED] = step**2
        self._recent, self._count = np.zeros((4, 1 + len(target))), 0.0
        self.jump(target)

    @property
    def noise(self) -> Array:
        """Each joint's standard deviation."""
        return np.sqrt(self._noise[_USED, :])

    def jump(self, target: Array) -> None:
        """Start again at rest here, keeping what is known of the noise."""
        self._models[:] = 1 / len(_BANDWIDTHS), 1.0, 0.0, 0.0
        self._models[:, _VV] = np.square(_BANDWIDTHS)
        self._states[:, 0], self._states[:, 1] = target, 0.0
        self._recent[:, 1:] += target - self._recent[-1, 1:]
        self.position, self.velocity, self.bandwidth = target, np.zeros(len(target)), 0.0

    def update(self, target: Array, dt_s: float, period_s: float) -> None:
        """Take a target that is `dt_s` after the last, in a stream of this usual period."""
        recent = self._recent
        recent[:-1], self._count = recent[1:], self._count + 1.0
        recent[-1, 0], recent[-1, 1:] = recent[-1, 0] + dt_s, target
        if self._count >= 3.0:
            _measure_noise(recent, self._count + 1.0, self._least, dt_s, self._noise)
        _update(self._models, self._states, self._noise[_USED], target, dt_s, period_s)
        weights = self._models[:, _WEIGHT]
        self.position, self.velocity = weights @ self._states[:, 0], weights @ self._states[:, 1]
        self.bandwidth = float(weights @ _BANDWIDTHS)
