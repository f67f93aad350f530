"""Draw a square on paper at a steady speed, with a pen that a soft spring keeps down.

Start the arm with `so106 up --tool examples/pen.yaml --scene examples/desk.yaml`, then run
`python examples/draw_with_pen.py [NAMESPACE]`.
"""

import sys

import numpy as np

from so106_ros import Arm

SPEED_M_S, HALF_M = 0.05, 0.03
DEPTH_M = 0.01  # The path lies this far under the paper: 1.5 N, on a spring of 150 N/m.


def pen(x_m, y_m, z_m):
    """The pen, pointing down, with its tip here on the paper."""
    return np.array([[0, -1, 0, x_m], [-1, 0, 0, y_m], [0, 0, -1, z_m], [0, 0, 0, 1]])


corners = HALF_M * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1], [-1, -1]])

with Arm(*sys.argv[1:]) as arm:
    above = pen(*corners[0], 0.03)
    arm.move_to(above, frame="paper")
    arm.configure(mode="impedance")
    arm.stream_stiffness([500, 500, 150, 10, 10, 10])  # Soft only into the paper.
    square = [pen(x_m, y_m, -DEPTH_M) for x_m, y_m in corners]
    arm.move_to(square[0], speed_m_s=SPEED_M_S, frame="paper")
    arm.move_through(square[1:], SPEED_M_S, blend_m=0.005, frame="paper")
    arm.move_to(above, speed_m_s=SPEED_M_S, frame="paper")
    arm.configure(mode="position")
    print(f"Drew a square of {2e3 * HALF_M:.0f} mm")
