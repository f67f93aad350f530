"""Guides a person through the range, zero and direction of each joint, with the arm limp."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol

from so106_control.feetech import power, survey, turns
from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus
from so106_control.feetech.calibration import (
    Calibration,
    JointCalibration,
    guess_zero,
    has_stops,
    shortest,
    ticks_lost_to_seam,
)
from so106_control.feetech.calibration_file import MIN_SPAN_TICKS
from so106_control.feetech.dump import read_dump
from so106_control.feetech.readings import Reader
from so106_core.errors import So106Error
from so106_core.robot import GRIPPER, TICK_RAD, TICKS_PER_TURN, Figures
from so106_description.figures import load_figures

_DEGREES = math.degrees(TICK_RAD)
_MIN_TURN_TICKS = 10 / _DEGREES  # To tell a direction.
_DOUBT_TICKS = 10 / _DEGREES
_SEAM_SLACK_TICKS = 32
_SILENCE_S = 1.0
_MIDDLE = reg.LAST_TICK // 2

# Each joint's zero, and its positive way on the SO-106, as seen from behind the base.
_POSES = {
    "shoulder_pan": ("point the arm straight ahead of its base", "swing the arm to the right"),
    "shoulder_lift": ("stand the upper arm upright", "lean the upper arm forward"),
    "elbow_flex": (
        "set the forearm square to the upper arm, pointing forward",
        "tip the forearm down",
    ),
    "wrist_flex": ("set the tool level with the forearm", "tip the tool down"),
    "wrist_yaw": ("point the tool straight on from the forearm", "swing the tool to the right"),
    "wrist_roll": (
        "set the rail level, so that the jaws slide sideways, with the camera's side up",
        "roll the tool clockwise, as seen from behind",
    ),
    GRIPPER: ("close the jaws", "open the jaws"),
}
_HINGED_ZERO = "roll the gripper square to the forearm, with its moving jaw on top"
_OPPOSITES = {"right": "left", "forward": "back", "down": "up", "clockwise": "anticlockwise"}


def _pose(figures: Figures, name: str) -> tuple[str, float, str]:
    """Return a pose to hold in words, the joint's angle in it [rad], and its positive way."""
    (held, positive), angle = _POSES[name], 0.0
    if name == GRIPPER:
        return held, angle, positive
    axis, usual = (arm.joints[arm.names.index(name)].axis for arm in (figures, load_figures()))
    if axis @ usual < 0:
        positive = re.sub("|".join(_OPPOSITES), lambda word: _OPPOSITES[word[0]], positive)
    if name == figures.arm_names[-1]:  # The flange may be rolled a little at zero.
        _, left, up = figures.flange[:3, 0]
        angle = -float(axis[0]) * math.remainder(math.atan2(up, left), math.pi / 2)
        jaws = load_figures(robot=figures.robot).jaws
        held = _HINGED_ZERO if jaws and jaws.hinge else held
    return held, angle, positive


class Person(Protocol):
    def tell(self, text: str) -> None: ...

    def ask(self, prompt: str, live: Callable[[], str]) -> str:
        """Keep showing `live()`, some 50 times a second, until a line is entered. Return it."""


