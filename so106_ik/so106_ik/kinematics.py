"""`Kinematics`: where the hand is, and every way of putting it somewhere."""

import math
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.chain import forward, pack_chain
from so106_core.clearance import Clearance
from so106_core.errors import Refusal
from so106_core.robot import Figures
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_ik import closed_form, five_joints
from so106_ik.closed_form import BAD_INPUT, MISS, TABLE_SHAPE
from so106_ik.closest import descend
from so106_ik.five_joints import GIVEN_UP
from so106_ik.folds import BACK, DOWN, FLIPPED, Fold, fold_of
from so106_ik.geometry import FOLDS, JOINTS, SIGN, pack_geometry
from so106_ik.planar import ROUNDING
from so106_ik.poses import checked_pose, checked_vector, gaps, numbers

_FOLDS = tuple(Fold)
_ALL_FOLDS = 0xFF
_MET_RAD = 1e-4  # Five joints meet a pose that is written with five decimals to about this.
_MET_M = 2e-5
_TIED_RAD = 0.005  # Folds whose answers differ by less in orientation count as equally near.
_FLOAT = np.dtype(np.float64)
# A joint vector on each fold, to descend from when no other seed is on it.
_FOLD_CENTRES = floats(
    [[0, -1.5 if f & BACK else 1, -1.5 if f & DOWN else -1, 0, 3 * (f & FLIPPED), 0] for f in Fold]
)


def _as_is(values: ArrayLike, what: str) -> Array:
    """Return an array that the kernels can read, with no copy if it is one already."""
    if type(values) is np.ndarray and values.dtype is _FLOAT and values.flags.carray:
        return values
    return numbers(values, what)


def _distinct(answers: Array) -> Array:
    """At a singularity two folds share one answer: keep the first."""
    new = [all(math.dist(q, old) > 3e-7 for old in answers[:i]) for i, q in enumerate(answers)]
    return floats(answers[new])


class Outcome(str, Enum):
    """How `Kinematics.solve` ended. Each compares equal to its text."""

    OK = "ok"
    TILTED = "tilted"  # Five joints meet the position, but not all of the orientation.
    OUT_OF_REACH = "out_of_reach"  # No joint angles at all give the pose.
    JOINT_LIMIT = "joint_limit"  # Only angles past a limit do.
    COLLISION = "collision"  # Every answer inside the limits touches something.

    def __str__(self) -> str:
        return str(self.value)


class Solution(NamedTuple):
    """An answer, or else the closest that the arm gets inside its joint limits."""

    q: Array  # rad. Unless the status is `ok` or `tilted`, it is not checked for collisions.
    status: Outcome
    fold: Fold
    pose: Array  # 4 × 4: where q puts the frame.
    position_gap_m: float = 0.0
    orientation_gap_rad: float = 0.0


