"""Rigid-body dynamics of the arm's n joints, compiled.

Bodies are an n × 14 array made by `pack_bodies`. A row holds a link's mass, its centre of mass and
inertia at zero (3 and 3 × 3), and its servo's armature. Friction is not included.
"""

import numpy as np

from so106_core.arrays import Array
from so106_core.chain import link_frames
from so106_core.compiled import kernel
from so106_core.robot import GRAVITY_M_S2, Figures

Vector = tuple[float, float, float]


def pack_bodies(figures: Figures) -> Array:
    """Pack the masses for the kernels below."""
    return np.array(
        [
            [j.link.mass, *j.link.com, *j.link.inertia.ravel(), j.servo.model.armature]
            for j in figures.joints
        ]
    )


@kernel
def _add(a: Vector, b: Vector, scale: float) -> Vector:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@kernel
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def _place(frame: Array, row: Array, at: int, shift: float) -> Vector:
    """Move row[at:at + 3] by the frame: as a point if shift is 1, as a direction if 0."""
    x, y, z = row[at], row[at + 1], row[at + 2]
    return (
        frame[0, 0] * x + frame[0, 1] * y + frame[0, 2] * z + shift * frame[0, 3],
        frame[1, 0] * x + frame[1, 1] * y + frame[1, 2] * z + shift * frame[1, 3],
        frame[2, 0] * x + frame[2, 1] * y + frame[2, 2] * z + shift * frame[2, 3],
    )


@kernel
def _spin(frame: Array, body: Array, w: Vector) -> Vector:
    """Multiply a vector of `base_link` by the link's inertia."""
    out = (0.0, 0.0, 0.0)
    for k in range(3):
        along = frame[0, k] * w[0] + frame[1, k] * w[1] + frame[2, k] * w[2]
        out = _add(out, _place(frame, body, 4 + 3 * k, 0.0), along)
    return out


@kernel
def _carried(acceleration: Vector, omega: Vector, alpha: Vector, arm: Vector) -> Vector:
    """The acceleration of a point `arm` further along a turning body."""
    return _add(_add(acceleration, _cross(alpha, arm), 1.0), _cross(omega, _cross(omega, arm)), 1.0)


@kernel
def inverse_dynamics(
    chain: Array, bodies: Array, frames: Array, qd: Array, qdd: Array, gravity: float, out: Array
) -> None:
    """Fill out[:n] with the joint torques [N·m] for this motion, by Newton-Euler.

    `frames` comes from `link_frames`, and `gravity` [m/s²] pulls along −z.
    """
    omega = alpha = origin = (0.0, 0.0, 0.0)
    acceleration = (0.0, 0.0, gravity)
    for i in range(len(bodies)):
        frame, body = frames[i + 1], bodies[i]
        point, axis = _place(frame, chain[i], 0, 1.0), _place(frame, chain[i], 3, 0.0)
        acceleration = _carried(acceleration, omega, alpha, _add(point, origin, -1.0))
        alpha = _add(_add(alpha, axis, qdd[i]), _cross(omega, axis), qd[i])
        omega, origin = _add(omega, axis, qd[i]), point
        com = _place(frame, body, 1, 1.0)
        linear = _carried(acceleration, omega, alpha, _add(com, point, -1.0))
        moment = _add(_spin(frame, body, alpha), _cross(omega, _spin(frame, body, omega)), 1.0)
        out[i] = body[-1] * qdd[i]
        for j in range(i + 1):  # This link loads every joint below it.
            lever = _add(com, _place(frames[j], chain[j], 0, 1.0), -1.0)
            load = _add(moment, _cross(lever, linear), body[0])
            x, y, z = _place(frames[j], chain[j], 3, 0.0)
            out[j] += x * load[0] + y * load[1] + z * load[2]


@kernel
def mass_matrix(chain: Array, bodies: Array, frames: Array, out: Array) -> None:
    """Fill `out` (n × n) with the joint-space inertia [kg·m²], armature included."""
    rest, unit = np.zeros(len(bodies)), np.zeros(len(bodies))
    for i in range(len(bodies)):
        unit[i] = 1.0
        inverse_dynamics(chain, bodies, frames, rest, unit, 0.0, out[i])
        unit[i] = 0.0


def joint_torques(
    chain: Array, bodies: Array, q: Array, qd: Array | None = None, qdd: Array | None = None
) -> Array:
    """Return the torques [N·m] for a motion under gravity; with no motion, gravity's alone."""
    frames, (rest, torques) = np.empty((len(chain), 3, 4)), np.zeros((2, len(bodies)))
    link_frames(chain, q, frames)
    qd, qdd = rest if qd is None else qd, rest if qdd is None else qdd
    inverse_dynamics(chain, bodies, frames, qd, qdd, GRAVITY_M_S2, torques)
    return torques


def inertias(chain: Array, bodies: Array) -> Array:
    """Return the inertia that each joint turns with all of them at zero [kg·m²]."""
    frames, matrix = np.empty((len(chain), 3, 4)), np.empty((len(bodies), len(bodies)))
    link_frames(chain, np.zeros(len(bodies)), frames)
    mass_matrix(chain, bodies, frames, matrix)
    return matrix.diagonal()
