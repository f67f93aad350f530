"""Compiles, or loads, every kernel of the controller before its loop starts."""

import numpy as np

from so106_control.controller import Controller
from so106_control.reference.guard import CollisionGuard
from so106_control.reference.limits import pack_limits
from so106_control.reference.sliding import project, steer, wanted_velocity
from so106_core.interface.backend import ServoState, servo_info
from so106_core.interface.commands import Chunk, JointTarget
from so106_core.robot import ARM_RATES, Figures

_MODES_AT = {20: "impedance", 35: "position", 50: "freedrive", 65: "position"}


def warm_up(figures: Figures) -> None:
    """Take a scratch controller through each mode and kind of command."""
    controller, names = Controller(figures), figures.names
    rest, empty = np.zeros(len(names)), np.empty(0)
    ramp = np.linspace(0.0, 0.01, 5)
    controller.set_backend(servo_info(figures, 0.01), 0.0)
    for step in range(80):
        now_s = step / 1000
        controller.offer_state(ServoState(now_s, 0, rest, rest, rest), now_s)
        controller.tick(now_s)
        if step == 0:
            controller.chunk(Chunk(now_s, names, 10 * ramp, ramp[:, None] + rest), now_s)
        elif 8 <= step < 16:
            controller.target_joint(JointTarget(now_s, names, rest + now_s, empty, empty), now_s)
        elif step in _MODES_AT:
            controller.configure(now_s, mode=_MODES_AT[step])
    guard, state = CollisionGuard(figures), np.zeros((3, figures.dof))
    limits = pack_limits(figures.lower[: figures.dof], figures.upper[: figures.dof], ARM_RATES)
    velocity = wanted_velocity(state, state, limits[:2], limits)
    project(guard.rows(velocity), velocity)
    steer(state, velocity, limits, 0.001, np.empty((2, *state.shape)))
    controller.report.external_wrench()
    controller.report.tool_pose()
    controller.report.status()
