"""List, show or set the live parameters of a running arm's nodes.

  so106 set                             every live parameter, with its value
  so106 set speed_scale                 one value
  so106 set speed_scale 0.2             or: controller speed_scale 0.2
  so106 set ik.detour false
  so106 set ki 30 50 50 20 10 10        or: [30,50,50,20,10,10]

A value lasts until its node ends.
"""

import argparse
from contextlib import suppress
from typing import Any

from so106_bringup.commands import add_namespace, connect
from so106_bringup.nodes import NODES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", default="", help="NAME, NODE.NAME or NODE NAME")
    parser.add_argument("value", nargs="*", help="A word, true, false, or one or more numbers")
    add_namespace(parser)


def parse_value(text: str) -> Any:
    """Read what was typed. The node judges whether it is of the right kind."""
    with suppress(ValueError):
        numbers = [float(word) for word in text.strip("[]").replace(",", " ").split()]
        if numbers:
            return numbers if len(numbers) > 1 else numbers[0]
    return {"true": True, "false": False}.get(text.lower(), text)


def _show(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_show, value))
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def run(args: argparse.Namespace) -> int:
    from so106_ros.client.parameters import RemoteParameters

    name, words = args.name, args.value
    node = name if name in (row.name for row in NODES) else ""
    if node:
        name, words = f"{node}.{words[0]}" if words else "", words[1:]
    with connect(args) as connection:
        parameters = RemoteParameters(connection)
        if not name:
            rows = [row for row in parameters.live() if node in ("", row.node)]
            for row in rows:
                print(f"{row} = {_show(parameters.get(row))}\n    {row.meaning}")
            if not rows:
                print(f"The {node or 'controller'} node has no live parameter, or is not running.")
            return 0
        if words:
            parameters.set({name: parse_value(" ".join(words))})
        row = parameters.find(name)
        print(f"{row} = {_show(parameters.get(row))}")
    return 0
