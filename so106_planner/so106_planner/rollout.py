"""Compiled rollouts: making a list of waypoints, pricing it, and proving it clear.

`limits` comes from `plan_limits`. `route` is the guide: the joint angles at each vertex, then the
length from there to its end.
"""

import math
from typing import NamedTuple

import numpy as np

from so106_core.approach import least_time
from so106_core.arrays import Array
from so106_core.compiled import LEAF, kernel
from so106_planner.free_space import (
    BRAKE_GIVE_M,
    SLACK_M,
    FreeSpace,
    assess,
    blend,
    curve_is_clear,
    distance,
)
from so106_planner.spline import (
    ACCELERATION,
    JERK,
    LIMIT_SHARE,
    LOWER,
    SPEED,
    STEP_S,
    UPPER,
    control_points,
)

REMAINING = -1
FORBIDDEN = 100.0  # A rollout that costs this much breaks a limit or a margin.

_WALK_SHARE, _PROOF_SHARE = 0.8, 0.92  # Of the speed at which the controller lets the arm close.
_CREEP_RAD = 0.002  # In one step: so slow that it may near anything.
_STRIDE = 3  # Steps between the poses that a rollout is priced at.
_WINDOW = 8  # Edges of the route that one stride can pass.
_OFF_ROUTE_WEIGHT = 1.5
_END_WEIGHT = 2.0
_SMOOTHNESS_WEIGHT = 0.02
_LENGTH_WEIGHT = 0.5


class Rollouts(NamedTuple):
    """What all the rollouts of one replan share."""

    space: FreeSpace
    route: Array
    limits: Array
    history: Array  # `Plan.history`
    caution: float  # The weight of the proximity cost.


@kernel(fastmath=True, **LEAF)
def _step_toward(waypoint: Array, target: Array, limits: Array, share: float, out: Array) -> float:
    """Move straight at the target for this share of a step. Returns the share left over."""
    needed = 1e-12
    for joint in range(len(out)):
        needed = max(needed, abs(target[joint] - waypoint[joint]) / (limits[SPEED, joint] * STEP_S))
    blend(waypoint, target, min(share / needed, 1.0), len(out), out)
    return max(share - needed, 0.0)


@kernel(fastmath=True, **LEAF)
def project(route: Array, q: Array, first: int, count: int) -> tuple[int, float, float]:
    """Find the nearest point on `count` edges from vertex `first`.

    Returns the edge, the share of it that lies behind, and the cost-to-go from q [rad].
    """
    edge, behind, least = first, 0.0, distance(route[first], q, len(q)) ** 2
    for i in range(first, min(first + count, len(route) - 1)):
        along = length = 0.0
        for joint in range(len(q)):
            step = route[i + 1, joint] - route[i, joint]
            along += step * (q[joint] - route[i, joint])
            length += step * step
        share, squared = min(max(along / (length + 1e-18), 0.0), 1.0), 0.0
        for joint in range(len(q)):
            squared += ((1 - share) * route[i, joint] + share * route[i + 1, joint] - q[joint]) ** 2
        if squared < least + 1e-15:
            edge, behind, least = i, share, squared
    after = route[min(edge + 1, len(route) - 1), REMAINING]
    remaining = (1 - behind) * route[edge, REMAINING] + behind * after
    return edge, behind, remaining + _OFF_ROUTE_WEIGHT * math.sqrt(least)


@kernel(fastmath=True)
def _haste(space: FreeSpace, start: Array, end: Array, share: float) -> float:
    """How many times too fast a step closes on the world; 1 if it does not."""
    if distance(start, end, space.dof) < _CREEP_RAD:
        return 1.0
    time_s, _, work = least_time(space.packed, start, end, space.opening, False, share * STEP_S)
    space.work[0] += work
    return time_s / (share * STEP_S)


@kernel(fastmath=True)
def follow(
    space: FreeSpace, route: Array, origin: Array, limits: Array, pace: float, waypoints: Array
) -> None:
    """Fill `waypoints` with a walk from `origin` through `route`, at a share of top speed.

    It slows down where it nears the table or an obstacle.
    """
    passed = 0
    for i in range(len(waypoints)):
        start, share = waypoints[i - 1] if i else origin, pace
        for last_try in (False, True):
            vertex = passed
            left = _step_toward(start, route[vertex], limits, share, waypoints[i])
            while left > 0.0 and vertex < len(route) - 1:
                vertex += 1
                left = _step_toward(waypoints[i], route[vertex], limits, left, waypoints[i])
            haste = 1.0 if last_try else _haste(space, start, waypoints[i], _WALK_SHARE)
            if haste <= 1.0:
                break
            share = (share - left) / haste
        passed = vertex


@kernel(fastmath=True)
def bend(base: Array, knots: Array, origin: Array, limits: Array, waypoints: Array) -> None:
    """Fill `waypoints` with `base` plus a linear spline from zero through evenly timed knots.

    They are then held to the joint limits and the top speed.
    """
    target = np.empty(len(origin))
    for i in range(len(waypoints)):
        place = (i + 1) / len(waypoints) * len(knots)
        knot = min(int(place), len(knots) - 1)
        for joint in range(len(origin)):
            before = knots[knot - 1, joint] if knot else 0.0
            bent = base[i, joint] + before + (place - knot) * (knots[knot, joint] - before)
            target[joint] = min(max(bent, limits[LOWER, joint]), limits[UPPER, joint])
        _step_toward(waypoints[i - 1] if i else origin, target, limits, 1.0, waypoints[i])


