"""The driver's life cycle against the emulator, on simulated time, with no controller."""

import contextlib
import json
import math
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration_file import load_calibration
from so106_control.feetech.driver import Driver
from so106_core.errors import So106Error
from so106_core.interface.backend import ServoCommand
from so106_core.robot import TICK_RAD
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_lab.emulated import EmulatedPort
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.console import obey
from so106_sim.emulator.mounting import Mounting, lopsided, to_lerobot
from so106_sim.settings import PlantSettings

FIGURES = load_figures()
HOME = FIGURES.poses["home"]
GOAL, TORQUE_ENABLE = 42, 40
NOMINAL = PlantSettings()


class Rig:
    """A lopsided arm with wrist_yaw reversed, its LeRobot file, and a driver once started."""

    def __init__(self, folder, figures=FIGURES, start=HOME, plant=NOMINAL, **remounted):
        self.figures, self.path = figures, folder / "arm.json"
        mountings = {**lopsided(figures, seed=3), **remounted}
        self.path.write_text(json.dumps(to_lerobot(mountings)))
        self.emulator = Emulator(figures, mountings, scene=Scene(start=start), plant=plant)
        self.servos, self.faults = self.emulator.servos, self.emulator.faults
        self.plant, self.port = self.emulator.plant, EmulatedPort(self.emulator)
        self.command, self.states, self.reported = None, [], []

    def start(self, **options):
        calibration = load_calibration(self.path, self.figures)
        self.driver = Driver(Bus(self.port), self.figures, calibration, **options)
        return self

    def aim(self, position=None, **joints):
        """From now on, command this pose with gravity's torque, in the present epoch."""
        position = self.plant.position if position is None else np.array(position)
        for name, value in joints.items():
            position[self.figures.names.index(name)] = value
        effort, zero = np.zeros_like(position), np.zeros_like(position)
        effort[:6] = self.plant.gravity_torque()[:6]
        self.command = ServoCommand(0.0, self.driver.info.epoch, position, zero, effort)
        return position

    def run(self, seconds, each=None):
        """Cycle at 100 Hz. Return the true positions."""
        end_s, path = self.port.now() + seconds, []
        while (now_s := self.port.now()) < end_s:
            if each:
                each(now_s)
            if state := self.driver.sense(now_s):
                self.states.append(state)
            if self.command:
                self.driver.offer(self.command, self.port.now())
            self.driver.act(self.port.now())
            if (fault := self.driver.info.fault) and fault not in self.reported:
                self.reported.append(fault)
            self.emulator.advance(now_s + 0.01)
            path.append(self.plant.position)
        return np.array(path)

    def writes(self, since_s=0.0, address=None):
        return [
            (name, at, int.from_bytes(data, "little"))
            for name, servo in self.servos.items()
            for time_s, at, data in servo.writes
            if time_s >= since_s and address in (None, at)
        ]

    def refusal(self):
        """Start, and return the message of the refusal, which must have touched nothing."""
        with pytest.raises(So106Error) as refusal:
            self.start()
        assert not self.writes() and not any(servo.driving for servo in self.servos.values())
        assert "\n" not in str(refusal.value)
        return str(refusal.value)


@pytest.fixture
def limp(tmp_path):
    return Rig(tmp_path)


@pytest.fixture
def rig(limp):
    limp.start().aim()
    limp.run(0.3)
    return limp


# Starting


def test_stale_goals_and_a_failed_first_read_move_nothing(limp):
    for servo in limp.servos.values():
        servo.set("goal_position", 300)
    limp.faults.ignore_next = 2
    ticks = {name: servo.get("position") for name, servo in limp.servos.items()}
    before = limp.plant.position
    path = limp.start().run(0.5)
    for name in limp.servos:
        powering = [
            (at, value) for who, at, value in limp.writes() if who == name and at in (40, 42)
        ]
        assert powering[0] == (GOAL, pytest.approx(ticks[name], abs=2))
        assert all(abs(goal - ticks[name]) <= 26 for at, goal in powering if at == GOAL)  # A nudge.
    assert np.abs(path - before).max() < 0.06  # The spring's sag, with no feed-forward yet.


