"""`Arm`: one running arm, as a Python object."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array
from so106_core.errors import Refusal, So106Error
from so106_core.interface.commands import Chunk
from so106_core.interface.status import HALTED, Status
from so106_core.interface.view import PRESSING, ActionSchema
from so106_core.robot import BASE_FRAME, GRIPPER, TOOL_FRAME, TWIST_SIZE
from so106_core.scene import Obstacle, Shape, placed
from so106_ros import clock, topics
from so106_ros.client import arguments
from so106_ros.client.arguments import Joints
from so106_ros.client.commander import Commander
from so106_ros.client.link import ArmState, Link
from so106_ros.client.motion import Grip, Motion, MotionFailed, Started
from so106_ros.client.parameters import RemoteParameters
from so106_ros.client.scene import RemoteScene
from so106_ros.wire.cdr import Writer
from so106_ros.wire.chunks import encode_pose_chunk
from so106_ros.wire.geometry import BASE_OR_TOOL, encode_pose, encode_vector, frame_name
from so106_ros.wire.joints import encode_joints

_PATH_LEAD_S = 0.1  # For a path to reach IK before its start is due.


class Arm:
    """Connects to the arm in `namespace`, or raises `So106Error` after `timeout_s`.

    The arm says which robot it is. If `robot` is given, one with other joints is refused.

    Units are SI. A pose is a 4 × 4 matrix of `tcp` in `base_link`. Joints are a mapping by name,
    or values in the order of `schema.joints`, with or without the gripper's. Times are on the
    arm's clock, so this computer's need not agree with it.

    A command that cannot be obeyed raises `Refusal` at once. A move blocks until it is done, or
    raises `MotionFailed` with the reason; with `wait=False` it returns while it runs. Any thread
    may call any method. An exception that leaves a `with` block brakes what it had under way.
    """

    def __init__(
        self, namespace: str = "", *, timeout_s: float = 10.0, robot: str | None = None
    ) -> None:
        expected = None if robot is None else _arm_joints(robot)
        self._link = Link(namespace, timeout_s)
        if expected and expected != (schema := self.schema).joints[: schema.dof]:
            self._link.close()
            raise So106Error(
                f"the running arm is {schema.robot}, whose joints are not those of {robot}"
            )
        self._commander = Commander(self._link)
        self._parameters = RemoteParameters(self._link)

    def __enter__(self) -> Arm:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self._commander.abandon()
        self.close()

    def close(self) -> None:
        """Disconnect. The arm finishes what it was told, and holds."""
        self._link.close()

    @property
    def state(self) -> ArmState:
        """The newest measurements. Raises `So106Error` if the arm has fallen silent."""
        self._link.poll()
        return self._link.state()

    @property
    def schema(self) -> ActionSchema:
        """Joints, units, limits, mode and gains, as they are now."""
        self._link.poll()
        return self._link.view().schema

    def status(self, node: str = "controller") -> Status:
        """The state word, values and results of `controller`, `ik` or `planner`."""
        if node not in ("controller", "ik", "planner"):
            raise Refusal(f"unknown node {node!r}: choose controller, ik or planner")
        self._link.await_node(node)
        return self._link.status(node)

    def now_s(self) -> float:
        """The time on the arm's clock [s since 1970]."""
        return self._link.now_s()

    @cached_property
    def _scene(self) -> RemoteScene:
        return RemoteScene(self._link)

    def frame_pose(self, frame: str) -> Array:
        """The pose in `base_link` of a frame of the scene, or of tf's where tf2 is installed."""
        return np.eye(4) if frame_name(frame) == BASE_FRAME else self._scene.pose(frame_name(frame))

    def move_to(
        self,
        pose: ArrayLike,
        *,
        straight: bool = False,
        speed_m_s: float | None = None,
        frame: str = BASE_FRAME,
        wait: bool = True,
    ) -> Motion:
        """Go to a pose around obstacles, or in a straight line on the present fold.

        A move with a speed is always straight.
        """
        target = self.frame_pose(frame) @ arguments.poses(pose)
        if speed_m_s is not None:
            return self.move_through([target], speed_m_s, wait=wait)
        topic = topics.TARGET_POSE if straight else topics.GOAL_POSE
        return _waited(self._commander.goal(topic, partial(encode_pose, pose=target)), wait)

    def move_through(
        self,
        poses: ArrayLike,
        speed_m_s: float,
        *,
        blend_m: float = 0.01,
        frame: str = BASE_FRAME,
        wait: bool = True,
    ) -> Motion:
        """Go in straight lines through poses (n × 4 × 4) at a speed, and rest on the last.

        Each corner is rounded from `blend_m` before it. A tight one is taken more slowly.
        """
        from so106_ros.client.paths import timed_path, twists

        targets = self.frame_pose(frame) @ arguments.poses(poses, ndim=3)
        times_s, path = timed_path(np.concatenate([[self.state.pose], targets]), speed_m_s, blend_m)
        return _waited(
            self._send_poses(path, times_s + _PATH_LEAD_S, None, twists(times_s, path)), wait
        )

    def move_until_contact(
        self, shift_m: ArrayLike, speed_m_s: float = 0.03, *, frame: str = BASE_FRAME
    ) -> Array:
        """Move straight by up to x, y, z along a frame's axes, and return the pose at a contact.

        It is the contact limit that ends the move, and the arm is left resting there. Raises
        `MotionFailed` if it meets nothing, or is stopped by the table or a known obstacle.
        """
        if self.schema.mode != "position":
            raise Refusal("move_until_contact needs position mode")
        target = self.state.pose
        axes = target if frame_name(frame) == TOOL_FRAME else self.frame_pose(frame)
        target[:3, 3] += axes[:3, :3] @ arguments.vector(shift_m, 3, "the shift")
        try:
            self.move_through([target], speed_m_s)
        except MotionFailed as failure:
            if PRESSING not in str(failure):
                raise
            return self.state.pose
        raise MotionFailed("the tool went the whole way, and met nothing")

    def attach(
        self,
        name: str,
        shape: Shape,
        size: ArrayLike,
        pose: ArrayLike | None = None,
        mass_kg: float = 0.0,
    ) -> None:
        """Tell the stack of an object that the tool holds, centred at `pose` in `tcp`.

        A box's size is its edges; a sphere's, its radius; a cylinder's, its radius and length.
        """
        from so106_description.scene_file import check_held_count, check_obstacle

        sizes = tuple(arguments.vector(np.ravel(size), np.size(size), "the size").tolist())
        thing = Obstacle(
            str(name), shape, sizes, (0, 0, 0), mass=float(mass_kg) or None, frame=TOOL_FRAME
        )
        thing = placed(thing, np.eye(4) if pose is None else arguments.poses(pose))
        check_obstacle(thing)
        check_held_count({**self._scene.held(), thing.name: thing}.values())
        if not thing.name or "/" in thing.name:
            raise Refusal(f"a held object needs a name with no / in it, not {name!r}")
        self._scene.set_held(thing.name, thing)

    def detach(self, name: str | None = None) -> None:
        """Tell the stack that the tool has let go of an object, or by default of all."""
        held = self._scene.held()
        if name is not None and name not in held:
            raise Refusal(f"the tool holds no {name!r}: it holds {', '.join(held) or 'nothing'}")
        for one in held if name is None else [name]:
            self._scene.set_held(one, None)

    def move_joints(self, positions: Joints, *, wait: bool = True) -> Motion:
        """Go to these positions of the arm's joints, around obstacles."""
        names, target = arguments.arm_joints(positions, self.schema)
        encode = partial(encode_joints, names=names, position=target)
        return _waited(self._commander.goal(topics.GOAL_JOINT, encode), wait)

    def home(self, *, wait: bool = True) -> Motion:
        """Go to the working pose, around obstacles."""
        return _waited(self._commander.named_goal(topics.HOME), wait)

    def park(self, *, wait: bool = True) -> Motion:
        """Fold up, around obstacles, ready for the torque to go off."""
        return _waited(self._commander.named_goal(topics.PARK), wait)

    def grip(self, opening_m: float, force_n: float | None = None, *, wait: bool = True) -> Grip:
        """Move the jaws to an opening, pushing with at most `force_n`. See `Grip.grasped`."""
        schema = self.schema
        if GRIPPER not in schema.joints:
            raise Refusal(f"this arm has no gripper: its tool is {schema.tool}")
        if force_n is not None and not 0 < force_n < math.inf:
            raise Refusal(f"the force must be positive, not {force_n}")
        _, target = arguments.joints({GRIPPER: opening_m}, schema)
        opening_m = float(np.clip(target[0], schema.lower[-1], schema.upper[-1]))
        return _waited(self._commander.grip(opening_m, force_n), wait)

    def send_chunk(
        self,
        positions: Joints,
        rate_hz: float | None = None,
        *,
        times_s: ArrayLike | None = None,
        start_s: float | None = None,
        velocities: Joints | None = None,
    ) -> Motion:
        """Replace the running chunk with these joint positions, a row a step, and return at once.

        Step i is due at start_s + (i + 1) / rate_hz, or at start_s + times_s[i]. `start_s` is now
        by default. A policy gives its observation's `time_s`, and steps that are past are skipped.
        """
        schema = self.schema
        names, rows = arguments.joints(positions, schema, ndim=2)
        rates = None
        if velocities is not None:
            rate_names, rates = arguments.joints(velocities, schema, "velocity", ndim=2)
            if rate_names != names or rates.shape != rows.shape:
                raise Refusal("the velocities need the same joints and steps as the positions")
        times = arguments.step_times(len(rows), rate_hz, times_s)
        start_s = self.now_s() if start_s is None else start_s
        return self._commander.chunk(Chunk(start_s, names, times, rows, rates))

    def send_pose_chunk(
        self,
        poses: ArrayLike,
        rate_hz: float | None = None,
        *,
        times_s: ArrayLike | None = None,
        start_s: float | None = None,
    ) -> Motion:
        """As `send_chunk`, for tool poses (n × 4 × 4)."""
        stack = arguments.poses(poses, ndim=3)
        return self._send_poses(stack, arguments.step_times(len(stack), rate_hz, times_s), start_s)

    def _send_poses(
        self, poses: Array, times: Array, start_s: float | None, twists: Array | None = None
    ) -> Motion:
        self._commander.ready(topics.POSE_TRAJECTORY)
        start_s = self.now_s() if start_s is None else start_s
        self._commander.check_timely(start_s, times)
        data = encode_pose_chunk(clock.from_system(start_s), times, poses, twists)
        return self._commander.goal(topics.POSE_TRAJECTORY, lambda _: data, start_s + times)

    def stream_joints(self, positions: Joints) -> None:
        """Head straight for these joint positions. Call it once, or for every step."""
        names, target = arguments.joints(positions, self.schema)
        encode = partial(encode_joints, names=names, position=target)
        self._commander.stream(
            topics.TARGET_JOINT, encode, arm=names != (GRIPPER,), jaws=GRIPPER in names
        )

    def stream_velocities(self, velocities: Joints) -> None:
        """Move the joints at these velocities. They stop 0.2 s after the last call."""
        names, rates = arguments.joints(velocities, self.schema, "velocity")
        encode = partial(encode_joints, names=names, velocity=rates)
        self._commander.stream(
            topics.TARGET_JOINT, encode, arm=names != (GRIPPER,), jaws=GRIPPER in names
        )

    def stream_residual(self, offsets: Joints) -> None:
        """Add a small offset [rad] to whatever moves the arm. It fades when the calls stop."""
        names, values = arguments.joints(offsets, self.schema, "offset")
        encode = partial(encode_joints, names=names, position=values)
        self._commander.stream(topics.RESIDUAL_JOINT, encode, arm=False)

    def stream_pose(self, pose: ArrayLike) -> None:
        """Head straight for this pose. Call it once, or for every step."""
        self._commander.stream(topics.TARGET_POSE, partial(encode_pose, pose=arguments.poses(pose)))

    def stream_delta(self, step: ArrayLike, frame: str = BASE_FRAME) -> None:
        """Step from the commanded pose by a 4 × 4 shift and turn, along a frame's axes."""
        frame = self._known(frame)
        encode = partial(encode_pose, pose=arguments.poses(step), frame=frame)
        self._commander.stream(topics.TARGET_DELTA, encode)

    def stream_twist(self, twist: ArrayLike, frame: str = BASE_FRAME) -> None:
        """Move the tool at 3 × m/s and 3 × rad/s. It stops 0.2 s after the last call."""
        values, frame = arguments.vector(twist, TWIST_SIZE, "a twist"), self._known(frame)
        self._commander.stream(
            topics.TARGET_TWIST, partial(encode_vector, values=values, frame=frame)
        )

    def stream_wrench(self, wrench: ArrayLike) -> None:
        """In impedance mode, push with 3 × N and 3 × N·m more, until the next call."""
        encode = partial(encode_vector, values=arguments.vector(wrench, TWIST_SIZE, "a wrench"))
        self._commander.stream(topics.TARGET_WRENCH, encode, arm=False)

    def stream_stiffness(self, stiffness: ArrayLike) -> None:
        """Set impedance mode's spring: 3 × N/m, then 3 × N·m/rad."""
        values = arguments.vector(stiffness, TWIST_SIZE, "the stiffness")
        data = Writer().count(0).count(0).sequence(values).finish()  # No layout, then the values.
        self._commander.stream(topics.TARGET_STIFFNESS, lambda _: data, arm=False)

    def parameter(self, name: str) -> Any:
        """The value of any node's parameter, such as `speed_scale` or `ik.detour`."""
        return self._parameters.get(self._parameters.find(name))

    def configure(self, **parameters: Any) -> None:
        """Set any nodes' live parameters, all or none: `mode`, `kp`, `detour` and so on."""
        self._parameters.set(parameters)
        if mode := parameters.get("mode", parameters.get("controller.mode")):
            why = f"the controller took the mode {mode}, but does not report it"
            self._link.wait(lambda: self.schema.mode == mode, lambda: why)

    def hold(self) -> None:
        """Brake and hold. The next command moves the arm again."""
        self._commander.hold()

    def stop(self) -> None:
        """Brake, keep the grip, and refuse everyone's motion until `resume`."""
        self._link.trigger(topics.STOP)
        self._await_halted(True)

    def resume(self) -> None:
        """Accept commands again after a stop or a fault. It moves nothing."""
        self._commander.trigger(topics.RESUME)
        self._await_halted(False)

    def _known(self, frame: str) -> str:
        if frame_name(frame) not in BASE_OR_TOOL:
            self.frame_pose(frame)
        return frame_name(frame)

    def _await_halted(self, halted: bool) -> None:
        def shown() -> bool:
            return (self.status().state in HALTED) == halted

        self._link.wait(shown, lambda: f"the controller is {self.status().state}")


def _arm_joints(robot: str) -> tuple[str, ...]:
    from so106_description.figures import load_figures

    return load_figures(robot=robot).arm_names


def _waited(motion: Started, wait: bool) -> Started:
    if wait:
        motion.wait()
    return motion
