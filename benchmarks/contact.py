"""Touching the world, on plants with stiffness 0.7 to 1.3, up to 150 g unknown and 20 ms of delay.

python benchmarks/contact.py [blocked] [free] [mixes] [carries] [squares]

The peer for a blocked move is the same controller with the limit at its highest, 100 N.
"""

from __future__ import annotations

import argparse
import os
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from support import carrying_trials, contact_trials

from so106_sim.backend import PlantSettings


def blocked(pool: Executor) -> None:
    print("| Speed [mm/s] | Peak force [N] | To `blocked` [s] | After 0.5 s [N] |", end="")
    print(" Over 10 N then | Ends `blocked` | No limit: peak [N] | after 0.5 s [N] |")
    print("|---" * 8 + "|")
    for speed in (0.02, 0.05, 0.1, 0.2, 0.4):
        trial = partial(contact_trials.blocked_move, speed_m_s=speed)
        ours = list(pool.map(trial, range(20)))
        peer = list(pool.map(partial(trial, contact_limit_n=100.0), range(20)))
        cells = [
            f"{np.median(values):.{digits}f}, {max(values):.{digits}f}"
            for trials, column, digits in [
                *((ours, 0, 0), (ours, 1, 2), (ours, 2, 1)),
                *((peer, 0, 0), (peer, 2, 0)),
            ]
            for values in [[one[column] for one in trials]]
        ]
        cells.insert(3, f"{sum(one.state == 'blocked' for one in ours)} of {len(ours)}")
        cells.insert(3, f"{sum(one.later_n > 10.0 for one in ours)} of {len(ours)}")
        print(f"| {1e3 * speed:.0f} | {' | '.join(cells)} |", flush=True)


def free(pool: Executor) -> None:
    counts = list(pool.map(partial(contact_trials.false_contacts, seconds=60.0), range(30)))
    print(f"False contacts in 30 minutes at full speed, on 30 plants: {sum(counts)}", counts)


def mixes(pool: Executor) -> None:
    found = np.array(list(pool.map(partial(contact_trials.random_mix, commands=25), range(40))))
    force_n, speed = found.max(axis=0)
    print(f"1,000 random commands: hardest touch in position mode {force_n:.1f} N,", end=" ")
    print(f"fastest in any mode {speed:.2f} m/s")
    for what, over in (("10 N", found[:, 0] > 10.0), ("0.15 m/s", found[:, 1] > 0.15)):
        print(f"Of {len(found)} mixes, these seeds passed {what}: {np.flatnonzero(over)}")


def carries(pool: Executor) -> None:
    print("50 carries, by state and touch:", Counter(pool.map(carrying_trials.carry, range(50))))


def squares(pool: Executor) -> None:
    found = np.array(list(pool.map(carrying_trials.square, range(20)))) * [1e3, 100]
    again = np.array(list(pool.map(partial(carrying_trials.square, laps=2), range(20)))) * [
        1e3,
        100,
    ]
    nominal = np.array([carrying_trials.square(0, PlantSettings())]) * [1e3, 100]
    print("| A square: median, worst | Off its path [mm] | Error in speed [%] |\n|---|---|---|")
    cases = {"Reference": found[:, 0], "Tool": found[:, 1], "Tool, second lap": again[:, 1]}
    cases["Tool, no mismatch"] = nominal[:, 1]
    for name, rows in cases.items():
        print(f"| {name} |", *(f"{np.median(one):.1f}, {one.max():.1f} |" for one in rows.T))


def main() -> None:
    parts = {part.__name__: part for part in (blocked, free, mixes, carries, squares)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with ProcessPoolExecutor() as pool:
        for name in parser.parse_args().parts:
            parts[name](pool)


if __name__ == "__main__":
    main()
