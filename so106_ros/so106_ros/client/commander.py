"""What every command of a client goes through: the checks before it, and the brake after it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal, So106Error
from so106_core.interface.commands import Chunk, Owner, check_stamp
from so106_core.interface.tickets import CLOCK_ERROR_S, Ticket
from so106_core.interface.view import ControllerView, check_free, check_running
from so106_core.robot import GRIPPER
from so106_ros import clock, topics
from so106_ros.client.link import LISTENER, Link, log
from so106_ros.client.motion import Goal, Grip, JointChunk, Motion, follow
from so106_ros.topics import Service, Topic
from so106_ros.wire.chunks import encode_chunk
from so106_ros.wire.joints import encode_joints
from so106_ros.wire.tickets import JUST_AFTER_S, dated, message_id, sent_suffix, stamped, time_of

Encode = Callable[[float], bytes]  # Makes a message, given its stamp in the codecs' time.


class Commander:
    """Sends a client's commands, each dated after the last on the arm's clock.

    A brake is dated just after the command that it is for. So it beats that command even if it gets
    there first, and loses to every later one, whoever sent it.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._dated_s = self._arm_s = self._jaws_s = -math.inf  # Its last command; and to each.
        self._jaws_chunked = False  # Its last command to the jaws was a chunk.
        self._gripping: Motion | None = None
        self._warned_s = link.now_s()

    def ready(self, topic: Topic, *, moves_arm: bool = True) -> None:
        """Wait until `topic` is heard, and raise what the arm would refuse it for."""
        self._link.reach(topic)
        view = self._link.view()
        check_running(view.state, view.fault)
        if moves_arm:
            check_free(Owner.DIRECT, view.schema.mode, view.grabbed)

    def stream(self, topic: Topic, encode: Encode, *, arm: bool = True, jaws: bool = False) -> None:
        """Send one message, and log a refusal of an earlier one."""
        self.ready(topic, moves_arm=arm)
        now_s = self._send(topic, encode, arm=arm, jaws=jaws).sent_s
        for result in self._link.status(LISTENER[topic]).results:
            ours = result.state == "refused" and result.id.startswith(f"{topic.name}@")
            if ours and self._warned_s < time_of(result.id) <= now_s:
                self._warned_s = now_s + 1.0
                log.warning("The arm refused %s: %s", topic.name, result.cause)

    def goal(self, topic: Topic, encode: Encode, due_s: Array | None = None) -> Motion:
        """Send a command to IK or the planner."""

        def resend(sent_s: float) -> Ticket | None:
            newest = max(self._arm_s, self._link.view().owner_since_s) < sent_s + JUST_AFTER_S
            return self._send(topic, encode) if newest else None

        self.ready(topic)
        ticket = self._send(topic, encode)
        motion = Goal(self._link, topic, ticket, self._brake, () if due_s is None else due_s)
        return follow(motion, resend if topic.delivery == "any" else None)

    def named_goal(self, service: Service) -> Motion:
        """Ask the planner for `home` or `park`. Its reply ends in the command's id."""
        self.ready(topics.GOAL_JOINT)
        try:
            ticket_id = self.trigger(service).rpartition(" ")[2]
        except Refusal:
            raise
        except BaseException:  # Ctrl+C, or no reply. The request may be out all the same.
            with suppress(So106Error):
                self.hold()
            raise
        ticket = Ticket(ticket_id, time_of(ticket_id))
        with self._link.lock:
            self._arm_s = self._dated_s = max(self._dated_s, ticket.sent_s)
        return follow(Goal(self._link, topics.GOAL_JOINT, ticket, self._brake))

    def trigger(self, service: Service) -> str:
        """Call a service. This computer's clock dates it, so wait if that is a little behind."""
        since_s = float(self._link.status("controller").values["owner_since_s"])
        behind_s = max(since_s, self._dated_s) + JUST_AFTER_S - time.time()
        if 0.0 < behind_s < CLOCK_ERROR_S:
            time.sleep(behind_s)
        return self._link.trigger(service)

    def chunk(self, chunk: Chunk) -> Motion:
        """Send a joint chunk whose stamp is on the arm's clock."""
        arm, topic = chunk.names != (GRIPPER,), topics.JOINT_TRAJECTORY
        self.ready(topic, moves_arm=arm)
        self.check_timely(chunk.stamp_s, chunk.times_s)
        data = self._encode(chunk)
        ticket = self._send(topic, lambda _: data, arm=arm, jaws=GRIPPER in chunk.names)
        brake = self._brake if arm else partial(self._send_brake, jaws=True)
        motion = JointChunk(self._link, topic, ticket, brake, chunk.stamp_s + chunk.times_s)
        motion._label = self._link.name + sent_suffix(clock.from_system(ticket.sent_s))
        return follow(motion)

    def grip(self, opening_m: float, force_n: float | None) -> Grip:
        effort, topic = None if force_n is None else [force_n], topics.TARGET_JOINT
        encode = partial(encode_joints, names=[GRIPPER], position=[opening_m], effort=effort)
        send = partial(self._send, topic, encode, arm=False, jaws=True)

        def resend(sent_s: float) -> Ticket | None:
            newest = max(self._jaws_s, self._link.view().resumed_since_s) <= sent_s
            return send() if newest else None

        self.ready(topic, moves_arm=False)
        opening_m = float(self._link.state().position[-1])
        self._gripping = grip = Grip(
            self._link, topic, send(), partial(self._send_brake, jaws=True)
        )
        grip.opening_m = opening_m
        return follow(grip, resend)

    def check_timely(self, start_s: float, times_s: Array) -> None:
        now_s = self._link.now_s()
        late_s = now_s - start_s - float(times_s[-1])
        if not late_s < 1e6:
            raise Refusal(f"start_s is {start_s:g}: take it from state.time_s or now_s()")
        check_stamp(start_s, now_s, streamed=False)
        if late_s > 0.1:  # Closer calls are the controller's.
            raise Refusal(f"the chunk's last step was due {late_s:.3g} s ago")

    def hold(self) -> None:
        """Brake whatever has been sent until now."""
        with self._link.lock:
            self._arm_s = self._date()
            self._brake(self._arm_s)

    def abandon(self) -> None:
        """Halt whatever this client has under way."""
        if self._gripping is not None:
            self._gripping.cancel()
        with suppress(So106Error), self._link.lock:
            self._brake(self._arm_s)

    def _brake(self, sent_s: float) -> None:
        """Brake the arm, and jaws that a chunk of ours moves, unless that is a later arm chunk."""
        view = self._link.view()
        free = not view.grabbed and view.schema.mode != "freedrive"
        if free and view.owner_since_s < sent_s + JUST_AFTER_S:
            self._send_brake(sent_s, jaws=False)
        if self._jaws_chunked and not sent_s < self._jaws_s == self._arm_s:
            self._jaws_chunked = False
            self._send_brake(self._jaws_s, jaws=True)

    def _send_brake(self, sent_s: float, *, jaws: bool) -> None:
        """A chunk cannot be lost, and with no stamp it cannot expire. It leaves a grip be."""
        if not (view := self._link.view()).halted:
            data = stamped(self._encode(braking_chunk(view, self._link.now_s(), jaws)), None)
            after_s = clock.from_system(sent_s + JUST_AFTER_S)
            self._link.publish(topics.JOINT_TRAJECTORY, dated(data, after_s))

    def _encode(self, chunk: Chunk) -> bytes:
        stamp_s = clock.from_system(chunk.stamp_s)
        return encode_chunk(replace(chunk, stamp_s=stamp_s, label=self._link.name))

    def _date(self) -> float:
        """Now, with room for a brake after the last command, unless the clock was set back."""
        now_s, next_s = self._link.now_s(), self._dated_s + 2 * JUST_AFTER_S
        self._dated_s = next_s if 0.0 < next_s - now_s < 1.0 else now_s
        return self._dated_s

    def _send(
        self, topic: Topic, encode: Encode, *, arm: bool = True, jaws: bool = False
    ) -> Ticket:
        with self._link.lock:
            sent_s = self._date()
            data = encode(stamp_s := clock.from_system(sent_s))
            data = dated(data, stamp_s) if topic.is_chunk else data
            if arm:
                self._arm_s = sent_s
            if jaws:
                self._jaws_s, self._jaws_chunked = sent_s, topic.is_chunk
            self._link.publish(topic, data)
        return Ticket(message_id(topic, data), sent_s)


def braking_chunk(view: ControllerView, now_s: float, jaws: bool) -> Chunk:
    """Slow the arm or the jaws evenly to rest, along the line that they are moving on."""
    joints = slice(view.schema.dof, None) if jaws else slice(view.schema.dof)
    schema, velocity = view.schema, view.velocity[joints]
    acceleration, jerk = floats(schema.max_acceleration)[joints], floats(schema.max_jerk)[joints]
    duration_s = float((np.abs(velocity) / acceleration + 1.5 * acceleration / jerk).max())
    here = view.position[joints] + velocity * min(now_s - view.time_s, 0.1)
    positions = floats([here, here + velocity * duration_s / 2])
    positions = positions.clip(schema.lower[joints], schema.upper[joints])
    times_s, velocities = floats([0.0, duration_s]), floats([velocity, 0 * velocity])
    return Chunk(now_s, schema.joints[joints], times_s, positions, velocities)
