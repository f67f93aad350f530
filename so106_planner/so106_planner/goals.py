"""Goals: the joint poses that would meet one, or the reason why none can."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.clearance import IK_MARGIN_M, Clearance, violated_pair
from so106_core.errors import Refusal
from so106_core.interface.checks import check_positions, joint_indices
from so106_core.interface.commands import JointTarget
from so106_core.interface.view import ControllerView
from so106_core.robot import GRIPPER, TWIST_SIZE
from so106_ik import Kinematics
from so106_ik.poses import gaps


class GoalSet(NamedTuple):
    """What the user asked for, as the joint poses that would meet it."""

    kind: str  # joint, pose, home or park
    poses: Array  # rad, k × n: any of these meets it.
    reason: str = ""  # Why there are none.
    opening: float | None = None  # m: where the gripper goes once the arm is there.
    names: frozenset[str] = frozenset()  # The joints that a joint goal named.
    given_up_rad: float = 0.0  # Of a pose's orientation, by five joints.

    def repeats(self, other: "GoalSet") -> bool:
        return self.opening == other.opening and np.array_equal(self.poses, other.poses)

    def openings(self, present: float) -> set[float]:
        """The gripper's openings [m] that the goal needs room for."""
        return {present, present if self.opening is None else self.opening}


def joint_goal(
    dof: int, target: JointTarget, view: ControllerView, last: GoalSet | None
) -> GoalSet:
    """Check a goal of joint positions. The joints that it leaves out stay where they are.

    If the `last` goal named the same joints, the rest keep their places in it. Otherwise each
    resend would take in what a way round an obstacle, or a residual, has added to them.
    """
    schema = view.schema
    named = joint_indices(target.names, schema.joints)
    lower, upper = floats(schema.lower)[named], floats(schema.upper)[named]
    if not len(target.position):
        raise Refusal("a planner goal needs a position for each joint that it names")
    check_positions(target.position, target.names, lower, upper)
    q, names = floats(view.position), frozenset(target.names)
    if last is not None and last.names == names:
        q[:dof] = last.poses[0]
    q[named] = target.position.clip(lower, upper)
    opening = float(q[dof]) if GRIPPER in target.names else None
    return GoalSet("joint", q[None, :dof].copy(), opening=opening, names=names)


def pose_goal(kinematics: Kinematics, pose: Array, view: ControllerView) -> GoalSet:
    """Turn a tool pose into its answers on every fold."""
    dof = kinematics.figures.dof
    near = view.position[:dof]
    lower, upper = floats(view.schema.lower[:dof]), floats(view.schema.upper[:dof])
    yields = dof < TWIST_SIZE  # What five joints give up depends on the limits in force.
    solver = _limited(kinematics, lower, upper) if yields else kinematics
    poses = solver.nearest_answers(pose, near)
    poses = poses[((poses >= lower - 1e-9) & (poses <= upper + 1e-9)).all(axis=1)]
    if len(poses):
        angle_rad = gaps(kinematics.fk(poses[0]), pose)[1] if yields else 0.0
        return GoalSet("pose", poses.clip(lower, upper), given_up_rad=angle_rad)
    closest = kinematics.solve(pose, near)
    if closest.status in ("ok", "tilted"):
        return GoalSet(
            "pose", poses, "the goal is out of reach within this arm's calibrated limits"
        )
    within = " within the joint limits" if closest.status == "joint_limit" else ""
    gap = f"{1e3 * closest.position_gap_m:.0f} mm and {closest.orientation_gap_rad:.2f} rad"
    return GoalSet(
        "pose", poses, f"the goal is out of reach{within}: the closest pose is {gap} away"
    )


def _limited(kinematics: Kinematics, lower: Array, upper: Array) -> Kinematics:
    limits = zip(kinematics.figures.joints, lower, upper, strict=True)
    joints = tuple(replace(joint, lower=low, upper=high) for joint, low, high in limits)
    return Kinematics(figures=replace(kinematics.figures, joints=joints))


def clear_poses(goal: GoalSet, clearance: Clearance, opening: float, start: Array) -> Array:
    """Return the goal's poses that have room, nearest first. One that IK may reach has room."""
    order = np.linalg.norm(goal.poses - start, axis=1).argsort()
    margins = np.full(clearance.pair_count, IK_MARGIN_M - 1e-4)

    def has_room(q: Array) -> bool:
        gaps = goal.openings(opening)
        return all(violated_pair(clearance.packed, floats(q), gap, margins) < 0 for gap in gaps)

    return goal.poses[[i for i in order if has_room(goal.poses[i])]]


def why_not_clear(goal: GoalSet, clearance: Clearance, opening: float) -> str:
    """Say why `clear_poses` found none."""
    if goal.reason:
        return goal.reason
    openings = goal.openings(opening)
    gap_m, pair = max(min(clearance.nearest(q, gap) for gap in openings) for q in goal.poses)
    folds = f" on all {len(goal.poses)} folds; at best" if len(goal.poses) > 1 else ":"
    if gap_m <= 0:
        return f"the goal is in collision{folds} {pair} overlap by {-1e3 * gap_m:.1f} mm"
    return f"the goal is too near a collision{folds} {pair} are {1e3 * gap_m:.1f} mm apart"
