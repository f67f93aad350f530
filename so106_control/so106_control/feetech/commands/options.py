"""The options that the servo commands share."""

import shlex
from argparse import ArgumentParser

from so106_description.figures import tool_names

_USUAL_TOOL = "gripper"


def add_port(parser: ArgumentParser, default: str = "the only USB serial port") -> None:
    parser.add_argument("--port", help=f"the servo adapter's serial port (default: {default})")


def add_tool(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--tool", choices=tool_names(), default=_USUAL_TOOL, help="what is on the flange"
    )


def same_arm(tool: str, calibration: str | None) -> str:
    """The options that make the next command use this tool and file, and not the defaults."""
    options = f" --tool {tool}" if tool != _USUAL_TOOL else ""
    return options + (f" --calibration {shlex.quote(str(calibration))}" if calibration else "")
