"""How readily joint speed turns into tool speed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_ik.poses import numbers


class Manipulability(NamedTuple):
    """The ellipsoid of tool velocities that joint velocities of length 1 rad/s give."""

    singular_values: Array  # Its half-axes, longest first, in the Jacobian's units.
    axes: Array  # Their directions, one a column.
    roundness: float  # Shortest over longest: 1 is a sphere, and 0 a singularity.
    volume: float  # Their product, which is Yoshikawa's measure.


def manipulability(jacobian: ArrayLike) -> Manipulability:
    """Measure a Jacobian, or some of its rows: `jacobian[:3]` is position alone [m/rad]."""
    matrix = numbers(jacobian, "the Jacobian")
    if matrix.ndim != 2 or matrix.size == 0 or not np.isfinite(matrix).all():
        raise Refusal("the Jacobian must be a matrix of finite numbers")
    axes, values, _ = np.linalg.svd(matrix, full_matrices=False)
    roundness = float(values[-1] / values[0]) if values[0] > 0.0 else 0.0
    return Manipulability(values, axes, roundness, float(values.prod()))
