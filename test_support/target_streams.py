"""Streams of single targets, played to so106 or to a plain driver, and judged by the truth."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.chain import forward, pack_chain
from so106_core.interface.backend import ServoCommand
from so106_core.robot import TICK_RAD
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_lab.stack import STEP_S, Stack
from so106_sim.backend import PlantSettings, SimBackend

PLANT = PlantSettings(stiffness=0.9, mass=1.1, m6_friction=1.0)  # Not the controller's model.
START = (0.0, -0.3, 0.3, 0.3, 0.0, 0.0)
POSE_START = (0.4, -0.6, 0.6, 0.5, -0.4, 0.0)  # With room for 0.3 m along y.
_FIGURES = load_figures()
_CHAIN, _EVERY, _SETTLE_S = pack_chain(_FIGURES), 5, 1.0


class Path(NamedTuple):
    times_s: Array
    points: Array  # The fingertip in `base_link` [m].

    def at(self, times_s: Array) -> Array:
        return np.column_stack([np.interp(times_s, self.times_s, axis) for axis in self.points.T])

    def after(self, start_s: float) -> Path:
        return Path(*(part[self.times_s >= start_s] for part in self))

    def error_m(self, asked: Path, lag_s: float = 0.0) -> float:
        """The rms distance from where the fingertip was asked to be, `lag_s` earlier."""
        gaps = self.points - asked.at(self.times_s - lag_s)
        return float(np.sqrt(np.square(gaps).sum(axis=1).mean()))

    def lag_s(self, asked: Path) -> float:
        return float(min(np.arange(0.0, 0.4, 0.001), key=lambda s: self.error_m(asked, s)))

    def shake_m(self) -> float:
        """The diagonal of the box that holds the path."""
        return float(np.linalg.norm(np.ptp(self.points, axis=0)))


def asked_path(times_s: Array, rows: Array) -> Path:
    return Path(times_s, floats([forward(_CHAIN, row)[0][:3, 3] for row in rows]))


def _play(
    step: Callable[[], object], send: Callable[[int], object], sim: SimBackend, due_s: Array
) -> Path:
    sent, points = 0, []
    for count in range(-round(_SETTLE_S / STEP_S), round(due_s[-1] / STEP_S)):
        while count * STEP_S >= due_s[sent]:
            send(sent)
            sent += 1
        if count >= 0 and count % _EVERY == 0:
            points.append(sim.plant.tool_pose()[:3, 3])
        step()
    return Path(np.arange(len(points)) * _EVERY * STEP_S, floats(points))


def plain_driver(times_s: Array, rows: Array) -> Path:
    """The baseline: each target is written to the servos as their goal."""
    sim = SimBackend(_FIGURES, Scene(start=tuple(rows[0])), plant=PLANT)
    goal, none, clock = np.append(rows[0], 0.0), np.zeros(len(_FIGURES.names)), [0.0]

    def step() -> None:
        clock[0] += STEP_S
        sim.step(clock[0])
        sim.offer(ServoCommand(clock[0], sim.info.epoch, goal.copy(), none, none), clock[0])

    return _play(step, lambda k: np.copyto(goal[:-1], rows[k]), sim, times_s)


def so106_joints(times_s: Array, rows: Array, **settings: Any) -> Path:
    stack = Stack(_FIGURES, Scene(start=tuple(rows[0])), plant=PLANT)
    stack.controller.configure(stack.now_s, **settings)
    return _play(stack.step, lambda k: stack.send_joints(rows[k]), stack.backend, times_s)


def so106_poses(times_s: Array, shifts: Array, delays_s: Array) -> tuple[Path, Path]:
    """Send poses shifted from the start [m], with right stamps.

    Returns the shifts of the reference and of the true fingertip.
    """
    stack = Stack(_FIGURES, Scene(start=POSE_START), plant=PLANT)
    start, zero_s = stack.controller.report.tool_pose(), stack.now_s + _SETTLE_S

    def send(k: int) -> None:
        pose = start.copy()
        pose[:3, 3] += shifts[k]
        stack.ik.set_pose(pose, stack.now_s, stack.view(), stamp_s=zero_s + times_s[k])
        stack.wake(stack.ik)

    def step() -> None:
        references.append(stack.view().position)
        stack.step()

    references: list[Array] = []
    true = _play(step, send, stack.backend, np.maximum.accumulate(times_s + delays_s))
    wanted = asked_path(true.times_s, floats(references[round(_SETTLE_S / STEP_S) :: _EVERY]))
    return tuple(Path(path.times_s, path.points - start[:3, 3]) for path in (wanted, true))


def resting_leader(seed: int) -> tuple[Array, Array]:
    """Readings at 30 Hz that flicker by a tick."""
    flicker = np.random.default_rng(seed).integers(-1, 2, (180, len(START)))
    return np.arange(180) / 30, START + TICK_RAD * flicker


def noisy_policy(seed: int) -> tuple[Array, Array]:
    return np.arange(180) / 30, np.random.default_rng(seed).normal(START, 0.01, (180, len(START)))


def jittered_poses(seed: int) -> list[tuple[float, float, float]]:
    """100 mm/s at 10 Hz, with 2 mm of noise and up to 0.1 s of delay.

    Returns the least and the most speed [m/s] once under way, over 0.1 s, and the lag [s]:
    of the reference, and then of the true fingertip.
    """
    random, times_s = np.random.default_rng(seed), np.arange(31) / 10
    line = np.outer(times_s, [0.0, 0.1, 0.0])
    noisy = line + random.normal(0.0, 0.002, line.shape)
    found = []
    for whole in so106_poses(times_s, noisy, random.uniform(0.0, 0.1, len(line))):
        path = whole.after(1.2)
        speeds = np.linalg.norm(path.points[20:] - path.points[:-20], axis=1) / 0.1
        found.append((float(speeds.min()), float(speeds.max()), path.lag_s(Path(times_s, line))))
    return found


def dead_stop_m(rate_hz: float, speed_m_s: float, *, silent: bool) -> float:
    """How far a stream of poses overshoots when it stops, falling silent or repeating its last."""
    times_s = np.arange(0.0, 0.2 / speed_m_s + 1.0, 1 / rate_hz)
    moving = times_s * speed_m_s <= 0.2
    along = np.where(moving, times_s * speed_m_s, times_s[moving][-1] * speed_m_s)
    keep = moving | (times_s == times_s[-1]) | (not silent)
    path = so106_poses(times_s[keep], np.outer(along[keep], [0, 1, 0]), 0 * times_s[keep])[1]
    return float(path.points[:, 1].max() - along[-1])
