"""An OpenGL context that needs no screen and no graphics card."""

import os
import subprocess
import sys
from functools import cache
from importlib import import_module
from typing import Any

from so106_core.errors import So106Error

_BACKENDS = ("egl", "osmesa", "glfw", "cgl")
_CURE = "install EGL (`sudo apt install libegl1 libgl1-mesa-dri`) or OSMesa (`libosmesa6`)"


def open_context(width: int, height: int) -> Any:
    """Return one of MuJoCo's `GLContext`s: the kind that MUJOCO_GL names, or one that works."""
    asked = os.environ.get("MUJOCO_GL", "").strip().lower()
    backend = asked if asked in _BACKENDS else _usual_backend()
    try:
        context = import_module(f"mujoco.{backend}").GLContext(width, height)
        context.make_current()
    except Exception as error:  # A missing library surfaces as almost any error.
        cure = f"unset MUJOCO_GL, or {_CURE}" if asked in _BACKENDS else _CURE
        cause = " ".join(str(error).split())
        raise So106Error(f"the cameras cannot draw: {cure} ({backend}: {cause:.200})") from error
    return context


@cache
def _usual_backend() -> str:
    """EGL is tried in another process: once it is loaded, MuJoCo cannot use OSMesa."""
    if sys.platform != "linux":
        return "glfw"
    trial = [sys.executable, "-c", "import mujoco.egl; mujoco.egl.GLContext(8, 8).free()"]
    environment = {**os.environ, "MUJOCO_GL": "disable"}
    ended = subprocess.run(trial, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    return "osmesa" if ended.returncode else "egl"
