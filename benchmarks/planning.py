"""The planner beside OMPL's RRT-Connect, with every plan executed on the `servo` sim.

The peer checks poses with MuJoCo, keeps 15 mm from the table and the obstacles, and simplifies its
path. A generated problem counts only if the peer solves it. Contacts are MuJoCo's, every 1 ms.
TOPP-RA (`pip install toppra`) retimes each path at the same speed and acceleration limits.
Times are CPU time of one thread, so that other work on the machine counts against neither side.
"""

import argparse
import json
import time
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
import toppra
from ompl import base, geometric, util
from support import WORLD_CLEARANCE_M, Problem, generate

from so106_core.arrays import Array, floats
from so106_core.clearance import Clearance
from so106_core.interface.commands import Chunk
from so106_core.interface.view import ControllerView
from so106_core.robot import ARM_RATES
from so106_core.scene import Obstacle, Scene, Shape
from so106_description.figures import load_figures
from so106_description.mjcf import build_mjcf
from so106_description.scene_file import load_scene, parse_scene
from so106_lab.stack import Stack
from so106_planner.planner import Planner

ARM = load_figures()
GIVEN = Path(__file__).parents[2] / "shared/data/planning_problems.json"
PEER_TIMEOUT_S = 5.0


class Peer(NamedTuple):
    time_s: float
    length_rad: float


class Run(NamedTuple):
    succeeded: bool  # The goal was reached with no contact.
    first_motion_s: float
    length_rad: float
    least_room_m: float  # Between the true arm and the world.
    replans_s: list[float]
    real_time_factor: float
    poses: Array
    time_ratio: float  # The move's time, over the least that its own path allows.


class TimedPlanner(Planner):
    """Times each replan, and the wait from a goal to the first chunk that moves the arm."""

    def __init__(self) -> None:
        super().__init__(ARM)
        self.replans_s: list[float] = []
        self.first_motion_s = np.inf

    def update(self, now_s: float, view: ControllerView) -> Chunk | None:
        began_s = time.thread_time()
        chunk = super().update(now_s, view)
        spent_s = time.thread_time() - began_s
        if chunk is not None:
            if self.first_motion_s == np.inf and np.ptp(chunk.positions, axis=0).max() > 1e-3:
                self.first_motion_s = len(self.replans_s) * self.period_s + spent_s
            self.replans_s.append(spent_s)
        return chunk


def solve_with_peer(problem: Problem) -> Peer | None:
    xml = build_mjcf(ARM, Scene(problem.obstacles), visuals=False)
    spec = mujoco.MjSpec.from_string(xml)
    for geom in spec.worldbody.geoms:
        geom.margin = WORLD_CLEARANCE_M - 1e-4
    model = spec.compile()
    data = mujoco.MjData(model)
    qpos = data.qpos

    def is_valid(state: base.State) -> bool:
        qpos[:] = state[0:6]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        return bool(data.ncon == 0)

    space, bounds = base.RealVectorStateSpace(6), base.RealVectorBounds(6)
    for joint in range(6):
        bounds.setLow(joint, ARM.lower[joint])
        bounds.setHigh(joint, ARM.upper[joint])
    space.setBounds(bounds)
    space.setLongestValidSegmentFraction(0.005)  # 0.06 rad
    setup = geometric.SimpleSetup(space)
    setup.setStateValidityChecker(is_valid)
    start, goal = space.allocState(), space.allocState()
    start[0:6], goal[0:6] = problem.start.tolist(), problem.goal.tolist()
    setup.setStartAndGoalStates(start, goal)
    setup.setPlanner(geometric.RRTConnect(setup.getSpaceInformation()))
    setup.setup()
    began_s = time.thread_time()
    setup.solve(PEER_TIMEOUT_S)
    if not setup.haveExactSolutionPath():
        return None
    setup.simplifySolution()
    return Peer(time.thread_time() - began_s, setup.getSolutionPath().length())


def time_ratio(reference: Array) -> float:
    """Compare a reference, sampled every 10 ms, with TOPP-RA on the same path and limits."""
    along = np.append(0.0, np.linalg.norm(np.diff(reference, axis=0), axis=1).cumsum())
    moving = np.flatnonzero((along > 1e-4) & (along < along[-1] - 1e-4))
    knots = np.linspace(0.0, along[-1], round(along[-1] / 0.04) + 2)
    points = np.column_stack([np.interp(knots, along, joint) for joint in reference.T])
    limits = [
        toppra.constraint.JointVelocityConstraint(np.full(ARM.dof, ARM_RATES[0])),
        toppra.constraint.JointAccelerationConstraint(np.full(ARM.dof, ARM_RATES[1])),
    ]
    path, grid = toppra.SplineInterpolator(knots, points), np.linspace(0.0, along[-1], 600)
    best = toppra.algorithm.TOPPRA(limits, path, gridpoints=grid).compute_trajectory()
    return float(0.01 * len(moving) / best.duration)


