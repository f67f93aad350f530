"""A short made-up move that calls every kernel, so that the first real goal does not wait."""

import numpy as np

from so106_core.arrays import floats
from so106_core.robot import Figures
from so106_core.scene import Obstacle
from so106_ik import Kinematics
from so106_planner.goals import GoalSet
from so106_planner.replanner import PlannerSettings, Replanner
from so106_planner.spline import STEP_S, Plan
from so106_planner.world import World


def warm_up(figures: Figures, kinematics: Kinematics) -> None:
    """Compile or load the kernels."""
    home = figures.poses["home"]
    pose = kinematics.fk(home)
    x, y, z = pose[:3, 3]
    kinematics.solve_all(pose, home)
    pose[0, 3] += 10.0
    kinematics.solve(pose, home)

    rates = np.outer([1, 10, 100], np.ones(figures.dof))
    limits = floats([figures.lower[: figures.dof], figures.upper[: figures.dof], *rates])
    swing = 1.5 * np.eye(figures.dof)[0]
    world, plan = World(figures), Plan(0.0, home - swing, np.zeros_like(home), limits)
    goal = GoalSet("joint", floats([home + swing]))
    replanner = Replanner(goal, PlannerSettings(), np.random.default_rng(0), 0)
    world.actual.nearest(home)
    for step in range(8):
        now_s = step * STEP_S
        world.observe([Obstacle("ball", "sphere", (0.03,), (x, y, z + 0.1 * now_s))], now_s)
        world.refresh(now_s, 1.0)
        plan.advance(now_s)
        replanner.replan(plan, world, 0.0, limits, now_s)
