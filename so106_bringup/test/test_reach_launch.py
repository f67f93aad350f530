"""The reach scenario on `sim.launch.py`, by launch_testing."""

import os
import unittest
from contextlib import closing
from pathlib import Path

import pytest

pytest.importorskip(
    "launch_ros", reason="launch_ros is not installed: it comes with a ROS 2 install"
)

import launch_testing
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_testing.actions import ReadyToTest

from launch import LaunchDescription
from running_stack import reach_all
from so106_bringup.nodes import Options
from so106_bringup.startup import private_namespace, wait_for_nodes
from so106_ros import topics
from so106_ros.runtime.observer import Observer


@pytest.mark.launch_test
def generate_test_description():
    # launch_testing runs no pytest fixtures.
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ.setdefault("ROS_DOMAIN_ID", str(1 + os.getpid() % 100))
    namespace = private_namespace("test")
    source = PythonLaunchDescriptionSource(str(Path(__file__).parents[1] / "launch/sim.launch.py"))
    stack = IncludeLaunchDescription(source, launch_arguments=[("namespace", namespace)])
    return LaunchDescription([stack, ReadyToTest()]), {"namespace": namespace}


class TestReach(unittest.TestCase):
    def test_twenty_poses_settle(self, namespace):
        with closing(Observer(namespace)) as observer:
            observer.advertise(topics.TARGET_POSE)
            wait_for_nodes(observer, [row.name for row in Options().nodes()], 240.0)
            self.assertEqual([result.settled for result in reach_all(observer)], [True] * 20)


@launch_testing.post_shutdown_test()
class TestShutdown(unittest.TestCase):
    def test_every_node_ends_cleanly(self, proc_info):
        launch_testing.asserts.assertExitCodes(proc_info)
