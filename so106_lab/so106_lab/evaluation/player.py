"""Plays a policy's actions on the stack, through the commands that its topics carry."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.robot import GRIPPER, TWIST_SIZE
from so106_ik import Kinematics, pose_from_vector
from so106_lab.stack import STEP_S, Stack

_STREAMED_FIELDS = {"joint_velocity": "velocity", "joint_torque": "effort"}


class Player:
    """Positions and poses go as one chunk. The rest, and the gripper, go a step at a time.

    Attributes:
        width: How many of an action's values are the arm's. The gripper's opening may follow.
        asked: For each absolute action that came due, its time and the tool's point.
        ages_s: For each action played, how long ago its observation was true.
    """

    def __init__(
        self, stack: Stack, kinematics: Kinematics, interface: str, rate_hz: float
    ) -> None:
        self._stack, self._kinematics = stack, kinematics
        self._interface, self._step_s = interface, 1 / rate_hz
        self._queue: deque[tuple[float, Array]] = deque()  # When each step begins, and its action.
        self._seen_s, self._opening_m = 0.0, np.nan
        self.width = TWIST_SIZE if interface in ("impedance", "tool_delta") else stack.figures.dof
        self.asked: list[tuple[float, ...]] = []
        self.ages_s: list[float] = []
        self.refusals, self.last_refusal = 0, ""

    def take(self, rows: Array, start_s: float, seen_s: float) -> None:
        """Replace what is queued. Row 0's step begins at `start_s`, which may be past."""
        ends_s = self._step_s * np.arange(1, len(rows) + 1)
        with self._counting():
            if not np.isfinite(rows).all():
                raise Refusal("an action is not a finite number")
            ahead = start_s + ends_s > self._stack.now_s + self._step_s / 2
            if not ahead.any():
                raise Refusal("every action had expired when the chunk came: return more steps")
            self._send_whole(rows[:, : self.width], ends_s, start_s)
            begins_s = start_s + ends_s[ahead] - self._step_s
            self._queue = deque(zip(begins_s.tolist(), rows[ahead], strict=True))
            self._seen_s = seen_s

    def send(self, row: Array) -> None:
        """Send one action at once. Joint positions go as one message, as a LeRobot robot's do."""
        if self._interface == "joint_position":
            with self._counting():
                self._stack.send_joints(row)
        else:
            self.take(row[None], self._stack.now_s, self._stack.now_s)
            self.play()

    def play(self) -> None:
        """Send the next action if its step has begun."""
        stack = self._stack
        if not self._queue or self._queue[0][0] > stack.now_s + STEP_S / 2:
            return
        begin_s, row = self._queue.popleft()
        self.ages_s.append(stack.now_s - self._seen_s)
        with self._counting():
            self._send_step(row[: self.width], begin_s + self._step_s)
        if len(row) > self.width and row[-1] != self._opening_m:
            with self._counting():
                stack.send_joints({GRIPPER: row[-1]})
                self._opening_m = row[-1]

    def target(self) -> Array:
        """Where IK is taking the tool point, if it takes deltas; else where it is commanded."""
        values = self._stack.ik.status().values if self._interface == "tool_delta" else {}
        if "target_x_m" in values:
            return floats([float(values[f"target_{axis}_m"]) for axis in "xyz"])
        return self._kinematics.fk(self._stack.view().position[: self._stack.figures.dof])[:3, 3]

    def _send_whole(self, rows: Array, ends_s: Array, start_s: float) -> None:
        stack = self._stack
        if self._interface == "joint_position" and len(rows) == 1:
            stack.send_joints(rows[0])
        elif self._interface == "joint_position":
            stack.send_chunk(ends_s, rows, start_s)
        elif self._interface == "impedance" and len(rows) == 1:
            stack.send_pose(pose_from_vector(rows[0]))
        elif self._interface == "impedance":
            poses = floats([pose_from_vector(row) for row in rows])
            stack.ik.set_pose_chunk(ends_s, poses, stack.now_s, stack.view(), start_s)
            stack.wake(stack.ik)

    def _send_step(self, action: Array, end_s: float) -> None:
        stack = self._stack
        if self._interface in _STREAMED_FIELDS:
            stack.send_joints(action, _STREAMED_FIELDS[self._interface])
        elif self._interface == "tool_delta":
            stack.ik.set_delta(pose_from_vector(action), stack.now_s, stack.view())
            stack.wake(stack.ik)
        elif self._interface == "impedance":
            self.asked.append((end_s, *action[:3]))
        else:
            self.asked.append((end_s, *self._kinematics.fk(action)[:3, 3]))

    @contextmanager
    def _counting(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.refusals, self.last_refusal = self.refusals + 1, str(refusal)
