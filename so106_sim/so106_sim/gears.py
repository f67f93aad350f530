"""Friction that follows the load: each step, MuJoCo's `frictionloss` is set from the last one's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from so106_core.arrays import Array, floats
from so106_core.compiled import LEAF, kernel
from so106_core.friction import dry_friction, pack_friction
from so106_core.robot import ServoModel

# Rhoban's BAM fitted its m6 law to the 7.4 V STS3215. It is here as a law that is not our own.
_M6_SLIDING = 0.0533, 0.0449, 0.2436  # Dry [N·m], then the shares of the motor's torque and load.
_M6_AT_REST = 0.0, 0.0001, 0.1423  # The same three, added at rest,
_M6_SQUARED = 0.0076, 0.0034  # with these of the motor's torque squared and the load squared.
_M6_SPEED_RAD_S, _M6_SHARPNESS = 0.371, 9.93
_DOF, _LEVER, _GEARING, _INERTIA, _BEARING, _M6, _LAW = range(7)  # Its law ends a shaft's row.


class Shaft(NamedTuple):
    """A joint of the MuJoCo model that a servo's motor turns."""

    joint: str
    servo: ServoModel
    lever: float = 1.0  # The joint's force for each N·m of the servo's.
    gearing: float = 1.0  # The servo's radians for each unit of the joint's motion.


class Gears:
    """`m6` is the share of each shaft's friction that follows BAM's law, 0 to 1."""

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, shafts: Sequence[Shaft], m6: float = 0.0
    ) -> None:
        dofs = np.array([model.joint(shaft.joint).dofadr[0] for shaft in shafts], np.int64)
        levers, gearing = floats([(shaft.lever, shaft.gearing) for shaft in shafts]).T
        inertia = floats([shaft.servo.armature for shaft in shafts]) * gearing * levers
        laws = pack_friction([shaft.servo for shaft in shafts])
        bearing = laws[:, 0] - model.dof_frictionloss[dofs] / levers  # It is on the output's dof.
        laws[:, 0] -= bearing
        table = np.column_stack([dofs, levers, gearing, inertia, bearing, [m6] * len(dofs), laws])
        forces = data.qfrc_actuator, data.qfrc_passive, model.dof_frictionloss
        self._data, self._arguments = data, (table, data.qvel, data.qacc, *forces)

    def update(self) -> None:
        """Call this straight after each `mj_step`."""
        _update(*self._arguments, self._data.efc_force, self._data.ne)


@kernel
def _m6_friction(motor: float, load: float, speed: float) -> float:
    (dry, by_motor, by_load), (dry_at_rest, motor_at_rest, load_at_rest) = _M6_SLIDING, _M6_AT_REST
    at_rest = dry_at_rest + abs(load_at_rest * load + motor_at_rest * motor)
    if motor * load > 0.0:
        at_rest += _M6_SQUARED[1] * load**2 if abs(motor) > abs(load) else _M6_SQUARED[0] * motor**2
    resting = math.exp(-((abs(speed) / _M6_SPEED_RAD_S) ** _M6_SHARPNESS))
    return float(dry + abs(by_load * load + by_motor * motor) + resting * at_rest)


@kernel(**LEAF)
def _update(
    shafts: Array,
    qvel: Array,
    qacc: Array,
    driving: Array,
    viscous: Array,
    frictionloss: Array,
    constraint_forces: Array,
    row: int,
) -> None:
    """After the equalities, MuJoCo has one constraint row for each dof that has friction."""
    for dof in range(len(frictionloss)):
        friction = 0.0
        if frictionloss[dof] > 0.0:
            friction, row = constraint_forces[row], row + 1
        for i in range(len(shafts)):
            if shafts[i, _DOF] == dof:
                lever, inertia, m6 = shafts[i, _LEVER], shafts[i, _INERTIA], shafts[i, _M6]
                speed = qvel[dof] * shafts[i, _GEARING]
                load = (driving[dof] + viscous[dof] + friction - inertia * qacc[dof]) / lever
                load -= shafts[i, _BEARING] * min(max(speed / 0.01, -1.0), 1.0)  # The servo's own.
                most = (1.0 - m6) * dry_friction(shafts[i, _LAW:], load, speed)
                if m6 > 0.0:
                    most += m6 * _m6_friction(driving[dof] / lever, load, speed)
                frictionloss[dof] = most * lever
