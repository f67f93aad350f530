"""Pick up a 3 cm cube, and put it down 15 cm to the left.

Start the arm with `so106 up --scene cube`.
Then run `python examples/pick_and_place.py [NAMESPACE]`.
"""

import sys

import numpy as np

from so106_description.arrays import Array
from so106_ros import Arm

CUBE_M, PLACE_M = (0.28, -0.045), (0.26, 0.105)
ABOVE_M, LOW_M = 0.07, 0.015
SIN, COS = np.sin(0.4), np.cos(0.4)  # Straight down, the tool could not reach so high here.


def pointing_down(x: float, y: float, z: float) -> Array:
    """The tool's pose: down and a little forward, with the jaws opening along the base's y."""
    return np.array([[0, -COS, SIN, x], [-1, 0, 0, y], [0, -SIN, -COS, z], [0, 0, 0, 1]])


with Arm(*sys.argv[1:]) as arm:
    arm.grip(0.06, wait=False)
    arm.move_to(pointing_down(*CUBE_M, ABOVE_M))  # The planner finds the way.
    arm.move_to(pointing_down(*CUBE_M, LOW_M), straight=True)
    grip = arm.grip(0.0, force_n=15.0)
    if not grip.grasped:
        sys.exit("There is no cube: start the arm with `so106 up --scene cube`")
    print(f"Holding something {1e3 * grip.opening_m:.0f} mm wide")

    for place, height_m in ((CUBE_M, ABOVE_M), (PLACE_M, ABOVE_M), (PLACE_M, LOW_M + 0.001)):
        arm.move_to(pointing_down(*place, height_m), straight=True)
    arm.grip(0.06)
    arm.move_to(pointing_down(*PLACE_M, ABOVE_M), straight=True)
    print("Placed")
