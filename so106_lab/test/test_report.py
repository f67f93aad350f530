"""`so106 record`, `report` and `replay`, on the in-process stack."""

import json
import shutil
import subprocess
import sys
import threading
from argparse import ArgumentParser
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from mcap.writer import Writer
from rclpy.serialization import deserialize_message, serialize_message

from so106_core.errors import Refusal, So106Error
from so106_core.interface.commands import Chunk
from so106_core.interface.status import RefusalLog, Status
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_lab.commands import record, replay
from so106_lab.commands import report as command
from so106_lab.recording.lockstep import StackRecorder
from so106_lab.recording.reader import Recording
from so106_lab.recording.script import HOLD, MODE, read_script, restamped
from so106_lab.recording.writer import RecordingWriter
from so106_lab.stack import Stack
from so106_ros import clock, topics
from so106_ros.runtime.observer import Arrival
from so106_ros.wire.chunks import decode_chunk, encode_chunk, encode_pose_chunk
from so106_ros.wire.geometry import decode_pose, decode_vector, encode_pose, encode_vector
from so106_ros.wire.joints import decode_joints, encode_joints
from so106_ros.wire.text import encode_json
from so106_ros.wire.tickets import dated, read_ticket, stamped
from so106_sim.backend import PlantSettings

FIGURES = load_figures()
HOME, NAMES = FIGURES.poses["home"], FIGURES.arm_names
MARKUP = "<img src=x onerror=alert(1)>"


class Session:
    """Sends targets to a stack, and records them."""

    def __init__(self, writer, plant):
        self.stack, self.writer = Stack(scene=Scene(start=tuple(HOME)), plant=plant), writer
        self.recorder = StackRecorder(self.stack, writer)
        self.run(0.5)

    def run(self, seconds):
        self.stack.run(seconds, self.recorder.sample)
        self.writer.flush()

    def joints(self, q, names=NAMES):
        now_s, data = self.stack.now_s, encode_joints(self.stack.now_s, names, q)
        self.recorder.add(topics.TARGET_JOINT, data)
        try:
            self.stack.controller.target_joint(decode_joints(data, now_s), now_s)
        except Refusal as refusal:
            self.recorder.refusals.record(f"target_joint: {refusal}")

    def follow(self, path, how, seconds=3.0):
        """Send `path(t)` by one of the interfaces, then let the arm come to rest."""
        stack, fk, times = self.stack, Kinematics().fk, np.arange(1, 16) / 30
        period_s = 0.2 if how.endswith("chunks") else 0.04
        for t in np.arange(0.0, seconds + period_s / 2, period_s):
            rows = np.array([path(min(t + ahead, seconds)) for ahead in times])
            if how == "joints":
                self.joints(path(t))
            elif how == "poses":
                self.recorder.add(topics.TARGET_POSE, encode_pose(stack.now_s, fk(path(t))))
                with suppress(Refusal):  # As after a fault.
                    stack.send_pose(fk(path(t)))
            elif how == "chunks":
                chunk = Chunk(stack.now_s, NAMES, times, rows)
                self.recorder.add(topics.JOINT_TRAJECTORY, encode_chunk(chunk))
                with suppress(Refusal):
                    stack.controller.chunk(chunk, stack.now_s)
            else:
                poses = np.array([fk(row) for row in rows])
                self.recorder.add(
                    topics.POSE_TRAJECTORY, encode_pose_chunk(stack.now_s, times, poses)
                )
                stack.ik.set_pose_chunk(times, poses, stack.now_s, stack.view())
            self.run(period_s)
        self.run(1.5)


@contextmanager
def session(path, namespace="", **plant):
    with open(path, "wb") as file, closing(RecordingWriter(file, namespace)) as writer:
        yield Session(writer, PlantSettings(**plant))


def sway(amplitudes, hz=1 / 3):
    return lambda t: HOME + np.array(amplitudes) * np.sin(np.pi * hz * t) ** 2


GOOD = sway([0.6, 0.25, -0.45, -0.3, 0.4, 0.5])
INTO_THE_TABLE = sway([0.2, 1.0, 0.0, 0.0, 0.0, 0.0])
TOO_FAST = sway([0.7, 0.0, 0.0, 0.0, 0.0, 0.0], hz=2.0)


