"""The emulator's core, byte by byte on simulated time, against Feetech's protocol."""

import math
import random

import numpy as np
import pytest

from so106_core.errors import So106Error
from so106_core.robot import TICK_RAD
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.console import obey
from so106_sim.emulator.mounting import Mounting, centred, from_lerobot, lopsided, to_lerobot
from so106_sim.settings import PlantSettings

FIGURES = load_figures()
PLAIN = {name: Mounting(i + 1) for i, name in enumerate(FIGURES.names)}
SYNC_READ = "FF FF FE 0A 82 38 04 01 02 03 04 05 06 24"


class Host:
    def __init__(self, mountings=PLAIN, figures=FIGURES, **options):
        self.bus = Emulator(figures, mountings, **options)

    def wait(self, seconds):
        return self.bus.read(self.bus.now_s + seconds)

    def raw(self, text, baud=1_000_000):
        self.bus.write(bytes.fromhex(text), self.bus.now_s, baud)
        return self.wait(0.005).hex(" ").upper()

    def ask(self, servo_id, instruction, *parameters):
        body = [servo_id, len(parameters) + 2, instruction, *parameters]
        return bytes.fromhex(self.raw(bytes([255, 255, *body, ~sum(body) & 255]).hex()))

    def read(self, servo_id, address, size=1):
        return int.from_bytes(self.ask(servo_id, 2, address, size)[5:-1], "little")

    def write(self, servo_id, address, value, size=1):
        return self.ask(servo_id, 3, address, *value.to_bytes(size, "little"))

    def error(self, servo_id):
        return self.ask(servo_id, 1)[4]

    def order(self, *lines):
        return [obey(self.bus, line) for line in lines]


@pytest.fixture
def host():
    return Host()


def test_the_manuals_examples(host):
    assert host.raw("FF FF 01 02 01 FB") == "FF FF 01 02 00 FC"
    assert host.raw("FF FF 01 04 02 38 02 BE") == "FF FF 01 04 00 00 08 F2"
    assert bytes.fromhex(host.raw(SYNC_READ))[2::10] == bytes([1, 2, 3, 4, 5, 6])
    assert host.raw("FF FF FE 0A 83 2A 02 01 00 08 02 E8 03 52") == ""
    assert [host.read(i, 42, 2) for i in (1, 2, 3)] == [2048, 1000, 0]


@pytest.mark.parametrize(
    "request_", ["FF FF 01 02 01 FA", "FF FF 09 02 01 F3", "FF FF 01 02 7F 7D"]
)
def test_a_bad_checksum_id_or_instruction_gets_silence(host, request_):
    assert host.raw(request_) == ""


def test_a_request_may_come_in_pieces_after_noise(host):
    assert host.raw("13 FF FF FF 01") == ""
    assert host.raw("02 01 FB") == "FF FF 01 02 00 FC"


def test_it_survives_any_bytes(host):
    draw = random.Random(1)
    for _ in range(400):
        instruction = draw.choice([1, 2, 3, 3, 3, 4, 5, 6, 9, 10, 11, 0x82, 0x83])
        parameters = [draw.randrange(90), *draw.randbytes(draw.randrange(5))]
        host.ask(draw.choice([1, 2, 5, 254]), instruction, *parameters[draw.random() < 0.1 :])
        host.raw(draw.randbytes(6).hex())
    host.order("brownout all")
    assert np.isfinite(host.bus.plant.position).all()


def test_replies_take_the_wire_time_and_the_usb_delay():
    bus = Emulator(FIGURES, usb_delay_s=0.002)
    bus.write(bytes.fromhex(SYNC_READ), 0.0)
    data = b""
    while bus.next_event_s < math.inf:
        data += bus.read(bus.next_event_s)
    assert len(data) == 60
    assert bus.now_s == pytest.approx((14 + 60) * 10e-6 + 0.002)


def test_it_holds_the_makers_settings(host):
    assert [host.read(i, 3, 2) for i in range(1, 8)] == [2825] * 4 + [777] * 3
    assert [tuple(host.ask(i, 2, 21, 3)[5:-1]) for i in (1, 2, 7)] == [
        (22, 24, 0),
        (24, 40, 3),
        (32, 2, 2),
    ]
    assert [host.read(2, address) for address in (40, 42, 55)] == [0, 0, 1]


