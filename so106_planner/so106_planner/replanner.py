"""Replanning toward one goal: keeps the guide, runs each replan, and knows when to give up."""

from dataclasses import dataclass

import numpy as np

from so106_core.arrays import Array
from so106_core.clearance import Clearance
from so106_planner.free_space import (
    BRAKE_GIVE_M,
    HERE,
    SLACK_M,
    FreeSpace,
    assess,
    make_space,
    set_funnel,
)
from so106_planner.goals import GoalSet, clear_poses, why_not_clear
from so106_planner.guide import Guide, as_route
from so106_planner.mpc import SamplingMpc
from so106_planner.progress import GIVE_UP_S, WAIT_FOR_MOVERS_S, ProgressMonitor
from so106_planner.rollout import Rollouts, plan_is_clear, project
from so106_planner.spline import SPEED, STEP_S, Plan
from so106_planner.world import World

# Budgets for one replan, in `measure_pairs`' units of work, so that a seed repeats on any machine.
_SEARCH_WORK = 500_000
_RESTING_SEARCHES = 6  # An arm at rest is not waiting for a chunk, so its search may take so many.
_OPTIMISING_WORK = 100_000
_FIRST_OPTIMISING_WORK = 30_000  # Just enough to set off in a good direction.
_SAMPLING_WORK = 100_000

_CAUTION = 5.0
_DODGE_M_PER_RAD = 0.15  # How steeply a path must lead out of a moving obstacle's way.
_TIGHTEN_AFTER_S = 1.2  # Of searching, after which the least margin will do.
_STALE_SEARCH_S = 0.5
_YOUNG_ROUTE_S = 0.3
_STALL_S = 1.0
_SCENE_GRACE_S = 0.25  # A change of scene that frees the goal may be just behind it.


@dataclass
class PlannerSettings:
    """What a user can change."""

    horizon_s: float = 0.8
    guide: bool = True


