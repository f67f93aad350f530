"""Each joint's bandwidth and delay margin in position mode, from a linear model of its loop.

    (J s² + c s + k) q = −C(s) e^(−sT) q,    C = (kp − k) + (kd − b) s + ki / s

The actuator's own spring k and damper b (a part of c) act at once. Only C, the rest of the gains,
crosses the bus and so suffers its delay T. A servo's D term acts on both k and C. The other joints
are taken as held, and dry friction, backlash, adaptation and the torque cap are left out.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from so106_core.arrays import Array
from so106_core.chain import link_frames, pack_chain
from so106_core.dynamics import mass_matrix, pack_bodies
from so106_core.robot import D_PERIOD_S
from so106_lab.stack import Stack

_OMEGA = np.geomspace(0.01, 3000.0, 4000)  # rad/s

Response = NDArray[np.complex128]
_S: Response = _OMEGA.astype(np.complex128) * 1j
_SAMPLED_RATE = ((1 - np.exp(-D_PERIOD_S * _S)) / D_PERIOD_S) ** 2 / _S  # A difference, held.


class Margins(NamedTuple):
    """Both are zero for an unstable joint."""

    bandwidth_hz: float  # Where feedback alone, with no feed-forward, follows 3 dB short.
    delay_margin_s: float  # The extra delay that makes it unstable. Infinite if none can.


def loop_margins(
    body: Response, local: Response, remote: Response, ahead: Response | float = 0.0
) -> Margins:
    """Judge one joint from its body's J s² + c s, and its feedback without and with delay.

    `ahead` acts on the reference alone.
    """
    whole = body + local + remote
    # With no root in the right half-plane, the phase ends at that of J s² without a turn lost.
    if abs(np.unwrap(np.angle(whole))[-1] - math.pi) > math.pi / 2:
        return Margins(0.0, 0.0)
    follows = np.abs((local + remote + ahead) / whole) >= math.sqrt(0.5)
    loop = remote / (body + local)
    crossings = np.flatnonzero(np.diff(np.abs(loop) > 1.0))
    spare_s = (np.angle(loop[crossings]) + math.pi) / _OMEGA[crossings]
    bandwidth_hz = float(_OMEGA[follows.argmin()]) / (2 * math.pi)
    return Margins(bandwidth_hz, float(spare_s.min(initial=math.inf)))


def joint_margins(stack: Stack) -> dict[str, Margins]:
    """The margins of the stack's true arm, at its present pose, gains and rates."""
    plant, info, gains = stack.backend.plant, stack.backend.info, stack.controller.settings
    tick_s = 1 / stack.controller.report.schema().control_rate_hz
    # A reading waits for the next tick, and that tick's command for the next bus cycle.
    delay_s = info.delay_s + 1 / info.rate_hz + tick_s / 2 + plant.settings.extra_delay_s
    inertias, found = _inertias(stack), {}
    for i, (joint, nominal) in enumerate(
        zip(plant.figures.joints, stack.figures.joints, strict=True)
    ):
        k, b, model = info.stiffness[i], info.damping[i], joint.servo.model
        strength = joint.servo.stiffness / nominal.servo.stiffness if k else 1.0
        spring = strength * (1 + (k > 0) * joint.servo.lead_s * _SAMPLED_RATE)
        remote = gains.kp[i] - k + (gains.kd[i] - b) * _S + gains.ki[i] / _S
        found[joint.name] = loop_margins(
            body=inertias[i] * _S**2 + model.viscous * _S,
            local=_S * (model.back_emf if b else 0.0) + spring * k,
            remote=spring * remote * np.exp(-delay_s * _S),
            ahead=(spring - strength) * b * _S,  # The goal holds b·v / k, so D acts on that too.
        )
    return found


def _inertias(stack: Stack) -> Array:
    plant, dof = stack.backend.plant, stack.figures.dof
    chain, frames, inertia = pack_chain(plant.figures), np.empty((dof + 1, 3, 4)), np.eye(dof)
    link_frames(chain, plant.position, frames)
    mass_matrix(chain, pack_bodies(plant.figures), frames, inertia)
    return inertia.diagonal()
