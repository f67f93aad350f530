"""The kinematic chain, compiled: link frames, the tool's pose and its Jacobian.

`pack_chain` makes the chain of n joints: a row for each joint's point and axis at zero, and a last
row for the end frame's pose at zero (3 × 4, by rows). Kernels read the first n values of `q` [rad],
and write into their last argument.
"""

import math

import numpy as np

from so106_core.arrays import Array
from so106_core.compiled import kernel
from so106_core.robot import TWIST_SIZE, Figures


def pack_chain(figures: Figures, end: Array | None = None) -> Array:
    """Pack the geometry. `end` is the end frame's 4 × 4 pose at zero, `tcp` by default."""
    chain = np.zeros((figures.dof + 1, 12))
    for row, joint in zip(chain, figures.joints, strict=False):
        row[:3], row[3:6] = joint.point, joint.axis
    chain[-1] = (figures.tcp if end is None else end)[:3].ravel()
    return chain


@kernel(fastmath=True)
def link_frames(chain: Array, q: Array, frames: Array) -> None:
    """Fill `frames` with each link's rigid motion (3 × 4) away from the zero pose.

    A point p of link i (0 is the base), given at zero, lies at frames[i] @ [p, 1] in `base_link`.
    """
    frames[0] = 0.0
    frames[0, 0, 0] = frames[0, 1, 1] = frames[0, 2, 2] = 1.0
    for i in range(len(chain) - 1):
        px, py, pz = chain[i, 0], chain[i, 1], chain[i, 2]
        x, y, z = chain[i, 3], chain[i, 4], chain[i, 5]
        s, c = math.sin(q[i]), math.cos(q[i])
        for row in range(3):
            # Turn each row of the parent's rotation about the axis (Rodrigues' formula).
            a, b, d = frames[i, row, 0], frames[i, row, 1], frames[i, row, 2]
            along = (a * x + b * y + d * z) * (1.0 - c)
            u = a * c + (b * z - d * y) * s + x * along
            v = b * c + (d * x - a * z) * s + y * along
            w = d * c + (a * y - b * x) * s + z * along
            frames[i + 1, row, 0], frames[i + 1, row, 1], frames[i + 1, row, 2] = u, v, w
            frames[i + 1, row, 3] = frames[i, row, 3] + (a - u) * px + (b - v) * py + (d - w) * pz


@kernel(fastmath=True)
def end_pose(chain: Array, frames: Array, pose: Array) -> None:
    """Fill `pose` (4 × 4) with the end frame in `base_link`, from `link_frames`' result."""
    for row in range(3):
        for column in range(4):
            total = frames[-1, row, 3] if column == 3 else 0.0
            for k in range(3):
                total += frames[-1, row, k] * chain[-1, 4 * k + column]
            pose[row, column] = total
        pose[3, row] = 0.0
    pose[3, 3] = 1.0


@kernel(fastmath=True)
def point_jacobian(chain: Array, frames: Array, x: float, y: float, z: float, out: Array) -> None:
    """Fill `out` (6 × n) for the point (x, y, z) of `base_link` as if fixed to the last link.

    Rows 0-2 are its velocity [m/rad] and rows 3-5 the angular velocity, along `base_link`'s axes.
    """
    for i in range(len(chain) - 1):
        for row in range(3):
            out[row, i] = frames[i, row, 3]
            out[3 + row, i] = 0.0
            for k in range(3):
                out[row, i] += frames[i, row, k] * chain[i, k]
                out[3 + row, i] += frames[i, row, k] * chain[i, 3 + k]
        rx, ry, rz = x - out[0, i], y - out[1, i], z - out[2, i]
        out[0, i] = out[4, i] * rz - out[5, i] * ry
        out[1, i] = out[5, i] * rx - out[3, i] * rz
        out[2, i] = out[3, i] * ry - out[4, i] * rx


@kernel
def pose_and_jacobian(chain: Array, q: Array, pose: Array, jacobian: Array) -> None:
    """Fill the end frame's `pose` (4 × 4) and its `jacobian` (6 × n, as `point_jacobian`)."""
    frames = np.empty((len(chain), 3, 4))
    link_frames(chain, q, frames)
    end_pose(chain, frames, pose)
    point_jacobian(chain, frames, pose[0, 3], pose[1, 3], pose[2, 3], jacobian)


def forward(chain: Array, q: Array) -> tuple[Array, Array]:
    """Return the end frame's 4 × 4 pose and 6 × n Jacobian."""
    pose, jacobian = np.empty((4, 4)), np.empty((TWIST_SIZE, len(chain) - 1))
    pose_and_jacobian(chain, q, pose, jacobian)
    return pose, jacobian
