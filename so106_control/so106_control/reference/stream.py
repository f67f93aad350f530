"""The stream follower: for joint targets, one-point trajectories, and IK's streamed poses.

It estimates the sender's motion, and trails that by as little as lets the arm stop near the last
target if no more comes. So its lag grows with the stream's period, its jitter and its speed.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from so106_control.reference.estimator import MotionEstimator
from so106_control.reference.limits import ACCELERATION, JERK, LOWER, UPPER, VELOCITY
from so106_control.reference.motion import ConstantVelocity, Motion, PointToPoint
from so106_core.arrays import Array
from so106_core.chain import forward
from so106_core.compiled import LEAF, kernel
from so106_core.interface.commands import STREAM_PERIOD_S

# How far past its last target a stream that stops dead may carry: the tool, and any joint.
_OVERSHOOT_M, _OVERSHOOT_STEPS = 0.0055, 20.0
# No hand stops dead from over 0.3 m/s. From there the allowance grows, up to the way to brake.
_SWIFT_HZ = 0.3 / _OVERSHOOT_M
_LEAST_LAG = 0.9  # Periods. With less, every bend of the path would be overshot.
_LEAST_RATE, _RATE_SHARE = 9.0, 1.5  # The filter is quicker than the estimate by these.
_RETURN_RATE = 30.0  # To a sender who has come to rest, as after an overshoot.
_SPREADS, _SLEW = 1.4, 0.05  # How much jitter the lag allows for, and how fast it may change.
_SAMPLES = 20.0  # The period and the jitter are measured over so many targets.
_STILL_NOISE, _STILL_STEPS, _STILL_S = 1.3, 0.8, 0.2  # Within these, the sender is at rest.
_FLICKER_STEPS = 2.1  # Until it first moves, it is at rest within this of its first target.
_EXACT_AFTER_S = 0.5  # A target that has repeated for so long is met exactly.
_WRAPPED_FOR_S = 2.0
_AHEAD_S, _AHEAD_STEPS, _PULL_HZ = 0.1, 12.0, 0.5  # See `_at_velocity`.


@kernel(**LEAF)
def _leaps(
    gap: Array, velocity: Array, ahead_s: float, noise: Array, limits: Array, dt: float, step: float
) -> bool:
    """Whether a gap, less the way in `ahead_s`, is more than a stream could cover in `dt`."""
    for i in range(len(gap)):
        most = limits[VELOCITY, i] * (dt + 0.04) + 6 * noise[i] + 20 * step
        if abs(gap[i] - ahead_s * velocity[i]) > most:
            return True
    return False


@kernel(**LEAF)
def _stirs(
    shift: Array, velocity: Array, noise: Array, least: float, count: float
) -> tuple[bool, bool]:
    """Whether the sender's shift, and whether its velocity, is more than noise."""
    doubt = 1.0 + _SAMPLES / (_SAMPLES / 2 + count**1.5)  # At first little is known.
    shifted = swift = False
    for i in range(len(shift)):
        band = max(_STILL_NOISE * noise[i], least) * doubt
        shifted, swift = (
            shifted or abs(shift[i]) > band,
            swift or abs(velocity[i]) * _STILL_S > band,
        )
    return shifted, swift


@kernel(**LEAF)
def _limit(velocity: Array, limits: Array) -> tuple[float, float]:
    """Clip a velocity in place. Returns the top speed, and the way to brake as a time at speed."""
    fastest = braking_s = 0.0
    for i in range(len(velocity)):
        velocity[i] = min(max(velocity[i], -limits[VELOCITY, i]), limits[VELOCITY, i])
        speed = abs(velocity[i]) + 1e-9
        peak = min(limits[ACCELERATION, i], math.sqrt(speed * limits[JERK, i]))
        fastest = max(fastest, speed)
        braking_s = max(braking_s, (speed / peak + peak / limits[JERK, i]) / 2)
    return fastest, braking_s


@kernel(**LEAF)
def _surround(
    position: Array, velocity: Array, reach_s: float, noise: Array, noisy: bool, bounds: Array
) -> None:
    for i in range(len(position)):
        room = (abs(velocity[i]) + 1e-9) * reach_s + (noise[i] if noisy else 0.0)
        bounds[0, i], bounds[1, i] = position[i] - room, position[i] + room


class Sample(NamedTuple):
    """One target of every joint."""

    time_s: float  # When it was made, or is due.
    position: Array
    velocity: Array | None = None  # All zero: the arm must not pass it.


