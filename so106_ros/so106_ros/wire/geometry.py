"""Poses, twists, wrenches and paths as bytes, checked on the way in.

A pose is a 4 × 4 matrix. On the wire it is seven values: x, y, z [m], then a quaternion x, y, z, w.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.robot import BASE_FRAME, TOOL_FRAME, TWIST_SIZE
from so106_ros.wire.cdr import Reader, Writer

BASE_ONLY = (BASE_FRAME,)
BASE_OR_TOOL = (BASE_FRAME, TOOL_FRAME)
MAX_DISTANCE_M = 100.0


class Stamped(NamedTuple):
    """A checked pose (4 × 4), or a twist or a wrench (6: linear, then angular)."""

    stamp_s: float
    frame: str
    value: Array


def frame_name(frame_id: str) -> str:
    """An empty `frame_id` means `base_link`."""
    return frame_id.removeprefix("/") or BASE_FRAME


def check_frame(frame_id: str, frames: Sequence[str] | None = BASE_ONLY) -> str:
    """Return the frame's name. With `frames` None, it is for the caller to look up."""
    if frames is not None and frame_name(frame_id) not in frames:
        raise Refusal(f"unknown frame {frame_id[:40]!r}: use {' or '.join(frames)}")
    return frame_name(frame_id)


def check_pose_values(values: Sequence[float], where: str = "") -> None:
    """Refuse seven values that are not a pose. A quaternion of any other length is taken."""
    if not all(map(math.isfinite, values)):
        raise Refusal(f"the pose{where} holds NaN or infinity")
    if max(map(abs, values[:3])) > MAX_DISTANCE_M:
        raise Refusal(f"the position{where} is over {MAX_DISTANCE_M:g} m away: send metres")
    if not 1e-6 < math.hypot(*values[3:]) < 1e6:
        raise Refusal(f"the quaternion{where} is zero or huge: for no rotation, set w = 1")


def _matrix(px: Any, py: Any, pz: Any, x: Any, y: Any, z: Any, w: Any) -> list[list[Any]]:
    """A pose's top three rows, from numbers or from arrays. The quaternion's length is √2."""
    return [
        [1 - y * y - z * z, x * y - z * w, x * z + y * w, px],
        [x * y + z * w, 1 - x * x - z * z, y * z - x * w, py],
        [x * z - y * w, y * z + x * w, 1 - x * x - y * y, pz],
    ]


def to_pose(values: Sequence[float]) -> Array:
    """Turn seven wire values into a pose, or raise `Refusal`. Far quicker than `to_poses`."""
    check_pose_values(values)
    scale = math.sqrt(2) / math.hypot(*values[3:])
    return np.array([*_matrix(*values[:3], *[scale * part for part in values[3:]]), [0, 0, 0, 1.0]])


def to_poses(values: Array) -> Array:
    """Turn n × 7 wire values into n × 4 × 4 poses, or raise `Refusal`."""
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(values[:, 3:], axis=1)
        sound = (np.abs(values[:, :3]) <= MAX_DISTANCE_M).all(axis=1) & (norms > 1e-6)
    for i in np.flatnonzero(~(sound & (norms < 1e6))):
        check_pose_values(values[i].tolist(), f" of point {i}" if len(values) > 1 else "")
    poses = np.zeros((len(values), 4, 4))
    rows = _matrix(*values[:, :3].T, *values[:, 3:].T * (math.sqrt(2) / norms))
    poses[:, :3] = np.array(rows).transpose(2, 0, 1)
    poses[:, 3, 3] = 1.0
    return poses


def pose_values(pose: Array) -> list[float]:
    """Return a 4 × 4 pose's seven wire values, with w ≥ 0."""
    (a, b, c, x), (d, e, f, y), (g, h, i, z) = pose[:3].tolist()
    # Each row is the quaternion times four of one of its parts. The largest is the most exact.
    rows = (
        (1 + a - e - i, b + d, c + g, h - f),
        (b + d, 1 - a + e - i, f + h, c - g),
        (c + g, f + h, 1 - a - e + i, d - b),
        (h - f, c - g, d - b, 1 + a + e + i),
    )
    row = rows[max(range(4), key=lambda k: rows[k][k])]
    norm = math.copysign(math.hypot(*row), row[3])
    return [x, y, z, *(part / norm for part in row)]


def decode_pose(data: bytes, now_s: float, frames: Sequence[str] | None = BASE_ONLY) -> Stamped:
    """Read a PoseStamped."""
    reader = Reader(data)
    stamp_s, frame_id = reader.header(now_s)
    return Stamped(stamp_s, check_frame(frame_id, frames), to_pose(reader.doubles(7).tolist()))


def decode_vector(
    data: bytes, now_s: float, frames: Sequence[str] | None = BASE_OR_TOOL
) -> Stamped:
    """Read a TwistStamped or a WrenchStamped: their bytes are alike."""
    reader = Reader(data)
    stamp_s, frame_id = reader.header(now_s)
    values = reader.doubles(TWIST_SIZE)
    if not np.isfinite(values).all():
        raise Refusal("the message holds NaN or infinity")
    return Stamped(stamp_s, check_frame(frame_id, frames), values)


def encode_pose(time_s: float | None, pose: Array, frame: str = BASE_FRAME) -> bytes:
    """Return a PoseStamped."""
    return Writer().header(time_s, frame).doubles(pose_values(pose)).finish()


def encode_vector(time_s: float | None, values: ArrayLike, frame: str = BASE_FRAME) -> bytes:
    """Return a TwistStamped or a WrenchStamped, from six values."""
    return Writer().header(time_s, frame).doubles(np.asarray(values).reshape(TWIST_SIZE)).finish()


def encode_path(time_s: float | None, poses: Sequence[Array] | Array) -> bytes:
    """Return a nav_msgs/Path through these poses."""
    writer = Writer().header(time_s, BASE_FRAME).count(len(poses))
    for pose in poses:
        writer.header(time_s, BASE_FRAME).doubles(pose_values(pose))
    return writer.finish()
