"""Read a gamepad and publish it on `joy`, where ROS's joy package is not installed.

The arm must run with --teleop. It moves only while you hold the left shoulder button:

  left stick     forward, back, left and right
  right stick    up and down, and turn about the vertical
  direction pad  pitch and roll
  triggers       the left opens the gripper, and the right closes it
  B or circle    stop, at any time
"""

from __future__ import annotations

import argparse
import signal
import time
from contextlib import closing, suppress

from so106_core.errors import So106Error

_PERIOD_S = 0.02
_CONNECT_S = 10.0
_PARTING_S = 0.2  # For the release to arrive.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--namespace", default="", metavar="NAME", help="the arm's, if `so106 up` was given one"
    )
    parser.add_argument("--robot", help="not needed: a running arm says which it is")


def run(args: argparse.Namespace) -> int:
    from so106_ros.runtime.connection import Connection
    from so106_teleop import protocol
    from so106_teleop.gamepad import AXES, BUTTONS
    from so106_teleop.gamepad_device import GamepadDevice

    device = GamepadDevice()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), closing(Connection(args.namespace)) as connection:
        joy = connection.advertise(protocol.JOY)
        connection.wait(
            lambda: (
                joy.get_subscription_count()
                and connection.node.count_publishers(protocol.STATUS.name)
            ),
            lambda: f"no teleop node is in {connection.namespace}: start `so106 up --teleop`",
            _CONNECT_S,
        )
        print(f"Reading {device.name}. Hold the left shoulder button to move.", flush=True)
        try:
            while True:
                axes, buttons = device.read()
                joy.publish(protocol.JOY.type(axes=axes, buttons=buttons))
                time.sleep(_PERIOD_S)
        except So106Error as error:
            raise So106Error(f"{error}. The arm holds where it is") from None
        finally:
            joy.publish(protocol.JOY.type(axes=[0.0] * AXES, buttons=[0] * BUTTONS))
            time.sleep(_PARTING_S)
    return 0
