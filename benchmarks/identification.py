"""Identification of a hidden plant, over many seeded paths: coverage, interval widths, tracking.

python benchmarks/identification.py [--runs N] [--vary]
"""

from __future__ import annotations

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import repeat

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from so106_description.figures import load_figures
from so106_lab.identification.fit import fit_model
from so106_lab.identification.survey import LoopSubject, survey
from so106_lab.identification.truth import HiddenPlant

HIDDEN = HiddenPlant(stiffness=0.8, mass=1.2, payload_kg=0.1, friction=2.0, load_friction=0.6)
TEST_WEIGHT_KG = 0.1

Row = tuple[
    str, float, float
]  # A kind of figure; its error and half-width, as shares of the truth.


def varied(seed: int) -> HiddenPlant:
    """The hidden plant, with each joint's servo its own and some more delay."""
    rng = np.random.default_rng(seed)

    def about(factor: float, spread: float) -> tuple[float, ...]:
        return tuple(factor * rng.uniform(1 - spread, 1 + spread, 6))

    servos = {
        "stiffness": about(0.7, 0.15),
        "friction": about(1.5, 0.4),
        "load_friction": about(0.7, 0.15),
        "damping": about(1.0, 0.3),
    }
    delay_s = 0.001 * int(rng.integers(0, 15))
    return replace(HIDDEN, **servos, extra_delay_s=delay_s)  # type: ignore[arg-type]


def one_run(seed: int, vary: bool) -> list[tuple[list[Row], float, float]]:
    """Without and with the test weight: the figures that motion settles, and tracking errors."""
    nominal, plant = load_figures(), varied(seed) if vary else HIDDEN
    loaded = replace(plant, payload_kg=plant.payload_kg + TEST_WEIGHT_KG)
    bare = survey(LoopSubject(plant.stack(nominal)), seed)
    weighted = survey(LoopSubject(loaded.stack(nominal)), seed, TEST_WEIGHT_KG)
    before_m, truth, outcomes = plant.tracking_error_m(nominal, seed), plant.truth(), []
    for samples in (bare, bare + weighted):
        result = fit_model(nominal, samples)
        rows = [
            (key[0], abs(value / truth[key] - 1), half_width / truth[key])
            for key, (value, half_width, basis) in result.estimates.items()
            if basis != "assumed"
        ]
        outcomes.append((rows, before_m, plant.tracking_error_m(result.model.apply(nominal), seed)))
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=8)
    parser.add_argument("--vary", action="store_true", help="Draw another plant for each run")
    args = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        runs = list(pool.map(one_run, range(args.runs), repeat(args.vary)))

    for title, outcomes in zip(
        ("No test weight", "100 g test weight"), zip(*runs, strict=True), strict=True
    ):
        before, after = np.array([outcome[1:] for outcome in outcomes]).T
        whole = sum(all(error <= width for _, error, width in rows) for rows, *_ in outcomes)
        print(
            f"\n{title}, {args.runs} runs. Tracking with the integral off: "
            f"{1e3 * before.mean():.1f} to {1e3 * after.mean():.1f} mm rms; at least "
            f"{(before / after).min():.0f} × less "
            f"(target 3 ×). Runs in which every interval covered the truth: {whole}.\n"
        )
        print("| Figure | Intervals | Covering (target 90 %) | Largest error | Half-width, median | Largest |")  # fmt: skip # noqa: E501
        print("|---|---|---|---|---|---|")
        everything = [row for rows, *_ in outcomes for row in rows]
        for kind in dict.fromkeys(row[0] for row in everything):
            errors, widths = 100 * np.array([row[1:] for row in everything if row[0] == kind]).T
            shares = 100 * np.mean(errors <= widths), errors.max(), np.median(widths), widths.max()
            print(f"| {kind} | {len(errors)} | " + " | ".join(f"{s:.1f} %" for s in shares) + " |")


if __name__ == "__main__":
    main()
