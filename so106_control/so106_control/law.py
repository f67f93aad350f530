"""The joint-space control law: feed-forward, PD and a bounded integral, for any actuator.

The law works out the torque that it wants, then subtracts what the actuator's own spring k and
damper b will give. The error is taken against the reference *at the time of the reading*, so a
late reading is no error. Feed-forward looks ahead by the actuation delay.
"""

import math
from typing import Any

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
from so106_control.settings import ControllerSettings
from so106_core.arrays import Array, Table
from so106_core.chain import link_frames, pack_chain
from so106_core.compiled import LEAF, kernel
from so106_core.dynamics import inverse_dynamics, pack_bodies
from so106_core.friction import dry_friction, pack_friction
from so106_core.interface.backend import BackendInfo, ServoState
from so106_core.robot import GRAVITY_M_S2, Figures

_FIELDS = (
    *("k", "b", "max_effort", "resolution", "viscous", "lead", "backlash", "kp", "kd", "ki"),
    "stiff",  # 1 where PD and the integral act; 0 where `soft_torque` does.
    "follow",  # How much of the reference's motion is fed forward, 0 to 1.
    *("position", "speed", "error", "error_rate", "soft_torque", "cushion", "blend", "gravity"),
    "frozen",  # 1 while a contact would teach the integral and the adaptation wrongly.
    "friction",  # What would hold the joint still under its present load.
    *("flank", "smooth"),  # Where the motor is in the backlash; the torque that motion needs.
    *("torque", "saturated"),  # What the last tick wanted, and the sign of any excess.
)
_RECORD = np.dtype([(name, np.float64) for name in _FIELDS])  # One object, so numba types it fast.

_BREAKAWAY_RAD_S = 0.025  # Friction's feed-forward is whole above this speed.
_BLEND_S = 0.1
_LOADED_NM, _CALMING = 0.2, 0.6
_MESHED_NM, _CROSSING_S, _CROSSED_SHARE = 0.01, 0.02, 0.9


@kernel
def _observe(
    table: Table,
    adaptation: tuple[Array, Array, Array, Array],
    reference: Array,
    q: Array,
    qd: Array,
    age_s: float,
    dt_s: float,
) -> None:
    for i in range(len(table)):
        joint, v, a = table[i], reference[1, i], reference[2, i]
        error = reference[0, i] - age_s * (v - a * age_s / 2) - q[i]
        joint["error"], joint["error_rate"] = error, v - a * age_s - qd[i]
        joint["position"], joint["speed"] = q[i], qd[i]
        ki, weights = joint["ki"] * joint["stiff"], adaptation[0][WEIGHT, i]
        if ki > 0.0 and dt_s > 0.0 and not joint["frozen"] and joint["saturated"] * error <= 0.0:
            step, play, friction = joint["resolution"], joint["backlash"], joint["friction"]
            learn(adaptation, i, error, v, joint["kp"], ki, step, play, friction, dt_s)
        # Enough for friction and for a model that is wrong by half, and no more: the integral
        # also pushes on whatever blocks the arm.
        bound = (0.5 + joint["friction"] + 1.1 * abs(joint["gravity"])) * (ki > 0.0)
        weights[BIAS] = min(max(weights[BIAS], -bound), bound)


@kernel(**LEAF)
def _crossing_speed(joint: Any, load: float, dt_s: float) -> float:
    """When the load changes sides, the motor has the backlash to cross on top of the motion."""
    flank = min(max(load / _MESHED_NM, -1.0), 1.0) * _CROSSED_SHARE * joint["backlash"] / 2
    speed = (flank - joint["flank"]) / (_CROSSING_S + dt_s)
    joint["flank"] += speed * dt_s
    return float(speed)


