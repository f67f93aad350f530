"""The planner in front of a controller that follows every chunk exactly."""

import numpy as np
import pytest

from ideal_controller import FIGURES, SCHEMA, IdealController
from so106_core.interface.commands import JointTarget
from so106_planner.planner import Planner


class PlannerRig(IdealController):
    """Steps a planner at its own rate. `speed_scale` lowers all three of the arm's rates."""

    def __init__(self, start, obstacles=(), seed=0, speed_scale=1.0):
        self.planner = Planner(FIGURES, seed=seed)
        scale = np.append([speed_scale] * FIGURES.dof, 1.0)
        keys = ("max_velocity", "max_acceleration", "max_jerk")
        rates = {key: tuple(scale * getattr(SCHEMA, key)) for key in keys}
        super().__init__(self.planner, start, 1.0, speed_scale=speed_scale, **rates)
        self.planner.set_obstacles(obstacles, self.now_s)

    @property
    def status(self):
        return self.planner.status()

    def send(self, q, names=FIGURES.arm_names):
        target = JointTarget(self.now_s, names, np.array(q, float), np.empty(0), np.empty(0))
        self.planner.set_joint_goal(target, self.now_s, self.view())

    def step(self):
        self.update()
        for _ in range(round(self.planner.period_s / self.step_s)):
            self.tick()

    def finish(self, timeout_s=30.0, each=None):
        """Run until the goal ends, and return the state word."""
        deadline_s = self.now_s + timeout_s
        while self.status.state == "moving" and self.now_s < deadline_s:
            if each:
                each(self)
            self.step()
        return self.status.state


@pytest.fixture
def rig():
    return PlannerRig
