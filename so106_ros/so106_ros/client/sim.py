"""`Sim`: the loose objects of a running sim."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.scene import Obstacle, check_placement, placed
from so106_core.values import unknown
from so106_ros import topics
from so106_ros.client import arguments
from so106_ros.runtime.connection import Connection
from so106_ros.topics import Service
from so106_ros.wire.markers import GRASPED_NOTE, Edit, decode_edits, encode_edits, key_of

_PLACED_WITHIN_M = 0.005


class Sim:
    """Connects to the sim in `namespace`, or raises `So106Error` after `timeout_s`.

    A pose is a 4 × 4 matrix in `base_link`.
    """

    def __init__(self, namespace: str = "", *, timeout_s: float = 10.0) -> None:
        self._link, self._data = Connection(namespace), b""
        self._link.node.subscribe(topics.SIM_OBJECTS, lambda data, _: setattr(self, "_data", data))
        self._place = self._link.advertise(topics.SIM_PLACE)
        absence = f"no sim publishes {topics.SIM_OBJECTS.name} in {self._link.namespace}"
        try:
            self._link.wait(lambda: self._data, lambda: f"{absence}: run `so106 up`", timeout_s)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Sim:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._link.close()

    @property
    def objects(self) -> dict[str, Array]:
        """The pose of each loose object, by name, in the scene's order."""
        return {one.name: one.pose for one in self._objects()}

    @property
    def grasped(self) -> set[str]:
        """The names of the objects that both fingers touch."""
        return {edit.key[0] for edit in self._edits() if edit.note == GRASPED_NOTE}

    def place(self, poses: Mapping[str, ArrayLike]) -> None:
        """Put objects at rest at these poses, or at these points with their rotation kept."""
        known, moved = {one.name: one for one in self._objects()}, []
        for name, where in poses.items():
            if name not in known:
                raise unknown("loose object", name, known or ["none: the scene has none"])
            if np.shape(where) == (3,):
                x, y, z = floats(where).tolist()
                moved.append(replace(known[name], position=(x, y, z)))
            else:
                moved.append(placed(known[name], arguments.poses(where)))
            check_placement(moved[-1])
        self._link.wait(self._place.get_subscription_count, "the sim to listen")
        self._place.publish(encode_edits([Edit("add", key_of(one.name), one) for one in moved]))

        def there() -> bool:  # Seen from above, since an object may be falling.
            now = {one.name: floats(one.position) for one in self._objects()}
            gaps = [np.hypot(*(now[one.name] - one.position)[:2]) for one in moved]
            return all(gap < _PLACED_WITHIN_M for gap in gaps)

        self._link.wait(there, lambda: "an object did not stay there: is something in its way?")

    def reset(self, *, arm: bool = True) -> None:
        """Put the loose objects back where the scene has them, and the arm too."""
        self._trigger(topics.SIM_RESET if arm else topics.SIM_RESET_OBJECTS)

    def _trigger(self, service: Service) -> None:
        if not (reply := self._link.call(service)).success:
            raise Refusal(reply.message)

    def _edits(self) -> list[Edit]:
        with self._link.lock:
            self._link.poll()
            return decode_edits(self._data)

    def _objects(self) -> list[Obstacle]:
        return [edit.obstacle for edit in self._edits() if edit.obstacle]
