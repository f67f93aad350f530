"""A policy for `so106 eval`: step toward the goal, slowing down near it. No ROS.

so106 eval examples/eval_sweep.yaml --policy examples/eval_policy.py:toward_goal
"""

import numpy as np

from so106_description.arrays import Array
from so106_lab.evaluation import Observation

GAIN_PER_S, MAX_SPEED_M_S = 3.0, 0.2


def toward_goal(seen: Observation) -> Array:
    """Return tool deltas: a row of x, y, z [m] and an axis-angle turn [rad] for each step."""
    gap = seen.goal[:3, 3] - seen.pose[:3, 3]
    actions = np.zeros((seen.steps, 6))
    for action in actions:
        velocity = GAIN_PER_S * gap
        velocity /= max(np.linalg.norm(velocity) / MAX_SPEED_M_S, 1.0)
        action[:3] = velocity / seen.rate_hz
        gap -= action[:3]
    return actions
