"""Experiments measure what they say, checked against physics and against the sim itself."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from lockstep_trace import Trace
from so106_core.chain import pack_chain
from so106_core.dynamics import joint_torques, pack_bodies
from so106_ik import Kinematics
from so106_lab.evaluation import Sweep, evaluate, load_sweep
from so106_lab.evaluation.condition import INTERFACES
from so106_lab.evaluation.margins import joint_margins
from so106_lab.evaluation.phases import Touch, phases_of, touch_of
from so106_lab.evaluation.results import wilson_interval
from so106_lab.stack import Stack
from so106_sim.backend import PlantSettings
from so106_sim.contacts import Contact
from so106_sim.randomisation import Randomisation

EXAMPLES = Path(__file__).parents[2] / "examples"


def cells(axes=None, policy=None, **fixed):
    return evaluate(Sweep(axes or {}, fixed, episodes=1), policy, jobs=1)["cells"]


def metric(found, name):
    return np.array([cell["metrics"][name] for cell in found])


def test_every_interface_reaches():
    found = cells({"interface": INTERFACES}, duration_s=2.5)
    assert [cell["failures"] for cell in found] == [{}] * 5
    assert (metric(found, "time_s") > 0.8).all()


@pytest.mark.parametrize("task", ["follow", "lift", "wipe", "peg"])
def test_the_script_does_each_task_and_an_idle_policy_does_not(task):
    assert cells(task=task, interface="impedance")[0]["failures"] == {}
    idle = cells(policy=lambda seen: seen.reference, task=task, duration_s=3.0)[0]
    assert idle["success_rate"] == 0.0
    assert idle["metrics"]["time_s"] is None


def test_a_stiff_arm_fails_on_a_high_table_and_misses_a_low_one():
    high, low = cells({"table_error_m": [0.015, -0.015]}, task="wipe", duration_s=4.0)
    assert list(high["failures"]) == ["left the strip unwiped"]  # The contact limit holds it up.
    assert high["metrics"]["peak_force_n"] < 25.0
    assert low["metrics"]["peak_force_n"] == 0.0


def test_wiping_presses_by_the_spring_and_slides_on_the_edge_of_the_cone():
    soft, stiff = found = cells({"stiffness": [100, 300]}, task="wipe", interface="impedance")
    assert metric(found, "resting_force_n") == pytest.approx([4.0, 12.0], abs=2.5)
    phases = stiff["phases"]
    assert sum(phase["time_s"] for phase in phases.values()) == pytest.approx(9.0, abs=0.02)
    assert phases["sliding"]["cone_margin"] < 0.02 < phases["stable"]["cone_margin"]
    assert phases["sliding"]["slip_m"] > 0.1 > 50 * phases["stable"]["slip_m"]
    assert soft["phases"]["free"]["slip_m"] is None


def test_sag_is_the_weight_over_kp():
    goals, kinematics = [], Kinematics()

    def go(seen):
        goals.append(kinematics.solve(seen.goal).q)
        return goals[-1]

    settings = {"ki": 0, "gravity_compensation": False, "plant.friction": 0, "plant.backlash": 0}
    found = cells({"kp": [20, 40]}, go, duration_s=2.5, **settings)
    figures, q = kinematics.figures, goals[0]
    give = kinematics.jacobian(q)[2] @ joint_torques(pack_chain(figures), pack_bodies(figures), q)
    assert metric(found, "sag_m") == pytest.approx(give / np.array([20, 40]), rel=0.1)


@pytest.mark.parametrize("kind", ["observation", "inference", "execution"])
def test_each_delay_ages_the_actions_by_its_length(kind):
    found = cells({f"{kind}_delay_s": [0, 0.15]}, task="follow", duration_s=2.0)
    assert np.diff(metric(found, "latency_median_s")) == pytest.approx(0.15, abs=0.02)
    prompt, late = metric(found, "task_error_m")
    assert late > 1.5 * prompt


def test_a_slow_policy_is_asked_only_when_free_and_sees_the_past():
    def record(seen):
        log.append(seen)
        return seen.reference

    log = []
    cells(policy=record, task="follow", duration_s=1.0, chunk_length=1, inference_delay_s=0.2)
    fresh, log = log, []
    assert [seen.time_s for seen in fresh] == pytest.approx([0.0, 0.2, 0.4, 0.6, 0.8])
    cells(policy=record, task="follow", duration_s=1.0, chunk_length=6, observation_delay_s=0.4)
    assert log[4].time_s == pytest.approx(0.8)
    assert log[4].goal == pytest.approx(fresh[2].goal)


def test_stamped_chunks_hide_the_inference_delay():
    settings = {"inference_delay_s": 0.3, "chunk_length": 10, "duration_s": 2.5}
    found = cells({"timing": ["on_arrival", "stamped"]}, **settings)
    on_arrival, stamped = metric(found, "time_s")
    assert on_arrival - stamped == pytest.approx(0.3, abs=0.1)


def test_results_depend_on_the_seed_and_not_on_the_number_of_jobs():
    def run(seed, jobs):
        arms = Randomisation({"mass": (0.8, 1.2)})
        sweep = Sweep({"control_rate_hz": [100, 1000]}, {"duration_s": 0.4}, 2, seed, arms)
        return evaluate(sweep, jobs=jobs)["cells"]

    slow, fast = alone = run(0, 1)
    assert run(0, 2) == alone != run(1, 1)
    plants = [[episode["plant"] for episode in cell["episodes"]] for cell in (slow, fast)]
    assert plants[0] == plants[1]
    assert plants[0][0] != plants[0][1]
    assert slow["metrics"] != fast["metrics"]


def frictionless(actuator, kp, delay_s=0.0, **more):
    armature = 4.0 if actuator == "ideal" else 1.0  # Or its light wrist would ring before the pan.
    plant = PlantSettings(
        friction=0.0, backlash=0.0, extra_delay_s=delay_s, armature=armature, **more
    )
    stack = Stack(actuator=actuator, plant=plant, guarded=False)
    stack.controller.configure(stack.now_s, kp=[kp, *stack.controller.settings.kp[1:]])
    return stack


@pytest.mark.parametrize(("actuator", "kp"), [("servo", 70.0), ("ideal", 30.0)])
def test_the_sim_turns_unstable_at_the_delay_margin(actuator, kp):
    margin_s = joint_margins(frictionless(actuator, kp))["shoulder_pan"].delay_margin_s
    for share in (0.7, 1.3):
        stack = frictionless(actuator, kp, share * margin_s)
        stack.backend.plant.push(torque=(0, 0, 1.0))
        stack.run(0.1)
        stack.backend.plant.push()
        stack.run(3.0)
        swing = np.ptp(Trace(stack).run(0.5).true_position[:, 0])
        predicted = joint_margins(stack)["shoulder_pan"].delay_margin_s == 0.0
        assert (swing > 0.02, predicted) == (share > 1, share > 1), (margin_s, swing)


# The D term's effect depends on where in the bus's cycle it samples, which the model averages.
@pytest.mark.parametrize(("derivative", "tolerance"), [(0.0, 0.06), (1.0, 0.1)])
def test_feedback_alone_follows_3_db_short_at_the_bandwidth(derivative, tolerance):
    """With ki = 0 and the default gains, the loop is the servo's own, and can be driven bare."""
    stack = frictionless("servo", Stack().controller.settings.kp[0], derivative=derivative)
    stack.controller.configure(stack.now_s, ki=0)
    stack.run(0.5)
    bandwidth_hz, delay_margin_s = joint_margins(stack)["shoulder_pan"]
    omega, pan, held = 2 * np.pi * bandwidth_hz, np.eye(7)[0], stack.command
    stack.frozen, angles = True, []
    for _ in range(1500):
        wave = 0.03 * pan * np.exp(1j * omega * stack.now_s)
        command = held._replace(position=held.position + wave.imag, velocity=omega * wave.real)
        stack.backend.offer(command, stack.now_s)
        stack.step()
        angles.append(stack.backend.plant.position[0])
    assert np.ptp(angles[-600:]) / 0.06 == pytest.approx(0.707, abs=tolerance)
    assert delay_margin_s > 1.0


