"""A rollout that sends whole chunks, timed from their observation: `--strategy.type=so106`."""

import logging
import math
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from lerobot.policies import prepare_observation_for_inference
from lerobot.rollout import RolloutContext, RolloutStrategy, RolloutStrategyConfig
from lerobot.utils.constants import OBS_ENV_STATE, OBS_STR
from lerobot.utils.feature_utils import build_dataset_frame

from lerobot_robot_so106.so106 import SO106
from so106_core.arrays import Array, floats
from so106_core.chain import forward, pack_chain
from so106_core.errors import So106Error
from so106_description.figures import load_figures
from so106_ros.client import Sim

logger = logging.getLogger(__name__)


@RolloutStrategyConfig.register_subclass("so106")
@dataclass
class ChunkRolloutConfig(RolloutStrategyConfig):
    # False sends each chunk a step at a time, as LeRobot's own strategies do.
    whole: bool = True
    # The goal's x, y and z in metres, for a policy whose task has one in its environment state.
    goal: list[float] = field(default_factory=list)


class ChunkRollout(RolloutStrategy):
    """Asks the policy every `n_action_steps`. The rest of each chunk covers the next inference.

    A policy that needs the environment state gets it from `sim/objects`.
    """

    config: ChunkRolloutConfig

    def setup(self, ctx: RolloutContext) -> None:
        self._connections = ExitStack()
        self._tracked: list[Array] = []  # For each step: the measured joints, and those then due.
        self._robot, self._policy = ctx.hardware.robot_wrapper.inner, ctx.policy.policy
        if not isinstance(self._robot, SO106):
            raise So106Error("--strategy.type=so106 needs --robot.type=so106")
        if self._policy is None or not ctx.policy.inference.control_thread_owns_policy:
            raise So106Error("--strategy.type=so106 runs the policy itself: drop --inference.type")
        self._steps = self._policy.chunk_inference_spec().execution_steps
        self._sim: Sim | None = None
        if OBS_ENV_STATE in self._policy.config.input_features:
            sim = Sim(self._robot.config.namespace, timeout_s=self._robot.config.timeout_s)
            self._sim = self._connections.enter_context(sim)
        ctx.policy.inference.reset()
        self._predict(ctx, self._robot.get_observation())  # The first call is slow.

    def run(self, ctx: RolloutContext) -> None:
        cfg, ended = ctx.runtime.cfg, ctx.runtime.shutdown_event
        end_s = time.monotonic() + (cfg.duration if cfg.duration > 0 else np.inf)
        try:
            while time.monotonic() < end_s and not ended.is_set():
                self._play_chunk(ctx, end_s)
        except BaseException:  # Such as a dead camera. The arm must not go on blind.
            ctx.runtime.cfg.return_to_initial_position = False
            raise
        finally:
            with suppress(So106Error):  # It is stopped, or out of reach, and so holds already.
                self._robot.arm.hold()
            self._log_tracking()

    def teardown(self, ctx: RolloutContext) -> None:
        self._connections.close()
        self._teardown_hardware(ctx.hardware, ctx.runtime.cfg.return_to_initial_position)

    def _play_chunk(self, ctx: RolloutContext, end_s: float) -> None:
        robot, fps, keys = self._robot, ctx.runtime.cfg.fps, list(self._robot.action_features)
        observation = robot.get_observation()
        start_s = robot.observed_s
        rows = self._predict(ctx, observation)
        due_s = start_s + np.arange(1, len(rows) + 1) / fps
        late_s = robot.arm.now_s() - start_s
        if self.config.whole:
            if late_s >= len(rows) / fps:
                lasts = f"its chunk lasts {len(rows) / fps:.2f} s"
                raise So106Error(f"the policy took {late_s:.2f} s, and {lasts}: raise chunk_size")
            robot.send_chunk(rows, fps, due_s[0])
        else:
            due_s += late_s
        for step in range(self._steps):
            if not self.config.whole:
                robot.send_action(dict(zip(keys, rows[step], strict=True)))
            wait_s = max(due_s[step] - robot.arm.now_s(), 0.0)
            if ctx.runtime.shutdown_event.wait(wait_s) or time.monotonic() >= end_s:
                return
            observation = robot.get_observation()  # It raises if the arm or a camera is silent.
            self._log_telemetry(observation, None, ctx.runtime)
            if robot.observed_s >= due_s[0]:
                wanted = [np.interp(robot.observed_s, due_s, column) for column in rows.T]
                self._tracked.append(floats([[observation[key] for key in keys], wanted]))

    def _log_tracking(self) -> None:
        if not self._tracked:
            return
        robot, pairs = self._robot, floats(self._tracked)
        rms = np.sqrt(np.mean(np.diff(pairs, axis=1)[:, 0] ** 2, axis=0))
        parts = [
            f"{key} {value:.3g}" for key, value in zip(robot.action_features, rms, strict=True)
        ]
        if robot.config.use_radians:
            chain = pack_chain(load_figures(robot.config.tool, robot.config.robot))
            gaps = [math.dist(*(forward(chain, q)[0][:3, 3] for q in pair)) for pair in pairs]
            parts.append(f"the tool {1000 * np.sqrt(np.mean(np.square(gaps))):.1f} mm")
        logger.info("Tracking error, rms: %s", ", ".join(parts))

    def _predict(self, ctx: RolloutContext, observation: dict[str, Any]) -> Array:
        """Return a chunk of actions, with its columns in the robot's order."""
        processed = ctx.processors.robot_observation_processor(observation)
        frame = build_dataset_frame(ctx.data.dataset_features, processed, prefix=OBS_STR)
        if self._sim is not None:
            frame[OBS_ENV_STATE] = self._environment_state(self._sim)
        cfg, device = ctx.runtime.cfg, torch.device(ctx.runtime.cfg.device or "cpu")
        with torch.inference_mode():
            batch = prepare_observation_for_inference(frame, device, cfg.task, self._robot.name)
            chunk = self._policy.predict_action_chunk(ctx.policy.preprocessor(batch))
            rows = ctx.policy.postprocessor(chunk)[0].cpu().tolist()
        named = (dict(zip(ctx.data.ordered_action_keys, row, strict=True)) for row in rows)
        actions = [ctx.processors.robot_action_processor((one, observation)) for one in named]
        return floats([[one[key] for key in self._robot.action_features] for one in actions])

    def _environment_state(self, sim: Sim) -> Any:
        from so106_lab.envs.spaces import environment_state

        objects = sim.objects
        state = environment_state(objects.values(), self.config.goal)
        if (wanted := self._policy.config.input_features[OBS_ENV_STATE].shape[0]) != len(state):
            raise So106Error(
                f"the policy wants {wanted} numbers of environment state, and the sim's "
                f"{len(objects)} loose objects and --strategy.goal give {len(state)}: "
                "run `so106 up` with the task's scene"
            )
        return state
