"""Kernels that lay joint knots along a line, as far as the arm can follow it.

`margins` holds the least distance [m] allowed for each pair of the clearance check.
"""

import math

import numpy as np

from so106_description.arrays import Array
from so106_description.clearance import pair_distances, sweep
from so106_description.compiled import kernel
from so106_ik.closed_form import MISS, fill_table, is_answer, squared_distance
from so106_ik.folds import on_folds
from so106_ik.planar import ROUNDING
from so106_ik.poses import METRES_PER_RAD, advance, difference

# Why a path ends. A value from 0 up is the pair that came too close.
COMPLETE, FULL, REACH, LIMIT, SINGULAR = -1, -2, -3, -4, -5

EITHER_SIDE_RAD = 0.02  # An arm that starts this near a singularity is on the folds of both sides.
CUTOFF_M = 0.01
KNOT_S = 0.02  # The longest step between knots, in the time of the poses.
_KNOT_RAD = 0.04
_KNOT_SWEEP_M = 0.008  # So short that nothing can slip past between two knots.


@kernel
def violated_pair(packed: Array, q: Array, opening: float, margins: Array, scratch: Array) -> int:
    """Return a pair that is under its margin at q, or COMPLETE."""
    pair_distances(packed, q, opening, CUTOFF_M, scratch)
    for pair in range(len(margins)):
        if scratch[pair] < margins[pair]:
            return pair
    return COMPLETE


@kernel
def all_clear(
    geometry: Array, packed: Array, opening: float, margins: Array, folds: int, knots: Array
) -> bool:
    """Whether every knot keeps every margin, and is on one of the folds whose bits are set."""
    scratch = np.empty(len(margins))
    for i in range(len(knots)):
        if violated_pair(packed, knots[i], opening, margins, scratch) != COMPLETE:
            return False
        if not on_folds(geometry, knots[i], folds, EITHER_SIDE_RAD / 2.0):
            return False
    return True


@kernel
def clear_fraction(
    geometry: Array,
    packed: Array,
    opening: float,
    margins: Array,
    folds: int,
    start: Array,
    end: Array,
) -> float:
    """Return how much of a straight move in joint space is `all_clear`, from 0 to 1."""
    q = np.empty((1, 6))
    step = 1.0 / math.ceil(sweep(packed, start, end) / _KNOT_SWEEP_M + 1e-9)
    done, halvings = 0.0, 0
    while done < 1.0 and halvings < 7:
        fraction = min(done + step, 1.0)
        for i in range(6):
            q[0, i] = start[i] + fraction * (end[i] - start[i])
        if all_clear(geometry, packed, opening, margins, folds, q):
            done = fraction
        else:
            step, halvings = step / 2.0, halvings + 1
    return done


@kernel
def trace(
    geometry: Array,
    packed: Array,
    opening: float,
    margins: Array,
    slot: int,
    max_gain: float,
    times: Array,
    poses: Array,
    knots: Array,
    due: Array,
) -> tuple[int, int]:
    """Follow straight lines through timed poses exactly, on one fold.

    `knots[0]` holds the joints at `poses[0]`. Fills the rest, and `due` with each knot's time.
    Where the joints must turn by more than `max_gain` [rad/m] for the tool's motion, the line
    counts as singular. Returns the number of knots, and why they end.
    """
    table, pose, step = np.empty((8, 8)), np.empty((4, 4)), np.empty(6)
    scratch, q = np.empty(len(margins)), np.empty(6)
    count, due[0] = 1, times[0]
    for k in range(len(poses) - 1):
        distance, angle = difference(poses[k], poses[k + 1], step)
        length, duration = math.hypot(distance, METRES_PER_RAD * angle), times[k + 1] - times[k]
        longest = 1.0 / math.ceil(duration / KNOT_S - 1e-6) if duration > KNOT_S else 1.0
        done, stride = 0.0, longest
        while done < 1.0:
            if count == len(knots):
                return count, FULL
            # Share out what is left evenly, so that no sliver remains at the end.
            steps_left = math.ceil((1.0 - done) / stride - 1e-6)
            fraction = done + (1.0 - done) / steps_left if steps_left > 1 else 1.0
            advance(poses[k], step, fraction, pose)
            last = knots[count - 1]
            fill_table(geometry, pose, last, False, table)
            if not is_answer(table, slot):  # It may hold no joints at all.
                for i in range(6):
                    table[slot, i] = last[i]
            for i in range(6):
                q[i] = table[slot, i]
            turn = math.sqrt(squared_distance(table, slot, last))
            size = max(turn / _KNOT_RAD, sweep(packed, last, q) / _KNOT_SWEEP_M)
            travel = (fraction - done) * length
            if not is_answer(table, slot):
                stop = REACH if table[slot, MISS] > ROUNDING else LIMIT
            elif size > 1.0:  # A step too long, unless it is a jump that no halving mends.
                stop = LIMIT if turn > 6.0 else SINGULAR
            elif turn > max_gain * travel + 1e-6:
                return count, SINGULAR
            else:
                stop = violated_pair(packed, q, opening, margins, scratch)
            if stop == COMPLETE:
                for i in range(6):
                    knots[count, i] = q[i]
                due[count] = times[k] + fraction * duration
                stride = min(longest, (fraction - done) * min(0.9 / size, 2.0))
                count, done = count + 1, fraction
            elif travel < (2e-5 if stop >= 0 else 1e-7):
                return count, stop
            else:
                stride = (fraction - done) / 2.0
    return count, COMPLETE
