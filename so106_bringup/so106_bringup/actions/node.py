"""The actions node: `follow_joint_trajectory` and the gripper actions. It needs control_msgs."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from so106_bringup.actions.server import PREEMPTED, Run, Server
from so106_bringup.actions.trajectory_goal import Rules
from so106_core.errors import Refusal, So106Error
from so106_core.interface.commands import MAX_HORIZON_S
from so106_ros.client import Arm
from so106_ros.runtime.loops import run_with_executor
from so106_ros.runtime.node import Node
from so106_ros.runtime.process import declare_figures, run_node

PERIOD_S = 0.02


class Settings:
    """The node's parameters, as they are now."""

    def __init__(self, node: Node) -> None:
        self.rules, self.allow_stalling = Rules(), True
        for name, meaning in (
            ("goal_position_rad", "The default goal tolerance of each arm joint"),
            ("goal_velocity_rad_s", "How slow an arm joint must be at the goal, by default"),
            ("goal_time_s", "How late a goal may be reached, by default"),
        ):
            setter = partial(self._set, name)
            node.params.number(name, getattr(Rules, name), meaning, (0.0, MAX_HORIZON_S), setter)
        name, meaning = "allow_partial_joints_goal", "Let a goal leave out arm joints, which hold"
        node.params.flag(name, False, meaning, partial(self._set, name))
        meaning = "A gripper goal that stalls on an object succeeds"
        node.params.flag("allow_stalling", True, meaning, partial(setattr, self, "allow_stalling"))

    def _set(self, name: str, value: Any) -> None:
        if not isinstance(value, bool) and value <= 0:
            raise Refusal(f"must be positive, not {value:g}")
        self.rules = replace(self.rules, **{name: value})


def run(node: Node) -> None:
    if find_spec("control_msgs") is None:
        raise So106Error("the actions need control_msgs: install ros-$ROS_DISTRO-control-msgs")
    from control_msgs.action import FollowJointTrajectory

    from so106_bringup.actions.runs import GripperRun, ParallelGripperRun, TrajectoryRun

    figures, settings = declare_figures(node), Settings(node)
    with Arm(node.get_namespace(), timeout_s=math.inf) as arm:

        def follow(goal: Any) -> Run:
            preempt = partial(servers[0].abort, PREEMPTED)
            return TrajectoryRun(arm, settings.rules, node.log.warning, preempt, goal)

        def grip(kind: type[GripperRun], goal: Any) -> Run:
            return kind(arm, settings.allow_stalling, goal)

        servers = [
            Server(node, FollowJointTrajectory, "controller/follow_joint_trajectory", follow)
        ]
        if figures.jaws:
            servers += [
                Server(node, kind.action, f"controller/{name}", partial(grip, kind))
                for kind, name in (
                    (GripperRun, "gripper_cmd"),
                    (ParallelGripperRun, "parallel_gripper_cmd"),
                )
            ]

        def tick(now_s: float) -> None:
            for server in servers:
                server.tick(now_s)

        run_with_executor(node, PERIOD_S, tick)
        for server in servers:
            server.abort("the actions node is shutting down")
    node.take_leave()


def main() -> None:
    run_node("actions", run)


if __name__ == "__main__":
    main()
