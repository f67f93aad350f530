"""The life of a command: it gets a ticket, is admitted or refused, and ends with one result."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from so106_core.errors import Refusal

State = Literal["accepted", "refused", "replaced", "done", "failed"]

REPLACED = "another command took over"
WOKE = "this node woke, having stalled"
GRASPED, JAWS_STUCK = "grasped", "the jaws stopped"  # How a gripper's command may end short.
FREEZE_S = 2.0  # A node that stood still for so long drops all that it was asked.
CLOCK_ERROR_S = 10.0  # A time further than this from the arm's clock is from a wrong clock.

_AHEAD_S = 0.002  # An honest time may be this far ahead: stamps are rounded to the nearest tick.
_PAUSE_S = 0.1
_BACKLOG_ENDS_S = 5.0  # After a freeze. Fast DDS offers a missed message every 3 s.
_KEPT = 8  # Results, for each topic.


class Ticket(NamedTuple):
    """One command, wherever it goes."""

    id: str  # Its topic or service, then @, then what tells it from the others there.
    sent_s: float


class Result(NamedTuple):
    """`accepted` while a command is under way. Any other state is its one and final result."""

    id: str
    state: State
    cause: str = ""


class Results:
    """A node's commands that are under way, and the last few that ended on each of its topics."""

    def __init__(self) -> None:
        self.running: list[Result] = []
        self._ended: defaultdict[object, deque[Result]] = defaultdict(lambda: deque(maxlen=_KEPT))

    def __iter__(self) -> Iterator[Result]:
        for results in (*self._ended.values(), self.running):
            yield from results

    def add(self, result: Result, by: object = None) -> None:
        """`by` keeps results apart, so that a stream for the arm cannot crowd out a grip's."""
        ended = self._ended[result.id.partition("@")[0], by]
        if not ended or ended[-1] != result:
            ended.append(result)

    @contextmanager
    def refusing(self, command_id: str) -> Iterator[None]:
        """Make a `Refusal` that passes through the command's result."""
        try:
            yield
        except Refusal as refusal:
            self.add(Result(command_id, "refused", str(refusal)))
            raise


class Admission:
    """The one rule: nothing acts that was sent before `not_before_s`.

    Each accepted command raises that time, and so does `bar`: at a stop, a resume, a new epoch,
    and on waking from a freeze.

    Attributes:
        ticket: The newest that was accepted.
    """

    def __init__(self, results: Results | None = None, freeze_s: float = FREEZE_S) -> None:
        self.results = results or Results()
        self.not_before_s = -math.inf
        self.ticket = Ticket("", -math.inf)
        self._event = ""  # What last raised `not_before_s`.
        self._running: Result | None = None
        self._freeze_s, self._issued = freeze_s, 0
        self._awake_s = math.inf
        self._pause = (-math.inf, -math.inf)  # When it began, and when its backlog will be over.

    @property
    def running(self) -> bool:
        """Whether a command still waits for its result."""
        return self._running is not None

    def issue(self, topic: str, sent_s: float) -> Ticket:
        """Make a ticket for a command that comes from within this process."""
        self._issued += 1
        return Ticket(f"{topic}@{self._issued}", sent_s)

    def date(self, now_s: float, stamp_s: float = math.inf, posted_s: float = math.inf) -> float:
        """Say when a command was sent, by its stamp or else the middleware's time, `posted_s`.

        With neither from a right clock it counts as sent on arrival, or just after a pause of this
        node, as sent when that began. So a wrong clock is distrusted only near a pause.
        """
        began_s, backlog_ends_s = self._last_pause(now_s)
        arrived_s = began_s if now_s < backlog_ends_s else now_s
        earliest_s, latest_s = arrived_s - CLOCK_ERROR_S, now_s + _AHEAD_S
        if earliest_s <= posted_s <= latest_s:
            # A stamp that was ahead when it was sent may have passed during a pause.
            ahead = stamp_s > (posted_s if now_s < backlog_ends_s else latest_s)
            return posted_s if ahead else stamp_s
        return stamp_s if earliest_s <= stamp_s <= latest_s else arrived_s

    def notice(self, now_s: float) -> bool:
        """Call at every tick and before each command. Returns whether a freeze has just ended."""
        frozen = now_s - self._awake_s > self._freeze_s
        self._pause, self._awake_s = self._last_pause(now_s), now_s
        if frozen:
            self.bar(math.nextafter(now_s, math.inf), WOKE)
        return frozen

    def _last_pause(self, now_s: float) -> tuple[float, float]:
        away_s = now_s - self._awake_s
        if away_s > self._freeze_s:
            return self._awake_s, now_s + _BACKLOG_ENDS_S
        if away_s > _PAUSE_S and now_s >= self._pause[1]:
            return self._awake_s, now_s + away_s
        return self._pause

    def admits(self, sent_s: float) -> bool:
        return sent_s >= self.not_before_s

    def check(self, sent_s: float) -> None:
        if not self.admits(sent_s):
            raise outdated(self._event)

    def accept(self, ticket: Ticket, *, reported: bool = True) -> None:
        """Let a checked command replace the last. Unless `reported`, its result is another's."""
        self.end("replaced", REPLACED)
        self.ticket, self._event = ticket, REPLACED
        self.not_before_s = max(self.not_before_s, ticket.sent_s)
        if reported:
            self._running = Result(ticket.id, "accepted")
            self.results.running.append(self._running)

    def bar(self, now_s: float, event: str) -> None:
        """Fail the command that is under way, and refuse all that were sent until now."""
        self.end("failed", event)
        self.not_before_s, self._event = max(self.not_before_s, now_s), event

    def end(self, state: State, cause: str = "") -> None:
        """Give the command that is under way its result, if there is one."""
        if self._running:
            self.results.running.remove(self._running)
            self.results.add(Result(self._running.id, state, cause), self)
            self._running = None


def outdated(event: str) -> Refusal:
    return Refusal(f"it was sent before {event}: send it again, or check the sender's clock")