@pytest.mark.parametrize(
    ("register", "value", "ticks"),
    [("torque_limit", 0, 150), ("torque_limit", 0, 1000), ("goal_speed", 20, 1000)],
)
def test_a_far_goal_that_other_software_left_standing_gives_no_lunge(limp, register, value, ticks):
    pan = limp.servos["shoulder_pan"]
    pan.set(register, value)
    pan.set("goal_position", pan.get("position") + ticks)
    pan.set("torque_enable", 1)
    limp.emulator.advance(0.3)  # The servo's inner target gets as far as it may.
    here = limp.plant.position[0]
    assert np.abs(limp.start().run(0.1)[:, 0] - here).max() < 0.02


def test_a_servo_holding_beyond_one_turn_is_refused(limp):
    roll = limp.servos["wrist_roll"]
    for register, value in {"min_position": 0, "max_position": 0, "phase": 0x1C}.items():
        roll.set(register, value)
    roll._loop["zero"] += 4096  # It has counted a turn.
    limp.emulator.advance(0.01)
    roll.set("goal_position", roll.get("position"))
    roll.set("torque_enable", 1)
    with pytest.raises(So106Error, match=r"wrist_roll .* beyond one turn"):
        limp.start()
    assert not limp.writes()
    roll.set("torque_enable", 0)
    assert np.abs(limp.start().run(0.1)[:, 5] - HOME[5]).max() < 0.02


def test_settings_are_for_this_power_cycle_only_and_give_the_stiffness(limp):
    lift, roll = limp.servos["shoulder_lift"], limp.servos["wrist_roll"]
    for register, value in {"p": 16, "return_delay": 250, "acceleration": 20, "lock": 0}.items():
        lift.set(register, value)
    for register, value in {"mode": 1, "phase": 0x1C, "reply_level": 0}.items():
        roll.set(register, value)
    stored = [bytes(servo.stored) for servo in limp.servos.values()]
    info = limp.start().driver.info
    assert [bytes(servo.stored) for servo in limp.servos.values()] == stored
    assert [lift.get(r) for r in ("p", "d", "i", "return_delay", "lock")] == [24, 40, 0, 0, 1]
    assert [roll.get(r) for r in ("mode", "phase", "torque_limit")] == [0, 0x0C, 750]
    assert info.stiffness[1] == pytest.approx(FIGURES.servos[1].stiffness)
    assert (info.calibrated, info.identified, info.torque_on) == (False, False, True)
    trusted = limp.start(trusted=True).driver.info
    assert trusted.calibrated and trusted.identified
    limp.figures = replace(FIGURES, delay_s=0.02)  # As from a model file.
    modelled = limp.start().driver.info
    assert (modelled.calibrated, modelled.identified, modelled.delay_s) == (False, True, 0.02)


def test_the_acceleration_cap_is_lifted_and_one_that_stays_is_noted(limp, monkeypatch):
    limp.servos["elbow_flex"].set("acceleration_cap", 50)
    assert limp.start().driver.notes == []
    assert [servo.get("acceleration_cap") for servo in limp.servos.values()] == [0] * 7
    limp.servos["elbow_flex"].set("acceleration_cap", 50)
    monkeypatch.setattr("so106_sim.emulator.registers.READ_ONLY", {85})
    driver = limp.start().driver
    (note,) = driver.notes
    assert "elbow_flex (id 3) keeps its acceleration cap of 7.7 rad/s²" in str(note)
    assert driver.info.torque_on


