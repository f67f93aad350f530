"""How each servo sits in its joint, and the LeRobot calibration that says so."""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from so106_core.errors import So106Error
from so106_core.robot import GRIPPER, TICK_RAD, TICKS_PER_TURN, Figures
from so106_core.values import read_count

_LAST_TICK = TICKS_PER_TURN - 1
_LEROBOT_RANGES = {
    "id": (0, 253),
    "drive_mode": (0, 1),
    "homing_offset": (-2047, 2047),
    "range_min": (0, _LAST_TICK),
    "range_max": (0, _LAST_TICK),
}


@dataclass(frozen=True)
class Mounting:
    """With its stored offset, the servo reports  zero_tick + direction × angle / TICK_RAD."""

    id: int
    zero_tick: float = 2048.0  # For the gripper: when it is closed.
    direction: int = 1
    homing_offset: int = 0
    limits: tuple[int, int] = (0, _LAST_TICK)  # The stored position limits.
    travel_rad: float | None = None  # The gripper's, from closed to open. None: as in the figures.


def centred(figures: Figures) -> dict[str, Mounting]:
    """Every horn fitted at mid-travel and every joint calibrated, as the maker's guide has it."""
    return {
        name: _calibrated(figures, i, _LAST_TICK / 2, 1, 0) for i, name in enumerate(figures.names)
    }


def lopsided(figures: Figures, seed: int = 0) -> dict[str, Mounting]:
    """Horns fitted up to 30° off centre, arbitrary homing offsets, and wrist_yaw reversed."""
    draw = random.Random(seed).randint
    return {
        name: _calibrated(
            figures,
            i,
            _LAST_TICK / 2 + draw(-340, 340),
            -1 if name == "wrist_yaw" else 1,
            draw(-2000, 2000),
        )
        for i, name in enumerate(figures.names)
    }


def to_lerobot(mountings: Mapping[str, Mounting]) -> dict[str, dict[str, int]]:
    """What the servos store, as LeRobot's calibration file, with `drive_mode` set truly."""
    return {
        name: {
            "id": mounting.id,
            "drive_mode": int(mounting.direction < 0),
            "homing_offset": mounting.homing_offset,
            "range_min": mounting.limits[0],
            "range_max": mounting.limits[1],
        }
        for name, mounting in mountings.items()
    }


def from_lerobot(figures: Figures, document: Any) -> dict[str, Mounting]:
    """The arm that a LeRobot calibration is right for: each range is centred on its joint's."""
    mountings = {}
    if isinstance(document, dict) and "wrist_yaw" in {*document} - {*figures.names}:
        raise So106Error("it has wrist_yaw, which this arm has not: pass --robot so106")
    for i, name in enumerate(figures.names):
        given = document.get(name) if isinstance(document, dict) else None
        if not isinstance(given, dict):
            other = ", or for an SO-101 pass --robot so101" if name == "wrist_yaw" else ""
            raise So106Error(f"no entry for {name}: give this arm's LeRobot calibration{other}")
        entry = {}
        for key, (low, high) in _LEROBOT_RANGES.items():
            entry[key] = read_count(f"{key} of {name}", given.get(key), low, high)
        first, last = entry["range_min"], entry["range_max"]
        if last - first < 64:
            raise So106Error(f"range_max of {name} must be well above its range_min")
        direction = -1 if entry["drive_mode"] else 1
        travel_rad = (last - first) * TICK_RAD if name == GRIPPER else None
        middle = (last - first) / 2 if name == GRIPPER else _middle_and_reach(figures, i)[0]
        zero = (first + last) / 2 - direction * middle
        offset = entry["homing_offset"]
        mountings[name] = Mounting(entry["id"], zero, direction, offset, (first, last), travel_rad)
    return mountings


def _middle_and_reach(figures: Figures, i: int) -> tuple[float, float]:
    """The middle of a joint's limits, and half their span [ticks]."""
    low, high = (
        bound[i] * figures.gearing[i] / TICK_RAD for bound in (figures.lower, figures.upper)
    )
    return float(low + high) / 2, float(high - low) / 2


def _calibrated(figures: Figures, i: int, centre: float, direction: int, offset: int) -> Mounting:
    middle, reach = _middle_and_reach(figures, i)
    first = round(centre - min(reach, centre, _LAST_TICK - centre))
    limits = (first, round(2 * centre) - first)
    return Mounting(figures.servos[i].id, centre - direction * middle, direction, offset, limits)
