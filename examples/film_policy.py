"""Film a LeRobot policy in an environment: python film_policy.py POLICY_FOLDER out.gif

It made the README's picture, from the policy of docs/learning.md.
"""

import sys
from contextlib import closing
from dataclasses import replace

import gymnasium
import numpy as np
import torch
from lerobot.policies import get_policy_class, make_pre_post_processors
from PIL import Image

import so106_lab.envs  # noqa: F401
from so106_core.scene import Scene
from so106_description.cameras import BUILT_IN
from so106_sim.rendering import Renderer, Snapshot

folder, out = sys.argv[1:]
policy = get_policy_class("act").from_pretrained(folder)
prepare, finish = make_pre_post_processors(policy.config, folder)
env = gymnasium.make("so106/PickPlace-v0", end_on_success=False, duration_s=9).unwrapped
front = replace(BUILT_IN["front"], fov=0.78, width=400, height=300)
cameras = [front, replace(BUILT_IN["wrist"], width=240, height=300)]

frames = []
with closing(Renderer(env.figures, Scene(env.layout.obstacles), cameras, shadows=True)) as renderer:
    for seed in (0, 1):
        (seen, _), steps, ended = env.reset(seed=seed), 0, False
        policy.reset()
        while not ended:
            if steps % 6 == 0:
                pictures = renderer.draw(Snapshot.of(env.stack.backend.plant), cameras)
                frames.append(Image.fromarray(np.hstack(list(pictures.values()))))
            batch = {
                "observation.state": torch.from_numpy(seen["agent_pos"]),
                "observation.environment_state": torch.from_numpy(seen["environment_state"])[None],
            }
            action = finish(policy.select_action(prepare(batch)))[0].numpy()
            seen, _, terminated, truncated, info = env.step(action)
            steps, ended = steps + 1, terminated or truncated
        print(f"seed {seed}: {info['shortfall'] or 'success'}")

palette = frames[len(frames) // 4].quantize(32, Image.Quantize.FASTOCTREE)
first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
first.save(out, save_all=True, append_images=rest, duration=100, loop=0)  # Twice real time.
