"""A grid of conditions, and the file that describes one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from so106_core.documents import naming, read_document, user_path
from so106_core.errors import Refusal
from so106_core.values import check_version, read_count, unknown
from so106_lab.evaluation.condition import SETTINGS, Condition, read_setting
from so106_sim.randomisation import Randomisation, load_randomisation, parse_randomisation

MAX_EPISODES = 100_000  # In all.
_KEYS = ("version", "seed", "episodes", "set", "sweep", "randomisation")


@dataclass(frozen=True)
class Sweep:
    """Every combination of the values in `axes`, on top of `fixed`. Bad values raise `Refusal`.

    Episode i has the same layout and the same drawn plant in every cell, so cells compare fairly.
    """

    axes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    fixed: Mapping[str, Any] = field(default_factory=dict)
    episodes: int = 10  # In each cell.
    seed: int = 0
    randomisation: Randomisation = field(default_factory=Randomisation)

    def __post_init__(self) -> None:
        axes = {name: _listed(name, values) for name, values in self.axes.items()}
        episodes = read_count("episodes", self.episodes, 1, MAX_EPISODES)
        if (total := episodes * math.prod(map(len, axes.values()))) > MAX_EPISODES:
            raise Refusal(f"that is {total:,} episodes, and the limit is {MAX_EPISODES:,}")
        if both := sorted(axes.keys() & self.fixed.keys()):
            raise Refusal(f"{both[0]} is both set and swept: keep one")
        checked = {
            "axes": {name: _read_axis(name, values) for name, values in axes.items()},
            "fixed": {name: read_setting(name, value) for name, value in self.fixed.items()},
            "episodes": episodes,
            "seed": read_count("seed", self.seed, 0, 2**32 - 1),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self.conditions()

    def points(self) -> list[dict[str, Any]]:
        """The swept values of each cell. The last axis changes fastest."""
        rows = itertools.product(*self.axes.values())
        return [dict(zip(self.axes, row, strict=True)) for row in rows]

    def conditions(self) -> list[Condition]:
        """The whole settings of each cell, in the order of `points`."""
        return [Condition.of({**self.fixed, **point}) for point in self.points()]


def _listed(name: str, values: Any) -> list[Any]:
    many = isinstance(values, Sequence | np.ndarray) and not isinstance(values, str)
    if many and not len(values):
        raise Refusal(f"{name} has no values to sweep")
    return list(values) if many else [values]


def _read_axis(name: str, values: list[Any]) -> tuple[Any, ...]:
    read = tuple(read_setting(name, value) for value in values)
    if len(set(read)) < len(read):
        raise Refusal(f"{name} has the same value twice")
    return read


def load_sweep(path: str | Path) -> Sweep:
    """Read a YAML or JSON file. A randomisation file that it names is found beside it."""
    document = read_document(path)
    with naming(path):
        return _parse(document, user_path(path).parent)


def _parse(document: Any, folder: Path) -> Sweep:
    if not isinstance(document, dict) or not document:
        raise Refusal("expected a sweep, such as  sweep: {chunk_length: [1, 10]}")
    check_version(document.get("version", 1), 1)
    for key in document:
        if key in SETTINGS:
            raise Refusal(f"{key} is a setting: put it under `set:` or `sweep:`")
        if key not in _KEYS:
            raise unknown("key", key, _KEYS)
    given = {key: value for key, value in document.items() if value is not None}
    for key in ("set", "sweep"):
        if not isinstance(given.setdefault(key, {}), dict):
            raise Refusal(f"`{key}` takes settings by name, such as  {key}: {{task: wipe}}")
    ranges = given.get("randomisation", {})
    if isinstance(ranges, str):
        randomisation = load_randomisation(folder / user_path(ranges))
    else:
        randomisation = parse_randomisation(ranges)
    counts = {key: given[key] for key in ("episodes", "seed") if key in given}
    return Sweep(given["sweep"], given["set"], randomisation=randomisation, **counts)
