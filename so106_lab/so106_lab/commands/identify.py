"""Move a running arm for about 90 s, and measure its gravity, friction, damping and delay.

The arm sweeps up to 1 rad to either side, at up to 1.2 rad/s, and ends where it began. It keeps
clear only of the table and of the obstacles in its scene. Ctrl+C brakes it.
"""

from __future__ import annotations

import argparse
import sys
import termios
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from so106_core.documents import check_writable, user_path
from so106_core.errors import So106Error
from so106_lab.commands.options import add_namespace, number_between, stop_requests

if TYPE_CHECKING:
    from so106_core.robot import Figures
    from so106_description.identified import ArmModel
    from so106_lab.identification.fit import Sample


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", default="model.yaml", metavar="FILE", help="The model to write (model.yaml)"
    )
    parser.add_argument(
        "--test-weight",
        type=number_between(0.02, 0.3, "kg"),
        metavar="KG",
        help="Move a second time, with this weight at the fingertips, to measure true stiffness",
    )
    parser.add_argument("--seed", type=int, default=0, help="Another number gives another path")
    parser.add_argument("--overwrite", action="store_true", help="Replace the file if it exists")
    add_namespace(parser)


def _measure(args: argparse.Namespace, weight_kg: float) -> tuple[Figures, list[Sample]]:
    from tqdm import tqdm

    from so106_lab.identification.live import TOPICS, LiveSubject
    from so106_lab.identification.survey import figures_of, survey
    from so106_ros import Arm
    from so106_ros.runtime.observer import Observer

    with (
        Arm(args.namespace, robot=args.robot) as arm,
        closing(Observer(args.namespace, TOPICS)) as observer,
        stop_requests() as requests,
    ):
        subject = LiveSubject(arm, observer, lambda: requests)
        progress = partial(tqdm, desc="Moving", unit="leg")
        return figures_of(subject), survey(subject, abs(args.seed), weight_kg, progress)


def _await_weight(weight_kg: float) -> None:
    if sys.stdin.isatty():  # An early Enter would start the arm while hands are on it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(f"Fix {1e3 * weight_kg:g} g firmly, centred on the fingertips.")
    print("Then stand clear and press Enter: the arm moves again.", flush=True)
    if not sys.stdin.readline():
        raise So106Error("nobody confirmed that the test weight is on")


def run(args: argparse.Namespace) -> int:
    from so106_description.identified import save_model
    from so106_lab.identification.findings import check_fit, check_weight, describe, fit_record
    from so106_lab.identification.fit import fit_model

    check_writable(out := user_path(args.out))
    if out.is_file() and out.stat().st_size and not args.overwrite:
        raise So106Error(f"{out} exists: choose another --out, or pass --overwrite")

    def fit_and_save(figures: Figures, samples: list[Sample]) -> ArmModel:
        result = fit_model(figures, samples)
        print(describe(result))
        check_fit(result)
        save_model(out, result.model, fit_record(result))
        print(f"\nWrote {out}. Start the arm with `--model {out}` to use it.")
        return result.model

    figures, samples = _measure(args, 0.0)
    bare = fit_and_save(figures, samples)  # So that a second run which fails loses nothing.
    if args.test_weight:
        _await_weight(args.test_weight)
        try:
            loaded = _measure(args, args.test_weight)[1]
            alone = fit_model(figures, [s._replace(weight_kg=0.0) for s in loaded])
            check_weight(bare, alone.model, args.test_weight)
            fit_and_save(figures, samples + loaded)
        finally:
            print("Take the test weight off: the model is of the arm without it.")
    return 0
