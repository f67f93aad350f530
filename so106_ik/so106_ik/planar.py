"""The two-link planar arm: the step of the closed form that places the shoulder and the elbow."""

import math

from so106_core.compiled import kernel

# How far out of reach [m], or past a limit [rad], rounding may leave an answer that is exact.
ROUNDING = 2e-9


@kernel(inline="always")
def shortfall(first: float, second: float, x: float, y: float) -> float:
    """Return the distance by which the tip of two links falls short of (x, y)."""
    distance = math.sqrt(x * x + y * y)
    return max(distance - (first + second), abs(first - second) - distance, 0.0)


@kernel
def triangle(first: float, second: float, x: float, y: float) -> tuple[float, float, float]:
    """Solve the triangle of two links whose tip is at (x, y), or as near to it as they get.

    Returns the tip's bearing, the angle between it and the first link, and the bend at the elbow
    (0 to π) [rad].
    """
    longest, shortest = first + second, abs(first - second)
    reach = min(max(math.sqrt(x * x + y * y), shortest), longest)
    # Half-angle forms keep their digits at a stretched or folded elbow, where acos loses them.
    spare = math.sqrt((longest - reach) * (longest + reach))
    spread = math.sqrt((reach - shortest) * (reach + shortest))
    inner = math.atan2(spare * spread, reach * reach + first * first - second * second)
    return math.atan2(y, x), inner, 2.0 * math.atan2(spare, spread)


def two_link(first: float, second: float, x: float, y: float) -> list[tuple[float, float]]:
    """Return each (shoulder, elbow) pair [rad] that puts the tip of two links at (x, y)."""
    given = float(first), float(second), float(x), float(y)
    if shortfall(*given) > ROUNDING:
        return []
    bearing, inner, bend = triangle(*given)
    answers = [(bearing - inner, bend), (bearing + inner, -bend)]
    return answers if 0.0 < bend < math.pi else answers[:1]
