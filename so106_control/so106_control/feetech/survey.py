"""Reads every servo's registers and finds what is wrong. Nothing here writes to a servo."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from so106_control.feetech import registers as reg
from so106_control.feetech.bus import PATIENT_WAITS_S, Bus, PortError
from so106_control.feetech.calibration import Calibration, JointCalibration
from so106_control.feetech.dump import Dump, known_models, label, model_title, read_dump
from so106_control.feetech.recognition import other_arm, title
from so106_control.feetech.supply import Supply, over_voltage, supply_for
from so106_core.errors import So106Error, argument
from so106_core.robot import GRIPPER, TICK_RAD, Figures
from so106_description.figures import load_figures

EDGE_TICKS = 16  # Nearer the seam than this, a nudge starts a full turn.
_COOL_MARGIN_C = 3
_RANGE_SLACK_TICKS = 170  # 15°
_CLAMP_SLACK_TICKS = 34  # 3°: a servo clamps goals to its stored limits, and so jumps to them.


@dataclass(frozen=True)
class Finding:
    """One problem. A fatal one keeps torque off."""

    cause: str
    cure: str = ""  # Empty where the cause gives it.
    fatal: bool = True

    def __str__(self) -> str:
        return f"{self.cause}: {self.cure}" if self.cure else self.cause


def read_dumps(bus: Bus, ids: Mapping[str, int]) -> dict[str, Dump]:
    """Read the servos one by one. Those that do not answer are left out."""
    return {name: dump for name, servo in ids.items() if (dump := read_dump(bus, servo))}


def find_baud(bus: Bus, ids: Sequence[int]) -> int | None:
    """Look for any of these servos at the other baud rates."""
    usual = bus.port.baudrate
    try:
        for baud in (baud for baud in reg.BAUD_RATES if baud != usual):
            try:
                bus.port.set_baud(baud)
            except PortError:
                continue
            # Twice: a servo may miss the first packet.
            if any(bus.read(servo, 0, 1, PATIENT_WAITS_S[0]) for servo in (ids[0], *ids)):
                return baud
    finally:
        bus.port.set_baud(usual)
    return None


def scan(bus: Bus) -> list[int]:
    """Ask every id, at the port's present baud rate. It takes a second or two."""
    found = {servo for servo in range(reg.MAX_ID + 1) if bus.read(servo, 0, 1)}
    # The usual ids get more tries: a servo that is overlooked may be given a twin.
    for wait_s in PATIENT_WAITS_S[:3]:
        missing = (servo.id for servo in load_figures().servos if servo.id not in found)
        found |= {servo for servo in missing if bus.read(servo, 0, 1, wait_s)}
    return sorted(found)


def examine(
    bus: Bus, figures: Figures, ids: Mapping[str, int], ignored_alarms: int = 0
) -> tuple[dict[str, Dump], list[Finding]]:
    """Read the servos, and check all that does not depend on a calibration."""
    dumps = read_dumps(bus, ids)
    findings = []
    if absent := {name: servo for name, servo in ids.items() if name not in dumps}:
        baud = find_baud(bus, list(absent.values()))
        findings.append(_absence(absent, len(absent) == len(ids), baud, bus.port.name))
    may_differ = absent or figures.arm_names != load_figures().arm_names
    if dumps and may_differ and (other := other_arm(bus, figures)):
        cause = f"the servos' ids and models are those of an {title(other)}"
        findings.append(Finding(cause, f"if it is one, pass {argument('robot', other.robot)}"))
    supply = supply_for(dumps.values())
    for name, dump in dumps.items():
        if _too_hot(dump):  # Lone bad samples occur.
            dump = read_dump(bus, dump.id) or dump
        findings += _servo_findings(name, replace(dump, error=dump.error & ~ignored_alarms), supply)
    findings += _build_findings(figures, dumps, supply)
    if GRIPPER not in ids and dumps:
        spare = load_figures(robot=figures.robot).servos[-1].id
        if spare not in ids.values() and bus.read(spare, 0, 1, PATIENT_WAITS_S[0]):
            cause = f"a servo answers at id {spare}, but the model carries no gripper"
            cure = f"if one is fitted, pass {argument('tool', 'gripper')}"
            findings.append(Finding(cause, cure, fatal=False))
    versions: dict[str, list[str]] = {}
    for name, dump in dumps.items():
        versions.setdefault(dump.firmware, []).append(label(name, dump.id))
    if len(versions) > 1:
        *others, (usual, _) = sorted(versions.items(), key=lambda entry: len(entry[1]))
        odd = " and ".join(f"{', '.join(names)} has firmware {v}" for v, names in others)
        cure = "if replies get lost, give them one version with Feetech's tool"
        findings.append(Finding(f"{odd}, the rest {usual}", cure, fatal=False))
    return dumps, findings


