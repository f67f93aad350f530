"""Packs the arm and the obstacles into the one array that the clearance kernels read.

Its rows, in order: a header, the pairs to watch, the arm's boxes, the chain, and a bounding-box
tree whose leaves are the obstacles.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from so106_core.arrays import Array, floats
from so106_core.chain import pack_chain
from so106_core.robot import Figures, Jaws
from so106_core.scene import Obstacle

WIDTH = 24
# Columns of the header, which is row 0: three counts, and the rows at which three parts begin.
DOF, PAIRS, WORLD_PAIRS, FIRST_BOX, CHAIN, TREE = range(6)

# Columns of a shape: an arm's box, or a tree node, which is only its bounds unless it is a leaf.
LOW, HIGH, CENTRE, HALF, AXES, KIND, INDEX = 0, 3, 6, 9, 12, 21, 22
LINK, SLIDE = 0, 3  # An arm's box has these in place of bounds. It slides by SLIDE × opening.
RAISE = KIND  # If an arm's box has this, it is a part, with axes of its own.
# A hinged box has axes too. Its CENTRE is on the hinge, and it lies OFFSET along its own x and z
# from there. It turns about its −y by TURN × opening.
OFFSET, TURN = 1, INDEX
BOX, CYLINDER, SPHERE = 0, 1, 2
_KINDS = {"box": BOX, "cylinder": CYLINDER, "sphere": SPHERE}
# Columns of a pair. OTHER is a box, or else TABLE or OBSTACLES.
OWN, OTHER, GAIN, LEVERS = 0, 1, 2, 3
TABLE, OBSTACLES = -1, -2

CLOSE_GAIN = 10.0  # The gap between the links of `Figures.close_pairs` counts this many times.
# A held object is checked as if it were this much higher. So it keeps the margins from all sides,
# but can just touch a surface under it, to be set down.
RAISED_M = 0.0075
_MOUNTED_M, _FAR_M = RAISED_M + 0.012, 1e9
_CORNERS = floats(list(itertools.product((-1, 1), repeat=3)))


class ArmBox(NamedTuple):
    """One box of the arm, at the zero pose with the jaws closed."""

    name: str
    link: int  # 0 is the base.
    centre: Array
    half_size: Array
    slide: Array  # The centre's motion for each metre of opening.
    axes: Array | None = None  # A part's, as columns. The other boxes' are those of `base_link`.
    hinge: Array | None = (
        None  # A hinged jaw's, which also has axes: a point abreast of its centre.
    )


def arm_boxes(figures: Figures, held: Sequence[Obstacle] = ()) -> list[ArmBox]:
    """List the arm's boxes, from the base to the fingers, and then what the tool carries."""
    links = [figures.base, *(joint.link for joint in figures.joints)]
    boxes = [
        ArmBox(link.name, index, box.centre, box.half_size, np.zeros(3))
        for index, link in enumerate(links)
        for box in link.boxes
    ]
    if figures.jaws:
        boxes += (box for side in (1, -1) for box in _finger_boxes(figures, figures.jaws, side))
    for part in (*figures.parts, *held):
        pose, name = figures.tcp @ part.pose, f"the tool's {part.name!r}"
        size = floats(part.half_size)
        boxes.append(ArmBox(name, figures.dof, pose[:3, 3], size, np.zeros(3), pose[:3, :3]))
    return boxes


def _finger_boxes(figures: Figures, jaws: Jaws, side: int) -> Iterator[ArmBox]:
    pose = figures.flange @ jaws.pose(side, 0.0)
    rotation, origin = pose[:3, :3], pose[:3, 3]
    slide = np.zeros(3) if jaws.hinge else side * rotation[:, 0] / 2
    for box in jaws.boxes(side):
        centre, half_size = origin + rotation @ box.centre, np.abs(rotation) @ box.half_size
        finger = ArmBox("a finger", figures.dof, centre, half_size, slide)
        if jaws.hinge and side < 0:
            hinge = origin + rotation @ np.where([1, 0, 1], jaws.hinge.point, box.centre)
            finger = finger._replace(half_size=box.half_size, axes=rotation, hinge=hinge)
        yield finger


def _levers(figures: Figures, box: ArmBox) -> Array:
    """Bound, over all poses, how far the box reaches from each joint's axis [m]."""
    closed = box.centre + _CORNERS * box.half_size @ (np.eye(3) if box.axes is None else box.axes.T)
    points = np.vstack([closed, closed + box.slide * (figures.jaws.stroke if figures.jaws else 0)])
    levers, beyond = np.zeros(figures.dof), 0.0
    if box.hinge is not None:
        points, beyond = box.hinge[None], float(np.linalg.norm(closed - box.hinge, axis=1).max())
    for i in reversed(range(box.link)):
        joint = figures.joints[i]
        offsets = points - joint.point
        levers[i] = np.linalg.norm(np.cross(offsets, joint.axis), axis=1).max() + beyond
        beyond += np.linalg.norm(offsets, axis=1).max()
        points = joint.point[None]
    return levers


