"""Checks that every input of joint values or timed points shares. Each raises `Refusal`."""

from collections.abc import Sequence

import numpy as np

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.commands import MAX_HORIZON_S, MAX_POINTS
from so106_core.robot import GRIPPER

# A position this little past a limit is clipped to it. Further out it is a mistake.
ARM_SLACK_RAD = 0.1
GRIPPER_SLACK_M = 0.01


def joint_indices(given: Sequence[str], known: Sequence[str]) -> list[int]:
    """Return the place in `known` of each given name."""
    if not given:
        raise Refusal(f"no joint names: name each value, from {', '.join(known)}")
    indices: list[int] = []
    for name in given:
        if name not in known:
            raise Refusal(f"unknown joint {name[:40]!r}: the joints are {', '.join(known)}")
        if known.index(name) in indices:
            raise Refusal(f"joint {name} is named twice")
        indices.append(known.index(name))
    if len(given) == 6 and set(known) - set(given) == {"wrist_yaw"}:
        raise Refusal("these are an SO-101's six joints: an SO-106 action needs wrist_yaw too")
    return indices


def check_values(values: Array, names: Sequence[str], what: str) -> None:
    """Refuse values (one row, or a row a point) of the wrong length, or that are not finite."""
    if values.shape[-1] != len(names):
        raise Refusal(f"{len(names)} joint names but {values.shape[-1]} {what} values")
    finite = np.isfinite(values)
    if not finite.all():
        place = np.argwhere(~finite)[0]
        point = f" in point {place[0]}" if values.ndim == 2 else ""
        raise Refusal(f"{what} of {names[place[-1]]} is {values[tuple(place)]}{point}")


def check_positions(positions: Array, names: Sequence[str], lower: Array, upper: Array) -> None:
    """Refuse positions well past a limit. `lower` and `upper` are in the order of `names`."""
    check_values(positions, names, "position")
    slack = np.array([GRIPPER_SLACK_M if name == GRIPPER else ARM_SLACK_RAD for name in names])
    outside = (positions < lower - slack) | (positions > upper + slack)
    if outside.any():
        place = np.argwhere(outside)[0]
        i, value = place[-1], positions[tuple(place)]
        if names[i] == GRIPPER:
            unit, hint = "m", ": send the opening in metres"
        else:
            unit, hint = "rad", ": is it in degrees? Send radians" if abs(value) > 3.5 else ""
        point = f" in point {place[0]}" if positions.ndim == 2 else ""
        raise Refusal(
            f"{names[i]} = {value:.6g}{point} is outside its limits, "
            f"{lower[i]:.4g} to {upper[i]:.4g} {unit}{hint}"
        )


def check_point_count(count: int) -> None:
    """Refuse an empty or an oversized chunk. Call this before decoding its points."""
    if count == 0:
        raise Refusal("the chunk has no points")
    if count > MAX_POINTS:
        raise Refusal(f"the chunk has {count} points: the limit is {MAX_POINTS}")


def check_times(times_s: Array) -> None:
    """Refuse `time_from_start` values that do not rise, or that reach too far."""
    check_point_count(len(times_s))
    if not np.isfinite(times_s).all() or times_s[0] < 0:
        raise Refusal("time_from_start must be finite and not negative")
    stalled = times_s[1:] - times_s[:-1] < 1e-6
    if stalled.any():
        raise Refusal(f"time_from_start must rise, and does not at point {stalled.argmax() + 1}")
    if times_s[-1] > MAX_HORIZON_S:
        raise Refusal(f"the chunk lasts {times_s[-1]:.6g} s: the limit is {MAX_HORIZON_S:g} s")
