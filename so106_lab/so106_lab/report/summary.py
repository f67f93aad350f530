"""The report's figures, as plain values in SI units. This is what the JSON file holds."""

from __future__ import annotations

import math
from collections import Counter
from datetime import datetime, timezone
from itertools import pairwise
from typing import Any

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.interface.commands import STREAM_PERIOD_S
from so106_core.interface.status import HALTED
from so106_lab import metrics
from so106_lab.report.run import Run
from so106_lab.report.timeline import Timeline, pose_gaps
from so106_lab.report.verdict import errors_m, judge, seconds, worst_second

VERSION = 1
SETTLED_M = 0.002
MAX_LISTED = 200

_APPROACH_S = 0.3  # A move is judged along the direction of its last stretch.
_MIN_REST_S = 0.5
_MIN_MOVE_RAD = 0.01
_MAX_RESPONSE_S = 1.0


def _gap(run: Run, timeline: Timeline, first: str, second: str, errors: Array) -> dict[str, Any]:
    judged = np.isfinite(errors)
    rows = timeline.answers[judged] if first == "asked" else np.flatnonzero(judged)
    distance_m, angle_rad = pose_gaps(timeline.poses[first][judged], timeline.poses[second][rows])
    joints = timeline.joints[second][rows] - timeline.joints[first][judged]
    return {
        "compared_s": seconds(timeline.times_s, judged),
        "worst_second_m": worst_second(timeline.times_s, errors)[0] if judged.any() else None,
        "position_m": metrics.spread(distance_m),
        "orientation_rad": metrics.spread(angle_rad),
        "joints_rad": dict(zip(run.figures.arm_names, map(metrics.spread, joints.T), strict=True)),
    }


def _moves(timeline: Timeline) -> list[dict[str, float]]:
    """How the tool ended each move after which the reference rested."""
    times_s, commanded = timeline.times_s, timeline.joints["commanded"]
    edges = np.flatnonzero(np.diff(timeline.still, prepend=False, append=False))
    moves, left = [], 0
    for start, stop in edges.reshape(-1, 2):
        if times_s[stop - 1] - times_s[start] < _MIN_REST_S:
            continue
        travel = np.nan_to_num(np.abs(commanded[left : start + 1] - commanded[start])).max()
        rows, left = slice(times_s.searchsorted(times_s[start] - _APPROACH_S), stop), stop - 1
        if travel > _MIN_MOVE_RAD and timeline.stiff[rows].all():
            target, done = timeline.poses["commanded"][start, :3], timeline.poses["done"][rows, :3]
            overshoot_m = metrics.step_response(times_s[rows], done, target, SETTLED_M).overshoot
            rest = metrics.step_response(
                times_s[start:stop], done[start - stop :], target, SETTLED_M
            )
            moves.append(
                {
                    "ended_s": times_s[start],
                    "overshoot_m": overshoot_m,
                    "settling_s": rest.settling_s,
                    "final_error_m": rest.final_error,
                }
            )
    return moves


def latencies_s(run: Run, timeline: Timeline) -> dict[str, Array]:
    """Every sample of each kind of delay."""
    times_s, still = timeline.times_s, timeline.still
    arrivals_s = floats([target.arrival_s for target in run.targets])
    intervals_s = np.diff(arrivals_s)
    # From the first target after a pause to the reference's leaving rest.
    firsts_s = arrivals_s[np.diff(arrivals_s, prepend=-np.inf) > STREAM_PERIOD_S]
    firsts_s = firsts_s[still[(times_s.searchsorted(firsts_s) - 1).clip(0)]]
    starts_s = np.append(times_s[1:][still[:-1] & ~still[1:]], np.inf)
    responses_s = starts_s[starts_s.searchsorted(firsts_s)] - firsts_s
    return {
        "target_age": floats(
            [t.arrival_s - t.stamp_s for t in run.targets if t.stamp_s is not None]
        ),
        "target_interval": intervals_s[intervals_s < _MAX_RESPONSE_S],
        "target_to_motion": responses_s[responses_s < _MAX_RESPONSE_S],
        "stream_lag": timeline.stream_lags_s,
        "state_age": run.measured.arrivals_s - times_s,
    }


def _stops(run: Run) -> list[dict[str, Any]]:
    changes = run.phases["controller"]
    changes = changes[:1] + [b for a, b in pairwise(changes) if a.state != b.state]
    ends_s = [phase.time_s for phase in changes[1:]] + [run.measured.times_s[-1]]
    return [
        {
            "time_s": max(phase.time_s, 0.0),
            "duration_s": max(end_s - max(phase.time_s, 0.0), 0.0),
            "state": phase.state,
            "cause": phase.cause,
        }
        for phase, end_s in zip(changes, ends_s, strict=False)
        if phase.state in (*HALTED, "starved", "blocked")
    ]


def _plain(value: Any) -> Any:
    """JSON has no NaN: a figure that cannot be given is null."""
    if isinstance(value, metrics.Spread):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value


def summarise(run: Run, timeline: Timeline, tolerance_m: float) -> dict[str, Any]:
    times_s, names, errors = timeline.times_s, run.figures.names, errors_m(timeline)
    _, velocity, effort = run.measured.values.transpose(1, 0, 2)
    energy_j = metrics.energy_j(times_s, effort, velocity)
    saturated = metrics.saturated(run.reference.values[:, 2], floats(run.schema["max_effort"]))
    moves, stops = _moves(timeline), _stops(run)
    guards = {name for phase in run.phases["controller"] for name in phase.guard.split(",")} - {""}
    forces = {"estimated": run.wrench.values, "true": run.contact.values}
    summary = {
        "version": VERSION,
        "began": datetime.fromtimestamp(run.began_s, timezone.utc).isoformat(timespec="seconds"),
        "duration_s": times_s[-1],
        "verdict": judge(run, timeline, tolerance_m),
        "asked_vs_commanded": _gap(run, timeline, "asked", "commanded", errors["policy"]),
        "commanded_vs_done": _gap(run, timeline, "commanded", "done", errors["arm"]),
        "moves": {
            "count": len(moves),
            "unsettled": sum(math.isnan(move["settling_s"]) for move in moves),
            "overshoot_m": metrics.spread(floats([move["overshoot_m"] for move in moves])),
            "settling_s": metrics.spread(floats([move["settling_s"] for move in moves])),
            "list": moves[:MAX_LISTED],
        },
        "peak_force_n": {k: metrics.peak_force_n(v) if len(v) else None for k, v in forces.items()},
        "energy_j": {"total": energy_j.sum(), **dict(zip(names, energy_j, strict=True))},
        "saturation": dict(zip(names, saturated, strict=True)),
        "guards_s": {
            name: seconds(times_s, run.during("controller", "guard", (name,)))
            for name in sorted(guards)
        },
        "stops": {"count": len(stops), "list": stops[:MAX_LISTED]},
        "refusals": {
            "count": sum(refusal.commands for refusal in run.refusals),
            "list": [refusal._asdict() for refusal in run.refusals[:MAX_LISTED]],
        },
        "latency_s": {
            kind: {"count": len(values), **metrics.spread(values)._asdict()}
            for kind, values in latencies_s(run, timeline).items()
        },
        "targets": dict(Counter(target.topic for target in run.targets + run.asked)),
        "missing": {
            "count": len(run.missing),
            "list": [{"time_s": time_s, "id": name} for time_s, name in run.missing[:MAX_LISTED]],
        },
        "unreadable": dict(run.unreadable),
        "action_schema": run.schema,
    }
    return dict(_plain(summary))
