"""The built-in cameras, and those under a scene file's key `cameras`."""

import math
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from so106_core.camera import Camera
from so106_core.documents import naming
from so106_core.errors import Refusal
from so106_core.robot import BASE_FRAME, TOOL_FRAME
from so106_core.values import numbers_or_nan, read_count, read_number, unknown

MAX_CAMERAS = 8
MAX_PIXELS = 2048  # Along either side.
BUILT_IN = {
    "wrist": Camera("wrist", (0.0, -0.07, -0.12), (0.0, 0.0, 0.0), TOOL_FRAME, fov=1.2),
    "front": Camera("front", (0.72, 0.24, 0.36), (0.24, -0.045, 0.1)),
}
_KEYS = tuple(field.name for field in fields(Camera))


def all_cameras(own: Sequence[Camera]) -> dict[str, Camera]:
    """The built-in cameras and a scene's own, by name."""
    return BUILT_IN | {camera.name: camera for camera in own}


def parse_cameras(entries: Any) -> tuple[Camera, ...]:
    """Read a list of cameras. One with a built-in name changes only the keys that it gives."""
    if not isinstance(entries, list) or len(entries) > MAX_CAMERAS:
        raise Refusal(f"cameras must be a list of at most {MAX_CAMERAS}: start each with '- name:'")
    cameras: dict[str, Camera] = {}
    for number, entry in enumerate(entries, 1):
        pairs = entry.items() if isinstance(entry, dict) else [("name", entry)]
        given = {str(key).strip().lower(): value for key, value in pairs if value is not None}
        name = str(given.pop("name", "")).strip()
        with naming(f"camera {name[:60]!r}" if name else f"camera number {number}"):
            if name in cameras or not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9]){0,59}", name):
                raise Refusal("give it a name of its own: letters, digits and _, a letter first")
            cameras[name] = _camera(name, {key: _value(key, one) for key, one in given.items()})
    return tuple(cameras.values())


def _camera(name: str, given: dict[str, Any]) -> Camera:
    if name not in BUILT_IN and not {"position", "look_at"} <= given.keys():
        raise Refusal(f"give its position and look_at, or choose from {', '.join(BUILT_IN)}")
    camera = replace(BUILT_IN[name], **given) if name in BUILT_IN else Camera(name, **given)
    if math.dist(camera.position, camera.look_at) < 1e-4:
        raise Refusal("look_at must be away from its position")
    return camera


def _value(key: str, value: Any) -> Any:
    if key in ("position", "look_at"):
        point = numbers_or_nan(value)
        if point.shape != (3,) or not abs(point).max() <= 10.0:
            raise Refusal(f"{key} must be x, y, z in metres, within 10, not {value!r:.60}")
        return tuple(point.tolist())
    if key == "frame":
        if (frame := str(value).strip().removeprefix("/")) not in (BASE_FRAME, TOOL_FRAME):
            raise unknown("frame", value, (BASE_FRAME, TOOL_FRAME))
        return frame
    if key in ("width", "height"):
        return read_count(key, value, 8, MAX_PIXELS)
    if key == "fov":
        return read_number(key, value, 0.05, 2.8, "rad")
    if key == "rate_hz":
        return read_number(key, value, 1, 60, "Hz")
    raise unknown("key", key, _KEYS)
