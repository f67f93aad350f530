"""An emulated leader, read byte for byte, moving the whole stack in simulated time."""

import json
from functools import partial

import numpy as np
import pytest

from so106_control.feetech.bus import PortError
from so106_core.errors import Refusal, So106Error
from so106_core.interface.commands import Owner
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_lab.emulated import EmulatedPort
from so106_lab.stack import Stack
from so106_sim.emulator import leader as emulated
from so106_sim.emulator.bus import Emulator
from so106_sim.emulator.console import obey
from so106_sim.emulator.mounting import lopsided, to_lerobot
from so106_teleop.leader import Leader
from so106_teleop.leader_arm import LeaderArm, load_leader
from so106_teleop.mirror import GLIDE_RAD_S, mirrored

FIGURES = load_figures()
SO101 = load_figures(robot="so101")
HOME = FIGURES.poses["home"]
POSE = np.array([0.5, -0.6, 0.3, 0.7, 0.0, -0.4])


def plugged(figures=FIGURES, mountings=None, start=POSE):
    return EmulatedPort(Emulator(figures, mountings, scene=Scene(start=tuple(start))))


class Bench:
    """Does `so106 leader`'s job. `read` gives the leader's joints."""

    def __init__(self, read=None):
        self.stack, self.core = Stack(scene=Scene(start=tuple(HOME))), Leader()
        self.joints = dict(zip(FIGURES.names, [*HOME, 0.0], strict=True))
        self.read = read or (lambda: self.joints)

    @property
    def reference(self):
        return self.stack.view().position

    def run(self, seconds):
        """Returns the fastest that the reference moved a joint [rad/s]."""
        stack, core, fastest = self.stack, self.core, 0.0
        for _ in range(round(seconds / core.period_s)):
            grasping = stack.controller.report.status().values["gripper"] == "grasped"
            self.send(core.update(stack.now_s, stack.view(), self.read(), grasping))
            fastest = max(fastest, np.abs(stack.view().velocity[:6]).max())
        return fastest

    def send(self, chunk):
        stack = self.stack
        if chunk:
            assert stack.controller.route(chunk, stack.now_s) is None
        if (grabbed := self.core.heartbeat(stack.now_s)) is not None:
            stack.controller.grab(grabbed, stack.now_s)
        stack.run(self.core.period_s)

    def turn(self, name, by, seconds):
        fastest = 0.0
        for _ in range(steps := round(seconds / self.core.period_s)):
            self.joints[name] += by / steps
            fastest = max(fastest, self.run(self.core.period_s))
        return fastest


@pytest.mark.parametrize("kind", ["so106", "so101", "so101 from its file", "lopsided"])
def test_each_kind_of_leader_asks_for_its_own_pose_and_is_never_written_to(kind, tmp_path):
    figures, pose = (SO101, [*POSE[:4], -POSE[5]]) if "so101" in kind else (FIGURES, POSE)
    port = plugged(figures, lopsided(FIGURES, 3) if kind == "lopsided" else None, pose)
    (tmp_path / "leader.json").write_text(json.dumps(to_lerobot(port.emulator.mountings)))
    port.emulator.hold([*pose, figures.upper[-1] * 0.06 / 0.085])
    port.emulator.advance(0.8)
    arm = LeaderArm(port, load_leader(tmp_path / "leader.json") if len(kind) > 5 else None)
    reading = arm.read()
    assert mirrored(reading, Stack().view().schema) == pytest.approx([*POSE, 0.06], abs=0.012)
    assert arm.stock == kind.startswith("so101") == (reading["wrist_roll"] > 0)
    on_an_so101 = mirrored(reading, Stack(SO101).view().schema)[:5]
    assert on_an_so101 == pytest.approx([*POSE[:4], -POSE[5]], abs=0.012)
    assert not any(servo.writes for servo in port.emulator.servos.values())


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ("silent all", "no servo answers"),
        ("silent 7", r"gripper \(id 7\) does not answer"),  # It must not pass for an SO-101.
        ("silent 2", r"shoulder_lift \(id 2\) does not answer"),
        ("set 1 max_position 0", "shoulder_pan stores no calibration"),
        ("set 3 torque_enable 1", "may be the follower's port"),
    ],
)
def test_a_leader_that_cannot_be_trusted_is_refused(order, cause):
    obey((port := plugged()).emulator, order)
    with pytest.raises(So106Error, match=cause):
        LeaderArm(port)


def test_another_arms_file_is_refused(tmp_path):
    (tmp_path / "other.json").write_text(json.dumps(to_lerobot(lopsided(FIGURES))))
    with pytest.raises(So106Error, match="the file is another arm's"):
        LeaderArm(plugged(), load_leader(tmp_path / "other.json"))


def test_a_wrist_that_crosses_the_encoders_seam_runs_on():
    port = plugged(start=[*POSE[:5], 3.1])
    arm, roll = LeaderArm(port), port.emulator.servos["wrist_roll"]
    before = arm.read()["wrist_roll"]
    roll.set("homing_offset", -100)  # It reads 100 ticks more, which is past 4095.
    assert roll.get("position") < 100
    assert arm.read()["wrist_roll"] - before == pytest.approx(0.153, abs=0.005)