def call(module, *arguments):
    parser = ArgumentParser()
    module.add_arguments(parser)
    assert module.run(parser.parse_args(map(str, arguments))) == 0


def report(path, *options):
    call(command, path, *options)
    return json.loads(path.with_suffix(".json").read_text())


@pytest.fixture
def figures_of(tmp_path, monkeypatch):
    """Record what `act(session)` does, and return the report's figures. Plots are slow: none."""
    monkeypatch.setattr("so106_lab.report.page.render", lambda *_: "")

    def figures(act, **plant):
        with session(tmp_path / "run.mcap", **plant) as running:
            act(running)
        return report(tmp_path / "run.mcap")

    return figures


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    """A stream, a refusal, a stop with targets that it refuses, and a change of mode."""
    path = tmp_path_factory.mktemp("eventful") / f"{MARKUP}.mcap"
    with session(path, "left") as running:
        controller = running.stack.controller
        running.follow(GOOD, "joints")
        running.joints([0.0], [MARKUP])
        running.run(0.2)
        controller.stop(running.stack.now_s)
        running.run(0.1)
        running.joints(HOME + 0.5)
        running.run(0.9)
        controller.resume(running.stack.now_s)
        controller.configure(running.stack.now_s, mode="impedance")
        running.run(0.3)
    return path


@pytest.mark.parametrize("how", ["joints", "chunks", "poses", "pose chunks"])
def test_a_sound_policy_on_a_sound_arm_is_not_blamed(figures_of, how):
    figures = figures_of(lambda s: s.follow(GOOD, how))
    assert figures["verdict"]["blame"] == "neither"
    assert figures["asked_vs_commanded"]["compared_s"] > 3.0
    assert figures["asked_vs_commanded"]["position_m"]["rms"] < 0.002
    assert 0.0002 < figures["commanded_vs_done"]["position_m"]["rms"] < 0.003
    assert (figures["latency_s"]["stream_lag"]["count"] == 0) == how.endswith("chunks")


@pytest.mark.parametrize("how", ["joints", "chunks", "poses"])
@pytest.mark.parametrize("path", [INTO_THE_TABLE, TOO_FAST], ids=["table", "fast"])
def test_a_wrong_policy_is_blamed(figures_of, path, how):
    figures = figures_of(lambda s: s.follow(path, how))
    assert figures["verdict"]["blame"] == "policy"
    gaps = [figures[side]["worst_second_m"] for side in ("asked_vs_commanded", "commanded_vs_done")]
    assert gaps[0] > 5 * gaps[1]


@pytest.mark.parametrize(("joint", "how"), [(1, "joints"), (2, "chunks"), (3, "poses")])
def test_a_weak_joint_is_blamed_by_name(figures_of, joint, how):
    stiffness = tuple(0.2 if i == joint else 1.0 for i in range(6))
    verdict = figures_of(lambda s: s.follow(GOOD, how), stiffness=stiffness)["verdict"]
    assert (verdict["blame"], verdict["joint"]) == ("arm", NAMES[joint])


@pytest.mark.parametrize("repeats", [1, 50])
def test_a_far_goal_is_judged_by_where_it_ends(figures_of, repeats):
    def act(running):
        for _ in range(repeats):
            running.joints([1.2], NAMES[:1])
            running.run(0.04)
        running.run(2.5)

    figures = figures_of(act)
    assert figures["verdict"]["blame"] == "neither"
    assert figures["asked_vs_commanded"]["compared_s"] > 1.0
    (move,) = figures["moves"]["list"]
    assert move["ended_s"] == pytest.approx(0.5 + 0.85, abs=0.05)  # 1.2 rad at the limits.
    assert move["overshoot_m"] < 0.005 and move["settling_s"] < 1.0
    assert figures["latency_s"]["target_to_motion"]["max"] < 0.03
    # Friction and viscous drag over 1.2 rad, at a mean speed of between 1 and 2 rad/s.
    servo = FIGURES.servos[0].model
    least, most = (1.2 * (servo.friction + servo.viscous * speed) for speed in (1, 2))
    assert least < figures["energy_j"]["shoulder_pan"] < most + 0.3


