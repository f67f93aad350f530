"""The part that the sim and hardware nodes share: the servo topics and the `torque` service."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from so106_core.interface.backend import BackendInfo, ServoCommand, ServoState
from so106_core.interface.commands import check_stamp
from so106_ros import topics
from so106_ros.runtime.node import Node
from so106_ros.wire.joints import decode_servo_command, encode_servo
from so106_ros.wire.text import encode_json


class BackendLink:
    """Hands a back end its commands, and publishes its state and `servo/info`.

    A core counts its epochs from zero. On the wire they count from the process's start time in ms,
    so that a restarted back end never takes a command that was meant for the one before it.
    """

    def __init__(
        self,
        node: Node,
        names: tuple[str, ...],
        offer: Callable[[ServoCommand, float], object],
        set_torque: Callable[[bool, float], object],
    ) -> None:
        """`set_torque(on, now_s)` raises `So106Error` if it cannot."""
        self._names = names
        self._offer = offer
        self._first_epoch = time.time_ns() // 1_000_000
        self._info: BackendInfo | None = None
        self._publish_info = node.publisher(topics.SERVO_INFO)
        self._publish_state = node.publisher(topics.SERVO_STATE)

        def on_torque(request: Any, now_s: float) -> str:
            set_torque(request.data, now_s)
            return "torque is on" if request.data else "torque is off"

        # The loop takes a command before each tick. A slow tick may call this for a newer one.
        self.take_command = node.subscribe(topics.SERVO_COMMAND, self._on_command, urgent=True)
        node.serve(topics.TORQUE, on_torque)

    def publish(self, info: BackendInfo, state: ServoState | None) -> None:
        """Call this every tick. `info` goes out when it has changed, and before the state."""
        if info is not self._info and info != self._info:
            self._publish_info(encode_json(replace(info, epoch=self._first_epoch + info.epoch)))
        self._info = info
        if state is not None:
            on_wire = state._replace(epoch=self._first_epoch + state.epoch)
            self._publish_state(encode_servo(on_wire, self._names))

    def _on_command(self, data: bytes, now_s: float) -> None:
        command = decode_servo_command(data, now_s, self._names)
        check_stamp(command.time_s, now_s, streamed=True)
        if command.epoch is not None:
            command = command._replace(epoch=command.epoch - self._first_epoch)
        self._offer(command, now_s)
