"""Scene files, and the checks that every obstacle must pass however it arrives."""

import difflib
import math
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.documents import naming, read_document, user_path, warn
from so106_core.errors import Refusal
from so106_core.interface.checks import check_positions
from so106_core.robot import BASE_FRAME, TOOL_FRAME, Figures
from so106_core.scene import (
    MAX_FRAMES,
    MAX_HELD,
    MAX_HELD_KG,
    MAX_OBSTACLES,
    Frame,
    Obstacle,
    Scene,
    Shape,
)
from so106_core.values import check_version, read_number, unknown
from so106_description.cameras import parse_cameras
from so106_description.figures import load_figures
from so106_description.robot_file import ROBOTS

FORMAT_VERSION = 1
MAX_EXTENT_M = 100.0
MIN_SIZE_M = 1e-6
FAR_M = 2.0  # Over three times the arm's reach: more likely a slip of units than a place.

_EXAMPLES = Path(__file__).with_name("scenes")
_SIZES: dict[Shape, tuple[int, str]] = {
    "box": (3, "three edge lengths"),
    "sphere": (1, "a radius"),
    "cylinder": (2, "a radius and a length"),
}
_SCENE_KEYS = ("obstacles", "start", "version", "frames", "cameras")
_OBSTACLE_KEYS = ("name", *_SIZES, "position", "rotation", "mass", "frame")
_FRAME_KEYS = ("name", "position", "rotation")


def check_obstacle(obstacle: Obstacle) -> None:
    """Raise `Refusal`, naming the obstacle and the key, unless it is a real shape."""

    def require(good: bool, key: str, wanted: str, given: object) -> None:
        if not good:
            raise Refusal(f"obstacle {obstacle.name[:60]!r}: {key} must be {wanted}, not {given}")

    def within(values: Sequence[float], count: int, low: float) -> bool:
        return len(values) == count and all(low <= value <= MAX_EXTENT_M for value in values)

    shape, size, mass = obstacle.shape, obstacle.size, obstacle.mass
    require(shape in _SIZES, "the shape", "box, sphere or cylinder", shape)
    count, meaning = _SIZES[shape]
    wanted = f"{meaning} in metres, above 0 and at most {MAX_EXTENT_M:g}"
    require(within(size, count, MIN_SIZE_M), shape, wanted, list(size[:6]))
    wanted = f"x, y, z in metres, within {MAX_EXTENT_M:g} of the base"
    position, rotation = obstacle.position, obstacle.rotation
    require(within(position, 3, -MAX_EXTENT_M), "position", wanted, list(position[:6]))
    one_turn = len(rotation) == 3 and math.hypot(*rotation) <= 2 * math.pi + 0.01
    wanted = "three numbers: the axis times the angle, in radians and not degrees"
    require(one_turn, "rotation", wanted, list(rotation[:6]))
    require(mass is None or within([mass], 1, 1e-6), "mass", "above 0 and at most 100 kg", mass)
    if obstacle.held:
        require((mass or 0.0) <= MAX_HELD_KG, "a held mass", f"at most {MAX_HELD_KG:g} kg", mass)
        extent_m = math.hypot(*position) + math.hypot(*obstacle.half_size)
        require(extent_m <= 1.0, "a held object's reach from tcp", "at most 1 m", f"{extent_m:.3g}")


def check_held_count(obstacles: Collection[Obstacle]) -> None:
    if (count := sum(obstacle.held for obstacle in obstacles)) > MAX_HELD:
        raise Refusal(f"{count} held objects: the limit is {MAX_HELD}")


def check_obstacle_count(count: int) -> None:
    """Refuse too many obstacles. Call this before decoding them."""
    if count > MAX_OBSTACLES:
        raise Refusal(f"{count} obstacles: the limit is {MAX_OBSTACLES}")


def _numbers(value: Any, key: str) -> tuple[float, ...]:
    return tuple(read_number(key, one) for one in (value if isinstance(value, list) else [value]))


def _tidy_keys(entry: dict[Any, Any]) -> dict[str, Any]:
    tidy = {str(key).strip().lower(): value for key, value in entry.items()}
    if len(tidy) < len(entry):
        raise Refusal("a key is given twice, in different capitals: keep one")
    return tidy


