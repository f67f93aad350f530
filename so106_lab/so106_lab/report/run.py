"""All that a report needs of a recording, read in one pass. Times are seconds from its start."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from so106_core.arrays import Array, floats
from so106_core.interface.status import HALTED
from so106_core.robot import DEFAULT_ROBOT, Figures
from so106_description.figures import figures_like, tool_names
from so106_lab.recording.reader import SCHEMA_TOPIC, Entry, Recording
from so106_lab.recording.script import status_values
from so106_lab.report.missing import Ledger
from so106_lab.report.streams import Series, Stream, joint_row, wrench_row
from so106_lab.report.targets import OPERATOR, OWNERS, Target, read_target

Mask = NDArray[np.bool_]

NODES = ("controller", "ik", "planner", "teleop")
_SAME_CLOCK_S = 0.05
_IN_FLIGHT_S = 1.0  # For this long after a resume, a refused command may date from the stop.


class Phase(NamedTuple):
    """A node's status, from `time_s` until its next phase."""

    time_s: float
    state: str
    owner: str
    mode: str
    guard: str
    cause: str
    goal: str


class Refused(NamedTuple):
    time_s: float
    node: str
    commands: int
    cause: str  # Of the last of them.
    halted: bool  # The arm was stopped, and refused everything.


@dataclass(eq=False)
class Run:
    """One recording. A joint series' values are n × 3 × joints: position, velocity and effort."""

    schema: dict[str, Any]  # The last one.
    figures: Figures
    began_s: float  # Since 1970.
    measured: Series
    reference: Series
    wrench: Series  # Estimated.
    contact: Series  # The sim's ground truth.
    targets: list[Target]  # A policy's.
    asked: list[Target]  # An operator's.
    residuals_s: Array
    phases: dict[str, list[Phase]]
    refusals: list[Refused]
    unreadable: Counter[str]  # Messages that were passed over, by topic.
    missing: list[tuple[float, str]]  # The time and id of each accepted command that it lacks.

    def during(self, node: str, key: str, words: tuple[str, ...]) -> Mask:
        """For each measured sample, whether that field of the node's status holds such a word."""
        phases = self.phases[node]
        has = [False] + [not set(getattr(p, key).split(",")).isdisjoint(words) for p in phases]
        starts_s = floats([phase.time_s for phase in phases])
        return np.asarray(np.array(has)[starts_s.searchsorted(self.measured.times_s, "right")])

    def operated(self) -> Mask:
        """For each measured sample, whether the arm, or the planner's last goal, is a person's."""
        times_s, goals = self.measured.times_s, [(-np.inf, False)]
        goals += [(target.arrival_s, False) for target in self.targets if "planner" in target.topic]
        goals += [
            (p.time_s - _IN_FLIGHT_S / 2, False)
            for p in self.phases["planner"]
            if p.state == "moving"
        ]
        goals += [(target.arrival_s, True) for target in self.asked]
        starts_s, theirs = map(np.array, zip(*sorted(goals), strict=True))
        planning = theirs[starts_s.searchsorted(times_s, "right") - 1]
        owner = partial(self.during, "controller", "owner")
        return np.asarray(owner(("teleop",)) | (planning & ~owner(("direct", "ik"))))


@dataclass
class _Statuses:
    phases: dict[str, list[Phase]] = field(default_factory=lambda: {node: [] for node in NODES})
    refusals: list[Refused] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)
    _last: dict[str, tuple[bytes, int]] = field(default_factory=dict)

    def add(self, entry: Entry) -> None:
        node = entry.topic.partition("/")[0]
        data, before = self._last.get(node, (b"", None))
        if entry.data == data:
            return
        status = entry.message()
        values = status_values(status)
        count = int(values.get("refusals", 0))
        self._last[node] = entry.data, count
        self.ledger.add_results(entry, values.get("results", "[]"))
        owner, mode, guard = (values.get(key, "") for key in ("owner", "mode", "guard"))
        cause = values.get("fault") or values.get("reason", "")
        phase = Phase(
            entry.time_s, status.message, owner, mode, guard, cause, values.get("goal", "")
        )
        phases = self.phases[node]
        if not phases or phases[-1][1:] != phase[1:]:
            phases.append(phase)
        if before is not None and count > before:
            last = self.phases["controller"][-2:]
            just_changed = bool(last) and entry.time_s - last[-1].time_s < _IN_FLIGHT_S
            halted = any(p.state in HALTED for p in (last if just_changed else last[-1:]))
            why = values.get("last_refusal", "")
            self.refusals.append(Refused(entry.time_s, node, count - before, why, halted))


