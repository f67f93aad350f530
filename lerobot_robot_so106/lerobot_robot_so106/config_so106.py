"""The robot's settings, which LeRobot's commands take as `--robot.<name>`."""

from dataclasses import dataclass, field
from pathlib import Path

from lerobot.cameras import CameraConfig
from lerobot.robots import RobotConfig


@RobotConfig.register_subclass("so106")
@dataclass
class SO106Config(RobotConfig):
    # The ROS namespace that `so106 up` runs in.
    namespace: str = ""
    # The arm that it runs: so106, so101 or a robot file.
    robot: str = "so106"
    # The tool that it runs with: gripper or none.
    tool: str = "gripper"
    # The calibration file that it runs with. With no file, the ranges are the model's joint limits.
    calibration: Path | None = None
    # Degrees, or else -100 to 100. The gripper is 0 to 100 in both.
    use_degrees: bool = True
    # Radians, and metres for the gripper, as on the ROS topics. It overrides use_degrees.
    use_radians: bool = False
    # How long to wait for the arm when connecting, in seconds.
    timeout_s: float = 10.0
    # The tool's speed with a gamepad's stick at its end or a key held down, in m/s.
    jog_speed_m_s: float = 0.1
    # The folder of the dataset that is being recorded. The session ends before its disk is full.
    watch_disk: Path | None = None
    cameras: dict[str, CameraConfig] = field(default_factory=dict)
