"""Every input at ten times its usual rate, half of it invalid: loop rate, `stop`, and log size."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from support import RunningStack, flooding, stop_delay_s

from so106_bringup.nodes import Options
from so106_bringup.startup import private_namespace
from so106_ros import clock, topics


def loop(rig: RunningStack, seconds: float) -> dict[str, float]:
    """The controller's own figures, averaged over that time."""
    start_s = clock.now()
    time.sleep(seconds + 1)
    reports = [report.values for report in rig.diagnostics("controller: loop", start_s + 1)]
    keys = ("rate_hz", "period_p99_ms", "cpu_cores")
    return {key: float(np.mean([values[key] for values in reports])) for key in keys}


def measure(realtime: bool, seconds: float, logs: Path) -> str:
    with RunningStack(
        Options(namespace=private_namespace("bench"), realtime=realtime), logs=logs
    ) as rig:
        rig.call(topics.HOME)
        quiet, start_s = loop(rig, seconds / 2), clock.now()
        with flooding(rig) as sent:
            flooded = loop(rig, seconds)
            state = rig.status().state
            stops_ms = [1e3 * stop_delay_s(rig) for _ in range(20)]
        span_s = clock.now() - start_s
        lines = max(rig.log(name).count("\n") for name in rig.processes.rows)
        granted = rig.diagnostics("controller: loop")[-1].values["realtime"]
    return (
        f"| {'yes' if granted else 'no'} | {sum(sent) / span_s:.0f} | {state} "
        f"| {quiet['rate_hz']:.0f}, {flooded['rate_hz']:.0f} "
        f"| {flooded['rate_hz'] / quiet['rate_hz']:.3f} | {flooded['period_p99_ms']:.2f} "
        f"| {flooded['cpu_cores']:.2f} | {np.median(stops_ms):.1f}, {max(stops_ms):.1f} "
        f"| {lines / span_s:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10.0, help="of flood, for each row")
    seconds = parser.parse_args().seconds
    print(
        "| Real-time | Messages/s | State | Hz: quiet, flooded | Ratio (≥ 0.95) | p99 [ms] | Cores "
        "| `stop` [ms]: median, worst (≤ 50) | Log lines/s, worst node |\n" + "|---" * 9 + "|"
    )
    for realtime in (True, False):
        with tempfile.TemporaryDirectory() as logs:
            print(measure(realtime, max(seconds, 4.0), Path(logs)), flush=True)


if __name__ == "__main__":
    main()
