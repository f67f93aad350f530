"""The settings of one experiment, and how users' values for them are read."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from so106_control.impedance import DEFAULT_STIFFNESS, MAX_STIFFNESS
from so106_control.settings import GAIN_RANGES, ControllerSettings
from so106_core.errors import Refusal
from so106_core.values import numbers_or_nan, read_count, read_number, unknown
from so106_description.figures import load_figures
from so106_description.robot_file import ROBOTS
from so106_lab.evaluation.tasks import TASKS
from so106_lab.stack import STEP_S
from so106_sim.backend import ACTUATORS
from so106_sim.settings import PlantSettings

INTERFACES = ("joint_position", "joint_velocity", "joint_torque", "tool_delta", "impedance")
PLANT = "plant."
DEFAULT = "default"

_CHOICES = {
    "task": tuple(TASKS),
    "interface": INTERFACES,
    "actuator": ACTUATORS,
    "timing": ("on_arrival", "stamped"),
}
_RANGES = {
    "stiffness": (0.0, MAX_STIFFNESS[0], "N/m"),
    "rotational_stiffness": (0.0, MAX_STIFFNESS[3], "N·m/rad"),
    "control_rate_hz": (25.0, 1 / STEP_S, "Hz"),
    "action_rate_hz": (1.0, 200.0, "Hz"),
    "chunk_length": (1.0, 1000.0, "steps"),
    "observation_delay_s": (0.0, 2.0, "s"),
    "inference_delay_s": (0.0, 2.0, "s"),
    "execution_delay_s": (0.0, 2.0, "s"),
    "table_error_m": (-0.02, 0.03, "m"),
    "hole_error_m": (0.0, 0.02, "m"),
    "duration_s": (0.1, 600.0, "s"),
}

Gain = float | tuple[float, ...] | None  # For all joints, for each, or the controller's default.


@dataclass(frozen=True)
class Condition:
    """One cell of a sweep. docs/evaluation.md says what each setting means."""

    task: str = "reach"
    interface: str = "joint_position"
    actuator: str = "servo"
    kp: Gain = None
    kd: Gain = None
    ki: Gain = None
    gravity_compensation: bool = True
    stiffness: float = DEFAULT_STIFFNESS[0]
    rotational_stiffness: float = DEFAULT_STIFFNESS[3]
    control_rate_hz: float = 1 / STEP_S
    action_rate_hz: float = 30.0
    chunk_length: int = 5
    timing: str = "on_arrival"
    observation_delay_s: float = 0.0
    inference_delay_s: float = 0.0
    execution_delay_s: float = 0.0
    table_error_m: float = 0.01
    hole_error_m: float = 0.003
    duration_s: float | None = None  # None: the task's own.
    plant: Mapping[str, Any] = field(default_factory=dict)  # Fields of `PlantSettings`.

    @staticmethod
    def of(values: Mapping[str, Any]) -> Condition:
        """Make one from values that `read_setting` has passed, or refuse their combination."""
        given = {name: value for name, value in values.items() if value != DEFAULT}
        plant = {n.removeprefix(PLANT): given.pop(n) for n in list(given) if n.startswith(PLANT)}
        condition = Condition(**given, plant=plant)
        if condition.interface == "impedance" and not condition.gravity_compensation:
            raise Refusal("the impedance interface needs gravity_compensation, or the arm falls")
        return condition

    @property
    def controller_changes(self) -> dict[str, Any]:
        """The arguments for `Controller.configure`."""
        gains = {name: gain for name in GAIN_RANGES if (gain := getattr(self, name)) is not None}
        mode = "impedance" if self.interface == "impedance" else "position"
        return {**gains, "mode": mode, "gravity_compensation": self.gravity_compensation}


SETTINGS = (
    *(one.name for one in fields(Condition) if one.name != "plant"),
    *(PLANT + one.name for one in fields(PlantSettings)),
)


def read_setting(name: str, value: Any) -> Any:
    """Return a setting's value as `Condition` holds it, or refuse it. Text is read too."""
    if name not in SETTINGS:
        raise unknown("setting", name, SETTINGS)
    single = name in _CHOICES or name in _RANGES or name == "gravity_compensation"
    if single and isinstance(value, list | tuple):
        raise Refusal(f"{name} has several values: sweep it, or set it to one")
    word = str(value).strip().lower() if isinstance(value, str | bool) else None
    if word == DEFAULT:
        return DEFAULT
    if name in _CHOICES:
        if word not in _CHOICES[name]:
            raise unknown(name, value, _CHOICES[name])
        return word
    if name == "gravity_compensation":
        if word not in ("true", "false", "on", "off", "yes", "no"):
            raise Refusal(f"{name} is {value!r:.40}: give true or false")
        return word in ("true", "on", "yes")
    if name == "chunk_length":
        return read_count(name, value, *_RANGES[name][:2])
    if name not in _RANGES:
        return _read_per_joint(name, value)
    number = read_number(name, value, *_RANGES[name])
    if name == "control_rate_hz":
        nearest = 1 / (STEP_S * round(1 / (number * STEP_S)))
        if not math.isclose(number, nearest, rel_tol=0.01):
            raise Refusal(f"{name} is {number:g}, but a period is whole ms: try {nearest:.4g}")
    return number


def _read_per_joint(name: str, value: Any) -> Any:
    numbers = numbers_or_nan(value)
    if numbers.ndim > 1 or math.isnan(numbers.sum()):
        raise Refusal(f"{name} is {value!r:.40}: give a number, or a list with one for each joint")
    read: Any = tuple(numbers.tolist()) if numbers.ndim else float(numbers)
    refusals = []
    for arm in (load_figures(robot=robot) for robot in ROBOTS):  # The episode checks its own count.
        try:
            if name in GAIN_RANGES:
                ControllerSettings.defaults(arm).changed(**{name: read})
            else:
                PlantSettings(**{name.removeprefix(PLANT): read}).apply(arm)
        except Refusal as refusal:
            refusals.append(refusal)
        else:
            return read
    raise refusals[0]
