"""What must be sent to an arm, and when, to ask of it what a recording asked."""

from __future__ import annotations

import json
import struct
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from so106_core.arrays import Array, floats
from so106_core.interface.status import HALTED
from so106_lab.recording.reader import SCHEMA_TOPIC, Entry, Recording, stamp_s

MODE, HOLD, GO_TO = "mode", "hold", "go to"

_STAMP = struct.Struct("<iI")
_UNSTAMPED = "target_stiffness"


class Cue(NamedTuple):
    """A message for a topic; or MODE, HOLD or GO_TO, with a word."""

    time_s: float  # On the recorder's clock.
    what: str
    data: bytes = b""


@dataclass
class Script:
    """The cues of one recording, and how its arm began."""

    cues: list[Cue] = field(default_factory=list)
    schema: dict[str, Any] = field(default_factory=dict)
    start: Array | None = None  # The reference at the first target.
    skew_s: float = 0.0  # The recorder's clock less the arm's.
    teleoperated: bool = False
    freedriven: bool = False


def status_values(status: Any) -> dict[str, str]:
    """The values of a decoded DiagnosticStatus."""
    return {pair.key: pair.value for pair in status.values}


def restamped(cue: Cue, shift_s: float) -> bytes:
    """The cue's message with its stamp moved. A zero stamp stays, as it means now."""
    if cue.what == _UNSTAMPED or len(cue.data) < 12 or not any(cue.data[4:12]):
        return cue.data
    sec, nanosec = _STAMP.unpack_from(cue.data, 4)
    sec, nanosec = divmod(sec * 10**9 + nanosec + round(shift_s * 1e9), 10**9)
    return cue.data[:4] + _STAMP.pack(min(max(sec, 1), 2**31 - 1), nanosec) + cue.data[12:]


class _Reader:
    """Services are not recorded, so a stop, `home` and `park` are read from the statuses."""

    def __init__(self) -> None:
        self.script = Script()
        self._halted, self._mode = False, ""
        self._goals: str | None = None
        self._reference: Entry | None = None

    def take(self, entry: Entry) -> None:
        if entry.topic == "reference":
            self._reference = entry
        elif entry.topic == SCHEMA_TOPIC:
            self._take_schema(entry)
        elif entry.topic == "controller/status":
            status = entry.message()
            values = status_values(status)
            self.script.teleoperated |= values.get("owner") == "teleop"
            was = self._halted
            self._halted = status.message in HALTED or values.get("grabbed") == "True"
            if self._halted and not was and self.script.cues:
                self._add(Cue(entry.time_s, HOLD))
        elif entry.topic == "planner/status":
            values = status_values(entry.message())
            before, self._goals = self._goals, values.get("goals")
            if before not in (None, self._goals) and values.get("goal") in ("home", "park"):
                self._add(Cue(entry.time_s, GO_TO, values["goal"].encode()))
        elif not self._halted:  # A stopped or grabbed arm refused its targets: so must a replay.
            self._add(Cue(entry.time_s, entry.topic, entry.data))

    def _take_schema(self, entry: Entry) -> None:
        schema = json.loads(entry.message().data)
        before, self._mode = self._mode, str(schema["mode"])
        self.script.freedriven |= self._mode == "freedrive"
        if not self.script.cues or not self.script.schema:
            self.script.schema = schema
        elif self._mode != before:
            self._add(Cue(entry.time_s, MODE, self._mode.encode()))

    def _add(self, cue: Cue) -> None:
        script = self.script
        script.cues.append(cue)
        if script.start is None and self._reference is not None:
            reference = self._reference.message()
            script.start = floats(reference.position)
            script.skew_s = self._reference.time_s - stamp_s(reference)


def read_script(recording: Recording, targets: Collection[str]) -> Script:
    """Read the messages on the topics `targets`. There may be none."""
    reader = _Reader()
    context = "reference", SCHEMA_TOPIC, "controller/status", "planner/status"
    try:
        for entry in recording.entries([*targets, *context]):
            reader.take(entry)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise recording.fail(f"it does not hold what an SO-106 publishes ({error})") from None
    script = reader.script
    if not script.schema or (script.cues and script.start is None):
        raise recording.fail("the recording does not say where its arm began")
    return script
