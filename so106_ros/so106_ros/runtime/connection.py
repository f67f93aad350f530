"""A place on one arm's ROS graph, from which to listen and to call, whichever nodes are alive.

It has a ROS context of its own, so it needs no `rclpy.init`, leaves signals alone, and works inside
any node's callbacks. `so106 stop` starts from it, so it imports little.
"""

from __future__ import annotations

import math
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import rclpy
from rclpy.exceptions import InvalidNamespaceException
from rclpy.signals import SignalHandlerOptions
from rclpy.validate_namespace import validate_namespace

from so106_core.errors import Refusal, So106Error
from so106_core.interface.status import Status
from so106_ros import clock, topics
from so106_ros.runtime.health import MISSING_AFTER_S
from so106_ros.runtime.node import Node, message_taker
from so106_ros.topics import Service, Topic

T = TypeVar("T")

POLL_S = 0.005
REPLY_WITHIN_S = 5.0
RESEND_S = 0.25
MEET_WITHIN_S = 3.5  # Fast DDS repeats its announcements every 3 s.
_READS = ("/list_parameters", "/describe_parameters", "/get_parameters")
STACK_NODES = frozenset({"controller", "ik", "planner", "scene"})  # Beside a back end.


class TimedOut(So106Error):
    """Something did not happen in time."""


class Caller:
    """Calls one service, and never blocks. A repeatable one is asked again until a reply comes.

    Attributes:
        sent_s: When the request first went to a server that was known; infinite until then.
    """

    def __init__(self, node: Node, service: Service) -> None:
        self.service, self.turn = service, threading.Lock()
        # A server drops its reply to a new client that it has not fully discovered yet.
        self._repeats = service is topics.STOP or service.name.endswith(_READS)
        self._client: Any = node.create_client(service.type, service.name)
        self.ask()

    def ask(self, **fields: Any) -> None:
        """Have `poll` send a request. Replies to earlier ones are passed over."""
        self._request = self.service.type.Request(**fields)
        self.sent_s, self._again_s, self._first = math.inf, -math.inf, math.inf

    def poll(self, now_s: float) -> Any:
        """Send the request if that is due, and return its reply, or None."""
        handle = self._client.handle
        while (taken := handle.take_response(self.service.type.Response))[0] is not None:
            if taken[0].request_id.sequence_number >= self._first:
                return taken[1]
        if found := self.sent_s == math.inf and self._client.service_is_ready():
            self.sent_s = now_s
        if found or (self._repeats and now_s > self._again_s):
            self._first = min(self._first, handle.send_request(self._request))
            self._again_s = now_s + RESEND_S
        return None


class Connection:
    """Waits for nothing when it is made. Handlers subscribed on `node` run during `poll`.

    Attributes:
        check: Called during every wait. It may raise, to end the wait.
    """

    patience_s, pause_s = REPLY_WITHIN_S, POLL_S  # Of a wait: in all, and between its polls.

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
        self.check: Callable[[], object] = bool
        self._callers: dict[Service, Caller] = {}
        self._publishers: dict[Topic, Any] = {}

    def close(self) -> None:
        self.node.destroy_node()
        self._context.try_shutdown()

    def poll(self) -> None:
        """Take what has arrived."""
        for subscription in self.node.subscriptions:
            message_taker(subscription)()

    def until(self, condition: Callable[[], T | None], timeout_s: float) -> T | None:
        """Poll until `condition()` gives a true value and return it, or None if time runs out."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            with self.lock:
                self.poll()
                if value := condition():
                    return value
            self.check()
            if not time.monotonic() < deadline_s:
                return None
            time.sleep(self.pause_s)

    def wait(
        self,
        condition: Callable[[], T | None],
        what: str | Callable[[], str],
        timeout_s: float | None = None,
    ) -> T:
        """As `until`, but raise `TimedOut`. `what` names what is awaited, or gives the message."""
        timeout_s = self.patience_s if timeout_s is None else timeout_s
        if value := self.until(condition, timeout_s):
            return value
        with self.lock:
            raise TimedOut(what() if callable(what) else f"waited {timeout_s:g} s for {what}")

    def nodes(self) -> Iterator[str]:
        """Yield the arm's living nodes as they are heard, until no more turn up."""
        seen: set[str] = set()

        def news() -> set[str]:
            with self.lock:
                return self.node.peers.alive(clock.now()) - seen

        self.wait(news, self.absence)
        met_s = time.monotonic() + MEET_WITHIN_S  # A lost announcement is repeated by then.
        while self.until(news, MISSING_AFTER_S) or (
            STACK_NODES - seen and time.monotonic() < met_s
        ):
            for name in sorted(news()):
                seen.add(name)
                yield name

    def meet_listeners(self, status: Callable[[], Status | None]) -> None:
        """Wait until we have found as many listeners to the controller's `status` as it has.

        Processes find each other pair by pair, and what is sent before then is lost. So a new
        client and a recorder must meet before a command goes out. A listener that was killed is
        still counted for a while, so the wait is bounded and never fails.
        """

        def met() -> bool:
            known = newest.values.get("listeners", 0) if (newest := status()) else 0
            return self.node.count_subscribers(topics.CONTROLLER_STATUS.name) >= int(known)

        self.until(bool, 0.1)  # For a status that counts us too.
        self.until(met, MEET_WITHIN_S)

    def advertise(self, topic: Topic) -> Any:
        """A topic's publisher. One made early is found before its first message."""
        with self.lock:
            if topic not in self._publishers:
                qos = topic.publisher_qos
                self._publishers[topic] = self.node.create_publisher(topic.type, topic.name, qos)
            return self._publishers[topic]

    def caller(self, service: Service) -> Caller:
        """A service's caller. One made early is found before its call."""
        with self.lock:
            self.poll()
            if service not in self._callers:
                self._callers[service] = Caller(self.node, service)
            return self._callers[service]

    def call(self, service: Service, **fields: Any) -> Any:
        """Return a service's reply."""
        caller = self.caller(service)
        # A stop gets no more time: whoever asked must soon know to reach for the switch.
        found_by_s = clock.now() + 2 * MEET_WITHIN_S * (service is not topics.STOP)

        def alive() -> bool:
            with self.lock:
                return bool(self.node.peers.alive(clock.now()) & set(service.node.split(", ")))

        def silence() -> str:
            if caller.sent_s < math.inf or self.node.peers.alive(clock.now()):
                return f"the {service.node} node did not answer {service.name}"
            return self.absence()

        with caller.turn:
            caller.ask(**fields)
            # Discovery comes in rounds. With a server that is alive, it must not use up the wait.
            while clock.now() < found_by_s and caller.sent_s == math.inf and alive():
                if reply := self.until(lambda: caller.poll(clock.now()), RESEND_S):
                    return reply
            return self.wait(lambda: caller.poll(clock.now()), silence)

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
