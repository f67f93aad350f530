"""The simulated back end: `ServoCommand`s in and `ServoState`s out, as with the real one."""

from collections.abc import Sequence
from dataclasses import replace

from so106_core.errors import Refusal
from so106_core.interface.backend import CommandGate, ServoCommand, ServoState
from so106_core.robot import Figures
from so106_core.scene import Obstacle, Scene
from so106_sim.actuators import Actuator, IdealActuator, ServoActuator
from so106_sim.plant import Plant
from so106_sim.settings import PlantSettings

__all__ = ["ACTUATORS", "PlantSettings", "SimBackend"]

ACTUATORS = ("servo", "ideal")
_EMPTY, _NOMINAL = Scene(), PlantSettings()


class SimBackend:
    """A plant and its actuators. It starts at the scene's start, powered and holding still.

    `info` describes `figures`, however the plant differs; it is a new object whenever it changes.
    Ground truth, and ways to disturb the arm, are on `plant`.
    """

    def __init__(
        self,
        figures: Figures,
        scene: Scene = _EMPTY,
        actuator: str = "servo",
        plant: PlantSettings = _NOMINAL,
        dt_s: float = 0.001,
    ) -> None:
        if actuator not in ACTUATORS:
            raise Refusal(f"unknown actuator {actuator!r}: choose {' or '.join(ACTUATORS)}")
        self.dt_s, self.gate = dt_s, CommandGate()
        self.figures, self._scene, self._ideal = figures, scene, actuator == "ideal"
        self._build(plant)
        self._actuator.switch(True, settled=True)
        self._tripped: list[int] = []
        self.info = self._actuator.info

    def offer(self, command: ServoCommand, now_s: float) -> bool:
        """Take a command. Return False if it is ignored: another epoch's, or not finite."""
        return self.gate.offer(command, now_s)

    def step(self, now_s: float) -> ServoState | None:
        """Advance the physics by `dt_s`, to `now_s`. Return a reading if the bus delivers one."""
        state = self._actuator.step(now_s)
        if state is not None and (tripped := self._actuator.tripped()) != self._tripped:
            self._tripped = tripped
            names = ", ".join(self.info.names[i] for i in tripped)
            fault = f"overload trip on {names}: lighten the load, then turn torque off and on"
            self.info = replace(self.info, fault=fault)
        return state

    def reset(self, now_s: float, plant: PlantSettings | None = None) -> None:
        """Put the arm and the loose objects back at the start, powered, in a new epoch.

        With `plant`, it is a new arm among the same obstacles, and `self.plant` is a new object.
        """
        if plant is not None:
            obstacles = self.plant.obstacles
            self._build(plant)
            self.plant.set_obstacles(obstacles)
        self.plant.reset()
        self._switch(True, now_s, settled=True)

    def set_torque(self, on: bool, now_s: float) -> None:
        """Go limp, or hold where the arm now is, in a new epoch. Either clears a trip."""
        if on != self.info.torque_on or self.info.fault:
            self._switch(on, now_s, settled=False)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the fixed obstacles, without disturbing the arm or the loose objects."""
        self.plant.set_obstacles(obstacles)

    def _build(self, settings: PlantSettings) -> None:
        settings = replace(settings, backlash=0.0) if self._ideal else settings
        self.plant = Plant(self.figures, self._scene, settings, self.dt_s)
        kind = IdealActuator if self._ideal else ServoActuator
        self._actuator: Actuator = kind(self.figures, self.plant, self.gate)

    def _switch(self, on: bool, now_s: float, *, settled: bool) -> None:
        if on:
            self.gate.new_epoch(now_s)
        self._actuator.switch(on, settled=settled)
        self._tripped = []
        self.info = replace(self.info, epoch=self.gate.epoch, torque_on=on, fault="")
