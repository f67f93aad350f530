"""The fault scenario: kill or freeze one node in mid-motion, and bring it back."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from running_stack import RunningStack
from so106_bringup.startup import obeys
from so106_core.arrays import Array, floats
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_ros import clock, topics
from so106_ros.topics import Topic
from so106_ros.wire.geometry import encode_pose
from so106_ros.wire.joints import encode_joints

SWING_RAD = 0.8  # The base swings from this far on one side of home to as far on the other.
WATCH_S = 0.5


class Outcome(NamedTuple):
    """Angles are the largest over the arm's joints, as the back end measures them."""

    named_after_s: float  # Until /diagnostics named the node.
    strayed_rad: float  # Off the swing, from the fault until the node was back.
    drifted_rad: float  # In the last WATCH_S before the node came back.
    rejoin_gap_rad: float  # Between the reference and the arm, in the WATCH_S after it.
    rejoin_moved_rad: float  # In that time.

    @property
    def safe(self) -> bool:
        return self.strayed_rad < 0.1 and self.drifted_rad < 0.02 and self.rejoin_gap_rad < 0.1


def _positions(rig: RunningStack, topic: Topic, since_s: float) -> tuple[Array, Array]:
    samples = rig.joint_history(topic, since_s)
    positions = floats([sample.position[:6] for sample in samples]).reshape(-1, 6)
    return floats([sample.stamp_s for sample in samples]), positions


def _spread(positions: Array) -> float:
    return float(np.ptp(positions, axis=0).max()) if len(positions) else 0.0


def _missing(rig: RunningStack, witness: str, since_s: float) -> str | None:
    reports = rig.diagnostics(f"{witness}: nodes", since_s)
    return str(reports[-1].values["missing"]) if reports else None


def _command(rig: RunningStack, node: str, q: Array) -> None:
    """Head for q by way of `node`, or by the planner if it has no command of its own."""
    if node == "ik":
        rig.publish(topics.TARGET_POSE, encode_pose(None, Kinematics().fk(q)))
    else:
        rig.publish(topics.GOAL_JOINT, encode_joints(None, load_figures().arm_names, q))


def _go(rig: RunningStack, node: str, q: Array) -> None:
    """Get there, resuming and asking again as a user would while the nodes find each other."""
    asked_s, reporter = -np.inf, topics.IK_STATUS if node == "ik" else topics.PLANNER_STATUS

    def there() -> bool:
        nonlocal asked_s
        # A command that is still on its way would displace the next one.
        taken = -np.inf < asked_s <= float(rig.status(reporter).values["goal_since_s"])
        near = np.abs(rig.joints(topics.SERVO_STATE).position[:6] - q).max() < 0.02
        state = rig.status().state
        if near and taken and state == "holding":
            return True
        if clock.now() > asked_s + 1.0 and state != "moving":
            asked_s = clock.now()
            if not obeys(rig):
                rig.call(topics.RESUME)
            _command(rig, node, q)
        return False

    rig.wait(there, f"the arm to obey {node}")


def strike(rig: RunningStack, node: str, *, kill: bool) -> Outcome:
    """Run the scenario. Raises `TimedOut` if the node is never named, or never obeyed again."""
    home = load_figures().poses["home"]
    swing = floats([SWING_RAD, 0, 0, 0, 0, 0])
    swing *= 1 if rig.joints(topics.SERVO_STATE).position[0] > 0 else -1
    rig.watch(topics.REFERENCE)
    _go(rig, "planner", home + swing)
    start_s = clock.now()
    _command(rig, node, home - swing)
    rig.wait(lambda: abs(rig.joints(topics.REFERENCE).velocity[0]) > 0.4, "the arm to gain speed")

    struck_s, witness = clock.now(), "controller" if node == "scene" else "scene"
    (rig.kill if kill else rig.freeze)(node)
    rig.wait(lambda: node in (_missing(rig, witness, struck_s) or ""), f"{node} to be missed")
    named_s = clock.now()
    rig.wait(
        lambda: _spread(_positions(rig, topics.SERVO_STATE, clock.now() - 0.2)[1]) < 0.005, "rest"
    )
    rested_s = clock.now()
    time.sleep(WATCH_S)
    drifted = _spread(_positions(rig, topics.SERVO_STATE, rested_s)[1])
    # IK's straight line bends every joint, so hold the arm to the reference's own range.
    ends = np.vstack([home - swing, home + swing, _positions(rig, topics.REFERENCE, start_s)[1]])
    went = _positions(rig, topics.SERVO_STATE, start_s)[1]
    strayed = float(np.abs(went - np.clip(went, ends.min(axis=0), ends.max(axis=0))).max())

    back_s = clock.now()
    (rig.start if kill else rig.thaw)(node)
    rig.wait(lambda: rig.joint_history(topics.SERVO_STATE, back_s), "the back end to be heard")
    time.sleep(WATCH_S)
    times_s, measured = _positions(rig, topics.SERVO_STATE, back_s)
    # A back end that was away gives the controller a new start: leave it the time to hear so.
    away = node == rig.options.backend
    stamps_s, reference = _positions(rig, topics.REFERENCE, times_s[0] + (0.2 if away else 0.0))
    at_stamps = np.transpose([np.interp(stamps_s, times_s, joint) for joint in measured.T])
    gap = float(np.abs(reference - at_stamps).max(initial=0.0))

    rig.wait(lambda: _missing(rig, witness, back_s) == "", f"{node} to be found")
    _go(rig, node, home - swing)
    return Outcome(named_s - struck_s, strayed, drifted, gap, _spread(measured))
