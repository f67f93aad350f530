"""What a policy sees and gives, and how the user's own is loaded and called."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.documents import user_path
from so106_core.errors import So106Error
from so106_core.interface.commands import MAX_POINTS


@dataclass(frozen=True, eq=False)
class Observation:
    """What a policy is given. Poses are 4 × 4, in `base_link`. The gripper is the last joint."""

    task: str
    interface: str
    seed: int  # The episode's own, for a policy that draws random numbers.
    time_s: float  # Since the episode began. What follows is older by the observation delay.
    rate_hz: float  # Action i, from 0, is for the step that ends at time_s + (i + 1) / rate_hz.
    steps: int  # How many actions keep the arm fed until the next answer takes over.
    position: Array  # Measured [rad; m].
    velocity: Array
    reference: Array  # The joint positions being commanded.
    target: Array  # The tool point that the next delta adds to: it runs ahead of the reference.
    pose: Array  # Of `tcp`, measured.
    wrench: Array  # The controller's estimate of the contact [N, N·m].
    goal: Array  # The task's goal, turned as the tool is at the start.
    goal_velocity: Array  # m/s
    objects: dict[str, Array]  # The pose of each loose object.


Policy = Callable[[Observation], ArrayLike]


@contextmanager
def _users_code(what: str) -> Iterator[None]:
    """Turn an exception into one line that says where in the user's code it came from."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [one for one in frames if one.filename != __file__ and one.filename[0] != "<"]
        lines = [one for one in theirs if one.filename == theirs[0].filename]
        where = f" ({lines[-1].filename}, line {lines[-1].lineno})" if lines else ""
        text = " ".join(f"{type(error).__name__}: {error}".split())
        raise So106Error(f"{what}: {text:.300}{where}") from error


@cache
def load_policy(name: str, what: str = "policy") -> Policy:
    """Load `file.py:name` or `module:name`. A class is made with no arguments."""
    source, _, attribute = name.rpartition(":")
    if not source or not attribute.isidentifier():
        raise So106Error(f"the {what} is {name!r}: give file.py:name or module:name")
    is_file, path = source.endswith(".py"), user_path(source)
    if is_file and not path.is_file():
        raise So106Error(f"{source}: there is no such {what} file")
    sys.path.append(str(path.resolve().parent) if is_file else os.getcwd())
    with _users_code(f"cannot load the {what} {name}"):
        module = _import_file(path) if is_file else __import__(source, fromlist=[attribute])
        found = getattr(module, attribute, None)
        policy: Policy | None = found() if isinstance(found, type) else found
    if not callable(policy):
        raise So106Error(f"{source} has no function or callable called {attribute}")
    return policy


def _import_file(path: Path) -> ModuleType:
    spec = spec_from_file_location(f"so106_policy_{path.stem}", path)
    assert spec is not None and spec.loader is not None  # Its name ends in .py.
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def reset(policy: Policy) -> None:
    """Tell a policy that has a `reset` method that an episode begins."""
    with _users_code("the policy's reset failed"):
        getattr(policy, "reset", lambda: None)()


def ask(policy: Policy, observation: Observation, width: int) -> Array:
    """Return the policy's actions: rows of `width` values, and perhaps the gripper's opening."""
    with _users_code("the policy failed"):
        answer = policy(observation)
    try:
        rows = np.atleast_2d(floats(answer))
    except (TypeError, ValueError, RuntimeError):
        rows = np.empty(0)
    if rows.ndim != 2 or rows.shape[1] - width not in (0, 1) or not 1 <= len(rows) <= MAX_POINTS:
        what = f"shape {np.shape(answer)}" if rows.size > 1 else f"a {type(answer).__name__}"
        raise So106Error(
            f"the policy returned {what}: give 1 to {MAX_POINTS} rows of {width} numbers, "
            f"or of {width + 1} with the gripper's opening"
        )
    return rows
