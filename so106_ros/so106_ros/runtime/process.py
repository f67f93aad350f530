"""The start and the end of a node's process."""

from __future__ import annotations

import hashlib
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from types import FrameType

import rclpy
import rclpy.node
from rclpy.signals import SignalHandlerOptions

from so106_core.errors import So106Error
from so106_core.robot import DEFAULT_ROBOT, Figures
from so106_description.identified import figures_for
from so106_description.robot_file import ROBOT_HELP
from so106_ros.runtime.node import Node


def claim(node: rclpy.node.Node, role: str) -> socket.socket:
    """Be the only process on this machine that has `role` for the node's arm, or raise So106Error.

    Two controllers would fight over one arm. The claim is a name in Linux's abstract socket space,
    which the kernel frees however the process ends. Close the socket to give it up.
    """
    arm = f"{node.context.get_domain_id()} {node.get_namespace()}"
    name = f"\0so106 {role} {hashlib.sha256(arm.encode()).hexdigest()[:16]}"
    holder = socket.socket(socket.AF_UNIX)
    if sys.platform != "linux":
        return holder
    for _ in range(30):  # The one before may still be leaving.
        try:
            holder.bind(name)
        except OSError:
            time.sleep(0.1)
        else:
            return holder
    holder.close()
    raise So106Error(
        f"this arm's {role} is already running in namespace {node.get_namespace()}: "
        "end it, or give this arm another namespace or ROS_DOMAIN_ID"
    )


def _exit_anyway(unraisable: sys.UnraisableHookArgs) -> None:
    """Python merely prints a `SystemExit` from a finaliser or a C callback, and numba has many."""
    if unraisable.exc_type is SystemExit:
        os._exit(0)
    sys.__unraisablehook__(unraisable)


def run_node(name: str, body: Callable[[Node], object]) -> None:
    """Be the process's `main`: make the node, and call `body`, which sets it up and runs a loop.

    SIGINT and SIGTERM make the loop return while ROS is still up, so `body` can clean up after it
    in a `finally`. A `So106Error` ends the process with one line and status 1.
    """
    node: Node | None = None
    signalled = False

    def on_signal(_: int, __: FrameType | None) -> None:
        nonlocal signalled
        first, signalled = not signalled, True
        if node is not None:
            node.running = False
            if first and node.statistics is None:  # Still starting, perhaps compiling.
                sys.unraisablehook = _exit_anyway
                raise SystemExit(0)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = Node(name)
        with claim(node, "back end" if name in ("sim", "hardware") else f"{name} node"):
            if not signalled:
                body(node)
    except So106Error as error:
        sys.exit(f"so106 {name}: {error}")
    finally:
        signalled = True
        if node is not None:
            node.destroy_node()
        rclpy.try_shutdown()
        for number in (signal.SIGINT, signal.SIGTERM):  # Python is about to drop its handlers.
            signal.signal(number, signal.SIG_IGN)


def declare_figures(node: Node) -> Figures:
    """Declare the parameters `robot`, `tool` and `model`, which all nodes have. Return that arm."""
    robot = node.params.text("robot", DEFAULT_ROBOT, ROBOT_HELP)
    tool = node.params.text("tool", "gripper", "The tool on the flange: gripper, none or a file")
    model = node.params.text("model", "", "A file from `so106 identify`; empty for the nominal arm")
    return figures_for(tool, model, robot)