def test_one_report_names_every_problem(limp):
    limp.servos["shoulder_lift"].volts = 5.1
    limp.faults.silent.add(5)
    limp.servos["wrist_roll"].set("firmware_minor", 9)
    message = limp.refusal()
    assert "shoulder_lift (id 2) reports a voltage error, at 5.1 V" in message
    assert "no answer from wrist_yaw (id 5)" in message
    assert "wrist_roll (id 6) has firmware 3.9, the rest 3.10" in message


@pytest.mark.parametrize(
    ("who", "register", "value", "words"),
    [
        (FIGURES.names, "baud", 4, "115200 baud.*so106 setup-servo"),
        (["elbow_flex"], "baud", 1, "elbow_flex.*500000 baud"),
        (["elbow_flex"], "model", 1284, "id 3 is model number 1284, which is none of.*elbow_flex"),
        (["elbow_flex"], "homing_offset", 12, "does not match.*elbow_flex.*offset 12"),
        (["gripper"], "min_position", 700, "does not match.*gripper.*limits"),
        (["gripper"], "id", 9, "gripper.*--tool none"),
        (FIGURES.names, "id", 99, "no servo answers.*check the supply"),
    ],
)
def test_the_wrong_arm_is_refused(limp, who, register, value, words):
    for name in who:
        limp.servos[name].set(register, value)
    assert re.search(words, limp.refusal())


def test_stored_limits_that_leave_the_joint_out_get_a_cure_that_changes_them(limp):
    pan = limp.servos["shoulder_pan"]
    pan.set("min_position", pan.get("position") + 400)
    calibration = replace(load_calibration(limp.path, FIGURES), confirmed=True)
    with pytest.raises(So106Error, match=r"shoulder_pan .*limits stored .*registers 9 and 11"):
        Driver(Bus(limp.port), FIGURES, calibration)


def test_a_joint_on_its_seam_is_refused(tmp_path):
    rig = Rig(tmp_path, wrist_roll=Mounting(6, zero_tick=4095))
    assert "wrist_roll (id 6) is at or past its encoder's seam" in rig.refusal()


def test_other_firmware_either_gripper_servo_and_no_gripper_are_all_taken(tmp_path, limp):
    limp.servos["gripper"].set("model", 2825)
    limp.servos["gripper"].set("firmware_minor", 9)
    info = limp.start().driver.info
    assert info.stiffness[6] * info.resolution[6] ** 2 == pytest.approx(
        32 * FIGURES.servo_models["sts3250"].stiffness_per_p * TICK_RAD**2
    )
    assert "firmware 3.9" in str(limp.driver.notes[0])

    bare = Rig(tmp_path, load_figures("none")).start()
    target = bare.aim(shoulder_pan=0.2)
    assert bare.run(0.5)[-1] == pytest.approx(target, abs=0.03)


# Running


def test_positions_and_velocities_are_true_on_a_lopsided_reversed_arm(tmp_path):
    # With play, an unloaded link rattles by a tick or so, which no encoder's reading resolves.
    rig = Rig(tmp_path, plant=PlantSettings(backlash=0.0)).start()
    rig.run(0.05)
    start, speed = rig.plant.position, np.array([0.1, 0, 0, 0, -0.1, 0.1, 0.01])
    start_s = rig.port.now()

    def ramp(now_s):
        rig.aim(start + speed * (now_s - start_s))
        rig.command = rig.command._replace(velocity=speed)

    path = rig.run(2.0, ramp)
    # Each tick of the goal jolts a light rotor, so the truth is taken over the last 50 ms.
    errors = [state.velocity for state in rig.states[-130:]] - (path[5:] - path[:-5])[-130:] / 0.05
    assert rig.states[-1].position == pytest.approx(rig.plant.position, abs=0.003)
    assert rig.plant.position == pytest.approx(start + 2 * speed, abs=0.03)
    register_rms = 50 * TICK_RAD / math.sqrt(12)  # Of rounding to steps of 50 ticks/s.
    assert np.sqrt(np.mean(np.square(errors), axis=0))[:6].max() < register_rms / 2


