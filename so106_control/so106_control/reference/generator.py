"""One group of joints' reference, tick by tick."""

from __future__ import annotations

import math

import numpy as np

from so106_control.reference.braking import brake, rest_position
from so106_control.reference.guard import CollisionGuard
from so106_control.reference.jerk_filter import GUARD_NAMES, follow
from so106_control.reference.limits import ACCELERATION
from so106_control.reference.motion import Motion, PointToPoint
from so106_control.reference.sliding import project, steer, wanted_velocity
from so106_core.arrays import Array

_BLOCK_S = 0.004
_MAX_CATCH_UP_S = 0.02  # After a longer stall the filter makes up the rest, within the limits.
_SETTLED = 1e-7  # Of the acceleration limit: 1 µrad for the arm.
_STILL_RAD_S, _REJOINED_RAD = 4e-3, 0.02


class ReferenceGenerator:
    """Follows a motion inside the limits, and brakes when it has none.

    Where the guard objects it slides along what is in the way, and if that will not do, it brakes.

    Attributes:
        state: The reference at `time_s`. Never changed in place.
        acted: For each guard, when it last held the reference back.
        offset: A motion added on top of `motion`: the residual.
        window: Bounds (2 × n) that hold for every motion.
        opposed: Whether the contact holds back the last motion that there was.
    """

    def __init__(self, limits: Array, dt_s: float, guard: CollisionGuard | None = None) -> None:
        self.limits, self.guard, self._dt_s = limits, guard, dt_s
        count = limits.shape[1]
        self.state = np.zeros((3, count))
        self.time_s = -math.inf
        self.motion: Motion | None = None
        self.offset: PointToPoint | None = None
        self._under_offset: PointToPoint | None = (
            None  # Stands in for no motion, to carry the offset.
        )
        self.window: Array | None = None
        self.acted: dict[str, float] = {}
        self.at_rest = True
        self.starved = self.opposed = self._sliding = False
        self._steps = max(round(_BLOCK_S / dt_s), 1)
        self._block, self._next = self.state[None], 1
        self._desired = np.zeros((self._steps + 1, 3, count))
        self._extra, self._steered = self._desired.copy(), self._desired.copy()
        self._unbounded = np.array([[-1e9] * count, [1e9] * count])

    def restart(self, position: Array, now_s: float) -> None:
        """Put the reference at rest here, with no motion."""
        self.state = np.zeros_like(self.state)
        self.state[0], self.time_s = position, now_s
        self.halt()
        self.at_rest = True

    def halt(self) -> None:
        """Drop the motion and the offset, and brake."""
        self.offset, self._sliding = None, False
        self.start(None)

    def start(self, motion: Motion | None) -> None:
        """Follow this motion from the next tick on."""
        self.motion, self.starved = motion, False
        self.at_rest = self.at_rest and motion is None
        self._next = len(self._block)

    def shift(self, offset: PointToPoint) -> None:
        """Add this offset to the motion from the next tick on."""
        self.offset, self.at_rest, self._next = offset, False, len(self._block)

    def resume_from(self, position: Array, now_s: float) -> None:
        """Restart at rest here after an interruption, and take the motion up again."""
        motion = self.motion
        self.restart(position, now_s)
        self.start(motion and motion.renewed(now_s, self.state, self.limits))

    def set_limits(self, limits: Array) -> None:
        if not np.array_equal(limits, self.limits):
            self.limits = limits
            if self.motion is not None:
                self.start(self.motion.renewed(self.time_s, self.base_state(), limits))

    def offset_state(self) -> Array:
        """The offset's share of `state`."""
        share = np.zeros((1, *self.state.shape))
        if self.offset is not None:
            self.offset.sample(self.time_s, 0.0, share, self._unbounded)
        return share[0, :]

    def base_state(self) -> Array:
        """The state without the offset: where a new motion starts."""
        return self.state if self.offset is None else self.state - self.offset_state()

    @property
    def wanted(self) -> Array:
        """Where the motion last wanted the joints."""
        return self._desired[-1, 0, :]

    def hold_position(self) -> Array:
        """Where joints that a command leaves out should stay."""
        return rest_position(self.base_state(), self.limits)

    def advance(self, now_s: float) -> None:
        """Step to the tick nearest `now_s`. Nearly always that is one step."""
        if self.at_rest:
            self.time_s = now_s
            return
        behind_s = now_s - self.time_s
        if behind_s > _MAX_CATCH_UP_S + self._dt_s:
            self.time_s, behind_s = now_s - _MAX_CATCH_UP_S, _MAX_CATCH_UP_S
        ticks = behind_s / self._dt_s
        for _ in range(0 if ticks < -0.25 else max(int(ticks + 0.25), 1)):
            if self._next == len(self._block):
                self._block, self._next = self._plan(), 0
            self.state = self._block[self._next]
            self._next += 1
            self.time_s += self._dt_s

    def _plan(self) -> Array:
        block = np.empty((self._steps, *self.state.shape))
        if self.motion is not None:
            self.motion = self.motion.successor(self.time_s, self.base_state(), self.limits)
        if self.offset is not None and self.motion is None:
            here = self.time_s, self.base_state(), self.limits
            self.motion = self._under_offset = PointToPoint(*here, self.hold_position())
        motion, blocked = self.motion, False
        if motion is not None:
            blocked = not self._follow(motion, block)
            droppable = self.offset is None or (blocked and motion is not self._under_offset)
            over = self.time_s > motion.end_s and droppable
            self.starved = motion.starves and self.time_s > motion.end_s
            if not blocked and not (over and self._settled(block)):
                return block
            # A motion that is over and still blocked is dropped, or the arm would leap when the
            # obstacle goes.
            if over and not (blocked and np.abs(self.state[1]).max() > _STILL_RAD_S):
                self.motion = None
        # The guard has passed this brake already, with the block before.
        if brake(self.state, self.limits, self._dt_s, block) == 0.0:
            self.at_rest = self.motion is None and self.offset is None
        return block

    def _follow(self, motion: Motion, block: Array) -> bool:
        """Fill the block by following the motion, and say whether it is safe."""
        desired, bounds, now_s = self._desired, self._unbounded.copy(), self.time_s
        motion.sample(now_s, self._dt_s, desired, bounds)
        if self.offset is not None:
            self.offset.sample(now_s, self._dt_s, self._extra, bounds)
            desired += self._extra
            bounds[0] += np.minimum(self._extra[0, 0], self.offset.target)
            bounds[1] += np.maximum(self._extra[0, 0], self.offset.target)
        if self.window is not None:
            bounds.clip(self.window[0], self.window[1], out=bounds)
        if motion.slowed:
            self.acted["speed"] = now_s
        guard = self.guard
        if guard is None or not (self._sliding or guard.contact is not None):
            self._filter(desired, bounds, motion.rate, block)
            if guard is None or not (
                guard.too_fast(block[-1]) or guard.conflict(self.state, block, self.limits)
            ):
                return True
        return self._slide(guard, bounds, block)

    def _filter(self, desired: Array, bounds: Array, rate: float, block: Array) -> None:
        if acted := follow(self.state, desired, bounds, self.limits, rate, self._dt_s, block):
            names = (name for bit, name in enumerate(GUARD_NAMES) if acted >> bit & 1)
            self.acted.update(dict.fromkeys(names, self.time_s))

    def _slide(self, guard: CollisionGuard, bounds: Array, block: Array) -> bool:
        """Fill the block with as much of the motion as the guard allows. False: it is blocked."""
        state, rows = self.state, guard.rows(self.state[0])
        velocity = wanted_velocity(state, self._desired[0], bounds, self.limits)
        if guard.contact is not None:
            self.opposed = guard.contact.restrain(velocity, self._desired[0, 1], self.opposed)
            if self.opposed:
                self.acted["contact"] = self.time_s
        if (row := max(project(rows, velocity), guard.ease_off(state[0], velocity))) >= 0:
            self.acted[guard.name(row)] = self.time_s
        goal = self._desired[0, 0].clip(self.limits[0], self.limits[1])
        self._sliding = row >= 0 or bool(np.abs(goal - state[0]).max() > _REJOINED_RAD)
        steer(state, velocity, self.limits, self._dt_s, self._steered)
        self._filter(self._steered, bounds, Motion.rate, block)
        if conflict := guard.conflict(state, block, self.limits):
            self.acted[conflict] = self.time_s
        stuck = row >= 0 and max(np.abs(velocity).max(), np.abs(state[1]).max()) < _STILL_RAD_S
        given_up = self.opposed and self.motion is not None and self.time_s > self.motion.end_s
        return not (conflict or stuck or (given_up and guard.contact is not None))

    def _settled(self, block: Array) -> bool:
        """Whether the reference has reached what is desired, as far as its limits let it."""
        wanted = self._desired[-1, 0].clip(self.limits[0], self.limits[1])
        tolerance = _SETTLED * self.limits[ACCELERATION]
        near = np.abs(block[-1, 0] - wanted) < 200 * tolerance
        return bool((near & (np.abs(block[-1, 1]) < 100 * tolerance)).all())
