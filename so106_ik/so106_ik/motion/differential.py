"""Differential IK on mink, for targets that the closed form cannot simply meet.

A frame task on the tool and a weak posture task toward home, damped, under hard limits: the
joints', the fold's, and the shared clearance check's.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import mink
import mujoco
import numpy as np

from so106_core.arrays import Array, floats
from so106_core.clearance import GUARD_MARGIN_M, IK_MARGIN_M, pair_distances
from so106_core.compiled import kernel
from so106_core.robot import TOOL_FRAME, TWIST_SIZE
from so106_description.mjcf import build_mjcf
from so106_ik.folds import BACK, DOWN, FLIPPED, fold_depths
from so106_ik.geometry import BEND_AT_ZERO, SIGN
from so106_ik.motion.constraints import Constraints
from so106_ik.motion.costs import ORIENTATION_COST, POSITION_COST, Costs, is_met
from so106_ik.poses import difference

MAX_STEPS = 12  # In one tick.

# Steps stop this far short of a singularity, so that the fold is never in doubt [rad].
# It costs under 0.1 mm of reach.
_FOLD_MARGINS = (0.03, 0.04, 0.025)  # Shoulder, elbow, wrist.
_STEP_RAD = 0.25
_WATCHED_M = 0.04
_KEPT_M = IK_MARGIN_M + 0.0002
_STEP_MARGIN_M = IK_MARGIN_M - 0.0005  # A step follows a tangent, and may cut in this far.
_LEAST_DAMPING = 1e-6
# A gap bends the cost by about this lever [m], which Gauss-Newton leaves out and damping puts back.
_DAMPING_PER_GAP = 0.1
# The posture's weight is this share of the damping, so free joints drift home by as much each step.
# It fades with the gap, as the damping does, and so costs no accuracy.
_POSTURE_SHARE = 0.02


class SolverFailure(Exception):
    """The quadratic program gave no usable step."""


class Descent(NamedTuple):
    """Where some steps toward a target ended."""

    q: Array
    settled: bool  # The target is met, or more steps would come no nearer.


@kernel
def _limit_rows(
    packed: Array, geometry: Array, q: Array, opening: float, first: int, side: float, out: Array
) -> int:
    """Fill rows [G, h] of G·Δq ≤ h for the shoulder's fold and each near pair from `first` on."""
    pairs = len(out) - 1
    here, moved, nudged = np.empty(pairs), np.empty(pairs), q.copy()
    pair_distances(packed, q, opening, _WATCHED_M, here)
    ahead = side * fold_depths(geometry, q)[0]
    out[0, -1] = max(ahead - _FOLD_MARGINS[0], 0.0)
    count = 1
    for j in range(len(q)):
        nudged[j] += 1e-4
        pair_distances(packed, nudged, opening, 2.0 * _WATCHED_M, moved)
        out[0, j] = (ahead - side * fold_depths(geometry, nudged)[0]) / 1e-4
        nudged[j], count = q[j], 1
        for pair in range(first, pairs):
            if here[pair] < _WATCHED_M:
                out[count, j] = (here[pair] - moved[pair]) / 1e-4
                # Ease back out to the margin. From well inside it, only refuse to go deeper.
                least = -2e-4 if here[pair] > GUARD_MARGIN_M else 0.0
                out[count, -1] = max(here[pair] - _KEPT_M, least)
                count += 1
    return count


class ClearanceLimit(mink.Limit):
    """A collision limit for mink on the shared clearance check, which also keeps the shoulder.

    mink's own measures with MuJoCo, so it would disagree with the controller's guard at the
    margin, and would need a new model whenever an obstacle moves.
    """

    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        self.shoulder_side = 1.0

    def compute_qp_inequalities(self, configuration: Any, dt: float) -> mink.Constraint:
        constraints, clearance = self._constraints, self._constraints.clearance
        first = 0 if constraints.avoids_world else clearance.world_pair_count
        rows = np.empty((clearance.pair_count + 1, constraints.figures.dof + 1))
        arm = clearance.packed, constraints.geometry, configuration.q, constraints.opening_m
        count = _limit_rows(*arm, first, self.shoulder_side, rows)
        return mink.Constraint(G=rows[:count, :-1], h=rows[:count, -1])