def test_lost_corrupt_and_late_replies_are_ridden_out_and_counted(rig):
    rig.faults.loss, rig.faults.corrupt_next, rig.faults.late_next = 0.02, 1, 1
    rig.faults.mixed, rig.faults.wait_for_silent_s = 1.0, math.inf
    start, start_s, truth = rig.plant.position, rig.port.now(), []
    del rig.states[:]

    def swing(now_s):
        rig.aim(start, shoulder_pan=0.5 * (1 - math.cos(3 * (now_s - start_s))))
        truth.append((now_s, rig.plant.position[0]))

    rig.run(3.0, swing)
    counts = rig.driver.bus.counts
    assert not rig.reported and len(rig.states) > 270
    assert 20 < counts.lost < 80 and counts.corrupt == 1 and counts.late == 1
    # At up to 1.5 rad/s, a reading that was a cycle older than its stamp would be 0.015 off.
    for state in rig.states[:-1]:
        assert state.position[0] == pytest.approx(
            np.interp(state.time_s, *zip(*truth, strict=True)), abs=0.006
        )


def test_it_holds_when_commands_stop_and_after_it_exits(tmp_path):
    rig = Rig(tmp_path, start=np.array([0, 1.0, -1.0, 0, 0, 0])).start()
    stretched = rig.aim([0, 1.0, -1.0, 0, 0, 0, 0.0])
    rig.run(0.5)
    rig.driver.offer(
        rig.command._replace(velocity=np.array([1.0, 0, 0, 0, 0, 0, 0])), rig.port.now()
    )
    rig.command = None
    held = rig.run(1.0)[-1]
    assert held == pytest.approx(stretched, abs=0.015)

    rig.driver.close(rig.port.now())
    rig.emulator.advance(rig.port.now() + 3)
    assert np.abs(rig.start().run(0.5) - held).max() < 0.003  # Nor does the next start dip.


@pytest.mark.parametrize(("threshold", "current"), [(80, 310), (25, 250)])  # New; after LeRobot.
def test_blocked_jaws_keep_their_grip_and_never_trip(limp, threshold, current):
    gripper = limp.servos["gripper"]
    gripper.set("overload_threshold", threshold)
    gripper.set("protection_current", current)
    limp.start().aim(gripper=0.08)
    limp.run(1.0)
    limp.plant.block_jaws(0.034)
    limp.aim(gripper=0.0)
    limp.command.effort[6] = -1000.0
    limp.run(4.0)  # Either trip takes 2 s.
    assert not limp.reported and gripper.errors() == 0
    assert limp.plant.position[6] == pytest.approx(0.034, abs=0.002)
    assert -limp.plant.effort[6] == pytest.approx(limp.driver.info.max_effort[6], rel=0.05)
    assert 20 < limp.driver.info.max_effort[6] < 45


def test_no_command_takes_a_goal_out_of_bounds(rig):
    rng, ticks = np.random.default_rng(5), {}
    rig.emulator.hold(rig.plant.position)

    def wild(_):
        values = rng.choice(
            [0.0, 1.0, 1e3, 1e300, np.nan, np.inf], (3, 7), p=[0.1, 0.4, 0.3, 0.18, 0.01, 0.01]
        )
        rig.command = ServoCommand(0.0, rig.driver.info.epoch, *(values * rng.normal(size=(3, 7))))
        for name, servo in rig.servos.items():
            ticks[name] = servo.get("position")
            duty = servo.get("p") * abs(servo.get("goal_position") - ticks[name]) / 4000
            assert duty < 0.8

    rig.run(1.0, wild)
    assert not rig.reported
    short = ServoCommand(0.0, rig.driver.info.epoch, np.zeros(6), np.zeros(6), np.zeros(6))
    assert not rig.driver.offer(short, rig.port.now())


