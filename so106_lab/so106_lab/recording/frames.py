"""A recording as the frames of one episode: at a fixed rate, what was seen, and done next."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.camera import Picture
from so106_core.documents import naming
from so106_lab.recording.demonstration import moving_span, positions_at
from so106_lab.recording.reader import Entry, Recording
from so106_lab.report.run import load_run
from so106_ros.wire.images import decode_image

STALE_AFTER_S = 1.0
_IMAGE = re.compile(r"camera/(\w+)/image_raw")


class Frame(NamedTuple):
    """Joints are in rad, and the gripper in m."""

    state: Array  # Measured.
    action: Array  # The reference, one frame later.
    pictures: dict[str, Picture]  # The newest that had arrived from each camera.


class Episode:
    """Checks a recording whole, or raises `So106Error`. Iterating reads its pictures.

    It runs from the first movement to the last, while every camera is alive.

    Attributes:
        shapes: Of each camera's pictures.
        notes: Why a part of the motion is left out.
    """

    def __init__(
        self, recording: Recording, fps: int, cameras: Sequence[str] | None = None
    ) -> None:
        self.recording, self._run = recording, load_run(recording)
        self.figures, self._step_s = self._run.figures, 1 / fps
        found = [match[1] for match in map(_IMAGE.fullmatch, recording.topics()) if match]
        self._cameras = {
            f"camera/{n}/image_raw": n for n in (found if cameras is None else cameras)
        }
        first = next(recording.entries(["joint_states"]))
        self._zero_s = first.time_s - self._run.measured.arrivals_s[0]
        with naming(recording.path):
            first_s, last_s, note = moving_span(self._run)
        self.notes = [note] if note else []
        self.shapes: dict[str, tuple[int, ...]] = {}
        for name, arrivals_s in self._survey().items():
            if not arrivals_s:
                raise recording.fail(f"it holds no picture from the camera {name}")
            if arrivals_s[0] > first_s + STALE_AFTER_S:
                self.notes.append(f"the camera {name} starts only at {arrivals_s[0]:.1f} s")
            first_s, ends_s = max(first_s, arrivals_s[0]), np.array([*arrivals_s, math.inf])
            died_s = ends_s[:-1][(np.diff(ends_s) > STALE_AFTER_S) & (ends_s[1:] > first_s)][0]
            if died_s + STALE_AFTER_S < last_s:
                self.notes.append(f"the camera {name} falls silent at {died_s:.1f} s")
                last_s = died_s
        self._times_s = floats(np.arange(first_s, last_s, self._step_s))
        if len(self._times_s) < 2:
            raise recording.fail(
                ", and ".join(self.notes) or "its motion is shorter than two frames"
            )

    def __len__(self) -> int:
        return len(self._times_s)

    def __iter__(self) -> Iterator[Frame]:
        states = positions_at(self._run.measured, self._times_s)
        actions = positions_at(self._run.reference, self._times_s + self._step_s)
        entries, pictures = self.recording.entries(self._cameras), dict[str, Picture]()
        entry = next(entries, None) if self._cameras else None
        for time_s, state, action in zip(self._times_s, states, actions, strict=True):
            newest: dict[str, Entry] = {}
            while entry and (
                entry.time_s - self._zero_s <= time_s
                or len({*pictures, *newest}) < len(self._cameras)
            ):
                newest[self._cameras[entry.topic]], entry = entry, next(entries, None)
            pictures = pictures | {name: self._picture(its) for name, its in newest.items()}
            yield Frame(state, action, pictures)

    def _survey(self) -> dict[str, list[float]]:
        """Check every picture, and return when each camera's arrived."""
        arrivals_s: dict[str, list[float]] = {name: [] for name in self._cameras.values()}
        for entry in self.recording.entries(self._cameras) if self._cameras else ():
            name, shape = self._cameras[entry.topic], self._picture(entry).shape
            if self.shapes.setdefault(name, shape) != shape:
                raise self.recording.fail(f"the pictures of the camera {name} change their size")
            arrivals_s[name].append(entry.time_s - self._zero_s)
        return {name: sorted(its) for name, its in arrivals_s.items()}

    def _picture(self, entry: Entry) -> Picture:
        with naming(f"{self.recording.path}: {entry.topic}"):
            return decode_image(entry.data)
