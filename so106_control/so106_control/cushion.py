"""Keeps a compliant arm from striking the table or an obstacle, whatever drives it there.

A damper that is strong enough would ring across the bus's delay. So this uses the servos' own
spring, which has none: the goal that a torque implies may near a surface only at the speed of
approach. In free air the arm follows that goal, and on the surface the force builds up behind it.
"""

from __future__ import annotations

import math

import numpy as np

from so106_control.reference.guard import CollisionGuard
from so106_core.approach import FARTHEST_M, approach_speed, gradients
from so106_core.arrays import Array, Table, floats
from so106_core.compiled import kernel

_STRIKE_M_S, _STRIKE_S = 0.2, 0.08  # An arm that closes faster than this must be stopped.
# An arm that slips off an edge passes things too fast. What drives it fades until it has slowed.
_HASTE, _FADE_HZ, _RETURN_S = 1.1, 60.0, 0.6


@kernel
def _cushion(
    table: Table, packed: Array, opening: float, dt_s: float, share: float, goals: Array
) -> int:
    """Set each joint's `cushion` [N·m], and return a pair that is about to be struck, or −1.

    A `share` of the soft torque is let through. `goals` keeps the goal's gap for each pair [m].
    """
    dof, struck = len(table), -1
    rows, q = np.full((len(goals), dof + 1), 2 * FARTHEST_M), np.empty(dof)
    for i in range(dof):
        q[i], table[i]["cushion"] = table[i]["position"], (share - 1.0) * table[i]["soft_torque"]
    gradients(packed, q, opening, rows)
    for pair in range(len(goals)):
        gap = goal = rows[pair, dof]
        give, drag, closing = 1e-6, 0.0, 0.0
        for i in range(dof):
            joint, slope = table[i], rows[pair, i] * (1.0 - table[i]["stiff"])
            goal += slope * (joint["soft_torque"] + joint["cushion"]) / joint["kp"]
            give, closing = give + slope**2 / joint["kp"], closing - slope * joint["speed"]
            drag += slope**2 * max(joint["kd"] - joint["b"], 0.0) / joint["kp"] ** 2
        last = goals[pair] if abs(goals[pair] - gap) < FARTHEST_M else min(goal, gap)
        speed = approach_speed(min(gap, last), True)
        nearest = last - speed * dt_s
        force = max(nearest - goal, 0.0) / give
        if force > 0.0:  # A torque motor has no back-EMF to damp that spring.
            force = max(force + drag / give**2 * (closing - speed), 0.0)
        goals[pair] = max(min(goal, gap), nearest)
        for i in range(dof):
            table[i]["cushion"] += force * rows[pair, i] * (1.0 - table[i]["stiff"])
        if 0.0 < gap < FARTHEST_M and closing > _STRIKE_M_S + gap / _STRIKE_S:
            struck = pair
    return struck


class Cushion:
    """Call `observe` after each reading, once the law's soft torque is set."""

    def __init__(self, table: Table, guard: CollisionGuard) -> None:
        self._table, self._guard = table, guard
        self.reset()

    def reset(self) -> None:
        """Also call this when the scene has changed."""
        self._goals = np.full(self._guard.clearance.world_pair_count, -1e3)
        self._table["cushion"], self._share = 0.0, 1.0

    def observe(self, dt_s: float) -> str:
        """Return `table` or `obstacle` if the arm is about to strike one all the same."""
        guard, table, clearance = self._guard, self._table, self._guard.clearance
        haste = guard.haste(table["position"] + guard.error, floats(table["speed"]))[0]
        self._share *= math.exp(-_FADE_HZ * dt_s * max(haste - _HASTE, 0.0))
        self._share = min(self._share + dt_s / _RETURN_S, 1.0)
        pair = _cushion(table, clearance.packed, guard.opening_m, dt_s, self._share, self._goals)
        return "" if pair < 0 else clearance.kind(pair)
