"""The arm and its scene as a MuJoCo model.

Bodies are named as the links, and hinges as the joints; `qpos` starts with their angles. Sites
`flange` and `tcp` are the two end frames. The geoms that collide are:

- `<link>_<i>`: the link's i-th envelope; `left_finger` and `right_finger` (all in group 3);
- `part_<i>`: the i-th of the figures' `parts`, on the tool's body;
- `table`, the plane z = 0;
- `obstacle_<i>`: the scene's i-th obstacle. A loose one sits on a free body of the same name.

Neighbouring links do not collide. There are no actuators.
"""

import xml.etree.ElementTree as ET
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.robot import GRAVITY_M_S2, GRIPPER, TOOL_FRAME, Box, Figures, Jaws, Link
from so106_core.scene import Obstacle, Scene
from so106_description.appearance import (
    COLOURS,
    Part,
    finger_envelope,
    finger_parts,
    finger_shapes,
    link_parts,
)
from so106_description.markup import add, document

TABLE = "table"
FINGERS = {"left_finger": -1, "right_finger": 1}  # The side of the flange's x that each is on.
OBSTACLE_RGBA = (0.72, 0.58, 0.42, 1.0)
_FINGER_MASS_SHARE = 0.08  # Of the tool's mass, for each finger that slides.
_EMPTY = Scene()


def build_mjcf(
    figures: Figures, scene: Scene = _EMPTY, *, opening: float | None = 0.0, visuals: bool = True
) -> str:
    """Return the model's XML.

    `opening` [m] fixes the fingers there, which leaves a plain arm of hinges. With None they
    slide: `qpos` goes on with half the opening twice, and the tendon `gripper` is the whole. A
    hinged jaw is `left_finger`, and `qpos` goes on with its angle from closed.
    Without `visuals` the model holds only what collides, and is a little faster.
    """
    root = ET.Element("mujoco", model="so106")
    add(root, "compiler", angle="radian", autolimits="true")
    add(root, "option", timestep=0.001, integrator="implicitfast", gravity=(0, 0, -GRAVITY_M_S2))
    defaults = add(root, "default")
    add(add(defaults, "default", class_="envelope"), "geom", type="box", group=3 if visuals else 0)
    add(add(defaults, "default", class_="visual"), "geom", contype=0, conaffinity=0, group=2)
    world = add(root, "worldbody")
    table = add(world, "geom", name=TABLE, type="plane", size=(0, 0, 0.05))
    if visuals:
        _add_studio(root, world, table)

    moving = moving_fingers(figures) if opening is None else {}
    tool = _add_arm(world, figures, visuals, len(moving) * _FINGER_MASS_SHARE)
    excluded = add(root, "contact")
    # MuJoCo spares neighbours by itself, but not when one of them is fixed to the world.
    add(excluded, "exclude", body1=figures.base.name, body2=figures.joints[0].link.name)
    for one, other in map(sorted, figures.grazing_pairs):
        add(excluded, "exclude", body1=one, body2=other)
    if figures.jaws and figures.jaws.hinge:
        _add_hinged(tool, figures, figures.jaws, opening, visuals)
    elif figures.jaws:
        _add_fingers(tool, figures, figures.jaws.stroke, opening, visuals)
    if len(moving) == 2:
        left, right = FINGERS
        add(excluded, "exclude", body1=left, body2=right)
        add(add(root, "equality"), "joint", joint1=left, joint2=right)
        tendon = add(add(root, "tendon"), "fixed", name=GRIPPER)
        for finger in FINGERS:
            add(tendon, "joint", joint=finger, coef=1)
    for index, obstacle in enumerate(scene.obstacles):
        if not obstacle.held:  # The caller adds those to the figures.
            _add_obstacle(world, obstacle_geom(index), obstacle)
    tcp = figures.tcp.copy()
    tcp[:3, 3] -= figures.joints[-1].point
    for index, part in enumerate(figures.parts):
        _add_obstacle(tool, f"part_{index}", replace(part.in_base(tcp), mass=None))
    return document(root)


def moving_fingers(figures: Figures) -> dict[str, float]:
    """Each finger that has a joint, with that joint's motion for a metre of opening."""
    if figures.jaws is None:
        return {}
    if figures.jaws.hinge:
        return {"left_finger": float(figures.gearing[-1])}
    return dict.fromkeys(FINGERS, 0.5)


def obstacle_geom(index: int) -> str:
    """The name of the geom of `scene.obstacles[index]`."""
    return f"obstacle_{index}"


def geom_size(obstacle: Obstacle) -> Array:
    """An obstacle's size as MuJoCo gives it: half edges; radius; or radius and half length [m]."""
    factor = {"box": (0.5, 0.5, 0.5), "sphere": (1.0,), "cylinder": (1.0, 0.5)}[obstacle.shape]
    return floats(obstacle.size) * factor


def geom_wxyz(obstacle: Obstacle) -> Array:
    """An obstacle's rotation as a quaternion, w first."""
    half = floats(obstacle.rotation) / 2
    angle = float(np.linalg.norm(half))
    return floats([np.cos(angle), *(half * np.sinc(angle / np.pi))])


