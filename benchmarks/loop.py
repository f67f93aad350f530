"""The controller's loop and latency, with the whole stack running, beside two peers.

One peer is a bare Python loop that only sleeps to deadlines, in the same seconds and at the same
priority as the controller. The other is a stock rclpy timer node trading messages with a twin.

    .venv/bin/python benchmarks/loop.py [--seconds 3] [--runs 3]
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from support import RunningStack
from visualization_msgs.msg import Marker, MarkerArray

from so106_bringup.nodes import Options
from so106_bringup.startup import private_namespace
from so106_core.arrays import Array
from so106_core.chain import forward, pack_chain
from so106_core.interface.commands import Chunk
from so106_description.figures import load_figures
from so106_ros import clock, topics
from so106_ros.wire.chunks import encode_chunk
from so106_ros.wire.geometry import encode_pose
from so106_ros.wire.joints import decode_joints, encode_joints

FIGURES = load_figures()
NAMES, HOME, CHAIN = FIGURES.arm_names, FIGURES.poses["home"], pack_chain(FIGURES)
PAN = np.eye(6)[0]
PEERS = Path(__file__).with_name("loop_peers.py")
Load = Callable[[RunningStack, float], None]


def sway(times_s: Array) -> Array:
    """A gentle motion of every joint about home."""
    return HOME + 0.15 * np.sin(np.outer(times_s, [2.0, 1.3, 1.7, 1.1, 2.3, 1.9]))


def stream_poses(rig: RunningStack, now_s: float) -> None:
    rig.publish(
        topics.TARGET_POSE, encode_pose(None, forward(CHAIN, sway(np.array([now_s]))[0])[0])
    )


def send_chunks(rig: RunningStack, now_s: float) -> None:
    times_s = np.arange(50) / 30
    chunk = Chunk(now_s, NAMES, times_s, sway(now_s + times_s))
    rig.publish(topics.JOINT_TRAJECTORY, encode_chunk(chunk))


def keep_planning(rig: RunningStack, _: float) -> None:
    """Send the arm from one side of the wall to the other and back."""
    if rig.status(topics.PLANNER_STATUS).state != "moving":
        side = -np.sign(rig.joints().position[0])
        rig.publish(topics.GOAL_JOINT, encode_joints(None, NAMES, [0.9 * side, 0.5, 0, 0.2, 0, 0]))


def start_peer(*arguments: object) -> "subprocess.Popen[str]":
    command = [sys.executable, str(PEERS), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def peer_figures(peer: "subprocess.Popen[str]") -> list[float]:
    return list(json.loads(peer.communicate(timeout=60)[0]))


def measure(rig: RunningStack, load: Load, seconds: int, realtime: bool) -> list[float]:
    """Rate [Hz], p99 and shortest period [ms] and cores of the controller; then the bare loop's."""
    process = psutil.Process(rig.pid("controller"))
    peer = start_peer("bare", seconds + 1, realtime)
    begin_s, cpu_s = clock.now(), sum(process.cpu_times()[:2])
    for step in itertools.count():
        time.sleep(max(begin_s + step / 30 - clock.now(), 0.0))
        if step >= 30 * (seconds + 1):
            break
        load(rig, clock.now())
    cores = (sum(process.cpu_times()[:2]) - cpu_s) / (clock.now() - begin_s)
    assert rig.status().state == "moving" or load is keep_planning, rig.log("ik")
    reports = [report.values for report in rig.diagnostics("controller: loop", begin_s + 1.0)]
    keys = ("rate_hz", "period_p99_ms", "period_min_ms")
    rate, p99, least = ([float(report[key]) for report in reports] for key in keys)
    return [float(np.mean(rate)), float(np.mean(p99)), min(least), cores, *peer_figures(peer)]


def print_row(label: str, rows: list[list[float]]) -> None:
    rate, p99, least, cores, bare_rate, bare_p99, _ = np.median(rows, axis=0)
    print(
        f"| {label} | {rate:.0f} | {rate / bare_rate:.3f} | {p99:.2f} | {p99 - bare_p99:+.2f} "
        f"| {least:.2f} | {cores:.2f} |",
        flush=True,
    )


def go_home(rig: RunningStack) -> None:
    rig.publish(topics.TARGET_JOINT, encode_joints(None, NAMES, HOME))
    rig.wait(lambda: np.abs(rig.joints().position[:6] - HOME).max() < 0.01, "the arm to go home")
    rig.wait(lambda: rig.status().state == "holding", "the arm to rest")


