"""The choice between the two closed forms, for kernels that serve either arm."""

import numpy as np

from so106_core.arrays import Array
from so106_core.compiled import kernel
from so106_ik.closed_form import NO_ANSWER, TABLE_SHAPE, is_answer
from so106_ik.closed_form import fill_table as fill_for_six
from so106_ik.five_joints import fill_table as fill_for_five
from so106_ik.geometry import FOLDS, JOINTS


@kernel
def fill_table(geometry: Array, pose: Array, near: Array, table: Array) -> None:
    """Fill `table` with each fold's answer. With five joints, one may give up some orientation."""
    if len(near) == JOINTS:
        fill_for_six(geometry, pose, near, False, table)
    else:
        fill_for_five(geometry, pose, table)


@kernel
def nearest_answer(geometry: Array, pose: Array, near: Array, folds: int, out: Array) -> int:
    """Write the answer nearest `near` to `out`, from these folds. Return its slot or NO_ANSWER."""
    table = np.empty(TABLE_SHAPE)
    fill_table(geometry, pose, near, table)
    best, least = NO_ANSWER, np.inf
    for slot in range(FOLDS):
        if folds >> slot & 1 and is_answer(table, slot):
            distance = 0.0
            for i in range(len(near)):
                distance += (table[slot, i] - near[i]) ** 2
            if distance < least:
                best, least = slot, distance
                for i in range(len(near)):
                    out[i] = table[slot, i]
    return best
