"""Figures with five joints, for code that must take the count from them."""

from dataclasses import replace

import numpy as np

from so106_description.figures import load_figures

YAW = 4
_SIX = load_figures()
# The SO-106 with no `wrist_yaw` and no link for it, so its tool is where the yaw's zero puts it.
FIVE_JOINTS = replace(
    _SIX,
    joints=_SIX.joints[:YAW] + _SIX.joints[YAW + 1 :],
    poses={name: np.delete(q, YAW) for name, q in _SIX.poses.items()},
)
