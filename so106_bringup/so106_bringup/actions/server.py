"""What the actions share: one goal at a time, which a cancel or a newer goal ends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rclpy.action.server import ActionServer, CancelResponse, GoalResponse
from rclpy.task import Future

from so106_core.errors import So106Error
from so106_core.interface.tickets import Admission
from so106_ros import clock
from so106_ros.client import Motion
from so106_ros.runtime.node import Node

PREEMPTED = "a new goal took over"


class Run(ABC):
    """A goal that has been sent to the arm. Making one raises `So106Error` to reject the goal."""

    motion: Motion

    @abstractmethod
    def step(self, publish_feedback: Callable[[Any], object]) -> tuple[bool, Any] | None:
        """Return whether it succeeded, with the result; or None while it runs."""

    @abstractmethod
    def cut_short(self, reason: str) -> Any:
        """Return the result of a goal that was ended from outside. A cancel has no reason."""


@dataclass
class _Active:
    run: Run
    handle: Any
    result: Any = field(default_factory=Future)


class Server:
    """Serves one action. rclpy by itself refuses every cancel, and never preempts."""

    def __init__(self, node: Node, action: Any, name: str, begin: Callable[[Any], Run]) -> None:
        self._node, self._name, self._begin = node, name, begin
        self._accepted: Run | None = None
        self._active: _Active | None = None
        self._results: dict[bytes, Any] = {}
        self._admission = Admission()
        self._server = ActionServer(
            node,
            action,
            name,
            self._await_result,
            goal_callback=self._on_goal,
            handle_accepted_callback=self._on_accepted,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
        )

    def tick(self, now_s: float) -> None:
        self._admission.notice(now_s)
        if not (active := self._active):
            return
        if active.handle.is_cancel_requested:
            self.abort("")
            return
        try:
            ending = active.run.step(active.handle.publish_feedback)
        except So106Error as error:
            self.abort(str(error))
            return
        if ending is not None:
            if not ending[0]:
                active.run.motion.cancel()
            self._finish(*ending)

    def abort(self, reason: str) -> None:
        """End the goal, if there is one, and hold."""
        if self._active:
            self._active.run.motion.cancel()
            self._finish(False, self._active.run.cut_short(reason))

    def _finish(self, succeeded: bool, result: Any) -> None:
        assert self._active is not None
        active, self._active = self._active, None
        if succeeded:
            active.handle.succeed()
        elif active.handle.is_cancel_requested:
            active.handle.canceled()
        else:
            active.handle.abort()
        active.result.set_result(result)

    def _on_goal(self, goal: Any) -> Any:
        self._admission.notice(now_s := clock.now())
        try:
            self._admission.check(self._admission.date(now_s))  # A goal has no time of sending.
            self._accepted = self._begin(goal)
        except So106Error as error:
            self._node.refuse(self._name, error)
            return GoalResponse.REJECT
        return GoalResponse.ACCEPT

    def _on_accepted(self, handle: Any) -> None:
        assert self._accepted is not None
        if self._active:  # The new goal has the arm already, so there is nothing to brake.
            self._finish(False, self._active.run.cut_short(PREEMPTED))
        self._active = _Active(self._accepted, handle)
        self._results[bytes(handle.goal_id.uuid)] = self._active.result
        handle.execute()

    async def _await_result(self, handle: Any) -> Any:
        return await self._results.pop(bytes(handle.goal_id.uuid))
