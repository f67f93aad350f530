"""Runs every kernel of the tracker once, on an arm of its own."""

import numpy as np

from so106_description.arrays import floats
from so106_description.figures import Figures
from so106_ik.motion.course_jobs import ChunkJob, TwistJob
from so106_ik.motion.differential import Differential
from so106_ik.motion.mover import Mover
from so106_ik.motion.pose_job import PoseJob
from so106_ik.motion.room import Room
from so106_ik.poses import checked_pose


def warm_up(figures: Figures) -> None:
    """Plan a reachable pose, one out of reach, a twist and a chunk."""
    room = Room(figures)
    parts = (room, Mover(room), Differential(room))
    home = checked_pose(room.pose(figures.poses["home"]))
    far = home.copy()
    far[0, 3] += 1.0
    for target in (home, far):
        job = PoseJob(*parts, target, "pose")
        job.detours = True
        job.plan(0.0)
    twist = TwistJob(*parts, home)
    twist.set_twist(np.full(6, 0.01), True, 0.0)
    twist.plan(0.0)
    ChunkJob(*parts, floats([0.5, 1.0]), floats([home, far])).plan(0.0)
    room.in_reach(far, figures.poses["home"])
