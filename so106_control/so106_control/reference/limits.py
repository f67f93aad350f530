"""The limits of a reference: a 5 × n array, with these rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array

LOWER, UPPER, VELOCITY, ACCELERATION, JERK = range(5)


def pack_limits(lower: ArrayLike, upper: ArrayLike, rates: Sequence[ArrayLike]) -> Array:
    """Pack position limits with the speed, acceleration and jerk: each one value, or a row."""
    limits = np.empty((5, np.size(lower)))
    limits[LOWER], limits[UPPER] = lower, upper
    limits[VELOCITY], limits[ACCELERATION], limits[JERK] = rates
    return limits
