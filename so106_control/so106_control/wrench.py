"""An estimate of the contact at the tool, from the actuators' torque and the model."""

import math

import numpy as np

from so106_control.law import Law
from so106_core.arrays import Array, Table, floats
from so106_core.chain import end_pose, link_frames, point_jacobian
from so106_core.compiled import kernel
from so106_core.dynamics import inverse_dynamics
from so106_core.friction import dry_friction
from so106_core.interface.backend import ServoState
from so106_core.robot import GRAVITY_M_S2, TWIST_SIZE

_SMOOTHING_S = 0.06  # Of each of two stages.
_SLIDING_RAD_S = 0.08
_EXPECTED_N, _EXPECTED_NM = 12.0, 1.0  # The size of a contact's force and moment.
# Rows of the memory. The contact's torque is _CONTACT, give or take _HIDDEN.
_SPEED, _SPRING, _ROUGH, _CONTACT, _HIDDEN, _FRICTION = range(6)


@kernel
def _observe(
    table: Table,
    chain: Array,
    bodies: Array,
    gears: Array,
    q: Array,
    qd: Array,
    effort: Array,
    early_s: float,
    dt_s: float,
    memory: Array,
    jacobian: Array,
) -> None:
    frames, pose = np.empty((len(table) + 1, 3, 4)), np.empty((4, 4))
    qdd, needed, share = np.empty(len(table)), np.empty(len(table)), dt_s / (dt_s + _SMOOTHING_S)
    for i in range(len(table)):
        qdd[i], memory[_SPEED, i] = (qd[i] - memory[_SPEED, i]) / dt_s, qd[i]
    link_frames(chain, q, frames)
    inverse_dynamics(chain, bodies, frames, qd, qdd, GRAVITY_M_S2, needed)
    for i in range(len(table)):
        # `effort` leaves out the D term, and is of a goal that has not quite acted yet.
        spring = effort[i] + table[i]["b"] * qd[i]
        motor = effort[i] + table[i]["lead"] * (spring - memory[_SPRING, i]) / dt_s
        motor -= (table[i]["k"] * early_s + table[i]["viscous"]) * qd[i]
        load = needed[i] - bodies[i, 13] * qdd[i] - memory[_CONTACT, i]
        friction, sliding = dry_friction(gears[i], load, qd[i]), math.tanh(qd[i] / _SLIDING_RAD_S)
        memory[_SPRING, i] = spring
        memory[_ROUGH, i] += share * (needed[i] + sliding * friction - motor - memory[_ROUGH, i])
        memory[_CONTACT, i] += share * (memory[_ROUGH, i] - memory[_CONTACT, i])
        memory[_HIDDEN, i] += share * ((1 - abs(sliding)) * friction - memory[_HIDDEN, i])
        memory[_FRICTION, i] += share * (friction - memory[_FRICTION, i])
    end_pose(chain, frames, pose)
    point_jacobian(chain, frames, pose[0, 3], pose[1, 3], pose[2, 3], jacobian)


@kernel
def _likeliest(memory: Array, jacobian: Array) -> Array:
    """Update the expected wrench by one joint's torque after another, as a Kalman filter does."""
    size, dof = jacobian.shape
    wrench, gain, covariance = np.zeros(size), np.empty(size), np.zeros((size, size))
    for a in range(size):
        covariance[a, a] = (_EXPECTED_N if a < 3 else _EXPECTED_NM) ** 2
    for i in range(dof):
        contact, hidden = memory[_CONTACT, i], memory[_HIDDEN, i]
        surprise = contact - min(max(contact, -0.3 * hidden), 0.3 * hidden)
        variance = (0.06 + 0.2 * memory[_FRICTION, i] + hidden) ** 2
        for a in range(size):
            gain[a] = 0.0
            for b in range(size):
                gain[a] += covariance[a, b] * jacobian[b, i]
            variance += jacobian[a, i] * gain[a]
            surprise -= jacobian[a, i] * wrench[a]
        for a in range(size):
            wrench[a] += gain[a] * surprise / variance
            for b in range(size):
                covariance[a, b] -= gain[a] * gain[b] / variance
    return wrench


class WrenchEstimator:
    """Whatever torque the model cannot explain, taken as a wrench at `tcp`."""

    def __init__(self, law: Law) -> None:
        self._law, dof = law, len(law.table)
        self._memory, self._jacobian = np.zeros((_FRICTION + 1, dof)), np.zeros((TWIST_SIZE, dof))

    def reset(self, state: ServoState) -> None:
        self._memory[_ROUGH:] = 0.0
        self._memory[:_ROUGH] = floats([state.velocity, state.effort])[:, : self._memory.shape[1]]

    def observe(self, state: ServoState, early_s: float, dt_s: float) -> None:
        """`early_s` is how long after the reading the goal in it acts, on average."""
        model = self._law.table, self._law.chain, self._law.bodies, self._law.gears
        reading = state.position, state.velocity, state.effort, early_s
        _observe(*model, *reading, dt_s, self._memory, self._jacobian)

    def wrench(self) -> Array:
        """The force and moment on the tool from outside [N, N·m], along `base_link`'s axes.

        It is the likeliest one, given that a joint tells little while friction holds it.
        """
        return _likeliest(self._memory, self._jacobian)
