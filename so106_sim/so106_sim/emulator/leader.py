"""A leader arm for the emulator: its servos, and a hand that moves it."""

import math

import numpy as np

from so106_core.arrays import Array
from so106_core.robot import Figures

SERVOS = "sts3215_7v4"

_PERIOD_S = 12.0
# Each joint's swing about the home pose [rad], and how many it makes in a period.
_SWINGS = {
    "shoulder_pan": (0.5, 2),
    "shoulder_lift": (-0.15, 3),
    "elbow_flex": (0.15, 1),
    "wrist_flex": (-0.2, 2),
    "wrist_yaw": (0.3, 1),
    "wrist_roll": (0.6, 3),
}


def wave(figures: Figures, time_s: float) -> Array:
    """Where the hand has the joints: a slow loop from the home pose, clear of the table."""
    phase = 2 * math.pi * time_s / _PERIOD_S
    swings = (_SWINGS.get(name, (0.0, 0)) for name in figures.arm_names)
    arm = figures.poses["home"] + [size * math.sin(count * phase) for size, count in swings]
    return np.append(arm, figures.upper[figures.dof :] * math.sin(phase) ** 2)
