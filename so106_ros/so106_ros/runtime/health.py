"""What every node reports on `/diagnostics`: its loop's timing, and which nodes have gone."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

from so106_core.interface.status import StatusValue
from so106_ros.wire.status import ERROR, OK, WARN, Report

HEARTBEAT_PERIOD_S = 0.4
MISSING_AFTER_S = 1.5
_MISSED_BEATS = 4
FAREWELL = " is leaving"


class LoopStatistics:
    """A loop's timing since the last report."""

    def __init__(self, period_s: float, now_s: float, cpu_s: float, realtime: bool) -> None:
        self.overruns = 0  # Ticks skipped since the start.
        self.starts_s = [now_s]  # The loop appends the start of each tick.
        self._period_s = period_s
        self._cpu_s = cpu_s
        self._realtime = realtime

    def report(self, cpu_s: float) -> Report:
        """Sum up the ticks since the last call. `cpu_s` is the process's CPU time."""
        starts_s = self.starts_s[:]
        del self.starts_s[:-1]
        periods_s = sorted([b - a for a, b in pairwise(starts_s)])
        span_s = starts_s[-1] - starts_s[0]
        if span_s <= 0:
            return Report("loop", OK, "starting", {})
        rate_hz = len(periods_s) / span_s
        values: dict[str, StatusValue] = {
            "rate_hz": rate_hz,
            "target_rate_hz": 1 / self._period_s,
            "overruns": self.overruns,
            "period_min_ms": 1e3 * periods_s[0],
            "period_p50_ms": 1e3 * periods_s[len(periods_s) // 2],
            "period_p99_ms": 1e3 * periods_s[int(0.99 * len(periods_s))],
            "period_max_ms": 1e3 * periods_s[-1],
            "cpu_cores": (cpu_s - self._cpu_s) / span_s,
            "realtime": self._realtime,
        }
        self._cpu_s = cpu_s
        if rate_hz * self._period_s < 0.9:
            return Report("loop", WARN, f"slow: {rate_hz:.0f} Hz", values)
        return Report("loop", OK, f"{rate_hz:.0f} Hz", values)


class Peers:
    """The other nodes of this arm that have been heard, and those that have fallen silent.

    Every node keeps this list, so that whichever dies or freezes, another one names it. Silence
    is counted in this node's own beats as well as in time, so its own stall blames nobody.
    """

    def __init__(self, own_name: str) -> None:
        self.missing: list[str] = []
        self._own_name = own_name
        self._heard_s: dict[str, float] = {}
        self._missed: Counter[str] = Counter()

    def hear(self, text: str, now_s: float) -> None:
        """Take a heartbeat: a node's name, with FAREWELL after it if it will not be missed."""
        if text.endswith(FAREWELL):
            self._heard_s.pop(text.removesuffix(FAREWELL), None)
        elif text in self._heard_s or (len(self._heard_s) < 32 and len(text) < 64):
            self._heard_s[text], self._missed[text] = now_s, 0

    def alive(self, now_s: float) -> set[str]:
        return {name for name, at in self._heard_s.items() if now_s - at <= MISSING_AFTER_S}

    def check(self, now_s: float) -> bool:
        """Call at each beat, with no heartbeat waiting. Returns whether `missing` changed."""
        others, before = self._heard_s.keys() - {self._own_name}, self.missing
        self._missed = Counter({name: self._missed[name] + 1 for name in others})
        silent = others - self.alive(now_s)
        self.missing = sorted(name for name in silent if self._missed[name] >= _MISSED_BEATS)
        return self.missing != before

    def report(self) -> Report:
        names = ", ".join(self.missing)
        if names:
            return Report("nodes", ERROR, f"missing node: {names}", {"missing": names})
        return Report("nodes", OK, "all present", {"missing": ""})
