"""Run seeded experiments on the simulated stack: sweep settings, or score your own policy.

It needs no ROS. Options go on top of the sweep file, if there is one.

    so106 eval --set task=peg --sweep interface=joint_position,impedance
    so106 eval --set task=follow --sweep inference_delay_s=0,0.1,0.2 --plot delay.png
    so106 eval sweep.yaml --policy my_policy.py:act --out results.json
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

from so106_core.documents import check_writable, user_path, write_atomically
from so106_core.errors import So106Error
from so106_core.values import unknown
from so106_description.figures import add_robot_argument
from so106_description.identified import figures_for
from so106_lab.evaluation.condition import INTERFACES, SETTINGS
from so106_lab.evaluation.metric_names import METRICS, PLOTTED, SUCCESS
from so106_lab.evaluation.results import Results
from so106_lab.evaluation.runs import fill
from so106_lab.evaluation.sweep import Sweep, load_sweep
from so106_lab.evaluation.tables import USUAL_METRICS, describe
from so106_lab.evaluation.tasks import TASKS
from so106_sim.randomisation import load_randomisation

_OUTER_COMMA = re.compile(r",(?![^\[]*\])")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("file", nargs="?", help="a sweep file, YAML or JSON")
    add("--set", **repeated, metavar="NAME=VALUE", help=f"fix one of: {', '.join(SETTINGS)}")
    add(
        "--sweep",
        **repeated,
        metavar="NAME=A,B,...",
        help=f"try each value. Tasks: {', '.join(TASKS)}. Interfaces: {', '.join(INTERFACES)}",
    )
    add("--episodes", type=int, help=f"for each combination (default {Sweep.episodes})")
    add("--seed", type=int, help="of the tasks' layouts (default 0)")
    add("--policy", metavar="FILE.py:NAME", help="or MODULE:NAME (default: the task's script)")
    add("--randomisation", metavar="FILE", help="ranges to draw each episode's arm from")
    add_robot_argument(parser)
    add("--model", default="", metavar="FILE", help="from `so106 identify`; it centres the draws")
    add("--jobs", type=int, help="processes (default: one for each core)")
    add("--out", type=user_path, metavar="FILE.json", help="write every figure of every episode")
    add("--plot", type=user_path, metavar="FILE.png", help="draw the first metric over the sweep")
    add("--metric", **repeated, help=f"show these instead: {', '.join(PLOTTED)}")


def run(args: argparse.Namespace) -> int:
    sweep = _sweep(args)
    for metric in args.metric:
        if metric not in PLOTTED:
            raise unknown("metric", metric, PLOTTED)
    _check_outputs(args, sweep)
    results = Results(sweep, args.policy, figures_for("gripper", args.model, args.robot))
    try:
        fill(results, args.jobs, progress=True)
    finally:  # Ctrl+C or a failing policy loses only the episodes under way.
        if len(results):
            _report(args, results)
    return 0


def _sweep(args: argparse.Namespace) -> Sweep:
    base = Sweep() if args.file is None else load_sweep(args.file)
    axes, fixed = _assignments("--sweep", args.sweep), _assignments("--set", args.set)
    for name, values in fixed.items():
        if len(values) != 1:
            raise So106Error(f"--set {name} has several values: use --sweep, or [a,b,…] by joint")
    return Sweep(
        {**{name: one for name, one in base.axes.items() if name not in fixed}, **axes},
        {name: one for name, one in base.fixed.items() if name not in axes}
        | {name: values[0] for name, values in fixed.items()},
        base.episodes if args.episodes is None else args.episodes,
        base.seed if args.seed is None else args.seed,
        load_randomisation(args.randomisation) if args.randomisation else base.randomisation,
    )


def _assignments(option: str, texts: Sequence[str]) -> dict[str, list[Any]]:
    """Read NAME=A,B,… where a value in brackets is a list."""
    found: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        if not values:
            raise So106Error(f"{option} {text:.60}: give NAME=VALUE, such as {option} task=wipe")
        if name in found:
            raise So106Error(f"{option} names {name} twice")
        items = [item.strip() for item in _OUTER_COMMA.split(values.rstrip(","))]
        found[name] = [one.strip("[]").split(",") if one[:1] == "[" else one for one in items]
    return found


def _check_outputs(args: argparse.Namespace, sweep: Sweep) -> None:
    """Refuse now what would otherwise fail, or destroy an input, after the whole run."""
    if args.plot and not 1 <= len(sweep.axes) <= 3:
        raise So106Error(f"--plot draws one to three swept settings, not {len(sweep.axes)}")
    inputs = (args.file, args.randomisation, args.model, (args.policy or "").rpartition(":")[0])
    taken = {user_path(name).resolve() for name in inputs if name}
    for path in filter(None, (args.out, args.plot)):
        if path.resolve() in taken:
            raise So106Error(f"{path}: this run already uses that file: choose another name")
        taken.add(path.resolve())
        check_writable(path, picture=path is args.plot)


def _report(args: argparse.Namespace, results: Results) -> None:
    document = {**results.document(), "model": args.model}
    out, plot = args.out, args.plot
    if not document["complete"]:
        out, plot = out and _free_name(out), plot and _free_name(plot)
    if out:
        write_atomically(out, json.dumps(document, indent=1, allow_nan=False) + "\n")
    if plot:
        from so106_lab.evaluation.plot import draw  # Matplotlib is slow to import.

        draw(plot, document, args.metric[0] if args.metric else SUCCESS)
    print(describe(document, [name for name in args.metric if name in METRICS] or USUAL_METRICS))
    if not document["complete"]:
        saved = "".join(f"; wrote {path}" for path in (out, plot) if path)
        print(f"so106 eval: cut short after {len(results)} episodes{saved}", file=sys.stderr)


def _free_name(path: Path) -> Path:
    """Where part of a run goes, so that it never replaces an earlier run."""
    others = (path.with_stem(f"{path.stem}.partial-{number}") for number in count(1))
    return next(one for one in chain([path], others) if not one.exists())
