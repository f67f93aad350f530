"""Find the arm, and report on every servo and on the bus. Nothing moves or is written."""

from __future__ import annotations

import contextlib
import math
import statistics
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping

from so106_control.feetech import registers as reg
from so106_control.feetech import survey
from so106_control.feetech.bus import Bus, BusCounts, PortError
from so106_control.feetech.calibration import Calibration, usual_ids
from so106_control.feetech.calibration_file import calibration_path, load_calibration
from so106_control.feetech.commands.options import add_arm, add_port, same_arm
from so106_control.feetech.dump import Dump
from so106_control.feetech.health import Health
from so106_control.feetech.port import SerialPort, choose_port, usb_ports
from so106_control.feetech.readings import Reader
from so106_control.feetech.recognition import other_arm, title
from so106_control.feetech.supply import supply_for
from so106_control.feetech.survey import Finding
from so106_core.errors import So106Error
from so106_core.interface.backend import BUS_RATE_HZ
from so106_core.robot import DEFAULT_ROBOT, GRIPPER, Figures
from so106_description.figures import load_figures

_CYCLES = 100


def add_arguments(parser: ArgumentParser) -> None:
    add_port(parser, "try each USB serial port")
    add_arm(parser)
    parser.set_defaults(robot=None)  # Then it is told by the servos.
    parser.add_argument(
        "--calibration", metavar="F", help="ours or LeRobot's (default: the one last saved)"
    )


def run(args: Namespace) -> int:
    figures = load_figures(args.tool, DEFAULT_ROBOT if args.robot is None else args.robot)
    calibration, findings = _calibration(args.calibration, figures)
    ids = calibration.ids if calibration else usual_ids(figures)
    with contextlib.closing(SerialPort(args.port or _find_arm(ids))) as port:
        port.open()
        print(f"Port: {port.name}")
        bus = Bus(port)
        # A calibration that fits the default arm is taken at its word.
        if args.robot is None and not calibration and (other := other_arm(bus, figures)):
            print(f"Arm: these are the servos of an {title(other)}. Give --robot {other.robot}.")
            figures = load_figures(args.tool, other.robot)
            calibration, findings = _calibration(args.calibration, figures)
        if calibration:
            print(f"Calibration: {calibration_path(args.calibration)}")
        lines, more = inspect(bus, figures, calibration)
    findings = more + findings
    print("\n".join(lines), end="\n\n")
    for finding in sorted(findings, key=lambda finding: not finding.fatal):
        print(f"{'PROBLEM' if finding.fatal else 'Warning'}: {finding}")
    if any(finding.fatal for finding in findings):
        return 1
    options = same_arm(figures, args.calibration)
    print(f"The arm can be started with `so106 up hardware{options}`.")
    return 0


def _calibration(path: str | None, figures: Figures) -> tuple[Calibration | None, list[Finding]]:
    try:
        return load_calibration(path, figures), []
    except So106Error as error:
        return None, [Finding(str(error))]


def _find_arm(ids: Mapping[str, int]) -> str:
    ports, failures = usb_ports(), []
    if len(ports) < 2:
        return choose_port(None)
    for name in ports:
        with contextlib.closing(SerialPort(name)) as port:
            try:
                port.open()
                if any(Bus(port).read_patiently(servo, 0, 1) for servo in list(ids.values())[:2]):
                    return name
                failures.append(f"no servo answers on {name}")
            except PortError as error:
                failures.append(str(error))
    raise So106Error(f"{' | '.join(failures)}: check the supply, and pass --port for more")


def inspect(
    bus: Bus, figures: Figures, calibration: Calibration | None
) -> tuple[list[str], list[Finding]]:
    """Return the report's lines, and the problems."""
    ids = calibration.ids if calibration else usual_ids(figures)
    dumps, findings = survey.examine(bus, figures, ids)
    if len(dumps) < len(ids) and (strays := sorted(set(survey.scan(bus)) - set(ids.values()))):
        cause = f"a servo that belongs to no joint answers at id {', '.join(map(str, strays))}"
        findings.append(Finding(cause, "connect it alone and run `so106 setup-servo`", False))
    if calibration:
        findings += survey.calibration_findings(calibration, dumps)
        if not calibration.confirmed:
            cause = (
                "LeRobot's file gives no zeros or directions, so only slow joint moves will work"
            )
            findings.append(Finding(cause, "run `so106 calibrate`", fatal=False))

    width = max([8, *(len(dump.title) + 1 for dump in dumps.values())])
    columns = "firmware  volts  °C  torque    P/D/I  offset  tick  position"
    lines = ["", f"{'joint':14} id  {'model':{width}} {columns}"]
    for i, (name, servo) in enumerate(ids.items()):
        dump = dumps.get(name)
        row = _row(dump, width) if dump else "no answer"
        if dump and calibration:
            angle = calibration.joints[i].angle(calibration.joints[i].nearest(dump.tick))
            opening_mm = 1000 * angle / calibration.applied_to(figures).gearing[i]
            row += (
                f"  {opening_mm:5.1f} mm" if name == GRIPPER else f"  {math.degrees(angle):+7.1f}°"
            )
        lines.append(f"{name:14} {servo:2}  {row}")
    if dumps:
        line, more = _measure(bus, dumps)
        lines += ["", line]
        findings += more
    return lines, findings


def _row(dump: Dump, width: int) -> str:
    gains = "/".join(str(dump[gain]) for gain in (reg.P_GAIN, reg.D_GAIN, reg.I_GAIN))
    return (
        f"{dump.title:{width}} {dump.firmware:8} {dump.volts:6.1f} "
        f"{dump[reg.TEMPERATURE]:3}  {'on' if dump[reg.TORQUE_ENABLE] else 'off':6} {gains:>8} "
        f"{dump[reg.HOMING_OFFSET]:7} {dump.tick:5}"
    )


def _measure(bus: Bus, dumps: Mapping[str, Dump]) -> tuple[str, list[Finding]]:
    """Time the driver's reads. Its write is not sent, so that one's time on the wire is added."""
    reader = Reader(bus, list(dumps.values()), [dump.tick for dump in dumps.values()])
    supply = supply_for(dumps.values())
    healths = [Health(name, dump, bus.port.now(), supply) for name, dump in dumps.items()]
    bus.counts, cycles_s = BusCounts(), []
    for _ in range(_CYCLES):
        start_s = bus.port.now()
        for health, reading in zip(healths, reader.read(), strict=True):
            health.update(reading)
        cycles_s.append(bus.port.now() - start_s)
    cycle_s = statistics.median(cycles_s) + bus.wire_time_s(8 + 3 * len(dumps))
    counts = bus.counts
    findings = [Finding(text, fatal=False) for h in healths for text in h.warnings().values()]
    if cycle_s > 0.9 / BUS_RATE_HZ:
        cause = f"a cycle is too slow for {BUS_RATE_HZ:.0f} Hz"
        cure = "plug the adapter in without a hub; on an FTDI one, set latency_timer to 1"
        findings.append(Finding(cause, cure, fatal=False))
    if warning := counts.warning():
        findings.append(Finding(warning, fatal=False))
    line = (
        f"Bus: {1000 * cycle_s:.1f} ms a cycle, so up to {1 / cycle_s:.0f} Hz; the driver runs at "
        f"{BUS_RATE_HZ:.0f} Hz. {counts.lost} of {counts.asked} replies were lost."
    )
    return line, findings
