"""Turns a robot file's table into `Figures`, and refuses any figure that cannot be right."""

import math
from typing import Any

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.documents import naming
from so106_core.errors import Refusal
from so106_core.robot import BASE_FRAME, Box, Figures, Hinge, Jaws, Joint, Link, Servo, ServoModel
from so106_core.values import numbers_or_nan, read_count, read_number, unknown
from so106_description.entries import LENGTH_M, boxes, numbers, table

# The joints that the closed forms cover, with the direction of each axis at zero, either way round.
AXES = {
    "shoulder_pan": "z",
    "shoulder_lift": "y",
    "elbow_flex": "y",
    "wrist_flex": "y",
    "wrist_yaw": "z",
    "wrist_roll": "x",
}
_KEYS = ("servos", "base", "joints", "flange_axes", "tools", "poses")
_PAIRS = ("excluded_pairs", "close_pairs", "grazing_pairs")
_BODY = ("boxes", "mass", "com", "inertia")
_SERVO_COUNTS = {"model_number": (0, 65535), "start_force": (0, 254), "dead_zone": (0, 32)}
_SERVO_RANGES = {
    "volts": (4.0, 25.0),
    "full_duty_torque": (0.1, 50.0),
    "back_emf": (0.01, 10.0),
    "viscous": (0.0, 5.0),
    "friction": (0.001, 2.0),
    "load_friction": (0.0, 0.9),
    "stiction": (0.0, 0.9),
    "stiction_speed": (0.01, 3.0),
    "armature": (0.001, 0.5),
    "max_speed": (0.5, 30.0),
    "stall_torque": (0.1, 30.0),
    "no_load_speed": (0.5, 30.0),
    "backlash": (0.0, 0.1),
}
_OWN_NAMES = (
    BASE_FRAME,
    "world",
    "flange",
    "tcp",
    "left_finger",
    "right_finger",
    "gripper_opening",
)
_LOOSE_M = 0.02  # The furthest that a joint or a centre of mass may lie outside its link's boxes.
_Models = dict[str, ServoModel]


def build_figures(document: dict[str, Any], robot: str, tool: str) -> Figures:
    """Return the arm with one of the table's tools, or raise `Refusal` with the key and cause."""
    table(document, _KEYS, ("version", "supply_volts", *_PAIRS))
    models = fitted = _servo_models(document["servos"])
    if "supply_volts" in document:
        volts = read_number("supply_volts", document["supply_volts"], 4.5, 25.0, "V")
        fitted = {name: model.at_volts(volts) for name, model in models.items()}
    entries = _joint_entries(document["joints"])
    flange = _flange(document, entries[-1])
    with naming("tools"):
        tools = _named(document["tools"])
        if tool not in tools:
            raise Refusal(f"the key {tool} is missing")
        with naming(tool):
            entry = table(tools[tool], ("tcp", *_BODY), ("jaws",))
            tcp, tool_link = flange.copy(), _link("tool_link", entry, flange)
            tcp[:3, 3] += flange[:3, :3] @ numbers(entry, "tcp", 3, *LENGTH_M)
            with naming("jaws"):
                jaws = _jaws(entry["jaws"], fitted) if entry.get("jaws") else None
    with naming("base"):
        base = _link(BASE_FRAME, table(document["base"], _BODY, ("name",)), np.eye(4))
    joints: list[Joint] = []
    for entry in entries:
        with naming(f"joints: {entry['name']}"):
            joints.append(_joint(entry, fitted, tool_link if entry is entries[-1] else None))
            _check_place(joints[-1], joints[:-1], base)
    links = [base.name, *(joint.link.name for joint in joints)]
    pairs: Any = {key: _pairs(document, key, links) for key in _PAIRS}
    poses = _poses(document["poses"], joints)
    figures = Figures(
        tool, base, (*joints,), flange, tcp, jaws, poses, models, robot=robot, **pairs
    )
    _check_servos(figures)
    return figures


def _named(entries: Any) -> dict[str, Any]:
    if not isinstance(entries, dict) or not entries:
        raise Refusal(f"it is {entries!r:.40}: give each one's name, with its figures under it")
    return {str(name): entry for name, entry in entries.items()}


def _servo_models(entries: Any) -> _Models:
    models = {}
    with naming("servos"):
        for name, entry in _named(entries).items():
            with naming(name[:40]):
                table(entry, (*_SERVO_COUNTS, *_SERVO_RANGES))
                values: Any = {k: read_count(k, entry[k], *r) for k, r in _SERVO_COUNTS.items()}
                values |= {k: read_number(k, entry[k], *r) for k, r in _SERVO_RANGES.items()}
            models[name] = ServoModel(name, **values)
    return models


