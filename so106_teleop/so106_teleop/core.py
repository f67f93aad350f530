"""`Teleop`: one handle on the tool, whoever drags it. It knows no ROS, no browser and no clock."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.clearance import PLANNER_MARGIN_M
from so106_core.errors import Refusal
from so106_core.interface.checks import check_positions, joint_indices
from so106_core.interface.commands import Chunk, JointTarget, Owner
from so106_core.interface.status import Status
from so106_core.interface.tickets import FREEZE_S, Admission
from so106_core.interface.view import SETTLE_S, ControllerView, check_free, check_running
from so106_core.robot import GRIPPER, Figures
from so106_core.scene import Obstacle, Scene
from so106_ik import Kinematics
from so106_ik.poses import checked_pose, gaps
from so106_ik.tracker import IkCore
from so106_teleop.drag import Drag, is_same
from so106_teleop.orders import Call, Order, PoseGoal
from so106_teleop.sliders import TOO_LATE, Sliders
from so106_teleop.wording import plain

HEARTBEAT_PERIOD_S = 0.05
# A hand that holds still looks just like a front end that has hung. The wait is long
# because the arm stands still meanwhile, whereas letting go too soon hands it to a policy.
ABANDONED_AFTER_S = 30.0
TAKE_OVER_AFTER_S = 1.0  # Another person may grab a handle that has been still for so long.
NOTICE_S = 5.0

_STOP = Call("stop")
_STALE_S = 1.0  # A window may show the handle where it was this long ago.
_STALLED_S = SETTLE_S + 1.0  # An arm that stands so long on its way is not getting its chunks.
_NONE = np.empty(0)
_SILENT = "the controller is not publishing: is it running, with its back end?"


class Miss(NamedTuple):
    """A target that the arm cannot get to, and why."""

    pose: Array
    reason: str


class Teleop:
    """Turns drags and buttons into chunks, the grab's heartbeat, and orders for other nodes.

    Poses are 4 × 4 matrices of `tcp` in `base_link`. `who` names one window of one front end. Call
    `observe` and then `update` every `period_s`. Commands raise `Refusal`, but for `stop`.

    Attributes:
        handle: Where to draw the handle. None until the controller is heard.
        miss: The target, if it is out of reach.
        live: Whether the arm follows the handle. If not, the handle only marks a goal to plan to.
        asked: What the operator has asked of the arm, for the node to publish and clear: poses, and
            joint positions. A target with no joints takes the last one back.
    """

    period_s = IkCore.period_s

    def __init__(self, figures: Figures) -> None:
        self.figures = figures
        self.handle: Array | None = None
        self.miss: Miss | None = None
        self.live = True
        self.obstacles: tuple[Obstacle, ...] = ()
        self._ik = IkCore(figures, Owner.TELEOP)
        self.admission = self._ik.admission
        self._ik.anticipate = False  # A hand stops without warning.
        self._kinematics = Kinematics(figures=figures, avoid=Scene())
        self._attained = (
            figures.tcp
        )  # Where the judged target puts the tool: five joints may tilt it.
        self._view: ControllerView | None = None
        self._drag: Drag | None = None
        self.sliders = Sliders()
        self.asked: list[Array | JointTarget] = []
        self._target: Array | None = None
        self._orders: list[Order] = []
        self._next_move: tuple[Order, float] | None = None
        self._notice, self._notice_s = "", -math.inf
        self._shortfall = ""  # Why the last move ended short. It stands until the next one.
        self._arm_moved_s = self._waiting_since_s = -math.inf
        self._clicks, self._beat_s = Admission(), -math.inf
        self._grabbed_s = -math.inf  # When this node last had the arm.
        self._judged: object = None

    def warm_up(self) -> None:
        """Load or compile every kernel now, so that the first drag does not wait for it."""
        self._ik.warm_up()
        pose = self._kinematics.fk(self.figures.poses["home"])
        self._kinematics.solve_all(pose)
        gaps(pose, checked_pose(pose))
        pose[0, 3] = 10.0
        self._kinematics.solve(pose)

    def set_obstacles(self, obstacles: Sequence[Obstacle], now_s: float) -> None:
        self.obstacles, self._judged = tuple(obstacles), None
        self._ik.set_obstacles(obstacles, now_s)
        self._kinematics = Kinematics(
            figures=self.figures, avoid=Scene(self.obstacles), margin_m=PLANNER_MARGIN_M
        )

    @property
    def holder(self) -> str:
        """Who holds the handle; empty if nobody does."""
        return self._drag.who if self._drag and self._drag.held else ""

    def grab(self, who: str, now_s: float, seen: ArrayLike | None = None) -> None:
        """Take hold of the handle. If the arm follows it, that excludes every other source.

        `seen` is where that window shows the handle, if it says.
        """
        drag = self._drag
        if drag and self.holder not in ("", who) and now_s - drag.moved_s < TAKE_OVER_AFTER_S:
            raise Refusal("someone else is dragging the handle")
        view = self._require_view()
        pose = None if seen is None else checked_pose(seen, "the handle's pose")
        relative = self.live and (pose is not None or now_s - self._arm_moved_s < _STALE_S)
        if self.live:
            view.check_calibrated()
            view.check_accepts(Owner.TELEOP)
            self._check_no_leader(now_s)
            if self._target is not None and not self.miss:  # The handle is where it was left.
                relative &= pose is not None and not is_same(pose, self._target)
            self.let_go()
        self._drag, self._shortfall = Drag(who, now_s, now_s, relative, pose), ""

    def drag(self, who: str, pose: ArrayLike, now_s: float) -> None:
        """Move the handle. Only its holder can, so a drag that was cut short stays dead."""
        if self._drag and self.holder == who:
            tool = self._tool(self._require_view())
            target = self._drag.target(checked_pose(pose, "the handle's pose"), tool)
            if target is not None:
                self._target, self._drag.moved_s, self._drag.unsent = target, now_s, self.live

    def place(self, pose: Array, now_s: float) -> None:
        """Put the handle at a pose, as a drag there would."""
        self.grab("the panel", now_s)
        self._drag = Drag("the panel", now_s, now_s, False, None, held=False, unsent=self.live)
        self.handle = self._target = checked_pose(pose, "the handle's pose")

    def release(self, who: str, now_s: float) -> None:
        """Let go. The arm goes on to where the handle was left, unless another source takes it."""
        if self._drag and self.holder == who:
            self._drag.held, self._drag.moved_s = False, now_s

    def lose(self, who: str, now_s: float) -> None:
        """A front end has gone. If it held the handle, brake and let go."""
        if self.holder == who:
            self._cut_short("its window has gone", now_s)

    def let_go(self) -> None:
        """End the drag, brake a move of our own, and forget any that has not begun."""
        if self.sliders.targets or (self.live and self._target is not None and not self.miss):
            self.asked.append(JointTarget(0.0, (), _NONE, _NONE, _NONE))
        self._ik.brake()
        self.sliders.brake()
        self._drag = self._target = self._next_move = self.miss = None

    def set_live(self, live: bool) -> None:
        """Choose whether the arm follows the handle. The handle returns to the tool."""
        if live != self.live:
            self.let_go()
            self.live = live

    def stop(self) -> None:
        """Forget all that was asked for, and stop the arm, whoever owns it."""
        self.let_go()
        self._orders = [_STOP]

    def resume(self) -> None:
        self._orders.append(Call("resume"))

    def home(self, now_s: float) -> None:
        self._require_view().check_accepts(Owner.TELEOP)
        self._move(Call("home"), now_s)
        home = self.figures.poses["home"]
        self.asked.append(JointTarget(now_s, self.figures.arm_names, home, _NONE, _NONE))

    def plan_to(self, now_s: float, pose: ArrayLike | None = None) -> None:
        """Plan to the miss if there is one, or else to the handle, which was seen at `pose`."""
        view = self._require_view()
        view.check_calibrated()
        view.check_accepts(Owner.TELEOP)
        tool = self._tool(view)
        choices = (self.miss.pose if self.miss else None, pose, self._target, tool)
        goal = checked_pose(next(choice for choice in choices if choice is not None), "the goal")
        if is_same(goal, tool):
            raise Refusal("the arm is already there: switch off following, then drag the handle")
        self._move(PoseGoal(goal), now_s)
        self.asked.append(goal)

    def jog(self, name: str, position: float, now_s: float) -> None:
        """Move one joint [rad], slowly, or set the gripper's opening [m]."""
        view = self._require_view()
        schema, values = view.schema, floats([position])
        at = joint_indices([name], schema.joints)
        check_positions(values, [name], floats(schema.lower)[at], floats(schema.upper)[at])
        check_running(view.state, view.fault)
        if name == GRIPPER:  # It is owned apart from the arm, so it need not wait for a drag.
            self._orders.append(JointTarget(now_s, (name,), values, _NONE, _NONE))
            return
        check_free(Owner.TELEOP, schema.mode, view.grabbed)
        self._move(None, now_s)
        self._ik.release()
        self.sliders.move(name, position)
        names, goal = tuple(self.sliders.targets), floats(list(self.sliders.targets.values()))
        self.asked.append(JointTarget(now_s, names, goal, _NONE, _NONE))

    def notify(self, text: str, now_s: float) -> None:
        """Show the user a line for a few seconds."""
        self._notice, self._notice_s = plain(text), now_s

    def notice(self, now_s: float) -> str:
        """The line to show just now; empty if there is nothing to say."""
        if now_s - self._notice_s < NOTICE_S:
            return self._notice
        if self._view is None:
            return plain(_SILENT)
        if self._view.halted:
            return f"{self._view.state}: nothing moves until you press Resume"
        return plain(self._shortfall)

    def observe(self, now_s: float, view: ControllerView | None) -> None:
        """Take in the controller, or its silence, and end a drag that must not go on."""
        if self._clicks.notice(now_s):
            self.notify("teleoperation stood still: all clicks but Stop were dropped", now_s)
        self._view, drag = view, self._drag
        if not self._clicks.admits(self._clicks.date(now_s)):  # A click has no time on it.
            self.let_go()
            self._orders = [order for order in self._orders if order is _STOP]
        elif view is None:
            self.let_go()
        elif drag and now_s - drag.moved_s > (ABANDONED_AFTER_S if drag.held else FREEZE_S):
            self._cut_short(f"it has not moved for {now_s - drag.moved_s:.0f} s", now_s)
        elif drag and self.live:
            try:
                view.check_accepts(Owner.TELEOP)
                if drag.began_s < view.resumed_since_s:
                    raise Refusal("the arm was stopped")
                if drag.granted and view.owner not in (Owner.TELEOP, Owner.NONE):
                    raise Refusal("another source has taken the arm")
            except Refusal as refusal:
                self._cut_short(str(refusal), now_s)

    def update(self, now_s: float, view: ControllerView) -> Chunk | None:
        """Advance, and return a chunk if the controller needs a new one."""
        drag = self._drag
        # Waiting for the grab keeps a streaming policy from displacing the first target.
        if drag and self.live and view.grabbed and view.owner is Owner.TELEOP:
            drag.granted = True
            if drag.unsent and self._target is not None:
                self._ik.set_pose(self._target, now_s, view)
                self.asked.append(self._target)
                drag.unsent = False
        if drag and not (drag.held or drag.unsent):
            self._drag = None
        if view.velocity[: self.figures.dof].any():
            self._arm_moved_s = now_s
            if view.owner is not Owner.TELEOP:
                self._shortfall = ""
        chunk, slid = self._ik.update(now_s, view), self.sliders.chunk(now_s, view)
        self._shortfall = self.sliders.shortfall(now_s, view) or self._shortfall
        tool = self._tool(view)
        if self.live:
            self._follow(tool, now_s)
        else:
            self._mark(tool, view)
        return chunk or slid

    def heartbeat(self, now_s: float) -> bool | None:
        """What to send on the grab topic just now: True while grabbed, then False once."""
        if self._drag and self.live:
            if now_s - self._beat_s < HEARTBEAT_PERIOD_S - self.period_s / 2:
                return None
            self._beat_s = self._grabbed_s = now_s
            return True
        was_grabbed, self._beat_s = self._beat_s > -math.inf, -math.inf
        return False if was_grabbed else None

    def take_orders(self, now_s: float) -> list[Order]:
        """Return what to send to the other nodes just now."""
        orders, self._orders = self._orders, []
        if self._next_move and now_s - self._next_move[1] > FREEZE_S:
            self._next_move = None
        # The other nodes refuse a move until they have heard of the release.
        if self._next_move and self._view and not self._view.grabbed:
            orders.append(self._next_move[0])
            self._next_move = None
        return orders

    def tool_at(self, joints: Array) -> Array:
        """Return the tool's pose for these joints, which may end with the gripper."""
        return self._kinematics.fk(joints[: self.figures.dof])

    def other_folds(self) -> Array:
        """Return the other collision-free ways to put the tool on the target (k × n) [rad]."""
        if self._view is None or self.handle is None:
            return np.empty((0, self.figures.dof))
        q, kinematics = self._view.position[: self.figures.dof], self._kinematics
        answers = kinematics.nearest_answers(self.miss.pose if self.miss else self.handle, q)
        fold = kinematics.fold(q)
        apart = [np.abs(a - q).max() > 0.05 and kinematics.fold(a) != fold for a in answers]
        return floats(answers[np.array(apart, dtype=bool)])

    def status(self) -> Status:
        """Return `idle`, `grabbed`, `tracking` (released, but on its way) or `unreachable`."""
        ik = self._ik.status()
        tracking = self._drag is not None or ik.state == "tracking" or self.sliders.targets
        state = "grabbed" if self.holder else "tracking" if tracking else "idle"
        reason = self.miss.reason if self.miss else self._shortfall
        if not (reason or ik.values.get("cause")):  # What five joints give up, if anything.
            reason = str(ik.values["reason"])
        return Status("unreachable" if self.miss else state, {"reason": reason}, ik.results)

    def _require_view(self) -> ControllerView:
        if self._view is None:
            raise Refusal(_SILENT)
        return self._view

    def _check_no_leader(self, now_s: float) -> None:
        """The controller cannot tell one teleoperator from another, so each must keep off."""
        # On a busy computer, its status may show our own grab for a while after the release.
        if self._require_view().grabbed and now_s > self._grabbed_s + FREEZE_S:
            raise Refusal("a leader arm has the arm: end `so106 leader`")

    def _tool(self, view: ControllerView) -> Array:
        """The commanded pose. The measured one trembles, and a grab there would be a step."""
        return self.tool_at(view.position)

    def _move(self, order: Order | None, now_s: float) -> None:
        if self.holder and self.live:
            raise Refusal("teleoperation holds the arm: release the handle")
        self._check_no_leader(now_s)
        if order:
            self.sliders.forget()
        self._drag, self._shortfall = None, ""
        self._next_move = None if order is None else (order, now_s)

    def _cut_short(self, why: str, now_s: float) -> None:
        self.let_go()
        self.notify(f"let go of the handle: {why}", now_s)

    def _follow(self, tool: Array, now_s: float) -> None:
        """Keep the handle on the target while the arm is on its way, and else on the tool."""
        status, aim = self._ik.status(), self._target
        if aim is None or status.state != "tracking" or is_same(aim, tool):
            self._waiting_since_s = now_s
        elif now_s - max(self._waiting_since_s, self._arm_moved_s) > _STALLED_S:
            self.let_go()
            self._shortfall = f"{1e3 * gaps(aim, tool)[0]:.0f} mm short: {TOO_LATE}"
        if status.state == "idle" and self._target is not None and not (self._drag or self.miss):
            last = next(reversed(status.results), None)
            if last and last.state == "failed" and not is_same(self._target, tool):
                self._shortfall = f"{1e3 * gaps(self._target, tool)[0]:.0f} mm short: {last.cause}"
        if not self._drag and status.state in ("idle", "reached"):
            self._target = None
        target, cause = self._target, str(status.values.get("cause", ""))
        reason = plain(str(status.values["reason"]))
        self.miss = Miss(target, reason or _words(cause)) if cause and target is not None else None
        self.handle = tool if target is None or (self.miss and not self._drag) else target

    def _mark(self, tool: Array, view: ControllerView) -> None:
        """Leave the handle where it was put until the arm gets there, and say if it cannot."""
        if self._target is not None and not self._drag:
            there = self._attained if self._target is self._judged else self._target
            self._target = None if is_same(there, tool) else self._target
        target = self._target
        self.handle = tool if target is None else target
        if target is None:
            self.miss = None
        elif target is not self._judged:
            found = self._kinematics.solve(target, view.position[: self.figures.dof])
            answered = found.status in ("ok", "tilted")
            self.miss = None if answered else Miss(target, _words(str(found.status)))
            self._attained = found.pose if answered else target
        self._judged = target


def _words(cause: str) -> str:
    return "out of reach" if cause == "out_of_reach" else f"out of reach: {cause.replace('_', ' ')}"
