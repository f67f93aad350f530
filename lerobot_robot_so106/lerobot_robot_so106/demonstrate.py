"""Write a scripted expert's episodes as a LeRobot dataset, in rad and m.

For example: so106-demonstrate PickPlace-v0 data/pick --episodes 100
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import datasets
import gymnasium
import numpy as np
from lerobot.datasets import LeRobotDataset, write_stats
from lerobot.utils.constants import ACTION, OBS_ENV_STATE, OBS_IMAGES, OBS_STATE
from lerobot.utils.feature_utils import hw_to_dataset_features
from tqdm import tqdm

from so106_core.documents import user_path
from so106_core.errors import So106Error
from so106_core.values import read_count, read_number
from so106_description.figures import add_robot_argument
from so106_lab.envs import ArmEnv
from so106_lab.recording.disk import check_room

_REST_S = 1.0  # After the script's end, so that a policy learns to stay.
_WANDER_S = 0.5  # How long the noise keeps its direction.
# A policy divides each input by its spread. For one that hardly moves, such as the height of a
# plate, that would turn a rounding error into a signal.
_LEAST_SPREAD = 0.01


def episode(env: ArmEnv, seed: int, noise_rad: float) -> list[dict[str, Any]] | None:
    """Return an episode's frames, or None if the expert failed.

    The arm is pushed off the script by the noise, and the action that is kept is the script's own.
    So the data shows the way back (DART; Laskey and others, 2017). The noise ends with the script,
    or the tool could not rest within a few millimetres of its goal.
    """
    observation, info = env.reset(seed=seed)
    random, dof, frames = np.random.default_rng(seed), env.figures.dof, []
    kept, offset = np.exp(-1 / (_WANDER_S * env.fps)), np.zeros(len(env.figures.names))
    end_s = env.layout.route[-1, 0]
    while env.time_s < end_s + _REST_S:
        action = env.expert_action()
        pictures = {f"{OBS_IMAGES}.{k}": v for k, v in observation.get("pixels", {}).items()}
        state = {
            OBS_STATE: observation["agent_pos"],
            OBS_ENV_STATE: observation["environment_state"],
        }
        frames.append({**state, **pictures, ACTION: action, "task": env.task_description})
        offset[:dof] = kept * offset[:dof] + np.sqrt(1 - kept**2) * random.normal(0, noise_rad, dof)
        observation, _, failed, _, info = env.step(action + offset * (env.time_s < end_s))
        if failed:
            return None
    return frames if info["is_success"] else None


def _successes(env: ArmEnv, args: argparse.Namespace) -> Iterator[list[dict[str, Any]]]:
    made = failed = 0
    while made < args.episodes:
        if frames := episode(env, args.seed + made + failed, args.noise):
            made += 1
            yield frames
        elif (failed := failed + 1) > 10 + made:
            raise So106Error(f"the expert failed {failed} times: lower --noise or the ranges")


def _features(env: ArmEnv) -> dict[str, Any]:
    parts: Any = env.observation_space
    joints = {f"{name}.pos": float for name in env.figures.names}
    cameras = {name: one.shape for name, one in parts.spaces.get("pixels", {}).items()}
    state = {"dtype": "float32", "shape": parts["environment_state"].shape, "names": None}
    observations = hw_to_dataset_features({**joints, **cameras}, "observation")
    return {**hw_to_dataset_features(joints, ACTION), **observations, OBS_ENV_STATE: state}


def _write(env: ArmEnv, args: argparse.Namespace) -> None:
    datasets.disable_progress_bars()  # There would be one for each episode.
    name = f"local/{args.folder.name}"
    dataset = LeRobotDataset.create(name, round(env.fps), _features(env), args.folder, "so106")
    try:
        for frames in tqdm(_successes(env, args), total=args.episodes, disable=None):
            check_room(args.folder)
            for frame in frames:
                dataset.add_frame(frame)
            dataset.save_episode()
    finally:  # Ctrl+C loses only the episode under way.
        dataset.finalize()
        if stats := dataset.meta.stats:
            for key in (OBS_STATE, OBS_ENV_STATE):
                stats[key]["std"] = np.maximum(stats[key]["std"], _LEAST_SPREAD)
            write_stats(stats, dataset.root)
        print(f"{dataset.num_episodes} episodes are in {args.folder}, as {name}")


def _make(args: argparse.Namespace) -> ArmEnv:
    read_count("--episodes", args.episodes, 1, 1e6)
    read_count("--seed", args.seed, 0, 1e15)
    read_number("--noise", args.noise, 0, 0.2, "rad")
    if args.folder.exists():
        raise So106Error(f"{args.folder} exists already: choose another folder")
    if not isinstance(args.options, dict) or "action" in args.options:
        raise So106Error("--options is a JSON object, and the actions are always joint positions")
    options = {
        "cameras": args.cameras,
        "robot": args.robot,
        **args.options,
        "end_on_success": False,
    }
    env = gymnasium.make(f"so106/{args.task}", **options).unwrapped
    assert isinstance(env, ArmEnv)
    env.reset(seed=0)
    env.expert_action()  # So that a task with no expert leaves no folder behind.
    return env


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("so106-demonstrate", description=__doc__)
    add = parser.add_argument
    add("task", help="Reach-v0, PickPlace-v0, Stack-v0, Wipe-v0 or Peg-v0")
    add("folder", type=user_path, help="a new folder for the dataset")
    add_robot_argument(parser)
    add("--episodes", type=int, default=50, help="failures are left out (default 50)")
    add("--cameras", nargs="+", default=[], metavar="NAME", help="such as wrist front")
    add("--noise", type=float, default=0.005, help="on each joint, in rad (default 0.005)")
    add("--seed", type=int, default=100_000, help="of the first episode (default 100000)")
    add("--options", type=json.loads, default={}, help="other arguments of gymnasium.make, as JSON")
    args = parser.parse_args(argv)
    try:
        with _make(args) as env:
            _write(env, args)
    except KeyboardInterrupt:
        return 130
    except (So106Error, OSError, gymnasium.error.Error) as error:
        print(f"so106-demonstrate: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
