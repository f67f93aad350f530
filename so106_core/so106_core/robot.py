"""A robot's figures: its links, joints, servos and tool.

Every vector is in `base_link` with all joints at zero, tool figures included, unless its
docstring names the flange frame. So at zero every link's frame is parallel to `base_link`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from so106_core.arrays import Array, floats

if TYPE_CHECKING:
    from so106_core.scene import Obstacle

DEFAULT_ROBOT = "so106"
BASE_FRAME = "base_link"
TOOL_FRAME = "tcp"
GRIPPER = "gripper"
GRAVITY_M_S2 = 9.81
TWIST_SIZE = 6  # Three linear values, then three angular; a wrench or a Jacobian's column too.
TICKS_PER_TURN = 4096
TICK_RAD = 2 * math.pi / TICKS_PER_TURN
DUTY_PER_P = 1 / 4000  # Of full duty, for each unit of the P register and each tick of error.
D_PERIOD_S = 0.02  # A servo's D term is the change in its error over this time, held for as long.

# The default limits of speed, acceleration and jerk. docs/streams.md says how they were chosen.
ARM_RATES = (2.0, 10.0, 400.0)  # rad/s, rad/s², rad/s³
GRIPPER_RATES = (0.1, 2.0, 80.0)  # m/s, m/s², m/s³


@dataclass(frozen=True)
class ServoModel:
    """One type of servo, seen at its output shaft."""

    name: str
    model_number: int
    volts: float  # The supply at which the torques and `no_load_speed` hold.
    back_emf: float  # N·m·s/rad; acts only with torque on
    viscous: float  # N·m·s/rad
    friction: float  # N·m, dry, with no load. The law is in friction.py.
    load_friction: float  # The share of the load that dry friction grows by,
    stiction: float  # and the further share at rest.
    stiction_speed: float  # rad/s: stiction fades by a factor of e at this speed
    armature: float  # kg·m²
    full_duty_torque: float  # N·m: kt·V/R, before the cap at stall_torque
    stall_torque: float  # N·m
    no_load_speed: float  # rad/s
    max_speed: float  # rad/s: how fast the firmware's internal target chases a goal
    backlash: float  # rad, the whole play
    start_force: int  # Registers 24 and 26, as a new servo has them.
    dead_zone: int
    stiction_shape: float = 1.0  # The Stribeck exponent: the higher, the more abruptly it fades.

    @property
    def stiffness_per_p(self) -> float:
        """N·m/rad for each unit of the P register."""
        return self.full_duty_torque * DUTY_PER_P / TICK_RAD

    def scaled(self, strength: float) -> ServoModel:
        """Return this servo with `strength` times the torque for each duty."""
        return replace(self, full_duty_torque=self.full_duty_torque * strength)

    def at_volts(self, volts: float) -> ServoModel:
        """Return this servo on another supply."""
        share = volts / self.volts
        stall, speed = self.stall_torque * share, self.no_load_speed * share
        return replace(self.scaled(share), volts=volts, stall_torque=stall, no_load_speed=speed)


@dataclass(frozen=True)
class Servo:
    """One servo on the bus, with the gains that we run it at (I is always 0)."""

    id: int
    model: ServoModel
    p: int
    d: int
    # With neither of these, a servo is a linear spring through zero.
    start_force: int = 0  # 0.1 % of duty, added to any output
    dead_zone: int = 0  # ticks

    @property
    def stiffness(self) -> float:
        """The position loop's spring [N·m/rad]."""
        return self.p * self.model.stiffness_per_p

    @property
    def lead_s(self) -> float:
        """The D term's torque is this × the stiffness × the rate of change of the error."""
        return self.d / self.p * D_PERIOD_S / 2


@dataclass(frozen=True, eq=False)
class Box:
    """An envelope whose edges follow the axes of its frame [m]."""

    centre: Array
    half_size: Array


@dataclass(frozen=True, eq=False)
class Link:
    """A rigid body."""

    name: str
    boxes: tuple[Box, ...]
    mass: float  # kg
    com: Array  # m
    inertia: Array  # kg·m², 3 × 3, about the centre of mass

    def with_point_mass(self, mass_kg: float, point: Array) -> Link:
        total, arm = self.mass + mass_kg, point - self.com
        spread = self.mass * mass_kg / total * (arm @ arm * np.eye(3) - np.outer(arm, arm))
        com = self.com + arm * mass_kg / total
        return replace(self, mass=total, com=com, inertia=self.inertia + spread)


@dataclass(frozen=True, eq=False)
class Joint:
    """A revolute joint, with the link that it moves."""

    name: str
    servo: Servo
    point: Array  # m, on the axis
    axis: Array  # unit vector
    lower: float  # rad
    upper: float  # rad
    link: Link
    integral_rate: float = 2.0  # 1/s: the controller's default ki over its kp


@dataclass(frozen=True, eq=False)
class Hinge:
    """A jaw that turns with its servo, about the flange's −y. All is in the flange frame."""

    point: Array  # m, on the axis
    closed: float  # rad: the turn from the place of `moving` to the closed jaw
    fixed: tuple[Box, ...]  # The rest of the finger that it closes on.
    moving: tuple[Box, ...]


