"""A place on one arm's ROS graph, from which to listen and to call, whichever nodes are alive.

It has a ROS context of its own, so it needs no `rclpy.init`, leaves signals alone, and works inside
any node's callbacks. `so106 stop` starts from it, so it imports little.
"""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import rclpy
from rclpy.exceptions import InvalidNamespaceException
from rclpy.signals import SignalHandlerOptions
from rclpy.validate_namespace import validate_namespace

from so106_core.errors import Refusal, So106Error
from so106_ros import clock, topics
from so106_ros.runtime.health import MISSING_AFTER_S
from so106_ros.runtime.node import Node, message_taker
from so106_ros.topics import Service

POLL_S = 0.005
REPLY_WITHIN_S = 5.0
RESEND_S = 0.25


class Connection:
    """Waits for nothing when it is made. Handlers subscribed on `node` run during `poll`."""

    def __init__(self, namespace: str) -> None:
        self.namespace = "/" + namespace.strip("/")
        try:
            validate_namespace(self.namespace)
        except InvalidNamespaceException:
            raise Refusal(
                f"{namespace!r} is no ROS namespace: use letters, digits and _, a letter first"
            ) from None
        self.lock = threading.RLock()
        self.name = f"client_{uuid.uuid4().hex[:8]}"
        self._context = rclpy.Context()
        rclpy.init(args=[], context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = Node(
            self.name,
            context=self._context,
            namespace=self.namespace,
            start_parameter_services=False,
            enable_rosout=False,
        )
        self._clients: dict[Service, tuple[Any, threading.Lock]] = {}

    def close(self) -> None:
        self.node.destroy_node()
        self._context.try_shutdown()

    def poll(self) -> None:
        """Take what has arrived."""
        for subscription in self.node.subscriptions:
            message_taker(subscription)()

    def until(self, condition: Callable[[], object], timeout_s: float) -> bool:
        """Poll until `condition()` holds, and return whether it did in time."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            with self.lock:
                self.poll()
                if condition():
                    return True
            if not time.monotonic() < deadline_s:
                return False
            time.sleep(POLL_S)

    def wait(
        self, condition: Callable[[], object], timeout_s: float, why: Callable[[], str]
    ) -> None:
        """Return once `condition()` holds, or raise `So106Error(why())`."""
        if not self.until(condition, timeout_s):
            with self.lock:
                raise So106Error(why())

    def nodes(self) -> Iterator[str]:
        """Yield the arm's living nodes as they are heard, until no more turn up."""
        seen: set[str] = set()

        def news() -> set[str]:
            with self.lock:
                return self.node.peers.alive(clock.now()) - seen

        self.wait(news, REPLY_WITHIN_S, self.absence)
        while self.until(news, MISSING_AFTER_S):
            for name in sorted(news()):
                seen.add(name)
                yield name

    def client(self, service: Service) -> tuple[Any, threading.Lock]:
        """A service's client, and the lock on its use. One made early is found before its call."""
        with self.lock:
            self.poll()
            if service not in self._clients:
                made: Any = self.node.create_client(service.type, service.name)
                self._clients[service] = made, threading.Lock()
            return self._clients[service]

    def call(self, service: Service, **fields: Any) -> Any:
        """Return a service's reply. `stop` is asked for again until one comes."""
        (client, turn), request = self.client(service), service.type.Request(**fields)
        asked: dict[int, float] = {}
        replies = []

        def answered() -> bool:
            now_s = time.monotonic()
            due = not asked or (service is topics.STOP and now_s > max(asked.values()) + RESEND_S)
            if due and client.service_is_ready():
                asked[client.handle.send_request(request)] = now_s
            header, reply = client.handle.take_response(service.type.Response)
            if header is not None and header.request_id.sequence_number in asked:
                replies.append(reply)
            return bool(replies)

        def silence() -> str:
            if asked or self.node.peers.alive(clock.now()):
                return f"the {service.node} node did not answer {service.name}"
            return self.absence()

        with turn:
            self.wait(answered, REPLY_WITHIN_S, silence)
        return replies[0]

    def trigger(self, service: Service, **fields: Any) -> str:
        """Call a Trigger or a SetBool, and return its message or raise its refusal."""
        reply = self.call(service, **fields)
        if not reply.success:
            raise Refusal(reply.message)
        return str(reply.message)

    def absence(self) -> str:
        """Say why no arm is heard."""
        graph = self.node.get_node_names_and_namespaces()
        found = sorted({namespace for name, namespace in graph if name == "controller"})
        if self.namespace in found:
            return f"the controller in {self.namespace} has no readings: is its back end running?"
        if found:
            return f"no arm in namespace {self.namespace}: there is one in {', '.join(found)}"
        return (
            f"no arm answered in namespace {self.namespace} on ROS domain "
            f"{os.environ.get('ROS_DOMAIN_ID') or 0}: start one with `so106 up`"
        )
