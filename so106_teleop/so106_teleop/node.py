"""The teleop node: rviz's marker, the browser page and the gamepad on one core."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from std_msgs.msg import Bool

from so106_core.arrays import floats
from so106_core.errors import Refusal
from so106_core.interface.commands import JointTarget
from so106_ros import clock, topics
from so106_ros.runtime.loops import run_on_arrival
from so106_ros.runtime.node import Node
from so106_ros.runtime.process import declare_figures, run_node
from so106_ros.runtime.source import SourceLink
from so106_ros.wire.cdr import Reader
from so106_ros.wire.geometry import encode_pose
from so106_ros.wire.joints import decode_joints, encode_joints
from so106_ros.wire.markers import GRASPED_NOTE, decode_edits
from so106_ros.wire.status import decode_status
from so106_teleop import protocol
from so106_teleop.address import DEFAULT_ADDRESS, Address, is_loopback, parse_address
from so106_teleop.calls import Calls
from so106_teleop.core import Teleop
from so106_teleop.gamepad import Gamepad
from so106_teleop.marker_server import MarkerServer
from so106_teleop.orders import Call, Order, PoseGoal, Readings

if TYPE_CHECKING:
    from so106_teleop.page import Page


class _Wiring:
    def __init__(self, node: Node, core: Teleop, readings: Readings, page: Page | None) -> None:
        self._node, self._core, self._readings, self._page = node, core, readings, page
        self._link = SourceLink(node, core, topics.ROUTE_TELEOP, protocol.STATUS)
        self._markers = MarkerServer(node, core)
        self._gamepad = Gamepad(core, self._complain)
        self._calls = Calls(node, self._complain)
        grab = topics.TELEOP_GRAB
        self._grab = node.create_publisher(grab.type, grab.name, grab.publisher_qos)
        self._send_goal = node.publisher(topics.GOAL_POSE)
        self._send_target = node.publisher(topics.TARGET_JOINT)
        self._note_pose = node.publisher(topics.TELEOP_POSE)
        self._note_joints = node.publisher(topics.TELEOP_JOINTS)
        self._refusals = 0
        node.subscribe_message(protocol.JOY, self._on_joy)
        node.subscribe(topics.PLANNER_STATUS, self._on_planner)
        if page:
            node.subscribe(topics.JOINT_STATES, self._on_joints, newest_only=True)
            node.subscribe(topics.PLANNER_PATH, self._on_path)
            node.subscribe(topics.SIM_OBJECTS, self._on_objects)

    def tick(self, now_s: float) -> None:
        node, core, controller = self._node, self._core, self._link.controller
        if self._page:
            self._page.take_input(now_s, partial(node.refuse, "browser"))
        self._command(now_s)
        if node.refusals.count != self._refusals:
            self._refusals = node.refusals.count
            core.notify(node.refusals.last.partition(": ")[2], now_s)
        self._markers.tick(now_s)
        if self._page:
            self._readings.controller = controller.status if controller.view(now_s) else None
            self._page.show(now_s)

    def leave(self) -> None:
        """Brake a drag or a slider's move, and let go. A plan ends by itself."""
        self._core.let_go()
        self._command(clock.now())
        self._node.take_leave()

    def _command(self, now_s: float) -> None:
        self._core.observe(now_s, view := self._link.controller.view(now_s))
        self._gamepad.update(now_s, view)
        for order in self._core.take_orders(now_s):
            self._send(order, now_s)
        self._calls.poll(now_s)
        self._link.tick(now_s)
        for asked in self._core.asked:
            if isinstance(asked, JointTarget):
                self._note_joints(encode_joints(now_s, asked.names, asked.position))
            else:
                self._note_pose(encode_pose(now_s, asked))
        self._core.asked.clear()
        if (grabbed := self._core.heartbeat(now_s)) is not None:
            self._grab.publish(Bool(data=grabbed))

    def _send(self, order: Order, now_s: float) -> None:
        if isinstance(order, Call):
            self._calls.ask(order.service, now_s)
        elif isinstance(order, PoseGoal):
            if not self._node.count_subscribers(
                self._node.resolve_topic_name(topics.GOAL_POSE.name)
            ):
                self._complain("the planner is not running", now_s)
            self._send_goal(encode_pose(now_s, order.pose))
        else:
            self._send_target(encode_joints(order.stamp_s, order.names, order.position))

    def _complain(self, text: str, now_s: float) -> None:
        self._core.notify(text, now_s)
        self._node.log.refusal(text)

    def _on_joy(self, joy: Any, now_s: float) -> None:
        stamp_s = clock.from_stamp(joy.header.stamp.sec, joy.header.stamp.nanosec, now_s)
        self._gamepad.take(joy.axes, joy.buttons, stamp_s, now_s)

    def _on_planner(self, data: bytes, now_s: float) -> None:
        before, status = self._readings.planner, decode_status(data)
        self._readings.planner = status
        for result in set(status.results) - set((before or status).results):
            if result.state == "refused" or (result.state, status.state) == ("failed", "blocked"):
                self._core.notify(f"no plan: {result.cause.removeprefix('blocked: ')}", now_s)

    def _on_joints(self, data: bytes, now_s: float) -> None:
        state, names = decode_joints(data, now_s), self._core.figures.names
        # Another robot may share the topic.
        if state.names == names and len(state.position) == len(names):
            if not np.isfinite(state.position).all():
                raise Refusal("a position is NaN or infinite")
            self._readings.joints = state.position

    def _on_objects(self, data: bytes, _: float) -> None:
        found = [(edit.obstacle, edit.note) for edit in decode_edits(data) if edit.obstacle]
        self._readings.objects = tuple(thing for thing, _ in found)
        self._readings.grasped = frozenset(o.name for o, note in found if note == GRASPED_NOTE)

    def _on_path(self, data: bytes, now_s: float) -> None:
        reader, points = Reader(data), []
        reader.header(now_s)
        for _ in range(reader.count()):
            reader.header(now_s)
            points.append(reader.doubles(7)[:3])
        self._readings.plan = floats(points).reshape(-1, 3)


def _open_page(node: Node, address: Address, core: Teleop, news: Readings, ends: ExitStack) -> Page:
    from so106_teleop.page import Page
    from so106_teleop.web_server import WebServer

    server = WebServer(address, node.hardware_id)
    ends.callback(server.stop)
    page = Page(server, core, news)
    print(f"teleoperation: {server.address.url}", flush=True)
    if not is_loopback(address.host):
        node.log.warning("The page has no password: whoever can reach it can move the arm.")
    return page


def run(node: Node) -> None:
    core, readings = Teleop(declare_figures(node)), Readings()
    meaning = "IP:PORT of the browser page, or none"
    address = parse_address(node.params.text("teleop_address", DEFAULT_ADDRESS, meaning))
    core.warm_up()
    with ExitStack() as ends:
        page = _open_page(node, address, core, readings, ends) if address else None
        wiring = _Wiring(node, core, readings, page)
        ends.callback(wiring.leave)
        run_on_arrival(node, core.period_s, wiring.tick)


def main() -> None:
    run_node("teleop", run)


if __name__ == "__main__":
    main()
