"""Checks of the numbers and names that users give, in files and on the command line."""

import difflib
import math
from collections.abc import Iterable
from typing import Any

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal


def numbers_or_nan(value: Any) -> Array:
    """Read a number or numbers, quoted or not. Anything else gives NaN."""
    try:
        return floats(math.nan if isinstance(value, bool) else value)
    except (TypeError, ValueError, OverflowError):
        return floats(math.nan)


def read_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, unit: str = ""
) -> float:
    """Read one number, quoted or not, or refuse it."""
    number = numbers_or_nan(value)
    if number.shape != () or not low <= number <= high:
        span = f" from {low:.10g} to {high:.10g} {unit}".rstrip() if high < math.inf else ""
        raise Refusal(f"{name} is {value!r:.40}: give a number{span}")
    return float(number)


def read_count(name: str, value: Any, low: float, high: float) -> int:
    """Read a whole number. Some tools save 5 as 5.0 or "5"."""
    number = read_number(name, value, low, high)
    if not number.is_integer():
        raise Refusal(f"{name} is {value!r:.40}: give a whole number")
    return int(number)


def check_version(found: Any, known: int) -> None:
    """Refuse a file of another format version."""
    if numbers_or_nan(found).ravel().tolist() != [known]:
        cure = "for a newer file, update so106"
        raise Refusal(f"its version is {found!r:.40}, and only version {known} can be read: {cure}")


def unknown(what: str, name: object, known: Iterable[str]) -> Refusal:
    """The error for a wrong name: the nearest right one, or all of them."""
    names = list(known)
    near = difflib.get_close_matches(str(name)[:60].lower(), names, 1, 0.7)
    cure = f"did you mean {near[0]}?" if near else f"choose from {', '.join(names)}"
    return Refusal(f"unknown {what} {name!r:.60}: {cure}")
