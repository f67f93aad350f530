"""Impedance mode: a spring and damper between the tool and the reference's tool pose.

    τ = Jᵀ (K·Δx + wrench) + D·(ṙ − q̇), along the axes of `base_link`

D is the joint-space form of a damper made from the task-space inertia. It damps each mode of K
against that inertia by the same ratio, and unlike the task-space form exists at singularities.

A spring that acts across a slow bus rings if it is too stiff. So each mode gets at once only as
much of K as its damping can bear, and the rest over `_SLOW_S`. At rest the force is K·Δx.
"""

import math

import numpy as np
from scipy.linalg import eigh

from so106_control.law import Law
from so106_core.arrays import Array, Table, floats
from so106_core.chain import link_frames, pose_and_jacobian
from so106_core.compiled import kernel
from so106_core.dynamics import mass_matrix
from so106_core.errors import Refusal
from so106_core.friction import dry_friction
from so106_core.robot import TWIST_SIZE

MAX_FORCE_N = 20.0
MAX_MOMENT_NM = 2.0
DEFAULT_STIFFNESS = (200.0, 200.0, 200.0, 8.0, 8.0, 8.0)  # N/m, N·m/rad
MAX_STIFFNESS = (500.0, 500.0, 500.0, 20.0, 20.0, 20.0)  # Stiffer rings across a 100 Hz bus.
_BLOCKED_M = 0.002
_DAMPING_RATIO = 0.8
_DESIGN_PERIOD_S = 0.05
_SLOW_S = 0.4
_LOOSEN_AFTER_S, _LOOSEN_S = 0.5, 0.6
_SMOOTHING_S = 0.05  # Of a change in stiffness or wrench.


@kernel
def _feed_forward_share(table: Table, reference: Array, jacobian: Array, stretch: Array) -> float:
    """Feed-forward on a blocked arm is only more force.

    So it fades when the reference draws away from a tool that is not coming after it, and stays
    in free motion and for sliding along a surface.
    """
    length = speed = leaving = coming = 1e-12
    for k in range(3):
        wanted = actual = 0.0
        for i in range(jacobian.shape[1]):
            wanted += jacobian[k, i] * reference[1, i]
            actual += jacobian[k, i] * table[i]["speed"]
        length, speed = length + stretch[k] ** 2, speed + wanted**2
        leaving, coming = leaving + wanted * stretch[k], coming + actual * stretch[k]
    blocked = max(leaving - 1.5 * max(coming, 0.0), 0.0) / math.sqrt(length * speed)
    return 1.0 - min(blocked, 1.0) * min(max(math.sqrt(length) / _BLOCKED_M - 1.0, 0.0), 1.0)


@kernel
def _spring(
    table: Table,
    chain: Array,
    q: Array,
    reference: Array,
    spring: Array,
    slow: Array,
    dt_s: float,
    gains: Array,
    jacobian: Array,
) -> bool:
    """Set the law's soft torque and `follow`, and fill `jacobian`. Returns whether a cap acted.

    `spring`'s rows are the stiffness and the wrench in force, then those asked for. `slow` is
    the spring's torque as it was lately. `gains` holds the share of a change in that torque which
    acts at once, and the damper, each n × n.
    """
    wanted, pose, wrench = np.empty((4, 4)), np.empty((4, 4)), np.zeros(TWIST_SIZE)
    dof, goal = len(slow), np.empty(len(slow))
    for i in range(dof):
        goal[i] = q[i] + table[i]["error"]
    pose_and_jacobian(chain, goal, wanted, jacobian)
    pose_and_jacobian(chain, q, pose, jacobian)
    trace, share, torque = 0.0, dt_s / (dt_s + _SMOOTHING_S), np.zeros(dof)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        wrench[i], wrench[3 + i] = wanted[i, 3] - pose[i, 3], 0.0
        for axis in range(3):
            wrench[3 + i] += (pose[j, axis] * wanted[k, axis] - pose[k, axis] * wanted[j, axis]) / 2
            trace += pose[i, axis] * wanted[i, axis]
    sine = math.sqrt(wrench[3] ** 2 + wrench[4] ** 2 + wrench[5] ** 2)
    to_angle = math.atan2(sine, (trace - 1) / 2) / max(sine, 1e-12)
    follow = _feed_forward_share(table, reference, jacobian, wrench)
    for i in range(TWIST_SIZE):
        spring[0, i] += share * (spring[2, i] - spring[0, i])
        spring[1, i] += share * (spring[3, i] - spring[1, i])
        wrench[i] = spring[0, i] * wrench[i] * (to_angle if i >= 3 else 1.0) + spring[1, i]
    force = math.sqrt(wrench[0] ** 2 + wrench[1] ** 2 + wrench[2] ** 2) / MAX_FORCE_N
    moment = math.sqrt(wrench[3] ** 2 + wrench[4] ** 2 + wrench[5] ** 2) / MAX_MOMENT_NM
    for i in range(dof):
        for k in range(TWIST_SIZE):
            torque[i] += jacobian[k, i] * wrench[k] / max(force if k < 3 else moment, 1.0)
        slow[i] += dt_s / (dt_s + _SLOW_S) * (torque[i] - slow[i])
    for i in range(dof):
        table[i]["follow"], table[i]["soft_torque"] = follow, slow[i]
        for k in range(dof):
            rate = table[k]["error_rate"] - (1 - follow) * reference[1, k]
            table[i]["soft_torque"] += gains[0, i, k] * (torque[k] - slow[k])
            table[i]["soft_torque"] += gains[1, i, k] * rate
    return force > 1.0 or moment > 1.0


