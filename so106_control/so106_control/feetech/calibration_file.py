"""Reads our calibration files and LeRobot's, and writes ours."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from so106_control.feetech import registers as reg
from so106_control.feetech.calibration import Calibration, JointCalibration, guess_zero, has_stops
from so106_core.documents import naming, read_document, user_path, write_atomically
from so106_core.errors import Refusal, So106Error, argument
from so106_core.robot import GRIPPER, Figures
from so106_core.values import check_version, read_count, read_number

FORMAT = "so106-calibration"
VERSION = 1
MIN_SPAN_TICKS = 200  # 18°: less is a joint that was never swept.
_SEAM_SPAN_TICKS = 3800  # A joint with stops has such a range only if its sweep wrapped.
_MAX_BYTES = 100_000


def calibration_path(path: str | Path | None = None) -> Path:
    """Return `path`; or, if it is empty, where `so106 calibrate` saves by default."""
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    return user_path(path or Path(home, "so106", "calibration.json"))


def load_calibration(
    path: str | Path | None, figures: Figures, trusted: bool = False
) -> Calibration:
    """Read a file from `so106 calibrate`, or from LeRobot, whose zeros and directions are guessed.

    `trusted` also takes LeRobot's unswept range, 0 to 4095, for a joint that has stops.
    """
    with _entries(path, figures) as (entries, ours):
        ids = _ids(entries)
        joints = (_joint(name, ids[name], entries[name], figures, ours, trusted) for name in ids)
        return Calibration(tuple(joints), confirmed=ours)


def load_ids(path: str | Path, figures: Figures) -> dict[str, int]:
    """Read only the servo ids, from a file whose other values may be wrong."""
    with _entries(path, figures) as (entries, _):
        return _ids(entries)


@contextmanager
def _entries(path: str | Path | None, figures: Figures) -> Iterator[tuple[dict[str, Any], bool]]:
    """Give each joint's entry, and whether the file is ours. Errors raised within name the file."""
    path = calibration_path(path)
    if not os.path.exists(path):
        raise So106Error(
            f"there is no calibration at {path}: run `so106 calibrate`, "
            f"or pass a LeRobot file with {argument('calibration')}"
        )
    try:
        document = read_document(path, _MAX_BYTES)
        with naming(path):
            yield _unwrap(document, figures)
    except Refusal as damage:  # Any other error has a cure of its own.
        raise So106Error(f"{damage}; restore the file, or run `so106 calibrate`") from None


def is_lerobot_file(path: Path) -> bool:
    try:
        entries = read_document(path, _MAX_BYTES).values()
        return any("drive_mode" in entry for entry in entries if isinstance(entry, dict))
    except (So106Error, AttributeError):
        return False


def save_calibration(path: Path, calibration: Calibration) -> Path | None:
    """Save atomically. Any file that was there is kept beside it: return that copy's path."""
    joints = {joint.name: asdict(joint) for joint in calibration.joints}
    for entry in joints.values():
        del entry["name"]
    kept = None
    if path.is_file():
        names = (path.with_name(f"{path.name}.{n}.bak") for n in count(1))
        kept = next(name for name in names if not name.exists())
        try:
            shutil.copy2(path, kept)
        except OSError as error:
            raise So106Error(f"{path}: cannot keep a copy of it: {error.strerror}") from None
    document = {"format": FORMAT, "version": VERSION, "joints": joints}
    write_atomically(path, json.dumps(document, indent=2) + "\n")
    return kept


def _unwrap(document: Any, figures: Figures) -> tuple[dict[str, Any], bool]:
    if not isinstance(document, dict) or not document:
        raise Refusal("it is empty, or is not a table of joints")
    ours = bool({"format", "version", "joints"} & set(document))
    if ours:
        if document.get("format") != FORMAT or not isinstance(document.get("joints"), dict):
            raise Refusal("it is not a calibration from so106 or LeRobot")
        check_version(document.get("version"), VERSION)
        document = document["joints"]
    elif isinstance(document.get("homing_offset"), list):
        raise Refusal("it is in LeRobot's early format, whose offsets are not the servos'")

    known = (*figures.arm_names, GRIPPER)
    if {*document, GRIPPER} ^ {*known} == {"wrist_yaw"}:
        has, kind = ("has", "106") if "wrist_yaw" in document else ("has no", "101")
        cure = f"if so, pass {argument('robot', 'so' + kind)}; if not, run `so106 calibrate`"
        raise So106Error(f"it {has} wrist_yaw, so it may be an SO-{kind}'s: {cure}")
    for name in document:
        if name not in known:
            raise Refusal(f"{str(name)[:40]!r} is none of the joints ({', '.join(known)})")
    if missing := [name for name in figures.names if name not in document]:
        if missing == [GRIPPER]:
            cure = f"pass {argument('tool', 'none')}, or run `so106 calibrate`"
            raise So106Error(f"it has no gripper: {cure}")
        raise Refusal(f"it has no {', '.join(missing)}")
    return {name: document[name] for name in figures.names}, ours


def _number(name: str, entry: Any, key: str, low: int, high: int, whole: bool = True) -> float:
    if not isinstance(entry, dict) or key not in entry:
        raise Refusal(f"{name} has no {key}")
    value = int(entry[key]) if isinstance(entry[key], bool) else entry[key]
    return (read_count if whole else read_number)(f"{name}'s {key}", value, low, high)


def _ids(entries: dict[str, Any]) -> dict[str, int]:
    owners: dict[int, str] = {}
    for name, entry in entries.items():
        servo = int(_number(name, entry, "id", 0, reg.MAX_ID))
        if owners.setdefault(servo, name) != name:
            raise Refusal(f"{owners[servo]} and {name} both have id {servo}")
    return {name: servo for servo, name in owners.items()}


def _joint(
    name: str, servo: int, entry: Any, figures: Figures, ours: bool, trusted: bool
) -> JointCalibration:
    number = partial(_number, name, entry)
    offset = int(number("homing_offset", -reg.MAX_OFFSET, reg.MAX_OFFSET))
    low, high = (int(number(key, 0, reg.LAST_TICK)) for key in ("range_min", "range_max"))
    if high - low < MIN_SPAN_TICKS:
        raise Refusal(f"{name}'s range, {low} to {high}, is empty or was never swept")
    unswept = trusted and (low, high) == (0, reg.LAST_TICK)
    if high - low > _SEAM_SPAN_TICKS and has_stops(figures, name) and not unswept:
        raise So106Error(
            f"{name}'s range, {low} to {high}, is more than it can turn, so its sweep crossed "
            "the encoder's seam between 4095 and 0: run `so106 calibrate`, which can move the seam"
        )
    if ours:
        direction, zero = int(number("direction", -1, 1)), number("zero", low, high, whole=False)
        if direction == 0:
            raise Refusal(f"{name} has direction 0, which is not 1 or -1")
    else:
        direction = -1 if number("drive_mode", -1, 1) else 1
        zero = guess_zero(figures, name, low, high, direction)
    return JointCalibration(name, servo, offset, low, high, zero, direction)
