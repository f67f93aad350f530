"""Teleoperation's core on an in-process stack."""

import contextlib

import numpy as np

from so106_core.errors import Refusal
from so106_core.interface.commands import Chunk
from so106_core.scene import Scene
from so106_ik import Kinematics
from so106_lab.stack import Stack
from so106_teleop.core import Teleop
from so106_teleop.orders import Call, PoseGoal

KINEMATICS = Kinematics()
HOME = KINEMATICS.figures.poses["home"]


class Desk:
    """Does the node's job, and keeps all that the core sent."""

    def __init__(self, obstacles=(), start=HOME, figures=None, stack=None):
        self.stack = stack or Stack(figures, Scene(obstacles, tuple(start)))
        self.core = Teleop(self.stack.figures)
        self.planner = self.stack.planner  # It is made on first use, which must not be in a step.
        self.period_s, self.set_obstacles = self.core.period_s, self.core.set_obstacles
        self.sent, self.frozen = [], False
        self.stack.attach(self)
        self.stack.run(0.05)

    @property
    def now(self):
        return self.stack.now_s

    def update(self, now_s, view):
        if self.frozen:
            return None
        core, controller = self.core, self.stack.controller
        core.observe(now_s, view)
        for order in core.take_orders(now_s):
            self.sent.append(order)
            if isinstance(order, Call) and order.service == "stop":
                controller.stop(now_s)
            elif isinstance(order, Chunk):
                controller.chunk(order, now_s)
            elif isinstance(order, PoseGoal):
                self.planner.set_pose_goal(order.pose, now_s, view)
            elif order == Call("home"):
                self.planner.go_to("home", now_s, view)
            elif not isinstance(order, Call):
                controller.target_joint(order, now_s)
        chunk, grabbed = core.update(now_s, view), core.heartbeat(now_s)
        if grabbed is not None:
            controller.grab(grabbed, now_s)
        self.sent += [thing for thing in (chunk, grabbed) if thing is not None]
        return chunk

    def commanded(self):
        return KINEMATICS.fk(self.stack.view().position[:6])

    def gap(self, pose):
        return np.linalg.norm(self.stack.backend.plant.tool_pose()[:3, 3] - pose[:3, 3])

    def pull(self, shift, seconds=0.5, who="a"):
        """Grab the handle and drag it at 20 Hz. Returns where it ends."""
        start = self.core.handle
        self.core.grab(who, self.now)
        for share in np.linspace(0, 1, round(20 * seconds) + 1)[1:]:
            pose = moved(start, share * np.array(shift))
            self.core.drag(who, pose, self.now)
            self.stack.run(0.05)
        return pose

    def policy(self):
        """Stream a sway of the base, at 50 Hz."""
        if round(self.now * 1000) % 20 == 0:
            with contextlib.suppress(Refusal):
                self.stack.send_joints({"shoulder_pan": 0.4 * np.sin(2 * self.now)})


def moved(pose, shift):
    pose = pose.copy()
    pose[:3, 3] += shift
    return pose
