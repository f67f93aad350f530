"""Dry friction in a servo's gears. The sim, the controller and identification share this law.

    friction = dry + |load| × (load_friction + stiction × exp(−|speed / stiction_speed| ^ shape))

The load is the torque that the gears pass to the output shaft. A joint at rest stays there for as
long as its motor's torque is within this of the load.
"""

import math
from collections.abc import Sequence

from so106_core.arrays import Array, floats
from so106_core.compiled import kernel
from so106_core.robot import ServoModel


def pack_friction(models: Sequence[ServoModel]) -> Array:
    """One row for each servo, for `dry_friction`."""
    names = "friction", "load_friction", "stiction", "stiction_speed", "stiction_shape"
    return floats([[getattr(model, name) for name in names] for model in models])


@kernel
def dry_friction(gears: Array, load_nm: float, speed_rad_s: float) -> float:
    """The most torque that friction opposes motion with [N·m]. `gears` is one packed row."""
    dry, load_friction, stiction, stiction_speed, shape = gears
    at_rest = math.exp(-((abs(speed_rad_s) / stiction_speed) ** shape))
    return float(dry + abs(load_nm) * (load_friction + stiction * at_rest))
