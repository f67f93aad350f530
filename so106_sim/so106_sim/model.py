"""The description's MJCF, fitted with what a plant needs: motors, gear play and hard friction.

A joint with backlash gets a rotor: a hinge of its own that holds the motor, the armature and most
of the friction, tied to the joint by a tendon that is slack within the play. So `qpos` still
starts with the output shafts, where the encoders are.
"""

import xml.etree.ElementTree as ET
from collections.abc import Sequence
from dataclasses import replace

import mujoco

from so106_core.robot import GRIPPER, TOOL_FRAME, Figures, ServoModel
from so106_core.scene import Obstacle, Scene
from so106_description.markup import add, text
from so106_description.mjcf import FINGERS, TABLE, build_mjcf, moving_fingers
from so106_sim.gears import Shaft
from so106_sim.settings import PlantSettings

GEOM_TYPES = {
    "box": mujoco.mjtGeom.mjGEOM_BOX,
    "sphere": mujoco.mjtGeom.mjGEOM_SPHERE,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
}
# The share of a servo's no-load friction that is after the play, in the output's bearing. A guess.
_OUTPUT_SHARE = 0.1
_GEAR_KG_M2 = 0.0004
# MuJoCo's friction is soft, and by default a loaded joint creeps. This is as hard as it gets.
_HARD = (0.9999, 0.9999, 0.001)
_FIRM = (0.99, 0.999, 0.001)
# Surfaces give by about 0.3 mm. In MuJoCo, one that is hard from first touch hops as it slides.
_PADDED = (0.01, 0.99, 0.0005)


def build_model(
    figures: Figures, obstacles: Sequence[Obstacle], settings: PlantSettings, dt_s: float
) -> tuple[mujoco.MjModel, list[Shaft]]:
    """Compile the plant. Motor i gives the torque `ctrl[i]` [N·m] at servo i's output.

    Equality `hand_<i>`, off at first, holds `qpos[i]` at `eq_data[0]`. The body `tcp` is massless,
    for forces to be applied to.
    """
    xml = build_mjcf(figures, Scene(tuple(obstacles)), opening=None, visuals=False)
    root = ET.fromstring(xml)
    set_physics(root, dt_s)
    surface = {"solref": (max(0.005, 2 * dt_s), 1.0), "solimp": _PADDED}
    friction = settings.contact_friction, 0.003, 0.0001
    add(_section(root, "default"), "geom", friction=friction, **surface)
    _set(_named(root, "geom", TABLE), pos=(0, 0, settings.table_height_m))

    last = figures.joints[-1]
    tool = _named(root, "body", last.link.name)
    add(tool, "body", name=TOOL_FRAME, pos=figures.tcp[:3, 3] - last.point)

    shafts = [add_servo(root, joint.name, joint.servo.model, dt_s) for joint in figures.joints]
    if figures.jaws and figures.jaws.hinge:  # The squeeze always holds it to one side of its play.
        servo = replace(figures.jaws.servo.model, backlash=0.0)
        shafts += [add_servo(root, jaw, servo, dt_s) for jaw in moving_fingers(figures)]
    elif figures.jaws:
        servo, gearing = figures.jaws.servo.model, figures.gearing[-1]
        add(_section(root, "actuator"), "motor", tendon=GRIPPER, gear=gearing)
        for finger in FINGERS:  # Each moves half as far as the opening.
            shafts.append(Shaft(finger, servo, lever=gearing, gearing=2 * gearing))
            _set(
                _named(root, "joint", finger),
                armature=2 * servo.armature * gearing**2,
                damping=2 * servo.viscous * gearing**2,
                frictionloss=servo.friction * gearing,
            )
    for i, name in enumerate([*figures.arm_names, *moving_fingers(figures)]):
        add(_section(root, "equality"), "joint", name=f"hand_{i}", joint1=name, active="false")
    return mujoco.MjModel.from_xml_string(ET.tostring(root, encoding="unicode")), shafts


def set_physics(root: ET.Element, dt_s: float) -> None:
    """Set the step, and make friction, stops and couplings as hard as it allows."""
    option = _section(root, "option")
    _set(option, timestep=dt_s, cone="elliptic", impratio=100)
    # The mid phase's bounding boxes would go stale when an obstacle is changed in place.
    add(option, "flag", midphase="disable", island="disable")
    quick, defaults = (2 * dt_s, 1.0), _section(root, "default")
    stops = {"solreflimit": quick, "solimplimit": _FIRM}
    add(defaults, "joint", solreffriction=quick, solimpfriction=_HARD, **stops)
    add(defaults, "tendon", **stops)
    add(defaults, "equality", solref=quick, solimp=_FIRM)


def add_servo(root: ET.Element, joint: str, servo: ServoModel, dt_s: float) -> Shaft:
    """Drive a hinge by a motor, through this servo's gears."""
    # Back-EMF is integrated explicitly, which is unstable on a rotor that is lighter than this.
    armature = max(servo.armature, servo.back_emf * dt_s)

    def losses(share: float) -> dict[str, float]:
        return {"damping": share * servo.viscous, "frictionloss": share * servo.friction}

    output, driven = _named(root, "joint", joint), joint
    _set(output, armature=armature, **losses(1.0))
    if servo.backlash > 0:
        # The output gear's own inertia keeps even a bare horn from being too light to simulate.
        driven, gear = f"{joint}_rotor", min(_GEAR_KG_M2, armature / 2)
        armature -= gear
        _set(output, armature=gear, **losses(_OUTPUT_SHARE))
        body = add(_section(root, "worldbody"), "body", name=driven)
        add(body, "inertial", pos=(0, 0, 0), mass=1, diaginertia=[armature] * 3)
        add(body, "joint", name=driven, **losses(1 - _OUTPUT_SHARE))
        half = servo.backlash / 2
        play = add(_section(root, "tendon"), "fixed", range=(-half, half))
        add(play, "joint", joint=joint, coef=1)
        add(play, "joint", joint=driven, coef=-1)
    add(_section(root, "actuator"), "motor", joint=driven)
    return Shaft(driven, replace(servo, armature=armature))


def _section(root: ET.Element, tag: str) -> ET.Element:
    found = root.find(tag)
    return add(root, tag) if found is None else found


def _named(root: ET.Element, tag: str, name: str) -> ET.Element:
    return next(element for element in root.iter(tag) if element.get("name") == name)


def _set(element: ET.Element, **attributes: str | float | tuple[float, ...]) -> None:
    element.attrib.update({key: text(value) for key, value in attributes.items()})
