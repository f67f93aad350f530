"""Torque-on against firmware and builds that are out to spoil it, judged by the true joints."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration_file import load_calibration
from so106_control.feetech.commands import check
from so106_control.feetech.driver import Driver
from so106_control.feetech.registers import GOAL_TIME
from so106_core.errors import So106Error
from so106_core.interface.backend import ServoCommand
from so106_core.robot import TICK_RAD
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_description.identified import ArmModel, JointModel, load_model, save_model
from so106_lab.emulated import EmulatedPort
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.console import obey
from so106_sim.emulator.mounting import Mounting, lopsided, to_lerobot
from so106_sim.emulator.packets import Instruction
from so106_sim.settings import PlantSettings

FIGURES = load_figures()
HOME = FIGURES.poses["home"]
STRETCHED = (0.0, 1.2, -1.3, 0.0, 0.0, 0.0)
MODELS = FIGURES.servo_models


def built(*names, **changes):
    """The arm with these servo models, or one for all, or else the usual ones."""
    models = [MODELS[name] for name in names] or [servo.model for servo in FIGURES.servos]
    models *= 7 // len(models)
    return FIGURES.with_servo_models([replace(model, **changes) for model in models])


class Bench:
    """An arm whose true joints are recorded at every step. The driver expects the usual one."""

    def __init__(self, folder, true=FIGURES, start=HOME, remounted=(), **options):
        mountings = {**lopsided(true, seed=3), **dict(remounted)}
        (path := folder / "arm.json").write_text(json.dumps(to_lerobot(mountings)))
        self.calibration = load_calibration(path, FIGURES)
        self.emulator = Emulator(true, mountings, scene=Scene(start=tuple(start)), **options)
        self.servos, self.plant = self.emulator.servos, self.emulator.plant
        self.bus, self.each_step = Bus(EmulatedPort(self.emulator)), lambda: None
        self.mark()
        step = self.plant.step

        def recorded():
            step()
            self.each_step()
            self.path.append(self.plant.qpos[:6].copy())
            self.driving.append(self.emulator._loops.table["drive"][:6] != 0)

        self.plant.step = recorded

    def mark(self):
        self.path, self.driving = [self.plant.position[:6]], [np.zeros(6, bool)]

    def travel(self, powered=False):
        """How far each joint has been from the mark [rad]; if `powered`, while it had torque."""
        away = np.abs(np.array(self.path) - self.path[0])
        return (away * np.array(self.driving) if powered else away).max(axis=0)

    def order(self, *lines):
        for line in lines:
            obey(self.emulator, line)
        return self

    def start(self, figures=FIGURES):
        self.driver = Driver(self.bus, figures, self.calibration)
        return self

    def torque(self, on):
        self.driver.set_torque(on, self.emulator.now_s)

    def wait(self, seconds):
        self.emulator.advance(self.emulator.now_s + seconds)

    def run(self, seconds, position=None):
        end_s, driver = self.emulator.now_s + seconds, self.driver
        while (now_s := self.emulator.now_s) < end_s:
            driver.sense(now_s)
            if position is not None:
                command = ServoCommand(now_s, driver.info.epoch, position, *np.zeros((2, 7)))
                driver.offer(command, now_s)
            driver.act(self.emulator.now_s)
            self.emulator.advance(now_s + 0.01)

    def report(self):
        lines, findings = check.inspect(self.bus, FIGURES, self.calibration)
        return "\n".join([*lines, *map(str, findings)]), any(f.fatal for f in findings)

    def spy_on_resets(self):
        """Return a list that gains each servo which is sent 0A while it has torque."""
        dropped = []
        for servo in self.servos.values():

            def spied(instruction, *rest, servo=servo, obey=servo.obey):
                if instruction == Instruction.RESET_TURNS and servo.driving:
                    dropped.append(servo.name)
                return obey(instruction, *rest)

            servo.obey = spied
        return dropped


# Hidden turns


@pytest.mark.parametrize("quirk", [None, "mute-reset", "reset-keeps-torque", "hides-turns"])
def test_hidden_turns_are_cleared_before_torque(tmp_path, quirk):
    bench = Bench(tmp_path).order("turns 1 1", "turns 6 -1", *[f"quirk all {quirk}"] * bool(quirk))
    bench.start().run(0.1)
    assert bench.travel()[[0, 5]].max() < 0.02 and not bench.driver.info.fault
    assert all(servo.driving and servo.get("phase") == 12 for servo in bench.servos.values())


def test_a_turn_that_will_not_clear_gets_no_torque(tmp_path):
    bench = Bench(tmp_path).order("turns 6 1", "quirk all ignores-reset")
    with pytest.raises(So106Error, match=r"wrist_roll \(id 6\) keeps a hidden turn.*off and on"):
        bench.start()
    assert not np.any(bench.driving)
    assert bench.order("turns 6 0").start().driver.info.torque_on


def test_a_limp_joint_turned_right_round_unseen_holds_where_it_is(tmp_path):
    start = [*HOME[:5], -3.0]
    bench = Bench(tmp_path, start=start, remounted={"wrist_roll": Mounting(6, 4004)}).start()
    bench.torque(False)
    bench.emulator.hold([*HOME[:5], 2.0])
    bench.wait(1.8)
    bench.run(0.03)
    assert bench.servos["wrist_roll"].turns == 1
    bench.mark()
    bench.emulator.hold([*HOME[:5], np.nan])
    bench.torque(True)
    bench.run(0.1)
    assert bench.travel()[5] < 0.02 and bench.servos["wrist_roll"].driving


def test_a_holding_servo_is_never_reset_and_its_hidden_turn_is_refused(tmp_path):
    bench = Bench(tmp_path, start=STRETCHED).start()
    bench.wait(0.5)
    dropped, roll = bench.spy_on_resets(), bench.servos["wrist_roll"]
    bench.mark()
    bench.start()
    roll.turns = 1  # As when torque came on with no goal: it holds until it is sent one.
    roll._loop["goal"] += 4096
    with pytest.raises(So106Error, match=r"wrist_roll \(id 6\) is holding with a hidden turn"):
        bench.start()
    assert not dropped and np.all(bench.driving[1:]) and bench.travel().max() < 0.005

    bench.order("quirk 6 hides-turns")
    with pytest.raises(So106Error, match=r"wrist_roll \(id 6\) ran away"):
        bench.start()
    bench.wait(0.3)
    assert not dropped and bench.travel()[5] < 0.1 and bench.travel()[:4].max() < 0.01


def test_a_holding_servo_that_shows_neither_its_turn_nor_its_load_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("so106_control.feetech.registers.LOAD", GOAL_TIME)  # It always reads 0.
    bench = Bench(tmp_path).start().order("quirk 6 hides-turns")
    bench.mark()
    bench.servos["wrist_roll"].turns = 1
    bench.servos["wrist_roll"]._loop["goal"] += 4096
    with pytest.raises(So106Error, match=r"^runaway: wrist_roll \(id 6\) ran away"):
        bench.start()
    assert bench.travel(powered=True)[5] < 0.1


# The acceleration cap, and other settings


def test_a_firmware_that_does_not_answer_for_its_cap_starts(tmp_path, monkeypatch):
    bench = Bench(tmp_path)
    monkeypatch.setattr("so106_sim.emulator.registers.TABLE_SIZE", 71)
    assert bench.bus.read(1, 85, 1) is None
    assert bench.start().driver.info.torque_on


def test_the_cap_is_really_lifted_when_limp_holding_and_after_a_brown_out(tmp_path):
    def in_force():
        return bench.emulator._loops.table["max_acceleration"].any()

    bench = Bench(tmp_path, usb_delay_s=0.0).order("set all acceleration_cap 50").start()
    assert not in_force()
    assert [bench.servos["wrist_yaw"].get(r) for r in ("min_start_force", "dead_zone_reverse")] == [
        FIGURES.servos[4].start_force,
        FIGURES.servos[4].dead_zone,
    ]
    bench.order("set all acceleration_cap 50")
    for servo in bench.servos.values():
        servo.live[85] = 0  # As a program that never wrote 41 left it.
    assert in_force() and not bench.start().driver.notes and not in_force()
    bench.servos["shoulder_pan"].reboot(bench.emulator.now_s - 0.8)
    assert in_force()
    bench.run(0.1)
    assert not in_force() and bench.servos["shoulder_pan"].driving


def test_an_over_current_flag_that_only_torque_clears_does_not_block_the_start(tmp_path):
    bench = Bench(tmp_path)
    bench.servos["shoulder_pan"]._trips = 0x08
    bench.start().run(0.1)
    assert "over-current" in str(bench.driver.notes[0]) and not bench.driver.info.fault


# Runaways

CAUSES = {
    "forward": ["runaway {} 1"],
    "backward": ["runaway {} -1"],
    "reversed": ["set {} phase 13"],
    "turn": ["turns {} 1", "quirk {} hides-turns", "quirk {} ignores-reset"],
}
LIGHT = built("sts3250", armature=0.01)


def spoil(bench, joint, cause):
    bench.order(*(line.format(joint) for line in CAUSES[cause]))


@pytest.mark.parametrize(
    ("joint", "cause"),
    [
        *(("shoulder_pan", cause) for cause in ("forward", "reversed", "turn")),
        *(("wrist_roll", cause) for cause in ("backward", "reversed", "turn")),
    ],
)
def test_an_unloaded_runaway_comes_to_rest_within_a_tenth_of_a_radian(tmp_path, joint, cause):
    bench, index = Bench(tmp_path, LIGHT), FIGURES.names.index(joint)
    spoil(bench, joint, cause)
    with pytest.raises(So106Error, match=rf"^runaway: {joint} \(id \d\) ran away"):
        bench.start()
    assert not any(servo.driving for servo in bench.servos.values())
    assert bench.servos[joint].get("p") == FIGURES.servos[index].p
    # The other joints are kept from falling, which would drag this one along.
    bench.emulator.hold(np.where(np.arange(6) == index, np.nan, bench.plant.position[:6]))
    bench.wait(0.3)
    assert bench.travel()[index] < 0.1 and abs(bench.plant.velocity[index]) < 0.01


@pytest.mark.parametrize("cause", CAUSES)
def test_a_loaded_runaway_is_cut_within_a_tenth_of_a_radian(tmp_path, cause):
    bench = Bench(tmp_path, LIGHT, STRETCHED)
    spoil(bench, "elbow_flex", cause)
    with pytest.raises(So106Error, match=r"^runaway: elbow_flex \(id 3\) ran away"):
        bench.start()
    assert bench.travel(powered=True)[2] < 0.1 and not bench.servos["elbow_flex"].driving


@pytest.mark.parametrize("cause", ["turn", "reversed"])
def test_a_runaway_is_found_while_a_hand_blocks_it(tmp_path, cause):
    bench = Bench(tmp_path, plant=PlantSettings(backlash=0.0))
    bench.emulator.hold(HOME)
    spoil(bench, "wrist_flex", cause)
    with pytest.raises(So106Error, match=r"^runaway: wrist_flex \(id 4\) ran away"):
        bench.start()


@pytest.mark.parametrize("ticks_s", [300, -3400])
def test_a_runaway_that_ignores_its_torque_limit_and_its_load_is_cut(tmp_path, ticks_s):
    """It turns at one speed whenever it has torque, and its duty is what a sound servo's is."""
    bench = Bench(tmp_path, plant=PlantSettings(backlash=0.0))
    pose = np.array(HOME)
    bench.emulator.hold(pose)

    def turn():
        pose[5] += bench.servos["wrist_roll"].driving * ticks_s * TICK_RAD * 0.001
        bench.plant.qpos[5], bench.plant.qvel[5] = pose[5], 0.0

    bench.each_step = turn
    with pytest.raises(So106Error, match=r"^runaway: wrist_roll \(id 6\) ran away"):
        bench.start()
    assert bench.travel()[5] < 0.1


