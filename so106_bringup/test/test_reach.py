"""The main job and its bad input, over real node processes."""

import numpy as np
import pytest

from flood_inputs import flooding, inputs, stop_delay_s
from running_stack import reach_all
from so106_bringup.scenarios import reach, reachable_poses
from so106_ros import clock, topics
from so106_ros.runtime.log import BURST_LINES

STATUS = {
    "controller": topics.CONTROLLER_STATUS,
    "ik": topics.IK_STATUS,
    "planner": topics.PLANNER_STATUS,
    "scene": topics.SCENE_STATUS,
}


def test_twenty_poses_settle_within_2_mm_and_half_a_degree(rig):
    results = reach_all(rig)
    assert len(results) == 20
    assert max(result.position_error_mm for result in results) <= 2.0
    assert max(result.orientation_error_deg for result in results) <= 0.5


def test_bad_input_is_refused_with_its_cause_and_moves_nothing(rig):
    rows = inputs()
    assert {row.topic for row in rows} == {topic for topic in topics.TOPICS if topic.role == "in"}
    rig.wait(lambda: rig.status().state == "holding", "the arm to rest")
    before = rig.joints(topics.REFERENCE).position
    for row in rows:
        for cause, message in row.invalid.items():
            count = rig.status(STATUS[row.node]).values["refusals"]
            rig.publish(row.topic, message)

            def refusal(node=row.node, count=count):
                values = rig.status(STATUS[node]).values
                return values["refusals"] > count and values["last_refusal"]

            said = rig.wait(refusal, f"{row.topic.name} to refuse {cause}")
            assert said.startswith(row.topic.name)
            assert cause in said
    assert np.array_equal(rig.joints(topics.REFERENCE).position, before)
    assert all("Refused" in rig.log(node) for node in STATUS)
    assert reach(rig, reachable_poses(1)[0]).settled


@pytest.mark.parametrize("value", [float("nan"), -5.0, 0, "fast"])
def test_a_bad_parameter_is_refused(rig, value):
    result = rig.set_parameter("controller", "speed_scale", value)
    assert not result.successful
    assert "speed_scale" in result.reason
    assert rig.set_parameter("controller", "speed_scale", 1).successful


def test_stop_works_in_a_flood_and_the_logs_stay_short(rig):
    lines, start_s = {node: rig.log(node).count("Refused") for node in STATUS}, clock.now()
    refused = rig.status().values["refusals"]
    with flooding(rig):
        rig.wait(lambda: rig.status().values["refusals"] > refused + 1000, "the flood to arrive")
        stop_delay_s(rig)
        rig.wait(lambda: not rig.joints(topics.REFERENCE).velocity[:6].any(), "the arm to brake")
        assert rig.status().state == "stopped"
    for node in STATUS:
        assert (
            rig.log(node).count("Refused") - lines[node] <= BURST_LINES + clock.now() - start_s + 1
        )
    assert rig.call(topics.RESUME).success  # What is still queued must not outrun the next pose.
    assert reach(rig, reachable_poses(1)[0]).settled
