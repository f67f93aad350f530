"""A running arm, real or simulated, as a subject: all through the ordinary topics."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from so106_core.errors import So106Error
from so106_core.interface.backend import BackendInfo
from so106_core.scene import Obstacle
from so106_lab.identification.excitation import Leg
from so106_lab.identification.signals import Reading
from so106_lab.tap import POLL_S, Tap
from so106_ros import Arm, clock, topics
from so106_ros.wire.joints import decode_servo_state
from so106_ros.wire.markers import SceneDecoder
from so106_ros.wire.text import decode_json

TOPICS = (topics.SERVO_STATE, topics.SERVO_INFO, topics.SCENE)

_HEARD_WITHIN_S = 10.0
_SAME_PLACE_RAD = 0.05


class LiveSubject:
    """`tap` follows TOPICS. Once `cancelled()` is true, the arm brakes."""

    def __init__(self, arm: Arm, tap: Tap, cancelled: Callable[[], object] = bool) -> None:
        self._arm, self._tap, self._cancelled = arm, tap, cancelled
        latest: dict[topics.Topic, bytes] = {}
        deadline_s = time.monotonic() + _HEARD_WITHIN_S
        while missing := [topic.name for topic in TOPICS if topic not in latest]:
            if time.monotonic() > deadline_s:
                raise So106Error(f"nothing arrives on {missing[0]}: start the arm with `so106 up`")
            time.sleep(POLL_S)
            latest |= {arrival.topic: arrival.data for arrival in tap.take()}
        if (state := arm.status().state) not in ("holding", "starved"):
            raise So106Error(f"the arm is {state}: it must be holding still, and not stopped")
        self.schema, self.reference = arm.schema, arm.state.reference
        self.info = decode_json(latest[topics.SERVO_INFO], BackendInfo)
        self.obstacles: Sequence[Obstacle] = SceneDecoder()(latest[topics.SCENE])

    def play(self, leg: Leg) -> list[Reading]:
        self._take()
        if abs(self._arm.state.reference[:6] - leg.positions[0]).max() > _SAME_PLACE_RAD:
            raise So106Error("something else has moved the arm: stop it, and start again")
        motion = self._arm.send_chunk(leg.positions, times_s=leg.times_s, velocities=leg.velocities)
        readings = []
        try:
            while not motion.ended:
                time.sleep(POLL_S)
                readings += self._take()
            motion.wait()
        finally:
            motion.cancel()
        return readings

    def _take(self) -> list[Reading]:
        if self._cancelled():
            raise KeyboardInterrupt
        readings = []
        for _, sent_ns, topic, data in self._tap.take():
            if topic is topics.SERVO_STATE:
                state = decode_servo_state(data, 0.0, self.info.names)
                readings.append(Reading(state, clock.from_system(sent_ns / 1e9)))
            elif topic is topics.SCENE and SceneDecoder()(data) != self.obstacles:
                raise So106Error("the scene has changed, so the path may not be clear: start again")
        return readings