def test_an_unknown_obstacle_shows_as_force_saturation_and_a_fault(figures_of):
    def act(running):
        block = Obstacle("block", "box", (0.3, 0.3, 0.08), (0.3, 0.0, 0.04))
        running.stack.backend.set_obstacles([block])
        running.stack.controller.configure(0.0, contact_limit_n=100.0)
        running.follow(sway([0, 0.4, 0, 0, 0, 0]), "chunks")

    figures = figures_of(act)
    assert figures["verdict"]["blame"] == "arm"
    assert figures["peak_force_n"]["true"] > 5 and figures["peak_force_n"]["estimated"] > 5
    assert figures["saturation"]["shoulder_lift"] > 0 == figures["saturation"]["wrist_roll"]
    assert figures["stops"]["list"][0]["state"] == "fault"


@pytest.mark.usefixtures("figures_of")  # It draws no plots.
def test_stops_and_refusals_are_listed_and_only_one_is_the_policys(eventful):
    figures = report(eventful)
    (stop,) = figures["stops"]["list"]
    assert (stop["state"], stop["duration_s"]) == ("stopped", pytest.approx(1.0, abs=0.02))
    assert [refusal["halted"] for refusal in figures["refusals"]["list"]] == [False, True]
    assert figures["verdict"]["blame"] == "policy" and len(figures["verdict"]["policy"]) == 1
    assert figures["latency_s"]["target_interval"]["median"] == pytest.approx(0.04, abs=1e-3)


def test_an_old_stop_excuses_no_refusal(figures_of):
    def act(running):
        for service in (running.stack.controller.stop, running.stack.controller.resume):
            service(running.stack.now_s)
            running.run(0.1)
        for wait_s in (1.0, 0.1):  # The first may have been sent before the resume.
            running.joints([0.0], ["elbow"])
            running.run(wait_s)

    figures = figures_of(act)
    assert [refusal["halted"] for refusal in figures["refusals"]["list"]] == [True, False]
    assert figures["verdict"]["blame"] == "policy"


@pytest.mark.parametrize("named_by", ["sending", "stamp", "arrival"])
@pytest.mark.parametrize("lost", [False, True])
def test_an_obeyed_command_is_in_the_recording_or_is_called_missing(figures_of, named_by, lost):
    def act(running):
        for pan in (0.02, 0.0):
            now_s = running.stack.now_s
            data = encode_chunk(Chunk(now_s, NAMES[:1], np.array([0.3]), np.array([[pan]])))
            data = {"sending": dated(data, now_s - 1e-3), "arrival": stamped(data, None)}.get(
                named_by, data
            )
            if not (lost and pan):
                running.recorder.add(topics.JOINT_TRAJECTORY, data)
            deliver(running.stack, topics.JOINT_TRAJECTORY, data)
            running.run(0.6)

    figures = figures_of(act)
    assert figures["missing"]["count"] == lost
    assert ("missing from the recording: 1" in figures["verdict"]["summary"]) == lost
    assert figures["verdict"]["summary"].startswith("The arm ") != lost


def test_the_page_stands_alone_and_shows_names_as_text(eventful):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no Chromium")
    report(eventful)
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(eventful.with_suffix(".html").as_uri(), timeout=120_000)
        assert page.inner_text("h1") == eventful.name
        assert MARKUP in page.inner_text(".verdict")
        assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [1400] * 4
        assert len([url for url in requests if not url.startswith("data:")]) == 1
    command._check_replaceable(eventful.with_suffix(".html"), command._PAGE_MARK, "--out")


def test_it_needs_no_ros(eventful, tmp_path):
    code = (
        "import sys; sys.modules.update(rclpy=None, so106_ros=None);"
        "from argparse import Namespace;"
        "from so106_lab.commands.report import run;"
        "run(Namespace(file=sys.argv[1], out=sys.argv[2], json=None, tolerance=0.01, arm=None))"
    )
    subprocess.run([sys.executable, "-c", code, eventful, tmp_path / "out.html"], check=True)
    assert json.loads((tmp_path / "out.json").read_text())["version"] == 1


def test_a_file_cut_or_damaged_anywhere_reads_up_to_there(eventful, tmp_path, figures_of):
    whole, path, durations = eventful.read_bytes(), tmp_path / "cut.mcap", []
    for share in (0.2, 0.5, 0.8):
        at = int(share * len(whole))
        for data in (whole[:at], whole[:at] + bytes(3000) + whole[at + 3000 :]):
            path.write_bytes(data)
            figures = report(path)
            assert figures["cut_off"]
            durations.append(figures["duration_s"])
    assert 0.4 < durations[0] < durations[2] < durations[4]


