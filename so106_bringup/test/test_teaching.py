"""A leader arm, a gamepad and a camera, beside a running stack."""

import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from sensor_msgs.msg import Image, Joy

from so106_lab.recording.reader import Recording
from so106_ros import topics
from so106_teleop import gamepad, protocol

POSE = [0.4, -0.2, 0.1, 0.3, 0.0, -0.3]


@pytest.fixture(scope="module")
def rig(start_rig):
    with start_rig(("sim", "controller", "teleop"), teleop=True, teleop_address="none") as running:
        yield running


@contextmanager
def so106(*arguments):
    command = [sys.executable, "-m", "so106_bringup.cli", *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    child = subprocess.Popen(command, text=True, **pipes)
    try:
        yield child
    finally:
        child.kill()
        print(child.communicate()[0])


def at_rest(rig):
    status = rig.status()
    return status.state == "holding" and not status.values["grabbed"]


def test_a_stock_leader_is_followed_until_it_is_unplugged(rig):
    hold = "hold " + " ".join(map(str, [*POSE[:4], -POSE[5]]))
    with so106("emulate", "--leader", "--robot", "so101", "--fault", hold) as emulator:
        port = emulator.stdout.readline().strip()
        with so106("leader", "--port", port, "--namespace", rig.options.namespace) as leader:

            def joined():
                assert leader.poll() is None
                if not rig.status().values["grabbed"]:  # After a stall, it waits to be moved.
                    for order in ("hold 0 0 0 0 0", hold):
                        print(order, file=emulator.stdin, flush=True)
                        time.sleep(0.3)
                return np.allclose(rig.joints(topics.REFERENCE).position[:6], POSE, atol=0.015)

            rig.wait(joined, "the arm to join the leader", 120)
            assert rig.joints(topics.TELEOP_JOINTS).position[:6] == pytest.approx(POSE, abs=0.03)
            print("unplug", file=emulator.stdin, flush=True)
            assert leader.wait(60) == 1
            assert "check the USB cable. The arm holds" in leader.stdout.read()
    rig.wait(lambda: at_rest(rig), "the arm to be released")
    assert rig.joints().position[:6] == pytest.approx(POSE, abs=0.03)


def test_a_gamepad_on_joy_moves_the_tool_until_it_falls_silent(rig):
    def height_m():
        return rig.message(topics.CURRENT_POSE).pose.position.z

    def lowered():
        # A stall of this process looks like a silence, after which the button must be let go.
        pressed = next(steps) % 50 > 0
        joy = Joy(axes=[0.0] * gamepad.AXES, buttons=[0] * 21)
        joy.axes[gamepad.RIGHT_Y], joy.buttons[gamepad.HOLD] = -1.0, int(pressed)
        rig.publish(protocol.JOY, joy)
        return height_m() < start_m - 0.03 and rig.status().values["grabbed"] and pressed

    start_m, steps = height_m(), iter(range(10**6))
    rig.wait(lowered, "the tool to go down", 60)
    rig.wait(lambda: at_rest(rig) and "unplugged" in rig.log("teleop"), "the arm to hold")


def test_a_dead_camera_and_a_full_disk_stop_the_arm_and_keep_the_file(rig, tmp_path):
    path, where = tmp_path / "run.mcap", ("--namespace", rig.options.namespace)
    camera = topics.of_camera("top")[0]
    picture = Image(encoding="mono8", height=1, width=1, step=1, data=[7])
    with so106("record", path, *where) as recorder:
        rig.publish(camera, picture)
        rig.wait(lambda: rig.publish(camera, picture) or path.stat().st_size > 20_000, "a second")
        assert recorder.wait(60) == 1
        assert "the camera top has sent no picture" in recorder.stdout.read()
    rig.wait(lambda: rig.status().state == "stopped", "the arm to stop")
    recording = Recording(path)
    assert bytes(next(recording.entries([camera.name])).message().data) == b"\7"
    assert list(recording.entries(["joint_states"])) and not recording.cut

    rig.trigger(topics.RESUME)
    rig.wait(lambda: at_rest(rig), "the arm to resume")
    with so106("record", "/dev/full", *where) as recorder:
        assert recorder.wait(60) == 1 and "No space left on device" in recorder.stdout.read()
    rig.wait(lambda: rig.status().state == "stopped", "the arm to stop")
