"""Show a running arm's state, joints, volts and temperatures, and any node that is missing."""

from __future__ import annotations

import argparse
import math
import sys
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from so106_bringup.commands import add_namespace, connect
from so106_bringup.nodes import BACKENDS
from so106_core.interface.status import HALTED

if TYPE_CHECKING:
    from so106_core.interface.status import Status
    from so106_ros.runtime.connection import Connection
    from so106_ros.topics import Topic

_OLD_AFTER_S = 2.5  # Diagnostics come once a second.
_CLEAR_SCREEN = "\033[H\033[J"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--watch", action="store_true", help="Show it every second, until Ctrl+C")
    add_namespace(parser)


class _Display:
    """Keeps the newest of what each node says. What a silent node last said is never shown."""

    def __init__(self, connection: Connection) -> None:
        from so106_ros import topics

        self._node, self._prefix = connection.node, f"{connection.namespace}/".lstrip("/")
        self._newest: dict[Topic, tuple[bytes, float]] = {}
        self._parts: dict[tuple[str, str], tuple[Status, float]] = {}  # By node and part.
        for topic in (topics.CONTROLLER_STATUS, topics.SERVO_INFO, topics.SERVO_STATE):
            self._node.subscribe(topic, partial(self._keep, topic))
        self._node.subscribe(topics.DIAGNOSTICS, self._on_diagnostics)

    def _keep(self, topic: Topic, data: bytes, now_s: float) -> None:
        self._newest[topic] = data, now_s

    def _on_diagnostics(self, data: bytes, now_s: float) -> None:
        from so106_ros.wire.status import decode_diagnostics

        for name, status in decode_diagnostics(data):
            node, _, part = name.removeprefix(self._prefix).partition(": ")
            if name.startswith(self._prefix) and "/" not in node:  # All arms share the topic.
                self._parts[node, part] = status, now_s

    def lines(self) -> list[str]:
        from so106_core.interface.backend import BackendInfo
        from so106_ros import clock, topics
        from so106_ros.runtime.connection import STACK_NODES
        from so106_ros.wire.joints import decode_joints
        from so106_ros.wire.status import decode_status
        from so106_ros.wire.text import decode_json

        now_s = clock.now()
        alive = self._node.peers.alive(now_s)
        newest = {t: data for t, (data, at) in self._newest.items() if now_s - at < _OLD_AFTER_S}
        parts = {key: part for key, (part, at) in self._parts.items() if now_s - at < _OLD_AFTER_S}
        backend = next((name for name in BACKENDS if name in alive), "")
        info = None
        if backend and topics.SERVO_INFO in self._newest:  # It is sent only when it changes.
            info = decode_json(self._newest[topics.SERVO_INFO][0], BackendInfo)

        rows = {"state": "unknown: the controller is not running"}
        if "controller" in alive and topics.CONTROLLER_STATUS in newest:
            status = decode_status(newest[topics.CONTROLLER_STATUS])
            rows = {"state": status.state, "cause": str(status.values["fault"])}
            if status.state in HALTED:
                rows["state"] += ": nothing moves until `so106 resume`"
            rows |= {key: str(status.values[key]) for key in ("mode", "guard")}
        elif "controller" in alive:
            control = parts.get(("controller", "control"))
            rows["state"] = control.state if control else "starting"
        if info:
            rows["torque"] = "on" if info.torque_on else "off: `so106 resume --torque` turns it on"
            rows["zeros"] = "" if info.calibrated else "guessed: run `so106 calibrate`"
        if bus := parts.get((backend, "bus")):
            rows["bus"] = bus.state
        missing = set(STACK_NODES)
        for (_, name), part in parts.items():
            if name == "nodes":
                missing.update(filter(None, str(part.values["missing"]).split(", ")))
        if not backend and missing.isdisjoint(BACKENDS):
            missing.add(" or ".join(BACKENDS))
        rows |= {"nodes": ", ".join(sorted(alive)), "MISSING": ", ".join(sorted(missing - alive))}
        lines = [f"{key:<9}{text}" for key, text in rows.items() if text]

        positions = {}
        if backend and topics.SERVO_STATE in newest:
            joints = decode_joints(newest[topics.SERVO_STATE], now_s)
            positions = dict(zip(joints.names, joints.position, strict=True))
        joint_rows = [
            _joint_row(name, positions.get(name), parts.get((backend, name)))
            for name in (info.names if info else ())
        ]
        return [*lines, "", *(joint_rows or ["No joint readings: the back end is silent."])]


def _joint_row(name: str, position: float | None, servo: Status | None) -> str:
    if position is None:  # Its volts and temperature are as old.
        why = f": {servo.state}" if servo and servo.state != "ok" else ""
        return f"{name:<14}no reading{why}"
    if name == "gripper":
        where = f"{position:7.3f} m"
    else:
        where = f"{position:7.3f} rad {math.degrees(position):7.1f}°"
    row = f"{name:<14}{where:<22}"
    if servo and "volts" in servo.values:
        row += f"{float(servo.values['volts']):5.1f} V {servo.values['temperature_c']:>4} °C  "
    return (row + (servo.state if servo else "")).rstrip()


def run(args: argparse.Namespace) -> int:
    with connect(args) as connection:
        display = _Display(connection)
        list(connection.nodes())  # By the time that no more turn up, each has reported.
        if not args.watch:
            print("\n".join(display.lines()))
            return 0
        with suppress(KeyboardInterrupt):
            while True:
                top = (_CLEAR_SCREEN if sys.stdout.isatty() else "\n") + time.strftime("%X")
                print("\n".join([top, *display.lines()]), flush=True)
                connection.until(lambda: False, 1.0)
    return 0