def execute(problem: Problem) -> Run:
    stack = Stack(scene=Scene(problem.obstacles, tuple(problem.start)))
    plant, planner = stack.backend.plant, TimedPlanner()
    stack.attach(planner)
    stack.run(0.2)
    poses, reference, contacts = [], [], []

    def ended() -> bool:
        poses.append(plant.position[:6].copy())
        reference.append(stack.view().position[:6])
        return planner.status().state != "moving"

    began_s, simulated_s = time.thread_time(), stack.now_s
    planner.set_joint_goal(stack.joint_message(problem.goal), stack.now_s, stack.view())
    taking_s = time.thread_time() - began_s
    stack.wake(planner)
    stack.run_until(ended, 30.0, each=lambda: contacts.append(plant.data.ncon))
    factor = (stack.now_s - simulated_s) / (time.thread_time() - began_s)
    clearance = Clearance(ARM, problem.obstacles)
    return Run(
        planner.status().state == "reached" and not any(contacts),
        taking_s + planner.first_motion_s,
        float(np.linalg.norm(np.diff(poses, axis=0), axis=1).sum()),
        min(clearance.distances(q, 0.0, 0.05)[0] for q in poses),
        planner.replans_s,
        factor,
        floats(poses),
        time_ratio(floats(reference)),
    )


def spread_ms(times_s: list[float]) -> str:
    return " / ".join(f"{1e3 * value:.1f}" for value in np.percentile(times_s, [50, 99, 100]))


def compare(title: str, problems: list[tuple[Problem, Peer | None]]) -> None:
    runs = [execute(problem) for problem, _ in problems]
    both = [(run, peer) for run, (_, peer) in zip(runs, problems, strict=True) if peer]
    ours_s = np.median([run.first_motion_s for run, _ in both])
    theirs_s = np.median([peer.time_s for _, peer in both])
    length = np.median([run.length_rad / peer.length_rad for run, peer in both])
    failed = [p.name for run, (p, _) in zip(runs, problems, strict=True) if not run.succeeded]
    print(
        f"| {title} | {' '.join([f'{len(runs) - len(failed)} of {len(runs)}', *failed])} "
        f"| {1e3 * min(run.least_room_m for run in runs):.1f} "
        f"| {1e3 * ours_s:.1f} | {1e3 * theirs_s:.1f} | {ours_s / theirs_s:.2f} | {length:.2f} "
        f"| {np.median([run.time_ratio for run in runs]):.2f} "
        f"| {spread_ms([spent for run in runs for spent in run.replans_s])} "
        f"| {np.median([run.real_time_factor for run in runs]):.1f} |",
        flush=True,
    )


def crowded(problem: Problem, way: Array, count: int) -> Problem:
    """Strew small shapes all round the arm, leaving one known way open."""
    random, obstacles = np.random.default_rng(count), list(problem.obstacles)
    shapes: list[tuple[Shape, tuple[float, ...]]] = [
        ("box", (0.03, 0.03, 0.03)),
        ("sphere", (0.02,)),
        ("cylinder", (0.015, 0.04)),
    ]
    while len(obstacles) < count:
        x, y, z = random.uniform((-0.6, -0.6, 0.0), (0.6, 0.6, 0.7))
        shape, size = shapes[len(obstacles) % 3]
        new = Obstacle(f"piece{len(obstacles)}", shape, size, (x, y, z), (x, y, z))
        clearance = Clearance(ARM, [new])
        if all(clearance.distances(q, 0.0, 0.04)[0] > 0.03 for q in way):
            obstacles.append(new)
    return problem._replace(obstacles=tuple(obstacles))


def scale() -> None:
    scene = load_scene("wall")
    start = floats(scene.start)
    wall = Problem("wall", scene.obstacles, start, start * (-1, 1, 1, 1, 1, 1))
    way = execute(wall).poses[::4]
    print(
        "\n| Obstacles | Reached with no contact | First motion (ms) "
        "| Replan, median / p99 / most (ms) | Planner's peak memory (MB) |\n|---|---|---|---|---|"
    )
    for count in (5, 50, 500):
        problem = crowded(wall, way, count)
        run = execute(problem)
        stack = Stack(scene=Scene(problem.obstacles, scene.start))
        tracemalloc.start()
        stack.planner.set_joint_goal(stack.joint_message(problem.goal), stack.now_s, stack.view())
        stack.run(1.0)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"| {count} | {'yes' if run.succeeded else 'NO'} | {1e3 * run.first_motion_s:.1f} "
            f"| {spread_ms(run.replans_s)} | {peak_mb:.1f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=40, help="how many to generate")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--given", type=Path, default=GIVEN, help="more problems, as JSON")
    args = parser.parse_args()
    util.setLogLevel(util.LOG_NONE)
    util.RNG.setSeed(args.seed + 1)
    Planner(ARM).warm_up()

    print(
        "| Problems | Reached with no contact | Least room (mm) | First motion (ms) | OMPL (ms) "
        "| Ratio (target ≤ 0.5) | Length ÷ OMPL's (target ≤ 1.2) | Time ÷ TOPP-RA's (≤ 1.2) "
        "| Replan, median / p99 / most (ms; target ≤ 10) | Stack ÷ real time |\n"
        + "|---" * 10
        + "|"
    )
    if args.given.exists():
        given = [
            Problem(p["name"], parse_scene(p).obstacles, floats(p["start"]), floats(p["goal"]))
            for p in json.loads(args.given.read_text(encoding="utf-8"))
        ]
        compare("Given", [(problem, solve_with_peer(problem)) for problem in given])
    solvable: list[tuple[Problem, Peer | None]] = []
    for problem in generate(ARM, args.seed):
        if peer := solve_with_peer(problem):
            solvable.append((problem, peer))
        if len(solvable) >= args.problems:
            break
    compare("Generated", solvable)
    scale()


if __name__ == "__main__":
    main()
