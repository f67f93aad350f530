"""The controller's parameters, checked as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from so106_control.reference.chunks import BLEND_S
from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.backend import BackendInfo
from so106_core.interface.view import MODES
from so106_core.robot import ARM_RATES, GRIPPER_RATES, Figures
from so106_core.values import read_number

GAIN_RANGES = {"kp": (0.1, 200.0), "kd": (0.0, 10.0), "ki": (0.0, 2000.0)}
# No Feetech servo can do more than these. Each joint is also held to what its own can do.
RATE_RANGES = {
    "max_velocity": (0.01, 8.0),
    "max_acceleration": (0.5, 100.0),
    "max_jerk": (5.0, 1e4),
}
CONTACT_LIMIT_N = 10.0  # The default, for servos that are strong enough to press with it.
_TOOL_M = 0.1
RANGES = {"speed_scale": (0.01, 1.0), "blend_s": (0.05, 2.0), "contact_limit_n": (1.0, 100.0)}


def default_contact_limit_n(figures: Figures, info: BackendInfo) -> float:
    """What the shoulder can press with at two thirds of its reach, or else `CONTACT_LIMIT_N`.

    Under half of this, the servos' friction could not be told from a contact.
    """
    points = [joint.point for joint in figures.joints[1:]]
    reach_m = np.linalg.norm(np.diff(points, axis=0)[:, ::2], axis=1).sum() + _TOOL_M
    return min(round(float(1.5 * info.max_effort[1] / reach_m), 1), CONTACT_LIMIT_N)


@dataclass(frozen=True)
class ControllerSettings:
    """Gains are for the arm joints, and count the actuator's own spring and damper in.

    A limit has one value for all of the arm's joints, or one for each, and then the gripper's.
    """

    kp: tuple[float, ...]  # N·m/rad
    kd: tuple[float, ...]  # N·m·s/rad
    ki: tuple[float, ...]  # N·m/(rad·s)
    mode: str = "position"
    speed_scale: float = 1.0
    gravity_compensation: bool = True
    max_velocity: tuple[float, ...] = ARM_RATES[:1]
    max_acceleration: tuple[float, ...] = ARM_RATES[1:2]
    max_jerk: tuple[float, ...] = ARM_RATES[2:]
    blend_s: float = BLEND_S
    contact_limit_n: float = CONTACT_LIMIT_N
    stop_on_contact: bool = False

    def rates(self) -> Array:
        """The limits asked for, 3 × (the arm's joints, then the gripper)."""
        rates = np.empty((3, len(self.kp) + 1))
        rates[:, -1] = GRIPPER_RATES
        for row, name in zip(rates, RATE_RANGES, strict=True):
            values = getattr(self, name)
            row[: max(len(values), len(self.kp))] = values
        return rates

    @staticmethod
    def defaults(figures: Figures) -> ControllerSettings:
        """Gains equal to the servos' own, so that no stiffness has to cross the slow bus."""
        servos = [joint.servo for joint in figures.joints]
        ki = np.round([joint.integral_rate * joint.servo.stiffness for joint in figures.joints])
        return ControllerSettings(
            kp=tuple(round(servo.stiffness, 6) for servo in servos),
            kd=tuple(servo.model.back_emf for servo in servos),
            ki=tuple(ki.tolist()),
        )

    def following(self, before: Figures, after: Figures) -> ControllerSettings:
        """Return these settings for other servos: each gain left at its default follows them."""
        old, new = ControllerSettings.defaults(before), ControllerSettings.defaults(after)
        untouched = [name for name in GAIN_RANGES if getattr(self, name) == getattr(old, name)]
        return replace(self, **{name: getattr(new, name) for name in untouched})

    def changed(self, **changes: Any) -> ControllerSettings:
        """Return the changed settings, or raise `Refusal`. A gain is one value, or one a joint."""
        known = [field.name for field in fields(self)]
        for name, value in changes.items():
            if name not in known:
                raise Refusal(f"unknown setting {name!r}: choose from {', '.join(known)}")
            if name in GAIN_RANGES:
                changes[name] = _each(name, value, GAIN_RANGES[name], len(self.kp))
                changes[name] *= len(self.kp) // len(changes[name])
            elif name in RATE_RANGES:
                changes[name] = _each(
                    name, value, RATE_RANGES[name], len(self.kp), len(self.kp) + 1
                )
            elif name in RANGES:
                changes[name] = read_number(name, value, *RANGES[name])
            elif name == "mode" and value not in MODES:
                raise Refusal(f"mode must be one of {', '.join(MODES)}, not {value!r}")
            elif isinstance(getattr(self, name), bool) and not isinstance(value, bool):
                raise Refusal(f"{name} must be true or false, not {value!r}")
        settings = replace(self, **changes)
        if settings.mode != "position" and not settings.gravity_compensation:
            raise Refusal(f"{settings.mode} mode needs gravity_compensation, or the arm would fall")
        return settings


def _each(name: str, value: Any, span: tuple[float, float], *counts: int) -> tuple[float, ...]:
    many = isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)
    values = list(value) if many else [value]
    if len(values) not in (1, *counts):
        raise Refusal(
            f"{name} takes one value or {' or '.join(map(str, counts))}, not {len(values)}"
        )
    return tuple(read_number(name, one, *span) for one in values)
