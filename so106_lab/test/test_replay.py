"""`so106 record` and `so106 replay`, on the in-process stack."""

import json
import shutil
import threading
from array import array
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image

from recorded_session import FIGURES, GOOD, HOME, NAMES, call, deliver, session
from so106_core.errors import So106Error
from so106_core.interface.commands import Chunk, Owner
from so106_core.interface.status import RefusalLog
from so106_core.interface.tickets import Ticket
from so106_core.scene import Obstacle, Scene
from so106_ik import Kinematics
from so106_lab.commands import record, replay
from so106_lab.recording.cameras import Cameras
from so106_lab.recording.demonstration import JointPath, moving_span, positions_at, within_limits
from so106_lab.recording.frames import Episode
from so106_lab.recording.reader import Recording
from so106_lab.recording.script import HOLD, MODE, read_script, restamped
from so106_lab.report.run import load_run
from so106_lab.stack import Stack
from so106_ros import clock, topics
from so106_ros.runtime.observer import Arrival
from so106_ros.wire.chunks import encode_chunk
from so106_ros.wire.geometry import encode_pose, encode_vector
from so106_ros.wire.joints import decode_joints, encode_joints
from so106_ros.wire.text import encode_json

WALL = Obstacle("wall", "box", (0.2, 0.02, 0.4), (0.35, -0.22, 0.2))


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


class StackLink:
    """Stands for ROS under a real `Arm`, and for the player's observer and clock."""

    name, namespace = "client", "/"

    def __init__(self, stack):
        self.stack, self.lock, self.followers = stack, threading.RLock(), []
        self.requests, self.interrupt_s = [], np.inf
        self.late, self.trace = [], []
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
        self.followers[:] = [follow for follow in self.followers if not follow()]
        self.trace.append(self.stack.backend.plant.tool_pose()[:3, 3].copy())
        self.requests += [2] * (self.stack.now_s > self.interrupt_s)

    def now_s(self):
        return clock.to_system(self.stack.now_s)

    def view(self):
        view = self.stack.view()
        return replace(view, time_s=self.now_s(), owner_since_s=clock.to_system(view.owner_since_s))

    def state(self):
        measured = self.stack.controller.report.measured
        view = self.view()
        return SimpleNamespace(
            time_s=view.time_s, position=measured.position, reference=view.position
        )

    def status(self, _):
        status = self.stack.controller.report.status()
        return replace(status, values=status.values | RefusalLog().values())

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
    """Record what `act(session)` does, and replay it on `stack`, with Ctrl+C after a time.

    Returns the tool's path.
    """

    def play(act, stack, interrupt_s=np.inf):
        if isinstance(act, Path):
            shutil.copy(act, tmp_path / "run.mcap")
        else:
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
        return np.array(link.trace)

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


def by_hand(running):
    running.stack.controller.configure(running.stack.now_s, mode="freedrive")
    running.run(0.1)
    for time_s in np.arange(0.0, 3.01, 0.01):
        running.stack.backend.plant.hold(GOOD(time_s))
        running.run(0.01)
    running.run(0.3)


def by_teleoperation(running):
    stack, times_s = running.stack, np.arange(91) / 30
    stack.controller.grab(True, stack.now_s)
    rows = np.array([[*GOOD(time_s), 0.01 * time_s] for time_s in times_s])
    ticket = Ticket("drag", stack.now_s)
    stack.route(Chunk(stack.now_s, FIGURES.names, times_s, rows, None, Owner.TELEOP, ticket))
    running.run(3.4)


@pytest.mark.parametrize("teach", [by_hand, by_teleoperation])
def test_what_a_person_did_is_played_along_its_whole_path(replayed, teach, capsys, tmp_path):
    stack = at_home("impedance")
    played = replayed(teach, stack)
    measured = load_run(Recording(tmp_path / "run.mcap")).measured
    fk, times_s = Kinematics().fk, np.arange(0.0, 4.0, 0.002)
    taught = np.array([fk(q[:6])[:3, 3] for q in positions_at(measured, times_s)])
    gaps = np.linalg.norm(played[:, None] - taught, axis=2)
    assert gaps.min(axis=1).max() < 0.008 and gaps[:, 1000].min() < 0.008  # Its far end is at 2 s.
    assert np.linalg.norm(taught[1000] - taught[0]) > 0.2
    assert stack.view().position[:6] == pytest.approx(HOME, abs=0.02)
    assert stack.view().schema.mode == "impedance"
    assert teach is by_hand or stack.view().position[6] == pytest.approx(0.03, abs=0.002)
    assert "measured motion.\nDone." in capsys.readouterr().out


