"""One seeded episode: a policy, its delays and a task, on the in-process stack."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.robot import GRIPPER, Figures
from so106_core.scene import Scene
from so106_ik import Kinematics
from so106_lab.evaluation.condition import Condition
from so106_lab.evaluation.judge import Judge
from so106_lab.evaluation.margins import joint_margins
from so106_lab.evaluation.player import Player
from so106_lab.evaluation.policy import Observation, Policy, ask, load_policy, reset
from so106_lab.evaluation.scripted import SOFT_PRESS_M, STIFF_PRESS_M, Scripted
from so106_lab.evaluation.tasks import TASKS
from so106_lab.evaluation.world import Brief, Task, raised
from so106_lab.stack import STEP_S, Stack
from so106_sim.settings import PlantSettings

_SETTLE_S = 1.0  # Before the episode's clock starts.


class Trial(NamedTuple):
    """Everything that decides an episode."""

    figures: Figures
    condition: Condition
    plant: PlantSettings
    seed: int


def run_episode(trial: Trial, policy: Policy | str | None = None) -> dict[str, Any]:
    """Run until the time is up or the controller stops the arm. None is the scripted policy."""
    figures, condition = trial.figures, trial.condition
    task = TASKS[condition.task](brief_for(figures, condition, np.random.default_rng(trial.seed)))
    kinematics, plant = Kinematics(figures=figures), replace(trial.plant, **condition.plant)
    stack = set_up(condition, plant, task, kinematics, _SETTLE_S)
    margins = {name: one._asdict() for name, one in joint_margins(stack).items()}
    if policy is None:
        policy = Scripted(task, kinematics, stack.backend.info)
    elif isinstance(policy, str):
        policy = load_policy(policy)
    reset(policy)

    player = Player(stack, kinematics, condition.interface, condition.action_rate_hz)
    runner, judge = _Runner(trial, stack, task, policy, player), Judge(stack, task, kinematics)
    for _ in range(round((condition.duration_s or task.duration_s) / STEP_S)):
        runner.advance()
        stack.step()
        judge.watch()
        if judge.stop_cause:
            break
    return {"seed": trial.seed, **judge.verdict(player), "joints": margins, "plant": asdict(plant)}


def brief_for(figures: Figures, condition: Condition, random: np.random.Generator) -> Brief:
    press_m = SOFT_PRESS_M if condition.interface == "impedance" else STIFF_PRESS_M
    return Brief(figures, random, condition.table_error_m, condition.hole_error_m, press_m)


def set_up(
    condition: Condition, plant: PlantSettings, task: Task, kinematics: Kinematics, settle_s: float
) -> Stack:
    """Build the task's world, and let the arm settle at its start."""
    figures, height_m = kinematics.figures, plant.table_height_m
    start = task.start or tuple(kinematics.solve(task.pose(task.route[0, 1:4])).q.tolist())
    scene = Scene(raised(task.obstacles, height_m), start)
    rate_hz = condition.control_rate_hz
    stack = Stack(figures, scene, condition.actuator, plant, control_rate_hz=rate_hz)
    stack.backend.set_obstacles(scene.fixed + raised(task.fixtures, height_m))
    spring = [condition.stiffness] * 3 + [condition.rotational_stiffness] * 3
    stack.controller.target_stiffness(floats(spring))
    stack.controller.configure(stack.now_s, **condition.controller_changes)
    if task.route[0, 4]:  # The jaws start closed.
        stack.send_joints({GRIPPER: task.route[0, 4]})
    stack.run(settle_s)
    return stack


def observe(
    stack: Stack, task: Task, player: Player, condition: Condition, seen_s: float, asked_s: float
) -> Observation:
    """What a policy is told now, for one step. Both times count from the episode's start."""
    report = stack.controller.report
    goal, goal_velocity = task.goal_at(seen_s)
    return Observation(
        task=condition.task,
        interface=condition.interface,
        seed=0,
        time_s=asked_s,
        rate_hz=condition.action_rate_hz,
        steps=1,
        position=report.measured.position.copy(),
        velocity=report.measured.velocity.copy(),
        reference=report.reference().position,
        target=player.target(),
        pose=report.tool_pose(),
        wrench=report.external_wrench().copy(),
        goal=task.pose(goal),
        goal_velocity=goal_velocity,
        objects=stack.backend.plant.loose_poses(),
    )


class _Runner:
    """Asks the policy once a chunk, or as soon as it is free, and delays what goes in and out."""

    def __init__(
        self, trial: Trial, stack: Stack, task: Task, policy: Policy, player: Player
    ) -> None:
        self._stack, self._task, self._policy, self._player = stack, task, policy, player
        self._condition, self._seed = trial.condition, trial.seed
        condition, rate_hz = trial.condition, trial.condition.action_rate_hz
        self._period_s = max(condition.chunk_length / rate_hz, condition.inference_delay_s)
        self._transit_s = condition.inference_delay_s + condition.execution_delay_s
        self._stamped, self._steps = condition.timing == "stamped", condition.chunk_length
        if self._stamped:  # The first steps will be past on arrival, so more are needed.
            self._steps = math.ceil((self._period_s + self._transit_s) * rate_hz - 1e-9)
        self._start_s, self._calls = stack.now_s, 0
        self._answers: deque[tuple[float, Array]] = deque()  # When each was asked for.

    def advance(self) -> None:
        now_s, stale_s = self._stack.now_s, self._condition.observation_delay_s
        # The world is read early by the observation delay. Before the start, it stood still.
        while (asked_s := self._start_s + self._calls * self._period_s) - stale_s < now_s + 1e-9:
            self._calls += 1
            rows = ask(self._policy, self._observe(asked_s), self._player.width)
            self._answers.append((asked_s, rows))
        while self._answers and self._answers[0][0] + self._transit_s < now_s + 1e-9:
            asked_s, rows = self._answers.popleft()
            self._player.take(rows, asked_s if self._stamped else now_s, asked_s - stale_s)
        self._player.play()

    def _observe(self, asked_s: float) -> Observation:
        times_s = self._stack.now_s - self._start_s, asked_s - self._start_s
        seen = observe(self._stack, self._task, self._player, self._condition, *times_s)
        return replace(seen, seed=self._seed, steps=self._steps)
