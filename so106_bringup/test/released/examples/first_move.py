"""Go home, lift the tool 5 cm in a straight line, and work the gripper.

Start the arm with `so106 up`, then run `python examples/first_move.py [NAMESPACE]`.
"""

import sys

from so106_ros import Arm

with Arm(*sys.argv[1:]) as arm:
    arm.home()
    pose = arm.state.pose
    pose[2, 3] += 0.05
    arm.move_to(pose, straight=True)
    arm.grip(0.06)
    arm.grip(0.0)
    print("The tool is at", arm.state.pose[:3, 3].round(3), "m")
