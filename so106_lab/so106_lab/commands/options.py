"""What the lab's commands share."""

from __future__ import annotations

import argparse
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from so106_core.errors import Refusal
from so106_core.values import read_number


def add_namespace(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--namespace", default="", metavar="NAME", help="The arm's, if `so106 up` was given one"
    )
    parser.add_argument("--robot", help="Not needed: a running arm says which it is")


def add_cameras(parser: argparse.ArgumentParser) -> None:
    """`cameras` is then a list of names, or None for all."""
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--camera",
        action="append",
        dest="cameras",
        metavar="NAME",
        help="Take only camera/NAME, and insist on it. May be repeated (default: every camera)",
    )
    add("--no-cameras", action="store_const", const=[], dest="cameras", help="Take no pictures")


def number_between(low: float, high: float, unit: str) -> Callable[[str], float]:
    """An argument's type."""

    def parse(text: str) -> float:
        try:
            return read_number("it", text, low, high, unit)
        except Refusal as refusal:
            raise argparse.ArgumentTypeError(refusal) from None

    return parse


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collect the signals that ask the process to end, so that it can end tidily."""
    requests: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    numbers += [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
    before = {n: signal.signal(n, lambda number, _: requests.append(number)) for n in numbers}
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