def _mounted_beside(part: ArmBox, link: ArmBox) -> bool:
    """Whether a part of the tool is so near a link of the wrist that it is never clear of it."""
    assert part.axes is not None
    gaps = np.abs(part.centre - link.centre) - np.abs(part.axes) @ part.half_size - link.half_size
    return bool(gaps.max() < _MOUNTED_M)


@lru_cache(maxsize=8)
def _pack_arm(figures: Figures, held: tuple[Obstacle, ...]) -> Array:
    boxes = arm_boxes(figures, held)
    levers = [_levers(figures, box) for box in boxes]
    # No joint changes the base's distance to anything, or the shoulder's to the table.
    pairs = [[i, TABLE, 1, 0, *levers[i][1:]] for i, box in enumerate(boxes) if box.link > 1]
    pairs += [[i, OBSTACLES, 1, *levers[i]] for i, box in enumerate(boxes) if box.link > 0]
    world_pairs, links = len(pairs), [figures.base.name, *(j.link.name for j in figures.joints)]
    for (i, inner), (j, outer) in itertools.combinations(enumerate(boxes), 2):
        names = {links[inner.link], links[outer.link]}
        apart = outer.link > inner.link + 1 and names not in figures.excluded_pairs
        carried = outer.axes is not None and outer.hinge is None and inner.link < figures.dof
        if apart or (carried and not _mounted_beside(outer, inner)):
            gain = CLOSE_GAIN if names in figures.close_pairs else 1.0
            pairs.append([j, i, gain, *(gain * levers[j] * (np.arange(figures.dof) >= inner.link))])

    first_box, chain = 1 + len(pairs), 1 + len(pairs) + len(boxes)
    rows = np.zeros((chain + figures.dof + 1, WIDTH))
    rows[0, : TREE + 1] = figures.dof, len(pairs), world_pairs, first_box, chain, len(rows)
    rows[1:first_box, : LEVERS + figures.dof] = pairs
    for row, box in zip(rows[first_box:], boxes, strict=False):
        row[LINK], row[SLIDE:AXES] = box.link, [*box.slide, *box.centre, *box.half_size]
        if box.axes is not None:
            row[AXES:RAISE], row[RAISE] = box.axes.T.ravel(), RAISED_M
            if box.hinge is not None:
                row[OFFSET:SLIDE] = ((box.centre - box.hinge) @ box.axes)[::2]
                row[CENTRE:HALF], row[RAISE], row[TURN] = box.hinge, 0.0, figures.gearing[-1]
    rows[chain:, :12] = pack_chain(figures)
    return rows


def _pack_tree(obstacles: Sequence[Obstacle]) -> Array:
    """Return a complete binary tree: node i has the children 2i and 2i + 1, and row 0 is unused."""
    count = len(obstacles)
    leaves = 1 << max(count - 1, 0).bit_length()
    tree = np.zeros((2 * leaves, WIDTH))
    tree[:, LOW:HIGH], tree[:, HIGH:CENTRE] = _FAR_M, -_FAR_M
    if not count:
        return tree
    table = floats([(*o.position, *o.rotation, _KINDS[o.shape], *o.half_size) for o in obstacles])
    centres, halves = table[:, :3], table[:, 7:]
    axes = Rotation.from_rotvec(table[:, 3:6]).as_matrix().transpose(0, 2, 1)
    reach = np.einsum("nij,ni->nj", np.abs(axes), halves)
    bounds = [centres - reach, centres + reach]
    tree[leaves : leaves + count, : INDEX + 1] = np.column_stack(
        [*bounds, centres, halves, axes.reshape(-1, 9), table[:, 6], np.arange(count)]
    )
    # Halve each group along its longest side. The empty leaves stay at the end.
    order = np.arange(leaves)
    places = np.vstack([centres, np.full((leaves - count, 3), np.nan)])
    for level in range(leaves.bit_length() - 1):
        groups = order.reshape(1 << level, -1)
        points, group = places[groups], np.arange(1 << level)
        sides = np.fmax.reduce(points, axis=1) - np.fmin.reduce(points, axis=1)
        ranks = points[group, :, sides.argmax(axis=1)].argsort(axis=1)
        order = groups[group[:, None], ranks].ravel()
    tree[leaves:] = tree[leaves + order]
    while first := leaves // 2:
        left, right = tree[leaves : 2 * leaves : 2], tree[leaves + 1 : 2 * leaves : 2]
        tree[first:leaves, LOW:HIGH] = np.minimum(left[:, LOW:HIGH], right[:, LOW:HIGH])
        tree[first:leaves, HIGH:CENTRE] = np.maximum(left[:, HIGH:CENTRE], right[:, HIGH:CENTRE])
        leaves = first
    return tree


def pack(figures: Figures, obstacles: Sequence[Obstacle], held: tuple[Obstacle, ...]) -> Array:
    """Return the packed array."""
    return np.vstack([_pack_arm(figures, held), _pack_tree(obstacles)])
