"""The path that the arm is measured on: straight legs between random poses, out and back.

On a leg every joint keeps its direction, so friction is steady and the gears stay engaged. Speeds
differ between legs, which parts friction from damping. A ripple in speed parts delay from damping.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.chain import pack_chain
from so106_core.clearance import PLANNER_MARGIN_M, Clearance, relax_margins, violated_pair
from so106_core.dynamics import joint_torques, pack_bodies
from so106_core.errors import So106Error
from so106_core.interface.view import ActionSchema
from so106_core.robot import Figures
from so106_core.scene import Obstacle

WORLD_MARGIN_M = 0.06  # An arm whose model is still wrong may sag by some centimetres.
POSES = 12
STEP_S = 0.02

# The wrist's cable limits are unknown, so the path keeps to the middle of each joint's range.
_RANGES_RAD = {"shoulder_pan": (-1.0, 1.0), "shoulder_lift": (-1.3, 0.7), "elbow_flex": (-1.3, 1.1)}
_RANGES_RAD |= {"wrist_flex": (-1.3, 1.5), "wrist_yaw": (-1.2, 1.2), "wrist_roll": (-1.3, 1.3)}
_LIMIT_MARGIN_RAD = 0.15
_MAX_GRAVITY_NM = 0.85  # Nominal. It leaves a weak, loaded arm the torque to lift itself.
_MIN_TRAVEL_RAD = 0.3
_SPEEDS_RAD_S = (0.35, 0.9)  # Of a leg's fastest joint.
_RAMP_S = 0.5
_RIPPLE_HZ = (2.0, 3.2)
_RIPPLE_SHARE = 0.45  # Of a joint's speed.
_LIMIT_SHARE = 0.55
_MAX_JERK = 100.0  # rad/s³. More would rattle the gears, whatever the controller allows.
_CHECK_STEP_RAD = 0.01
_SLACK_M = 0.001
_TRIES = 3000


class Leg(NamedTuple):
    """One move from rest to rest, for the arm joints."""

    times_s: Array
    positions: Array
    velocities: Array
    held_out: bool  # It tests the fit, and takes no part in it.


class _Room:
    """Says whether the arm has room for a motion."""

    def __init__(self, figures: Figures, obstacles: Sequence[Obstacle], opening_m: float) -> None:
        clearance = Clearance(figures, obstacles)
        self._packed, self._opening_m = clearance.packed, opening_m
        self._margins = np.full(clearance.pair_count, PLANNER_MARGIN_M)
        self._margins[: clearance.world_pair_count] = WORLD_MARGIN_M

    def is_free(self, q: Array) -> bool:
        return violated_pair(self._packed, q, self._opening_m, self._margins) < 0

    def allows(self, start: Array, end: Array) -> bool:
        """Whether a straight move is clear. From inside a margin it may only lead outward."""
        packed, opening_m, margins = self._packed, self._opening_m, self._margins.copy()
        relax_margins(packed, start, opening_m, _SLACK_M, margins)
        steps = int(np.abs(end - start).max() / _CHECK_STEP_RAD) + 2
        path = floats(np.linspace(start, end, steps))
        return all(violated_pair(packed, q, opening_m, margins) < 0 for q in path)


def _poses(
    figures: Figures, schema: ActionSchema, room: _Room, start: Array, rng: np.random.Generator
) -> list[Array]:
    low, high = floats([_RANGES_RAD[name] for name in figures.arm_names]).T
    low = np.maximum(low, floats(schema.lower[: figures.dof]) + _LIMIT_MARGIN_RAD)
    high = np.minimum(high, floats(schema.upper[: figures.dof]) - _LIMIT_MARGIN_RAD)
    for name, span in zip(figures.arm_names, high - low, strict=True):
        if span < 2 * _MIN_TRAVEL_RAD:
            raise So106Error(f"{name} has too little range to be measured: check the calibration")
    chain, bodies = pack_chain(figures), pack_bodies(figures)

    def load_nm(q: Array) -> float:
        return float(np.abs(joint_torques(chain, bodies, q)).max())

    def suits(last: Array, q: Array) -> bool:
        if np.abs(q - last).min() < _MIN_TRAVEL_RAD or load_nm(q) > _MAX_GRAVITY_NM:
            return False
        heaviest_nm = max(load_nm(last), _MAX_GRAVITY_NM)
        light = all(load_nm(between) <= heaviest_nm for between in np.linspace(last, q, 6))
        return light and room.is_free(q) and room.allows(last, q)

    poses = [start]
    while len(poses) <= POSES:
        found = (q for q in rng.uniform(low, high, (_TRIES, figures.dof)) if suits(poses[-1], q))
        if (pose := next(found, None)) is None:
            raise So106Error(
                f"the arm has no room to move {100 * WORLD_MARGIN_M:g} cm clear of the table and "
                "the obstacles: clear the scene, or start from the home pose"
            )
        poses.append(pose)
    return poses


def _leg(
    start: Array, end: Array, speed: float, schema: ActionSchema, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Move along the straight line, at a rippling pace. `speed` is the fastest joint's [rad/s]."""
    longest = float(np.abs(end - start).max())
    speed = min(speed, _LIMIT_SHARE * min(schema.max_velocity[: len(start)]))
    count = round((longest / speed + _RAMP_S) / STEP_S)
    times_s = STEP_S * np.arange(count + 1, dtype=float)
    ramp = np.minimum(np.minimum(times_s, times_s[-1] - times_s) / _RAMP_S, 1.0)
    omega = 2 * np.pi * rng.uniform(*_RIPPLE_HZ)
    jerk = _LIMIT_SHARE * min(_MAX_JERK, *schema.max_jerk[: len(start)])
    ripple = min(_RIPPLE_SHARE, jerk / omega**2 / speed)
    envelope = np.sin(np.pi / 2 * ramp) ** 2
    pace = envelope * (1 + ripple * envelope * np.sin(omega * times_s))
    progress = np.append(0.0, np.cumsum(pace[1:] + pace[:-1]) * STEP_S / 2)
    direction = (end - start) / progress[-1]
    return times_s, start + np.outer(progress, direction), np.outer(pace, direction)


def plan_legs(
    figures: Figures,
    schema: ActionSchema,
    obstacles: Sequence[Obstacle],
    reference: Array,
    seed: int = 0,
) -> list[Leg]:
    """Plan a path that starts and ends at `reference`, or raise `So106Error` for lack of room."""
    rng = np.random.default_rng(seed)
    room = _Room(figures, obstacles, figures.opening(reference))
    poses = _poses(figures, schema, room, floats(reference[: figures.dof]), rng)
    legs = []
    for i, forward in [(i, True) for i in range(POSES)] + [(i, False) for i in range(POSES)][::-1]:
        start, end = (poses[i], poses[i + 1]) if forward else (poses[i + 1], poses[i])
        # The first pose is the user's: it may be heavy to lift, or near the table.
        speed = rng.uniform(*_SPEEDS_RAD_S) if i else _SPEEDS_RAD_S[0]
        legs.append(Leg(*_leg(start, end, speed, schema, rng), held_out=i % 4 == 2))
    return legs
