"""Kernels that give a path its timing, in three stages.

`parameterise` times a path within the speed and acceleration limits. `track` follows the result
from the present position and velocity; its output, the *raw* trajectory, has piecewise constant
acceleration. `moving_average` smooths that over a window, which turns each step of acceleration
into a ramp, keeps every other limit, and comes to rest in finite time.

A row of `raw` is a time, the joints' positions and, from column `v` on, their velocities.
"""

import math

import numpy as np

from so106_core.arrays import Array
from so106_core.compiled import kernel

STEP_S = 0.01

# The rows of `limits`, for each joint. The steady acceleration can be reversed at once within the
# jerk limit. The peak is the controller's own limit, which only a gradual change may reach.
SPEED, STEADY, PEAK = 0, 1, 2

_ALONG_SHARE = 0.9  # Of the acceleration limit. The rest lets `track` close a gap.
_CORNER_SHARE = 0.75  # Of the peak acceleration.
_CHORD_RAD = 0.03  # Curvature is judged over this length, so that small corners average out.
_SPEED_SHARE = 0.97
_CATCH_UP_S = 0.1
_STILL_RAD = 1e-9


@kernel
def _share(vector: Array, limits: Array) -> float:
    """Return the largest share of its limit that any joint takes."""
    share = 1e-12
    for j in range(len(limits)):
        share = max(share, abs(vector[j]) / limits[j])
    return share


@kernel
def _curvature(knots: Array, arc: Array, i: int, limits: Array, bend: Array) -> float:
    """Return the share of the acceleration limit that passing knot i at 1 rad/s takes."""
    before, after = i - 1, i + 1
    while before > 0 and arc[i] - arc[before] < _CHORD_RAD:
        before -= 1
    while after < len(knots) - 1 and arc[after] - arc[i] < _CHORD_RAD:
        after += 1
    behind, ahead = max(arc[i] - arc[before], _STILL_RAD), max(arc[after] - arc[i], _STILL_RAD)
    for j in range(len(bend)):
        arriving = (knots[i, j] - knots[before, j]) / behind
        bend[j] = (knots[after, j] - knots[i, j]) / ahead - arriving
    return float(2.0 * _share(bend, limits) / (behind + ahead))


@kernel
def _knot_speeds(
    knots: Array,
    due: Array,
    least: Array,
    velocity: Array,
    limits: Array,
    catch_up: float,
    out: Array,
) -> None:
    """Fill a row for each knot: arc length, speed, arrival time and the braking it allows."""
    n, dof = knots.shape
    length, arc, tangent, bend = np.zeros(n), np.zeros(n), np.zeros((n, dof)), np.zeros(dof)
    nominal, curvature = np.full(n, np.inf), np.zeros(n)
    for i in range(n - 1):
        for j in range(dof):
            length[i] += (knots[i + 1, j] - knots[i, j]) ** 2
        length[i] = math.sqrt(length[i])
        arc[i + 1] = arc[i] + length[i]
        for j in range(dof):
            tangent[i, j] = (knots[i + 1, j] - knots[i, j]) / max(length[i], _STILL_RAD)
        out[i, 3] = 1.0 / max(_share(tangent[i], limits[STEADY]), 1e-3)
        if due[i + 1] > due[i]:
            nominal[i] = length[i] / (due[i + 1] - due[i])
    # Backward: the fastest that each knot may be passed, and the rest still be followed.
    out[n - 1, 1], out[n - 1, 3] = 0.0, out[n - 2, 3]
    for i in range(n - 2, 0, -1):
        curvature[i] = _curvature(knots, arc, i, limits[PEAK], bend)
        for j in range(dof):
            bend[j] = tangent[i, j] - tangent[i - 1, j]
        speed = min(
            _SPEED_SHARE / _share(tangent[i], limits[SPEED]),
            math.sqrt(_CORNER_SHARE / curvature[i]),
            3.0 * STEP_S / _share(bend, limits[PEAK]),  # A sharp corner is turned in three steps.
            catch_up * (nominal[i - 1] + nominal[i]) / 2.0,
            (length[i - 1] + length[i] + _STILL_RAD) / (least[i - 1] + least[i] + 1e-300),
        )
        spare = _ALONG_SHARE - curvature[i] * min(speed, out[i + 1, 1]) ** 2
        out[i, 1] = min(speed, math.sqrt(out[i + 1, 1] ** 2 + 2.0 * spare * out[i, 3] * length[i]))
    # Forward: speed up toward that, or toward the speed that keeps the knots' due times.
    out[0, 0] = out[0, 1] = out[0, 2] = 0.0
    for j in range(dof):
        out[0, 1] += velocity[j] * tangent[0, j]
    out[0, 1] = max(out[0, 1], 0.0)
    for i in range(n - 1):
        speed, gain = out[i, 1], 2.0 * out[i, 3] * length[i]
        spare = max(_ALONG_SHARE - curvature[i] * speed**2, 0.1)
        wanted = min(out[i + 1, 1], math.sqrt(speed**2 + spare * gain))
        if i < n - 2:
            haste = min(max(1.0 + (out[i, 2] - due[i]) / _CATCH_UP_S, 1.0 / catch_up), catch_up)
            wanted = min(wanted, haste * (nominal[i] + nominal[i + 1]) / 2.0)
            wanted = max(wanted, math.sqrt(max(speed**2 - gain, 0.0)))
        slowest = max(2.0 * math.sqrt(length[i] / out[i, 3]), 2.0 * (due[i + 1] - due[i]))
        duration = min(2.0 * length[i] / max(speed + wanted, 1e-300), slowest)
        if length[i] < _STILL_RAD:  # A pause, which lasts until its end is due.
            duration = max(due[i + 1] - out[i, 2], 0.0)
        out[i + 1, 0], out[i + 1, 1] = arc[i + 1], wanted
        out[i + 1, 2] = out[i, 2] + max(duration, 1e-9)


