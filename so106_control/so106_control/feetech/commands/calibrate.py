"""Measure each joint's range, zero and direction, moving the limp arm by hand."""

from __future__ import annotations

import contextlib
import os
import select
import sys
import termios
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration import usual_ids
from so106_control.feetech.calibration_file import (
    calibration_path,
    is_lerobot_file,
    load_ids,
    save_calibration,
)
from so106_control.feetech.commands.options import add_arm, add_port, same_arm
from so106_control.feetech.port import SerialPort, choose_port
from so106_control.feetech.wizard import Wizard
from so106_core.documents import check_writable
from so106_core.errors import So106Error
from so106_core.robot import Figures
from so106_description.figures import load_figures

_POLL_S = 0.02


class Terminal:
    """The person at the keyboard. Live readings are redrawn in place, above the cursor."""

    def tell(self, text: str) -> None:
        print(text, flush=True)

    def ask(self, prompt: str, live: Callable[[], str]) -> str:
        keys, shown, typed = sys.stdin.fileno(), "", b""
        if os.isatty(keys):  # An early Enter would drop the arm, or take a zero, unasked.
            termios.tcflush(keys, termios.TCIFLUSH)
        self.tell(prompt)
        while not typed.endswith(b"\n"):
            text = live()
            if select.select([keys], [], [], _POLL_S)[0]:
                while not typed.endswith(b"\n") and select.select([keys], [], [], 0)[0]:
                    if not (key := os.read(keys, 1)):
                        raise So106Error("the input ended before the last step: nothing was saved")
                    typed += key
            elif text != shown and sys.stdout.isatty():
                rows = text.replace("\n", "\x1b[K\n") + "\x1b[K"
                # Save the cursor and come back to it, so that what is being typed stays put.
                up = shown.count("\n") + 1
                print(f"\x1b7\x1b[{up}F{rows}\x1b8" if shown else f"{rows}\n", end="", flush=True)
                shown = text
        return typed.decode(errors="replace")


def add_arguments(parser: ArgumentParser) -> None:
    add_port(parser)
    add_arm(parser)
    parser.add_argument(
        "--calibration", metavar="F", help="take the servo ids from this file, LeRobot's or ours"
    )
    parser.add_argument(
        "--out", metavar="F", help="where to save (default: ~/.config/so106/calibration.json)"
    )


def run(args: Namespace) -> int:
    figures, out = load_figures(args.tool, args.robot), calibration_path(args.out)
    _check_can_save(out)
    ids = _ids(figures, args.calibration, out)
    with contextlib.closing(SerialPort(choose_port(args.port))) as port:
        port.open()
        calibration = Wizard(Bus(port), figures, ids, Terminal()).run()
    kept = save_calibration(out, calibration)
    print(f"Saved {out}." + (f" The old file is now {kept}." if kept else ""))
    print(f"The arm is limp: rest it. Next: so106 check{same_arm(figures, args.out)}")
    return 0


def _check_can_save(out: Path) -> None:
    """Find out now, and not after ten minutes of a person's work."""
    check_writable(out)
    if is_lerobot_file(out):
        raise So106Error(f"{out} is LeRobot's file, which LeRobot needs: choose another --out")


def _ids(figures: Figures, given: str | None, out: Path) -> dict[str, int]:
    if given:
        return load_ids(given, figures)
    with contextlib.suppress(So106Error):  # It is absent, or is the reason for calibrating.
        return load_ids(out, figures)
    return usual_ids(figures)
