"""One `follow_joint_trajectory` goal: the chunk that it becomes, and how it ends. No ROS, no clock.

The rules are those of ros2_control's joint_trajectory_controller.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from so106_bringup.actions.tolerances import JointTolerance, Tolerances
from so106_bringup.actions.waypoints import Waypoint, curve_through, read_waypoints
from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.interface.checks import check_positions, joint_indices
from so106_core.interface.commands import MAX_POINTS, Chunk, check_stamp
from so106_core.interface.view import ActionSchema
from so106_core.robot import GRIPPER

SAMPLE_S = 0.02
AT_REST = 1e-4  # rad/s or m/s: a final velocity under this is rounding.


class Code(IntEnum):
    """The action's `error_code` values that an accepted goal can end with."""

    SUCCESSFUL = 0
    INVALID_GOAL = -1
    PATH_TOLERANCE_VIOLATED = -4
    GOAL_TOLERANCE_VIOLATED = -5


@dataclass(frozen=True)
class Outcome:
    code: Code
    text: str


@dataclass(frozen=True)
class Rules:
    """The server's defaults, for what a goal leaves at zero."""

    goal_position_rad: float = 0.03
    goal_velocity_rad_s: float = 0.1
    goal_time_s: float = 2.0  # Finite, or a blocked arm would keep its client waiting for ever.
    allow_partial_joints_goal: bool = False


@dataclass(frozen=True)
class Request:
    """A goal as it was sent."""

    stamp_s: float  # The start. For a zero stamp, the time of arrival.
    names: tuple[str, ...]
    points: Sequence[Waypoint]
    path_tolerance: Sequence[JointTolerance] = ()
    goal_tolerance: Sequence[JointTolerance] = ()
    goal_time_s: float = 0.0


class TrajectoryGoal:
    """A checked goal. Making one raises `Refusal` if the goal is to be rejected.

    `reference` is the position and the velocity (2 × the arm's joints) being commanded at `now_s`.

    Attributes:
        chunk: What to send to the controller.
        indices: The place of each of the goal's joints among the arm's.
        warning: Why the goal's own tolerances are not in force; empty if they are.
    """

    def __init__(
        self, request: Request, rules: Rules, schema: ActionSchema, now_s: float, reference: Array
    ) -> None:
        names = request.names
        self.indices = joint_indices(names, schema.joints)
        missing = [name for name in schema.joints if name not in (*names, GRIPPER)]
        if missing and not rules.allow_partial_joints_goal:
            raise Refusal(
                f"the goal leaves out {', '.join(missing)}: name them, "
                "or set the parameter allow_partial_joints_goal"
            )
        lower, upper = floats(schema.lower)[self.indices], floats(schema.upper)[self.indices]
        times_s, knots = read_waypoints(request.points, names)
        check_positions(knots[:, 0], names, lower, upper)
        if (moving := np.abs(knots[-1, 1]) > AT_REST).any():
            raise Refusal(f"the last point must be at rest, and {names[moving.argmax()]} is not")
        check_stamp(request.stamp_s, now_s, streamed=False)

        # From here on, times count from now.
        self._arrival_s = now_s
        self._start_s = request.stamp_s
        start_s = request.stamp_s - now_s
        times_s += start_s
        if times_s[-1] < 0:
            raise Refusal(f"the trajectory ended {-times_s[-1]:.3g} s ago: send a zero stamp")
        present = np.vstack([reference[:, self.indices], np.zeros(len(names))])
        times_s, knots = _from_present(times_s, knots, present, start_s)
        self._curve = curve_through(times_s, knots)
        self._duration_s = float(times_s[-1])

        count = min(math.ceil(self._duration_s / SAMPLE_S) + 1, MAX_POINTS)
        grid_s = np.linspace(0.0, self._duration_s, count)
        positions, velocities = self._curve(grid_s), self._curve(grid_s, 1)
        velocities[-1] = 0.0
        try:
            check_positions(positions, names, lower, upper)
        except Refusal:
            raise Refusal("the curve between the points leaves the joint limits") from None
        self.chunk = Chunk(now_s, names, grid_s, positions, velocities)

        self.warning = ""
        self._path = Tolerances.uniform(names)
        self._goal = Tolerances.uniform(names, rules.goal_position_rad, rules.goal_velocity_rad_s)
        self._goal_time_s = rules.goal_time_s
        try:
            self._override_tolerances(request, schema.joints)
        except Refusal as refusal:
            self.warning = f"using the default tolerances, because {refusal}"

    def _override_tolerances(self, request: Request, joints: Sequence[str]) -> None:
        """Take all of the goal's tolerances, or none."""
        path = self._path.overridden(request.path_tolerance, joints)
        goal = self._goal.overridden(request.goal_tolerance, joints)
        if request.goal_time_s < 0 and request.goal_time_s != -1:
            raise Refusal(f"goal_time_tolerance is {request.goal_time_s:g} s")
        self._path, self._goal = path, goal
        if request.goal_time_s:
            self._goal_time_s = request.goal_time_s if request.goal_time_s > 0 else math.inf

    def desired(self, time_s: float) -> Array:
        """Position and velocity (2 × the goal's joints) due at this time."""
        elapsed_s = min(max(time_s - self._arrival_s, 0.0), self._duration_s)
        moving = elapsed_s < self._duration_s
        return floats([self._curve(elapsed_s), self._curve(elapsed_s, 1) * moving])

    def judge(self, time_s: float, actual: Array, failure: str = "") -> Outcome | None:
        """Return how the goal ends, or None while it runs.

        `actual`, laid out as `desired`, was measured at `time_s`. `failure` says why the controller
        has given the chunk up, if it has.
        """
        error = self.desired(time_s) - actual
        late_s = time_s - self._arrival_s - self._duration_s
        if late_s < 0:
            if failure:
                return Outcome(Code.INVALID_GOAL, failure)
            violation = self._path.violation(error) if time_s >= self._start_s else ""
            return Outcome(Code.PATH_TOLERANCE_VIOLATED, violation) if violation else None
        if not (violation := self._goal.violation(error)):
            return Outcome(Code.SUCCESSFUL, self.warning)
        if failure:
            return Outcome(Code.GOAL_TOLERANCE_VIOLATED, f"{violation}: {failure}")
        if late_s > self._goal_time_s:
            return Outcome(
                Code.GOAL_TOLERANCE_VIOLATED, f"{violation}, {late_s:.2f} s after the end"
            )
        return None


def _from_present(
    times_s: Array, knots: Array, present: Array, start_s: float
) -> tuple[Array, Array]:
    """Lead from the present reference, at time 0, to a first point that is still ahead."""
    if times_s[-1] < SAMPLE_S:  # Due at once: the controller goes there at its limits.
        return floats([0.0, SAMPLE_S]), floats([knots[-1] * [[1], [0], [0]]] * 2)
    if times_s[0] <= 0:
        return times_s, knots
    lead_s, lead = [0.0], [present]
    if start_s > SAMPLE_S:  # Wait where it is.
        rest = present * [[1], [0], [0]]
        lead_s, lead = [0.0, min(start_s, times_s[0] - SAMPLE_S / 2)], [rest, rest]
    return np.concatenate([lead_s, times_s]), np.concatenate([lead, knots])
