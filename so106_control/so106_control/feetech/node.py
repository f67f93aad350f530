"""The hardware node: the Feetech driver on `servo/command`, `servo/state` and `servo/info`."""

from __future__ import annotations

import sys
from dataclasses import asdict, replace

from so106_control.feetech.bus import Bus, BusCounts
from so106_control.feetech.calibration_file import load_calibration
from so106_control.feetech.driver import Driver
from so106_control.feetech.port import SerialPort, choose_port
from so106_core.interface.backend import BUS_RATE_HZ
from so106_core.interface.status import StatusValue
from so106_ros import clock
from so106_ros.runtime.backend import BackendLink
from so106_ros.runtime.loops import run_paced
from so106_ros.runtime.node import Node
from so106_ros.runtime.process import declare_figures, run_node
from so106_ros.wire.status import ERROR, OK, WARN, Report

_UNWATCHED = (
    "The arm is still powered and holding, and nothing is watching it. "
    "Support it before you switch it off."
)


class Hardware:
    """Runs the driver's cycle, and says in the log and on `/diagnostics` what it finds."""

    def __init__(self, node: Node, driver: Driver) -> None:
        self._log, self._driver = node.log, driver
        self._link = BackendLink(node, driver.info.names, driver.offer, driver.set_torque)
        self._fault = ""
        self._warned: set[tuple[str, str]] = set()
        self._states = 0
        driver.bus.counts = BusCounts()
        self._last_counts, self._last_s = BusCounts(), clock.now()
        for note in driver.notes:
            node.log.warning(str(note))
        if not driver.info.calibrated:
            node.log.warning(
                "Zeros and directions are unconfirmed, so only joint moves, home and park work: "
                "run `so106 calibrate`"
            )
        node.diagnose(self._reports)
        node.every(0.2, self._log_warnings)

    def tick(self, now_s: float) -> None:
        driver = self._driver
        state = driver.sense(now_s)
        self._link.publish(driver.info, state)
        self._link.take_command()  # The read took some milliseconds.
        driver.act(clock.now())
        self._states += state is not None
        if driver.info.fault != self._fault:
            self._fault = driver.info.fault
            if self._fault:
                self._log.error(f"Fault: {self._fault}")
            else:
                self._log.info("The fault is over. Nothing moves until `so106 resume`.")

    def _log_warnings(self, _: float) -> None:
        healths = self._driver.health
        warnings = {(h.name, kind): text for h in healths for kind, text in h.warnings().items()}
        for key in warnings.keys() - self._warned:
            self._log.warning(warnings[key])
        self._warned = set(warnings)

    def _reports(self) -> list[Report]:
        driver, now_s = self._driver, clock.now()
        counts = replace(driver.bus.counts)
        recent = counts.since(self._last_counts)
        rate_hz = self._states / max(now_s - self._last_s, 1 / BUS_RATE_HZ)
        self._last_counts, self._last_s, self._states = counts, now_s, 0
        values: dict[str, StatusValue] = {
            "rate_hz": rate_hz,
            "latency_ms": 1000 * driver.bus.latency_s,
            "port": driver.bus.port.name,
            **asdict(counts),
        }
        level, message = OK, f"{rate_hz:.0f} Hz"
        if self._fault:
            level, message = ERROR, self._fault
        elif warning := recent.warning():
            level, message = WARN, warning
        reports = [Report("bus", level, message, values)]
        for health in driver.health:
            if health.silent(now_s):  # Its last readings are old.
                reports.append(Report(health.name, ERROR, f"no answer from {health.who}", {}))
                continue
            trip, warnings = health.trip(), " | ".join(health.warnings().values())
            level = ERROR if trip else WARN if warnings else OK
            vitals = health.vitals._asdict()
            reports.append(Report(health.name, level, trip or warnings or "ok", vitals))
        return reports


def _run(node: Node) -> None:
    figures = declare_figures(node)
    port = node.params.text("port", "", "The servo adapter; empty for the only USB serial port")
    path = node.params.text("calibration", "", "Ours or LeRobot's; empty for the one last saved")
    trusted = node.params.flag("trust_calibration", False, "Vouch for the calibration and model")
    calibration = load_calibration(path, figures, trusted)
    bus = Bus(SerialPort(choose_port(port)))
    try:
        driver = Driver(bus, figures, calibration, trusted=trusted)
    except BaseException:
        bus.port.close()
        raise
    try:
        run_paced(node, 1 / BUS_RATE_HZ, Hardware(node, driver).tick)
    finally:
        driver.close(clock.now())
        print("The arm is limp." if driver.limp else _UNWATCHED, file=sys.stderr)


def main() -> None:
    run_node("hardware", _run)


if __name__ == "__main__":
    main()
