"""The model file that `so106 identify` writes: how one arm differs from the nominal figures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from so106_core.arrays import Array, floats
from so106_core.documents import read_document, write_atomically
from so106_core.errors import So106Error, argument
from so106_core.robot import DEFAULT_ROBOT, Figures, Joint, ServoModel
from so106_core.values import numbers_or_nan
from so106_description.figures import load_figures, read_tool

VERSION = 2

# Each figure's range, and the number of values that it has. Outside these, a model is a mistake.
JOINT_RANGES = {
    "stiffness": (2.0, 150.0, 1),
    "damping": (0.02, 10.0, 1),
    "friction": (0.0, 2.0, 1),
    "armature": (0.001, 0.5, 1),
    "link_mass": (0.0005, 3.0, 1),
    "link_com": (-1.0, 1.0, 3),
}
# Version 1 has none of these, nor `servo`. Its one friction was measured under the arm's own load,
# so it gets no more on top.
GEAR_RANGES = {
    "load_friction": (0.0, 0.9, 1),
    "stiction": (0.0, 0.9, 1),
    "stiction_speed": (0.01, 3.0, 1),
    "stiction_shape": (0.5, 12.0, 1),
}
RANGES = {"payload_kg": (0.0, 2.0, 1), "delay_s": (0.005, 0.1, 1)}
_HEADING = """\
# One arm, as `so106 identify` measured it. Use it with `so106 up --model FILE`.
# stiffness N·m/rad, damping N·m·s/rad, friction N·m, armature kg·m², link_mass kg.
# Friction grows by load_friction × the load, and by stiction × the load more under stiction_speed.
# link_com is in base_link with all joints at zero [m]. The payload is a point mass at tcp.
# `fit` says how well each figure is known, and is not read back.
"""


@dataclass(frozen=True, eq=False)
class JointModel:
    """One joint's servo, and the link that it moves."""

    stiffness: float  # N·m/rad
    damping: float  # N·m·s/rad: viscous friction and back-EMF together
    friction: float  # N·m
    armature: float  # kg·m²
    link_mass: float  # kg
    link_com: Array  # m
    load_friction: float = 0.0  # These four are as in `ServoModel`.
    stiction: float = 0.0
    stiction_speed: float = 1.0
    stiction_shape: float = 1.0
    servo: str = ""  # A key of `Figures.servo_models`. Empty: the one in the nominal figures.

    def apply(self, joint: Joint, models: Mapping[str, ServoModel]) -> Joint:
        servo, link = models.get(self.servo, joint.servo.model), joint.link
        strength = self.stiffness / (joint.servo.p * servo.stiffness_per_p)
        drag = self.damping / (servo.viscous + servo.back_emf)
        servo = replace(
            servo.scaled(strength),
            viscous=servo.viscous * drag,
            back_emf=servo.back_emf * drag,
            friction=self.friction,
            armature=self.armature,
            **{name: getattr(self, name) for name in GEAR_RANGES},
        )
        inertia = link.inertia * self.link_mass / link.mass
        link = replace(link, mass=self.link_mass, com=self.link_com, inertia=inertia)
        return replace(joint, servo=replace(joint.servo, model=servo), link=link)


@dataclass(frozen=True, eq=False)
class ArmModel:
    """The contents of a model file."""

    tool: str
    joints: dict[str, JointModel]  # One for each arm joint.
    payload_kg: float
    delay_s: float  # The mean time from sending a command until it acts.
    robot: str = DEFAULT_ROBOT  # As in `Figures`. The file does not hold it.

    def apply(self, figures: Figures) -> Figures:
        """Return the nominal `figures` with this model's in their place."""
        *joints, last = (self.joints[j.name].apply(j, figures.servo_models) for j in figures.joints)
        last = replace(last, link=last.link.with_point_mass(self.payload_kg, figures.tcp[:3, 3]))
        return replace(figures, joints=(*joints, last), delay_s=self.delay_s)


