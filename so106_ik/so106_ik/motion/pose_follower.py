"""Going to a pose: a single one, or the newest of a stream."""

import math
from functools import cache

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.chain import forward
from so106_core.stream import MAX_PERIOD_S, TargetHistory
from so106_ik.motion import routes
from so106_ik.motion.constraints import COMPLETE, FULL, Constraints, JointPath
from so106_ik.motion.costs import is_met
from so106_ik.motion.differential import DifferentialIk
from so106_ik.motion.follower import MAX_GAIN, Follower, Shortfall
from so106_ik.motion.timing import STEADY, STEP_S
from so106_ik.motion.trajectory import HORIZON_S, Trajectory
from so106_ik.poses import gaps, pose_from_vector

_NEAR_RAD = 0.12  # So short a move in joint space is within a millimetre of straight.
_TRAIL_RAD = 0.3  # An arm that trails a stream by more goes by the straight line.
_SETTLE_S = 0.5  # A stream that rests this long on a pose it could not follow is a single target.
_MAX_REFINEMENTS = 8
_KEPT_TURN_RAD = 0.05
_BASELINE_S = 0.03  # A stream's slopes over less time would mostly measure jitter.
_AHEAD_S = 0.05  # How far past the newest target the arm heads before it gives up on the next.
_OVERSHOOT_M, _OVERSHOOT_RAD = 0.025, 0.2  # The most that a stream's sudden end carries the tool.


