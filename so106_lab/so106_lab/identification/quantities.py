"""The figures that are reported, as functions of a model. The truth can be put through them too."""

from __future__ import annotations

import numpy as np

from so106_core.arrays import floats
from so106_core.robot import GRAVITY_M_S2, Figures
from so106_description.identified import ArmModel

UNITS = {
    "gravity/stiffness": "rad",
    "friction/stiffness": "rad",
    "damping/stiffness": "s",
    "armature/stiffness": "s²",
    "payload/stiffness": "kg·rad/(N·m)",
    "load friction": "of load",
    "stiction": "of load",
    "stiffness": "N·m/rad",
    "gravity": "N·m",
    "friction": "N·m",
    "damping": "N·m·s/rad",
    "armature": "kg·m²",
    "payload": "kg",
    "delay": "s",
}
Key = tuple[str, str]  # One of UNITS, and a joint's name or "".

_LIFTING = slice(1, -1)  # The pan's axis is upright, and the tool is balanced about the roll's.


def _gravity_terms(figures: Figures, model: ArmModel) -> list[float]:
    """Each joint's gravity term [N·m]: the torque of its link if that lay level.

    All that lies beyond the link is counted as hanging at the next joint. These terms are what
    gravity shows of the masses.
    """
    terms, beyond_kg, hangs_at = [], model.payload_kg, figures.tcp[:3, 3]
    for joint in figures.joints[::-1]:
        own = model.joints[joint.name]
        moment = own.link_mass * (own.link_com - joint.point) + beyond_kg * (hangs_at - joint.point)
        if joint is figures.joints[-1]:  # The roll does not move what lies along its own axis.
            carried = joint.axis * (joint.axis @ moment)
        else:
            moment += carried
            carried = joint.axis * (joint.axis @ moment)
        terms.append(GRAVITY_M_S2 * float(np.linalg.norm(moment - carried)))
        beyond_kg, hangs_at = beyond_kg + own.link_mass, joint.point
    return terms[::-1]


def quantities(figures: Figures, model: ArmModel) -> dict[Key, float]:
    """Every reported figure of a model. `figures` gives the geometry."""
    names = figures.arm_names
    gravity = dict(zip(names[_LIFTING], _gravity_terms(figures, model)[_LIFTING], strict=True))
    values: dict[Key, float] = {("delay", ""): model.delay_s, ("payload", ""): model.payload_kg}
    stiffness = floats([model.joints[name].stiffness for name in gravity])
    values["payload/stiffness", ""] = model.payload_kg / float(stiffness[0])
    for name, joint in model.joints.items():
        own = {"friction": joint.friction, "damping": joint.damping, "armature": joint.armature}
        own |= {"gravity": gravity[name]} if name in gravity else {}
        values["stiffness", name] = joint.stiffness
        if name in gravity:
            values["load friction", name] = joint.load_friction
            values["stiction", name] = joint.stiction
        for kind, value in own.items():
            values[kind, name], values[f"{kind}/stiffness", name] = value, value / joint.stiffness
    order = list(UNITS)
    return dict(sorted(values.items(), key=lambda item: order.index(item[0][0])))
