"""What the arm touches, by MuJoCo's own account."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

import mujoco
import numpy as np

from so106_core.arrays import Array
from so106_core.robot import TWIST_SIZE


@dataclass(frozen=True, eq=False)
class Contact:
    """One point where the arm touches something. Vectors are in `base_link`."""

    link: str  # A link of the arm, `left_finger` or `right_finger`.
    other: str  # `table`, an obstacle's name, or another link.
    with_itself: bool
    position: Array  # m
    normal: Array  # Unit vector, pointing into the link.
    force: Array  # N, on the link
    slip: Array  # m/s: how the link slides over the other surface
    depth: float  # m
    friction: float  # The coefficient.


def find_contacts(
    model: mujoco.MjModel, data: mujoco.MjData, names: Sequence[str], arm: Set[int]
) -> list[Contact]:
    """List the contacts that involve a geom in `arm`. `names` has one name for each geom."""
    found = []
    for i in range(data.ncon):
        contact = data.contact[i]
        other, link = contact.geom.tolist()  # MuJoCo's normal points into the second geom.
        frame = contact.frame.reshape(3, 3).copy()
        if link not in arm:
            other, link, frame = link, other, -frame
        if link not in arm:
            continue
        force = np.empty(TWIST_SIZE)
        mujoco.mj_contactForce(model, data, i, force)
        row = contact.efc_address
        # With elliptic cones, a contact's rows are its normal and then its two tangents.
        slip = data.efc_vel[row + 1 : row + 3] @ frame[1:] if row >= 0 else np.zeros(3)
        found.append(
            Contact(
                link=names[link],
                other=names[other],
                with_itself=other in arm,
                position=contact.pos.copy(),
                normal=frame[0],
                force=force[:3] @ frame,
                slip=slip,
                depth=-float(contact.dist),
                friction=float(contact.friction[0]),
            )
        )
    return found
