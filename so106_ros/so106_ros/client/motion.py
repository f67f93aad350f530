"""A command on its way, followed in its node's results until it ends."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from so106_core.arrays import Array
from so106_core.errors import So106Error
from so106_core.interface.status import Status
from so106_core.interface.tickets import GRASPED, JAWS_STUCK, REPLACED, Result, Ticket
from so106_core.interface.view import check_running
from so106_ros import topics
from so106_ros.client.link import LISTENER, Link
from so106_ros.runtime.connection import REPLY_WITHIN_S, RESEND_S
from so106_ros.topics import Topic

Started = TypeVar("Started", bound="Motion")


class MotionFailed(So106Error):
    """A command did not get where it was going. The message says why."""


class Ending(Exception):
    """Ends a motion as failed. With `brake`, the arm may still be obeying it and must be halted."""

    def __init__(self, reason: str, brake: bool = False) -> None:
        super().__init__(reason)
        self.brake = brake


class Motion:
    """One command's progress. It keeps itself up to date.

    Attributes:
        state: `sent`, then `running` once the arm has taken it, then `done` or `failed`.
        reason: Why it failed; else empty.
        steps: How many steps its chunk has; 0 if it is no chunk.
        consumed: How many of them have fallen due. It stays as it was when the motion ended.
    """

    def __init__(
        self,
        link: Link,
        topic: Topic,
        ticket: Ticket,
        brake: Callable[[float], object],
        due_s: Sequence[float] | Array = (),
    ) -> None:
        self.state, self.reason = "sent", ""
        self.steps, self.consumed = len(due_s), 0
        self._link, self._topic, self._ticket, self._brake = link, topic, ticket, brake
        self._due_s, self._began_s = due_s, link.now_s()
        self._resend: Callable[[float], Ticket | None] | None = None
        self._result: Result | None = None
        self._ended = threading.Event()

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
        """Brake and hold, unless the motion has ended. A later command is left to run."""
        self._end(Ending("it was cancelled", brake=True))

    def _end(self, failure: Ending | None) -> None:
        with self._link.lock:
            if self.ended:
                return
            self.state, self.reason = ("failed", str(failure)) if failure else ("done", "")
            try:
                if failure and failure.brake:
                    self._brake(self._ticket.sent_s)
            except So106Error as error:
                self.reason += f", and it could not be halted: {error}"
            self._ended.set()

    def _follow(self) -> bool:
        try:
            if not self.ended and self._advance(self._link.now_s()):
                self._end(None)
        except Ending as ending:
            self._end(ending)
        except So106Error as error:
            self._end(Ending(str(error)))
        return self.ended

    def _advance(self, now_s: float) -> bool:
        view, status = self._link.view(), self._link.status(LISTENER[self._topic])
        check_running(view.state, view.fault)
        if self._result is None or self._result.state == "accepted":
            self._result = {result.id: result for result in status.results}.get(self._ticket.id)
        result = self._result
        if result is None:
            self._chase(now_s)
            return False
        if result.state in ("refused", "replaced"):
            raise Ending(f"refused: {result.cause}" if result.state == "refused" else result.cause)
        self.state = "running"
        self.consumed = int(np.searchsorted(self._due_s, now_s, side="right"))
        return self._done(result, status, now_s)

    def _chase(self, now_s: float) -> None:
        """There is no word of the command. Repeat it if it may have been lost."""
        if self.state == "running":
            raise Ending(f"{REPLACED}, or the {LISTENER[self._topic]} node restarted", brake=True)
        if now_s > self._began_s + REPLY_WITHIN_S:
            raise Ending("the arm never reported taking it", brake=True)
        if self._resend and now_s > self._ticket.sent_s + RESEND_S:
            if not (ticket := self._resend(self._ticket.sent_s)):
                raise Ending(REPLACED)
            self._ticket = ticket

    def _done(self, result: Result, status: Status, now_s: float) -> bool:
        """Whether it has succeeded. Raises `Ending` if it has failed."""
        if result.state == "failed":
            raise Ending(result.cause)
        return result.state == "done"


class JointChunk(Motion):
    """A chunk on `joint_trajectory`. The controller counts its steps, as it may have slowed it."""

    _label = ""

    def _done(self, result: Result, status: Status, now_s: float) -> bool:
        if result.state == "done":
            self.consumed = self.steps
        elif status.values["chunk"] == self._label:
            self.consumed = int(status.values["chunk_consumed"])
        return super()._done(result, status, now_s)


class Grip(Motion):
    """A gripper command's progress. It is done when the jaws arrive, or close on an object.

    Attributes:
        grasped: The jaws closed on something, and keep squeezing it.
        stalled: They stopped short: grasping, or blocked as they opened, which is a failure.
        opening_m: The measured opening, when last looked at.
    """

    grasped = stalled = False
    opening_m = math.nan

    def _done(self, result: Result, status: Status, now_s: float) -> bool:
        self.opening_m = float(self._link.state().position[-1])
        self.grasped = result.cause == GRASPED
        self.stalled = self.grasped or result.cause.startswith(JAWS_STUCK)
        return super()._done(result, status, now_s)


class Goal(Motion):
    """A command to IK or the planner. They judge the measured arm, which gets time to settle."""

    SETTLED_RAD = 0.004  # Under three encoder steps.
    SETTLE_S = 1.0

    _reached_s = math.inf

    def _done(self, result: Result, status: Status, now_s: float) -> bool:
        straight = self._topic is topics.TARGET_POSE and result.state == "accepted"
        if straight and status.values.get("path") == "detour":
            raise Ending("the straight line is cut: use straight=False to go around", brake=True)
        if result.state == "failed":  # IK goes on pressing against a guard.
            raise Ending(result.cause, brake=status.values.get("cause") in ("guard", "contact"))
        if result.state != "done" or self.consumed < self.steps:
            return False
        state, schema = self._link.state(), self._link.view().schema
        if schema.mode != "position":  # A spring may rest anywhere.
            return True
        self._reached_s = min(self._reached_s, now_s)
        errors = np.abs(state.position - state.reference)[: schema.dof]
        return bool(errors.max() < self.SETTLED_RAD or now_s > self._reached_s + self.SETTLE_S)


def follow(motion: Started, resend: Callable[[float], Ticket | None] | None = None) -> Started:
    """Keep a motion up to date. `resend` repeats its command, unless a later one has come."""
    motion._resend = resend
    with motion._link.lock:
        motion._link.followers.append(motion._follow)
    return motion
