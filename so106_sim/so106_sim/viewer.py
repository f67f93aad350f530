"""MuJoCo's window on the plant. It runs in a process of its own, so it cannot delay the loop."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Sequence

import mujoco

from so106_core.errors import LAUNCHED, So106Error
from so106_core.robot import Figures
from so106_core.scene import Obstacle, Scene
from so106_description.mjcf import TABLE
from so106_sim.plant import Plant
from so106_sim.rendering import add_obstacles, display_model

_MAX_FRAME_BYTES = 1 << 20


class Viewer:
    """The sim's end of the window. It only shows: dragging in it moves nothing."""

    def __init__(self, figures: Figures, scene: Scene) -> None:
        if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
            cure = "teleop.launch.py" if LAUNCHED in os.environ else "--teleop"
            raise So106Error(f"the viewer needs a screen, and DISPLAY is not set: try {cure}")
        self._link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            # Its own session, so that Ctrl+C reaches only the sim. It ends when the link closes.
            command = [sys.executable, "-m", __name__]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
        self._link.send(pickle.dumps(display_model(figures, scene)))
        self._link.setblocking(False)
        self._shown: Sequence[Obstacle] = ()

    def show(self, plant: Plant) -> None:
        """Send a frame, unless the window is behind or closed."""
        news = None if plant.obstacles is self._shown else plant.obstacles
        frame = (plant.qpos.tolist(), plant.settings.table_height_m, news)
        with contextlib.suppress(OSError):
            self._link.send(pickle.dumps(frame))
            self._shown = plant.obstacles

    def close(self) -> None:
        """Close the window."""
        self._link.close()
        self._process.kill()
        self._process.wait()


def _run_window(link: socket.socket) -> None:
    from mujoco.viewer import launch_passive  # Loads GLFW, which only this process may need.

    model = mujoco.MjModel.from_xml_string(pickle.loads(link.recv(_MAX_FRAME_BYTES)))
    data = mujoco.MjData(model)
    model.geom(TABLE).sameframe[0] = 0
    window = launch_passive(model, data, show_left_ui=False, show_right_ui=False)
    with window.lock():
        mujoco.mjv_defaultFreeCamera(model, window.cam)
    while window.is_running() and (frame := link.recv(_MAX_FRAME_BYTES)):
        qpos, table_height_m, obstacles = pickle.loads(frame)
        with window.lock():
            data.qpos[:] = qpos[: model.nq]  # The plant's rotors come last.
            model.geom(TABLE).pos[2] = table_height_m
            mujoco.mj_forward(model, data)
            if obstacles is not None:
                window.user_scn.ngeom = 0
                add_obstacles(window.user_scn, obstacles)
        with contextlib.suppress(BlockingIOError):
            link.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            continue  # A newer frame is waiting.
        window.sync()


if __name__ == "__main__":
    os.nice(10)  # Without a graphics card, drawing takes a whole core.
    _run_window(socket.socket(fileno=sys.stdin.fileno()))
    os._exit(0)  # Python's clean-up would end GLFW under the thread that is still drawing.
