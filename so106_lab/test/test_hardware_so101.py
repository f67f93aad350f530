"""An SO-101 on the emulated bus: its owners' calibrations, its servos, and which arm it is."""

import json

import numpy as np
import pytest

from so106_bringup.cli import main
from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration import usual_ids
from so106_control.feetech.calibration_file import load_calibration
from so106_control.feetech.driver import Driver
from so106_control.feetech.recognition import other_arm
from so106_control.feetech.survey import examine
from so106_control.feetech.wizard import Wizard
from so106_core.errors import So106Error
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_ik.poses import gaps
from so106_lab.emulated import EmulatedBackend, EmulatedPort
from so106_lab.stack import Loop
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.mounting import from_lerobot, lopsided
from so106_sim.emulator.server import PtyServer
from so106_sim.settings import PlantSettings

SO106, SO101 = load_figures(), load_figures(robot="so101")
AT_HOME = Scene(start=tuple(SO101.poses["home"]))


def lerobot_file(folder, roll):
    """A file like those that owners publish: a jaw that opens past the model's, a wide roll."""
    ranges = [(790, 3440), (1550, 3940), (870, 3070), (900, 3200), roll, (2030, 3500)]
    offsets = [540, -1490, -100, 1850, 1700, 1570]
    keys = ("id", "drive_mode", "homing_offset", "range_min", "range_max")
    document = {
        name: dict(zip(keys, (i + 1, 0, offsets[i], *ranges[i]), strict=True))
        for i, name in enumerate(SO101.names)
    }
    (path := folder / "follower.json").write_text(json.dumps(document))
    return path, from_lerobot(SO101, document)


@pytest.mark.parametrize(
    ("servo", "volts", "roll", "limit_n"),
    [
        ("sts3215_7v4", 5.0, (0, 4095), 3.4),
        ("sts3215_7v4", 7.4, (120, 3960), 5.0),
        ("sts3215", 12.0, (680, 2990), 7.7),
    ],
)
def test_each_build_is_found_on_the_bus_and_reaches_a_pose(tmp_path, servo, volts, roll, limit_n):
    path, mountings = lerobot_file(tmp_path, roll)
    real = SO101.with_servo_models([SO101.servo_models[servo]] * 6)
    emulator = Emulator(real, mountings, scene=AT_HOME, volts=volts)
    driver = Driver(Bus(EmulatedPort(emulator)), SO101, load_calibration(path, SO101), trusted=True)
    loop = Loop(SO101, EmulatedBackend(driver, emulator))
    assert driver.info.servos == (servo,) * 6
    assert loop.view().schema.contact_limit_n == pytest.approx(limit_n)
    loop.send_pose(pose := Kinematics(figures=SO101).fk([0.4, 0.0, -0.1, 1.0, -0.6]))
    loop.send_joints({"gripper": 0.04})
    loop.run(2.2)
    assert gaps(emulator.plant.tool_pose(), pose)[0] < 0.003
    assert emulator.plant.qpos[5] == pytest.approx(0.04 * SO101.gearing[-1], abs=0.01)


@pytest.mark.parametrize(("volts", "usb_delay_s"), [(7.4, 0.006), (5.0, 0.007)])
def test_a_slow_bus_makes_no_runaway_of_a_sound_servo_and_hides_no_real_one(
    tmp_path, volts, usb_delay_s
):
    path, mountings = lerobot_file(tmp_path, (0, 4095))

    def start(runaway):
        emulator = Emulator(SO101, mountings, volts=volts, usb_delay_s=usb_delay_s)
        emulator.servos["wrist_roll"].runaway = runaway
        Driver(Bus(EmulatedPort(emulator)), SO101, load_calibration(path, SO101))

    start(runaway=False)
    with pytest.raises(So106Error, match="runaway: wrist_roll"):
        start(runaway=True)


def test_check_tells_which_arm_it_is_and_how_to_start_it(tmp_path, capsys):
    path, mountings = lerobot_file(tmp_path, (0, 4095))
    with PtyServer(Emulator(SO101, mountings, scene=AT_HOME, volts=5.0), None) as server:
        command = ["check", "--port", server.port, "--calibration", str(path)]
        assert main(command) == 0
        said = capsys.readouterr().out
        assert "Give --robot so101" in said and "up hardware --robot so101 --calibration" in said
        assert main([*command, "--robot", "so106"]) == 1
        assert "those of an SO-101: if it is one, pass --robot so101" in capsys.readouterr().out


def test_neither_arm_is_taken_for_the_other(tmp_path):
    def bus(figures):
        return Bus(EmulatedPort(Emulator(figures)))

    findings = examine(bus(SO106), SO101, usual_ids(SO101))[1]
    assert any(one.fatal and "--robot so106" in one.cure for one in findings)
    assert other_arm(bus(load_figures("none")), SO106) is None  # Ids 1 to 6, but with STS3250s.
    assert other_arm(bus(SO101), SO101) is None
    with pytest.raises(So106Error, match="--robot so101"):
        load_calibration(lerobot_file(tmp_path, (0, 4095))[0], SO106)


def test_the_wizard_finds_the_tilted_zero_and_the_reversed_axis_of_the_roll():
    emulator = Emulator(SO101, lopsided(SO101, 1), plant=PlantSettings(backlash=0.0))

    class Hands:
        def tell(self, text):
            pass

        def ask(self, prompt, live):
            poses = [np.zeros(6)]
            if "both of its ends" in prompt:
                poses = [[-0.4] * 5 + [0.0], [0.3] * 5 + [0.08]]
            elif "square to the forearm" in prompt:
                poses[0][4] = 0.04868
            elif ": now " in prompt:  # About the SO-101's −x, anticlockwise is positive.
                name = prompt.split(":")[0]
                turn = -0.3 if " clockwise" in prompt else 0.03 if name == "gripper" else 0.3
                poses[0][SO101.names.index(name)] = turn
            for pose in poses:
                emulator.hold(pose)
                for _ in range(5):
                    emulator.advance(emulator.now_s + 0.08)
                    live()
            return "y" if "Save?" in prompt else "n"

    calibration = Wizard(Bus(EmulatedPort(emulator)), SO101, usual_ids(SO101), Hands()).run()
    for joint, mounting in zip(calibration.joints, emulator.mountings.values(), strict=True):
        assert joint.direction == 1 and joint.zero == pytest.approx(mounting.zero_tick, abs=3)
