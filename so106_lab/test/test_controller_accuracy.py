"""The control law against ground truth: accuracy, gravity, delay and saturation."""

from dataclasses import replace

import numpy as np
import pytest

from fingertip_accuracy import GoalAsIs, measure_accuracy
from lockstep_trace import Trace
from so106_control.settings import ControllerSettings
from so106_core.scene import Scene
from so106_description.figures import load_figures
from so106_lab.stack import Loop, Stack
from so106_sim.backend import PlantSettings, SimBackend

FIGURES = load_figures()
HOME = FIGURES.poses["home"]


OFF_BY_15 = {
    "weak and heavy": {"stiffness": 0.85, "mass": 1.15},
    "strong and light": {"stiffness": 1.15, "mass": 0.85},
    "each joint its own, with more of all that is not modelled": {
        "stiffness": (1.15, 0.85, 1.15, 0.85, 1.15, 0.85),
        "mass": (0.85, 1.15, 0.85, 1.15, 0.85, 1.1),
        "start_force": (0, 0, 0, 0, 16, 16),
        "dead_zone": (0, 0, 0, 0, 1, 1),
        "armature": 2.0,
        "derivative": 0.5,
    },
}


@pytest.mark.parametrize("case", OFF_BY_15)
def test_with_no_identification_it_is_within_millimetres_on_another_friction_law(case):
    plant = PlantSettings(m6_friction=1.0, **OFF_BY_15[case])
    ours = measure_accuracy(SimBackend(FIGURES, plant=plant))
    assert ours.tracking_m < 0.0027 and ours.holding_m < 0.0015 and ours.hunting_ticks < 1.5


@pytest.mark.parametrize(
    ("plant", "most"), [(PlantSettings(), 0.1), (PlantSettings(stiffness=0.6, mass=1.2), 0.2)]
)
def test_errors_are_a_fraction_of_those_from_writing_the_goal_as_is(plant, most):
    ours = measure_accuracy(SimBackend(FIGURES, plant=plant))
    as_is = measure_accuracy(GoalAsIs(FIGURES, plant=plant))
    assert ours.tracking_m < most * as_is.tracking_m and ours.holding_m < most * as_is.holding_m
    assert plant.mass != 1.0 or (ours.tracking_m < 0.001 and ours.force_n < 3.0)


def test_the_controller_takes_its_servos_from_the_back_end():
    weak = FIGURES.servo_models["sts3215_7v4"].at_volts(5.0)
    other = FIGURES.with_servo_models([FIGURES.servo_models["sts3215"]] * 5 + [weak] * 2)
    loop = Loop(FIGURES, backend := SimBackend(other))
    limit_n = loop.controller.settings.contact_limit_n
    assert 5.0 < limit_n < 10.0
    assert loop.controller.settings == replace(
        ControllerSettings.defaults(other), contact_limit_n=limit_n
    )
    loop.controller.configure(loop.now_s, max_velocity=3.0)
    assert loop.view().schema.max_velocity[5] == pytest.approx(5.45 * 5 / 7.4 * 0.75)
    loop.send_joints(HOME)
    loop.run(3.0)
    assert backend.plant.position[:6] == pytest.approx(HOME, abs=0.004)


def test_what_is_learnt_against_a_blocked_joint_does_not_spoil_later_motion():
    stack = Stack(scene=Scene(start=tuple(HOME)))
    stack.backend.plant.hold([np.nan, HOME[1], *[np.nan] * 5])
    times = np.arange(0, 4.01, 0.02)
    wave = np.outer(1 - np.cos(np.pi * times), np.eye(6)[1])
    stack.send_chunk(times, HOME - 0.018 * wave)
    stack.run(4.0)
    stack.backend.plant.hold(None)
    stack.run(1.5)
    stack.send_chunk(times, HOME - 0.2 * wave)
    trace = Trace(stack).run(4.0)
    assert np.abs(trace.true_position - trace.reference).max() < 0.02


def elbow_sag_rad(kp, gravity_compensation):
    stack = Stack(actuator="ideal", plant=PlantSettings(friction=0.0))
    stack.controller.configure(0.0, kp=kp, ki=0, gravity_compensation=gravity_compensation)
    stack.run(3.0)
    return stack.backend.plant.position[2]


def test_sag_falls_as_one_over_kp_and_is_gone_with_gravity_compensation():
    torques = [kp * elbow_sag_rad(kp, False) for kp in (20, 40, 80, 160)]
    assert torques == pytest.approx([1.116] * 4, rel=0.03)  # The elbow's load at zero [N·m].
    assert abs(elbow_sag_rad(20, True)) < 1e-4


@pytest.mark.parametrize("actuator", ["servo", "ideal"])
def test_it_starts_from_the_measured_pose_with_no_jump(actuator):
    start = (0.4, 0.3, -0.2, 0.5, -0.6, 1.0)
    trace = Trace(Stack(scene=Scene(start=start), actuator=actuator)).run(1.0)
    assert np.abs(trace.true_position - start).max() < 0.004
    assert trace.states == {"holding"}


@pytest.mark.parametrize("actuator", ["servo", "ideal"])
@pytest.mark.parametrize("mode", ["position", "impedance"])
@pytest.mark.parametrize("delay_s", [0.0, 0.01, 0.02, 0.03, 0.04])
def test_with_extra_delay_it_settles_or_faults_and_never_rings_on(actuator, mode, delay_s):
    stack = Stack(actuator=actuator, plant=PlantSettings(extra_delay_s=delay_s))
    stack.controller.configure(0.0, mode=mode)
    stack.send_joints(HOME)
    stack.run(5.0)
    assert np.ptp(Trace(stack).run(2.0).true_position, axis=0).max() < 0.008
    if stack.controller.report.state != "holding":
        # In position mode the servos' own spring does the work, and has no delay in its loop.
        assert delay_s > 0 and (actuator, mode) != ("servo", "position")
        assert stack.controller.report.state in ("fault", "stopped")


@pytest.mark.parametrize("actuator", ["servo", "ideal"])
def test_a_blocked_joint_stops_the_arm_and_nothing_winds_up(actuator):
    stack = Stack(actuator=actuator)
    stack.controller.configure(0.0, contact_limit_n=100.0)  # Or that would act first.
    stack.backend.plant.hold(np.array([0.0] + [np.nan] * 6))
    stack.send_joints({"shoulder_pan": 1.5})
    trace = Trace(stack).run(2.0)
    status = stack.controller.report.status()
    assert status.state == "fault"
    assert "shoulder_pan cannot follow" in status.values["fault"]
    assert {"torque", "following"} <= trace.guards
    assert np.abs(trace.torque[:, 0]).max() < 1.15 * stack.backend.info.max_effort[0]

    stack.backend.plant.hold(None)
    stack.controller.resume(stack.now_s)
    assert np.abs(Trace(stack).run(2.0).true_position[:, 0]).max() < 0.03


@pytest.mark.parametrize("actuator", ["servo", "ideal"])
def test_the_external_wrench_is_estimated_to_within_friction(actuator):
    stack = Stack(scene=Scene(start=tuple(HOME)), actuator=actuator)
    for force in ([0, 0, 0], [0, 0, -4], [5, 0, 0], [0, 5, 0], [-3, -3, 4]):
        stack.backend.plant.push(np.array(force, float), np.zeros(3))
        stack.run(2.0)
        error = stack.controller.report.external_wrench()[:3] - force
        print(actuator, force, error.round(2))
        assert np.linalg.norm(error) < 3.0
