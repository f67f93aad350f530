"""The picture that `so106 workspace` draws."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from so106_core.arrays import Array
from so106_ik.commands.csv_file import VERSION

_SHADES = ListedColormap(colormaps["Blues"](np.linspace(0.15, 0.95, 256)))
_CHOSEN, _DEXTEROUS, _INK = "#e8590c", "#ffd43b", "#343a40"


class Slice(NamedTuple):
    """A plane through the workspace, sampled on a grid."""

    title: str
    axis: str  # The name of the picture's upright axis. The other is x.
    across: Array  # m
    upright: Array  # m
    share: Array  # Of all orientations; a row for each of `upright`.
    possible: Array  # 1 where the chosen orientation is.


def draw(path: Path, slices: Sequence[Slice], title: str, chosen: str) -> None:
    """Write the slices side by side."""
    figure = Figure(figsize=(12, 5.8), layout="constrained")
    panels = figure.subplots(1, len(slices))
    best = max(float(view.share.max()) for view in slices)
    top = 10 * max(np.ceil(10 * best), 1)
    for panel, view in zip(panels, slices, strict=True):
        share = np.where((view.share > 0.0) | (view.possible > 0.0), 100 * view.share, np.nan)
        mesh = panel.pcolormesh(view.across, view.upright, share, cmap=_SHADES, vmin=0, vmax=top)
        mesh.set_rasterized(True)
        if (view.share == 1.0).any():
            dexterous = (view.share == 1.0) * 1.0
            panel.contourf(view.across, view.upright, dexterous, [0.5, 1.5], colors=_DEXTEROUS)
        if view.possible.any():
            panel.contour(view.across, view.upright, view.possible, [0.5], colors=_CHOSEN)
        if view.axis == "z":
            panel.axhline(0.0, color=_INK, linewidth=1.0)
        panel.plot(0.0, 0.0, "^", color=_INK)
        panel.set(title=view.title, xlabel="x [m]", ylabel=f"{view.axis} [m]", aspect="equal")
        panel.grid(alpha=0.25)
    figure.colorbar(mesh, ax=panels, shrink=0.7, label="Orientations that can be reached [%]")
    dexterous_label = "Dexterous" if best == 1.0 else f"Dexterous: nowhere (at best {best:.0%})"
    keys = [
        Patch(color=_SHADES(0.3), label="Reachable"),
        Patch(color=_DEXTEROUS, label=dexterous_label),
        Line2D([], [], color=_CHOSEN, label=f"Possible {chosen}"),
        Line2D([], [], color=_INK, marker="^", linestyle="", label="Base"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.suptitle(title)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110, metadata={"Title": f"so106 workspace, format {VERSION}"})