def _joint_entries(entries: Any) -> list[dict[str, Any]]:
    listed = entries if isinstance(entries, list) else []
    names = [entry.get("name") for entry in listed if isinstance(entry, dict)]
    if len(names) < len(listed) or names not in ([*AXES], [n for n in AXES if n != "wrist_yaw"]):
        raise Refusal(
            f"joints: the solvers cover a list of {', '.join(AXES)}, in this order, and the same "
            f"without wrist_yaw, not {names!r:.200}"
        )
    for entry in listed:
        with naming(f"joints: {entry['name']}"):
            keys = ("name", "servo", "point", "axis", "limits", "integral_rate", "link")
            table(entry, keys[:-1] if entry is listed[-1] else keys)
            numbers(entry, "point", 3, *LENGTH_M)
    return listed


def _flange(document: dict[str, Any], last: dict[str, Any]) -> Array:
    axes, flange = numbers_or_nan(document["flange_axes"]), np.eye(4)
    if axes.shape != (3, 3) or not (
        abs(np.cross(axes[0], axes[1]) - axes[2]).max() < 1e-3
        and abs(axes @ axes.T - np.eye(3)).max() < 1e-3
    ):
        raise Refusal("flange_axes must be three unit vectors, at right angles and right-handed")
    z = axes[2] / np.linalg.norm(axes[2])
    y = np.cross(z, axes[0]) / np.linalg.norm(np.cross(z, axes[0]))
    flange[:3] = np.column_stack([np.cross(y, z), y, z, floats(last["point"])])
    return flange


def _servo(entry: Any, models: _Models) -> Servo:
    with naming("servo"):
        table(entry, ("id", "model", "p", "d"))
        if (model := str(entry["model"]).lower()) not in models:
            raise unknown("model", entry["model"], models)
        p, d = read_count("p", entry["p"], 4, 64), read_count("d", entry["d"], 0, 254)
        return Servo(read_count("id", entry["id"], 0, 253), models[model], p, d)


def _boxes(entry: Any, key: str, *, single: bool = False) -> tuple[Box, ...]:
    return tuple(Box((lo + hi) / 2, (hi - lo) / 2) for lo, hi in boxes(entry, key, single=single))


def _link(name: str, entry: dict[str, Any], frame: Array) -> Link:
    """Read a link whose figures are given in `frame`. Its boxes grow to hold any tilt of that."""
    rotation, origin = frame[:3, :3], frame[:3, 3]
    xx, yy, zz, xz = numbers(entry, "inertia", 4, -0.1, 0.1, "kg·m²")
    inertia = floats([[xx, 0, xz], [0, yy, 0], [xz, 0, zz]])
    least, middle, most = np.linalg.eigvalsh(inertia)
    if least < 1e-9 or least + middle < most:
        raise Refusal(f"inertia is {entry['inertia']}, which no body has: give Ixx, Iyy, Izz, Ixz")
    placed = tuple(
        Box(origin + rotation @ box.centre, np.abs(rotation) @ box.half_size)
        for box in _boxes(entry, "boxes")
    )
    com = origin + rotation @ numbers(entry, "com", 3, *LENGTH_M)
    mass = read_number("mass", entry["mass"], 0.0005, 3.0, "kg")
    return Link(name, placed, mass, com, rotation @ inertia @ rotation.T)


def _joint(entry: dict[str, Any], models: _Models, link: Link | None) -> Joint:
    axis, along = numbers(entry, "axis", 3, -1, 1, ""), AXES[entry["name"]]
    if abs(axis).tolist() != [float(letter == along) for letter in "xyz"]:
        raise Refusal(f"axis is {entry['axis']}: the solvers cover only a unit axis along ±{along}")
    lower, upper = numbers(entry, "limits", 2, -math.pi - 1e-3, math.pi + 1e-3, "rad").tolist()
    if not (lower <= 0.0 <= upper and upper - lower >= 0.1):
        raise Refusal(f"limits is {entry['limits']}: give the lower, then the upper, around 0")
    if link is None:
        with naming("link"):
            body = table(entry["link"], ("name", *_BODY))
            link = _link(str(body["name"]), body, np.eye(4))
            if not link.boxes:
                raise Refusal("boxes is empty, so nothing would keep this link from collisions")
    rate = read_number("integral_rate", entry["integral_rate"], 0.0, 20.0, "1/s")
    servo, limits = _servo(entry["servo"], models), (max(lower, -math.pi), min(upper, math.pi))
    return Joint(entry["name"], servo, floats(entry["point"]), axis, *limits, link, rate)


