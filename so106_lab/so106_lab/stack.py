"""The whole stack in one process: the nodes' own cores, in lockstep on a simulated clock."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

from so106_control.controller import RATE_HZ, Controller
from so106_core.arrays import Array, floats
from so106_core.interface.backend import BackendInfo, ServoCommand, ServoState
from so106_core.interface.commands import Chunk, JointTarget
from so106_core.interface.source import MotionSource, Schedule
from so106_core.interface.tickets import Ticket
from so106_core.interface.view import ControllerView
from so106_core.robot import Figures
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_sim.backend import PlantSettings, SimBackend

if TYPE_CHECKING:
    from so106_ik.tracker import IkCore
    from so106_planner.planner import Planner

STEP_S = 0.001
_EMPTY, _NOMINAL = Scene(), PlantSettings()


class Backend(Protocol):
    """What `Loop` needs of a back end."""

    @property
    def info(self) -> BackendInfo: ...

    def offer(self, command: ServoCommand, now_s: float) -> object: ...

    def step(self, now_s: float) -> ServoState | None: ...


class Loop:
    """The controller, IK and the planner on any back end. The last two are made on first use.

    Attributes:
        now_s: Simulated time. Pass it, with `view()`, to the cores' command methods.
        command: What the controller sent at its last tick, if anything.
        frozen: While true, nothing but the back end is run, as if the computer had stalled.
        paused: The cores that are not run, as if their processes were paused.
    """

    def __init__(
        self,
        figures: Figures,
        backend: Backend,
        obstacles: Sequence[Obstacle] = (),
        *,
        control_rate_hz: float = RATE_HZ,
        guarded: bool = True,
        seed: int = 0,
    ) -> None:
        self.figures, self._backend, self._seed = figures, backend, seed
        self._ticks_every = max(round(1 / (control_rate_hz * STEP_S)), 1)
        self.controller = Controller(figures, self._ticks_every * STEP_S, guarded=guarded)
        self.now_s, self._steps = 0.0, 0
        self.command: ServoCommand | None = None
        self.frozen = False
        self.paused: set[Controller | MotionSource] = set()
        self._info: BackendInfo | None = None
        self._sources: dict[MotionSource, Schedule] = {}
        self._obstacles = tuple(obstacles)
        self.controller.set_obstacles(self._obstacles)
        if not self.run_until(lambda: self.controller.report.ready, 5.0):
            raise TimeoutError("the back end gave no reading")

    @cached_property
    def ik(self) -> IkCore:
        from so106_ik.tracker import IkCore

        core = IkCore(self.figures)
        self.attach(core)
        return core

    @cached_property
    def planner(self) -> Planner:
        from so106_planner.planner import Planner

        core = Planner(self.figures, seed=self._seed)
        self.attach(core)
        return core

    def attach(self, source: MotionSource) -> None:
        """Run one more source of chunks, such as teleoperation's IK."""
        source.set_obstacles(self._obstacles, self.now_s)
        self._sources[source] = Schedule(source.period_s, self.now_s + STEP_S)

    def wake(self, source: MotionSource) -> None:
        """Update a source at the next step, as its node does when a command arrives."""
        self._sources[source].prompted = True

    def view(self) -> ControllerView:
        return self.controller.report.view()

    def route(self, chunk: Chunk) -> None:
        """Carry a source's chunk to the controller. A refusal becomes its command's result."""
        self.controller.route(chunk, self.now_s)

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the fixed obstacles everywhere, as the scene node does."""
        self._obstacles = tuple(obstacles)
        self.controller.set_obstacles(self._obstacles)
        for source in self._sources:
            source.set_obstacles(self._obstacles, self.now_s)

    def step(self) -> None:
        """Advance everything by 1 ms."""
        self._steps += 1
        self.now_s = now_s = self._steps * STEP_S
        controller, backend = self.controller, self._backend
        state = backend.step(now_s)
        if backend.info is not self._info:
            self._info = backend.info
            controller.set_backend(self._info, now_s)
        if state is not None:
            controller.offer_state(state, now_s)
        if self.frozen or self._steps % self._ticks_every:
            return
        for source, schedule in self._sources.items():
            due = source not in self.paused and schedule.starts(now_s)
            if due and (chunk := source.update(now_s, self.view())):
                self.route(chunk)
        if controller in self.paused:
            return
        self.command = controller.tick(now_s)
        if self.command is not None:
            backend.offer(self.command, now_s)

    def run(self, seconds: float, each: Callable[[], object] | None = None) -> None:
        """Advance, calling `each` after every step."""
        for _ in range(round(seconds / STEP_S)):
            self.step()
            if each is not None:
                each()

    def run_until(
        self,
        condition: Callable[[], object],
        timeout_s: float,
        each: Callable[[], object] | None = None,
    ) -> bool:
        """Advance until the condition holds, looking every 10 ms. False if it never did."""
        for _ in range(round(timeout_s / 0.01)):
            self.run(0.01, each)
            if condition():
                return True
        return False

    def send_joints(self, values: ArrayLike | Mapping[str, float], field: str = "position") -> str:
        """Send a `target_joint` stamped now: values by name, or in the joints' order.

        Each `send_` method returns the command's id in the results, or raises its `Refusal`.
        """
        with self._sending(self.controller, "target_joint") as ticket:
            self.controller.target_joint(self.joint_message(values, field), self.now_s, ticket)
        return ticket.id

    def joint_message(
        self, values: ArrayLike | Mapping[str, float], field: str = "position"
    ) -> JointTarget:
        """Make a joint message stamped now, with `position`, `velocity` or `effort` filled."""
        row = floats(list(values.values()) if isinstance(values, Mapping) else values)
        names = tuple(values) if isinstance(values, Mapping) else self.figures.names[: len(row)]
        fields = {"position": np.empty(0), "velocity": np.empty(0), "effort": np.empty(0)}
        return JointTarget(self.now_s, names, **{**fields, field: row})

    def send_chunk(self, times_s: ArrayLike, rows: ArrayLike, stamp_s: float | None = None) -> str:
        """Send a `joint_trajectory` of positions, in the joints' order."""
        positions, stamp_s = floats(rows), self.now_s if stamp_s is None else stamp_s
        names = self.figures.names[: positions.shape[1]]
        with self._sending(self.controller, "joint_trajectory") as ticket:
            chunk = Chunk(stamp_s, names, floats(times_s), positions, ticket=ticket)
            self.controller.chunk(chunk, self.now_s)
        return ticket.id

    def send_pose(self, pose: Array) -> str:
        """Send a `target_pose`, 4 × 4."""
        with self._sending(self.ik, "target_pose") as ticket:
            self.ik.set_pose(pose, self.now_s, self.view(), ticket=ticket)
        self.wake(self.ik)
        return ticket.id

    @contextmanager
    def _sending(self, core: Controller | MotionSource, topic: str) -> Iterator[Ticket]:
        ticket = core.admission.issue(topic, self.now_s)
        with core.admission.results.refusing(ticket.id):
            yield ticket


class Stack(Loop):
    """`Loop` on the MuJoCo sim. Ground truth is on `backend.plant`.

    `figures` is the controller's model, and `plant` says how the simulated arm differs from it.
    `guarded=False` switches off the controller's collision guard and watchdogs.
    """

    def __init__(
        self,
        figures: Figures | None = None,
        scene: Scene = _EMPTY,
        actuator: str = "servo",
        plant: PlantSettings = _NOMINAL,
        *,
        control_rate_hz: float = RATE_HZ,
        guarded: bool = True,
        seed: int = 0,
    ) -> None:
        figures = figures or load_figures()
        self.backend = SimBackend(figures, scene, actuator, plant, STEP_S)
        super().__init__(
            figures,
            self.backend,
            scene.fixed,
            control_rate_hz=control_rate_hz,
            guarded=guarded,
            seed=seed,
        )

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        super().set_obstacles(obstacles)
        self.backend.set_obstacles(obstacles)
