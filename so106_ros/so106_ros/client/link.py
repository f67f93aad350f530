"""A client's end of the ROS graph: the newest of what the arm says, and the way to it.

It has a thread of its own. Times here are the arm's system time, in seconds since 1970.
"""

from __future__ import annotations

import atexit
import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from rclpy.duration import Duration

from so106_core.arrays import Array
from so106_core.errors import So106Error
from so106_core.interface.status import Status
from so106_core.interface.view import ControllerView
from so106_ros import clock, topics
from so106_ros.client.arm_clock import ArmClock
from so106_ros.runtime.connection import POLL_S, REPLY_WITHIN_S, Connection, TimedOut
from so106_ros.runtime.watch import ControllerWatch
from so106_ros.topics import Topic
from so106_ros.wire.geometry import decode_pose, decode_vector
from so106_ros.wire.joints import decode_joints
from so106_ros.wire.status import decode_status

SILENT_AFTER_S = 1.0

_LISTENERS = {
    "controller": (
        topics.TARGET_JOINT,
        topics.JOINT_TRAJECTORY,
        topics.RESIDUAL_JOINT,
        topics.TARGET_WRENCH,
        topics.TARGET_STIFFNESS,
    ),
    "ik": (topics.TARGET_POSE, topics.TARGET_TWIST, topics.TARGET_DELTA, topics.POSE_TRAJECTORY),
    "planner": (topics.GOAL_POSE, topics.GOAL_JOINT),
}
LISTENER = {topic: node for node, inputs in _LISTENERS.items() for topic in inputs}
_MEASURED = (topics.JOINT_STATES, topics.CURRENT_POSE, topics.EXTERNAL_WRENCH)

log = logging.getLogger("so106")


@dataclass(frozen=True, eq=False)
class ArmState:
    """The arm at one time. Joint arrays follow `names`, in rad, rad/s and N·m (m, m/s and N)."""

    time_s: float  # When the joints were measured, on the arm's clock.
    names: tuple[str, ...]
    position: Array
    velocity: Array
    effort: Array
    reference: Array  # The positions being commanded. Build on these: measured ones sag.
    reference_velocity: Array
    pose: Array  # Measured: 4 × 4, `tcp` in `base_link`.
    wrench: Array  # Estimated contact at the tool: force [N], then torque [N·m].


