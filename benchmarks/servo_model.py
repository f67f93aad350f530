"""Replay logs of real servos through the sim's servo, beside the model of release 0.1.0.

python benchmarks/servo_model.py FOLDER [--held-out] [--repeats N] [--plot FILE]

Only the goals are replayed: the simulated pendulum never sees the logged positions after the first.
A rig's own lag, and the angle at which its pendulum hangs, are found for each model separately.
"""

from __future__ import annotations

import argparse
import sys
import xml.etree.ElementTree as ET
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import mujoco
import numpy as np
from pendulum_logs import STEP_S, Log, read_logs

from so106_core.arrays import Array
from so106_core.errors import So106Error
from so106_core.robot import GRAVITY_M_S2, TICK_RAD, ServoModel
from so106_description.figures import load_figures
from so106_description.markup import add
from so106_sim.gears import Gears
from so106_sim.model import add_servo, set_physics
from so106_sim.servos import OFF, POSITION, drive, servo_table

LAGS_S = np.arange(0.0, 0.0605, 0.001)
ZEROS_RAD = (-0.1, -0.05, 0.0, 0.05, 0.1)
_MODELS = load_figures().servo_models
_PLAIN = {"volts": 12.1, "load_friction": 0.0, "stiction": 0.0, "armature": 0.04, "max_speed": 5.22}
_PLAIN |= {"start_force": 0, "dead_zone": 0}
RELEASED = {
    name: replace(_MODELS[name], **_PLAIN, full_duty_torque=t, back_emf=e, viscous=v, friction=f)
    for name, (t, e, v, f) in {
        "sts3250": (8.72, 0.72, 0.63, 0.200),
        "sts3215": (5.47, 0.45, 0.78, 0.162),
    }.items()
}
RELEASED["sts3215_7v4"] = RELEASED["sts3215"]  # It knew one STS3215, which is scaled by the volts.


def replay(log: Log, model: ServoModel, hangs_at_rad: float) -> Array:
    """The pendulum's angle at each step, in MuJoCo with the plant's own gears and firmware."""
    servo, root = log.as_run(model), ET.Element("mujoco")
    add(root, "compiler", angle="radian")
    add(root, "option", integrator="implicitfast", gravity=(0, 0, -GRAVITY_M_S2))
    set_physics(root, STEP_S)
    body = add(add(root, "worldbody"), "body")
    add(body, "joint", name="pivot", axis=(0, 1, 0), ref=hangs_at_rad)
    inertia = max(log.inertia_kg_m2, 1e-6)
    radius = 0.99 * inertia * GRAVITY_M_S2 / max(log.moment_nm, 1e-6)  # A body of the same swing.
    mass = max(log.moment_nm, 1e-6) / GRAVITY_M_S2 / radius
    add(body, "inertial", pos=(0, 0, -radius), mass=mass, diaginertia=[0.01 * inertia] * 3)
    shaft = add_servo(root, "pivot", servo.model, STEP_S)
    physics = mujoco.MjModel.from_xml_string(ET.tostring(root, encoding="unicode"))
    data = mujoco.MjData(physics)
    gears, motor = Gears(physics, data, [shaft]), physics.joint(shaft.joint).dofadr.astype(np.int64)

    table, angles = servo_table([servo]), np.empty(len(log.goal))
    table["overload_duty"], table["target"] = np.inf, log.position[0] / TICK_RAD
    qpos, qvel, ctrl, mode, goal = data.qpos, data.qvel, data.ctrl, table["drive"], table["goal"]
    qpos[:] = log.position[0]
    orders = zip(np.where(log.powered, POSITION, OFF), np.rint(log.goal / TICK_RAD), strict=True)
    for step, order in enumerate(orders):
        angles[step], (mode[0], goal[0]) = qpos[0], order
        drive(table, qpos, qvel, motor, STEP_S, ctrl)
        mujoco.mj_step(physics, data)
        gears.update()
    return angles


def errors_rad(log: Log, model: ServoModel, hangs_at_rad: float) -> Array:
    """The mean absolute error, were the rig's lag each of LAGS_S."""
    steps = np.maximum(log.steps - np.rint(LAGS_S / STEP_S).astype(int)[:, None], 0)
    return np.abs(replay(log, model, hangs_at_rad)[steps] - log.position).mean(axis=1)


