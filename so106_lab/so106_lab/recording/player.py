"""Sending a recording's targets, or its measured motion, to a running arm, at their own pace."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal, So106Error
from so106_core.interface.commands import MAX_TARGET_AGE_S
from so106_core.interface.status import HALTED
from so106_core.interface.tickets import REPLACED
from so106_core.robot import DEFAULT_ROBOT, GRIPPER
from so106_lab.recording.demonstration import JointPath
from so106_lab.recording.script import GO_TO, HOLD, MODE, Cue, Script, restamped
from so106_ros import Arm, clock, topics
from so106_ros.client import Motion
from so106_ros.client.link import LISTENER
from so106_ros.runtime.connection import REPLY_WITHIN_S
from so106_ros.runtime.observer import Observer
from so106_ros.wire.cdr import Reader
from so106_ros.wire.tickets import JUST_AFTER_S, dated, stamped

# Not `obstacles`: the scene is the present one, and a replay must never empty it.
TARGETS = {t.name: t for t in topics.TOPICS if t.role == "in" and t is not topics.OBSTACLES}

_POLL_S = 0.02
_MAX_LATE_S = 0.5
_QUIET_S = 0.5  # Longer than any brake.
_JAWS_BRAKE_S = 0.1
_WINDOW_S, _RESEND_S = 2.5, 1.0  # A path goes out in pieces, so the arm stops if this program dies.
_LEAD_IN_S = 0.5
_LAG_S = 0.3
_OFF_PATH_RAD = 0.15


class Player:
    """Plays one script. Once `cancelled()` is true, or anything fails, the arm brakes.

    Call `close` afterwards, however it has ended.
    """

    def __init__(
        self, script: Script, arm: Arm, observer: Observer, cancelled: Callable[[], object] = bool
    ) -> None:
        self._script, self._arm, self._cancelled = script, arm, cancelled
        self._found = arm.schema
        self._dated_s = -math.inf  # No cue may count as sent before then, on the arm's clock.
        if list(arm.schema.joints) != script.schema.get("joints"):
            key = "robot" if script.schema.get("tool") == arm.schema.tool else "tool"
            raise So106Error(
                f"the recording's {key} is {script.schema.get(key, DEFAULT_ROBOT)!r:.80}, "
                f"and this arm's is {getattr(arm.schema, key)!r}"
            )
        used = [TARGETS[name] for name in {cue.what for cue in script.cues} & TARGETS.keys()]
        self._publishers = {topic.name: observer.advertise(topic) for topic in used}
        observer.check = lambda: self._pause(0.0)
        for topic in used:
            arm.status(LISTENER[topic])
            listeners = self._publishers[topic.name].get_subscription_count
            observer.wait(listeners, f"a subscriber to {topic.name}", REPLY_WITHIN_S)
        self._pause(0.0)  # A stopped arm is refused before any of its settings is changed.

    def go_to_start(self) -> None:
        """Plan to where the recorded arm was. Jaws that hold something stay shut."""
        arm, start, dof = self._arm, self._script.start, self._found.dof
        assert start is not None
        start = start.clip(arm.schema.lower, arm.schema.upper)
        arm.configure(mode="position")
        if abs(arm.state.reference[:dof] - start[:dof]).max() > 1e-3:
            self._finish(arm.move_joints(start[:dof], wait=False))
        if GRIPPER in arm.schema.joints and arm.status().values["gripper"] != "grasped":
            self._finish(arm.grip(float(start[dof]), wait=False))

    def play(self) -> None:
        """Return once the last target is sent and the arm is at rest."""
        arm, script = self._arm, self._script
        arm.configure(mode=script.schema["mode"])
        first_s, self._dated_s = script.cues[0].time_s, arm.now_s()
        began_s, shift_s = time.monotonic(), arm.now_s() - first_s + script.skew_s
        try:
            for cue in script.cues:
                due_s = began_s + cue.time_s - first_s
                self._pause(due_s - time.monotonic())
                if (late_s := time.monotonic() - due_s) > _MAX_LATE_S:
                    raise So106Error(
                        f"the replay fell {late_s:.1f} s behind: this computer is busy"
                    )
                self._act(cue, shift_s)
            self._pause(_QUIET_S)
            while "moving" in ((status := arm.status()).state, status.values["gripper"]):
                self._pause(_POLL_S)
        except BaseException:
            self._brake()
            raise

    def follow(self, path: JointPath) -> float:
        """Play a path in position mode. Returns the furthest that a joint was kept off it [rad]."""
        arm, dof = self._arm, self._found.dof
        if (gap_rad := abs(arm.state.reference - path.positions[0])[:dof].max()) > _OFF_PATH_RAD:
            raise So106Error(
                f"the arm is {math.degrees(gap_rad):.0f}° from where the motion begins: "
                "leave out --from-here"
            )
        arm.configure(mode="position")
        due_s, worst_rad = arm.now_s() + _LEAD_IN_S + path.times_s, 0.0
        motion, next_s = None, -math.inf
        try:
            while motion is None or not motion.ended:
                if (now_s := arm.now_s()) >= next_s:
                    if motion and now_s > next_s + _WINDOW_S - _RESEND_S - _MAX_LATE_S:
                        raise So106Error("the replay fell behind: this computer is busy")
                    first, end = due_s.searchsorted([now_s - _LAG_S, now_s + _WINDOW_S])
                    rows, times_s = path.positions[first:end], due_s[first:end]
                    start_s = min(now_s, times_s[0])
                    motion = arm.send_chunk(rows, times_s=times_s - start_s, start_s=start_s)
                    next_s = now_s + _RESEND_S if end < len(due_s) else math.inf
                self._pause(_POLL_S)
                worst_rad = max(worst_rad, self._gap(path, due_s))
            assert motion is not None
            motion.wait()
            if next_s < math.inf:
                raise So106Error("the replay fell behind: this computer is busy")
        except BaseException:
            if motion is None or motion.reason != REPLACED:
                self._brake()
            raise
        return worst_rad

    def _gap(self, path: JointPath, due_s: Array) -> float:
        """How far the reference is from the last stretch of the path. Raises if it has left it."""
        dof, state = self._found.dof, self._arm.state
        at_s = state.time_s + np.arange(-_LAG_S, _POLL_S, 0.002)
        near = floats([np.interp(at_s, due_s, q) for q in path.positions.T[:dof]]).T
        gap_rad = float(abs(near - state.reference[:dof]).max(axis=1).min())
        if gap_rad > _OFF_PATH_RAD:
            guard = self._arm.status().values.get("guard") or "none"
            raise So106Error(
                f"the arm cannot keep to the recorded path at {state.time_s - due_s[0]:.1f} s "
                f"(guard: {guard}), so the replay ends"
            )
        return gap_rad

    def close(self) -> None:
        """Put back the mode and the spring that the arm had, but never leave it in freedrive."""
        arm, found = self._arm, self._found
        if arm.schema.mode != "position":
            time.sleep(_QUIET_S)  # Or a brake that is still on its way would wait, and act later.
            arm.configure(mode="position")  # This ends a wrench, and holds the arm where it is.
        if spring := self._publishers.get(topics.TARGET_STIFFNESS.name):
            spring.publish(topics.TARGET_STIFFNESS.type(data=list(map(float, found.stiffness))))
            time.sleep(_QUIET_S)  # It is not acknowledged, so it needs time to arrive.
        if found.mode == "impedance":
            arm.configure(mode=found.mode)

    def _brake(self) -> None:
        """As a stop does, without the latch. `Arm.hold` alone leaves a wrench and the jaws be."""
        arm = self._arm
        arm.hold()
        if arm.status().state in HALTED:
            return
        if arm.schema.mode == "impedance" and (
            wrench := self._publishers.get(topics.TARGET_WRENCH.name)
        ):
            wrench.publish(topics.TARGET_WRENCH.type())
        if GRIPPER in arm.schema.joints:  # A chunk to their reference keeps a grip and its force.
            arm.send_chunk({GRIPPER: arm.state.reference[-1:]}, times_s=[_JAWS_BRAKE_S])

    def _act(self, cue: Cue, shift_s: float) -> None:
        arm = self._arm
        if cue.what == HOLD:
            self._brake()
        elif cue.what == MODE:
            arm.configure(mode=cue.data.decode())
        elif cue.what == GO_TO:
            (arm.home if cue.data == b"home" else arm.park)(wait=False)
        else:
            self._publishers[cue.what].publish(self._redated(cue, shift_s))
            return
        self._dated_s = arm.now_s() + JUST_AFTER_S

    def _redated(self, cue: Cue, shift_s: float) -> bytes:
        """Date a message on the arm's clock: after the cue before it, and before any brake."""
        topic, data, now_s = TARGETS[cue.what], restamped(cue, shift_s), self._arm.now_s()
        with suppress(Refusal):  # A malformed one is the arm's to refuse.
            if topic.is_chunk:
                self._dated_s = max(now_s, self._dated_s)
                return dated(data, clock.from_system(self._dated_s))
            if topic.stamped:
                stamp_s = clock.to_system(Reader(data).header(clock.from_system(now_s))[0])
                if now_s - stamp_s < MAX_TARGET_AGE_S or LISTENER[topic] == "planner":
                    stamp_s = max(stamp_s, self._dated_s + JUST_AFTER_S)
                    self._dated_s = max(min(stamp_s, now_s), self._dated_s)
                return stamped(data, clock.from_system(stamp_s))
        return data

    def _finish(self, motion: Motion) -> None:
        try:
            while not motion.ended:
                self._pause(_POLL_S)
            motion.wait()
        finally:
            motion.cancel()

    def _pause(self, seconds: float) -> None:
        until_s = time.monotonic() + seconds
        while True:
            if self._cancelled():
                raise KeyboardInterrupt
            status = self._arm.status()
            if status.state in HALTED:
                cause = f" ({status.values['fault']})" if status.values.get("fault") else ""
                raise So106Error(f"the arm's state is {status.state}{cause}, so the replay ends")
            if (left_s := until_s - time.monotonic()) <= 0.0:
                return
            time.sleep(min(left_s, _POLL_S))
