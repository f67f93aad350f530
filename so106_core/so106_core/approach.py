"""How fast the arm may close on the table or an obstacle: one law for the guards, IK and plans.

The real arm strays from its reference, and the scene is never exact. So over its last millimetres
a stiff arm would take `APPROACH_S` to close the gap, and whatever it touches, it touches slowly. A
compliant arm is meant to touch things, so it keeps a least speed, but is slower further out.
"""

from __future__ import annotations

import math

import numpy as np

from so106_core import clearance_packing as layout
from so106_core.arrays import Array
from so106_core.clearance import measure_pairs, pair_sweep
from so106_core.compiled import kernel

APPROACH_S = 0.15
_NEAREST_M, _CREEP_M_S = 0.001, 0.002
_CLOSE_M, _BRAKING_M_S2 = 0.007, 2.0  # Further off, it need only be able to brake like this.
_TOUCH_M_S, _COMPLIANT_S = 0.08, 0.3
_PASSING_M_S, _PASSING_HZ, _ON_IT_M = 0.025, 13.0, 0.002
_WIPING_M_S, _WIPING_HZ = 0.22, 6.0
_HAND_M = 0.1  # How far the hand's corners are from the tool point, and the elbow from its axes.
FARTHEST_M = 0.25  # Nothing further away than this limits the speed.
_RAISE_SHARE = 0.65  # A held object is set down at the speed that the rest of its raise allows.
_STEP_RAD = 2e-3


@kernel
def approach_speed(distance_m: float, compliant: bool) -> float:
    """The fastest that a gap may close [m/s]."""
    if compliant:
        return _TOUCH_M_S + max(distance_m, 0.0) / _COMPLIANT_S
    room = max(distance_m - _NEAREST_M, 0.0)
    quicker = min(room / APPROACH_S * room / _CLOSE_M, math.sqrt(2 * _BRAKING_M_S2 * room))
    return max(room / APPROACH_S, quicker, _CREEP_M_S)


@kernel
def passing_speed(distance_m: float, compliant: bool) -> float:
    """The fastest that the hand may go in any direction, where a guard is steering it [m/s].

    The arm's error grows with its speed, and an edge turns passing into approaching.
    """
    if compliant:
        return _WIPING_M_S + _WIPING_HZ * max(distance_m, 0.0)
    return _PASSING_M_S + _PASSING_HZ * max(distance_m - _ON_IT_M, 0.0)


@kernel
def hand_speed(jacobian: Array, velocity: Array) -> float:
    """About the fastest that any part of the arm goes at these joint speeds [m/s]."""
    linear = angular = fastest = 0.0
    for axis in range(3):
        along = about = 0.0
        for i in range(len(velocity)):
            along += jacobian[axis, i] * velocity[i]
            about += jacobian[3 + axis, i] * velocity[i]
            fastest = max(fastest, abs(velocity[i]))
        linear, angular = linear + along**2, angular + about**2
    return max(math.sqrt(linear + _HAND_M**2 * angular), _HAND_M * fastest)


@kernel
def raised(packed: Array, pair: int) -> float:
    """How much nearer than its distance a pair may be, if it is of a held object [m]."""
    box = int(packed[0, layout.FIRST_BOX] + packed[1 + pair, layout.OWN])
    return float(packed[box, layout.RAISE])


@kernel
def least_time(
    packed: Array, start: Array, end: Array, opening: float, compliant: bool, floor_s: float
) -> tuple[float, int, int]:
    """How long a short move in joint space must take [s], if that is over `floor_s`.

    Also returns the pair that sets the time, or −1, and the work done.
    """
    before = np.full(int(packed[0, layout.WORLD_PAIRS]), 0.0)
    for pair in range(len(before)):  # A pair that is further off cannot close fast enough.
        reach = pair_sweep(packed, pair, start, end)
        before[pair] = min(reach * (1.0 + _COMPLIANT_S / floor_s) + _NEAREST_M, FARTHEST_M)
    work = measure_pairs(packed, start, opening, before)[1]
    after = before.copy()
    work += measure_pairs(packed, end, opening, after)[1]
    time_s, slowest = floor_s, -1
    for pair in range(len(before)):
        middle = (before[pair] + after[pair]) / 2 - _RAISE_SHARE * raised(packed, pair)
        needs_s = (before[pair] - after[pair]) / approach_speed(middle, compliant)
        if needs_s > time_s:
            time_s, slowest = needs_s, pair
    return time_s, slowest, work


@kernel
def gradients(packed: Array, q: Array, opening: float, out: Array) -> None:
    """Fill a row for each of the first pairs: its gap's slope [m/rad] by each joint, then the gap.

    The last column comes in holding the cutoff. A pair that is further off gets no slope.
    """
    dof, pairs = out.shape[1] - 1, len(out)
    here, moved, nudged = np.empty(pairs), np.empty(pairs), q.copy()
    for pair in range(pairs):
        here[pair] = out[pair, dof]
    measure_pairs(packed, q, opening, here)
    for joint in range(dof):
        for pair in range(pairs):
            near = here[pair] < out[pair, dof]
            moved[pair] = here[pair] + 0.02 if near else -1e3
        nudged[joint] += _STEP_RAD
        measure_pairs(packed, nudged, opening, moved)
        nudged[joint] = q[joint]
        for pair in range(pairs):
            near = here[pair] < out[pair, dof] and packed[1 + pair, layout.LEVERS + joint] > 0.0
            out[pair, joint] = (moved[pair] - here[pair]) / _STEP_RAD if near else 0.0
    for pair in range(pairs):
        out[pair, dof] = here[pair]
