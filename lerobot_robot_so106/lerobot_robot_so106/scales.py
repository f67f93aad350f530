"""LeRobot's units, which are defined on servo ticks, for joints that are known in rad and m."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from so106_control.feetech.calibration import JointCalibration, shortest
from so106_control.feetech.calibration_file import is_lerobot_file, load_calibration
from so106_core.arrays import Array, floats
from so106_core.robot import GRIPPER, TICK_RAD, Figures

_DEGREES_PER_TICK = 360 / 4095  # LeRobot divides by the last tick, not by the ticks in a turn.


@dataclass(frozen=True)
class Scale:
    """value = gain × (position − centre) + middle, clamped to within `reach` of the middle."""

    gain: float = 1.0
    centre: float = 0.0
    middle: float = 0.0
    reach: float = np.inf

    def value(self, position: Array) -> Array:
        return np.clip(self.gain * (position - self.centre), -self.reach, self.reach) + self.middle

    def position(self, value: Array) -> Array:
        return np.clip(value - self.middle, -self.reach, self.reach) / self.gain + self.centre


@dataclass(frozen=True)
class _Sweep:
    """A joint's swept range, as LeRobot sees it."""

    ticks_per_unit: float  # Signed, for each rad or m.
    centre: float  # The joint's position at the middle of the range.
    span: float  # ticks
    flipped: bool  # drive_mode

    def scale(self, name: str, use_degrees: bool) -> Scale:
        if use_degrees and name != GRIPPER:  # Never flipped, and never clamped.
            return Scale(self.ticks_per_unit * _DEGREES_PER_TICK, self.centre)
        middle, reach = (50.0, 50.0) if name == GRIPPER else (0.0, 100.0)
        gain = 2 * reach * self.ticks_per_unit / self.span
        return Scale(-gain if self.flipped else gain, self.centre, middle, reach)


def load_scales(
    figures: Figures, use_degrees: bool, in_force: Path | None, trained_with: Path | None
) -> dict[str, Scale]:
    """Return each joint's scale.

    Args:
        in_force: The calibration that the arm runs with, which ties ticks to positions.
        trained_with: LeRobot's calibration of the same arm, whose ranges define the units.

    Either file stands in for the other. With neither, the ranges are the model's limits.
    """
    in_force, trained_with = in_force or trained_with, trained_with or in_force
    if in_force is None or trained_with is None:
        rates = figures.gearing / TICK_RAD
        limits = floats([figures.lower, figures.upper, rates]).T.tolist()
        sweeps = [_Sweep(rate, (a + b) / 2, (b - a) * rate, False) for a, b, rate in limits]
    else:
        mounted = load_calibration(in_force, figures, trusted=True)
        swept = load_calibration(trained_with, figures, trusted=True).joints
        figures, arm = mounted.applied_to(figures), slice(figures.dof)
        sweeps = [_sweep(*pair, figures) for pair in zip(mounted.joints, swept, strict=True)]
        if not is_lerobot_file(trained_with):  # LeRobot's own sweep would have flipped no joint.
            sweeps[arm] = [replace(sweep, flipped=False) for sweep in sweeps[arm]]
    pairs = zip(figures.names, sweeps, strict=True)
    return {name: sweep.scale(name, use_degrees) for name, sweep in pairs}


def _sweep(mounted: JointCalibration, swept: JointCalibration, figures: Figures) -> _Sweep:
    rate = mounted.direction / TICK_RAD
    if mounted.name == GRIPPER:
        rate = mounted.direction * (mounted.range_max - mounted.range_min) / figures.upper[-1]
    # A servo reports its true tick minus its homing offset, and the two files' offsets may differ.
    middle = (swept.range_min + swept.range_max) / 2 + swept.homing_offset - mounted.homing_offset
    own_middle = (mounted.range_min + mounted.range_max) / 2
    centre = (own_middle + shortest(middle - own_middle) - mounted.zero) / rate
    return _Sweep(rate, centre, swept.range_max - swept.range_min, swept.direction < 0)
