"""Following a pose path, which is a pose for each moment: a twist, or a chunk of timed poses."""

import math

import mink
import numpy as np

from so106_core.arrays import Array, floats
from so106_core.chain import forward
from so106_core.interface.commands import COMMAND_TIMEOUT_S
from so106_core.robot import TWIST_SIZE
from so106_ik.motion.constraints import COMPLETE, FULL, KNOT_S, Constraints, JointPath
from so106_ik.motion.differential import MAX_STEPS, DifferentialIk
from so106_ik.motion.follower import MAX_GAIN, Follower, Shortfall
from so106_ik.motion.timing import SPEED, STEP_S
from so106_ik.motion.trajectory import Trajectory
from so106_ik.poses import METRES_PER_RAD, advance, difference, gaps, interpolate

_JOIN_S = 0.06  # A twist's path leaves the arm's own place, and joins it this much further on.
_SOLVER_STRIDE = 3  # The solver takes one step for this many of the path's poses.
_LEAST_GAP_M = 1e-3  # The least damping of those steps: see `DifferentialIk.step`.
# The furthest that a twist may lead the arm, and the gap from which a path counts as missed.
_MAX_GAP_M, _MAX_GAP_RAD = 0.005, 0.03
# No faster twist can be followed, so none is sampled [m/s, rad/s for each rad/s of joint speed].
_FASTEST = (0.5, 3.0)
_TWIST_REPLAN_S = 0.04
_CHUNK_WINDOW_S = 1.2
_CHUNK_CATCH_UP, _PACED_CATCH_UP = 1.5, 1.02


class PathFollower(Follower):
    """Traces a pose path exactly while it can, and by the solver's damped steps from there on."""

    def _path(self, now_s: float, times: Array, poses: Array) -> JointPath:
        """Return the path along timed poses, of which the first is replaced by the arm's own."""
        constraints, solver, start = self.constraints, self.solver, self.start(now_s)
        constraints.keep_fold(start)
        poses[0] = constraints.pose(start)
        self.shortfall = Shortfall()
        path = JointPath(floats([start]), times[:1])
        if solver.costs.full:
            path = constraints.trace(start, times, poses, constraints.margins(start), MAX_GAIN)
            if path.stop in (COMPLETE, FULL):
                return path
            kept = max(int(np.searchsorted(path.due, path.due[-1] - KNOT_S / 2)), 1)
            path = JointPath(path.knots[:kept], path.due[:kept])  # Drop the creep up to the stop.
        knots, due = [path.knots], [path.due]
        q, damped_gap_m = floats(path.knots[-1]), _LEAST_GAP_M
        first = min(int(np.searchsorted(times, path.due[-1] + KNOT_S)), len(times) - 1)
        for k in [*range(first, len(times) - 1, _SOLVER_STRIDE), len(times) - 1][:MAX_STEPS]:
            q = solver.step(q, poses[k], damped_gap_m)
            damped_gap_m = _LEAST_GAP_M + solver.gap(q, poses[k])[0]
            distance_m, angle_rad = solver.costs.gaps(poses[k], constraints.pose(q))
            if distance_m > _MAX_GAP_M or angle_rad > _MAX_GAP_RAD:
                if not self.shortfall.cause:
                    self.shortfall = self.explain(q, poses[k])
                if not self._slides_on(angle_rad):
                    break
            knots.append(q[None])
            due.append(times[k : k + 1])
        return JointPath(np.concatenate(knots), np.concatenate(due), FULL)

    def _slides_on(self, angle_rad: float) -> bool:
        """Whether to keep as near as possible to a path that is being missed."""
        return True


