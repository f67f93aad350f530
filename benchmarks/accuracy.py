"""The fingertip's true error on plants that differ from the model, beside a plain driver's.

python benchmarks/accuracy.py [--plants N] [--identify N]

Each plant has BAM's m6 friction in place of the controller's law. The first two have stiffness and
mass 15 % off in opposite ways on every joint; the rest draw each joint's within 15 %.
"""

from __future__ import annotations

import argparse
import os
from concurrent.futures import ProcessPoolExecutor

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from support import Accuracy, GoalAsIs, measure_accuracy

from so106_description.figures import load_figures
from so106_lab.identification.fit import fit_model
from so106_lab.identification.survey import LoopSubject, survey
from so106_lab.identification.truth import HiddenPlant
from so106_sim.backend import SimBackend


def one_plant(index: int, identify: bool) -> dict[str, Accuracy]:
    stiffness, mass = np.random.default_rng(index).uniform(0.85, 1.15, (2, 6)).tolist()
    if index < 2:
        stiffness, mass = ([0.85] * 6, [1.15] * 6)[:: 1 - 2 * index]
    plant = HiddenPlant(stiffness=tuple(stiffness), mass=tuple(mass), m6_friction=1.0)
    nominal = load_figures()
    found = {
        "Goals written straight to the servos": measure_accuracy(GoalAsIs(nominal, plant=plant)),
        "so106, not identified": measure_accuracy(SimBackend(nominal, plant=plant)),
        "The same, twice as fast": measure_accuracy(SimBackend(nominal, plant=plant), pace=2.0),
    }
    if identify:
        model = fit_model(nominal, survey(LoopSubject(plant.stack(nominal)), index)).model
        found["After `so106 identify`"] = measure_accuracy(
            SimBackend(model.apply(nominal), plant=plant)
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, default=12)
    parser.add_argument("--identify", type=int, default=6, help="How many of them to identify")
    args = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        indices = range(args.plants)
        plants = list(pool.map(one_plant, indices, [i < args.identify for i in indices]))
    plants[0]["On a plant that equals the model"] = measure_accuracy(SimBackend(load_figures()))

    print("| Median, and worst plant | Plants | Tracking, rms [mm] | Holding [mm] |", end=" ")
    print("Motion at rest [ticks] | Force in free air [N] |\n|---|---|---|---|---|---|")
    for case in plants[0]:
        rows = np.array([plant[case] for plant in plants if case in plant]) * [1e3, 1e3, 1, 1]
        cells = [f"{np.median(column):.2f}, {column.max():.2f}" for column in rows.T]
        print(f"| {case} | {len(rows)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
