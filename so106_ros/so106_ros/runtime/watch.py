"""Following the controller and the scene from another node."""

from __future__ import annotations

import math
from collections.abc import Callable

from so106_core.errors import Refusal
from so106_core.interface.commands import JointTarget, Owner
from so106_core.interface.status import Status
from so106_core.interface.view import ActionSchema, ControllerView
from so106_core.scene import Obstacle
from so106_ros import topics
from so106_ros.runtime.frames import Frames
from so106_ros.runtime.node import Node
from so106_ros.wire.joints import decode_joints
from so106_ros.wire.markers import SceneDecoder
from so106_ros.wire.status import decode_status
from so106_ros.wire.text import decode_json

SILENT_AFTER_S = 0.5


OnScene = Callable[[tuple[Obstacle, ...], float], object]
OnLoss = Callable[[float, str], object]


def watch_scene(
    node: Node, on_scene: OnScene, on_loss: OnLoss | None = None, frames: Frames | None = None
) -> None:
    """Call `on_scene(obstacles, now_s)` with the whole scene, whenever it changes.

    If the scene node has restarted without some of them, call `on_loss(now_s, cause)` first.
    `frames` is kept up to date with the scene's.
    """
    decode = SceneDecoder()
    last: tuple[Obstacle, ...] | None = None

    def on_message(data: bytes, now_s: float) -> None:
        nonlocal last
        run, obstacles = decode.run, decode(data)
        if frames:
            frames.set_fixed(decode.frames)
        if on_loss and last and run != decode.run and (lost := set(last) - set(obstacles)):
            names = ", ".join(sorted(obstacle.name for obstacle in lost))
            on_loss(now_s, f"the scene node restarted and lost {names:.100}: publish them again")
        if obstacles != last:
            on_scene(obstacles, now_s)
            last = obstacles

    node.subscribe(topics.SCENE, on_message)


class SceneGate:
    """`watch_scene` for a node that moves the arm. Finding the scene node can take seconds.

    Attributes:
        open: Whether the node may move the arm: it has the scene, or is to run without one.
        frames: The scene's, and with `tf`, those of tf too.
    """

    def __init__(
        self, node: Node, on_scene: OnScene, on_loss: OnLoss | None = None, *, tf: bool = False
    ) -> None:
        self.frames = Frames(node if tf else None)
        meaning = "Move nothing until `scene` has arrived"
        self.open = not node.params.flag("await_scene", False, meaning)

        def take(obstacles: tuple[Obstacle, ...], now_s: float) -> None:
            on_scene(obstacles, now_s)
            self.open = True

        watch_scene(node, take, on_loss, self.frames)


class ControllerWatch:
    """Keeps the newest `reference`, `controller/status` and `action_schema`."""

    def __init__(self, node: Node) -> None:
        self.reference: JointTarget | None = None
        self.status: Status | None = None
        self.schema: ActionSchema | None = None
        self._heard_s = 0.0
        node.subscribe(topics.REFERENCE, self._on_reference, newest_only=True)
        node.subscribe(topics.CONTROLLER_STATUS, self._on_status)
        node.subscribe(topics.ACTION_SCHEMA, self._on_schema)

    def view(self, now_s: float) -> ControllerView | None:
        """The controller just now, or None if it has not started or has fallen silent."""
        reference, status, schema = self.reference, self.status, self.schema
        if not (reference and status and schema) or now_s - self._heard_s > SILENT_AFTER_S:
            return None
        if reference.names != schema.joints:
            return None
        return ControllerView(
            time_s=reference.stamp_s,
            position=reference.position,
            velocity=reference.velocity,
            state=status.state,
            owner=Owner(status.values["owner"]),
            owner_since_s=float(status.values["owner_since_s"]),
            grabbed=status.values.get("grabbed") is True,
            guard=str(status.values.get("guard", "")),
            schema=schema,
            resumed_since_s=float(status.values.get("resumed_since_s", -math.inf)),
            fault=str(status.values.get("fault", "")),
            results=status.results,
            contact_s=float(status.values.get("contact_since_s", -math.inf)),
            shortfall=str(status.values.get("shortfall", "")),
            offset=status.values.get("residual") is True,
        )

    def require(self, now_s: float) -> ControllerView:
        """As `view`, for a command's handler: raise `Refusal` if there is none."""
        view = self.view(now_s)
        if view is None:
            raise Refusal("the controller is not publishing: is it running, with its back end?")
        return view

    def _on_reference(self, data: bytes, now_s: float) -> None:
        reference = decode_joints(data, now_s)
        if not len(reference.names) == len(reference.position) == len(reference.velocity):
            raise Refusal("each joint needs a position and a velocity")
        self.reference, self._heard_s = reference, now_s

    def _on_status(self, data: bytes, _: float) -> None:
        status = decode_status(data)
        owner, since_s = status.values.get("owner"), status.values.get("owner_since_s")
        if owner not in list(Owner) or not isinstance(since_s, float):
            raise Refusal("the status needs owner and owner_since_s")
        self.status = status

    def _on_schema(self, data: bytes, _: float) -> None:
        self.schema = decode_json(data, ActionSchema)
