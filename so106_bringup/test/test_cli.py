"""The `so106` command's help, with and without ROS."""

import subprocess
import sys

import pytest

from so106_bringup.cli import COMMANDS, main

WITHOUT_ROS = """
import sys
sys.modules["rclpy"] = None
from so106_bringup.cli import main
sys.exit(main(sys.argv[1:]))
"""


def without_ros(*arguments):
    command = [sys.executable, "-c", WITHOUT_ROS, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([name, "--help"])
    own = capsys.readouterr().out
    assert main(["--help"]) == 0
    row = next(row for row in capsys.readouterr().out.splitlines() if row.startswith(f"  {name} "))
    assert row.split(maxsplit=1)[1] in own


def test_help_needs_no_ros():
    assert "calibrate" in without_ros("--help").stdout
    assert "--scene" in without_ros("up", "--help").stdout


@pytest.mark.parametrize("name", ["up", "demo", "home", "park", "status", "stop", "resume", "set"])
def test_without_ros_a_command_says_what_to_install(name):
    result = without_ros(name)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "[ros]" in result.stderr
