"""The closed form: all eight answers of the six-joint arm for a pose, each in its fold's slot.

The wrist centre lies a fixed distance beside the arm's plane, which gives the pan (two ways). Seen
from that plane, the tool's rotation is pitch, then yaw, then roll (two ways). The pitch places the
wrist flex axis, and the upper arm and forearm reach it as a planar pair (two ways).
"""

import math

import numpy as np

from so106_core.arrays import Array
from so106_core.compiled import LEAF, kernel
from so106_ik import geometry as at
from so106_ik.folds import BACK, DOWN, FLIPPED
from so106_ik.geometry import FOLDS, JOINTS, LOWER, SIGN, UPPER
from so106_ik.planar import ROUNDING, shortfall, triangle
from so106_ik.poses import is_pose

# A table has a row for each fold: six joints, brought inside their limits, and then
MISS = JOINTS  # how far the wrist centre is out of reach [m]
EXCESS = JOINTS + 1  # and how far the joints had to be brought [rad].
TABLE_SHAPE = (FOLDS, JOINTS + 2)
NO_ANSWER, BAD_INPUT = -1, -2

_TURN = 2.0 * math.pi
_FAMILY_SAMPLES = 90
_GOLDEN = (math.sqrt(5.0) - 1.0) / 2.0


@kernel(**LEAF)
def is_answer(table: Array, slot: int) -> bool:
    """Whether that row of a table reaches the pose inside the joint limits."""
    return bool(table[slot, MISS] <= ROUNDING and table[slot, EXCESS] <= ROUNDING)


@kernel(inline="always")
def _fit(angle: float, lower: float, upper: float, near: float) -> tuple[float, float]:
    """Turn an angle into its limits, as near to `near` as it goes. Also return any excess."""
    angle -= _TURN * np.rint((angle - 0.5 * (lower + upper)) * (1.0 / _TURN))
    other = angle + (_TURN if near > angle else -_TURN)
    if lower - ROUNDING <= other <= upper + ROUNDING and abs(other - near) < abs(angle - near):
        angle = other
    inside = min(max(angle, lower), upper)
    return inside, abs(angle - inside)


@kernel(inline="always")
def _flex_axis(g: Array, ahead: float, down: float, c: float, s: float) -> tuple[float, float]:
    """Place the wrist flex axis from the shoulder, given the pitch's cosine and sine [m]."""
    return (
        ahead - g[at.SHOULDER] - (c * g[at.WRIST] - s * g[at.WRIST + 1]),
        down - g[at.SHOULDER + 1] - (s * g[at.WRIST] + c * g[at.WRIST + 1]),
    )


@kernel(**LEAF)
def _fill_elbows(
    g: Array, tool: tuple[float, ...], x: float, y: float, near: Array, table: Array, slot: int
) -> None:
    """Fill rows `slot` and `slot + DOWN`, with the wrist flex axis at (x, y).

    `tool` is (pan, pitch, yaw, roll, miss).
    """
    pan, pitch, yaw, roll, miss = tool
    bearing, inner, bend = triangle(g[at.UPPER_ARM], g[at.FOREARM], x, y)
    miss += shortfall(g[at.UPPER_ARM], g[at.FOREARM], x, y)
    for row in (slot, slot + DOWN):
        lift, elbow = bearing - inner - g[at.UPPER_ARM_ANGLE], bend - g[at.BEND_AT_ZERO]
        angles = (pan, lift, elbow, pitch - lift - elbow, yaw, roll)
        worst = 0.0
        for i in range(JOINTS):
            table[row, i], excess = _fit(
                g[SIGN + i] * angles[i], g[LOWER + i], g[UPPER + i], near[i]
            )
            worst = max(worst, excess)
        table[row, MISS], table[row, EXCESS] = miss, worst
        inner, bend = -inner, -bend


@kernel(**LEAF)
def squared_distance(table: Array, slot: int, near: Array) -> float:
    """Return the squared joint distance [rad²] from a row of a table to `near`."""
    total = 0.0
    for i in range(JOINTS):
        total += (table[slot, i] - near[i]) ** 2
    return total


@kernel
def _cost(table: Array, slot: int, near: Array) -> float:
    """Rank rows: answers by their distance to `near`, then the rest by how far they fall short."""
    shortfall = table[slot, MISS] + table[slot, EXCESS]
    return squared_distance(table, slot, near) if shortfall < 1e-12 else 1e3 + 1e6 * shortfall


