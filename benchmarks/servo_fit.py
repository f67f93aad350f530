"""Fit a servo's figures in servos.yaml to pendulum logs, and print them.

python benchmarks/servo_fit.py FOLDER

Only some gains and masses are used, so that servo_model.py can judge the fit on the rest. The
firmware and the friction law are the sim's. The pendulum is integrated here, for speed.
"""

from __future__ import annotations

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from pendulum_logs import STEP_S, Log, read_logs
from scipy.optimize import minimize

from so106_core.arrays import Array, Table, floats
from so106_core.compiled import kernel
from so106_core.friction import dry_friction, pack_friction
from so106_core.robot import TICK_RAD, ServoModel
from so106_description.figures import load_figures
from so106_sim.servos import OFF, POSITION, drive, servo_table

# The search's first step in each figure.
STEPS = {
    "full_duty_torque": 0.3,
    "back_emf": 0.04,
    "viscous": 0.01,
    "friction": 0.02,
    "load_friction": 0.03,
    "stiction": 0.05,
    "stiction_speed": 0.06,
    "armature": 0.002,
    "max_speed": 0.15,
}


@kernel
def _swing(table: Table, gears: Array, rig: Array, goal: Array, powered: Array) -> Array:
    """A rotor and a pendulum, with play between them. Impacts are inelastic."""
    start, moment, inertia, armature, viscous, play = rig
    angle, speed, torque = np.full(1, start), np.zeros(1), np.zeros(1)
    rotor, swing, load, dofs, angles = start, 0.0, 0.0, np.zeros(1, np.int64), np.empty(len(goal))
    for step in range(len(goal)):
        angles[step] = angle[0]
        table[0]["drive"], table[0]["goal"] = POSITION if powered[step] else OFF, goal[step]
        drive(table, angle, speed, dofs, STEP_S, torque)
        impulse = dry_friction(gears, load, speed[0]) * STEP_S
        free_swing = swing - moment * math.sin(angle[0]) / inertia * STEP_S
        momentum = armature * speed[0] + (torque[0] - viscous * speed[0]) * STEP_S
        speed[0], swing = (momentum - min(max(momentum, -impulse), impulse)) / armature, free_swing
        gap = rotor - angle[0] + (speed[0] - swing) * STEP_S
        if abs(gap) > play / 2:
            closing = (math.copysign(play / 2, gap) - (rotor - angle[0])) / STEP_S
            momentum += inertia * (free_swing + closing)
            speed[0] = (momentum - min(max(momentum, -impulse), impulse)) / (armature + inertia)
            swing = speed[0] - closing
        load = (swing - free_swing) * inertia / STEP_S
        rotor, angle[0] = rotor + speed[0] * STEP_S, angle[0] + swing * STEP_S
    return angles


def error_rad(model: ServoModel, log: Log, lag_s: float) -> float:
    table = servo_table([log.as_run(model)])
    table["overload_duty"], table["target"] = np.inf, log.position[0] / TICK_RAD
    rig = log.position[0], log.moment_nm, log.inertia_kg_m2
    rig = floats([*rig, model.armature, model.viscous, model.backlash])
    angles = _swing(table, pack_friction([model])[0], rig, log.goal / TICK_RAD, log.powered)
    late = np.interp(log.steps - lag_s / STEP_S, np.arange(len(angles)), angles)
    return float(np.abs(late - log.position).mean())


def fit(model: ServoModel, logs: list[Log], evaluations: int) -> tuple[ServoModel, float]:
    """Minimise the mean logarithm of each log's error, so that no trajectory rules the rest."""
    start = floats([*(getattr(model, name) for name in STEPS), 0.025])
    steps = floats([*STEPS.values(), 0.002])

    def unpacked(z: Array) -> tuple[ServoModel, float]:
        *values, lag_s = np.abs(start + z * steps).tolist()
        return replace(model, **dict(zip(STEPS, values, strict=True))), lag_s

    def cost(z: Array) -> float:
        trial, lag_s = unpacked(z)
        return float(np.mean([math.log(0.001 + error_rad(trial, log, lag_s)) for log in logs]))

    simplex = np.vstack([0 * steps, np.eye(len(steps))])
    options = {"maxfev": evaluations, "adaptive": True, "initial_simplex": simplex}
    return unpacked(minimize(cost, simplex[0], method="Nelder-Mead", options=options).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--evaluations", type=int, default=400)
    args = parser.parse_args()
    logs = [log for log in read_logs(args.folder, repeats=1) if log.fitted]
    for name, nominal in load_figures().servo_models.items():
        if own := [log for log in logs if log.servo == name]:
            model, lag_s = fit(nominal, own, args.evaluations)
            print(f"{name}, on {len(own)} logs, whose rig lags by {1e3 * lag_s:.1f} ms:")
            print(
                "  " + ", ".join(f"{key}: {getattr(model, key):.4g}" for key in STEPS), flush=True
            )


if __name__ == "__main__":
    main()
