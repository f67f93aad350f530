"""The two ways in which the sim turns commands into torque, and motion into readings."""

from collections import deque
from dataclasses import replace
from typing import Protocol

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.interface.backend import (
    BUS_RATE_HZ,
    BackendInfo,
    CommandGate,
    ServoCommand,
    ServoState,
    servo_info,
)
from so106_core.interface.encoder import (
    SERVO_DELAY_S,
    VelocityEstimator,
    bounded_goal,
    max_goal_offset,
    spring_effort,
)
from so106_core.robot import TICK_RAD, Figures
from so106_sim.plant import Plant
from so106_sim.servos import OFF, POSITION, Servos

# One bus cycle: two sync reads (one for each servo model), then one sync write, over USB.
_READ_S = 0.003
_WRITE_S = 0.001
# A goal stands for a whole cycle, so on average it is half a cycle older still.
_HALF_CYCLE_S = 0.5 / BUS_RATE_HZ
_DELAY_S = _WRITE_S + SERVO_DELAY_S + _HALF_CYCLE_S


class Actuator(Protocol):
    """Drives a plant by the commands that pass a gate."""

    info: BackendInfo  # Of the nominal arm, whatever the plant is really like.

    def switch(self, on: bool, *, settled: bool = False) -> None:
        """Go limp, or hold here. `settled`: the arm was put here, with its weight taken up."""

    def step(self, now_s: float) -> ServoState | None:
        """Advance the plant one step, to `now_s`. Return a reading if one is delivered."""

    def tripped(self) -> list[int]:
        """The joints whose overload trip has acted."""


class ServoActuator:
    """Feetech servos on their bus, and the host's side of it."""

    def __init__(self, figures: Figures, plant: Plant, gate: CommandGate) -> None:
        self.info = servo_info(figures, _DELAY_S)
        self._plant, self._gate, self._servos = plant, gate, Servos(plant)
        self._table = self._servos.table
        self._stiffness, self._damping = floats(self.info.stiffness), floats(self.info.damping)
        self._resolution, self._max_offset = floats(self.info.resolution), max_goal_offset(figures)
        self._table["zero"] = plant.settings.reading_error(figures) / self._resolution
        self._ticks, self._overloaded = self._table["ticks"], self._table["overloaded"]
        self._estimator = VelocityEstimator(self._resolution)

        self._cycle_steps = round(1 / BUS_RATE_HZ / plant.dt_s)
        self._read_steps = min(round(_READ_S / plant.dt_s), self._cycle_steps - 1)
        delay_s = (plant.figures.delay_s or _DELAY_S) - _HALF_CYCLE_S + plant.settings.extra_delay_s
        self._write_steps = round(delay_s / plant.dt_s)
        self._steps = 0
        self._writes: deque[tuple[int, Array]] = deque()  # (the step when it acts, ticks)
        self._reading: tuple[float, Array] | None = None
        self._goal = np.zeros(len(self._ticks))  # The last one written, in the joints' units.
        self._on = False

    def switch(self, on: bool, *, settled: bool = False) -> None:
        table, self._on = self._table, on
        table["drive"], table["overloaded"] = OFF, 0.0
        self._servos.sense()
        self._writes.clear()
        goal = self._ticks.copy()
        if settled:
            stiffness = floats([servo.stiffness for servo in self._plant.figures.servos])
            goal += np.rint(self._plant.gravity_torque() / stiffness / TICK_RAD)
            self._estimator.reset()
            self._reading = None
        if on:
            table["drive"], table["goal"], table["target"] = POSITION, goal, goal
            table["sampled_error"] = goal - self._ticks
            self._servos.sense()
        self._goal = goal * self._resolution

    def step(self, now_s: float) -> ServoState | None:
        self._servos.step()
        phase = self._steps % self._cycle_steps
        state = None
        if phase == 0:
            self._reading = (now_s, self._ticks * self._resolution)
        if phase == self._read_steps and self._reading is not None:
            state = self._deliver(*self._reading)
            self._write(state.position, now_s)
        self._steps += 1
        if self._writes and self._writes[0][0] <= self._steps:
            self._table["goal"] = self._writes.popleft()[1]
        return state

    def tripped(self) -> list[int]:
        return [i for i, flag in enumerate(self._overloaded.tolist()) if flag]

    def _deliver(self, time_s: float, position: Array) -> ServoState:
        velocity = self._estimator.update(time_s, position)
        if self._on:
            effort = spring_effort(self._goal, position, velocity, self._stiffness, self._damping)
        else:
            effort = np.zeros(len(position))
        gate = self._gate
        return ServoState(time_s, gate.epoch, position, velocity, effort, gate.holding(time_s))

    def _write(self, measured: Array, now_s: float) -> None:
        command = self._gate.command(now_s)
        if self._on and command is not None:
            goal = bounded_goal(command, measured, self._stiffness, self._damping, self._max_offset)
            ticks = np.rint(goal / self._resolution)
            self._writes.append((self._steps + self._write_steps, ticks))
            self._goal = ticks * self._resolution


class IdealActuator:
    """Torque motors with exact sensors, read and driven at every step."""

    def __init__(self, figures: Figures, plant: Plant, gate: CommandGate) -> None:
        as_servos = servo_info(figures, plant.dt_s / 2, 1 / plant.dt_s)
        count, self._gearing = len(figures.names), figures.gearing
        none, fine = (0.0,) * count, tuple((1e-6 / self._gearing).tolist())
        self.info = replace(as_servos, stiffness=none, damping=none, resolution=fine)
        self._plant, self._gate = plant, gate
        # The spring that holds the arm when commands stop is the one that servos would have.
        self._stiffness, self._damping = floats(as_servos.stiffness), floats(as_servos.damping)
        self._limit = floats([servo.model.stall_torque for servo in figures.servos]) * self._gearing
        self._error = plant.settings.reading_error(figures)
        self._delay_steps = round(plant.settings.extra_delay_s / plant.dt_s)
        self._queue: deque[tuple[ServoCommand, bool]] = deque()  # (command, holding)
        self._rest: ServoCommand | None = None  # Obeyed until the first command. None: limp.

    def switch(self, on: bool, *, settled: bool = False) -> None:
        self._queue.clear()
        self._rest = None
        if on:
            position, weight = self._plant.position + self._error, self._plant.gravity_torque()
            self._rest = ServoCommand(0.0, None, position, 0 * position, weight)

    def step(self, now_s: float) -> ServoState:
        plant = self._plant
        effort = (
            np.zeros(len(self._error)) if self._rest is None else self._effort(self._rest, now_s)
        )
        np.divide(effort, self._gearing, out=plant.ctrl)
        plant.step()
        position, gate = plant.position + self._error, self._gate
        return ServoState(now_s, gate.epoch, position, plant.velocity, effort, gate.holding(now_s))

    def tripped(self) -> list[int]:
        return []

    def _effort(self, rest: ServoCommand, now_s: float) -> Array:
        self._queue.append((self._gate.command(now_s) or rest, self._gate.holding(now_s)))
        delayed = len(self._queue) <= self._delay_steps
        command, holding = (rest, True) if delayed else self._queue.popleft()
        effort = command.effort
        if holding:
            position, velocity = self._plant.position + self._error, self._plant.velocity
            effort = effort + spring_effort(
                command.position, position, velocity, self._stiffness, self._damping
            )
        capped: Array = np.minimum(np.maximum(effort, -self._limit), self._limit)
        return capped
