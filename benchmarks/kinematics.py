"""Inverse kinematics beside EAIK, mink and placo: the same poses, one run, one thread.

The poses are those of random joint vectors. The local solvers start from the zero pose, and a pose
counts as solved within 0.1 mm and 0.06°, inside the joint limits. Times are the process's CPU time,
the best of several interleaved rounds.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import mink
import mujoco
import numpy as np
import placo
from eaik.IK_HP import HPRobot

from so106_core.arrays import Array, floats
from so106_description.figures import load_figures
from so106_description.mjcf import build_mjcf
from so106_description.urdf import build_urdf
from so106_ik import Kinematics
from so106_ik.motion.costs import is_met
from so106_ik.poses import gaps

FIGURES = load_figures()
LOWER, UPPER, ZERO = FIGURES.lower[:6], FIGURES.upper[:6], np.zeros(6)
ARM = Kinematics()
STEPS = 12


class Entry(NamedTuple):
    run: Callable[[], Any]  # Solves every pose. Only this is timed.
    joints: Callable[[Any], Any] = lambda answer: answer  # One pose's result, as joint vectors.
    peer: str = ""
    target: float = 0.0


def eaik_entries(poses: Array) -> dict[str, Entry]:
    points = [np.zeros(3), *(joint.point for joint in FIGURES.joints), FIGURES.tcp[:3, 3]]
    robot = HPRobot(floats([joint.axis for joint in FIGURES.joints]), np.diff(points, axis=0))
    turned = poses.copy()  # EAIK's end frame is parallel to the base at zero.
    turned[:, :3, :3] = poses[:, :3, :3] @ FIGURES.tcp[:3, :3].T
    each = list(turned)

    def joints(answer: Any) -> Any:
        return (answer.Q + np.pi) % (2 * np.pi) - np.pi

    return {
        "EAIK, bare call": Entry(lambda: [robot.IK(pose) for pose in each], joints),
        "EAIK, batch": Entry(lambda: robot.IK_batched(each, num_worker_threads=1), joints),
    }


def mink_solver() -> Callable[[Array], Array]:
    model = mujoco.MjModel.from_xml_string(build_mjcf(FIGURES, visuals=False))
    configuration, limits = mink.Configuration(model), [mink.ConfigurationLimit(model)]
    task = mink.FrameTask("tcp", "site", 1.0, 0.3, lm_damping=0.1)

    def solve(pose: Array) -> Array:
        configuration.update(ZERO)
        task.set_target(mink.SE3.from_matrix(pose))
        for _ in range(STEPS):
            step = mink.solve_ik(configuration, [task], 1.0, "daqp", 1e-6, limits=limits)
            configuration.integrate_inplace(step, 1.0)
            if step @ step < 1e-8:
                break
        return floats(configuration.q)

    return solve


def placo_solver() -> Callable[[Array], Array]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "robot.urdf").write_text(build_urdf(FIGURES))
        robot = placo.RobotWrapper(folder, placo.Flags.ignore_collisions)
    solver = placo.KinematicsSolver(robot)
    solver.mask_fbase(True)
    solver.add_regularization_task(1e-4)
    task = solver.add_frame_task("tcp", np.eye(4))
    task.configure("tcp", "soft", 1.0, 0.09)

    def solve(pose: Array) -> Array:
        for name in FIGURES.arm_names:
            robot.set_joint(name, 0.0)
        task.T_world_frame = pose
        for _ in range(STEPS):
            robot.update_kinematics()
            step = solver.solve(True)
            if step @ step < 1e-8:
                break
        return floats([robot.get_joint(name) for name in FIGURES.arm_names])

    return solve


def solved(answers: Any, pose: Array) -> bool:
    return any(
        ((q >= LOWER - 1e-6) & (q <= UPPER + 1e-6)).all() and is_met(*gaps(ARM.fk(q), pose))
        for q in np.reshape(answers, (-1, 6))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--poses", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    joints = np.random.default_rng(0).uniform(LOWER, UPPER, (args.poses, 6))
    poses = floats([ARM.fk(q) for q in joints])
    each, by_mink, by_placo = list(poses), mink_solver(), placo_solver()
    entries = {
        "`solve_all`": Entry(
            lambda: [ARM.solve_all(pose) for pose in each], peer="EAIK, bare call", target=0.5
        ),
        "`solve`": Entry(
            lambda: [ARM.solve(pose, ZERO) for pose in each], lambda s: s.q, "EAIK, bare call", 1.0
        ),
        "`solve_batch`": Entry(lambda: ARM.solve_batch(poses), peer="EAIK, batch", target=0.2),
        **eaik_entries(poses),
        f"mink, {STEPS} steps": Entry(lambda: [by_mink(pose) for pose in each]),
        f"placo, {STEPS} steps": Entry(lambda: [by_placo(pose) for pose in each]),
    }
    shares = {
        name: np.mean([solved(entry.joints(a), p) for a, p in zip(entry.run(), poses, strict=True)])
        for name, entry in entries.items()
    }
    best_us = dict.fromkeys(entries, np.inf)
    for _ in range(args.rounds):
        for name, entry in entries.items():
            start_s = time.process_time()
            entry.run()
            best_us[name] = min(best_us[name], (time.process_time() - start_s) / len(poses) * 1e6)

    print("| Solver | Solved | µs a pose | ÷ peer | Target |\n|---|---|---|---|---|")
    for name, entry in entries.items():
        verdict = " | "
        if entry.peer:
            ratio = best_us[name] / best_us[entry.peer]
            verdict = f"{ratio:.2f} of {entry.peer} | ≤ {entry.target:g}"
        print(f"| {name} | {shares[name]:.0%} | {best_us[name]:.1f} | {verdict} |")


if __name__ == "__main__":
    main()