@pytest.mark.parametrize("sign", [1, -1])
def test_a_wild_command_stops_at_the_limit_and_short_of_the_seam(tmp_path, sign):
    pan = Mounting(1, zero_tick=2048, limits=(1648, 2448))
    rig = Rig(tmp_path, shoulder_pan=pan).start()
    rig.servos["shoulder_pan"].set("min_position", 0)  # So that only the driver stops it.
    rig.servos["shoulder_pan"].set("max_position", 4095)
    rig.start().aim(shoulder_pan=sign * 45.0, wrist_roll=sign * 45.0)
    rig.command.effort[5] = sign * 100.0
    rig.run(2.0)
    assert rig.plant.position[0] == pytest.approx(sign * 400 * TICK_RAD, abs=0.02)
    assert rig.driver.info.upper[0] == pytest.approx(400 * TICK_RAD)
    assert all(128 <= goal <= 4095 - 128 for _, _, goal in rig.writes(address=GOAL))
    assert abs(rig.plant.position[5]) > 2.2 and not rig.reported


def test_a_limp_arm_gets_no_goals_and_then_holds_where_it_was_put(rig):
    epoch = rig.driver.info.epoch
    rig.driver.set_torque(False, rig.port.now())
    off_s, moved = rig.port.now(), rig.plant.position + np.array([0.8, -0.3, 0, 0, 0.5, 0, 0])
    rig.emulator.hold(moved)
    rig.run(1.5)
    assert not rig.writes(off_s) and not rig.driver.info.torque_on and not rig.reported
    assert rig.states[-1].position == pytest.approx(moved, abs=0.02)

    rig.driver.set_torque(True, rig.port.now())
    rig.emulator.hold(None)
    assert np.abs(rig.run(0.5) - moved).max() < 0.06  # The old command is still being sent.
    assert rig.driver.info.epoch == epoch + 1 == rig.states[-1].epoch


def test_turning_a_limp_joint_across_its_seam_gives_no_jump(tmp_path):
    rig = Rig(tmp_path, wrist_roll=Mounting(6, zero_tick=3900)).start()
    rig.emulator.hold(start := rig.plant.position)
    rig.driver.set_torque(False, start_s := rig.port.now())
    rig.run(1.0, lambda t: rig.emulator.hold(start + np.eye(7)[5] * 0.8 * (t - start_s)))
    assert rig.servos["wrist_roll"].get("position") < 400
    assert np.abs(np.diff([state.position[5] for state in rig.states])).max() < 0.03
    assert max(abs(state.velocity[5]) for state in rig.states) < 2.0


# Faults


@pytest.mark.parametrize("how", ["silent", "unplugged", "one silent"])
def test_silence_is_a_fault_and_the_arm_stays_put_when_it_ends(rig, how):
    epoch, here = rig.driver.info.epoch, rig.plant.position
    rig.port.plugged = how != "unplugged"
    rig.faults.silent = {"silent": set(range(8)), "one silent": {3}}.get(how, set())
    del rig.states[:]
    rig.run(1.0)
    assert not rig.states and "elbow_flex (id 3)" in rig.driver.info.fault
    assert ("shoulder_pan" in rig.driver.info.fault) == (how != "one silent")
    silent = [health.silent(rig.port.now()) for health in rig.driver.health]
    assert sum(silent) == (1 if how == "one silent" else len(silent))

    rig.aim(shoulder_pan=1.0)
    rig.port.plugged, rig.faults.silent = True, set()
    assert np.abs(rig.run(1.5) - here).max() < 0.003
    assert rig.driver.info.fault == "" and rig.driver.info.epoch == epoch + 1