class Replanner:
    """Steers a plan to a goal. `reason` says why it has given up, once it has."""

    def __init__(
        self, goal: GoalSet, settings: PlannerSettings, random: np.random.Generator, now_s: float
    ) -> None:
        self.goal = goal
        self.reason = goal.reason
        self.route: Array | None = None
        self.last_route: Array | None = None  # The last goal's route, in case this goal is near it.
        self.remaining_rad = 0.0
        self.work = np.zeros(1)
        self._settings, self._random = settings, random
        self._progress = ProgressMonitor(now_s)
        self._guide: Guide | None = None
        self._guide_s = self._found_s = self._scene_s = now_s  # When each was last renewed.
        self._clearance: Clearance | None = None  # What the spaces were made from.
        self._poses = goal.poses
        self._tight = False
        self._until = 0.0  # The count of work at which this replan's budget is spent.

    def arrived(self, plan: Plan) -> bool:
        """Whether the plan is at rest on the goal."""
        gaps = np.abs(self._poses - plan.waypoints[-1]).max(axis=1)
        return plan.at_rest and bool((gaps < 1e-6).any())

    def replan(self, plan: Plan, world: World, opening: float, limits: Array, now_s: float) -> bool:
        """Choose the plan's waypoints. Returns False if even braking is no longer clear."""
        here = plan.position(plan.time_s)
        searching = self.route is None and self._settings.guide and now_s == self._guide_s
        self._until = self.work[0] + _SEARCH_WORK * (
            _RESTING_SEARCHES if searching and plan.at_rest else 1
        )
        if self._clearance is not world.expected or abs(opening - self._actual.opening) > SLACK_M:
            self._make_spaces(world, opening, here)
            self._scene_s = now_s
        if not self.reason:
            self._update_route(plan.history[-1], here, world, limits, now_s)
            self.reason = self._judge(plan, here, world, limits, now_s)
        if self.reason:
            self.route = None
        return self._steer(plan, here, limits, now_s)

    def _make_spaces(self, world: World, opening: float, start: Array) -> None:
        self._clearance = world.expected
        self._poses = poses = clear_poses(self.goal, world.expected, opening, start)

        def space(clearance: Clearance) -> FreeSpace:
            return make_space(clearance, opening, start, poses, self.work, tight=self._tight)

        self._actual: FreeSpace = space(world.actual)
        self._expected = self._actual
        if world.expected is not world.actual:
            self._expected = space(world.expected)._replace(slope=_DODGE_M_PER_RAD)
        # The guide has its own funnels, since the first of the others' moves with the arm.
        self._guide_space = self._expected._replace(funnels=self._expected.funnels.copy())

    def _update_route(
        self, waypoint: Array, here: Array, world: World, limits: Array, now_s: float
    ) -> None:
        if not len(self._poses) or not self._settings.guide:
            self._guide = None
            self.route = as_route(self._poses[:1]) if len(self._poses) else None
            return
        if self.route is None:
            stale = self._scene_s > self._guide_s and now_s - self._guide_s > _STALE_SEARCH_S
            tighten = not self._tight and self._progress.lost_for_s(now_s) > _TIGHTEN_AFTER_S
            if stale or tighten:
                self._guide, self._tight = None, self._tight or tighten
        for _ in range(2):  # A path that the scene has just blocked is replaced at once.
            if self._guide is None:
                # A moving arm will stop at its newest waypoint, unless that is out of bounds.
                start = waypoint.copy() if assess(self._actual, waypoint, 0.0)[1] <= 0 else here
                if self._scene_s != now_s or np.abs(start - here).max() > 1e-9 or self._tight:
                    self._make_spaces(world, self._actual.opening, start)
                self._guide = Guide(self._guide_space, self._poses, limits, _SEARCH_WORK / 2)
                if self.last_route is not None:
                    self._guide.warm_start(self.last_route, self._poses)
                self._guide_s, self.route, self.last_route = now_s, None, None
                self._progress.restart()
            self._guide.search(self._until - self.work[0], self._random)
            if self.route is None:
                self._found_s, budget = now_s, _FIRST_OPTIMISING_WORK
            else:  # Most is gained before the arm has got far.
                budget = _OPTIMISING_WORK * (2 if now_s - self._found_s < _YOUNG_ROUTE_S else 1)
            if self._guide.update(self._guide_space, waypoint, budget, self._random):
                self.route = self._guide.route
                return
            self._guide = self.route = None

    def _judge(self, plan: Plan, here: Array, world: World, limits: Array, now_s: float) -> str:
        """Return the reason to give up, if there is one. A stall first earns a new guide."""
        progress, moving = self._progress, world.expected is not world.actual
        opening = self._actual.opening
        if self.route is None:
            patience_s = GIVE_UP_S if len(self._poses) else _SCENE_GRACE_S
            if progress.lost_for_s(now_s) < (WAIT_FOR_MOVERS_S if moving else patience_s):
                return ""
            if not len(self._poses):
                return why_not_clear(self.goal, world.expected, opening)
            gap_m, pair = world.actual.nearest(here, opening)
            stuck = f"; at the start, {pair} are {1e3 * gap_m:.1f} mm apart" * (gap_m < 0.01)
            return f"no clear path was found: the goal or the arm is walled in{stuck}"

        self.remaining_rad = to_go_rad = project(self.route, plan.history[-1], 0, 4)[2]
        if not self._settings.guide:  # A way round first leads away, but its end is nearer.
            to_go_rad += project(self.route, plan.waypoints[-1], 0, 1)[2]
        idle_s = progress.idle_for_s(to_go_rad, STEP_S * limits[SPEED].min() / 4, now_s)
        if not self._settings.guide:
            if idle_s < max(GIVE_UP_S, self._settings.horizon_s + _STALL_S):
                return ""
            pair = world.actual.nearest(here, opening).pair
            return f"trapped, near {pair}: switch the guide on, or lengthen the horizon"
        if idle_s > (GIVE_UP_S if moving else _STALL_S):
            progress.note_stall(here)
            self._guide = None
        if progress.hopeless:
            pair = world.actual.nearest(here, opening).pair
            return f"the arm cannot follow any path, near {pair}"
        return ""

    def _steer(self, plan: Plan, here: Array, limits: Array, now_s: float) -> bool:
        stop, last = plan.history[-1:].copy(), plan.waypoints
        dodging = self._expected is not self._actual and not self.reason
        if self.route is not None or dodging:
            set_funnel(self._actual, HERE, here, SLACK_M)
            set_funnel(self._expected, HERE, here, SLACK_M)
            guided = self.route is not None and self._settings.guide
            route = as_route(stop) if self.route is None else self.route
            caution = _CAUTION if dodging else _CAUTION / 4**self._progress.stalls_here
            rollouts = Rollouts(self._expected, route, limits, plan.history, caution)
            steps = round(self._settings.horizon_s / STEP_S)
            mpc = SamplingMpc(plan, rollouts, self._actual, steps, guided=guided)
            spare = self._until - self.work[0]
            budget = min(spare, _SAMPLING_WORK) if self._settings.guide else spare
            if guided and now_s == self._found_s and not dodging:
                budget = 0.0  # A new route is worth more now than a refined plan is later.
            if (waypoints := mpc.choose(budget, self._random)) is not None:
                plan.waypoints = waypoints
                return True
        # Nothing better: keep to the last plan or stop, by a margin that the guard still allows.
        set_funnel(self._actual, HERE, here, BRAKE_GIVE_M - SLACK_M / 2)
        for waypoints in (stop, last) if self.route is None else (last, stop):
            if plan_is_clear(self._actual, limits, plan.history, waypoints, False):
                plan.waypoints = waypoints
                return True
        return False
