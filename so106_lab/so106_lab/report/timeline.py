"""Asked, commanded and done, side by side at each measured sample.

A pose here is seven numbers: x, y, z [m], then a unit quaternion x, y, z, w.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from so106_core.arrays import Array, floats
from so106_core.chain import pack_chain, pose_and_jacobian
from so106_core.interface.commands import STREAM_PERIOD_S
from so106_core.interface.status import HALTED
from so106_core.robot import TWIST_SIZE, Figures
from so106_lab.report.run import Mask, Run
from so106_lab.report.targets import OPERATOR, OWNERS, POSE_WIDTH, Target

Indices = NDArray[np.intp]

LEVER_M = 0.1  # A turn of the tool counts as the arc that it makes at this distance.
MAX_GAP_S = 0.1
_MAX_LAG_S = 0.25
_MET_M = 0.005
_RESIDUAL_LASTS_S = 0.8
_STILL_RAD_S = 1e-3
_GOAL_GRACE_S = 0.5  # The planner may think for a moment before anything moves.


@dataclass(eq=False)
class Timeline:
    """A row for each measured sample, with NaN where there is nothing to compare."""

    times_s: Array
    joints: dict[str, Array]  # asked, commanded and done, for the arm joints
    poses: dict[str, Array]  # The same for the tool.
    still: Mask  # The reference is at rest.
    stiff: Mask  # The arm is meant to be on its reference.
    operated: Mask  # What is asked is a person's, through teleoperation, and not a policy's.
    answers: Indices  # For each sample's ask, the sample of the reference to compare it with.
    stream_lags_s: Array  # How long the reference took to get to each streamed target that it met.


def resampled(times_s: Array, values: Array, at_s: Array) -> Array:
    """Interpolate the columns of `values`. NaN outside `times_s`, and across gaps in it."""
    columns = [np.interp(at_s, times_s, column, np.nan, np.nan) for column in values.T]
    after = times_s.searchsorted(at_s).clip(1, len(times_s) - 1)
    in_gap = times_s[after] - times_s[after - 1] > MAX_GAP_S
    return np.where(in_gap[:, None], np.nan, np.column_stack(columns))


def tool_poses(figures: Figures, joints: Array) -> Array:
    chain, jacobian = pack_chain(figures), np.empty((TWIST_SIZE, figures.dof))
    poses = np.full((len(joints), POSE_WIDTH), np.nan)
    known = np.flatnonzero(np.isfinite(joints).all(axis=1))
    for rows in np.array_split(known, len(known) // 20_000 + 1) if len(known) else ():
        matrices = np.empty((len(rows), 4, 4))
        for q, matrix in zip(floats(joints[rows]), matrices, strict=True):
            pose_and_jacobian(chain, q, matrix, jacobian)
        poses[rows, :3] = matrices[:, :3, 3]
        poses[rows, 3:] = Rotation.from_matrix(matrices[:, :3, :3]).as_quat()
    return poses


def pose_gaps(a: Array, b: Array) -> tuple[Array, Array]:
    """The distance [m] and the angle [rad] between two series of poses."""
    alignment = np.abs((a[:, 3:] * b[:, 3:]).sum(axis=1))
    return np.linalg.norm(a[:, :3] - b[:, :3], axis=1), 2 * np.arccos(np.minimum(alignment, 1.0))


def tool_error_m(a: Array, b: Array) -> Array:
    """Distance and angle as one length."""
    distance_m, angle_rad = pose_gaps(a, b)
    return floats(np.hypot(distance_m, LEVER_M * angle_rad))


def _between(times_s: Array, points: Array, at_s: Array) -> Array:
    """A curve through timed points. It is NaN before the first, and stays at the last."""
    points = points.copy()
    if points.shape[1] == POSE_WIDTH:  # q and −q are one rotation.
        flips = np.where((points[1:, 3:] * points[:-1, 3:]).sum(axis=1) < 0.0, -1.0, 1.0)
        points[1:, 3:] *= np.cumprod(flips)[:, None]
    if len(times_s) == 2:
        share = np.minimum((at_s - times_s[0]) / (times_s[1] - times_s[0]), 1.0)
        values = points[0] + share[:, None] * (points[1] - points[0])
    else:
        values = CubicSpline(times_s, np.nan_to_num(points))(np.minimum(at_s, times_s[-1]))
    return np.where((at_s < times_s[0])[:, None] | np.isnan(points[0]), np.nan, values)


def _without_repeats(targets: list[Target]) -> list[Target]:
    """The same target over and over is one goal, not a stream."""

    def repeats(before: Target, target: Target) -> bool:
        if before.points is None or target.points is None or target.times_s is not None:
            return False
        same = np.array_equal(before.points, target.points, equal_nan=True)
        return same and before.topic == target.topic

    return targets[:1] + [b for a, b in pairwise(targets) if not repeats(a, b)]


class _Asks:
    """Lays the targets out in time. Each stands until the next one begins.

    A stream or a dense chunk asks for a place at every moment. A goal, or a chunk of sparse
    waypoints, asks only for where the motion ends, and so is compared once the reference rests.
    """

    def __init__(self, run: Run, still: Mask, operated: Mask) -> None:
        self._times_s, self._still = run.measured.times_s, still
        count = len(self._times_s)
        self.joints = np.full((count, run.figures.dof), np.nan)
        self.poses = np.full((count, POSE_WIDTH), np.nan)
        self.streamed, self.owned = np.zeros((2, count), bool)
        owns = {owner: run.during("controller", "owner", (owner,)) for owner in OWNERS.values()}
        owns["planner"] = owns["planner"] & ~run.during("planner", "goal", ("home", "park"))
        self._lay_all(run.targets, lambda topic: owns[OWNERS[topic]], ~operated)
        moving = run.during("controller", "owner", ("teleop", "planner"))
        self._lay_all(run.asked, lambda _: moving, operated)

    def _lay_all(self, given: list[Target], owns: Callable[[str], Mask], theirs: Mask) -> None:
        """Lay one side's targets over the samples that are `theirs`."""
        kept = [array[~theirs] for array in (self.joints, self.poses, self.streamed, self.owned)]
        self.joints[:] = self.poses[:] = np.nan
        self.streamed[:] = self.owned[:] = False
        targets = sorted(_without_repeats(given), key=self._begins_s)
        edges = self._times_s.searchsorted([*map(self._begins_s, targets), np.inf])
        for i, target in enumerate(targets):
            rows = slice(edges[i], edges[i + 1])
            self.owned[rows] = owns(target.topic)[rows]
            if target.points is not None and rows.start < rows.stop:
                self._lay(target, target.points, targets[i + 1 : i + 2], rows)
        self.joints[~theirs], self.poses[~theirs], self.streamed[~theirs], self.owned[~theirs] = (
            kept
        )

    @staticmethod
    def _begins_s(target: Target) -> float:
        if target.times_s is None or target.stamp_s is None:
            return target.arrival_s
        return max(target.arrival_s, target.stamp_s)

    def _lay(self, target: Target, points: Array, later: list[Target], rows: slice) -> None:
        out, at_s = (
            self.poses if points.shape[1] == POSE_WIDTH else self.joints,
            self._times_s[rows],
        )
        due_s = target.arrival_s
        if target.times_s is not None:
            times_s = target.times_s + (due_s if target.stamp_s is None else target.stamp_s)
            if len(times_s) > 1 and np.diff(times_s).max() <= STREAM_PERIOD_S:
                out[rows] = _between(times_s, points, at_s)
                return
            due_s = float(times_s[-1])
        elif target.topic.startswith("target_") or target.topic == OPERATOR[0]:
            for after in later:
                soon = 0.0 < after.arrival_s - due_s <= STREAM_PERIOD_S
                if soon and after.topic == target.topic and after.points is not None:
                    ends = np.vstack([points, after.points])
                    out[rows] = _between(floats([due_s, after.arrival_s]), ends, at_s)
                    self.streamed[rows] = True
                    return
        resting = self._still[rows] & (at_s > due_s + _GOAL_GRACE_S)
        out[rows] = np.where(resting[:, None], points[-1], np.nan)


