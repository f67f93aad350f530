"""The unknowns, what is believed of them beforehand, and the equation that they must satisfy.

For each sliding joint, with k its stiffness:

    e + lead·ė = (load + armature·q̈ + damping·q̇ + friction(load, q̇)·sign q̇) / k

Here e = goal(t − delay) − q, `lead` is the servo's D term, and the load is the links' torque.
Only ratios to k appear, so a joint's own figures are fitted as such. The masses are shared between
the joints, which ties their stiffnesses to each other. Nothing but a known weight sets the scale.

A joint that gravity does not load is *slack*: it rattles in its backlash, which looks like delay.
It gets a free term in jerk to take that up, so that the delay comes from the loaded joints.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

from so106_core.arrays import Array, floats
from so106_core.chain import link_frames, pack_chain
from so106_core.dynamics import inverse_dynamics, mass_matrix, pack_bodies
from so106_core.robot import D_PERIOD_S, GRAVITY_M_S2, Figures
from so106_description.identified import GEAR_RANGES, RANGES, ArmModel, JointModel
from so106_lab.identification.signals import DELAYS_S, SPEEDS_RAD_S, Signals

_ANY = (-np.inf, np.inf)
_ENGAGING_NM = 0.12  # Gravity keeps a joint's gears engaged if it exceeds this,
_ENGAGING_RAD_S2 = 3.0  # and what this acceleration of its links takes.


class Unknowns:
    """The vector of unknowns: each one's place in it, and what it says of the arm.

    `beliefs` has four rows: each one's expected value, standard deviation, least and greatest.
    """

    def __init__(self, figures: Figures) -> None:
        self.figures, dof = figures, figures.dof
        rows: list[tuple[float, ...]] = []

        def add(count: int, mean: float, spread: float, bounds: tuple[float, ...] = _ANY) -> slice:
            rows.extend([(mean, spread, *bounds[:2])] * count)
            return slice(len(rows) - count, len(rows))

        # The logs of factors on every servo's stiffness and link's mass, and on each one's own.
        self.strength, self.own_strength = add(1, 0.0, math.log(1.8)), add(dof, 0.0, 0.15)
        self.mass, self.own_mass = add(1, 0.0, 0.15), add(dof, 0.0, 0.15)
        # Each centre of mass but the first, two ways across its joint's axis [m].
        self.shift = add(2 * (dof - 1), 0.0, 0.005)
        self.payload = add(1, 0.0, 1.0, RANGES["payload_kg"])
        self.weight = add(1, 0.0, 0.01)  # The log of the test weight's effect over its stated one.
        # Armature, damping and no-load friction over stiffness, as factors on the nominal ratios.
        self.armature, self.damping = (add(dof, 1.0, 3.0, (0.05, np.inf)) for _ in range(2))
        self.friction = add(dof, 1.0, 10.0, (0.0, np.inf))
        self.delay = add(1, 0.011, 0.05, RANGES["delay_s"])
        self.rattle = add(dof, 0.0, 1e-3)  # A slack joint's lead for each unit of jerk [s³].
        # What to add to each joint's load friction and stiction, and to all joints' two.
        self.own_shares, self.shares = add(2 * dof, 0.0, 0.1), add(2, 0.0, 0.2)
        # The logs of the factors on every joint's stiction speed and shape.
        self.fade, self.shape = add(1, 0.0, 0.7, (-2.5, 2.0)), add(1, 0.0, 1.0, (-0.6, 2.4))
        self.beliefs = floats(rows).T

        servos = [joint.servo.model for joint in figures.joints]
        self.nominal_stiffness = floats([joint.servo.stiffness for joint in figures.joints])
        own = [[s.armature, s.viscous + s.back_emf, s.friction] for s in servos]
        self._nominal_ratios = floats(own).T / self.nominal_stiffness
        self._nominal_gears = floats([[getattr(s, name) for s in servos] for name in GEAR_RANGES])
        # The two unit directions across each of the axes of the joints after the first.
        self.across = floats([np.eye(3)[np.abs(j.axis) < 0.5] for j in figures.joints[1:]])

    def stiffness(self, x: Array) -> Array:
        return floats(self.nominal_stiffness * np.exp(x[self.strength] + x[self.own_strength]))

    def ratios(self, x: Array) -> Array:
        """Armature, damping and friction over stiffness, a row each [s², s, rad]."""
        return self._nominal_ratios * floats([x[self.armature], x[self.damping], x[self.friction]])

    def gears(self, x: Array) -> Array:
        """Each of `GEAR_RANGES`, a row each. A share may be a little under zero."""
        shares = self._nominal_gears[:2] + x[self.own_shares].reshape(2, -1) + x[self.shares, None]
        return np.vstack([shares, self._nominal_gears[2:] * np.exp([x[self.fade], x[self.shape]])])

    def loads(self, x: Array) -> Array:
        """How much there is of each of the loads in `Equation`."""
        masses = np.exp(x[self.mass] + x[self.own_mass])
        return floats([*masses, *(np.repeat(masses[1:], 2) * x[self.shift]), *x[self.payload]])

    def model(self, x: Array) -> ArmModel:
        stiffness, masses = self.stiffness(x), self.loads(x)
        armature, damping, friction = self.ratios(x) * stiffness
        shifts = [np.zeros(3), *np.einsum("jk,jkx->jx", x[self.shift].reshape(-1, 2), self.across)]
        gears = dict(zip(GEAR_RANGES, self.gears(x), strict=True))
        joints = {
            joint.name: JointModel(
                stiffness=float(stiffness[i]),
                damping=float(damping[i]),
                friction=float(friction[i]),
                armature=float(armature[i]),
                link_mass=float(joint.link.mass * masses[i]),
                link_com=joint.link.com + shifts[i],
                servo=joint.servo.model.name,
                **{key: float(row[i].clip(*GEAR_RANGES[key][:2])) for key, row in gears.items()},
            )
            for i, joint in enumerate(self.figures.joints)
        }
        payload_kg, delay_s = x[self.payload].item(), x[self.delay].item()
        return ArmModel(self.figures.tool, joints, payload_kg, delay_s, self.figures.robot)


def _unit_torques(unknowns: Unknowns, signals: Signals) -> Array:
    """The torques of one unit of each load: the links, their shifts and the payload."""
    figures, dof = unknowns.figures, unknowns.figures.dof
    chain, bodies = pack_chain(figures), pack_bodies(figures)
    bodies[:, 13] = 0.0  # The armature is the joint's own.

    def alone(link: int, shift: Array) -> Array:
        part = np.zeros_like(bodies)
        part[link] = bodies[link]
        part[link, 1:4] += shift
        return part

    step_m = 1e-5
    parts = [alone(link, np.zeros(3)) for link in range(dof)]
    parts += [alone(1 + i, step_m * way) for i, ways in enumerate(unknowns.across) for way in ways]
    parts.append(np.zeros_like(bodies))
    parts[-1][-1, :4] = 1.0, *figures.tcp[:3, 3]

    torques, frames = np.empty((len(signals.position), len(parts), dof)), np.empty((dof + 1, 3, 4))
    motion = zip(signals.position, signals.velocity, signals.acceleration, torques, strict=True)
    for q, qd, qdd, row in motion:
        link_frames(chain, q, frames)
        for part, out in zip(parts, row, strict=True):
            inverse_dynamics(chain, part, frames, qd, qdd, GRAVITY_M_S2, out)
    torques[:, dof:-1] = (torques[:, dof:-1] - np.repeat(torques[:, 1:dof], 2, axis=1)) / step_m
    return floats(torques.transpose(0, 2, 1))


def _slack(figures: Figures, positions: Array) -> NDArray[np.bool_]:
    """Where each joint's gears may come out of mesh, by the nominal masses."""
    chain, bodies = pack_chain(figures), pack_bodies(figures)
    bodies[:, 13] = 0.0
    dof = figures.dof
    frames, inertia, rest = np.empty((dof + 1, 3, 4)), np.empty((dof, dof)), np.zeros(dof)
    gravity, needed = np.empty((2, len(positions), dof))
    for i, q in enumerate(positions):
        link_frames(chain, q, frames)
        inverse_dynamics(chain, bodies, frames, rest, rest, GRAVITY_M_S2, gravity[i])
        mass_matrix(chain, bodies, frames, inertia)
        needed[i] = _ENGAGING_NM + _ENGAGING_RAD_S2 * inertia.diagonal()
    return np.asarray(np.abs(gravity) < needed)


