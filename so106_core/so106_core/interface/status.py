"""What a node reports on its status topic."""

from dataclasses import dataclass, field

from so106_core.interface.tickets import Result

StatusValue = str | int | float | bool

HALTED = ("stopped", "fault")  # The controller's states in which nothing moves until `resume`.


@dataclass(frozen=True)
class Status:
    """One state word, figures whose keys end in their unit, and the last commands' results."""

    state: str
    values: dict[str, StatusValue] = field(default_factory=dict)
    results: tuple[Result, ...] = ()


@dataclass
class RefusalLog:
    """Counts refused commands for a status."""

    count: int = 0
    last: str = ""

    def record(self, cause: str) -> None:
        self.count += 1
        self.last = cause

    def values(self) -> dict[str, StatusValue]:
        return {"refusals": self.count, "last_refusal": self.last}
