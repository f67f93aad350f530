"""Obstacles as visualization_msgs/MarkerArray bytes: edits on `obstacles`, the whole on `scene`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import lru_cache
from struct import Struct
from typing import Literal, NamedTuple

from so106_core.errors import Refusal
from so106_core.robot import BASE_FRAME
from so106_core.scene import MAX_OBSTACLES, Frame, Obstacle, Shape
from so106_core.values import read_number
from so106_ros.wire.cdr import Reader, Writer
from so106_ros.wire.geometry import check_pose_values, frame_name

Key = tuple[str, int]  # A marker's ns and id.
Action = Literal["add", "delete", "clear"]
GRASPED_NOTE = "grasped"

MAX_MARKERS = 2 * MAX_OBSTACLES + 1  # Enough to delete every obstacle and add as many.

_SHAPES: dict[int, Shape] = {1: "box", 2: "sphere", 3: "cylinder"}
_TYPES = {shape: number for number, shape in _SHAPES.items()}
_ACTIONS: dict[int, Action] = {0: "add", 2: "delete", 3: "clear"}
_ID_TYPE_ACTION = Struct("<3i")
_COLOUR = Struct("<4f")
_FIXED, _LOOSE, _GRASPED = (0.85, 0.55, 0.25, 0.85), (0.13, 0.5, 0.85, 1), (0.16, 0.75, 0.35, 1)
_FRAMES = "so106 frames"  # The `ns` of the arrows that stand for frames. Their `text` is the name.
_ARROW, _ARROW_SIZE = 0, (0.05, 0.004, 0.004)


class Edit(NamedTuple):
    """One marker. Only `add` has an obstacle."""

    action: Action
    key: Key
    obstacle: Obstacle | None = None
    note: str = ""  # Its `text`.


def key_of(name: str) -> Key:
    """The marker key of an obstacle that has only a name, as in a scene file."""
    return name, 0


def _name(key: Key) -> str:
    ns, number = key
    return ns if ns and number == 0 else f"{ns or 'marker'}/{number}"


def _mass(note: str) -> float | None:
    """A held object's `text` is its mass. Text with no digit in it is only a label."""
    if not any(map(str.isdigit, note)):
        return None
    if not (
        found := re.fullmatch(r"\s*(?:mass\s*[:=]?\s*)?([\d.]+(?:e-?\d+)?)\s*(kg|g)?\s*", note)
    ):
        raise Refusal(f"a held object's text is its mass, such as '0.2 kg', not {note[:40]!r}")
    return read_number("the mass", found[1]) / (1000 if found[2] == "g" else 1) or None


def _obstacle(name: str, marker_type: int, frame_id: str, values: list[float]) -> Obstacle:
    if marker_type not in _SHAPES:
        raise Refusal(f"type {marker_type} is not CUBE, SPHERE or CYLINDER")
    check_pose_values(values[:7])
    px, py, pz, x, y, z, w, *scale = values
    if not all(0 < edge < math.inf for edge in scale):
        raise Refusal(f"each scale must be a positive length in m, not {scale}")
    shape = _SHAPES[marker_type]
    across = scale[: {"box": 1, "sphere": 3, "cylinder": 2}[shape]]
    if max(across) > 1.001 * min(across):
        raise Refusal(f"a {shape} must be round: its diameters are {across}")
    radius = max(across) / 2
    size = {"box": tuple(scale), "sphere": (radius,), "cylinder": (radius, scale[2])}[shape]
    sine = math.hypot(x, y, z)
    per_part = math.copysign(2 * math.atan2(sine, abs(w)) / sine, w) if sine else 0.0
    rotation = x * per_part, y * per_part, z * per_part
    return Obstacle(name, shape, size, (px, py, pz), rotation, frame=frame_name(frame_id))


def _read_marker(reader: Reader) -> Edit:
    _, frame_id = reader.header(0.0)
    ns = reader.string()
    number, marker_type, action = reader.integers(_ID_TYPE_ACTION)
    values = reader.doubles(10).tolist()
    reader.skip(25)  # color, lifetime, frame_locked
    reader.skip(24 * reader.count(), 8)  # points
    reader.skip(16 * reader.count())  # colors
    reader.skip(reader.count())  # texture_resource
    reader.header(0.0)  # texture: header, format, data
    reader.skip(reader.count())
    reader.skip(reader.count())
    reader.skip(8 * reader.count())  # uv_coordinates
    note = reader.string()
    for _ in range(3):  # mesh_resource, and mesh_file's name and data
        reader.skip(reader.count())
    reader.skip(1)  # mesh_use_embedded_materials
    key = (ns, number)
    try:
        if action not in _ACTIONS:
            raise Refusal(f"action {action} is not ADD, DELETE or DELETEALL")
        if _ACTIONS[action] != "add":
            return Edit(_ACTIONS[action], key)
        marker_type = _TYPES["box"] if (ns, marker_type) == (_FRAMES, _ARROW) else marker_type
        obstacle = _obstacle(_name(key), marker_type, frame_id, values)
        return Edit(
            "add", key, replace(obstacle, mass=_mass(note)) if obstacle.held else obstacle, note
        )
    except Refusal as refusal:
        raise Refusal(f"marker {_name(key)[:60]!r}: {refusal}") from None


