"""Reading a leader arm's servos. Nothing is ever written to them."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus, Port, Reply
from so106_control.feetech.calibration import (
    JointCalibration,
    follow,
    guess_zero,
    has_stops,
    usual_ids,
)
from so106_control.feetech.calibration_file import MIN_SPAN_TICKS, load_calibration
from so106_core.documents import read_document
from so106_core.errors import So106Error
from so106_core.robot import GRIPPER, TICK_RAD, Figures
from so106_description.figures import load_figures
from so106_teleop.mirror import YAW

SILENT_AFTER_S = 2.0  # The arm holds from the first lost reading. This is only when to give up.

_SETTINGS = reg.TORQUE_ENABLE.end  # So many bytes, from address 0, hold all that is checked.
_CALIBRATE = "calibrate it with `lerobot-calibrate`, or pass its file with --calibration"


def _figures(stock: bool, jaws: bool = True) -> Figures:
    return load_figures("gripper" if jaws else "none", "so101" if stock else "so106")


def load_leader(path: str | Path) -> tuple[JointCalibration, ...]:
    """Read a leader's calibration, LeRobot's or ours. Its joints tell the kind of leader."""
    document = read_document(path)
    names = document.get("joints", document) if isinstance(document, dict) else None
    names = names if isinstance(names, dict) else {YAW: None}  # The reader says what is wrong.
    return load_calibration(path, _figures(YAW not in names, GRIPPER in names)).joints


class LeaderArm:
    """Opens a leader, or raises `So106Error`.

    With no `joints`, the calibration is the one that LeRobot has stored in the servos.
    """

    def __init__(self, port: Port, joints: tuple[JointCalibration, ...] | None = None) -> None:
        port.open()
        self._port, self._bus = port, Bus(port)
        ids = [joint.id for joint in joints] if joints else usual_ids(_figures(False)).values()
        replies = {servo: self._bus.read_patiently(servo, 0, _SETTINGS) for servo in ids}
        settings = {servo: reply.data for servo, reply in replies.items() if reply}
        if not settings:
            raise So106Error(f"no servo answers on {port.name}: check the leader's power and cable")
        self.joints = joints or _stored(settings)
        self._groups: defaultdict[int, list[int]] = defaultdict(list)  # Models are read apart.
        for joint in self.joints:
            if joint.id not in settings:
                raise _silent(joint.name, joint.id)
            _check(joint, settings[joint.id])
            self._groups[reg.MODEL.decode(settings[joint.id])].append(joint.id)
        self._ticks: dict[int, int] = {}
        self._heard_s = dict.fromkeys(self.joints, port.now())
        self._asked_s = port.now()

    @property
    def stock(self) -> bool:
        """Whether it is an SO-101's."""
        return all(joint.name != YAW for joint in self.joints)

    def read(self) -> dict[str, float] | None:
        """Return each joint [rad] and the gripper [0 shut, 1 open], or None if a reply was lost.

        Raises `So106Error` if the port has gone, or a servo stays silent.
        """
        replies: dict[int, Reply] = {}
        now_s = self._port.now()
        if now_s - self._asked_s > SILENT_AFTER_S:  # The silence was our own.
            self._heard_s = dict.fromkeys(self.joints, now_s)
        self._asked_s = now_s
        for ids in self._groups.values():
            replies |= self._bus.sync_read(ids, reg.POSITION.address, reg.POSITION.size)
        self._heard_s |= {joint: now_s for joint in self.joints if joint.id in replies}
        silent = [joint for joint, at_s in self._heard_s.items() if now_s - at_s > SILENT_AFTER_S]
        if silent and not replies:
            raise So106Error("the leader's servos have stopped answering: check its power")
        if silent:
            raise _silent(silent[0].name, silent[0].id)
        if len(replies) < len(self.joints):
            return None
        return {joint.name: self._value(joint, replies[joint.id].data) for joint in self.joints}

    def _value(self, joint: JointCalibration, data: bytes) -> float:
        """Ticks run on past the encoder's seam, or a wrist would swing a whole turn there."""
        reading, last = reg.POSITION.decode(data, reg.POSITION.address), self._ticks.get(joint.id)
        tick = joint.nearest(reading) if last is None else follow(last, reading)
        self._ticks[joint.id], angle = tick, joint.angle(tick)
        span_rad = (joint.range_max - joint.range_min) * TICK_RAD
        return angle / span_rad if joint.name == GRIPPER else angle


def _silent(name: str, servo: int) -> So106Error:
    return So106Error(f"the leader's {name} (id {servo}) does not answer: check its cable")


def _stored(settings: dict[int, bytes]) -> tuple[JointCalibration, ...]:
    """Six servos are an SO-101's, unless the last turns freely: a roll does, and no gripper."""
    ranges = {
        i: (reg.MIN_POSITION.decode(s), reg.MAX_POSITION.decode(s)) for i, s in settings.items()
    }
    whole, last = (0, reg.LAST_TICK), len(_figures(False).names)
    figures = _figures(stock=last not in ranges and ranges.get(last - 1) != whole)
    joints = []
    for servo, name in enumerate(figures.names, 1):
        if servo not in ranges:
            raise _silent(name, servo)
        low, high = ranges[servo]
        if high - low < MIN_SPAN_TICKS or ((low, high) == whole and has_stops(figures, name)):
            raise So106Error(f"the leader's {name} stores no calibration: {_CALIBRATE}")
        offset, zero = (
            reg.HOMING_OFFSET.decode(settings[servo]),
            guess_zero(figures, name, low, high, 1),
        )
        joints.append(JointCalibration(name, servo, offset, low, high, zero, 1))
    return tuple(joints)


def _check(joint: JointCalibration, settings: bytes) -> None:
    if (offset := reg.HOMING_OFFSET.decode(settings)) != joint.homing_offset:
        raise So106Error(
            f"the leader's {joint.name} stores the homing offset {offset}, and the file has "
            f"{joint.homing_offset}: the file is another arm's, or is out of date"
        )
    if reg.TORQUE_ENABLE.decode(settings) == 1:
        raise So106Error(
            f"{joint.name} has its torque on, so this may be the follower's port: "
            "if it is the leader's, hold the leader, and switch its power off and on"
        )
