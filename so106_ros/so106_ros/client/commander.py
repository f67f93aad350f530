"""What every command of a client goes through: the checks before it, and the brake after it."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from so106_description.arrays import Array, floats
from so106_description.errors import Refusal, So106Error
from so106_description.figures import GRIPPER, load_figures
from so106_description.interface.commands import STALE_AFTER_S, Chunk, check_stamp
from so106_description.interface.view import GRABBED, IN_FREEDRIVE, ControllerView
from so106_ros import clock, topics
from so106_ros.chunks import encode_chunk
from so106_ros.client.grip import Grip
from so106_ros.client.link import LISTENER, Link, log
from so106_ros.client.motion import (
    CLOCK_SLACK_S,
    Goal,
    JointChunk,
    Miss,
    Motion,
    halted_reason,
    start,
    supersede,
)
from so106_ros.connection import REPLY_WITHIN_S, RESEND_S
from so106_ros.joints import encode_joints
from so106_ros.topics import Service, Topic

Encode = Callable[[float], bytes]  # Makes a message, given its stamp in the codecs' time.

_MISS_RAD = 0.02
_MISS_M = 0.02  # Measured, so it allows for an arm whose model is rough.


class _Sent(NamedTuple):
    """A command that moves the arm."""

    topic: Topic
    time_s: float
    refusals: object  # Its node's count, before it.


class Commander:
    """Sends a client's commands, and remembers the last one to the arm and to the gripper."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._chunks = self._jaw_chunks = 0
        self._moving: Motion | None = None
        self._gripping: Motion | None = None
        self._jaws_chunk_s = -math.inf  # When a chunk that may still move the jaws was sent.
        self._sent: _Sent | None = None
        self._refusals: dict[Topic, tuple[object, float]] = {}

    def ready(self, topic: Topic, *, moves_arm: bool = True) -> ControllerView:
        """Wait until `topic` is heard, and raise what the arm would refuse it for."""
        self._link.reach(topic)
        view = self._link.view()
        if view.state in ("stopped", "fault"):
            raise Refusal(halted_reason(self._link, view))
        if moves_arm and view.schema.mode == "freedrive":
            raise Refusal(IN_FREEDRIVE)
        if moves_arm and view.grabbed:
            raise Refusal(GRABBED)
        return view

    def stream(self, topic: Topic, encode: Encode, *, takes_arm: bool = True) -> None:
        """Send one message, and log a refusal of an earlier one."""
        self.ready(topic, moves_arm=takes_arm)
        now_s = self._link.now_s()
        if takes_arm:
            self._take_arm(topic)
        self._publish(topic, encode)
        values = self._link.status(LISTENER[topic]).values
        count, logged_s = self._refusals.setdefault(topic, (values["refusals"], -math.inf))
        if values["refusals"] != count and now_s > logged_s + 1.0:
            self._refusals[topic] = values["refusals"], now_s
            if str(values["last_refusal"]).startswith(f"{topic.name}:"):
                log.warning("The arm refused %s", values["last_refusal"])

    def goal(
        self, topic: Topic, encode: Encode, miss: Miss, due_s: tuple[float, ...] = ()
    ) -> Motion:
        """Send a command to IK or the planner."""
        return self._pursue(topic, partial(self._publish, topic, encode), miss, due_s)

    def named_goal(self, service: Service) -> Motion:
        """Ask the planner for `home` or `park`."""
        figures = load_figures(self._link.view().schema.tool)
        miss = joints_miss(figures.arm_names, figures.poses[service.name])
        return self._pursue(topics.GOAL_JOINT, partial(self._link.trigger, service), miss)

    def chunk(self, chunk: Chunk) -> Motion:
        """Send a joint chunk whose stamp is on the arm's clock."""
        moves_arm = chunk.names != (GRIPPER,)
        self.ready(topics.JOINT_TRAJECTORY, moves_arm=moves_arm)
        self.check_timely(chunk.stamp_s, chunk.times_s)
        with self._link.lock:
            label = self._label(moves_arm)
            send = partial(self._send_chunk, chunk, label)
            brake = self._brake_chunk if moves_arm else self._hold_jaws
            miss = joints_miss(chunk.names, chunk.positions[-1])
            motion = JointChunk(self._link, send, brake, label, chunk.stamp_s + chunk.times_s, miss)
            if GRIPPER in chunk.names:
                supersede(self._gripping)
                self._jaws_chunk_s = self._link.now_s()
            if moves_arm:
                self._take_arm(topics.JOINT_TRAJECTORY)
                self._moving = motion
            else:
                self._gripping = motion
            return start(motion, self._link)

    def grip(self, opening_m: float, force_n: float | None) -> Grip:
        self.ready(topics.TARGET_JOINT, moves_arm=False)
        send = partial(self._aim_jaws, opening_m, force_n)
        with self._link.lock:
            supersede(self._gripping)
            self._jaws_chunk_s = -math.inf
            self._gripping = Grip(self._link, send, self._hold_jaws, opening_m)
            return start(self._gripping, self._link)

    def check_timely(self, start_s: float, times_s: Array) -> None:
        now_s = self._link.now_s()
        late_s = now_s - start_s - float(times_s[-1])
        if not late_s < 1e6:
            raise Refusal(f"start_s is {start_s:g}: take it from state.time_s or now_s()")
        check_stamp(start_s, now_s, streamed=False)
        if late_s > 0.1:  # Closer calls are the controller's.
            raise Refusal(f"the chunk's last step was due {late_s:.3g} s ago")

    def hold(self) -> None:
        """Brake by a chunk, which cannot be lost, nor overtake a chunk that is on its way."""
        with self._link.lock:
            view, now_s = self._link.view(), self._link.now_s()
            if (
                view.state in ("stopped", "fault")
                or view.grabbed
                or view.schema.mode == "freedrive"
            ):
                return
            jaws_since_s = float(self._link.status("controller").values["gripper_since_s"])
            count = len(view.position) if jaws_since_s < self._jaws_chunk_s + RESEND_S else 6
            self._jaws_chunk_s = -math.inf
            supersede(self._moving)
            self._send_chunk(braking_chunk(view, now_s, count), self._label())
            if self._sent and self._link.braked.is_set() and self._on_its_way(self._sent):
                self._link.followers.append(partial(self._brake_again, self._sent))
                self._link.braked.clear()

    def abandon(self) -> None:
        """Halt whatever this client has under way, which a refused command leaves running."""
        for motion in (self._moving, self._gripping):
            if motion is not None:
                motion.cancel()
        with suppress(So106Error):
            if self._sent and self._link.view().owner_since_s < self._sent.time_s + RESEND_S:
                self.hold()
        self._link.braked.wait(REPLY_WITHIN_S)

    def _take_arm(self, topic: Topic) -> None:
        with self._link.lock:
            supersede(self._moving)
            refusals = self._link.status(LISTENER[topic]).values["refusals"]
            self._sent = _Sent(topic, self._link.now_s(), refusals)

    def _pursue(
        self, topic: Topic, send: Callable[[], object], miss: Miss, due_s: tuple[float, ...] = ()
    ) -> Motion:
        self.ready(topic)
        with self._link.lock:
            self._take_arm(topic)
            self._moving = motion = Goal(self._link, topic, send, self.hold, miss, due_s)
        try:
            return start(motion, self._link)
        except Refusal:
            supersede(motion)
            raise
        except BaseException:  # Ctrl+C, or no reply. The request may be out all the same.
            motion.cancel()
            raise

    def _on_its_way(self, sent: _Sent) -> bool:
        """Whether IK or the planner may yet take a command. A twist ends by itself."""
        node = LISTENER[sent.topic]
        if node == "controller" or sent.topic is topics.TARGET_TWIST:
            return False
        if self._link.now_s() > sent.time_s + STALE_AFTER_S:
            return False
        values = self._link.status(node).values
        taken = float(values["goal_since_s"]) >= sent.time_s - CLOCK_SLACK_S
        return not taken and values["refusals"] == sent.refusals

    def _brake_again(self, sent: _Sent) -> bool:
        """A command that a busy node takes after the brake is the newer of the two, and wins."""
        with suppress(So106Error):
            if self._sent is sent:
                if self._on_its_way(sent):
                    return False
                self.hold()
        self._link.braked.set()
        return True

    def _brake_chunk(self) -> None:
        """Brake a chunk that has just failed, unless a later one is about to replace it."""
        if not isinstance(self._moving, JointChunk) or self._moving.state == "failed":
            self.hold()

    def _aim_jaws(self, opening_m: float, force_n: float | None) -> None:
        effort = None if force_n is None else [force_n]
        encode = partial(encode_joints, names=[GRIPPER], position=[opening_m], effort=effort)
        self._publish(topics.TARGET_JOINT, encode)

    def _hold_jaws(self) -> None:
        if self._link.status("controller").values["gripper"] != "grasped":
            self._aim_jaws(float(self._link.state().position[-1]), None)

    def _label(self, moves_arm: bool = True) -> str:
        if not moves_arm:
            self._jaw_chunks += 1
            return f"{self._link.name}/{self._chunks}+{self._jaw_chunks}"
        self._chunks += 1
        return f"{self._link.name}/{self._chunks}"

    def _publish(self, topic: Topic, encode: Encode) -> None:
        self._link.publish(topic, encode(clock.from_system(self._link.now_s())))

    def _send_chunk(self, chunk: Chunk, label: str) -> None:
        stamped = replace(chunk, stamp_s=clock.from_system(chunk.stamp_s), label=label)
        self._link.publish(topics.JOINT_TRAJECTORY, encode_chunk(stamped))

    def pose_miss(self, pose: Array) -> Miss:
        def miss(_: ControllerView) -> str:
            gap_m = float(np.linalg.norm(self._link.state().pose[:3, 3] - pose[:3, 3]))
            return f"the tool ended {1e3 * gap_m:.0f} mm from its target" if gap_m > _MISS_M else ""

        return miss


