"""A policy across a bad network link, beside the same policy on the arm's own computer.

    sudo .venv/bin/python benchmarks/network.py

The sim and the policy run in two new network namespaces, which have no route to anywhere else.
Between them, wirefilter delays each packet by 30 ± 10 ms and loses 2 %, each way. It needs root,
and Debian's iproute2, iputils-ping, vde-switch and vde-wirefilter.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from support import RunningStack

from so106_bringup.nodes import Options
from so106_bringup.processes import end, interrupt_once, spawn
from so106_core.arrays import Array, floats
from so106_core.errors import So106Error
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_ros import Arm, clock, topics
from so106_ros.wire.status import decode_status
from so106_ros.wire.tickets import split_sent

ARM_ADDRESS, POLICY_ADDRESS = "10.106.0.1", "10.106.0.2"
TOOLS = ("ip", "ping", "vde_switch", "wirefilter")
RATE_HZ, STEPS, INFERENCE_S = 30, 30, (0.1, 0.3)
HOME = load_figures().poses["home"]
SWING_RAD = floats([0.6, -0.2, -0.25, 0.3, 0.4, 0.5])
PERIOD_S, RUN_IN_S = 3.0, 1.5
CUT_PHASE = 0.2  # Of a period. The last chunk then ends at speed.


def wanted(elapsed_s: Array) -> Array:
    """What the policy asks of the joints: a swing out from home and back, over and over."""
    swing = np.sin(np.pi * np.maximum(elapsed_s, 0.0) / PERIOD_S) ** 2
    return HOME + np.outer(swing, SWING_RAD)


def policy(style: str, duration_s: float) -> None:
    """Print the start time, then each chunk's last step's time, both on the arm's clock."""
    random = np.random.default_rng(0)
    with Arm(timeout_s=60.0) as arm:
        start_s = arm.now_s() + 1.0
        print(start_s, flush=True)
        while arm.now_s() < start_s + duration_s:
            if style == "steps":
                time.sleep(-time.monotonic() % (1 / RATE_HZ))
                arm.stream_joints(wanted(floats([arm.now_s() - start_s]))[0])
                continue
            observed_s = arm.state.time_s
            time.sleep(random.uniform(*INFERENCE_S))
            due_s = observed_s + (np.arange(STEPS) + 1) / RATE_HZ
            arm.send_chunk(wanted(due_s - start_s), RATE_HZ, start_s=observed_s)
            print(due_s[-1], flush=True)


def ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True)


def wait_for(condition: Callable[[], bool], what: str) -> None:
    deadline_s = time.monotonic() + 10.0
    while not condition():
        if time.monotonic() > deadline_s:
            raise So106Error(f"{what} did not start")
        time.sleep(0.02)


