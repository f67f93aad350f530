"""Where the hand can get to, and turned which ways, by the closed form over many orientations."""

import math

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.clearance import Clearance, clearances
from so106_core.compiled import kernel
from so106_core.scene import Scene
from so106_ik import geometry as at
from so106_ik.closed_form import TABLE_SHAPE, is_answer
from so106_ik.either_arm import fill_table
from so106_ik.five_joints import GIVEN_UP
from so106_ik.geometry import FOLDS, JOINTS, pack_geometry
from so106_ik.kinematics import Kinematics

_MET_RAD = 0.002
_GOLDEN_TURN = math.pi * (3.0 - math.sqrt(5.0))


def pointing(directions: ArrayLike, rolls: ArrayLike) -> Array:
    """Return rotations (n × 3 × 3) whose z axes are unit `directions`, rolled about them [rad]."""
    z, roll = np.atleast_2d(floats(directions)), floats(rolls).reshape(-1, 1)
    level = np.cross(z, np.where(np.abs(z[:, 2:]) < 0.99, [0.0, 0.0, 1.0], [1.0, 0.0, 0.0]))
    level /= np.linalg.norm(level, axis=1, keepdims=True)
    x = np.cos(roll) * level + np.sin(roll) * np.cross(z, level)
    return floats(np.stack([x, np.cross(z, x), np.broadcast_to(z, x.shape)], axis=2))


def spread(count: int) -> Array:
    """Return rotations whose z axes cover the sphere evenly, at any roll."""
    index = np.arange(count)
    height = 1.0 - (2.0 * index + 1.0) / count
    radius, turn = np.sqrt(1.0 - height**2), _GOLDEN_TURN * index
    directions = np.c_[radius * np.cos(turn), radius * np.sin(turn), height]
    return pointing(directions, 2.0 * math.pi * math.sqrt(2.0) * index)


@kernel
def _yaw(geometry: Array, pose: Array, q: Array) -> float:
    """How far a pose's roll axis points out of the plane of the arm at q [rad]."""
    pan, left = geometry[at.SIGN] * q[0], 0.0
    for k in range(3):
        left += (math.sin(pan) * pose[0, k] + math.cos(pan) * pose[1, k]) * geometry[
            at.END_ROTATION + k
        ]
    return math.asin(min(abs(left), 1.0))


@kernel
def _fill_possible(
    arm: tuple[Array, Array, Array],
    avoids: bool,
    any_yaw: bool,
    points: Array,
    rotations: Array,
    out: Array,
) -> None:
    geometry, packed, near = arm
    pose, table = np.eye(4), np.empty(TABLE_SHAPE)
    for p in range(len(points)):
        for r in range(len(rotations)):
            for i in range(3):
                pose[i, 3] = points[p, i]
                for j in range(3):
                    pose[i, j] = rotations[r, i, j]
            fill_table(geometry, pose, near, table)
            for slot in range(FOLDS):
                q, found = table[slot], is_answer(table, slot)
                if found and len(near) < JOINTS:
                    found = q[GIVEN_UP] < _MET_RAD + any_yaw * _yaw(geometry, pose, q)
                if found and (not avoids or min(clearances(packed, q, 0.0, 1e-3)) >= 0.0):
                    out[p, r] = 1.0
                    break


class Workspace:
    """The poses that one frame can take. With `avoid`, only those clear of a scene and the arm."""

    def __init__(self, kinematics: Kinematics, avoid: Scene | None) -> None:
        figures = kinematics.figures
        g = pack_geometry(figures, kinematics.fk(zero := np.zeros(figures.dof)))
        self._avoids = avoid is not None
        self._arm = g, Clearance(figures, avoid.obstacles if avoid else ()).packed, zero
        self._centre = floats([g[at.PAN_X], g[at.PAN_Y], -g[at.SHOULDER + 1]])
        arm_m = abs(g[at.SHOULDER]) + g[at.UPPER_ARM] + g[at.FOREARM]
        arm_m += math.hypot(*g[at.WRIST : at.WRIST + 2])
        # No point further than this from the pan axis, at the shoulder's height, can be reached.
        self.bound_m = math.hypot(arm_m, g[at.SIDE]) + math.hypot(*g[at.CENTRE : at.CENTRE + 3])

    def possible(self, points: Array, rotations: Array, *, any_yaw: bool = False) -> Array:
        """Return, for each point (n × 3) [m] and each rotation, 1 if that is possible, or 0.

        With `any_yaw`, five joints need meet only a rotation's pitch and roll.
        """
        inside = np.linalg.norm(points - self._centre, axis=1) <= self.bound_m
        found = np.zeros((int(inside.sum()), len(rotations)))
        _fill_possible(self._arm, self._avoids, any_yaw, points[inside], rotations, found)
        possible = np.zeros((len(points), len(rotations)))
        possible[inside] = found
        return possible
