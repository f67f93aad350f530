"""The cost of an environment's step beside bare MuJoCo and so101-nexus, and the experts' success.

Time is this process's CPU time, all threads counted. Bare MuJoCo takes a copy of the same state
before every step, and runs the same model for the same time with the torques held.
"""

import argparse
import os
import time
from dataclasses import replace
from importlib.util import find_spec

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MUJOCO_GL", "egl")  # so101-nexus would look for a screen.

import gymnasium
import mujoco
import numpy as np
from support import ENVIRONMENTS, RANGES, expert_episode

import so106_lab.envs  # noqa: F401
from so106_core.scene import Scene
from so106_description.cameras import BUILT_IN
from so106_sim.rendering import Renderer, Snapshot

STEPS = 200


def beside_bare(cameras: list[str], size: tuple[int, int]) -> tuple[float, float]:
    """Seconds for a step of pick and place, and for its bare physics and rendering."""
    env = gymnasium.make("so106/PickPlace-v0", cameras=cameras, image_size=size)
    env.reset(seed=0)
    inner, ours_s, bare_s = env.unwrapped, [], []
    plant = inner.stack.backend.plant
    lenses = [replace(BUILT_IN[name], height=size[0], width=size[1]) for name in cameras]
    renderer = lenses and Renderer(inner.figures, Scene(inner.layout.obstacles), lenses)
    data = mujoco.MjData(plant.model)
    for _ in range(STEPS):
        action, before_s = inner.expert_action(), inner.time_s
        mujoco.mj_copyData(data, plant.model, plant.data)
        start_s = time.process_time()
        env.step(action)
        middle_s = time.process_time()
        mujoco.mj_step(plant.model, data, round((inner.time_s - before_s) / plant.dt_s))
        if renderer:
            renderer.draw(Snapshot(data.qpos, 0.0, ()), lenses)
        ours_s.append(middle_s - start_s)
        bare_s.append(time.process_time() - middle_s)
    if renderer:
        renderer.close()
    env.close()
    return float(np.mean(ours_s[5:])), float(np.mean(bare_s[5:]))


def nexus(cameras: list[str], size: tuple[int, int]) -> str:
    """Its steps a second as it comes."""
    if not find_spec("so101_nexus"):
        return "not installed"
    import so101_nexus
    import so101_nexus.mujoco

    config = so101_nexus.PickAndPlaceConfig()
    if cameras:
        kinds = so101_nexus.WristCamera, so101_nexus.OverheadCamera
        lenses = [kind(width=size[1], height=size[0]) for kind in kinds]
        config = so101_nexus.PickAndPlaceConfig(observations=[*config.observations, *lenses])
    env = gymnasium.make("MuJoCoPickAndPlace-v1", config=config)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [0.2 * env.action_space.sample() for _ in range(20 if cameras else STEPS)]
    env.step(actions[0])
    start_s = time.process_time()
    for action in actions:
        env.step(action)
    rate = len(actions) / (time.process_time() - start_s)
    env.close()
    return f"{rate:.0f}" if rate > 10 else f"{rate:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=20, help="for each expert")
    args = parser.parse_args()
    print(
        "| Cameras | ÷ bare MuJoCo | Target | Steps a second | so101-nexus |\n" + "|---" * 5 + "|"
    )
    two = ["wrist", "front"]
    for cameras, size in (([], (96, 96)), (two, (96, 96)), (two, (240, 320))):
        ours_s, bare_s = beside_bare(cameras, size)
        name, target = (f"Two, {size[1]} × {size[0]}", 1.2) if cameras else ("None", 2)
        figures = f"{ours_s / bare_s:.2f} | ≤ {target} | {1 / ours_s:.0f} | {nexus(cameras, size)}"
        print(f"| {name} | {figures} |", flush=True)
    for name in ENVIRONMENTS if args.episodes else ():
        env = gymnasium.make(f"so106/{name}-v0", randomisation=RANGES)
        done = sum(expert_episode(env, seed)["is_success"] for seed in range(args.episodes))
        print(f"{name}: the expert succeeds in {done} of {args.episodes}", flush=True)


if __name__ == "__main__":
    main()
