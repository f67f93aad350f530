"""Guards, ownership, stops and bad commands."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from lockstep_trace import Trace
from so106_core.clearance import Clearance
from so106_core.errors import Refusal
from so106_core.interface.commands import Chunk, JointTarget, Owner
from so106_core.interface.tickets import Ticket
from so106_core.robot import ARM_RATES
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_lab.stack import Loop, Stack
from so106_sim.backend import SimBackend

FIGURES = load_figures()
NAMES, LOWER, UPPER = FIGURES.arm_names, FIGURES.lower[:6], FIGURES.upper[:6]
LIMITS = np.array(ARM_RATES) * 1.0001
PAN, NONE = np.eye(6)[0], np.empty(0)
WALL = Obstacle("wall", "box", (0.3, 0.004, 0.5), (0.35, 0.2, 0.25))


def route(stack, source, sent_s, pan):
    ticket = Ticket(f"goal@{sent_s}", sent_s)
    stack.route(Chunk(stack.now_s, NAMES, np.array([1.0]), pan * PAN[None], None, source, ticket))


def random_command(stack, rng, modes):
    controller, now_s, here = stack.controller, stack.now_s, stack.view().position[:6]
    anywhere = rng.uniform(LOWER - 0.05, UPPER + 0.05)
    count = rng.integers(1, 40)
    walk = (here + rng.normal(0, 0.06, (count, 6)).cumsum(axis=0)).clip(LOWER, UPPER)
    actions = [
        lambda: stack.send_joints(anywhere),
        lambda: stack.send_joints({"shoulder_lift": 1.7, "elbow_flex": 0.5}),
        lambda: stack.send_joints(walk[0]),
        lambda: stack.send_joints(rng.normal(0, 2, 6), "velocity"),
        lambda: stack.send_chunk(np.arange(count) / 30, walk, now_s + rng.uniform(-0.5, 0.2)),
        lambda: stack.send_chunk([0.1, 0.4], [anywhere, here.clip(LOWER, UPPER)]),
        lambda: controller.residual_joint(stack.joint_message(rng.normal(0, 0.1, 6)), now_s),
        lambda: controller.configure(now_s, speed_scale=rng.choice([0.2, 1.0, 1.0])),
        lambda: controller.stop(now_s) if rng.random() < 0.3 else None,
        lambda: controller.resume(now_s),
        lambda: controller.resume(now_s),
        lambda: controller.grab(bool(rng.random() < 0.2), now_s),
    ]
    if modes:
        mode = str(rng.choice(["position", "position", "impedance", "freedrive"]))
        actions.append(lambda: controller.configure(now_s, mode=mode))
        actions.append(lambda: stack.send_joints(rng.normal(0, 1, 6), "effort"))
    with suppress(Refusal):
        actions[rng.integers(len(actions))]()


@pytest.mark.parametrize("modes", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_no_mix_of_commands_takes_the_reference_past_a_limit_or_into_the_table(stack, seed, modes):
    rng, trace = np.random.default_rng(seed), Trace(stack)
    while stack.now_s < 20.0:
        random_command(stack, rng, modes)
        trace.run(rng.choice([0.003, 0.03, 0.03, 0.1, 0.5]))
    reference = trace.reference
    assert ((reference >= LOWER) & (reference <= UPPER)).all()
    assert (trace.limit_use() <= LIMITS).all()
    assert np.ptp(reference, axis=0).min() > 0.3
    if not modes:
        clearance = Clearance(FIGURES)
        assert min(min(clearance.distances(q, 0.0, 0.01)) for q in reference[::5]) > 0.002
        assert "fault" not in trace.states


@pytest.mark.parametrize(
    ("target", "guard"),
    [
        ({"shoulder_lift": 1.7, "elbow_flex": 0.5}, "table"),
        ({"shoulder_pan": -2.0}, "obstacle"),
        ({"wrist_flex": -3.0}, "self"),
    ],
)
@pytest.mark.parametrize("actuator", ["servo", "ideal"])
def test_a_joint_command_brakes_short_of_contact_and_can_back_out(actuator, target, guard):
    stack, touched = Stack(scene=Scene((WALL,)), actuator=actuator), []
    stack.send_joints(target)
    trace = Trace(stack).run(3.0, lambda: touched.extend(stack.backend.plant.contacts()), 500)
    assert guard in trace.guards
    assert not touched
    assert min(Clearance(FIGURES, [WALL]).distances(trace.reference[-1])) < 0.008
    assert stack.controller.report.state == "holding"
    stack.set_obstacles([])
    assert not trace.run(0.5).speed[-500:].any()  # The blocked goal is forgotten.
    stack.send_joints(np.zeros(6))
    assert trace.run(2.0).reference[-1] == pytest.approx(np.zeros(6), abs=2e-4)


def test_a_start_outside_a_limit_moves_inward():
    class Narrowed(SimBackend):
        def __init__(self):
            super().__init__(FIGURES)
            self.info = replace(self.info, lower=(0.02, *self.info.lower[1:]))

    loop = Loop(FIGURES, Narrowed())
    loop.send_joints(-0.05 * PAN)
    loop.run(1.0)
    assert loop.view().position[0] == pytest.approx(0.02, abs=2e-4)


BAD_TARGETS = [
    (NAMES, [45.0, 0, 0, 0, 0, 0], "degrees"),
    (NAMES, [0.1, np.nan, 0, 0, 0, 0], "shoulder_lift is nan"),
    (NAMES, [0.1] * 5, "6 joint names but 5"),
    ((), [0.1] * 6, "no joint names"),
    (("shoulder_pan", "elbow"), [0.1, 0.1], "unknown joint 'elbow'"),
    (("shoulder_pan", "shoulder_pan"), [0.1, 0.2], "twice"),
    ((*NAMES[:4], "wrist_roll", "gripper"), [0.1] * 5 + [0.05], "SO-101"),
    (("shoulder_pan", "gripper"), [0.1, 50.0], "metres"),
    (NAMES, [], "no positions"),
]


@pytest.mark.parametrize(("names", "values", "cause"), BAD_TARGETS)
def test_a_bad_target_is_refused_whole_and_the_arm_carries_on(names, values, cause):
    stack = Stack()
    stack.send_joints({"wrist_roll": 0.4, "shoulder_pan": -0.3})
    stack.run(0.1)
    with pytest.raises(Refusal, match=cause):
        target = JointTarget(stack.now_s, names, np.array(values, float), NONE, NONE)
        stack.controller.target_joint(target, stack.now_s)
    stack.run(1.0)
    assert stack.view().position == pytest.approx([-0.3, 0, 0, 0, 0, 0.4, 0], abs=2e-4)


@pytest.mark.parametrize(
    ("times", "spoil", "stamp_s", "cause"),
    [
        (np.arange(30) / 30, np.nan, 0.0, "nan in point 17"),
        (np.arange(30) / 30, 9.0, 0.0, "point 17 is outside"),
        (np.arange(10_001) / 100, 0.0, 0.0, "limit is 10000"),
        (np.arange(30) * 30.0, 0.0, 0.0, "limit is 600"),
        (np.zeros(30), 0.0, 0.0, "must rise"),
        (np.arange(30) / 30, 0.0, 1e8, "synchronise the clocks"),
    ],
)
def test_a_bad_chunk_is_refused_whole(times, spoil, stamp_s, cause):
    stack, rows = Stack(), np.full((len(times), 7), 0.05)
    rows[17, 2] = spoil
    with pytest.raises(Refusal, match=cause):
        stack.send_chunk(times, rows, stamp_s)
    stack.run(0.2)
    assert not stack.view().position.round(3).any()


def test_settings_are_checked_when_set():
    controller = Stack().controller
    for name in ("speed_scale", "kp"):
        for value in (np.nan, -5, 0, 1e9, "fast", True):
            with pytest.raises(Refusal, match=name):
                controller.configure(0.0, **{name: value})
    with pytest.raises(Refusal, match="needs gravity_compensation"):
        controller.configure(0.0, mode="freedrive", gravity_compensation=False)
    controller.configure(0.0, kp=5, speed_scale=0.5)
    schema = controller.report.schema()
    assert (schema.kp, schema.max_velocity[0], schema.mode) == ((5.0,) * 6, 1.0, "position")


def test_a_stop_latches_and_nothing_from_before_the_resume_acts(stack):
    times, stamp_s = np.arange(150) / 30, stack.now_s
    stack.send_chunk(times, np.outer(0.4 * times, PAN))
    trace = Trace(stack).run(0.5)
    stack.send_chunk(times, np.outer(0.4 * times, PAN), stack.now_s + 1.0)
    stack.controller.stop(stack.now_s)
    with pytest.raises(Refusal, match="resume"):
        stack.send_joints(np.zeros(6))
    trace.run(0.3)
    stack.controller.resume(stack.now_s)
    assert not trace.run(1.5).speed[-1500:].any()
    stack.send_joints(-0.2 * PAN)
    with pytest.raises(Refusal, match="before the last resume"):
        stack.send_chunk(times, np.outer(0.4 * times, PAN), stamp_s)
    assert trace.run(1.5).reference[-1, 0] == pytest.approx(-0.2, abs=2e-4)
    assert (trace.limit_use() <= LIMITS).all()


def test_the_newest_user_command_wins_and_a_replan_is_never_new(stack):
    sent_s = stack.now_s + 1e-4
    route(stack, Owner.PLANNER, sent_s, 1.0)
    trace = Trace(stack).run(0.3)
    stack.send_joints(-0.3 * PAN)
    trace.run(1.5, lambda: route(stack, Owner.PLANNER, sent_s, 1.0))
    assert stack.view().displaces(Owner.PLANNER, sent_s)
    assert trace.reference[-1, 0] == pytest.approx(-0.3, abs=2e-4)
    route(stack, Owner.IK, stack.now_s, 0.2)
    stack.send_joints({"gripper": 0.03})  # The gripper is owned apart.
    assert trace.run(1.5).reference[-1, 0] == pytest.approx(0.2, abs=2e-4)
    assert stack.view().owner is Owner.IK
    assert (trace.limit_use() <= LIMITS).all()


def test_a_grab_excludes_the_rest_until_its_server_falls_silent(stack):
    stack.send_joints(1.5 * PAN)
    trace = Trace(stack).run(0.3).run(0.5, lambda: stack.controller.grab(True, stack.now_s))
    assert stack.view().owner is Owner.TELEOP
    assert not trace.speed[-1].any()
    with pytest.raises(Refusal, match="teleoperation"):
        stack.send_joints(np.zeros(6))
    trace.run(0.5)
    stack.send_joints(np.zeros(6))
    assert trace.run(1.5).reference[-1, 0] == pytest.approx(0.0, abs=2e-4)


def test_a_policy_cannot_take_a_hot_arm_from_the_planner():
    stack = Stack()
    stack.backend.info = replace(stack.backend.info, hot=("elbow_flex",))
    stack.run(0.01)
    route(stack, Owner.PLANNER, stack.now_s, 0.3)
    with pytest.raises(Refusal, match="elbow_flex is too hot"):
        stack.send_joints(np.zeros(6))
    stack.backend.info = replace(stack.backend.info, hot=())
    stack.run(0.01)
    stack.send_joints(np.zeros(6))
    assert stack.view().owner is Owner.DIRECT


def test_modes_change_in_motion_with_no_step(stack):
    stack.send_joints(FIGURES.poses["home"] + 1.5 * PAN)
    trace = Trace(stack).run(0.3)
    for mode in ("impedance", "position", "impedance", "freedrive", "impedance", "position"):
        stack.controller.configure(stack.now_s, mode=mode, speed_scale=0.9)
        before = trace.torque[-1]
        assert np.abs(trace.run(0.001).torque[-1] - before).max() < 0.01
        trace.run(0.15)
    assert (trace.limit_use() <= LIMITS).all()


def test_after_torque_off_it_holds_where_the_arm_was_put(stack):
    put = np.array([0.5, -0.3, 0.2, 0.4, 0.1, -0.2, 0.0])
    stack.send_joints(-1.5 * PAN)
    stack.run(0.3)
    stack.backend.set_torque(False, stack.now_s)
    stack.backend.plant.hold(put)
    stack.run(3.0)
    with pytest.raises(Refusal, match="torque is off"):
        stack.send_joints(np.zeros(6))
    stack.backend.set_torque(True, stack.now_s)
    stack.run(0.1)
    stack.backend.plant.hold(None)
    trace = Trace(stack).run(1.0)
    assert np.abs(trace.true_position - put[:6]).max() < 0.03
    assert trace.states == {"holding"}


def test_an_unconfirmed_arm_takes_only_slow_joint_positions():
    backend = SimBackend(FIGURES)
    backend.info = replace(backend.info, calibrated=False, identified=False)
    loop = Loop(FIGURES, backend)
    for refused in (
        lambda: loop.send_joints(PAN, "velocity"),
        lambda: loop.send_joints(PAN, "effort"),
        lambda: loop.controller.configure(loop.now_s, mode="impedance"),
    ):
        with pytest.raises(Refusal, match="so106 calibrate"):
            refused()
    route(loop, Owner.IK, loop.now_s, 0.1)
    assert "so106 calibrate" in loop.view().results[-1].cause
    loop.controller.configure(loop.now_s, ki=0)
    loop.send_joints(PAN)
    loop.run(1.0)
    assert loop.command.velocity[0] == pytest.approx(0.5, rel=0.01)
    assert np.abs(loop.command.effort[:6]).max() < 0.01

    backend.info = replace(backend.info, calibrated=True)
    loop.run(0.01)
    with pytest.raises(Refusal, match="so106 identify"):
        loop.controller.configure(loop.now_s, mode="freedrive")