def test_the_limp_arm_is_propped_and_a_goal_turns_torque_on(host):
    host.wait(0.5)
    assert host.bus.plant.position == pytest.approx(np.zeros(7), abs=1e-3)
    host.write(1, 42, 2400, 2)
    host.wait(1.0)
    assert host.read(1, 40) == 1
    assert host.read(1, 56, 2) == pytest.approx(2400, abs=8)
    assert host.bus.plant.position[0] == pytest.approx(352 * TICK_RAD, abs=0.015)


@pytest.mark.parametrize(("acceleration", "cap"), [(0, 50), (254, 50), (50, 254), (50, 0)])
def test_the_lower_of_the_acceleration_and_its_cap_ramps_the_target(host, acceleration, cap):
    host.write(1, 85, cap)
    host.write(1, 41, acceleration)
    host.write(1, 42, 2048, 2)
    host.wait(0.2)
    host.write(1, 42, 3000, 2)
    host.wait(0.2)
    assert host.read(1, 67, 2) - 2048 == pytest.approx(5000 * 0.2**2 / 2, rel=0.1)


@pytest.mark.parametrize(("gap_s", "lifted"), [(None, False), (0.0, False), (0.002, True)])
def test_a_new_cap_acts_only_once_41_is_written_and_left_for_a_tick(host, gap_s, lifted):
    host.order("set 1 acceleration_cap 50")
    host.write(1, 42, 2048, 2)
    host.write(1, 85, 0)
    if gap_s is not None:
        host.bus.write(bytes.fromhex("FF FF 01 04 03 29 00 CE"), host.bus.now_s)
        host.wait(gap_s)
    host.write(1, 21, 22)
    host.write(1, 42, 2200, 2)
    host.wait(0.05)
    assert host.read(1, 85) == 0 and (host.read(1, 67, 2) == 2200) == lifted


@pytest.mark.parametrize("reset", [False, True])
def test_a_limp_joint_counts_a_hidden_turn_which_an_offset_keeps_and_0a_clears(reset):
    host = Host({"wrist_roll": Mounting(6, zero_tick=4000)})
    host.order(f"hold 0 0 0 0 0 {200 * TICK_RAD}")
    host.wait(0.3)
    host.write(6, 31, 0x800 | 1000, 2)
    assert host.read(6, 56, 2) == pytest.approx(1104, abs=1)
    host.write(6, 18, 12 | 16)
    assert host.read(6, 56, 2) == pytest.approx(4096 + 1104, abs=1)
    host.write(6, 18, 12)
    if reset:
        assert host.ask(6, 0x0A)
    host.order("hold 0 0 0 0 0 nan")
    host.write(6, 42, 1104, 2)
    host.wait(0.4)
    assert (host.bus.plant.position[5] < -0.5) != reset


@pytest.mark.parametrize(
    ("quirk", "answers", "turns", "torque"),
    [
        ("hides-turns", True, 0, 0),
        ("ignores-reset", False, 1, 1),
        ("mute-reset", False, 0, 0),
        ("reset-keeps-torque", True, 0, 1),
    ],
)
def test_0a_turns_torque_off_unless_the_firmware_differs(host, quirk, answers, turns, torque):
    host.order("set 1 torque_limit 0", f"quirk 1 {quirk}", "turns 1 1")
    host.write(1, 42, 2048, 2)
    assert bool(host.ask(1, 0x0A)) == answers
    assert (host.bus.servos["shoulder_pan"].turns, host.read(1, 40)) == (turns, torque)


@pytest.mark.parametrize("order", ["runaway 1 -1", "set 1 phase 13"])
def test_a_runaway_or_reversed_servo_leaves_its_goal(host, order):
    host.order(order)
    host.write(1, 42, 2100, 2)
    host.wait(0.3)
    assert host.bus.plant.position[0] < -0.5


def test_an_echo_comes_before_the_reply(host):
    host.order("echo")
    assert host.raw("FF FF 01 02 01 FB") == "FF FF 01 02 01 FB FF FF 01 02 00 FC"


@pytest.mark.parametrize(("volts", "read", "error"), [(None, 74, 0), (5, 50, 0), (12, 120, 1)])
def test_a_7_4_volt_servo_differs_only_in_register_14(volts, read, error):
    figures = FIGURES.with_servo_models([FIGURES.servo_models["sts3215_7v4"]] * 7)
    host = Host(figures=figures, volts=volts)
    assert [host.read(1, 3, 2), host.read(1, 14), host.read(1, 62)] == [777, 80, read]
    assert host.error(1) == error


