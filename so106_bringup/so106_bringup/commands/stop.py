"""Brake a running arm, keep its grip, and refuse all motion until `so106 resume`.

It needs only the controller, but it takes a moment to start and to find it. In an emergency, use
the power switch.
"""

import argparse

from so106_bringup.commands import add_namespace, connect
from so106_core.errors import So106Error

add_arguments = add_namespace


def run(args: argparse.Namespace) -> int:
    try:
        with connect(args) as connection:
            from so106_ros import topics

            connection.trigger(topics.STOP)
            print("Stopped. The arm refuses all motion until `so106 resume`.", flush=True)
    except So106Error as error:
        raise So106Error(f"NOT STOPPED: {error}. If an arm is moving, switch it off") from None
    return 0
