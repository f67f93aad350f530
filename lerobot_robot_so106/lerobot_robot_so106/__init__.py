"""The SO-106 motion layer for LeRobot: a robot, a camera, environments and a rollout."""

from lerobot_robot_so106.chunks import ChunkRollout, ChunkRolloutConfig
from lerobot_robot_so106.config_so106 import SO106Config
from lerobot_robot_so106.env import SO106EnvConfig
from lerobot_robot_so106.ros_camera import RosCamera, RosCameraConfig
from lerobot_robot_so106.so106 import SO106

__all__ = [
    "SO106",
    "ChunkRollout",
    "ChunkRolloutConfig",
    "RosCamera",
    "RosCameraConfig",
    "SO106Config",
    "SO106EnvConfig",
]