def foreign(path):
    with open(path, "wb") as file:
        writer = Writer(file)
        writer.start()
        writer.add_message(writer.register_channel("/camera", "json", 0), 1, b"{}", 1)
        writer.finish()


def no_messages(path):
    with open(path, "wb") as file:
        RecordingWriter(file).close()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "folder with 0 MCAP files"),
        (lambda path: path.write_text("time,q\n0,1\n"), "not an MCAP file"),
        (lambda path: path.write_bytes(b"SQLite format 3\0"), "ros2 bag convert"),
        (lambda path: path.write_bytes(b"\x89MCAP0\r\n\x01\x20"), "cut off before its first"),
        (no_messages, "holds no messages"),
        (foreign, "no recording of an SO-106.*'/camera'"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, make, cause):
    make(tmp_path / "bad.mcap")
    with pytest.raises(So106Error, match=f"bad.mcap.*{cause}"):
        report(tmp_path / "bad.mcap")
    assert not (tmp_path / "bad.html").exists()


def test_the_recording_is_never_overwritten_and_the_arm_must_be_in_it(eventful):
    with pytest.raises(So106Error, match="file of their own"):
        report(eventful, "--out", eventful)
    with pytest.raises(So106Error, match="'/left'"):
        report(eventful, "--arm", "right")


@pytest.mark.parametrize("suffix", [".json", ".html"])
def test_a_file_that_nobody_named_is_replaced_only_if_it_is_a_report(figures_of, tmp_path, suffix):
    own = tmp_path / f"run{suffix}"
    own.write_text('{"obstacles": []}')
    with pytest.raises(So106Error, match=f"run{suffix} exists"):
        figures_of(lambda _: None)
    assert own.read_text() == '{"obstacles": []}'
    report(tmp_path / "run.mcap", {".json": "--json", ".html": "--out"}[suffix], own)
    report(tmp_path / "run.mcap")


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(So106Error, match="no such file"):
        call(command, "~run.mcap")


def test_an_independent_reader_of_rosbag2_decodes_every_message(eventful):
    highlevel = pytest.importorskip("rosbags.highlevel")
    from rosbags.typesys import Stores, get_typestore

    standard = get_typestore(Stores.ROS2_JAZZY)
    with highlevel.AnyReader([eventful]) as reader:
        for connection in reader.connections:  # Our definitions are ROS's own.
            assert reader.typestore.hash_rihs01(connection.msgtype) == standard.hash_rihs01(
                connection.msgtype
            )
        last = {c.topic: reader.deserialize(data, c.msgtype) for c, _, data in reader.messages()}
    assert tuple(last["/left/joint_states"].name) == FIGURES.names
    assert last["/left/reference"].position[:6] == pytest.approx(HOME, abs=0.01)
    assert json.loads(last["/left/action_schema"].data)["mode"] == "impedance"


def test_a_replay_leaves_out_what_a_stop_refused_and_follows_the_mode(eventful):
    script = read_script(Recording(eventful), ["target_joint"])
    assert [cue.what for cue in script.cues] == ["target_joint"] * 77 + [HOLD, MODE]
    assert script.schema["mode"] == "position"
    assert script.start[:6] == pytest.approx(HOME, abs=0.01)
    before, after = (decode_joints(restamped(script.cues[9], s), 0.0) for s in (0.0, 100.25))
    assert after.stamp_s - before.stamp_s == pytest.approx(100.25)
    assert after.position.tolist() == before.position.tolist()


def deliver(stack, topic, data):
    """Give the controller or IK a message, as its node does."""
    core, now_s = stack.controller, stack.now_s
    data = data if isinstance(data, bytes) else serialize_message(data)
    ticket = read_ticket(core.admission, topic, data, now_s, now_s)
    with suppress(Refusal):
        if topic is topics.JOINT_TRAJECTORY:
            core.chunk(replace(decode_chunk(data, now_s), ticket=ticket), now_s)
        elif topic is topics.TARGET_JOINT:
            core.target_joint(decode_joints(data, now_s), now_s, ticket)
        elif topic is topics.TARGET_POSE:
            stack.ik.set_pose(decode_pose(data, now_s).value, now_s, stack.view(), ticket=ticket)
        elif topic is topics.TARGET_WRENCH:
            core.target_wrench(decode_vector(data, now_s).value, "", now_s, now_s)
        else:
            core.target_stiffness(np.array(deserialize_message(data, topic.type).data))


