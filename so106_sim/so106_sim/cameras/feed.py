"""Hands the plant's state to the process that draws, and never waits for it."""

from __future__ import annotations

import contextlib
import pickle
import socket
import subprocess
import sys
from collections.abc import Sequence

from so106_core.robot import Figures
from so106_core.scene import Obstacle, Scene
from so106_sim.plant import Plant

MAX_MESSAGE_BYTES = 1 << 18


class Feed:
    """Starts the process. That asks for each state when it is ready to draw, so none is stale.

    Attributes:
        fault: Why the process ended, if it has.
    """

    def __init__(self, namespace: str, figures: Figures, scene: Scene) -> None:
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # Its own session, so that Ctrl+C reaches only the sim. It ends when the link closes.
            command = [sys.executable, "-m", "so106_sim.cameras.node"]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
        carried = tuple(one for one in scene.obstacles if one.loose or one.held)
        self._link.send(pickle.dumps((namespace, figures, Scene(carried, cameras=scene.cameras))))
        self._link.setblocking(False)
        self._shown: Sequence[Obstacle] | None = None
        self.fault = ""

    def serve(self, time_s: float, plant: Plant) -> None:
        """Send the state at `time_s`, if it has been asked for."""
        try:
            request = self._link.recv(MAX_MESSAGE_BYTES)
        except BlockingIOError:
            return
        except OSError:
            request = b""
        if request != b"?":
            self.fault = request.decode(errors="replace") or "the process that draws has ended"
            return
        news = None if plant.obstacles is self._shown else plant.obstacles
        state = time_s, plant.qpos.tolist(), plant.settings.table_height_m, news
        with contextlib.suppress(OSError):
            self._link.send(pickle.dumps(state))
            self._shown = plant.obstacles

    def close(self) -> None:
        self._link.close()
        try:
            self._process.wait(1.0)  # Killed, it would leave the middleware's shared memory behind.
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
