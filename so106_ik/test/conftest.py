"""`IkCore` in front of a controller that follows every chunk exactly."""

import numpy as np
import pytest

from ideal_controller import FIGURES, IdealController
from so106_core.interface.commands import Owner
from so106_ik import Kinematics
from so106_ik.tracker import IkCore


class IkRig(IdealController):
    """Steps the core at its own rate. `states` holds its state word every 10 ms."""

    def __init__(self, start=FIGURES.poses["home"], source=Owner.IK, **schema):
        self.core, self.kinematics, self.states = IkCore(FIGURES, source), Kinematics(), []
        super().__init__(self.core, start, 1000.0, **schema)

    @property
    def pose(self):
        return self.kinematics.fk(self.q)

    @property
    def poses(self):
        return np.array([self.kinematics.fk(q) for q in self.history])

    @property
    def state(self):
        return self.core.status().state

    @property
    def values(self):
        return self.core.status().values

    def send(self, kind, *values, **options):
        getattr(self.core, f"set_{kind}")(*values, self.now_s, self.view(), **options)
        self.update()

    def run(self, seconds):
        for _ in range(round(seconds / self.step_s)):
            self.tick()
            if len(self.history) % 2:
                self.update()
            self.states.append(self.state)

    def settle(self, timeout_s=20.0):
        """Run until the core has an outcome and the reference is at rest."""
        for _ in range(round(timeout_s / 0.1)):
            self.run(0.1)
            if self.state != "tracking" and np.abs(self.history[-1] - self.history[-9]).max() == 0:
                return self.state
        raise AssertionError(f"still {self.core.status()}")

    def go(self, pose):
        self.send("pose", pose)
        return self.settle()


@pytest.fixture
def ik_rig():
    return IkRig