def _absence(absent: Mapping[str, int], all_of_them: bool, baud: int | None, port: str) -> Finding:
    who = ", ".join(label(name, servo) for name, servo in absent.items())
    cause = f"no servo answers on {port}" if all_of_them else f"no answer from {who}"
    if baud:
        return Finding(
            f"{cause} at {reg.BAUD_RATES[0]} baud, but one does at {baud} baud",
            "connect each such servo alone and run `so106 setup-servo` to set its baud rate",
        )
    if all_of_them:
        return Finding(cause, "check the supply, the first servo cable and the adapter's mode")
    cure = "check the cable that leads to it; a new servo needs `so106 setup-servo`"
    if list(absent) == [GRIPPER]:
        cure += f"; with no gripper, pass {argument('tool', 'none')}"
    return Finding(cause, cure)


def _too_hot(dump: Dump) -> bool:
    return dump[reg.TEMPERATURE] > dump[reg.MAX_TEMPERATURE] - _COOL_MARGIN_C


def unknown_model(dump: Dump) -> str:
    """Say so if there are no figures for this servo."""
    known = ", ".join(map(model_title, known_models()))
    return "" if dump.model else f"id {dump.id} is model {dump.title}, which is none of {known}"


def _build_findings(
    figures: Figures, dumps: Mapping[str, Dump], supply: Supply
) -> Iterator[Finding]:
    """Say how the arm differs from the usual one. Grippers are built with any servo."""
    odd = [
        f"{label(joint.name, dump.id)} is {dump.title}, not {model_title(joint.servo.model)}"
        for joint in figures.joints
        if (dump := dumps.get(joint.name))
        and dump.model
        and dump.model.name != joint.servo.model.name
    ]
    if odd and figures.delay_s is not None:
        cause = f"the model file was measured on other servos ({'; '.join(odd)})"
        yield Finding(cause, f"leave out {argument('model')}, and run `so106 identify` on this arm")
    elif odd and len({dump[reg.MODEL] for name, dump in dumps.items() if name != GRIPPER}) > 1:
        cure = "unless the arm is built so, check that each servo has its joint's id"
        yield Finding("; ".join(odd), cure, fatal=False)
    low = {name: dump for name, dump in dumps.items() if dump.low_voltage}
    if (dump := next(iter(low.values()), None)) and dump.volts <= dump[reg.MAX_VOLTAGE] / 10:
        who = "every servo" if len(low) == len(figures.names) else ", ".join(low)
        cure = f"never give this arm more than {dump[reg.MAX_VOLTAGE] / 10:.1f} V"
        if (share := dump.volts / supply.volts) < 0.9:
            cure = f"it has {share:.0%} of its torque; for all of it, {supply.advice}, but {cure}"
        yield Finding(f"{who} is model {dump.title}, on {dump.volts:.1f} V", cure, fatal=False)


