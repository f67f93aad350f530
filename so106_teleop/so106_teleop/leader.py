"""`Leader`: when a leader arm has the follower, and what it sends. It knows no ROS and no clock."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.commands import GRAB_TIMEOUT_S, Chunk, Owner
from so106_core.interface.tickets import Admission
from so106_core.interface.view import ControllerView
from so106_teleop.mirror import GLIDE_RAD_S, Glide, mirrored

WAKE_RAD = 0.1  # Moving the leader so far takes the arm again, after anything has interrupted it.

_HEARTBEAT_PERIOD_S = 0.05
_NONE = np.empty(0)


class Leader:
    """Takes the arm as teleoperation does, glides to the leader's pose, and then follows it.

    Call `update` and then `heartbeat` every `period_s`.

    Attributes:
        news: What it is doing, in a line for the operator.
        asked: What the operator asks of each joint, for the node to publish and clear. One with no
            joints takes the last back.
    """

    period_s = 0.01

    def __init__(self) -> None:
        self.news = ""
        self.asked: list[dict[str, float]] = []
        self._admission = Admission()
        self._grabbed_s: float | None = None
        self._glide: Glide | None = None  # Once the grab is granted, and the arm is at rest.
        self._has_jaws = self._interrupted = False
        self._left_at: Array | None = None  # Where the leader was when the arm came free again.
        self._updated_s, self._beat_s, self._released_s = math.inf, -math.inf, -math.inf

    def update(
        self,
        now_s: float,
        view: ControllerView | None,
        reading: Mapping[str, float] | None,
        grasping: bool = False,
    ) -> Chunk | None:
        """Take the leader's joints, or None for a lost reading, and return any chunk to send."""
        paused, self._updated_s = now_s - self._updated_s > GRAB_TIMEOUT_S, now_s
        try:
            view = self._check(now_s, view, paused)
        except Refusal as refusal:
            self.news = f"Not following: {refusal}."
            self._interrupted, self._left_at = True, None
            self.let_go(now_s)  # Each of these causes has ended the motion already.
            return None
        if reading is None or (view.grabbed and self._grabbed_s is None):
            return None
        wanted, dof = mirrored(reading, view.schema), view.schema.dof
        if self._grabbed_s is None:
            self._engage(now_s, wanted[:dof])
            return None
        granted = view.grabbed and view.owner is Owner.TELEOP
        if self._glide is None and (not granted or view.velocity[:dof].any()):
            return None
        return self._follow(now_s, view, wanted, grasping)

    def let_go(self, now_s: float) -> Chunk | None:
        """Give the arm up, and return the brake if it was following."""
        self._released_s = self._released_s if self._grabbed_s is None else now_s
        following, self._grabbed_s, self._glide, self._has_jaws = self._glide, None, None, False
        if following is None:
            return None
        self.asked.append({})
        # With the last step's ticket, it can never brake a command that has come since.
        ticket = self._admission.ticket
        return Chunk(now_s, (), _NONE, np.empty((0, 0)), source=Owner.TELEOP, ticket=ticket)

    def heartbeat(self, now_s: float) -> bool | None:
        """What to send on the grab topic just now: True while it has the arm, then False once."""
        if self._grabbed_s is None:
            was_grabbed, self._beat_s = self._beat_s > -math.inf, -math.inf
            return False if was_grabbed else None
        if now_s - self._beat_s < _HEARTBEAT_PERIOD_S:
            return None
        self._beat_s = now_s
        return True

    def _check(self, now_s: float, view: ControllerView | None, paused: bool) -> ControllerView:
        if paused:
            raise Refusal("this program stood still")
        if view is None:
            self._released_s = now_s  # When it wakes, it may yet show our own grab.
            raise Refusal("the controller is not publishing")
        view.check_calibrated()
        view.check_accepts(Owner.TELEOP)
        if self._grabbed_s is None:
            if view.grabbed and now_s > self._released_s + GRAB_TIMEOUT_S:
                raise Refusal("someone else is teleoperating the arm")
        elif self._grabbed_s < view.resumed_since_s:
            raise Refusal("the arm was stopped")
        elif self._glide and view.owner is not Owner.TELEOP:
            raise Refusal("the arm was reset, or another source has taken it")
        return view

    def _engage(self, now_s: float, arm: Array) -> None:
        """A resume must move nothing, so after one the operator has to move the leader first."""
        self._left_at = arm if self._left_at is None else self._left_at
        if self._interrupted and np.abs(arm - self._left_at).max() < WAKE_RAD:
            self.news = "Move the leader to take the arm."
        else:
            self._grabbed_s = now_s

    def _follow(self, now_s: float, view: ControllerView, wanted: Array, grasping: bool) -> Chunk:
        schema, here, dof = view.schema, view.position, view.schema.dof
        # An open trigger must not drop what the jaws hold: it first has to close as far as they.
        if not self._has_jaws and len(wanted) > dof and not math.isnan(wanted[dof]):
            self._has_jaws = not grasping or wanted[dof] <= here[dof]
        count = len(wanted) if self._has_jaws else dof
        wanted[count:] = here[count:]
        joining = self._glide is None or self.news.startswith("Joining")
        self._glide = glide = self._glide or Glide()
        held_back = view.held_back or view.state == "blocked"
        target = glide.target(now_s, wanted, here, dof, held_back).clip(schema.lower, schema.upper)
        self.news = "Following the leader. Ctrl+C lets go."
        if joining and not glide.closed:
            self.news = f"Joining the leader at {math.degrees(GLIDE_RAD_S):.0f}°/s."
        names, row = schema.joints[:count], target[:count]
        self.asked.append(dict(zip(names, row.tolist(), strict=True)))
        self._admission.accept(ticket := self._admission.issue("leader", now_s), reported=False)
        return Chunk(now_s, names, np.zeros(1), row[None], source=Owner.TELEOP, ticket=ticket)
