"""A user's own tool: a built-in one, with more shapes on it and another tool point."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from so106_core.documents import naming, read_document
from so106_core.errors import Refusal
from so106_core.robot import BASE_FRAME, TOOL_FRAME, Figures
from so106_core.scene import MAX_HELD, Frame, Obstacle, placed
from so106_core.values import check_version, unknown

_KEYS = ("version", "base", "tcp", "shapes")
_LONGEST_M = 0.6


@dataclass(frozen=True)
class Tool:
    """Its tool point and its shapes are in the flange frame."""

    base: str  # The built-in tool.
    tcp: Frame | None = None
    shapes: tuple[Obstacle, ...] = ()

    def fitted(self, figures: Figures) -> Figures:
        """Add this to an arm that carries `base`."""
        if self.tcp:
            figures = replace(figures, tcp=figures.flange @ self.tcp.pose)
        flange = np.linalg.solve(figures.tcp, figures.flange)
        return figures.holding(
            replace(placed(shape, flange @ shape.pose), frame=TOOL_FRAME) for shape in self.shapes
        )


def load_tool(path: str | Path, bases: tuple[str, ...]) -> Tool:
    """Read a YAML or JSON tool file, or raise `So106Error` with the key and the cause."""
    from so106_description.scene_file import check_obstacle, parse_frame, parse_obstacle

    document = read_document(path)
    with naming(path):
        if not isinstance(document, dict) or "base" not in document:
            raise Refusal(f"a tool file needs the key base: {' or '.join(bases)}")
        for key in document.keys() - _KEYS:
            raise unknown("key", key, _KEYS)
        check_version(document.get("version", 1), 1)
        if (base := str(document["base"] or "none").lower()) not in bases:
            raise unknown("base", base, bases)
        with naming("tcp"):
            entry = document.get("tcp")
            entry = {"position": entry} if isinstance(entry, list) else entry
            tcp = None if entry is None else parse_frame(entry, TOOL_FRAME)
            if tcp and np.linalg.norm(tcp.position) > _LONGEST_M:
                raise Refusal(f"it is over {_LONGEST_M} m from the flange: lengths are in metres")
        entries = document.get("shapes") or []
        if not isinstance(entries, list) or len(entries) > MAX_HELD:
            raise Refusal(f"shapes must be a list of at most {MAX_HELD}")
        shapes = tuple(parse_obstacle(entry, number) for number, entry in enumerate(entries, 1))
        for shape in shapes:
            if shape.frame != BASE_FRAME:
                raise Refusal(f"shape {shape.name!r}: leave out frame: all are in the flange's")
            check_obstacle(replace(shape, frame=TOOL_FRAME))
    return Tool(base, tcp, shapes)
