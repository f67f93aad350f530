"""`Gamepad`: one more hand on teleoperation's handle. It knows no ROS and no clock.

Axes and buttons are in the order of ROS's `game_controller_node`, which is SDL's. Left and up are
positive, and a trigger goes from 0 to −1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.interface.commands import Owner, check_stamp
from so106_core.interface.view import ControllerView
from so106_core.robot import GRIPPER, TWIST_SIZE
from so106_ik import Kinematics
from so106_ik.poses import advance, difference
from so106_teleop.core import Teleop

AXES, BUTTONS = 6, 15
LEFT_X, LEFT_Y, RIGHT_X, RIGHT_Y, OPEN, CLOSE = range(AXES)
STOP, HOLD, UP, DOWN, LEFT, RIGHT = 1, 9, 11, 12, 13, 14

WHO = "the gamepad"
SPEED_M_S, TURN_RAD_S, JAWS_M_S = 0.1, 0.5, 0.06
SILENT_AFTER_S = 0.3

_DEAD_ZONE = 0.1
_LEAD_M, _LEAD_RAD, _JAWS_LEAD_M = 0.025, 0.15, 0.012  # The furthest that a target leads the arm.


class Gamepad:
    """Holds the handle while the left shoulder button is down, and moves it as the sticks say.

    Give it each message with `take`, and call `update` before the core's.
    """

    def __init__(self, core: Teleop, complain: Callable[[str, float], object]) -> None:
        self._complain = complain
        self._core, self._kinematics = core, Kinematics(figures=core.figures)
        self._twist, self._jaws_m_s = np.zeros(TWIST_SIZE), 0.0
        self._pressed = self._stopping = False
        self._heard_s = self._updated_s = -math.inf
        self._target: Array | None = None
        self._opening_m: float | None = None

    def take(
        self, axes: Sequence[float], buttons: Sequence[int], stamp_s: float, now_s: float
    ) -> None:
        """Take the state of the gamepad, or raise `Refusal`."""
        if len(axes) != AXES or len(buttons) < BUTTONS:
            raise Refusal(
                f"the gamepad has {len(axes)} axes and {len(buttons)} buttons, not {AXES} and at "
                f"least {BUTTONS}: run `so106 gamepad`, or joy's game_controller_node"
            )
        core, was_stopping, self._stopping = self._core, self._stopping, bool(buttons[STOP])
        if self._stopping and not was_stopping:
            core.stop()
        check_stamp(stamp_s, now_s, streamed=True)
        if not np.abs(sticks := floats(axes)).max() < 1.01:
            raise Refusal("each of the gamepad's axes must be a number from -1 to 1")
        sticks = np.sign(sticks) * ((np.abs(sticks) - _DEAD_ZONE) / (1 - _DEAD_ZONE)).clip(0.0, 1.0)
        down = floats(buttons[:BUTTONS]) != 0
        roll, pitch = int(down[RIGHT]) - int(down[LEFT]), int(down[DOWN]) - int(down[UP])
        self._twist[:3] = SPEED_M_S * sticks[[LEFT_Y, LEFT_X, RIGHT_Y]]
        self._twist[3:] = TURN_RAD_S * floats([roll, pitch, sticks[RIGHT_X]])
        self._jaws_m_s = JAWS_M_S * (min(sticks[CLOSE], 0.0) - min(sticks[OPEN], 0.0))
        was_pressed, self._pressed, self._heard_s = self._pressed, bool(down[HOLD]), now_s
        # Only a new press takes the arm, so nothing moves when a stop or a silence ends.
        if self._pressed and not (was_pressed or self._stopping):
            if not core.live:
                raise Refusal("the arm does not follow the handle: tick Arm follows")
            core.grab(WHO, now_s)
            self._target = self._opening_m = None
        elif not self._pressed and core.holder == WHO:
            core.let_go()

    def update(self, now_s: float, view: ControllerView | None) -> None:
        core, step_s = self._core, min(now_s - self._updated_s, 2 * self._core.period_s)
        self._updated_s = now_s
        if core.holder != WHO or view is None:
            return
        if now_s - self._heard_s > SILENT_AFTER_S:
            core.let_go()
            self._complain(
                "the gamepad has fallen silent, so the arm holds: is it unplugged?", now_s
            )
        elif view.grabbed and view.owner is Owner.TELEOP and not view.halted:
            self._move_tool(now_s, step_s, view)
            if core.figures.jaws:
                self._move_jaws(now_s, step_s, view)

    def _move_tool(self, now_s: float, step_s: float, view: ControllerView) -> None:
        core, dof = self._core, self._core.figures.dof
        tool = self._kinematics.fk(view.position[:dof])
        if self._target is None:
            if not view.velocity[:dof].any():  # The grab has braked whatever was moving it.
                self._target = tool
                core.drag(WHO, tool, now_s)
        elif self._twist.any():
            target, lead = np.empty((4, 4)), np.empty(TWIST_SIZE)
            advance(self._target, self._twist, step_s, target)
            lead_m, lead_rad = difference(tool, target, lead)
            lead[:3] *= _LEAD_M / max(lead_m, _LEAD_M)
            lead[3:] *= _LEAD_RAD / max(lead_rad, _LEAD_RAD)
            advance(tool, lead, 1.0, target)
            self._target = target
            core.drag(WHO, target, now_s)
        elif core.miss:  # Else the stick would first have to undo the lead.
            self._target = tool
            core.drag(WHO, tool, now_s)

    def _move_jaws(self, now_s: float, step_s: float, view: ControllerView) -> None:
        if not self._jaws_m_s:
            self._opening_m = None
            return
        here_m, schema = float(view.position[-1]), view.schema
        opening_m = (
            here_m if self._opening_m is None else self._opening_m
        ) + self._jaws_m_s * step_s
        opening_m = min(max(opening_m, here_m - _JAWS_LEAD_M), here_m + _JAWS_LEAD_M)
        self._opening_m = min(max(opening_m, schema.lower[-1]), schema.upper[-1])
        self._core.jog(GRIPPER, self._opening_m, now_s)
