"""The report's plots, as PNG images. Their cost does not grow with the recording's length."""

from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from so106_core.arrays import Array, floats
from so106_core.interface.status import HALTED
from so106_lab.report.run import Run
from so106_lab.report.summary import latencies_s
from so106_lab.report.timeline import Timeline
from so106_lab.report.verdict import errors_m

LATENCIES = {
    "target_age": "Stamp to arrival",
    "target_interval": "Between targets",
    "target_to_motion": "Target to motion",
    "stream_lag": "Stream to reference",
    "state_age": "Reading to arrival",
}

_BINS = 1500
_STYLES: dict[str, dict[str, Any]] = {
    "asked": {"color": "#e69f00", "linewidth": 3.0},
    "commanded": {"color": "#0072b2", "linewidth": 1.6},
    "done": {"color": "#222222", "linewidth": 0.8},
}


def _thinned(times_s: Array, values: Array) -> tuple[Array, Array]:
    """Keep the least and the greatest value of each bin, so that no peak is lost."""
    if len(values) <= 4 * _BINS:
        return times_s, values
    starts = np.linspace(0, len(values), _BINS, endpoint=False).astype(int)
    ends = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return np.repeat(times_s[starts], 2), np.column_stack(ends).ravel()


def _line(axes: Any, times_s: Array, values: Array, style: str, label: str = "") -> None:
    if np.isfinite(values).any():
        axes.plot(*_thinned(times_s, values), label=label or style, **_STYLES[style])


def _panels(titles: Sequence[str], columns: int, row_height: float, end_s: float | None) -> Any:
    rows = -(-len(titles) // columns)
    figure = Figure(figsize=(10, 0.6 + row_height * rows), layout="constrained")
    panels = [figure.add_subplot(rows, columns, i + 1) for i in range(len(titles))]
    for i, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        axes.set_title(title, loc="left", fontsize=10)
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        if end_s is not None:
            axes.set_xlim(0.0, end_s)
        if i >= len(titles) - columns:
            axes.set_xlabel("ms" if end_s is None else "time [s]", fontsize=8)
    return panels


def _png(panels: Any) -> bytes:
    figure, image = panels[0].figure, BytesIO()
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in panels)
    if handles := {label: handle for entries in pairs for handle, label in entries}:
        place = {"loc": "outside upper right", "ncols": 5, "frameon": False, "fontsize": 9}
        figure.legend(handles.values(), handles.keys(), **place)
    figure.savefig(image, format="png", dpi=140)
    return image.getvalue()


def error_plot(run: Run, timeline: Timeline, tolerance_m: float) -> bytes:
    times_s = timeline.times_s
    titles = "Asked against commanded [mm]", "Commanded against done [mm]"
    panels = _panels(titles, 1, 1.7, times_s[-1])
    at_s, halted = _thinned(times_s, floats(run.during("controller", "state", HALTED)))
    for axes, errors in zip(panels, errors_m(timeline).values(), strict=True):
        _line(axes, times_s, 1e3 * errors, "commanded", "gap at the tool")
        axes.axhline(1e3 * tolerance_m, color="#d55e00", linestyle="--", lw=1, label="tolerance")
        if halted.any():
            shade = {"color": "0.88", "label": "stopped", "transform": axes.get_xaxis_transform()}
            axes.fill_between(at_s, halted, step="post", **shade)
        axes.set_ylim(bottom=0.0)
    return _png(panels)


def motion_plot(run: Run, timeline: Timeline) -> bytes:
    times_s, jaws = timeline.times_s, ["gripper [mm]"] if run.figures.jaws else []
    joints = [f"{name} [rad]" for name in run.figures.arm_names]
    panels = _panels([f"tool {axis} [mm]" for axis in "xyz"] + joints + jaws, 2, 1.5, times_s[-1])
    for style in _STYLES:
        columns = *(1e3 * timeline.poses[style][:, :3]).T, *timeline.joints[style].T
        for axes, values in zip(panels, columns, strict=False):
            _line(axes, times_s, values, style)
    for style, series in (("commanded", run.reference), ("done", run.measured)) if jaws else ():
        _line(panels[-1], series.times_s, 1e3 * series.values[:, 0, -1], style)
    for axes, least in zip(panels, [10.0] * 3 + [0.05] * len(joints) + [10.0], strict=False):
        low, high = axes.get_ylim()  # Or a joint at rest would fill its panel with rounding noise.
        extra = max(least - (high - low), 0.0) / 2
        axes.set_ylim(low - extra, high + extra)
    return _png(panels)


def load_plot(run: Run) -> bytes:
    titles = "Force on the tool [N]", "Torque of the hardest-working arm joint [% of its cap]"
    force, torque = panels = _panels(titles, 1, 1.5, run.measured.times_s[-1])
    for series, style, label in (
        (run.wrench, "commanded", "estimated"),
        (run.contact, "done", "true (sim)"),
    ):
        _line(force, series.times_s, np.linalg.norm(series.values[:, :3], axis=1), style, label)
    dof = run.figures.dof
    shares = np.abs(run.reference.values[:, 2, :dof]) / floats(run.schema["max_effort"])[:dof]
    _line(torque, run.reference.times_s, 100 * shares.max(axis=1), "commanded", "estimated")
    force.set_ylim(bottom=0.0)
    torque.set_ylim(0.0, 105.0)
    return _png(panels)


def latency_plot(run: Run, timeline: Timeline) -> bytes:
    panels = _panels(list(LATENCIES.values()), 5, 1.5, None)
    for axes, values in zip(panels, latencies_s(run, timeline).values(), strict=True):
        if len(values):
            low, high = min(1e3 * values.min(), 0.0), max(1.05e3 * values.max(), 1.0)
            axes.hist(1e3 * values, 40, range=(low, high), color=_STYLES["commanded"]["color"])
        else:
            axes.text(0.5, 0.5, "none", ha="center", color="0.5", transform=axes.transAxes)
            axes.set(xticks=[], yticks=[], xlabel="")
    return _png(panels)