class Wizard:
    """One calibration. It writes nothing for good unless the person agrees to move a seam."""

    def __init__(self, bus: Bus, figures: Figures, ids: Mapping[str, int], person: Person) -> None:
        self._bus, self._figures, self._ids, self._person = bus, figures, ids, person
        self._dumps, findings = survey.examine(bus, figures, ids)
        survey.refuse_if_fatal(findings)

    def run(self) -> Calibration:
        """Take the person through every step, and return the calibration that they approved."""
        self._go_limp()
        ranges = self._sweep()
        self._person.tell(
            "\nStep 2 of 3: zero and direction. Stand behind the base, facing the way the arm "
            "reaches.\nUse a set square: an error of 1° here is up to 7 mm at the fingertips."
        )
        measured = [self._zero_and_direction(name, *ranges[name]) for name in self._ids]
        joints = tuple(self._fit_between_seams(joint) for joint in measured)
        self._review(measured)
        for joint in joints:
            self._store_if_needed(joint)
        self._clear_turns()
        return Calibration(joints, confirmed=True)

    def _go_limp(self) -> None:
        if any(dump[reg.TORQUE_ENABLE] for dump in self._dumps.values()):
            self._person.ask("Torque is about to go off. Support the arm, then press Enter.", str)
        power.go_limp(self._bus, self._ids)
        for (name, dump), servo in zip(self._dumps.items(), self._figures.servos, strict=True):
            if dump[reg.MODE] != 0:  # Its position register would mean something else.
                power.configure(self._bus, name, servo, dump)
        dumps = [read_dump(self._bus, dump.id) or dump for dump in self._dumps.values()]
        self._ticks = {name: dump.tick for name, dump in zip(self._ids, dumps, strict=True)}
        self._reader = Reader(self._bus, dumps, list(self._ticks.values()))
        self._seen_s = dict.fromkeys(self._ids, self._bus.port.now())
        self._missed = dict.fromkeys(self._ids, 0)

    def _poll(self) -> dict[str, int]:
        """Every joint's tick, running on past the seam."""
        for name, reading in zip(self._ids, self._reader.read(), strict=True):
            if reading is not None:
                self._ticks[name], self._seen_s[name] = reading.tick, reading.time_s
            self._missed[name] = 0 if reading else self._missed[name] + 1
            if self._missed[name] > 3 and self._bus.port.now() - self._seen_s[name] > _SILENCE_S:
                raise power.silent_error(name, self._ids[name])
        return self._ticks

    def _tick_now(self, name: str) -> int:
        self._poll()
        while self._missed[name]:
            self._poll()
        return self._ticks[name]

    def _agrees(self, question: str, live: Callable[[], str] | None = None) -> bool:
        def unseen() -> str:
            self._poll()
            return ""

        while True:
            answer = self._person.ask(f"{question} [y/n]", live or unseen).strip().lower()
            if answer in ("y", "yes", "n", "no"):
                return answer.startswith("y")

    def _sweep(self) -> dict[str, tuple[int, int]]:
        ranges = {name: (tick, tick) for name, tick in self._poll().items()}

        def table() -> str:
            rows = [f"{'':14} {'min':>6} {'now':>6} {'max':>6} {'swept':>6}"]
            for name, tick in self._poll().items():
                low, high = ranges[name] = min(ranges[name][0], tick), max(ranges[name][1], tick)
                rows.append(f"{name:14} {low:6} {tick:6} {high:6} {(high - low) * _DEGREES:5.0f}°")
            return "\n".join(rows)

        self._person.tell("\nStep 1 of 3: range. The arm will never be sent past what you sweep.")
        prompt = (
            "Move each joint slowly to both of its ends; the wrist only as far as its cables "
            "allow.\nThen press Enter."
        )
        while True:
            self._person.ask(prompt, table)
            short = [name for name, (low, high) in ranges.items() if high - low < MIN_SPAN_TICKS]
            if not short:
                return ranges
            prompt = f"These have hardly moved: {', '.join(short)}. Sweep them, then press Enter."

    def _zero_and_direction(self, name: str, low: int, high: int) -> JointCalibration:
        at_zero, angle, positive = _pose(self._figures, name)
        self._person.ask(
            f"{name}: {at_zero}. Hold it there and press Enter.",
            lambda: f"  tick {self._poll()[name]}",
        )
        zero = self._tick_now(name)
        amount = "halfway" if name == GRIPPER else "by 20° or more"
        prompt = f"{name}: now {positive}, {amount}. Hold it there and press Enter."
        while True:
            self._person.ask(prompt, lambda: f"  {abs(self._poll()[name] - zero) * _DEGREES:.0f}°")
            turn = self._tick_now(name) - zero
            if abs(turn) >= _MIN_TURN_TICKS:
                break
            prompt = f"{name} has hardly moved: {positive} further, hold it and press Enter."
        direction = 1 if turn > 0 else -1
        zero -= round(direction * angle / TICK_RAD)
        low, high = min(low, zero), max(high, zero)

        guess = guess_zero(self._figures, name, low, high, direction)
        if has_stops(self._figures, name) and abs(guess - zero) > _DOUBT_TICKS:
            self._person.tell(
                f"{name}: this zero is {abs(guess - zero) * _DEGREES:.0f}° from where its range "
                "suggests. Either is off, or its sweep fell short: check it in the last step."
            )
        if name == GRIPPER:
            zero = int(guess)
        elif not has_stops(self._figures, name):
            low, high = max(low, zero - TICKS_PER_TURN // 2), min(high, zero + TICKS_PER_TURN // 2)
        offset = self._dumps[name][reg.HOMING_OFFSET]
        return JointCalibration(name, self._ids[name], offset, low, high, zero, direction)

    def _fit_between_seams(self, joint: JointCalibration) -> JointCalibration:
        """Bring a range into 0..4095, with a new homing offset if it needs one and may have it."""
        joint = _shifted(joint, -TICKS_PER_TURN * int(joint.zero // TICKS_PER_TURN))
        shift = _MIDDLE - (joint.range_min + joint.range_max) // 2
        offset = max(int(shortest(joint.homing_offset - shift)), -reg.MAX_OFFSET)
        shift += int(shortest(joint.homing_offset - offset - shift))  # −2048 cannot be stored.
        centred = replace(_shifted(joint, shift), homing_offset=offset)
        now, best = (ticks_lost_to_seam(j.range_min, j.range_max) for j in (joint, centred))
        crosses = joint.range_min < 0 or joint.range_max > reg.LAST_TICK
        if now - best > _SEAM_SLACK_TICKS:
            self._person.tell(
                f"\n{joint.name}'s range {'crosses' if crosses else 'comes close to'} its "
                "encoder's seam, where the reading jumps between 4095 and 0.\nA servo sent across "
                f"the seam turns the long way round, so {(now - best) * _DEGREES:.0f}° of this "
                "range cannot be used.\nA new homing offset, stored in the servo, moves the seam "
                "away. Older calibration files,\nLeRobot's too, then no longer fit this arm."
            )
            if self._agrees(f"Change the offset from {joint.homing_offset} to {offset}?"):
                joint = centred
            elif crosses and has_stops(self._figures, joint.name):
                raise So106Error(
                    f"{joint.name}'s range crosses the seam: refit its horn so that mid-travel "
                    "reads about 2048, and run `so106 calibrate` again. Nothing was saved"
                )
        low, high = max(joint.range_min, 0), min(joint.range_max, reg.LAST_TICK)
        return replace(joint, range_min=low, range_max=high)

    def _review(self, joints: list[JointCalibration]) -> None:
        ways = {name: _pose(self._figures, name)[2] for name in self._ids}

        def table() -> str:
            ticks, rows = self._poll(), []
            for joint in joints:
                angle = joint.angle(ticks[joint.name])
                span = (joint.range_max - joint.range_min) * TICK_RAD
                shown = f"{100 * angle / span:6.0f} % open"
                if joint.name != GRIPPER:
                    shown = f"{math.degrees(angle):+6.1f}°   (+: {ways[joint.name]})"
                rows.append(f"{joint.name:14} {shown}")
            return "\n".join(rows)

        self._person.tell("\nStep 3 of 3: check. Move the arm, and compare it with the readings.")
        if not self._agrees("Are they right? Save?", table):
            raise So106Error("nothing was saved: run `so106 calibrate` again")

    def _clear_turns(self) -> None:
        """A sweep across the seam leaves a count, which would spin the joint under any software."""
        for name, dump in self._dumps.items():
            try:
                turns.clear_turns(self._bus, name, dump)
            except So106Error as error:  # The calibration is still good.
                self._person.tell(str(error))

    def _store_if_needed(self, joint: JointCalibration) -> None:
        if joint.homing_offset != self._dumps[joint.name][reg.HOMING_OFFSET]:
            # Its stored limits count from the old offset, so they go too.
            values = {reg.MIN_POSITION: 0, reg.MAX_POSITION: reg.LAST_TICK}
            values[reg.HOMING_OFFSET] = joint.homing_offset
            power.store(self._bus, joint.name, joint.id, values)


def _shifted(joint: JointCalibration, ticks: int) -> JointCalibration:
    low, high, zero = joint.range_min + ticks, joint.range_max + ticks, joint.zero + ticks
    return replace(joint, range_min=low, range_max=high, zero=zero)
