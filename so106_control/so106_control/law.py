"""The joint-space control law: feed-forward, PD and a bounded integral, for any actuator.

The law works out the torque that it wants, then subtracts what the actuator's own spring k and
damper b will give. The error is taken against the reference *at the time of the reading*, so a
late reading is no error. Feed-forward looks ahead by the actuation delay.
"""

import math

import numpy as np

from so106_control.adaptation import (
    ARMATURE,
    BIAS,
    DRAG,
    DRY,
    FED,
    LOAD,
    STICTION,
    WEIGHT,
    Adaptation,
    correction,
    learn,
)
from so106_control.settings import Settings
from so106_core.arrays import Array, floats
from so106_core.chain import link_frames, pack_chain
from so106_core.compiled import kernel
from so106_core.dynamics import inverse_dynamics, pack_bodies
from so106_core.friction import dry_friction, pack_friction
from so106_core.interface.backend import BackendInfo, ServoState
from so106_core.robot import GRAVITY_M_S2, Figures

# The law's table has one column for each arm joint, and these rows.
K, B, MAX_EFFORT, RESOLUTION, VISCOUS, LEAD, BACKLASH, KP, KD, KI = range(10)
STIFF = 10  # 1 where PD and the integral act; 0 where SOFT_TORQUE does.
FOLLOW = 11  # How much of the reference's motion is fed forward, 0 to 1.
ERROR, ERROR_RATE, POSITION, SPEED, SOFT_TORQUE, BLEND, GRAVITY = range(12, 19)
FRICTION = 19  # What would hold the joint still under its present load.
_FLANK, _SMOOTH = 20, 21  # Where the motor is in the backlash; the torque that motion needs.
TORQUE, SATURATED = 22, 23  # What the last tick wanted, and the sign of any excess.

_BREAKAWAY_RAD_S = 0.025  # Friction's feed-forward is whole above this speed.
_BLEND_S = 0.1
_MESHED_NM, _CROSSING_S, _CROSSED_SHARE = 0.01, 0.02, 0.9


@kernel
def _observe(
    table: Array,
    adaptation: tuple[Array, Array, Array, Array],
    reference: Array,
    q: Array,
    qd: Array,
    age_s: float,
    dt_s: float,
) -> None:
    for i in range(6):
        v, a = reference[1, i], reference[2, i]
        error = reference[0, i] - age_s * (v - a * age_s / 2) - q[i]
        table[ERROR, i], table[ERROR_RATE, i] = error, v - a * age_s - qd[i]
        table[POSITION, i], table[SPEED, i] = q[i], qd[i]
        ki, weights = table[KI, i] * table[STIFF, i], adaptation[0][WEIGHT, i]
        if ki > 0.0 and dt_s > 0.0 and table[SATURATED, i] * error <= 0.0:
            step, play, friction = table[RESOLUTION, i], table[BACKLASH, i], table[FRICTION, i]
            learn(adaptation, i, error, v, table[KP, i], ki, step, play, friction, dt_s)
        # Enough for friction and for a model that is wrong by half, and no more: the integral
        # also pushes on whatever blocks the arm.
        bound = (0.5 + table[FRICTION, i] + 1.1 * abs(table[GRAVITY, i])) * (ki > 0.0)
        weights[BIAS] = min(max(weights[BIAS], -bound), bound)


@kernel
def _crossing_speed(table: Array, i: int, load: float, dt_s: float) -> float:
    """When the load changes sides, the motor has the backlash to cross on top of the motion."""
    flank = min(max(load / _MESHED_NM, -1.0), 1.0) * _CROSSED_SHARE * table[BACKLASH, i] / 2
    speed = (flank - table[_FLANK, i]) / (_CROSSING_S + dt_s)
    table[_FLANK, i] += speed * dt_s
    return float(speed)


