"""What a `Stack` did, step by step."""

from collections.abc import Callable

import numpy as np

from so106_core.arrays import Array
from so106_lab.stack import STEP_S, Stack


class Trace:
    """Runs a stack and keeps the arm's reference, true motion and contact at every step."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self._rows: list[tuple[Array, ...]] = []
        self.states: set[str] = set()
        self.guards: set[str] = set()

    def sample(self) -> None:
        report, plant = self.stack.controller.report, self.stack.backend.plant
        _, *reference = report.reference()
        joints = np.array([*reference, plant.position, plant.velocity])
        self._rows.append((*joints[:, : self.stack.figures.dof], plant.contact_wrench()))
        self.states.add(report.state)
        self.guards.update(filter(None, report.guard.split(",")))

    def run(
        self, seconds: float, send: Callable[[], object] | None = None, rate_hz: float = 30.0
    ) -> "Trace":
        """Run on, calling `send` at `rate_hz`."""
        sent = 0
        for step in range(round(seconds / STEP_S)):
            if send is not None and step * STEP_S * rate_hz >= sent - 1e-9:
                sent += 1
                send()
            self.stack.step()
            self.sample()
        return self

    def _column(self, index: int) -> Array:
        return np.array([row[index] for row in self._rows])

    @property
    def reference(self) -> Array:
        """Steps × arm joints [rad], as are the rest in their own units."""
        return self._column(0)

    @property
    def speed(self) -> Array:
        return self._column(1)

    @property
    def acceleration(self) -> Array:
        return self._column(2)

    @property
    def torque(self) -> Array:
        """What the law wanted."""
        return self._column(3)

    @property
    def true_position(self) -> Array:
        return self._column(4)

    @property
    def true_speed(self) -> Array:
        return self._column(5)

    @property
    def contact(self) -> Array:
        """The true wrench on the arm about `tcp`, along `base_link`'s axes."""
        return self._column(6)

    def limit_use(self) -> Array:
        """The reference's peak speed, acceleration and jerk, from its positions alone."""
        reference = self.reference
        return np.array([np.abs(np.diff(reference, n, 0)).max() / STEP_S**n for n in (1, 2, 3)])
