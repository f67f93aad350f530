"""The closest that the arm gets to a pose with no answer: bounded Levenberg-Marquardt."""

import numpy as np

from so106_core.arrays import Array
from so106_core.chain import pose_and_jacobian
from so106_core.compiled import kernel
from so106_core.robot import TWIST_SIZE
from so106_ik.folds import on_folds
from so106_ik.geometry import JOINTS, LOWER, UPPER
from so106_ik.poses import METRES_PER_RAD, difference


@kernel
def _lever(q: Array) -> float:
    """What a radian of orientation counts for [m]. With five joints the position comes first."""
    return METRES_PER_RAD if len(q) == JOINTS else 3e-4


@kernel
def _damped_step(
    jacobian: Array, error: Array, damping: float, q: Array, g: Array, out: Array
) -> None:
    """Fill `out` with q after one step. A joint that presses on its limit takes no part."""
    dof = len(q)
    system = np.zeros((dof, dof + 1))
    for row in range(TWIST_SIZE):
        weight = 1.0 if row < 3 else _lever(q) ** 2
        for i in range(dof):
            system[i, -1] += weight * jacobian[row, i] * error[row]
            for j in range(dof):
                system[i, j] += weight * jacobian[row, i] * jacobian[row, j]
    for i in range(dof):
        pressed = q[i] >= g[UPPER + i] if system[i, -1] > 0.0 else q[i] <= g[LOWER + i]
        system[i, i] += 1e12 if pressed else damping
    for i in range(dof):  # Gauss-Jordan: the matrix is positive definite, so needs no pivoting.
        for row in range(dof):
            factor = system[row, i] / system[i, i] if row != i else 0.0
            for j in range(i, dof + 1):
                system[row, j] -= factor * system[i, j]
    for i in range(dof):
        out[i] = min(max(q[i] + system[i, -1] / system[i, i], g[LOWER + i]), g[UPPER + i])


@kernel
def descend(
    chain: Array, geometry: Array, target: Array, folds: int, steps: int, q: Array
) -> float:
    """Move q, in place, toward `target` without leaving `folds`. Return the weighted gap² [m²].

    The gap is infinite if q is not on those folds to begin with.
    """
    pose, error, jacobian = np.empty((4, 4)), np.empty(TWIST_SIZE), np.empty((TWIST_SIZE, len(q)))
    trial, trial_error, trial_jacobian = q.copy(), error.copy(), jacobian.copy()
    least, damping = np.inf, 1e-2
    for _ in range(steps):
        pose_and_jacobian(chain, trial, pose, trial_jacobian)
        distance, angle = difference(pose, target, trial_error)
        cost = distance**2 + (_lever(q) * angle) ** 2
        if cost < least and on_folds(geometry, trial, folds, 1e-6):
            settled = least - cost < 1e-10 * cost or cost < 1e-26
            least, damping = cost, max(damping / 3.0, 1e-14)
            error, trial_error = trial_error, error
            jacobian, trial_jacobian = trial_jacobian, jacobian
            for i in range(len(q)):
                q[i] = trial[i]
            if settled:
                break
        elif least == np.inf or damping > 1e9:
            break
        else:
            damping *= 4.0
        _damped_step(jacobian, error, damping, q, geometry, trial)
    return least