def test_contact_phases_and_the_cone_margin():
    up, still = np.array([0, 0, 1.0]), np.zeros(3)
    push = Contact("a", "b", False, still, up, np.array([1.5, 0, 10]), still, 0.0, 0.6)
    assert touch_of([push]) == pytest.approx((10.0, 0.0, 0.75))
    free, rest, slide = touch_of([]), touch_of([push]), Touch(5.0, 0.02, 0.0)
    names = phases_of([free] + [rest] * 12 + [free, slide] + [free] * 6 + [slide], 0.01)
    after_a_hop = ["free", "sliding"] + ["free"] * 6 + ["impact"]
    assert names == ["free"] + ["impact"] * 10 + ["stable"] * 2 + after_a_hop


@pytest.mark.parametrize("successes", [0, 3, 10])
def test_the_success_interval_is_wilsons(successes):
    wanted = binomtest(successes, 10).proportion_ci(method="wilson")
    assert wilson_interval(successes, 10) == pytest.approx(tuple(wanted), abs=1e-12)


def test_the_example_policy_bears_little_delay():
    sweep = load_sweep(EXAMPLES / "eval_sweep.yaml")
    delays = {"observation_delay_s": [0.0, 0.4, 0.6]}  # Its loop is unstable from π/2 ÷ 3 = 0.52 s.
    found = cells(delays, f"{EXAMPLES / 'eval_policy.py'}:toward_goal", **sweep.fixed)
    assert [cell["success_rate"] for cell in found[::2]] == [1.0, 0.0]
    prompt_m, late_m, _ = metric(found, "overshoot_m")
    assert prompt_m < 0.005 and late_m > 0.03


def test_a_network_learns_one_fold_and_not_a_mix(capsys):
    runpy.run_path(str(EXAMPLES / "learn_ik.py"), run_name="__main__")
    mixed_mm, single_mm = (float(line.split()[-3]) for line in capsys.readouterr().out.splitlines())
    assert mixed_mm > 30.0
    assert single_mm < 5.0
