"""Who moves the arm: the newest user command wins, unless teleoperation has grabbed it."""

import math

from so106_core.interface.commands import GRAB_TIMEOUT_S, Owner
from so106_core.interface.tickets import Admission, Results, Ticket


class Ownership(Admission):
    """The arm's admission, and its owner. The gripper has an admission of its own, and no owner."""

    def __init__(self, results: Results, freeze_s: float) -> None:
        super().__init__(results, freeze_s)
        self.owner = Owner.NONE
        self.hot = False  # A servo is close to cutting out.
        self._grab_ends_s = -math.inf

    @property
    def parked_for_heat(self) -> bool:
        """The planner keeps a hot arm, or a policy's stream would undo its parking at once."""
        return self.hot and self.owner is Owner.PLANNER

    def grabbed(self, now_s: float) -> bool:
        return now_s < self._grab_ends_s

    def grab(self, grabbed: bool, now_s: float) -> None:
        """Take one heartbeat of teleoperation's grab, or its release."""
        self._grab_ends_s = now_s + GRAB_TIMEOUT_S if grabbed else -math.inf

    def take(self, source: Owner, ticket: Ticket) -> None:
        """Accept a command. A source reports its own results."""
        self.accept(ticket, reported=source is Owner.DIRECT)
        self.owner = source

    def bar(self, now_s: float, event: str) -> None:
        super().bar(now_s, event)
        self.owner = Owner.NONE
