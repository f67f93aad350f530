"""The loops, parameters, log and diagnostics, on real rclpy nodes in this process."""

import itertools
import os
import re
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data

from so106_core.errors import Refusal
from so106_core.interface.status import Status
from so106_ros import clock, topics
from so106_ros.runtime.connection import Connection
from so106_ros.runtime.health import FAREWELL, Peers
from so106_ros.runtime.log import BURST_LINES, Throttle
from so106_ros.runtime.loops import next_deadline, run_on_arrival, run_paced, run_with_executor
from so106_ros.runtime.node import Node, StatusPublisher
from so106_ros.wire.status import decode_status

serial = itertools.count()


@pytest.fixture(scope="module")
def context():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
        context = rclpy.Context()
        context.init(domain_id=int(os.environ.get("ROS_DOMAIN_ID", "99")))
        yield context
        context.shutdown()


@pytest.fixture
def node(context):
    node = Node(
        "subject",
        namespace=f"test_{os.getpid()}_{next(serial)}",
        context=context,
        parameter_overrides=[Parameter("realtime", value=False)],
    )
    yield node
    node.destroy_node()


def run_until(loop, node, condition, each=lambda: None):
    deadline_s = time.monotonic() + 30

    def tick(now_s):
        each()
        assert now_s < deadline_s
        node.running = not condition()

    loop(node, 0.002, tick)


def test_late_ticks_are_skipped_and_never_bunched():
    assert next_deadline(10.0, 10.1, 1.0) == (11.0, 11.0, 0)
    assert next_deadline(10.0, 10.9, 1.0) == (11.0, 11.5, 0)
    assert next_deadline(10.0, 210.25, 1.0) == (211.0, 211.0, 200)


@pytest.mark.parametrize("loop", [run_paced, run_on_arrival, run_with_executor])
def test_a_flood_starves_nothing_and_refusals_are_counted(loop, node):
    heard, stops, reports = set(), [], []
    flooded = [topics.TARGET_JOINT, topics.JOINT_TRAJECTORY, topics.TARGET_WRENCH]

    def slow_refusal(name):
        heard.add(name)
        time.sleep(0.003)
        raise Refusal("no")

    for topic in flooded:
        node.subscribe(topic, lambda *_, t=topic: slow_refusal(t.name), urgent=topic is flooded[0])
    node.serve(topics.STOP, lambda _, now_s: stops.append(now_s))
    node.subscribe_message(topics.DIAGNOSTICS, lambda message, _: reports.append(message))
    publishers = [node.create_publisher(t.type, t.name, t.publisher_qos) for t in flooded]
    client = node.create_client(topics.STOP.type, topics.STOP.name)

    def flood():
        for publisher in publishers:
            publisher.publish(publisher.msg_type())
        if not stops and client.service_is_ready():
            client.call_async(topics.STOP.type.Request())

    def ours():
        return [s.name for r in reports for s in r.status if s.hardware_id == node.hardware_id]

    run_until(loop, node, lambda: len(heard) == 3 and stops and ours(), flood)
    assert node.refusals.count >= 3
    assert node.refusals.last.endswith(": no")
    assert isinstance(reports[0], DiagnosticArray)
    assert ours()[0] == f"{node.label}: loop"


def test_a_publisher_that_cannot_match_is_logged(node):
    lines = []
    node.log.warning = lines.append
    topic = topics.JOINT_TRAJECTORY
    node.subscribe(topic, print)
    node.create_publisher(topic.type, topic.name, qos_profile_sensor_data)
    run_until(run_paced, node, lambda: lines)
    assert "joint_trajectory offers incompatible QoS (RELIABILITY" in lines[0]


def test_ctrl_c_inside_a_compilers_callback_ends_a_starting_node_quietly(context):
    program = (
        "import ctypes, signal, time\n"
        "from so106_ros.runtime.process import run_node\n"
        "callback = ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))\n"
        "run_node('starting', lambda _: (callback(), time.sleep(600)))"
    )
    domain = {**os.environ, "ROS_DOMAIN_ID": str(context.get_domain_id())}
    ended = subprocess.run(
        [sys.executable, "-c", program], env=domain, capture_output=True, text=True, timeout=60
    )
    assert (ended.returncode, ended.stderr) == (0, "")


def test_parameters_are_checked_and_applied_whole(node):
    held = {}

    def set_scale(value):
        if value <= 0:
            raise Refusal("must be positive")
        held["scale"] = value

    def put(**values):
        return node.set_parameters_atomically([Parameter(k, value=v) for k, v in values.items()])

    node.params.number("scale", 1.0, "", (-10.0, 10.0), set_scale)
    node.params.numbers("gain", 2.0, 3, "", (0.0, 10.0), lambda value: held.update(gain=value))
    assert node.params.text("tool", "gripper", "") == "gripper"
    assert held == {"scale": 1.0, "gain": (2.0, 2.0, 2.0)}
    assert put(scale=5, gain=[1, 2, 3]).successful
    for bad in (float("nan"), -5.0, 0, "fast", True, [1.0], None):
        reason = put(gain=9.0, scale=bad).reason  # rclpy checks the range itself.
        assert reason.startswith(("scale: must be", "Parameter scale out of range"))
    assert "one number or 3" in put(gain=[1.0, 2.0]).reason
    assert not put(tool="none").successful
    assert held == {"scale": 5.0, "gain": (1.0, 2.0, 3.0)}
    assert node.get_parameter("scale").value == 5


