"""How the simulated arm differs from the model that the controller is given."""

from dataclasses import dataclass, fields, replace

import numpy as np

from so106_description.arrays import Array, floats
from so106_description.errors import Refusal
from so106_description.figures import Figures, Servo
from so106_description.identified import with_point_mass
from so106_description.values import numbers_or_nan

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
}
PER_JOINT = ("mass", "stiffness", "friction", "damping", "backlash", "calibration_error_rad")


@dataclass(frozen=True)
class PlantSettings:
    """Factors on the figures, and errors. None of it shows in `servo/info`.

    A tuple holds one value for each arm joint (for `mass`, the link that it moves), and may hold a
    seventh for the gripper's servo.
    """

    mass: PerJoint = 1.0
    payload_kg: float = 0.0  # A point mass at `tcp`.
    stiffness: PerJoint = 1.0  # The torque that a servo gives for its duty.
    friction: PerJoint = 1.0  # Dry.
    damping: PerJoint = 1.0  # Viscous friction and back-EMF.
    backlash: PerJoint = 1.0
    calibration_error_rad: PerJoint = 0.0  # An arm joint's reading, less its true angle.
    extra_delay_s: float = 0.0  # Before a command acts.
    table_height_m: float = 0.0  # The base stays at z = 0.
    contact_friction: float = 0.6  # The coefficient between any two surfaces.
    overload_duty: float = 0.8  # The trip's threshold, which a real servo stores.

    def __post_init__(self) -> None:
        for field in fields(self):
            value, (low, high) = getattr(self, field.name), _BOUNDS[field.name]
            per_joint = field.name in PER_JOINT
            values = numbers_or_nan(value)
            shapes = ((), (6,), (7,)) if per_joint else ((),)
            if values.shape not in shapes or not ((values >= low) & (values <= high)).all():
                each = ", or one for each joint" if per_joint else ""
                raise Refusal(
                    f"the plant's {field.name} is {value!r:.80}: "
                    f"give a number from {low:.3g} to {high:.3g}{each}"
                )

    def reading_error(self, figures: Figures) -> Array:
        """The calibration error of each of `figures.names` [rad; 0 for the gripper]."""
        error = np.zeros(len(figures.names))
        error[:6] = _spread(self.calibration_error_rad)[:6]
        return error

    def apply(self, figures: Figures) -> Figures:
        """Return the arm as it really is."""

        def changed(servo: Servo, i: int) -> Servo:
            model, strength = servo.model, _spread(self.stiffness)[i]
            model = replace(
                model,
                stiffness_per_p=model.stiffness_per_p * strength,
                full_duty_torque=model.full_duty_torque * strength,
                friction=model.friction * _spread(self.friction)[i],
                viscous=model.viscous * _spread(self.damping)[i],
                back_emf=model.back_emf * _spread(self.damping)[i],
                backlash=model.backlash * _spread(self.backlash)[i],
            )
            return replace(servo, model=model)

        links = [
            replace(joint.link, mass=joint.link.mass * factor, inertia=joint.link.inertia * factor)
            for joint, factor in zip(figures.joints, _spread(self.mass), strict=False)
        ]
        links[-1] = with_point_mass(links[-1], self.payload_kg, figures.tcp[:3, 3])
        joints = tuple(
            replace(joint, servo=changed(joint.servo, i), link=links[i])
            for i, joint in enumerate(figures.joints)
        )
        jaws = figures.jaws and replace(figures.jaws, servo=changed(figures.jaws.servo, 6))
        return replace(figures, joints=joints, jaws=jaws)


def _spread(value: PerJoint) -> list[float]:
    """Seven values. Where six are given, the gripper's factor is 1."""
    values = floats(value).ravel().tolist()
    return [float(v) for v in (values * 7 if len(values) == 1 else [*values, 1.0][:7])]
