"""Folds: the eight ways in which the arm can hold one pose. Singularities lie between them."""

from __future__ import annotations

import math
from enum import IntEnum

from so106_core.arrays import Array
from so106_core.compiled import kernel
from so106_core.errors import Refusal
from so106_ik import geometry as at
from so106_ik.geometry import FOLDS, JOINTS, SIGN

# The bit that each choice sets in a fold's number.
BACK, DOWN, FLIPPED = 4, 2, 1

_SHOULDER_M_PER_RAD = 0.075  # The wrist's distance from the shoulder's singularity, as an angle.


class Fold(IntEnum):
    """Shoulder, elbow and wrist. The number is the fold's slot in `Kinematics.solve_batch`.

    Shoulder: the wrist is in front of the pan axis, or the arm leans back over it.
    Elbow: bent the way it is at zero (up), or past straight (down).
    Wrist: `wrist_yaw` is within 90° of zero (direct), or beyond (flipped).
    With five joints, the tool point stands in for the wrist, which is always direct.
    """

    FRONT_UP_DIRECT = 0
    FRONT_UP_FLIPPED = 1
    FRONT_DOWN_DIRECT = 2
    FRONT_DOWN_FLIPPED = 3
    BACK_UP_DIRECT = 4
    BACK_UP_FLIPPED = 5
    BACK_DOWN_DIRECT = 6
    BACK_DOWN_FLIPPED = 7

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    @classmethod
    def parse(cls, fold: Fold | int | str) -> Fold:
        """Return the fold with this slot, or with a name such as "front-up-direct"."""
        try:
            return cls[fold.upper().replace("-", "_")] if isinstance(fold, str) else cls(fold)
        except (KeyError, ValueError):
            raise Refusal(f"unknown fold {fold!r}: choose {', '.join(map(str, cls))}") from None


@kernel
def fold_depths(geometry: Array, q: Array) -> tuple[float, float, float]:
    """Return how far q is on the front, up and direct side of each singularity [about rad]."""
    g = geometry
    lift, elbow = g[SIGN + 1] * q[1], g[SIGN + 2] * q[2]
    pitch, bend = lift + elbow + g[SIGN + 3] * q[3], elbow + g[at.BEND_AT_ZERO]
    ahead = g[at.SHOULDER] + g[at.UPPER_ARM] * math.cos(lift + g[at.UPPER_ARM_ANGLE])
    ahead += g[at.FOREARM] * math.cos(lift + g[at.UPPER_ARM_ANGLE] + bend)
    ahead += g[at.WRIST] * math.cos(pitch) - g[at.WRIST + 1] * math.sin(pitch)
    if len(q) < JOINTS:  # It is the tool point that counts, and the wrist has one way only.
        roll = g[SIGN + 4] * q[4]
        ahead += (g[at.TIP] * math.sin(roll) + g[at.TIP + 1] * math.cos(roll)) * math.sin(pitch)
        return ahead / _SHOULDER_M_PER_RAD, math.sin(bend), 1.0
    return ahead / _SHOULDER_M_PER_RAD, math.sin(bend), math.cos(q[4])


@kernel
def fold_of(geometry: Array, q: Array) -> int:
    """Return the slot of the fold that q is on."""
    ahead, up, direct = fold_depths(geometry, q)
    return BACK * (ahead < 0.0) + DOWN * (up < 0.0) + FLIPPED * (direct < 0.0)


@kernel
def on_folds(geometry: Array, q: Array, folds: int, slack_rad: float) -> bool:
    """Whether q is on one of the folds whose bits are set, or within `slack_rad` of its edge."""
    ahead, up, direct = fold_depths(geometry, q)
    for slot in range(FOLDS):
        depth = min(
            -ahead if slot & BACK else ahead,
            -up if slot & DOWN else up,
            -direct if slot & FLIPPED else direct,
        )
        if folds >> slot & 1 and depth > -slack_rad:
            return True
    return False