def latency_ms(rig: RunningStack, send: Callable[[float], None]) -> float:
    """The median time from publishing to the stamp of the first changed command position."""
    samples = []
    for trial in range(21):
        rig.wait(lambda: rig.status().state == "holding", "the arm to rest")
        time.sleep(0.05 + 0.00037 * trial)  # Meet every phase of the tick.
        resting, sent_s = rig.joints(topics.SERVO_COMMAND).position, clock.now()
        send(0.01 * (-1) ** trial)
        time.sleep(0.15)
        commands = rig.joint_history(topics.SERVO_COMMAND, sent_s)
        samples.append(next(c.stamp_s for c in commands if (c.position != resting).any()) - sent_s)
    return 1e3 * float(np.median(samples))


def longest_stall_ms(rig: RunningStack) -> float:
    """The median, over five 10,000-point chunks, of the longest gap between commands."""
    stalls, times_s = [], np.arange(10_000) / 30
    for _ in range(5):
        sent_s = clock.now()
        chunk = Chunk(sent_s, NAMES, times_s, sway(times_s), label=f"big {sent_s}")
        rig.publish(topics.JOINT_TRAJECTORY, encode_chunk(chunk))
        rig.wait(lambda label=chunk.label: rig.status().values["chunk"] == label, "the chunk")
        time.sleep(0.1)
        stamps = [
            decode_joints(data, 0.0).stamp_s for data in list(rig.watch(topics.SERVO_COMMAND))
        ]
        stalls.append(np.diff([stamp for stamp in stamps if stamp > sent_s - 0.002]).max())
    return 1e3 * float(np.median(stalls))


def latencies(rig: RunningStack) -> list[str]:
    def joint(offset: float) -> None:
        rig.publish(topics.TARGET_JOINT, encode_joints(None, NAMES, HOME + offset * PAN))

    def pose(offset: float) -> None:
        rig.publish(topics.TARGET_POSE, encode_pose(None, forward(CHAIN, HOME + offset * PAN)[0]))

    go_home(rig)
    rig.watch(topics.SERVO_COMMAND, keep=1000)
    return [
        f"{figure:.1f}"
        for figure in (latency_ms(rig, joint), latency_ms(rig, pose), longest_stall_ms(rig))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="length of one run")
    parser.add_argument("--runs", type=int, default=3, help="runs to take the median of")
    args = parser.parse_args()
    os.environ.setdefault("ROS_DOMAIN_ID", "86")

    def repeat(label: str, rig: RunningStack, load: Load, realtime: bool) -> None:
        print_row(label, [measure(rig, load, args.seconds, realtime) for _ in range(args.runs)])

    print("| Loop | Hz | ÷ bare loop's | p99 period, ms | − bare loop's | Shortest, ms | Cores |")
    print("|---|---|---|---|---|---|---|")
    delays = {}
    for realtime in (True, False):
        options = Options(namespace=private_namespace("bench"), realtime=realtime, scene="wall")
        with tempfile.TemporaryDirectory() as logs, RunningStack(options, logs=Path(logs)) as rig:
            granted = rig.wait(lambda: rig.diagnostics("controller: loop")[1:], "diagnostics")
            priority = "real-time" if granted[-1].values["realtime"] else "normal priority"
            repeat(f"Planning, {priority}", rig, keep_planning, realtime)
            rig.wait(lambda: rig.status(topics.PLANNER_STATUS).state != "moving", "the planner")
            rig.publish(topics.OBSTACLES, MarkerArray(markers=[Marker(action=Marker.DELETEALL)]))
            time.sleep(0.5)
            go_home(rig)
            repeat(f"Poses at 30 Hz, {priority}", rig, stream_poses, realtime)
            rig.set_parameter("controller", "mode", "impedance")
            repeat(f"Impedance, 50-step chunks at 30 Hz, {priority}", rig, send_chunks, realtime)
            rig.set_parameter("controller", "mode", "position")
            time.sleep(2.0)
            delays[priority] = latencies(rig)

    rows, namespace = [], private_namespace("timer")
    for _ in range(args.runs):
        twins = [start_peer("timer", args.seconds, namespace, side) for side in (0, 1)]
        bare = start_peer("bare", args.seconds, False)
        figures = [peer_figures(peer) for peer in (*twins, bare)]
        rows.append([*figures[0], *figures[2]])
    print_row("Stock rclpy timer node, no stack, no control law", rows)

    print("\n| Median, ms | From `target_joint` | From `target_pose` | Stall by 10,000 points |")
    print("|---|---|---|---|")
    for priority, figures in delays.items():
        print(f"| {priority.capitalize()} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
