"""Draws and publishes the cameras that have a subscriber, in a process beside the sim."""

from __future__ import annotations

import os
import pickle
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from so106_core.arrays import floats
from so106_core.camera import Camera
from so106_core.errors import So106Error
from so106_core.scene import Obstacle
from so106_ros import topics
from so106_ros.runtime.connection import Connection
from so106_ros.wire.images import encode_camera_info, encode_image, optical_frame
from so106_sim.cameras.feed import MAX_MESSAGE_BYTES
from so106_sim.rendering import Renderer, Snapshot


def _publish(link: socket.socket, ros: Connection, renderer: Renderer, all_: list[Camera]) -> None:
    outputs = {one: [ros.advertise(row) for row in topics.of_camera(one.name)] for one in all_}
    due_s = dict.fromkeys(all_, time.monotonic())
    obstacles: Sequence[Obstacle] = ()
    while True:
        time.sleep(max(min(due_s.values()) - time.monotonic(), 0.0))
        link.send(b"?")
        if not (state := link.recv(MAX_MESSAGE_BYTES)):
            return
        time_s, qpos, table_height_m, news = pickle.loads(state)
        obstacles, now_s = obstacles if news is None else news, time.monotonic()
        due = [camera for camera in all_ if due_s[camera] <= now_s]
        watched = [camera for camera in due if outputs[camera][0].get_subscription_count()]
        pictures = renderer.draw(Snapshot(floats(qpos), table_height_m, obstacles), watched)
        for camera in due:
            due_s[camera] = max(due_s[camera] + 1 / camera.rate_hz, now_s)
            image, info = outputs[camera]
            if camera in watched:
                image.publish(encode_image(time_s, optical_frame(camera), pictures[camera.name]))
            info.publish(encode_camera_info(time_s, camera))


def main() -> None:
    os.nice(10)  # Without a graphics card, drawing competes with the fast loops.
    with suppress(OSError):  # Linux may share the cores by session first, and this is one.
        if os.getsid(0) == os.getpid():
            Path("/proc/self/autogroup").write_text("10")
    link = socket.socket(fileno=sys.stdin.fileno())
    with suppress(ConnectionError, EOFError):  # The sim has ended.
        namespace, figures, scene = pickle.loads(link.recv(MAX_MESSAGE_BYTES))
        cameras = list(scene.cameras)
        try:
            with (
                closing(Renderer(figures, scene, cameras)) as renderer,
                closing(Connection(namespace)) as ros,
            ):
                _publish(link, ros, renderer, cameras)
        except So106Error as error:
            link.send(str(error).encode())


if __name__ == "__main__":
    main()