def _entries(entry: Any, keys: list[str], where: str, optional: tuple[str, ...] = ()) -> Any:
    if not isinstance(entry, dict):
        raise So106Error(f"{where} must hold {', '.join(keys)}")
    for key in entry:
        if key not in (*keys, *optional):
            raise So106Error(
                f"{where} has the unknown key {str(key)[:40]!r}: use {', '.join(keys)}"
            )
    for key in keys:
        if key not in entry:
            raise So106Error(f"{where} has no {key}")
    return entry


def _numbers(entry: Any, ranges: Mapping[str, tuple[float, float, int]], of: str) -> dict[str, Any]:
    found = {}
    for key, (low, high, count) in ranges.items():
        values = numbers_or_nan(entry[key])
        shape, what = ((), "a number") if count == 1 else ((count,), f"{count} numbers")
        if values.shape != shape or not ((values >= low) & (values <= high)).all():
            raise So106Error(
                f"{of}{key} is {entry[key]!r:.60}: give {what} from {low:g} to {high:g}"
            )
        found[key] = float(values) if count == 1 else values
    return found


def parse_model(document: Any, figures: Figures) -> ArmModel:
    """Check a model file's contents against the nominal arm, or raise `So106Error`."""
    if not isinstance(document, dict) or "joints" not in document:
        raise So106Error("this is not a model file: make one with `so106 identify`")
    if (version := str(document.get("version")).removesuffix(".0")) not in ("1", "2"):
        raise So106Error(
            f"its version is {document.get('version')!r:.40}, and this so106 reads 1 and 2"
        )
    _entries(document, ["version", "tool", "joints", *RANGES], "the file", ("fit",))
    if document["tool"] != figures.tool:
        raise So106Error(
            f"it was measured with the tool {document['tool']!r:.40}, not {figures.tool!r}: "
            "pass that tool, or identify the arm again"
        )
    if isinstance(given := document["joints"], dict) and {*given} ^ {*figures.arm_names} == {
        "wrist_yaw"
    }:
        cure = f"pass its {argument('robot')}, or identify this one"
        raise So106Error(f"by wrist_yaw, it was measured on the other kind of arm: {cure}")
    entries = _entries(document["joints"], list(figures.arm_names), "joints")
    joints, ranges = {}, JOINT_RANGES if version == "1" else JOINT_RANGES | GEAR_RANGES
    for joint in figures.joints:
        name = joint.name
        entry = _entries(entries[name], list(ranges), name, ("servo",))
        if (servo := str(entry.get("servo", joint.servo.model.name))) not in figures.servo_models:
            known = ", ".join(figures.servo_models)
            raise So106Error(f"{name}'s servo is {servo!r:.40}: choose from {known}")
        joints[name] = JointModel(**_numbers(entry, ranges, f"{name}'s "), servo=servo)
    return ArmModel(figures.tool, joints, **_numbers(document, RANGES, ""), robot=figures.robot)


def save_model(path: str | Path, model: ArmModel, fit: Mapping[str, Any] | None = None) -> None:
    """Write a model file, unless it would not read back. `fit` is kept for people to read."""

    def plain(owner: object, keys: Mapping[str, object]) -> dict[str, Any]:
        return {key: floats(getattr(owner, key)).round(6).tolist() for key in keys}

    joints = {
        name: ({"servo": joint.servo} if joint.servo else {})
        | plain(joint, JOINT_RANGES | GEAR_RANGES)
        for name, joint in model.joints.items()
    }
    document = {"version": VERSION, "tool": model.tool, **plain(model, RANGES), "joints": joints}
    parse_model(document, load_figures(model.tool, model.robot))
    document |= {"fit": dict(fit)} if fit else {}
    text = yaml.safe_dump(
        document, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100
    )
    write_atomically(path, _HEADING + text)


def load_model(figures: Figures, path: str | Path) -> Figures:
    """Return the nominal `figures` as a model file changes them."""
    document = read_document(path)
    try:
        return parse_model(document, figures).apply(figures)
    except So106Error as error:
        raise So106Error(f"{path}: {error}") from None


def figures_for(tool: str, model_path: str | Path = "", robot: str = DEFAULT_ROBOT) -> Figures:
    """Return the arm with this tool: as in the model file, or nominal if the path is empty."""
    added = read_tool(tool)
    figures = load_figures(added.base, robot)
    return added.fitted(load_model(figures, model_path) if model_path else figures)