def joints_miss(names: tuple[str, ...], target: Array) -> Miss:
    """Compare the reference with a target. The gripper is left out: an object may stop it."""

    def miss(view: ControllerView) -> str:
        for name, wanted in zip(names, target, strict=True):
            i = view.schema.joints.index(name)
            gap = abs(
                view.position[i] - np.clip(wanted, view.schema.lower[i], view.schema.upper[i])
            )
            if name != GRIPPER and gap > _MISS_RAD:
                cause = f", held back by a guard ({view.guard})" if view.guard else ""
                return f"{name} ended {gap:.2f} rad from its target{cause}"
        return ""

    return miss


def braking_chunk(view: ControllerView, now_s: float, count: int) -> Chunk:
    """Slow the first `count` joints evenly to rest, along the line that they are moving on."""
    schema, velocity = view.schema, view.velocity[:count]
    acceleration, jerk = floats(schema.max_acceleration)[:count], floats(schema.max_jerk)[:count]
    duration_s = float((np.abs(velocity) / acceleration + 1.5 * acceleration / jerk).max())
    here = view.position[:count] + velocity * min(now_s - view.time_s, 0.1)
    positions = floats([here, here + velocity * duration_s / 2])
    positions = positions.clip(schema.lower[:count], schema.upper[:count])
    times_s, velocities = floats([0.0, duration_s]), floats([velocity, 0 * velocity])
    return Chunk(now_s, schema.joints[:count], times_s, positions, velocities)