@pytest.mark.parametrize("deaf_s", [0.8, 0.0])
def test_after_a_brown_out_the_joint_holds_where_it_now_is(rig, deaf_s):
    elbow, epoch = rig.servos["elbow_flex"], rig.driver.info.epoch
    rig.aim(elbow_flex=HOME[2] - 0.1)
    rig.run(0.5)
    elbow.reboot(rig.port.now() - 0.8 + deaf_s)
    rig.emulator.hold([np.nan, np.nan, HOME[2] + 0.1, np.nan, np.nan, np.nan, np.nan])
    rig.emulator.advance(rig.port.now() + 0.3)
    rig.run(deaf_s + 0.1)
    rig.emulator.hold(None)
    assert np.abs(rig.run(1.0)[:, 2] - HOME[2] - 0.1).max() < 0.06
    assert re.search(r"elbow_flex \(id 3\) .*brown-out", rig.reported[-1])
    assert (elbow.driving, elbow.get("i"), elbow.get("torque_limit")) == (True, 0, 750)
    assert rig.driver.info.fault == "" and rig.driver.info.epoch == epoch + 1


def test_a_blocked_joint_is_warned_of_and_never_overloads(rig):
    rig.emulator.hold(rig.plant.position)
    rig.aim(shoulder_pan=1.0)
    rig.run(2.4)
    assert "shoulder_pan (id 1) is pushing" in rig.driver.health[0].warnings()["strain"]
    assert not rig.reported


@pytest.mark.parametrize("goal_clears_trips", [False, True])
@pytest.mark.parametrize(
    ("register", "words"), [("overload_threshold", "overload"), ("protection_current", "current")]
)
def test_a_trip_is_named_and_never_snaps_back(rig, register, words, goal_clears_trips):
    pan, here = rig.servos["shoulder_pan"], rig.plant.position
    usual, pan.goal_clears_trips = pan.get(register), goal_clears_trips
    pan.set(register, 40)  # Behind the driver's back.
    rig.emulator.hold(here)
    rig.aim(shoulder_pan=1.0)
    rig.run(2.8)
    assert re.search(rf"shoulder_pan \(id 1\) reports (over-)?{words}", rig.reported[0])

    pan.set(register, usual)
    rig.emulator.hold(None)
    rig.run(0.3)
    rig.driver.set_torque(True, rig.port.now())
    assert np.abs(rig.run(1.0)[:, 0] - here[0]).max() < 0.08
    assert rig.driver.info.fault == "" and pan.driving and not pan.errors()


def test_heat_warns_then_asks_to_park_then_faults(rig):
    yaw, health = rig.servos["wrist_yaw"], rig.driver.health[4]
    for temperature, seconds in ((65, 0.1), (25, 0.3)):  # A lone bad sample.
        yaw.temperature_c = temperature
        rig.run(seconds, lambda _: pytest.fail() if health.warnings() or health.hot else None)
    for temperature, hot in ((57, ()), (65, ("wrist_yaw",)), (60, ("wrist_yaw",))):
        yaw.temperature_c = temperature
        rig.run(0.3)
        assert f"wrist_yaw (id 5) is at {temperature} °C" in str(health.warnings())
        assert rig.driver.info.hot == hot and not rig.reported
    yaw.temperature_c = 75
    rig.run(0.3)
    assert "wrist_yaw (id 5) reports overheating" in rig.driver.info.fault
    with pytest.raises(So106Error, match="let it cool"):
        rig.driver.set_torque(True, rig.port.now())
    yaw.temperature_c = 67  # Under its limit of 70 °C, but not by enough.
    rig.run(0.6)
    assert not yaw.driving and "let it cool" in rig.driver.info.fault
    yaw.temperature_c = 60
    rig.run(1.6)
    assert yaw.driving and not rig.driver.info.fault


def test_a_sagging_supply_warns_then_faults_then_mends(rig):
    lift = rig.servos["shoulder_lift"]
    lift.volts = 10.0
    rig.run(0.2)
    assert "10.0 V" in rig.driver.health[1].warnings()["low"] and not rig.reported
    lift.volts = 5.0
    rig.run(0.4)
    assert "shoulder_lift (id 2) reports a voltage error" in rig.driver.info.fault
    lift.volts, fallen = 12.1, rig.plant.position
    assert np.abs(rig.run(1.0) - fallen).max() < 0.08
    assert rig.driver.info.fault == ""