@contextmanager
def bad_link(far: str, folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Join this namespace to `far`. Ending the process that is returned cuts the link."""
    for tap in ("arm0", "policy0"):
        ip("tuntap", "add", tap, "mode", "tap")
    hub = folder / "hub"
    with ExitStack() as running:

        def start(*command: str) -> subprocess.Popen[bytes]:
            # Both programs end when their input does, so they cannot outlive this one.
            quiet = subprocess.DEVNULL
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
            running.callback(end, [child])
            return child

        start("vde_switch", "--hub", "--tap", "arm0", "--sock", str(hub))
        wait_for((hub / "ctl").exists, "vde_switch")
        wire = start("wirefilter", "-v", f"{hub}:tap://policy0", "-d", "30+10", "-l", "2", "-N")
        ip("link", "set", "policy0", "up")
        carrier = Path("/sys/class/net/policy0/carrier")
        wait_for(lambda: carrier.read_text().startswith("1"), "wirefilter")
        ip("link", "set", "policy0", "netns", far)
        ip("address", "add", f"{ARM_ADDRESS}/30", "dev", "arm0")
        ip("link", "set", "arm0", "up")
        ip("-n", far, "address", "add", f"{POLICY_ADDRESS}/30", "dev", "policy0")
        ip("-n", far, "link", "set", "policy0", "up")
        yield wire


class Trial:
    """One run of the policy, watched from the arm's side."""

    def __init__(
        self, rig: RunningStack, far: str | None, style: str, duration_s: float, log: Path
    ) -> None:
        self._rig, self._log = rig, log
        with Arm() as arm:
            arm.send_chunk([HOME], times_s=[1.0]).wait()
        command = [sys.executable, __file__, "--role", style, "--duration", str(duration_s)]
        environment = {}
        if far:  # With a /dev/shm of its own, so that nothing can go round the link.
            private = 'mount -t tmpfs tmpfs /dev/shm && exec "$@"'
            command = ["ip", "netns", "exec", far, "sh", "-c", private, "sh", *command]
            environment["ROS_STATIC_PEERS"] = ARM_ADDRESS
        self.child = spawn(command, log, **environment)
        self.start_s = rig.wait(self.times_s, f"the policy to connect ({log})", 70.0)[0]

    def times_s(self) -> list[float]:
        lines = re.findall(r"^[\d.]+\n", self._log.read_text(), re.MULTILINE)
        return [clock.from_system(float(line)) for line in lines]

    def history(self, topic: topics.Topic, until_s: float) -> tuple[Array, Array, Array]:
        """Times from the start, positions and velocities, after the run-in."""
        samples = self._rig.joint_history(topic, self.start_s + RUN_IN_S)
        samples = [sample for sample in samples if sample.stamp_s < self.start_s + until_s]
        times_s = floats([sample.stamp_s for sample in samples]) - self.start_s
        rows = floats([(sample.position[:6], sample.velocity[:6]) for sample in samples])
        return times_s, rows[:, 0], rows[:, 1]

    def sleep_until(self, elapsed_s: float) -> None:
        time.sleep(max(self.start_s + elapsed_s - clock.now(), 0.0))

    def measure(self, duration_s: float) -> list[float]:
        """Tool error rms and worst [mm], the reference's rms and peak acceleration, starvations."""
        self.sleep_until(RUN_IN_S)
        statuses = self._rig.watch(topics.CONTROLLER_STATUS)
        statuses.clear()
        self.sleep_until(duration_s)
        if self.child.poll():
            raise So106Error(f"the policy failed: {self._log.read_text()[-500:]}")
        starved = [decode_status(data).state == "starved" for data in statuses.copy()]
        times_s, actual, _ = self.history(topics.TRUE_JOINT_STATES, duration_s)
        fk = Kinematics().fk
        gaps = floats(
            [fk(a)[:3, 3] - fk(b)[:3, 3] for a, b in zip(actual, wanted(times_s), strict=True)]
        )
        errors_mm = 1e3 * np.linalg.norm(gaps, axis=1)
        times_s, _, velocities = self.history(topics.REFERENCE, duration_s)
        accelerations = np.abs(np.gradient(velocities, times_s, axis=0)).max(axis=1)
        figures = [f(values) for values in (errors_mm, accelerations) for f in (rms, np.max)]
        return [*map(float, figures), float((np.diff(starved, prepend=0) > 0).sum())]

    def cut(self, wire: subprocess.Popen[bytes], at_s: float) -> str:
        self.sleep_until(at_s)
        end([wire])
        self.sleep_until(at_s + 3.5)
        status = self._rig.status()
        # That chunk's observation was at least the shortest inference before it was sent.
        latest_s = split_sent(str(status.values["chunk"]))[1] + STEPS / RATE_HZ - INFERENCE_S[0]
        last_s = max(time_s for time_s in self.times_s() if time_s < latest_s) - self.start_s
        times_s, positions, _ = self.history(topics.REFERENCE, at_s + 3.5)
        gap = np.abs(positions[-1] - wanted(floats([last_s]))[0]).max()
        times_s, positions, _ = self.history(topics.TRUE_JOINT_STATES, at_s + 3.5)
        drift = np.ptp(positions[times_s > at_s + 2.0], axis=0).max()
        return (
            f"Link cut with {last_s - at_s:.2f} s of chunk left: the reference came to rest "
            f"{1e3 * gap:.2f} mrad from its last step, with {status.values['chunk_consumed']} of "
            f"{STEPS} steps consumed. The state is `{status.state}`, and the joints moved "
            f"{1e3 * drift:.1f} mrad in the 1.5 s watched."
        )


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def measure_all(far: str, duration_s: float) -> None:
    """Run in the arm's namespace."""
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        wire = running.enter_context(bad_link(far, folder))
        rig = running.enter_context(
            RunningStack(Options(), only=("sim", "controller"), logs=folder)
        )
        for topic in (topics.TRUE_JOINT_STATES, topics.REFERENCE):
            rig.watch(topic)
        ping = ["ping", "-q", "-c", "300", "-i", "0.01", "-W", "1", POLICY_ADDRESS]
        summary = subprocess.run(ping, capture_output=True, text=True, check=True).stdout
        rows = {}
        for name, where, style in (
            ("Chunks, same computer", None, "chunks"),
            ("Single steps, same computer", None, "steps"),
            ("Single steps, bad link", far, "steps"),
            ("Chunks, bad link", far, "chunks"),
        ):
            trial = Trial(rig, where, style, duration_s + 3 * PERIOD_S, folder / f"{name}.txt")
            try:
                rows[name] = trial.measure(duration_s)
                if where and style == "chunks":
                    cut = trial.cut(wire, (np.ceil(duration_s / PERIOD_S) + CUT_PHASE) * PERIOD_S)
            finally:
                end([trial.child])

    print("| Policy | Tool error, rms | Worst | Acceleration, rms | Peak | Starved | Error ratio |")
    print("|---|---|---|---|---|---|---|")
    local_mm = rows["Chunks, same computer"][0]
    for name, (error, worst, acceleration, peak, starved) in rows.items():
        print(
            f"| {name} | {error:.1f} mm | {worst:.1f} mm | {acceleration:.2f} rad/s² | "
            f"{peak:.2f} rad/s² | {starved:.0f} | {error / local_mm:.2f} |"
        )
    peak = 2 * SWING_RAD.max() * (np.pi / PERIOD_S) ** 2
    print(
        f"\nThe motion itself needs {peak / np.sqrt(2):.2f} rad/s² rms, and {peak:.2f} at its peak."
    )
    found = re.findall(r"([\d.]+)%.*= ([\d.]+)/([\d.]+)/([\d.]+)", summary, re.DOTALL)
    lost, low, mean, high = map(float, found[0])
    print(f"Round trips by ping: {low:.0f} to {high:.0f} ms, mean {mean:.0f}; {lost:.1f} % lost.")
    print(cut)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--duration", type=float, default=9.0, help="of each of four runs [s]")
    parser.add_argument("--role", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.role in ("chunks", "steps"):
        return policy(args.role, args.duration)
    if args.role:
        return measure_all(args.role, args.duration)
    if os.geteuid() != 0 or not all(map(shutil.which, TOOLS)):
        raise So106Error(f"this benchmark needs root, and the programs {', '.join(TOOLS)}")
    if not RUN_IN_S + 1 <= args.duration <= 180:
        raise So106Error(f"--duration must be {RUN_IN_S + 1:g} to 180 s")
    near, far = (f"so106-{side}-{os.getpid()}" for side in ("arm", "policy"))
    with ExitStack() as made:
        for name in (near, far):
            ip("netns", "add", name)
            made.callback(ip, "netns", "delete", name)
            ip("-n", name, "link", "set", "lo", "up")
        command = [sys.executable, __file__, "--role", far, "--duration", str(args.duration)]
        child = spawn(
            ["ip", "netns", "exec", near, *command],
            ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST",
            ROS_STATIC_PEERS=POLICY_ADDRESS,
        )
        made.callback(end, [child])
        sys.exit(child.wait())


if __name__ == "__main__":
    try:
        with interrupt_once():
            main()
    except So106Error as error:
        sys.exit(f"network.py: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
