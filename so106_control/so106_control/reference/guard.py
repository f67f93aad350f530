"""The collision guard: the reference only goes where it can still brake clear of everything.

It also keeps both the reference and the measured arm to the law of `so106_core.approach`.
"""

from collections.abc import Sequence

import numpy as np

from so106_control.reference.braking import plan_brake, sample_brake
from so106_control.reference.sliding import Touch
from so106_core.approach import (
    APPROACH_S,
    FARTHEST_M,
    approach_speed,
    gradients,
    hand_speed,
    least_time,
    passing_speed,
    raised,
)
from so106_core.arrays import Array
from so106_core.chain import pack_chain, pose_and_jacobian
from so106_core.clearance import (
    GUARD_MARGIN_M,
    Clearance,
    measure_pairs,
    pair_distances,
    pair_sweep,
    relax_margins,
    violated_pair,
)
from so106_core.compiled import kernel
from so106_core.robot import Figures
from so106_core.scene import Obstacle

_CUTOFF_M = 0.06
_DIP_M = 0.002  # How far a distance could fall under the margin, unseen, between two samples.
_LOOK_S = 0.04  # The speed of approach is judged over this much of the future.
_SLIDE_M, _SLIDE_S = GUARD_MARGIN_M + 0.0005, 0.1  # Sliding settles on this gap, at this pace.
_SET_DOWN_M = 0.0007  # A held object settles this far into a surface, for a light touch.
_SLIDE_SHARE = 0.85  # Of the speed of approach.
_USUAL_ERROR_M = 0.002  # The measured arm may be this much nearer than the reference, for free.
_ON_IT_M = 0.002  # An arm this near a surface may not follow its motion at full speed.
_USUAL_STRAY_M = 0.006
# A gap that opens at over this share of the hand's speed counts as wider, by up to this much.
_LEAVING_SHARE, _LEAVING_M, _PROBE_M = 0.2, 0.2, 0.005
_JAW_MARGIN_M, _JAW_STEP_M, _JAW_STEPS = 0.0015, 0.002, 8


@kernel
def _first_conflict(
    packed: Array, now: Array, block: Array, limits: Array, opening: float, first: int, pairs: int
) -> int:
    """Return a pair that the block, or the brake after it, brings under its margin; else −1.

    A pair that is under the margin already may stay as it is, or move apart.
    """
    margins, distances = np.full(pairs, GUARD_MARGIN_M), np.empty(pairs)
    relax_margins(packed, now[0], opening, 0.0, margins)
    end = block[len(block) - 1]
    profiles, duration = plan_brake(end, limits)
    state, still, speeds = np.empty(end.shape), np.zeros(len(profiles)), np.empty(len(profiles))
    t = 0.0
    while True:
        sample_brake(end, profiles, t, state)
        pair_distances(packed, state[0], opening, _CUTOFF_M, distances)
        for i in range(len(speeds)):  # The highest speed from here on.
            speeds[i] = abs(state[1, i]) + state[2, i] ** 2 / (2 * abs(profiles[i, 3]) + 1e-9)
        step = 1e9
        for pair in range(first, pairs):
            room = distances[pair] - margins[pair]
            if room < -1e-8:
                return pair
            step = min(step, (room + 2 * _DIP_M) / (pair_sweep(packed, pair, still, speeds) + 1e-9))
        if t >= duration:
            return -1
        t = min(t + max(step, 0.002), duration)


@kernel
def _too_fast(packed: Array, end: Array, error: Array, opening: float, compliant: bool) -> int:
    """Return a pair on which the reference, or the arm if it is off by `error`, closes too fast."""
    start, ahead = np.empty(len(error)), np.empty(len(error))
    for share in (1.0, 0.0):
        for i in range(len(error)):
            start[i] = end[0, i] - share * error[i]
            ahead[i] = start[i] + _LOOK_S * (end[1, i] + _LOOK_S * end[2, i] / 2)
        # The measured arm's usual error is let pass by allowing it a little more speed.
        floor_s = _LOOK_S * (1.0 if compliant else 1.0 + 0.3 * share)
        pair = least_time(packed, start, ahead, opening, compliant, floor_s)[1]
        if pair >= 0 or compliant:  # A compliant arm's reference may be anywhere.
            return pair
    return -1


@kernel
def _credit_leaving(
    packed: Array, q: Array, velocity: Array, speed: float, opening: float, gaps: Array
) -> None:
    """Widen the gaps that this motion opens briskly: lifting off a thing is not passing it."""
    now, then, ahead = np.full(len(gaps), FARTHEST_M), np.full(len(gaps), FARTHEST_M), q.copy()
    for i in range(len(q)):
        ahead[i] += velocity[i] * _PROBE_M / speed
    measure_pairs(packed, q, opening, now)
    measure_pairs(packed, ahead, opening, then)
    for pair in range(len(gaps)):
        share = (then[pair] - now[pair]) / _PROBE_M - _LEAVING_SHARE
        if share > 0.0:
            gaps[pair] = max(gaps[pair], 0.0) + share * _LEAVING_M


