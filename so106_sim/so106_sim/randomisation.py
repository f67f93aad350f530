"""Domain randomisation: plants drawn from the ranges in one seeded file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from so106_core.documents import naming, read_document
from so106_core.errors import Refusal
from so106_core.robot import Figures
from so106_core.values import check_version, numbers_or_nan, unknown
from so106_description.figures import load_figures
from so106_sim.settings import PER_JOINT, PlantSettings

_SETTINGS = tuple(setting.name for setting in fields(PlantSettings))


@dataclass(frozen=True)
class Randomisation:
    """A (low, high) range for some fields of `PlantSettings`. The rest stay nominal."""

    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    seed: int = 0

    def draw(self, index: int, figures: Figures | None = None) -> PlantSettings:
        """Return the index-th plant. Draws are uniform, and each joint of the arm has its own."""
        drawn: dict[str, Any] = {}
        count = (figures or load_figures()).dof + 1  # The last is the gripper's.
        for name, (low, high) in self.ranges.items():
            # A stream for each field, so that adding a range leaves the other draws as they were.
            generator = np.random.default_rng([self.seed, index, _SETTINGS.index(name)])
            values = generator.uniform(low, high, count).tolist()
            drawn[name] = tuple(values) if name in PER_JOINT else values[0]
        return PlantSettings(**drawn)


def load_randomisation(path: str | Path) -> Randomisation:
    """Read a YAML or JSON file. An empty path gives the nominal plant every time."""
    if not path:
        return Randomisation()
    document = read_document(path)
    with naming(path):
        return parse_randomisation(document)


def parse_randomisation(document: object) -> Randomisation:
    """Check a mapping of `version`, `seed`, and for each setting a number or [low, high]."""
    if not isinstance(document, dict):
        raise Refusal("expected ranges by name, such as  mass: [0.8, 1.2]")
    entries = dict(document)
    check_version(entries.pop("version", 1), 1)
    seed = entries.pop("seed", 0)
    if not str(seed).isdecimal():
        raise Refusal(f"seed is {seed!r:.40}: give a whole number, 0 or more")
    return Randomisation({name: _range(name, value) for name, value in entries.items()}, int(seed))


def _range(name: str, value: Any) -> tuple[float, float]:
    if name not in _SETTINGS:
        raise unknown("key", name, ("version", "seed", *_SETTINGS))
    ends = numbers_or_nan(value if isinstance(value, list) else [value, value])
    if ends.shape != (2,) or not ends[0] <= ends[1]:
        raise Refusal(f"{name} is {value!r:.40}: give a number, or [low, high]")
    for end in ends.tolist():
        PlantSettings(**{name: end})
    return float(ends[0]), float(ends[1])
