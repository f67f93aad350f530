"""`Planner`: takes goals and obstacles, and gives the controller chunks that end at rest."""

import math
from collections.abc import Sequence

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.interface.backend import BackendInfo
from so106_core.interface.commands import (
    RESIDUAL_GAP_RAD,
    Chunk,
    JointTarget,
    Owner,
    check_stamp,
)
from so106_core.interface.source import SourceAdmission
from so106_core.interface.status import Status
from so106_core.interface.tickets import Ticket
from so106_core.interface.view import PRESSING, SETTLE_S, ControllerView
from so106_core.robot import Figures
from so106_core.scene import Obstacle
from so106_ik import Kinematics
from so106_ik.poses import checked_pose, given_up
from so106_planner.goals import GoalSet, joint_goal, pose_goal
from so106_planner.replanner import PlannerSettings, Replanner
from so106_planner.spline import SPEED, STEP_S, Plan, plan_limits, taps_for
from so106_planner.warm_up import warm_up
from so106_planner.world import World

MIN_HORIZON_S, MAX_HORIZON_S = 0.1, 4.0
# When the controller's reference is this far off the plan, start again from it. Unless a guard is
# holding it back, the gap may be a residual, which rides on top and must not be planned away.
_ADRIFT_RAD = 0.02
_SETTLE_S = 0.3
_HOLD_S = 1.0  # Long enough that a late hold has not expired.
_ARRIVED_RAD = 1e-3
_PARK_AGAIN_S = 2.0
_TOLD_RAD = 1e-3
_IMPOSSIBLE_M = 0.05  # An overlap that a few degrees of error in each zero cannot explain.


