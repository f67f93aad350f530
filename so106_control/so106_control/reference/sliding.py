"""Going on where a guard objects: the joints that would close a gap are slowed, and no others.

A *row* is a constraint on the joints' velocity: a slope for each joint [m/rad], then the least
that their sum may be [m/s]. No joint is ever moved but toward where it is wanted.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from so106_control.reference.braking import integrate
from so106_control.reference.limits import ACCELERATION, JERK, LOWER, UPPER, VELOCITY
from so106_core.arrays import Array
from so106_core.compiled import LEAF, kernel

_POSITION_GAIN, _ACCELERATION_GAIN = 12.0, 160.0  # 1/s
_PASSES, _HALVINGS = 3, 16
_MOST_PUSH = 1e3
_FELT_RAD_S = 2e-3
_INWARD = math.cos(math.radians(55))  # A contact's normal is known no better than this leaves.
_OPPOSED_M = 0.001  # A motion that is held back by less has had its way.
_LEVER_M = 0.08  # Of the hand about a point of contact.


class Touch(NamedTuple):
    """Something unknown that the arm has run into."""

    row: Array  # Its slopes give the speed away from the surface.
    jacobian: Array  # Of the point of contact, 3 × n.
    creep_m_s: float

    def restrain(self, velocity: Array, own: Array, opposed: bool) -> bool:
        """Slow a `velocity` that leads into the surface, and say whether it is `opposed` now.

        The arm keeps the motion's `own` speed if that runs along the surface, and else creeps.
        """
        if (outward := self.row[:-1] @ velocity) >= 1e-3:
            return False
        own_m_s = self._speed(own)
        along_m_s = own_m_s if -self.row[:-1] @ own < _INWARD * own_m_s else 0.0
        most = self.creep_m_s + along_m_s
        velocity *= min(most / (self._speed(velocity) + 1e-9), 1.0)
        return bool(
            outward < -_POSITION_GAIN * _OPPOSED_M or (opposed and along_m_s < self.creep_m_s)
        )

    def _speed(self, velocity: Array) -> float:
        return max(
            float(np.linalg.norm(self.jacobian @ velocity)), _LEVER_M * float(abs(velocity).max())
        )


@kernel(**LEAF)
def _slowed(speed: float, change: float) -> float:
    return min(max(speed + change, min(speed, 0.0)), max(speed, 0.0))


@kernel(**LEAF)
def _rate(row: Array, velocity: Array, push: float) -> float:
    total = 0.0
    for i in range(len(velocity)):
        total += row[i] * _slowed(velocity[i], push * row[i])
    return total


@kernel
def project(rows: Array, velocity: Array) -> int:
    """Slow `velocity` as little as meets the rows. Returns the row that did the most, or −1."""
    most, strongest = _FELT_RAD_S, -1
    for _ in range(_PASSES):
        for r in range(len(rows)):
            if _rate(rows[r], velocity, 0.0) >= rows[r, -1]:
                continue
            low, high = math.log(1e-4), math.log(_MOST_PUSH)
            for _ in range(_HALVINGS):
                middle = (low + high) / 2
                short = _rate(rows[r], velocity, math.exp(middle)) < rows[r, -1]
                low, high = (middle, high) if short else (low, middle)
            for i in range(len(velocity)):
                slowed = _slowed(velocity[i], math.exp(high) * rows[r, i])
                if abs(slowed - velocity[i]) > most:
                    most, strongest = abs(slowed - velocity[i]), r
                velocity[i] = slowed
    return strongest


@kernel
def wanted_velocity(state: Array, desired: Array, bounds: Array, limits: Array) -> Array:
    """The velocity with which each joint would close on the desired state (3 × n)."""
    velocity = np.empty(state.shape[1])
    for i in range(len(velocity)):
        low, high = max(limits[LOWER, i], bounds[0, i]), min(limits[UPPER, i], bounds[1, i])
        goal = min(max(desired[0, i], limits[LOWER, i]), limits[UPPER, i])
        error, braking = goal - state[0, i], 0.8 * limits[ACCELERATION, i]
        gain = min(_POSITION_GAIN, math.sqrt(braking / (abs(error) + 1e-12)))
        speed = gain * error
        if low <= goal <= high and goal == desired[0, i]:
            speed += desired[1, i] + 0.03 * desired[2, i]  # It is followed that much late.
        velocity[i] = min(max(speed, -limits[VELOCITY, i]), limits[VELOCITY, i])
    return velocity


@kernel
def steer(state: Array, velocity: Array, limits: Array, dt_s: float, out: Array) -> None:
    """Fill `out` ((m + 1) × 3 × n) with a turn onto `velocity`, with all joints in step."""
    dof = len(velocity)
    for i in range(dof):
        out[0, 0, i], out[0, 1, i], out[0, 2, i] = state[0, i], state[1, i], state[2, i]
    for step in range(1, len(out)):
        now, quick = out[step - 1], min(_ACCELERATION_GAIN, 0.7 / dt_s)
        gain, scale = quick / 4, 1.0
        for i in range(dof):
            gap = abs(velocity[i] - now[1, i]) + 1e-12
            gain = min(gain, math.sqrt(limits[JERK, i] / gap), 0.97 * limits[ACCELERATION, i] / gap)
        for i in range(dof):
            jerk = quick * (gain * (velocity[i] - now[1, i]) - now[2, i])
            scale = min(scale, 0.98 * limits[JERK, i] / (abs(jerk) + 1e-12))
        for i in range(dof):
            jerk = scale * quick * (gain * (velocity[i] - now[1, i]) - now[2, i])
            out[step, 0, i], out[step, 1, i], out[step, 2, i] = integrate(
                (now[0, i], now[1, i], now[2, i]), jerk, dt_s
            )
