"""The contact limit: notices that a stiff arm is pressing on something that nobody told it of.

There is no force sensor. What a joint presses with is taken as its servo's spring, plus all that
the integral and the adaptation have added since that joint last closed its error. In free motion
they close it, whatever is wrong with the model, and against a contact they cannot. Friction and the
lag of fast motion are allowed for, and what is left is fitted as one force on the arm.
"""

from __future__ import annotations

import math

import numpy as np

from so106_control.adaptation import FED, TERM_COUNT, WEIGHT
from so106_control.law import Law
from so106_control.reference.sliding import Touch
from so106_control.settings import CONTACT_LIMIT_N
from so106_core.arrays import Array, Table, floats
from so106_core.chain import forward
from so106_core.compiled import kernel
from so106_core.robot import Figures

_TRIP_SHARE, _HOLD_SHARE = 0.55, 0.2  # Of the limit, since a servo may be stronger than its model.
_RESTING_SHARE = 0.75  # At rest the force grows slowly, and the integral may be fighting stiction.
_TRIP_AFTER_S = 0.04
_LAG_S, _SWING_S2, _FADE_S = 0.045, 0.002, 0.1  # What is allowed for.
_CATCH_UP_S, _RAISING_SHARE = 0.15, 0.5
_LATE_FOR_S, _MOST_LATE_S = 0.5, 0.2
_STANDING_RAD_S, _UNSTICK_S = 0.005, 0.6
_COUPLING_S, _LADEN_RAD_S = 0.01, 0.2
_CLOSED_STEPS = 0.7
_ELSEWHERE = 0.8  # The tool point is the likeliest place, so another must fit better by this.
_LIKELY_N = 6.5  # Keeps a short lever from making a large force of a small torque.
_EASE_M = 0.0015
_PRESS_HZ = 5.0  # How quickly the force is brought to `_HOLD_SHARE`.
# Off the surface by `_LEFT_M`, the arm gathers speed from a creep. `_FORGET_M` further, it is free.
_LEFT_M, _FORGET_M, _CREEP_M_S, _WARY_S = 0.005, 0.03, 0.015, 1.0
_CONE_RAD = math.radians(30)  # Friction may tilt a force this far from the surface's normal.
_SLID_M, _MOST_TILT, _PRESSED_M = 0.005, 0.8, 0.001
_PEAK, _ALLOWED, _EXCESS, _STUCK = range(4)  # The rows of the memory.


@kernel
def _excess(
    table: Table,
    terms: Array,
    reference: Array,
    dt_s: float,
    late_s: float,
    baseline: Array,
    memory: Array,
) -> float:
    """Work out each joint's torque beyond free motion's [N·m], and return the largest."""
    largest = fastest = 0.0
    for i in range(len(table)):
        fastest = max(fastest, abs(reference[1, i]))
    for i in range(len(table)):
        joint, torque = table[i], 0.0
        error, peak = joint["error"], memory[_PEAK, i]
        closed = error * peak <= 0.0 or abs(error) < _CLOSED_STEPS * joint["resolution"]
        share = 1.0 if closed else 0.5 if abs(error) < 0.5 * abs(peak) else 0.0
        if share > 0.0 or abs(error) > abs(peak):
            memory[_PEAK, i] = error
        for term in range(TERM_COUNT):
            baseline[i, term] += share * (terms[WEIGHT, i, term] - baseline[i, term])
            torque += (terms[WEIGHT, i, term] - baseline[i, term]) * terms[FED, i, term]
        torque += joint["kp"] * error
        lag = joint["kp"] * (_LAG_S * abs(reference[1, i]) + _SWING_S2 * abs(reference[2, i]))
        lag += joint["kp"] * _COUPLING_S * (fastest - abs(reference[1, i]))
        lag += joint["kp"] * late_s * max(abs(reference[1, i]), abs(joint["speed"]))
        # A joint that catches up, or that runs fast the way it is pushed, is not held back.
        running = math.copysign(1.0, torque) * joint["speed"]
        lag += joint["kp"] * _CATCH_UP_S * max(running - min(abs(reference[1, i]), 1.2), 0.0)
        memory[_ALLOWED, i] = max(lag, memory[_ALLOWED, i] * (1.0 - dt_s / (dt_s + _FADE_S)))
        # A joint that has stood still may have been leaning on the other side of its friction.
        fading = memory[_STUCK, i] * (1.0 - dt_s / (dt_s + _UNSTICK_S))
        memory[_STUCK, i] = 1.2 if abs(reference[1, i]) < _STANDING_RAD_S else fading
        allowed = memory[_ALLOWED, i] + (1.0 + memory[_STUCK, i]) * joint["friction"]
        if torque * joint["gravity"] > 0.0:  # The load may be greater, and its friction with it.
            allowed += _RAISING_SHARE * abs(joint["gravity"])
        laden = joint["saturated"] != 0.0 and running > _LADEN_RAD_S
        excess = 0.0 if laden else min(max(abs(torque) - allowed, 0.0), joint["max_effort"])
        memory[_EXCESS, i] = math.copysign(excess, torque)
        largest = max(largest, abs(memory[_EXCESS, i]))
    return largest


