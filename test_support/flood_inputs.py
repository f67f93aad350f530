"""Valid and invalid messages for every input, and a flood of them: for tests and benchmarks."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from so106_core.interface.commands import Chunk
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_ros import clock, topics
from so106_ros.runtime.observer import Observer
from so106_ros.topics import Topic
from so106_ros.wire.cdr import Writer
from so106_ros.wire.chunks import encode_chunk, encode_pose_chunk
from so106_ros.wire.geometry import encode_pose, encode_vector
from so106_ros.wire.joints import encode_joints
from so106_ros.wire.markers import Edit, encode_edits


class Input(NamedTuple):
    """One input topic, with zero-stamped messages for it."""

    topic: Topic
    node: str  # The one that takes it.
    usual_rate_hz: float
    valid: list[bytes]
    invalid: dict[str, bytes]  # By a word that the refusal must hold.


def _unstamped(data: bytes) -> bytes:
    return data[:4] + bytes(8) + data[12:]


def inputs() -> list[Input]:
    """Every input of the stack. The valid messages move the arm a little, near home."""
    figures, nan = load_figures(), float("nan")
    names, home = figures.arm_names, figures.poses["home"]
    near = [home + 0.05 * k for k in range(3)]
    poses = [Kinematics().fk(q) for q in near]
    times_s = np.arange(1, 51) / 30
    ramp = Chunk(0.0, names, times_s, home + 0.05 * times_s[:, None])
    step, nan_pose = np.eye(4), poses[0].copy()
    step[2, 3], nan_pose[0, 3] = 1e-4, nan

    bad_poses = {
        "NaN": encode_pose(None, nan_pose),
        "quaternion": Writer().header(None).doubles([0.3, 0, 0.2, 0, 0, 0, 0]).finish(),
        "frame": encode_pose(None, poses[0], "camera"),
        "ahead": encode_pose(clock.now() + 1e8, step),
    }
    bad_joints = {
        "unknown joint": encode_joints(None, ["knee"], [0.0]),
        "twice": encode_joints(None, [names[0]] * 2, [0.0, 0.0]),
        "nan": encode_joints(None, names, [nan] * 6),
        "5 position": encode_joints(None, names, home[:5]),
    }
    bad_targets = {**bad_joints, "degrees": encode_joints(None, names[:1], [45.0])}
    bad_chunks = {
        "nan": replace(ramp, positions=np.where(times_s[:, None] > 1, nan, ramp.positions)),
        "must rise": replace(ramp, times_s=times_s[::-1]),
        "limit is 600": replace(ramp, times_s=1000 * times_s),
        "5 position": replace(ramp, positions=ramp.positions[:, :5]),
    }
    bad_vectors = {
        "NaN": encode_vector(None, [nan] * 6),
        "frame": encode_vector(None, [0] * 6, "camera"),
    }

    def springs(values: list[float]) -> bytes:
        return Writer().count(0).count(0).sequence(values).finish()

    def ball(radius_m: float, y_m: float) -> bytes:
        obstacle = Obstacle("ball", "sphere", (radius_m,), (-0.3, y_m, 0.1))
        return encode_edits([Edit("add", ("ball", 0), obstacle)])

    good_poses = [encode_pose(None, pose) for pose in poses]
    good_joints = [encode_joints(None, names, q) for q in near]
    pose_chunk = np.tile(poses[1], (50, 1, 1))
    # fmt: off
    return [
        Input(topics.TARGET_POSE, "ik", 50, good_poses, bad_poses),
        Input(topics.TARGET_DELTA, "ik", 50, [encode_pose(None, step)], bad_poses),
        Input(topics.TARGET_TWIST, "ik", 50, [encode_vector(None, [0.01] * 6)], bad_vectors),
        Input(topics.POSE_TRAJECTORY, "ik", 10, [encode_pose_chunk(None, times_s, pose_chunk)],
              {"must rise": encode_pose_chunk(None, times_s[::-1], pose_chunk)}),
        Input(topics.TARGET_JOINT, "controller", 50, good_joints, bad_targets),
        Input(topics.JOINT_TRAJECTORY, "controller", 30, [_unstamped(encode_chunk(ramp))],
              {cause: _unstamped(encode_chunk(chunk)) for cause, chunk in bad_chunks.items()}),
        Input(topics.RESIDUAL_JOINT, "controller", 50, [encode_joints(None, names, [0.002] * 6)],
              bad_joints),
        Input(topics.TARGET_WRENCH, "controller", 50, [encode_vector(None, [1] * 6)], bad_vectors),
        Input(topics.TARGET_STIFFNESS, "controller", 30, [springs([150, 150, 150, 2, 2, 2])],
              {"stiffness": springs([-5] * 6), "target_stiffness": springs([100] * 2)}),
        Input(topics.GOAL_POSE, "planner", 2, good_poses, bad_poses),
        Input(topics.GOAL_JOINT, "planner", 2, good_joints, bad_targets),
        Input(topics.OBSTACLES, "scene", 10, [ball(0.02, 0.0), ball(0.02, 0.1)],
              {"positive": ball(-0.02, 0.0)}),
    ]
    # fmt: on


@contextmanager
def flooding(observer: Observer, factor: float = 10.0) -> Iterator[list[int]]:
    """Publish on every input at `factor` times its usual rate, every other message invalid.

    Yields the live count of messages sent on each.
    """
    rows, done = inputs(), threading.Event()
    sent = [0] * len(rows)
    publishers = [observer.advertise(row.topic) for row in rows]
    supplies = [(cycle(row.valid), cycle(row.invalid.values())) for row in rows]

    def pour() -> None:
        start_s = time.monotonic()
        while not done.wait(0.001):
            for i, row in enumerate(rows):
                due = int((time.monotonic() - start_s) * factor * row.usual_rate_hz)
                for _ in range(min(due - sent[i], 5)):
                    publishers[i].publish(next(supplies[i][sent[i] % 2]))
                    sent[i] += 1

    thread = threading.Thread(target=pour)
    thread.start()
    try:
        yield sent
    finally:
        done.set()
        thread.join()


def stop_delay_s(observer: Observer) -> float:
    """Call `stop`, and return the time from sending the request until the controller acted."""
    stop = observer.caller(topics.STOP)
    observer.call(topics.RESUME)
    observer.wait(lambda: observer.status().state != "stopped", "the controller to resume")
    observer.call(topics.STOP)
    observer.wait(lambda: observer.status().state == "stopped", "the controller to stop")
    return float(observer.status().values["owner_since_s"]) - stop.sent_s
