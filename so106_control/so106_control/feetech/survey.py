"""Reads every servo's registers and finds what is wrong. Nothing here writes to a servo."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from so106_control.feetech import registers as reg
from so106_control.feetech.bus import PATIENT_WAITS_S, Bus, PortError
from so106_control.feetech.calibration import Calibration, JointCalibration
from so106_description.errors import So106Error
from so106_description.figures import GRIPPER, TICK_RAD, TICKS_PER_TURN, Figures, load_figures

MIN_SUPPLY_V = 9.0  # These are 12 V servos, and their stiffness falls with the supply.
_COOL_MARGIN_C = 3
_EDGE_TICKS = 16  # Nearer the seam than this, a nudge starts a full turn.
_RANGE_SLACK_TICKS = 170  # 15°
_CLAMP_SLACK_TICKS = 34  # 3°: a servo clamps goals to its stored limits, and so jumps to them.
_FIRST_LIVE = reg.TORQUE_ENABLE.address


@dataclass(frozen=True)
class Dump:
    """One servo's registers at one time. Index it with a `Register`."""

    id: int
    error: int
    table: bytes

    def __getitem__(self, register: reg.Register) -> int:
        return register.decode(self.table)

    @property
    def firmware(self) -> str:
        return f"{self[reg.FIRMWARE_MAJOR]}.{self[reg.FIRMWARE_MINOR]}"

    @property
    def volts(self) -> float:
        return self[reg.VOLTAGE] / 10

    @property
    def tick(self) -> int:
        """The position within one turn. Some servos count on past 4095."""
        return self[reg.POSITION] % TICKS_PER_TURN

    @property
    def limits(self) -> tuple[int, int]:
        """The ticks to which the servo clamps its goal."""
        return self[reg.MIN_POSITION], self[reg.MAX_POSITION] or reg.LAST_TICK

    def model_name(self, figures: Figures) -> str:
        """The key in `figures.servo_models`, or the bare number of a model that is not there."""
        names = {model.model_number: name for name, model in figures.servo_models.items()}
        return names.get(self[reg.MODEL], f"model {self[reg.MODEL]}")


@dataclass(frozen=True)
class Finding:
    """One problem. A fatal one keeps torque off."""

    cause: str
    cure: str = ""  # Empty where the cause gives it.
    fatal: bool = True

    def __str__(self) -> str:
        return f"{self.cause}: {self.cure}" if self.cure else self.cause


def label(name: str, servo: int) -> str:
    return f"{name} (id {servo})"


def read_dump(bus: Bus, servo: int) -> Dump | None:
    stored = bus.read_patiently(servo, 0, _FIRST_LIVE)
    live = stored and bus.read_patiently(servo, _FIRST_LIVE, reg.TEMPERATURE.end - _FIRST_LIVE)
    if not stored or not live:
        return None
    return Dump(servo, live.error, stored.data[:_FIRST_LIVE] + live.data)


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
    for name, dump in dumps.items():
        if _too_hot(dump):  # Lone bad samples occur.
            dump = read_dump(bus, dump.id) or dump
        findings += _servo_findings(
            name, replace(dump, error=dump.error & ~ignored_alarms), figures
        )
    if GRIPPER not in ids and dumps:
        spare = load_figures().servos[-1].id
        if spare not in ids.values() and bus.read(spare, 0, 1, PATIENT_WAITS_S[0]):
            cause = f"a servo answers at id {spare}, but the model carries no gripper"
            findings.append(Finding(cause, "if one is fitted, pass --tool gripper", fatal=False))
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
        return Finding(cause, "check the 12 V supply, the first servo cable and the adapter's mode")
    cure = "check the cable that leads to it; a new servo needs `so106 setup-servo`"
    if list(absent) == [GRIPPER]:
        cure += "; with no gripper, pass --tool none"
    return Finding(cause, cure)


def _too_hot(dump: Dump) -> bool:
    return dump[reg.TEMPERATURE] > dump[reg.MAX_TEMPERATURE] - _COOL_MARGIN_C


def model_finding(name: str, dump: Dump, figures: Figures) -> Finding | None:
    """Check that the servo is of its joint's model. Grippers are built with either."""
    model, wanted = dump.model_name(figures), figures.servos[figures.names.index(name)].model.name
    if model == wanted or (name == GRIPPER and model in figures.servo_models):
        return None
    cause = f"id {dump.id} is {model.upper()}, but {name} takes {wanted.upper()}"
    return Finding(cause, "check that each servo has its joint's id")


def _servo_findings(name: str, dump: Dump, figures: Figures) -> Iterator[Finding]:
    if wrong_model := model_finding(name, dump, figures):
        yield wrong_model
        return
    who, temperature = label(name, dump.id), dump[reg.TEMPERATURE]
    if dump.error & reg.ANY_ALARM:
        cause, cure = reg.describe_alarms(dump.error)
        yield Finding(f"{who} reports {cause}, at {dump.volts:.1f} V and {temperature} °C", cure)
    elif _too_hot(dump):
        yield Finding(f"{who} is at {temperature} °C, about to cut out", "let it cool")
    elif dump.volts < MIN_SUPPLY_V:
        yield Finding(f"{who} has only {dump.volts:.1f} V", "use a 12 V supply")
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
    if not _EDGE_TICKS <= tick <= reg.LAST_TICK - _EDGE_TICKS:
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
