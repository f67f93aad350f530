"""Move a running arm with a leader arm, until Ctrl+C.

The leader has seven servos and is followed joint for joint, or is a stock SO-101's. The arm first
glides to the leader's pose, so keep its way clear. If the leader is unplugged, the arm holds.
"""

from __future__ import annotations

import argparse
import signal
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from so106_control.feetech.commands.options import add_port
from so106_control.feetech.port import SerialPort, choose_port
from so106_core.errors import So106Error
from so106_teleop.leader import Leader
from so106_teleop.leader_arm import LeaderArm, load_leader

if TYPE_CHECKING:
    from so106_ros.runtime.connection import Connection

_CONNECT_S = 10.0
_PARTING_S = 0.2  # For the brake and the release to arrive.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_port(parser)
    parser.add_argument(
        "--calibration",
        metavar="FILE",
        help="the leader's, from LeRobot or `so106 calibrate` (default: what its servos store)",
    )
    parser.add_argument(
        "--namespace", default="", metavar="NAME", help="the arm's, if `so106 up` was given one"
    )
    parser.add_argument("--robot", help="not needed: a running arm says which it is")


def _lead(connection: Connection, device: LeaderArm) -> None:
    from std_msgs.msg import Bool

    from so106_core.interface.commands import Chunk
    from so106_ros import clock, topics
    from so106_ros.runtime.watch import ControllerWatch
    from so106_ros.wire.chunks import encode_chunk
    from so106_ros.wire.joints import encode_joints

    core, controller, news = Leader(), ControllerWatch(connection.node), ""
    outputs = topics.ROUTE_TELEOP, topics.TELEOP_GRAB, topics.TELEOP_JOINTS
    route, grab, asked = map(connection.advertise, outputs)

    def ready() -> object:
        heard = route.get_subscription_count() and grab.get_subscription_count()
        return heard and controller.view(clock.now())

    def send(chunk: Chunk | None, now_s: float) -> None:
        if chunk:
            route.publish(encode_chunk(chunk))
        for joints in core.asked:
            asked.publish(encode_joints(now_s, tuple(joints), list(joints.values())))
        core.asked.clear()
        if (grabbed := core.heartbeat(now_s)) is not None:
            grab.publish(Bool(data=grabbed))

    connection.wait(ready, connection.absence, _CONNECT_S)
    connection.meet_listeners(lambda: controller.status)
    try:
        while True:
            due_s, reading = clock.now() + core.period_s, device.read()
            connection.poll()
            now_s, status = clock.now(), controller.status
            grasping = status is not None and status.values.get("gripper") == "grasped"
            send(core.update(now_s, controller.view(now_s), reading, grasping), now_s)
            if core.news != news:
                print(news := core.news, flush=True)
            time.sleep(max(due_s - clock.now(), 0.0))
    except So106Error as error:
        raise So106Error(f"{error}. The arm holds where it is") from None
    finally:
        send(core.let_go(now_s := clock.now()), now_s)
        time.sleep(_PARTING_S)


def run(args: argparse.Namespace) -> int:
    joints = load_leader(args.calibration) if args.calibration else None
    with closing(SerialPort(choose_port(args.port))) as port:
        device = LeaderArm(port, joints)
        kind = "an SO-101's" if device.stock else "an SO-106's"
        print(f"The leader on {port.name} is {kind}, with {len(device.joints)} servos.", flush=True)

        from so106_ros.runtime.connection import Connection
        from so106_ros.runtime.process import claim

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with (
            suppress(KeyboardInterrupt),
            closing(Connection(args.namespace)) as connection,
            claim(connection.node, "leader"),
        ):
            _lead(connection, device)
    return 0
