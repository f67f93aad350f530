"""Checked reading of the entries of a robot file. Each error names the key."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.values import numbers_or_nan, unknown

LENGTH_M = (-1.5, 1.5, "m")


def table(entry: Any, keys: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Any]:
    """Return an entry that has all of `keys`, and no others but `optional` ones."""
    if not isinstance(entry, dict):
        raise Refusal(f"it is {entry!r:.40}: give the keys {', '.join(keys)}")
    for key in entry:
        if key not in keys and key not in optional:
            raise unknown("key", key, (*keys, *optional))
    for key in keys:
        if key not in entry:
            raise Refusal(f"the key {key} is missing")
    return entry


def numbers(entry: Any, key: str, count: int, low: float, high: float, unit: str) -> Array:
    """Read a list of numbers."""
    values = numbers_or_nan(entry[key])
    if values.shape != (count,) or not ((values >= low) & (values <= high)).all():
        span = f"from {low:.4g} to {high:.4g} {unit}".rstrip()
        raise Refusal(f"{key} is {entry[key]!r:.60}: give {count} numbers {span}")
    return values


def boxes(entry: Any, key: str, *, single: bool = False) -> Array:
    """Read boxes as n × 2 × 3: each one's low corner, then its high one [m]."""
    corners = numbers_or_nan([entry[key]] if single else entry[key])
    if corners.shape == (0,):
        return np.empty((0, 2, 3))
    shaped = corners.shape[1:] == (2, 3) and len(corners) <= 8
    if not (
        shaped and (abs(corners) <= LENGTH_M[1]).all() and (np.diff(corners, axis=1) > 0).all()
    ):
        what = "a box" if single else "up to 8 boxes, each"
        raise Refusal(f"{key} is {entry[key]!r:.60}: give {what} as [low corner, high corner] in m")
    return corners
