"""A simulated arm whose figures are hidden from the controller, to judge identification on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from so106_core.arrays import floats
from so106_core.chain import forward, pack_chain
from so106_core.robot import DEFAULT_ROBOT, Figures
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_description.identified import ArmModel, JointModel
from so106_lab.identification.quantities import Key, quantities
from so106_lab.metrics import tracking_error
from so106_lab.stack import Stack
from so106_sim.backend import PlantSettings, SimBackend

_SWAY_RAD = floats([0.7, 0.3, 0.3, 0.4, 0.6, 0.8])
_SWAY_HZ = (0.1, 0.25)


@dataclass(frozen=True)
class HiddenPlant(PlantSettings):
    """Factors on the nominal arm, whatever model the controller is given."""

    def apply(self, figures: Figures) -> Figures:
        return super().apply(load_figures(figures.tool, figures.robot))

    def stack(self, figures: Figures) -> Stack:
        """A controller with this model, on this plant, at the home pose."""
        return Stack(figures, Scene(start=tuple(figures.poses["home"])), plant=self)

    def truth(self, tool: str = "gripper", robot: str = DEFAULT_ROBOT) -> dict[Key, float]:
        """The figures that identification should find."""
        nominal, joints = load_figures(tool, robot), {}
        for joint in replace(self, payload_kg=0.0).apply(nominal).joints:
            servo, link = joint.servo.model, joint.link
            losses = servo.viscous + servo.back_emf, servo.friction, servo.armature
            gears = servo.load_friction, servo.stiction
            joints[joint.name] = JointModel(
                joint.servo.stiffness, *losses, link.mass, link.com, *gears
            )
        delay_s = SimBackend(nominal).info.delay_s + self.extra_delay_s
        return quantities(nominal, ArmModel(tool, joints, self.payload_kg, delay_s))

    def tracking_error_m(self, figures: Figures, seed: int, seconds: float = 8.0) -> float:
        """The tool's true rms error with the integral off, as all joints sway about home."""
        stack, chain, rng = self.stack(figures), pack_chain(figures), np.random.default_rng(seed)
        stack.controller.configure(stack.now_s, ki=0.0)
        stack.run(0.5)
        times_s = np.arange(0.0, seconds, 0.02)
        waves = np.sin(2 * np.pi * np.outer(times_s, rng.uniform(*_SWAY_HZ, 6)))
        sway = _SWAY_RAD * rng.choice([-1, 1], 6) * waves * np.tanh(times_s)[:, None]
        stack.send_chunk(times_s + 0.02, stack.view().position[:6] + sway)
        wanted, actual = [], []
        for _ in times_s:
            stack.run(0.02)
            wanted.append(forward(chain, stack.view().position)[0][:3, 3])
            actual.append(stack.backend.plant.tool_pose()[:3, 3])
        return tracking_error(floats(wanted), floats(actual)).rms
