"""sensor_msgs/JointState as bytes: targets, measurements and the two servo topics."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.backend import ServoCommand, ServoState
from so106_core.interface.commands import JointTarget
from so106_ros import clock
from so106_ros.wire.cdr import COUNT, TIME, Reader, Writer

_HOLDING = " holding"  # After the epoch, in a state's frame_id.


def encode_joints(
    time_s: float | None,
    names: Sequence[str],
    position: ArrayLike | None = None,
    velocity: ArrayLike | None = None,
    effort: ArrayLike | None = None,
    frame_id: str = "",
) -> bytes:
    """Return a JointState. A time of None gives the zero stamp; other Nones give empty fields."""
    writer = Writer().header(time_s, frame_id).names(names)
    return writer.sequence(position).sequence(velocity).sequence(effort).finish()


@lru_cache(maxsize=8)
def _fixed_parts(names: tuple[str, ...], frame_id: str) -> tuple[bytes, bytes, bytes]:
    """The bytes before the stamp, from it to the positions, and between two fields."""
    start = Writer().header(None, frame_id).names(names).count(len(names)).raw(b"", 8).finish()
    return start[:4], start[4 + TIME.size :], COUNT.pack(len(names)) + bytes(4)


def encode_full(
    time_s: float, names: tuple[str, ...], fields: Sequence[Array], frame_id: str = ""
) -> bytes:
    """As `encode_joints` with all three fields filled, but quick enough for the fast loops."""
    first, second, gap = _fixed_parts(names, frame_id)
    values = gap.join([field.tobytes() for field in fields])
    return first + TIME.pack(*clock.to_stamp(time_s)) + second + values


def _read(data: bytes, now_s: float) -> tuple[float, str, tuple[str, ...], list[Array]]:
    reader = Reader(data)
    stamp_s, frame_id = reader.header(now_s)
    return stamp_s, frame_id, reader.names(), [reader.doubles(reader.count()) for _ in range(3)]


def decode_joints(data: bytes, now_s: float) -> JointTarget:
    """Return a JointState as it was sent. Its names and values are for the core to check."""
    stamp_s, _, names, (position, velocity, effort) = _read(data, now_s)
    return JointTarget(stamp_s, names, position, velocity, effort)


def encode_servo(sample: ServoCommand | ServoState, names: tuple[str, ...]) -> bytes:
    """Return a `servo/command` or `servo/state` message."""
    frame_id = "" if sample.epoch is None else str(sample.epoch)
    if isinstance(sample, ServoState) and sample.holding:
        frame_id += _HOLDING
    return encode_full(sample.time_s, names, sample[2:5], frame_id)


def _read_servo(
    data: bytes, now_s: float, names: tuple[str, ...]
) -> tuple[float, str, Array, Array, Array]:
    stamp_s, frame_id = Reader(data).header(now_s)
    (_, second, gap), n = _fixed_parts(names, frame_id), len(names)
    start = 4 + TIME.size + len(second)
    if len(data) == start + 8 * (3 * n + 2) and data.startswith(second, 4 + TIME.size):
        values = np.frombuffer(data, np.float64, -1, start).copy()
        if values[n :: n + 1].tobytes() == 2 * gap:  # As `encode_full` writes it: the quick way.
            return stamp_s, frame_id, values[:n], values[n + 1 : -n - 1], values[-n:]
    given, fields = _read(data, now_s)[2:]
    if given != names and sorted(given) != sorted(names):
        raise Refusal(f"name every joint once: {', '.join(names)}")
    for i, what in enumerate(("position", "velocity", "effort")):
        if len(fields[i]) != len(names):
            if i == 0 or len(fields[i]):
                raise Refusal(f"{len(names)} joint names but {len(fields[i])} {what} values")
            fields[i].resize(len(names), refcheck=False)
    if given != names:
        order = [given.index(name) for name in names]
        fields = [field[order] for field in fields]
    return stamp_s, frame_id, fields[0], fields[1], fields[2]


def _epoch(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 19 else None


def decode_servo_command(data: bytes, now_s: float, names: tuple[str, ...]) -> ServoCommand:
    """Return the command in the order of `names`. An empty velocity or effort is zero."""
    stamp_s, frame_id, position, velocity, effort = _read_servo(data, now_s, names)
    return ServoCommand(stamp_s, _epoch(frame_id), position, velocity, effort)


def decode_servo_state(data: bytes, now_s: float, names: tuple[str, ...]) -> ServoState:
    """Return the state in the order of `names`."""
    stamp_s, frame_id, position, velocity, effort = _read_servo(data, now_s, names)
    epoch = _epoch(frame_id.removesuffix(_HOLDING))
    if epoch is None:
        raise Refusal("frame_id must hold the epoch that servo/info gives")
    return ServoState(stamp_s, epoch, position, velocity, effort, frame_id.endswith(_HOLDING))
