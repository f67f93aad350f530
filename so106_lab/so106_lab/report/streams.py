"""The 100 Hz topics of a recording, as arrays. An hour of one takes about 70 MB."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_lab.recording.reader import Entry

_STAMP = slice(4, 12)
_STAMP_LAYOUT = struct.Struct("<iI")


class Series(NamedTuple):
    """Finite samples, in order of their stamps."""

    times_s: Array
    arrivals_s: Array
    values: Array


def joint_row(message: Any) -> list[float]:
    """A JointState's numbers as they lie in its bytes: NaN stands for each later array's length."""
    if (
        not len(message.name)
        == len(message.position)
        == len(message.velocity)
        == len(message.effort)
    ):
        raise ValueError("each joint needs a position, a velocity and an effort")
    return [*message.position, np.nan, *message.velocity, np.nan, *message.effort]


def wrench_row(message: Any) -> list[float]:
    force, torque = message.wrench.force, message.wrench.torque
    return [force.x, force.y, force.z, torque.x, torque.y, torque.z]


class Stream:
    """Collects stamped messages that end in a row of numbers.

    Decoding takes most of a report's time. So a message whose other bytes are those of the first is
    not decoded: its stamp and its row are copied.
    """

    def __init__(self, row_of: Callable[[Any], list[float]]) -> None:
        self.names: tuple[str, ...] = ()
        self._row_of = row_of
        self._rows, self._arrivals_s = bytearray(), array("d")
        self._numbers = np.empty(0, bool)
        self._size, self._middle = -1, b""

    def add(self, entry: Entry) -> None:
        """Take one message, or raise ValueError."""
        data = entry.data
        if len(data) == self._size and data.startswith(self._middle, _STAMP.stop):
            self._rows += data[_STAMP] + data[_STAMP.stop + len(self._middle) :]
        else:
            self._rows += self._decoded(entry)
        self._arrivals_s.append(entry.time_s)

    def _decoded(self, entry: Entry) -> bytes:
        message, data = entry.message(), entry.data
        row, names = floats(self._row_of(message)), tuple(getattr(message, "name", ()))
        if not self._arrivals_s:
            self.names, self._numbers = names, np.ones(len(row), bool)
            if names:
                self._numbers[len(names) :: len(names) + 1] = False
            tail = np.frombuffer(data[-row.nbytes :], "<f8")
            if np.array_equal(tail[self._numbers], row[self._numbers]):
                self._size, self._middle = len(data), data[_STAMP.stop : -row.nbytes]
        elif names != self.names:
            raise ValueError("its joints differ from the first message's")
        stamp = message.header.stamp
        return _STAMP_LAYOUT.pack(stamp.sec, stamp.nanosec) + row.astype("<f8").tobytes()

    def finish(self) -> Series:
        """Return the samples, and let go of the bytes."""
        layout = [("sec", "<i4"), ("nanosec", "<u4"), ("row", "<f8", (len(self._numbers),))]
        rows, self._rows = np.frombuffer(self._rows, layout), bytearray()
        values = rows["row"][:, self._numbers]
        times_s, order = np.unique(rows["sec"] + 1e-9 * rows["nanosec"], return_index=True)
        sound = (np.abs(values) < 1e6).all(axis=1)[order]
        return Series(times_s[sound], floats(self._arrivals_s)[order[sound]], values[order[sound]])
