"""Calls to Trigger services that never block the node's loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from so106_core.interface.tickets import FREEZE_S
from so106_ros import topics
from so106_ros.runtime.node import Node

_SERVICES = {service.name: service for service in (topics.STOP, topics.RESUME, topics.HOME)}
_STOP = topics.STOP.name
_REPEAT_STOP_S = 0.25


@dataclass
class _Request:
    asked_s: float
    sent_s: float = -math.inf
    sequence: float = math.inf  # Of the first that was sent.


class Calls:
    """Sends requests, and reports those that fail. A stop is repeated until it is answered."""

    def __init__(self, node: Node, on_failure: Callable[[str, float], object]) -> None:
        self._on_failure = on_failure
        self._clients: dict[str, Any] = {
            name: node.create_client(service.type, name) for name, service in _SERVICES.items()
        }
        self._open: dict[str, _Request] = {}

    def ask(self, name: str, now_s: float) -> None:
        """Have the next `poll` call a service. A stop cancels the calls that are still to go."""
        if name == _STOP:
            self._open.clear()
        self._open[name] = _Request(now_s)

    def poll(self, now_s: float) -> None:
        for name, request in list(self._open.items()):
            waited_s = now_s - request.asked_s
            if self._take_replies(name, request, now_s):
                del self._open[name]
            elif name == _STOP:
                if now_s - request.sent_s > _REPEAT_STOP_S:
                    self._send(name, request, now_s)
                if waited_s > 2 * _REPEAT_STOP_S:
                    self._on_failure("the stop is not confirmed: cut the power if it moves", now_s)
            elif waited_s > FREEZE_S:
                del self._open[name]
                how = "does not answer" if request.sent_s > -math.inf else "cannot be reached for"
                self._on_failure(f"the {_SERVICES[name].node} {how} {name}", now_s)
            elif request.sent_s == -math.inf and self._may_send(name):
                self._send(name, request, now_s)

    def _may_send(self, name: str) -> bool:
        # Two services keep no order between them, so nothing may overtake a stop.
        return _STOP not in self._open and bool(self._clients[name].service_is_ready())

    def _send(self, name: str, request: _Request, now_s: float) -> None:
        sequence = self._clients[name].handle.send_request(_SERVICES[name].type.Request())
        request.sent_s, request.sequence = now_s, min(request.sequence, sequence)

    def _take_replies(self, name: str, request: _Request, now_s: float) -> bool:
        answered, take = False, self._clients[name].handle.take_response
        while True:
            header, reply = take(_SERVICES[name].type.Response)
            if header is None:
                return answered
            if header.request_id.sequence_number >= request.sequence:
                answered = True
                if not reply.success:
                    self._on_failure(reply.message, now_s)
