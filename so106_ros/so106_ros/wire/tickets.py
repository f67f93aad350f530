"""Tickets on the wire: how a command is named and dated.

A chunk's stamp says when it starts, so its `frame_id` may end in " sent " and a system time.
"""

from __future__ import annotations

import math
import re

from so106_core.errors import Refusal
from so106_core.interface.tickets import CLOCK_ERROR_S, Admission, Ticket
from so106_ros import clock
from so106_ros.topics import Topic
from so106_ros.wire.cdr import COUNT, TIME, Reader

JUST_AFTER_S = 1e-5  # Well over what a system time loses as a float.

# 24 characters, so that every field after it keeps its alignment when it is put in.
_SENT = re.compile(r" sent (\d{10})\.(\d{7})$")
_FRAME_AT = 12  # The offset of a header's `frame_id`.


def sent_suffix(sent_s: float) -> str:
    sec, nanosec = clock.to_stamp(sent_s)
    return f" sent {sec:010d}.{nanosec // 100:07d}"


def split_sent(frame_id: str) -> tuple[str, float | None]:
    """Return a `frame_id` without its time of sending, and that time, if it has one."""
    if found := _SENT.search(frame_id):
        return frame_id[: found.start()], clock.from_stamp(int(found[1]), 100 * int(found[2]), 0.0)
    return frame_id, None


def stamped(data: bytes, stamp_s: float | None) -> bytes:
    """Return a message with another stamp. None gives the zero stamp."""
    return data[:4] + TIME.pack(*clock.to_stamp(stamp_s)) + data[_FRAME_AT:]


def dated(data: bytes, sent_s: float) -> bytes:
    """Return a chunk's message with this time of sending in its `frame_id`."""
    reader = Reader(data)
    frame_id = reader.header(0.0)[1]
    end = max(reader.offset - 1, _FRAME_AT + 4)
    text = data[_FRAME_AT + 4 : end]
    text = (text[:-24] if _SENT.search(frame_id) else text) + sent_suffix(sent_s).encode()
    return data[:_FRAME_AT] + COUNT.pack(len(text) + 1) + text + data[end:]


def command_id(name: str, time_s: float) -> str:
    return "{}@{}.{:09d}".format(name, *clock.to_stamp(time_s))


def time_of(ticket_id: str) -> float:
    """The system time in a command's id."""
    return float(ticket_id.rpartition("@")[2])


def _own_times(topic: Topic, data: bytes) -> tuple[tuple[int, ...], float | None]:
    """A message's stamp, and a chunk's time of sending. A malformed one has neither."""
    if topic.stamped:
        try:
            reader = Reader(data)
            stamp = reader.integers(TIME)
            return stamp, split_sent(reader.string())[1] if topic.is_chunk else None
        except Refusal:
            pass
    return (0, 0), None


def message_id(topic: Topic, data: bytes, now_s: float = 0.0) -> str:
    """The topic, then @ and a system time: the chunk's of sending, the stamp, or else `now_s`."""
    (sec, nanosec), sent_s = _own_times(topic, data)
    if sent_s is None and (sec or nanosec):
        return f"{topic.name}@{sec}.{nanosec:09d}"
    return command_id(topic.name, now_s if sent_s is None else sent_s)


def read_ticket(
    admission: Admission, topic: Topic, data: bytes, now_s: float, posted_s: float
) -> Ticket:
    """Name and date a message. `posted_s` is the middleware's time, by its sender's clock."""
    (sec, nanosec), sent_s = _own_times(topic, data)
    if sent_s is None:
        stamp_s = math.inf if topic.is_chunk else clock.from_stamp(sec, nanosec, math.inf)
        if stamp_s + CLOCK_ERROR_S < posted_s <= now_s:  # A stored pose's, or one of sim time.
            stamp_s = math.inf
        sent_s = admission.date(now_s, stamp_s, posted_s)
    else:  # It is on the arm's clock, so it is believed however old it is.
        sent_s = admission.date(now_s, sent_s, now_s if sent_s <= now_s else posted_s)
    return Ticket(message_id(topic, data, now_s), sent_s)
