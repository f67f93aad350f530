"""A policy for pick and place, run by `lerobot-rollout` on the sim's real nodes.

It gives the tracking error with whole chunks and with single steps, and then the success over
seeded layouts. Run it in LeRobot's environment, with the policy of docs/learning.md.
"""

import argparse
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from support import RunningStack

from so106_bringup.nodes import Options
from so106_bringup.startup import private_namespace
from so106_description.figures import load_figures
from so106_lab.evaluation.placing import PickPlace
from so106_lab.evaluation.world import Brief
from so106_ros.client import Sim


def lay_out(sim: Sim, seed: int) -> PickPlace:
    task = PickPlace(Brief(load_figures(), np.random.default_rng(seed), 0.0, 0.0, 0.0))
    sim.reset()
    sim.place({one.name: one.pose for one in task.obstacles})
    return task


def succeeds(sim: Sim, task: PickPlace) -> bool:
    """Whether the cube lies on the plate, with the hand away, within the task's time."""
    end_s, since_s = time.monotonic() + task.duration_s, time.monotonic()
    while (now_s := time.monotonic()) < end_s:
        task.judge(sim.objects)
        if task.shortfall() or sim.grasped:
            since_s = now_s
        elif now_s - since_s > 1.0:
            return True
        time.sleep(0.1)
    return False


@contextmanager
def rollout(policy: str, namespace: str, log: Path, *more: str):
    command = ["lerobot-rollout", "--strategy.type=so106", f"--policy.path={policy}"]
    command += ["--robot.type=so106", "--robot.use_radians=true", f"--robot.namespace={namespace}"]
    command += ["--robot.timeout_s=60", "--return_to_initial_position=false", *more]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            while "starting rollout" not in log.read_text():
                if process.poll() is not None:
                    raise SystemExit(log.read_text()[-3000:])
                time.sleep(0.1)
            yield process
            if process.poll():
                raise SystemExit(log.read_text()[-3000:])
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", help="the folder pretrained_model")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1000, help="as lerobot-eval's")
    args = parser.parse_args()
    namespace = private_namespace("rollout")
    options = Options(namespace=namespace, scene="pick_place", realtime=False)
    with TemporaryDirectory() as folder, RunningStack(options), Sim(namespace) as sim:
        log, done = Path(folder, "log"), 0
        with rollout(args.policy, namespace, log):
            for episode in range(args.episodes):
                done += succeeds(sim, lay_out(sim, args.seed + episode))
                print(f"{done} of {episode + 1} succeeded", flush=True)
        for whole in ("true", "false"):
            lay_out(sim, args.seed)
            flags = f"--strategy.whole={whole}", "--duration=8"
            with rollout(args.policy, namespace, log, *flags) as process:
                process.wait(60)
            line = log.read_text().partition("Tracking error")[2].partition("\n")[0]
            print(f"whole={whole}: tracking error{line}", flush=True)


if __name__ == "__main__":
    main()