@kernel
def _try_member(
    g: Array,
    wrist: tuple[float, ...],
    pitch: float,
    roll: float,
    near: Array,
    table: Array,
    row: int,
) -> float:
    """Return the cost of the family's member with this pitch, and keep the best so far in `row`.

    `wrist` is (pan, yaw, ahead, down, miss), and `roll` the roll at zero pitch. The rows of the
    flipped wrist serve as scratch.
    """
    pan, yaw, ahead, down, miss = wrist
    tool = (pan, pitch, yaw, roll + math.copysign(1.0, yaw) * pitch, miss)
    x, y = _flex_axis(g, ahead, down, math.cos(pitch), math.sin(pitch))
    _fill_elbows(g, tool, x, y, near, table, (row & BACK) + FLIPPED)
    cost = _cost(table, row + FLIPPED, near)
    if cost < _cost(table, row, near):
        for i in range(EXCESS + 1):
            table[row, i] = table[row + FLIPPED, i]
    return cost


@kernel
def _fill_family(
    g: Array, wrist: tuple[float, ...], roll: float, near: Array, table: Array, slot: int
) -> None:
    """At the wrist singularity, fill one shoulder's four rows with the members nearest `near`.

    The roll axis is then parallel to the three pitch axes, and any pitch will do. Scan the circle,
    and close in on every local minimum: the stretch that is inside the limits can be very short.
    """
    start = g[SIGN + 1] * near[1] + g[SIGN + 2] * near[2] + g[SIGN + 3] * near[3]
    step = _TURN / _FAMILY_SAMPLES
    for row in (slot, slot + DOWN):
        table[row, MISS], table[row, EXCESS] = np.inf, np.inf
        before = here = -np.inf
        for k in range(-1, _FAMILY_SAMPLES + 1):
            after = _try_member(g, wrist, start + k * step, roll, near, table, row)
            if k > 0 and here <= before and here <= after:
                low, best, high = start + (k - 2) * step, start + (k - 1) * step, start + k * step
                least = here
                while high - low > 1e-11:  # Golden-section search.
                    end = high if high - best > best - low else low
                    pitch = end + _GOLDEN * (best - end)
                    cost = _try_member(g, wrist, pitch, roll, near, table, row)
                    if cost < least:
                        least, best, pitch = cost, pitch, best
                    low, high = (low, pitch) if pitch > best else (pitch, high)
            before, here = here, after
    for i in range(EXCESS + 1):
        table[slot + FLIPPED, i] = table[slot, i]
        table[slot + DOWN + FLIPPED, i] = table[slot + DOWN, i]


@kernel(inline="always")
def _turned(pose: Array, g: Array, first: int) -> tuple[float, float, float]:
    """Return the vector g[first:first + 3] turned by the pose's rotation."""
    x, y, z = g[first], g[first + 1], g[first + 2]
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z,
    )


