"""Joint values in radians, degrees, or the maker's −100..100.

`norm` stretches −100..100 over each joint's limits, so 0 is the middle of the range, which is not
0 rad on every joint. The gripper's opening is in metres under `rad` and `deg`; under `norm`, −100
is closed and 100 is open. Nothing is clipped: a value past a limit stays past it.
"""

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.robot import Figures

UNITS = ("rad", "deg", "norm")


def to_radians(values: ArrayLike, unit: str, figures: Figures) -> Array:
    """Convert from `unit` to rad (m for the gripper). The last axis follows `figures.names`.

    The gripper's value may be left off.
    """
    given = floats(values)
    scale, zero = _scale_and_zero(given, unit, figures)
    return given * scale + zero


def from_radians(values: ArrayLike, unit: str, figures: Figures) -> Array:
    """The inverse of `to_radians`."""
    given = floats(values)
    scale, zero = _scale_and_zero(given, unit, figures)
    return (given - zero) / scale


def _scale_and_zero(values: Array, unit: str, figures: Figures) -> tuple[Array, Array]:
    if unit not in UNITS:
        raise Refusal(f"unknown unit {unit!r}: choose one of {', '.join(UNITS)}")
    count = values.shape[-1] if values.ndim else 1
    if count not in (figures.dof, len(figures.names)):
        raise Refusal(f"got {count} joint values: give one for each of {', '.join(figures.names)}")
    if unit == "norm":
        lower, upper = figures.lower[:count], figures.upper[:count]
        return (upper - lower) / 200, (upper + lower) / 2
    scale = np.ones(count)
    if unit == "deg":
        scale[: figures.dof] = np.pi / 180
    return scale, np.zeros(count)