def _marker_count(reader: Reader) -> int:
    count = reader.count()
    if count > MAX_MARKERS:
        raise Refusal(f"the message has {count} markers: the limit is {MAX_OBSTACLES} obstacles")
    return count


def decode_edits(data: bytes) -> list[Edit]:
    """Read a MarkerArray, in order. One bad marker refuses it whole."""
    reader = Reader(data)
    return [_read_marker(reader) for _ in range(_marker_count(reader))]


@lru_cache(maxsize=2 * MAX_MARKERS)
def _pack_marker(edit: Edit, phase: int) -> bytes:
    """Return a marker's bytes, for a start `phase` bytes after a multiple of eight."""
    marker_type, values = 1, [0.0] * 6 + [1.0] + [0.0] * 3
    frame, note, colour = BASE_FRAME, edit.note, _FIXED
    if obstacle := edit.obstacle:
        angle = math.hypot(*obstacle.rotation)
        xyz = [part * math.sin(angle / 2) / angle if angle else 0.0 for part in obstacle.rotation]
        size, across = obstacle.size, 2 * obstacle.size[0]
        scale = {"box": size, "sphere": (across,) * 3, "cylinder": (across, across, size[-1])}
        marker_type, frame = (
            _ARROW if edit.key[0] == _FRAMES else _TYPES[obstacle.shape],
            obstacle.frame,
        )
        if obstacle.held and obstacle.mass:
            note = f"{obstacle.mass!r} kg"
        if obstacle.held or obstacle.loose:
            colour = _GRASPED if obstacle.held or note == GRASPED_NOTE else _LOOSE
        values = [*obstacle.position, *xyz, math.cos(angle / 2), *scale[obstacle.shape]]
    action = next(number for number, word in _ACTIONS.items() if word == edit.action)
    writer = Writer().raw(bytes(phase)).header(None, frame).string(edit.key[0])
    writer.raw(_ID_TYPE_ACTION.pack(edit.key[1], marker_type, action)).doubles(values)
    frame_locked = bytes([frame != BASE_FRAME])  # Or rviz would leave it where the tool was.
    writer.raw(_COLOUR.pack(*colour) + bytes(8) + frame_locked).count(0).count(0).string("")
    writer.header(None).string("").count(0).count(0)
    writer.string(note).string("").string("").count(0).raw(b"\0")
    return writer.finish()[4 + phase :]


def encode_edits(edits: list[Edit]) -> bytes:
    """Return a MarkerArray. Obstacles must be hashable, so their fields must be tuples."""
    writer = Writer().count(len(edits))
    for edit in edits:
        writer.raw(_pack_marker(edit, (len(writer.data) - 4) % 8))
    return writer.finish()


def encode_objects(objects: Sequence[Obstacle], grasped: Set[str]) -> bytes:
    """Return `sim/objects`. Poses are rounded, so that the bytes of objects at rest repeat."""

    def marker(thing: Obstacle) -> Edit:
        (x, y, z), (u, v, w) = (
            [round(n, 4) + 0.0 for n in part] for part in (thing.position, thing.rotation)
        )
        still = replace(thing, position=(x, y, z), rotation=(u, v, w))
        return Edit("add", key_of(thing.name), still, GRASPED_NOTE * (thing.name in grasped))

    return encode_edits(list(map(marker, objects)))


def encode_scene(
    obstacles: Mapping[Key, Obstacle], run: int = 0, frames: Sequence[Frame] = ()
) -> bytes:
    """Return the whole `scene`. It opens with DELETEALL, so that rviz drops what has gone.

    That marker's id is `run`, which tells one start of the scene node from the next.
    """
    # rviz refuses an array in which two markers share a key, DELETEALL included.
    clear = Edit("clear", ("so106 clear", run))
    arrows = [
        Edit("add", (_FRAMES, i), Obstacle("", "box", _ARROW_SIZE, f.position, f.rotation), f.name)
        for i, f in enumerate(frames)
    ]
    return encode_edits([clear, *arrows, *(Edit("add", *entry) for entry in obstacles.items())])


class SceneDecoder:
    """Reads `scene`. Markers that have not changed since the last message cost almost nothing."""

    def __init__(self) -> None:
        self._known: list[tuple[int, bytes, Edit]] = []
        self.run = 0  # As in `encode_scene`.
        self.frames: list[Frame] = []

    def __call__(self, data: bytes) -> tuple[Obstacle, ...]:
        reader, known = Reader(data), []
        for i in range(_marker_count(reader)):
            start = reader.offset
            old = self._known[i] if i < len(self._known) else None
            if old and old[0] == start % 8 and data.startswith(old[1], start):
                reader.offset += len(old[1])
                known.append(old)
            else:
                edit = _read_marker(reader)
                known.append((start % 8, data[start : reader.offset], edit))
        self._known, self.run = known, known[0][2].key[1] if known else 0
        shapes = [(edit, edit.obstacle) for _, _, edit in known if edit.obstacle]
        self.frames = [
            Frame(e.note, o.position, o.rotation) for e, o in shapes if e.key[0] == _FRAMES
        ]
        return tuple(obstacle for edit, obstacle in shapes if edit.key[0] != _FRAMES)
