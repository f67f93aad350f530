"""A node dies or freezes in mid-motion. benchmarks/faults.py runs every case, on both back ends."""

import time

import numpy as np
import pytest

from fault_scenario import strike
from running_stack import START_TIMEOUT_S
from so106_core.interface.commands import Chunk
from so106_core.interface.tickets import FREEZE_S
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_ros import topics
from so106_ros.wire.chunks import encode_chunk
from so106_ros.wire.joints import encode_joints
from so106_ros.wire.markers import Edit, encode_edits
from so106_ros.wire.tickets import stamped


@pytest.mark.parametrize(
    ("node", "how"), [("controller", "kill"), ("sim", "freeze"), ("ik", "kill")]
)
def test_the_arm_holds_and_the_node_is_named_and_rejoins(rig, node, how):
    outcome = strike(rig, node, kill=how == "kill")
    assert outcome.safe, outcome
    if how == "kill":  # A frozen simulator wakes with the speed that it had.
        assert outcome.rejoin_moved_rad < 0.03, outcome


def test_a_planner_that_wakes_from_a_long_freeze_drops_its_goal_and_those_sent_meanwhile(rig):
    assert rig.set_parameter("controller", "speed_scale", 0.1).successful
    rig.wait(lambda: b'"speed_scale": 0.1' in rig.latest(topics.ACTION_SCHEMA), "the slower speed")
    goal = rig.joints(topics.REFERENCE).position[:6].copy()
    goal[0] = -1.2 if goal[0] > 0 else 1.2
    unstamped = encode_joints(None, load_figures().arm_names, goal)
    rig.publish(topics.GOAL_JOINT, unstamped)
    rig.wait(lambda: rig.status().values["owner"] == "planner", "the planner to take the arm")
    rig.wait(lambda: rig.status(topics.PLANNER_STATUS).state == "moving", "the planner to say so")
    rig.freeze("planner")
    time.sleep(FREEZE_S + 0.2)
    rig.publish(topics.GOAL_JOINT, unstamped)
    rig.thaw("planner")
    rig.wait(lambda: "sent before this node woke" in rig.log("planner"), "a refusal")
    rig.wait(lambda: rig.status(topics.PLANNER_STATUS).state == "idle", "the goal to be dropped")
    rig.wait(lambda: rig.status().state == "holding", "the arm to hold")
    assert abs(rig.joints().position[0] - goal[0]) > 0.3
    assert "any goal is dropped" in rig.log("planner")
    rig.publish(topics.GOAL_JOINT, unstamped)
    rig.wait(lambda: rig.status(topics.PLANNER_STATUS).state == "moving", "a new goal to count")


def outcomes(rig, topic, status=topics.CONTROLLER_STATUS):
    return [r for r in rig.status(status).results if r.id.startswith(topic.name)]


def test_an_unstamped_chunk_sent_to_a_frozen_controller_is_refused(rig):
    before = rig.joints(topics.REFERENCE).position
    chunk = encode_chunk(Chunk(0.0, ("wrist_roll",), np.ones(1), before[None, 5:6] + 0.5))
    rig.freeze("controller")
    time.sleep(0.3)
    rig.publish(topics.JOINT_TRAJECTORY, stamped(chunk, None))
    time.sleep(0.4)
    rig.thaw("controller")
    (result,) = rig.wait(lambda: outcomes(rig, topics.JOINT_TRAJECTORY), "a result")
    assert result.state == "refused" and "stalled" in result.cause
    assert rig.joints(topics.REFERENCE).position[5] == pytest.approx(before[5], abs=0.01)


def test_a_scene_node_that_restarts_without_an_obstacle_stops_the_arm_until_resume(rig):
    ball = Obstacle("ball", "sphere", (0.02,), (-0.4, 0.0, 0.1))
    rig.publish(topics.OBSTACLES, encode_edits([Edit("add", ("ball", 0), ball)]))
    rig.wait(lambda: b"ball" in rig.latest(topics.SCENE), "the ball")
    assert rig.wait(lambda: outcomes(rig, topics.OBSTACLES, topics.SCENE_STATUS), "a result")
    rig.kill("scene")
    rig.start("scene")
    rig.wait(lambda: rig.status().state == "stopped", "the stop")
    assert "restarted and lost ball" in rig.status().values["fault"]
    assert rig.call(topics.RESUME).success
    rig.wait(lambda: rig.status().state == "holding", "the resume")


def test_a_planner_that_starts_without_the_scene_refuses_goals_until_it_comes(rig):
    rig.kill("scene")
    rig.kill("planner")
    rig.processes.start("planner")
    goal = encode_joints(None, ["wrist_roll"], [0.1])

    def refused():
        rig.publish(topics.GOAL_JOINT, goal)
        return "the scene has not arrived" in rig.log("planner")

    rig.wait(refused, "a refusal", START_TIMEOUT_S)
    rig.start("scene")
    rig.wait(lambda: rig.call(topics.HOME).success, "a goal to be taken")
