"""A task of `so106 eval` as a Gymnasium environment."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from so106_core.camera import Picture
from so106_core.errors import Refusal
from so106_core.interface.status import HALTED
from so106_core.robot import DEFAULT_ROBOT, Figures
from so106_core.values import numbers_or_nan, read_number, unknown
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_lab.envs import spaces as layout
from so106_lab.envs.cameras import EnvCameras
from so106_lab.evaluation.condition import PLANT, Condition, read_setting
from so106_lab.evaluation.episode import brief_for, observe, set_up
from so106_lab.evaluation.judge import MAX_PUSH_N
from so106_lab.evaluation.player import Player
from so106_lab.evaluation.scripted import Scripted
from so106_lab.evaluation.tasks import TASKS
from so106_lab.evaluation.world import Brief, Task
from so106_lab.stack import STEP_S, Stack
from so106_sim.contacts import Contact
from so106_sim.randomisation import load_randomisation, parse_randomisation

_SETTLE_S = 0.2  # Before the episode's clock starts.
_HOLD_S = 0.3  # A task counts as done once it has stayed done for this long.
# The bus takes a command only every 10 ms, so a faster controller would change little.
_DEFAULTS = {"control_rate_hz": 100.0, "table_error_m": 0.0, "hole_error_m": 0.0}
_SETTINGS = (
    *_DEFAULTS,
    *("actuator", "kp", "kd", "ki", "gravity_compensation"),
    *("stiffness", "rotational_stiffness", "duration_s"),
)

Observation = dict[str, Any]
Action = NDArray[np.float32]


class ArmEnv(gymnasium.Env[Observation, Action]):
    """Every action passes through the real controller, its guards and the servo model.

    docs/learning.md describes the arguments. `settings` are those of `so106 eval`.

    Attributes:
        stack: The present episode's `Stack`. Ground truth is on `stack.backend.plant`.
        layout: The present episode's task.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self,
        task: str | Callable[[Brief], Task] = "reach",
        *,
        action: str = "joint_position",
        fps: float = 30,
        cameras: Sequence[str] = (),
        image_size: Sequence[int] | None = None,
        shadows: bool = False,
        randomisation: str | Path | Mapping[str, Any] = "",
        robot: str = DEFAULT_ROBOT,
        figures: Figures | None = None,
        end_on_success: bool = True,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        if action not in layout.ACTIONS:
            raise unknown("action", action, layout.ACTIONS)
        if render_mode not in (None, "rgb_array"):
            raise unknown("render_mode", render_mode, ["rgb_array"])
        for name in settings:
            if name not in _SETTINGS and not name.startswith(PLANT):
                raise unknown("setting", name, _SETTINGS)
        self.figures, self.render_mode = figures or load_figures(robot=robot), render_mode
        self.fps = read_number("fps", fps, 1, 100, "Hz")
        self.metadata = {**self.metadata, "render_fps": fps}
        values = {name: read_setting(name, value) for name, value in settings.items()}
        name = read_setting("task", task) if isinstance(task, str) else "scene"
        chosen = {"task": name, "interface": action, "action_rate_hz": self.fps}
        self._condition = Condition.of({**_DEFAULTS, **values, **chosen})
        self._lay_out = TASKS[name] if isinstance(task, str) else task
        self._end_on_success = end_on_success
        self._plants = (
            parse_randomisation({k: np.asarray(v).tolist() for k, v in randomisation.items()})
            if isinstance(randomisation, Mapping)
            else load_randomisation(randomisation)
        )
        self._kinematics = Kinematics(figures=self.figures)
        if isinstance(task, str) and not self.figures.jaws:
            raise Refusal(f"the task {task} needs a gripper")
        self.layout = self._draw_layout(np.random.default_rng(0))
        self.task_description = self.layout.instruction  # LeRobot reads this, and the limit below.
        duration_s = self._condition.duration_s or self.layout.duration_s
        self._max_episode_steps = max(round(duration_s * self.fps), 1)
        self._cameras = EnvCameras(self.figures, self.layout, cameras, image_size, shadows)
        self._episode: tuple[Stack, Player] | None = None

        self.action_space = self._actions = layout.action_space(self.figures, action)
        parts: dict[str, spaces.Space[Any]] = {"agent_pos": layout.joint_space(self.figures)}
        poses = [one.pose for one in self.layout.obstacles if one.loose]
        if size := len(layout.environment_state(poses, [0] * 3 * self.layout.tells_goal)):
            parts["environment_state"] = layout.box([-layout.FAR_M] * size, [layout.FAR_M] * size)
        if self._cameras.observed:
            parts["pixels"] = self._cameras.space
        self.observation_space = spaces.Dict(parts)

    @property
    def stack(self) -> Stack:
        return self._running()[0]

    @property
    def time_s(self) -> float:
        """Since the episode began."""
        return self.stack.now_s - self._start_s

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Draw a layout and an arm. Nothing is kept from the last episode."""
        super().reset(seed=seed)
        self.layout = self._draw_layout(self.np_random)
        plant = self._plants.draw(int(self.np_random.integers(1 << 31)), self.figures)
        plant = replace(plant, **self._condition.plant)
        stack = set_up(self._condition, plant, self.layout, self._kinematics, _SETTLE_S)
        self._episode = stack, Player(stack, self._kinematics, self._condition.interface, self.fps)
        self._expert = Scripted(self.layout, self._kinematics, stack.backend.info)
        self._start_s: float = stack.now_s
        self._steps = self._done_steps = self._guarded_steps = 0
        self._force_n = self._peak_n = 0.0
        self._failure = ""
        return self._look()

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Send the action, clipped to its space, and run for 1 / fps. Success earns 1."""
        (stack, player), space = self._running(), self._actions
        row = numbers_or_nan(action)
        if row.shape != space.shape or not math.isfinite(sum(row.tolist())):
            raise Refusal(f"an action is {space.shape[0]} finite numbers, not {action!r:.80}")
        player.send(np.minimum(np.maximum(row, space.low), space.high))
        self._steps += 1
        stack.run(round(self._steps / self.fps / STEP_S) * STEP_S - self.time_s)
        observation, info = self._look()
        success = info["is_success"]
        ended = bool(self._failure) or (success and self._end_on_success)
        return observation, float(success), ended, self._steps >= self._max_episode_steps, info

    def expert_action(self) -> Action:
        """What the task's script would do now. It goes by the clock, and in `wipe` by feel too."""
        stack, player = self._running()
        seen = observe(stack, self.layout, player, self._condition, self.time_s, self.time_s)
        pressed_n = stack.backend.plant.contact_wrench()[2] if self.layout.press_n else None
        action: Action = self._expert(seen, pressed_n)[0].astype(np.float32)
        action.clip(self._actions.low, self._actions.high, out=action)
        return action

    def render(self) -> Picture | None:
        """The view of the camera `front`."""
        if self.render_mode is None:
            return None
        return self._cameras.overview(self.stack.backend.plant, self.layout)

    def close(self) -> None:
        self._cameras.close()

    def _running(self) -> tuple[Stack, Player]:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("call reset() first")
        return self._episode

    def _draw_layout(self, random: np.random.Generator) -> Task:
        return self._lay_out(brief_for(self.figures, self._condition, random))

    def _look(self) -> tuple[Observation, dict[str, Any]]:
        plant, task = self.stack.backend.plant, self.layout
        seen: Observation = {
            "agent_pos": self.stack.controller.report.measured.position.astype(np.float32)
        }
        goal = task.goal_at(self.time_s)[0] if task.tells_goal else ()
        if len(state := layout.environment_state(plant.loose_poses().values(), goal)):
            seen["environment_state"] = state
        if self._cameras.observed:
            seen["pixels"] = self._cameras.pictures(plant, task)
        return seen, self._judge()

    def _judge(self) -> dict[str, Any]:
        (stack, player), task = self._running(), self.layout
        plant, report = stack.backend.plant, stack.controller.report
        error_m = task.watch(self.time_s, plant.tool_pose()[:3, 3], plant, self._contacts())
        last_n = self._force_n
        self._force_n = math.hypot(*plant.contact_wrench()[:3].tolist()) if plant.data.ncon else 0.0
        self._peak_n = max(self._peak_n, self._force_n)
        if report.state in HALTED:
            self._failure = f"stopped: {report.fault}"
        elif min(last_n, self._force_n) > MAX_PUSH_N:
            self._failure = f"pushed with over {MAX_PUSH_N:g} N"
        shortfall, guard = self._failure or task.shortfall(), report.guard
        self._done_steps = 0 if shortfall else self._done_steps + 1
        self._guarded_steps += bool(guard)
        metrics = {
            "peak_force_n": self._peak_n,
            "guarded_s": self._guarded_steps / self.fps,
            "refusals": player.refusals,
        }
        return {
            "is_success": self._done_steps > _HOLD_S * self.fps,
            "shortfall": shortfall,
            "guard": guard,
            "refusal": player.last_refusal,
            "contact_force_n": self._force_n,
            "metrics": metrics if math.isnan(error_m) else {**metrics, "task_error_m": error_m},
        }

    def _contacts(self) -> Iterator[Contact]:
        """Listed only if the task looks, since that costs as much as ten steps of physics."""
        yield from (one for one in self.stack.backend.plant.contacts() if not one.with_itself)
