"""Trials of touching the world, on plants that differ from the model, judged by the truth."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from so106_core.arrays import Array, floats
from so106_core.clearance import Clearance
from so106_core.errors import Refusal
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_ik import Kinematics
from so106_lab.stack import Stack
from so106_sim.backend import PlantSettings

_FIGURES = load_figures()
_KINEMATICS = Kinematics()
_LOW, _HIGH = floats([-1.5, -1.3, -1.3, -1.4, -1.4, -2.0]), floats([1.5, 1.2, 1.3, 1.6, 1.4, 2.0])
_TRAVEL_M, _EFFORT_PERIOD_S = 0.11, 0.02


def random_plant(random: np.random.Generator) -> PlantSettings:
    """Stiffness 0.7 to 1.3, up to 150 g in the jaws and 20 ms of delay, on either friction law."""
    return PlantSettings(
        stiffness=tuple(random.uniform(0.7, 1.3, 6).tolist()),
        payload_kg=random.uniform(0.0, 0.15),
        extra_delay_s=random.uniform(0.0, 0.02),
        m6_friction=float(random.integers(2)),
    )


def _direction(random: np.random.Generator) -> Array:
    vector = random.normal(size=3)
    return vector / np.linalg.norm(vector)


def force_n(stack: Stack) -> float:
    return float(np.linalg.norm(stack.backend.plant.contact_wrench()[:3]))


class Blocked(NamedTuple):
    peak_n: float
    detected_s: float  # From the first touch until the status said so.
    later_n: float  # The most, from 0.5 s after the first touch on.
    state: str


def _way_into_a_slab(random: np.random.Generator) -> tuple[Array, Array, Obstacle]:
    """Start joints, the poses of a straight move, and a slab that the hand meets halfway."""
    while True:
        start = random.uniform([-0.6, -0.8, -0.2, 0.2, -0.5, -1], [0.6, 0.1, 0.8, 1.3, 0.5, 1])
        poses, heading = np.tile(_KINEMATICS.fk(start), (12, 1, 1)), _direction(random)
        poses[:, :3, 3] += np.outer(np.linspace(0.0, _TRAVEL_M, 12), heading)
        path = [start]
        with suppress(Refusal):
            for pose in poses[1:]:
                path.append(_KINEMATICS.solve(pose, path[-1]).q)
        if len(path) < 12 or np.abs(np.diff(path, axis=0)).max() > 0.08:
            continue
        if min(Clearance(_FIGURES).distances(q)[0] for q in path) < 0.04:
            continue
        facing = Rotation.align_vectors([heading + 0.5 * _direction(random)], [[0, 0, 1]])[0]
        for reach_m in np.arange(0.06, 0.16, 0.004):
            centre = tuple(poses[0, :3, 3] + reach_m * heading)
            slab = Obstacle("slab", "box", (0.12, 0.12, 0.03), centre, tuple(facing.as_rotvec()))
            gaps = [Clearance(_FIGURES, [slab]).distances(path[k])[0] for k in (0, 5, 6, 8)]
            if gaps[0] > 0.03 and gaps[1] > 0.0 > gaps[2] and gaps[3] < -0.008:
                return start, poses, slab


def blocked_move(seed: int, speed_m_s: float, **settings: float) -> Blocked:
    """Move straight into a slab that the scene does not list, at any angle."""
    random = np.random.default_rng(seed)
    start, poses, slab = _way_into_a_slab(random)
    stack = Stack(_FIGURES, Scene(start=tuple(start)), plant=random_plant(random))
    stack.controller.configure(stack.now_s, **settings)
    stack.run(2.0)
    stack.backend.set_obstacles([slab])
    times_s = 0.1 + np.linspace(0.0, _TRAVEL_M / speed_m_s, len(poses))
    stack.ik.set_pose_chunk(times_s, poses, stack.now_s, stack.view())
    forces, states = [], []

    def look() -> None:
        forces.append(force_n(stack))
        states.append(stack.controller.report.state)

    stack.run(times_s[-1] + 1.5, look)
    first = int(np.argmax(floats(forces) > 0.0))
    detected_s = (states.index("blocked") - first) / 1e3 if "blocked" in states else math.inf
    return Blocked(max(forces), detected_s, max(forces[first + 500 :]), states[-1])


def false_contacts(seed: int, seconds: float, stall_s: float = 0.0) -> int:
    """Swing between random poses at full speed, often turning back on the way.

    Every 60 ms, the computer stalls for up to `stall_s`.
    """
    random, clearance = np.random.default_rng(seed), Clearance(_FIGURES)
    stack, found = Stack(_FIGURES, plant=random_plant(random)), set()
    stalls = np.random.default_rng(seed)
    while stack.now_s < seconds:
        goal, here = random.uniform(_LOW, _HIGH), stack.view().position[:6]
        goal = here + (goal - here) * random.choice([0.1, 1.0, 1.0])
        if min(min(clearance.distances(q)) for q in np.linspace(here, goal, 20)[4:]) > 0.012:
            stack.send_joints(goal)
            until_s = stack.now_s + random.uniform(0.2, 2.0)
            while stack.now_s < until_s:
                stack.frozen = True
                stack.run(stalls.uniform(0.0, stall_s))
                stack.frozen = False
                stack.run(0.06)
            found.add(stack.view().contact_s)
    return len(found - {-math.inf})


class Touches(NamedTuple):
    stiff_n: float  # The hardest touch in position mode.
    speed_m_s: float  # The fastest first touch in any mode.


def _any_command(stack: Stack, random: np.random.Generator) -> tuple[Callable[[], object], float]:
    """A command, mostly aimed into the table or an obstacle, and how often to send it [s]."""
    goal = random.uniform(_LOW * [0.5, 0, 0.5, 0.3, 1, 1], _HIGH * [0.5, 1, 1, 1, 1, 1])
    pose, here, rate = _KINEMATICS.fk(goal), stack.view().position[:6], random.uniform(-2, 2, 6)
    twist = np.append(0.3 * _direction(random) - [0, 0, 0.2], np.zeros(3))
    wrench = np.append(8.0 * _direction(random) - [0, 0, 8.0], np.zeros(3))
    slack = [random.choice([0.0, 50.0, 200.0])] * 3 + [2.0] * 3
    ramp, controller = np.linspace(0.05, 1.0, 20), stack.controller
    commands: list[tuple[Callable[[], object], float]] = [
        (lambda: stack.send_joints(goal), math.inf),
        (lambda: stack.send_joints(goal + 0.3 * np.sin(3 * stack.now_s)), 1 / 30),
        (lambda: stack.send_joints(rate, "velocity"), 1 / 30),
        (lambda: stack.send_joints({"gripper": random.uniform(0.0, 0.085)}), math.inf),
        (lambda: stack.send_joints({"shoulder_lift": 0.5}, "effort"), _EFFORT_PERIOD_S),
        (lambda: stack.send_chunk(ramp, here + np.outer(ramp, goal - here)), math.inf),
        (lambda: stack.send_pose(pose), math.inf),
        (lambda: stack.ik.set_twist(twist, stack.now_s, stack.view()), 1 / 30),
        (lambda: stack.planner.set_pose_goal(pose, stack.now_s, stack.view()), math.inf),
        (lambda: controller.target_wrench(wrench, "base_link", stack.now_s, stack.now_s), 1 / 30),
        (lambda: controller.target_stiffness(floats(slack)), math.inf),
        (lambda: controller.configure(stack.now_s, mode="position"), math.inf),
        (lambda: controller.configure(stack.now_s, mode="position"), math.inf),
        (lambda: controller.configure(stack.now_s, mode="impedance"), math.inf),
    ]
    return commands[random.integers(len(commands))]


def random_mix(seed: int, commands: int) -> Touches:
    """Send every kind of command, among the table and two known obstacles."""
    random = np.random.default_rng(seed)
    obstacles = (
        Obstacle("box", "box", (0.1, 0.1, 0.12), (0.3, random.uniform(0.08, 0.2), 0.06)),
        Obstacle("post", "cylinder", (0.02, 0.2), (0.28, random.uniform(-0.25, -0.15), 0.1)),
    )
    stack = Stack(_FIGURES, Scene(obstacles), plant=random_plant(random))
    plant, report = stack.backend.plant, stack.controller.report
    stiff_n = speed_m_s = stiff_since_s = 0.0
    touching: set[tuple[str, str]] = set()
    velocity, by_effort = plant.data.qvel.copy(), False

    def look() -> None:
        nonlocal stiff_n, speed_m_s, stiff_since_s, touching, velocity
        contacts = [contact for contact in plant.contacts() if not contact.with_itself]
        for contact in contacts:
            if (contact.link, contact.other) not in touching:
                jacobian, body = np.empty((3, len(velocity))), plant.model.body(contact.link).id
                mujoco.mj_jac(plant.model, plant.data, jacobian, None, contact.position, body)
                speed_m_s = max(speed_m_s, -contact.normal @ jacobian @ velocity)
        touching, velocity = {(c.link, c.other) for c in contacts}, plant.data.qvel.copy()
        if stack.controller.settings.mode != "position" or by_effort:
            stiff_since_s = stack.now_s
        elif contacts and stack.now_s > stiff_since_s + 0.3:  # What impedance left has gone.
            stiff_n = max(stiff_n, force_n(stack))

    stack.run(1.0)
    for _ in range(commands):
        if report.state in ("stopped", "fault"):
            stack.controller.resume(stack.now_s)
            stack.run(0.1, look)
        send, period_s = _any_command(stack, random)
        until_s, by_effort = stack.now_s + random.uniform(0.3, 2.0), period_s == _EFFORT_PERIOD_S
        while stack.now_s < until_s - 1e-3:
            with suppress(Refusal):
                send()
            stack.run(min(period_s, until_s - stack.now_s), look)
    return Touches(stiff_n, speed_m_s)
