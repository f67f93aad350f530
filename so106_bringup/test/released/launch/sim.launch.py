"""The stack on the MuJoCo simulator."""

from launch import LaunchDescription
from so106_bringup.launching import describe


def generate_launch_description() -> LaunchDescription:
    return describe(backend="sim")
