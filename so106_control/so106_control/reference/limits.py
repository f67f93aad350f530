"""The limits of a reference: a 5 × n array, with these rows."""

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array

LOWER, UPPER, VELOCITY, ACCELERATION, JERK = range(5)

ARM_RATES = (2.0, 10.0, 100.0)  # rad/s, rad/s², rad/s³
GRIPPER_RATES = (0.06, 1.0, 20.0)  # m/s, m/s², m/s³


def pack_limits(
    lower: ArrayLike, upper: ArrayLike, rates: tuple[float, float, float], scale: float
) -> Array:
    """Pack position limits and rates. `scale` lowers the speed alone, so stops stay short."""
    limits = np.empty((5, np.size(lower)))
    limits[LOWER], limits[UPPER] = lower, upper
    limits[VELOCITY], limits[ACCELERATION], limits[JERK] = rates[0] * scale, rates[1], rates[2]
    return limits