def test_a_path_is_slowed_only_where_it_is_too_fast():
    times_s, schema = np.arange(400) * 0.02, at_home().view().schema
    pan = 0.1 * times_s + 0.5 * np.tanh(10 * (times_s - 6.0))
    path = within_limits(JointPath(times_s, np.outer(pan, np.eye(7)[0])), schema)
    assert path.positions[:, 0].tolist() == pan.tolist()
    assert path.times_s[:250] == pytest.approx(times_s[:250]) and 8.2 < path.times_s[-1] < 10.0
    assert (np.diff(pan) / np.diff(path.times_s)).max() < schema.max_velocity[0]


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    """A hand-taught recording. Its black camera, which packs to nothing, dies at 2 s."""
    path = tmp_path_factory.mktemp("taught") / "run.mcap"
    with session(path) as running:
        by_hand(running)
        for step in range(2, 40):
            at_ns = round(1e9 * clock.to_system(step / 10))
            # Blue is the step and red is 9, and each row ends in two bytes of padding.
            pictures = {"top": Image(encoding="bgr8", height=2, width=1, step=5)}
            pictures["top"].data = [step, 0, 9, 7, 7] * 2
            pictures["depth"] = Image(encoding="16UC1", height=1, width=1, step=2, data=[0, 0])
            if step <= 20:
                pictures["black"] = Image(encoding="mono8", height=2100, width=2000, step=2000)
                pictures["black"].data = array("B", bytes(4_200_000))
            for name, image in pictures.items():
                topic = topics.of_camera(name)[0]
                running.writer.add(topic, serialize_message(image), at_ns, at_ns)
    return path


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda stack: stack.controller.configure(stack.now_s, speed_scale=0.5), None),
        (lambda stack: stack.set_obstacles([WALL]), "cannot keep to the recorded path.*obstacle"),
        (
            lambda stack: (stack.send_joints({"wrist_roll": 0.3}), stack.run(0.6)),
            "from where the motion begins",
        ),
    ],
)
def test_a_taught_path_that_cannot_be_kept_to_is_never_called_done(
    replayed, taught, change, cause, capsys
):
    change(stack := at_home())
    with pytest.raises(So106Error, match=cause) if cause else nullcontext():
        replayed(taught, stack)
    assert ("Done." in capsys.readouterr().out) == (cause is None)


def test_a_reset_ends_the_motion_and_a_still_arm_is_refused(taught):
    run = load_run(Recording(taught))
    positions = run.measured.values[:, 0]
    positions[200:] = positions[0]
    span = moving_span(run)
    assert span.last_s == pytest.approx(2.0, abs=0.02) and "jump at 2.0 s" in span.note
    positions[:] = positions[0]
    with pytest.raises(So106Error, match="never moves"):
        moving_span(run)


def test_an_episodes_frames_hold_the_newest_picture_and_the_next_reference(taught):
    episode = Episode(Recording(taught), 20, ["top"])
    frames = list(episode)
    assert episode.shapes == {"top": (2, 1, 3)} and not episode.notes
    assert len(frames) == len(episode) == pytest.approx(20 * 3.3, abs=4)
    for frame, following in pairwise(frames):
        assert frame.action[:6] == pytest.approx(following.state[:6], abs=0.015)
        red, _, step = frame.pictures["top"][1, 0]
        # The hand set off at 0.6 s, and the picture is up to 0.1 s old.
        pans = [GOOD(np.clip(step / 10 + later_s - 0.6, 0, 3))[0] for later_s in (0.0, 0.1)]
        assert red == 9 and min(pans) - 0.025 < frame.state[0] < max(pans) + 0.025


def test_an_episode_ends_with_its_camera_and_names_one_that_it_cannot_use(taught):
    episode = Episode(Recording(taught), 10, ["top", "black"])
    assert episode.notes == ["the camera black falls silent at 2.0 s"] and 14 < len(episode) < 18
    for cameras, cause in (
        (None, "depth/image_raw: .*16UC1"),
        (["x"], "no pic"),
    ):
        with pytest.raises(So106Error, match=cause):
            Episode(Recording(taught), 10, cameras)


def test_a_camera_is_dead_only_while_the_arm_is_heard():
    followed = []
    cameras = Cameras(SimpleNamespace(follow=lambda *more: followed.extend(more)), ["top"])

    def readings(first_s, last_s):
        times_ns = np.arange(first_s, last_s, 0.01) * 1e9
        return [Arrival(at_ns, at_ns, topics.JOINT_STATES, b"") for at_ns in times_ns]

    cameras.check(readings(0, 5))
    assert cameras.awaited == ["top"]
    cameras.check([Arrival(5e9, 5e9, followed[0], b""), *readings(5, 6)])
    cameras.check(readings(60, 60.5))  # The whole stack was down meanwhile.
    with pytest.raises(So106Error, match="the camera top has sent no picture"):
        cameras.check(readings(60.5, 61.5))


def test_a_recorder_that_hears_no_arm_spoils_no_file(eventful, tmp_path, monkeypatch):
    arrivals = []
    observer = SimpleNamespace(namespace="/", take=lambda: arrivals[:], close=lambda: None)
    monkeypatch.setattr("so106_ros.runtime.observer.Observer", lambda *_: observer)
    observer.watch = observer.meet_listeners = observer.caller = lambda _: None
    observer.node = SimpleNamespace(get_topic_names_and_types=list)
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
