"""The planner and scene nodes, over ROS."""

import numpy as np
import pytest
from nav_msgs.msg import Path
from rclpy.serialization import deserialize_message
from visualization_msgs.msg import Marker, MarkerArray

from so106_description.scene_file import load_scene
from so106_ik import Kinematics
from so106_ros import clock, topics
from so106_ros.wire.geometry import encode_pose

RIGHT = np.array(load_scene("wall").start) * [-1, 1, 1, 1, 1, 1]


@pytest.fixture(scope="module")
def rig(start_rig):
    with start_rig(scene="wall", only=("sim", "controller", "scene", "planner")) as running:
        yield running


def ball(number, position=(2.0, 0.0, 0.0), diameter=0.1):
    marker = Marker(ns="ball", id=number, type=Marker.SPHERE)
    point, scale = marker.pose.position, marker.scale
    point.x, point.y, point.z = map(float, position)
    scale.x = scale.y = scale.z = diameter
    return marker


def scene_names(rig):
    return {m.ns for m in rig.message(topics.SCENE).markers if m.action == Marker.ADD}


def outcome(rig, pose):
    """Send a pose goal, and return the status in which that very goal ends."""
    count = rig.status(topics.PLANNER_STATUS).values["goals"]
    rig.publish(topics.GOAL_POSE, encode_pose(clock.now(), pose))

    def ended():
        status = rig.status(topics.PLANNER_STATUS)
        return status if status.values["goals"] > count and status.state != "moving" else None

    return rig.wait(ended, "the goal to end")


def test_a_published_obstacle_blocks_a_goal_until_it_is_deleted(rig):
    pose = Kinematics().fk(RIGHT)
    paths = rig.watch(topics.PLANNER_PATH)
    rig.publish(topics.OBSTACLES, MarkerArray(markers=[ball(1, pose[:3, 3])]))
    rig.wait(lambda: scene_names(rig) == {"wall", "ball"}, "the ball to be in the scene")
    blocked = outcome(rig, pose)
    assert blocked.state == "blocked" and "ball/1" in blocked.values["reason"]

    delete = Marker(ns="ball", id=1, action=Marker.DELETE)
    rig.publish(topics.OBSTACLES, MarkerArray(markers=[delete]))
    rig.wait(lambda: scene_names(rig) == {"wall"}, "the ball to go")
    assert outcome(rig, pose).state == "reached"
    assert Kinematics().fk(rig.joints(topics.REFERENCE).position[:6]) == pytest.approx(
        pose, abs=3e-3
    )
    longest = max((deserialize_message(data, Path).poses for data in paths.copy()), key=len)
    end = longest[-1].pose.position
    assert (end.x, end.y, end.z) == pytest.approx(pose[:3, 3], abs=1e-3)


@pytest.mark.parametrize(
    ("markers", "words"),
    [([ball(2), ball(3, diameter=-1.0)], "ball/3"), ([ball(i) for i in range(500)], "500")],
)
def test_bad_or_too_many_obstacles_are_refused_whole(rig, markers, words):
    rig.publish(topics.OBSTACLES, MarkerArray(markers=markers))
    rig.wait(lambda: words in rig.status(topics.SCENE_STATUS).values["last_refusal"], "a refusal")
    assert rig.status(topics.SCENE_STATUS).values["obstacles"] == 1


def test_the_horizon_and_the_guide_are_checked_parameters(rig):
    assert not rig.set_parameter("planner", "horizon_s", 0.0).successful
    assert not rig.set_parameter("planner", "guide", "off").successful
    assert rig.set_parameter("planner", "horizon_s", 1).successful