class Equation:
    """The equation at each sample. `weights_kg` is the test weight that the arm then carried."""

    def __init__(self, unknowns: Unknowns, signals: Signals, weights_kg: Array) -> None:
        self.unknowns, self.sliding = unknowns, signals.sliding > 0.0
        self._torques = _unit_torques(unknowns, signals)
        self._weight_torques = weights_kg[:, None] * self._torques[..., -1]
        self._motion = floats([signals.acceleration, signals.velocity, np.sign(signals.velocity)])
        slack = _slack(unknowns.figures, signals.position)
        self._rattle = signals.jerk * slack
        self.groups = self.sliding & slack, self.sliding & ~slack  # Each has its own noise.
        self._speeds = signals.speeds
        # On average the D term is of the rate one period ago.
        goal_rates = -CubicSpline(DELAYS_S, signals.goals)(DELAYS_S + D_PERIOD_S, 1)
        speed = signals.velocity - D_PERIOD_S * (
            signals.acceleration - D_PERIOD_S * signals.jerk / 2
        )
        lead_s = floats([joint.servo.lead_s for joint in unknowns.figures.joints])
        errors = signals.goals - signals.position + lead_s * (goal_rates - speed)
        self._lead = CubicSpline(DELAYS_S, errors)

    def misfit(self, x: Array) -> Array:
        """How far the goal led the joint, less how far the model says that it should [rad]."""
        unknowns = self.unknowns
        torque = (
            self._torques @ unknowns.loads(x) + np.exp(x[unknowns.weight]) * self._weight_torques
        )
        sliding, stiction, speed, shape = unknowns.gears(x)
        slow = np.einsum(
            "snj,sj->nj", self._speeds, np.exp(-((SPEEDS_RAD_S[:, None] / speed) ** shape))
        )
        torque += np.abs(torque) * (sliding + stiction * slow) * self._motion[2]
        own = (
            np.einsum("kj,knj->nj", unknowns.ratios(x), self._motion)
            + x[unknowns.rattle] * self._rattle
        )
        return floats(self._lead(x[unknowns.delay].item()) - torque / unknowns.stiffness(x) - own)

    def rms(self, x: Array, among: NDArray[np.bool_] | None = None) -> Array:
        """Each joint's misfit among some of the samples, or all in which it slides [rad]."""
        among = self.sliding if among is None else among
        squares = (self.misfit(x) ** 2 * among).sum(axis=0)
        return floats(np.sqrt(squares / np.maximum(among.sum(axis=0), 1)))
