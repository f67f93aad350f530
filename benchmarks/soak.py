"""Chunks, replanning and mode changes for 20 minutes: no fault, and no growth in any node."""

import argparse
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
from support import RunningStack

from so106_bringup.nodes import Options
from so106_bringup.startup import private_namespace
from so106_core.errors import So106Error
from so106_core.interface.status import HALTED
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_ros import Arm, clock, topics
from so106_ros.wire.markers import Edit, encode_edits
from so106_ros.wire.status import decode_status

HOME = load_figures().poses["home"]
RATE_HZ = 30.0
MAX_GROWTH = 0.05


def wander(rng: np.random.Generator) -> np.ndarray:
    """Four seconds of joint positions, from home and back."""
    phase = np.linspace(0, np.pi, round(4 * RATE_HZ))[:, None]
    return HOME + rng.uniform(-0.25, 0.25, 6) * np.sin(phase) ** 2 * np.cos(
        phase * rng.uniform(0, 3)
    )


def stream(send, steps: np.ndarray) -> None:
    """Send overlapping chunks, ten a second, as a policy would."""
    for first in range(0, len(steps), 3):
        motion = send(steps[first : first + 30], RATE_HZ)
        time.sleep(3 / RATE_HZ)
    motion.wait()


def joint_chunks(arm: Arm, _: RunningStack, rng: np.random.Generator) -> None:
    opening = np.full((round(4 * RATE_HZ), 1), rng.uniform(0.01, 0.08))
    stream(arm.send_chunk, np.hstack([wander(rng), opening]))


def pose_chunks(arm: Arm, _: RunningStack, rng: np.random.Generator) -> None:
    stream(arm.send_pose_chunk, np.array([Kinematics().fk(q) for q in wander(rng)]))


def replanning(arm: Arm, rig: RunningStack, rng: np.random.Generator) -> None:
    """Swing past a post that never stands still."""
    swing = np.array([rng.choice([-1.0, 1.0]), 0, 0, 0, 0, 0])
    arm.move_joints(HOME + swing)
    for goal in (HOME - swing, HOME + swing):
        motion, key = arm.move_joints(goal, wait=False), ("post", 0)
        while not motion.ended:
            place = (0.3, 0.02 * np.sin(2 * clock.now()), 0.07)
            post = Obstacle("post", "cylinder", (0.02, 0.14), place)
            rig.publish(topics.OBSTACLES, encode_edits([Edit("add", key, post)]))
            time.sleep(0.05)
        motion.wait()
    rig.publish(topics.OBSTACLES, encode_edits([Edit("delete", key)]))
    rig.wait(lambda: b"post" not in rig.latest(topics.SCENE), "the post to go")
    time.sleep(0.1)


def mode_changes(arm: Arm, rig: RunningStack, rng: np.random.Generator) -> None:
    arm.configure(mode="impedance")
    joint_chunks(arm, rig, rng)
    arm.configure(mode="freedrive")
    time.sleep(0.5)
    arm.configure(mode="position", speed_scale=rng.uniform(0.7, 1.0))


def memory_mb(rig: RunningStack) -> dict[str, float]:
    return {
        name: psutil.Process(rig.pid(name)).memory_info().rss / 1e6 for name in rig.processes.rows
    }


def soak(rig: RunningStack, arm: Arm, seconds: float) -> bool:
    rng, start_s = np.random.default_rng(0), clock.now()
    statuses = rig.watch(topics.CONTROLLER_STATUS)
    done, problems, rates_hz = Counter(), Counter(), []
    first, peak = {}, {}
    for activity in cycle((joint_chunks, replanning, pose_chunks, mode_changes)):
        began_s = clock.now()
        if began_s > start_s + seconds:
            break
        try:
            arm.home()
            activity(arm, rig, rng)
            done[activity.__name__] += 1
        except So106Error as error:
            problems[f"{activity.__name__}: {error}"] += 1
            rig.processes.check()
            rig.publish(topics.OBSTACLES, encode_edits([Edit("clear", ("", 0))]))
            rig.call(topics.RESUME)
            arm.configure(mode="position")
        seen = [decode_status(statuses.popleft()) for _ in range(len(statuses) - 1)]
        halts = (status for status in seen if status.state in HALTED)
        problems.update({f"{status.state}: {status.values['fault']}" for status in halts})
        loops = rig.diagnostics("controller: loop", began_s)
        rates_hz += [report.values["rate_hz"] for report in loops if report.values]
        if clock.now() > start_s + min(60.0, seconds / 3):
            now = memory_mb(rig)
            first = first or now
            peak = {name: max(size, peak.get(name, 0.0)) for name, size in now.items()}

    print(f"{seconds / 60:.3g} minutes: " + ", ".join(f"{n} × {name}" for name, n in done.items()))
    print(f"Controller: {np.mean(rates_hz):.1f} Hz, {min(rates_hz):.0f} Hz in the worst second")
    print(f"Faults and failed moves: {problems.total()}")
    for problem, count in problems.items():
        print(f"- {count} × {problem}")
    print("\n| Node | After warm-up [MB] | Peak since [MB] | Growth (≤ 5 %) |\n|---|---|---|---|")
    for name, size in first.items():
        print(f"| {name} | {size:.1f} | {peak[name]:.1f} | {peak[name] / size - 1:.1%} |")
    return not problems and all(peak[name] <= (1 + MAX_GROWTH) * first[name] for name in first)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20.0, help="default: %(default)s")
    seconds = 60 * max(parser.parse_args().minutes, 0.1)
    options = Options(namespace=private_namespace("soak"))
    with (
        tempfile.TemporaryDirectory() as logs,
        RunningStack(options, logs=Path(logs)) as rig,
        Arm(options.namespace) as arm,
    ):
        return 0 if soak(rig, arm, seconds) else 1


if __name__ == "__main__":
    sys.exit(main())
