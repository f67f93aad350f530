"""Calls to Trigger services that never block the node's loop."""

from __future__ import annotations

import math
from collections.abc import Callable

from so106_core.interface.tickets import FREEZE_S
from so106_ros import topics
from so106_ros.runtime.connection import RESEND_S, Caller
from so106_ros.runtime.node import Node

_STOP = topics.STOP.name


class Calls:
    """Sends requests, and reports those that fail. A stop is repeated until it is answered."""

    def __init__(self, node: Node, on_failure: Callable[[str, float], object]) -> None:
        self._on_failure = on_failure
        self._callers = {s.name: Caller(node, s) for s in (topics.STOP, topics.RESUME, topics.HOME)}
        self._asked_s: dict[str, float] = {}

    def ask(self, name: str, now_s: float) -> None:
        """Have the next `poll` call a service. A stop cancels the calls that are still to go."""
        if name == _STOP:
            self._asked_s.clear()
        self._asked_s[name] = now_s
        self._callers[name].ask()

    def poll(self, now_s: float) -> None:
        for name, asked_s in list(self._asked_s.items()):
            caller, late = self._callers[name], name != _STOP and now_s - asked_s > FREEZE_S
            # Two services keep no order between them, so nothing may overtake a stop.
            held = caller.sent_s == math.inf and name != _STOP and (late or _STOP in self._asked_s)
            if not held and (reply := caller.poll(now_s)):
                del self._asked_s[name]
                if not reply.success:
                    self._on_failure(reply.message, now_s)
            elif late:
                del self._asked_s[name]
                how = "cannot be reached for" if held else "does not answer"
                self._on_failure(f"the {caller.service.node} {how} {name}", now_s)
            elif name == _STOP and now_s - asked_s > 2 * RESEND_S:
                self._on_failure("the stop is not confirmed: cut the power if it moves", now_s)