class Planner:
    """The receding-horizon planner, as a `MotionSource`.

    Commands raise `Refusal` for bad input. A goal that is well formed but cannot be met is taken,
    and ends as `blocked`. The same seed, calls and times give the same chunks on any machine load.
    """

    period_s = STEP_S

    def __init__(self, figures: Figures, seed: int = 0) -> None:
        if seed < 0:
            raise Refusal(f"the seed must not be negative, and is {seed}")
        self._figures, self._seed = figures, seed
        self._kinematics = Kinematics(figures=figures)
        self._world = World(figures)
        self._settings = PlannerSettings()
        self._replanner: Replanner | None = None
        self._plan: Plan | None = None
        self._goal = GoalSet("", np.empty((0, figures.dof)))  # The newest, which may be over.
        self._state, self._reason, self._goals = "idle", "", 0
        self.admission = SourceAdmission(Owner.PLANNER)
        self._arrived_s = self._began_s = 0.0
        self._due_s = self._moved_s = self._parked_hot_s = -math.inf
        self._gripping_until_s: float | None = None

    def set_horizon(self, horizon_s: float) -> None:
        """Set how far ahead each replan looks [s]."""
        if not MIN_HORIZON_S <= horizon_s <= MAX_HORIZON_S:
            raise Refusal(f"must be {MIN_HORIZON_S:g} to {MAX_HORIZON_S:g} s, not {horizon_s:g}")
        self._settings.horizon_s = horizon_s

    def set_guide(self, on: bool) -> None:
        """With the guide off, the cost-to-go is the straight distance, so traps hold the arm."""
        self._settings.guide = on

    def set_obstacles(self, obstacles: Sequence[Obstacle], now_s: float) -> None:
        """Replace the fixed obstacles. One that keeps its name and moves is expected to go on."""
        self._world.observe(obstacles, now_s)

    def set_joint_goal(
        self, target: JointTarget, now_s: float, view: ControllerView, ticket: Ticket | None = None
    ) -> None:
        """Go to these joint positions. A gripper that is named moves once the arm is there."""
        view.check_calibrated()
        ticket = self._admit("planner/goal_joint", target.stamp_s, now_s, view, ticket)
        last = None if self._state == "idle" else self._goal
        self._begin(joint_goal(self._figures.dof, target, view, last), now_s, ticket)

    def set_pose_goal(
        self,
        pose: Array,
        now_s: float,
        view: ControllerView,
        stamp_s: float | None = None,
        ticket: Ticket | None = None,
    ) -> None:
        """Put `tcp` at this 4 × 4 pose in `base_link`, on any fold."""
        view.check_calibrated()
        stamp_s = now_s if stamp_s is None else stamp_s
        ticket = self._admit("planner/goal_pose", stamp_s, now_s, view, ticket)
        self._begin(pose_goal(self._kinematics, checked_pose(pose), view), now_s, ticket)

    def go_to(
        self, name: str, now_s: float, view: ControllerView, ticket: Ticket | None = None
    ) -> None:
        """Go to one of the figures' named poses: `home` or `park`. The gripper stays as it is.

        These are the only goals for an arm whose zeros are guessed: it needs them to shut down.
        """
        if name not in self._figures.poses:
            raise Refusal(f"unknown pose {name!r}: the poses are {', '.join(self._figures.poses)}")
        ticket = self._admit(name, now_s, now_s, view, ticket)
        if not view.schema.calibrated:
            gap_m, pair = self._world.actual.nearest(view.position[: self._figures.dof])
            if gap_m < -_IMPOSSIBLE_M:
                raise Refusal(
                    f"by the guessed zeros and directions, {pair} overlap by {-1e3 * gap_m:.0f} "
                    "mm, so they are wrong: run `so106 calibrate`"
                )
        q, schema = self._figures.poses[name], view.schema
        q = q.clip(schema.lower[: len(q)], schema.upper[: len(q)])
        self._begin(GoalSet(name, q[None]), now_s, ticket)

    def watch_heat(self, info: BackendInfo, now_s: float, view: ControllerView) -> bool:
        """Park the arm if a servo is about to cut out. Returns whether it has just set off.

        A stopped arm stays stopped. If parking is blocked or replaced, it is tried again later.
        An arm whose zeros are guessed never sets off unasked.
        """
        parking = self._goal.kind == "park" and self._state in ("moving", "reached")
        hot = any(name in info.hot for name in self._figures.arm_names)
        if not hot or parking or now_s - self._parked_hot_s < _PARK_AGAIN_S:
            return False
        try:
            view.check_calibrated()
            self.go_to("park", now_s, view)
        except Refusal:
            return False
        self._parked_hot_s = now_s
        return True

    def update(self, now_s: float, view: ControllerView) -> Chunk | None:
        """Replan. Call it every `period_s`, and at once after a new goal."""
        self._drop_if_lost(now_s, view)
        if self._replanner is None:
            self._world.prepare()
            return None
        if now_s < self._due_s:
            return None
        if self._gripping_until_s is not None:
            if now_s >= self._gripping_until_s:
                self._end("reached")
            return None
        if view.blocks(self._began_s):
            self._end("blocked", f"{PRESSING} that is not in the scene")
            return self._chunk(now_s, STEP_S, np.empty((0, 0)), np.empty((0, 0)))
        self._due_s = now_s + STEP_S / 2
        return self._replan(self._replanner, now_s, view)

    def status(self) -> Status:
        """The state word, which is always about the goal that `goal_since_s` and `goals` name."""
        tilt_rad = self._goal.given_up_rad
        return Status(
            self._state,
            {
                "goal": self._goal.kind,
                "goals": self._goals,
                "goal_since_s": self._arrived_s,
                "reason": self._reason or (given_up(tilt_rad) if tilt_rad > _TOLD_RAD else ""),
                "orientation_gap_rad": tilt_rad,
                "remaining_rad": float(self._replanner.remaining_rad) if self._replanner else 0.0,
            },
            tuple(self.admission.results),
        )

    def path(self) -> Array:
        """The present plan, then the guide beyond it, a row a pose [rad]. Empty with no goal."""
        if self._replanner is None or self._plan is None:
            return np.empty((0, self._figures.dof))
        positions, route = self._plan.points()[1], self._replanner.route
        if route is None:
            return positions
        route = route[:, : self._figures.dof]
        nearest = np.linalg.norm(route - positions[-1], axis=1).argmin()
        return np.vstack([positions, route[min(nearest + 1, len(route) - 1) :]])

    def warm_up(self) -> None:
        """Compile or load every kernel, so that the first goal does not wait."""
        warm_up(self._figures, self._kinematics)

    def _admit(
        self, topic: str, stamp_s: float, now_s: float, view: ControllerView, ticket: Ticket | None
    ) -> Ticket:
        check_stamp(stamp_s, now_s, streamed=False)
        ticket = ticket or self.admission.issue(topic, min(stamp_s, now_s))
        self.admission.admit(ticket, now_s, view)
        self._drop_if_lost(now_s, view)
        return ticket

    def _drop_if_lost(self, now_s: float, view: ControllerView) -> None:
        """The last chunk brings the arm to rest, if nothing else has taken it."""
        if self.admission.lost(now_s, view):
            self._end("idle")

    def _begin(self, goal: GoalSet, now_s: float, ticket: Ticket) -> None:
        self.admission.accept(ticket)
        last = self._replanner
        # A goal that is sent again and again goes on as one, so that it can end.
        if last is None or last.reason or not goal.repeats(last.goal):
            random = np.random.default_rng([self._seed, self._goals])
            self._replanner = Replanner(goal, self._settings, random, now_s)
            self._replanner.last_route = last.route if last else None
            self._gripping_until_s, self._began_s = None, now_s
        self._state, self._reason, self._goal = "moving", "", goal
        self._goals += 1
        self._arrived_s, self._due_s = now_s, -math.inf

    def _end(self, state: str, reason: str = "") -> None:
        self._state, self._reason = state, reason
        self.admission.end("failed" if reason else "done", reason and f"{state}: {reason}")
        self._replanner = self._plan = self._gripping_until_s = None

    def _replan(self, replanner: Replanner, now_s: float, view: ControllerView) -> Chunk:
        dof = self._figures.dof
        reference, velocity = view.position[:dof], view.velocity[:dof]
        limits = plan_limits(view.schema, reference)
        plan = self._plan
        if plan is not None:
            plan.advance(now_s)
        allowed_rad = _ADRIFT_RAD if view.held_back else RESIDUAL_GAP_RAD
        if (
            plan is None
            or plan.taps < taps_for(limits)
            or np.abs(plan.position(view.time_s) - reference).max() > allowed_rad
        ):
            position = reference + velocity * min(max(now_s - view.time_s, 0.0), STEP_S)
            plan = self._plan = Plan(now_s, position, velocity, limits)
        self._world.refresh(now_s, limits[SPEED].min())
        opening = self._figures.opening(view.position)
        if not replanner.replan(plan, self._world, opening, limits, now_s):
            # Only the controller's own brake, which is harder than any plan's, can stop in time.
            self._plan = None
            return self._chunk(now_s, _HOLD_S, floats([reference] * 2), np.zeros((2, dof)))

        start_s, positions, velocities = plan.points()
        if view.held_back or not plan.at_rest:
            self._moved_s = now_s
        there = np.abs(reference - positions[-1]).max() < _ARRIVED_RAD
        if replanner.reason:
            if plan.at_rest:
                self._end("blocked", replanner.reason)
        elif replanner.arrived(plan) and view.shortfall:
            if now_s - max(self._moved_s, self._began_s) > SETTLE_S:
                self._end("blocked", view.shortfall)
        elif replanner.arrived(plan) and (there or now_s - self._moved_s > _SETTLE_S):
            if replanner.goal.opening is not None:
                return self._grip(positions[-1], opening, replanner.goal.opening, now_s, view)
            self._end("reached")
        return self._chunk(start_s, STEP_S, positions, velocities)

    def _grip(
        self, q: Array, start: float, end: float, now_s: float, view: ControllerView
    ) -> Chunk:
        """Return one cubic that moves the gripper, inside 80 % of its limits."""
        travel, schema, gripper = abs(end - start) / 0.8, view.schema, self._figures.dof
        duration_s = max(
            1.5 * travel / schema.max_velocity[gripper],
            math.sqrt(6 * travel / schema.max_acceleration[gripper]),
            STEP_S,
        )
        self._gripping_until_s = now_s + duration_s + STEP_S
        positions = floats([[*q, start], [*q, end]])
        return self._chunk(now_s, duration_s, positions, np.zeros_like(positions))

    def _chunk(self, start_s: float, step_s: float, positions: Array, velocities: Array) -> Chunk:
        names = self._figures.names[: positions.shape[1]]
        times_s = step_s * floats(range(len(positions)))
        ticket = self.admission.ticket
        return Chunk(start_s, names, times_s, positions, velocities, Owner.PLANNER, ticket)
