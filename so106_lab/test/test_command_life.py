"""Tickets, admission and results on the whole stack, with pauses, delays and wrong clocks."""

import math
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from so106_core.errors import Refusal
from so106_core.interface.commands import Chunk, Owner
from so106_core.interface.source import Schedule
from so106_core.interface.tickets import FREEZE_S, Ticket
from so106_core.scene import Obstacle, Scene
from so106_ik import Kinematics
from so106_lab.stack import Stack

ARM = Kinematics()
HOME, PAN = ARM.figures.poses["home"], np.eye(6)[0]
KINDS = ("target_joint", "joint_trajectory", "target_pose", "planner/goal_joint")


class Network(Stack):
    """A stack whose messages are delayed at random, and wait while their node is paused.

    Every command is a pan, with no stamp. After each message it checks the order of what acts.
    """

    def __init__(self, seed=0, most_delay_s=0.0):
        self.rng, self.most_delay_s = np.random.default_rng(seed), most_delay_s
        self.mail, self.views, self.wakes = [], deque(maxlen=4), {}
        self.sent_s, self.pans, self.ended = {}, {}, defaultdict(set)
        self.barrier_s, self.cores = -math.inf, ()
        super().__init__(scene=Scene(start=tuple(HOME)))
        self.cores = self.controller, self.ik, self.planner
        self.run(0.05)

    def view(self):
        return self.views[0]  # Up to 40 ms old.

    def route(self, chunk):
        self.post(self.controller, partial(super().route, chunk))

    def post(self, core, deliver, delayed=True):
        delay_s = delayed * self.most_delay_s * self.rng.random() ** 4
        self.mail.append((self.now_s + delay_s, core, deliver))

    def pause(self, core, seconds):
        self.paused.add(core)
        self.wakes[core] = self.now_s + seconds

    def step(self):
        self.paused -= {core for core, at_s in self.wakes.items() if at_s <= self.now_s}
        for letter in self.mail[:]:
            due_s, core, deliver = letter
            if due_s <= self.now_s and core not in self.paused:
                self.mail.remove(letter)
                before = self.controller.admission.ticket
                deliver()
                if (acting := self.controller.admission.ticket) != before:
                    assert self.sent_s[acting.id] >= self.barrier_s, acting
                    self.barrier_s = max(self.barrier_s, acting.sent_s)
        super().step()
        if round(1000 * self.now_s) % 10 == 0 and self.controller.report.ready:
            if self.controller not in self.paused:
                self.views.append(self.controller.report.view())
            for core in self.cores:
                for result in core.admission.results:
                    if result.state != "accepted":
                        self.ended[result.id].add(result)

    def send(self, kind, pan, clock_error_s=0.0):
        """Send one. A wrong clock hides a delay on the way, so such a sender is given none."""
        core = {"target_pose": self.ik, "planner/goal_joint": self.planner}.get(kind)
        core, q, name = core or self.controller, HOME + pan * PAN, f"{kind}@{len(self.sent_s)}"
        self.sent_s[name], self.pans[name] = self.now_s, pan

        def deliver():
            now_s, posted_s = self.now_s, self.sent_s[name] + clock_error_s
            ticket = Ticket(name, core.admission.date(now_s, posted_s=posted_s))
            with suppress(Refusal), core.admission.results.refusing(name):
                if kind == "target_joint":
                    core.target_joint(self.joint_message(q), now_s, ticket)
                elif kind == "joint_trajectory":
                    chunk = Chunk(now_s, ARM.figures.arm_names, np.array([0.3]), q[None])
                    core.chunk(replace(chunk, ticket=ticket), now_s)
                elif kind == "target_pose":
                    core.set_pose(ARM.fk(q), now_s, self.view(), ticket=ticket)
                    self.wake(core)
                else:
                    core.set_joint_goal(self.joint_message(q), now_s, self.view(), ticket)
                    self.wake(core)

        self.post(core, deliver, delayed=not clock_error_s)
        return name

    def call(self, service):
        controller, sent_s = self.controller, self.now_s

        def deliver():
            halted = controller.report.state == "stopped"
            with suppress(Refusal):
                if service == "stop":
                    controller.stop(self.now_s)
                else:
                    controller.resume(self.now_s, Ticket(service, sent_s))
                if service == "stop" or halted:
                    self.barrier_s = max(self.barrier_s, sent_s)

        self.post(controller, deliver)

    def settle(self):
        def calm():
            busy = self.mail or self.paused or self.controller.report.braking
            return not busy and self.ended.keys() >= self.sent_s.keys()

        assert self.run_until(calm, 10.0), self.sent_s.keys() - self.ended.keys()
        self.run(0.05)

    def result(self, name):
        (result,) = self.ended[name]
        return result

    @property
    def pan(self):
        return self.controller.report.reference().position[0] - HOME[0]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_paused_or_delayed_the_newest_command_wins_and_each_has_one_result(seed):
    net = Network(seed, most_delay_s=0.25)
    rng, states = net.rng, set()
    for _ in range(8):
        pause_s = rng.choice([0.0, 0.15, 0.3, 0.7, FREEZE_S + 0.1], p=[0.2, 0.3, 0.3, 0.1, 0.1])
        net.pause(net.cores[rng.integers(3)], pause_s)
        services = ["stop", "resume"] if rng.random() < 0.3 else []
        upset, names = bool(services) or pause_s > 0.5, []
        for _ in range(rng.integers(3, 7)):
            error_s = rng.choice([0.0, -60.0, 60.0], p=[0.8, 0.1, 0.1])
            names.append(net.send(rng.choice(KINDS), rng.uniform(-0.1, 0.1), error_s))
            net.run(rng.uniform(0.001, 0.06))
            if services and rng.random() < 0.5:
                net.call(services.pop(0))
        net.settle()
        newest = net.result(names[-1])
        if not upset and not error_s:
            assert newest.state == "done", newest
            assert net.pan == pytest.approx(net.pans[newest.id], abs=2e-3)
        states |= {net.result(name).state for name in names}
        net.controller.resume(net.now_s)
        net.run(0.05)
    assert all(len(net.ended[name]) == 1 for name in net.sent_s)
    assert states >= {"refused", "replaced", "done"}