class Link(Connection):
    """Connects, or raises `So106Error`. Hold `lock` to read several things as of one moment."""

    def __init__(self, namespace: str, timeout_s: float) -> None:
        super().__init__(namespace)
        self.followers: list[Callable[[], bool]] = []  # Called at each poll, until one says True.
        self._closed = False
        self._polled_s = time.monotonic()
        self._clock = ArmClock()
        self._measured: dict[Topic, bytes] = {}
        self._statuses: dict[str, tuple[Status, float]] = {}
        node = self.node
        self._watch = ControllerWatch(node)
        for topic in _MEASURED:
            node.subscribe(topic, partial(self._on_measured, topic), newest_only=True)
        node.subscribe(topics.IK_STATUS, partial(self._on_status, "ik"))
        node.subscribe(topics.PLANNER_STATUS, partial(self._on_status, "planner"))
        for topic in LISTENER:
            self.advertise(topic)
        for service in (topics.STOP, topics.RESUME, topics.HOME, topics.PARK):
            self.caller(service)
        self._thread = threading.Thread(target=self._run, name="so106 client", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        try:
            self.wait(self._heard_all, self.absence, timeout_s)
            self.meet_listeners(lambda: self._watch.status)
            self.reach(topics.TARGET_JOINT)
            self.reach(topics.JOINT_TRAJECTORY)
            # Publishers are announced in order, so a reply shows that the controller knows ours.
            with suppress(TimedOut):
                self.call(topics.parameter_service("controller", "get_parameters"))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Let the last chunk arrive, then leave the graph."""
        with self.lock:
            if self._closed:
                return
            self._closed = True
        atexit.unregister(self.close)
        self._thread.join()
        for topic in (topics.JOINT_TRAJECTORY, topics.POSE_TRAJECTORY):
            self._publishers[topic].wait_for_all_acked(Duration(seconds=0.25))
        super().close()

    def poll(self) -> None:
        """Take what has arrived."""
        with self.lock:
            self._check_open()
            # Silence is judged as of this moment, so that a stall of our own does not count.
            self._polled_s = time.monotonic()
            reference, status = self._watch.reference, self._watch.status
            super().poll()
            now_s = clock.now()
            if self._watch.reference and self._watch.reference is not reference:
                self._clock.hear(clock.to_system(self._watch.reference.stamp_s), now_s)
            if self._watch.status and self._watch.status is not status:
                # So that no command sent after a `resume` is stamped before it.
                since_s = clock.to_system(float(self._watch.status.values["owner_since_s"]))
                if status and since_s > clock.to_system(float(status.values["owner_since_s"])):
                    self._clock.has_passed(since_s, now_s)
                self._keep_status("controller", self._watch.status, now_s)

    def now_s(self) -> float:
        with self.lock:
            return self._clock.at(time.monotonic())

    def view(self) -> ControllerView:
        """The controller as last heard. Raises `So106Error` if that is too long ago."""
        with self.lock:
            self._check_open()
            assert self._watch.reference is not None
            self._check_age("the arm's controller", self._watch.reference.stamp_s)
            view = self._watch.require(-math.inf)  # Its own time-out is too short for a network.
        times_s = view.time_s, view.owner_since_s, view.resumed_since_s
        time_s, since_s, resumed_s = map(clock.to_system, times_s)
        return replace(view, time_s=time_s, owner_since_s=since_s, resumed_since_s=resumed_s)

    def state(self) -> ArmState:
        with self.lock:
            view = self.view()
            joint_data, pose_data, wrench_data = (self._measured[topic] for topic in _MEASURED)
            joints = decode_joints(joint_data, 0.0)
            self._check_age("the arm's back end", joints.stamp_s)
        return ArmState(
            clock.to_system(joints.stamp_s),
            joints.names,
            joints.position,
            joints.velocity,
            joints.effort,
            view.position.copy(),
            view.velocity.copy(),
            decode_pose(pose_data, 0.0).value,
            decode_vector(wrench_data, 0.0).value,
        )

    def status(self, node: str) -> Status:
        """A node's status, with its instants on the arm's clock. Raises if it is silent."""
        with self.lock:
            if not self._speaks(node):
                raise So106Error(self._silence(node))
            return self._statuses[node][0]

    def await_node(self, node: str) -> None:
        self.wait(lambda: self._speaks(node), lambda: self._silence(node))

    def reach(self, topic: Topic) -> None:
        """Wait until a message on `topic` would be heard. Only the first call should take time."""
        self._check_open()
        node, listeners = LISTENER[topic], self._publishers[topic].get_subscription_count
        if node not in self._statuses or not listeners():
            self.await_node(node)
            self.wait(listeners, lambda: f"nothing subscribes to {topic.name}")

    def publish(self, topic: Topic, data: bytes) -> None:
        with self.lock:
            if not self._closed:
                self._publishers[topic].publish(data)

    def _run(self) -> None:
        closed = False
        while not closed:
            time.sleep(POLL_S)
            with self.lock:
                if not (closed := self._closed):
                    self.poll()
                for follower in self.followers[:]:
                    if follower():
                        self.followers.remove(follower)

    def _check_open(self) -> None:
        if self._closed:
            raise So106Error("this Arm is closed")

    def _on_measured(self, topic: Topic, data: bytes, _: float) -> None:
        self._measured[topic] = data

    def _on_status(self, node: str, data: bytes, now_s: float) -> None:
        self._keep_status(node, decode_status(data), now_s)

    def _keep_status(self, node: str, status: Status, now_s: float) -> None:
        values = {
            key: clock.to_system(float(value)) if key.endswith("_since_s") else value
            for key, value in status.values.items()
        }
        self._statuses[node] = replace(status, values=values), now_s

    def _heard_all(self) -> bool:
        return len(self._measured) == len(_MEASURED) and bool(self._watch.view(clock.now()))

    def _speaks(self, node: str) -> bool:
        # Statuses are reliable, so a lost one holds up the next until it has been sent again.
        heard = self._statuses.get(node)
        return heard is not None and self._polled_s - heard[1] < REPLY_WITHIN_S

    def _silence(self, node: str) -> str:
        return f"the {node} node in {self.namespace} is silent: is it running?"

    def _check_age(self, what: str, stamp_s: float) -> None:
        age_s = self._clock.at(self._polled_s) - clock.to_system(stamp_s)
        if age_s > SILENT_AFTER_S:
            raise So106Error(f"{what} has been silent for {age_s:.1f} s: check it, and the link")
