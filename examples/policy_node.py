"""A policy with slow, jittery inference that still moves the arm smoothly.

Each chunk is timed from the observation that it was made from, and outlasts the next inference.
The controller skips the steps that are past, and splices the rest into the running motion.

Start the arm with `so106 up`, then run `python examples/policy_node.py [NAMESPACE]`.
"""

import sys
import time

import numpy as np

from so106_description.arrays import Array
from so106_ros import Arm

RATE_HZ, STEPS, DURATION_S = 30, 30, 4.0
SWING_RAD = np.array([0.6, -0.2, -0.2, 0.3, 0.4, 0.5])
random = np.random.default_rng(0)


def infer(start: Array, elapsed_s: float) -> Array:
    """Stands for a network: it takes 100 to 300 ms, and no two answers quite agree."""
    time.sleep(random.uniform(0.1, 0.3))
    times_s = elapsed_s + (np.arange(STEPS) + 1) / RATE_HZ
    swing = np.sin(np.pi * np.minimum(times_s / DURATION_S, 1.0)) ** 4
    return start + np.outer(swing, SWING_RAD) + random.normal(0.0, 0.003, 6)


with Arm(*sys.argv[1:]) as arm:
    arm.home()
    first = state = arm.state
    chunk = None
    while state.time_s < first.time_s + DURATION_S:
        actions = infer(first.reference[:6], state.time_s - first.time_s)
        if chunk:  # Real-time chunking conditions the next inference on this count.
            print(f"{chunk.consumed} of the last {chunk.steps} steps were used")
        chunk = arm.send_chunk(actions, RATE_HZ, start_s=state.time_s)
        state = arm.state
    if chunk:
        chunk.wait()