class TwistFollower(PathFollower):
    """Moves the tool at a velocity. It integrates its own pose, so that no other axis drifts."""

    kind = "twist"

    def __init__(
        self, constraints: Constraints, trajectory: Trajectory, solver: DifferentialIk, now_s: float
    ) -> None:
        super().__init__(constraints, trajectory, solver)
        self.target = constraints.pose(self.start(now_s))
        self.expiry_s = -math.inf
        self._twist, self._in_tool = np.zeros(TWIST_SIZE), False
        self._planned_s = -math.inf

    def set_twist(self, twist: Array, in_tool: bool, now_s: float) -> None:
        speed = float(self.trajectory.limits[SPEED].max())
        excess = max(math.hypot(*twist[:3]) / _FASTEST[0], math.hypot(*twist[3:]) / _FASTEST[1])
        twist = twist / max(excess / speed, 1.0)
        same = in_tool == self._in_tool and (twist == self._twist).all()
        self.due_s = self._planned_s + _TWIST_REPLAN_S if same else -math.inf
        if not same:
            self._advance_target(self.constraints.pose(self.start(now_s)))
        self._twist, self._in_tool, self.expiry_s = twist, in_tool, now_s + COMMAND_TIMEOUT_S

    def plan(self, now_s: float) -> None:
        trajectory = self.trajectory
        self._planned_s, self.due_s = now_s, math.inf
        size = _size(self._twist)
        if size < 1e-9 or now_s >= self.expiry_s:
            self.shortfall = Shortfall()
            trajectory.brake(now_s)
            return
        position, velocity = trajectory.state(now_s)
        pose, jacobian = forward(self.constraints.chain, self.constraints.clip(position))
        self._advance_target(pose)
        # Far enough to keep going until the twist expires, and then to brake on the same line.
        stretch = max(_size(jacobian @ velocity) / size, 1.0)
        span_s = COMMAND_TIMEOUT_S + 0.1 + 0.6 * trajectory.braking_s(velocity)
        first = round(_JOIN_S / KNOT_S)
        poses = np.empty((math.ceil(span_s / KNOT_S) + 1, 4, 4))
        self._integrate(stretch * KNOT_S, poses)
        times = stretch * KNOT_S * np.arange(first - 1.0, len(poses))
        times[0] = 0.0
        path = self._path(now_s, times / stretch, poses[first - 1 :])
        path = path._replace(due=path.due * stretch)
        if self.constraints.yields and not self.shortfall.cause:
            self._notice_a_stall(pose, poses[-1], path)
        until_s = self.expiry_s - now_s
        if (
            not trajectory.can_join(path, now_s)
            or trajectory.follow(path, now_s, until_s=until_s) is None
        ):
            trajectory.brake(now_s)
            self.due_s = now_s

    def _slides_on(self, angle_rad: float) -> bool:
        """Slide along what is in the way. At any other limit stop, and so keep the direction."""
        return self.shortfall.cause == "collision" and angle_rad <= _MAX_GAP_RAD

    def _notice_a_stall(self, pose: Array, wanted: Array, path: JointPath) -> None:
        """Say so if all of the twist is a turn that five joints give up."""
        end = self.constraints.pose(path.knots[-1])
        if path.stop == COMPLETE and _apart(pose, end) < 0.1 * _apart(pose, wanted):
            detail = "five joints cannot turn the tool that way from here"
            self.shortfall = Shortfall("joint_limit", detail, *gaps(end, wanted))

    def _integrate(self, step_s: float, out: Array) -> None:
        """Fill `out` with the poses that the twist reaches from `target`, `step_s` apart."""
        out[0] = self.target
        if self._in_tool:
            screw = mink.SE3.exp(self._twist * step_s).as_matrix()
            for k in range(1, len(out)):
                np.matmul(out[k - 1], screw, out=out[k])
        else:
            for k in range(1, len(out)):
                advance(self.target, self._twist, k * step_s, out[k])

    def _advance_target(self, pose: Array) -> None:
        """Move `target` along the twist to where the arm has got, and keep it close to the arm."""
        step, pair = np.empty(TWIST_SIZE), np.empty((2, 4, 4))
        weighted = self._twist * self.solver.costs.weights**2
        if self.constraints.yields and weighted[:3].any():
            weighted[3:] = 0.0  # Any part of the turn may be given up, so it shows no progress.
        if (norm := float(weighted @ self._twist)) > 1e-18:
            difference(self.target, pose, step)
            along = (step.reshape(2, 3) @ pose[:3, :3]).ravel() if self._in_tool else step
            self._integrate(float(along @ weighted) / norm, pair)
            self.target = pair[1]
        self.target = self.constraints.attainable(self.target)
        distance_m, angle_rad = difference(pose, self.target, step)
        if distance_m > 1.5 * _MAX_GAP_M or angle_rad > 1.5 * _MAX_GAP_RAD:
            step[:3] *= min(1.5 * _MAX_GAP_M / max(distance_m, 1e-12), 1.0)
            step[3:] *= min(1.5 * _MAX_GAP_RAD / max(angle_rad, 1e-12), 1.0)
            advance(pose, step, 1.0, pair[0])
            self.target = pair[0]


