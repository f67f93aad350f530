"""`IkCore`: turns poses, twists, steps and pose chunks into joint chunks for the controller."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.checks import check_times
from so106_core.interface.commands import (
    MAX_TARGET_AGE_S,
    RESIDUAL_GAP_RAD,
    Chunk,
    Owner,
    check_resumed,
    check_stamp,
)
from so106_core.interface.source import SourceAdmission
from so106_core.interface.status import Status, StatusValue
from so106_core.interface.tickets import REPLACED, Ticket
from so106_core.interface.view import PRESSING, SETTLE_S, ActionSchema, ControllerView
from so106_core.robot import BASE_FRAME, TOOL_FRAME, TWIST_SIZE, Figures
from so106_core.scene import Obstacle
from so106_ik.folds import Fold
from so106_ik.motion.constraints import Constraints
from so106_ik.motion.costs import Costs, is_met
from so106_ik.motion.differential import DifferentialIk, SolverFailure
from so106_ik.motion.follower import Follower, Shortfall
from so106_ik.motion.path_followers import ChunkFollower, TwistFollower
from so106_ik.motion.pose_follower import PoseFollower
from so106_ik.motion.timing import STEP_S
from so106_ik.motion.trajectory import Trajectory
from so106_ik.motion.warm_up import warm_up
from so106_ik.poses import checked_pose, checked_vector, gaps, given_up, numbers, square_up

# A reference this far from its chunk has been held back, so start again from it. It also carries
# any residual, so unless a guard has acted, the wider RESIDUAL_GAP_RAD applies.
_STRAY_RAD = 0.06
_ARRIVED_RAD = 2e-4
_RETRY_S = 0.5


class IkCore:
    """Moves the tool in straight lines, on its present fold and clear of everything.

    Poses are 4 × 4 matrices of `tcp` in `base_link`. Each command replaces the last, or raises
    `Refusal` and changes nothing. `stamp_s` is when its sender made it; None means now. One with
    no ticket counts as sent then, or if it is a chunk, just now. This is a `MotionSource`.

    Args:
        figures: The arm and its tool.
        source: Whose chunks these are. For teleoperation the arm takes no detours.
    """

    period_s = 0.02

    def __init__(self, figures: Figures, source: Owner = Owner.IK) -> None:
        self.detour = source is not Owner.TELEOP  # Leave a straight line that is cut.
        self.anticipate = True  # Let the arm pass a streamed pose a little, for less lag.
        self._source, self._figures = source, figures
        self._constraints = Constraints(figures)
        self._trajectory = Trajectory(self._constraints)
        self._solver = DifferentialIk(self._constraints)
        self._parts = (self._constraints, self._trajectory, self._solver)
        self._schema: ActionSchema | None = None
        self._follower: Follower | None = None
        self._owns = False  # The trajectory is the one that the controller has.
        self._arrived = False
        self._outdated = False  # Things have changed since the arm arrived.
        self._held = Shortfall()  # Set while something outside IK keeps the arm from its goal.
        self.admission = SourceAdmission(source)
        self._forwarded = self.admission.ticket
        self._goal_since_s = 0.0
        self._restarted_s = self._began_s = -math.inf  # A stream begins once, with its first pose.
        self._guard = ""  # The controller's collision guard, if it has acted since then.
        self._braking = False

    def warm_up(self) -> None:
        """Load or compile every kernel now, so that the first target does not wait for it."""
        warm_up(self._figures)

    def set_costs(self, position: ArrayLike, orientation: ArrayLike) -> None:
        """Weigh errors along [1/m] and about [1/rad] the tool's axes: one value or three each."""
        self._solver.set_costs(Costs.of(position, orientation))
        self._replan()

    def set_obstacles(self, obstacles: Sequence[Obstacle], now_s: float) -> None:
        """Replace the fixed obstacles."""
        self._constraints.set_obstacles(obstacles)
        follower = self._follower
        # Starting afresh for each move of a far obstacle would stall a stream or a detour.
        if (
            isinstance(follower, PoseFollower)
            and not self._arrived
            and follower.is_unhindered(now_s)
        ):
            return
        self._trajectory.trusted = False
        self._replan()

    def set_pose(
        self,
        pose: ArrayLike,
        now_s: float,
        view: ControllerView,
        stamp_s: float | None = None,
        ticket: Ticket | None = None,
    ) -> None:
        """Go to a pose. Poses that follow each other closely are followed as a stream."""
        target = checked_pose(pose, "the target pose")
        stamp_s = self._accept("target_pose", now_s, view, stamp_s, ticket)
        self._go_to(target, "pose", now_s, stamp_s)

    def set_delta(
        self,
        step: ArrayLike,
        now_s: float,
        view: ControllerView,
        frame: str = BASE_FRAME,
        stamp_s: float | None = None,
        ticket: Ticket | None = None,
    ) -> None:
        """Take a step (4 × 4) from the commanded pose, along the axes of `base_link` or `tcp`.

        Its rotation is about the tool point. Steps add up, but never on top of a missed target.
        """
        delta, in_tool = checked_pose(step, "the step"), _is_tool(frame)
        stamp_s = self._accept("target_delta", now_s, view, stamp_s, ticket)
        follower = self._follower
        if isinstance(follower, PoseFollower):
            target = follower.commanded_pose()
        else:
            target = self._constraints.pose(self._trajectory.state(now_s)[0])
        if in_tool:
            target = target @ delta
        else:
            target[:3, :3] = delta[:3, :3] @ target[:3, :3]
            target[:3, 3] += delta[:3, 3]
        square_up(target[None])
        self._go_to(target, "delta", now_s, stamp_s)

    def set_twist(
        self,
        twist: ArrayLike,
        now_s: float,
        view: ControllerView,
        frame: str = BASE_FRAME,
        stamp_s: float | None = None,
        ticket: Ticket | None = None,
    ) -> None:
        """Move the tool point [m/s] and turn about it [rad/s], along `base_link` or `tcp`."""
        velocity, in_tool = checked_vector(twist, TWIST_SIZE, "the twist"), _is_tool(frame)
        self._accept("target_twist", now_s, view, stamp_s, ticket)
        if not isinstance(self._follower, TwistFollower):
            self._follower = TwistFollower(*self._parts, now_s)
        self._follower.set_twist(velocity, in_tool, now_s)
        self._arrived, self._held = False, Shortfall()

    def set_pose_chunk(
        self,
        times_s: ArrayLike,
        poses: ArrayLike,
        now_s: float,
        view: ControllerView,
        stamp_s: float | None = None,
        ticket: Ticket | None = None,
        *,
        paced: bool = False,
    ) -> None:
        """Follow poses (n × 4 × 4), of which pose i is due at stamp_s + times_s[i].

        If they are `paced`, an arm that has fallen behind does not hurry to catch up.
        """
        times, targets = numbers(times_s, "the times").ravel(), numbers(poses, "the poses")
        check_times(times)
        if targets.shape != (len(times), 4, 4):
            raise Refusal(f"{len(times)} times need as many 4 × 4 poses, not shape {targets.shape}")
        if (bad := square_up(targets)) < len(targets):
            checked_pose(targets[bad], f"the pose of point {bad}")
        times += now_s if stamp_s is None else stamp_s
        if times[-1] < now_s - self.period_s:
            raise Refusal(
                f"the chunk expired {now_s - times[-1]:.3g} s ago: check delay and clocks"
            )
        check_resumed(now_s if stamp_s is None else stamp_s, view.resumed_since_s)
        ticket = ticket or self.admission.issue("pose_trajectory", now_s)
        self._accept("pose_trajectory", now_s, view, stamp_s, ticket, streamed=False)
        self._follower = ChunkFollower(*self._parts, times, targets, paced)
        self._arrived, self._held = False, Shortfall()

    def brake(self) -> None:
        """Drop the target, and stop along the way that the arm was going."""
        self._follower, self._braking = None, self._owns
        self.admission.end("failed", "it was braked")

    def release(self) -> None:
        """Drop the target and send nothing more, since another command is taking the arm."""
        self._follower, self._owns, self._braking = None, False, False
        self.admission.end("replaced", REPLACED)

    def update(self, now_s: float, view: ControllerView) -> Chunk | None:
        """Advance, and return a chunk if the controller needs a new one."""
        self.admission.notice(now_s)
        if not self._owns:
            return None
        self._observe(now_s, view)
        if self._follower is None:
            if self._braking:
                self._trajectory.brake(now_s)
            self._braking = False
        else:
            self._work(self._follower, now_s, view)
            self._conclude()
        # A repeated target plans nothing new, but is still the user's newest command.
        ticket = self.admission.ticket
        unheard = view.owner is not self._source and self._forwarded is not ticket
        if not (self._owns and (self._trajectory.changed or unheard)):
            return None
        self._trajectory.changed, self._forwarded = False, ticket
        if aim := self._trajectory.aim:  # A lone point at rest must not be passed.
            stamp_s, goal = aim
            firm = not self.anticipate or self._constraints.nears_singularity(goal)
            rest = np.zeros((1, len(goal))) if firm else None
            timed = (
                max(stamp_s, now_s - 0.8 * MAX_TARGET_AGE_S),
                self._figures.arm_names,
                np.zeros(1),
            )
            return Chunk(*timed, goal[None], rest, self._source, ticket)
        positions, velocities = self._trajectory.samples(now_s)
        names, times_s = self._figures.arm_names, STEP_S * np.arange(len(positions))
        return Chunk(now_s, names, times_s, positions, velocities, self._source, ticket)

    def status(self) -> Status:
        """Return the state word, which is about the command that arrived at `goal_since_s`."""
        follower = self._follower
        values: dict[str, StatusValue] = {"goal_since_s": self._goal_since_s, "reason": ""}
        if follower is None:
            return Status("idle", values, tuple(self.admission.results))
        shortfall = self._held if self._held.cause else follower.shortfall
        # A single pose has its outcome once the arm is there. Anything else has it at once.
        single = (
            isinstance(follower, PoseFollower) and not follower.streamed and not self._held.cause
        )
        if shortfall.cause and (self._arrived or not single):
            state, values["reason"] = shortfall.state, shortfall.reason
        else:
            state = "reached" if self._arrived else "tracking"
        given_up_rad = self._given_up_rad(follower)
        if not shortfall.cause and not is_met(0.0, given_up_rad):
            values["reason"] = given_up(given_up_rad)
        x, y, z = follower.target[:3, 3].tolist()
        values.update(
            input=follower.kind,
            cause=shortfall.cause,
            position_gap_m=shortfall.gap_m,
            orientation_gap_rad=max(shortfall.gap_rad, given_up_rad),
            target_x_m=x,
            target_y_m=y,
            target_z_m=z,
            fold=str(Fold(self._constraints.folds[0])),
            path="detour" if follower.detouring else "straight",
        )
        return Status(state, values, tuple(self.admission.results))

    def _given_up_rad(self, follower: Follower) -> float:
        """The orientation that five joints give up, where this target leaves them."""
        constraints, costs = self._constraints, self._solver.costs
        if not constraints.yields or isinstance(follower, TwistFollower):
            return 0.0
        end = costs.relax(follower.target, constraints.pose(self._trajectory.end))
        return costs.given_up_rad(follower.target, end)

    def _conclude(self) -> None:
        """Give the command its result, once the arm has got as far as it will."""
        follower, pressing = self._follower, self._held.cause == "contact"
        # A pose may yet be met by sliding along the surface. A path has been left for good.
        hopeless = self._held.cause and pressing is not isinstance(follower, PoseFollower)
        if follower is None:
            self.admission.end("done")
        elif self._arrived or hopeless:
            shortfall = self._held if self._held.cause else follower.shortfall
            cause = shortfall.cause and f"{shortfall.state}: {shortfall.reason}"
            self.admission.end("failed" if cause else "done", cause)

    def _accept(
        self,
        topic: str,
        now_s: float,
        view: ControllerView,
        stamp_s: float | None,
        ticket: Ticket | None,
        *,
        streamed: bool = True,
    ) -> float:
        """Refuse a command that cannot act now, or take the arm for it. Returns its stamp."""
        stamp_s = now_s if stamp_s is None else stamp_s
        check_stamp(stamp_s, now_s, streamed=streamed)
        view.check_calibrated()
        ticket = ticket or self.admission.issue(topic, min(stamp_s, now_s))
        self.admission.admit(ticket, now_s, view)
        self._observe(now_s, view)
        if not self._owns or (self._arrived and self._held.cause):
            self._restart(now_s, view)
            self._constraints.folds = self._constraints.folds_at(self._trajectory.state(now_s)[0])
        self.admission.accept(ticket)
        if self._follower is None or self._arrived or not self._trajectory.aim:
            self._began_s = now_s
        self._owns, self._braking, self._goal_since_s = True, False, now_s
        return stamp_s

    def _go_to(self, target: Array, kind: str, now_s: float, stamp_s: float) -> None:
        follower = self._follower
        if isinstance(follower, PoseFollower) and follower.kind == kind:
            if self._outdated:
                follower.restart()
            elif np.abs(target - follower.target).max() < 1e-12:
                return
        else:
            follower = self._follower = PoseFollower(*self._parts, target, kind)
        follower.detours = kind == "pose" and self.detour
        follower.retarget(target, now_s, min(stamp_s, self.admission.ticket.sent_s, now_s))
        self._arrived, self._outdated, self._held = False, False, Shortfall()

    def _observe(self, now_s: float, view: ControllerView) -> None:
        """Take in the limits, the gripper's opening, and whether the arm is still ours."""
        window_s = self._trajectory.window_s
        if view.schema is not self._schema and view.schema != self._schema:
            self._constraints.set_schema(view.schema)
            self._trajectory.set_schema(view.schema)
            self._replan()
        self._schema = view.schema
        opening_m = self._figures.opening(view.position)
        if self._follower is not None and self._follower.shortfall.cause == "collision":
            self._outdated |= self._arrived and abs(opening_m - self._constraints.opening_m) > 1e-5
        self._constraints.opening_m = opening_m
        if not self._owns:
            return
        if self.admission.lost(now_s, view):
            self.release()
        elif window_s != self._trajectory.window_s:
            self._restart(now_s, view)
        else:
            if self._trajectory.aim:
                self._trajectory.keep_up(now_s, view)
            if self._follower is not None and not self._arrived:
                self._watch(self._follower, now_s, view)

    def _watch(self, follower: Follower, now_s: float, view: ControllerView) -> None:
        """See whether the controller is holding the motion back."""
        twist = isinstance(follower, TwistFollower)  # It is sent again and again, as one motion.
        if view.blocks(-math.inf if twist else self._began_s):
            reached = self._constraints.pose(view.position[: self._figures.dof])
            self._held = Shortfall("contact", PRESSING, *gaps(reached, follower.target))
            if not twist:
                return  # The controller slides along the surface for as long as the chunk lasts.
        elif self._held.cause == "contact" and view.state != "blocked":
            self._held = Shortfall()
        if view.time_s > self._restarted_s:
            if view.held_back:
                self._guard = view.guard
            if self._trajectory.aim:
                return
            stray = self._trajectory.position(view.time_s) - view.position[: self._figures.dof]
            if np.abs(stray).max() > (_STRAY_RAD if self._guard else RESIDUAL_GAP_RAD):
                self._restart(now_s, view)

    def _restart(self, now_s: float, view: ControllerView) -> None:
        self._trajectory.restart(now_s, view)
        at_rest = np.abs(view.velocity[: self._figures.dof]).max() < 1e-3
        if self._guard and self._follower is not None and at_rest:
            left = self._follower.final_gaps()
            self._held = Shortfall("guard", f"the controller's guard acts: {self._guard}", *left)
        self._restarted_s, self._guard = now_s, ""
        self._replan()

    def _replan(self) -> None:
        """Plan again, unless the arm has arrived: at rest it starts only on a new command."""
        self._outdated = self._arrived
        if self._follower is not None and not self._arrived:
            self._follower.restart()

    def _work(self, follower: Follower, now_s: float, view: ControllerView) -> None:
        if now_s >= follower.due_s:
            self._arrived = False
            try:
                follower.plan(now_s)
            except SolverFailure:
                self._trajectory.brake(now_s)
                left = follower.final_gaps()
                follower.shortfall = Shortfall(
                    "solver", "the solver failed, so the arm holds", *left
                )
                follower.due_s = math.inf
        if isinstance(follower, ChunkFollower) and follower.finished:
            self._follower = PoseFollower(*self._parts, follower.target, follower.kind)
            self._work(self._follower, now_s, view)
        elif self._arrived or follower.due_s < math.inf or now_s < self._trajectory.end_s:
            return
        elif isinstance(follower, TwistFollower):
            if now_s >= follower.expiry_s:
                self._follower = None
        else:
            self._await_reference(follower, now_s, view)

    def _await_reference(self, follower: Follower, now_s: float, view: ControllerView) -> None:
        """The chunk has ended: see the arm arrive, or try again if it was held back."""
        dof, late_s = self._figures.dof, now_s - self._trajectory.end_s
        there = np.abs(view.position[:dof] - self._trajectory.end).max() < _ARRIVED_RAD
        resting = not view.velocity[:dof].any()
        overdue = late_s > _RETRY_S and (resting or not self._trajectory.aim or view.offset)
        if self._held.cause == "contact":
            self._arrived = resting
        elif there or (overdue and view.offset and not self._guard and view.owner is self._source):
            if not view.shortfall:
                self._arrived, self._held, self._guard = True, Shortfall(), ""
            elif late_s > SETTLE_S:
                self._arrived, self._held = True, Shortfall("tracking", view.shortfall)
        elif overdue:
            self._restart(now_s, view)
            self._work(follower, now_s, view)


def _is_tool(frame: str) -> bool:
    if frame not in ("", BASE_FRAME, TOOL_FRAME):
        raise Refusal(f"unknown frame {frame[:40]!r}: use {BASE_FRAME} or {TOOL_FRAME}")
    return frame == TOOL_FRAME
