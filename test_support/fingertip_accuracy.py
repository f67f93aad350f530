"""The fingertip's true error on one standard path. The tests and the benchmarks share it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from so106_core.arrays import floats
from so106_core.chain import forward, pack_chain
from so106_core.interface.backend import ServoCommand
from so106_core.robot import TICK_RAD
from so106_lab.metrics import peak_force_n, spread
from so106_lab.stack import Loop
from so106_sim.backend import SimBackend

_SWING_RAD, _PERIODS_S = (0.6, 0.3, -0.3, 0.4, 0.4, 0.5), (4.0, 2.0, 8 / 3, 2.0, 8 / 3, 4.0)
_MOVE_S, _SETTLE_S, _HOLD_S, _SAMPLE_S = 8.0, 2.0, 2.0, 0.01


class Accuracy(NamedTuple):
    tracking_m: float  # rms while every joint swings, from the controller's first motion on
    holding_m: float  # The worst, once it has settled.
    hunting_ticks: float  # The most that any joint then moves.
    force_n: float  # The largest `external_wrench`, although nothing is touched.


class GoalAsIs(SimBackend):
    """The baseline, a plain driver: the reference is written to the servos as their goal."""

    def offer(self, command: ServoCommand, now_s: float) -> bool:
        none = np.zeros_like(command.position)
        return super().offer(command._replace(velocity=none, effort=none), now_s)


def measure_accuracy(backend: SimBackend, pace: float = 1.0) -> Accuracy:
    """Swing the arm from its start and back, `pace` times as fast as the standard, then hold."""
    loop, chain = Loop(backend.figures, backend, guarded=False), pack_chain(backend.figures)
    report, times_s = loop.controller.report, np.arange(0.0, _MOVE_S + 0.01, 0.02)
    dof = backend.figures.dof
    waves = (1 - np.cos(2 * np.pi * times_s[:, None] / _PERIODS_S[:dof])) / 2
    loop.send_chunk(times_s / pace, report.reference().position[:dof] + waves * _SWING_RAD[:dof])
    errors, joints, wrenches = [], [], []
    for _ in range(round((_MOVE_S / pace + _SETTLE_S + _HOLD_S) / _SAMPLE_S)):
        loop.run(_SAMPLE_S)
        gap = forward(chain, report.reference().position)[0] - backend.plant.tool_pose()
        errors.append(float(np.linalg.norm(gap[:3, 3])))
        joints.append(backend.plant.position[:dof])
        wrenches.append(report.external_wrench())
    held = round(_HOLD_S / _SAMPLE_S)
    return Accuracy(
        tracking_m=spread(floats(errors[: round(_MOVE_S / pace / _SAMPLE_S)])).rms,
        holding_m=max(errors[-held:]),
        hunting_ticks=float(np.ptp(joints[-held:], axis=0).max() / TICK_RAD),
        force_n=peak_force_n(floats(wrenches)),
    )
