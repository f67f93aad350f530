"""Watching a running arm from outside: for `so106 up`, the demo, the recorder and tests."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable
from itertools import takewhile
from typing import Any, NamedTuple

from so106_core.interface.commands import JointTarget
from so106_core.interface.status import Status
from so106_ros import clock, topics
from so106_ros.runtime.connection import POLL_S, Connection
from so106_ros.topics import Topic
from so106_ros.wire.cdr import Reader
from so106_ros.wire.joints import decode_joints
from so106_ros.wire.status import decode_diagnostics, decode_status

_DEPTH = 2000  # Messages that the middleware holds for each topic, between polls.


class Arrival(NamedTuple):
    """One message. Times are nanoseconds since 1970, on the receiver's and the sender's clock."""

    received_ns: int
    sent_ns: int
    topic: Topic
    data: bytes


class Observer(Connection):
    """Keeps messages as bytes, on a thread of its own, and decodes only those that are asked for.

    Every message on the topics in `follow` is kept until `take` hands it over.
    """

    patience_s, pause_s = 30.0, 2 * POLL_S

    def __init__(self, namespace: str = "", follow: Iterable[Topic] = ()) -> None:
        super().__init__(namespace)
        self._sources: dict[Topic, tuple[Any, deque[bytes]]] = {}
        self._arrivals: list[Arrival] = []
        self.heard_s: dict[Topic, float] = {}  # The monotonic time of each topic's newest message.
        self._followed: set[Topic] = set()
        self.follow(*follow)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="so106 observer", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        super().close()

    def poll(self) -> None:
        with self.lock:
            self.node.hear_peers()
            for topic, (source, kept) in self._sources.items():
                for _ in range(_DEPTH):
                    if (taken := source.handle.take_message(source.msg_type, True)) is None:
                        break
                    data, info = taken
                    kept.append(data)
                    self.heard_s[topic] = clock.now()
                    if topic in self._followed:
                        times = info["received_timestamp"], info["source_timestamp"]
                        self._arrivals.append(Arrival(*times, topic, data))

    def follow(self, *more: Topic) -> None:
        """Keep every message on these topics too, until `take` hands it over."""
        with self.lock:
            for topic in more:
                self.watch(topic, keep=1)
            self._followed.update(more)

    def take(self) -> list[Arrival]:
        """Return what has arrived on the followed topics since the last call, in order."""
        with self.lock:
            self.poll()
            arrivals, self._arrivals = self._arrivals, []
        return sorted(arrivals, key=lambda arrival: arrival.received_ns)

    def watch(self, topic: Topic, keep: int = 20_000) -> deque[bytes]:
        """Return the topic's last messages since the first call, oldest first. It stays live."""
        with self.lock:
            if topic not in self._sources:
                qos = topic.subscriber_qos
                qos.depth = _DEPTH
                source = self.node.create_subscription(
                    topic.type, topic.name, lambda _: None, qos, raw=True
                )
                self._sources[topic] = source, deque(maxlen=keep)
            return self._sources[topic][1]

    def latest(self, topic: Topic) -> bytes:
        """Return the newest message, waiting for the first if need be."""
        kept = self.watch(topic)
        return (kept or self.wait(lambda: kept, f"a message on {topic.name}"))[-1]

    def status(self, topic: Topic = topics.CONTROLLER_STATUS) -> Status:
        return decode_status(self.latest(topic))

    def joints(self, topic: Topic = topics.JOINT_STATES) -> JointTarget:
        return decode_joints(self.latest(topic), clock.now())

    def joint_history(self, topic: Topic, since_s: float) -> list[JointTarget]:
        """Return the watched messages that are stamped after a monotonic time, oldest first."""
        newest_first = (decode_joints(data, 0.0) for data in reversed(self.watch(topic).copy()))
        return list(takewhile(lambda sample: sample.stamp_s >= since_s, newest_first))[::-1]

    def diagnostics(self, part: str, since_s: float = 0.0) -> list[Status]:
        """Return this arm's watched reports of a part, such as "controller: loop", oldest first."""
        name = f"{self.namespace}/{part}".lstrip("/")
        reports = []
        for data in self.watch(topics.DIAGNOSTICS).copy():
            if name.encode() in data and Reader(data).header(0.0)[0] >= since_s:
                reports += [status for its, status in decode_diagnostics(data) if its == name]
        return reports

    def publish(self, topic: Topic, message: Any) -> None:
        """Publish a message, or its bytes, once the topic has a subscriber."""
        publisher = self.advertise(topic)
        if not publisher.get_subscription_count():
            self.wait(publisher.get_subscription_count, f"a subscriber to {topic.name}")
        publisher.publish(message)

    def _run(self) -> None:
        while not self._closing.wait(POLL_S):
            self.poll()
