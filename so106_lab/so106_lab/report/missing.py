"""Commands that the arm accepted, by its statuses' results, and that the recording lacks."""

from __future__ import annotations

import json
import re
import struct
from collections import Counter, defaultdict

import numpy as np

from so106_lab.recording.reader import Entry
from so106_lab.report.targets import OWNERS

_HEADER = struct.Struct("<4xiII")  # A message's stamp, and the length of its `frame_id`.
_SENT = re.compile(rb" sent (\d{10}\.\d{7})\0$")
_ID = re.compile(r"(.+)@(\d{1,12}\.\d{9})")
_SAME_S = 2e-6  # Over what a system time loses as a float, and under the gap between two commands.
_LAST_S = 0.1  # A recording may end between a status and the command that it speaks of.


class Ledger:
    """Pairs results with messages. An id is a topic, then @ and the time that its message holds.

    A message with no time is named by the node that takes it, so those are paired by count.
    """

    def __init__(self) -> None:
        self._recorded: defaultdict[str, list[float]] = defaultdict(list)
        self._undated: Counter[str] = Counter()
        self._accepted: dict[str, float] = {}  # When each id was first seen.
        self._earlier: dict[str, set[str]] = {}  # The ids in each first status.

    def add_command(self, entry: Entry) -> None:
        sec, nanosec, length = _HEADER.unpack_from(entry.data.ljust(_HEADER.size, b"\0"))
        sent = _SENT.search(entry.data[_HEADER.size : _HEADER.size + length])
        time_s = float(sent[1]) if sent and "trajectory" in entry.topic else sec + 1e-9 * nanosec
        self._recorded[entry.topic].append(time_s)
        self._undated[entry.topic] += not time_s

    def add_results(self, entry: Entry, results: str) -> None:
        ids = {str(r["id"]) for r in json.loads(results) if r["state"] != "refused"}
        self._earlier.setdefault(entry.topic, ids)
        for name in ids:
            self._accepted.setdefault(name, entry.time_s)

    def missing(self, end_s: float) -> list[tuple[float, str]]:
        """When each was first reported, on the recorder's clock, and its id."""
        earlier, undated = set().union(*self._earlier.values()), self._undated.copy()
        recorded = {topic: np.sort([*self._recorded[topic], np.inf]) for topic in OWNERS}
        lost = []
        for name, seen_s in self._accepted.items():
            parts = _ID.fullmatch(name)
            if not parts or parts[1] not in OWNERS or name in earlier or seen_s > end_s - _LAST_S:
                continue
            times_s, time_s = recorded[parts[1]], float(parts[2])
            if times_s[times_s.searchsorted(time_s - _SAME_S)] > time_s + _SAME_S:
                undated[parts[1]] -= 1
                if undated[parts[1]] < 0:
                    lost.append((seen_s, name))
        return sorted(lost)