def test_a_runaway_in_recovery_is_not_tried_again_until_torque_is_asked_for(tmp_path):
    bench = Bench(tmp_path, LIGHT).start()
    pan = bench.servos["shoulder_pan"]
    pan.reboot(bench.emulator.now_s - 0.8)
    bench.order("runaway 1 1").mark()
    bench.run(1.5)
    assert "shoulder_pan (id 1) ran away" in bench.driver.info.fault
    assert bench.travel()[0] < 0.1 and np.all(np.array(bench.driving)[1:, 1:]) and not pan.driving
    assert np.diff(np.array(bench.driving, int)[:, 0]).clip(0).sum() == 1

    bench.mark()
    with pytest.raises(So106Error, match=r"shoulder_pan \(id 1\) ran away"):
        bench.torque(True)
    bench.run(0.3)
    assert bench.travel()[0] < 0.1
    bench.order("runaway 1 0").torque(True)
    bench.run(0.6)
    assert not bench.driver.info.fault and pan.driving


@pytest.mark.parametrize(
    ("true", "options"),
    [
        (LIGHT, {"plant": PlantSettings(payload_kg=0.3, backlash=2.0)}),
        (built("sts3215"), {"plant": PlantSettings(stiffness=0.7), "usb_delay_s": 0.003}),
        (built("sts3215_7v4"), {"plant": PlantSettings(mass=0.8)}),
    ],
    ids=["payload", "weak", "7.4 V"],
)
@pytest.mark.parametrize("let_go_s", [0.0, 0.12])
def test_a_stretched_healthy_arm_is_not_cut_whenever_the_hand_lets_go(
    tmp_path, true, options, let_go_s
):
    bench, powered_s = Bench(tmp_path, true, STRETCHED, **options), []
    bench.emulator.hold(STRETCHED)

    def let_go():
        powered_s.extend([0.001] * bench.servos["shoulder_lift"].driving)
        if sum(powered_s) > let_go_s:
            bench.plant.hold(None)

    bench.each_step = let_go
    bench.start().run(0.4)
    sag = np.abs(bench.plant.gravity_torque()[:6]) / [
        servo.stiffness for servo in bench.plant.figures.servos[:6]
    ]
    assert all(servo.driving for servo in bench.servos.values()) and not bench.driver.info.fault
    assert (bench.travel() < 1.3 * sag + 0.1).all()


