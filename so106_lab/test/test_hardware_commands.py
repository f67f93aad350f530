"""`so106 calibrate`, `setup-servo` and `check` against the emulator, on simulated time."""

import json
import os
from argparse import Namespace

import numpy as np
import pytest

from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration import usual_ids
from so106_control.feetech.calibration_file import load_calibration, save_calibration
from so106_control.feetech.commands import calibrate, check
from so106_control.feetech.commands.setup_servo import set_up
from so106_control.feetech.driver import Driver
from so106_control.feetech.survey import scan
from so106_control.feetech.wizard import Wizard
from so106_core.chain import pack_chain
from so106_core.dynamics import joint_torques, pack_bodies
from so106_core.errors import So106Error
from so106_core.interface.backend import ServoCommand
from so106_description.figures import load_figures
from so106_lab.emulated import EmulatedPort
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.mounting import Mounting, lopsided, to_lerobot
from so106_sim.emulator.packets import Instruction
from so106_sim.emulator.server import PtyServer
from so106_sim.settings import PlantSettings

FIGURES = load_figures()
# A lopsided sweep, which would put LeRobot's guess of the elbow's zero 7° off.
SWEEP = np.array(
    [[-0.9, -0.6, -0.85, -0.5, -0.6, -1.0, 0.0], [0.9, 0.3, 0.4, 0.9, 0.6, 0.6, 0.085]]
)


class Hands:
    """A person who does as the wizard says, and answers its questions as told."""

    def __init__(self, emulator, move_seam="y", save="y"):
        self.emulator, self.answers, self.heard = emulator, (move_seam, save), []
        self.pose = emulator.plant.position

    def tell(self, text):
        self.heard.append(text)

    def move(self, pose, live):
        for step in [*np.linspace(self.pose, pose, 20), *[pose] * 10]:
            self.emulator.hold(step)
            self.emulator.advance(self.emulator.now_s + 0.016)
            self.screen = live()
        self.pose = pose

    def ask(self, prompt, live):
        self.heard.append(prompt)
        if "both of its ends" in prompt:
            self.move(np.zeros(7), live)  # Enter, too soon.
        elif "Sweep them" in prompt:
            for pose in (*SWEEP, np.zeros(7)):
                self.move(pose, live)
        elif ": now " in prompt:
            joint = FIGURES.names.index(prompt.split(":")[0])
            self.move(np.eye(7)[joint] * (0.03 if joint == 6 else 0.3), live)
        elif "Hold it" in prompt:
            self.move(np.zeros(7), live)
        elif "[y/n]" in prompt:
            self.screen = live()
            return self.answers["Save?" in prompt]
        return ""


def arm(**remounted):
    mountings = {**lopsided(FIGURES, seed=1), **remounted}
    emulator = Emulator(FIGURES, mountings, plant=PlantSettings(backlash=0.0))
    return emulator, Bus(EmulatedPort(emulator))


def stored(emulator):
    return {name: bytes(servo.stored) for name, servo in emulator.servos.items()}


def test_calibration_finds_zero_and_direction_and_serves_gravity_too(tmp_path):
    emulator, bus = arm(gripper=Mounting(7, zero_tick=2900, direction=-1, travel_rad=1.5))
    before, hands = stored(emulator), Hands(emulator)
    save_calibration(tmp_path / "arm.json", Wizard(bus, FIGURES, usual_ids(FIGURES), hands).run())
    calibration = load_calibration(tmp_path / "arm.json", FIGURES)
    assert calibration.confirmed and stored(emulator) == before
    assert "35 % open" in hands.screen and "hardly moved" in str(hands.heard)
    for joint, mounting in zip(calibration.joints, emulator.mountings.values(), strict=True):
        assert joint.direction == mounting.direction
        assert joint.zero == pytest.approx(mounting.zero_tick, abs=3)

    # Tipped and rolled, so that gravity loads the reversed wrist_yaw as well.
    pose = np.array([0.2, -0.2, -0.3, 0.85, 0.5, 0.4, 0.04])
    hands.move(pose, str)
    driver = Driver(bus, FIGURES, calibration)
    assert driver.info.calibrated and not driver.info.identified
    assert np.array([driver.info.lower, driver.info.upper]) == pytest.approx(SWEEP, abs=0.06)
    emulator.hold(None)
    effort = np.append(joint_torques(pack_chain(FIGURES), pack_bodies(FIGURES), pose[:6]), 0.0)
    for _ in range(100):
        state, now_s = driver.sense(emulator.now_s), emulator.now_s
        driver.offer(ServoCommand(now_s, driver.info.epoch, pose, np.zeros(7), effort), now_s)
        driver.act(now_s)
        emulator.advance(now_s + 0.006)
    assert state.position == pytest.approx(emulator.plant.position, abs=0.005)
    assert emulator.plant.position == pytest.approx(pose, abs=0.012)


@pytest.mark.parametrize(("move_seam", "save"), ["yy", "ny", "yn"])
def test_a_sweep_across_the_seam_is_explained_and_mended_only_if_asked(move_seam, save):
    emulator, bus = arm(shoulder_pan=Mounting(1, zero_tick=3900, homing_offset=-700))
    before, hands = stored(emulator), Hands(emulator, move_seam, save)
    emulator.servos["shoulder_pan"].turns = -1  # It was switched on beyond the seam.
    wizard = Wizard(bus, FIGURES, usual_ids(FIGURES), hands)
    if "n" in (move_seam, save):
        with pytest.raises(So106Error, match="othing was saved"):
            wizard.run()
        assert stored(emulator) == before
    else:
        calibration = wizard.run()
        assert not any(servo.turns for servo in emulator.servos.values())
        for servo in emulator.servos.values():
            servo.reboot(emulator.now_s - 1)
        state = Driver(bus, FIGURES, calibration).sense(emulator.now_s)
        assert state.position == pytest.approx(emulator.plant.position, abs=0.005)
        assert calibration.joints[0].zero == pytest.approx(2047, abs=30)
    assert "shoulder_pan's range crosses its encoder's seam" in "".join(hands.heard)


