"""The motion that has been sent to the controller, and smooth changes to it."""

import math

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.clearance import GUARD_MARGIN_M
from so106_core.interface.commands import STREAM_PERIOD_S
from so106_core.interface.view import ActionSchema, ControllerView
from so106_ik.motion.constraints import ANY_FOLD, Constraints, JointPath
from so106_ik.motion.timing import (
    SPEED,
    STEADY,
    STEP_S,
    moving_average,
    parameterise,
    raw_at,
    track,
)

HORIZON_S = 3.0  # A longer motion is sent in parts, each of which ends at rest.

_LIMIT_SHARE = 0.85  # The controller follows a chunk exactly only inside its limits.
_WINDOW_S = 0.1
_HISTORY_S = 0.3  # Kept beyond the window, to compare with references that arrive late.
_MARGIN_M = GUARD_MARGIN_M + 0.0005  # Smoothing may cut this far into a path's own margin.
_SWERVE_RAD = 0.01  # The most that momentum may carry the joints off a new path.
_OVERRUN_RAD = 5e-4  # Past a joint limit, when braking onto it.
_MAX_STEPS = 6000


class Trajectory:
    """Holds the raw trajectory (see `timing`), whose average is the chunk. It ends at rest.

    While there is an `aim`, the controller's stream follower moves the arm instead, and the raw
    trajectory is only a brake from its reference, from which any other motion can start.
    """

    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        self._dof = dof = constraints.figures.dof
        self._q = slice(1, 1 + dof)  # The positions in a row of the raw trajectory.
        self.limits = np.ones((3, dof))  # The raw trajectory's: see `timing`.
        self.window_s = _WINDOW_S
        self.changed = False  # There is a motion that has not been sent.
        self.trusted = True  # The present motion was checked against the present obstacles.
        self.aim: tuple[float, Array] | None = None  # A streamed goal's stamp [s] and joints [rad].
        self._raw = np.zeros((1, 1 + 2 * dof))
        self._samples: tuple[float, Array, Array] | None = None
        self._wanted = np.empty((_MAX_STEPS, dof + 1))
        self._rows = np.empty((2 * _MAX_STEPS, 1 + 2 * dof))

    @property
    def end_s(self) -> float:
        """When the chunk comes to rest."""
        return (
            self.aim[0] + STREAM_PERIOD_S if self.aim else float(self._raw[-1, 0]) + self.window_s
        )

    @property
    def end(self) -> Array:
        """Where it comes to rest [rad]."""
        return self.aim[1] if self.aim else self._raw[-1, self._q]

    def set_schema(self, schema: ActionSchema) -> None:
        """Take new limits. `restart` must follow if that changes `window_s`."""
        limits = floats([schema.max_velocity, schema.max_acceleration, schema.max_jerk])
        speed, acceleration, jerk = _LIMIT_SHARE * limits[:, : self._dof]
        self.window_s = round(float(np.clip((acceleration / jerk).max(), _WINDOW_S, 1.0)), 6)
        steady = np.minimum(acceleration, jerk * self.window_s / 2)
        self.limits = floats([speed, steady, np.minimum(acceleration, 2 * steady)])

    def restart(self, now_s: float, view: ControllerView) -> None:
        """Start again from the controller's reference, braking if it moves.

        The controller brakes harder than this trajectory can, and holds its reference inside the
        joint limits. So each joint takes over only as much speed as it can lose before its limit.
        """
        clip, velocity = self._constraints.clip, view.velocity[: self._dof]
        ahead_s = min(max(now_s - view.time_s, 0.0), 0.05) + self.window_s / 2
        start, braking_s = clip(view.position[: self._dof]), self.braking_s(velocity)
        end = clip(start + velocity * (ahead_s + braking_s / 2))
        velocity = (end - start) / (ahead_s + braking_s / 2)
        position = start + velocity * ahead_s
        rest = [now_s + braking_s + 1e-6, *end, *np.zeros(self._dof)]
        self._raw, self._samples = floats([[now_s, *position, *velocity], rest]), None
        self.changed, self.trusted, self.aim = True, False, None

    def stream(self, stamp_s: float, goal: Array) -> None:
        self.aim, self.changed = (stamp_s, goal), True

    def keep_up(self, now_s: float, view: ControllerView) -> None:
        """Follow the reference, while there is an `aim`."""
        aim, changed = self.aim, self.changed
        self.restart(now_s, view)
        self.aim, self.changed = aim, changed

    def state(self, now_s: float) -> tuple[Array, Array]:
        """Return the raw position and velocity, from which any new motion starts."""
        row = np.empty_like(self._raw[0])
        raw_at(self._raw, now_s, 0, row)
        return row[self._q], row[1 + self._dof :]

    def position(self, time_s: float) -> Array:
        """Return where the chunk puts the joints, now or a little earlier."""
        position, velocity = np.empty((1, self._dof)), np.empty((1, self._dof))
        moving_average(self._raw, self.window_s, time_s, position, velocity)
        return position[0, :]

    def samples(self, now_s: float) -> tuple[Array, Array]:
        """Return the chunk's positions and velocities, every STEP_S from now until at rest."""
        if self._samples is None or self._samples[0] != now_s:
            self._samples = (now_s, *self._sample(self._raw, now_s))
        return self._samples[1:]

    def braking_s(self, velocity: Array) -> float:
        """Return how long the joints take to brake together from this velocity [rad/s]."""
        return float((np.abs(velocity) / self.limits[STEADY]).max())

    def can_join(self, path: JointPath, now_s: float) -> bool:
        """Whether the arm can turn onto the path, and stop on it, without braking first."""
        velocity = self.state(now_s)[1]
        if len(path.knots) < 2 or not velocity.any():
            return not velocity.any()
        heading = path.knots[min(3, len(path.knots) - 1)] - path.knots[0]
        heading /= max(math.sqrt(heading @ heading), 1e-12)
        along = max(float(velocity @ heading), 0.0)
        length = float(np.linalg.norm(np.diff(path.knots, axis=0), axis=1).sum())
        overrun = self._braking_rad(along * heading) - length
        return max(self._braking_rad(velocity - along * heading), overrun) < _SWERVE_RAD

    def follow(
        self, path: JointPath, now_s: float, *, catch_up: float = 1.0, until_s: float = HORIZON_S
    ) -> Array | None:
        """Move along a path (see `timing.parameterise`), or return None if that is not safe.

        Returns the due time of the place that is reached at each STEP_S from now.
        """
        for care in (1.0, 0.25):  # Smoothing cuts corners less at a lower acceleration.
            wanted = self._timed(path, now_s, catch_up, until_s, care)
            if self.track(wanted[:, :-1], now_s):
                return wanted[:, -1].copy()
        return None

    def track(self, wanted: Array, now_s: float, *, checked: bool = True) -> bool:
        """Track joint positions, one each STEP_S from now. If unsafe, change nothing.

        The joint limits always hold. Unless `checked`, the margins and the fold need not.
        """
        rows, oldest_s = self._rows, now_s - self.window_s - _HISTORY_S
        first = raw_at(self._raw, oldest_s, 0, rows[0])
        past = self._raw[first + 1 : np.searchsorted(self._raw[:, 0], now_s - 1e-7)]
        now = len(past) + 1
        rows[1:now] = past
        raw_at(self._raw, now_s, first, rows[now])
        count = track(floats(wanted), self.limits, len(wanted) > 1, self.window_s, rows, now)
        if count == 0:
            return False
        raw = rows[:count].copy()
        positions, velocities = self._sample(raw, now_s)
        if not self._is_safe(positions, raw[now, self._q], checked):
            return False
        self._raw, self._samples = raw, (now_s, positions, velocities)
        self.changed, self.trusted, self.aim = True, checked, None
        return True

    def brake(self, now_s: float) -> None:
        """Stop as soon as possible, along the way that the arm was going."""
        position, velocity = self.state(now_s)
        self.changed, self.aim = self.changed or self.aim is not None, None
        if not velocity.any():
            if self._raw[-1, 0] > now_s:
                self.track(position[None], now_s, checked=False)
            return
        ahead = self._raw[self._raw[:, 0] > now_s + 1e-7, self._q]
        knots = np.vstack([position, ahead, self.end])
        wanted = self._timed(JointPath(knots, np.zeros(len(knots))), now_s, 1.0, 0.0, 1.0)[:, :-1]
        if not self.track(wanted, now_s) and not self.trusted:
            self.track(wanted, now_s, checked=False)

    def _timed(
        self, path: JointPath, now_s: float, catch_up: float, until_s: float, care: float
    ) -> Array:
        if len(path.knots) == 1:
            return floats([[*path.knots[0], path.due[0]]])
        limits = self.limits if care == 1.0 else self.limits * [[math.sqrt(care)], [care], [care]]
        velocity = self.state(now_s)[1]
        least = self._constraints.least_times(path.knots, float(limits[SPEED].max()))
        count = parameterise(
            path.knots, path.due, least, velocity, limits, catch_up, until_s, self._wanted
        )
        return self._wanted[:count]

    def _braking_rad(self, velocity: Array) -> float:
        return math.sqrt(velocity @ velocity) * self.braking_s(velocity) / 2

    def _sample(self, raw: Array, now_s: float) -> tuple[Array, Array]:
        count = max(math.ceil((raw[-1, 0] + self.window_s - now_s) / STEP_S - 1e-6), 1) + 1
        positions, velocities = np.empty((count, self._dof)), np.empty((count, self._dof))
        moving_average(raw, self.window_s, now_s, positions, velocities)
        positions[-1], velocities[-1] = raw[-1, self._q], 0.0
        return positions, velocities

    def _is_safe(self, positions: Array, raw: Array, checked: bool) -> bool:
        constraints, start = self._constraints, positions[0]
        lower = np.minimum(constraints.lower - _OVERRUN_RAD, np.minimum(start, raw) - 1e-6)
        upper = np.maximum(constraints.upper + _OVERRUN_RAD, np.maximum(start, raw) + 1e-6)
        if not ((positions >= lower) & (positions <= upper)).all():
            return False
        if not checked:
            return True
        margins = constraints.margins(start, raw, margin_m=_MARGIN_M, slack_m=1e-4)
        # The chunk trails the raw trajectory, and may yet be across a singularity.
        on_fold = constraints.all_clear(positions[:1], margins, constraints.folds)
        return constraints.all_clear(positions, margins, constraints.folds if on_fold else ANY_FOLD)