@kernel(fastmath=True, **LEAF)
def _braked(controls: Array, i: int, limits: Array, out: Array) -> None:
    """Fill `out` with about where the controller's guard reckons that it could stop from step i."""
    lead_s = 0.0
    for joint in range(len(out)):
        velocity = (controls[i + 1, joint] - controls[i - 1, joint]) / (2 * STEP_S)
        change = controls[i + 1, joint] - 2 * controls[i, joint] + controls[i - 1, joint]
        most, jerk = limits[ACCELERATION, joint], limits[JERK, joint]
        speed = abs(velocity)
        peak = min(most, math.sqrt(speed * jerk)) + 1e-9
        gaining = max(math.copysign(1.0, velocity) * change / STEP_S**2, 0.0)
        lead_s = max(lead_s, (speed / peak + peak / jerk) / 2 + 1.5 * gaining / jerk)
        out[joint] = velocity
    for joint in range(len(out)):
        out[joint] = controls[i, joint] + lead_s * out[joint]


@kernel(fastmath=True, **LEAF)
def _motion_cost(controls: Array, limits: Array) -> float:
    """The price of length and roughness, and FORBIDDEN on top if a limit is broken."""
    length = roughness = excess = 0.0
    for i in range(3, len(controls)):
        length += distance(controls[i], controls[i - 1], controls.shape[1])
    for joint in range(controls.shape[1]):
        acceleration = jerk = 0.0
        for i in range(3, len(controls)):
            a, b, c = controls[i, joint], controls[i - 1, joint], controls[i - 2, joint]
            acceleration = max(acceleration, abs(a - 2 * b + c) / STEP_S**2)
            jerk = max(jerk, abs(a - 3 * b + 3 * c - controls[i - 3, joint]) / STEP_S**3)
            roughness += (a - 2 * b + c) ** 2 / STEP_S**3
        excess = max(excess, acceleration / limits[ACCELERATION, joint], jerk / limits[JERK, joint])
    cost = _LENGTH_WEIGHT * length + _SMOOTHNESS_WEIGHT * math.sqrt(roughness)
    return cost + (FORBIDDEN * excess / LIMIT_SHARE if excess > LIMIT_SHARE else 0.0)


@kernel(fastmath=True)
def rollout_cost(rollouts: Rollouts, waypoints: Array, bound: float) -> tuple[float, int]:
    """Price a list of waypoints; once past `bound`, give up. Also returns the edge that it ends by.

    The price is the cost-to-go along the way and at the end, plus length, roughness and `caution`
    times the proximity cost. Clearance is only sampled here: `plan_is_clear` is the proof.
    """
    space, route, limits, history, caution = rollouts
    controls = control_points(history, waypoints, len(history) - 2)
    cost = _motion_cost(controls, limits)
    space.work[0] += 15 * len(controls)
    edge, to_go = 0, 0.0
    for i in range((len(waypoints) - 1) % _STRIDE, len(waypoints), _STRIDE):
        edge, _, to_go = project(route, waypoints[i], max(edge - 1, 0), _WINDOW)
        cost += to_go / math.ceil(len(waypoints) / _STRIDE)
    cost += _END_WEIGHT * to_go
    stop = np.empty(space.dof)
    for i in range(len(controls) - 2, 2, -_STRIDE):
        if cost >= bound:
            break
        proximity, depth = assess(space, controls[i], SLACK_M)
        step = distance(controls[i], controls[i - 1], space.dof)
        if step > 1e-3:
            _braked(controls, i, limits, stop)
            depth = max(depth, assess(space, stop, BRAKE_GIVE_M)[1])
        # The faster the arm goes, the further it strays.
        cost += caution * proximity * (0.5 + (step / STEP_S) ** 2) * _STRIDE * STEP_S
        if depth > 0.0:
            cost += FORBIDDEN * (1.0 + 10 * depth)
    return cost, edge


@kernel(fastmath=True)
def plan_is_clear(
    space: FreeSpace, limits: Array, history: Array, waypoints: Array, strict: bool
) -> bool:
    """Prove the whole curve clear.

    A `strict` check keeps the full margin, nears things slowly, and leaves the guard room to brake.
    """
    controls = control_points(history, waypoints, len(history) - 2)
    stop = np.empty(space.dof)
    for i in range(3, len(controls) - 1 if strict else 0, 2):
        if _haste(space, controls[i], controls[i + 1], _PROOF_SHARE) > 1.0 + 0.1 * max(9 - i, 0):
            return False
    for i in range(len(controls) - 3):
        span = distance(controls[i], controls[i + 3], space.dof)
        if i and span + distance(controls[i + 1], controls[i + 2], space.dof) < 1e-12:
            continue
        if not curve_is_clear(space, controls[i : i + 4], SLACK_M if strict else BRAKE_GIVE_M):
            return False
        if strict and i >= 2:
            _braked(controls, i + 2, limits, stop)
            if assess(space, stop, BRAKE_GIVE_M)[1] > 0.0:
                return False
    return True
