"""Let a running arm take commands again after a stop or a fault. It moves nothing."""

import argparse

from so106_bringup.commands import add_namespace, connect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_namespace(parser)
    parser.add_argument(
        "--torque",
        action="store_true",
        help="First switch torque on, as after `so106 park`. The arm holds where it is. "
        "A tripped servo goes limp for a moment, so support the arm",
    )


def run(args: argparse.Namespace) -> int:
    from so106_core.interface.backend import BackendInfo
    from so106_ros import topics
    from so106_ros.runtime.connection import REPLY_WITHIN_S
    from so106_ros.wire.text import decode_json

    infos: list[BackendInfo] = []
    with connect(args) as connection:
        connection.node.subscribe(
            topics.SERVO_INFO, lambda data, _: infos.append(decode_json(data, BackendInfo))
        )
        if args.torque:
            connection.trigger(topics.TORQUE, data=True)
            connection.until(
                lambda: infos and infos[-1].torque_on and not infos[-1].fault, REPLY_WITHIN_S
            )
        connection.trigger(topics.RESUME)
        connection.wait(lambda: infos, connection.absence)
    if infos[-1].torque_on:
        print("The arm takes commands.")
    else:
        print("The arm is not stopped, but its torque is off: run `so106 resume --torque`.")
    return 0
