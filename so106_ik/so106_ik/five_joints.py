"""The closed form of the five-joint arm: it keeps the position, and gives up the least orientation.

The tool point lies a known distance beside the arm's plane, which gives the pan (two ways). Seen
from that plane, a rotation is pitch, then yaw, then roll. With no yaw joint, the yaw is given up.
The pitch places the wrist flex axis, which the upper arm and forearm reach (two ways). Where they
cannot, the nearest pitch that they can has one joint at a limit, or the elbow straight.

Tables are as in `closed_form`. The folds with a flipped wrist have no answers.
"""

import cmath
import math

import numpy as np

from so106_core.arrays import Array
from so106_core.compiled import kernel
from so106_ik import geometry as at
from so106_ik.closed_form import EXCESS, MISS
from so106_ik.folds import BACK, DOWN, FLIPPED
from so106_ik.geometry import FOLDS, LOWER, SIGN, UPPER
from so106_ik.planar import ROUNDING, shortfall, triangle
from so106_ik.poses import is_pose

ROLL = 4
GIVEN_UP = 5  # The column with the angle between an answer's rotation and the one asked for [rad].
_TURN = 2.0 * math.pi
_ROUNDS = 4


@kernel
def _wrap(angle: float) -> float:
    return float(angle - _TURN * np.rint(angle / _TURN))


@kernel
def _pan(point: complex, side: float, ahead: float) -> float:
    """The pan that has a point (x, y) `side` to the left of the plane, and ahead (1) or behind."""
    reach = math.sqrt(max(abs(point) ** 2 - side * side, 0.0))
    return math.atan2(side, ahead * reach) - cmath.phase(point)


@kernel
def _angles(axes: Array, pan: float) -> tuple[float, float, float]:
    """Split the tool's rotation from the zero pose into pitch, yaw and roll, after this pan."""
    c, s = math.cos(pan), math.sin(pan)
    ahead, left = c * axes[0, 0] - s * axes[1, 0], s * axes[0, 0] + c * axes[1, 0]
    y_ahead, z_ahead = c * axes[0, 1] - s * axes[1, 1], c * axes[0, 2] - s * axes[1, 2]
    pitch = math.atan2(-axes[2, 0], ahead)
    c, s = math.cos(pitch), math.sin(pitch)
    roll = math.atan2(c * axes[2, 1] + s * y_ahead, c * axes[2, 2] + s * z_ahead)
    return pitch, math.atan2(left, math.hypot(ahead, axes[2, 0])), roll


@kernel
def _fit(g: Array, joint: int, angle: float) -> float:
    """Return a joint's angle, along the geometry's axis, brought the short way into its limits."""
    lower, upper, sign = g[LOWER + joint], g[UPPER + joint], g[SIGN + joint]
    middle = (lower + upper) / 2.0
    return float(sign * min(max(middle + _wrap(sign * angle - middle), lower), upper))


@kernel
def _tip(g: Array, roll: float) -> complex:
    """The tool point from the roll axis, to the left and up, at no pitch [m]."""
    return complex(g[at.TIP], g[at.TIP + 1]) * cmath.rect(1.0, roll)


@kernel
def _offer(
    g: Array, bearings: tuple[float, float, float], pitch: float, side: float, out: Array
) -> None:
    """Put lift, elbow and flex in `out` if they are allowed, and the nearest in pitch so far.

    `bearings` are the upper arm's and the forearm's, and the pitch. `side` is the bend's sign.
    """
    upper_arm, forearm, found = bearings
    gap, bend = abs(_wrap(found - pitch)), side * _wrap(forearm - upper_arm)
    if gap >= out[GIVEN_UP] or bend < g[at.LEAST_BEND] - ROUNDING:
        return
    lift, elbow = upper_arm - g[at.UPPER_ARM_ANGLE], side * bend - g[at.BEND_AT_ZERO]
    angles = (lift, elbow, found - lift - elbow)
    for i in range(3):
        if abs(_wrap(_fit(g, i + 1, angles[i]) - angles[i])) > ROUNDING:
            return
    for i in range(3):
        out[i + 1] = _fit(g, i + 1, angles[i])
    out[GIVEN_UP] = gap


