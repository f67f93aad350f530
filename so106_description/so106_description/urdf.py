"""The arm as a URDF, for robot_state_publisher, rviz and other ROS tools.

The links `flange` and `tcp` are the two end frames. The joint `gripper` is the full opening [m];
each finger mimics half of it, or a hinged jaw its angle.
"""

import warnings
import xml.etree.ElementTree as ET
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from so106_core.arrays import Array, floats
from so106_core.interface.backend import servo_info
from so106_core.robot import ARM_RATES, GRIPPER, GRIPPER_RATES, TOOL_FRAME, Box, Figures, Jaws, Link
from so106_core.scene import Obstacle
from so106_description.appearance import (
    COLOURS,
    Part,
    finger_envelope,
    finger_parts,
    finger_shapes,
    link_parts,
)
from so106_description.markup import add, document
from so106_description.mjcf import FINGERS

_CYLINDER_RPY = ((0, np.pi / 2, 0), (np.pi / 2, 0, 0), (0, 0, 0))  # Turns z onto x, y or z.


def build_urdf(figures: Figures, max_velocity: ArrayLike | None = None) -> str:
    """Return the robot's XML. It needs no mesh or other file.

    Its speeds are those that the controller allows, by default or with that parameter.
    """
    speeds = floats([ARM_RATES[0]] * figures.dof + [GRIPPER_RATES[0]])[: len(figures.names)]
    if max_velocity is not None:
        speeds[: max(np.size(max_velocity), figures.dof)] = max_velocity
    speeds = np.minimum(speeds, servo_info(figures, 0.0).max_velocity)
    robot = ET.Element("robot", name="so106")
    for name, rgba in COLOURS.items():
        add(add(robot, "material", name=name), "color", rgba=rgba)

    parent, origin = figures.base, np.zeros(3)
    # The base gets no inertial: KDL, and so robot_state_publisher, warns of one on the root.
    _add_link(robot, parent.name, link_parts(figures, parent), parent.boxes, origin)
    for joint, speed in zip(figures.joints, speeds, strict=False):
        link, servo = joint.link, joint.servo.model
        element = _add_link(robot, link.name, link_parts(figures, link), link.boxes, joint.point)
        _add_inertial(element, link, joint.point)
        element = _add_joint(robot, joint.name, "revolute", parent.name, link.name)
        add(element, "origin", xyz=joint.point - origin)
        add(element, "axis", xyz=joint.axis)
        rating = {"effort": servo.stall_torque, "velocity": speed}
        add(element, "limit", lower=joint.lower, upper=joint.upper, **rating)
        add(element, "dynamics", damping=servo.viscous, friction=servo.friction)
        parent, origin = link, joint.point

    for name, pose in (("flange", figures.flange), (TOOL_FRAME, figures.tcp)):
        element = add(robot, "link", name=name)
        for part in figures.parts if name == TOOL_FRAME else ():
            add(_add_shape(add(element, "visual"), part), "material", name="finger")
            _add_shape(add(element, "collision"), part)
        element = _add_joint(robot, f"{name}_joint", "fixed", parent.name, name)
        rpy = _rpy(Rotation.from_matrix(pose[:3, :3]))
        add(element, "origin", xyz=pose[:3, 3] - origin, rpy=rpy)
    if figures.jaws:
        _add_jaws(robot, figures, figures.jaws, speeds[-1])
    return document(robot)


def _add_jaws(robot: ET.Element, figures: Figures, jaws: Jaws, speed: float) -> None:
    last, gearing, servo = figures.joints[-1], figures.gearing[-1], jaws.servo.model

    def add_slide(name: str, child: str, side: int, share: float) -> ET.Element:
        element = _add_joint(robot, name, "prismatic", last.link.name, child)
        add(element, "axis", xyz=side * figures.flange[:3, 0])
        effort, velocity = servo.stall_torque * gearing, share * speed
        add(element, "limit", lower=0, upper=share * jaws.stroke, effort=effort, velocity=velocity)
        return element

    add(robot, "link", name="gripper_opening")
    add_slide(GRIPPER, "gripper_opening", 1, 1.0)
    if jaws.hinge:
        _add_hinged(robot, figures, jaws, jaws.hinge.point, speed)
        return
    for name, side in FINGERS.items():
        envelope = finger_envelope(figures, side)
        _add_link(robot, name, finger_parts(figures, side), [envelope], last.point)
        add(add_slide(f"{name}_joint", name, side, 0.5), "mimic", joint=GRIPPER, multiplier=0.5)


def _add_hinged(
    robot: ET.Element, figures: Figures, jaws: Jaws, hinge: Array, speed: float
) -> None:
    gearing, torque = figures.gearing[-1], jaws.servo.model.stall_torque
    for name, side in FINGERS.items():
        _add_link(robot, name, finger_shapes(figures, side), jaws.boxes(side), hinge)
        element = _add_joint(
            robot, f"{name}_joint", "revolute" if side < 0 else "fixed", "flange", name
        )
        add(
            element,
            "origin",
            xyz=hinge,
            rpy=_rpy(Rotation.from_matrix(jaws.pose(side, 0.0)[:3, :3])),
        )
        if side < 0:
            add(element, "axis", xyz=(0, -1, 0))
            add(
                element,
                "limit",
                lower=0,
                upper=jaws.travel,
                effort=torque,
                velocity=speed * gearing,
            )
            add(element, "mimic", joint=GRIPPER, multiplier=gearing)


def _rpy(rotation: Rotation) -> Array:
    with warnings.catch_warnings():  # At a right angle of pitch there are many answers, all right.
        warnings.simplefilter("ignore")
        return floats(rotation.as_euler("xyz"))


def _add_joint(robot: ET.Element, name: str, kind: str, parent: str, child: str) -> ET.Element:
    element = add(robot, "joint", name=name, type=kind)
    add(element, "parent", link=parent)
    add(element, "child", link=child)
    return element


def _add_link(
    robot: ET.Element, name: str, parts: Iterable[Part], boxes: Iterable[Box | Part], origin: Array
) -> ET.Element:
    element = add(robot, "link", name=name)
    for part in parts:
        visual = add(element, "visual")
        if part.axis is None:
            _add_box(visual, part, origin)
        else:
            add(visual, "origin", xyz=part.centre - origin, rpy=_CYLINDER_RPY[part.axis])
            length = 2 * part.half_size[part.axis]
            add(add(visual, "geometry"), "cylinder", radius=part.radius, length=length)
        add(visual, "material", name=part.colour)
    for box in boxes:
        _add_box(add(element, "collision"), box, origin)
    return element


def _add_box(element: ET.Element, box: Box | Part, origin: Array) -> None:
    add(element, "origin", xyz=box.centre - origin)
    add(add(element, "geometry"), "box", size=2 * box.half_size)


def _add_shape(element: ET.Element, shape: Obstacle) -> ET.Element:
    add(element, "origin", xyz=shape.position, rpy=_rpy(Rotation.from_rotvec(shape.rotation)))
    if shape.shape == "box":
        add(add(element, "geometry"), "box", size=shape.size)
    else:
        sizes = dict(zip(("radius", "length"), shape.size, strict=False))
        add(add(element, "geometry"), shape.shape, **sizes)
    return element


def _add_inertial(element: ET.Element, link: Link, origin: Array) -> None:
    inertial = add(element, "inertial")
    add(inertial, "origin", xyz=link.com - origin)
    add(inertial, "mass", value=link.mass)
    entries = {f"i{'xyz'[i]}{'xyz'[j]}": link.inertia[i, j] for i in range(3) for j in range(i, 3)}
    add(inertial, "inertia", **entries)
