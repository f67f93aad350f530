"""The picture that `so106 demo` saves."""

from __future__ import annotations

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from so106_bringup.demo import DemoResults, Detour, Trace
from so106_bringup.scenarios import ORIENTATION_TOLERANCE_DEG, POSITION_TOLERANCE_MM, Reach
from so106_core.arrays import Array
from so106_core.chain import link_frames, pack_chain
from so106_core.robot import Figures

_BLUE, _ORANGE, _GREY = "#1f6fb2", "#e8731a", "#8a8f98"


def _draw_reaches(axes: Any, reaches: list[Reach]) -> None:
    numbers = np.arange(1, len(reaches) + 1)
    for shift, colour, unit, limit, errors in (
        (-0.2, _BLUE, " mm", POSITION_TOLERANCE_MM, [r.position_error_mm for r in reaches]),
        (0.2, _ORANGE, "°", ORIENTATION_TOLERANCE_DEG, [r.orientation_error_deg for r in reaches]),
    ):
        bars = axes.bar(numbers + shift, 100 * np.array(errors) / limit, 0.4, color=colour)
        bars.set_label(f"of {limit:g}{unit}")
        axes.bar_label(bars, [f"{error:.2f}" for error in errors], fontsize=8)
    axes.axhline(100, color=_GREY, linestyle="--")
    axes.set(title="Error left at each pose", xlabel="pose", ylabel="% of tolerance")
    axes.set(xticks=numbers, ylim=(0, max(130, axes.get_ylim()[1])))
    axes.legend(loc="upper center", ncols=2, frameon=False)


def _draw_trace(shape: Any, error: Any, trace: Trace) -> None:
    shape.plot(*1e3 * trace.wanted[:, 1:].T, color=_GREY, linewidth=5, alpha=0.4, label="asked")
    shape.plot(*1e3 * trace.actual[:, 1:].T, color=_BLUE, linewidth=1.2, label="true")
    shape.set(title="A figure of eight, from overlapping chunks", xlabel="y [mm]", ylabel="z [mm]")
    shape.set_aspect("equal", adjustable="datalim")
    shape.legend(loc="upper center", frameon=False)
    error.plot(trace.times_s, trace.errors_mm, color=_BLUE, linewidth=1)
    error.set(
        title="Distance from where it was due", xlabel="time [s]", ylabel="mm", ylim=(0, None)
    )


def _skeleton(figures: Figures, q: Array) -> Array:
    """The base, each joint and the tool point."""
    frames = np.empty((figures.dof + 1, 3, 4))
    link_frames(pack_chain(figures), q, frames)
    at_zero = [np.zeros(3), *(joint.point for joint in figures.joints[1:]), figures.tcp[:3, 3]]
    return np.array([frame @ [*point, 1.0] for frame, point in zip(frames, at_zero, strict=True)])


def _draw_detour(axes: Any, detour: Detour) -> None:
    corners = (
        detour.wall.position + np.array(list(product((-0.5, 0.5), repeat=3))) * detour.wall.size
    )
    faces = ((0, 1, 3, 2), (4, 5, 7, 6), (0, 1, 5, 4), (2, 3, 7, 6), (0, 2, 6, 4), (1, 3, 7, 5))
    wall = [corners[list(face)] for face in faces]
    axes.add_collection3d(Poly3DCollection(wall, facecolor=_ORANGE, edgecolor=_ORANGE, alpha=0.25))
    travel = np.cumsum(np.linalg.norm(np.diff(detour.path, axis=0), axis=1))
    for share in np.linspace(0, 1, 7):
        q = detour.joints[np.searchsorted(travel, share * travel[-1])]
        alpha = 0.9 if share in (0, 1) else 0.3
        points = _skeleton(detour.figures, q)
        axes.plot(*points.T, "o-", color="#30343b", alpha=alpha, linewidth=2.5, markersize=3)
    axes.plot(*detour.path.T, color=_BLUE, linewidth=2)
    axes.set(xlim=(-0.05, 0.55), ylim=(-0.4, 0.4), zlim=(0, 0.5))
    axes.set(xlabel="x [m]", ylabel="y [m]", zlabel="z [m]")
    axes.set_title(f"Around a wall, {detour.clearance_mm:.0f} mm clear at the closest")
    axes.locator_params(nbins=4)
    axes.set_box_aspect((0.6, 0.8, 0.5), zoom=0.92)
    axes.view_init(elev=20, azim=20)


def save_plot(results: DemoResults, path: Path) -> None:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    arm = Path(results.detour.figures.robot).stem.replace("so10", "SO-10")
    figure.suptitle(
        f"{arm} in MuJoCo, over ROS 2, with the controller at {results.loop_rate_hz:.0f} Hz"
    )
    panels = figure.subplot_mosaic(
        [["poses", "wall"], ["shape", "wall"], ["error", "wall"]],
        width_ratios=(1, 1.4),
        height_ratios=(1, 1.5, 0.8),
        per_subplot_kw={"wall": {"projection": "3d"}},
    )
    _draw_reaches(panels["poses"], results.reaches)
    _draw_trace(panels["shape"], panels["error"], results.trace)
    _draw_detour(panels["wall"], results.detour)
    figure.savefig(path, dpi=110)
