"""The controller, IK and planner on the driver and the emulator, on simulated time."""

import json
from dataclasses import replace

import numpy as np
import pytest

from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration_file import load_calibration
from so106_control.feetech.driver import Driver
from so106_core.errors import Refusal
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_ik.poses import gaps
from so106_lab.emulated import EmulatedBackend, EmulatedPort
from so106_lab.stack import Loop
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.mounting import lopsided, to_lerobot

FIGURES = load_figures()
HOME = FIGURES.poses["home"]


class HardwareLoop(Loop):
    def __init__(self, folder, confirmed=True):
        self.emulator = Emulator(FIGURES, lopsided(FIGURES, 4), scene=Scene(start=tuple(HOME)))
        (path := folder / "arm.json").write_text(json.dumps(to_lerobot(self.emulator.mountings)))
        self.calibration = replace(load_calibration(path, FIGURES), confirmed=confirmed)
        self.plant = self.emulator.plant
        self.backend = EmulatedBackend(self.new_driver(), self.emulator)
        super().__init__(FIGURES, self.backend)

    def new_driver(self):
        return Driver(Bus(EmulatedPort(self.emulator)), FIGURES, self.calibration)

    def path(self, seconds):
        """Run, and return the true arm joints."""
        rows = []
        self.run(seconds, lambda: rows.append(self.plant.position[:6]))
        return np.array(rows)


@pytest.fixture
def loop(tmp_path):
    return HardwareLoop(tmp_path)


def test_a_pose_is_reached_through_lost_replies_with_gravity_on_the_reversed_joint(loop):
    loop.emulator.faults.loss = 0.02
    pose = Kinematics().fk([0.5, 0.1, -0.2, 1.1, 0.6, -0.7])
    loop.send_pose(pose)
    loop.run(3.0)
    metres, radians = gaps(loop.plant.tool_pose(), pose)
    assert metres < 0.002 and radians < np.radians(0.5)
    assert loop.backend.driver.bus.counts.lost > 20


def test_a_lerobot_file_allows_only_slow_joint_positions(tmp_path):
    loop = HardwareLoop(tmp_path, confirmed=False)
    with pytest.raises(Refusal, match="so106 calibrate"):
        loop.send_pose(loop.plant.tool_pose())
    with pytest.raises(Refusal, match="so106 calibrate"):
        loop.send_joints({"wrist_yaw": 0.1}, "velocity")
    loop.send_joints({"wrist_yaw": 0.6})
    speeds = []
    loop.run(2.0, lambda: speeds.append(loop.view().velocity[4]))
    assert max(speeds) == pytest.approx(2.0 / 4, abs=0.01)
    assert loop.plant.position[4] == pytest.approx(0.6, abs=0.03)


def test_compliant_modes_wait_for_a_model(loop):
    for mode in ("impedance", "freedrive"):
        with pytest.raises(Refusal, match="so106 identify"):
            loop.controller.configure(loop.now_s, mode=mode)


def test_after_silence_in_mid_move_nothing_moves_until_resume(loop):
    loop.send_joints({"shoulder_pan": 1.5})
    loop.run(0.4)
    loop.emulator.faults.silent = set(range(8))
    loop.run(1.0)
    assert loop.view().state == "fault"
    stopped = loop.plant.position[:6]
    assert 0.2 < stopped[0] < 0.8
    loop.emulator.faults.silent = set()
    assert np.abs(loop.path(1.5) - stopped).max() < 0.01
    with pytest.raises(Refusal, match="resume"):
        loop.send_joints({"shoulder_pan": 0.0})
    loop.controller.resume(loop.now_s)
    assert np.abs(loop.path(0.5) - stopped).max() < 0.01
    loop.send_joints({"shoulder_pan": 0.0})
    assert loop.path(1.5)[-1, 0] == pytest.approx(0.0, abs=0.01)


def test_a_short_silence_in_mid_move_gives_no_lurch(loop):
    loop.send_joints({"shoulder_pan": 1.5})
    loop.run(0.4)
    loop.emulator.faults.silent = set(range(8))
    loop.run(0.15)
    loop.emulator.faults.silent = set()
    assert np.abs(np.diff(loop.path(1.0)[::20, 0])).max() / 0.02 < 2.2  # The limit is 2 rad/s.


def test_a_stretched_arm_holds_through_a_restart_and_parks_without_a_dip(loop):
    loop.send_joints([0.0, 1.0, -1.2, 0.2, 0.0, 0.0])
    loop.run(2.5)
    height_m, heights_m = loop.plant.tool_pose()[2, 3], []
    loop.backend.driver.close(loop.now_s)
    loop.backend.driver = loop.new_driver()
    again = Loop(FIGURES, loop.backend)  # Its clock starts at 0, and has to catch up.
    again.run(0.5, lambda: heights_m.append(loop.plant.tool_pose()[2, 3]))
    again.planner.go_to("park", again.now_s, again.view())
    again.run(0.3, lambda: heights_m.append(loop.plant.tool_pose()[2, 3]))
    assert min(heights_m) > height_m - 0.003


def test_after_torque_off_or_a_brown_out_it_holds_where_it_now_is(loop):
    loop.run(0.3)
    loop.backend.set_torque(False, loop.now_s)
    loop.emulator.hold(moved := np.add(HOME, [0.7, 0.2, -0.3, 0.0, 0.4, 0.0]))
    loop.run(1.0)
    loop.backend.set_torque(True, loop.now_s)
    loop.emulator.hold(None)
    assert np.abs(loop.path(1.5) - moved).max() < 0.04
    assert loop.view().state == "holding"  # The pause in the readings is no fault.

    loop.emulator.servos["shoulder_pan"].reboot(loop.now_s)
    moved[0] = 0.2
    loop.emulator.hold(moved)
    loop.run(0.7)
    loop.emulator.hold(None)
    assert np.abs(loop.path(1.5) - moved).max() < 0.04
    assert loop.view().state == "fault" and not loop.backend.info.fault


def test_a_blocked_jaw_grips_for_a_minute_without_a_trip(loop):
    loop.send_joints({"gripper": 0.08})
    loop.run(1.5)
    loop.plant.block_jaws(0.4 * 0.085)
    loop.send_joints({"gripper": 0.0})
    loop.run(2.0)
    assert loop.controller.report.status().values["gripper"] == "grasped"
    loop.backend.driver.close(loop.now_s)  # The goal stands, with or without a host.
    force_n = -loop.plant.effort[6]
    loop.emulator.advance(loop.now_s + 60.0)
    assert not loop.emulator.servos["gripper"].errors()
    assert -loop.plant.effort[6] == pytest.approx(force_n, rel=0.1)
    assert 5 < force_n <= loop.backend.info.max_effort[6]
