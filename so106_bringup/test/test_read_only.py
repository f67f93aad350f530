"""With nowhere to keep compiled kernels or ROS's logs, so106 still runs."""

import os
import subprocess
import sys

PROGRAM = """
import rclpy
import so106_ros
from so106_core.compiled import kernel

@kernel
def double(x):
    return 2 * x

rclpy.init()
print(double(21))
"""


def test_a_kernel_compiles_and_ros_starts(tmp_path):
    """Files stand where the folders would be made, since permissions do not stop root."""
    (tmp_path / "program.py").write_text(PROGRAM)
    for name in ("home", "__pycache__"):
        (tmp_path / name).touch()
    others = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "ROS_HOME", "ROS_LOG_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in others}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, tmp_path / "program.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout == "42\n", done.stderr
    assert "set NUMBA_CACHE_DIR" in done.stderr
