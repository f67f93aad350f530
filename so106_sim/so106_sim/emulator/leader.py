"""A leader arm for the emulator: how its servos are fitted, and a hand that moves it."""

import math
from collections.abc import Mapping

import numpy as np

from so106_core.arrays import Array
from so106_core.robot import GRIPPER, TICK_RAD, TICKS_PER_TURN, Figures
from so106_sim.emulator.mounting import Mounting, centred, to_lerobot

KINDS = ("so106", "so101")
SERVOS = "sts3215_7v4"

_YAW, _ROLL = "wrist_yaw", "wrist_roll"
_MIDDLE = (TICKS_PER_TURN - 1) / 2
_PERIOD_S = 12.0
# Each joint's swing about the home pose [rad], and how many it makes in a period.
_SWINGS = {
    "shoulder_pan": (0.5, 2),
    "shoulder_lift": (-0.15, 3),
    "elbow_flex": (0.15, 1),
    "wrist_flex": (-0.2, 2),
    _YAW: (0.3, 1),
    _ROLL: (0.6, 3),
}


def mountings(figures: Figures, kind: str) -> dict[str, Mounting]:
    """The servos of a leader that LeRobot has calibrated.

    A stock SO-101's has no yaw, its zeros are at mid-range, and its roll axis is the other way.
    """
    own = centred(figures)
    if kind == "so106" or _YAW not in own:
        return own
    stock: dict[str, Mounting] = {}
    for name, low, high in zip(figures.names, figures.lower, figures.upper, strict=True):
        servo = len(stock) + 1
        if name == GRIPPER:
            stock[name] = Mounting(servo, own[name].zero_tick, limits=own[name].limits)
        elif name != _YAW:
            first = max(math.floor(_MIDDLE - min(-low, high) / TICK_RAD), 0)
            limits = first, TICKS_PER_TURN - 1 - first
            stock[name] = Mounting(servo, _MIDDLE, -1 if name == _ROLL else 1, limits=limits)
    return stock


def calibration(fitted: Mapping[str, Mounting]) -> dict[str, dict[str, int]]:
    """The leader's LeRobot file. LeRobot sets `drive_mode` on no joint of a leader."""
    return {name: {**entry, "drive_mode": 0} for name, entry in to_lerobot(fitted).items()}


def wave(figures: Figures, time_s: float) -> Array:
    """Where the hand has the joints: a slow loop from the home pose, clear of the table."""
    phase = 2 * math.pi * time_s / _PERIOD_S
    swings = (_SWINGS.get(name, (0.0, 0)) for name in figures.arm_names)
    arm = figures.poses["home"] + [size * math.sin(count * phase) for size, count in swings]
    return np.append(arm, figures.upper[figures.dof :] * math.sin(phase) ** 2)
