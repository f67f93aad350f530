"""The joints' sliders: one slow move, to which each slider adds its joint."""

from __future__ import annotations

import math

import numpy as np

from so106_core.arrays import floats
from so106_core.interface.commands import STREAM_PERIOD_S, Chunk, Owner
from so106_core.interface.source import SourceAdmission
from so106_core.interface.view import ControllerView

JOG_SPEED_RAD_S = 0.6  # A slider jumps at a click.
TOO_LATE = "its command came too late, or was lost"

_LATE_S = 0.5
_ARRIVED_RAD = 0.01
_OBSTACLES = {
    "table": "the table is in the way",
    "obstacle": "an obstacle is in the way",
    "self": "the arm would hit itself",
    "contact": "it is pressing on something",
}


class Sliders:
    """`targets` says where each joint that is on its way is going [rad]."""

    def __init__(self) -> None:
        self.targets: dict[str, float] = {}
        self._admission = SourceAdmission(Owner.TELEOP)
        self._unsent, self._due_s, self._guard = False, math.inf, ""

    def move(self, name: str, position: float) -> None:
        self.targets[name], self._unsent = position, True

    def brake(self) -> None:
        self._unsent, self.targets = self._unsent or bool(self.targets), {}

    def forget(self) -> None:
        """Leave the arm to a command that is about to take it."""
        self._unsent, self.targets = False, {}

    def chunk(self, now_s: float, view: ControllerView) -> Chunk | None:
        """Return the move, if it has changed. One with no joints is a brake."""
        if not self._unsent:
            return None
        self._admission.accept(ticket := self._admission.issue("slider", now_s))
        names, goal = tuple(self.targets), floats(list(self.targets.values()))
        # Any sooner, and the controller would follow a dragged slider as a stream, at its speed.
        gap_rad = max(self._gaps(view).values(), default=0.0)
        lasts_s = max(gap_rad / JOG_SPEED_RAD_S, STREAM_PERIOD_S)
        self._unsent, self._due_s, self._guard = False, now_s + lasts_s, ""
        times_s = np.full(min(len(names), 1), lasts_s + 0.01)
        return Chunk(now_s, names, times_s, goal[None], source=Owner.TELEOP, ticket=ticket)

    def shortfall(self, now_s: float, view: ControllerView) -> str:
        """Follow the move. If it has just ended short, say which joint did, and why."""
        lost = self._admission.lost(now_s, view)
        if not self.targets or self._unsent:
            return ""
        self._guard = next((g for g in view.guard.split(",") if g in _OBSTACLES), self._guard)
        if not lost and (view.state == "moving" or now_s < self._due_s + _LATE_S):
            return ""
        gap_rad, name = max((gap, name) for name, gap in self._gaps(view).items())
        self.targets = {}
        if gap_rad < _ARRIVED_RAD or view.halted:
            return ""
        cause = _OBSTACLES.get(self._guard, TOO_LATE)
        cause = list(self._admission.results)[-1].cause if lost else cause
        return f"{name} ended {math.degrees(gap_rad):.0f}° short: {cause}"

    def _gaps(self, view: ControllerView) -> dict[str, float]:
        here = dict(zip(view.schema.joints, view.position.tolist(), strict=True))
        return {name: abs(target - here[name]) for name, target in self.targets.items()}
