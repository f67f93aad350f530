"""Turns checked commands for one group of joints into motions for its generator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from so106_control.reference.chunks import BLEND_S, ChunkMotion, Knots
from so106_control.reference.generator import ReferenceGenerator
from so106_control.reference.motion import Jog, PointToPoint
from so106_control.reference.stream import Sample, StreamFollower
from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.interface.commands import COMMAND_TIMEOUT_S, MAX_RESIDUAL_RAD, STREAM_PERIOD_S

_RESIDUAL_SHARE = 0.3  # Of the speed, acceleration and jerk limits.
_MAX_WAITING = 32  # Chunks stamped in the future.


class Channel:
    """Positions, velocities, chunks and residuals. `columns` are the joints named."""

    def __init__(self, generator: ReferenceGenerator, stream: StreamFollower) -> None:
        self.generator, self._positions = generator, stream
        self.blend_s = BLEND_S
        self.wrapped: list[int] = []  # Joints that are held because their stream passed ±π.
        self._waiting: list[tuple[float, Sequence[int], Knots]] = []
        self._held: tuple[set[int], Array] | None = None
        self._chunk_arrival_s = -math.inf
        self._residual_ends_s = math.inf

    @property
    def busy(self) -> bool:
        return not self.generator.at_rest or bool(self._waiting)

    def halt(self) -> None:
        """Brake, and forget everything that was asked for."""
        self._forget()
        self.generator.halt()

    def suspend(self) -> Callable[[float], None]:
        """Brake, and return what takes everything up again."""
        generator, motion, waiting = self.generator, self.generator.motion, self._waiting
        self._waiting = []
        generator.halt()

        def resume(now_s: float) -> None:
            self._waiting = waiting
            generator.start(motion and motion.renewed(now_s, generator.state, generator.limits))

        return resume

    def _forget(self) -> None:
        self.wrapped = []
        self._waiting.clear()
        self._positions.forget()
        self._held = None

    def _widened(self, columns: Sequence[int], values: Array, *, hold: bool) -> Array:
        """Give every joint a column: those left out get their resting place, or zero."""
        count = self.generator.state.shape[1]
        if list(columns) == list(range(count)):
            self._held = None if hold else self._held
            return floats(values)
        full = np.zeros((*values.shape[:-1], count))
        if hold and len(columns) < count:
            if self._held is None or self._held[0] != set(columns):  # Once, or it could creep.
                self._held = set(columns), self.generator.hold_position()
            full[:] = self._held[1]
        elif hold:
            self._held = None
        full[..., columns] = values
        return full

    def _reachable(self, target: Array) -> Array:
        generator = self.generator
        inside: Array = np.minimum(np.maximum(target, generator.limits[0]), generator.limits[1])
        if inside.tolist() != target.tolist():
            generator.acted["joint_limit"] = generator.time_s
        return inside

    def position(
        self, time_s: float, columns: Sequence[int], values: Array, velocity: Array | None = None
    ) -> None:
        """Take a goal, or a stream's next target. `time_s` is when it was made, or is due."""
        generator, stream = self.generator, self._positions
        self._waiting.clear()
        target = self._widened(columns, values, hold=True)
        unwrapped = stream.unwrapped(target, generator.time_s)
        inside, self.wrapped = self._reachable(target), []
        if unwrapped is not target:
            self.wrapped = np.flatnonzero(self._reachable(unwrapped) != inside).tolist()
        if velocity is not None:
            velocity = self._widened(columns, velocity, hold=False)
        now = generator.time_s, generator.base_state(), generator.limits, generator.motion
        generator.start(stream.motion(Sample(time_s, target, velocity), *now))

    def velocity(self, columns: Sequence[int], values: Array) -> None:
        generator = self.generator
        self._forget()
        velocity = self._widened(columns, values, hold=False)
        generator.start(Jog(generator.time_s, generator.base_state(), generator.limits, velocity))

    def check_room(self, stamp_s: float, now_s: float) -> None:
        if len(self._waiting) >= _MAX_WAITING and max(self._waiting[-1][0], now_s) < stamp_s:
            raise Refusal(f"{_MAX_WAITING} chunks are waiting for their stamps: send longer ones")

    def chunk(self, stamp_s: float, columns: Sequence[int], knots: Knots, now_s: float) -> None:
        """Start a chunk at its stamp. Until then the running motion goes on."""
        due_s = float(knots.times_s[0])
        if len(knots.times_s) == 1 and stamp_s <= now_s and due_s <= now_s + STREAM_PERIOD_S:
            velocity = None if knots.velocities is None else knots.velocities[0]
            self.position(due_s, columns, knots.positions[0], velocity)
            return
        self._positions.forget()
        self.wrapped = []
        self._waiting = [entry for entry in self._waiting if entry[0] < stamp_s > now_s]
        interval_s, self._chunk_arrival_s = now_s - self._chunk_arrival_s, now_s
        if stamp_s <= now_s:
            self._splice(columns, knots, now_s + interval_s)
            return
        self._waiting.append((stamp_s, columns, knots))
        if isinstance(self.generator.motion, ChunkMotion):
            self.generator.motion.expect(self._waiting[0][0])

    def _splice(self, columns: Sequence[int], knots: Knots, next_s: float) -> None:
        generator = self.generator
        positions = self._widened(columns, knots.positions, hold=True)
        now = generator.time_s, generator.base_state(), generator.limits
        if len(positions) == 1:
            generator.start(
                PointToPoint(*now, self._reachable(positions[0]), float(knots.times_s[0]))
            )
            return
        velocities = knots.velocities
        if velocities is not None:
            velocities = self._widened(columns, velocities, hold=False)
        motion = ChunkMotion(Knots(knots.times_s, positions, velocities), *now, self.blend_s)
        motion.expect(next_s)
        generator.start(motion)

    def residual(self, columns: Sequence[int], values: Array) -> None:
        """Move the offset to these values, bounded; joints left out return to zero."""
        generator = self.generator
        wanted = self._widened(columns, values, hold=False)
        offset = wanted.clip(-MAX_RESIDUAL_RAD, MAX_RESIDUAL_RAD)
        if (offset != wanted).any():
            generator.acted["residual"] = generator.time_s
        self._residual_ends_s = generator.time_s + COMMAND_TIMEOUT_S
        self._shift_to(offset)

    def _shift_to(self, offset: Array) -> None:
        generator = self.generator
        limits = _RESIDUAL_SHARE * generator.limits
        generator.shift(PointToPoint(generator.time_s, generator.offset_state(), limits, offset))

    def advance(self, now_s: float) -> None:
        """Start what has come due, and step the generator."""
        generator = self.generator
        if self._waiting and self._waiting[0][0] <= now_s:
            _, columns, knots = self._waiting.pop(0)
            self._splice(columns, knots, self._waiting[0][0] if self._waiting else math.inf)
        if generator.offset is not None and now_s > self._residual_ends_s:
            if generator.offset.target.any():
                self._shift_to(np.zeros(generator.state.shape[1]))
            elif now_s > generator.offset.end_s:
                generator.offset = None
        generator.advance(now_s)