@dataclass(frozen=True, eq=False)
class Jaws:
    """Two fingers that slide apart along the flange's x. Their mass is in the tool's link.

    With a `hinge`, the +x finger is fixed, and the opening is the arc that the other's pad travels.
    """

    servo: Servo
    stroke: float  # m, the full opening
    travel: float  # rad of the servo, closed to open
    finger: Box  # the +x finger when closed, in the flange frame
    force: tuple[float, float, float] = (6.0, 20.0, 35.0)  # N: the least, default and most squeeze
    hinge: Hinge | None = None

    def with_travel(self, travel: float) -> Jaws:
        """Return these jaws as calibrated. A hinged one that turns further also opens further."""
        stroke = self.stroke * travel / self.travel if self.hinge else self.stroke
        return replace(self, stroke=stroke, travel=travel)

    def boxes(self, side: int) -> tuple[Box, ...]:
        """The envelopes of the finger on the +x (1) or −x (−1) side, in its own frame."""
        if self.hinge:
            return (self.finger, *self.hinge.fixed) if side > 0 else self.hinge.moving
        return (Box(self.finger.centre * (side, 1, 1), self.finger.half_size),)

    def pose(self, side: int, opening: float) -> Array:
        """That finger's frame in the flange's (4 × 4), at an opening [m]."""
        pose = np.eye(4)
        if not self.hinge:
            pose[0, 3] = side * opening / 2
        elif side < 0:
            angle = self.hinge.closed + opening * self.travel / self.stroke
            c, s = math.cos(angle), math.sin(angle)
            pose[:3, :3] = (c, 0, -s), (0, 1, 0), (s, 0, c)
            pose[:3, 3] = self.hinge.point - pose[:3, :3] @ self.hinge.point
        return pose

    def grasp_x(self, width: float) -> float:
        """Where the middle of a grasped object lies along the flange's x, from the closed pads."""
        return -width / 2 if self.hinge else 0.0


@dataclass(frozen=True, eq=False)
class Figures:
    """The arm with one tool. Derive a changed arm with `dataclasses.replace`."""

    tool: str
    base: Link
    joints: tuple[Joint, ...]  # The last joint's link is the tool.
    flange: Array  # 4 × 4 pose
    tcp: Array  # 4 × 4 pose
    jaws: Jaws | None
    poses: dict[str, Array]  # Named joint vectors [rad]
    servo_models: dict[str, ServoModel]
    delay_s: float | None = None  # From a command until it acts, if it has been measured.
    robot: str = DEFAULT_ROBOT  # What `--robot` takes to give this arm: a name, or a file's path.
    excluded_pairs: tuple[set[str], ...] = ()  # Links, by name, that can never touch.
    close_pairs: tuple[set[str], ...] = ()  # Links that work nearer together than the margins.
    grazing_pairs: tuple[set[str], ...] = ()  # Links that pass through each other in MuJoCo.
    parts: tuple[Obstacle, ...] = ()  # Shapes in `tcp` that may touch the surface under them.

    @property
    def dof(self) -> int:
        """The number of revolute joints. It is also the gripper's index in `names`."""
        return len(self.joints)

    @property
    def arm_names(self) -> tuple[str, ...]:
        """The revolute joints, base to tool."""
        return tuple(joint.name for joint in self.joints)

    @property
    def names(self) -> tuple[str, ...]:
        """The revolute joints, then `gripper` if the tool has jaws."""
        return self.arm_names + ((GRIPPER,) if self.jaws else ())

    @property
    def servos(self) -> tuple[Servo, ...]:
        """One servo for each of `names`."""
        return tuple(joint.servo for joint in self.joints) + (
            (self.jaws.servo,) if self.jaws else ()
        )

    @property
    def lower(self) -> Array:
        """The lower limit of each of `names` [rad; m for the gripper]."""
        return floats([joint.lower for joint in self.joints] + ([0.0] if self.jaws else []))

    @property
    def upper(self) -> Array:
        """The upper limit of each of `names` [rad; m for the gripper]."""
        stroke = [self.jaws.stroke] if self.jaws else []
        return floats([joint.upper for joint in self.joints] + stroke)

    @property
    def gearing(self) -> Array:
        """Servo radians for each unit of each of `names` [1; rad/m for the gripper].

        To move a servo's figure to its joint, multiply a torque by this, and a stiffness, damping
        or inertia by its square.
        """
        jaws = [self.jaws.travel / self.jaws.stroke] if self.jaws else []
        return floats([1.0] * len(self.joints) + jaws)

    def opening(self, position: Array) -> float:
        """Return the gripper's opening [m] from a value for each of `names`; 0 if there is none."""
        return float(position[self.dof]) if len(position) > self.dof else 0.0

    def with_servo_models(self, models: Sequence[ServoModel]) -> Figures:
        """Return this arm with another model of servo for each of `names`, at the same gains."""
        servos = [replace(s, model=model) for s, model in zip(self.servos, models, strict=True)]
        joints = (replace(j, servo=servo) for j, servo in zip(self.joints, servos, strict=False))
        jaws = self.jaws and replace(self.jaws, servo=servos[-1])
        return replace(self, joints=tuple(joints), jaws=jaws)

    def with_links(self, links: Sequence[Link]) -> Figures:
        """Return this arm with its moving links replaced."""
        joints = (replace(j, link=link) for j, link in zip(self.joints, links, strict=True))
        return replace(self, joints=tuple(joints))

    def holding(self, obstacles: Iterable[Obstacle]) -> Figures:
        """Return this arm with those of the obstacles that are held as parts of its tool."""
        if not (held := tuple(obstacle for obstacle in obstacles if obstacle.held)):
            return self
        *joints, last = self.joints
        for thing in held:
            centre = (self.tcp @ thing.pose)[:3, 3]
            last = replace(last, link=last.link.with_point_mass(thing.mass or 0.0, centre))
        return replace(self, joints=(*joints, last), parts=self.parts + held)
