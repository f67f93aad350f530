"""Watch the whole stack work, on the simulator.

Starts the real node processes and drives them over ROS 2 as a policy would: it reaches poses,
traces a figure of eight from overlapping chunks, and reaches around a wall. It prints each error by
the simulator's ground truth, and saves a plot. It runs in a namespace of its own, so it cannot move
an arm that is already up.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from so106_bringup.processes import interrupt_once
from so106_core.errors import So106Error
from so106_description.figures import add_robot_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("so106_demo.png"),
        metavar="FILE",
        help="Where to save the plot: .png, .svg or .pdf (default: %(default)s)",
    )
    add_robot_argument(parser)
    parser.add_argument("--viewer", action="store_true", help="Watch it in MuJoCo's viewer")


def run(args: argparse.Namespace) -> int:
    out: Path = args.out
    if out.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise So106Error(f"{out}: the plot's name must end in .png, .svg or .pdf")
    if out.is_dir() or not os.access(out.parent, os.W_OK):
        raise So106Error(f"cannot write {out}: choose another place with --out")

    from so106_bringup.demo import run_demo

    print("Starting the simulator, the controller, IK and the planner...", flush=True)
    with interrupt_once():
        results = run_demo(args.viewer, lambda line: print(line, flush=True), args.robot)

    from so106_bringup.demo_plot import save_plot

    save_plot(results, out)
    print(f"\nSaved the plot as {out}")
    if not all(result.settled for result in (*results.reaches, results.detour.result)):
        raise So106Error("the arm did not settle at every pose")
    return 0