def judge(
    logs: list[Log], model: ServoModel, pool: ProcessPoolExecutor
) -> tuple[Array, float, float]:
    """Each log's error [rad], at the lag [s] and the zero [rad] that suit this model best."""

    def table(some: list[Log], zero_rad: float) -> Array:
        return np.array(list(pool.map(errors_rad, some, repeat(model), repeat(zero_rad))))

    few = [logs[i] for i in np.random.default_rng(0).permutation(len(logs))[:8]]
    costs = [np.log(table(few, zero_rad)).mean(axis=0).min() for zero_rad in ZEROS_RAD]
    rigs = [
        (errors, lag_s, zero_rad)
        for zero_rad in {0.0, ZEROS_RAD[int(np.argmin(costs))]}
        for errors, lag_s in zip(table(logs, zero_rad).T, LAGS_S.tolist(), strict=True)
    ]
    return min(rigs, key=lambda rig: np.log(rig[0]).mean())


def plot(path: Path, logs: list[Log], rigs: list[tuple[ServoModel, float, float]]) -> None:
    """Draw the first log of each trajectory: its position, and each model's error."""
    from matplotlib.figure import Figure

    shown = {log.trajectory: log for log in reversed(logs)}
    figure = Figure((3.0 * len(shown), 4.6), layout="constrained")
    columns = figure.subplots(2, len(shown), sharex=True, squeeze=False).T
    for (top, bottom), (name, log) in zip(columns, sorted(shown.items()), strict=True):
        times_s = log.steps * STEP_S
        top.plot(times_s, log.position, "k")
        top.set_title(f"{name}, P = {log.p}", fontsize="medium")
        for (model, lag_s, zero_rad), label in zip(rigs, ("0.1.0", "now"), strict=True):
            late = replay(log, model, zero_rad)[np.maximum(log.steps - round(lag_s / STEP_S), 0)]
            bottom.plot(times_s, 1e3 * (late - log.position), label=label)
        bottom.set_xlabel("time [s]")
    columns[0][0].set_ylabel(f"real {logs[0].servo} [rad]")
    columns[0][1].set_ylabel("sim less real [mrad]")
    columns[0][1].legend()
    figure.savefig(path)


def compare(logs: list[Log], pool: ProcessPoolExecutor, picture: Path | None) -> None:
    """Print one servo's table: the median, over the logs, of each one's mean absolute error."""
    servo = logs[0].servo
    before, *old_rig = judge(logs, RELEASED[servo], pool)
    after, *rig = judge(logs, _MODELS[servo], pool)
    names = sorted({log.trajectory for log in logs})
    groups = {name: [log.trajectory == name for log in logs] for name in names}
    groups |= {"all": [True] * len(logs), "all held out": [log.held_out for log in logs]}
    print(f"| {servo} | Logs | Median error in 0.1.0 [mrad] | Now [mrad] | Ratio (target ≤ 0.5) |")
    print("|---|---|---|---|---|")
    for name, among in groups.items():
        if any(among):
            old, new = 1e3 * np.median(before[among]), 1e3 * np.median(after[among])
            print(f"| {name} | {sum(among)} | {old:.1f} | {new:.1f} | {new / old:.2f} |")
    for name, (lag_s, zero_rad) in (("0.1.0", old_rig), ("Now", rig)):
        print(f"\n{name}: the rig lags by {1e3 * lag_s:.0f} ms, and hangs at {zero_rad:g} rad.")
    if picture:
        rigs = [(RELEASED[servo], *old_rig), (_MODELS[servo], *rig)]
        plot(picture.with_stem(f"{picture.stem}_{servo}"), logs, rigs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Searched for *.json, subfolders too")
    parser.add_argument("--held-out", action="store_true", help="Only gains and masses not fitted")
    parser.add_argument("--repeats", type=int, default=1, help="Most logs of one experiment")
    parser.add_argument("--plot", type=Path, help="Draw some logs, in FILE_SERVO.png")
    args = parser.parse_args()
    logs = [
        log for log in read_logs(args.folder, args.repeats) if log.held_out or not args.held_out
    ]
    with ProcessPoolExecutor() as pool:
        for servo in sorted({log.servo for log in logs}):
            compare([log for log in logs if log.servo == servo], pool, args.plot)


if __name__ == "__main__":
    try:
        main()
    except So106Error as error:
        sys.exit(str(error))