class Kinematics:
    """Forward, differential and closed-form inverse kinematics of one frame on the tool.

    Poses are 4 × 4 matrices in `base_link` [m]. A joint vector has an angle for each joint, base to
    tool [rad]. Bad input raises `Refusal`, which is a `ValueError`.

    Args:
        frame: "tcp", the fingertip point, or "flange".
        figures: The arm and its tool. The default is the nominal arm with its gripper.
        robot: "so106", "so101" or a robot file, in place of `figures`.
        avoid: Leave out answers that collide with the arm, the table or this scene's obstacles.
            `Scene()` is the bare table. By default nothing is left out.
        opening_m: The gripper's opening, for `avoid`.
        margin_m: The clearance that an answer must have, for `avoid`.
    """

    def __init__(
        self,
        frame: str = "tcp",
        figures: Figures | None = None,
        *,
        robot: str | Path | None = None,
        avoid: Scene | None = None,
        opening_m: float = 0.0,
        margin_m: float = 0.0,
    ) -> None:
        if frame not in ("tcp", "flange"):
            raise Refusal(f"unknown frame {frame!r}: choose tcp or flange")
        self.frame = frame
        if figures is not None and robot is not None:
            raise Refusal("give figures or robot, not both")
        self.figures = figures or (load_figures() if robot is None else load_figures(robot=robot))
        self._dof = self.figures.dof
        end = self.figures.tcp if frame == "tcp" else self.figures.flange
        self._chain = pack_chain(self.figures, end)
        self._geometry = pack_geometry(self.figures, end)
        self._home = floats(self.figures.poses["home"])
        self._clearance = None if avoid is None else Clearance(self.figures, avoid.obstacles)
        self._opening_m, self._margin_m = checked_vector(
            (opening_m, margin_m), 2, "opening_m and margin_m"
        ).tolist()

    def fk(self, q: ArrayLike) -> Array:
        """Return the frame's pose."""
        return forward(self._chain, checked_vector(q, self._dof, "q"))[0]

    def jacobian(self, q: ArrayLike) -> Array:
        """Return the 6 × n Jacobian along `base_link`'s axes.

        Rows 0-2 give the velocity of the frame's origin [m/rad], and rows 3-5 its angular velocity.
        """
        return forward(self._chain, checked_vector(q, self._dof, "q"))[1]

    def joint_torques(self, q: ArrayLike, force: ArrayLike, torque: ArrayLike = (0, 0, 0)) -> Array:
        """Return the joint torques [N·m], gravity aside, with which the frame exerts a wrench.

        `force` [N] and `torque` [N·m] act at the frame's origin, along `base_link`'s axes.
        """
        wrench = np.r_[checked_vector(force, 3, "force"), checked_vector(torque, 3, "torque")]
        return floats(self.jacobian(q).T @ wrench)

    def fold(self, q: ArrayLike) -> Fold:
        """Return the fold that q is on."""
        return _FOLDS[fold_of(self._geometry, checked_vector(q, self._dof, "q"))]

    def solve_all(self, pose: ArrayLike, near: ArrayLike | None = None) -> Array:
        """Return every answer inside the joint limits (k × n, k from 0 to 8), in fold order.

        At the wrist singularity a whole family of answers stands in for two folds. Its member
        nearest `near`, which is the home pose by default, is returned. Five joints have answers
        only for a pose that they can meet: see `solve` and `solve_point` for the rest.
        """
        if self._dof < JOINTS:
            answers = self.solve_batch(checked_pose(self._inputs(pose, near)[0])[None])[0]
            return _distinct(answers[np.isfinite(answers[:, 0])])
        # The usual call skips `_inputs`, which would add a fifth to its time.
        if (
            near is None
            and type(pose) is np.ndarray
            and pose.dtype is _FLOAT
            and pose.shape == (4, 4)
        ):
            target, start = pose if pose.flags.carray else floats(pose), self._home
        else:
            target, start = self._inputs(pose, near)
        answers = np.empty((FOLDS, JOINTS))
        count = closed_form.distinct_answers(self._geometry, target, start, answers)
        if count == BAD_INPUT:
            self._check(target, start)
        answers = answers[:count]
        return answers if self._clearance is None else answers[list(map(self._is_clear, answers))]

    def solve(
        self, pose: ArrayLike, near: ArrayLike | None = None, fold: Fold | int | str | None = None
    ) -> Solution:
        """Return the answer nearest `near` (the home pose by default), on `fold` if one is named.

        Where there is none, the status says why, and the rest describes the closest pose.
        Five joints keep the position and give up the least orientation: the status is then
        `tilted`, and `orientation_gap_rad` says by how much.
        """
        target, start = self._inputs(pose, near)
        folds = untried = _ALL_FOLDS if fold is None else 1 << Fold.parse(fold)
        if self._dof < JOINTS:
            return self._solve_five(target, start, folds)
        colliding = None
        while True:
            q = np.empty(JOINTS)
            slot = closed_form.nearest_answer(self._geometry, target, start, untried, q)
            if slot < 0:
                self._check(target, start)
                return colliding or self._closest(target, start, folds)
            if self._clearance is None or self._is_clear(q):
                return Solution(q, Outcome.OK, _FOLDS[slot], target.copy())
            colliding = colliding or Solution(q, Outcome.COLLISION, _FOLDS[slot], target.copy())
            untried &= ~(1 << slot)

    def solve_point(self, position: ArrayLike, pitch: float, roll: float) -> Array:
        """Return every answer of a five-joint arm (k × 5) for a position [m], a pitch and a roll.

        `pitch` is the tool's angle below level, pointing away from the pan axis, and `roll` is
        `wrist_roll` [rad]. An arm that leans back over its base turns that by half a turn more.
        """
        if self._dof == JOINTS:
            raise Refusal("six joints take a whole pose: use solve_all")
        point, table = checked_vector(position, 3, "position"), np.empty(TABLE_SHAPE)
        pitch, roll = checked_vector((pitch, roll), 2, "pitch and roll").tolist()
        sign, answers = self._geometry[SIGN + five_joints.ROLL], []
        for slot in range(0, FOLDS, DOWN):
            turns = (math.pi - pitch, roll + math.pi) if slot & BACK else (pitch, roll)
            five_joints.fill_row(
                self._geometry, point, turns[0], sign * turns[1], slot, table[slot]
            )
            q = table[slot, : self._dof]
            missed = table[slot, GIVEN_UP] + abs(math.remainder(q[-1] - turns[1], math.tau))
            answers += [q] if missed < 1e-7 and self._is_clear(q) else []
        return _distinct(floats(answers).reshape(-1, self._dof))

    def nearest_answers(self, pose: Array, near: Array) -> Array:
        """As `solve_all`, but five joints may give up orientation, as little as any fold must."""
        if self._dof == JOINTS:
            return self.solve_all(pose, near)
        table = self._tables(checked_pose(pose)[None])[0]
        table = table[
            [row[GIVEN_UP] < np.inf and self._is_clear(row[: self._dof]) for row in table]
        ]
        least = table[:, GIVEN_UP].min(initial=np.inf)
        return _distinct(table[table[:, GIVEN_UP] <= least + _TIED_RAD, : self._dof])

    def solve_batch(self, poses: ArrayLike) -> Array:
        """Solve n poses. Returns n × 8 × joints: a slot for each `Fold`, NaN for no answer."""
        targets = _as_is(poses, "the poses")
        if targets.shape == (0,):
            return np.empty((0, FOLDS, self._dof))
        if targets.shape[1:] != (4, 4):
            raise Refusal(f"the poses must be n × 4 × 4, not an array of shape {targets.shape}")
        if self._dof < JOINTS:
            tables = self._tables(targets)
            gap = tables[..., GIVEN_UP, None]
            met = gap <= np.minimum(gap.min(axis=1, keepdims=True) + 1e-7, _MET_RAD)
            answers = floats(np.where(met, tables[..., : self._dof], np.nan))
        else:
            answers = np.empty((len(targets), FOLDS, JOINTS))
            stop = closed_form.batch_answers(self._geometry, targets, self._home, answers)
            if stop < len(targets):
                checked_pose(targets[stop], f"pose {stop}")
        if self._clearance is not None:
            rows = answers.reshape(-1, self._dof)
            for row in np.flatnonzero(np.isfinite(rows[:, 0])):
                if not self._is_clear(rows[row]):
                    rows[row] = np.nan
        return answers

    def _inputs(self, pose: ArrayLike, near: ArrayLike | None) -> tuple[Array, Array]:
        """Check shapes only. The kernels check the values, in a fraction of NumPy's time."""
        target = _as_is(pose, "the pose")
        start = self._home if near is None else _as_is(near, "near")
        if target.shape != (4, 4) or (near is not None and start.shape != (self._dof,)):
            self._check(target, start)
        return target, start

    def _tables(self, poses: Array) -> Array:
        """The five-joint closed form's table for each pose."""
        tables = np.zeros((len(poses), *TABLE_SHAPE))
        if (stop := five_joints.fill_tables(self._geometry, poses, tables)) < len(poses):
            checked_pose(poses[stop], f"pose {stop}")
        return tables

    def _solve_five(self, target: Array, start: Array, folds: int) -> Solution:
        self._check(target, start)
        target = checked_pose(target)
        table = self._tables(target[None])[0]
        joints, gap = table[:, : self._dof], table[:, GIVEN_UP]
        slots = [slot for slot in range(FOLDS) if folds >> slot & 1 and gap[slot] < np.inf]
        if not slots:
            found = self._closest(target, start, folds)
            if found.position_gap_m > _MET_M:
                return found
            # Right over the pan axis, only another roll brings an offset tool point there.
            return found._replace(
                status=Outcome.TILTED if self._is_clear(found.q) else Outcome.COLLISION
            )
        clear = [slot for slot in slots if self._is_clear(joints[slot])]
        least = gap[clear or slots].min()
        tied = [
            s for s in clear or slots if gap[s] <= least + (_TIED_RAD if least > _MET_RAD else 1e-7)
        ]
        slot = min(tied, key=lambda slot: math.dist(joints[slot], start))
        status = Outcome.TILTED if gap[slot] > _MET_RAD else Outcome.OK
        q, pose = joints[slot].copy(), self.fk(joints[slot])
        return Solution(
            q, status if clear else Outcome.COLLISION, _FOLDS[slot], pose, *gaps(pose, target)
        )

    def _check(self, target: Array, start: Array) -> None:
        checked_pose(target)
        checked_vector(start, self._dof, "near")

    def _is_clear(self, q: Array) -> bool:
        if self._clearance is None:
            return True
        distances = self._clearance.distances(q, self._opening_m, self._margin_m + 1e-3)
        return bool(min(distances) >= self._margin_m)

    def _closest(self, target: Array, start: Array, folds: int) -> Solution:
        dof, slots = self._dof, [slot for slot in range(FOLDS) if folds >> slot & 1]
        if dof == JOINTS:
            table, centres = np.empty(TABLE_SHAPE), _FOLD_CENTRES[slots]
            closed_form.fill_table(self._geometry, target, start, True, table)
        elif slots := [slot for slot in slots if not slot & FLIPPED]:
            table, centres = self._tables(target[None])[0], _FOLD_CENTRES[slots, :dof]
        else:
            raise Refusal("five joints have no fold with a flipped wrist: choose a direct one")
        status = (
            Outcome.JOINT_LIMIT if table[slots, MISS].min() <= ROUNDING else Outcome.OUT_OF_REACH
        )
        # The gap has local minima, so descend from each fold's best try, and from `near`.
        seeds = np.vstack([start, table[:, :dof], centres])
        seeds = seeds.clip(self.figures.lower[:dof], self.figures.upper[:dof])
        costs = floats([descend(self._chain, self._geometry, target, folds, 25, q) for q in seeds])
        tied = seeds[costs <= costs.min() * 1.002]
        q = tied[np.linalg.norm(tied - start, axis=1).argmin()].copy()
        descend(self._chain, self._geometry, target, folds, 300, q)
        pose = self.fk(q)
        fold = _FOLDS[slots[0]] if len(slots) == 1 else self.fold(q)
        return Solution(q, status, fold, pose, *gaps(pose, target))
