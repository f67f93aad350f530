"""Between control_msgs' goals, feedback and results and the `Arm` client."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration, Time
from control_msgs.action import FollowJointTrajectory, GripperCommand, ParallelGripperCommand
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectoryPoint

from so106_bringup.actions.gripper_goal import GripperGoal
from so106_bringup.actions.server import Run
from so106_bringup.actions.trajectory_goal import Code, Request, Rules, TrajectoryGoal
from so106_bringup.actions.waypoints import Waypoint
from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.checks import check_point_count
from so106_core.robot import GRIPPER
from so106_ros.client import Arm, Grip


def _seconds(time: Any) -> float:
    return float(time.sec + 1e-9 * time.nanosec)


def _message(kind: Any, time_s: float) -> Any:
    sec, nanosec = divmod(round(time_s * 1e9), 1_000_000_000)
    return kind(sec=sec, nanosec=nanosec)


class TrajectoryRun(Run):
    """A FollowJointTrajectory goal. `preempt` ends and brakes the one before it."""

    def __init__(
        self,
        arm: Arm,
        rules: Rules,
        warn: Callable[[str], object],
        preempt: Callable[[], object],
        goal: Any,
    ) -> None:
        if goal.multi_dof_trajectory.points:
            raise Refusal("multi_dof_trajectory is not supported: publish on pose_trajectory")
        trajectory, state, now_s = goal.trajectory, arm.state, arm.now_s()
        check_point_count(len(trajectory.points))
        request = Request(
            _seconds(trajectory.header.stamp) or now_s,
            tuple(trajectory.joint_names),
            [
                Waypoint(
                    _seconds(p.time_from_start),
                    p.positions,
                    p.velocities,
                    p.accelerations,
                    p.effort,
                )
                for p in trajectory.points
            ],
            goal.path_tolerance,
            goal.goal_tolerance,
            _seconds(goal.goal_time_tolerance),
        )
        reference = np.array([state.reference, state.reference_velocity])
        self._goal = TrajectoryGoal(request, rules, arm.schema, now_s, reference)
        self._arm, self._start_s = arm, request.stamp_s
        chunk = self._goal.chunk
        assert chunk.velocities is not None
        if chunk.names == (GRIPPER,):  # Any other chunk takes the arm from the last goal by itself.
            preempt()
        self.motion = arm.send_chunk(
            dict(zip(chunk.names, chunk.positions.T, strict=True)),
            times_s=chunk.times_s,
            start_s=chunk.stamp_s,
            velocities=dict(zip(chunk.names, chunk.velocities.T, strict=True)),
        )
        if self._goal.warning:
            warn(f"follow_joint_trajectory: {self._goal.warning}")

    def step(self, publish_feedback: Callable[[Any], object]) -> tuple[bool, Any] | None:
        if self.motion.state == "sent":
            return None
        state, goal = self._arm.state, self._goal
        actual = np.array([state.position, state.velocity])[:, goal.indices]
        if outcome := goal.judge(state.time_s, actual, self.motion.reason):
            return outcome.code is Code.SUCCESSFUL, self._result(outcome.code, outcome.text)
        elapsed = _message(Duration, state.time_s - self._start_s)

        def point(values: Array) -> Any:
            positions, velocities = values.tolist()
            return JointTrajectoryPoint(
                positions=positions, velocities=velocities, time_from_start=elapsed
            )

        desired = goal.desired(state.time_s)
        feedback = FollowJointTrajectory.Feedback(
            joint_names=list(goal.chunk.names),
            desired=point(desired),
            actual=point(actual),
            error=point(desired - actual),
        )
        feedback.header.stamp = _message(Time, state.time_s)
        publish_feedback(feedback)
        return None

    def cut_short(self, reason: str) -> Any:
        return self._result(Code.INVALID_GOAL if reason else Code.SUCCESSFUL, reason)

    @staticmethod
    def _result(code: Code, text: str) -> Any:
        return FollowJointTrajectory.Result(error_code=int(code), error_string=text)


class GripperRun(Run):
    """A GripperCommand goal: an opening [m] and a force [N]."""

    motion: Grip
    action = GripperCommand

    def __init__(self, arm: Arm, allow_stalling: bool, goal: Any) -> None:
        self._arm, self._allow_stalling = arm, allow_stalling
        self._state = arm.state
        wish = self._read(goal)
        self.motion = arm.grip(wish.opening_m, wish.force_n, wait=False)

    def step(self, publish_feedback: Callable[[Any], object]) -> tuple[bool, Any] | None:
        ended, self._state = self.motion.ended, self._arm.state
        if not ended:
            publish_feedback(self._report(self.action.Feedback))
            return None
        done, stalled = self.motion.state == "done", self.motion.stalled
        result = self._report(self.action.Result)
        result.stalled, result.reached_goal = stalled, done and not stalled
        return done and (self._allow_stalling or not stalled), result

    def cut_short(self, reason: str) -> Any:
        return self._report(self.action.Result)

    def _read(self, goal: Any) -> GripperGoal:
        return GripperGoal.read([], [goal.command.position], [goal.command.max_effort])

    def _report(self, kind: Any) -> Any:
        return kind(position=float(self._state.position[-1]), effort=float(self._state.effort[-1]))


class ParallelGripperRun(GripperRun):
    """A ParallelGripperCommand goal: the same, in a JointState."""

    action = ParallelGripperCommand

    def _read(self, goal: Any) -> GripperGoal:
        return GripperGoal.read(goal.command.name, goal.command.position, goal.command.effort)

    def _report(self, kind: Any) -> Any:
        state = self._state
        jaws = JointState(
            name=[GRIPPER],
            position=state.position[-1:].tolist(),
            velocity=state.velocity[-1:].tolist(),
            effort=state.effort[-1:].tolist(),
        )
        jaws.header.stamp = _message(Time, state.time_s)
        return kind(state=jaws)
