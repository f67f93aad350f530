"""The options that the servo commands share."""

import shlex
from argparse import ArgumentParser

from so106_core.robot import DEFAULT_ROBOT, Figures
from so106_description.figures import add_robot_argument

_USUAL_TOOL = "gripper"


def add_port(parser: ArgumentParser, default: str = "the only USB serial port") -> None:
    parser.add_argument("--port", help=f"the servo adapter's serial port (default: {default})")


def add_arm(parser: ArgumentParser) -> None:
    add_robot_argument(parser)
    parser.add_argument(
        "--tool", default=_USUAL_TOOL, help="what is on the flange: gripper, none or a tool file"
    )


def same_arm(figures: Figures, calibration: str | None) -> str:
    """The options that make the next command use this arm and file, and not the defaults."""
    options = f" --robot {shlex.quote(figures.robot)}" if figures.robot != DEFAULT_ROBOT else ""
    options += f" --tool {figures.tool}" if figures.tool != _USUAL_TOOL else ""
    return options + (f" --calibration {shlex.quote(str(calibration))}" if calibration else "")