def parse_obstacle(entry: Any, number: int) -> Obstacle:
    """Read one entry of a list, still in its own frame."""
    with naming(f"obstacle number {number}"):
        if not isinstance(entry, dict):
            raise Refusal("it must have the keys name, position and one of box, sphere, cylinder")
        entry = _tidy_keys(entry)
    name = entry.get("name")
    name = str(name).strip() if isinstance(name, str | int | float) else ""
    with naming(f"obstacle {name[:60]!r}" if name else f"obstacle number {number}"):
        for key in entry:
            if key not in _OBSTACLE_KEYS:
                raise unknown("key", key, _OBSTACLE_KEYS)
        given = {key: value for key, value in entry.items() if value is not None}
        if not name or "position" not in given:
            raise Refusal(f"the key {'position' if name else 'name'} is missing")
        shapes = [shape for shape in _SIZES if shape in given]
        if len(shapes) != 1:
            found = " and ".join(shapes) or "none"
            raise Refusal(f"give exactly one of box, sphere and cylinder; it has {found}")
        size = given[shapes[0]]
        if isinstance(size, dict) and set(size) == {"radius", "length"}:
            size = [size["radius"], size["length"]]
        elif isinstance(size, dict) and set(size) == {"radius"}:
            size = size["radius"]
        position: Any = _numbers(given["position"], "position")
        rotation: Any = _numbers(given.get("rotation", [0, 0, 0]), "rotation")
        mass = read_number("mass", given["mass"]) if "mass" in given else None
        frame = str(given.get("frame", "")).strip().removeprefix("/") or BASE_FRAME
        obstacle = Obstacle(
            name, shapes[0], _numbers(size, shapes[0]), position, rotation, mass, frame
        )
    check_obstacle(obstacle)
    return obstacle


def parse_frame(entry: Any, name: str) -> Frame:
    """Read a `position` and a `rotation`, of which the second may be left out."""
    if not isinstance(entry, dict) or "position" not in (entry := _tidy_keys(entry)):
        raise Refusal("it needs a position, and may have a rotation")
    for key in entry.keys() - _FRAME_KEYS:
        raise unknown("key", key, _FRAME_KEYS)
    position: Any = _numbers(entry["position"], "position")
    rotation: Any = _numbers(entry.get("rotation") or [0, 0, 0], "rotation")
    if len(position) != 3 or max(map(abs, position)) > MAX_EXTENT_M:
        raise Refusal(f"position must be x, y, z in metres, not {list(position[:6])}")
    if len(rotation) != 3 or math.hypot(*rotation) > 2 * math.pi + 0.01:
        raise Refusal(f"rotation must be the axis times the angle in radians, not {list(rotation)}")
    return Frame(name, position, rotation)


def _frames(entries: Any) -> dict[str, Frame]:
    if not isinstance(entries, list) or len(entries) > MAX_FRAMES:
        raise Refusal(f"frames must be a list of at most {MAX_FRAMES}: start each with '- name:'")
    frames: dict[str, Frame] = {}
    for number, entry in enumerate(entries, 1):
        name = str(_tidy_keys(entry).get("name") or "").strip() if isinstance(entry, dict) else ""
        with naming(f"frame {name[:60]!r}" if name else f"frame number {number}"):
            if not re.fullmatch(r"[^\s/]\S{0,99}", name) or name in (
                *frames,
                BASE_FRAME,
                TOOL_FRAME,
            ):
                raise Refusal("give it a name of its own, with no spaces")
            frames[name] = parse_frame(entry, name)
    return frames


def _resolved(obstacle: Obstacle, frames: dict[str, Frame]) -> Obstacle:
    if obstacle.frame in (BASE_FRAME, TOOL_FRAME):
        return obstacle
    if obstacle.frame not in frames:
        with naming(f"obstacle {obstacle.name[:60]!r}"):
            raise unknown("frame", obstacle.frame, (BASE_FRAME, TOOL_FRAME, *frames))
    return obstacle.in_base(frames[obstacle.frame].pose)


def _start(value: Any) -> tuple[float, ...]:
    start = _numbers(value, "start")
    if not (arm := next((a for a in _built_in_arms() if a.dof == len(start)), None)):
        raise Refusal(f"start must be 6 joint angles in radians, or 5, not {len(start)}")
    start_for(Scene(start=start), arm)
    return start


