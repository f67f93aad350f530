"""How the simulated arm differs from the model that the controller is given."""

from dataclasses import dataclass, fields, replace

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.robot import Figures, Servo
from so106_core.values import numbers_or_nan

PerJoint = float | tuple[float, ...]  # One value for all, or one for each joint.

_BOUNDS = {
    "mass": (0.05, 20.0),
    "payload_kg": (0.0, 10.0),
    "stiffness": (0.01, 10.0),
    "friction": (0.0, 100.0),
    "damping": (0.0, 20.0),
    "backlash": (0.0, 50.0),
    "calibration_error_rad": (-np.pi, np.pi),
    "extra_delay_s": (0.0, 1.0),
    "table_height_m": (-1.0, 0.2),
    "contact_friction": (0.01, 5.0),
    "overload_duty": (0.0, 1.0),
    "load_friction": (0.0, 3.0),
    "stiction": (0.0, 5.0),
    "m6_friction": (0.0, 1.0),
    "armature": (0.1, 20.0),
    "derivative": (0.0, 5.0),
    "top_speed": (0.1, 5.0),
    "start_force": (0.0, 100.0),
    "dead_zone": (0.0, 32.0),
}
PER_JOINT = (
    *("mass", "stiffness", "friction", "damping", "backlash", "calibration_error_rad"),
    *("load_friction", "stiction", "armature", "derivative", "top_speed"),
    *("start_force", "dead_zone"),
)


@dataclass(frozen=True)
class PlantSettings:
    """Factors on the figures, and errors. None of it shows in `servo/info`.

    A tuple holds one value for each arm joint (for `mass`, the link that it moves), and may hold
    one more for the gripper's servo.
    """

    mass: PerJoint = 1.0
    payload_kg: float = 0.0  # A point mass at `tcp`.
    stiffness: PerJoint = 1.0  # The torque that a servo gives for its duty.
    friction: PerJoint = 1.0  # All dry friction.
    damping: PerJoint = 1.0  # Viscous friction and back-EMF.
    backlash: PerJoint = 1.0
    calibration_error_rad: PerJoint = 0.0  # An arm joint's reading, less its true angle.
    extra_delay_s: float = 0.0  # Before a command acts.
    table_height_m: float = 0.0  # The base stays at z = 0.
    contact_friction: float = 0.6  # The coefficient between any two surfaces.
    overload_duty: float = 0.8  # The trip's threshold, which a real servo stores.
    load_friction: PerJoint = 1.0  # The part of it that grows with load, stiction included.
    stiction: PerJoint = 1.0
    m6_friction: float = 0.0  # The share of dry friction that follows BAM's m6 law instead.
    armature: PerJoint = 1.0
    derivative: PerJoint = 1.0  # The effect of the servo's D gain.
    top_speed: PerJoint = 1.0  # Of the servo's internal target.
    start_force: PerJoint = 0.0  # 0.1 % of duty, on top of the setting that the driver writes.
    dead_zone: PerJoint = 0.0  # Ticks, likewise.

    def __post_init__(self) -> None:
        for field in fields(self):
            value, (low, high) = getattr(self, field.name), _BOUNDS[field.name]
            per_joint, values = field.name in PER_JOINT, numbers_or_nan(value)
            if values.ndim > int(per_joint) or not ((values >= low) & (values <= high)).all():
                each = ", or one for each joint" if per_joint else ""
                raise Refusal(
                    f"the plant's {field.name} is {value!r:.80}: "
                    f"give a number from {low:.3g} to {high:.3g}{each}"
                )

    def reading_error(self, figures: Figures) -> Array:
        """The calibration error of each of `figures.names` [rad; 0 for the gripper]."""
        error = np.zeros(len(figures.names))
        error[: figures.dof] = self._spread("calibration_error_rad", figures.dof)[:-1]
        return error

    def apply(self, figures: Figures) -> Figures:
        """Return the arm as it really is."""
        dof = figures.dof

        def changed(servo: Servo, i: int) -> Servo:
            own, model = {name: self._spread(name, dof)[i] for name in PER_JOINT}, servo.model
            loaded = own["load_friction"] * own["friction"]
            model = replace(
                model.scaled(own["stiffness"]),
                friction=model.friction * own["friction"],
                load_friction=model.load_friction * loaded,
                stiction=model.stiction * loaded * own["stiction"],
                viscous=model.viscous * own["damping"],
                back_emf=model.back_emf * own["damping"],
                backlash=model.backlash * own["backlash"],
                armature=model.armature * own["armature"],
                max_speed=model.max_speed * own["top_speed"],
            )
            return replace(
                servo,
                model=model,
                d=round(servo.d * own["derivative"]),
                start_force=servo.start_force + round(own["start_force"]),
                dead_zone=servo.dead_zone + round(own["dead_zone"]),
            )

        links = [
            replace(joint.link, mass=joint.link.mass * factor, inertia=joint.link.inertia * factor)
            for joint, factor in zip(figures.joints, self._spread("mass", dof), strict=False)
        ]
        links[-1] = links[-1].with_point_mass(self.payload_kg, figures.tcp[:3, 3])
        joints = tuple(
            replace(joint, servo=changed(joint.servo, i), link=links[i])
            for i, joint in enumerate(figures.joints)
        )
        jaws = figures.jaws and replace(figures.jaws, servo=changed(figures.jaws.servo, dof))
        return replace(figures, joints=joints, jaws=jaws)

    def _spread(self, name: str, dof: int) -> list[float]:
        """A value for each arm joint, then the gripper's: the default, if it was left off."""
        values = floats(getattr(self, name))
        if values.shape not in ((), (dof,), (dof + 1,)):
            raise Refusal(f"the plant's {name} has {len(values)} values: give one for each joint")
        given = values if values.ndim else [values] * (dof + 1)
        return [float(value) for value in (*given, getattr(PlantSettings, name))][: dof + 1]