def _first_schema(recording: Recording) -> tuple[dict[str, Any], Figures]:
    for entry in recording.entries([SCHEMA_TOPIC]):
        try:
            schema = _schema(entry)
            robot = str(schema.get("robot", DEFAULT_ROBOT))
            figures = figures_like(schema["tool"], robot, schema["joints"])
        except (ValueError, LookupError, TypeError, AttributeError):
            break
        if np.shape(rows := schema.get("tool_pose", ())) == (12,):  # A tool file may move it.
            figures = replace(figures, tcp=floats([*rows, 0, 0, 0, 1]).reshape(4, 4))
        return schema, figures
    raise recording.fail(f"it holds no {SCHEMA_TOPIC} of an SO-106 that this so106 can read")


def _schema(entry: Entry) -> dict[str, Any]:
    schema = dict(json.loads(entry.message().data))
    count = len(schema["joints"])
    if schema["tool"] not in tool_names() or floats(schema["max_effort"]).shape != (count,):
        raise ValueError("this is another arm")
    return schema


def load_run(recording: Recording) -> Run:
    """Read a recording, or raise `So106Error` if it shows no motion of an SO-106."""
    schema, figures = _first_schema(recording)
    joints = {"joint_states": Stream(joint_row), "reference": Stream(joint_row)}
    wrenches = {"external_wrench": Stream(wrench_row), "sim/contact_wrench": Stream(wrench_row)}
    statuses, streams = _Statuses(), joints | wrenches
    targets: list[Target] = []
    residuals_s: list[float] = []
    unreadable: Counter[str] = Counter()
    others = [SCHEMA_TOPIC, "residual_joint", *(f"{node}/status" for node in NODES)]
    for entry in recording.entries([*streams, *OWNERS, *OPERATOR, *others]):
        try:
            if entry.topic in streams:
                streams[entry.topic].add(entry)
            elif entry.topic in (*OWNERS, *OPERATOR):
                statuses.ledger.add_command(entry)
                targets += filter(None, [read_target(entry, figures)])
            elif entry.topic == "residual_joint":
                residuals_s.append(entry.time_s)
            elif entry.topic == SCHEMA_TOPIC:
                schema = _schema(entry) if _schema(entry)["joints"] == schema["joints"] else schema
            else:
                statuses.add(entry)
        except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
            unreadable[entry.topic] += 1

    series = {name: stream.finish() for name, stream in streams.items()}
    for name, stream in joints.items():
        if len(series[name].times_s) < 2:
            why = "it is cut off too early" if recording.cut else "was the arm running?"
            raise recording.fail(f"the recording holds no {name}: {why}")
        if stream.names != figures.names:
            raise recording.fail(f"{name} has the joints {stream.names!s:.100}, not this arm's")
        values = series[name].values
        series[name] = series[name]._replace(values=values.reshape(len(values), 3, -1))

    # Arrivals are on the recorder's clock. On another computer, that may differ from the arm's.
    began_s, reference = float(series["joint_states"].times_s[0]), series["reference"]
    skew_s = float(np.percentile(reference.arrivals_s - reference.times_s, 1))
    zero_s = began_s + (skew_s if abs(skew_s) > _SAME_CLOCK_S else 0.0)
    measured, reference, wrench, contact = (
        Series(s.times_s - began_s, s.arrivals_s - zero_s, s.values) for s in series.values()
    )
    for i, target in enumerate(targets):
        stamp_s = target.stamp_s - began_s if target.stamp_s else None
        targets[i] = target._replace(arrival_s=target.arrival_s - zero_s, stamp_s=stamp_s)
    phases = {
        node: sorted(phase._replace(time_s=phase.time_s - zero_s) for phase in its)
        for node, its in statuses.phases.items()
    }
    refusals = [refusal._replace(time_s=refusal.time_s - zero_s) for refusal in statuses.refusals]
    targets.sort(key=lambda target: target.arrival_s)
    lost = statuses.ledger.missing(float(series["reference"].arrivals_s[-1]))
    missing = [(time_s - zero_s, name) for time_s, name in lost]
    asked = [target for target in targets if target.topic in OPERATOR]
    stamps = {target.stamp_s for target in asked}  # Plan to here is on the planner's topic too.
    own = [t for t in targets if t.topic in OWNERS and not (t.stamp_s and t.stamp_s in stamps)]
    inputs = own, asked, np.sort(residuals_s) - zero_s, phases, refusals, unreadable, missing
    return Run(schema, figures, began_s, measured, reference, wrench, contact, *inputs)
