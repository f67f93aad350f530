"""A controller that follows every chunk exactly, so that IK and the planner are tested alone."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from so106_core.interface.checks import check_positions
from so106_core.interface.commands import Owner
from so106_core.interface.view import ActionSchema, ControllerView
from so106_description.figures import load_figures

FIGURES = load_figures()
SCHEMA = ActionSchema(
    joints=FIGURES.names,
    units=("rad",) * FIGURES.dof + ("m",),
    lower=tuple(FIGURES.lower),
    upper=tuple(FIGURES.upper),
    max_velocity=(2.0,) * FIGURES.dof + (0.1,),
    max_acceleration=(10.0,) * FIGURES.dof + (1.0,),
    max_jerk=(100.0,) * FIGURES.dof + (10.0,),
    max_effort=(2.0,) * len(FIGURES.names),
    mode="position",
    speed_scale=1.0,
    kp=(30.0,) * FIGURES.dof,
    kd=(1.0,) * FIGURES.dof,
    ki=(0.0,) * FIGURES.dof,
    stiffness=(200.0,) * 3 + (2.0,) * 3,
    control_rate_hz=1000.0,
    bus_rate_hz=100.0,
    calibrated=True,
    identified=True,
    tool="gripper",
)


class IdealController:
    """Follows the chunks of `source`, and keeps the arm's reference every 10 ms in `history`."""

    step_s = 0.01

    def __init__(self, source, start, now_s, **schema):
        self.source, self.now_s, self.schema = source, now_s, replace(SCHEMA, **schema)
        self.position, self.velocity = np.append(start, 0.0), np.zeros(len(start) + 1)
        self.fields = {"state": "holding", "owner": Owner.NONE, "owner_since_s": 0.0, "guard": ""}
        self.chunks, self.history, self.frozen = [], [self.q], False
        self._spline = None

    @property
    def q(self):
        return self.position[:-1].copy()

    def view(self):
        state = self.now_s, self.position.copy(), self.velocity.copy()
        return ControllerView(*state, grabbed=False, schema=self.schema, **self.fields)

    def update(self):
        """Update the source, and take its chunk, which the real controller must not refuse."""
        if chunk := self.source.update(self.now_s, self.view()):
            limits = np.array([self.schema.lower, self.schema.upper])[:, : len(chunk.names)]
            check_positions(chunk.positions, chunk.names, *limits)
            assert not chunk.velocities[-1].any(), "a chunk must end at rest"
            self.chunks.append(chunk)
            self.fields.update(owner=chunk.source, owner_since_s=chunk.ticket.sent_s)
            times_s = chunk.stamp_s + chunk.times_s
            self._spline = CubicHermiteSpline(times_s, chunk.positions, chunk.velocities)

    def tick(self):
        self.now_s += self.step_s
        if self._spline is not None and not self.frozen:
            time_s = min(self.now_s, self._spline.x[-1])
            q = self._spline(time_s)
            self.position[: len(q)], self.velocity[: len(q)] = q, self._spline(time_s, 1)
        self.history.append(self.q)

    def limit_shares(self):
        """The largest share of the speed, acceleration and jerk limits that the reference took."""
        limits = (self.schema.max_velocity, self.schema.max_acceleration, self.schema.max_jerk)
        return [
            np.abs(np.diff(self.history, order, axis=0)).max() / self.step_s**order / limit[0]
            for order, limit in enumerate(limits, 1)
        ]
