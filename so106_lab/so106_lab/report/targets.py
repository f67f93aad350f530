"""What each target message asks of the arm's joints or of its tool."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.interface.checks import check_times, check_values, joint_indices
from so106_core.robot import BASE_FRAME, Figures
from so106_lab.recording.reader import Entry, stamp_s

# Each topic that takes the arm, and the owner that the controller then reports.
OWNERS = {
    "target_joint": "direct",
    "joint_trajectory": "direct",
    "target_pose": "ik",
    "pose_trajectory": "ik",
    "target_twist": "ik",
    "target_delta": "ik",
    "planner/goal_joint": "planner",
    "planner/goal_pose": "planner",
}
OPERATOR = ("teleop/asked_pose", "teleop/asked_joint")  # What a person asked through teleoperation.
POSE_WIDTH = 7


class Target(NamedTuple):
    """One message. Velocities, efforts and steps name no place, and have no `points`."""

    topic: str
    arrival_s: float
    stamp_s: float | None
    points: Array | None = None  # n × joints, NaN for one left out; or n × (x y z, qx qy qz qw).
    times_s: Array | None = None  # A chunk's, after its stamp.


def _arm_points(names: Sequence[str], rows: Any, figures: Figures) -> Array:
    indices, values = joint_indices(names, figures.names), floats(rows)
    check_values(values, names, "position")
    points = np.full((len(values), len(figures.names)), np.nan)
    points[:, indices] = values
    return floats(points[:, : figures.dof])


def _pose_points(pairs: Sequence[tuple[Any, Any]]) -> Array:
    points = floats([[p.x, p.y, p.z, r.x, r.y, r.z, r.w] for p, r in pairs])
    if not (np.abs(points) < 1e6).all() or (np.abs(points[:, 3:]).max(axis=1) < 1e-6).any():
        raise ValueError("this is no pose")
    return points


def read_target(entry: Entry, figures: Figures) -> Target | None:
    """None if the message leaves the arm alone. Raises ValueError for one that makes no sense."""
    message, points, times_s = entry.message(), None, None
    if not getattr(message, "points", True) or (
        entry.topic in OPERATOR and not getattr(message, "name", True)
    ):
        return Target(entry.topic, entry.time_s, stamp_s(message) or None)  # A brake.
    if entry.topic.endswith("_trajectory"):
        durations = [point.time_from_start for point in message.points]
        times_s = floats([duration.sec + 1e-9 * duration.nanosec for duration in durations])
        check_times(times_s)
    if entry.topic == "joint_trajectory":
        rows = [point.positions for point in message.points]
        points = _arm_points(message.joint_names, rows, figures)
    elif entry.topic == "pose_trajectory":
        transforms = [point.transforms[0] for point in message.points]
        points = _pose_points([(t.translation, t.rotation) for t in transforms])
    elif entry.topic.endswith("_pose"):
        points = _pose_points([(message.pose.position, message.pose.orientation)])
    elif entry.topic.endswith("_joint"):
        if min(joint_indices(message.name, figures.names)) >= figures.dof:
            return None
        if not np.isnan(message.position).all():
            points = _arm_points(message.name, [message.position], figures)
    if points is not None and np.isnan(points).all():
        return None
    if "pose" in entry.topic and message.header.frame_id.split(" sent ")[0].strip("/") not in (
        "",
        BASE_FRAME,
    ):
        points = None  # tf is not recorded, so a pose in another frame is not compared.
    return Target(entry.topic, entry.time_s, stamp_s(message) or None, points, times_s)
