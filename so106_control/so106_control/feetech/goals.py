"""Turns commands into goal ticks that are safe to send, whatever the command says."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from so106_control.feetech import registers as reg
from so106_control.feetech.calibration import SEAM_MARGIN_TICKS, Calibration
from so106_control.feetech.dump import Dump
from so106_control.feetech.power import torque_limit
from so106_core.arrays import Array, floats
from so106_core.errors import So106Error
from so106_core.interface.backend import BUS_RATE_HZ, BackendInfo, ServoCommand, servo_info
from so106_core.interface.encoder import (
    MAX_DUTY,
    SERVO_DELAY_S,
    bounded_goal,
    max_goal_offset,
)
from so106_core.robot import TICK_RAD, Figures, Servo, ServoModel
from so106_description.figures import load_figures

# The write, the servo's own delay, and the half cycle that a standing goal is old on average.
_DELAY_S = 0.001 + SERVO_DELAY_S + 0.5 / BUS_RATE_HZ
# A grip may last for ever, so its current stays this far under the servo's over-current trip.
_GRIP_SHARE = 0.85
# N·m/A: the least of the published figures, for the 12 V servos and for the 7.4 V one.
_TORQUE_PER_AMP, _TORQUE_PER_AMP_7V4 = 1.0, 0.78


def _as_found(figures: Figures, calibration: Calibration, dumps: Sequence[Dump]) -> Figures:
    """The arm with its real servos on their real supply, and its gripper's real travel."""

    def real(index: int, servo: Servo) -> ServoModel:
        if figures.delay_s is not None and index < len(figures.joints):  # It has been measured.
            return servo.model
        found = dumps[index].model or servo.model
        model = servo.model if found.name == servo.model.name else found
        return model.at_volts(dumps[index].volts)

    models = [real(*entry) for entry in enumerate(figures.servos)]
    return calibration.applied_to(figures.with_servo_models(models))


class GoalMap:
    """The map between ticks and joints for servos as they were just found, and its bounds."""

    def __init__(self, figures: Figures, calibration: Calibration, dumps: Sequence[Dump]) -> None:
        joints = calibration.joints
        # Duty follows from ticks and P alone, so its bound takes no identified stiffness.
        nominal = _as_found(load_figures(figures.tool, figures.robot), calibration, dumps)
        figures = _as_found(figures, calibration, dumps)
        info = servo_info(figures, _DELAY_S)
        self.stiffness, self.damping = floats(info.stiffness), floats(info.damping)
        self._zero = floats([joint.zero for joint in joints])
        self._per_tick = floats([joint.direction * TICK_RAD for joint in joints]) / figures.gearing

        share = floats([torque_limit(dump) / 1000 / MAX_DUTY for dump in dumps])
        self._max_offset = max_goal_offset(nominal) * share
        max_effort = np.minimum(floats(info.max_effort), self._max_offset * self.stiffness)
        self._grip_offset = None
        if figures.jaws:
            amps = _GRIP_SHARE * dumps[-1][reg.PROTECTION_CURRENT] * reg.CURRENT_STEP_A
            per_amp = _TORQUE_PER_AMP_7V4 if dumps[-1].low_voltage else _TORQUE_PER_AMP
            max_grip_n = min(info.max_effort[-1], amps * per_amp * figures.gearing[-1])
            nominal_stiffness = nominal.servos[-1].stiffness * nominal.gearing[-1] ** 2
            stiffest = max(nominal_stiffness, self.stiffness[-1])
            self._grip_offset = min(max_grip_n / stiffest, self._max_offset[-1])
            max_effort[-1] = self._grip_offset * self.stiffness[-1]

        stored = floats([dump.limits for dump in dumps]).T
        low = np.maximum(stored[0], SEAM_MARGIN_TICKS)
        high = np.minimum(stored[1], reg.LAST_TICK - SEAM_MARGIN_TICKS)
        first = np.maximum(low, [joint.range_min for joint in joints])
        last = np.minimum(high, [joint.range_max for joint in joints])
        ends = np.sort([self.positions(first), self.positions(last)], axis=0)
        self._lower = np.maximum(ends[0], figures.lower)
        self._upper = np.minimum(ends[1], figures.upper)
        for i in np.flatnonzero((first >= last) | (self._lower >= self._upper)):
            raise So106Error(f"{joints[i].name} has no usable range: run `so106 calibrate`")
        self.info: BackendInfo = replace(
            info,
            lower=tuple(self._lower.tolist()),
            upper=tuple(self._upper.tolist()),
            max_effort=tuple(max_effort.tolist()),
        )

        # A joint that starts out of bounds may stay there, or come in. It is never pulled in.
        here = floats([dump.tick for dump in dumps])
        self._low_tick, self._high_tick = np.minimum(low, here), np.maximum(high, here)
        self._floor = np.minimum(self._lower, self.positions(here))
        self._ceiling = np.maximum(self._upper, self.positions(here))

    def positions(self, ticks: Array) -> Array:
        """Joint positions [rad; m for the gripper]."""
        return (ticks - self._zero) * self._per_tick

    def goals(self, command: ServoCommand, position: Array, velocity: Array) -> list[int]:
        """The goal ticks that realise a finite command, given the measured state."""
        reference = np.minimum(np.maximum(command.position, self._floor), self._ceiling)
        self._floor = np.minimum(self._lower, reference)
        self._ceiling = np.maximum(self._upper, reference)
        command = command._replace(position=reference)
        goal = bounded_goal(command, position, self.stiffness, self.damping, self._max_offset)
        if self._grip_offset is not None:
            # Back-EMF takes its share first, so moving jaws may lead by more than blocked ones.
            idle = position[-1] + self.damping[-1] * velocity[-1] / self.stiffness[-1]
            low = min(idle - self._grip_offset, position[-1])
            high = max(idle + self._grip_offset, position[-1])
            goal[-1] = min(max(goal[-1], low), high)
        ticks = np.rint(self._zero + goal / self._per_tick)
        ticks = np.minimum(np.maximum(ticks, self._low_tick), self._high_tick)
        return [int(tick) for tick in ticks.tolist()]
