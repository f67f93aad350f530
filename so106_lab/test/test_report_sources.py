"""`so106 report` judges an operator and a policy, each by its own commands."""

import json
from dataclasses import replace

import numpy as np
import pytest

from recorded_session import GOOD, HOME, call, session, sway
from so106_core.interface.commands import JointTarget
from so106_lab.commands import report as command
from so106_lab.report.page import _heading
from so106_ros import topics
from so106_ros.wire.geometry import encode_pose
from so106_ros.wire.joints import encode_joints
from so106_ros.wire.status import encode_status
from so106_teleop import protocol
from so106_teleop.orders import PoseGoal
from teleop_desk import Desk, moved


class RecordedDesk(Desk):
    """Also records what the teleop and planner nodes publish."""

    def __init__(self, running):
        self.running, self.notes_asks, self._ticks = running, True, 0
        super().__init__(stack=running.stack)

    def update(self, now_s, view):
        add, before = self.running.recorder.add, len(self.sent)
        chunk = super().update(now_s, view)
        for goal in self.sent[before:]:
            if isinstance(goal, PoseGoal):
                add(topics.GOAL_POSE, encode_pose(now_s, goal.pose))
        for asked in self.core.asked * self.notes_asks:
            if isinstance(asked, JointTarget):
                add(topics.TELEOP_JOINTS, encode_joints(now_s, asked.names, asked.position))
            else:
                add(topics.TELEOP_POSE, encode_pose(now_s, asked))
        self.core.asked.clear()
        self._ticks += 1
        if self._ticks % 5 == 0:
            add(protocol.STATUS, encode_status(self.core.status(), "teleop"))
            add(topics.PLANNER_STATUS, encode_status(self.planner.status(), "planner"))
        return chunk

    def drag(self, shift, policy=lambda: None):
        """Drag for a second, and let the arm come to rest."""
        start = self.core.handle
        self.core.grab("a", self.now, start)
        for share in np.minimum(np.arange(1, 41) / 20, 1.0):
            self.core.drag("a", moved(start, share * np.array(shift)), self.now)
            self.running.run(0.05)
            policy()
        self.core.release("a", self.now)


@pytest.fixture
def verdict_on(tmp_path, monkeypatch):
    """Record what `act(desk)` does and 2 s more. Return the verdict, and whether it is green."""
    monkeypatch.setattr("so106_lab.report.page.render", lambda *_: "")

    def verdict(act):
        with session(tmp_path / "run.mcap") as running:
            act(RecordedDesk(running))
            running.run(2.0)
        call(command, tmp_path / "run.mcap")
        figures = json.loads((tmp_path / "run.json").read_text())
        green = 'class="verdict neither"' in "".join(_heading(figures))
        return figures["verdict"] | {"green": green}

    return verdict


def delay_chunks(desk):
    route = desk.stack.route
    desk.stack.route = lambda chunk: route(replace(chunk, stamp_s=chunk.stamp_s - 5.0))


def drag(desk):
    desk.drag([0.0, 0.06, 0.03])


def slider(desk):
    desk.core.jog("shoulder_pan", 0.3, desk.now)


def take_over(desk):
    """The policy goes on sending, is refused, and has the arm back at the end."""
    policy, began_s = sway([0.5, 0, 0, 0, 0, 0]), desk.now

    def send():
        desk.running.joints(policy(desk.now - began_s))

    def run(seconds):
        for _ in range(round(seconds / 0.05)):
            send()
            desk.running.run(0.05)

    run(1.5)
    desk.drag([0.0, 0.0, 0.08], send)
    run(2.0)


def home_after_a_policy(desk):
    desk.running.follow(GOOD, "joints", 1.5)
    desk.core.home(desk.now)
    desk.running.run(2.0)


def plan_to_here(desk):
    desk.core.plan_to(desk.now, moved(desk.core.handle, [0.0, 0.08, 0.03]))
    desk.running.run(1.0)


@pytest.mark.parametrize("act", [drag, slider, take_over, home_after_a_policy, plan_to_here])
def test_an_operator_who_gets_what_was_asked_blames_nobody(verdict_on, act):
    verdict = verdict_on(act)
    assert verdict["policy"] == verdict["teleoperation"] == verdict["arm"] == []
    assert verdict["green"]


def out_of_reach(desk):
    desk.drag([0.25, 0.0, 0.0])


def slider_into_the_table(desk):
    desk.core.jog("shoulder_lift", HOME[1] + 1.2, desk.now)
    desk.running.run(2.0)


def late_chunks(desk):
    desk.running.follow(GOOD, "joints", 1.5)
    delay_chunks(desk)
    desk.drag([0.0, 0.0, 0.09])


def plan_out_of_reach(desk):
    desk.running.follow(GOOD, "joints", 1.5)
    desk.core.plan_to(desk.now, moved(desk.core.handle, [0.5, 0.0, 0.0]))


@pytest.mark.parametrize(
    "act", [out_of_reach, slider_into_the_table, late_chunks, plan_out_of_reach]
)
def test_teleoperation_that_ends_short_is_not_the_policys_fault(verdict_on, act):
    verdict = verdict_on(act)
    assert (verdict["blame"], verdict["policy"], verdict["green"]) == ("teleoperation", [], False)


def test_a_wrong_policy_is_still_blamed_after_an_operator_had_the_arm(verdict_on):
    def act(desk):
        drag(desk)
        desk.running.follow(GOOD, "joints", 0.2)
        desk.running.follow(sway([0.2, 1.0, 0.0, 0.0, 0.0, 0.0]), "joints")

    verdict = verdict_on(act)
    assert (verdict["blame"], verdict["teleoperation"]) == ("policy", [])


@pytest.mark.parametrize("policy", [False, True])
def test_what_could_not_be_compared_is_said_and_is_not_green(verdict_on, policy):
    def act(desk):
        desk.notes_asks = False  # As in a recording that lacks those topics.
        if policy:
            desk.running.follow(GOOD, "joints", 1.5)
        drag(desk)

    verdict = verdict_on(act)
    assert "compared" in verdict["summary"]
    assert not verdict["green"]
