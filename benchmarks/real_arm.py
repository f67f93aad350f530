"""Replay a real SO-101 leader's goals on the simulated SO-101, beside the real follower.

    python benchmarks/real_arm.py data/chunk-000/file-000.parquet

The file is a LeRobot dataset's, at 30 Hz and in −100..100, such as SamueleSandrini/record-test on
GitHub. Reading it needs pyarrow. Nothing is fitted to it. It does not say what the supply or the
servos were, so each build is tried. Errors are over the five arm joints.

Nor does it give the zeros. With each at mid-range, as LeRobot has them, the resting arm lies up to
28 mm inside the table and itself. So the simulated arm makes no contacts here.
"""

import argparse
from collections.abc import Callable
from functools import partial

import mujoco
import numpy as np
from pyarrow import parquet

from so106_core.arrays import Array, floats
from so106_core.robot import TICK_RAD, Figures
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_lab.stack import STEP_S, Loop
from so106_sim.backend import SimBackend
from so106_sim.plant import Plant
from so106_sim.servos import POSITION, Servos
from so106_sim.settings import PlantSettings

RATE_HZ = 30
SKIPPED = 30  # Frames of each episode, in which the follower first joins the leader.
WRITE_STEPS = 6  # From LeRobot's reading until its goal acts: the bus, and the servo's own delay.
BUILDS = {
    "7.4 V servos on 5 V": ("sts3215_7v4", 5.0),
    "7.4 V servos on 7.4 V": ("sts3215_7v4", 7.4),
    "12 V servos": ("sts3215", 12.0),
}
ARM = load_figures(robot="so101")


def read_episodes(path: str) -> list[tuple[Array, Array]]:
    """Return each episode's goals and readings [rad].

    The follower's calibration is not in the file, but each range follows from the size of one tick.
    """
    table = parquet.read_table(path).to_pydict()
    goals, readings = (floats(table[key])[:, :5] for key in ("action", "observation.state"))
    ticks = floats([round(200 / np.diff(np.unique(column)).min()) for column in readings.T])
    scale, middle = ticks * TICK_RAD / 200, (ARM.lower + ARM.upper)[:5] / 2
    rows = (np.equal(table["episode_index"], i) for i in sorted(set(table["episode_index"])))
    return [(goals[row] * scale + middle, readings[row] * scale + middle) for row in rows]


def frame_steps(frame: int) -> int:
    return round((frame + 1) / RATE_HZ / STEP_S) - round(frame / RATE_HZ / STEP_S)


def without_contacts(plant: Plant, start: Array) -> None:
    plant.model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    plant.reset(start)


def as_lerobot(figures: Figures, goals: Array, start: Array) -> Array:
    """Write each goal straight to the servos, set up as LeRobot sets them."""
    plant = Plant(figures, Scene(), PlantSettings(), STEP_S)
    without_contacts(plant, start)
    servos, model, readings = Servos(plant), figures.servos[0].model, []
    table = servos.table
    table["p"], table["d"], table["max_acceleration"] = 16, 32, 254 * 100
    table["start_duty"], table["dead_zone"] = model.start_force / 1000, model.dead_zone
    table["goal"] = table["target"] = table["ticks"]
    table["drive"] = POSITION
    for frame, goal in enumerate(goals):
        readings.append(table["ticks"][:5] * TICK_RAD)
        for step in range(frame_steps(frame)):
            if step == WRITE_STEPS:
                table["goal"][:5] = np.floor(goal / TICK_RAD)
            servos.step()
    return floats(readings)


def by_controller(figures: Figures, goals: Array, start: Array, guarded: bool) -> Array:
    """Stream each goal to the controller, at its default limits."""
    backend, readings = SimBackend(figures, Scene(start=tuple(start))), []
    without_contacts(backend.plant, start)
    stack = Loop(figures, backend, guarded=guarded)
    for frame, goal in enumerate(goals):
        readings.append(backend.plant.position[:5])
        stack.send_joints(goal.clip(figures.lower[:5], figures.upper[:5]))
        stack.run(frame_steps(frame) * STEP_S)
    if stack.view().halted:
        raise SystemExit(f"the controller halted: {stack.view().fault}")
    return floats(readings)


def gap(first: list[Array], second: list[Array]) -> str:
    """The rms error of the joints, and of the tool point."""
    one, other = (np.vstack([rows[SKIPPED:] for rows in each]) for each in (first, second))
    fk = Kinematics(figures=ARM).fk
    tool = floats([(fk(a) - fk(b))[:3, 3] for a, b in zip(one, other, strict=True)])
    joints_deg = np.degrees(np.sqrt(np.mean((one - other) ** 2)))
    return f"{joints_deg:5.2f}° {1e3 * np.sqrt(np.mean(np.sum(tool**2, axis=1))):5.1f} mm"


def lag_ms(goals: list[Array], readings: list[Array]) -> int:
    """The delay of the goals that fits the readings best, once each joint's offset is removed."""

    def misfit(delay_ms: int) -> float:
        total = 0.0
        for wanted, found in zip(goals, readings, strict=True):
            frames = np.arange(len(wanted))
            late = [np.interp(frames - delay_ms * RATE_HZ / 1e3, frames, q) for q in wanted.T]
            total += float((floats(late).T - found)[SKIPPED:].var(axis=0).sum())
        return total

    return min(range(0, 400, 2), key=misfit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    goals, real = map(list, zip(*read_episodes(parser.parse_args().file), strict=True))
    print(f"{'':48}{'from the leader':>16}{'lag':>8}  from the real follower")
    print(f"{'The real follower':48}{gap(goals, real):>16}{lag_ms(goals, real):5} ms")
    ways: dict[str, Callable[[Figures, Array, Array], Array]] = {
        "Written straight": as_lerobot,
        "Controller, no guards": partial(by_controller, guarded=False),
        "Controller, guarded": partial(by_controller, guarded=True),
    }
    for way, run in ways.items():
        for build, (name, volts) in BUILDS.items():
            figures = ARM.with_servo_models([ARM.servo_models[name].at_volts(volts)] * 6)
            starts = (rows[0].clip(ARM.lower[:5], ARM.upper[:5]) for rows in real)
            found = [run(figures, *pair) for pair in zip(goals, starts, strict=True)]
            like = gap(found, real) if run is as_lerobot else ""
            label = f"{way}, {build}"
            print(
                f"{label:48}{gap(goals, found):>16}{lag_ms(goals, found):5} ms  {like}", flush=True
            )


if __name__ == "__main__":
    main()
