"""The browser page's own HTML. Every value in it is escaped: some hold users' names."""

from __future__ import annotations

from html import escape

from so106_teleop.core import Teleop
from so106_teleop.orders import Readings

STOP_LABEL = "Stop (Esc)"

# viser's own hotkeys are deaf while a checkbox or a number has the focus. A script that is inserted
# as HTML runs only inside a frame.
_STOP_KEY_SCRIPT = f"""<script>
parent.addEventListener("keydown", (event) => {{
  if (event.key !== "Escape") return;
  for (const button of parent.document.querySelectorAll("button"))
    if (button.textContent === "{STOP_LABEL}") button.click();
}}, true);
</script>"""
STOP_KEY_HTML = f'<iframe hidden srcdoc="{escape(_STOP_KEY_SCRIPT)}"></iframe>'

_RED, _AMBER = "#c92a2a", "#a85d00"


def _line(text: str, colour: str) -> str:
    return f'<div style="color:{colour};overflow-wrap:anywhere">{escape(text[:400])}</div>'


def status_html(core: Teleop, readings: Readings, now_s: float) -> str:
    """Return a table of the arm's state, over the lines that need the user's attention."""
    controller, planner = readings.controller, readings.planner
    values = controller.values if controller else {}
    rows = {
        "Controller": controller.state if controller else "silent",
        "Mode": values.get("mode", ""),
        "Owner": values.get("owner", ""),
        "Guard": values.get("guard", ""),
        "Planner": planner.state if planner else "",
    }
    if core.handle is not None:
        rows["Handle"] = ", ".join(str(round(1e3 * x)) for x in core.handle[:3, 3]) + " mm"
    cells = "".join(
        f'<div style="opacity:0.65">{name}</div><div>{escape(str(value)) or "–"}</div>'
        for name, value in rows.items()
    )
    lines = [
        (str(values.get("fault", "")), _RED),
        (core.miss.reason if core.miss else "", _RED),
        (core.notice(now_s), _AMBER),
    ]
    # The height is fixed, so that no button or slider moves under the pointer when a line appears.
    return (
        '<div id="so106-status" style="font-size:0.8em;margin:0 0.9em 0.5em">'
        f'<div style="display:grid;grid-template-columns:6.5em 1fr;white-space:nowrap">'
        f"{cells}</div>"
        '<div role="status" style="height:4.8em;overflow-y:auto;margin-top:0.3em">'
        f"{''.join(_line(text, colour) for text, colour in lines if text)}</div></div>"
    )
