"""What `so106 demo` does with the arm, and what it measures."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import numpy as np

from so106_bringup.nodes import Options, keep_discovery_local
from so106_bringup.processes import NodeProcesses
from so106_bringup.scenarios import Reach, reach, reachable_poses, settle
from so106_bringup.startup import private_namespace, wait_for_nodes
from so106_core.arrays import Array, floats
from so106_core.clearance import Clearance
from so106_core.errors import So106Error
from so106_core.robot import Figures
from so106_core.scene import Obstacle
from so106_description.scene_file import load_scene, start_for
from so106_ik import Kinematics
from so106_ros import clock, topics
from so106_ros.runtime.observer import Observer
from so106_ros.wire.chunks import encode_pose_chunk
from so106_ros.wire.geometry import encode_pose
from so106_ros.wire.joints import encode_joints
from so106_ros.wire.markers import Edit, encode_edits, key_of

POSE_COUNT = 5
REST_S = 0.8  # At each pose, before its error is read.
SHAPE_S = 7.0
SHAPE_SIZE_M = (0.16, 0.07)  # Width and height.
CHUNK_STEPS, STEP_S, CHUNK_PERIOD_S = 20, 1 / 30, 0.2


class Trace(NamedTuple):
    """The figure of eight: where the tool should have been at each time, and where it was [m]."""

    times_s: Array
    wanted: Array
    actual: Array

    @property
    def errors_mm(self) -> Array:
        return floats(1e3 * np.linalg.norm(self.actual - self.wanted, axis=1))


class Detour(NamedTuple):
    """The reach around the wall."""

    figures: Figures
    wall: Obstacle
    joints: Array  # n × joints, true
    path: Array  # n × 3, of the tool
    clearance_mm: float  # The least, of any part of the arm.
    result: Reach


class DemoResults(NamedTuple):
    reaches: list[Reach]
    trace: Trace
    detour: Detour
    loop_rate_hz: float


def _truth(
    observer: Observer, kinematics: Kinematics, since_s: float
) -> tuple[Array, Array, Array]:
    """The true times, joints and tool positions since then."""
    samples = observer.joint_history(topics.TRUE_JOINT_STATES, since_s)
    joints = floats([sample.position[: kinematics.figures.dof] for sample in samples])
    times_s = floats([sample.stamp_s for sample in samples])
    return times_s, joints, floats([kinematics.fk(q)[:3, 3] for q in joints])


def _eight(centre: Array, times_s: Array) -> Array:
    """Poses on an upright figure of eight that starts and ends at rest at `centre`."""
    share = np.clip(times_s / SHAPE_S, 0.0, 1.0)
    angle = 2 * np.pi * share - np.sin(2 * np.pi * share)
    poses = np.tile(centre, (len(times_s), 1, 1))
    poses[:, 1, 3] += SHAPE_SIZE_M[0] / 2 * np.sin(angle)
    poses[:, 2, 3] += SHAPE_SIZE_M[1] / 2 * np.sin(2 * angle)
    return poses


def _trace(observer: Observer, kinematics: Kinematics) -> Trace:
    centre = kinematics.fk(kinematics.figures.poses["home"])
    reach(observer, centre, kinematics=kinematics)
    start_s, steps_s = clock.now(), STEP_S * np.arange(CHUNK_STEPS)
    while (now_s := clock.now()) < start_s + SHAPE_S:
        poses = _eight(centre, now_s - start_s + steps_s)
        observer.publish(topics.POSE_TRAJECTORY, encode_pose_chunk(now_s, steps_s, poses))
        time.sleep(CHUNK_PERIOD_S)
    times_s, _, actual = _truth(observer, kinematics, start_s)
    return Trace(times_s - start_s, _eight(centre, times_s - start_s)[:, :3, 3], actual)


def _wait_for_planner(observer: Observer, since_s: float) -> None:
    def ended() -> bool:
        status = observer.status(topics.PLANNER_STATUS)
        current = float(status.values.get("goal_since_s", 0.0)) > since_s
        if current and status.state == "blocked":
            raise So106Error(f"the planner is blocked: {status.values.get('reason')}")
        return current and status.state == "reached"

    observer.wait(ended, "the planner to reach its goal")


def _detour(observer: Observer, kinematics: Kinematics) -> Detour:
    scene, figures = load_scene("wall"), kinematics.figures
    wall, start, since_s = scene.obstacles[0], start_for(scene, figures), clock.now()
    observer.publish(topics.GOAL_JOINT, encode_joints(since_s, figures.arm_names, start))
    _wait_for_planner(observer, since_s)
    observer.publish(topics.OBSTACLES, encode_edits([Edit("add", key_of(wall.name), wall)]))
    observer.wait(lambda: wall.name.encode() in observer.latest(topics.SCENE), "the wall to appear")

    goal, since_s = kinematics.fk([-start[0], *start[1:]]), clock.now()
    observer.publish(topics.GOAL_POSE, encode_pose(since_s, goal))
    _wait_for_planner(observer, since_s)
    planned_s, result = clock.now() - since_s, settle(observer, goal, None, REST_S, kinematics)
    _, joints, path = _truth(observer, kinematics, since_s)
    clearance = Clearance(figures, [wall])
    least_m = min(clearance.distances(q, 0.0, 0.1)[0] for q in joints)
    result = result._replace(time_s=planned_s + result.time_s)
    return Detour(figures, wall, joints, path, 1e3 * least_m, result)


def _row(what: str, result: Reach) -> str:
    how = f"in {result.time_s:.1f} s" if result.settled else "and NOT settled"
    return (
        f"  {what}  {result.position_error_mm:5.2f} mm  {result.orientation_error_deg:4.2f}°  {how}"
    )


def _place(position: Array) -> str:
    return "({:+.2f}, {:+.2f}, {:+.2f}) m".format(*position)


def run_demo(viewer: bool, say: Callable[[str], None], robot: str = Options.robot) -> DemoResults:
    """Start a simulated arm, drive it through the demo, and report each part as it ends."""
    options = Options(namespace=private_namespace("demo"), viewer=viewer, robot=robot)
    options.check()
    keep_discovery_local()
    with closing(Observer(options.namespace)) as observer, closing(NodeProcesses(options)) as nodes:
        observer.check = nodes.check
        for topic in topics.TOPICS:
            if topic.role == "in":
                observer.advertise(topic)
        observer.watch(topics.DIAGNOSTICS)
        for name in nodes.rows:
            nodes.start(name)
        wait_for_nodes(observer, nodes.rows)
        return _drive(observer, Kinematics(robot=robot), say)


def _drive(observer: Observer, kinematics: Kinematics, say: Callable[[str], None]) -> DemoResults:
    start_s = clock.now()
    say("\nPoses on target_pose, and the error that is left:")
    reaches = []
    for pose in reachable_poses(POSE_COUNT, kinematics=kinematics):
        reaches.append(reach(observer, pose, None, REST_S, kinematics))
        say(_row(_place(pose[:3, 3]), reaches[-1]))

    say(f"\nA figure of eight on pose_trajectory, in {1 / CHUNK_PERIOD_S:g} chunks a second:")
    trace = _trace(observer, kinematics)
    errors_mm = trace.errors_mm
    say(f"  {np.sqrt(np.mean(errors_mm**2)):.2f} mm rms, {errors_mm.max():.2f} mm at worst")

    say("\nA wall on obstacles, and a pose behind it on planner/goal_pose:")
    detour = _detour(observer, kinematics)
    say(_row(_place(detour.path[-1]), detour.result))
    say(f"  The arm kept {detour.clearance_mm:.0f} mm from the wall and the table")

    loops = [r.values for r in observer.diagnostics("controller: loop", start_s + 1) if r.values]
    rate_hz = float(np.mean([float(loop["rate_hz"]) for loop in loops]))
    p99_ms = np.median([float(loop["period_p99_ms"]) for loop in loops])
    priority = "with" if loops[-1]["realtime"] else "without"
    say(f"\nController loop: {rate_hz:.0f} Hz, p99 {p99_ms:.2f} ms, {priority} real-time priority")
    return DemoResults(reaches, trace, detour, rate_hz)
