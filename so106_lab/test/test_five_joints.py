"""The controller and the sim take the joint count from the figures."""

import numpy as np
import pytest

from five_joints import FIVE_JOINTS
from lockstep_trace import Trace
from so106_core.errors import Refusal
from so106_core.scene import Scene
from so106_lab.stack import Stack
from so106_sim.randomisation import Randomisation
from so106_sim.settings import PlantSettings

HOME = FIVE_JOINTS.poses["home"]


@pytest.fixture(params=["servo", "ideal"])
def stack(request):
    return Stack(FIVE_JOINTS, Scene(start=tuple(HOME)), request.param)


def test_it_follows_a_target_holds_and_grips(stack):
    report, plant = stack.controller.report, stack.backend.plant
    goal = HOME + np.array([0.3, 0.1, -0.2, -0.2, 0.4])
    stack.send_joints([*goal, 0.05])
    stack.run(1.5)
    assert plant.position[5] == pytest.approx(0.05, abs=0.001)
    plant.block_jaws(0.03)
    stack.send_joints({"gripper": 0.0})
    trace = Trace(stack).run(1.0)
    assert np.abs(trace.true_position - goal).max() < 0.015 and trace.states == {"holding"}
    assert report.status().values["gripper"] == "grasped"
    assert plant.effort[5] == pytest.approx(-20.0, abs=4.0)
    assert report.schema().units == ("rad",) * 5 + ("m",)


def test_it_feels_a_push_and_yields_to_it_in_impedance_mode(stack):
    report, plant = stack.controller.report, stack.backend.plant
    stack.controller.configure(stack.now_s, contact_limit_n=30.0)
    stack.run(0.3)
    plant.push((0, 0, 5))
    stack.run(1.0)
    assert 2.0 < report.external_wrench()[2] < 7.0 and report.state == "holding"
    plant.push()
    stack.run(1.0)
    stack.controller.configure(stack.now_s, mode="impedance")
    height_m = plant.tool_pose()[2, 3]
    for force_n in np.linspace(0, 8, 20):
        plant.push((0, 0, force_n))
        stack.run(0.05)
    stack.run(1.0)
    assert 0.01 < plant.tool_pose()[2, 3] - height_m < 0.06  # The spring alone gives 40 mm.
    assert report.state == "holding"


def test_gains_and_plants_have_a_value_for_each_joint():
    plants = Randomisation({"mass": (0.9, 1.1)})
    assert plants.draw(0, FIVE_JOINTS).mass == plants.draw(0).mass[:6]
    stack = Stack(FIVE_JOINTS, plant=plants.draw(0, FIVE_JOINTS))
    with pytest.raises(Refusal, match="one value or 5"):
        stack.controller.configure(stack.now_s, kp=[10.0] * 6)
    with pytest.raises(Refusal, match="mass has 4 values"):
        PlantSettings(mass=(1.0,) * 4).apply(FIVE_JOINTS)
