"""Watches an episode's ground truth, and turns it into figures."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.interface.status import HALTED
from so106_ik import Kinematics
from so106_lab import metrics
from so106_lab.evaluation.phases import Touch, summarise_phases, touch_of
from so106_lab.evaluation.player import Player
from so106_lab.evaluation.world import Task
from so106_lab.stack import STEP_S, Stack

MAX_PUSH_N, _PUSH_STEPS = 25.0, 50  # A harder push, on average over 50 ms, fails any task.
_SAMPLE_STEPS = 10
_SETTLED_M = 0.002
NOT_MEASURED = math.nan


class Judge:
    """Call `watch` after every step. Force is looked at each time, and the rest at 100 Hz."""

    def __init__(self, stack: Stack, task: Task, kinematics: Kinematics) -> None:
        self._stack, self._task, self._kinematics = stack, task, kinematics
        self._start_s, self._arm = stack.now_s, slice(stack.figures.dof)
        self._rows: list[tuple[Any, ...]] = []
        self._touches: list[Touch] = []
        self._guards: set[str] = set()
        self._forces_n: list[float] = []
        self._error_m = self._done_s = math.nan
        self.stop_cause = ""
        self._sample()

    def watch(self) -> None:
        plant = self._stack.backend.plant
        self._forces_n.append(math.hypot(*plant.contact_wrench()[:3]) if plant.data.ncon else 0.0)
        if len(self._forces_n) % _SAMPLE_STEPS == 0:
            self._sample()

    def _sample(self) -> None:
        stack, plant, report = self._stack, self._stack.backend.plant, self._stack.controller.report
        time_s, reference = stack.now_s - self._start_s, report.reference()
        contacts = [contact for contact in plant.contacts() if not contact.with_itself]
        tool, arm = plant.tool_pose()[:3, 3], self._arm
        commanded = self._kinematics.fk(reference.position[arm])
        motion = plant.effort[arm], plant.velocity[arm], reference.effort[arm]
        self._rows.append((stack.now_s, tool, commanded[:3, 3], *motion))
        self._touches.append(touch_of(contacts))
        self._guards.update(filter(None, report.guard.split(",")))
        self._error_m = self._task.watch(time_s, tool, plant, contacts)
        if self._task.shortfall():
            self._done_s = math.nan
        elif math.isnan(self._done_s):
            self._done_s = time_s
        if report.state in HALTED:
            self.stop_cause = f"stopped: {report.status().values['fault']}"

    def verdict(self, player: Player) -> dict[str, Any]:
        """The episode's record. A figure that does not apply is NaN."""
        times_s, tool, commanded, effort, velocity, wanted = map(
            floats, zip(*self._rows, strict=True)
        )
        push_n = float(np.convolve(self._forces_n, np.ones(_PUSH_STEPS)).max()) / _PUSH_STEPS
        too_hard = f"pushed with over {MAX_PUSH_N:g} N" if push_n > MAX_PUSH_N else ""
        failure = self.stop_cause or too_hard or self._task.shortfall()
        tracking = metrics.tracking_error(commanded, tool)
        ages = metrics.spread(floats(player.ages_s))
        max_effort = floats(self._stack.backend.info.max_effort[self._arm])
        phases = summarise_phases(self._touches, _SAMPLE_STEPS * STEP_S)
        measured = {
            "time_s": NOT_MEASURED if failure else self._done_s,
            "task_error_m": self._error_m,
            "command_rms_m": _command_error_m(floats(player.asked), times_s, commanded),
            "tracking_rms_m": tracking.rms,
            "tracking_max_m": tracking.max,
            **self._arrival(times_s, tool),
            "peak_force_n": max(self._forces_n),
            "push_force_n": push_n,
            "resting_force_n": phases["stable"]["normal_force_n"],
            "energy_j": float(metrics.energy_j(times_s, effort, velocity).sum()),
            "saturation": float(metrics.saturated(wanted, max_effort).max()),
            "stops": float(bool(self.stop_cause)),
            "refusals": float(player.refusals),
            "latency_median_s": ages.median,
            "latency_p99_s": ages.p99,
        }
        return {
            "success": not failure,
            "failure": failure,
            "last_refusal": player.last_refusal,
            "guards": sorted(self._guards),
            "metrics": measured,
            "phases": phases if self._task.touches else {},
        }

    def _arrival(self, times_s: Array, tool: Array) -> dict[str, float]:
        end = self._task.end_point()
        if end is None:
            return dict.fromkeys(("overshoot_m", "settling_s", "sag_m"), NOT_MEASURED)
        step = metrics.step_response(times_s, tool, end, _SETTLED_M)
        sag_m = float(end[2] - tool[-1, 2])
        return {"overshoot_m": step.overshoot, "settling_s": step.settling_s, "sag_m": sag_m}


def _command_error_m(asked: Array, times_s: Array, commanded: Array) -> float:
    """How far limits and guards kept the reference from what was asked, when it was due."""
    if not len(asked):
        return NOT_MEASURED
    then = np.column_stack([np.interp(asked[:, 0], times_s, axis) for axis in commanded.T])
    return metrics.tracking_error(asked[:, 1:], then).rms
