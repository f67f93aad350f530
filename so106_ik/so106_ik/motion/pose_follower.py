"""Going to a pose: a single one, or the newest of a stream."""

import math
from functools import cache

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.clearance import GUARD_MARGIN_M
from so106_core.interface.commands import STREAM_PERIOD_S
from so106_ik.motion import routes
from so106_ik.motion.constraints import COMPLETE, FULL, LIMIT, Constraints, JointPath
from so106_ik.motion.costs import is_met
from so106_ik.motion.differential import DifferentialIk
from so106_ik.motion.follower import MAX_GAIN, Follower, Shortfall
from so106_ik.motion.timing import STEADY
from so106_ik.motion.trajectory import HORIZON_S, Trajectory
from so106_ik.poses import gaps, pose_from_vector

_NEAR_RAD = 0.12  # So short a move in joint space is within a millimetre of straight.
_TRAIL_RAD = 0.3  # An arm that trails a stream by more goes by the straight line.
_SETTLE_S = 0.5  # A stream that rests this long on a pose it could not follow is a single target.
_MAX_REFINEMENTS = 8
_KEPT_TURN_RAD = 0.05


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
        self.detours = False
        self._goal: Array | None = None
        self._refinements = 0  # The ticks that the solver may still spend on this target.
        self._corners: list[Array] = []  # What is left of a detour.
        self._searched = False  # A detour was looked for, and none was found.
        self._unwound: Array | None = None  # The answer, while a stream has it past a joint limit.
        self._stamp_s: float | None = None  # Of a streamed target that has no goal yet.
        self._arrival_s = self._made_s = -math.inf

    def retarget(self, target: Array, now_s: float, stamp_s: float) -> None:
        """Take the next target. One that comes soon and lies near continues a stream."""
        period_s = now_s - self._arrival_s
        distance_m, angle_rad = gaps(self.target, target)
        apart_s, self._made_s = max(period_s, stamp_s - self._made_s), stamp_s
        near = distance_m < 0.03 + 1.2 * apart_s and angle_rad < 0.15 + 5.0 * apart_s
        self.streamed = period_s <= STREAM_PERIOD_S and near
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
        return self.constraints.attainable(self.target).copy()

    def is_unhindered(self, now_s: float) -> bool:
        """Whether no obstacle has shaped the goal, and none is now near it or the way there."""
        if self._goal is None or self._searched or self.shortfall.cause == "collision":
            return False
        chunk = self.trajectory.samples(now_s)[0]
        beyond = routes.joint_path(chunk[-1], *self._corners, self._goal).knots
        return self.constraints.clears_world(np.vstack([chunk, beyond]))

    def restart(self) -> None:
        super().restart()
        self._goal, self._corners, self._searched, self._unwound = None, [], False, None

    def plan(self, now_s: float) -> None:
        start, fresh = self.start(now_s), self._stamp_s is not None
        # The arm overshoots a stream a little, and that must not take it onto another fold.
        self.constraints.keep_fold(start if self._goal is None or not self.streamed else self._goal)
        # A detour from a joint's limit would unwind that joint by a turn, which nobody asked for.
        settles = self.streamed and self.shortfall.cause != "joint_limit"
        if settles and not fresh and now_s >= self._arrival_s + _SETTLE_S:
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
        stamp_s = now_s if self._stamp_s is None else self._stamp_s
        self._goal, self.due_s, self._stamp_s = goal, math.inf, None
        tracking = self.streamed and self._track_goal(start, goal, now_s, stamp_s)
        end = goal if tracking else self._travel(goal, line, now_s)
        distance_m, angle_rad = self.solver.costs.gaps(self.target, self.constraints.pose(end))
        if is_met(distance_m, angle_rad) or (self._refinements and not self.shortfall.cause):
            self.shortfall = Shortfall("", "", distance_m, angle_rad)
        else:
            self.shortfall = self.explain(end, self.target)
        if self._refinements:
            self.due_s = now_s
        elif self.streamed and self.shortfall.cause not in ("", "joint_limit"):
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
            wound = line.stop == LIMIT or self._unwound is not None
            if wound and (held := self._held_at_limit(goal, margins)) is not None:
                self._refinements = 0
                return held
            if line.stop == COMPLETE:
                self._refinements = 0
                return floats(line.knots[-1])
        return self._refine(goal)

    def _held_at_limit(self, goal: Array, margins: Array) -> Array | None:
        """If the stream has taken a joint through ±π, return its answer with that joint held."""
        constraints, last = self.constraints, goal if self._unwound is None else self._unwound
        answer, self._unwound = constraints.answer(self.target, goal, constraints.folds), None
        if answer is None or not (turns := np.round((last - answer) / math.tau)).any():
            return None
        self._unwound = answer + math.tau * turns
        held = constraints.clip(self._unwound)
        return held if constraints.clear_fraction(goal, held, margins) == 1.0 else goal

    def _refine(self, goal: Array) -> Array:
        goal, settled = self.solver.descend(goal, self.target)
        self._refinements = 0 if settled else self._refinements - 1
        return goal

    def _track_goal(self, start: Array, goal: Array, now_s: float, stamp_s: float) -> bool:
        """Hand a stream's goal to the controller, if it is so near that the way is straight."""
        constraints, trajectory = self.constraints, self.trajectory
        velocity, last = trajectory.state(now_s)[1], trajectory.end if trajectory.aim else start
        if not (np.abs(goal - last) < _TRAIL_RAD + velocity**2 / trajectory.limits[STEADY]).all():
            return False
        margins = constraints.margins(last, goal, margin_m=GUARD_MARGIN_M, slack_m=routes.CUT_IN_M)
        if constraints.clear_fraction(last, goal, margins) < 1.0:
            return False
        trajectory.stream(stamp_s, goal)
        self.detouring, self._corners = False, []
        return True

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
