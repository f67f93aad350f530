"""How the fingertip follows single targets, beside goals written straight to the same servos.

python benchmarks/following.py [--leader FILE.parquet ...] [--hand FILE.parquet ... --ticks JSON]

The recordings are other people's, and are not in this repository: docs/streams.md names them.
Reading them needs pyarrow. A leader's is in −100..100, and a hand-guided one is in ticks.
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from support import target_streams as streams

from so106_core.arrays import Array, floats
from so106_core.clearance import Clearance, clearances
from so106_core.robot import TICK_RAD
from so106_description.figures import load_figures
from so106_lab.stack import Stack

RAISED = {"max_velocity": 5.0, "max_acceleration": 60.0, "max_jerk": 3000.0}
_HALF_RANGE_RAD = (1.92, 1.75, 1.69, 1.66, 2.79)  # An SO-101's, which −100..100 spans.
_ROOM_M = 0.04


def episodes(path: Path, middle_ticks: Array | None) -> Iterator[tuple[str, Array, Array]]:
    """Each episode's name, times, and five joint angles from the middles of their ranges."""
    from pyarrow.parquet import read_table

    table = read_table(path).to_pydict()
    index, times_s = floats(table["episode_index"]), floats(table["timestamp"])
    values = floats(table["action"])[:, :5]
    angles = (
        values / 100 * _HALF_RANGE_RAD
        if middle_ticks is None
        else (values - middle_ticks) * TICK_RAD
    )
    for episode in np.unique(index):
        own = index == episode
        kind = "Leader" if middle_ticks is None else "By hand"
        yield f"{kind}, episode {episode:.0f}", times_s[own] - times_s[own][0], angles[own]


def on_our_arm(angles: Array) -> Array:
    """Add the yaw, and raise the arm as little as keeps it clear of the table and of itself."""
    figures = load_figures()
    packed, low, high = Clearance(figures).packed, figures.lower[:6], figures.upper[:6]
    rows = np.insert(angles, 4, 0.0, axis=1)
    shifts = np.mgrid[0:1, -0.3:0.35:0.15, -0.9:0.05:0.15, -1.2:0.05:0.15, 0:1, 0:1].reshape(6, -1)
    for shift in sorted(shifts.T, key=np.linalg.norm):
        moved = (rows + shift).clip(low + 0.02, high - 0.02)
        room = (clearances(packed, row, 0.0, 0.1) for row in moved[::3])
        if all(world > _ROOM_M and own > 0.01 for world, own in room):
            return moved
    raise SystemExit("no shift of the joints keeps this recording clear")


