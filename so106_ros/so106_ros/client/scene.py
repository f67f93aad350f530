"""The scene, as a client sees and edits it: frames, and held objects."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.scene import Obstacle
from so106_ros import clock, topics
from so106_ros.runtime.connection import MEET_WITHIN_S, Connection, TimedOut
from so106_ros.runtime.frames import HAS_TF, Frames
from so106_ros.runtime.watch import watch_scene
from so106_ros.wire.markers import Edit, decode_edits, encode_edits, key_of


class RemoteScene:
    """Follows the scene from its first use on, since most clients never need it."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._obstacles: tuple[Obstacle, ...] | None = None
        with connection.lock:
            self._frames = Frames(connection.node)
            watch_scene(connection.node, self._on_scene, frames=self._frames)
        self._edits = connection.advertise(topics.OBSTACLES)
        connection.wait(lambda: self._obstacles is not None, "the scene node")

    def _on_scene(self, obstacles: tuple[Obstacle, ...], _: float) -> None:
        self._obstacles = obstacles

    def pose(self, frame: str) -> Array:
        """Return a frame's pose in `base_link`, or refuse it with the known ones."""

        def found() -> list[Array]:
            with suppress(Refusal):
                return [self._frames.pose(frame, clock.now())]
            return []

        self._connection.until(found, MEET_WITHIN_S if HAS_TF else 0.0)
        with self._connection.lock:
            return self._frames.pose(frame, clock.now()).copy()

    def held(self) -> dict[str, Obstacle]:
        return {one.name: one for one in self._obstacles or () if one.held}

    def set_held(self, name: str, thing: Obstacle | None) -> None:
        """Add, replace or with None remove a held object, and wait until the scene shows it."""
        connection = self._connection
        base, _, number = name.rpartition("/")
        key = (base, int(number)) if thing is None and number.isdecimal() else key_of(name)
        data = encode_edits([Edit("add", key, thing) if thing else Edit("delete", key)])
        wanted = thing and decode_edits(data)[0].obstacle

        def shown() -> bool:  # A rotation loses its last digit on its way through a quaternion.
            there = self.held().get(name)
            if there is None or wanted is None:
                return there is wanted
            return replace(there, rotation=wanted.rotation) == wanted and np.allclose(
                there.pose, wanted.pose
            )

        for _ in range(10):  # The scene node may not know our publisher yet.
            self._edits.publish(data)
            if connection.until(shown, 0.5):
                return
        raise TimedOut(f"the scene node did not take {name!r}: see scene/status")
