"""Robot files: the built-in arms, and a user's variant that `extends` one of them."""

from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

from so106_core.arrays import Array, floats
from so106_core.documents import naming, read_document, user_path
from so106_core.errors import Refusal, So106Error
from so106_core.robot import DEFAULT_ROBOT
from so106_core.values import check_version, unknown
from so106_description.entries import LENGTH_M, boxes, numbers

ROBOTS = (DEFAULT_ROBOT, "so101")
ROBOT_HELP = f"The arm: {', '.join(ROBOTS)} or a robot file"
_HERE = Path(__file__).parent


@cache
def _built_in(name: str) -> Any:
    return read_document(_HERE / f"{name}.yaml")


def robot_name(robot: str | Path) -> str:
    """Return a built-in arm's name, or else the absolute path of a robot file."""
    if (name := str(robot).lower().replace("-", "")) in ROBOTS:
        return name
    if not user_path(robot).is_file():
        choices = ", ".join(ROBOTS)
        raise So106Error(f"unknown robot {str(robot)!r:.200}: choose {choices} or a robot file")
    return str(user_path(robot).resolve())


def read_robot(name: str) -> dict[str, Any]:
    """Return a robot's whole table, unchecked and not to be changed. Errors name the file."""
    servos = {"servos": _built_in("servos")["servos"]}
    if name in ROBOTS:
        return dict(servos | _built_in(f"robots/{name}"))
    document = read_document(name)
    with naming(name):
        if not isinstance(document, dict) or not {"extends", "base"} & set(document):
            raise Refusal(f"a robot file needs the key extends: {' or '.join(ROBOTS)}")
        check_version(document.get("version", 1), 1)
        if "extends" not in document:  # A whole arm, such as an edited copy of a built-in one.
            return dict(_merged(servos, document))
        if (parent := str(document.pop("extends")).lower().replace("-", "")) not in ROBOTS:
            with naming("extends"):
                raise unknown("robot", parent, ROBOTS)
        return _extended(deepcopy(read_robot(parent)), document)


def _merged(old: Any, new: Any) -> Any:
    """Lay one table over another, key by key. A list replaces a list."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def _extended(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    joints, names = table["joints"], [joint["name"] for joint in table["joints"]]
    if (model := changes.pop("servo_model", None)) is not None:
        if str(model) not in (known := _merged(table["servos"], changes.get("servos") or {})):
            with naming("servo_model"):
                raise unknown("servo", model, known)
        for owner in (*joints, table["tools"]["gripper"]["jaws"]):
            owner["servo"]["model"] = model
    with naming("joints"):
        given = _by_name(changes.pop("joints", None) or {})
        for name in given.keys() - names:
            raise unknown("joint", name, names)
        for i, name in enumerate(names):
            if "shift" in given.get(name, {}):
                with naming(name):
                    _shift(table, i, numbers(given[name], "shift", 3, *LENGTH_M))
    # Shifts come first, so that a figure which the file gives stands as it is.
    for i, name in enumerate(names):
        joints[i] = _merged(joints[i], given.get(name, {}))
        joints[i].pop("shift", None)
    return dict(_merged(table, changes))


def _by_name(entries: Any) -> dict[str, dict[str, Any]]:
    if isinstance(entries, list) and all(isinstance(e, dict) and "name" in e for e in entries):
        if len(named := {str(entry["name"]): entry for entry in entries}) < len(entries):
            raise Refusal("a joint is given twice: keep one")
        entries = named
    if not isinstance(entries, dict) or not all(isinstance(e, dict) for e in entries.values()):
        raise Refusal("give each joint's name, with the keys that change under it")
    return entries


def _shift(table: dict[str, Any], first: int, shift: Array) -> None:
    """Move a joint and all beyond it. The link before it stretches to keep up."""
    joints = table["joints"]
    before = joints[first - 1] if first else {"point": (0, 0, 0), "link": table["base"]}
    start, end = floats(before["point"]), floats(joints[first]["point"])
    corners = boxes(before["link"], "boxes")
    corners += shift * (abs(corners - end) < abs(corners - start))  # Faces at that end follow.
    if (corners[:, 1] <= corners[:, 0]).any():
        raise Refusal(f"shift is {shift.tolist()}, which leaves nothing of the link before it")
    before["link"]["boxes"] = corners.tolist()
    before["link"]["com"] = (before["link"]["com"] + shift / 2).tolist()
    for joint in joints[first:]:
        joint["point"] = (joint["point"] + shift).tolist()
        for key in ("boxes", "com") if "link" in joint else ():
            joint["link"][key] = (joint["link"][key] + shift).tolist()