@pytest.mark.parametrize("error_s", [-60.0, 60.0])
def test_a_clock_that_is_a_minute_wrong_shuts_nobody_out(error_s):
    net = Network()
    net.controller.stop(net.now_s)
    net.controller.resume(net.now_s)
    net.run(0.05)
    for kind in KINDS:
        for first_s, second_s, pan in ((0.0, error_s, 0.03), (error_s, 0.0, 0.0)):
            net.send(KINDS[0] if first_s == 0.0 else kind, 0.5, first_s)
            net.run(0.005)
            second = net.send(kind if first_s == 0.0 else KINDS[0], pan, second_s)
            net.settle()
            assert net.result(second).state == "done"
            assert net.pan == pytest.approx(pan, abs=2e-3)


@pytest.mark.parametrize("error_s", [0.0, -60.0, 60.0])
def test_what_was_sent_to_a_frozen_controller_is_refused_and_its_sender_is_soon_heard(error_s):
    net = Network()
    net.pause(net.controller, 0.6)
    net.run(0.5)
    late = net.send("joint_trajectory", 0.5, error_s)
    net.settle()
    assert "stalled" in net.result(late).cause and abs(net.pan) < 0.01
    net.run(5.0 if error_s else 0.0)
    again = net.send("joint_trajectory", 0.05, error_s)
    net.settle()
    assert net.result(again).state == "done"


@pytest.mark.parametrize("error_s", [0.0, -60.0, 60.0])
def test_a_hold_beats_an_earlier_goal_that_a_paused_planner_takes_after_it(error_s):
    net = Network()
    net.pause(net.planner, 0.3)
    goal = net.send("planner/goal_joint", 1.0, error_s)
    net.run(0.05)
    net.send("target_joint", 0.0, error_s)
    net.settle()
    assert net.result(goal).state == "refused" and abs(net.pan) < 1e-6


def test_a_resume_that_was_sent_before_a_stop_does_not_undo_it(stack):
    late = Ticket("resume", stack.now_s)
    stack.run(0.01)
    stack.controller.stop(stack.now_s)
    with pytest.raises(Refusal, match="before the arm was last stopped"):
        stack.controller.resume(stack.now_s, late)
    assert stack.view().halted


def test_a_chunk_that_the_controller_refuses_fails_its_sources_command():
    stack = Stack(scene=Scene(start=tuple(HOME)))
    route = stack.route
    stack.route = lambda chunk: route(replace(chunk, positions=chunk.positions + 9.0))
    name = stack.send_pose(ARM.fk(HOME + 0.2 * PAN))
    stack.run(0.1)
    (result,) = stack.ik.status().results
    assert result[:2] == (name, "failed") and "outside its limits" in result.cause
    assert stack.view().owner is Owner.NONE


def outcome(stack, name):
    def ended():
        return [r for r in stack.view().results if r.id == name and r.state != "accepted"]

    assert stack.run_until(ended, 6.0)
    return ended()[0][1:]


def test_the_controller_says_how_a_command_to_the_arm_or_the_jaws_ended():
    wall = Obstacle("wall", "box", (0.3, 0.004, 0.5), (0.35, 0.2, 0.25))
    stack = Stack(scene=Scene((wall,)))
    blocked, opening = stack.send_joints(-1.5 * PAN), stack.send_joints({"gripper": 0.02})
    assert outcome(stack, opening) == ("done", "")
    state, cause = outcome(stack, blocked)
    assert state == "failed" and "shoulder_pan ended" in cause and "obstacle" in cause
    stack.backend.plant.block_jaws(0.012)
    assert outcome(stack, stack.send_joints({"gripper": 0.0})) == ("done", "grasped")
    stopped = stack.send_chunk([1.0], [0 * PAN])
    stack.controller.stop(stack.now_s)
    assert outcome(stack, stopped) == ("failed", "the arm was stopped")


def test_a_newer_grip_keeps_the_jaws_from_an_older_goal_that_names_them():
    stack = Stack(scene=Scene(start=tuple(HOME)))
    goal = stack.joint_message([*(HOME + 0.1 * PAN), 0.06])
    stack.planner.set_joint_goal(goal, stack.now_s, stack.view())
    stack.run(0.01)
    stack.send_joints({"gripper": 0.01})
    assert stack.run_until(lambda: stack.planner.status().state == "reached", 5.0)
    assert stack.view().position[[0, 6]] == pytest.approx([HOME[0] + 0.1, 0.01], abs=1e-3)


def test_a_flood_of_commands_starts_a_hundred_ticks_a_second():
    schedule, ticks = Schedule(0.02, 0.0), 0
    for step in range(1000):
        schedule.prompted = True
        ticks += schedule.starts(step / 1000)
    assert 100 <= ticks <= 107
