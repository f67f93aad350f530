"""diagnostic_msgs as bytes: a node's status, and the parts of `/diagnostics`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from so106_core.errors import Refusal
from so106_core.interface.status import Status, StatusValue
from so106_core.interface.tickets import Result
from so106_ros import clock
from so106_ros.wire.cdr import Reader, Writer

OK, WARN, ERROR = 0, 1, 2

_LEVELS = {"fault": ERROR, "stopped": WARN, "starved": WARN, "blocked": WARN, "unreachable": WARN}
_INSTANT = "_since_s"  # Values with this ending are monotonic in a core, system time on the wire.
_WORDS = (
    "owner",
    "guard",
    "last_guard",
    "mode",
    "shortfall",
    "fault",
    "chunk",
    "gripper",
    "reason",
    "last_refusal",
)


class Report(NamedTuple):
    """One part of a node, for `/diagnostics`."""

    part: str
    level: int
    message: str
    values: Mapping[str, StatusValue]


def _format(key: str, value: StatusValue) -> str:
    if isinstance(value, Enum):
        return str(value.value)
    if isinstance(value, float):
        return repr(float(clock.to_system(value))) if key.endswith(_INSTANT) else f"{value:.6g}"
    return str(value)


def _parse(key: str, text: str) -> StatusValue:
    if key in _WORDS:
        return text
    if text in ("True", "False"):
        return text == "True"
    try:
        if key.endswith(_INSTANT):
            return clock.from_system(float(text))
        return int(text) if text.lstrip("-").isdecimal() else float(text)
    except ValueError:
        return text


def _write(writer: Writer, name: str, hardware_id: str, report: Report) -> Writer:
    writer.raw(bytes([report.level]), 1).string(name).string(report.message).string(hardware_id)
    writer.count(len(report.values))
    for key, value in report.values.items():
        writer.string(key).string(_format(key, value))
    return writer


@lru_cache(maxsize=1)
def _results_text(results: tuple[Result, ...]) -> str:
    return json.dumps([result._asdict() for result in results])


def encode_status(status: Status, name: str, hardware_id: str = "") -> bytes:
    """Return a DiagnosticStatus, whose level follows from the state word."""
    values = {**status.values, "results": _results_text(tuple(status.results))}
    report = Report("", _LEVELS.get(status.state, OK), status.state, values)
    return _write(Writer(), name, hardware_id, report).finish()


def _read(reader: Reader) -> tuple[str, Status]:
    reader.skip(1)
    name, state, _ = reader.string(), reader.string(), reader.string()
    count = reader.count()
    if count > 200:
        raise Refusal(f"the status has {count} values: the limit is 200")
    texts = {reader.string(): reader.string() for _ in range(count)}
    try:
        entries = json.loads(texts.pop("results", "[]"))
        results = tuple([Result(r["id"], r["state"], r["cause"]) for r in entries])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Refusal("the status's results are not a JSON list of id, state and cause") from None
    return name, Status(state, {key: _parse(key, text) for key, text in texts.items()}, results)


def decode_status(data: bytes) -> Status:
    """Read a DiagnosticStatus. Values that look like numbers or booleans become so."""
    return _read(Reader(data))[1]


def decode_diagnostics(data: bytes) -> list[tuple[str, Status]]:
    """Read a DiagnosticArray, as each part's name and status."""
    reader = Reader(data)
    reader.header(0.0)
    return [_read(reader) for _ in range(reader.count())]


def encode_diagnostics(
    time_s: float, node: str, hardware_id: str, reports: Sequence[Report]
) -> bytes:
    """Return a DiagnosticArray, with each status named `<node>: <part>` as REP 107 asks."""
    writer = Writer().header(time_s).count(len(reports))
    for report in reports:
        _write(writer, f"{node}: {report.part}", hardware_id, report)
    return writer.finish()