class ChunkFollower(PathFollower):
    """Moves the tool along straight lines through timed poses, late rather than off them."""

    kind = "chunk"

    def __init__(
        self,
        constraints: Constraints,
        trajectory: Trajectory,
        solver: DifferentialIk,
        times_s: Array,
        poses: Array,
        paced: bool,
    ) -> None:
        super().__init__(constraints, trajectory, solver)
        self.target = poses[-1]
        self.finished = False  # The last pose's time has been reached, met or not.
        self._times_s, self._poses = times_s, poses
        self._catch_up = _PACED_CATCH_UP if paced else _CHUNK_CATCH_UP
        self._progress: tuple[float, Array] | None = None  # From then, a path time each STEP_S.

    def plan(self, now_s: float) -> None:
        trajectory = self.trajectory
        raw_s = now_s + trajectory.window_s / 2  # The raw trajectory runs this far ahead.
        if self._progress is None:
            reached_s = self._join(self.constraints.pose(self.start(now_s)), now_s, raw_s)
        else:
            since_s, progress = self._progress
            steps = (now_s - since_s) / STEP_S
            reached_s = float(np.interp(steps, np.arange(len(progress)), progress))
        end_s = float(self._times_s[-1])
        if reached_s >= end_s - 1e-6:
            self.finished = True
            return
        stop_s = min(end_s, reached_s + _CHUNK_WINDOW_S)
        grid = np.arange(reached_s + KNOT_S, stop_s - KNOT_S / 2, KNOT_S)
        times = np.concatenate([[reached_s], grid, [stop_s]])
        path = self._path(now_s, times - raw_s, self._at(times))
        due = trajectory.follow(path, now_s, catch_up=self._catch_up)
        if due is None:  # Let the path run on, as a stream of targets would.
            trajectory.brake(now_s)
            self.shortfall = self.explain(trajectory.end, self._at(times[1:2])[0])
            due = reached_s - raw_s + STEP_S * np.arange(11.0)
        self._progress = (now_s, due + raw_s)
        span_s = (len(due) - 1) * STEP_S
        self.due_s = now_s + (span_s if due[-1] + raw_s >= end_s - 1e-6 else span_s / 2)

    def _join(self, pose: Array, now_s: float, raw_s: float) -> float:
        """Start the path at the arm's pose, and meet it far enough on to take no step back.

        Returns the path's time at that start: `raw_s`, or now for an arm that is behind.
        """
        if self._times_s[0] > now_s:
            commanded = self.constraints.pose(self.trajectory.position(now_s))
            self._poses = np.concatenate([[commanded], self._poses])
            self._times_s = np.concatenate([[now_s], self._times_s])
        wanted = self._at(floats([now_s, raw_s, raw_s + 0.1]))
        at_now, at_raw, later = map(self.constraints.attainable, wanted)
        gap, start_s = min((_apart(pose, at_now), now_s), (_apart(pose, at_raw), raw_s))
        speed = max(_apart(at_raw, later) / 0.1, 1e-9)
        join_s = min(start_s + min(2.0 * gap / speed, 0.5), float(self._times_s[-1]))
        join_s = max(join_s, start_s + KNOT_S)
        rest = self._times_s > join_s + 1e-6
        self._poses = np.concatenate([[pose], self._at(floats([join_s])), self._poses[rest]])
        self._times_s = np.concatenate([[start_s, join_s], self._times_s[rest]])
        return start_s

    def _at(self, times_s: Array) -> Array:
        poses = np.empty((len(times_s), 4, 4))
        interpolate(self._times_s, self._poses, times_s, poses)
        return poses


def _size(twist: Array) -> float:
    """Return one length for a twist, with rotation counted in metres."""
    return math.hypot(math.hypot(*twist[:3]), METRES_PER_RAD * math.hypot(*twist[3:]))


def _apart(first: Array, second: Array) -> float:
    """Return one distance between two poses, with rotation counted in metres."""
    distance_m, angle_rad = gaps(first, second)
    return math.hypot(distance_m, METRES_PER_RAD * angle_rad)
