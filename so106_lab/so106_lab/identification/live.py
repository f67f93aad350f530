"""A running arm, real or simulated, as a subject: all through the ordinary topics."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from so106_core.errors import So106Error
from so106_core.interface.backend import BackendInfo
from so106_core.scene import Obstacle
from so106_lab.identification.excitation import Leg
from so106_lab.identification.signals import Reading
from so106_ros import Arm, clock, topics
from so106_ros.runtime.observer import Observer
from so106_ros.wire.joints import decode_servo_state
from so106_ros.wire.markers import SceneDecoder
from so106_ros.wire.text import decode_json

TOPICS = (topics.SERVO_INFO, topics.SCENE, topics.SERVO_STATE)

_POLL_S = 0.02
_SAME_PLACE_RAD = 0.05


class LiveSubject:
    """`observer` follows TOPICS. Once `cancelled()` is true, the arm brakes."""

    def __init__(
        self, arm: Arm, observer: Observer, cancelled: Callable[[], object] = bool
    ) -> None:
        self._arm, self._observer, self._cancelled = arm, observer, cancelled
        info, scene, _ = map(observer.latest, TOPICS)
        if (state := arm.status().state) not in ("holding", "starved"):
            raise So106Error(f"the arm is {state}: it must be holding still, and not stopped")
        self.schema, self.reference = arm.schema, arm.state.reference
        self.info = decode_json(info, BackendInfo)
        self.obstacles: Sequence[Obstacle] = SceneDecoder()(scene)

    def play(self, leg: Leg) -> list[Reading]:
        self._take()
        if (
            abs(self._arm.state.reference[: self.schema.dof] - leg.positions[0]).max()
            > _SAME_PLACE_RAD
        ):
            raise So106Error("something else has moved the arm: stop it, and start again")
        motion = self._arm.send_chunk(leg.positions, times_s=leg.times_s, velocities=leg.velocities)
        readings = []
        try:
            while not motion.ended:
                time.sleep(_POLL_S)
                readings += self._take()
            motion.wait()
        finally:
            motion.cancel()
        return readings

    def _take(self) -> list[Reading]:
        if self._cancelled():
            raise KeyboardInterrupt
        readings = []
        for _, sent_ns, topic, data in self._observer.take():
            if topic is topics.SERVO_STATE:
                state = decode_servo_state(data, 0.0, self.info.names)
                readings.append(Reading(state, clock.from_system(sent_ns / 1e9)))
            elif topic is topics.SCENE and SceneDecoder()(data) != self.obstacles:
                raise So106Error("the scene has changed, so the path may not be clear: start again")
        return readings
