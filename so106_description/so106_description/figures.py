"""An arm's figures, from its robot file and its tool."""

from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from so106_core import robot as released
from so106_core.documents import naming, user_path, warn
from so106_core.errors import Refusal, So106Error
from so106_core.robot import DEFAULT_ROBOT, Figures
from so106_description.robot_figures import build_figures
from so106_description.robot_file import ROBOT_HELP, ROBOTS, read_robot, robot_name
from so106_description.tool_file import Tool, load_tool

if not TYPE_CHECKING:  # The constants and classes of so106_core.robot were released from here.
    __getattr__ = partial(getattr, released)


def add_robot_argument(parser: ArgumentParser) -> None:
    """Give a command the option `--robot`."""
    parser.add_argument(
        "--robot", default=DEFAULT_ROBOT, help=f"{ROBOT_HELP} (default: {DEFAULT_ROBOT})"
    )


def tool_names() -> tuple[str, ...]:
    """The built-in tools, which every robot has."""
    return tuple(read_robot(DEFAULT_ROBOT)["tools"])


def read_tool(tool: str) -> Tool:
    """Return a built-in tool by its name, or else the one in a file."""
    if tool in tool_names():
        return Tool(tool)
    if not user_path(tool).is_file():
        raise So106Error(f"unknown tool {tool!r}: choose {', '.join(tool_names())} or a tool file")
    return load_tool(tool, tool_names())


def load_figures(tool: str = "gripper", robot: str | Path = DEFAULT_ROBOT) -> Figures:
    """Return a nominal arm with a tool. Each is a built-in one's name, or a file."""
    added, name = read_tool(tool), robot_name(robot)
    table = read_robot(name)
    with naming(name):
        figures = build_figures(table, name, added.base)
    return added.fitted(figures)


def figures_like(tool: str, robot: str, joints: Sequence[str]) -> Figures:
    """Return the arm that another process, perhaps on another computer, says that it runs.

    If its robot file is not here as it was, the built-in arm with those joints stands in.
    """
    for name in (robot, *ROBOTS):
        with suppress(So106Error):
            if (figures := load_figures(tool, name)).names == tuple(joints):
                if name != robot:
                    warn(robot, f"this robot file cannot be read here, so {name} stands in for it")
                return figures
    raise Refusal(f"no arm with the tool {tool!r:.40} has the joints {joints!s:.200}")
