"""Whether the servos can hold the arm's weight, with whatever it carries."""

from collections.abc import Sequence

import numpy as np

from so106_core.arrays import Array, floats

# Of what a servo can give for good. The rest goes to the gears' friction when the joint must rise.
_HELD_SHARE = 0.8


def overload(names: Sequence[str], weight_nm: Array, max_effort: Sequence[float]) -> str:
    """Name the joint whose servo is too weak for its share of the weight [N·m], if there is one."""
    held_nm = _HELD_SHARE * floats(max_effort[: len(weight_nm)])
    worst = int((np.abs(weight_nm) - held_nm).argmax())
    if abs(weight_nm[worst]) <= held_nm[worst]:
        return ""
    return (
        f"{names[worst]} carries {abs(weight_nm[worst]):.2f} N·m here, and its servo is good for "
        f"{held_nm[worst]:.2f}: keep the tool nearer the base, or carry less"
    )