def test_torque_alone_swings_the_joint_to_its_stale_goal(host):
    host.write(1, 40, 1)
    host.wait(0.2)
    speed, load = host.read(1, 58, 2), host.read(1, 60, 2)
    assert speed >> 15 and (speed & 0x7FFF) % 50 == 0 and speed & 0x7FFF > 2000
    assert load >> 10 == 1


def test_the_stored_integral_takes_up_the_sag():
    host, sags = Host(plant=PlantSettings(payload_kg=0.15)), []
    for integral in (0, 3):
        host.write(3, 23, integral)
        host.write(3, 42, 2048, 2)
        host.wait(5.0 if integral else 1.0)
        sags.append(abs(host.read(3, 56, 2) - 2048))
    assert sags[0] > 15 and sags[1] <= 2


def test_only_unlocked_writes_survive_a_brownout(host):
    host.write(1, 21, 10)
    host.write(2, 55, 0)
    host.write(2, 21, 10)
    host.write(2, 42, 2048, 2)
    assert host.read(1, 21) == 10
    host.order("brownout all")
    assert host.ask(1, 1) == b""
    host.wait(0.8)
    assert (host.read(1, 21), host.read(2, 21)) == (22, 10)
    assert (host.read(2, 40), host.read(2, 55), host.read(2, 42, 2)) == (0, 1, 0)


def test_the_offset_is_sign_and_magnitude_and_wraps_the_reading(host):
    host.write(1, 31, 100, 2)
    assert host.read(1, 56, 2) == 1948
    host.write(1, 31, 0x800 | 2047, 2)
    assert host.read(1, 56, 2) == 4095
    host.order(f"hold {25 * TICK_RAD} 0 0 0 0 0")
    host.wait(0.2)
    assert host.read(1, 56, 2) == 24
    host.write(1, 18, 12 | 16)
    assert host.read(1, 56, 2) == 4120
    host.write(1, 40, 128)
    assert (host.read(1, 56, 2), host.read(1, 40)) == (2048, 0)


def test_a_goal_across_the_seam_goes_the_long_way():
    host = Host({"wrist_roll": Mounting(6, zero_tick=4090)})
    host.write(6, 42, 5, 2)
    host.wait(0.5)
    assert host.bus.plant.position[5] < -1


def test_goals_are_clamped_to_the_limits():
    host = Host({"shoulder_pan": Mounting(1, limits=(1900, 2200))})
    host.write(1, 42, 3000, 2)
    host.wait(0.6)
    assert host.read(1, 56, 2) == pytest.approx(2200, abs=10)


def test_a_reg_write_waits_for_action(host):
    host.ask(1, 4, 21, 9)
    assert (host.read(1, 21), host.read(1, 64)) == (22, 1)
    assert host.ask(254, 5) == b""
    assert (host.read(1, 21), host.read(1, 64)) == (9, 0)


def test_id_baud_and_reply_level(host):
    host.write(7, 5, 9)
    assert host.ask(7, 1) == b"" and host.ask(9, 1)
    host.write(2, 8, 0)
    assert host.write(2, 21, 20) == b"" and host.read(2, 21) == 20
    host.write(1, 6, 4)
    assert host.raw("FF FF 01 02 01 FB") == ""
    assert host.raw("FF FF 01 02 01 FB", baud=115_200) == "FF FF 01 02 00 FC"
    host.write(9, 5, 6)
    assert sum(host.ask(6, 1)[2:]) & 255 != 255  # Two servos talk at once.


@pytest.mark.parametrize("protection_current, error, load", [(511, 0x20, 200), (310, 0x08, 0)])
def test_a_blocked_jaw_trips_after_two_seconds(host, protection_current, error, load):
    host.order(
        "block 0.03", "hold 0 0 0 0 0 0 0.04", f"set 7 protection_current {protection_current}"
    )
    if error == 0x08:  # On a new servo, both trips take just as long.
        host.order("set 7 overload_time 254")
    host.wait(0.5)
    host.order("hold 0 0 0 0 0 0")
    host.write(7, 42, 2048, 2)
    host.wait(1.8)
    assert host.error(7) == 0
    assert host.bus.plant.position[6] == pytest.approx(0.03, abs=5e-4)
    host.wait(0.6)
    assert (host.error(7), host.read(7, 60, 2) & 0x3FF) == (error, load)
    assert host.read(7, 40) == (error == 0x20)  # Over-current turns torque off.
    host.write(7, 23, 0)
    host.write(7, 42, host.read(7, 56, 2), 2)  # Torque on, with little to do, clears either.
    host.wait(0.5)
    assert host.error(7) == 0


