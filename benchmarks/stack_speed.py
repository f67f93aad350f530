"""How many times faster than real time the in-process stack runs, on one core.

Time is this process's CPU time, all threads counted, with the kernels already compiled. Bare
MuJoCo on the same model is the floor: no stack can be faster.
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import mujoco

from so106_core.scene import Scene
from so106_description.scene_file import load_scene
from so106_ik import Kinematics
from so106_lab.evaluation import Sweep, evaluate
from so106_lab.stack import STEP_S, Stack

HOME = Scene(start=(0.0, -0.3, 0.2, 0.9, 0.0, 0.0))
STREAM_S = 0.02


def physics(seconds: float) -> float:
    plant = Stack(scene=HOME).backend.plant
    mujoco.mj_step(plant.model, plant.data, round(seconds / STEP_S))
    return seconds


def joint_stream(seconds: float, actuator: str = "servo") -> float:
    stack = Stack(scene=HOME, actuator=actuator)
    while stack.now_s < seconds:
        stack.send_joints([q + 0.2 * math.sin(2 * stack.now_s) for q in HOME.start])
        stack.run(STREAM_S)
    return stack.now_s


def pose_stream(seconds: float) -> float:
    stack, centre = Stack(scene=HOME), Kinematics().fk(HOME.start)
    while stack.now_s < seconds:
        pose = centre.copy()
        pose[1:3, 3] += 0.05 * math.sin(2 * stack.now_s), 0.05 * (1 - math.cos(2 * stack.now_s))
        stack.send_pose(pose)
        stack.run(STREAM_S)
    return stack.now_s


def over_the_wall(seconds: float) -> float:
    """To and fro with no pause, so that the planner is always at work."""
    scene = load_scene("wall")
    stack, goal = Stack(scene=scene), list(scene.start)
    while stack.now_s < seconds:
        goal[0] = -goal[0]
        stack.planner.set_joint_goal(stack.joint_message(goal), stack.now_s, stack.view())
        if not stack.run_until(lambda: stack.planner.status().state == "reached", 20.0):
            raise SystemExit(f"the planner did not get over the wall: {stack.planner.status()}")
    return stack.now_s


def episode(seconds: float) -> float:
    fixed = {"task": "wipe", "interface": "impedance", "duration_s": seconds}
    evaluate(Sweep(fixed=fixed, episodes=1))
    return seconds


CASES: dict[str, tuple[Callable[[float], float], str]] = {
    "Bare MuJoCo": (physics, ""),
    "Joint targets at 50 Hz": (joint_stream, "≥ 5"),
    "The same on torque motors": (lambda seconds: joint_stream(seconds, "ideal"), "≥ 5"),
    "Poses at 50 Hz, through IK": (pose_stream, "≥ 5"),
    "The planner, to and fro over a wall": (over_the_wall, "≥ 2"),
    "An `so106 eval` episode: wiping in impedance mode": (episode, "≥ 5"),
}


def speed(case: Callable[[float], float], seconds: float) -> float:
    start_s = time.process_time()
    return case(seconds) / (time.process_time() - start_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=9.0, help="simulated, in each turn")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    for case, _ in CASES.values():
        case(2.0)
    turns = [[speed(case, args.seconds) for case, _ in CASES.values()] for _ in range(args.turns)]
    medians = [statistics.median(column) for column in zip(*turns, strict=True)]
    print("| Case | × real time | Target | CPU ÷ bare MuJoCo's |\n|---|---|---|---|")
    for (name, (_, target)), median in zip(CASES.items(), medians, strict=True):
        print(f"| {name} | {median:.1f} | {target} | {medians[0] / median:.1f} |")


if __name__ == "__main__":
    main()
