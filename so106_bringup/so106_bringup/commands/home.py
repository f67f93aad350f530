"""Move a running arm to its working pose, around obstacles."""

import argparse

from so106_bringup.commands import add_namespace
from so106_bringup.processes import interrupt_once

add_arguments = add_namespace


def run(args: argparse.Namespace) -> int:
    from so106_ros import Arm

    with interrupt_once(), Arm(args.namespace, robot=args.robot) as arm:
        arm.home()
    print("The arm is at home.")
    return 0