def test_overload_needs_a_stall(host):
    host.order("set 6 overload_time 20", "set 6 mode 2", "set 6 goal_time 900")
    host.write(6, 40, 1)
    host.wait(0.4)
    assert host.read(6, 60, 2) == 900 and host.error(6) == 0


def test_low_voltage_unloads_only_the_sts3250_and_heat_unloads_both(host):
    for i in (1, 5):
        host.write(i, 42, 2048, 2)
    pan, yaw = host.bus.servos["shoulder_pan"], host.bus.servos["wrist_yaw"]
    host.order("volts all 3.9")
    host.wait(0.05)
    assert (host.error(1), host.error(5), host.read(1, 62)) == (1, 1, 39)
    assert (pan.driving, yaw.driving) == (False, True)
    host.order("mend", "temperature all 85")
    host.wait(0.05)
    assert (host.error(5), pan.driving, yaw.driving) == (4, False, False)
    for temperature, error in ((66, 4), (64, 0)):  # Its limit is 70 °C.
        host.order(f"temperature 5 {temperature}")
        host.wait(0.05)
        assert (host.error(5), yaw.driving) == (error, not error)


@pytest.mark.parametrize("wait, answering", [("0", [1, 2, 4, 5, 6]), ("inf", [1, 2])])
def test_a_silent_servo_in_a_sync_read(host, wait, answering):
    host.order("silent 3", f"wait {wait}")
    assert list(bytes.fromhex(host.raw(SYNC_READ))[2::10]) == answering


def test_lost_corrupt_late_and_mixed_replies(host):
    good = host.ask(1, 1)
    host.order("corrupt", "late 1 0.012", "ignore")
    assert host.ask(1, 1) == b""
    assert host.ask(1, 1) == good[:-1] + bytes([good[-1] ^ 255])
    assert host.ask(1, 1) == b"" and host.wait(0.01) == good
    host.order("loss 0.2")
    assert 60 < sum(host.ask(1, 1) == good for _ in range(100)) < 95
    host.order("mend", "mixed 1")
    assert host.ask(254, 0x82, 3, 2, 5, 6)[8:] == host.ask(6, 2, 3, 2)
    assert host.ask(254, 0x82, 3, 2, 1, 6)[8:] != host.ask(6, 2, 3, 2)


@pytest.mark.parametrize("mountings", [centred(FIGURES), lopsided(FIGURES, 3)])
def test_the_lerobot_calibration_tells_the_true_angles(mountings):
    q = np.array([0.5, -0.4, 0.3, 0.8, -0.7, 1.1])
    calibration = to_lerobot(mountings)
    for mounted in (mountings, from_lerobot(FIGURES, calibration)):
        host = Host(mounted, scene=Scene(start=tuple(q)))
        for angle, joint in zip(q, FIGURES.joints, strict=True):
            entry = calibration[joint.name]
            ticks = host.read(entry["id"], 56, 2) - (entry["range_min"] + entry["range_max"]) / 2
            sign = -1 if entry["drive_mode"] else 1
            middle = (joint.lower + joint.upper) / 2
            assert sign * ticks * TICK_RAD + middle == pytest.approx(angle, abs=TICK_RAD)
        assert host.read(7, 56, 2) == pytest.approx(calibration["gripper"]["range_min"], abs=1)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("explode", "unknown order"),
        ("quirk 1 odd", "unknown quirk"),
        ("loss 2", "from 0 to 1"),
        ("loss", "loss SHARE"),
        ("volts 12 5", "no servo"),
        ("set 1 colour 3", "unknown register"),
        ("hold 45 0 0 0 0 0", "give a number from"),
    ],
)
def test_a_wrong_order_is_explained(host, line, cause):
    with pytest.raises(So106Error, match=cause):
        host.order(line)
