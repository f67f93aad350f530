"""`IkCore`: turns poses, twists, steps and pose chunks into joint chunks for the controller."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from so106_description.arrays import Array
from so106_description.errors import Refusal
from so106_description.figures import BASE_FRAME, TOOL_FRAME, Figures
from so106_description.interface.checks import check_times
from so106_description.interface.commands import (
    RESIDUAL_GAP_RAD,
    STALE_AFTER_S,
    Chunk,
    Owner,
    check_stamp,
)
from so106_description.interface.status import Status, StatusValue
from so106_description.interface.view import ActionSchema, ControllerView
from so106_description.scene import Obstacle
from so106_ik.folds import Fold
from so106_ik.motion.costs import Costs
from so106_ik.motion.course_jobs import ChunkJob, TwistJob
from so106_ik.motion.differential import Differential, SolverFailure
from so106_ik.motion.job import Job
from so106_ik.motion.mover import Mover
from so106_ik.motion.pose_job import PoseJob
from so106_ik.motion.reports import Shortfall
from so106_ik.motion.room import Room
from so106_ik.motion.timing import STEP_S
from so106_ik.motion.warm_up import warm_up
from so106_ik.poses import checked_pose, checked_vector, numbers, square_up

# A reference this far from its chunk has been held back, so start again from it. It also carries
# any residual, so unless a guard has acted, the wider RESIDUAL_GAP_RAD applies.
_STRAY_RAD = 0.06
_ARRIVED_RAD = 2e-4
_RETRY_S = 0.5


class IkCore:
    """Moves the tool in straight lines, on its present fold and clear of everything.

    Poses are 4 × 4 matrices of `tcp` in `base_link`. Each command replaces the last, or raises
    `Refusal` and changes nothing. `stamp_s` is when its sender made it; None means now. Call
    `update` every `period_s`, and at once after a command.

    Args:
        figures: The arm and its tool.
        source: Whose chunks these are. For teleoperation the arm takes no detours.
    """

    period_s = 0.02

    def __init__(self, figures: Figures, source: Owner = Owner.IK) -> None:
        self.detour = source is not Owner.TELEOP  # Leave a straight line that is cut.
        self.anticipate = True  # Run ahead of streamed poses: less lag, some overshoot.
        self._source, self._names = source, figures.arm_names
        self._room = Room(figures)
        self._mover = Mover(self._room)
        self._solver = Differential(self._room)
        self._parts = (self._room, self._mover, self._solver)
        self._schema: ActionSchema | None = None
        self._job: Job | None = None
        self._owns = False  # The mover's motion is the one that the controller has.
        self._arrived = False
        self._outdated = False  # Things have changed since the arm arrived.
        self._held = Shortfall()  # Set while something outside the job keeps the arm from its goal.
        self._issued_s = self._sent_issued_s = 0.0
        self._anchored_s = -math.inf
        self._guard = ""  # The controller's collision guard, if it has acted since then.
        self._braking = False

    def warm_up(self) -> None:
        """Load or compile every kernel now, so that the first target does not wait for it."""
        warm_up(self._room.figures)

    def set_costs(self, position: ArrayLike, orientation: ArrayLike) -> None:
        """Weigh errors along [1/m] and about [1/rad] the tool's axes: one value or three each."""
        self._solver.set_costs(Costs.of(position, orientation))
        self._rethink()

    def set_obstacles(self, obstacles: Sequence[Obstacle], now_s: float) -> None:
        """Replace the fixed obstacles."""
        self._room.set_obstacles(obstacles)
        job = self._job
        # Starting afresh for each move of a far obstacle would stall a stream or a detour.
        if isinstance(job, PoseJob) and not self._arrived and job.is_unhindered(now_s):
            return
        self._mover.trusted = False
        self._rethink()

    def set_pose(
        self, pose: ArrayLike, now_s: float, view: ControllerView, stamp_s: float | None = None
    ) -> None:
        """Go to a pose. Poses that follow each other closely are followed as a stream."""
        target = checked_pose(pose, "the target pose")
        stamp_s = self._accept(now_s, view, stamp_s)
        self._go_to(target, "pose", now_s, stamp_s)

    def set_delta(
        self,
        step: ArrayLike,
        now_s: float,
        view: ControllerView,
        frame: str = BASE_FRAME,
        stamp_s: float | None = None,
    ) -> None:
        """Take a step (4 × 4) from the commanded pose, along the axes of `base_link` or `tcp`.

        Its rotation is about the tool point. Steps add up, but never on top of a missed target.
        """
        delta, in_tool = checked_pose(step, "the step"), _is_tool(frame)
        stamp_s = self._accept(now_s, view, stamp_s)
        job = self._job
        if isinstance(job, PoseJob):
            target = job.commanded_pose()
        else:
            target = self._room.pose(self._mover.state(now_s)[0])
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
    ) -> None:
        """Move the tool point [m/s] and turn about it [rad/s], along `base_link` or `tcp`."""
        velocity, in_tool = checked_vector(twist, 6, "the twist"), _is_tool(frame)
        self._accept(now_s, view, stamp_s)
        if not isinstance(self._job, TwistJob):
            start = self._room.inside(self._mover.state(now_s)[0])
            self._job = TwistJob(*self._parts, self._room.pose(start))
        self._job.set_twist(velocity, in_tool, now_s)
        self._arrived, self._held = False, Shortfall()

    def set_pose_chunk(
        self,
        times_s: ArrayLike,
        poses: ArrayLike,
        now_s: float,
        view: ControllerView,
        stamp_s: float | None = None,
    ) -> None:
        """Follow poses (n × 4 × 4), of which pose i is due at stamp_s + times_s[i]."""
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
        self._accept(now_s, view, stamp_s, streamed=False)
        self._job = ChunkJob(*self._parts, times, targets)
        self._arrived, self._held = False, Shortfall()

    def brake(self) -> None:
        """Drop the target, and stop along the way that the arm was going."""
        self._job, self._braking = None, self._owns

    def let_go(self) -> None:
        """Drop the target, and send nothing more until the next command."""
        self._job, self._owns, self._braking = None, False, False

    def update(self, now_s: float, view: ControllerView) -> Chunk | None:
        """Advance, and return a chunk if the controller needs a new one."""
        if not self._owns:
            return None
        self._observe(now_s, view)
        if self._job is None:
            if self._braking:
                self._mover.brake(now_s)
            self._braking = False
        else:
            self._work(self._job, now_s, view)
        # A repeated target plans nothing new, but is still the user's newest command.
        unheard = view.owner is not self._source and self._sent_issued_s < self._issued_s
        if not (self._owns and (self._mover.changed or unheard)):
            return None
        self._mover.changed, self._sent_issued_s = False, self._issued_s
        positions, velocities = self._mover.samples(now_s)
        times_s = STEP_S * np.arange(len(positions))
        return Chunk(
            now_s, self._names, times_s, positions, velocities, self._source, self._issued_s
        )

    def status(self) -> Status:
        """Return the state word, which is about the command that arrived at `goal_since_s`."""
        job = self._job
        values: dict[str, StatusValue] = {"goal_since_s": self._issued_s, "reason": ""}
        if job is None:
            return Status("idle", values)
        shortfall = self._held if self._held.cause else job.shortfall
        # A single pose has its outcome once the arm is there. Anything else has it at once.
        single = isinstance(job, PoseJob) and not job.streamed and not self._held.cause
        if shortfall.cause and (self._arrived or not single):
            state, values["reason"] = shortfall.state, shortfall.reason
        else:
            state = "reached" if self._arrived else "tracking"
        x, y, z = job.target[:3, 3].tolist()
        values.update(
            input=job.kind,
            cause=shortfall.cause,
            position_gap_m=shortfall.gap_m,
            orientation_gap_rad=shortfall.gap_rad,
            target_x_m=x,
            target_y_m=y,
            target_z_m=z,
            fold=str(Fold(self._room.folds[0])),
            path="detour" if job.detouring else "straight",
        )
        return Status(state, values)

    def _accept(
        self, now_s: float, view: ControllerView, stamp_s: float | None, *, streamed: bool = True
    ) -> float:
        """Refuse a command that cannot act now, or take the arm for it. Returns its stamp."""
        stamp_s = now_s if stamp_s is None else stamp_s
        check_stamp(stamp_s, now_s, streamed=streamed)
        view.check_accepts(self._source, stamp_s)
        self._observe(now_s, view)
        if not self._owns:
            self._anchor(now_s, view)
            self._room.folds = self._room.folds_at(self._mover.state(now_s)[0])
        self._owns, self._braking, self._issued_s = True, False, now_s
        return stamp_s

    def _go_to(self, target: Array, kind: str, now_s: float, stamp_s: float) -> None:
        job = self._job
        if isinstance(job, PoseJob) and job.kind == kind:
            if self._outdated:
                job.restart()
            elif np.abs(target - job.target).max() < 1e-12:
                return
        else:
            job = self._job = PoseJob(*self._parts, target, kind)
        job.anticipates, job.detours = self.anticipate, kind == "pose" and self.detour
        job.retarget(target, now_s, stamp_s)
        self._arrived, self._outdated, self._held = False, False, Shortfall()

    def _observe(self, now_s: float, view: ControllerView) -> None:
        """Take in the limits, the gripper's opening, and whether the arm is still ours."""
        window_s = self._mover.window_s
        if view.schema is not self._schema and view.schema != self._schema:
            self._room.set_schema(view.schema)
            self._mover.set_schema(view.schema)
            self._rethink()
        self._schema = view.schema
        opening_m = float(view.position[6]) if len(view.position) > 6 else 0.0
        if self._job is not None and self._job.shortfall.cause == "collision":
            self._outdated |= self._arrived and abs(opening_m - self._room.opening_m) > 1e-5
        self._room.opening_m = opening_m
        if not self._owns:
            return
        halted = view.state in ("stopped", "fault") or view.schema.mode == "freedrive"
        # The planner keeps a hot arm. A target that waited for it would act long after it was sent.
        ignored = view.owner is not self._source and view.time_s > self._issued_s + STALE_AFTER_S
        if halted or ignored or view.displaces(self._source, self._issued_s):
            self.let_go()
        elif window_s != self._mover.window_s:
            self._anchor(now_s, view)
        elif self._arrived or self._job is None:
            return  # Nothing to watch.
        elif view.time_s > self._anchored_s:
            if view.held_back:
                self._guard = view.guard
            stray = self._mover.position(view.time_s) - view.position[:6]
            if np.abs(stray).max() > (_STRAY_RAD if self._guard else RESIDUAL_GAP_RAD):
                self._anchor(now_s, view)

    def _anchor(self, now_s: float, view: ControllerView) -> None:
        self._mover.anchor(now_s, view)
        if self._guard and self._job is not None and np.abs(view.velocity[:6]).max() < 1e-3:
            gaps = self._solver.costs.gaps(self._job.target, self._room.pose(self._mover.end))
            self._held = Shortfall("guard", f"the controller's guard acts: {self._guard}", *gaps)
        self._anchored_s, self._guard = now_s, ""
        self._rethink()

    def _rethink(self) -> None:
        """Plan again, unless the job is over: an arm at rest starts only on a new command."""
        self._outdated = self._arrived
        if self._job is not None and not self._arrived:
            self._job.restart()

    def _work(self, job: Job, now_s: float, view: ControllerView) -> None:
        if now_s >= job.due_s:
            self._arrived = False
            try:
                job.plan(now_s)
            except SolverFailure:
                self._mover.brake(now_s)
                gaps = self._solver.costs.gaps(job.target, self._room.pose(self._mover.end))
                job.shortfall = Shortfall("solver", "the solver failed, so the arm holds", *gaps)
                job.due_s = math.inf
        if isinstance(job, ChunkJob) and job.finished:
            self._job = PoseJob(*self._parts, job.target, job.kind)
            self._work(self._job, now_s, view)
        elif self._arrived or job.due_s < math.inf or now_s < self._mover.end_s:
            return
        elif isinstance(job, TwistJob):
            if now_s >= job.expiry_s:
                self._job = None
        else:
            self._await_reference(job, now_s, view)

    def _await_reference(self, job: Job, now_s: float, view: ControllerView) -> None:
        """The chunk has ended: see the reference arrive, or try again if it was held back."""
        overdue = now_s > self._mover.end_s + _RETRY_S
        there = np.abs(view.position[:6] - self._mover.end).max() < _ARRIVED_RAD
        if there or (overdue and not self._guard and view.owner is self._source):
            self._arrived, self._held, self._guard = True, Shortfall(), ""
        elif overdue:
            self._anchor(now_s, view)
            self._work(job, now_s, view)


def _is_tool(frame: str) -> bool:
    if frame not in ("", BASE_FRAME, TOOL_FRAME):
        raise Refusal(f"unknown frame {frame[:40]!r}: use {BASE_FRAME} or {TOOL_FRAME}")
    return frame == TOOL_FRAME
