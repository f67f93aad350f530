"""The node that every so106 process is built on: its inputs, outputs, log and diagnostics."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import rclpy.node
from rclpy.event_handler import QoSSubscriptionEventType, SubscriptionEventCallbacks
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.qos import ReliabilityPolicy, qos_policy_name_from_kind
from rclpy.serialization import deserialize_message

from so106_core.errors import Refusal, So106Error
from so106_core.interface.status import RefusalLog, Status
from so106_core.interface.tickets import Admission, Ticket
from so106_ros import clock, topics
from so106_ros.runtime.health import FAREWELL, HEARTBEAT_PERIOD_S, LoopStatistics, Peers
from so106_ros.runtime.log import Log
from so106_ros.runtime.parameters import Parameters
from so106_ros.topics import Service, Topic
from so106_ros.wire.status import Report, encode_diagnostics, encode_status
from so106_ros.wire.text import decode_text, encode_text
from so106_ros.wire.tickets import command_id, read_ticket

Publish = Callable[[bytes], None]


@dataclass
class Chore:
    """Work that the loop does now and then, between ticks."""

    period_s: float
    action: Callable[[float], object]
    due_s: float = 0.0

    def run_if_due(self) -> bool:
        now_s = time.monotonic()
        if now_s < self.due_s:
            return False
        self.due_s = now_s + self.period_s
        self.action(now_s)
        return True


def _check_size(topic: Topic, data: bytes) -> None:
    if len(data) > topic.max_bytes:
        raise Refusal(f"the message has {len(data)} bytes: the limit is {topic.max_bytes}")


def decode_message(topic: Topic, data: bytes) -> Any:
    """Have rclpy decode a message: for small, rare ones."""
    try:
        return deserialize_message(data, topic.type)
    except (RuntimeError, ValueError, MemoryError):
        raise Refusal("the message is cut short or malformed") from None


def message_taker(subscription: Any, node: Node | None = None) -> Callable[[], bool]:
    """Return a function that handles one waiting message, and says whether there was one."""
    take, kind = subscription.handle.take_message, subscription.msg_type
    raw, deliver = subscription.raw, subscription.callback

    def take_one() -> bool:
        taken = take(kind, raw)
        if taken is not None:
            if node is not None:
                node.posted_ns = taken[1]["source_timestamp"]
            deliver(taken[0])
        return taken is not None

    return take_one


class Node(rclpy.node.Node):
    """An rclpy node whose inputs are taken by one of the loops in `so106_ros.runtime.loops`.

    Handlers get the monotonic time of arrival. One that raises `Refusal` has the cause counted in
    `refusals` and logged, and the node carries on.
    """

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        self.running = True  # The loop returns once this is false.
        self.statistics: LoopStatistics | None = None  # Set by the loop when it starts.
        self.posted_ns = 0  # When the input in hand was sent, by its sender's clock. Loops set it.
        self.urgent: list[Any] = []  # Subscriptions and services.
        self.chores: list[Chore] = []
        self.refusals = RefusalLog()
        self.log = Log(self.get_logger().name)
        self.params = Parameters(self, self.refuse)
        self.peers = Peers(self.get_name())
        self.label = self.get_fully_qualified_name().lstrip("/")
        self.hardware_id = f"so106{self.get_namespace().rstrip('/')}"
        self._reporters: list[Callable[[], Sequence[Report]]] = []
        self._qos_events: list[tuple[str, Any]] = []
        self._diagnostics = self.publisher(topics.DIAGNOSTICS)
        self._heartbeat = self.publisher(topics.HEARTBEAT)
        self._take_heartbeat = self.subscribe(
            topics.HEARTBEAT, lambda data, at: self.peers.hear(decode_text(data), at)
        )
        self.every(HEARTBEAT_PERIOD_S, self._beat)
        self.every(0.5, self._log_mismatches)
        self.every(1.0, self._diagnose)

    def publisher(self, topic: Topic) -> Publish:
        """Return a function that publishes an encoded message."""
        publisher = self.create_publisher(topic.type, topic.name, topic.publisher_qos)
        return publisher.handle.publish_raw  # type: ignore[no-any-return,unused-ignore]

    def subscribe(
        self,
        topic: Topic,
        handler: Callable[[bytes, float], object],
        *,
        urgent: bool = False,
        newest_only: bool = False,
    ) -> Callable[[], bool]:
        """Call `handler(data, now_s)` with each message's bytes.

        An urgent input is taken before every tick of a paced loop, and starts a tick of an
        on-arrival loop. `newest_only` suits a stream whose last value is all that matters.
        The function returned takes a message at once, for a tick that cannot wait for the loop.
        """

        def deliver(data: bytes) -> None:
            try:
                _check_size(topic, data)
                handler(data, clock.now())
            except Refusal as refusal:
                self.refuse(topic.name, refusal)

        qos = topic.subscriber_qos
        if newest_only:
            qos.depth, qos.reliability = 1, ReliabilityPolicy.BEST_EFFORT
        no_events = SubscriptionEventCallbacks(use_default_callbacks=False)
        subscription = self.create_subscription(
            topic.type, topic.name, deliver, qos, raw=True, event_callbacks=no_events
        )
        mismatch = QoSSubscriptionEventType.RCL_SUBSCRIPTION_REQUESTED_INCOMPATIBLE_QOS
        event: Any = rclpy_implementation.EventHandle(subscription.handle, mismatch)
        self._qos_events.append((topic.name, event))
        if urgent:
            self.urgent.append(subscription)
        return message_taker(subscription)

    def subscribe_message(
        self, topic: Topic, handler: Callable[[Any, float], object], *, urgent: bool = False
    ) -> None:
        """As `subscribe`, but rclpy decodes the message."""
        self.subscribe(
            topic, lambda data, at: handler(decode_message(topic, data), at), urgent=urgent
        )

    def command(
        self,
        admission: Admission,
        topic: Topic,
        handler: Callable[[bytes, float, Ticket], object],
        *,
        urgent: bool = False,
    ) -> None:
        """As `subscribe`, for commands: the handler gets a ticket, and a refusal is its result."""

        def take(data: bytes, now_s: float) -> None:
            posted_s = clock.from_system(self.posted_ns / 1e9)
            ticket = read_ticket(admission, topic, data, now_s, posted_s)
            with admission.results.refusing(ticket.id):
                _check_size(topic, data)
                handler(data, now_s, ticket)

        self.subscribe(replace(topic, max_bytes=sys.maxsize), take, urgent=urgent)

    def serve_command(
        self, admission: Admission, service: Service, handler: Callable[[float, Ticket], str | None]
    ) -> None:
        """As `serve`, for a Trigger that is a command. Its id holds its date."""

        def take(_: object, now_s: float) -> str | None:
            sent_s = admission.date(now_s, posted_s=clock.from_system(self.posted_ns / 1e9))
            ticket = Ticket(command_id(service.name, sent_s), sent_s)
            with admission.results.refusing(ticket.id):
                return handler(now_s, ticket)

        self.serve(service, take)

    def serve(
        self, service: Service, handler: Callable[[Any, float], str | None], *, urgent: bool = False
    ) -> None:
        """Serve a Trigger or a SetBool with `handler(request, now_s)`.

        It returns the reply's message, or raises `So106Error` to fail. The reply goes out after the
        next tick, so the status already shows the change when the caller hears back.
        """

        def answer(request: Any, response: Any) -> Any:
            try:
                response.success, response.message = True, handler(request, clock.now()) or ""
            except So106Error as error:
                response.success, response.message = False, str(error)
                self.refuse(service.name, error)
            return response

        server = self.create_service(service.type, service.name, answer)
        if urgent:
            self.urgent.append(server)

    def refuse(self, where: str, cause: So106Error) -> None:
        """Count and log a refusal."""
        self.refusals.record(f"{where}: {cause}")
        self.log.refusal(f"Refused {self.refusals.last}")

    def every(self, period_s: float, action: Callable[[float], object]) -> None:
        """Call `action(now_s)` between ticks, a little over `period_s` apart."""
        self.chores.append(Chore(period_s, action))

    def diagnose(self, reporter: Callable[[], Sequence[Report]]) -> None:
        """Add parts to this node's `/diagnostics`. `reporter` is called once a second."""
        self._reporters.append(reporter)

    def hear_peers(self) -> None:
        """Take every heartbeat that is waiting. A busy loop falls behind with them."""
        for _ in range(topics.HEARTBEAT.depth):
            if not self._take_heartbeat():
                break

    def take_leave(self) -> None:
        """Tell the other nodes not to miss this one: for a node that the arm can do without."""
        self._heartbeat(encode_text(self.get_name() + FAREWELL))

    def destroy_node(self) -> None:
        for _, event in self._qos_events:
            event.destroy_when_not_in_use()
        super().destroy_node()

    def _beat(self, now_s: float) -> None:
        self._heartbeat(encode_text(self.get_name()))
        self.hear_peers()
        if self.peers.check(now_s):
            self._publish_reports(now_s, [self.peers.report()])
            if self.peers.missing:
                self.log.warning(f"Missing node: {', '.join(self.peers.missing)}")

    def _diagnose(self, now_s: float) -> None:
        reports = [self.statistics.report(time.process_time())] if self.statistics else []
        reports += [report for reporter in self._reporters for report in reporter()]
        self._publish_reports(now_s, [*reports, self.peers.report()])

    def _publish_reports(self, now_s: float, reports: list[Report]) -> None:
        self._diagnostics(encode_diagnostics(now_s, self.label, self.hardware_id, reports))

    def _log_mismatches(self, _: float) -> None:
        for name, event in self._qos_events:
            news = event.take_event()
            if news and news.total_count_change:
                policy = qos_policy_name_from_kind(news.last_policy_kind)
                self.log.warning(
                    f"A publisher on {name} offers incompatible QoS ({policy}), "
                    "so none of its messages arrive. Publish reliable."
                )


class StatusPublisher:
    """Publishes a node's latched status, with its refusals: at once on a change, else slowly."""

    def __init__(self, node: Node, topic: Topic, period_s: float = 0.05) -> None:
        self._node = node
        self._publisher: Any = node.create_publisher(topic.type, topic.name, topic.publisher_qos)
        self._period_s = period_s
        self._key: object = None
        self._due_s = -math.inf

    def due(self, now_s: float, key: object) -> bool:
        """Whether to publish now: `key`, such as (state, owner), has changed, or it is time."""
        changed, self._key = key != self._key, key
        return changed or now_s >= self._due_s

    def publish(self, status: Status, now_s: float) -> None:
        node, self._due_s = self._node, now_s + self._period_s
        listeners = {"listeners": self._publisher.get_subscription_count()}
        whole = replace(status, values={**status.values, **node.refusals.values(), **listeners})
        self._publisher.handle.publish_raw(encode_status(whole, node.label, node.hardware_id))
