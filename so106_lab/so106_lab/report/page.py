"""The report as one HTML page that fetches nothing and runs nothing. All text is escaped here."""

from __future__ import annotations

import json
import math
from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from so106_lab.report import plots
from so106_lab.report.run import Run
from so106_lab.report.summary import SETTLED_M, VERSION
from so106_lab.report.timeline import LEVER_M, Timeline
from so106_lab.report.verdict import SIDES

_MAX_ROWS = 20
_DEGREES = 180 / math.pi
_SIDES = {
    "asked_vs_commanded": "Asked against commanded",
    "commanded_vs_done": "Commanded against done",
}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 62rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.15rem; margin: 2rem 0 .4rem }
p { margin: .4rem 0 } img { width: 100% } .note { color: #555 }
.verdict { border-left: 6px solid #d55e00; background: #fdf1e8; padding: .6rem 1rem;
  margin: 1rem 0 }
.verdict.neither { border-color: #009e73; background: #e9f7f2 }
.verdict h2 { margin: 0 } .verdict ul { margin: .4rem 0; padding-left: 1.2rem }
.table { overflow-x: auto; margin: .6rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #ddd; text-align: left }
"""


def _number(value: float | None, scale: float = 1.0, digits: int = 1) -> str:
    return "–" if value is None else f"{scale * value:.{digits}f}"


def _text(tag: str, text: object, kind: str = "") -> str:
    return f"<{tag}{kind and f' class={kind}'}>{escape(str(text))}</{tag}>"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["".join(_text("th", cell) for cell in head)]
    lines += ["".join(_text("td", cell) for cell in row) for row in rows]
    return "<div class=table><table>" + "".join(f"<tr>{x}</tr>" for x in lines) + "</table></div>"


def _image(png: bytes, meaning: str) -> str:
    return f'<img alt="{escape(meaning)}" src="data:image/png;base64,{b64encode(png).decode()}">'


def _listing(head: Sequence[str], rows: list[list[object]], name: str) -> str:
    if not rows:
        return _text("p", f"No {name}.", "note")
    more = _text("p", f"The JSON file lists more {name}.", "note") if len(rows) > _MAX_ROWS else ""
    return _table(head, rows[:_MAX_ROWS]) + more


def _heading(summary: dict[str, Any]) -> list[str]:
    verdict, schema = summary["verdict"], summary["action_schema"]
    targets = ", ".join(f"{count} on {topic}" for topic, count in summary["targets"].items())
    facts = f"{summary['began']}, {summary['duration_s']:.1f} s. Tool: {schema['tool']}. "
    notes = [facts + f"Targets: {targets or 'none'}."]
    if summary["cut_off"]:
        notes.append("The file is cut off or damaged. This report covers what comes before that.")
    notes += [f"Unreadable messages on {t}: {n}." for t, n in summary["unreadable"].items()]
    whole = verdict["compared"] and not summary["missing"]["count"]
    style = verdict["blame"] if whole else "incomplete"
    reasons = [f"{side.title()}: {why}" for side in SIDES for why in verdict[side]]
    return [
        _text("h1", summary["recording"]),
        *(_text("p", note, "note") for note in notes),
        f'<section class="verdict {style}">{_text("h2", verdict["summary"])}',
        f"<ul>{''.join(_text('li', reason) for reason in reasons)}</ul>" if reasons else "",
        "</section>",
    ]


def _error_table(summary: dict[str, Any]) -> str:
    def row(side: dict[str, Any]) -> list[str]:
        position, turn = side["position_m"], side["orientation_rad"]
        return [
            _number(side["worst_second_m"], 1e3),
            *(_number(position[key], 1e3) for key in ("rms", "p95", "max")),
            *(_number(turn[key], _DEGREES, 2) for key in ("rms", "max")),
            _number(side["compared_s"]),
        ]

    head = (
        "",
        "Worst second, mm",
        "rms, mm",
        "p95, mm",
        "max, mm",
        "rms, °",
        "max, °",
        "Compared, s",
    )
    return _table(head, ([name, *row(summary[key])] for key, name in _SIDES.items()))


def _joint_table(summary: dict[str, Any]) -> str:
    def row(name: str) -> list[str]:
        gaps = (summary[key]["joints_rad"].get(name, {}) for key in _SIDES)
        errors = [" / ".join(_number(gap.get(k), 1e3) for k in ("rms", "max")) for gap in gaps]
        work = (
            _number(summary["energy_j"][name], digits=2),
            _number(summary["saturation"][name], 100),
        )
        return [name, *errors, *work]

    errors = [f"{name}, rms / max mrad" for name in _SIDES.values()]
    return _table(["Joint", *errors, "Energy, J", "Saturated, %"], map(row, summary["saturation"]))


def _moves(summary: dict[str, Any]) -> list[str]:
    moves = summary["moves"]
    rows: list[list[object]] = [
        [
            _number(move["ended_s"], digits=2),
            _number(move["overshoot_m"], 1e3),
            "never" if move["settling_s"] is None else _number(move["settling_s"], digits=2),
            _number(move["final_error_m"], 1e3),
        ]
        for move in moves["list"]
    ]
    note = (
        f"Moves: {moves['count']}, of which {moves['unsettled']} did not settle. "
        f"Largest overshoot: {_number(moves['overshoot_m']['max'], 1e3)} mm. Settling runs from "
        f"when the reference stops until the tool stays within {1e3 * SETTLED_M:g} mm of it."
    )
    head = "Ended at, s", "Overshoot, mm", "Settling, s", "Final error, mm"
    return [_text("p", note) if rows else "", _listing(head, rows, "moves that end in a rest")]


def _events(summary: dict[str, Any]) -> list[str]:
    stops: list[list[object]] = [
        [_number(stop["time_s"]), _number(stop["duration_s"]), stop["state"], stop["cause"]]
        for stop in summary["stops"]["list"]
    ]
    refusals: list[list[object]] = [
        [_number(refusal["time_s"]), refusal["commands"], refusal["node"], refusal["cause"]]
        for refusal in summary["refusals"]["list"]
    ]
    guards: list[list[object]] = [[name, _number(s)] for name, s in summary["guards_s"].items()]
    return [
        _listing(("At, s", "For, s", "State", "Cause"), stops, "stops"),
        _listing(("Guard", "Acted for, s"), guards, "guards acted"),
        _listing(("At, s", "Refused", "By", "Cause"), refusals, "refusals"),
    ]


def _latency(summary: dict[str, Any]) -> list[str]:
    keys = "median", "p95", "p99", "max"
    rows = (
        [plots.LATENCIES[kind], spread["count"], *(_number(spread[key], 1e3) for key in keys)]
        for kind, spread in summary["latency_s"].items()
    )
    return [_table(["", "Samples", *(f"{key}, ms" for key in keys)], rows)]


def render(summary: dict[str, Any], run: Run, timeline: Timeline) -> str:
    """Return the page."""
    forces = summary["peak_force_n"]
    true_force = "" if forces["true"] is None else f", {forces['true']:.1f} N in truth (sim)"
    schema = ((key, json.dumps(value)) for key, value in summary["action_schema"].items())
    body = [
        *_heading(summary),
        _text("h2", "Where the error is"),
        _text(
            "p",
            "Asked against commanded is what limits and guards took off the targets. Commanded "
            "against done is tracking. In the plot and the worst second, a turn of the tool counts "
            f"as its arc at {1e3 * LEVER_M:g} mm.",
            "note",
        ),
        _error_table(summary),
        _image(plots.error_plot(run, timeline, summary["verdict"]["tolerance_m"]), "Both errors"),
        _text("h2", "Motion"),
        _image(plots.motion_plot(run, timeline), "The tool and the joints: asked, commanded, done"),
        _joint_table(summary),
        _text("h2", "Overshoot and settling"),
        *_moves(summary),
        _text("h2", "Force and energy"),
        _text(
            "p",
            f"Peak force: {_number(forces['estimated'])} N estimated{true_force}. "
            f"Mechanical energy: {summary['energy_j']['total']:.1f} J.",
        ),
        _image(plots.load_plot(run), "Force and torque"),
        _text("h2", "Stops, guards and refusals"),
        *_events(summary),
        _text("h2", "Latency"),
        _image(plots.latency_plot(run, timeline), "Histograms of the latencies"),
        *_latency(summary),
        f"<details><summary>Action schema</summary>{_table(('Key', 'Value'), schema)}</details>",
    ]
    head = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
        f'<meta name="so106-report-version" content="{VERSION}">',
        _text("title", f"so106 report: {summary['recording']}"),
        f"<style>{_STYLE}</style></head><body>",
    ]
    return "\n".join([*head, *body, "</body></html>\n"])
