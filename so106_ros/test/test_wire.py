"""The raw encoders and decoders, against rclpy's own serializer."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from builtin_interfaces.msg import Duration, Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import Point, PoseStamped, Transform, Twist, TwistStamped, WrenchStamped
from nav_msgs.msg import Path
from rclpy.serialization import deserialize_message as loads
from rclpy.serialization import serialize_message as dumps
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import JointState
from std_msgs.msg import ColorRGBA, Header, String
from trajectory_msgs.msg import (
    JointTrajectory,
    JointTrajectoryPoint,
    MultiDOFJointTrajectory,
    MultiDOFJointTrajectoryPoint,
)
from visualization_msgs.msg import Marker, MarkerArray

from so106_core.errors import Refusal
from so106_core.interface.backend import BackendInfo, ServoCommand, ServoState, servo_info
from so106_core.interface.commands import Chunk, Owner
from so106_core.interface.status import Status
from so106_core.interface.tickets import Admission, Result, Ticket
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_ros import clock, topics
from so106_ros.wire import chunks, geometry, joints, markers, status, text, tickets

NAMES = load_figures().names
FRAMES = ["", "a", "abcd", "base_link"]  # Each shifts the padding of what follows.
OBSTACLES = {
    ("wall", 0): Obstacle("wall", "box", (0.1, 0.2, 0.3), (0.3, 0.0, 0.1), (0.1, -0.2, 0.3)),
    ("b", 3): Obstacle("b/3", "sphere", (0.05,), (0.1, 0.2, 0.3)),
    ("posts", 1): Obstacle("posts/1", "cylinder", (0.02, 0.4), (0.2, 0.2, 0.2)),
}


def random_poses(count):
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.random(count, 1).as_matrix()
    poses[:, :3, 3] = np.random.default_rng(1).normal(size=(count, 3))
    return poses


def trajectory(count, fields=("positions",), frame="", names=NAMES):
    values = np.random.default_rng(0).normal(size=(count, len(names)))
    points = [
        JointTrajectoryPoint(
            **{field: (row + k).tolist() for k, field in enumerate(fields)},
            time_from_start=Duration(sec=i // 4, nanosec=i % 4 * 250_000_000),
        )
        for i, row in enumerate(values)
    ]
    message = JointTrajectory(header=Header(frame_id=frame), joint_names=names, points=points)
    return message, values


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("used", range(8))
def test_joint_states_both_ways(frame, used):
    fields = [[k + 0.5] * 7 if used >> k & 1 else [] for k in range(3)]
    sec, nanosec = clock.to_stamp(12.5)
    message = JointState(
        header=Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame),
        name=list(NAMES),
        **dict(zip(("position", "velocity", "effort"), fields, strict=True)),
    )
    assert loads(joints.encode_joints(12.5, NAMES, *fields, frame), JointState) == message
    target = joints.decode_joints(dumps(message), 99.0)
    assert (target.stamp_s, target.names) == (12.5, NAMES)
    assert [list(v) for v in (target.position, target.velocity, target.effort)] == fields
    assert target.position.flags.writeable


@pytest.mark.parametrize("holding", [False, True])
def test_servo_states_say_whether_the_back_end_holds(holding):
    data = joints.encode_servo(ServoState(3.0, 41, *np.zeros((3, 7)), holding), NAMES)
    state = joints.decode_servo_state(data, 9.0, NAMES)
    assert (state.epoch, state.holding) == (41, holding)


def test_servo_commands_keep_their_epoch_and_match_by_name():
    values = np.arange(21.0).reshape(3, 7)
    data = joints.encode_servo(ServoCommand(3.0, 41, *values), NAMES)
    command = joints.decode_servo_command(data, 9.0, NAMES[::-1])
    assert command[:2] == (3.0, 41)
    assert np.array_equal(command[2:], values[:, ::-1])

    bare = dumps(JointState(name=NAMES, position=values[0]))
    command = joints.decode_servo_command(bare, 9.0, NAMES)
    assert command[:2] == (9.0, None)
    assert np.array_equal(command[3:], np.zeros((2, 7)))
    with pytest.raises(Refusal, match="epoch"):
        joints.decode_servo_state(bare, 9.0, NAMES)
    with pytest.raises(Refusal, match="every joint"):
        joints.decode_servo_command(bare, 9.0, NAMES[:6])
    with pytest.raises(Refusal, match="1 velocity"):
        joints.decode_servo_command(joints.encode_joints(1, NAMES, values[0], [0.0]), 9.0, NAMES)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("count", [1, 2, 9])
@pytest.mark.parametrize("used", [1, 2, 3, 4])
def test_chunks_both_ways(frame, count, used):
    fields = ("positions", "velocities", "accelerations", "effort")[:used]
    message, values = trajectory(count, fields, frame)
    chunk = chunks.decode_chunk(dumps(message), 5.0)
    assert (chunk.stamp_s, chunk.names, chunk.label) == (5.0, NAMES, frame)
    assert np.array_equal(chunk.positions, values)
    assert chunk.positions.flags.c_contiguous
    assert np.array_equal(chunk.velocities, values + 1 if used > 1 else None)
    assert np.allclose(chunk.times_s, np.arange(count) / 4)
    kept, _ = trajectory(count, fields[:2], frame)
    assert loads(chunks.encode_chunk(chunk), JointTrajectory).points == kept.points


@pytest.mark.parametrize("frame", [*FRAMES, "é"])
def test_a_chunk_is_dated_by_the_time_in_its_label_and_keeps_its_points(frame):
    message, values = trajectory(3, frame=frame)
    data = tickets.dated(tickets.dated(dumps(message), 3.0), 4.5)
    chunk = chunks.decode_chunk(data, 60.0)
    assert tickets.split_sent(chunk.label) == (frame, pytest.approx(4.5, abs=1e-6))
    assert np.array_equal(chunk.positions, values)
    assert loads(data, JointTrajectory).points == message.points
    ticket = tickets.read_ticket(Admission(), topics.JOINT_TRAJECTORY, data, 60.0, 120.0)
    assert ticket.id == tickets.message_id(topics.JOINT_TRAJECTORY, data)
    assert ticket.sent_s == pytest.approx(4.5, abs=1e-6)
    ahead = tickets.read_ticket(Admission(), topics.JOINT_TRAJECTORY, data, 2.0, 1.5)
    assert ahead.sent_s == 1.5


@pytest.mark.parametrize(
    ("stamp_s", "posted_s", "sent_s"),
    [
        (None, 99.7, 99.7),
        (99.5, 99.7, 99.5),
        (95.0, 99.7, 95.0),
        (50.0, 99.7, 99.7),  # A stored pose, sent again with its old header.
        (105.0, 99.7, 99.7),
        (99.5, 40.0, 99.5),  # Stamped by the arm's clock, as `Arm` does.
        (40.0, 40.0, 100.0),
        (None, 40.0, 100.0),
        (None, 160.0, 100.0),
    ],
)
def test_a_target_is_dated_by_its_stamp_or_the_middleware_or_its_arrival(stamp_s, posted_s, sent_s):
    data = joints.encode_joints(stamp_s, NAMES, np.zeros(7))
    ticket = tickets.read_ticket(Admission(), topics.GOAL_JOINT, data, 100.0, posted_s)
    assert ticket.sent_s == pytest.approx(sent_s)
    assert tickets.time_of(ticket.id) == pytest.approx(clock.to_system(stamp_s or 100.0), abs=1e-5)


def test_results_travel_in_a_status():
    sent = Status("idle", {}, (Result("home@1.5", "failed", 'blocked: "wall"'),))
    assert status.decode_status(status.encode_status(sent, "planner")) == sent


def test_a_route_carries_the_ticket_of_the_users_command():
    ticket = Ticket("target_pose@1.5", np.float64(6.25))
    chunk = Chunk(7.0, NAMES, np.zeros(1), np.zeros((1, 7)), None, Owner.IK, ticket)
    back = chunks.decode_chunk(chunks.encode_chunk(chunk), 7.0, Owner.IK)
    assert (back.source, back.ticket) == (Owner.IK, (ticket.id, pytest.approx(6.25, abs=1e-6)))
    with pytest.raises(Refusal, match="private"):
        chunks.decode_chunk(dumps(trajectory(1, frame="nan")[0]), 7.0, Owner.IK)


@pytest.mark.parametrize("point", [1, 4])
@pytest.mark.parametrize("length", [0, 6, 8])
def test_an_uneven_point_is_named(point, length):
    message, _ = trajectory(5)
    message.points[point].positions = [0.0] * length
    with pytest.raises(Refusal, match=f"point {point} has {length} positions"):
        chunks.decode_chunk(dumps(message), 0.0)


def test_chunk_size_is_checked_before_the_points_are_read():
    chunk = Chunk(1.0, NAMES, np.arange(10_000) * 0.01, np.ones((10_000, 7)))
    data = chunks.encode_chunk(chunk)
    assert np.array_equal(chunks.decode_chunk(data, 0.0).positions, chunk.positions)
    at = data.index((10_000).to_bytes(4, "little"), 12)
    with pytest.raises(Refusal, match="10001 points"):
        chunks.decode_chunk(data[:at] + (10_001).to_bytes(4, "little"), 0.0)
    assert len(chunks.decode_chunk(dumps(trajectory(0)[0]), 0.0).times_s) == 0  # It means stop.


def test_poses_agree_with_scipy():
    half_turns = np.array([np.diag(d) for d in ([1, -1, -1, 1], [-1, 1, -1, 1], [-1, -1, 1, 1])])
    for pose in [*random_poses(50), *half_turns.astype(float)]:
        message = loads(geometry.encode_pose(None, pose), PoseStamped)
        q = message.pose.orientation
        assert np.allclose(Rotation.from_quat([q.x, q.y, q.z, q.w]).as_matrix(), pose[:3, :3])
        q.x, q.y, q.z, q.w = 3 * q.x, 3 * q.y, 3 * q.z, 3 * q.w
        assert np.allclose(geometry.decode_pose(dumps(message), 1.0).value, pose)
    path = loads(geometry.encode_path(1.0, random_poses(3)), Path)
    assert path.poses[2] == loads(geometry.encode_pose(1.0, random_poses(3)[2]), PoseStamped)


def test_bad_poses_are_refused():
    for cause, spoil in {
        "NaN": lambda m: setattr(m.pose.position, "y", math.nan),
        "quaternion": lambda m: setattr(m.pose.orientation, "w", 0.0),
        "metres": lambda m: setattr(m.pose.position, "x", 300.0),
        "frame 'map'": lambda m: setattr(m.header, "frame_id", "map"),
    }.items():
        message = PoseStamped()
        spoil(message)
        with pytest.raises(Refusal, match=cause):
            geometry.decode_pose(dumps(message), 0.0)


def test_twists_and_wrenches():
    wrench = loads(geometry.encode_vector(1.0, np.arange(6.0)), WrenchStamped)
    assert (wrench.header.frame_id, wrench.wrench.force.z, wrench.wrench.torque.x) == (
        "base_link",
        2,
        3,
    )
    twist = TwistStamped(header=Header(frame_id="tcp"))
    twist.twist.angular.z = 0.5
    _, frame, values = geometry.decode_vector(dumps(twist), 0.0)
    assert (frame, list(values)) == ("tcp", [0, 0, 0, 0, 0, 0.5])
    twist.twist.linear.x = math.inf
    with pytest.raises(Refusal, match="infinity"):
        geometry.decode_vector(dumps(twist), 0.0)


def test_pose_chunks_both_ways():
    poses, times_s = random_poses(4), np.array([0.0, 0.5, 1.0, 2.5])
    message = loads(chunks.encode_pose_chunk(3.0, times_s, poses), MultiDOFJointTrajectory)
    assert message.points[3].transforms[0].translation.x == poses[3, 0, 3]
    for point in message.points:
        point.velocities = [Twist()]
    chunk = chunks.decode_pose_chunk(dumps(message), 0.0)
    assert chunk.stamp_s == 3.0
    assert np.allclose(chunk.poses, poses)
    assert np.allclose(chunk.times_s, times_s)
    message.points[2].transforms[0].rotation.x = math.nan
    with pytest.raises(Refusal, match="point 2"):
        chunks.decode_pose_chunk(dumps(message), 0.0)
    message.points = [MultiDOFJointTrajectoryPoint(transforms=[Transform()] * 2)]
    with pytest.raises(Refusal, match="one transform"):
        chunks.decode_pose_chunk(dumps(message), 0.0)


def test_the_scene_both_ways():
    array = loads(markers.encode_scene(OBSTACLES), MarkerArray)
    clear, wall, ball, post = array.markers
    assert (clear.action, ball.type, ball.scale.z) == (Marker.DELETEALL, Marker.SPHERE, 0.1)
    assert (post.ns, post.id, post.scale.y, post.scale.z) == ("posts", 1, 0.04, 0.4)
    q = wall.pose.orientation
    assert np.allclose(Rotation.from_quat([q.x, q.y, q.z, q.w]).as_rotvec(), [0.1, -0.2, 0.3])

    wall.points, wall.colors, wall.text = [Point()] * 2, [ColorRGBA()], "fields we do not use"
    decode = markers.SceneDecoder()
    for height in (0.3, 0.4):
        ball.pose.position.z = height
        first, second, third = decode(dumps(array))
        assert np.allclose(first.rotation, [0.1, -0.2, 0.3])
        assert second == replace(OBSTACLES["b", 3], position=(0.1, 0.2, height))
        assert third == OBSTACLES["posts", 1]


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("not CUBE", lambda m: setattr(m, "type", Marker.ARROW)),
        ("not ADD", lambda m: setattr(m, "action", 7)),
        ("positive", lambda m: setattr(m.scale, "y", math.nan)),
        ("round", lambda m: setattr(m.scale, "y", 0.3)),
    ],
)
def test_a_bad_marker_is_named(cause, spoil):
    array = loads(markers.encode_scene(OBSTACLES), MarkerArray)
    spoil(array.markers[2])
    with pytest.raises(Refusal, match=f"'b/3'.*{cause}"):
        markers.decode_edits(dumps(array))


def test_status_and_diagnostics():
    values = {
        "owner": Owner.IK,
        "owner_since_s": 12.25,
        "grabbed": False,
        "chunk": "7",
        "gap_m": 0.5,
    }
    message = loads(status.encode_status(Status("fault", values), "controller"), DiagnosticStatus)
    assert (message.level, message.message) == (DiagnosticStatus.ERROR, "fault")
    assert float(message.values[1].value) == clock.to_system(12.25)
    assert status.decode_status(dumps(message)).values == pytest.approx(values)
    reports = [status.Report("bus", status.WARN, "é", {"lost": 2})] * 2
    array = loads(status.encode_diagnostics(1.0, "hardware", "so106", reports), DiagnosticArray)
    assert [(s.name, s.message, s.values[0].value) for s in array.status] == [
        ("hardware: bus", "é", "2")
    ] * 2


def test_json_records():
    info = servo_info(load_figures(), 0.01)
    assert text.decode_json(dumps(loads(text.encode_json(info), String)), BackendInfo) == info
    for bad in ("", "[1]", "{}", "3"):
        with pytest.raises(Refusal, match="JSON"):
            text.decode_json(dumps(String(data=bad)), BackendInfo)


@pytest.mark.parametrize(
    ("decode", "data"),
    [
        (joints.decode_joints, joints.encode_joints(1.0, NAMES, *np.ones((3, 7)))),
        (
            chunks.decode_chunk,
            chunks.encode_chunk(Chunk(1, NAMES, np.arange(3.0), np.ones((3, 7)))),
        ),
        (chunks.decode_pose_chunk, chunks.encode_pose_chunk(1, np.arange(3.0), random_poses(3))),
        (geometry.decode_pose, geometry.encode_pose(1.0, np.eye(4))),
        (geometry.decode_vector, geometry.encode_vector(1.0, np.ones(6))),
        (lambda data, _: markers.decode_edits(data), markers.encode_scene(OBSTACLES)),
        (
            lambda data, _: status.decode_status(data),
            status.encode_status(Status("a", {"b": 1}), ""),
        ),
    ],
    ids=["joints", "chunk", "pose chunk", "pose", "vector", "markers", "status"],
)
def test_damaged_bytes_raise_nothing_but_refusal(decode, data):
    for length in range(len(data) - 3):
        with pytest.raises(Refusal):
            decode(data[:length], 0.0)
    rng = np.random.default_rng(0)
    for _ in range(500):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
        with suppress(Refusal):
            decode(damaged.tobytes(), 0.0)