class ContactMonitor:
    """Call `observe` after the law has taken each reading of a stiff arm.

    Attributes:
        touch: While there is a contact, what keeps the arm from pressing harder.
    """

    def __init__(self, law: Law, figures: Figures) -> None:
        self._law, dof = law, figures.dof
        self.limit_n = CONTACT_LIMIT_N
        self.touch: Touch | None = None
        self._baseline, self._memory = np.zeros((dof, TERM_COUNT)), np.zeros((_STUCK + 1, dof))
        # Where a contact may be, in `tcp`: at the tool point, along the tool, and at the wrist.
        flange = np.linalg.solve(figures.tcp, figures.flange)[:3, 3]
        self._places = np.outer([0.0, 0.6, 1.15], flange)
        self._place, self._normal, self._touched = self._places[0], np.zeros(3), np.zeros(3)
        self._over_s = self._late_s = self.force_n = 0.0
        self._slid_from: Array | None = None

    def reset(self) -> None:
        self._baseline[:], self._memory[:] = self._law.weights, 0.0
        self.touch, self._over_s, self._law.table["frozen"] = None, 0.0, 0.0

    def allow_for(self, late_s: float) -> None:
        """A command or a reading came this late, which leaves the arm behind for a while."""
        self._late_s = min(max(self._late_s, 2 * late_s), _MOST_LATE_S)

    def observe(self, reference: Array, dt_s: float, *, opposed: bool, going: bool) -> bool:
        """Return whether the limit has just been passed.

        `opposed` says that the last motion led into the contact. While it is `going` too, a light
        force is kept up, so that the arm feels the contact go.
        """
        table = self._law.table
        largest = _excess(
            table, self._law.terms, reference, dt_s, self._late_s, self._baseline, self._memory
        )
        self.force_n, self._late_s = 0.0, self._late_s * math.exp(-dt_s / _LATE_FOR_S)
        if largest > 0.02 * self.limit_n:  # No less can be a force at the limit.
            place, force = self._fit(self._memory[_EXCESS])
            self.force_n = math.sqrt(force @ force)
        share = _TRIP_SHARE if reference[1].any() else _RESTING_SHARE
        self._over_s = self._over_s + dt_s if self.force_n > share * self.limit_n else 0.0
        if tripped := self._over_s >= _TRIP_AFTER_S:
            self._begin(place, force, reference[1])
        if tripped or self.touch is not None:
            self._follow(_HOLD_SHARE * self.limit_n * (going and not tripped), opposed or tripped)
        return tripped

    def eased(self) -> Array:
        """Return where to hold the arm: just off the surface, so that the gears let go too."""
        assert self.touch is not None
        table, slopes = self._law.table, self.touch.row[:-1]
        give = slopes / table["kp"]
        return floats(table["position"] + (give * _EASE_M / (give @ slopes)).clip(-0.02, 0.02))

    def _jacobian(self, place: Array) -> tuple[Array, Array]:
        """A place's position in `base_link`, and its velocity by each joint (3 × n)."""
        pose, jacobian = forward(self._law.chain, floats(self._law.table["position"]))
        x, y, z = arm = pose[:3, :3] @ place
        return pose[:3, 3] + arm, jacobian[:3] + floats(
            [[0, z, -y], [-z, 0, x], [y, -x, 0]]
        ) @ jacobian[3:]

    def _fit(self, torque: Array) -> tuple[Array, Array]:
        """Return the likeliest place, and the force that the arm exerts there [N]."""
        doubt = 0.1 + 0.5 * self._law.table["friction"]
        fits: list[tuple[float, Array, Array]] = []
        for place in self._places:
            slopes = self._jacobian(place)[1] / doubt
            force = np.linalg.solve(
                slopes @ slopes.T + np.eye(3) / _LIKELY_N**2, slopes @ (torque / doubt)
            )
            explained = float(force @ slopes @ (torque / doubt))
            fits.append((explained * (_ELSEWHERE if fits else 1.0), place, force))
        return max(fits, key=lambda fit: fit[0])[1:]

    def _begin(self, place: Array, force: Array, velocity: Array) -> None:
        """Take the surface to face the way the arm came, as far as friction could hide that."""
        self._place, (self._touched, jacobian) = place, self._jacobian(place)
        push = force / np.linalg.norm(force)
        heading = jacobian @ (velocity + self._law.table["error"])
        along = max(float(heading @ push), 1e-9)
        across = heading - (heading @ push) * push
        normal = along * push + across * min(
            math.tan(_CONE_RAD) * along / (np.linalg.norm(across) + 1e-12), 1.0
        )
        self._normal, self._over_s = -normal / np.linalg.norm(normal), 0.0
        self._law.weights[:], self._memory[:] = self._baseline, 0.0
        self._law.table["frozen"] = 1.0

    def _learn_surface(self, point: Array) -> None:
        """The way that a pressing arm slides is in the surface, whatever the first force said."""
        self._slid_from = point if self._slid_from is None else self._slid_from
        way = point - self._slid_from
        if (length_m := math.sqrt(way @ way)) > _SLID_M:
            self._slid_from, inward = point, -(way @ self._normal) / length_m
            if abs(inward) < _MOST_TILT:
                normal = self._normal + inward * way / length_m
                self._normal, self._touched = normal / np.linalg.norm(normal), point

    def _follow(self, hold_n: float, opposed: bool) -> None:
        table, (point, jacobian) = self._law.table, self._jacobian(self._place)
        if hold_n and self._normal @ jacobian @ table["error"] < -_PRESSED_M:
            self._learn_surface(point)
        else:
            self._slid_from = None
        past_m = abs(float((point - self._touched) @ self._normal)) - _LEFT_M
        if past_m > _FORGET_M * opposed:  # It has left, or has found the way free.
            self.touch, table["frozen"] = None, 0.0
            return
        table["frozen"], creep = past_m < 0.0, _CREEP_M_S + max(past_m, 0.0) / _WARY_S
        slopes = self._normal @ jacobian
        depth_m, give_m_n = -slopes @ table["error"], slopes @ (slopes / table["kp"])
        speed = max(_PRESS_HZ * (hold_n * give_m_n - depth_m), 0.0) if past_m < 0.0 else creep
        self.touch = Touch(np.append(slopes, -speed), jacobian, creep)
