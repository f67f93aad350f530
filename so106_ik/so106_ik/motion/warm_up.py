"""Runs every kernel of the tracker once, on an arm of its own."""

import numpy as np

from so106_core.arrays import floats
from so106_core.robot import TWIST_SIZE, Figures
from so106_ik.motion.constraints import Constraints
from so106_ik.motion.differential import DifferentialIk
from so106_ik.motion.path_followers import ChunkFollower, TwistFollower
from so106_ik.motion.pose_follower import PoseFollower
from so106_ik.motion.trajectory import Trajectory
from so106_ik.poses import checked_pose, pose_from_vector


def warm_up(figures: Figures) -> None:
    """Plan a reachable pose, one out of reach, a twist and a chunk."""
    constraints = Constraints(figures)
    parts = (constraints, Trajectory(constraints), DifferentialIk(constraints))
    home = checked_pose(constraints.pose(figures.poses["home"]))
    far = pose_from_vector([1, 0, 0, 0, 0, 0]) @ home
    for target in (home, far):
        follower = PoseFollower(*parts, target, "pose")
        follower.detours = True
        follower.plan(0.0)
    twist = TwistFollower(*parts, 0.0)
    twist.set_twist(np.full(TWIST_SIZE, 0.01), True, 0.0)
    twist.plan(0.0)
    ChunkFollower(*parts, floats([0.5, 1.0]), floats([home, far]), False).plan(0.0)
    constraints.in_reach(far, figures.poses["home"])
    constraints.clearance.nearest(figures.poses["home"])