@kernel
def _pair(first: complex, second: complex, tip: complex, side: float) -> tuple[float, float]:
    """Return the turns that bring two links, end to end, to `tip`; NaN if none do."""
    if shortfall(abs(first), abs(second), tip.real, tip.imag) > ROUNDING:
        return np.nan, np.nan
    bearing, inner, bend = triangle(abs(first), abs(second), tip.real, tip.imag)
    turn = bearing - side * inner
    return turn - cmath.phase(first), turn + side * bend - cmath.phase(second)


@kernel
def _reach(g: Array, tip: complex, hand: complex, pitch: float, side: float, out: Array) -> None:
    """Find the three pitch joints that put the hand's end at `tip`, from the shoulder.

    Points are (ahead, down). `out[GIVEN_UP]` gets the gap in pitch, or infinity for no answer.
    """
    upper_arm, forearm = complex(g[at.UPPER_ARM]), complex(g[at.FOREARM])
    out[GIVEN_UP] = np.inf
    a, b = _pair(upper_arm, forearm, tip - hand * cmath.rect(1.0, pitch), side)
    if not math.isnan(a):
        _offer(g, (a, b, pitch), pitch, side, out)
    if out[GIVEN_UP] == 0.0:
        return
    for case in range(14):  # Lock one joint. What is left is a pair, with two answers.
        lock, way = case // 2, 1.0 - 2.0 * (case % 2)
        joint = 1 + lock // 2 if lock < 6 else 2
        angle = g[SIGN + joint] * g[(UPPER if lock % 2 else LOWER) + joint]
        if joint == 1:
            a = angle + g[at.UPPER_ARM_ANGLE]
            b, c = _pair(forearm, hand, tip - upper_arm * cmath.rect(1.0, a), way)
        elif joint == 2:
            bend = angle + g[at.BEND_AT_ZERO] if lock < 6 else side * g[at.LEAST_BEND]
            a, c = _pair(upper_arm + forearm * cmath.rect(1.0, bend), hand, tip, way)
            b = a + bend
        else:
            flex = angle - g[at.UPPER_ARM_ANGLE] - g[at.BEND_AT_ZERO]
            a, b = _pair(upper_arm, forearm + hand * cmath.rect(1.0, flex), tip, way)
            c = b + flex
        if not math.isnan(b + c):
            _offer(g, (a, b, c), pitch, side, out)


@kernel
def fill_row(g: Array, position: Array, pitch: float, roll: float, slot: int, out: Array) -> None:
    """Fill one fold's row, for a position and as near a pitch and a roll as it gets.

    GIVEN_UP is then the gap in pitch alone. With no answer, the arm is stretched toward the point.
    """
    point = complex(position[0] - g[at.PAN_X], position[1] - g[at.PAN_Y])
    roll = _fit(g, ROLL, roll)
    offset = _tip(g, roll)
    side, hand = g[at.SIDE] + offset.real, complex(g[at.WRIST], g[at.WRIST + 1] - offset.imag)
    pan = _pan(point, side, -1.0 if slot & BACK else 1.0)
    ahead = (point * cmath.rect(1.0, pan)).real
    tip = complex(ahead - g[at.SHOULDER], -position[2] - g[at.SHOULDER + 1])
    out[0], out[ROLL] = _fit(g, 0, pan), roll
    out[1] = _fit(g, 1, cmath.phase(tip) - g[at.UPPER_ARM_ANGLE])
    out[2], out[3] = _fit(g, 2, -g[at.BEND_AT_ZERO]), _fit(g, 3, 0.0)
    longest = g[at.UPPER_ARM] + g[at.FOREARM] + abs(hand)
    out[MISS] = max(abs(side) - abs(point), abs(tip) - longest, 0.0)
    out[EXCESS], out[GIVEN_UP] = abs(_wrap(out[0] - pan)), np.inf
    if out[EXCESS] <= ROUNDING and out[MISS] <= ROUNDING:
        _reach(g, tip, hand, pitch, -1.0 if slot & DOWN else 1.0, out)
    if out[GIVEN_UP] == np.inf:
        out[EXCESS] += 1.0
    for i in range(ROLL + 1):
        out[i] *= g[SIGN + i]


