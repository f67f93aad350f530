"""The reach scenario: the same poses and the same verdict for the demo and for every test of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from so106_core.arrays import Array
from so106_core.clearance import Clearance
from so106_ik import Kinematics
from so106_ik.poses import gaps
from so106_ros import clock, topics
from so106_ros.runtime.observer import Observer
from so106_ros.wire.geometry import encode_pose

POSITION_TOLERANCE_MM = 2.0
ORIENTATION_TOLERANCE_DEG = 0.5
SETTLE_WITHIN_S = 15.0
DWELL_S = 0.25  # The tool has settled once it has stayed in tolerance this long.

# The joint ranges that poses are drawn from [rad]: the working space in front of the arm.
_RANGES = {"shoulder_pan": (-0.9, 0.9), "shoulder_lift": (-0.8, 0.5), "elbow_flex": (-0.6, 0.8)}
_RANGES |= {"wrist_flex": (-0.3, 1.2), "wrist_yaw": (-0.6, 0.6), "wrist_roll": (-1.0, 1.0)}

Truth = Callable[[], Array] | None  # Gives the true joints. None asks the sim.


class Reach(NamedTuple):
    """How one pose went, by ground truth. The errors are those at the end of the dwell."""

    settled: bool
    position_error_mm: float
    orientation_error_deg: float
    time_s: float  # From the target until the dwell began.


def reachable_poses(
    count: int = 20, seed: int = 0, kinematics: Kinematics | None = None
) -> list[Array]:
    """Draw tool poses on the home fold, with the arm 30 mm from the table and 10 mm from itself."""
    kinematics, rng = kinematics or Kinematics(), np.random.default_rng(seed)
    clearance = Clearance(kinematics.figures)
    fold = kinematics.fold(kinematics.figures.poses["home"])
    poses: list[Array] = []
    while len(poses) < count:
        q = rng.uniform(
            *zip(*(_RANGES[name] for name in kinematics.figures.arm_names), strict=True)
        )
        table_m, itself_m = clearance.distances(q, 0.0, 0.05)
        if table_m > 0.03 and itself_m > 0.01 and kinematics.fold(q) == fold:
            poses.append(kinematics.fk(q))
    return poses


def settle(
    observer: Observer,
    pose: Array,
    truth: Truth = None,
    dwell_s: float = DWELL_S,
    kinematics: Kinematics | None = None,
) -> Reach:
    """Wait until the reference is at rest, and the tool has been in tolerance for `dwell_s`."""
    kinematics = kinematics or Kinematics()
    start_s = since_s = clock.now()
    errors, readings = (np.inf, np.inf), 0

    def settled() -> bool:
        nonlocal since_s, errors, readings
        q = truth() if truth else observer.joints(topics.TRUE_JOINT_STATES).position
        metres, radians = gaps(kinematics.fk(q[: kinematics.figures.dof]), pose)
        errors, readings = (1e3 * metres, float(np.degrees(radians))), readings + 1
        near = errors[0] <= POSITION_TOLERANCE_MM and errors[1] <= ORIENTATION_TOLERANCE_DEG
        if not near or observer.status().state != "holding":
            since_s, readings = clock.now(), 0
        return readings > 5 and clock.now() - since_s >= dwell_s

    if observer.until(settled, SETTLE_WITHIN_S):
        return Reach(True, *errors, since_s - start_s)
    return Reach(False, *errors, clock.now() - start_s)


def reach(
    observer: Observer,
    pose: Array,
    truth: Truth = None,
    dwell_s: float = DWELL_S,
    kinematics: Kinematics | None = None,
) -> Reach:
    """Publish one `target_pose`, and wait for the tool to settle there."""
    observer.publish(topics.TARGET_POSE, encode_pose(clock.now(), pose))
    return settle(observer, pose, truth, dwell_s, kinematics)