class Extrapolation(ConstantVelocity):
    """Steady motion within bounds. If no target follows in time, it goes to the last one."""

    def __init__(
        self, line: Sample, bounds: Array | None, rate: float, last: Array, overdue_s: float
    ) -> None:
        assert line.velocity is not None
        super().__init__(line.time_s, line.position, line.velocity)
        self._bounds, self.rate, self._last, self._overdue_s = bounds, rate, last, overdue_s

    def sample(self, time_s: float, dt_s: float, desired: Array, bounds: Array) -> None:
        super().sample(time_s, dt_s, desired, bounds)
        if self._bounds is not None:
            bounds[:] = self._bounds

    def renewed(self, now_s: float, state: Array, limits: Array) -> Motion:
        return PointToPoint(now_s, state, limits, self._last)

    def successor(self, now_s: float, state: Array, limits: Array) -> Motion:
        return self if now_s < self._overdue_s else self.renewed(now_s, state, limits)


class StreamFollower:
    """Tells a stream from separate goals. Ruckig aimed at each target would lag by 0.1 s.

    Args:
        step: One step of the joints' encoders.
        chain: The arm's, by which to bound the tool's overshoot.
    """

    def __init__(self, step: float, chain: Array | None = None) -> None:
        self._step, self._chain = step, chain
        self._turns: Array | None = None  # None until a target wraps.
        self.forget()

    def forget(self) -> None:
        self._last: Sample | None = None  # As it was sent.
        self._arrived_s = self._changed_s = -math.inf
        self._count, self._period_s = 0.0, 0.0
        self._age_s = self._wait_s = self._wait_spread_s = self._lag_s = 0.0

    def unwrapped(self, position: Array, now_s: float) -> Array:
        """A sender's angle that jumps by a turn has passed through ±π, and has not turned back."""
        last, gap_s = self._last, now_s - self._arrived_s
        if last is None or self._chain is None or gap_s > _WRAPPED_FOR_S:
            self._turns = None
        elif self._turns is not None or math.dist(position, last.position) > math.pi:
            jump = position - last.position
            wraps = np.round(jump / math.tau) * (np.abs(jump) > 0.75 * math.tau)
            near = np.abs(jump - math.tau * wraps) < 0.25 * math.tau
            turns = 0.0 if self._turns is None else self._turns
            self._turns = (turns - wraps * (gap_s <= STREAM_PERIOD_S)) * near
        return self._turned(position)

    def _turned(self, position: Array) -> Array:
        return position if self._turns is None else position + math.tau * self._turns

    def motion(
        self, sample: Sample, now_s: float, state: Array, limits: Array, running: Motion | None
    ) -> Motion:
        """Take one more target, after `unwrapped` has, and return the motion that follows."""
        last, gap_s = self._last, now_s - self._arrived_s
        self._last, self._arrived_s = sample, now_s
        target = np.minimum(np.maximum(self._turned(sample.position), limits[LOWER]), limits[UPPER])
        if last is None or sample.position.tolist() != last.position.tolist():
            self._changed_s = now_s
        if last is None or gap_s > STREAM_PERIOD_S:
            self._count, self._held, self._moving = 0.0, target, False
            self._estimator = MotionEstimator(target, self._step)
            self._least_band = _FLICKER_STEPS * self._step
            return PointToPoint(now_s, state, limits, target, sample.time_s)
        dt_s = self._keep_time(sample.time_s - last.time_s, gap_s, now_s - sample.time_s)
        patience_s = 1.5 * self._period_s + 2 * self._wait_spread_s + 0.01
        overdue_s = max(now_s + patience_s, sample.time_s)
        if sample.velocity is not None and sample.velocity.any():
            self._estimator.jump(target)
            line = self._at_velocity(sample._replace(position=target), now_s, dt_s, state, limits)
            return Extrapolation(line, None, 40.0, target, overdue_s)

        estimator = self._estimator
        leap = estimator.noise, limits, dt_s, self._step
        if _leaps(target - estimator.position, estimator.velocity, dt_s, *leap):
            estimator.jump(target)
        else:
            estimator.update(target, dt_s, self._period_s)
        line, bounds = self._trail(sample, limits)
        assert line.velocity is not None
        far = _leaps(state[0] - line.position, line.velocity, now_s - line.time_s, *leap)
        repeated = now_s - self._changed_s > _EXACT_AFTER_S
        wanted = target if self._moving or repeated else self._held
        if isinstance(running, PointToPoint) and any(
            np.array_equal(running.target, place) for place in (target, wanted)
        ):
            return running
        if repeated or far:  # A far goal is reached by a straight line.
            return PointToPoint(now_s, state, limits, target)
        astray = False
        if not self._moving:  # The line is then at rest.
            astray = (np.abs(line.position - state[0]) > 2 * estimator.noise + self._step).any()
        rate = max(_LEAST_RATE + _RATE_SHARE * estimator.bandwidth, _RETURN_RATE * astray)
        rate = min(2.6 / self._period_s, rate, 90.0)
        return Extrapolation(line, bounds, rate, target, overdue_s)

    def _keep_time(self, stamped_s: float, gap_s: float, age_s: float) -> float:
        """Measure the stream's timing, and return the time since the last target."""
        dt_s = stamped_s if 0.0 < stamped_s <= STREAM_PERIOD_S else gap_s
        dt_s = max(dt_s, 0.25 * self._period_s, 1e-3)
        self._count += 1.0
        share = max(1 / self._count, 1 / _SAMPLES)
        self._period_s += share * (dt_s - self._period_s)
        self._age_s += share * (age_s - self._age_s)
        # The wait is how old a target has become by the time that the next one arrives.
        surprise_s = age_s + dt_s - self._wait_s
        self._wait_s += share * surprise_s
        if self._count > 1.0:
            self._wait_spread_s += share * (abs(surprise_s) - self._wait_spread_s)
        return dt_s

    def _trail(self, sample: Sample, limits: Array) -> tuple[Sample, Array]:
        """Return the line to follow, and the bounds (2 × n) within which the arm must stop."""
        position, velocity = self._estimator.position, self._estimator.velocity
        noise = self._estimator.noise
        shift = position - self._held
        shifted, swift = _stirs(shift, velocity, noise, self._least_band, self._count)
        if left := self._moving or shifted:
            self._least_band = _STILL_STEPS * self._step
        self._moving, self._held = left and swift, position if left else self._held
        # The least stir of the reference would rattle the arm's backlash.
        position, velocity = self._held, self._moving * velocity
        fastest, braking_s = _limit(velocity, limits)
        reach_s = 0.0
        if sample.velocity is None:
            pace = fastest / (_OVERSHOOT_STEPS * self._step)  # Overshoots a second.
            if self._chain is not None:
                tool = forward(self._chain, position)[1][:3] @ velocity
                pace = max(pace, math.hypot(*tool.tolist()) / _OVERSHOOT_M)
            swift_s = min((pace / _SWIFT_HZ) ** 3 / pace, braking_s)
            reach_s = min(max(1.0 / pace, swift_s), 0.2)
        lag_s = self._wait_s + _SPREADS * self._wait_spread_s + braking_s - reach_s
        lag_s = max(lag_s, self._age_s + _LEAST_LAG * self._period_s, 0.0)
        # A change in lag is one in speed, so in steady motion it must be slow.
        most_s = self._period_s * _SLEW * (1.0 + (self._estimator.bandwidth / 15.0) ** 2)
        most_s = most_s if self._moving and self._count > 4.0 else math.inf
        self._lag_s += min(max(lag_s - self._lag_s, -most_s), most_s)
        bounds = np.empty((2, len(position)))
        _surround(position, velocity, reach_s, noise, sample.velocity is None, bounds)
        return Sample(sample.time_s + self._lag_s, position, velocity), bounds

    def _at_velocity(
        self, sample: Sample, now_s: float, dt_s: float, state: Array, limits: Array
    ) -> Sample:
        """Follow a point that has a velocity.

        A servoing node steps from the measured position, which is always a little old. Held to such
        points, the arm would crawl. So the reference may run somewhat ahead of them.
        """
        assert sample.velocity is not None
        velocity = sample.velocity / max(np.abs(sample.velocity / limits[VELOCITY]).max(), 1.0)
        ahead = state[0] - sample.position - (now_s - sample.time_s) * velocity
        most = _AHEAD_S * np.abs(velocity) + _AHEAD_STEPS * self._step
        kept = ahead.clip(-most, most) * (ahead * velocity >= 0.0) * (1.0 - _PULL_HZ * dt_s)
        return Sample(sample.time_s, sample.position + kept, velocity)
