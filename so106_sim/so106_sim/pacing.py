"""Keeping the physics level with a clock that does not wait for it."""

from so106_core.interface.backend import ServoCommand, ServoState
from so106_sim.backend import SimBackend

MAX_CATCH_UP_S = 1.0


class Pacer:
    """Steps a back end as often as the time that has passed requires."""

    def __init__(self, backend: SimBackend) -> None:
        self.time_s: float | None = None  # Of the physics.
        self.caught_up_s = 0.0  # Simulated late, in all.
        self.skipped_s = 0.0  # Never simulated, after freezes longer than MAX_CATCH_UP_S.
        self._backend = backend
        self._waiting: ServoCommand | None = None

    def offer(self, command: ServoCommand, _now_s: float) -> None:
        """Keep a command for the present step: the steps that are overdue had not seen it."""
        self._waiting = command

    def advance(self, now_s: float) -> ServoState | None:
        """Step up to `now_s`, and return the newest reading, if there was one."""
        backend, dt_s = self._backend, self._backend.dt_s
        if self.time_s is None:
            self.time_s = now_s - 1.25 * dt_s  # Off the caller's grid, so jitter costs no step.
        if (excess_s := now_s - self.time_s - MAX_CATCH_UP_S) > 0:
            skipped_s = round(excess_s / dt_s) * dt_s
            self.time_s += skipped_s
            self.skipped_s += skipped_s
        state = None
        for overdue in reversed(range(int((now_s - self.time_s) / dt_s))):
            if overdue:
                self.caught_up_s += dt_s
            elif self._waiting:
                backend.offer(self._waiting, now_s)
                self._waiting = None
            self.time_s += dt_s
            state = backend.step(self.time_s) or state
        return state