class StackLink:
    """Stands for ROS under a real `Arm`, and for the player's observer and clock."""

    name, namespace = "client", "/"

    def __init__(self, stack):
        self.stack, self.lock, self.followers = stack, threading.RLock(), []
        self.requests, self.interrupt_s = [], np.inf
        self.late = []
        self.poll = self.reach = self.await_node = self.close = lambda *_: None

    def publish(self, topic, data):
        if topic is topics.TARGET_POSE:  # IK is busy for a while.
            self.late.append((self.stack.now_s + 0.3, data))
        else:
            deliver(self.stack, topic, data)

    def monotonic(self):
        return self.stack.now_s

    def sleep(self, seconds):
        self.stack.run(max(seconds, 0.001))
        while self.late and self.late[0][0] < self.stack.now_s:
            deliver(self.stack, topics.TARGET_POSE, self.late.pop(0)[1])
        self.requests += [2] * (self.stack.now_s > self.interrupt_s)

    def now_s(self):
        return clock.to_system(self.stack.now_s)

    def view(self):
        view = self.stack.view()
        return replace(view, time_s=self.now_s(), owner_since_s=clock.to_system(view.owner_since_s))

    def state(self):
        measured = self.stack.controller.report.measured
        return SimpleNamespace(position=measured.position, reference=self.view().position)

    def status(self, _):
        status = self.stack.controller.report.status()
        return Status(status.state, status.values | RefusalLog().values())

    def wait(self, condition, *_):
        assert condition()

    def set(self, parameters):
        self.stack.controller.configure(self.stack.now_s, **parameters)

    def advertise(self, topic):
        return SimpleNamespace(
            publish=partial(self.publish, topic), get_subscription_count=lambda: 1
        )


@pytest.fixture
def replayed(tmp_path, monkeypatch):
    """Record what `act(session)` does, and replay it on `stack`, with Ctrl+C after a time."""

    def play(act, stack, interrupt_s=np.inf):
        with session(tmp_path / "run.mcap") as running:
            act(running)
        link = StackLink(stack)
        link.interrupt_s = stack.now_s + interrupt_s
        monkeypatch.setattr("so106_ros.client.arm.Link", lambda *_: link)
        monkeypatch.setattr("so106_ros.client.arm.RemoteParameters", lambda *_: link)
        monkeypatch.setattr("so106_ros.runtime.observer.Observer", lambda *_: link)
        monkeypatch.setattr("so106_lab.recording.player.time", link)
        monkeypatch.setattr(replay, "stop_requests", lambda: nullcontext(link.requests))
        with pytest.raises(KeyboardInterrupt) if interrupt_s < np.inf else nullcontext():
            call(replay, tmp_path / "run.mcap", "--from-here")
        link.sleep(0.4)

    return play


def at_home(mode="position"):
    stack = Stack(scene=Scene(start=tuple(HOME)))
    stack.controller.configure(stack.now_s, mode=mode)
    return stack


def send(running, topic, data):
    running.recorder.add(topic, data)
    deliver(running.stack, topic, data)
    running.run(0.05)


def slow_turn(running):
    """The pan and the jaws, for 4 s."""
    first = running.stack.view().position
    opening_m = 0.0 if first[6] > 0.03 else 0.06
    rows = np.linspace(first, [first[0] + 0.8, *first[1:6], opening_m], 41)
    chunk = Chunk(running.stack.now_s, FIGURES.names, np.arange(41) / 10, rows)
    send(running, topics.JOINT_TRAJECTORY, encode_chunk(chunk))