@kernel
def _command(
    table: Array,
    terms: Array,
    chain: Array,
    bodies: Array,
    gears: Array,
    reference: Array,
    delay_s: float,
    dt_s: float,
    model: float,
    gravity: float,
    fade: float,
    out: Array,
) -> bool:
    """Fill `out` (3 × n) with position, velocity and effort. Returns whether torque saturated."""
    work, frames = np.zeros((6, 6)), np.empty((7, 3, 4))
    lead, q, qd, qdd, motion, rest = work[0], work[1], work[2], work[3], work[4], work[5]
    for i in range(6):
        v, a = table[FOLLOW, i] * reference[1, i], table[FOLLOW, i] * reference[2, i]
        lead[i] = delay_s * (v + a * delay_s / 2)
        since_reading = reference[0, i] - table[ERROR, i] - table[POSITION, i]
        q[i] = table[POSITION, i] + table[FOLLOW, i] * since_reading + lead[i]
        qd[i], qdd[i] = v + a * delay_s, a
    link_frames(chain, q, frames)
    inverse_dynamics(chain, bodies, frames, rest, rest, GRAVITY_M_S2, table[GRAVITY])
    inverse_dynamics(chain, bodies, frames, qd, qdd, 0.0, motion)
    saturated = False
    for i in range(6):
        k, b, error, rate = table[K, i], table[B, i], table[ERROR, i], table[ERROR_RATE, i]
        fed, rotor, weight = terms[FED, i], bodies[i, 13] * qdd[i], gravity * table[GRAVITY, i]
        load = table[GRAVITY, i] + motion[i] - rotor + table[SOFT_TORQUE, i]
        table[FRICTION, i] = dry_friction(gears[i], load, 0.0)
        sliding = min(max(qd[i] / _BREAKAWAY_RAD_S, -1.0), 1.0)
        # An unloaded link is held on one flank by its bearing's share of the friction.
        crossing = _crossing_speed(table, i, load + 0.1 * gears[i, 0] * sliding, dt_s)
        crossing *= table[STIFF, i] * (k > 0.0 and qd[i] != 0.0)
        fed[BIAS], fed[ARMATURE] = 1.0, model * rotor
        fed[LOAD] = model * (weight + motion[i] - rotor)
        fed[DRY] = model * sliding * dry_friction(gears[i], load, math.inf)
        fed[STICTION] = model * sliding * dry_friction(gears[i], load, qd[i]) - fed[DRY]
        fed[DRAG] = model * (table[VISCOUS, i] + b) * (qd[i] + crossing)
        moving = fed[LOAD] - model * weight + fed[ARMATURE] + fed[DRY] + fed[STICTION] + fed[DRAG]
        moving += correction(terms, i) * table[STIFF, i] * (table[KI, i] > 0.0)
        # The servo's D term would turn a step in torque into a kick. A lag undoes its lead, and
        # is a little the longer because that term is sampled.
        table[_SMOOTH, i] += (moving - table[_SMOOTH, i]) * dt_s / (dt_s + 1.3 * table[LEAD, i])
        torque = table[_SMOOTH, i] + model * (weight - b * qd[i])
        position, velocity = reference[0, i], table[FOLLOW, i] * reference[1, i]
        share = -model * (k * lead[i] + b * (qd[i] - velocity))
        if table[STIFF, i] > 0.0:
            torque += table[KP, i] * error + table[KD, i] * rate
            share += k * error + b * rate
        else:  # Command the joint to where it is, so that the actuator's spring is slack.
            torque += table[SOFT_TORQUE, i]
            position = q[i] - lead[i]
        if fade < 0.0:  # A handover: start from the last torque.
            table[BLEND, i] = table[TORQUE, i] - torque
        table[BLEND, i] *= abs(fade)
        torque += table[BLEND, i]
        table[SATURATED, i] = 0.0
        # The gears' drag presses on nothing. And a servo may be weaker than its model, so that
        # carrying the arm's weight looks like more torque than it is.
        side = math.copysign(1.0, torque)
        cap = table[MAX_EFFORT, i] + max(side * table[VISCOUS, i] * table[SPEED, i], 0.0)
        cap += max(side * 0.8 * table[GRAVITY, i], 0.0) if k > 0.0 else 0.0
        if abs(torque) > cap:
            table[SATURATED, i], torque, saturated = side, side * cap, True
        table[TORQUE, i] = torque
        out[0, i], out[1, i], out[2, i] = position, velocity, torque - share
    return saturated


class Law:
    """The law for the six arm joints. `table`'s rows are named above."""

    def __init__(self, figures: Figures, dt_s: float) -> None:
        self.chain, self.bodies = pack_chain(figures), pack_bodies(figures)
        self.gears = pack_friction([joint.servo.model for joint in figures.joints])
        self.table = np.zeros((SATURATED + 1, 6))
        self.table[STIFF] = self.table[FOLLOW] = 1.0
        self._adaptation = Adaptation(6, identified=figures.delay_s is not None)
        self._dt_s, self._fade = dt_s, math.exp(-dt_s / _BLEND_S)
        self._handover = False
        self._delay_s = self._model = self._gravity = 0.0

    def configure(self, figures: Figures, info: BackendInfo, settings: Settings) -> None:
        """`figures` has the servos that the back end has."""
        servos = [joint.servo for joint in figures.joints]
        self.bodies, self.gears = pack_bodies(figures), pack_friction([s.model for s in servos])
        actuator = [info.stiffness, info.damping, info.max_effort, info.resolution]
        self.table[K : RESOLUTION + 1] = floats(actuator)[:, :6]
        own = [(s.model.viscous, s.lead_s, s.model.backlash) for s in servos]
        self.table[VISCOUS : BACKLASH + 1] = floats(own).T
        self.table[LEAD] *= self.table[K] > 0.0
        self.table[KP : KI + 1] = settings.kp, settings.kd, settings.ki
        self._delay_s = info.delay_s
        self._model = float(info.calibrated)  # With a joint reversed, the model would push wrongly.
        self._gravity = float(settings.gravity_compensation)

    def reset(self) -> None:
        """Forget the error, the integral, what has been learnt, and any blend."""
        self.table[ERROR : ERROR_RATE + 1] = self.table[SOFT_TORQUE:] = 0.0
        self._adaptation.reset()
        self._handover = False

    def blend(self) -> None:
        """Let the next tick's torque equal the last one's, and fade the difference out."""
        self._handover = True

    def observe(self, reference: Array, age_s: float, state: ServoState, dt_s: float) -> None:
        """Take a reading that is `age_s` older than the reference and `dt_s` after the last."""
        reading = state.position, state.velocity, age_s, dt_s
        _observe(self.table, self._adaptation.arrays, reference, *reading)

    def command(self, reference: Array, out: Array) -> bool:
        """Fill the first six columns of `out` (3 × n). Returns whether torque saturated."""
        fade, self._handover = -1.0 if self._handover else self._fade, False
        model = self.table, self._adaptation.terms, self.chain, self.bodies, self.gears
        timing = self._delay_s, self._dt_s
        return _command(*model, reference, *timing, self._model, self._gravity, fade, out)
