"""Motion commands on their way to the controller, and the rules for their stamps."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from so106_core.arrays import Array
from so106_core.errors import Refusal
from so106_core.interface.tickets import CLOCK_ERROR_S, Ticket

MAX_POINTS = 10_000
MAX_HORIZON_S = 600.0
MAX_TARGET_AGE_S = 0.5
COMMAND_TIMEOUT_S = 0.2  # Twists, joint velocities, efforts and residuals.
STREAM_PERIOD_S = 0.3  # Targets further apart than this are separate goals, and no stream.
GRAB_TIMEOUT_S = 0.5
MAX_RESIDUAL_RAD = 0.1
RESIDUAL_GAP_RAD = 1.2 * MAX_RESIDUAL_RAD  # A reference this near its chunk may just carry one.


class Owner(str, Enum):
    """Who moves the arm."""

    NONE = "none"
    DIRECT = "direct"  # target_joint and joint_trajectory
    IK = "ik"
    PLANNER = "planner"
    TELEOP = "teleop"


@dataclass(frozen=True, eq=False)
class JointTarget:
    """A `target_joint` or `residual_joint`, as it was sent. An unused field is empty."""

    stamp_s: float
    names: tuple[str, ...]
    position: Array
    velocity: Array
    effort: Array


@dataclass(frozen=True, eq=False)
class Chunk:
    """Timed joint positions, as they were sent: point i is due at stamp_s + times_s[i].

    One with no points is a brake. A lone point that is due soon may be one of a stream.
    """

    stamp_s: float
    names: tuple[str, ...]
    times_s: Array  # (n,)
    positions: Array  # (n, len(names))
    velocities: Array | None = None  # (n, len(names))
    source: Owner = Owner.DIRECT
    ticket: Ticket | None = None  # On a private route, that of the user's command.
    label: str = ""  # Names the chunk in `controller/status`.


def check_stamp(stamp_s: float, now_s: float, *, streamed: bool) -> None:
    """Refuse a stamp far ahead, or, for a streamed target, one that is old."""
    lead_s = stamp_s - now_s
    if lead_s > CLOCK_ERROR_S:
        raise Refusal(
            f"the stamp is {lead_s:.6g} s ahead of this machine's clock: "
            "synchronise the clocks, or send a zero stamp"
        )
    if streamed and -lead_s > MAX_TARGET_AGE_S:
        raise Refusal(
            f"the target is {-lead_s:.6g} s old (limit {MAX_TARGET_AGE_S} s): "
            "check the delay and the clocks, or send a zero stamp"
        )


def check_resumed(stamp_s: float, resumed_s: float) -> None:
    """Refuse a chunk that is timed from before the last `resume`, whenever it was sent."""
    if stamp_s < resumed_s:
        raise Refusal("the command is stamped before the last resume: send a new one")