@kernel
def _pitch_and_roll(g: Array, pose: Array, axes: Array, ahead: float) -> tuple[float, float]:
    """Return the pitch and roll that come nearest the pose, with the tool point on this side."""
    point = centre = complex(pose[0, 3] - g[at.PAN_X], pose[1, 3] - g[at.PAN_Y])
    for k in range(3):
        centre += complex(pose[0, k], pose[1, k]) * g[at.CENTRE + k]
    # If the pose can be met, its point on the roll axis gives the pan exactly.
    for way in (-ahead, ahead):
        pan = _pan(centre, g[at.SIDE], way)
        pitch, yaw, roll = _angles(axes, pan)
        if abs(yaw) < 1e-7 and ahead * (point * cmath.rect(1.0, pan)).real >= 0.0:
            return pitch, roll
    for _ in range(_ROUNDS):  # The roll swings an offset tool point, and so moves the pan a little.
        side = g[at.SIDE] + _tip(g, _fit(g, ROLL, roll)).real
        pitch, yaw, roll = _angles(axes, _pan(point, side, ahead))
    return pitch, roll


@kernel
def _given_up(g: Array, axes: Array, q: Array) -> tuple[float, float, float]:
    """Return the angle from q's rotation to `axes`, and a better pitch and roll to ask for."""
    pitch, yaw, roll = _angles(axes, g[SIGN] * q[0])
    short = _wrap(pitch - g[SIGN + 1] * q[1] - g[SIGN + 2] * q[2] - g[SIGN + 3] * q[3])
    a, b = cmath.rect(1.0, short / 2.0), cmath.rect(1.0, yaw / 2.0)
    c = cmath.rect(1.0, _wrap(roll - g[SIGN + ROLL] * q[ROLL]) / 2.0)
    w, x, y, z = a.real * b.real, a.imag * b.imag, a.imag * b.real, a.real * b.imag  # A quaternion.
    sine = math.sqrt((w * c.imag + x * c.real) ** 2 + y * y + z * z)
    # Beside a yaw, a pitch that falls short is partly made up by rolling, and the other way round.
    pitch += 2.0 * math.atan2(c.imag * b.imag, c.real * b.real)
    return (
        2.0 * math.atan2(sine, abs(w * c.real - x * c.imag)),
        pitch,
        roll + 2.0 * math.atan2(x, w),
    )


@kernel
def fill_table(geometry: Array, pose: Array, table: Array) -> None:
    """Fill `table` with each fold's answer for the position of `pose`, nearest its rotation."""
    g, axes, position = geometry, np.zeros((3, 3)), np.empty(3)
    for i in range(3):
        position[i] = pose[i, 3]
        for j in range(3):
            for k in range(3):
                axes[i, j] += pose[i, k] * g[at.END_ROTATION + 3 * j + k]
    pitch = roll = 0.0
    for slot in range(0, FOLDS, DOWN):
        if not slot & DOWN:
            pitch, roll = _pitch_and_roll(g, pose, axes, -1.0 if slot else 1.0)
        q, flipped = table[slot], table[slot + FLIPPED]
        flipped[MISS] = flipped[EXCESS] = flipped[GIVEN_UP] = np.inf
        fill_row(g, position, pitch, roll, slot, q)
        if q[GIVEN_UP] == np.inf:
            continue
        yielded = q[GIVEN_UP] + abs(_wrap(roll - g[SIGN + ROLL] * q[ROLL])) > 1e-6
        q[GIVEN_UP], better_pitch, better_roll = _given_up(g, axes, q)
        if yielded:
            fill_row(g, position, better_pitch, better_roll, slot, flipped)  # As scratch.
            if flipped[GIVEN_UP] < np.inf:
                flipped[GIVEN_UP] = _given_up(g, axes, flipped)[0]
                for i in range(GIVEN_UP + 1):
                    q[i] = flipped[i]
            flipped[MISS] = flipped[EXCESS] = flipped[GIVEN_UP] = np.inf


@kernel(nogil=True)
def fill_tables(geometry: Array, poses: Array, tables: Array) -> int:
    """Fill a table for each pose. Return the first bad pose's index, or their count."""
    for index in range(len(poses)):
        if not is_pose(poses[index]):
            return index
        fill_table(geometry, poses[index], tables[index])
    return len(poses)
