"""A LeRobot camera that reads a ROS topic: `{type: ros, topic: camera/front/image_raw, ...}`."""

import time
from dataclasses import dataclass, replace
from typing import Any

from lerobot.cameras import Camera, CameraConfig
from lerobot.utils.errors import DeviceAlreadyConnectedError, DeviceNotConnectedError

from so106_core.camera import Picture
from so106_core.errors import So106Error
from so106_ros import topics
from so106_ros.runtime.observer import Observer
from so106_ros.wire.images import decode_image

_WAKING_S = 5.0


@CameraConfig.register_subclass("ros")
@dataclass(kw_only=True)
class RosCameraConfig(CameraConfig):
    # A sensor_msgs/Image topic, with its namespace if it has one.
    topic: str
    # How long to wait for the first picture, in seconds.
    timeout_s: float = 20.0


class RosCamera(Camera):
    """A picture's age counts from its arrival, so the sender's clock need not agree with ours."""

    def __init__(self, config: RosCameraConfig) -> None:
        self._observer: Observer | None = None
        super().__init__(config)
        self.config = config
        self._topic = replace(topics.of_camera("any")[0], name=config.topic, delivery="any")
        self._read, self._asked_s = b"", time.monotonic()

    @property
    def is_connected(self) -> bool:
        return self._observer is not None

    @staticmethod
    def find_cameras() -> list[dict[str, Any]]:
        observer = Observer()
        try:
            observer.until(bool, 2.0)
            found = observer.node.get_topic_names_and_types()
        finally:
            observer.close()
        images = [name for name, kinds in found if "sensor_msgs/msg/Image" in kinds]
        return [{"type": "ros", "id": name, "name": name} for name in images]

    def connect(self, warmup: bool = True) -> None:
        if self.is_connected:
            raise DeviceAlreadyConnectedError(f"{self.config.topic} is already connected")
        self._observer = Observer()
        try:
            self._observer.watch(self._topic, keep=1)
            if warmup:
                self.async_read(1000 * self.config.timeout_s)
        except BaseException:
            self.disconnect()
            raise

    def read(self) -> Picture:
        return self.async_read(1000 * self.config.timeout_s)

    def async_read(self, timeout_ms: float = 200) -> Picture:
        observer = self._connected()
        kept = observer.watch(self._topic)
        if not observer.until(lambda: kept and kept[-1] is not self._read, timeout_ms / 1000):
            waited = f"no picture came on {self.config.topic} in {timeout_ms / 1000:g} s"
            raise TimeoutError(f"{waited}: is its camera running?")
        return self._decode(kept[-1])

    def read_latest(self, max_age_ms: int = 500) -> Picture:
        """After a pause of the caller's own, wait a while for a camera that has paused too.

        LeRobot encodes video between episodes, which can starve a simulated camera.
        """
        observer = self._connected()
        observer.poll()
        asked_s, self._asked_s = self._asked_s, time.monotonic()
        if not (kept := observer.watch(self._topic)):
            return self.async_read(max_age_ms)
        if self._asked_s - observer.heard_s[self._topic] > max_age_ms / 1000:
            last, paused = kept[-1], self._asked_s - asked_s > max_age_ms / 1000
            if not (paused and observer.until(lambda: kept[-1] is not last, _WAKING_S)):
                silent = f"fell silent {time.monotonic() - observer.heard_s[self._topic]:.1f} s ago"
                raise TimeoutError(f"the camera on {self.config.topic} {silent}")
        return self._decode(kept[-1])

    def disconnect(self) -> None:
        observer, self._observer = self._connected(), None
        observer.close()

    def _connected(self) -> Observer:
        if self._observer is None:
            raise DeviceNotConnectedError(f"{self.config.topic} is not connected: call connect()")
        return self._observer

    def _decode(self, data: bytes) -> Picture:
        self._read, picture = data, decode_image(data)
        height, width, _ = picture.shape
        if (self.config.width or width, self.config.height or height) != (width, height):
            raise So106Error(f"set width: {width} and height: {height} for {self.config.topic}")
        self.width, self.height = width, height
        return picture
