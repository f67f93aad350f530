"""The environments for LeRobot: `--env.type=so106 --env.task=PickPlace-v0`."""

from dataclasses import dataclass, field
from typing import Any

import gymnasium
from lerobot.envs import EnvConfig

from so106_core.robot import DEFAULT_ROBOT
from so106_description.figures import load_figures

# In a worker process, LeRobot imports the package that an id starts with. So this one is ours.
_GYM_ID = "lerobot_robot_so106/Task-v0"


def _make(task: str, **options: Any) -> Any:
    return gymnasium.make(f"so106_lab.envs:so106/{task}", **options).unwrapped


gymnasium.register(_GYM_ID, f"{__name__}:_make")


@EnvConfig.register_subclass("so106")
@dataclass
class SO106EnvConfig(EnvConfig):
    task: str | None = "PickPlace-v0"
    fps: int = 30
    # `lerobot-eval` needs one for its videos, even if the policy looks at none.
    cameras: list[str] = field(default_factory=lambda: ["front"])
    # Height and width. By default, each camera's own.
    image_size: list[int] | None = None
    # Any other arguments of `gymnasium.make`, such as '{"randomisation": "ranges.yaml"}'.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def gym_id(self) -> str:
        return _GYM_ID

    @property
    def gym_kwargs(self) -> dict[str, Any]:
        pictures = {"cameras": self.cameras, "image_size": self.image_size}
        return {"task": self.task, "fps": self.fps, **pictures, **self.options}

    def sim_settings(self) -> dict[str, Any]:
        action = self.options.get("action", "joint_position")
        figures = load_figures(robot=self.options.get("robot", DEFAULT_ROBOT))
        joints = [f"{name}.pos" for name in figures.names]
        return {
            "type": "gym",
            "task": self.task,
            "fps": self.fps,
            "control_mode": "delta" if action == "tool_delta" else "position",
            "semantics": f"so106-{action.replace('_', '-')}-v1",
            "state_names": joints,
            "action_names": joints if action == "joint_position" else [],
            "robot_type": "so106",
            "kwargs": {"gym_id": self.gym_id, "gym_kwargs": self.gym_kwargs},
        }