def _built_in_arms() -> Iterator[Figures]:
    return (load_figures("none", robot) for robot in ROBOTS)


def start_for(scene: Scene, figures: Figures) -> Array:
    """Return the scene's start for this arm. Five joints take six angles whose wrist_yaw is 0."""
    start, dof = floats(scene.start), figures.dof
    if not start.any():
        return np.zeros(dof)
    if len(start) == dof + 1 and start[-2] == 0.0:
        start = np.delete(start, -2)
    if len(start) != dof:
        raise Refusal(f"the scene's start has {len(start)} angles, and this arm {dof} joints")
    with naming("start"):
        check_positions(start, figures.arm_names, figures.lower[:dof], figures.upper[:dof])
    return start


def parse_scene(document: Any) -> Scene:
    """Turn a scene file's contents into a scene, or raise `Refusal`.

    Other top-level keys, such as a planning problem's `goal`, are left alone, unless they look like
    a slip that would lose the obstacles or the start.
    """
    if not isinstance(document, dict):
        found = "the file is empty" if document is None else "this is not a scene"
        raise Refusal(f"{found}: a scene has the key obstacles, with a list under it")
    document = _tidy_keys(document)
    for key in document:
        missing = [known for known in _SCENE_KEYS if known not in document]
        if difflib.get_close_matches(key[:40], set(missing) - {"frames", "cameras"}, cutoff=0.75):
            raise unknown("key", key, missing)
        if key not in ("name", "frame") and key in _OBSTACLE_KEYS:
            raise Refusal(f"the key {key} belongs to an obstacle: indent it under one")
    if "obstacles" not in document and not (
        {*document} - {"version"} and {*document} <= {*_SCENE_KEYS}
    ):
        raise Refusal("the key obstacles is missing: for a bare table, write obstacles: []")
    check_version(document.get("version", FORMAT_VERSION), FORMAT_VERSION)
    entries = [] if document.get("obstacles") is None else document["obstacles"]
    if not isinstance(entries, list):
        raise Refusal("obstacles must be a list: start each one with '- name:'")
    check_obstacle_count(len(entries))
    frames = _frames(document.get("frames") or [])
    obstacles = tuple(_resolved(parse_obstacle(e, n), frames) for n, e in enumerate(entries, 1))
    check_held_count(obstacles)
    names = [obstacle.name for obstacle in obstacles]
    for name in names:
        if names.count(name) > 1:
            raise Refusal(f"obstacle {name[:60]!r}: the name is used twice: give each its own")
    start = document.get("start")
    start = Scene.start if start is None else _start(start)
    return Scene(
        obstacles, start, (*frames.values(),), parse_cameras(document.get("cameras") or [])
    )


def example_scenes() -> dict[str, Path]:
    """The scene files that come with so106, by name."""
    return {path.stem: path for path in sorted(_EXAMPLES.glob("*.yaml"))}


def load_scene(path: str | Path, quiet: bool = False) -> Scene:
    """Read a YAML or JSON scene file. An example's bare name works too, and "" is the bare table.

    Raises `So106Error`, naming the file, the obstacle and the key. Unless `quiet`, it warns of each
    key that it ignores, and each obstacle far out of reach.
    """
    if path == "":
        return Scene()
    if not os.path.isfile(user_path(path)):
        examples = example_scenes()
        if str(path) not in examples and not os.path.exists(user_path(path)):
            raise Refusal(
                f"{path}: there is no such file, and the examples are {', '.join(examples)}"
            )
        path = examples.get(str(path), path)
    document = read_document(path)
    with naming(path):
        scene = parse_scene(document)
    for key in () if quiet else _tidy_keys(document):
        if key not in _SCENE_KEYS:
            warn(path, f"ignoring the {unknown('key', key, _SCENE_KEYS)}")
    for obstacle in () if quiet else scene.obstacles:
        if (distance_m := math.hypot(*obstacle.position)) > FAR_M:
            where = f"is centred {distance_m:.3g} m from the base, far out of reach"
            warn(path, f"obstacle {obstacle.name[:60]!r} {where}: lengths are in metres")
    return scene