class PoseFollower(Follower):
    """Finds the goal (the joints that meet the target, or come nearest), then a way there."""

    def __init__(
        self,
        constraints: Constraints,
        trajectory: Trajectory,
        solver: DifferentialIk,
        target: Array,
        kind: str,
    ) -> None:
        super().__init__(constraints, trajectory, solver)
        self.kind, self.target = kind, target
        self.streamed = False
        self.anticipates = True
        self.detours = False
        self._goal: Array | None = None
        self._refinements = 0  # The ticks that the solver may still spend on this target.
        self._corners: list[Array] = []  # What is left of a detour.
        self._searched = False  # A detour was looked for, and none was found.
        self._goals = TargetHistory()
        self._stamp_s: float | None = None  # Of a streamed target that has no goal yet.
        self._arrival_s = -math.inf

    def retarget(self, target: Array, now_s: float, stamp_s: float) -> None:
        """Take the next target. One that comes soon and lies near continues a stream."""
        period_s = now_s - self._arrival_s
        distance_m, angle_rad = gaps(self.target, target)
        near = distance_m < 0.02 + 0.6 * period_s and angle_rad < 0.1 + 3.0 * period_s
        self.streamed = period_s <= MAX_PERIOD_S and near
        if not self.streamed:
            self.restart()
        self.target, self._arrival_s, self._stamp_s, self.due_s = target, now_s, stamp_s, -math.inf

    def commanded_pose(self) -> Array:
        """Return the pose that a step adds to: the target, unless the arm cannot get there."""
        if self.shortfall.cause and self._stamp_s is None:
            reached = self.constraints.pose(self.trajectory.end)
            if self.shortfall.gap_rad < _KEPT_TURN_RAD:  # So that pushing on a wall tilts nothing.
                reached[:3, :3] = self.target[:3, :3]
            return reached
        return self.target.copy()

    def is_unhindered(self, now_s: float) -> bool:
        """Whether no obstacle has shaped the goal, and none is now near it or the way there."""
        if self._goal is None or self._searched or self.shortfall.cause == "collision":
            return False
        chunk = self.trajectory.samples(now_s)[0]
        beyond = routes.joint_path(chunk[-1], *self._corners, self._goal).knots
        return self.constraints.clears_world(np.vstack([chunk, beyond]))

    def restart(self) -> None:
        super().restart()
        self._goal, self._corners, self._searched = None, [], False
        self._goals.clear()

    def plan(self, now_s: float) -> None:
        start, fresh = self.start(now_s), self._stamp_s is not None
        self.constraints.keep_fold(start)
        if self.streamed and not fresh and now_s >= self._arrival_s + _SETTLE_S:
            self.streamed = False
            self.restart()
        line = None
        if self._goal is None:
            self._refinements = _MAX_REFINEMENTS
            goal, line = self._first_goal(start)
        elif fresh:
            self._refinements = _MAX_REFINEMENTS
            goal = self._next_goal(self._goal)
        else:
            goal = self._refine(self._goal) if self._refinements else self._goal
        self._goal, self.due_s = goal, math.inf
        if self._stamp_s is not None:
            self._goals.add(self._stamp_s, goal)
            self._stamp_s = None
        tracking = self.streamed and self._track_goal(start, goal, now_s, fresh)
        end = goal if tracking else self._travel(goal, line, now_s)
        distance_m, angle_rad = self.solver.costs.gaps(self.target, self.constraints.pose(end))
        if is_met(distance_m, angle_rad) or (self._refinements and not self.shortfall.cause):
            self.shortfall = Shortfall("", "", distance_m, angle_rad)
        else:
            self.shortfall = self.explain(end, self.target)
        if self._refinements:
            self.due_s = now_s
        elif self.streamed and self.shortfall.cause:
            self.due_s = min(self.due_s, self._arrival_s + _SETTLE_S)

    def _first_goal(self, start: Array) -> tuple[Array, JointPath | None]:
        """Return the goal for a target that may be far away, and the line if it was traced."""
        constraints = self.constraints
        if not self.solver.costs.full:
            goal = self._refine(start)
            if self._refinements or not self.solver.gap(goal, self.target)[1]:
                return self._any_goal(start, goal), None
            return goal, None
        margins = constraints.margins(start)
        line = constraints.line(start, self.target, margins)
        answer = constraints.answer(self.target, start, constraints.folds)
        reachable = answer is not None and constraints.violation(answer, margins) < 0
        if line.stop == COMPLETE or (constraints.is_world(line.stop) and not reachable):
            self._refinements = 0
            return line.knots[-1], line._replace(stop=COMPLETE)
        if answer is not None and reachable:
            self._refinements = 0
            return answer, line
        return self._refine(self._short_of_singular(line)), None

    def _short_of_singular(self, line: JointPath) -> Array:
        """Return the last knot of a line whose fold is not in doubt."""
        for knot in line.knots[::-1]:
            if len(self.constraints.folds_at(knot)) == 1:
                return floats(knot)
        return floats(line.knots[0])

    def _any_goal(self, start: Array, nearest: Array) -> Array:
        """Try the closed form on turns of the free axes, in case the solver met a local minimum."""
        constraints, margins = self.constraints, self.constraints.margins(start)
        counts = self.solver.costs.weights[3:] > 0.0
        poses = self.target @ _free_turns(tuple(counts.tolist()))
        found = (constraints.answer(pose, nearest, constraints.folds) for pose in poses)
        answers = [q for q in found if q is not None]
        for answer in sorted(answers, key=lambda q: float((q - nearest) @ (q - nearest))):
            if constraints.violation(answer, margins) < 0:
                self._refinements = 0
                return answer
        return nearest

    def _next_goal(self, goal: Array) -> Array:
        """Return the goal for a stream's next target, which is never far from the last goal."""
        if self.solver.costs.full:
            margins = self.constraints.margins(goal)
            line = self.constraints.line(goal, self.target, margins, MAX_GAIN)
            if line.stop == COMPLETE:
                self._refinements = 0
                return floats(line.knots[-1])
        return self._refine(goal)

    def _refine(self, goal: Array) -> Array:
        goal, settled = self.solver.descend(goal, self.target)
        self._refinements = 0 if settled else self._refinements - 1
        return goal

    def _track_goal(self, start: Array, goal: Array, now_s: float, fresh: bool) -> bool:
        """Head for a stream's goal in joint space, if it is near enough for that to be straight."""
        trajectory = self.trajectory
        velocity = trajectory.state(now_s)[1]
        if not (np.abs(goal - start) < _TRAIL_RAD + velocity**2 / trajectory.limits[STEADY]).all():
            return False
        forecast = self._extrapolate() if self.anticipates and fresh else None
        moving = forecast is not None and trajectory.track(forecast, now_s)
        if moving or trajectory.track(goal[None], now_s):
            self.detouring, self._corners = False, []
            return True
        return False

    def _extrapolate(self) -> Array | None:
        """Return where to be at each STEP_S from now to keep up with a stream, ending on its goal.

        Returns None unless the last two slopes agree, so that a step or noise is not carried on.
        """
        goals, new = self._goals, len(self._goals) - 1
        middle = goals.before(new, _BASELINE_S)
        if middle < 0 or (old := goals.before(middle, _BASELINE_S)) < 0:
            return None
        recent, earlier = goals.velocity(middle, new), goals.velocity(old, middle)
        if recent @ earlier <= 0.0:
            return None
        velocity = recent * min(1.25 * float(recent @ earlier / (recent @ recent)), 1.0)
        new_s, goal = goals[new]
        tool = forward(self.constraints.chain, goal)[1] @ velocity
        rate = max(math.hypot(*tool[:3]) / _OVERSHOOT_M, math.hypot(*tool[3:]) / _OVERSHOOT_RAD)
        reach_s = min(_AHEAD_S, 1.0 / max(rate, 1e-9) - self.trajectory.braking_s(velocity) / 2)
        period_s = (new_s - goals[old][0]) / (new - old)
        ahead_s = reach_s + STEP_S * np.arange(-math.ceil(1.25 * period_s / STEP_S), 2)
        return np.vstack([goal + ahead_s[:, None] * velocity, goal])

    def _travel(self, goal: Array, line: JointPath | None, now_s: float) -> Array:
        """Set off toward the goal. Return where the arm will stop."""
        path = self._route(self.start(now_s), goal, line)
        if not self.trajectory.can_join(path, now_s):
            self.trajectory.brake(now_s)
            self.due_s = now_s
        elif self.trajectory.follow(path, now_s) is None:
            moving = self.trajectory.state(now_s)[1].any()
            self.trajectory.brake(now_s)
            if not moving:
                return self.trajectory.end
            self.due_s = now_s
        elif path.stop == FULL or np.abs(self.trajectory.end - path.knots[-1]).max() > 1e-9:
            self.due_s = now_s + min(HORIZON_S, self.trajectory.end_s - now_s) / 2
        return goal if path.stop == FULL else floats(path.knots[-1])

    def _route(self, start: Array, goal: Array, line: JointPath | None) -> JointPath:
        constraints = self.constraints
        if self._corners and (path := self._rest_of_detour(start, goal)):
            return path
        line = line or routes.straight(constraints, start, goal)
        may_detour = self.detours and (self.detouring or not self.streamed)
        self.detouring, self._corners = False, []
        if line.stop == FULL or routes.arrives_directly(line, goal):
            return line
        if np.abs(goal - start).max() < _NEAR_RAD and routes.is_direct(constraints, start, goal):
            return routes.joint_path(start, goal)
        may_search = may_detour and not self._refinements and not self._searched
        if not may_search or constraints.is_obstacle(line.stop):
            return line
        self._corners = routes.detour(constraints, start, goal)
        self.detouring, self._searched = bool(self._corners), not self._corners
        return routes.joint_path(start, *self._corners) if self._corners else line

    def _rest_of_detour(self, start: Array, goal: Array) -> JointPath | None:
        """Keep to the detour that was begun, cutting any corner that is no longer needed."""
        margins = self.constraints.margins(start, goal, slack_m=routes.CUT_IN_M, world=True)
        corners = [*self._corners[:-1], goal]
        for first in reversed(range(len(corners))):
            if self.constraints.clear_fraction(start, corners[first], margins) == 1.0:
                self._corners = corners[first:]
                return routes.joint_path(start, *self._corners)
        return None


@cache
def _free_turns(counts: tuple[bool, ...]) -> Array:
    """Return turns of the tool (n × 4 × 4) that leave the orientation's counted axes met."""
    free = ~np.array(counts)
    if free.sum() == 1:
        turns = np.linspace(-math.pi, math.pi, 36, endpoint=False)[:, None] * free
    else:
        turns = np.random.default_rng(0).uniform(-2.2, 2.2, (200, 3)) * free
        turns[0] = 0.0
    return floats([pose_from_vector([0.0, 0.0, 0.0, *turn]) for turn in turns])
