"""The array type that the packages share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Table = NDArray[Any]  # Records with named fields.


def floats(values: ArrayLike) -> Array:
    """Return a fresh, contiguous float64 array: the one layout that kernels are compiled for."""
    return np.array(values, dtype=np.float64, order="C")
