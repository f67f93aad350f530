"""The lengths and angles that the closed form needs, taken from the arm's figures.

The arm's plane turns with the pan joint. Its coordinates are (ahead, down), so that a positive
turn of the three parallel joints is counter-clockwise. The wrist centre is where the yaw and roll
axes meet. With five joints it is the point of the roll axis that is nearest the end frame.
"""

import math

import numpy as np

from so106_core.arrays import Array
from so106_core.errors import So106Error
from so106_core.robot import Figures

JOINTS, FOLDS = 6, 8  # The most of each. The arm without wrist_yaw has five joints and four folds.

# Places in the packed array.
PAN_X, PAN_Y = 0, 1  # m: the pan axis
SIDE = 2  # m: the wrist centre, to the left of the arm's plane
SHOULDER = 3  # m: ahead, down
UPPER_ARM, FOREARM = 5, 6  # m
UPPER_ARM_ANGLE, BEND_AT_ZERO = 7, 8  # rad
WRIST = 9  # m: from the wrist flex axis to the wrist centre, ahead and down, at zero
CENTRE = 11  # m: the wrist centre in the end frame (3)
END_ROTATION = 14  # The end frame at zero (9, by rows)
SIGN, LOWER, UPPER = 23, 29, 35  # For each joint: its direction along _AXES, and its limits [rad]
TIP = 41  # m: the end frame from the wrist centre, left and up, at zero. Five joints only, as is
LEAST_BEND = 43  # rad: how near to straight the elbow may come.
_SIZE = LEAST_BEND + 1

_AXES = ((0, 0, -1), (0, 1, 0), (0, 1, 0), (0, 1, 0), (0, 0, -1), (1, 0, 0))


def pack_geometry(figures: Figures, end: Array) -> Array:
    """Pack the geometry for the end frame whose 4 × 4 pose at zero is `end`."""
    if figures.dof not in (JOINTS - 1, JOINTS):
        raise So106Error(f"the closed form needs 5 or 6 joints, and this arm has {figures.dof}")
    packed, axes = np.zeros(_SIZE), (*_AXES[: figures.dof - 1], _AXES[-1])
    for i, (joint, axis) in enumerate(zip(figures.joints, axes, strict=True)):
        if np.linalg.norm(np.cross(joint.axis, axis)) > 1e-12:
            raise So106Error(f"the closed form needs the axis of {joint.name} along {axis}")
        packed[SIGN + i] = np.sign(joint.axis @ axis)
        packed[LOWER + i], packed[UPPER + i] = joint.lower, joint.upper
    pan, lift, elbow, flex, *yaw, roll = (joint.point for joint in figures.joints)
    if yaw and abs(yaw[0][1] - roll[1]) > 1e-12:
        raise So106Error("the closed form needs the axes of wrist_yaw and wrist_roll to meet")
    centre = np.array([yaw[0][0] if yaw else end[0, 3], roll[1], roll[2]])
    packed[TIP : TIP + 2] = (end[:3, 3] - centre)[1:]

    def in_plane(vector: Array) -> tuple[float, float]:
        return vector[0], -vector[2]

    upper_arm, forearm = complex(*in_plane(elbow - lift)), complex(*in_plane(flex - elbow))
    packed[PAN_X], packed[PAN_Y], packed[SIDE] = pan[0], pan[1], centre[1] - pan[1]
    packed[SHOULDER : SHOULDER + 2] = lift[0] - pan[0], -lift[2]
    packed[UPPER_ARM], packed[FOREARM] = abs(upper_arm), abs(forearm)
    packed[UPPER_ARM_ANGLE] = math.atan2(upper_arm.imag, upper_arm.real)
    packed[BEND_AT_ZERO] = np.angle(forearm / upper_arm)
    packed[WRIST : WRIST + 2] = in_plane(centre - flex)
    packed[CENTRE : CENTRE + 3] = end[:3, :3].T @ (centre - end[:3, 3])
    packed[END_ROTATION : END_ROTATION + 9] = end[:3, :3].ravel()
    return packed
