"""What IK, the planner and teleoperation share, in a node and in the lab's stack alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from so106_core.errors import Refusal
from so106_core.interface.commands import Chunk, Owner
from so106_core.interface.status import Status
from so106_core.interface.tickets import REPLACED, Admission, Ticket, outdated
from so106_core.interface.view import ControllerView, route_id
from so106_core.scene import Obstacle

_PROMPT_SPACING_S = 0.01  # Commands start ticks no closer than this on average,
_PROMPT_BURST = 5  # though so many may come at once.
_ROUNDING_S = 1e-9


class SourceAdmission(Admission):
    """A source also answers to the controller's admission, which it sees in the view."""

    def __init__(self, source: Owner) -> None:
        super().__init__()
        self.source = source

    def admit(self, ticket: Ticket, now_s: float, view: ControllerView) -> None:
        """Raise `Refusal` unless this command may act."""
        self.notice(now_s)
        view.check_accepts(self.source)
        self.check(ticket.sent_s)
        if event := view.displaces(self.source, ticket.sent_s):
            raise outdated(event)

    def lost(self, now_s: float, view: ControllerView) -> bool:
        """Whether the newest command may act no longer. If so, the cause becomes its result."""
        self.notice(now_s)
        cause = view.displaces(self.source, self.ticket.sent_s)
        if cause != REPLACED:
            forwarded = route_id(self.source, self.ticket)
            try:
                view.check_accepts(self.source)
                self.check(self.ticket.sent_s)
            except Refusal as refusal:
                cause = str(refusal)
            cause = cause or next((r.cause for r in view.results if r.id == forwarded), "")
        if cause:
            self.end("replaced" if cause == REPLACED else "failed", cause)
        return bool(cause)


class MotionSource(Protocol):
    """A core that feeds the controller chunks by a private route, with its command's ticket."""

    period_s: float
    admission: SourceAdmission

    def update(self, now_s: float, view: ControllerView) -> Chunk | None:
        """Advance. Call it as a `Schedule` says."""

    def set_obstacles(self, obstacles: Sequence[Obstacle], now_s: float) -> None:
        """Replace the fixed obstacles."""

    def status(self) -> Status:
        """The state word, figures and results, without the refusal count, which the node adds."""


class Schedule:
    """A tick every `period_s`, and one at once after a command. A flood gets 100 a second.

    Attributes:
        prompted: Set it when a command has come.
        rested_s: No command starts a tick before then.
        skipped: Ticks that were missed, since the start.
    """

    def __init__(self, period_s: float, due_s: float) -> None:
        self._period_s, self.due_s = period_s, due_s
        self.prompted, self.rested_s, self.skipped = False, -math.inf, 0

    def starts(self, now_s: float) -> bool:
        """Whether to tick now."""
        if now_s >= self.due_s - _ROUNDING_S:
            missed = int((now_s - self.due_s) / self._period_s)
            self.due_s += (missed + 1) * self._period_s
            self.skipped += missed
        elif self.prompted and now_s >= self.rested_s - _ROUNDING_S:
            self.due_s = now_s + self._period_s
        else:
            return False
        if self.prompted:
            oldest_s = now_s - _PROMPT_BURST * _PROMPT_SPACING_S
            self.prompted, self.rested_s = False, max(self.rested_s, oldest_s) + _PROMPT_SPACING_S
        return True
