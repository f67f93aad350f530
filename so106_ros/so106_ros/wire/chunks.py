"""Joint and pose trajectories as bytes, read and written through NumPy views.

A point is a few float64 sequences and then a duration. When every point has the same lengths, all
points after the first lie a fixed stride apart, and one view reads a field of them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.checks import check_point_count, check_times, check_values
from so106_core.interface.commands import Chunk, Owner
from so106_core.interface.tickets import Ticket
from so106_core.robot import BASE_FRAME, TOOL_FRAME, TWIST_SIZE
from so106_ros.wire.cdr import Reader, Writer
from so106_ros.wire.geometry import frame_name, pose_values, to_poses
from so106_ros.wire.tickets import sent_suffix, split_sent

MAX_LABEL = 200

# Each sequence of a point, with the number of float64 values in one of its elements.
_JOINT_FIELDS = {"positions": 1, "velocities": 1, "accelerations": 1, "effort": 1}
_POSE_FIELDS = {"transforms": 7, "velocities": TWIST_SIZE, "accelerations": TWIST_SIZE}


class PoseChunk(NamedTuple):
    """Timed tool poses in `frame`: pose i is due at stamp_s + times_s[i]."""

    stamp_s: float
    times_s: Array  # (n,)
    poses: Array  # (n, 4, 4)
    frame: str
    paced: bool  # Its points have velocities: the sender means the speed, more than the times.


def _layout(offset: int, widths: Sequence[int]) -> np.dtype[Any]:
    """The record of a point that starts at `offset`, with so many values in each sequence."""
    fields: list[tuple[str, Any, int]] = []
    at = offset
    for i, width in enumerate(widths):
        fields.append((f"count{i}", "<u4", at - offset))
        at += 4
        if width:
            at += (4 - at) % 8
            fields.append((f"values{i}", ("<f8", (width,)), at - offset))
            at += 8 * width
    fields += [("sec", "<i4", at - offset), ("nanosec", "<u4", at + 4 - offset)]
    names, formats, offsets = zip(*fields, strict=True)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets})


def _read_points(reader: Reader, fields: dict[str, int]) -> tuple[Array, list[Array]]:
    """Return the points' times, and an n × width array for each field."""
    if not (count := reader.count()):
        return np.empty(0), [np.empty((0, 0))] * len(fields)
    check_point_count(count)
    start, lengths, widths = reader.offset, [], []
    for size in fields.values():
        lengths.append(reader.count())
        widths.append(lengths[-1] * size)
        reader.skip(8 * widths[-1], 8)
    reader.skip(8)
    if not widths[0]:
        raise Refusal(f"point 0 has no {next(iter(fields))}")

    # Pad by one point, so that a last point that is too short is named like any other.
    layout = _layout(reader.offset, widths)
    whole = min(count - 1, (len(reader.data) - reader.offset) // layout.itemsize + 1)
    size = whole * layout.itemsize
    rest = np.frombuffer(reader.data[reader.offset :][:size].ljust(size, b"\0"), layout)
    uneven = np.array([rest[f"count{i}"] != length for i, length in enumerate(lengths)])
    if uneven.any():
        point, i = np.argwhere(uneven.T)[0]
        raise Refusal(
            f"point {point + 1} has {rest[f'count{i}'][point]} {list(fields)[i]} but point 0 has "
            f"{lengths[i]}: give every point the same fields"
        )
    reader.skip((count - 1) * layout.itemsize)
    first = np.frombuffer(reader.data, _layout(start, widths), 1, start)

    def column(name: str) -> NDArray[Any]:
        return np.concatenate([first[name], rest[name]])

    values = [column(f"values{i}") if w else np.empty((count, 0)) for i, w in enumerate(widths)]
    return column("sec") + 1e-9 * column("nanosec"), values


def _write_points(
    writer: Writer, times_s: Array, fields: dict[str, int], values: Sequence[Array | None]
) -> bytes:
    if not len(times_s):
        return writer.count(0).finish()
    check_point_count(len(times_s))
    if not (np.abs(times_s) < 2**31 - 1).all():
        raise Refusal("time_from_start must be finite")
    widths = [0 if field is None else field.shape[1] for field in values]
    sec, nanosec = np.divmod(np.rint(times_s * 1e9).astype(np.int64), 1_000_000_000)
    writer.count(len(times_s))
    for rows in (slice(0, 1), slice(1, None)):
        points = np.zeros(len(times_s[rows]), _layout(len(writer.data), widths))
        for i, (size, field) in enumerate(zip(fields.values(), values, strict=True)):
            if field is not None and widths[i]:
                points[f"count{i}"], points[f"values{i}"] = widths[i] // size, field[rows]
        points["sec"], points["nanosec"] = sec[rows], nanosec[rows]
        writer.raw(points.view(np.uint8).tobytes())
    return writer.finish()


def encode_chunk(chunk: Chunk) -> bytes:
    """Return a JointTrajectory. `frame_id` holds the chunk's ticket, or else its label."""
    ticket = chunk.ticket
    frame_id = ticket.id + sent_suffix(ticket.sent_s) if ticket else chunk.label
    writer = Writer().header(chunk.stamp_s, frame_id).names(chunk.names)
    values = [chunk.positions, chunk.velocities, None, None]
    return _write_points(writer, chunk.times_s, _JOINT_FIELDS, values)


def decode_chunk(data: bytes, now_s: float, source: Owner = Owner.DIRECT) -> Chunk:
    """Read a JointTrajectory from `joint_trajectory`, or from the private route of `source`.

    Names, times, positions and velocities are for the core to check. Accelerations and efforts are
    checked here, and then dropped. A field that is all NaN counts as absent.
    """
    reader = Reader(data)
    stamp_s, frame_id = reader.header(now_s)
    names = reader.names()
    times_s, (positions, velocities, *unused) = _read_points(reader, _JOINT_FIELDS)
    for what, values in zip(("acceleration", "effort"), unused, strict=True):
        if not np.isnan(values).all():
            check_values(values, names, what)
    given = None if np.isnan(velocities).all() else velocities
    if source is Owner.DIRECT:
        return Chunk(stamp_s, names, times_s, positions, given, label=frame_id[:MAX_LABEL])
    ticket_id, sent_s = split_sent(frame_id)
    if sent_s is None or sent_s > now_s + 1.0:
        raise Refusal("this route is private to the stack: publish on joint_trajectory")
    return Chunk(stamp_s, names, times_s, positions, given, source, Ticket(ticket_id, sent_s))


def encode_pose_chunk(
    stamp_s: float | None, times_s: Array, poses: Array, twists: Array | None = None
) -> bytes:
    """Return a MultiDOFJointTrajectory of tool poses (n × 4 × 4) in `base_link`."""
    writer = Writer().header(stamp_s, BASE_FRAME).names([TOOL_FRAME])
    transforms = np.array([pose_values(pose) for pose in poses])
    return _write_points(writer, times_s, _POSE_FIELDS, [transforms, twists, None])


def decode_pose_chunk(data: bytes, now_s: float) -> PoseChunk:
    """Read and check a MultiDOFJointTrajectory. Its velocities and accelerations are dropped."""
    reader = Reader(data)
    stamp_s, frame_id = reader.header(now_s)
    names = reader.names()
    if names not in ((), ("",), (TOOL_FRAME,)):
        raise Refusal(f"joint_names must be [{TOOL_FRAME!r}] or empty, not {str(list(names))[:60]}")
    times_s, (transforms, *unused) = _read_points(reader, _POSE_FIELDS)
    check_times(times_s)
    if transforms.shape[1] != 7:
        raise Refusal(f"each point needs one transform, not {transforms.shape[1] // 7}")
    if not all(np.isfinite(values).all() or np.isnan(values).all() for values in unused):
        raise Refusal("a velocity or an acceleration holds NaN or infinity")
    frame, paced = frame_name(split_sent(frame_id)[0]), bool(np.nan_to_num(unused[0]).any())
    return PoseChunk(stamp_s, times_s, to_poses(transforms), frame, paced)
