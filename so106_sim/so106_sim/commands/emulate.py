"""Emulate the arm's servo bus on a pseudo-terminal, moved by the simulated arm.

The first line printed is the serial port. Give it to `so106 up hardware --port`, or to any other
Feetech client. Faults can be given with --fault, or typed while it runs, one a line. With --leader
it is a leader arm that a hand moves, for `so106 leader` or LeRobot.
"""

import argparse
import contextlib
import json
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from so106_core.documents import naming, read_document, user_path, write_atomically
from so106_core.errors import So106Error
from so106_core.robot import Figures
from so106_description.figures import add_robot_argument, load_figures
from so106_description.scene_file import load_scene
from so106_sim.emulator import console, leader, mounting
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.server import PtyServer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = f"faults and other orders:\n{console.HELP}\nTyped only: unplug, plug, help."
    add = parser.add_argument
    add_robot_argument(parser)
    add("--tool", default="gripper", help="gripper, none (no gripper servo) or a tool file")
    add("--scene", default="", metavar="F", help="obstacles, and the pose that the arm starts in")
    models = ", ".join(load_figures().servo_models)
    add("--servos", metavar="MODEL,...", help=f"one for all joints, or one for each: {models}")
    add("--volts", type=float, metavar="V", help="the supply (default: what the servos are for)")
    how = parser.add_mutually_exclusive_group().add_argument
    how("--calibration", type=Path, metavar="F", help="be the arm that this LeRobot file is for")
    how("--lopsided", type=int, metavar="SEED", help="fit the horns off centre, one reversed")
    how("--lone", metavar="JOINT", help="connect only this joint's servo, with a new one's id 1")
    add("--leader", action="store_true", help="be a leader: 7.4 V servos, moved by `wave`")
    add("--write-calibration", type=user_path, metavar="F", help="save the matching LeRobot file")
    add("--link", type=Path, metavar="PATH", help="name the port so, even after a replug")
    add("--usb-delay", type=float, default=0.001, metavar="S", help="out and back (0.001 s)")
    add("--fault", action="append", default=[], metavar="ORDER", help="see below; may be repeated")
    add("--seed", type=int, default=0, help="for the random faults")


def run(args: argparse.Namespace) -> int:
    figures = _with_servos(
        load_figures(args.tool, args.robot), args.servos or (leader.SERVOS if args.leader else None)
    )
    emulator = Emulator(
        figures,
        _mountings(figures, args),
        scene=load_scene(args.scene),
        usb_delay_s=args.usb_delay,
        seed=args.seed,
        volts=args.volts,
    )
    for order in ["wave"] * args.leader + args.fault:
        console.obey(emulator, order)
    if args.write_calibration:
        _save(args.write_calibration, mounting.to_lerobot(emulator.mountings))

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # In the background, reading must not stop us.
    with contextlib.suppress(KeyboardInterrupt), PtyServer(emulator, args.link) as server:
        print(server.port, flush=True)
        with contextlib.suppress(OSError, UnicodeError):
            _converse(server, sys.stdin or ())
        threading.Event().wait()
    return 0


def _with_servos(figures: Figures, given: str | None) -> Figures:
    if given is None:
        return figures
    names, known, count = (
        given.lower().replace(",", " ").split(),
        figures.servo_models,
        len(figures.names),
    )
    if len(names) not in (1, count) or not set(names) <= set(known):
        raise So106Error(
            f"--servos is {given[:80]!r}: give one or {count} of {', '.join(known)}, with commas"
        )
    return figures.with_servo_models([known[name] for name in names] * (count // len(names)))


def _mountings(figures: Figures, args: argparse.Namespace) -> dict[str, mounting.Mounting]:
    if args.lone is not None:
        return {args.lone: mounting.Mounting(id=1)}
    if args.lopsided is not None:
        return mounting.lopsided(figures, args.lopsided)
    if args.calibration is None:
        return mounting.centred(figures)
    document = read_document(args.calibration)
    with naming(args.calibration):
        return mounting.from_lerobot(figures, document)


def _save(path: Path, calibration: dict[str, dict[str, int]]) -> None:
    """LeRobot's format has no place for a version. Another arm's file is never written over."""
    if path.exists() and path.stat().st_size and read_document(path) != calibration:
        raise So106Error(f"{path} exists and may be a real arm's: choose another name")
    write_atomically(path, json.dumps(calibration, indent=4) + "\n")


def _converse(server: PtyServer, lines: Iterable[str]) -> None:
    """Answer each line with `ok`, a result, or `error: ...`."""
    cable: dict[str, Callable[[], None]] = {"unplug": server.unplug, "plug": server.plug}
    for line in filter(None, map(str.strip, lines)):
        try:
            if line in cable:
                cable[line]()
                answer = server.port if line == "plug" else "ok"
            elif line == "help":
                answer = console.HELP
            else:
                with server.paused() as emulator:
                    answer = console.obey(emulator, line)
        except So106Error as error:
            answer = f"error: {error}"
        print(answer, flush=True)