@kernel
def _haste(
    packed: Array,
    chain: Array,
    q: Array,
    velocity: Array,
    error: Array,
    opening: float,
    compliant: bool,
    world: int,
) -> tuple[float, float, int]:
    gaps, arm = np.full(world, FARTHEST_M), q.copy()
    for i in range(len(q)):
        arm[i] -= error[i]
    jacobian, stray = np.empty((6, len(q))), 0.0
    pose_and_jacobian(chain, arm if compliant else q, np.empty((4, 4)), jacobian)
    measure_pairs(packed, arm, opening, gaps)
    if not compliant:  # Else its reference may be anywhere.
        # On its way to a reference that has run ahead, the arm may be anywhere between.
        stray = max(hand_speed(jacobian, error) - _USUAL_STRAY_M, 0.0)
        for pair in range(world):
            gaps[pair] += stray
        measure_pairs(packed, q, opening, gaps)
    speed = hand_speed(jacobian, velocity)
    for pair in range(world):
        gaps[pair] -= stray
    if not compliant and speed > passing_speed(gaps.min(), False):
        _credit_leaving(packed, q, velocity, speed, opening, gaps)
    pair = int(gaps.argmin())
    return speed / passing_speed(gaps[pair], compliant), gaps[pair], pair


@kernel
def _rows(
    packed: Array, q: Array, error: Array, opening: float, compliant: bool, world: int, out: Array
) -> None:
    """Fill a row of `sliding` for each pair. The first `world` are of the table and obstacles."""
    measured, arm, dof = np.empty((world, len(q) + 1)), q.copy(), len(q)
    for i in range(dof):
        arm[i] -= error[i]
    for pair in range(len(out)):
        out[pair, dof] = FARTHEST_M if pair < world else _CUTOFF_M
        measured[min(pair, world - 1), dof] = FARTHEST_M
    gradients(packed, q, opening, out)
    gradients(packed, arm, opening, measured)
    for pair in range(len(out)):
        gap = out[pair, dof]
        settles = max(_SLIDE_M, raised(packed, pair) - _SET_DOWN_M)
        speed = max((gap - settles) / (_SLIDE_S if pair < world else APPROACH_S), -0.002)
        if pair < world and compliant:
            for i in range(dof):
                out[pair, i] = measured[pair, i]
            speed = _SLIDE_SHARE * approach_speed(measured[pair, dof], True)
        elif pair < world:
            nearest = min(gap, measured[pair, dof] + _USUAL_ERROR_M)
            speed = min(speed, _SLIDE_SHARE * approach_speed(nearest, False))
        out[pair, dof] = -speed


@kernel
def _widest(packed: Array, q: Array, opening: float, pairs: int) -> tuple[float, int]:
    """How far the jaws may open from here [m], and the pair that stops them, or −1."""
    margins = np.full(pairs, _JAW_MARGIN_M)
    relax_margins(packed, q, opening, 1e-4, margins)
    for step in range(_JAW_STEPS):
        pair = violated_pair(packed, q, opening + (step + 1) * _JAW_STEP_M, margins)
        if pair >= 0:
            return opening + step * _JAW_STEP_M, pair
    return opening + _JAW_STEPS * _JAW_STEP_M, -1


class CollisionGuard:
    """Checks blocks of the arm's reference against the table, the obstacles and the arm itself.

    Attributes:
        world: False lets the reference into the table and the obstacles, as a compliant arm needs.
        error: The reference less the measured arm [rad].
        contact: Something unknown that the arm is pressing on, or None.
    """

    def __init__(self, figures: Figures) -> None:
        self.clearance, self._chain = Clearance(figures), pack_chain(figures)
        self.opening_m, self.world = 0.0, True
        self.error = np.zeros(figures.dof)
        self.contact: Touch | None = None

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        self.clearance = Clearance(self.clearance.figures, obstacles)

    @property
    def first_pair(self) -> int:
        return 0 if self.world else self.clearance.world_pair_count

    def conflict(self, now: Array, block: Array, limits: Array) -> str:
        """Return `table`, `obstacle` or `self` if the block is unsafe, else an empty string."""
        clearance = self.clearance
        packed, pairs = clearance.packed, clearance.pair_count
        pair = _first_conflict(packed, now, block, limits, self.opening_m, self.first_pair, pairs)
        return "" if pair < 0 else clearance.kind(pair)

    def too_fast(self, state: Array) -> bool:
        """Whether this state of the reference closes on something faster than it may."""
        arm = self.clearance.packed, state, self.error, self.opening_m
        if _too_fast(*arm, not self.world) >= 0:
            return True
        haste, gap_m, _ = self.haste(state[0], state[1])
        return haste > 1.0 and (gap_m < _ON_IT_M or not self.world)

    def ease_off(self, q: Array, velocity: Array) -> int:
        """Slow `velocity` to the speed of passing. Returns the pair that needs that, or −1."""
        haste, _, pair = self.haste(q, velocity)
        velocity /= max(haste, 1.0)
        return pair if haste > 1.0 else -1

    def haste(self, q: Array, velocity: Array) -> tuple[float, float, int]:
        """How many times `passing_speed` this is, the gap that sets that [m], and its pair."""
        arm = self.clearance.packed, self._chain, q, velocity, self.error, self.opening_m
        return _haste(*arm, not self.world, self.clearance.world_pair_count)

    def rows(self, q: Array) -> Array:
        """Return a row of `sliding` for each pair at the reference q, then any for the contact."""
        clearance = self.clearance
        rows = np.empty((clearance.pair_count + (self.contact is not None), len(q) + 1))
        arm = clearance.packed, q, self.error, self.opening_m
        _rows(*arm, not self.world, clearance.world_pair_count, rows[: clearance.pair_count])
        if self.contact is not None:
            rows[-1] = self.contact.row
        return rows

    def name(self, row: int) -> str:
        return self.clearance.kind(row) if row < self.clearance.pair_count else "contact"

    def widest(self, q: Array, opening_m: float) -> tuple[float, str]:
        """How far the jaws may open for now [m], and what is in their way, if anything."""
        widest_m, pair = _widest(self.clearance.packed, q, opening_m, self.clearance.pair_count)
        return widest_m, "" if pair < 0 else self.clearance.kind(pair)
