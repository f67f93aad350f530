"""Watch the measured arm for what the reference's guards cannot see. Each returns a cause."""

import math

import numpy as np

from so106_control.reference.guard import CollisionGuard
from so106_control.reference.limits import LOWER, UPPER, VELOCITY
from so106_core.arrays import Array, Table
from so106_core.clearance import relax_margins, violated_pair
from so106_core.compiled import LEAF, kernel

THINGS = {"self": "itself", "table": "the table", "obstacle": "an obstacle"}

_BEHIND_RAD, _STALL_RAD_S, _BEHIND_S, _LOST_RAD = 0.1, 0.5, 0.25, 0.6
_SWING_RAD, _SWING_S, _SWINGS = 0.018, 0.2, 6
_FULL_SWING_RAD = 0.03  # A smaller swing counts for less.
_RATTLE_RAD, _STIR_RAD_S2 = 0.06, 1.0  # Any joint that accelerates can rattle a light link so far.
_STUCK, _SIDE, _PEAK, _PEAK_REFERENCE, _SWING, _TRAVEL_FROM, _AGE, _CALM, _COUNT = range(9)
_SLACK_M, _SLACK_RAD = 0.003, 0.01
# In freedrive a person sets the pace, and may turn the light wrist as fast as they like [rad/s].
_BY_HAND, _WRIST_BY_HAND, _FIRST_OF_WRIST = 3.5, 9.0, 3


@kernel(**LEAF)
def _watch(table: Table, reference: Array, memory: Array, dt_s: float) -> int:
    """Return the index of a joint that cannot follow, n more for one that oscillates, or −1."""
    for i in range(len(memory)):
        error, side, row = table[i]["error"], table[i]["saturated"], memory[i]
        stalled = side != 0.0 and side * table[i]["speed"] < _STALL_RAD_S
        behind = stalled and abs(error) > _BEHIND_RAD
        row[_STUCK] = row[_STUCK] + dt_s if behind or abs(error) > _LOST_RAD else 0.0
        if table[i]["stiff"] > 0.0 and row[_STUCK] > _BEHIND_S:
            return i

        # Count quick swings of the error, between its turning points, that the reference's own
        # motion does not explain.
        row[_AGE] += dt_s
        row[_CALM] += dt_s
        for other in range(len(memory)):
            row[_CALM] *= abs(reference[2, other]) < _STIR_RAD_S2
        back = (row[_PEAK] - error) * (1.0 if row[_SIDE] > 0.0 else -1.0)
        if back < 0.0:
            row[_SWING] -= back
            row[_PEAK], row[_PEAK_REFERENCE] = error, reference[0, i]
        elif back > _SWING_RAD:
            travel = abs(row[_PEAK_REFERENCE] - row[_TRAVEL_FROM])
            rings = row[_AGE] < _SWING_S and row[_SWING] > 2 * travel
            rings = rings and (row[_CALM] > _SWING_S or row[_SWING] > _RATTLE_RAD)
            weight = min(row[_SWING] / _FULL_SWING_RAD, 1.0) ** 3
            row[_COUNT] = row[_COUNT] + weight if rings else 0.0
            row[_SIDE], row[_AGE], row[_SWING] = 1.0 - row[_SIDE], 0.0, back
            row[_TRAVEL_FROM], row[_PEAK] = row[_PEAK_REFERENCE], error
            if row[_COUNT] >= _SWINGS:
                return len(memory) + i
    return -1


class TrackingWatchdog:
    """Finds a joint that cannot follow its reference, or that oscillates about it."""

    def __init__(self, dof: int) -> None:
        self._memory = np.zeros((dof, _COUNT + 1))

    def reset(self) -> None:
        self._memory.fill(0.0)

    def check(self, table: Table, reference: Array, dt_s: float) -> tuple[int, bool] | None:
        """Take the law's table after a reading. Returns a joint, and whether it oscillates."""
        found, dof = _watch(table, reference, self._memory, dt_s), len(self._memory)
        return None if found < 0 else (found % dof, found >= dof)


@kernel
def _closing_pair(
    packed: Array, q: Array, travel: Array, opening: float, margin: float, first: int, floors: Array
) -> int:
    """Return a pair that `travel` would take under its floor, or −1. Floors only ever rise."""
    relaxed, ahead = np.full(len(floors), margin - _SLACK_M), travel.copy()
    relax_margins(packed, q, opening, _SLACK_M, relaxed)
    for pair in range(first, len(floors)):
        floors[pair] = max(floors[pair], relaxed[pair])
    for part in range(5):
        for i in range(len(ahead)):
            ahead[i] = q[i] + travel[i] * part / 4
        closing = violated_pair(packed, ahead, opening, floors)
        if closing >= 0:
            return closing
    return -1


@kernel
def _closing_joint(q: Array, travel: Array, limits: Array, margin: float, floors: Array) -> int:
    """Return a joint that `travel` would take too near a limit, or −1."""
    for i in range(len(floors)):
        room = min(q[i] - limits[LOWER, i], limits[UPPER, i] - q[i])
        floors[i] = max(floors[i], min(room, margin) - _SLACK_RAD)
        end = q[i] + travel[i]
        if min(end - limits[LOWER, i], limits[UPPER, i] - end) < floors[i]:
            return i
    return -1


class ComplianceWatchdog:
    """Guards an arm that is free to leave its reference.

    An arm that starts inside a margin may stay there or move out, but not further in.
    """

    def __init__(self, guard: CollisionGuard, names: tuple[str, ...]) -> None:
        self._guard, self._names = guard, names
        self._by_hand = np.where(np.arange(len(names)) < _FIRST_OF_WRIST, _BY_HAND, _WRIST_BY_HAND)
        self.reset()

    def reset(self) -> None:
        """Also call this when the scene has changed."""
        self._pair_floors = np.full(self._guard.clearance.pair_count, -np.inf)
        self._joint_floors = np.full(len(self._names), -np.inf)
        self._speeds = np.zeros(len(self._names))

    def check(
        self, q: Array, qd: Array, drift: Array, limits: Array, lag_s: float, regime: str
    ) -> tuple[str, str] | None:
        """Return the guard that trips and why, if any.

        Args:
            drift: The part of `qd` that no guarded reference accounts for [rad/s].
            regime: In `impedance` the reference may itself go up to the limits, so the arm gets
                more room. Only under an `effort` is it kept off the table and the obstacles.
        """
        dof, free = len(self._names), regime != "impedance"
        self._speeds += 0.4 * (qd[:dof] - self._speeds)  # Crossing the backlash is no runaway.
        speeds = np.abs(self._speeds)
        allowed = self._by_hand if regime == "freedrive" else limits[VELOCITY] + 0.6 * (not free)
        if speeds[i := int((speeds - allowed).argmax())] > allowed[i]:
            return "speed", f"{self._names[i]} passed the speed limit, {allowed[i]:.3g} rad/s"
        travel = drift[:dof] * (lag_s + 0.1 * math.sqrt(min(speeds.max(), 2.0)))
        joint = _closing_joint(q, travel, limits, 0.04 if free else -0.02, self._joint_floors)
        if joint >= 0:
            return "joint_limit", f"{self._names[joint]} was about to reach its limit"
        guard, margin_m = self._guard, 0.01 if free else 0.001
        where = guard.clearance.packed, q, travel, guard.opening_m
        first = 0 if regime == "effort" else guard.clearance.world_pair_count
        pair = _closing_pair(*where, margin_m, first, self._pair_floors)
        if pair >= 0:
            name = guard.clearance.kind(pair)
            return name, f"the arm was about to touch {THINGS[name]}"
        return None
