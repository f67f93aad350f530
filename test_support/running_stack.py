"""A whole stack of real node processes, observed, for tests and benchmarks."""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rclpy.parameter import Parameter
from rclpy.serialization import deserialize_message

from so106_bringup.nodes import Options, keep_discovery_local
from so106_bringup.processes import NodeProcesses
from so106_bringup.scenarios import Reach, Truth, reach, reachable_poses
from so106_bringup.startup import wait_for_nodes
from so106_ros import topics
from so106_ros.runtime.observer import Observer
from so106_ros.topics import Topic

START_TIMEOUT_S = 240.0  # The first start compiles.


def reach_all(observer: Observer, truth: Truth = None) -> list[Reach]:
    """Go through the 20 poses, and raise AssertionError at the first that does not settle."""
    results = []
    for number, pose in enumerate(reachable_poses(), 1):
        results.append(reach(observer, pose, truth))
        if not results[-1].settled:
            statuses = observer.status(topics.IK_STATUS), observer.status()
            raise AssertionError(f"pose {number}: {results[-1]}, with {statuses}")
    return results


class RunningStack(Observer):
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
        super().__init__(options.absolute_namespace)
        self.check = self.processes.check
        try:
            for topic in topics.TOPICS:
                if topic.role == "in":
                    self.advertise(topic)
            self.watch(topics.DIAGNOSTICS)
            self.start(*(only or self.processes.rows))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> RunningStack:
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
        wait_for_nodes(self, names, START_TIMEOUT_S)

    def message(self, topic: Topic) -> Any:
        return deserialize_message(self.latest(topic), topic.type)

    def set_parameter(self, node: str, name: str, value: Any) -> Any:
        """Set a parameter, and return the SetParametersResult."""
        service = topics.parameter_service(node, "set_parameters")
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call(service, parameters=parameters).results[0]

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
        """All that the node has printed, if there is a folder for logs."""
        path = self._logs and self._logs / f"{name}.log"
        return path.read_text(errors="replace") if path and path.exists() else ""
