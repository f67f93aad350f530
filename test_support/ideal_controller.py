"""A controller that follows every chunk exactly, so that IK and the planner are tested alone.

A stream of lone points has no exact answer, so from then on the real follower is used.
"""

from dataclasses import replace

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from so106_control.reference.channel import Channel
from so106_control.reference.chunks import Knots
from so106_control.reference.generator import ReferenceGenerator
from so106_control.reference.limits import pack_limits
from so106_control.reference.stream import StreamFollower
from so106_core.chain import pack_chain
from so106_core.interface.checks import check_positions
from so106_core.interface.commands import Owner
from so106_core.interface.view import ActionSchema, ControllerView
from so106_core.robot import ARM_RATES, TICK_RAD
from so106_description.figures import load_figures

FIGURES = load_figures()
SCHEMA = ActionSchema(
    joints=FIGURES.names,
    units=("rad",) * FIGURES.dof + ("m",),
    lower=tuple(FIGURES.lower),
    upper=tuple(FIGURES.upper),
    max_velocity=(2.0,) * FIGURES.dof + (0.1,),
    max_acceleration=(10.0,) * FIGURES.dof + (1.0,),
    max_jerk=ARM_RATES[2:] * FIGURES.dof + (10.0,),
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
        self._spline = self._stream = None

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
            self.chunks.append(chunk)
            self.fields.update(owner=chunk.source, owner_since_s=chunk.ticket.sent_s)
            if len(chunk.times_s) == 1:
                self._follow(chunk)
                return
            assert not chunk.velocities[-1].any(), "a chunk must end at rest"
            times_s = chunk.stamp_s + chunk.times_s
            if self._stream is not None:
                knots = Knots(times_s, chunk.positions, chunk.velocities)
                self._stream.chunk(chunk.stamp_s, range(len(chunk.names)), knots, self.now_s)
            self._spline = CubicHermiteSpline(times_s, chunk.positions, chunk.velocities)

    def _follow(self, chunk):
        schema, dof = self.schema, len(chunk.names)
        if self._stream is None:
            rates = 0.859 * np.array(
                [schema.max_velocity, schema.max_acceleration, schema.max_jerk]
            )
            limits = pack_limits(schema.lower[:dof], schema.upper[:dof], rates[:, :dof])
            generator = ReferenceGenerator(limits, 0.001)
            generator.restart(self.q, self.now_s)
            if self._spline is not None and self.now_s < self._spline.x[-1]:
                generator.state[1:] = [self._spline(self.now_s, order) for order in (1, 2)]
            self._stream = Channel(generator, StreamFollower(TICK_RAD, pack_chain(FIGURES)))
        rest = None if chunk.velocities is None else chunk.velocities[0]
        self._stream.position(chunk.stamp_s, range(dof), chunk.positions[0], rest)

    def tick(self):
        self.now_s += self.step_s
        if self._stream is not None and not self.frozen:
            self._stream.advance(self.now_s)
            self.position[:-1], self.velocity[:-1], _ = self._stream.generator.state
        elif self._spline is not None and not self.frozen:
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
