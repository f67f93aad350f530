"""A chunk, spliced into the running motion."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from so106_control.reference.limits import ACCELERATION, VELOCITY
from so106_control.reference.motion import Motion
from so106_control.reference.spline import add_spline, estimate_velocities, ranges_ahead
from so106_core.arrays import Array
from so106_core.compiled import kernel

_DENSE_S = 0.25  # Points this close are samples of a motion. Sparser ones are waypoints.
BLEND_S = 0.4  # In this time, by default, a gap between the reference and a new chunk closes.
_TURN_SLACK = 0.004
_GRACE_S = 0.05  # How late an expected chunk may be.


class Knots(NamedTuple):
    """A checked chunk: a row for each point."""

    times_s: Array  # On the controller's clock.
    positions: Array
    velocities: Array | None


@kernel
def _plan_fade(
    times: Array,
    positions: Array,
    now_s: float,
    gap: Array,
    limits: Array,
    blend_s: float,
    waits: Array,
) -> float:
    """Return how long the gap (reference minus chunk; 3 × n) should take to fade; 0 if it is tiny.

    That is `blend_s`, unless the limits need longer. Where the chunk starts behind a joint and will
    catch up within that time, `waits` (2 × n) gets the direction and when. Until then that joint
    must not step back.
    """
    duration = 0.0
    first = 0
    while first < len(times) - 1 and times[first] <= now_s:
        first += 1
    for i in range(gap.shape[1]):
        size, drift, max_a = abs(gap[0, i]), abs(gap[1, i]), limits[ACCELERATION, i]
        waits[0, i], waits[1, i] = math.copysign(1.0, gap[0, i]), -1e18
        if size < 2e-4 * min(max_a, 10.0) and drift < 1e-2 * min(max_a, 10.0):
            continue  # The filter closes this by itself.
        duration = max(duration, blend_s, math.sqrt(8 * size / max_a), 6 * drift / max_a)
        duration = max(duration, 2.0 * size / limits[VELOCITY, i])
        for k in range(first, len(times)):
            behind = waits[0, i] * (gap[2, i] - positions[k, i])
            if times[k] > now_s + 1.25 * blend_s or behind > 1.2 * size:
                break
            if behind <= 0.0:
                waits[1, i] = times[k]
                break
    return duration


@kernel
def _bound(
    ranges: Array,
    waits: Array,
    end: Array,
    end_velocity: Array,
    runs_on: bool,
    t: float,
    out: Array,
) -> None:
    """Keep the reference able to stop inside what the rest of the chunk asks for."""
    for i in range(out.shape[1]):
        # Coming to rest takes a little more room than turning round, so turns get some slack.
        low = ranges[0, i] - min(end[i] - ranges[0, i], _TURN_SLACK)
        high = ranges[1, i] + min(ranges[1, i] - end[i], _TURN_SLACK)
        out[0, i] = -1e9 if runs_on and end_velocity[i] < 0.0 else low
        out[1, i] = 1e9 if runs_on and end_velocity[i] > 0.0 else high
        if t < waits[1, i]:  # A bound on the far side: the stopping point may only advance.
            out[0 if waits[0, i] > 0.0 else 1, i] = 1e9 * waits[0, i]


@kernel
def _slow_down(times: Array, positions: Array, limits: Array, now_s: float) -> bool:
    """Put off each point that the speed limit cannot reach in time. Returns whether any was."""
    slowed = False
    for k in range(1, len(times)):
        for i in range(positions.shape[1]):
            needs_s = abs(positions[k, i] - positions[k - 1, i]) / limits[VELOCITY, i]
            if times[k] > now_s and times[k] < times[k - 1] + max(needs_s, 1e-6):
                times[k], slowed = times[k - 1] + max(needs_s / 0.98, 1e-3), True
    return slowed


def _completed(
    knots: Knots, now_s: float, state: Array, limits: Array
) -> tuple[tuple[Array, Array, Array], bool]:
    """Return the spline to follow, and whether it had to be slowed.

    It drops what is past, leads in from the present state to a distant start, and adds velocities.
    Where the chunk is too fast, all joints slow down together, so that its path is kept.
    """
    start = min(max(int(knots.times_s.searchsorted(now_s)) - 2, 0), len(knots.times_s) - 2)
    times, positions = knots.times_s[start:].copy(), knots.positions[start:]
    velocities = None if knots.velocities is None else knots.velocities[start:]
    dense = times[1] - times[0] <= _DENSE_S
    lead_in = times[0] - now_s > (1.5 * (times[1] - times[0]) if dense else 0.01)
    if lead_in:
        times, positions = np.append(now_s, times), np.vstack([state[0], positions])
        velocities = None if velocities is None else np.vstack([state[1], velocities])
    rests = times[-1] - times[-2] > _DENSE_S if velocities is None else not velocities[-1].any()
    slowed = _slow_down(times, positions, limits, now_s)
    if velocities is None or slowed:
        velocities = estimate_velocities(times, positions)
        if rests:
            velocities[-1] = 0.0
        lead_in |= not dense
    if lead_in:  # Keep only as much of the present speed as the first segment can use up.
        most = 3 * (positions[1] - positions[0]) / (times[1] - times[0])
        velocities[0] = state[1].clip(np.minimum(most, 0.0), np.maximum(most, 0.0))
    return (times, positions, velocities), slowed


class ChunkMotion(Motion):
    """Follows the chunk's own spline, with the gap to the reference at the splice faded out.

    The reference brakes in time to end on the last point. But while the next chunk is expected
    before that point is due, it keeps its speed, so that chunks may join end to end.
    """

    def __init__(
        self, knots: Knots, now_s: float, state: Array, limits: Array, blend_s: float
    ) -> None:
        self._blend_s = blend_s
        self._spline, self.slowed = _completed(knots, now_s, state, limits)
        times, positions, velocities = self._spline
        self._ranges = ranges_ahead(times, positions, velocities)
        self.end_s = self._last_s = float(times[-1])
        self._end = positions[-1], velocities[-1]
        self._runs_on_s = -math.inf
        self.starves = bool(
            (np.abs(velocities[-1]) > 0.005 * limits[ACCELERATION].clip(max=10.0)).any()
        )

        wanted = np.zeros((1, *state.shape))
        add_spline(times, positions, velocities, now_s, 0.0, False, wanted)
        gap = state - wanted[0]
        gap[2] = state[0]
        self._waits = np.empty((2, state.shape[1]))
        fade_s = _plan_fade(times, positions, now_s, gap, limits, blend_s, self._waits)
        self._faded_s = now_s + fade_s
        ends = np.zeros((2, 2, state.shape[1]))
        ends[:, 0] = gap[:2]
        self._fade = np.array([now_s, self._faded_s]), ends[0], ends[1]

    def expect(self, next_s: float) -> None:
        """Say when the next chunk should come."""
        if next_s < self._last_s + _GRACE_S:
            self._runs_on_s = next_s + _GRACE_S
            self.end_s = max(self._last_s, self._runs_on_s)

    def sample(self, time_s: float, dt_s: float, desired: Array, bounds: Array) -> None:
        runs_on = time_s < self._runs_on_s
        desired.fill(0.0)
        knot = add_spline(*self._spline, time_s, dt_s, runs_on, desired)
        if time_s < self._faded_s:
            add_spline(*self._fade, time_s, dt_s, False, desired)
        _bound(self._ranges[knot], self._waits, *self._end, runs_on, time_s, bounds)

    def renewed(self, now_s: float, state: Array, limits: Array) -> Motion:
        motion = ChunkMotion(Knots(*self._spline), now_s, state, limits, self._blend_s)
        motion.slowed |= self.slowed
        return motion

    def points_left(self, now_s: float) -> int:
        times = self._spline[0]
        return len(times) - int(times.searchsorted(now_s))
