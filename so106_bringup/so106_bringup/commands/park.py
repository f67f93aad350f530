"""Fold a running arm down, around obstacles, and then switch its torque off.

Torque stays on if the arm does not get there. A gripper lets go of what it holds.
"""

import argparse

from so106_bringup.commands import add_namespace, connect
from so106_bringup.processes import interrupt_once
from so106_core.errors import So106Error

PARKED_WITHIN_RAD = 0.15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_namespace(parser)
    parser.add_argument("--keep-torque", action="store_true", help="Leave the arm powered")


def run(args: argparse.Namespace) -> int:
    from so106_description.figures import figures_like
    from so106_ros import Arm, topics

    with interrupt_once(), Arm(args.namespace, robot=args.robot) as arm:
        arm.park()
        if args.keep_torque:
            print("The arm is parked, and still powered.")
            return 0
        # In impedance mode a move may end with the arm held away from its reference.
        schema = arm.schema
        parked = figures_like(schema.tool, schema.robot, schema.joints).poses["park"]
        gap_rad = abs(arm.state.position[: schema.dof] - parked).max()
        if gap_rad > PARKED_WITHIN_RAD:
            raise So106Error(
                f"a joint is {gap_rad:.2f} rad from its park angle, so torque stays on"
            )
    try:
        with connect(args) as connection:
            connection.trigger(topics.TORQUE, data=False)
    except So106Error as error:
        raise So106Error(f"the arm is parked, but torque is still on: {error}") from None
    print("The arm is parked, and its torque is off.")
    return 0
