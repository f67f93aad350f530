"""Moving an arm along the path and collecting what it reads, on any back end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol

from so106_core.arrays import Array
from so106_core.errors import So106Error
from so106_core.interface.backend import BackendInfo, with_servos_of
from so106_core.interface.commands import Chunk
from so106_core.interface.view import ActionSchema
from so106_core.robot import Figures
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_lab.identification.excitation import Leg, plan_legs
from so106_lab.identification.fit import Sample
from so106_lab.identification.signals import Reading, signals_of

if TYPE_CHECKING:
    from so106_lab.stack import Loop


class Subject(Protocol):
    """An arm at rest, ready to be measured."""

    schema: ActionSchema
    info: BackendInfo
    obstacles: Sequence[Obstacle]
    reference: Array

    def play(self, leg: Leg) -> list[Reading]:
        """Move along the leg and return its readings, or raise `So106Error`."""


class LoopSubject:
    """The arm of an in-process stack, which stands among these obstacles."""

    def __init__(self, loop: Loop, obstacles: Sequence[Obstacle] = ()) -> None:
        self._loop, self.obstacles = loop, obstacles
        self.schema, self.reference = loop.view().schema, loop.view().position
        self.info = loop.controller.report.backend

    def play(self, leg: Leg) -> list[Reading]:
        loop, report = self._loop, self._loop.controller.report
        readings = [Reading(report.measured, loop.now_s)]

        def read() -> None:
            if report.measured is not readings[-1].state:
                readings.append(Reading(report.measured, loop.now_s))

        loop.controller.chunk(Chunk(loop.now_s, loop.figures.arm_names, *leg[:3]), loop.now_s)
        loop.run_until(lambda: report.state != "moving", leg.times_s[-1] + 1.0, read)
        if report.state != "holding":
            raise So106Error(f"the arm is {report.state}: {report.status().values['fault']}")
        return readings[1:]


def figures_of(subject: Subject) -> Figures:
    """The nominal arm, with the subject's tool and servos."""
    return with_servos_of(subject.info, load_figures(subject.schema.tool, subject.schema.robot))


def plan_for(subject: Subject, seed: int = 0) -> list[Leg]:
    """Plan the path, or raise `So106Error` if this arm cannot be measured as it is."""
    schema = subject.schema
    if not schema.calibrated:
        raise So106Error("the arm's zeros and directions are unconfirmed: run `so106 calibrate`")
    if schema.mode != "position":
        raise So106Error(f"the controller is in {schema.mode} mode: run `so106 set mode position`")
    if not all(subject.info.stiffness):
        raise So106Error("this measures position servos: start the sim with `--actuator servo`")
    return plan_legs(figures_of(subject), schema, subject.obstacles, subject.reference, seed)


def survey(
    subject: Subject,
    seed: int = 0,
    weight_kg: float = 0.0,
    progress: Callable[[list[Leg]], Iterable[Leg]] = iter,
) -> list[Sample]:
    """Move the arm out and back, carrying a test weight of `weight_kg`."""
    samples, figures = [], figures_of(subject)
    for leg in progress(plan_for(subject, seed)):
        if signals := signals_of(subject.play(leg), subject.info, figures):
            samples.append(Sample(signals, leg.held_out, weight_kg))
    return samples
