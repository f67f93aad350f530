"""When a command that came straight to the controller is over, and how it went."""

from __future__ import annotations

import math

import numpy as np

from so106_control.reports import Reports
from so106_control.supervisor import Supervisor
from so106_core.arrays import Array
from so106_core.interface.tickets import GRASPED, JAWS_STUCK
from so106_core.interface.view import PRESSING, SETTLE_S

_MISS_RAD = 0.02
_REACHED_M, _STILL_M = 0.001, 0.0005
_GRASPED_AFTER_S, _STUCK_AFTER_S = 0.3, 3.0


class Outcomes:
    """Gives the arm's and the gripper's commands their results. Call `look` after each reading."""

    def __init__(self, supervisor: Supervisor, report: Reports) -> None:
        self._supervisor, self._report = supervisor, report
        self._ended_s = math.inf
        self._arm_goal: tuple[list[int], Array] | None = None
        self._opening_m: float | None = None
        self._still_m = self._still_since_s = self._due_s = math.inf

    def expect_arm(self, goal: tuple[list[int], Array] | None) -> None:
        """Take the joints that a command names and where it should leave them, if it says so."""
        self._arm_goal, self._ended_s = goal, math.inf

    def expect_jaws(self, opening_m: float | None, due_s: float = -math.inf) -> None:
        """The jaws should get to this opening, or with None, come to rest after `due_s`."""
        self._opening_m, self._due_s, self._still_m = opening_m, due_s, math.inf

    def look(self, now_s: float) -> None:
        supervisor = self._supervisor
        if supervisor.ownership.running and not supervisor.arm.busy:
            self._ended_s, miss, shortfall = min(self._ended_s, now_s), self._miss(), ""
            if self._arm_goal and not miss:
                shortfall = self._report.shortfall
            if not shortfall or now_s > self._ended_s + SETTLE_S:
                supervisor.ownership.end(
                    "failed" if miss or shortfall else "done", miss or shortfall
                )
        if supervisor.jaws.running and supervisor.gripper:
            if self._opening_m is not None:
                self._look_at_jaws(self._opening_m, supervisor.gripper.state, now_s)
            elif now_s > self._due_s and supervisor.gripper.state != "moving":
                supervisor.jaws.end("done")

    def _miss(self) -> str:
        arm = self._supervisor.arm
        if self._arm_goal is None:
            return ""
        if arm.blocked:
            return f"blocked: {PRESSING}"
        if arm.channel.wrapped:
            name = self._supervisor.figures.names[arm.channel.wrapped[0]]
            return f"{name} is held at its limit: its targets passed through ±π"
        (columns, goal), generator = self._arm_goal, arm.generator
        gaps = np.abs(generator.state[0, columns] - goal.clip(*generator.limits[:2, columns]))
        if gaps.max() <= _MISS_RAD:
            return ""
        name, guard = self._supervisor.figures.names[columns[gaps.argmax()]], self._report.guard
        cause = f", held back by a guard ({guard})" if guard else ""
        return f"{name} ended {gaps.max():.2f} rad from its target{cause}"

    def _look_at_jaws(self, goal_m: float, state: str, now_s: float) -> None:
        jaws, opening_m = self._supervisor.jaws, self._report.measured.position.item(-1)
        if abs(opening_m - self._still_m) > _STILL_M:
            self._still_m, self._still_since_s = opening_m, now_s
        still_s = now_s - self._still_since_s
        if abs(opening_m - goal_m) < _REACHED_M:
            jaws.end("done")
        elif state == "grasped" and still_s > _GRASPED_AFTER_S:
            jaws.end("done", GRASPED)
        elif still_s > _STUCK_AFTER_S:
            jaws.end("failed", f"{JAWS_STUCK} at {opening_m:.4f} m")