def recordings(found: list[tuple[str, Array, Array]]) -> None:
    print("| Recording | Fastest joint [rad/s] | Plain: lag [ms], error [mm] |", end=" ")
    print("Default limits: lag, error ÷ plain | Raised limits |\n|---|---|---|---|---|")
    for name, times_s, angles in found:
        rows = on_our_arm(angles)
        asked, plain = streams.asked_path(times_s, rows), streams.plain_driver(times_s, rows)
        lag_s, error_m = plain.lag_s(asked), plain.error_m(asked)
        speed = np.abs(np.diff(rows, axis=0) / np.diff(times_s)[:, None]).max()
        cells = [f"{speed:.1f}", f"{1e3 * lag_s:.0f}, {1e3 * error_m:.1f}"]
        for limits in ({}, RAISED):
            path = streams.so106_joints(times_s, rows, **limits)
            cells.append(f"{path.lag_s(asked) / lag_s:.2f}, {path.error_m(asked) / error_m:.2f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def made_up() -> None:
    print("\n| Worst of five seeds | so106 | Plain |\n|---|---|---|")
    for sender in (streams.resting_leader, streams.noisy_policy):
        shakes = [
            max(driver(*sender(seed)).after(1.5).shake_m() for seed in range(5))
            for driver in (streams.so106_joints, streams.plain_driver)
        ]
        name = sender.__name__.replace("_", " ")
        print(f"| Shake from a {name} [mm] | {1e3 * shakes[0]:.1f} | {1e3 * shakes[1]:.1f} |")
    for row, name in enumerate(("reference", "fingertip")):
        least, most, lag = 1e3 * floats([streams.jittered_poses(s)[row] for s in range(5)]).T
        print(f"| Jittered poses at 100 mm/s: the {name}'s speed [mm/s] and lag [ms] |", end=" ")
        print(f"{least.min():.0f} to {most.max():.0f}, {lag.max():.0f} | |")
    stops = [
        streams.dead_stop_m(rate_hz, speed, silent=silent)
        for rate_hz in (10, 30)
        for speed in (0.1, 0.2, 0.3)
        for silent in (False, True)
    ]
    print(f"| Overshoot of a dead stop, 10 or 30 Hz, to 300 mm/s [mm] | {1e3 * max(stops):.1f} | |")


def jerks(found: list[tuple[str, Array, Array]]) -> None:
    print("\n| Jerk limit | Recordings: lag [ms], error [mm] | 1 rad: time [s], error [mm] |")
    print("|---|---|---|")
    for jerk in (100.0, 200.0, 400.0, 800.0, 1600.0):
        figures = []
        for _, times_s, angles in found[::2]:
            asked = streams.asked_path(times_s, rows := on_our_arm(angles))
            path = streams.so106_joints(times_s, rows, max_jerk=jerk)
            figures.append((1e3 * path.lag_s(asked), 1e3 * path.error_m(asked)))
        stack, errors = Stack(plant=streams.PLANT), []
        stack.controller.configure(0.0, max_jerk=jerk)
        for goal in (streams.START, np.add(streams.START, [1.0, 0.3, -0.3, 0.3, 0.3, 0.3])):
            stack.run(2.0)
            stack.send_joints(goal)
        while not errors or stack.view().state == "moving":
            stack.run(0.002)
            wanted = streams.asked_path(np.zeros(1), stack.view().position[None]).points[0]
            errors.append(np.linalg.norm(wanted - stack.backend.plant.tool_pose()[:3, 3]))
        means = "{:.0f}, {:.1f}".format(*np.mean(figures, axis=0)) if figures else ""
        print(f"| {jerk:.0f} | {means} | {0.002 * len(errors):.2f}, {1e3 * max(errors):.1f} |")


def jaws() -> None:
    print("\n| Jaws' speed [mm/s] | To open [s] | Squeeze at 20 N |\n|---|---|---|")
    for speed in (0.05, 0.1, 0.15):
        stack = Stack(plant=streams.PLANT)
        plant, began_s = stack.backend.plant, stack.now_s
        stack.controller.configure(0.0, max_velocity=[2.0] * 6 + [speed])
        stack.send_joints({"gripper": 0.085})
        stack.run_until(lambda plant=plant: plant.position[6] > 0.084, 3.0)
        took_s = stack.now_s - began_s
        plant.block_jaws(0.03)
        stack.send_joints({"gripper": 0.0})
        stack.run(2.5)
        print(f"| {1e3 * speed:.0f} | {took_s:.2f} | {-plant.effort[6]:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leader", type=Path, nargs="*", default=[])
    parser.add_argument("--hand", type=Path, nargs="*", default=[])
    parser.add_argument("--ticks", type=Path, help="The hand-guided arm's LeRobot calibration")
    parser.add_argument("--defaults", action="store_true", help="Try other default limits instead")
    args = parser.parse_args()
    found = [episode for path in args.leader for episode in episodes(path, None)]
    if args.hand:
        motors = list(json.loads(args.ticks.read_bytes()).values())[:5]
        middle = floats([(motor["range_min"] + motor["range_max"]) / 2 for motor in motors])
        found += [episode for path in args.hand for episode in episodes(path, middle)]
    if args.defaults:
        jerks(found)
        jaws()
    else:
        recordings(found)
        made_up()


if __name__ == "__main__":
    main()
