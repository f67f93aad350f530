"""What the followers of all targets have in common, and how they explain one that is missed."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from so106_core.arrays import Array
from so106_core.clearance import IK_MARGIN_M
from so106_ik.folds import Fold
from so106_ik.motion.constraints import Constraints
from so106_ik.motion.differential import DifferentialIk
from so106_ik.motion.trajectory import Trajectory

# Where the joints must turn more than this for the tool's motion [rad/m], a moving target is near
# a singularity, and is followed by damped steps instead of exactly.
MAX_GAIN = 100.0

_PLANNER = "send it to planner/goal_pose"
_TOUCHING_M = IK_MARGIN_M + 0.001


@dataclass(frozen=True)
class Shortfall:
    """A cause in one word, the same in a sentence, and the gap that will remain."""

    cause: str = ""  # Empty when the target will be met.
    detail: str = ""
    gap_m: float = 0.0
    gap_rad: float = 0.0

    @property
    def state(self) -> str:
        return (
            "blocked"
            if self.cause in ("collision", "guard", "contact", "tracking")
            else "unreachable"
        )

    @property
    def reason(self) -> str:
        if self.cause in ("", "tracking"):  # The second has its own figures.
            return self.detail
        return (
            f"{self.gap_m * 1e3:.1f} mm and {math.degrees(self.gap_rad):.1f}° short: {self.detail}"
        )


class Follower(ABC):
    """Follows one target, from its arrival until another replaces it."""

    kind: str  # The input that it came by.
    target: Array  # 4 × 4: where the tool is being sent.

    def __init__(
        self, constraints: Constraints, trajectory: Trajectory, solver: DifferentialIk
    ) -> None:
        self.constraints, self.trajectory, self.solver = constraints, trajectory, solver
        self.due_s = -math.inf  # When `plan` is next needed.
        self.shortfall = Shortfall()
        self.detouring = False

    @abstractmethod
    def plan(self, now_s: float) -> None:
        """Set the trajectory from now on, and set `due_s`."""

    def restart(self) -> None:
        """Plan again: the obstacles, the limits or the arm's place have changed."""
        self.due_s = -math.inf

    def start(self, now_s: float) -> Array:
        """Return where a new path starts: on the raw trajectory, inside the joint limits."""
        return self.constraints.clip(self.trajectory.state(now_s)[0])

    def final_gaps(self) -> tuple[float, float]:
        """Return the distance [m] and the angle [rad] from the trajectory's end to the target."""
        return self.solver.costs.gaps(self.target, self.constraints.pose(self.trajectory.end))

    def explain(self, q: Array, target: Array) -> Shortfall:
        """Say why the arm gets no nearer to `target` than q."""
        costs, pose = self.solver.costs, self.constraints.pose(q)
        cause, detail = _cause(self.constraints, q, costs.relax(target, pose), costs.full)
        return Shortfall(cause, detail, *costs.gaps(target, pose))


def _cause(constraints: Constraints, q: Array, target: Array, full: bool) -> tuple[str, str]:
    margins, pressed = constraints.margins(q), _pressed_joint(constraints, q)
    contact = constraints.violation(q, constraints.margins(margin_m=_TOUCHING_M))
    answer = constraints.answer(target, q, constraints.folds)
    violation = -1 if answer is None else constraints.violation(answer, margins)

    def meeting(at: Array, pair: int, where: str) -> tuple[str, str]:
        world = constraints.is_world(pair)
        nearest = constraints.clearance.nearest(at, constraints.opening_m, world=world)
        return "collision", f"{nearest.pair} would meet{where}"

    if answer is not None and violation < 0:
        if contact >= 0:
            return meeting(q, contact, f" on the way; {_PLANNER}")
        if pressed:
            return "joint_limit", f"{pressed} meets its limit on the way; {_PLANNER}"
        return "singularity", f"the way there passes a singularity; {_PLANNER}"
    if answer is not None and constraints.is_world(violation):
        return meeting(answer, violation, " there")
    for fold in Fold if full else ():
        other = None if fold in constraints.folds else constraints.answer(target, q, (fold,))
        if other is not None and constraints.violation(other, margins) < 0:
            return "other_fold", f"it is reachable only on another fold, {fold}; {_PLANNER}"
    if answer is not None:
        return meeting(answer, violation, " there")
    if constraints.is_world(contact):
        return meeting(q, contact, "")
    if constraints.in_reach(target, q) and (full or pressed):
        return "joint_limit", f"it needs {pressed or 'a joint'} past its limit"
    return "out_of_reach", "it is out of reach"


def _pressed_joint(constraints: Constraints, q: Array) -> str:
    """Name a joint that is at its limit, if one is."""
    spare = np.minimum(q - constraints.lower, constraints.upper - q)
    return constraints.figures.arm_names[int(spare.argmin())] if spare.min() < 2e-3 else ""