def _lags(asked: Array, commanded: Array, streamed: Mask, most: int) -> Indices:
    """For each streamed target, after how many samples the reference came closest to it."""
    rows, lags = np.flatnonzero(streamed), np.zeros(len(asked), np.intp)
    wanted, least = asked[rows], np.full(len(rows), np.inf)
    for lag in range(most + 1):
        errors = tool_error_m(wanted, commanded[np.minimum(rows + lag, len(asked) - 1)])
        lags[rows[errors < least]], least = lag, np.fmin(least, errors)
    return lags


def build_timeline(run: Run) -> Timeline:
    reference, dof = run.reference, run.figures.dof
    times_s, done = run.measured.times_s, run.measured.values[:, 0, :dof]
    commanded = resampled(reference.times_s, reference.values[:, 0, :dof], times_s)
    speed = np.abs(reference.values[:, 1, :dof]).max(axis=1, keepdims=True)
    still = resampled(reference.times_s, speed, times_s)[:, 0] < _STILL_RAD_S
    commanded_poses = tool_poses(run.figures, commanded)

    asks = _Asks(run, still, operated := run.operated())
    asked, poses = asks.joints, asks.poses
    by_joints = np.isfinite(asked).any(axis=1)
    asked[by_joints] = np.where(np.isnan(asked), commanded, asked)[by_joints]  # The rest hold.
    poses[by_joints] = tool_poses(run.figures, asked[by_joints])
    poses[:, 3:] /= np.maximum(np.linalg.norm(poses[:, 3:], axis=1, keepdims=True), 1e-12)

    # No reference can be at a streamed target the moment it arrives. That lag is reported apart.
    step_s = float(np.median(np.diff(times_s)))
    lags = _lags(poses, commanded_poses, asks.streamed, min(round(_MAX_LAG_S / step_s), 50))
    answers = np.arange(len(times_s)) + lags
    met = asks.streamed & (tool_error_m(poses, commanded_poses[answers]) < _MET_M)

    halted = run.during("controller", "state", HALTED)
    residuals_s = np.append(-np.inf, run.residuals_s)
    offset = times_s - residuals_s[residuals_s.searchsorted(times_s) - 1] < _RESIDUAL_LASTS_S
    unjudged = halted | offset | ~asks.owned
    asked[unjudged] = poses[unjudged] = np.nan
    soft = run.during("controller", "mode", ("impedance", "freedrive"))
    limp = run.during("controller", "cause", ("torque is off",))
    return Timeline(
        times_s,
        {"asked": asked, "commanded": commanded, "done": done},
        {"asked": poses, "commanded": commanded_poses, "done": tool_poses(run.figures, done)},
        still,
        ~soft & ~limp,
        operated,
        answers,
        (times_s[answers] - times_s)[met & ~unjudged],
    )