def _outside_m(point: Array, link: Link) -> float:
    gaps = (float((abs(point - box.centre) - box.half_size).max()) for box in link.boxes)
    return min(gaps, default=0.0)


def _check_place(joint: Joint, before: list[Joint], base: Link) -> None:
    """The geometry that the closed forms need, and boxes that lie where the links do."""
    parent, link = before[-1].link if before else base, joint.link
    taken = (
        *_OWN_NAMES,
        *(j.link.name for j in before),
        *["tool_link"] * (joint.name != "wrist_roll"),
    )
    if not link.name.isidentifier() or link.name in taken:
        raise Refusal(f"link: name is {link.name!r:.40}: give one word that no other link has")
    if (gap_m := max(_outside_m(joint.point, parent), _outside_m(joint.point, link))) > _LOOSE_M:
        cure = "to change a length, use shift, which moves the boxes too"
        raise Refusal(f"point is {gap_m:.3f} m outside the boxes of a link that it joins: {cure}")
    if link.name != "tool_link" and (gap_m := _outside_m(link.com, link)) > _LOOSE_M:
        raise Refusal(
            f"link: com is {gap_m:.3f} m outside its boxes: give it in base_link, at zero"
        )
    step = joint.point - before[-1].point if before else joint.point
    if joint.name in ("elbow_flex", "wrist_flex") and math.hypot(step[0], step[2]) < 0.02:
        raise Refusal(f"point: the solvers need this axis 0.02 m or more from {before[-1].name}'s")
    if before and before[-1].name == "wrist_yaw" and abs(step[1]) > 1e-12:
        raise Refusal("point: the solver needs this axis to meet wrist_yaw's: give both one y")


def _jaws(entry: Any, models: _Models) -> Jaws:
    table(entry, ("servo", "stroke", "travel", "force", "finger"), ("hinge",))
    least, usual, most = numbers(entry, "force", 3, 0.5, 200.0, "N").tolist()
    if not least <= usual <= most:
        raise Refusal(f"force is {entry['force']}: give the least, the default and the most")
    hinge = None
    if entry.get("hinge") is not None:
        with naming("hinge"):
            given = table(entry["hinge"], ("point", "closed", "fixed", "moving"))
            if not (moving := _boxes(given, "moving")):
                raise Refusal("moving is empty: give the jaw's boxes")
            closed = read_number("closed", given["closed"], -1.0, 1.0, "rad")
            hinge = Hinge(
                numbers(given, "point", 3, *LENGTH_M), closed, _boxes(given, "fixed"), moving
            )
    stroke = read_number("stroke", entry["stroke"], 0.005, 0.4, "m")
    travel = read_number("travel", entry["travel"], 0.3, 6.0, "rad")
    servo, finger = _servo(entry["servo"], models), _boxes(entry, "finger", single=True)[0]
    return Jaws(servo, stroke, travel, finger, (least, usual, most), hinge)


def _pairs(document: dict[str, Any], key: str, links: list[str]) -> tuple[set[str], ...]:
    pairs = document.get(key) or []
    with naming(key):
        for pair in pairs if isinstance(pairs, list) else [pairs]:
            if not isinstance(pair, list) or len(pair) != 2 or pair[0] == pair[1]:
                raise Refusal(f"{pair!r:.60} is not a list of two links")
            for name in pair:
                if name not in links:
                    raise unknown("link", name, links)
    return tuple(map(set, pairs))


def _poses(entries: Any, joints: list[Joint]) -> dict[str, Array]:
    with naming("poses"):
        table(entries, ("home", "park"))
        poses = {
            key: numbers(entries, key, len(joints), -math.pi, math.pi, "rad") for key in entries
        }
        for name, q in poses.items():
            for joint, angle in zip(joints, q, strict=True):
                if not joint.lower <= angle <= joint.upper:
                    limits = f"{joint.lower:.4g} to {joint.upper:.4g} rad"
                    raise Refusal(f"{name} has {joint.name} at {angle:g}, outside {limits}")
    return poses


def _check_servos(figures: Figures) -> None:
    owners: dict[int, str] = {}
    for name, servo in zip(figures.names, figures.servos, strict=True):
        if owners.setdefault(servo.id, name) != name:
            raise Refusal(f"servo: id: {owners[servo.id]} and {name} both have {servo.id}")
        if servo.model.volts > 1.1 * (rated := figures.servo_models[servo.model.name].volts):
            raise Refusal(f"supply_volts would harm {name}'s servo, which is made for {rated:g} V")