def _add_arm(world: ET.Element, figures: Figures, visuals: bool, finger_share: float) -> ET.Element:
    """Add the base and the moving links, and return the tool's body."""

    def add_link(parent: ET.Element, link: Link, step: Array, origin: Array) -> ET.Element:
        body = add(parent, "body", name=link.name, pos=step)
        is_tool = link is figures.joints[-1].link
        _add_inertial(body, link, origin, 1 - finger_share if is_tool else 1.0)
        for index, box in enumerate(link.boxes):
            _add_envelope(body, f"{link.name}_{index}", box, origin)
        if visuals:
            _add_parts(body, link_parts(figures, link), origin)
        return body

    origin = np.zeros(3)
    body = add_link(world, figures.base, origin, origin)
    for joint in figures.joints:
        body = add_link(body, joint.link, joint.point - origin, joint.point)
        origin, servo = joint.point, joint.servo.model
        add(
            body,
            "joint",
            name=joint.name,
            axis=joint.axis,
            range=(joint.lower, joint.upper),
            armature=servo.armature,
            damping=servo.viscous,
            frictionloss=servo.friction,
        )
    for name, pose in (("flange", figures.flange), (TOOL_FRAME, figures.tcp)):
        add(body, "site", name=name, pos=pose[:3, 3] - origin, xyaxes=pose[:3, :2].T, group=4)
    return body


def _add_fingers(
    tool: ET.Element, figures: Figures, stroke: float, opening: float | None, visuals: bool
) -> None:
    last = figures.joints[-1]
    for name, side in FINGERS.items():
        outward = side * figures.flange[:3, 0]
        if opening is None:
            body, origin = add(tool, "body", name=name), last.point
            add(body, "joint", name=name, type="slide", axis=outward, range=(0, stroke / 2))
            # A share of the tool's own inertial, so that the closed tool is as in the figures.
            _add_inertial(body, last.link, origin, _FINGER_MASS_SHARE)
        else:
            body, origin = tool, last.point - outward * opening / 2
        _add_envelope(body, name, finger_envelope(figures, side), origin)
        if visuals:
            _add_parts(body, finger_parts(figures, side), origin)


def _add_hinged(
    tool: ET.Element, figures: Figures, jaws: Jaws, opening: float | None, visuals: bool
) -> None:
    last, origin = figures.joints[-1], np.zeros(3)
    for name, side in FINGERS.items():
        pose = figures.flange @ jaws.pose(side, opening or 0.0)
        rotation, place = pose[:3, :3], pose[:3, 3]
        body = add(tool, "body", name=name, pos=place - last.point, xyaxes=rotation[:, :2].T)
        if jaws.hinge and side < 0 and opening is None:
            add(
                body,
                "joint",
                name=name,
                pos=jaws.hinge.point,
                axis=(0, -1, 0),
                range=(0, jaws.travel),
            )
            com, inertia = (
                (last.link.com - place) @ rotation,
                rotation.T @ last.link.inertia @ rotation,
            )
            _add_inertial(
                body, replace(last.link, com=com, inertia=inertia), origin, _FINGER_MASS_SHARE
            )
        else:
            add(body, "inertial", pos=origin, mass=0, diaginertia=origin)
        for index, box in enumerate(jaws.boxes(side)):
            _add_envelope(body, f"{name}_{index}" if index else name, box, origin)
        if visuals:
            _add_parts(body, finger_shapes(figures, side), origin)


def _add_inertial(body: ET.Element, link: Link, origin: Array, share: float) -> None:
    inertia = share * link.inertia[(0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)]
    add(body, "inertial", pos=link.com - origin, mass=share * link.mass, fullinertia=inertia)


def _add_envelope(body: ET.Element, name: str, box: Box | Part, origin: Array) -> None:
    add(body, "geom", name=name, class_="envelope", pos=box.centre - origin, size=box.half_size)


def _add_parts(body: ET.Element, parts: Iterable[Part], origin: Array) -> None:
    for part in parts:
        shape: dict[str, str | Array] = {"type": "box", "size": part.half_size}
        if part.axis is not None:
            size = floats([part.radius, part.half_size[part.axis]])
            shape = {"type": "cylinder", "size": size, "zaxis": np.eye(3)[part.axis]}
        position = part.centre - origin
        add(body, "geom", class_="visual", pos=position, rgba=COLOURS[part.colour], **shape)


def _add_obstacle(world: ET.Element, name: str, obstacle: Obstacle) -> None:
    shape: dict[str, str | Array] = {"type": obstacle.shape, "size": geom_size(obstacle)}
    pose = {"pos": floats(obstacle.position), "quat": geom_wxyz(obstacle)}
    if obstacle.mass is None:
        add(world, "geom", name=name, rgba=OBSTACLE_RGBA, **shape, **pose)
    else:
        body = add(world, "body", name=name, **pose)
        add(body, "freejoint", name=name)
        add(body, "geom", name=name, mass=obstacle.mass, rgba=(0.13, 0.50, 0.85, 1), **shape)


def _add_studio(root: ET.Element, world: ET.Element, table: ET.Element) -> None:
    """Lights, a backdrop, a table top with 10 cm squares, and the first view."""
    add(root, "statistic", center=(0.18, 0, 0.14), extent=0.6)
    visual = add(root, "visual")
    add(visual, "global", azimuth=125, elevation=-20, offwidth=1920, offheight=1200)
    add(visual, "headlight", ambient=[0.42] * 3, diffuse=[0.35] * 3, specular=[0.05] * 3)
    add(visual, "map", shadowclip=1.2)
    assets = add(root, "asset")
    size = {"width": 64, "height": 64}
    add(assets, "texture", type="skybox", builtin="flat", rgb1=[0.9] * 3, rgb2=[0.9] * 3, **size)
    shades = {"rgb1": (0.62, 0.65, 0.68), "rgb2": (0.58, 0.61, 0.64)}
    add(assets, "texture", name=TABLE, type="2d", builtin="checker", **shades, **size)
    add(assets, "material", name=TABLE, texture=TABLE, texuniform="true", texrepeat=(10, 10))
    table.set("material", TABLE)
    sun = {"pos": (0.5, -0.35, 1.0), "dir": (-0.3, 0.35, -1.0), "diffuse": (0.45, 0.45, 0.45)}
    add(world, "light", directional="true", **sun)