def test_the_log_lets_a_burst_through_and_then_a_line_a_second():
    throttle = Throttle()
    lines = [throttle.admit(f"line {i}", 100 + i / 1000) for i in range(10_000)]
    written = [line for line in lines if line]
    assert written[:BURST_LINES] == [f"line {i}" for i in range(BURST_LINES)]
    assert len(written) <= BURST_LINES + 10
    assert "left out" in written[-1]


def test_a_silent_peer_is_missed_unless_it_took_leave_or_we_were_frozen():
    peers = Peers("scene")
    for name in ("ik", "planner", "teleop", "teleop" + FAREWELL):
        peers.hear(name, 0.0)
    assert not peers.check(60.0)
    for step in range(1, 5):
        peers.hear("planner", 60 + step / 2)
        peers.check(60 + step / 2)
    assert peers.report().message == "missing node: ik"
    peers.hear("ik", 62.2)
    assert peers.check(62.4)
    assert peers.missing == []


@pytest.mark.parametrize("beat_s", [0.4, 0.7, 5.0])
def test_a_node_that_is_behind_misses_neither_itself_nor_a_peer_that_beats(node, beat_s):
    """Its loop never gets round to `heartbeat`."""
    lines, now_s = [], clock.now()
    node.log.warning = lines.append
    topic = topics.HEARTBEAT
    peer = node.create_publisher(topic.type, topic.name, topic.publisher_qos)
    for name in ("subject", "ik", "planner"):
        node.peers.hear(name, now_s)
    for beat in range(1, 9):
        peer.publish(topic.type(data="ik"))
        time.sleep(0.02)  # For delivery. Any one of four heartbeats will do.
        node._beat(now_s + beat * beat_s)
    assert lines == ["Missing node: planner"]


def test_a_newcomer_waits_for_each_listener_that_the_controller_counts(node):
    topic, polls, heard = topics.CONTROLLER_STATUS, itertools.count(), []
    statuses = StatusPublisher(node, topic)
    take = node.subscribe(topic, lambda data, _: heard.append(decode_status(data)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_DOMAIN_ID", str(node.context.get_domain_id()))
        patch.setattr("so106_ros.runtime.connection.MEET_WITHIN_S", 30.0)
        with closing(Connection(node.get_namespace())) as newcomer:

            def counted():
                statuses.publish(Status("holding", {}), 0.0)
                return take() and heard[-1].values["listeners"] == 1

            def status():  # It counts a second listener, which is found only later.
                if next(polls) == 20:
                    node.subscribe(topic, print)
                return Status("holding", {"listeners": 2})

            newcomer.wait(counted, "the count", 30.0)
            newcomer.meet_listeners(status)
            assert newcomer.node.count_subscribers(topic.name) == 2


def test_only_the_runtime_uses_rclpys_private_parts():
    private = re.compile(r"rclpy\.impl|_rclpy|\.handle\.(take_|send_|service_|publish_raw)")
    root = Path(__file__).parents[2]
    sources = [*root.glob("*so106*/*so106*/**/*.py"), *root.glob("test_support/*.py")]
    users = {path.parent for path in sources if private.search(path.read_text())}
    assert users == {root / "so106_ros/so106_ros/runtime"}


def test_the_clock_offset_moves_only_when_the_system_clock_steps(monkeypatch):
    monkeypatch.setattr(clock, "_offset_ns", clock._offset_ns)
    stamp = clock.to_stamp(5.0)
    clock.now()
    assert clock.to_stamp(5.0) == stamp
    assert clock.from_stamp(*stamp, now_s=9.0) == 5.0
    assert clock.from_stamp(0, 0, now_s=9.0) == 9.0
    real = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real() + 3600 * 10**9)
    clock.now()
    assert clock.from_stamp(*stamp, now_s=9.0) == pytest.approx(5.0 - 3600, abs=0.01)


def test_sim_time_and_a_misspelt_parameter_are_not_ignored_in_silence(context):
    given = [Parameter("use_sim_time", value=True), Parameter("speed_scal", value=0.5)]
    node = Node("subject", namespace="slips", context=context, parameter_overrides=given)
    node.params.number("speed_scale", 1.0, "", (0.0, 1.0))
    sim_time, misspelt = node.params.slips()
    assert "system clock" in sim_time and "did you mean speed_scale" in misspelt
    assert "system clock" in node.set_parameters(given[:1])[0].reason
    node.destroy_node()
