"""How the time and memory of `so106 report` grow with the length of a recording.

    python benchmarks/report.py [--minutes 60]

Both recordings repeat 12 s of the in-process stack: joint targets streamed at 25 Hz, then a rest.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import closing
from io import BytesIO
from pathlib import Path

import numpy as np

from so106_core.scene import Scene
from so106_lab.recording.lockstep import StackRecorder
from so106_lab.recording.script import Cue, restamped
from so106_lab.recording.writer import RecordingWriter
from so106_lab.stack import Stack
from so106_ros import topics
from so106_ros.topics import Topic
from so106_ros.wire.joints import encode_joints

LOOP_S = 12
_UNSTAMPED = (topics.CONTROLLER_STATUS, topics.ACTION_SCHEMA)


class Loop(RecordingWriter):
    """Keeps messages, to write them many times over."""

    def __init__(self) -> None:
        super().__init__(BytesIO())
        self.messages: list[tuple[Topic, bytes, int]] = []

    def add(self, topic: Topic, data: bytes, received_ns: int, sent_ns: int) -> None:
        self.messages.append((topic, data, received_ns))

    def write(self, path: Path, minutes: float) -> None:
        with open(path, "wb") as file, closing(RecordingWriter(file)) as writer:
            for shift_s in range(0, round(60 * minutes), LOOP_S):
                for i, (topic, data, time_ns) in enumerate(self.messages):
                    if topic not in _UNSTAMPED:
                        data = restamped(Cue(0.0, topic.name, data), shift_s)
                    writer.add(topic, data, time_ns + shift_s * 10**9, time_ns + shift_s * 10**9)
                    if i % 220 == 0:  # As often as `so106 record` does.
                        writer.flush()


def record_loop() -> Loop:
    start = (0.0, -0.3, 0.2, 0.9, 0.0, 0.0)
    loop, stack = Loop(), Stack(scene=Scene(start=start))
    recorder = StackRecorder(stack, loop)
    for t in np.arange(0.0, LOOP_S, 0.04):
        if t <= 9.0:
            q = start + np.array([0.6, 0.25, -0.45, -0.3, 0.4, 0.5]) * np.sin(np.pi * t / 3) ** 2
            recorder.add(
                topics.TARGET_JOINT, encode_joints(stack.now_s, stack.figures.arm_names, q)
            )
            stack.send_joints(q)
        stack.run(0.04, recorder.sample)
    return loop


def measure(path: Path) -> tuple[float, float]:
    """The command's CPU time [s] and peak memory [MB]."""
    command = [sys.executable, "-m", "so106_bringup.cli", "report", str(path)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit("so106 report failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60.0, help="The longer one's length")
    longest, loop, times_s = parser.parse_args().minutes, record_loop(), []
    print("| Recording | File | CPU time | Ratio (target 12) | Peak memory (target 1000 MB) |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.mcap")
        loop.write(path, LOOP_S / 60)
        measure(path)  # Fills the caches of kernels and fonts.
        for minutes in (longest / 10, longest):
            loop.write(path, minutes)
            time_s, memory_mb = measure(path)
            times_s.append(time_s)
            print(
                f"| {minutes:g} min | {path.stat().st_size / 1e6:.0f} MB | {time_s:.1f} s | "
                f"{time_s / times_s[0]:.1f} | {memory_mb:.0f} MB |"
            )


if __name__ == "__main__":
    main()
