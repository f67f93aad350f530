"""Gathers episodes into the result document, which is plain JSON."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from so106_core.robot import Figures
from so106_lab.evaluation.policy import Policy
from so106_lab.evaluation.sweep import Sweep

FORMAT, VERSION = "so106 eval", 1
_Z95 = statistics.NormalDist().inv_cdf(0.975)

Record = dict[str, Any]


class Results:
    """The episodes of one run of a sweep, in whatever order they end."""

    def __init__(self, sweep: Sweep, policy: Policy | str | None, figures: Figures) -> None:
        self.sweep, self.policy, self.figures = sweep, policy, figures
        self._cells: list[dict[int, Record]] = [{} for _ in sweep.points()]

    def __len__(self) -> int:
        return sum(map(len, self._cells))

    def add(self, cell: int, episode: int, record: Record) -> None:
        self._cells[cell][episode] = record

    def document(self) -> Record:
        """A cell with no episode yet is left out."""
        sweep, policy = self.sweep, self.policy or "scripted"
        cells = [
            {"point": point, "settings": asdict(condition), **_summary(episodes)}
            for point, condition, found in zip(
                sweep.points(), sweep.conditions(), self._cells, strict=True
            )
            if (episodes := [found[index] for index in sorted(found)])
        ]
        name = policy if isinstance(policy, str) else getattr(policy, "__name__", None)
        plain: Record = _plain(
            {
                "format": FORMAT,
                "version": VERSION,
                "complete": len(self) == sweep.episodes * len(self._cells),
                "robot": self.figures.robot,
                "policy": name or type(policy).__name__,
                "seed": sweep.seed,
                "episodes": sweep.episodes,
                "set": sweep.fixed,
                "sweep": sweep.axes,
                "randomisation": {"seed": sweep.randomisation.seed, **sweep.randomisation.ranges},
                "cells": cells,
            }
        )
        return plain


def wilson_interval(successes: int, count: int) -> tuple[float, float]:
    """The 95 % interval of a success rate, by Wilson's score."""
    centre = successes + _Z95**2 / 2
    half = _Z95 * math.sqrt(successes * (count - successes) / count + _Z95**2 / 4)
    return max(centre - half, 0.0) / (count + _Z95**2), min(
        (centre + half) / (count + _Z95**2), 1.0
    )


def _summary(episodes: list[Record]) -> Record:
    successes = sum(episode["success"] for episode in episodes)
    failures = Counter(episode["failure"] for episode in episodes if episode["failure"])
    return {
        "success_rate": successes / len(episodes),
        "success_interval": wilson_interval(successes, len(episodes)),
        "failures": dict(failures.most_common()),
        "metrics": _merged([episode["metrics"] for episode in episodes], statistics.fmean),
        "phases": _merged([episode["phases"] for episode in episodes], statistics.fmean),
        "joints": _merged([episode["joints"] for episode in episodes], min),
        "episodes": episodes,
    }


def _merged(values: Sequence[Any], merge: Callable[[list[float]], float]) -> Any:
    """Merge mappings of the same shape, number by number, passing over NaN."""
    if isinstance(values[0], Mapping):
        return {
            key: _merged([one[key] for one in values], min if key.startswith("least_") else merge)
            for key in values[0]
        }
    known = [value for value in values if not math.isnan(value)]
    return merge(known) if known else math.nan


def _plain(value: Any) -> Any:
    """JSON has neither NaN nor infinity, so both become null."""
    if isinstance(value, Mapping):
        return {key: _plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(one) for one in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
