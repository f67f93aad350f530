"""The controller's parameters, checked as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from so106_core.errors import Refusal
from so106_core.interface.view import MODES
from so106_core.robot import Figures
from so106_core.values import read_number

MIN_SPEED_SCALE = 0.01
GAIN_RANGES = {"kp": (0.1, 200.0), "kd": (0.0, 10.0), "ki": (0.0, 2000.0)}


@dataclass(frozen=True)
class ControllerSettings:
    """Gains are for the arm joints, and count the actuator's own spring and damper in."""

    kp: tuple[float, ...]  # N·m/rad
    kd: tuple[float, ...]  # N·m·s/rad
    ki: tuple[float, ...]  # N·m/(rad·s)
    mode: str = "position"
    speed_scale: float = 1.0
    gravity_compensation: bool = True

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
                changes[name] = _gain(name, value, len(self.kp))
            elif name == "speed_scale":
                changes[name] = read_number(name, value, MIN_SPEED_SCALE, 1.0)
            elif name == "mode" and value not in MODES:
                raise Refusal(f"mode must be one of {', '.join(MODES)}, not {value!r}")
            elif name == "gravity_compensation" and not isinstance(value, bool):
                raise Refusal(f"gravity_compensation must be true or false, not {value!r}")
        settings = replace(self, **changes)
        if settings.mode != "position" and not settings.gravity_compensation:
            raise Refusal(f"{settings.mode} mode needs gravity_compensation, or the arm would fall")
        return settings


def _gain(name: str, value: Any, dof: int) -> tuple[float, ...]:
    many = isinstance(value, Sequence | np.ndarray) and not isinstance(value, str)
    values = list(value) if many else [value]
    if len(values) not in (1, dof):
        raise Refusal(f"{name} takes one value or {dof}, not {len(values)}")
    gains = tuple(read_number(name, one, *GAIN_RANGES[name]) for one in values)
    return gains * (dof // len(gains))