@kernel
def parameterise(
    knots: Array,
    due: Array,
    least: Array,
    velocity: Array,
    limits: Array,
    catch_up: float,
    until_s: float,
    out: Array,
) -> int:
    """Time a path, and sample it every STEP_S. Returns the number of samples.

    Args:
        knots: Two or more rows of joint angles [rad].
        due: When each knot is wanted [s from now]. Equal times mean as soon as possible.
        least: The least time that each step between knots must take [s].
        velocity: The joints' velocity now [rad/s].
        limits: By the rows above. All joints slow down together for any one.
        catch_up: How much faster than their due times the knots may be passed, to catch up.
        until_s: Brake along the path from this time on.
        out: Rows of joint angles, then the due time of the place reached.
    """
    rows = np.empty((len(knots), 4))
    _knot_speeds(knots, due, least, velocity, limits, catch_up, rows)
    last, dof = len(knots) - 1, len(velocity)
    timed = i = 0
    arc, speed = 0.0, rows[0, 1]
    for k in range(len(out)):
        t = k * STEP_S
        while timed < last - 1 and rows[timed + 1, 2] <= t:
            timed += 1
        duration, length = rows[timed + 1, 2] - rows[timed, 2], rows[timed + 1, 0] - rows[timed, 0]
        x = min((t - rows[timed, 2]) / duration, 1.0)
        slopes = rows[timed, 1] * (1.0 - x) - rows[timed + 1, 1] * x
        along = length * x * x * (3.0 - 2.0 * x) + duration * x * (1.0 - x) * slopes
        planned = max(rows[timed, 0] + min(along, length), arc)
        ended = t >= rows[last, 2]
        if t > until_s:
            slower = max(speed - _ALONG_SHARE * rows[i, 3] * STEP_S, 0.0)
            braked = arc + (speed + slower) / 2.0 * STEP_S
            ended = (ended and planned <= braked) or slower == 0.0
            arc, speed = min(planned, braked), slower
            while i < last - 1 and rows[i + 1, 0] < arc:
                i += 1
        else:
            if k > 0:
                speed = (planned - arc) / STEP_S
            arc, i = planned, timed
        length = rows[i + 1, 0] - rows[i, 0]
        fraction = (arc - rows[i, 0]) / length if length >= _STILL_RAD else x
        for j in range(dof):
            out[k, j] = knots[i, j] + fraction * (knots[i + 1, j] - knots[i, j])
        out[k, dof] = due[i] + fraction * (due[i + 1] - due[i])
        if ended:
            return k + 1
    return len(out)


@kernel
def raw_at(raw: Array, time_s: float, row: int, out: Array) -> int:
    """Fill `out` like a row of `raw` for this time, searching on from `row`. Return its row."""
    while row < len(raw) - 1 and raw[row + 1, 0] <= time_s:
        row += 1
    t, after = time_s - raw[row, 0], min(row + 1, len(raw) - 1)
    x = max(t, 0.0) / (raw[after, 0] - raw[row, 0]) if after > row else 0.0
    out[0], v = time_s, len(out) // 2 + 1
    for j in range(v - 1):
        out[v + j] = raw[row, v + j] + x * (raw[after, v + j] - raw[row, v + j])
        out[1 + j] = raw[row, 1 + j] + t * (raw[row, v + j] + out[v + j]) / 2.0
    return row


