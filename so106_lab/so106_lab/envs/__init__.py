"""Gymnasium environments on the in-process stack. Importing this package registers them."""

from so106_core.errors import So106Error

try:
    import gymnasium
except ModuleNotFoundError as error:
    raise So106Error('the environments need Gymnasium: run `pip install ".[gym]"`') from error

from so106_lab.envs.arm_env import ArmEnv

__all__ = ["ArmEnv"]

_TASKS = {
    "Reach": "reach",
    "PickPlace": "pick_place",
    "Stack": "stack",
    "Wipe": "wipe",
    "Peg": "peg",
}

for _name, _task in _TASKS.items():
    gymnasium.register(f"so106/{_name}-v0", f"{__name__}:ArmEnv", kwargs={"task": _task})
gymnasium.register("so106/Scene-v0", f"{__name__}.scene_task:scene_env")
