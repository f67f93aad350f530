"""Knowing when a stack's nodes are ready."""

from __future__ import annotations

import math
import uuid
from collections.abc import Collection

from so106_core.interface.status import HALTED
from so106_ros import topics
from so106_ros.runtime.observer import Observer
from so106_ros.wire.text import decode_text
from so106_teleop import protocol

_STATUSES = {
    "controller": topics.CONTROLLER_STATUS,
    "ik": topics.IK_STATUS,
    "planner": topics.PLANNER_STATUS,
    "teleop": protocol.STATUS,
}


def private_namespace(purpose: str) -> str:
    """A namespace that no real arm is in."""
    return f"so106_{purpose}_{uuid.uuid4().hex[:8]}"


def wait_for_nodes(observer: Observer, names: Collection[str], timeout_s: float = math.inf) -> None:
    """Wait until these nodes are compiled, in their loops, and hearing what they depend on."""
    heartbeats = observer.watch(topics.HEARTBEAT, keep=100)
    statuses = [observer.watch(_STATUSES[name]) for name in names if name in _STATUSES]
    for messages in (heartbeats, *statuses):
        messages.clear()
    for name in names:
        observer.wait(
            lambda: name in map(decode_text, heartbeats),  # noqa: B023
            f"node {name} to start",
            timeout_s,
        )
    observer.wait(lambda: all(statuses), "the nodes to hear each other", timeout_s)


def obeys(observer: Observer) -> bool:
    """Whether the controller takes targets: it is neither stopped nor in fault."""
    return observer.status().state not in HALTED
