"""Wipe a circle on the table with a steady push, without knowing the table's exact height.

Start the arm with `so106 up`, then run `python examples/wipe_table.py [NAMESPACE]`.
"""

import sys
import time

import numpy as np

from so106_ros import Arm

RATE_HZ, DURATION_S, RADIUS_M = 50, 3.0, 0.03
DEPTH_M = 0.03  # The target lies this far inside the table: 4.5 N, on a spring of 150 N/m.

above = np.array([[0, -1, 0, 0.25], [-1, 0, 0, 0], [0, 0, -1, 0.03], [0, 0, 0, 1]])
pressing = above.copy()
pressing[2, 3] = -DEPTH_M
turn = np.pi * (1 - np.cos(np.linspace(0, np.pi, round(RATE_HZ * DURATION_S))))  # Rest to rest.
circle = np.tile(pressing, (len(turn), 1, 1))
circle[:, 0, 3] += RADIUS_M * (np.cos(turn) - 1)
circle[:, 1, 3] += RADIUS_M * np.sin(turn)

with Arm(*sys.argv[1:]) as arm:
    arm.move_to(above)
    arm.configure(mode="impedance")
    arm.stream_stiffness([400, 400, 150, 6, 6, 6])  # Soft only into the table.
    arm.send_pose_chunk(np.linspace(above, pressing, RATE_HZ), RATE_HZ).wait()

    wiping, forces_n = arm.send_pose_chunk(circle, RATE_HZ), []
    while not wiping.ended:
        forces_n.append(arm.state.wrench[2])
        time.sleep(0.05)
    wiping.wait()  # Raises if it failed.

    arm.move_to(above, straight=True)
    arm.configure(mode="position")
    print(f"Pushed with {np.median(forces_n):.1f} N")
