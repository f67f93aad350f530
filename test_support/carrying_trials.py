"""Carrying objects and tracing paths, on plants that differ from the model, judged by the truth."""

from __future__ import annotations

import numpy as np

from contact_trials import random_plant
from planning_problems import generate
from so106_core.arrays import Array, floats
from so106_core.chain import forward, pack_chain
from so106_core.robot import TOOL_FRAME
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_lab.stack import Stack
from so106_ros.client.paths import blended, timed_path
from so106_sim.backend import PlantSettings

_SIDE_M, _SPEED_M_S, _BLEND_M = 0.1, 0.1, 0.01


def _random_object(random: np.random.Generator) -> Obstacle:
    """A rod of up to 15 cm, a block or a ball, at any angle, of up to 100 g."""
    shape, size = (
        ("cylinder", (0.006, random.uniform(0.08, 0.15))),
        ("box", tuple(random.uniform(0.02, 0.07, 3))),
        ("sphere", (random.uniform(0.015, 0.035),)),
    )[random.integers(3)]
    place, turn = random.uniform([-0.02, -0.02, 0.0], [0.02, 0.02, 0.04]), random.normal(0, 0.8, 3)
    return Obstacle("load", shape, size, (*place,), (*turn,), random.uniform(0.01, 0.1), TOOL_FRAME)


def carry(seed: int) -> tuple[str, bool]:
    """Plan through a random problem with an object in the hand.

    Returns the planner's last state, and whether the arm or the object touched anything.
    """
    random, figures = np.random.default_rng(seed), load_figures()
    thing = _random_object(random)
    problems = generate(figures.holding([thing]), seed)
    problem = [next(problems) for _ in range(1 + seed % 4)][-1]
    scene = Scene((*problem.obstacles, thing), (*problem.start,))
    stack, touches = Stack(figures, scene, plant=random_plant(random)), []
    stack.run(1.0)
    stack.planner.set_joint_goal(stack.joint_message(problem.goal), stack.now_s, stack.view())
    stack.run_until(
        lambda: stack.planner.status().state != "moving",
        30.0,
        lambda: touches.append(stack.backend.plant.data.ncon),
    )
    return stack.planner.status().state, any(touches)


def square(
    seed: int, plant: PlantSettings | None = None, laps: int = 1
) -> list[tuple[float, float]]:
    """Trace a level 10 cm square at 100 mm/s, as `Arm.move_through` sends it. The last lap counts.

    Returns the tool's greatest distance from the blended path [m], and the greatest error in its
    speed over 0.1 s along the sides, as a share: for the reference, and then for the true tool.
    """
    random = np.random.default_rng(seed)
    stack = Stack(plant=plant or random_plant(random))
    stack.send_joints([0.1, -0.5, 0.6, 1.0, 0.0, 0.0])
    stack.run(3.0)
    chain = pack_chain(stack.figures)
    poses = np.tile(forward(chain, stack.view().position)[0], (5, 1, 1))
    poses[:, :2, 3] += _SIDE_M * floats([[0, 0], [0, 1], [-1, 1], [-1, 0], [0, 0]])
    times_s, path = timed_path(poses, _SPEED_M_S, _BLEND_M)
    for _ in range(laps):
        stack.ik.set_pose_chunk(times_s + 0.1, path, stack.now_s, stack.view(), paced=True)
        points = []
        for _ in range(round(100 * times_s[-1]) + 60):
            stack.run(0.01)
            both = forward(chain, stack.view().position)[0], stack.backend.plant.tool_pose()
            points.append([pose[:3, 3] for pose in both])
    return [_errors(track, poses[:, :3, 3]) for track in floats(points).swapaxes(0, 1)]


def _errors(track: Array, corners: Array) -> tuple[float, float]:
    line = blended(corners, _BLEND_M)[0]
    off_m = np.linalg.norm(track[:, None] - line, axis=2).min(axis=1)
    corner_m = np.linalg.norm(track[5:-5, None] - corners, axis=2).min(axis=1)
    speeds = np.linalg.norm(track[10:] - track[:-10], axis=1)[corner_m > 2 * _BLEND_M] / 0.1
    return float(off_m.max()), float(np.abs(speeds / _SPEED_M_S - 1).max())
