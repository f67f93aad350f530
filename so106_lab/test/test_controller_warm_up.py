"""A kernel that is compiled, or even loaded, in the running loop would stall the arm."""

import subprocess
import sys

import pytest

SCRIPT = """
import gc
import numpy as np
from numba.core.dispatcher import Dispatcher
from so106_control.controller import Controller
from so106_control.warm_up import warm_up
from so106_description.figures import load_figures
from so106_core.interface.backend import ServoState, servo_info
from so106_core.interface.commands import Chunk
from so106_core.scene import Obstacle
from so106_ros.wire.chunks import decode_chunk, encode_chunk
from so106_ros.wire.joints import decode_joints, decode_servo_state, encode_joints, encode_servo

def compiled():
    kernels = [one for one in gc.get_objects() if isinstance(one, Dispatcher)]
    return {(one.py_func.__name__, str(kind)) for one in kernels for kind in one.signatures}

figures = load_figures()
warm_up(figures)
before, names, core, rest = compiled(), figures.names, Controller(figures), np.zeros(7)
core.set_backend(servo_info(figures, 0.01), 100.0)
core.set_obstacles([Obstacle("post", "cylinder", (0.02, 0.3), (0.3, 0.2, 0.1))])
times, rows = np.arange(1, 6) / 5, np.full((5, 7), 0.01)

def joints(now, *fields):
    return decode_joints(encode_joints(None, names[:6], *fields), now)

def chunk(now, velocities):
    return decode_chunk(encode_chunk(Chunk(now, names, times, rows, velocities)), now)

steps = [
    lambda now: core.chunk(chunk(now, None), now),
    lambda now: core.chunk(chunk(now, 0 * rows), now),
    *[lambda now: core.target_joint(joints(now, rest[:6] + (now - 100) / 99), now)] * 4,
    lambda now: core.residual_joint(joints(now, rest[:6]), now),
    lambda now: core.target_joint(joints(now, None, rest[:6]), now),
    *[lambda now, m=m: core.configure(now, mode=m) for m in ("impedance", "position")],
    lambda now: core.target_joint(joints(now, None, None, rest[:6]), now),
    lambda now: core.configure(now, mode="freedrive"),
    core.stop,
]
for tick in range(30 * len(steps) + 29):
    now = 100 + tick / 1000
    state = encode_servo(ServoState(now, 0, rest, rest, rest), names)
    core.offer_state(decode_servo_state(state, now, names), now)
    core.tick(now)
    core.report.tool_pose()
    if tick % 30 == 29:
        steps[tick // 30](now)
print(*sorted(compiled() - before), sep="\\n")
"""


def test_no_message_needs_a_kernel_that_the_warm_up_left_out():
    pytest.importorskip("rclpy")
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.strip() == ""