@pytest.mark.parametrize("start", [HOME, STRETCHED], ids=["home", "stretched"])
def test_a_host_that_keeps_stalling_does_not_take_a_healthy_arm_for_a_runaway(tmp_path, start):
    bench, rng = Bench(tmp_path, LIGHT, start), np.random.default_rng(2)
    read = bench.bus.sync_read

    def stalling(*request):
        bench.wait(rng.choice([0.0, 0.01, 0.04], p=[0.7, 0.2, 0.1]))
        return read(*request)

    bench.bus.sync_read = stalling
    bench.start()
    assert all(servo.driving for servo in bench.servos.values())


# Builds


@pytest.mark.parametrize(
    ("volts", "others"),
    [(5.0, "sts3215_7v4"), (7.4, "sts3215"), (12.0, "sts3215_7v4"), (12.0, "sts3215")],
)
def test_a_7_4_volt_servo_is_named_and_12_volts_is_never_advised(tmp_path, volts, others):
    bench = Bench(tmp_path, built(*[others] * 6, "sts3215_7v4"), volts=volts)
    text, fatal = bench.report()
    assert "gripper" in text and "model 7.4 V STS3215" in text and fatal == (volts == 12)
    if fatal:
        with pytest.raises(So106Error, match=r"7\.4 V STS3215, has 12\.0 V.*switch off") as refusal:
            bench.start()
        text += str(refusal.value)
        assert not any(servo.writes for servo in bench.servos.values())
    else:
        info = bench.start().driver.info
        stiffness = MODELS[others].at_volts(volts).stiffness_per_p * FIGURES.servos[0].p
        assert info.servos[::6] == (others, "sts3215_7v4")
        assert info.stiffness[0] == pytest.approx(stiffness)
        for changed in (4.6, 7.9, 12.0):
            bench.order(f"volts all {changed}").run(0.15)
            text += str([health.warnings() for health in bench.driver.health])
        assert "7.4 V STS3215, has 12.0 V" in bench.driver.info.fault
        text += bench.driver.info.fault + str(bench.driver.notes)
    assert not re.search(r"12 ?V", text)


