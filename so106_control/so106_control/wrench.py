"""An estimate of the contact at the tool, from the actuators' torque and the model."""

import math

import numpy as np

from so106_control.law import LEAD, VISCOUS, B, K, Law
from so106_core.arrays import Array, floats
from so106_core.chain import end_pose, link_frames, point_jacobian
from so106_core.compiled import kernel
from so106_core.dynamics import inverse_dynamics
from so106_core.friction import dry_friction
from so106_core.interface.backend import ServoState
from so106_core.robot import GRAVITY_M_S2

_SMOOTHING_S = 0.06  # Of each of two stages.
_SLIDING_RAD_S = 0.08
_EXPECTED = floats([12.0] * 3 + [1.0] * 3) ** 2  # The size of a contact's force and moment.
# Rows of the memory. The contact's torque is _CONTACT, give or take _HIDDEN.
_SPEED, _SPRING, _ROUGH, _CONTACT, _HIDDEN, _FRICTION = range(6)


@kernel
def _observe(
    table: Array,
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
    frames, pose = np.empty((7, 3, 4)), np.empty((4, 4))
    qdd, needed, share = np.empty(6), np.empty(6), dt_s / (dt_s + _SMOOTHING_S)
    for i in range(6):
        qdd[i], memory[_SPEED, i] = (qd[i] - memory[_SPEED, i]) / dt_s, qd[i]
    link_frames(chain, q, frames)
    inverse_dynamics(chain, bodies, frames, qd, qdd, GRAVITY_M_S2, needed)
    for i in range(6):
        # `effort` leaves out the D term, and is of a goal that has not quite acted yet.
        spring = effort[i] + table[B, i] * qd[i]
        motor = effort[i] + table[LEAD, i] * (spring - memory[_SPRING, i]) / dt_s
        motor -= (table[K, i] * early_s + table[VISCOUS, i]) * qd[i]
        load = needed[i] - bodies[i, 13] * qdd[i] - memory[_CONTACT, i]
        friction, sliding = dry_friction(gears[i], load, qd[i]), math.tanh(qd[i] / _SLIDING_RAD_S)
        memory[_SPRING, i] = spring
        memory[_ROUGH, i] += share * (needed[i] + sliding * friction - motor - memory[_ROUGH, i])
        memory[_CONTACT, i] += share * (memory[_ROUGH, i] - memory[_CONTACT, i])
        memory[_HIDDEN, i] += share * ((1 - abs(sliding)) * friction - memory[_HIDDEN, i])
        memory[_FRICTION, i] += share * (friction - memory[_FRICTION, i])
    end_pose(chain, frames, pose)
    point_jacobian(chain, frames, pose[0, 3], pose[1, 3], pose[2, 3], jacobian)


class WrenchEstimator:
    """Whatever torque the model cannot explain, taken as a wrench at `tcp`."""

    def __init__(self, law: Law) -> None:
        self._law = law
        self._memory, self._jacobian = np.zeros((_FRICTION + 1, 6)), np.zeros((6, 6))

    def reset(self, state: ServoState) -> None:
        self._memory.fill(0.0)
        self._memory[_SPEED], self._memory[_SPRING] = state.velocity[:6], state.effort[:6]

    def observe(self, state: ServoState, early_s: float, dt_s: float) -> None:
        """`early_s` is how long after the reading the goal in it acts, on average."""
        model = self._law.table, self._law.chain, self._law.bodies, self._law.gears
        reading = state.position, state.velocity, state.effort, early_s
        _observe(*model, *reading, dt_s, self._memory, self._jacobian)

    def wrench(self) -> Array:
        """The force and moment on the tool from outside [N, N·m], along `base_link`'s axes.

        It is the likeliest one, given that a joint tells little while friction holds it.
        """
        contact, hidden, friction = self._memory[_CONTACT:]
        contact = contact - np.minimum(np.maximum(contact, -0.3 * hidden), 0.3 * hidden)
        spread = _EXPECTED[:, None] * self._jacobian
        covariance = self._jacobian.T @ spread + np.diag((0.06 + 0.2 * friction + hidden) ** 2)
        return floats(spread @ np.linalg.solve(covariance, contact))
