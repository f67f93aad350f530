"""The `so106` commands that start or drive the whole stack."""

from __future__ import annotations

import argparse
import re
from contextlib import closing
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from so106_ros.runtime.connection import Connection


def add_namespace(parser: argparse.ArgumentParser) -> None:
    """Set up a command for a running arm."""
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # Else -1e-2 is taken for a flag.
    parser.add_argument(
        "--namespace", default="", metavar="NAME", help="The arm's, if `so106 up` was given one"
    )
    parser.add_argument("--robot", help="Not needed: a running arm says which it is")


def connect(args: argparse.Namespace) -> closing[Connection]:
    """Join the arm's graph. Unlike `Arm`, this needs no node to be alive."""
    from so106_ros.runtime.connection import Connection

    return closing(Connection(args.namespace))
