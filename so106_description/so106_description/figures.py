"""Reads the arm's figures from arm.yaml."""

from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from so106_core import robot
from so106_core.arrays import Array, floats
from so106_core.documents import user_path
from so106_core.errors import So106Error
from so106_core.robot import BASE_FRAME, Box, Figures, Jaws, Joint, Link, Servo, ServoModel
from so106_description.tool_file import Tool, load_tool

if not TYPE_CHECKING:  # The constants and classes of so106_core.robot were released from here.
    __getattr__ = partial(getattr, robot)


@cache
def _table() -> dict[str, Any]:
    text = Path(__file__).with_name("arm.yaml").read_text(encoding="utf-8")
    return dict(yaml.safe_load(text))


def tool_names() -> tuple[str, ...]:
    """The built-in tools."""
    return tuple(_table()["tools"])


def _box(corners: list[list[float]]) -> Box:
    low, high = floats(corners)
    return Box((low + high) / 2, (high - low) / 2)


def _link(name: str, entry: dict[str, Any], frame: Array) -> Link:
    """Read a link whose figures are given in `frame`, a 4 × 4 pose with axis-aligned axes."""
    rotation, origin = frame[:3, :3], frame[:3, 3]
    xx, yy, zz, xz = entry["inertia"]
    inertia = floats([[xx, 0, xz], [0, yy, 0], [xz, 0, zz]])
    boxes = tuple(
        Box(origin + rotation @ box.centre, np.abs(rotation) @ box.half_size)
        for box in map(_box, entry["boxes"])
    )
    com = origin + rotation @ floats(entry["com"])
    return Link(name, boxes, entry["mass"], com, rotation @ inertia @ rotation.T)


def read_tool(tool: str) -> Tool:
    """Return a built-in tool by its name, or else the one in a file."""
    if tool in tool_names():
        return Tool(tool)
    if not user_path(tool).is_file():
        raise So106Error(f"unknown tool {tool!r}: choose {', '.join(tool_names())} or a tool file")
    return load_tool(tool, tool_names())


def load_figures(tool: str = "gripper") -> Figures:
    """Return the nominal arm, carrying a built-in tool or the one in a tool file."""
    table, added = _table(), read_tool(tool)
    models = {name: ServoModel(name, **entry) for name, entry in table["servos"].items()}

    def servo(entry: dict[str, Any]) -> Servo:
        return Servo(entry["id"], models[entry["model"]], entry["p"], entry["d"])

    flange = np.eye(4)
    flange[:3, :3] = floats(table["flange_axes"]).T
    flange[:3, 3] = table["joints"][-1]["point"]
    tool_entry = table["tools"][added.base]
    tcp = flange.copy()
    tcp[:3, 3] += flange[:3, :3] @ floats(tool_entry["tcp"])

    joints = []
    for entry in table["joints"]:
        if "link" in entry:
            link = _link(entry["link"]["name"], entry["link"], np.eye(4))
        else:
            link = _link("tool_link", tool_entry, flange)
        (lower, upper), rate = entry["limits"], entry["integral_rate"]
        motion = floats(entry["point"]), floats(entry["axis"]), lower, upper
        joints.append(Joint(entry["name"], servo(entry["servo"]), *motion, link, rate))

    jaws = None
    if entry := tool_entry.get("jaws"):
        jaws = Jaws(servo(entry["servo"]), entry["stroke"], entry["travel"], _box(entry["finger"]))
    base = _link(BASE_FRAME, table["base"], np.eye(4))
    poses = {name: floats(q) for name, q in table["poses"].items()}
    pairs: Any = {key: tuple(map(set, table[key])) for key in table if key.endswith("_pairs")}
    figures = Figures(added.base, base, tuple(joints), flange, tcp, jaws, poses, models, **pairs)
    return added.fitted(figures)