def test_12_volt_servos_on_5_volts_are_refused(tmp_path):
    text, fatal = Bench(tmp_path, built("sts3215"), volts=5.0).report()
    assert fatal and "model STS3215, has only 5.0 V: use a 12 V supply" in text


def test_an_all_sts3215_arm_works_through_an_adapter_that_echoes(tmp_path):
    bench = Bench(tmp_path, built("sts3215")).order("echo")
    text, fatal = bench.report()
    assert not fatal and " 0 of " in text
    info, usual = bench.start().driver.info, Bench(tmp_path).start().driver.info
    assert info.servos == ("sts3215",) * 7 and not bench.driver.notes
    assert info.stiffness[1] == pytest.approx(built("sts3215").servos[1].stiffness)
    assert info.max_effort[1] < usual.max_effort[1] and info.max_velocity[1] < usual.max_velocity[1]
    bench.run(0.6, np.array([0.3, *HOME[1:], 0.0]))
    counts = bench.bus.counts
    assert bench.plant.position[0] == pytest.approx(0.3, abs=0.03)
    assert (counts.lost, counts.corrupt, counts.late) == (0, 0, 0)


def test_an_echo_alone_is_not_taken_for_a_servo(tmp_path):
    bench = Bench(tmp_path).order("echo", "silent all")
    assert bench.bus.read(1, 56, 2) is None and not bench.bus.anyone_there(0.02)


