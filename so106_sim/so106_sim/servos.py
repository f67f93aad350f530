"""The Feetech STS servo's own loop: encoder, internal target, PID law, duty and overload trip.

An internal target chases the goal at a bounded speed, as Rhoban's BAM project found. The law is
that of firmware 3.10, as 0o8o0-blip/sts3215-firmware describes it; the load register in K-Scale's
logs confirms its P term, dead zone and start force. The motor's torque is linear in duty and speed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from so106_core.arrays import Array, Table
from so106_core.compiled import LEAF, kernel
from so106_core.robot import D_PERIOD_S, DUTY_PER_P, TICK_RAD, Servo
from so106_sim.plant import Plant

_MAX_DUTY = 0.97
_STALL_TICKS = 50  # A joint that gets further than this under strain has not stalled.
# Duty for each unit of a gain's register: P by the tick, D by the tick of change over its
# period, and I by the tick-second, summed at 1 kHz.
_DUTY_PER_D, _DUTY_PER_I = DUTY_PER_P / 2, 1 / 500

_FIELDS = (
    # How it is mounted: ticks = direction × angle / TICK_RAD + zero, rounded. It counts turns.
    "direction",
    "zero",
    "gearing",  # Servo radians for each unit of its joint.
    "hinged",  # It turns a jaw, whose angle is in `qpos`, and not two sliding fingers.
    # The motor.
    "polarity",  # −1: it turns against its duty, so that the loop runs away.
    "full_duty_torque",
    "back_emf",
    "stall_torque",
    "top_speed",  # ticks/s
    # Settings. Distances are in ticks, and duties are fractions.
    "drive",  # OFF, POSITION, SPEED or DUTY
    "goal",  # A position, a speed or a duty, as `drive` says.
    "p",
    "d",
    "i",
    "dead_zone",
    "start_duty",
    "max_speed",
    "max_acceleration",  # 0: no limit
    "max_duty",
    "overload_duty",
    "overload_time_s",
    "duty_after_overload",
    # State.
    "ticks",
    "speed",
    "target",
    "target_speed",
    "integral",
    "sampled_error",
    "error_change",
    "since_sample_s",
    "demand",  # The duty, before an overload trip cuts it.
    "duty",
    "strained_s",
    "strained_from",
    "overloaded",
)
OFF, POSITION, SPEED, DUTY = 0.0, 1.0, 2.0, 3.0
# One object for all tables: numba would compare two equal ones, field by field, at each call.
_RECORD = np.dtype([(name, np.float64) for name in _FIELDS])


def servo_table(servos: Sequence[Servo]) -> Table:
    """A record of `_FIELDS` for each servo: limp, and turning its joint directly."""
    table = np.zeros(len(servos), _RECORD)
    for record, servo in zip(table, servos, strict=True):
        for name in ("full_duty_torque", "back_emf", "stall_torque"):
            record[name] = getattr(servo.model, name)
        record["p"], record["d"], record["dead_zone"] = servo.p, servo.d, servo.dead_zone
        record["start_duty"] = servo.start_force / 1000
        record["max_speed"] = record["top_speed"] = servo.model.max_speed / TICK_RAD
    table["direction"] = table["polarity"] = table["gearing"] = table["max_duty"] = 1.0
    table["overload_duty"], table["overload_time_s"], table["duty_after_overload"] = 0.8, 2.0, 0.2
    return table


class Servos:
    """One servo on each joint of a plant."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self.table = servo_table(plant.figures.servos)
        self.table["gearing"] = plant.figures.gearing
        self.table["hinged"][-1] = bool(plant.figures.jaws and plant.figures.jaws.hinge)
        self.table["overload_duty"] = plant.settings.overload_duty
        self.sense()

    def torque(self, index: int) -> float:
        """What one motor gives just now [N·m]."""
        return float(self._plant.ctrl[index])

    def sense(self) -> None:
        """Read the encoders without letting time pass."""
        plant = self._plant
        drive(self.table, plant.qpos, plant.qvel, plant.motor_dofs, 0.0, plant.ctrl)

    def step(self) -> None:
        """Advance the plant one step, then set each motor's torque from the new reading."""
        plant = self._plant
        plant.step()
        drive(self.table, plant.qpos, plant.qvel, plant.motor_dofs, plant.dt_s, plant.ctrl)