def test_a_joint_forced_across_its_seam_is_let_go_until_it_is_turned_back(tmp_path):
    """Its range is the whole turn, so one reading cannot tell which side it came from."""
    rig = Rig(tmp_path, wrist_roll=Mounting(6, zero_tick=3900)).start()
    start, start_s, roll = rig.aim(), rig.port.now(), rig.servos["wrist_roll"]
    rig.run(1.0, lambda t: rig.emulator.hold(start + np.eye(7)[5] * 0.6 * (t - start_s)))
    rig.emulator.hold(None)
    assert np.abs(rig.run(1.0)[:, 5] - 0.6).max() < 0.15
    with pytest.raises(So106Error, match=r"wrist_roll .*seam"):
        rig.driver.set_torque(True, rig.port.now())
    assert "seam" in rig.driver.info.fault and not roll.driving

    rig.emulator.hold(start)
    rig.run(2.2)
    assert not rig.driver.info.fault and roll.driving


def test_a_joint_moved_over_half_a_turn_unseen_is_not_taken_to_have_crossed_its_seam(tmp_path):
    rig = Rig(tmp_path, start=np.array([-1.8, *HOME[1:]])).start()
    rig.driver.set_torque(False, rig.port.now())
    rig.emulator.hold([1.8, *HOME[1:]])
    rig.emulator.advance(rig.port.now() + 2.0)
    rig.run(0.05)
    rig.driver.set_torque(True, rig.port.now())
    rig.run(0.05)
    assert rig.states[-1].position[0] == pytest.approx(1.8, abs=0.02)


def test_a_servo_that_missed_torque_off_is_a_fault_until_it_is_limp(rig):
    rig.faults.silent = {2}
    with pytest.raises(So106Error, match=r"shoulder_lift .*may still have torque"):
        rig.driver.set_torque(False, rig.port.now())
    assert not rig.driver.limp
    rig.faults.silent = set()
    rig.run(0.1)
    assert "shoulder_lift (id 2) still has torque" in rig.reported[0]
    assert rig.driver.limp and not any(servo.driving for servo in rig.servos.values())


@pytest.mark.parametrize("seed", range(2))
def test_no_order_of_faults_moves_the_arm_toward_an_old_command(rig, seed):
    """A hand holds the arm, away from the commanded pose, through a storm of faults."""
    rng, stored = random.Random(seed), [bytes(servo.stored) for servo in rig.servos.values()]
    rig.driver.set_torque(False, rig.port.now())
    rig.emulator.hold(np.add(rig.plant.position, [0.6, 0.3, -0.3, -0.4, 0.5, 0.5, 0.03]))
    rig.run(1.0)
    start_s, ticks = rig.port.now(), {name: s.get("position") for name, s in rig.servos.items()}
    orders = ["loss 0.3", "noise 0.3", "late 9 0.04", "ignore 9", "silent 2", "silent all"]
    orders += ["brownout 3", "brownout all", "volts 4 5", *["mend"] * 5]
    for _ in range(20):
        obey(rig.emulator, rng.choice(orders))
        rig.port.plugged = rng.random() > 0.1
        with contextlib.suppress(So106Error):
            if rng.random() < 0.4:
                rig.driver.set_torque(rng.random() < 0.7, rig.port.now())
        rig.run(rng.choice([0.02, 0.1, 0.7]))

    obey(rig.emulator, "mend")
    rig.port.plugged = True
    rig.run(1.0)
    rig.driver.set_torque(True, rig.port.now())
    rig.run(1.5)
    assert rig.reported and not rig.driver.info.fault
    assert all(servo.driving and servo.get("i") == 0 for servo in rig.servos.values())
    assert all(abs(goal - ticks[name]) < 40 for name, _, goal in rig.writes(start_s, GOAL))
    assert [bytes(servo.stored) for servo in rig.servos.values()] == stored
