"""The part that the IK and planner nodes share: from a `MotionSource` to the controller."""

from so106_core.errors import Refusal
from so106_core.interface.source import MotionSource
from so106_core.interface.view import ControllerView
from so106_ros.runtime.node import Node, StatusPublisher
from so106_ros.runtime.watch import ControllerWatch, SceneGate
from so106_ros.topics import ROUTE_TELEOP, Topic
from so106_ros.wire.chunks import encode_chunk


class SourceLink:
    """Feeds a core the scene and the controller's view, and publishes its chunks and status.

    The first status goes out only once the controller and the scene are heard, so it means that
    commands will be obeyed.
    """

    def __init__(self, node: Node, core: MotionSource, route: Topic, status: Topic) -> None:
        self.controller = ControllerWatch(node)
        self._core = core
        self._route = node.publisher(route)
        self._status = StatusPublisher(node, status)
        self._node = node
        self._started = False
        self._scene = SceneGate(node, core.set_obstacles, tf=route is not ROUTE_TELEOP)
        self.frames = self._scene.frames

    def view(self, now_s: float) -> ControllerView:
        """The view to hand to the core with a command. Raises `Refusal` if it cannot be obeyed."""
        self._notice_freeze(now_s)
        if not self._scene.open:
            raise Refusal("the scene has not arrived yet: is the scene node running?")
        return self.controller.require(now_s)

    def tick(self, now_s: float) -> None:
        self._notice_freeze(now_s)
        view = self.controller.view(now_s)
        if view is not None and self._scene.open:
            self._started = True
            if chunk := self._core.update(now_s, view):
                self._route(encode_chunk(chunk))
        if self._started:
            status = self._core.status()
            if self._status.due(now_s, status.state):
                self._status.publish(status, now_s)

    def _notice_freeze(self, now_s: float) -> None:
        if self._core.admission.notice(now_s):
            self._node.log.warning("This node stood still: any goal is dropped")
