"""The client for scripts and policy nodes."""

from so106_ros.client.arm import Arm
from so106_ros.client.link import ArmState
from so106_ros.client.motion import Grip, Motion, MotionFailed
from so106_ros.client.sim import Sim

__all__ = ["Arm", "ArmState", "Grip", "Motion", "MotionFailed", "Sim"]