def _servo_findings(name: str, dump: Dump, supply: Supply) -> Iterator[Finding]:
    if unknown := unknown_model(dump):
        yield Finding(unknown, f"fit one of those to {name}")
        return
    who, temperature = label(name, dump.id), dump[reg.TEMPERATURE]
    alarms = dump.error & reg.ANY_ALARM
    if alarms & reg.Alarm.CURRENT and not dump[reg.TORQUE_ENABLE]:  # Only torque on clears it.
        alarms ^= reg.Alarm.CURRENT
        yield Finding(f"{who} has cut out on over-current", "take the load off", fatal=False)
    if over := over_voltage(who, dump, dump.volts, supply):
        yield Finding(over)
    elif alarms:
        cause, cure = reg.describe_alarms(alarms)
        cure += f"; {supply.advice}" if alarms & reg.Alarm.VOLTAGE else ""
        yield Finding(f"{who} reports {cause}, at {dump.volts:.1f} V and {temperature} °C", cure)
    elif _too_hot(dump):
        yield Finding(f"{who} is at {temperature} °C, about to cut out", "let it cool")
    elif dump.volts < supply.min_v:
        yield Finding(f"{who}, model {dump.title}, has only {dump.volts:.1f} V", supply.advice)
    if dump.seems_reversed:
        cause = f"{who} has phase {dump[reg.PHASE]}, which may reverse its loop"
        yield Finding(cause, "a new servo has 12 in register 18", fatal=False)
    if dump[reg.ANGULAR_RESOLUTION] != 1:
        cause = f"{who} has angular resolution {dump[reg.ANGULAR_RESOLUTION]}"
        yield Finding(cause, "set register 30 to 1 with Feetech's tool")
    if min(dump[reg.MAX_TORQUE] / 10, dump[reg.OVERLOAD_THRESHOLD]) < 10:
        cause = f"{who} is set to give under 10 % of its torque"
        yield Finding(cause, "restore registers 16 and 36 with Feetech's tool")


def calibration_findings(calibration: Calibration, dumps: Mapping[str, Dump]) -> list[Finding]:
    """Check that the calibration is this arm's, and that each joint can take torque where it is."""
    present = [(joint, dumps[joint.name]) for joint in calibration.joints if joint.name in dumps]
    mismatches = []
    for joint, dump in present:
        who, offset = label(joint.name, joint.id), dump[reg.HOMING_OFFSET]
        swept = (joint.range_min, joint.range_max)
        if offset != joint.homing_offset:
            mismatches.append(f"{who} has offset {offset}, the file {joint.homing_offset}")
        # LeRobot stores the range in the servo, which tells two arms with equal offsets apart.
        elif not calibration.confirmed and dump.limits not in (swept, (0, reg.LAST_TICK)):
            mismatches.append(f"{who} has limits {dump.limits}, the file {swept}")
    if mismatches:
        cause = f"the calibration does not match these servos ({'; '.join(mismatches)})"
        return [Finding(cause, "pass this arm's file, or run `so106 calibrate`")]
    # In other modes the position register means something else.
    placed = (_place_finding(joint, dump) for joint, dump in present if dump[reg.MODE] == 0)
    return [finding for finding in placed if finding]


def _place_finding(joint: JointCalibration, dump: Dump) -> Finding | None:
    who, tick = label(joint.name, joint.id), joint.nearest(dump.tick)
    if dump[reg.TORQUE_ENABLE] == 1 and dump[reg.POSITION] != dump.tick:
        # With multi-turn off, its goal would lie a turn away.
        cause = f"{who} is holding at tick {dump[reg.POSITION]}, beyond one turn"
        return Finding(cause, "support the arm, and switch it off and on")
    cure = "turn it by hand toward the middle of its range"
    if not EDGE_TICKS <= tick <= reg.LAST_TICK - EDGE_TICKS:
        return Finding(f"{who} is at or past its encoder's seam (tick {dump.tick})", cure)
    swept = (joint.range_min, joint.range_max)
    widen = "widen registers 9 and 11 with Feetech's tool"
    for (low, high), slack, what, otherwise in (
        (swept, _RANGE_SLACK_TICKS, "its calibrated range", "run `so106 calibrate`"),
        (dump.limits, _CLAMP_SLACK_TICKS, "the limits stored in its servo", widen),
    ):
        if (past := max(low - tick, tick - high)) > slack:
            cause = f"{who} is {past * TICK_RAD:.2f} rad outside {what}"
            return Finding(cause, f"{cure}; if it is there already, {otherwise}")
    return None


def refuse_if_fatal(findings: Sequence[Finding]) -> None:
    """Raise one report of all the findings, if any of them is fatal."""
    if any(finding.fatal for finding in findings):
        raise So106Error(" | ".join(map(str, findings)))