@kernel
def _command(
    table: Table,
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
    work, frames = np.zeros((7, len(table))), np.empty((len(table) + 1, 3, 4))
    lead, q, qd, qdd = work[0], work[1], work[2], work[3]
    motion, rest, static = work[4], work[5], work[6]
    for i in range(len(table)):
        joint = table[i]
        v, a = joint["follow"] * reference[1, i], joint["follow"] * reference[2, i]
        lead[i] = delay_s * (v + a * delay_s / 2)
        since_reading = reference[0, i] - joint["error"] - joint["position"]
        q[i] = joint["position"] + joint["follow"] * since_reading + lead[i]
        qd[i], qdd[i] = v + a * delay_s, a
    link_frames(chain, q, frames)
    inverse_dynamics(chain, bodies, frames, rest, rest, GRAVITY_M_S2, static)
    inverse_dynamics(chain, bodies, frames, qd, qdd, 0.0, motion)
    saturated = False
    for i in range(len(table)):
        joint = table[i]
        k, b, error, rate = joint["k"], joint["b"], joint["error"], joint["error_rate"]
        fed, rotor, weight = terms[FED, i], bodies[i, 13] * qdd[i], gravity * static[i]
        load = static[i] + motion[i] - rotor + joint["soft_torque"]
        joint["gravity"], joint["friction"] = static[i], dry_friction(gears[i], load, 0.0)
        sliding = min(max(qd[i] / _BREAKAWAY_RAD_S, -1.0), 1.0)
        # An unloaded link is held on one flank by its bearing's share of the friction.
        crossing = _crossing_speed(joint, load + 0.1 * gears[i, 0] * sliding, dt_s)
        crossing *= joint["stiff"] * (k > 0.0 and qd[i] != 0.0)
        fed[BIAS], fed[ARMATURE] = 1.0, model * rotor
        fed[LOAD] = model * (weight + motion[i] - rotor)
        fed[DRY] = model * sliding * dry_friction(gears[i], load, math.inf)
        fed[STICTION] = model * sliding * dry_friction(gears[i], load, qd[i]) - fed[DRY]
        fed[DRAG] = model * (joint["viscous"] + b) * (qd[i] + crossing)
        moving = fed[LOAD] - model * weight + fed[ARMATURE] + fed[DRY] + fed[STICTION] + fed[DRAG]
        moving += correction(terms, i) * joint["stiff"] * (joint["ki"] > 0.0)
        # The servo's D term would turn a step in torque into a kick. A lag undoes its lead, and
        # is a little the longer because that term is sampled.
        joint["smooth"] += (moving - joint["smooth"]) * dt_s / (dt_s + 1.3 * joint["lead"])
        torque = joint["smooth"] + model * (weight - b * qd[i])
        position, velocity = reference[0, i], joint["follow"] * reference[1, i]
        share = -model * (k * lead[i] + b * (qd[i] - velocity))
        if joint["stiff"] > 0.0:
            # A servo that chases an unloaded link across its backlash knocks it to and fro.
            play = joint["backlash"] / 2 * min(max(2.0 - abs(load) / _LOADED_NM, 0.0), 1.0)
            rattle = model * _CALMING * abs(sliding) * min(max(error, -play), play) * (k > 0.0)
            torque += joint["kp"] * (error - rattle) + joint["kd"] * rate
            share += k * error + b * rate
        else:  # Command the joint to where it is, so that the actuator's spring is slack.
            torque += joint["soft_torque"] + joint["cushion"]
            position = q[i] - lead[i]
        if fade < 0.0:  # A handover: start from the last torque.
            joint["blend"] = joint["torque"] - torque
        joint["blend"] *= abs(fade)
        torque += joint["blend"]
        joint["saturated"] = 0.0
        # The gears' drag presses on nothing. And a servo may be weaker than its model, so that
        # carrying the arm's weight looks like more torque than it is.
        side = math.copysign(1.0, torque)
        cap = joint["max_effort"] + max(side * joint["viscous"] * joint["speed"], 0.0)
        cap += max(side * joint["gravity"], 0.0) if k > 0.0 else 0.0
        if abs(torque) > cap:
            joint["saturated"], torque, saturated = side, side * cap, True
        joint["torque"] = torque
        out[0, i], out[1, i], out[2, i] = position, velocity, torque - share
    return saturated


class Law:
    """The law for the arm joints. `table` has a record of `_FIELDS` for each."""

    def __init__(self, figures: Figures, dt_s: float) -> None:
        self.chain, self.bodies = pack_chain(figures), pack_bodies(figures)
        self.gears = pack_friction([joint.servo.model for joint in figures.joints])
        self.table: Table = np.zeros(figures.dof, _RECORD)
        self.table["stiff"] = self.table["follow"] = 1.0
        self._adaptation = Adaptation(figures.dof, identified=figures.delay_s is not None)
        self.terms, self.weights = self._adaptation.terms, self._adaptation.terms[WEIGHT]
        self._dt_s, self._fade = dt_s, math.exp(-dt_s / _BLEND_S)
        self._handover = False
        self._delay_s = self._model = self._gravity = 0.0

    def configure(self, figures: Figures, info: BackendInfo, settings: ControllerSettings) -> None:
        """`figures` has the servos that the back end has, and whatever the tool holds."""
        servos = [joint.servo for joint in figures.joints]
        self.bodies, self.gears = pack_bodies(figures), pack_friction([s.model for s in servos])
        for i, (joint, servo) in enumerate(zip(self.table, servos, strict=True)):
            joint["k"], joint["b"] = info.stiffness[i], info.damping[i]
            joint["max_effort"], joint["resolution"] = info.max_effort[i], info.resolution[i]
            joint["viscous"], joint["backlash"] = servo.model.viscous, servo.model.backlash
            joint["lead"] = servo.lead_s if info.stiffness[i] > 0.0 else 0.0
        self.table["kp"], self.table["kd"], self.table["ki"] = settings.kp, settings.kd, settings.ki
        self._delay_s = float(info.delay_s)  # An integer from JSON would compile the law again.
        self._model = float(info.calibrated)  # With a joint reversed, the model would push wrongly.
        self._gravity = float(settings.gravity_compensation)

    def reset(self) -> None:
        """Forget the error, the integral, what has been learnt, and any blend."""
        self.table[list(_FIELDS[_FIELDS.index("error") :])] = 0.0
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
        """Fill the arm's columns of `out` (3 × n). Returns whether torque saturated."""
        fade, self._handover = -1.0 if self._handover else self._fade, False
        model = self.table, self._adaptation.terms, self.chain, self.bodies, self.gears
        timing = self._delay_s, self._dt_s
        return _command(*model, reference, *timing, self._model, self._gravity, fade, out)
