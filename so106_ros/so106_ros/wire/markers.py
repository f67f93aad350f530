"""Obstacles as visualization_msgs/MarkerArray bytes: edits on `obstacles`, the whole on `scene`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from struct import Struct
from typing import Literal, NamedTuple

from so106_core.errors import Refusal
from so106_core.robot import BASE_FRAME
from so106_core.scene import MAX_OBSTACLES, Obstacle, Shape
from so106_ros.wire.cdr import Reader, Writer
from so106_ros.wire.geometry import check_frame, check_pose_values

Key = tuple[str, int]  # A marker's ns and id.
Action = Literal["add", "delete", "clear"]

MAX_MARKERS = 2 * MAX_OBSTACLES + 1  # Enough to delete every obstacle and add as many.

_SHAPES: dict[int, Shape] = {1: "box", 2: "sphere", 3: "cylinder"}
_TYPES = {shape: number for number, shape in _SHAPES.items()}
_ACTIONS: dict[int, Action] = {0: "add", 2: "delete", 3: "clear"}
_ID_TYPE_ACTION = Struct("<3i")
_COLOUR = Struct("<4f").pack(0.85, 0.55, 0.25, 0.85)


class Edit(NamedTuple):
    """One marker. Only `add` has an obstacle."""

    action: Action
    key: Key
    obstacle: Obstacle | None = None


def key_of(name: str) -> Key:
    """The marker key of an obstacle that has only a name, as in a scene file."""
    return name, 0


def _name(key: Key) -> str:
    ns, number = key
    return ns if ns and number == 0 else f"{ns or 'marker'}/{number}"


def _obstacle(name: str, marker_type: int, frame_id: str, values: list[float]) -> Obstacle:
    if marker_type not in _SHAPES:
        raise Refusal(f"type {marker_type} is not CUBE, SPHERE or CYLINDER")
    check_frame(frame_id)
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
    return Obstacle(name, shape, size, (px, py, pz), (x * per_part, y * per_part, z * per_part))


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
    for _ in range(4):  # text, mesh_resource, and mesh_file's name and data
        reader.skip(reader.count())
    reader.skip(1)  # mesh_use_embedded_materials
    key = (ns, number)
    try:
        if action not in _ACTIONS:
            raise Refusal(f"action {action} is not ADD, DELETE or DELETEALL")
        if _ACTIONS[action] != "add":
            return Edit(_ACTIONS[action], key)
        return Edit("add", key, _obstacle(_name(key), marker_type, frame_id, values))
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
    if obstacle := edit.obstacle:
        angle = math.hypot(*obstacle.rotation)
        xyz = [part * math.sin(angle / 2) / angle if angle else 0.0 for part in obstacle.rotation]
        size, across = obstacle.size, 2 * obstacle.size[0]
        scale = {"box": size, "sphere": (across,) * 3, "cylinder": (across, across, size[-1])}
        marker_type = _TYPES[obstacle.shape]
        values = [*obstacle.position, *xyz, math.cos(angle / 2), *scale[obstacle.shape]]
    action = next(number for number, word in _ACTIONS.items() if word == edit.action)
    writer = Writer().raw(bytes(phase)).header(None, BASE_FRAME).string(edit.key[0])
    writer.raw(_ID_TYPE_ACTION.pack(edit.key[1], marker_type, action)).doubles(values)
    writer.raw(_COLOUR + bytes(9)).count(0).count(0).string("")
    writer.header(None).string("").count(0).count(0)
    writer.string("").string("").string("").count(0).raw(b"\0")
    return writer.finish()[4 + phase :]


def encode_edits(edits: list[Edit]) -> bytes:
    """Return a MarkerArray. Obstacles must be hashable, so their fields must be tuples."""
    writer = Writer().count(len(edits))
    for edit in edits:
        writer.raw(_pack_marker(edit, (len(writer.data) - 4) % 8))
    return writer.finish()


def encode_scene(obstacles: Mapping[Key, Obstacle], run: int = 0) -> bytes:
    """Return the whole `scene`. It opens with DELETEALL, so that rviz drops what has gone.

    That marker's id is `run`, which tells one start of the scene node from the next.
    """
    # rviz refuses an array in which two markers share a key, DELETEALL included.
    clear = Edit("clear", ("so106 clear", run))
    return encode_edits([clear, *(Edit("add", key, value) for key, value in obstacles.items())])


class SceneDecoder:
    """Reads `scene`. Markers that have not changed since the last message cost almost nothing."""

    def __init__(self) -> None:
        self._known: list[tuple[int, bytes, Edit]] = []
        self.run = 0  # As in `encode_scene`.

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
        return tuple(edit.obstacle for _, _, edit in known if edit.obstacle)
