"""Reading and writing the bytes of ROS 2 messages: plain little-endian CDR.

rclpy builds a Python object for every field, which a 1 kHz loop cannot afford. Each value is
aligned to its own size, counted from the end of the four-byte encapsulation header. A string or a
sequence starts with its length, and an empty sequence adds no padding.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from struct import Struct
from struct import error as StructError

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_ros import clock

MAX_NAMES = 64
COUNT = Struct("<I")
TIME = Struct("<iI")

_ENCAPSULATION = b"\x00\x01\x00\x00"
_MALFORMED = "the message is cut short or malformed"
_PADDING = tuple(bytes(size) for size in range(8))


class Reader:
    """A cursor over one message. Bytes that do not fit raise `Refusal`."""

    __slots__ = ("data", "offset")

    def __init__(self, data: bytes) -> None:
        if not data.startswith(b"\x00\x01"):
            raise Refusal("the message is not little-endian CDR")
        self.data = data
        self.offset = 4

    def skip(self, size: int, alignment: int = 1) -> int:
        """Pass over `size` bytes, and return where they start."""
        start = self.offset + (4 - self.offset) % alignment if size else self.offset
        self.offset = start + size
        if self.offset > len(self.data):
            raise Refusal(_MALFORMED)
        return start

    def integers(self, layout: Struct) -> tuple[int, ...]:
        """Read 32-bit integers."""
        start = (self.offset + 3) & -4
        self.offset = start + layout.size
        try:
            return layout.unpack_from(self.data, start)
        except StructError:
            raise Refusal(_MALFORMED) from None

    def count(self) -> int:
        """Read the length of a sequence."""
        return self.integers(COUNT)[0]

    def string(self) -> str:
        start = self.skip(self.count())
        return self.data[start : max(start, self.offset - 1)].decode(errors="replace")

    def names(self) -> tuple[str, ...]:
        """Read a short sequence of strings. A stream repeats them, so the last few are kept."""
        self.offset = start = (self.offset + 3) & -4
        for block, names in _recent_names:
            if self.data.startswith(block, start):
                self.offset += len(block)
                return names
        count = self.count()
        if count > MAX_NAMES:
            raise Refusal(f"the message names {count} joints: the limit is {MAX_NAMES}")
        names = tuple([self.string() for _ in range(count)])
        _recent_names[:] = [(self.data[start : self.offset], names), *_recent_names[:3]]
        return names

    def doubles(self, count: int) -> Array:
        """Read `count` float64 values into a fresh array."""
        return np.frombuffer(self.data, np.float64, count, self.skip(8 * count, 8)).copy()

    def header(self, now_s: float) -> tuple[float, str]:
        """Read a Header: its stamp as monotonic seconds (`now_s` if zero), and its frame_id."""
        sec, nanosec = self.integers(TIME)
        return clock.from_stamp(sec, nanosec, now_s), self.string()


_recent_names: list[tuple[bytes, tuple[str, ...]]] = []


@lru_cache(maxsize=256)  # Statuses repeat their keys and words.
def _pack_string(text: str) -> bytes:
    encoded = text.replace("\0", " ").encode(errors="replace")
    return COUNT.pack(len(encoded) + 1) + encoded + b"\0"


@lru_cache(maxsize=16)
def _pack_names(names: tuple[str, ...]) -> bytes:
    block = COUNT.pack(len(names))
    for name in names:
        block += _PADDING[-len(block) % 4] + _pack_string(name)
    return block


class Writer:
    """Builds one message, field by field."""

    __slots__ = ("data",)

    def __init__(self) -> None:
        self.data = bytearray(_ENCAPSULATION)

    def raw(self, block: bytes, alignment: int = 4) -> Writer:
        self.data += _PADDING[(4 - len(self.data)) % alignment] + block
        return self

    def count(self, count: int) -> Writer:
        return self.raw(COUNT.pack(count))

    def string(self, text: str) -> Writer:
        return self.raw(_pack_string(text))

    def names(self, names: Sequence[str]) -> Writer:
        return self.raw(_pack_names(tuple(names)))

    def doubles(self, values: ArrayLike) -> Writer:
        """Write float64 values with no length before them."""
        return self.raw(np.asarray(values, np.float64).tobytes(), 8)

    def sequence(self, values: ArrayLike | None) -> Writer:
        """Write a float64[]. None is the empty one."""
        block = b"" if values is None else np.asarray(values, np.float64).tobytes()
        self.count(len(block) // 8)
        return self.raw(block, 8) if block else self

    def header(self, time_s: float | None, frame_id: str = "") -> Writer:
        """Write a Header for a monotonic time. None gives the zero stamp."""
        return self.raw(TIME.pack(*clock.to_stamp(time_s)) + _pack_string(frame_id))

    def finish(self) -> bytes:
        return bytes(self.data + _PADDING[-len(self.data) % 4])