class DifferentialIk:
    """Steps toward a pose that stay inside the constraints."""

    def __init__(self, constraints: Constraints) -> None:
        self._constraints = constraints
        model = mujoco.MjModel.from_xml_string(build_mjcf(constraints.figures, visuals=False))
        self._configuration = mink.Configuration(model)
        self._tool = mink.FrameTask(TOOL_FRAME, "site", POSITION_COST, ORIENTATION_COST)
        self._posture = mink.PostureTask(model, 0.0)
        self._posture.set_target(constraints.figures.poses["home"])
        self._joints = mink.ConfigurationLimit(model, gain=1.0)
        self._clearance = ClearanceLimit(constraints)
        self._take(Costs.of(POSITION_COST, ORIENTATION_COST))

    def _take(self, costs: Costs) -> None:
        # With a free axis of position, five joints may meet all the rest.
        yields = self._constraints.yields and costs.weights[:3].all()
        self.costs = replace(costs, attainable=self._constraints.attainable) if yields else costs

    def set_costs(self, costs: Costs) -> None:
        self._take(costs)
        self._tool.set_position_cost(costs.weights[:3])
        self._tool.set_orientation_cost(costs.weights[3:])

    def descend(self, start: Array, target: Array) -> Descent:
        """Take up to MAX_STEPS steps toward `target`."""
        q, caution = start, 1.0
        gap, met = self.gap(q, target)
        for _ in range(MAX_STEPS):
            if met:
                break
            trial = self.step(q, target, caution * gap)
            trial_gap, trial_met = self.gap(trial, target)
            gained = gap - trial_gap
            if gained > 0.0:
                q, gap, met, caution = trial, trial_gap, trial_met, max(caution / 3.0, 0.02)
                if gained < min(1e-5, gap * 2e-3):
                    return Descent(q, True)
            elif caution > 10.0 or np.abs(trial - q).max() < 1e-4:
                return Descent(q, True)
            else:
                caution *= 8.0
        return Descent(q, met)

    def gap(self, q: Array, target: Array) -> tuple[float, bool]:
        """Return the weighted gap to `target` [m], and whether it counts as met."""
        pose, step = self._constraints.pose(q), np.empty(TWIST_SIZE)
        met = is_met(*difference(pose, self.costs.relax(target, pose), step))
        weighted = (step.reshape(2, 3) @ pose[:3, :3]).ravel() * self.costs.weights
        return math.sqrt(weighted @ weighted), met

    def step(self, q: Array, target: Array, damped_gap_m: float) -> Array:
        """Return q after one step, damped for a gap of `damped_gap_m` that will not close."""
        constraints = self._constraints
        self._configuration.update(q)
        relaxed = self.costs.relax(target, constraints.pose(q))
        self._tool.set_target(mink.SE3.from_matrix(relaxed))
        slot = next(
            (slot for slot in constraints.folds_at(q) if slot in constraints.folds),
            constraints.folds[0],
        )
        self._clearance.shoulder_side = -1.0 if slot & BACK else 1.0
        self._joints.lower, self._joints.upper = self._bounds(q, slot)
        damping = _LEAST_DAMPING + _DAMPING_PER_GAP * damped_gap_m
        # With no axis free, a stronger pull could only swing the joints about near a singularity.
        pull = _LEAST_DAMPING if self.costs.full else damping
        self._posture.cost[:] = math.sqrt(_POSTURE_SHARE * pull)
        try:
            step = mink.solve_ik(
                self._configuration,
                [self._tool, self._posture],
                dt=1.0,
                solver="daqp",
                damping=damping,
                limits=[self._joints, self._clearance],
            )
        except mink.NoSolutionFound as error:
            raise SolverFailure from error
        if not np.isfinite(step).all():
            raise SolverFailure
        end = constraints.clip(q + step)
        fraction = constraints.clear_fraction(
            q, end, constraints.margins(q, margin_m=_STEP_MARGIN_M)
        )
        return floats(q + fraction * (end - q))

    def _bounds(self, q: Array, slot: int) -> tuple[Array, Array]:
        """Return the joint limits, narrowed to one step from q, and to the fold."""
        constraints = self._constraints
        lower, upper = q - _STEP_RAD, q + _STEP_RAD
        # A fold spans half a turn of its joint, about these middles.
        bend = -math.pi / 2 if slot & DOWN else math.pi / 2
        elbow = constraints.geometry[SIGN + 2] * (bend - constraints.geometry[BEND_AT_ZERO])
        yaw = math.copysign(math.pi, q[4]) if slot & FLIPPED else 0.0
        spans = (2, elbow, _FOLD_MARGINS[1]), (4, yaw, _FOLD_MARGINS[2])
        for j, middle, margin in spans[:1] if constraints.yields else spans:
            lower[j] = max(lower[j], min(middle - math.pi / 2 + margin, q[j]))
            upper[j] = min(upper[j], max(middle + math.pi / 2 - margin, q[j]))
        return constraints.clip(lower), constraints.clip(upper)