def test_calibrate_will_not_write_over_lerobots_file_or_into_a_file(tmp_path):
    (path := tmp_path / "arm.json").write_text(json.dumps(to_lerobot(lopsided(FIGURES))))
    refusals = {path: "LeRobot's file", path / "new.json": "cannot write", "/": "cannot write"}
    for out, words in refusals.items():
        options = Namespace(port=str(tmp_path / "port"), tool="gripper", calibration=None, out=out)
        options.robot = "so106"
        with pytest.raises(So106Error, match=words):
            calibrate.run(options)


def test_an_enter_from_before_a_prompt_does_not_answer_it(monkeypatch):
    """It would drop the arm before the warning was read, or take a zero from the wrong pose."""
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        keys.write(b"early\n")

        def live():
            keys.write(b"answer\n")
            return ""

        assert calibrate.Terminal().ask("Support the arm.", live) == "answer\n"


@pytest.mark.parametrize("baud", [0, 4])
def test_setup_servo_stores_the_id_and_the_baud_rate(baud):
    emulator = Emulator(FIGURES, {"wrist_yaw": Mounting(1)})
    servo = emulator.servos["wrist_yaw"]
    servo.set("baud", baud)
    assert "now has id 5" in set_up(Bus(EmulatedPort(emulator)), "wrist_yaw")
    assert servo.get("lock") == 1 and not servo.driving
    servo.reboot(emulator.now_s)
    assert (servo.get("id"), servo.get("baud")) == (5, 0)


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ({"wrist_yaw": 1, "wrist_roll": 6}, r"several servos answer \(ids 1, 6\)"),
        ({"wrist_yaw": 1, "wrist_roll": 1}, "two servos with one id"),
        ({}, "no servo answers"),
    ],
)
def test_setup_servo_changes_nothing_unless_one_servo_is_alone(ids, words):
    emulator = Emulator(FIGURES, {name: Mounting(servo) for name, servo in ids.items()})
    with pytest.raises(So106Error, match=words):
        set_up(Bus(EmulatedPort(emulator)), "wrist_yaw")
    assert not any(servo.writes for servo in emulator.servos.values())


def test_setup_servo_remarks_on_an_unusual_model_and_refuses_an_over_volted_one():
    emulator = Emulator(FIGURES, {"elbow_flex": Mounting(1)})
    emulator.faults.echo = True
    assert "usual arm has an STS3215" in set_up(Bus(EmulatedPort(emulator)), "wrist_yaw")
    emulator.servos["elbow_flex"].set("max_voltage", 80)
    with pytest.raises(So106Error, match=r"switch off now, and use a 7\.4 V supply"):
        set_up(Bus(EmulatedPort(emulator)), "wrist_yaw")


def test_setup_servo_finds_a_second_servo_whose_first_reply_is_lost():
    emulator = Emulator(FIGURES, {"wrist_yaw": Mounting(5), "wrist_roll": Mounting(6)})
    yaw, lost = emulator.servos["wrist_yaw"], iter([True])
    obey = yaw.obey
    yaw.obey = lambda kind, *rest: (
        None if kind == Instruction.READ and next(lost, False) else obey(kind, *rest)
    )
    with pytest.raises(So106Error, match="several servos answer"):
        set_up(Bus(EmulatedPort(emulator)), "wrist_yaw")


def test_a_scan_finds_a_new_servo_behind_a_slow_adapter():
    emulator = Emulator(FIGURES, {"wrist_yaw": Mounting(1)}, usb_delay_s=0.016)
    assert scan(Bus(EmulatedPort(emulator))) == [1]


def test_check_reports_every_servo_and_each_cure_without_writing():
    emulator, bus = arm()
    emulator.servos["wrist_yaw"].set("id", 21)
    emulator.servos["elbow_flex"].temperature_c = 70
    emulator.faults.loss = 0.15
    lines, findings = check.inspect(bus, FIGURES, None)
    report = "\n".join([*lines, *map(str, findings)])
    for words in ("shoulder_pan    1  STS3250  3.10", "wrist_yaw       5  no answer", "id 21"):
        assert words in report
    for words in ("elbow_flex (id 3) is at 70 °C", "reseat the servo cables", "ms a cycle"):
        assert words in report
    assert not any(servo.writes for servo in emulator.servos.values())


def test_check_finds_the_port_with_the_arm(tmp_path, monkeypatch, capsys):
    emulator, _ = arm()
    (path := tmp_path / "arm.json").write_text(json.dumps(to_lerobot(emulator.mountings)))
    with PtyServer(Emulator(FIGURES, {})) as other, PtyServer(emulator) as server:
        monkeypatch.setattr(check, "usb_ports", lambda: [other.port, server.port])
        assert check.run(Namespace(port=None, robot=None, tool="gripper", calibration=path)) == 0
        out = capsys.readouterr().out
        assert f"Port: {server.port}\n" in out
        assert f"`so106 up hardware --calibration {path}`" in out
        assert (
            check.run(
                Namespace(port=server.port, robot=None, tool="gripper", calibration=path / "x")
            )
            == 1
        )
        assert "PROBLEM: there is no calibration" in capsys.readouterr().out