@kernel
def track(wanted: Array, limits: Array, agile: bool, window_s: float, raw: Array, now: int) -> int:
    """Follow `wanted` (a row every STEP_S) from `raw[now]` until at rest on its last row.

    Gaps close along straight lines in joint space. Unless `agile`, the acceleration stays steady
    and nothing overshoots. Returns the number of rows then filled, or 0 if they ran out.
    """
    last, dof, v = len(wanted) - 1, wanted.shape[1], 1 + wanted.shape[1]
    gap, change, earlier, later = np.empty(dof), np.empty(dof), raw[0].copy(), raw[0].copy()
    row = raw_at(raw[: now + 1], raw[now, 0] - window_s, 0, later)
    for k in range(1, len(raw) - now):
        old, new = raw[now + k - 1], raw[now + k]
        here, ahead, behind = min(k, last), min(k + 1, last), min(k - 1, last)
        for j in range(dof):
            change[j] = (wanted[ahead, j] - wanted[behind, j]) / (2.0 * STEP_S) if k < last else 0.0
            gap[j] = wanted[here, j] - old[1 + j] - (old[v + j] + change[j]) / 2.0 * STEP_S
        # The closing speed from which one more step, and then braking, just cover the gap.
        braking = (0.9 if k >= last else 0.6) / _share(gap, limits[STEADY])
        rate = 2.0 / (STEP_S + math.sqrt(STEP_S**2 + 2.0 / braking))
        for j in range(dof):
            change[j] += rate * gap[j]
        scale = min(1.0 / _share(change, limits[SPEED]), 1.0)
        for j in range(dof):
            change[j] = scale * change[j] - old[v + j]
        scale = min(STEP_S / _share(change, limits[PEAK if agile and k < last else STEADY]), 1.0)
        # The average's jerk is the change in the raw acceleration over one window.
        earlier, later = later, earlier
        row = raw_at(raw[: now + k], old[0] + STEP_S - window_s, row, later)
        for j in range(dof):
            before = (later[v + j] - earlier[v + j]) * math.copysign(1.0, change[j])
            spare = max(2.0 * limits[STEADY, j] * STEP_S + before, 0.0)
            scale = min(scale, spare / abs(change[j])) if abs(change[j]) > spare else scale
        new[0], unrest = raw[now, 0] + k * STEP_S, 0.0
        for j in range(dof):
            new[v + j] = old[v + j] + scale * change[j]
            new[1 + j] = old[1 + j] + (old[v + j] + new[v + j]) * STEP_S / 2.0
            unrest += abs(wanted[last, j] - new[1 + j]) + abs(new[v + j]) * STEP_S
        if k >= last and unrest < 1e-9:
            for j in range(dof):
                new[1 + j], new[v + j] = wanted[last, j], 0.0
            return now + k + 1
    return 0


@kernel
def _area(start: Array, end: Array, j: int) -> float:
    """Integrate one joint's position between two rows of constant acceleration."""
    t, v = end[0] - start[0], len(end) // 2 + 1
    return float(t * (start[1 + j] + end[1 + j]) / 2.0 + t * t * (start[v + j] - end[v + j]) / 12.0)


@kernel
def moving_average(
    raw: Array, window_s: float, start_s: float, positions: Array, velocities: Array
) -> None:
    """Sample the raw trajectory's moving average every STEP_S from `start_s`."""
    dof = positions.shape[1]
    areas = np.zeros((len(raw), dof))
    for row in range(1, len(raw)):
        for j in range(dof):
            areas[row, j] = areas[row - 1, j] + _area(raw[row - 1], raw[row], j)
    new, old = raw[0].copy(), raw[0].copy()
    head = tail = 0
    for k in range(len(positions)):
        head = raw_at(raw, start_s + k * STEP_S, head, new)
        tail = raw_at(raw, start_s + k * STEP_S - window_s, tail, old)
        for j in range(dof):
            area = areas[head, j] + _area(raw[head], new, j)
            area -= areas[tail, j] + _area(raw[tail], old, j)
            positions[k, j] = area / (new[0] - old[0])
            velocities[k, j] = (new[1 + j] - old[1 + j]) / window_s
