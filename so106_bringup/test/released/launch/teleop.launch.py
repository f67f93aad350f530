"""The stack with teleoperation and rviz, on the simulator unless `backend:=hardware`."""

from launch import LaunchDescription
from so106_bringup.launching import describe


def generate_launch_description() -> LaunchDescription:
    return describe(teleop=True)
