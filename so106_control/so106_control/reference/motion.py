"""Motions: what a command asks the joints to do. A chunk's and a stream's have their own files."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np
import ruckig

from so106_control.reference.limits import ACCELERATION, JERK, VELOCITY
from so106_core.arrays import Array
from so106_core.compiled import kernel
from so106_core.interface.commands import COMMAND_TIMEOUT_S

# Ruckig plans a little inside the limits, so that the filter has room to follow it exactly.
_HEADROOM = (0.995, 0.95, 0.9)


class Motion(ABC):
    """A desired state for every time from now on."""

    rate = 60.0  # How fast the filter closes small errors [1/s].
    end_s = math.inf  # From then on it is at rest.
    slowed = False  # It was asked to go faster than the speed limit.
    starves = False  # It ends while still under way.

    @abstractmethod
    def sample(self, time_s: float, dt_s: float, desired: Array, bounds: Array) -> None:
        """Fill `desired` (m × 3 × n) from `time_s` on, and narrow `bounds` (2 × n) if need be."""

    def renewed(self, now_s: float, state: Array, limits: Array) -> Motion | None:
        """The motion to go on with after an interruption, or when the limits change."""
        return None

    def successor(self, now_s: float, state: Array, limits: Array) -> Motion | None:
        """The motion to follow for the next block; None to brake."""
        return self


@kernel
def sample_steady(position: Array, velocity: Array, t: float, dt_s: float, desired: Array) -> None:
    """Fill `desired` with steady motion, from t seconds after `position`."""
    for step in range(len(desired)):
        for i in range(len(position)):
            desired[step, 0, i] = position[i] + velocity[i] * (t + step * dt_s)
            desired[step, 1, i], desired[step, 2, i] = velocity[i], 0.0


class ConstantVelocity(Motion):
    """Steady motion through a point. With no velocity, it stays there."""

    def __init__(self, time_s: float, position: Array, velocity: Array) -> None:
        self._time_s, self._position, self._velocity = time_s, position, velocity

    def sample(self, time_s: float, dt_s: float, desired: Array, bounds: Array) -> None:
        sample_steady(self._position, self._velocity, time_s - self._time_s, dt_s, desired)


class _Planned(Motion):
    """A Ruckig trajectory from the present state. Waypoints are never used: they call a server."""

    def __init__(self, now_s: float, state: Array, limits: Array, **fields: object) -> None:
        count = state.shape[1]
        problem = ruckig.InputParameter(count)
        problem.current_position, problem.current_velocity, problem.current_acceleration = (
            state.tolist()
        )
        problem.max_velocity = (_HEADROOM[0] * limits[VELOCITY]).tolist()
        problem.max_acceleration = (_HEADROOM[1] * limits[ACCELERATION]).tolist()
        problem.max_jerk = (_HEADROOM[2] * limits[JERK]).tolist()
        problem.synchronization = ruckig.Synchronization.Phase
        for key, value in fields.items():
            setattr(problem, key, value)
        self._start_s = now_s
        self._trajectory = ruckig.Trajectory(count)
        try:
            result = ruckig.Ruckig(count).calculate(problem, self._trajectory)
        except (ruckig.RuckigError, ValueError):  # Some results are missing from its enum.
            result = ruckig.Result.Error
        self._solved = result in (ruckig.Result.Working, ruckig.Result.Finished)

    def sample(self, time_s: float, dt_s: float, desired: Array, bounds: Array) -> None:
        t, at_time = max(time_s - self._start_s, 0.0), self._trajectory.at_time
        desired[:] = [at_time(t + step * dt_s) for step in range(len(desired))]


class PointToPoint(_Planned):
    """Go to a position and rest there: from rest, along a straight line in joint space."""

    def __init__(
        self, now_s: float, state: Array, limits: Array, target: Array, due_s: float = -math.inf
    ) -> None:
        duration = due_s - now_s if due_s > now_s else None
        super().__init__(
            now_s, state, limits, target_position=target.tolist(), minimum_duration=duration
        )
        if duration and not self._solved:  # Long ones can fail: ask for a low speed instead.
            speeds = np.clip(np.abs(target - state[0]) / duration, 1e-4, limits[VELOCITY])
            fields = {"target_position": target.tolist(), "max_velocity": speeds.tolist()}
            super().__init__(now_s, state, limits, **fields)
        self.target, self._due_s = target, due_s
        self.end_s = now_s + self._trajectory.duration if self._solved else now_s

    def sample(self, time_s: float, dt_s: float, desired: Array, bounds: Array) -> None:
        if time_s < self.end_s:
            super().sample(time_s, dt_s, desired, bounds)
        else:  # Also where Ruckig failed: the filter gets there by itself.
            desired[:, 0], desired[:, 1:] = self.target, 0.0

    def renewed(self, now_s: float, state: Array, limits: Array) -> Motion:
        return PointToPoint(now_s, state, limits, self.target, self._due_s)


class Jog(_Planned):
    """Keep a velocity until the commands stop."""

    def __init__(self, now_s: float, state: Array, limits: Array, velocity: Array) -> None:
        excess = float(np.abs(velocity / (_HEADROOM[0] * limits[VELOCITY])).max())
        self.slowed = excess > 1.0 / _HEADROOM[0]
        super().__init__(
            now_s,
            state,
            limits,
            control_interface=ruckig.ControlInterface.Velocity,
            target_velocity=(velocity / max(excess, 1.0)).tolist(),  # The direction is kept.
        )

    def successor(self, now_s: float, state: Array, limits: Array) -> Motion | None:
        return self if self._solved and now_s - self._start_s < COMMAND_TIMEOUT_S else None
