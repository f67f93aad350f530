"""A ROS node that loses no message of the topics that it follows, and decodes none."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple

from so106_core.errors import So106Error
from so106_ros.topics import Topic  # First: without ROS, it says what to install.

# isort: split
import rclpy
from rclpy.exceptions import InvalidNamespaceException
from rclpy.signals import SignalHandlerOptions

POLL_S = 0.02
_DEPTH = 2000


class Arrival(NamedTuple):
    """One message. Times are nanoseconds since 1970, on the receiver's and the sender's clock."""

    received_ns: int
    sent_ns: int
    topic: Topic
    data: bytes


class Tap:
    """Follows some topics of the arm in `namespace`, in a ROS context of its own."""

    def __init__(self, purpose: str, namespace: str, topics: Iterable[Topic] = ()) -> None:
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        try:
            self.node = rclpy.create_node(
                f"{purpose}_{uuid.uuid4().hex[:8]}",
                context=self._context,
                namespace="/" + namespace.strip("/"),
                start_parameter_services=False,
                enable_rosout=False,
            )
        except InvalidNamespaceException:
            self._context.try_shutdown()
            raise So106Error(f"{namespace!r} is no ROS namespace") from None
        self.subscriptions: dict[Topic, Any] = {}
        for topic in topics:
            qos = topic.subscriber_qos
            qos.depth = _DEPTH
            self.subscriptions[topic] = self.node.create_subscription(
                topic.type, topic.name, lambda _: None, qos, raw=True
            )

    def take(self) -> list[Arrival]:
        """Return what has arrived since the last call, in order."""
        arrivals = []
        for topic, source in self.subscriptions.items():
            for _ in range(_DEPTH):
                if (taken := source.handle.take_message(source.msg_type, True)) is None:
                    break
                data, info = taken
                times = info["received_timestamp"], info["source_timestamp"]
                arrivals.append(Arrival(*times, topic, data))
        return sorted(arrivals, key=lambda arrival: arrival.received_ns)

    def close(self) -> None:
        self.node.destroy_node()
        self._context.try_shutdown()
