"""Friction that follows the load: each step, MuJoCo's `frictionloss` is set from the last one's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import NDArray

from so106_core.arrays import Array, floats
from so106_core.compiled import kernel
from so106_core.friction import dry_friction, pack_friction
from so106_core.robot import ServoModel

# Rhoban's BAM fitted its m6 law to the 7.4 V STS3215. It is here as a law that is not our own.
M6_FIGURES = {
    "dry": 0.0533,
    "motor": 0.0449,
    "load": 0.2436,
    "dry_at_rest": 0.0,
    "motor_at_rest": 0.0001,
    "load_at_rest": 0.1423,
    "motor_squared": 0.0076,
    "load_squared": 0.0034,
    "speed": 0.371,
    "sharpness": 9.93,
}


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
        self.m6_figures = floats(list(M6_FIGURES.values()))
        self._data = data
        self._arguments = (
            *(dofs, np.column_stack([levers, gearing, inertia, bearing]), laws, m6, self.m6_figures),
            *(data.qvel, data.qacc, data.qfrc_actuator, data.qfrc_passive, model.dof_frictionloss),
        )

    def update(self) -> None:
        """Call this straight after each `mj_step`."""
        _update(*self._arguments, self._data.efc_force, self._data.ne)


@kernel
def _m6_friction(figures: Array, motor: float, load: float, speed: float) -> float:
    dry, by_motor, by_load, dry_at_rest, motor_at_rest, load_at_rest = figures[:6]
    at_rest = dry_at_rest + abs(load_at_rest * load + motor_at_rest * motor)
    if motor * load > 0.0:
        at_rest += figures[7] * load**2 if abs(motor) > abs(load) else figures[6] * motor**2
    resting = math.exp(-((abs(speed) / figures[8]) ** figures[9]))
    return float(dry + abs(by_load * load + by_motor * motor) + resting * at_rest)


@kernel
def _update(
    dofs: NDArray[np.int64],
    shafts: Array,
    laws: Array,
    m6: float,
    m6_figures: Array,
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
        for i in range(len(dofs)):
            if dofs[i] == dof:
                lever, speed, inertia = shafts[i, 0], qvel[dof] * shafts[i, 1], shafts[i, 2]
                load = (driving[dof] + viscous[dof] + friction - inertia * qacc[dof]) / lever
                load -= shafts[i, 3] * min(max(speed / 0.01, -1.0), 1.0)  # That is the servo's own.
                most = (1.0 - m6) * dry_friction(laws[i], load, speed)
                if m6 > 0.0:
                    most += m6 * _m6_friction(m6_figures, driving[dof] / lever, load, speed)
                frictionloss[dof] = most * lever
