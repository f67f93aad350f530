"""The stack on a real arm: `port:=/dev/ttyACM0`."""

from launch import LaunchDescription
from so106_bringup.launching import describe


def generate_launch_description() -> LaunchDescription:
    return describe(backend="hardware")