@pytest.mark.parametrize("order", ["silent all", "silent 4"])
def test_a_few_lost_replies_are_borne_and_a_silence_is_named(order):
    arm = LeaderArm(port := plugged())
    obey(port.emulator, "loss 0.3")
    assert 10 < sum(arm.read() is not None for _ in range(40)) < 40
    obey(port.emulator, "mend")
    obey(port.emulator, order)
    with pytest.raises(So106Error, match="its power" if "all" in order else "wrist_flex"):
        for _ in range(400):
            assert arm.read() is None


def test_the_arm_glides_to_the_leader_follows_it_and_holds_when_it_is_unplugged():
    port = plugged()
    arm, emulator = LeaderArm(port), port.emulator
    bench = Bench(lambda: (emulator.advance(bench.stack.now_s), arm.read())[1])
    assert bench.run(1.5) < 1.5 * GLIDE_RAD_S and bench.core.news.startswith("Following")
    assert bench.reference[:6] == pytest.approx(POSE, abs=0.012)
    with pytest.raises(Refusal, match="teleoperation holds the arm"):
        bench.stack.send_joints(HOME)

    emulator.guide(lambda t: POSE + emulated.wave(FIGURES, t)[:6] - HOME)
    for _ in range(15):
        bench.run(0.1)
        assert bench.stack.backend.plant.position == pytest.approx(emulator.plant.position, abs=0.1)
    assert bench.core.asked[-1]["shoulder_pan"] == pytest.approx(
        emulator.plant.position[0], abs=0.02
    )

    port.plugged, before = False, bench.reference
    with pytest.raises(PortError, match="check the USB cable"):
        bench.run(0.01)
    bench.send(bench.core.let_go(bench.stack.now_s))
    bench.stack.run(0.4)
    view = bench.stack.view()
    assert (view.state, view.grabbed, bench.core.asked[-1]) == ("holding", False, {})
    assert view.position == pytest.approx(before, abs=0.06)


def test_a_reading_that_jumps_or_comes_after_a_gap_is_glided_to():
    bench = Bench()
    bench.run(0.2)
    bench.joints["wrist_roll"] += 0.5
    assert bench.run(1.3) < 1.5 * GLIDE_RAD_S
    bench.read, read = lambda: None, bench.read
    bench.run(0.4)
    bench.joints["wrist_roll"], bench.read = 0.0, read
    assert bench.run(1.3) < 1.5 * GLIDE_RAD_S and abs(bench.reference[5]) < 0.01


@pytest.mark.parametrize("event", ["stop", "freedrive", "pause", "another operator"])
def test_after_an_interruption_nothing_moves_until_the_leader_does(event):
    bench = Bench()
    stack, controller = bench.stack, bench.stack.controller
    if event == "another operator":
        controller.grab(True, stack.now_s)
    bench.run(0.2)
    if event == "stop":
        controller.stop(stack.now_s)
    elif event == "freedrive":
        controller.configure(stack.now_s, mode="freedrive")
    elif event == "pause":
        stack.run(0.6)
    bench.joints["shoulder_pan"] = 0.4
    bench.run(0.01)
    assert bench.core.news.startswith("Not following")
    controller.resume(stack.now_s)
    controller.configure(stack.now_s, mode="position")
    bench.run(0.7)
    assert abs(bench.reference[0]) < 0.01 and bench.core.news.startswith("Move the leader")
    assert bench.turn("shoulder_pan", -0.15, 0.5) < 0.7 and bench.run(0.7) < 0.7
    assert (
        bench.reference[0] == pytest.approx(0.25, abs=0.01) and stack.view().owner is Owner.TELEOP
    )


def test_an_open_trigger_does_not_drop_what_the_jaws_hold():
    bench = Bench()
    stack, jaws = bench.stack, partial(bench.turn, "gripper")
    stack.send_joints({"gripper": 0.03})
    stack.run(0.5)
    stack.backend.plant.block_jaws(0.025)
    stack.send_joints({"gripper": 0.0})
    stack.run(0.6)
    bench.joints["gripper"] = 1.0
    bench.run(0.5)
    jaws(-1.0, 0.5)
    assert stack.controller.report.status().values["gripper"] == "grasped"
    jaws(0.5, 0.5)
    bench.run(0.4)
    assert stack.backend.plant.position[6] == pytest.approx(0.0425, abs=0.003)


def test_a_leader_pushed_through_the_table_leaves_the_arm_above_it():
    bench, heights = Bench(), []
    bench.run(0.1)
    for _ in range(15):
        bench.turn("shoulder_lift", 0.1, 0.1)
        heights.append(bench.stack.backend.plant.tool_pose()[2, 3])
    bench.run(0.3)
    assert 0.0 < min(heights) < 0.04 and not bench.stack.view().halted
    bench.turn("shoulder_lift", -1.5, 1.0)
    bench.run(2.0)
    assert bench.reference[:6] == pytest.approx(HOME, abs=0.01)
