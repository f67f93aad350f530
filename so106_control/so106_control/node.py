"""The controller node: messages in, `Controller` at 1 kHz, messages out."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from so106_control.controller import RATE_HZ, Controller
from so106_control.settings import GAIN_RANGES, RANGES, RATE_RANGES
from so106_control.warm_up import warm_up
from so106_core.arrays import floats
from so106_core.interface.backend import BackendInfo
from so106_core.interface.commands import Owner
from so106_core.interface.tickets import Result, Ticket
from so106_core.robot import Figures
from so106_ros import clock, topics
from so106_ros.runtime.loops import run_paced
from so106_ros.runtime.node import Node, StatusPublisher, decode_message
from so106_ros.runtime.process import declare_figures, run_node
from so106_ros.runtime.watch import SceneGate
from so106_ros.wire.chunks import decode_chunk
from so106_ros.wire.geometry import decode_vector, encode_pose, encode_vector
from so106_ros.wire.joints import decode_joints, decode_servo_state, encode_full, encode_servo
from so106_ros.wire.status import ERROR, OK, WARN, Report
from so106_ros.wire.text import decode_json, encode_json

_OUTPUT_PERIOD_S = 0.01
_BRAKE_ON_EXIT_S = 0.5
_WARN_AGAIN_S = 5.0


class ControllerNode:
    """Wires a `Controller` to its topics, services and parameters."""

    def __init__(self, node: Node, figures: Figures) -> None:
        self._node, self._names = node, figures.names
        self._core = Controller(figures)
        self._report = self._core.report
        self._declare_parameters()
        warm_up(figures)
        self._take_state = node.subscribe(topics.SERVO_STATE, self._on_state, urgent=True)
        self._subscribe()
        self._command = node.publisher(topics.SERVO_COMMAND)
        self._joint_states = node.publisher(topics.JOINT_STATES)
        self._current_pose = node.publisher(topics.CURRENT_POSE)
        self._reference = node.publisher(topics.REFERENCE)
        self._external_wrench = node.publisher(topics.EXTERNAL_WRENCH)
        self._action_schema = node.publisher(topics.ACTION_SCHEMA)
        self._status = StatusPublisher(node, topics.CONTROLLER_STATUS)
        node.diagnose(self._diagnose)
        self._outputs = [self._send_measured, self._send_reference, self._send_wrench]
        self._due_s = [-math.inf] * len(self._outputs)
        self._measured_s = self._wrench_s = self._overloaded_s = -math.inf
        self._schema: object = None
        self._cause: object = ""
        self._posted_ns, self._next_output_s = 0, -math.inf

    def _declare_parameters(self) -> None:
        params, start = self._node.params, self._core.settings

        def setter(name: str) -> partial[None]:
            return partial(self._set, name)

        params.text("mode", start.mode, "position, impedance or freedrive", setter("mode"))
        for name, meaning in (
            ("speed_scale", "Share of the speed limit"),
            ("blend_s", "In this time a gap between the reference and a new chunk closes [s]"),
            ("contact_limit_n", "The most that position mode goes on pressing with [N]"),
        ):
            params.number(name, getattr(start, name), meaning, RANGES[name], setter(name))
        for (name, span), unit in zip(RATE_RANGES.items(), ("s", "s²", "s³"), strict=True):
            meaning = f"One value or one a joint, cut to what each servo can do [rad/{unit}]"
            params.numbers(name, getattr(start, name)[0], None, meaning, span, setter(name))
        for name, meaning in (
            ("kp", "Joint stiffness, the servo's own included [N·m/rad]"),
            ("kd", "Joint damping, the servo's own included [N·m·s/rad]"),
            ("ki", "Gain of the bounded integral [N·m/(rad·s)]"),
        ):
            gains = getattr(start, name)
            params.numbers(name, gains, len(gains), meaning, GAIN_RANGES[name], setter(name))
        for name, meaning in (
            ("gravity_compensation", "Feed the arm's weight forward"),
            ("stop_on_contact", "At the contact limit, stop until `resume`"),
        ):
            params.flag(name, getattr(start, name), meaning, setter(name))

    def _set(self, name: str, value: Any) -> None:
        self._core.configure(clock.now(), **{name: value})

    def _subscribe(self) -> None:
        node, core = self._node, self._core
        node.subscribe(topics.SERVO_INFO, self._on_info)
        command = partial(node.command, core.admission)
        command(topics.TARGET_JOINT, partial(self._on_joints, core.target_joint), urgent=True)
        command(topics.RESIDUAL_JOINT, partial(self._on_joints, core.residual_joint))
        command(topics.JOINT_TRAJECTORY, self._on_chunk)
        command(topics.TARGET_WRENCH, self._on_wrench)
        command(topics.TARGET_STIFFNESS, self._on_stiffness)
        for topic, source in (
            (topics.ROUTE_IK, Owner.IK),
            (topics.ROUTE_PLANNER, Owner.PLANNER),
            (topics.ROUTE_TELEOP, Owner.TELEOP),
        ):
            node.subscribe(topic, partial(self._on_route, source), urgent=source is Owner.IK)
        node.subscribe_message(topics.TELEOP_GRAB, lambda message, at: core.grab(message.data, at))
        self._scene = SceneGate(
            node, lambda obstacles, _: core.set_obstacles(obstacles), on_loss=core.stop
        )
        node.serve(topics.STOP, lambda _, at: core.stop(at), urgent=True)
        node.serve_command(core.admission, topics.RESUME, core.resume)

    def _on_info(self, data: bytes, at: float) -> None:
        before = self._core.settings
        self._core.set_backend(decode_json(data, BackendInfo), at)
        if (settings := self._core.settings) != before:  # The default gains follow the servos.
            self._node.params.set({name: list(getattr(settings, name)) for name in GAIN_RANGES})
        if settings.contact_limit_n != before.contact_limit_n:
            self._node.params.set({"contact_limit_n": settings.contact_limit_n})

    def _on_state(self, data: bytes, now_s: float) -> None:
        if self._report.has_backend and self._scene.open:  # Until then the back end holds the arm.
            self._core.offer_state(decode_servo_state(data, now_s, self._names), now_s)

    def _on_joints(
        self, take: Callable[..., None], data: bytes, now_s: float, ticket: Ticket
    ) -> None:
        take(decode_joints(data, now_s), now_s, ticket)

    def _on_chunk(self, data: bytes, now_s: float, ticket: Ticket) -> None:
        self._core.chunk(replace(decode_chunk(data, now_s), ticket=ticket), now_s)

    def _on_route(self, source: Owner, data: bytes, now_s: float) -> None:
        if refusal := self._core.route(decode_chunk(data, now_s, source), now_s):
            raise refusal

    def _on_wrench(self, data: bytes, now_s: float, ticket: Ticket) -> None:
        wrench = self._scene.frames.directed(decode_vector(data, now_s, None))
        self._core.target_wrench(wrench.value, wrench.frame, wrench.stamp_s, now_s, ticket)

    def _on_stiffness(self, data: bytes, _: float, ticket: Ticket) -> None:
        self._core.target_stiffness(floats(decode_message(topics.TARGET_STIFFNESS, data).data))
        self._core.admission.results.add(Result(ticket.id, "done"))

    def tick(self, now_s: float) -> None:
        command = self._core.tick(now_s)
        if command is not None:
            self._command(encode_servo(command, self._names))
        # Most ticks end here. The status can only have news after an input, such as a reading.
        heard, self._posted_ns = self._node.posted_ns != self._posted_ns, self._node.posted_ns
        if not (heard or now_s >= self._next_output_s) or not self._report.ready:
            return
        if self._status.due(now_s, self._report.headline):
            self._send_status(now_s)
            return
        for i, due_s in enumerate(self._due_s):  # One slow output a tick keeps every tick short.
            if now_s >= due_s and self._outputs[i]():
                self._due_s[i] = max(due_s + _OUTPUT_PERIOD_S, now_s + _OUTPUT_PERIOD_S / 2)
                self._next_output_s = min(self._due_s)
                return

    def _send_measured(self) -> bool:
        """Publish the newest reading, once: an old one is never sent again."""
        state = self._report.measured
        if state.time_s == self._measured_s:
            return False
        self._measured_s = state.time_s
        self._joint_states(encode_full(state.time_s, self._names, state[2:5]))
        self._current_pose(encode_pose(state.time_s, self._report.tool_pose()))
        return True

    def _send_wrench(self) -> bool:
        if self._wrench_s == self._measured_s:
            return False
        self._wrench_s = self._measured_s
        self._external_wrench(encode_vector(self._wrench_s, self._report.external_wrench()))
        return True

    def _send_reference(self) -> bool:
        time_s, position, velocity, _, effort = self._report.reference()
        self._reference(encode_full(time_s, self._names, (position, velocity, effort)))
        return True

    def _send_status(self, now_s: float) -> None:
        schema, status = self._report.schema(), self._report.status()
        if schema is not self._schema:
            self._schema = schema
            self._action_schema(encode_json(schema))
        self._status.publish(status, now_s)
        if status.values["fault"] not in ("", self._cause):
            self._node.log.warning(f"The arm is held ({status.state}): {status.values['fault']}")
        self._cause = status.values["fault"]
        if status.values["overload"] and now_s > self._overloaded_s + _WARN_AGAIN_S:
            self._node.log.warning(str(status.values["overload"]))
        self._overloaded_s = now_s if status.values["overload"] else self._overloaded_s

    def _diagnose(self) -> list[Report]:
        report = self._report
        if not report.ready:
            awaited = "back end" if self._scene.open else "scene node"
            return [Report("control", WARN, f"waiting for the {awaited}", {})]
        figures, cause = report.health(), report.fault or report.overload
        level = ERROR if report.state == "fault" else WARN if cause or figures["saturated"] else OK
        return [Report("control", level, cause or report.state, figures)]

    def brake(self) -> None:
        """Bring the arm to rest before the process ends and leaves it to the back end's hold."""
        self._core.stop(clock.now())
        deadline_s = clock.now() + _BRAKE_ON_EXIT_S
        while self._report.ready and self._report.braking and clock.now() < deadline_s:
            self._take_state()
            self.tick(clock.now())
            time.sleep(1 / RATE_HZ)


def run(node: Node) -> None:
    controller = ControllerNode(node, declare_figures(node))
    run_paced(node, 1 / RATE_HZ, controller.tick)
    controller.brake()


def main() -> None:
    run_node("controller", run)


if __name__ == "__main__":
    main()