@kernel
def _loosen(table: Table, gears: Array, still_s: float) -> None:
    """Rock each joint once by its dry friction, soon after the reference has come to rest.

    Friction locks in the extra force of an impact. One cycle of this size frees it, and is too
    small to move a joint that is in balance.
    """
    phase = (still_s - _LOOSEN_AFTER_S) / _LOOSEN_S
    if 0.0 < phase < 1.0:
        for i in range(len(gears)):
            friction = dry_friction(gears[i], table[i]["gravity"] + table[i]["soft_torque"], 0.0)
            table[i]["soft_torque"] += 0.9 * math.sin(2 * math.pi * phase) * friction


def _six(values: Array, what: str) -> Array:
    if values.shape != (TWIST_SIZE,) or not np.isfinite(values).all():
        raise Refusal(f"{what} takes six finite values, not {values.ravel()[:8].tolist()}")
    return values


class Impedance:
    """Works out the law's soft torque from each reading."""

    def __init__(self, law: Law) -> None:
        self._law, dof = law, len(law.table)
        self._spring, self._slow = floats([DEFAULT_STIFFNESS, [0] * TWIST_SIZE] * 2), np.zeros(dof)
        self._gains, self._jacobian = np.zeros((2, dof, dof)), np.zeros((TWIST_SIZE, dof))
        self._gains_age_s = self._still_s = math.inf
        self.capped = False  # Whether the force cap acted at the last reading.

    @property
    def stiffness(self) -> tuple[float, ...]:
        return tuple(self._spring[2].tolist())

    def set_stiffness(self, stiffness: Array) -> None:
        if (_six(stiffness, "the stiffness") < 0).any() or (stiffness > MAX_STIFFNESS).any():
            raise Refusal(
                f"the stiffness must be 0 to {MAX_STIFFNESS[0]:g} N/m and 0 to "
                f"{MAX_STIFFNESS[3]:g} N·m/rad, not {stiffness.tolist()}"
            )
        self._spring[2] = stiffness

    def set_wrench(self, wrench: Array) -> None:
        """Set the extra force and moment that the tool exerts [N, N·m; `base_link`'s axes]."""
        self._spring[3] = _six(wrench, "the wrench").clip(-1e3, 1e3)

    def release(self) -> None:
        """Drop the extra wrench."""
        self._spring[1] = self._spring[3] = 0.0

    def restart(self) -> None:
        self.release()
        self._slow[:], self._gains_age_s = 0.0, math.inf

    def observe(self, q: Array, reference: Array, dt_s: float, lag_s: float) -> None:
        """Take a reading, after the law has. `lag_s` is the whole delay around the loop."""
        arm = self._law.table, self._law.chain, q, reference
        self.capped = _spring(*arm, self._spring, self._slow, dt_s, self._gains, self._jacobian)
        self._still_s = 0.0 if np.abs(reference[1]).max() > 1e-3 else self._still_s + dt_s
        _loosen(self._law.table, self._law.gears, self._still_s)
        self._gains_age_s += dt_s
        if self._gains_age_s >= _DESIGN_PERIOD_S:
            self._gains_age_s = 0.0
            self._design(q, lag_s)

    def _design(self, q: Array, lag_s: float) -> None:
        dof, table = len(self._slow), self._law.table
        frames, inertia = np.empty((dof + 1, 3, 4)), np.empty((dof, dof))
        link_frames(self._law.chain, q, frames)
        mass_matrix(self._law.chain, self._law.bodies, frames, inertia)
        stiffness = (self._jacobian.T * self._spring[0]) @ self._jacobian
        squares, modes = eigh(stiffness, inertia, check_finite=False)
        squares, shapes = np.maximum(squares, 1e-9), inertia @ modes
        # A servo whose goal trails it by the lag drags like a damper of k × lag. By the same rule
        # our own late spring takes damping away: let it have half of what there is.
        present = (table["viscous"] + table["b"] + table["k"] * lag_s) @ modes**2
        quick = np.minimum(squares, 0.5 * present / lag_s)
        missing = 2 * _DAMPING_RATIO * np.sqrt(quick) - present + quick * lag_s
        self._gains[0] = (shapes * (quick / squares)) @ modes.T
        self._gains[1] = (shapes * missing.clip(0.0, 0.15 / lag_s)) @ shapes.T  # More would ring.
