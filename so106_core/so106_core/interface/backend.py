"""Between the controller and a back end, the sim or the Feetech bus.

Every actuator obeys  torque = k (position − q) + b (velocity − q̇) + effort.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.robot import TICK_RAD, Figures

HOLD_AFTER_S = 0.05
BUS_RATE_HZ = 100.0
_SPEED_SHARE = 0.75  # Of a servo's speed with no load. The rest leaves it some torque.


class ServoCommand(NamedTuple):
    """The reference, and the torque wanted on top of the actuator's own spring and damper."""

    time_s: float  # When it was sent.
    epoch: int | None  # None: the sender named no epoch.
    position: Array
    velocity: Array
    effort: Array


class ServoState(NamedTuple):
    """One reading of every joint."""

    time_s: float  # When it was measured.
    epoch: int
    position: Array
    velocity: Array
    effort: Array  # The actuator's torque by the law above, from the goal in force. No sensor.
    holding: bool = False  # No command has reached the actuators for `HOLD_AFTER_S`.


@dataclass(frozen=True)
class BackendInfo:
    """What a back end says of itself on `servo/info`."""

    names: tuple[str, ...]
    stiffness: tuple[float, ...]  # k; 0 for a torque motor
    damping: tuple[float, ...]  # b; 0 for a torque motor
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    max_effort: tuple[float, ...]  # What the actuator can give for good, without a trip.
    resolution: tuple[float, ...]  # One encoder step.
    rate_hz: float  # How often it reads the joints and takes a command.
    delay_s: float  # The mean time from sending a command until it acts.
    epoch: int = 0  # Rises at every torque-on, reconnect or reset.
    torque_on: bool = True
    fault: str = ""  # The cause, naming the joints; empty when there is none.
    calibrated: bool = True  # Zero and direction are confirmed.
    identified: bool = True  # Stiffness and masses are measured, or the user vouches for them.
    hot: tuple[str, ...] = ()  # Joints whose servos are close to cutting out.
    servos: tuple[str, ...] = ()  # Each joint's key in `Figures.servo_models`, where it is known.
    max_velocity: tuple[float, ...] = ()  # What each can keep up under load, where it is known.


def servo_info(figures: Figures, delay_s: float, rate_hz: float = BUS_RATE_HZ) -> BackendInfo:
    """Describe the arm's Feetech servos at the gains in `figures`."""
    gearing, servos = figures.gearing, figures.servos

    def row(values: list[float], power: int) -> tuple[float, ...]:
        return tuple((floats(values) * gearing**power).tolist())

    return BackendInfo(
        names=figures.names,
        stiffness=row([servo.stiffness for servo in servos], 2),
        damping=row([servo.model.back_emf for servo in servos], 2),
        lower=tuple(figures.lower.tolist()),
        upper=tuple(figures.upper.tolist()),
        # Under the overload trip (80 % duty) even if the servo is as weak as its datasheet says,
        # and under the over-current trip (74 % of an STS3215's stall torque).
        max_effort=row([0.72 * servo.model.stall_torque for servo in servos], 1),
        resolution=row([TICK_RAD] * len(servos), -1),
        rate_hz=rate_hz,
        delay_s=figures.delay_s or delay_s,
        servos=tuple(servo.model.name for servo in servos),
        # Back-EMF then takes half of the supply, and leaves a quarter of full duty for the load.
        max_velocity=row([_SPEED_SHARE * servo.model.no_load_speed for servo in servos], -1),
    )


def with_servos_of(info: BackendInfo, figures: Figures) -> Figures:
    """Return `figures` with the servos that a back end has found, as stiff as it says they are."""
    models = []
    for i, (servo, gearing) in enumerate(zip(figures.servos, figures.gearing, strict=True)):
        model = servo.model
        if info.servos and info.servos[i] != model.name:
            model = figures.servo_models.get(info.servos[i], model)
        strength = info.stiffness[i] / gearing**2 / (servo.p * model.stiffness_per_p)
        models.append(model.scaled(float(strength)) if strength else model)
    return figures.with_servo_models(models)


def goal_position(command: ServoCommand, stiffness: Array, damping: Array) -> Array:
    """Return the goal that makes a position servo with this k and b obey the command."""
    return command.position + (command.effort + damping * command.velocity) / stiffness


class CommandGate:
    """A back end's rules for commands: only from this epoch, and hold when they stop."""

    def __init__(self, epoch: int = 0) -> None:
        self.epoch = epoch
        self._since_s = -np.inf
        self._arrival_s = -np.inf
        self._command: ServoCommand | None = None

    def new_epoch(self, now_s: float) -> None:
        """Forget the last command, and refuse those made before now."""
        self.epoch += 1
        self._since_s = now_s
        self._command = None

    def offer(self, command: ServoCommand, now_s: float) -> bool:
        """Take a command, unless it is from another epoch or is not finite."""
        if command.epoch is None:
            current = command.time_s >= self._since_s
        else:
            current = command.epoch == self.epoch
        total = sum((command.position + command.velocity + command.effort).tolist())
        if not current or total - total != 0.0:  # NaN or infinity, found cheaply at 1 kHz.
            return False
        self._command, self._arrival_s = command, now_s
        return True

    def holding(self, now_s: float) -> bool:
        """Whether commands have stopped, or none has come in this epoch."""
        return self._command is None or now_s - self._arrival_s > HOLD_AFTER_S

    def command(self, now_s: float) -> ServoCommand | None:
        """The command to obey now, if this epoch has had one.

        When holding, it keeps position and effort and drops the velocity, so that the arm neither
        runs on nor sags.
        """
        if self._command is not None and self.holding(now_s):
            return self._command._replace(velocity=np.zeros_like(self._command.velocity))
        return self._command