@kernel(**LEAF)
def fill_table(geometry: Array, pose: Array, near: Array, best_tries: bool, table: Array) -> None:
    """Fill `table` (8 × 8) with each fold's answer for `pose`.

    A fold that is out of reach gets only its MISS, unless its `best_tries` are asked for.
    """
    g = geometry
    x, y, z = _turned(pose, g, at.CENTRE)
    x, y, down = x + pose[0, 3] - g[at.PAN_X], y + pose[1, 3] - g[at.PAN_Y], -z - pose[2, 3]
    # Where the axes of base_link, carried by the tool from the zero pose, now point.
    xx, xy, xz = _turned(pose, g, at.END_ROTATION)
    yx, yy, yz = _turned(pose, g, at.END_ROTATION + 3)
    zx, zy, zz = _turned(pose, g, at.END_ROTATION + 6)
    radius, side = math.sqrt(x * x + y * y), g[at.SIDE]
    miss = max(abs(side) - radius, 0.0)
    # Snapping to the singularity keeps the root from magnifying rounding into a turn of the pan.
    spare = radius - abs(side)
    ahead = math.sqrt(spare * (radius + abs(side))) if spare > 1e-15 else 0.0
    for slot in (0, BACK):
        c, s = ahead * x + side * y, side * x - ahead * y
        if radius < 1e-12:  # On the pan axis, which only an arm with no side offset reaches.
            c, s = math.cos(g[SIGN] * near[0]), math.sin(g[SIGN] * near[0])
        scale = 1.0 / math.sqrt(c * c + s * s)
        c, s = c * scale, s * scale
        x_ahead, x_left = c * xx - s * xy, s * xx + c * xy
        y_ahead, z_ahead = c * yx - s * yy, c * zx - s * zy
        cos_yaw = math.sqrt(x_ahead * x_ahead + xz * xz)
        if cos_yaw < ROUNDING:
            wrist = (math.atan2(s, c), math.copysign(math.pi / 2, -x_left), ahead, down, miss)
            _fill_family(g, wrist, math.atan2(yz, zz), near, table, slot)
            ahead = -ahead
            continue
        pan = pitch = yaw = roll = np.nan  # Arc tangents take most of the time, so they wait.
        for row in (slot, slot + FLIPPED):
            scale = (1.0 if row == slot else -1.0) / cos_yaw
            u, v = _flex_axis(g, ahead, down, x_ahead * scale, -xz * scale)
            short = miss + shortfall(g[at.UPPER_ARM], g[at.FOREARM], u, v)
            if short > ROUNDING and not best_tries:
                table[row, MISS] = table[row + DOWN, MISS] = short
                continue
            if math.isnan(pan):
                pan, pitch = math.atan2(s, c), math.atan2(-xz, x_ahead)
                yaw = math.atan2(-x_left, cos_yaw)
                # The roll is what the pitch leaves, so their errors cancel near a singularity.
                roll = math.atan2(x_ahead * yz - xz * y_ahead, x_ahead * zz - xz * z_ahead)
            if row != slot:
                pitch, yaw, roll = pitch + math.pi, math.pi - yaw, roll + math.pi
            _fill_elbows(g, (pan, pitch, yaw, roll, miss), u, v, near, table, row)
        ahead = -ahead


@kernel(**LEAF)
def _fill_checked(geometry: Array, pose: Array, near: Array, table: Array) -> bool:
    total = 0.0
    for i in range(JOINTS):
        total += near[i]
    if not (is_pose(pose) and math.isfinite(total)):
        return False
    fill_table(geometry, pose, near, False, table)
    return True


@kernel
def distinct_answers(geometry: Array, pose: Array, near: Array, out: Array) -> int:
    """Write the answers to the first rows of `out` (8 × 6). Return their count, or BAD_INPUT."""
    table = np.empty(TABLE_SHAPE)
    if not _fill_checked(geometry, pose, near, table):
        return BAD_INPUT
    count = 0
    for slot in range(FOLDS):
        if not is_answer(table, slot):
            continue
        nearest = np.inf
        for earlier in range(count):  # At a singularity two folds share one answer.
            nearest = min(nearest, squared_distance(table, slot, out[earlier]))
        if nearest > 1e-13:
            for i in range(JOINTS):
                out[count, i] = table[slot, i]
            count += 1
    return count


@kernel
def nearest_answer(geometry: Array, pose: Array, near: Array, folds: int, out: Array) -> int:
    """Write the answer nearest `near` to `out`, from the slots whose bits are set in `folds`.

    Returns its slot, NO_ANSWER or BAD_INPUT.
    """
    table = np.empty(TABLE_SHAPE)
    if not _fill_checked(geometry, pose, near, table):
        return BAD_INPUT
    best, least = NO_ANSWER, np.inf
    for slot in range(FOLDS):
        if folds >> slot & 1 and is_answer(table, slot):
            distance = squared_distance(table, slot, near)
            if distance < least:
                best, least = slot, distance
                for i in range(JOINTS):
                    out[i] = table[slot, i]
    return best


@kernel(nogil=True)
def batch_answers(geometry: Array, poses: Array, near: Array, out: Array) -> int:
    """Fill `out` (n × 8 × 6), with NaN for no answer. Return the first bad pose's index, or n."""
    table = np.empty(TABLE_SHAPE)
    for index in range(len(poses)):
        if not _fill_checked(geometry, poses[index], near, table):
            return index
        for slot in range(FOLDS):
            found = is_answer(table, slot)
            for i in range(JOINTS):
                out[index, slot, i] = table[slot, i] if found else np.nan
    return len(poses)
