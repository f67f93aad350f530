"""Start the stack, on the simulator or on a real arm.

Prints the line `ready` once targets will be obeyed. Ctrl+C, or the death of any node, ends every
node, and leaves the arm holding. ROS traffic stays on this machine unless
ROS_AUTOMATIC_DISCOVERY_RANGE says otherwise.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
from contextlib import closing
from dataclasses import fields

from so106_bringup.nodes import DISCOVERY_RANGE, Options
from so106_bringup.processes import NodeEnded, NodeProcesses, interrupt_once
from so106_core.errors import So106Error


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for option in fields(Options):
        flag, meaning = "--" + option.name.replace("_", "-"), option.metadata["help"]
        if isinstance(option.default, bool):
            action = argparse.BooleanOptionalAction if option.default else "store_true"
            parser.add_argument(flag, action=action, default=option.default, help=meaning)
            continue
        positional = option.name == "backend"
        parser.add_argument(
            option.name if positional else flag,
            nargs="?" if positional else None,
            default=option.default,
            choices=option.metadata["choices"] or None,
            metavar=option.metadata["metavar"] or None,
            help=meaning + (" (default: %(default)s)" if option.default else ""),
        )


def _say(text: str) -> None:
    print(f"so106 up: {text}", file=sys.stderr, flush=True)


def _start(options: Options, processes: NodeProcesses) -> None:
    from so106_bringup.startup import obeys, wait_for_nodes
    from so106_ros.runtime.observer import Observer
    from so106_ros.runtime.process import claim

    if os.environ[DISCOVERY_RANGE] not in ("LOCALHOST", "OFF"):
        _say(f"{DISCOVERY_RANGE} is {os.environ[DISCOVERY_RANGE]}: other machines can move the arm")
    with closing(Observer(options.absolute_namespace)) as observer:
        observer.check = processes.check
        claim(observer.node, "controller node").close()
        for name in processes.rows:
            processes.start(name)
        wait_for_nodes(observer, processes.rows)
        if not obeys(observer):
            status = observer.status()
            _say(f"waiting for `so106 resume`: {status.values.get('fault') or status.state}")
            observer.wait(lambda: obeys(observer), "resume", math.inf)


def run(args: argparse.Namespace) -> int:
    options = Options(**vars(args))
    options.check()
    ready = False
    try:
        with interrupt_once(), closing(NodeProcesses(options)) as processes:
            _start(options, processes)
            print("ready", flush=True)
            ready = True
            while True:
                processes.check()
                time.sleep(0.1)
    except KeyboardInterrupt:
        return 0
    except NodeEnded as ended:
        if ended.status == 1 and not ready:  # It has said why.
            return 1
        raise So106Error(f"{ended}, so the others were ended too") from None
