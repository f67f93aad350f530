"""A command on its way, followed in the nodes' statuses until it ends."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from so106_description.arrays import Array
from so106_description.errors import So106Error
from so106_description.interface.view import ControllerView
from so106_ros import topics
from so106_ros.client.link import LISTENER, Link
from so106_ros.connection import REPLY_WITHIN_S, RESEND_S
from so106_ros.topics import Topic

Miss = Callable[[ControllerView], str]  # Says how the arm has missed its target; else "".
Started = TypeVar("Started", bound="Motion")

REPLACED = "another command took over"
STUCK_AFTER_S = 3.0
CLOCK_SLACK_S = 0.001  # The reference is stamped with the nearest tick, which may be ahead.
_REFUSAL_GRACE_S = 0.3  # The refusal may be of someone else's message, with ours just behind it.


class MotionFailed(So106Error):
    """A command did not get where it was going. The message says why."""


class Ending(Exception):
    """Ends a motion as failed. With `brake`, the arm is still obeying it and must be halted."""

    def __init__(self, reason: str, brake: bool = False) -> None:
        super().__init__(reason)
        self.brake = brake


class Motion(ABC):
    """One command's progress. It keeps itself up to date.

    Attributes:
        state: `sent`, then `running` once the arm has taken it, then `done` or `failed`.
        reason: Why it failed; else empty.
        steps: How many steps its chunk has; 0 if it is no chunk.
        consumed: How many of them have fallen due. It stays as it was when the motion ended.
    """

    def __init__(
        self, link: Link, topic: Topic, send: Callable[[], object], brake: Callable[[], object]
    ) -> None:
        self.state, self.reason = "sent", ""
        self.steps = self.consumed = 0
        self._link, self._topic, self._send, self._brake = link, topic, send, brake
        self._ended = threading.Event()
        self._refusals = link.status(LISTENER[topic]).values.get("refusals")
        self._refused: tuple[float, str] | None = None
        self._sent_s = self._resent_s = self._moved_s = self._arrived_by_s = link.now_s()
        self._reference = link.view().position

    def __repr__(self) -> str:
        progress = f" {self.consumed}/{self.steps}" if self.steps else ""
        return f"<{self._topic.name} {self.state}{progress}{self.reason and ': '}{self.reason}>"

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    def wait(self, timeout_s: float | None = None) -> None:
        """Return when it is done, or raise `MotionFailed`. A time-out or Ctrl+C cancels it."""
        try:
            if not self._ended.wait(None if timeout_s == math.inf else timeout_s):
                self._end(Ending(f"it was not done within {timeout_s:g} s", brake=True))
        finally:
            self.cancel()
        if self.state == "failed":
            raise MotionFailed(self.reason)

    def cancel(self) -> None:
        """Brake and hold, unless the motion has ended."""
        self._end(Ending("it was cancelled", brake=True))
        self._link.braked.wait(REPLY_WITHIN_S)

    def _end(self, failure: Ending | None) -> None:
        with self._link.lock:
            if self.state in ("done", "failed"):  # Not `ended`: the brake comes back here first.
                return
            self.state, self.reason = ("failed", str(failure)) if failure else ("done", "")
            try:
                if failure and failure.brake:
                    self._brake()
            except So106Error as error:
                self.reason += f", and it could not be halted: {error}"
            self._ended.set()

    def _follow(self) -> bool:
        try:
            if not self.ended and self._advance(self._link.view(), self._link.now_s()):
                self._end(None)
        except Ending as ending:
            self._end(ending)
        except So106Error as error:
            self._end(Ending(str(error)))
        return self.ended

    def _advance(self, view: ControllerView, now_s: float) -> bool:
        if view.state in ("stopped", "fault"):
            raise Ending(halted_reason(self._link, view))
        if self.state == "sent":
            if not self._taken(view, now_s):
                self._chase(now_s)
                return False
            self.state = "running"
        if np.abs(view.position - self._reference).max() > 1e-4:
            self._reference, self._moved_s = view.position, now_s
        return self._done(view, now_s)

    def _chase(self, now_s: float) -> None:
        """Find out why the command has not been taken, and repeat it if it may have been lost."""
        values = self._link.status(LISTENER[self._topic]).values
        where, _, cause = str(values.get("last_refusal", "")).partition(": ")
        if values.get("refusals") != self._refusals and where == self._topic.name:
            self._refused = self._refused or (now_s, cause)
        if self._refused:
            if now_s > self._refused[0] + _REFUSAL_GRACE_S:
                raise Ending(f"refused: {self._refused[1]}")
        elif now_s > self._sent_s + REPLY_WITHIN_S:
            raise Ending("the arm never reported taking it", brake=True)
        elif self._topic.delivery == "any" and now_s > self._resent_s + RESEND_S:
            self._resent_s = now_s
            self._send()

    def _in_force(self, node: str, key: str) -> bool:
        """Whether the command whose time of arrival a status gives is this one.

        Arrivals close behind the last send count as it: the first may have been of the one before.
        """
        since_s = float(self._link.status(node).values[key])
        if self.state == "sent":
            self._arrived_by_s = max(since_s, self._resent_s + RESEND_S)
        return self._sent_s - CLOCK_SLACK_S <= since_s <= self._arrived_by_s

    def _check_moving(self, view: ControllerView, now_s: float, since_s: float) -> None:
        if now_s > max(self._moved_s, since_s) + STUCK_AFTER_S:
            cause = (
                f"a guard holds the arm back ({view.guard})" if view.guard else "the arm stalled"
            )
            raise Ending(cause, brake=True)

    @abstractmethod
    def _taken(self, view: ControllerView, now_s: float) -> bool:
        """Whether the command has been accepted."""

    @abstractmethod
    def _done(self, view: ControllerView, now_s: float) -> bool:
        """Whether it has succeeded. Raises `Ending` if it has failed."""


def halted_reason(link: Link, view: ControllerView) -> str:
    cause = link.status("controller").values.get("fault")
    what = "has a fault" if view.state == "fault" else "is stopped"
    why = f" ({cause})" if cause else ""
    return f"the arm {what}{why}: when it is safe, run `so106 resume` or call resume()"


class JointChunk(Motion):
    """A chunk on `joint_trajectory`, known in the controller's status by its label.

    The status names only the newest chunk. One for the gripper alone leaves the arm's running, so
    its label extends that one's: `client/7+1` runs beside `client/7`.
    """

    def __init__(
        self,
        link: Link,
        send: Callable[[], object],
        brake: Callable[[], object],
        label: str,
        due_s: Array,
        miss: Miss,
    ) -> None:
        super().__init__(link, topics.JOINT_TRAJECTORY, send, brake)
        self.steps, self._label, self._due_s, self._miss = len(due_s), label, due_s, miss
        self._rested_s = self._owned_s = math.inf

    def _taken(self, view: ControllerView, now_s: float) -> bool:
        label = str(self._link.status("controller").values.get("chunk"))
        self._owned_s = view.owner_since_s
        claimed = self._owned_s >= self._sent_s - CLOCK_SLACK_S
        if label == self._label or (claimed and label.startswith(f"{self._label}+")):
            return True
        if label.startswith(f"{self._link.name}/"):  # A client's chunks arrive in order.
            overtaken = _order(label) > _order(self._label)
        else:
            overtaken = view.owner_since_s > self._sent_s + RESEND_S
        if overtaken:
            raise Ending(REPLACED)
        return False

    def _done(self, view: ControllerView, now_s: float) -> bool:
        values = self._link.status("controller").values
        label = str(values.get("chunk"))
        if label == self._label:
            self.consumed = int(values["chunk_consumed"])
        elif "+" in label and "+" not in self._label and view.owner_since_s == self._owned_s:
            self.consumed = int(self._due_s.searchsorted(now_s))
        else:
            raise Ending(REPLACED)
        if self.consumed < self.steps or view.state == "moving":
            self._check_moving(view, now_s, float(self._due_s[-1]))
            return False
        # The status may be a little ahead of the reference.
        self._rested_s = min(self._rested_s, now_s)
        if (miss := self._miss(view)) and now_s > self._rested_s + RESEND_S:
            raise Ending(miss)
        return not miss


def _order(label: str) -> list[int]:
    return [int(number) for number in label.rpartition("/")[2].split("+")]


class Goal(Motion):
    """A command to IK or the planner, known in that node's status by its time of arrival.

    It is done once the measured joints have settled too.
    """

    SETTLED_RAD = 0.004  # Under three encoder steps.
    SETTLE_S = 1.0
    HELD_RAD = 0.1  # Further off than this after settling, the arm has not arrived.

    def __init__(
        self,
        link: Link,
        topic: Topic,
        send: Callable[[], object],
        brake: Callable[[], object],
        miss: Miss,
        due_s: tuple[float, ...] = (),
    ) -> None:
        super().__init__(link, topic, send, brake)
        self.steps, self._due_s, self._miss = len(due_s), due_s, miss
        self._node = LISTENER[topic]
        self._reached_s = math.inf

    def _taken(self, view: ControllerView, now_s: float) -> bool:
        return self._in_force(self._node, "goal_since_s")

    def _done(self, view: ControllerView, now_s: float) -> bool:
        status = self._link.status(self._node)
        if status.state == "idle" or not self._in_force(self._node, "goal_since_s"):
            raise Ending(REPLACED)
        self.consumed = int(np.searchsorted(self._due_s, now_s, side="right"))
        if self._topic is topics.TARGET_POSE and status.values.get("path") == "detour":
            raise Ending("the straight line is cut: use straight=False to go around", brake=True)
        # A chunk may graze a limit on its way: only its end counts.
        if status.state in ("blocked", "unreachable") and self.consumed == self.steps:
            # A lone goal says so only at rest, and a needless brake could displace the next one.
            raise Ending(f"{status.state}: {status.values.get('reason')}", brake=self.steps > 0)
        if status.state != "reached" or self.consumed < self.steps:
            self._check_moving(view, now_s, max(self._due_s, default=self._sent_s) + STUCK_AFTER_S)
            return False
        if view.schema.mode != "position":  # A spring may rest anywhere.
            return True
        self._reached_s = min(self._reached_s, now_s)
        errors = np.abs(self._link.state().position - view.position)[:6]
        waited = now_s > self._reached_s + self.SETTLE_S
        if waited and errors.max() > self.HELD_RAD:
            joint = view.schema.joints[errors.argmax()]
            raise Ending(f"{joint} is {errors.max():.2f} rad short: is something in the way?")
        if (miss := self._miss(view)) and waited:
            raise Ending(miss)
        return not miss and bool(waited or errors.max() < self.SETTLED_RAD)


def start(motion: Started, link: Link) -> Started:
    """Send a motion's command, and follow it from then on."""
    motion._send()
    with link.lock:
        link.followers.append(motion._follow)
    return motion


def supersede(motion: Motion | None) -> None:
    """End a goal that this client is about to replace. A chunk finds that out from its label."""
    if motion is not None and not isinstance(motion, JointChunk):
        motion._end(Ending(REPLACED))
