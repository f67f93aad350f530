"""`home` and `park` with only a LeRobot file, on the emulated bus, by ground truth."""

import json
from dataclasses import replace

import numpy as np
import pytest

from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration_file import load_calibration
from so106_control.feetech.driver import Driver
from so106_core.errors import Refusal
from so106_core.robot import TICK_RAD
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_lab.emulated import EmulatedBackend, EmulatedPort
from so106_lab.stack import Loop
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.mounting import lopsided, to_lerobot

FIGURES = load_figures()
FOLDED = (0.0, -1.79, 1.55, 0.97, 0.0, 0.0)
RESTING = (0.0, -1.67, 1.55, 0.97, 0.0, 0.0)  # Where the simulated links' boxes push it from there.


def power_on(folder, start, errors_rad=(0.0,) * 6):
    """Return the loop and the plant. Each joint reads `errors_rad` more than its true angle."""
    mountings = lopsided(FIGURES, 4)
    (path := folder / "arm.json").write_text(json.dumps(to_lerobot(mountings)))
    for name, error in zip(FIGURES.arm_names, errors_rad, strict=True):
        servo = mountings[name]
        zero = servo.zero_tick + servo.direction * error / TICK_RAD
        mountings[name] = replace(servo, zero_tick=zero)
    emulator = Emulator(FIGURES, mountings, scene=Scene(start=start))
    driver = Driver(Bus(EmulatedPort(emulator)), FIGURES, load_calibration(path, FIGURES))
    assert not driver.info.calibrated
    return Loop(FIGURES, EmulatedBackend(driver, emulator)), emulator.plant


def go_to(loop, plant, name):
    """Return the true joints on the way, every 10 ms."""
    rows = []

    def ended():
        rows.append(plant.position[:6])
        return loop.planner.status().state != "moving"

    loop.planner.go_to(name, loop.now_s, loop.view())
    loop.run_until(ended, 15.0)
    assert loop.planner.status().state == "reached", loop.planner.status()
    assert loop.run_until(lambda: loop.view().state == "holding", 2.0), loop.view()
    return np.array(rows)


@pytest.mark.parametrize(
    ("start", "errors_rad", "poses"),
    [
        (FOLDED, (0.0,) * 6, ("home", "park")),
        (FOLDED, (0.0,) * 6, ("park",)),
        (RESTING, (0.05, -0.14, 0.04, 0.05, 0.05, -0.1), ("home",)),  # It reads past two limits.
        (FOLDED, (0.0, 0.05, 0.04, 0.05, 0.0, 0.0), ("park",)),  # It reads as inside the table.
        (RESTING, (0.0, -0.05, -0.05, -0.05, 0.0, 0.0), ("park",)),  # It parks on the table.
    ],
)
def test_home_and_park_work_slowly_from_folded(tmp_path, start, errors_rad, poses):
    loop, plant = power_on(tmp_path, start, errors_rad)
    for name in poses:
        path = go_to(loop, plant, name)
        assert np.abs(path[20:] - path[:-20]).max() / 0.2 < 0.65  # The usual limit is 2 rad/s.
        assert plant.position[:6] == pytest.approx(FIGURES.poses[name] - errors_rad, abs=0.04)


def test_a_start_that_the_guess_makes_impossible_is_refused(tmp_path):
    loop, _ = power_on(tmp_path, FOLDED, (0.0, 3.4, 0.0, 0.0, 0.0, 0.0))  # As if lift is reversed.
    with pytest.raises(Refusal, match=r"overlap by .* `so106 calibrate`"):
        loop.planner.go_to("park", loop.now_s, loop.view())


def test_no_other_goal_is_taken_and_heat_moves_nothing_unasked(tmp_path):
    loop, plant = power_on(tmp_path, tuple(FIGURES.poses["home"]))
    planner, now_s, view = loop.planner, loop.now_s, loop.view()
    with pytest.raises(Refusal, match="so106 calibrate"):
        planner.set_joint_goal(loop.joint_message(FIGURES.poses["park"]), now_s, view)
    with pytest.raises(Refusal, match="so106 calibrate"):
        planner.set_pose_goal(plant.tool_pose(), now_s, view)
    hot = replace(loop.controller.report.backend, hot=("elbow_flex",))
    assert not planner.watch_heat(hot, now_s, view)