def test_a_model_file_keeps_its_figures_and_is_refused_on_other_servos(tmp_path):
    joints = {
        j.name: JointModel(20.0, 1.1, 0.1, 0.02, j.link.mass, j.link.com, servo="sts3215")
        for j in FIGURES.joints
    }
    save_model(path := tmp_path / "model.yaml", ArmModel(FIGURES.tool, joints, 0.0, 0.02))
    measured = load_model(FIGURES, path)
    info = Bench(tmp_path, built("sts3215"), volts=11.0).start(measured).driver.info
    assert info.identified and info.stiffness[:6] == pytest.approx([20.0] * 6)
    for other, title in ((FIGURES, "STS3250"), (built("sts3215_7v4"), "7.4 V STS3215")):
        with pytest.raises(
            So106Error, match=rf"other servos \(shoulder_pan .* is {title}, not STS"
        ):
            Bench(tmp_path, other).start(measured)


def test_a_folded_arm_with_a_lerobot_file_passes_the_check_and_comes_up(tmp_path):
    bench = Bench(tmp_path, start=(0.0, -1.79, 1.55, 0.97, 0.0, 0.0))
    bench.emulator.hold(None)
    bench.wait(1.0)  # It settles on its stops, on itself and on the table.
    assert not bench.report()[1]
    bench.mark()
    bench.start().run(0.3)
    assert bench.travel().max() < 0.03 and not bench.driver.info.fault
