"""The recent targets of a stream, from which IK and the controller each extrapolate it."""

from bisect import bisect_right
from collections import deque

from so106_core.arrays import Array

MAX_PERIOD_S = 0.3  # Targets further apart than this are not a stream.


class TargetHistory(deque[tuple[float, Array]]):
    """(stamp [s], joint positions), oldest first. A gap, or a step back in time, starts afresh."""

    def __init__(self) -> None:
        super().__init__(maxlen=128)

    def add(self, stamp_s: float, target: Array) -> None:
        if self and not 0.0 <= stamp_s - self[-1][0] <= MAX_PERIOD_S:
            self.clear()
        self.append((stamp_s, target))

    def before(self, index: int, span_s: float) -> int:
        """Return the index of the newest target that is `span_s` older than this one, or −1."""
        stamp_s = self[index][0]
        return bisect_right(self, -span_s, key=lambda entry: entry[0] - stamp_s) - 1

    def velocity(self, first: int, last: int) -> Array:
        """Return the mean velocity from one target to a later one."""
        (first_s, start), (last_s, end) = self[first], self[last]
        return (end - start) / (last_s - first_s)
