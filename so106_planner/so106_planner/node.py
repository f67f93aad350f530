"""The planner node: goals in, chunks and `planner/path` out."""

from functools import partial

from so106_core.interface.backend import BackendInfo
from so106_core.interface.tickets import Ticket
from so106_ik import Kinematics
from so106_planner.planner import MAX_HORIZON_S, MIN_HORIZON_S, Planner
from so106_planner.replanner import PlannerSettings
from so106_ros import topics
from so106_ros.runtime.loops import run_on_arrival
from so106_ros.runtime.node import Node
from so106_ros.runtime.process import declare_figures, run_node
from so106_ros.runtime.source import SourceLink
from so106_ros.wire.geometry import decode_pose, encode_path
from so106_ros.wire.joints import decode_joints
from so106_ros.wire.text import decode_json

_PATH_PERIOD_S = 0.1


class _Wiring:
    def __init__(self, node: Node) -> None:
        figures, params = declare_figures(node), node.params
        seed = params.integer("seed", 0, "Seeds the random samples", (0, 2**63 - 1))
        planner = Planner(figures, seed)
        meaning, span = "How far ahead each replan looks [s]", (MIN_HORIZON_S, MAX_HORIZON_S)
        params.number("horizon_s", PlannerSettings.horizon_s, meaning, span, planner.set_horizon)
        params.flag(
            "guide", PlannerSettings.guide, "Search globally, to leave traps", planner.set_guide
        )
        params.flag("park_when_hot", True, "Park before a hot servo cuts out", self._set_parking)
        planner.warm_up()

        self._node, self._planner = node, planner
        self._kinematics = Kinematics(figures=figures)
        self._info: BackendInfo | None = None
        self._path_s, self._path_shown = 0.0, False
        self._link = SourceLink(node, planner, topics.ROUTE_PLANNER, topics.PLANNER_STATUS)
        self._send_path = node.publisher(topics.PLANNER_PATH)
        node.subscribe(topics.SERVO_INFO, self._on_info)
        node.command(planner.admission, topics.GOAL_JOINT, self._on_joint_goal, urgent=True)
        node.command(planner.admission, topics.GOAL_POSE, self._on_pose_goal, urgent=True)
        for service in (topics.HOME, topics.PARK):
            node.serve_command(planner.admission, service, partial(self._go_to, service.name))

    def tick(self, now_s: float) -> None:
        info = self._info
        if self._park_when_hot and info and info.hot:
            view = self._link.controller.view(now_s)
            if view and self._planner.watch_heat(info, now_s, view):
                self._node.log.warning(f"Parking the arm: {', '.join(info.hot)} may overheat")
        self._link.tick(now_s)
        if now_s - self._path_s >= _PATH_PERIOD_S:
            poses = [self._kinematics.fk(q) for q in self._planner.path()]
            if poses or self._path_shown:
                self._send_path(encode_path(now_s, poses))
                self._path_s, self._path_shown = now_s, bool(poses)

    def _set_parking(self, on: bool) -> None:
        self._park_when_hot = on

    def _on_info(self, data: bytes, _: float) -> None:
        self._info = decode_json(data, BackendInfo)

    def _on_joint_goal(self, data: bytes, now_s: float, ticket: Ticket) -> None:
        target = decode_joints(data, now_s)
        self._planner.set_joint_goal(target, now_s, self._link.view(now_s), ticket)

    def _on_pose_goal(self, data: bytes, now_s: float, ticket: Ticket) -> None:
        given, view = decode_pose(data, now_s, None), self._link.view(now_s)
        pose = self._link.frames.target(given)
        self._planner.set_pose_goal(pose, now_s, view, given.stamp_s, ticket)

    def _go_to(self, name: str, now_s: float, ticket: Ticket) -> str:
        self._planner.go_to(name, now_s, self._link.view(now_s), ticket)
        return f"going to the {name} pose: follow planner/status for {ticket.id}"


def run(node: Node) -> None:
    run_on_arrival(node, Planner.period_s, _Wiring(node).tick)


def main() -> None:
    run_node("planner", run)


if __name__ == "__main__":
    main()
