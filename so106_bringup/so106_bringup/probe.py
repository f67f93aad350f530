"""A light observer of a running stack, for `so106 up`, the demo, tests and benchmarks."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import rclpy
import rclpy.node
from rclpy.parameter import Parameter
from rclpy.serialization import deserialize_message

from so106_core.errors import So106Error
from so106_core.interface.commands import JointTarget
from so106_core.interface.status import Status
from so106_ros import clock, topics
from so106_ros.topics import Service, Topic
from so106_ros.wire.cdr import Reader
from so106_ros.wire.joints import decode_joints
from so106_ros.wire.status import decode_diagnostics, decode_status

T = TypeVar("T")

TIMEOUT_S = 30.0
_POLL_S = 0.005


class TimedOut(So106Error):
    """Something did not happen in time."""


class Probe:
    """Keeps messages as bytes, on a thread of its own, and decodes only those that are asked for.

    `check` is called while waiting, and may raise to end the wait.
    """

    def __init__(self, namespace: str = "", check: Callable[[], None] = lambda: None) -> None:
        self.requested_s = 0.0  # When `call` last sent its request.
        self._check = check
        self._context = rclpy.Context()
        self._context.init(args=[])
        self.node = rclpy.node.Node(
            f"_probe_{os.getpid()}",
            namespace=namespace,
            context=self._context,
            enable_rosout=False,
            start_parameter_services=False,
        )
        self._kept: dict[Topic, deque[bytes]] = {}
        self._publishers: dict[Topic, Any] = {}
        self._clients: dict[str, Any] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._take, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self.node.destroy_node()
        self._context.try_shutdown()

    def wait(self, condition: Callable[[], T | None], what: str, timeout_s: float = TIMEOUT_S) -> T:
        """Return the first true value of `condition()`, or raise `TimedOut`."""
        deadline_s = time.monotonic() + timeout_s
        while not (value := condition()):
            self._check()
            if time.monotonic() > deadline_s:
                raise TimedOut(f"waited {timeout_s:g} s for {what}")
            time.sleep(2 * _POLL_S)
        return value

    def watch(self, topic: Topic, keep: int = 20_000) -> deque[bytes]:
        """Return the topic's last messages since the first call, oldest first. It stays live."""
        if topic not in self._kept:
            kept = self._kept[topic] = deque(maxlen=keep)
            qos = topic.subscriber_qos
            qos.depth = 500
            self.node.create_subscription(
                topic.type, topic.name, lambda data: kept.append(data), qos, raw=True
            )
        return self._kept[topic]

    def latest(self, topic: Topic) -> bytes:
        """Return the newest message, waiting for the first if need be."""
        return self.wait(lambda: self.watch(topic), f"a message on {topic.name}")[-1]

    def message(self, topic: Topic) -> Any:
        return deserialize_message(self.latest(topic), topic.type)

    def status(self, topic: Topic = topics.CONTROLLER_STATUS) -> Status:
        return decode_status(self.latest(topic))

    def joints(self, topic: Topic = topics.JOINT_STATES) -> JointTarget:
        return decode_joints(self.latest(topic), clock.now())

    def joint_history(self, topic: Topic, since_s: float) -> list[JointTarget]:
        """Return the watched messages that are stamped after a monotonic time, oldest first."""
        samples = []
        for data in reversed(self.watch(topic).copy()):
            sample = decode_joints(data, 0.0)
            if sample.stamp_s < since_s:
                break
            samples.append(sample)
        return samples[::-1]

    def diagnostics(self, part: str, since_s: float = 0.0) -> list[Status]:
        """Return this arm's watched reports of a part, such as "controller: loop", oldest first."""
        name = f"{self.node.get_namespace()}/{part}".lstrip("/")
        reports = []
        for data in self.watch(topics.DIAGNOSTICS).copy():
            if name.encode() in data and Reader(data).header(0.0)[0] >= since_s:
                reports += [status for its, status in decode_diagnostics(data) if its == name]
        return reports

    def advertise(self, topic: Topic) -> Any:
        """Make a publisher ahead of its use, so that discovery cannot cost the first message."""
        if topic not in self._publishers:
            qos = topic.publisher_qos
            self._publishers[topic] = self.node.create_publisher(topic.type, topic.name, qos)
        return self._publishers[topic]

    def publish(self, topic: Topic, message: Any) -> None:
        """Publish a message, or its bytes, once the topic has a subscriber."""
        publisher = self.advertise(topic)
        self.wait(publisher.get_subscription_count, f"a subscriber to {topic.name}")
        publisher.publish(message)

    def call(self, service: Service, **fields: Any) -> Any:
        """Call a service, and return its response."""
        if service.name not in self._clients:
            self._clients[service.name] = self.node.create_client(service.type, service.name)
        client = self._clients[service.name]
        self.wait(client.service_is_ready, f"the service {service.name}")
        self.requested_s = clock.now()
        sequence = client.handle.send_request(service.type.Request(**fields))

        def reply() -> Any:
            header, response = client.handle.take_response(service.type.Response)
            return response if header and header.request_id.sequence_number == sequence else None

        return self.wait(reply, f"a reply from {service.name}")

    def set_parameter(self, node: str, name: str, value: Any) -> Any:
        """Set a parameter, and return the SetParametersResult."""
        service = Service(f"{node}/set_parameters", "rcl_interfaces/SetParameters", node, "")
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call(service, parameters=parameters).results[0]

    def _take(self) -> None:
        while not self._closing.wait(_POLL_S):
            sources: list[Any] = list(self.node.subscriptions)
            for source in sources:
                while taken := source.handle.take_message(source.msg_type, True):
                    source.callback(taken[0])
