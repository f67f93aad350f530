"""A whole stack of real node processes, with a probe on it."""

from __future__ import annotations

import signal
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from so106_bringup.nodes import Options, keep_discovery_local
from so106_bringup.probe import Probe
from so106_bringup.processes import NodeProcesses
from so106_core.interface.status import HALTED
from so106_ros import topics
from so106_ros.wire.text import decode_text
from so106_teleop import protocol

START_TIMEOUT_S = 240.0  # The first start compiles.

_STATUSES = {
    "controller": topics.CONTROLLER_STATUS,
    "ik": topics.IK_STATUS,
    "planner": topics.PLANNER_STATUS,
    "teleop": protocol.STATUS,
}


def private_namespace(purpose: str) -> str:
    """A namespace that no real arm is in."""
    return f"so106_{purpose}_{uuid.uuid4().hex[:8]}"


def wait_for_nodes(probe: Probe, names: Sequence[str], timeout_s: float = START_TIMEOUT_S) -> None:
    """Wait until these nodes are compiled, in their loops, and hearing what they depend on."""
    heartbeats = probe.watch(topics.HEARTBEAT, keep=100)
    statuses = [probe.watch(_STATUSES[name]) for name in names if name in _STATUSES]
    for messages in (heartbeats, *statuses):
        messages.clear()
    for name in names:
        probe.wait(
            lambda: name in map(decode_text, heartbeats.copy()),  # noqa: B023
            f"node {name} to start",
            timeout_s,
        )
    probe.wait(lambda: all(statuses), "the nodes to hear each other", timeout_s)


def obeys(probe: Probe) -> bool:
    """Whether the controller takes targets: it is neither stopped nor in fault."""
    return probe.status().state not in HALTED


class Rig(Probe):
    """Starts the nodes and waits for them. As a context manager, it ends them too.

    Args:
        only: The names of the nodes to start. The default is all that `options` asks for.
        parameters, logs: As for `NodeProcesses`.
    """

    def __init__(
        self,
        options: Options,
        *,
        only: Sequence[str] = (),
        parameters: Mapping[str, Mapping[str, object]] | None = None,
        logs: Path | None = None,
    ) -> None:
        options.check()
        keep_discovery_local()
        self.options = options
        if only and "scene" not in only:
            given = parameters or {}
            parameters = {name: {"await_scene": False, **given.get(name, {})} for name in only}
        self.processes = NodeProcesses(options, parameters, logs)
        self._logs = logs
        super().__init__(options.absolute_namespace, self.processes.check)
        try:
            for topic in topics.TOPICS:
                if topic.role == "in":
                    self.advertise(topic)
            self.watch(topics.DIAGNOSTICS)
            self.start(*(only or self.processes.rows))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Rig:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.processes.close()
        super().close()

    def start(self, *names: str) -> None:
        """Start nodes, or start them again, and wait for them."""
        for name in names:
            self.processes.start(name)
        wait_for_nodes(self, names)

    def kill(self, name: str) -> None:
        child = self.processes.children.pop(name)
        child.kill()
        child.wait()

    def freeze(self, name: str) -> None:
        self.processes.children[name].send_signal(signal.SIGSTOP)

    def thaw(self, name: str) -> None:
        self.processes.children[name].send_signal(signal.SIGCONT)

    def pid(self, name: str) -> int:
        return self.processes.children[name].pid

    def log(self, name: str) -> str:
        """All that the node has printed, if the rig has a folder for logs."""
        path = self._logs and self._logs / f"{name}.log"
        return path.read_text(errors="replace") if path and path.exists() else ""
