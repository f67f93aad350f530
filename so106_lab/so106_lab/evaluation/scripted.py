"""The built-in policy: a task's script, said in any of the action interfaces."""

from __future__ import annotations

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.chain import pack_chain
from so106_core.dynamics import joint_torques, pack_bodies
from so106_core.friction import dry_friction, pack_friction
from so106_core.interface.backend import BackendInfo
from so106_ik import Kinematics, vector_from_pose
from so106_lab.evaluation.policy import Observation
from so106_lab.evaluation.world import Task

# How far past a surface to aim [m]. A spring needs depth to make force; a stiff arm needs little.
SOFT_PRESS_M, STIFF_PRESS_M = 0.03, 0.003
_GIVE_M_S_N = 0.002  # How fast the aim rises for each newton too many.
_MEND_S = 0.25  # Relative actions mend their drift in this time, or in two chunks if that is more.


class Scripted:
    """Goes by the clock and by what it is told. The same for every condition."""

    def __init__(self, task: Task, kinematics: Kinematics, backend: BackendInfo) -> None:
        self._task, self._kinematics, dof = task, kinematics, kinematics.figures.dof
        models = [joint.servo.model for joint in kinematics.figures.joints]
        self._gears = pack_friction(models)
        self._arm = pack_chain(kinematics.figures), pack_bodies(kinematics.figures)
        # A servo whose goal trails it by the loop's delay drags like a damper.
        trailing = floats(backend.stiffness) * (backend.delay_s + 1 / backend.rate_hz)
        self._drag = (trailing + backend.damping)[:dof] + [model.viscous for model in models]
        self._raised_m = self._felt_s = 0.0

    def __call__(self, seen: Observation, pressed_n: float | None = None) -> Array:
        """Given the true force from below, a stiff arm gives way to keep the task's `press_n`."""
        times_s = seen.time_s + np.arange(seen.steps + 1) / seen.rate_hz
        script = self._task.script(times_s, seen.goal[:3, 3], seen.goal_velocity)
        if pressed_n is not None and seen.interface != "impedance":
            speed = _GIVE_M_S_N * (pressed_n - self._task.press_n)
            self._raised_m = max(self._raised_m + speed * (seen.time_s - self._felt_s), 0.0)
            self._felt_s = seen.time_s
            script[:, 2] += self._raised_m
        poses = [self._task.pose(point) for point in script]
        return floats(np.column_stack([self._arm_actions(seen, poses), script[1:, 3]]))

    def _arm_actions(self, seen: Observation, poses: list[Array]) -> Array:
        if seen.interface == "impedance":
            return floats([vector_from_pose(pose) for pose in poses[1:]])
        mend = 1 / max(_MEND_S * seen.rate_hz, 2 * seen.steps)  # Of the drift, in each step.
        if seen.interface == "tool_delta":
            points = floats(poses)[:, :3, 3]
            drift = points[0] - seen.target
            return floats(np.pad(np.diff(points, axis=0) + mend * drift, ((0, 0), (0, 3))))
        q = seen.position[: self._kinematics.figures.dof]
        joints = floats([self._kinematics.solve(pose, q).q for pose in poses])
        if seen.interface == "joint_position":
            return joints[1:]
        drift = joints[0] - seen.reference[: len(q)]
        speeds = floats((np.diff(joints, axis=0) + mend * drift) * seen.rate_hz)
        if seen.interface == "joint_velocity":
            return speeds
        loads = joint_torques(*self._arm, q)
        friction = floats([[*map(dry_friction, self._gears, loads, row)] for row in speeds])
        return floats(self._drag * speeds + friction * np.tanh(speeds / 0.01))
