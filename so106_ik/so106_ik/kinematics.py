"""`Kinematics`: where the hand is, and every way of putting it somewhere."""

from enum import Enum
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
from so106_ik import closed_form
from so106_ik.closed_form import BAD_INPUT, MISS, TABLE_SHAPE
from so106_ik.closest import descend
from so106_ik.folds import BACK, DOWN, FLIPPED, Fold, fold_of
from so106_ik.geometry import FOLDS, JOINTS, pack_geometry
from so106_ik.planar import ROUNDING
from so106_ik.poses import checked_pose, checked_vector, gaps, numbers

_FOLDS = tuple(Fold)
_ALL_FOLDS = 0xFF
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


class Outcome(str, Enum):
    """How `Kinematics.solve` ended. Each compares equal to its text."""

    OK = "ok"
    OUT_OF_REACH = "out_of_reach"  # No joint angles at all give the pose.
    JOINT_LIMIT = "joint_limit"  # Only angles past a limit do.
    COLLISION = "collision"  # Every answer inside the limits touches something.

    def __str__(self) -> str:
        return str(self.value)


class Solution(NamedTuple):
    """An answer, or else the closest that the arm gets inside its joint limits."""

    q: Array  # rad. Unless the status is `ok`, it is not checked for collisions.
    status: Outcome
    fold: Fold
    pose: Array  # 4 × 4: where q puts the frame.
    position_gap_m: float = 0.0
    orientation_gap_rad: float = 0.0


class Kinematics:
    """Forward, differential and closed-form inverse kinematics of one frame on the tool.

    Poses are 4 × 4 matrices in `base_link` [m]. A joint vector is six angles, base to tool [rad].
    Bad input raises `Refusal`, which is a `ValueError`.

    Args:
        frame: "tcp", the fingertip point, or "flange".
        figures: The arm and its tool. The default is the nominal arm with its gripper.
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
        avoid: Scene | None = None,
        opening_m: float = 0.0,
        margin_m: float = 0.0,
    ) -> None:
        if frame not in ("tcp", "flange"):
            raise Refusal(f"unknown frame {frame!r}: choose tcp or flange")
        self.frame = frame
        self.figures = figures or load_figures()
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
        """Return the 6 × 6 Jacobian along `base_link`'s axes.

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
        """Return every answer inside the joint limits (k × 6, k from 0 to 8), in fold order.

        At the wrist singularity a whole family of answers stands in for two folds. Its member
        nearest `near`, which is the home pose by default, is returned.
        """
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
        """
        target, start = self._inputs(pose, near)
        folds = untried = _ALL_FOLDS if fold is None else 1 << Fold.parse(fold)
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

    def solve_batch(self, poses: ArrayLike) -> Array:
        """Solve n poses. Returns n × 8 × 6, with a slot for each `Fold` and NaN for no answer."""
        targets = _as_is(poses, "the poses")
        if targets.shape == (0,):
            return np.empty((0, FOLDS, JOINTS))
        if targets.shape[1:] != (4, 4):
            raise Refusal(f"the poses must be n × 4 × 4, not an array of shape {targets.shape}")
        answers = np.empty((len(targets), FOLDS, JOINTS))
        stop = closed_form.batch_answers(self._geometry, targets, self._home, answers)
        if stop < len(targets):
            checked_pose(targets[stop], f"pose {stop}")
        if self._clearance is not None:
            rows = answers.reshape(-1, JOINTS)
            for row in np.flatnonzero(np.isfinite(rows[:, 0])):
                if not self._is_clear(rows[row]):
                    rows[row] = np.nan
        return answers

    def _inputs(self, pose: ArrayLike, near: ArrayLike | None) -> tuple[Array, Array]:
        """Check shapes only. The kernels check the values, in a fraction of NumPy's time."""
        target = _as_is(pose, "the pose")
        start = self._home if near is None else _as_is(near, "near")
        if target.shape != (4, 4) or (near is not None and start.shape != (JOINTS,)):
            self._check(target, start)
        return target, start

    @staticmethod
    def _check(target: Array, start: Array) -> None:
        checked_pose(target)
        checked_vector(start, JOINTS, "near")

    def _is_clear(self, q: Array) -> bool:
        if self._clearance is None:
            return True
        distances = self._clearance.distances(q, self._opening_m, self._margin_m + 1e-3)
        return bool(min(distances) >= self._margin_m)

    def _closest(self, target: Array, start: Array, folds: int) -> Solution:
        table = np.empty(TABLE_SHAPE)
        closed_form.fill_table(self._geometry, target, start, True, table)
        slots = [slot for slot in range(FOLDS) if folds >> slot & 1]
        status = (
            Outcome.JOINT_LIMIT if table[slots, MISS].min() <= ROUNDING else Outcome.OUT_OF_REACH
        )
        # The gap has local minima, so descend from each fold's best try, and from `near`.
        seeds = np.vstack([start, table[:, :JOINTS], _FOLD_CENTRES[slots]])
        seeds = seeds.clip(self.figures.lower[:JOINTS], self.figures.upper[:JOINTS])
        costs = floats([descend(self._chain, self._geometry, target, folds, 25, q) for q in seeds])
        tied = seeds[costs <= costs.min() * 1.002]
        q = tied[np.linalg.norm(tied - start, axis=1).argmin()].copy()
        descend(self._chain, self._geometry, target, folds, 300, q)
        pose = self.fk(q)
        fold = _FOLDS[slots[0]] if len(slots) == 1 else self.fold(q)
        return Solution(q, status, fold, pose, *gaps(pose, target))
