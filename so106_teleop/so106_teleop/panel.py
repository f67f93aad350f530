"""The browser page's own HTML, and its boxes. Every value is escaped: some hold users' names."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import NamedTuple

from so106_core.errors import Refusal
from so106_core.robot import GRIPPER, Figures
from so106_teleop.core import Teleop
from so106_teleop.orders import Readings
from so106_teleop.wording import plain

AXES = "xyz"
_REACH_M = 1.0
_MAX_OBJECTS = 3
_RED, _AMBER = "#c92a2a", "#a85d00"


class Box(NamedTuple):
    """A number that a person can type, in its own unit."""

    name: str
    unit: str
    scale: float  # Its units for each metre or radian.
    low: float
    high: float

    def read(self, text: str) -> float:
        """Return what was typed in SI units, or refuse it."""
        try:
            value = float(text.replace("−", "-").replace(",", ".").removesuffix(self.unit.strip()))
        except ValueError:
            value = math.nan
        if not self.low <= value <= self.high:
            span = f"{self.low:g} to {self.high:g}{self.unit}"
            raise Refusal(f"{self.name} takes a number from {span}, not {text[:20]!r}")
        return value / self.scale


def boxes(figures: Figures) -> dict[str, Box]:
    """One for each of the handle's coordinates, then one for each joint."""
    found = {axis: Box(axis, " mm", 1e3, -1e3 * _REACH_M, 1e3 * _REACH_M) for axis in AXES}
    for name, lower, upper in zip(figures.names, figures.lower, figures.upper, strict=True):
        unit, scale = (" mm", 1e3) if name == GRIPPER else ("°", 180 / math.pi)
        low, high = (math.trunc(round(limit * scale, 6)) for limit in (lower, upper))
        found[name] = Box(name, unit, scale, low, high)
    return found


def script_html(channel: str) -> str:
    """Return HTML that starts page.js. A script that is inserted as HTML runs only in a frame."""
    code = json.dumps(Path(__file__).with_name("page.js").read_text(encoding="utf-8"))
    loader = f"""<script>
    if (!parent.so106Channel) parent.eval({code});
    parent.so106Channel = {json.dumps(channel)};
    </script>"""
    return f'<iframe hidden srcdoc="{escape(loader)}"></iframe>'


def controls_html(shown: list[Box], *, sliders: bool) -> str:
    """Return boxes side by side, or a row with a slider for each."""
    cells = []
    for box in shown:
        tag = f'<input data-so106="{escape(box.name)}" aria-label="{escape(box.name)}"'
        cells.append(f"<span>{escape(box.name)}</span>")
        if sliders:
            cells.append(f'{tag} type="range" min="{box.low}" max="{box.high}" step="0.5">')
        cells.append(f'{tag} type="text" autocomplete="off">')
    columns = "auto 1fr 4em" if sliders else "auto 1fr " * len(shown)
    style = f"grid-template-columns:{columns}"
    return f'<div class="so106-controls" style="{style}">{"".join(cells)}</div>'


def _line(text: str, colour: str) -> str:
    return f'<div style="color:{colour};overflow-wrap:anywhere">{escape(text[:400])}</div>'


def _mm(position: Iterable[float]) -> str:
    return ", ".join(str(round(1e3 * x)) for x in position) + " mm"


def _values(core: Teleop, readings: Readings, shown: dict[str, Box]) -> dict[str, float]:
    values = {} if core.handle is None else dict(zip(AXES, core.handle[:3, 3], strict=True))
    if readings.joints is not None:
        values |= dict(zip(core.figures.names, readings.joints, strict=True)) | core.sliders.targets
    return {name: round(2 * value * shown[name].scale) / 2 for name, value in values.items()}


def status_html(core: Teleop, readings: Readings, shown: dict[str, Box], now_s: float) -> str:
    """Return a table of the arm's state, over the lines that need the user's attention."""
    controller, planner = readings.controller, readings.planner
    values = controller.values if controller else {}
    rows = [
        (
            "Controller",
            f"{controller.state}, {values.get('mode')} mode" if controller else "silent",
        ),
        ("Owner", values.get("owner", "")),
        ("Guard", values.get("guard", "")),
        ("Planner", planner.state if planner else ""),
        ("Tool", "" if readings.joints is None else _mm(core.tool_at(readings.joints)[:3, 3])),
    ]
    if core.figures.jaws:
        words = {"grasped": "gripping something", "holding": "still"}
        rows.append(("Jaws", words.get(str(values.get("gripper")), values.get("gripper", ""))))
    for thing in readings.objects[:_MAX_OBJECTS]:
        grasped = ", grasped" * (thing.name in readings.grasped)
        rows.append((thing.name[:14], _mm(thing.position) + grasped))
    cells = "".join(
        f'<div style="opacity:0.65">{escape(name)}</div><div>{escape(str(value)) or "–"}</div>'
        for name, value in rows
    )
    lines = [
        (plain(str(values.get("fault", ""))), _RED),
        (core.miss.reason if core.miss else "", _RED),
        (core.notice(now_s), _AMBER),
    ]
    numbers = escape(json.dumps(_values(core, readings, shown)))
    # The height is fixed, so that no button or slider moves under the pointer when a line appears.
    return (
        f'<div id="so106-status" data-values="{numbers}" style="font-size:0.8em;margin:0 0.9em">'
        f'<div style="display:grid;grid-template-columns:6.5em 1fr;white-space:nowrap">'
        f"{cells}</div>"
        '<div role="status" style="height:4.8em;overflow-y:auto;margin:0.3em 0">'
        f"{''.join(_line(text, colour) for text, colour in lines if text)}</div></div>"
    )
