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
_CLOSE_M, _BRAKING_M_S2 = 0.007, 3.0  # Further off, it need only be able to brake like this.
_TOUCH_M_S, _COMPLIANT_S = 0.08, 0.3
FARTHEST_M = 0.25  # Nothing further away than this limits the speed.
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
        middle = (before[pair] + after[pair]) / 2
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