@kernel(**LEAF)
def drive(
    table: Table, qpos: Array, qvel: Array, motor_dofs: NDArray[np.int64], dt_s: float, out: Array
) -> None:
    """Read each encoder, run its loop for `dt_s`, and put its motor's torque in `out` [N·m]."""
    for j in range(len(table)):
        servo = table[j]
        if j < len(motor_dofs):
            position, speed, motor_speed = qpos[j], qvel[j], qvel[motor_dofs[j]]
        elif servo["hinged"]:
            position, speed = qpos[j] / servo["gearing"], qvel[j] / servo["gearing"]
            motor_speed = speed
        else:  # The gripper: each finger has half of the opening.
            position, speed = qpos[j] + qpos[j + 1], qvel[j] + qvel[j + 1]
            motor_speed = speed
        scale = servo["direction"] * servo["gearing"] / TICK_RAD
        servo["ticks"] = np.floor(position * scale + servo["zero"] + 0.5)
        servo["speed"] = speed * scale

        if servo["drive"] != POSITION:
            servo["target"], servo["target_speed"], servo["integral"] = servo["ticks"], 0.0, 0.0
            servo["sampled_error"] = servo["error_change"] = 0.0
        if servo["drive"] == OFF:
            servo["demand"] = servo["duty"] = servo["strained_s"] = out[j] = 0.0
            continue
        if servo["drive"] == POSITION:
            duty = _position_duty(servo, dt_s)
        elif servo["drive"] == SPEED:  # Its gains are unpublished: a plain, stiff speed loop.
            duty = (3 * servo["goal"] - 2 * motor_speed * scale) / servo["top_speed"]
        else:
            duty = servo["goal"]

        limit = min(servo["max_duty"], _MAX_DUTY)
        servo["demand"] = min(max(duty, -limit), limit)
        if servo["overloaded"]:
            limit = min(limit, servo["duty_after_overload"])
        servo["duty"] = duty = min(max(duty, -limit), limit)
        moving = abs(servo["ticks"] - servo["strained_from"]) > _STALL_TICKS
        if moving or abs(duty) <= servo["overload_duty"]:
            servo["strained_s"], servo["strained_from"] = 0.0, servo["ticks"]
        else:
            servo["strained_s"] += dt_s
        if servo["strained_s"] > servo["overload_time_s"]:
            servo["overloaded"] = 1.0

        torque = servo["direction"] * servo["polarity"] * servo["full_duty_torque"] * duty
        torque -= servo["back_emf"] * motor_speed * servo["gearing"]
        out[j] = min(max(torque, -servo["stall_torque"]), servo["stall_torque"])


@kernel(**LEAF)
def _position_duty(servo: Any, dt_s: float) -> float:
    gap = servo["goal"] - servo["target"]
    speed = math.copysign(servo["max_speed"], gap)
    if servo["max_acceleration"] > 0:
        change = servo["max_acceleration"] * dt_s
        can_stop = math.sqrt(2 * servo["max_acceleration"] * abs(gap))
        speed = min(max(speed, -can_stop), can_stop)
        speed = min(max(speed, servo["target_speed"] - change), servo["target_speed"] + change)
    servo["target_speed"] = speed
    arrives = speed * gap >= 0 and abs(speed * dt_s) >= abs(gap)
    servo["target"] = servo["goal"] if arrives else servo["target"] + speed * dt_s

    error = servo["target"] - servo["ticks"]
    error -= min(max(error, -servo["dead_zone"]), servo["dead_zone"])
    servo["since_sample_s"] += dt_s
    if servo["since_sample_s"] > D_PERIOD_S - dt_s / 2:
        servo["error_change"] = error - servo["sampled_error"]
        servo["sampled_error"], servo["since_sample_s"] = error, 0.0
    total = servo["integral"] + servo["i"] * _DUTY_PER_I * error * dt_s
    servo["integral"] = min(max(total, -_MAX_DUTY), _MAX_DUTY) if servo["i"] else 0.0
    duty = servo["p"] * DUTY_PER_P * error + servo["d"] * _DUTY_PER_D * servo["error_change"]
    duty += servo["integral"]
    return float(duty + np.sign(duty) * servo["start_duty"])
