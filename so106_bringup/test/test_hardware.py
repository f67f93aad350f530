"""The unchanged stack on the hardware node, a pseudo-terminal and `so106 emulate`."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from running_stack import reach_all
from so106_bringup.processes import end
from so106_bringup.scenarios import reach, reachable_poses
from so106_bringup.startup import private_namespace
from so106_ros import topics
from so106_ros.runtime.priority import PRIORITY

SO106 = [sys.executable, "-m", "so106_bringup.cli"]


class Emulated:
    """`so106 emulate`, with its horns off centre and wrist_yaw reversed."""

    def __init__(self, folder: Path):
        self.calibration = str(folder / "arm.json")
        options = ["--lopsided", "1", "--link", str(folder / "port")]
        self.process = subprocess.Popen(
            [*SO106, "emulate", *options, "--write-calibration", self.calibration],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.port = self.process.stdout.readline().strip()
        # Real servos wait for no CPU, so where it is allowed these do not queue behind the nodes.
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{self.process.pid}/task"):
                os.sched_setscheduler(int(thread), os.SCHED_FIFO, os.sched_param(PRIORITY))

    def order(self, line):
        print(line, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer and not answer.startswith("error")
        return answer

    def truth(self):
        return np.array(list(json.loads(self.order("truth"))["joints"].values()))


@pytest.fixture(scope="module")
def servos(tmp_path_factory):
    emulated = Emulated(tmp_path_factory.mktemp("emulator"))
    yield emulated
    end([emulated.process])


@pytest.fixture(scope="module")
def rig(start_rig, servos):
    options = {"port": servos.port, "calibration": servos.calibration, "trust_calibration": True}
    with start_rig(backend="hardware", **options) as running:
        yield running


def resume(rig):
    rig.wait(lambda: rig.call(topics.RESUME).success, "resume to be accepted")


def test_twenty_poses_settle_within_2_mm_and_half_a_degree(rig, servos):
    results = reach_all(rig, servos.truth)
    worst = np.max([result[1:3] for result in results], axis=0)
    print(f"worst: {worst[0]:.2f} mm, {worst[1]:.2f}°")
    assert len(results) == 20 and worst[0] <= 2.0 and worst[1] <= 0.5


def test_diagnostics_give_the_bus_and_each_servo(rig):
    elbow = rig.wait(lambda: rig.diagnostics("hardware: elbow_flex"), "a report")[-1].values
    assert max(bus.values["rate_hz"] for bus in rig.diagnostics("hardware: bus")) > 0
    assert elbow["volts"] == pytest.approx(12.0) and elbow["temperature_c"] >= 25


def test_a_second_stack_on_the_port_is_refused_with_one_message(rig, servos):
    options = ["--port", servos.port, "--calibration", servos.calibration]
    command = [
        *SO106,
        "up",
        "hardware",
        "--no-realtime",
        *options,
        "--namespace",
        private_namespace("test"),
    ]
    second = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert second.returncode != 0 and "ready" not in second.stdout.split()
    assert (second.stdout + second.stderr).count("is in use by") == 1
    assert "Traceback" not in second.stderr


def test_unplugging_is_a_fault_and_nothing_moves_until_resume(rig, servos):
    pose = reachable_poses(1)[0]
    servos.order("unplug")
    rig.wait(lambda: "shoulder_pan (id 1)" in rig.status().values["fault"], "the fault")
    before = servos.truth()
    servos.order("plug")
    rig.wait(lambda: "The fault is over" in rig.log("hardware"), "the driver to reconnect")
    assert rig.status().state == "fault"
    assert servos.truth() == pytest.approx(before, abs=0.01)
    resume(rig)
    assert reach(rig, pose, servos.truth).settled


def test_the_arm_holds_when_the_controller_is_killed_and_on_ctrl_c(rig, servos):
    before = servos.truth()
    rig.kill("controller")
    rig.wait(lambda: "Missing node: controller" in rig.log("hardware"), "it to be missed")
    hardware = rig.processes.children.pop("hardware")
    hardware.send_signal(signal.SIGINT)
    assert hardware.wait(60) == 0
    assert "still powered and holding, and nothing is watching it" in rig.log("hardware")
    assert servos.truth() == pytest.approx(before, abs=0.01)
