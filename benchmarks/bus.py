"""The driver's bus cycle beside the SDK's own GroupSyncRead loop, on the emulator.

The emulator runs in another process, behind a pseudo-terminal. Every loop reads all seven servos
and writes their goals at 100 Hz. The loops take turns, and each figure is the median over turns.
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import scservo_sdk as sdk

from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration_file import load_calibration
from so106_control.feetech.driver import Driver
from so106_control.feetech.port import SerialPort
from so106_core.interface.backend import BUS_RATE_HZ, ServoCommand
from so106_description.figures import load_figures

BY_MODEL = ((1, 2, 3, 4), (5, 6, 7))
Cycle = Callable[[], float]  # Runs one cycle, and returns its least possible time [s].


@contextlib.contextmanager
def emulator(calibration: Path, usb_s: float) -> Iterator[str]:
    command = [str(Path(sys.executable).with_name("so106")), "emulate", "--usb-delay", str(usb_s)]
    command += ["--write-calibration", str(calibration)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().decode().strip()
        finally:
            process.terminate()


@contextlib.contextmanager
def driver_loop(port: str, calibration: Path, usb_s: float) -> Iterator[Cycle]:
    """All that the hardware node does in a cycle but ROS: checks, velocity and bounds too."""
    figures, bus = load_figures(), Bus(SerialPort(port))
    driver = Driver(bus, figures, load_calibration(calibration, figures))
    zero = np.zeros(7)
    command = ServoCommand(0.0, driver.info.epoch, zero, zero, zero)

    def cycle() -> float:
        before, now_s = bus.counts.wire_bytes, time.monotonic()
        driver.sense(now_s)
        driver.offer(command, now_s)
        driver.act(now_s)
        return bus.wire_time_s(bus.counts.wire_bytes - before) + len(BY_MODEL) * usb_s

    try:
        yield cycle
    finally:
        driver.close(time.monotonic())


@contextlib.contextmanager
def sdk_loop(
    name: str, groups: tuple[tuple[int, ...], ...], address: int, count: int, usb_s: float
) -> Iterator[Cycle]:
    """Only the reads and the write, as the SDK's examples make them."""
    port, packets = sdk.PortHandler(name), sdk.PacketHandler(0)
    port.openPort()
    reads = [(sdk.GroupSyncRead(port, packets, address, count), ids) for ids in groups]
    write = sdk.GroupSyncWrite(port, packets, 42, 2)
    for read, ids in reads:
        for servo in ids:
            read.addParam(servo)
            goal = packets.read2ByteTxRx(port, servo, 42)[0]
            write.addParam(servo, [sdk.SCS_LOBYTE(goal), sdk.SCS_HIBYTE(goal)])
    wire_bytes = sum(8 + len(ids) * (7 + count) for ids in groups) + 8 + 7 * 3

    def cycle() -> float:
        for read, ids in reads:
            read.txRxPacket()
            for servo in ids:
                read.getData(servo, 56, 2)
        write.txPacket()
        return wire_bytes * 10 / 1e6 + len(groups) * usb_s

    try:
        yield cycle
    finally:
        port.closePort()


def measure(cycle: Cycle, seconds: float) -> tuple[float, float, float, float]:
    """Return the median and p99 cycle, its least possible time, and the CPU time a cycle [s]."""
    cycles_s, floors_s, cpu_s = [], [], time.process_time()
    for _ in range(round(seconds * BUS_RATE_HZ)):
        start_s = time.monotonic()
        floors_s.append(cycle())
        cycles_s.append(time.monotonic() - start_s)
        time.sleep(max(1 / BUS_RATE_HZ - cycles_s[-1], 0.0))
    cpu_s = (time.process_time() - cpu_s) / len(cycles_s)
    median_s, p99_s = np.percentile(cycles_s, [50, 99])
    return median_s, p99_s, statistics.median(floors_s), cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3.0, help="of each turn")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--usb-delay", type=float, default=0.001, help="out and back [s]")
    args = parser.parse_args()
    usb_s = args.usb_delay

    with tempfile.TemporaryDirectory() as folder:
        calibration = Path(folder, "arm.json")
        with emulator(calibration, usb_s) as port:
            loops = {
                "Driver": partial(driver_loop, port, calibration),
                "SDK, the same reads": partial(sdk_loop, port, BY_MODEL, 40, 18),
                "SDK, one read of position and speed": partial(
                    sdk_loop, port, (sum(BY_MODEL, ()),), 56, 4
                ),
            }
            turns: dict[str, list[tuple[float, ...]]] = {name: [] for name in loops}
            for _ in range(args.turns):
                for name, loop in loops.items():
                    with loop(usb_s) as cycle:
                        turns[name].append(measure(cycle, args.seconds))

    results = {name: 1000 * np.median(rows, axis=0) for name, rows in turns.items()}
    driver_cpu_ms = results["Driver"][3]
    print(
        "| Loop | Cycle, median (ms) | p99 (ms) | Wire + USB (ms) | Cycle ÷ that (target ≤ 1.3) "
        "| CPU a cycle (ms) | Driver's CPU ÷ this (target ≤ 0.33) |\n|---|---|---|---|---|---|---|"
    )
    for name, (cycle_ms, p99_ms, floor_ms, cpu_ms) in results.items():
        share = "" if name == "Driver" else f"{driver_cpu_ms / cpu_ms:.2f}"
        print(
            f"| {name} | {cycle_ms:.2f} | {p99_ms:.2f} | {floor_ms:.2f} "
            f"| {cycle_ms / floor_ms:.2f} | {cpu_ms:.2f} | {share} |"
        )


if __name__ == "__main__":
    main()
