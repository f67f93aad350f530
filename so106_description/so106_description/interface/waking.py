"""Noticing that a process has been frozen, so that it does not act on its backlog."""

import math

from so106_description.interface.commands import STALE_AFTER_S

# For so long after a freeze, input may date from it: Fast DDS offers a missed message every 3 s.
WAKING_S = 5.0


class WakeWatch:
    """Call `notice` at every tick, and before each command."""

    def __init__(self) -> None:
        self.woke_s = -math.inf  # When the last freeze ended.
        self._awake_s = math.inf

    def notice(self, now_s: float) -> float:
        """Return the length of a freeze that has just ended [s], or 0."""
        away_s, self._awake_s = now_s - self._awake_s, now_s
        if away_s <= STALE_AFTER_S:
            return 0.0
        self.woke_s = now_s
        return away_s

    def waking(self, now_s: float, within_s: float = WAKING_S) -> bool:
        return now_s < self.woke_s + within_s