@pytest.mark.parametrize("how", ["Ctrl+C", "stop", "grab"])
def test_a_replay_brakes_the_jaws_too_and_leaves_out_what_was_refused(replayed, how):
    def act(running):
        controller = running.stack.controller
        slow_turn(running)
        if how != "Ctrl+C":
            halt = controller.stop if how == "stop" else partial(controller.grab, True)
            halt(running.stack.now_s)
            running.run(0.05)
            running.joints([-1.0], NAMES[:1])

    stack = at_home()
    first = stack.view().position
    replayed(act, stack, 0.1 if how == "Ctrl+C" else np.inf)
    stack.run(0.2)
    assert not stack.controller.report.braking
    assert stack.view().position[0] == pytest.approx(first[0], abs=0.05)
    assert stack.view().position[6] == pytest.approx(first[6], abs=0.003)


def test_a_goal_that_is_taken_only_after_ctrl_c_is_refused(replayed):
    goal = encode_pose(None, Kinematics().fk(HOME + np.eye(6)[0]))
    stack = at_home()
    replayed(lambda running: running.recorder.add(topics.TARGET_POSE, goal), stack, 0.05)
    stack.run(0.5)
    assert stack.view().position[:6] == pytest.approx(HOME, abs=0.1)


def test_an_interrupted_replay_keeps_a_gentle_grip(replayed):
    stack = at_home()
    stack.send_joints({"gripper": 0.015})
    stack.run(0.5)
    stack.backend.plant.block_jaws(0.012)
    gentle = encode_joints(None, ["gripper"], [0.0], effort=[10.0])
    replayed(lambda running: send(running, topics.TARGET_JOINT, gentle), stack, 0.4)
    assert stack.controller.report.status().values["gripper"] == "grasped"
    assert stack.backend.plant.effort[6] == pytest.approx(-10.0, abs=2.0)


@pytest.mark.parametrize(
    ("mode", "interrupt_s"), [("position", 0.2), ("impedance", 0.2), ("impedance", np.inf)]
)
def test_a_replay_leaves_no_mode_spring_or_push_behind(replayed, mode, interrupt_s):
    def act(running):
        running.stack.controller.configure(running.stack.now_s, mode="impedance")
        running.run(0.05)
        spring = topics.TARGET_STIFFNESS.type(data=[100.0] * 3 + [4.0] * 3)
        send(running, topics.TARGET_STIFFNESS, serialize_message(spring))
        send(running, topics.TARGET_WRENCH, encode_vector(None, [0, 0, 6.0, 0, 0, 0]))

    stack = at_home(mode)
    before, report = stack.view().schema, stack.controller.report
    replayed(act, stack, interrupt_s)
    assert (stack.view().schema.mode, stack.view().schema.stiffness) == (mode, before.stiffness)
    commanded = Kinematics().fk(stack.view().position[:6])
    assert report.state == "holding"
    assert report.tool_pose()[2, 3] == pytest.approx(commanded[2, 3], abs=0.008)


def test_a_replay_changes_nothing_on_a_stopped_arm(replayed):
    def act(running):
        running.stack.controller.configure(running.stack.now_s, mode="freedrive")
        running.run(0.05)
        running.joints([0.01], ["gripper"])

    stack = at_home("impedance")
    stack.controller.stop(stack.now_s)
    with pytest.raises(So106Error, match="stopped"):
        replayed(act, stack)
    assert stack.view().schema.mode == "impedance"


def test_a_recorder_that_hears_no_arm_spoils_no_file(eventful, tmp_path, monkeypatch):
    arrivals = []
    observer = SimpleNamespace(namespace="/", take=lambda: arrivals[:], close=lambda: None)
    monkeypatch.setattr("so106_ros.runtime.observer.Observer", lambda *_: observer)
    observer.watch = observer.meet_listeners = lambda _: None
    monkeypatch.setattr(record, "_PATIENCE_S", 0.0)
    old, new = tmp_path / "old.mcap", tmp_path / "new.mcap"
    shutil.copy(eventful, old)
    for arguments in ([old, "--overwrite"], [new]):
        with pytest.raises(So106Error, match="no arm was heard"):
            call(record, *arguments, "--duration", 0.1)
    assert old.read_bytes() == eventful.read_bytes()

    arrivals.append(Arrival(1, 1, topics.ACTION_SCHEMA, encode_json(at_home().view().schema)))
    for arguments in ([old, "--overwrite"], [new]):
        call(record, *arguments, "--duration", 0.1)
        recording = Recording(arguments[0])
        assert list(recording.entries(["action_schema"])) and not recording.cut
