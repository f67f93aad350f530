"""Kill and freeze each node in mid-motion, on the simulator and on the emulated bus.

Each case takes about eight seconds. The default is a sample: `--all` runs all twenty.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import RunningStack, strike

from so106_bringup.nodes import BACKENDS, Options
from so106_bringup.processes import end, spawn
from so106_bringup.startup import private_namespace
from so106_core.errors import So106Error

SAMPLE = {"sim": ["planner"], "hardware": ["hardware", "controller"]}


@contextmanager
def emulated_bus(folder: Path) -> Iterator[dict[str, str | bool]]:
    """Run `so106 emulate`, and yield the options that connect a stack to it."""
    port, calibration = folder / "port", folder / "calibration.json"
    command = [sys.executable, "-m", "so106_bringup.cli", "emulate", "--link", str(port)]
    emulator = spawn([*command, "--write-calibration", str(calibration)], folder / "emulator.log")
    try:
        while not port.exists():
            if emulator.poll() is not None:
                raise So106Error((folder / "emulator.log").read_text())
            time.sleep(0.1)
        yield {"port": str(port), "calibration": str(calibration), "trust_calibration": True}
    finally:
        end([emulator])


def run_cases(options: Options, nodes: list[str], logs: Path) -> bool:
    safe = True
    with RunningStack(options, logs=logs) as rig:
        for node in nodes:
            for how in ("freeze", "kill"):
                outcome = strike(rig, node, kill=how == "kill")
                angles = " | ".join(f"{1e3 * rad:.0f}" for rad in outcome[1:])
                verdict = "yes" if outcome.safe else "NO"
                print(
                    f"| {options.backend} | {how} {node} | {outcome.named_after_s:.1f} | {angles} "
                    f"| {verdict} |",
                    flush=True,
                )
                safe &= outcome.safe
    return safe


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="every node")
    parser.add_argument("--backend", choices=BACKENDS, help="only this back end")
    args = parser.parse_args()
    print(
        "| Back end | Fault | Named after [s] | Strayed [mrad] | Drift [mrad] "
        "| Rejoin: gap [mrad] | Rejoin: moved [mrad] | Safe |\n" + "|---" * 8 + "|"
    )
    safe = True
    for backend in [args.backend] if args.backend else BACKENDS:
        nodes = [backend, "controller", "ik", "planner", "scene"] if args.all else SAMPLE[backend]
        with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
            bus = stack.enter_context(emulated_bus(Path(name))) if backend == "hardware" else {}
            options = Options(backend, namespace=private_namespace("bench"), **bus)
            safe &= run_cases(options, nodes, Path(name))
    return 0 if safe else 1


if __name__ == "__main__":
    sys.exit(main())
