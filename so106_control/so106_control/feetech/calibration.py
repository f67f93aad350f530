"""The one map between a servo's ticks and its joint's position.

Ticks are as the servo reports them, after its stored homing offset. The servo's own loop does not
wrap at the seam between 4095 and 0: a goal across it sends the joint the long way round.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from so106_control.feetech.registers import LAST_TICK
from so106_core.robot import GRIPPER, TICK_RAD, TICKS_PER_TURN, Figures

SEAM_MARGIN_TICKS = 128  # Goals keep this far from the seam.
_NEARLY_A_TURN_TICKS = (
    3500  # An SO-101's roll is modelled as 3641, and swept to 3870 or not at all.
)


def shortest(ticks: float) -> float:
    """Wrap a difference of ticks into half a turn either way."""
    return (ticks + TICKS_PER_TURN / 2) % TICKS_PER_TURN - TICKS_PER_TURN / 2


def follow(previous: int, reading: int) -> int:
    """Return the tick nearest `previous` that the reading can mean, running on past the seam."""
    return previous + int(shortest(reading - previous))


def ticks_lost_to_seam(low: float, high: float) -> float:
    """How much of this range goals may not use."""
    return max(SEAM_MARGIN_TICKS - low, 0) + max(high - (LAST_TICK - SEAM_MARGIN_TICKS), 0)


def usual_ids(figures: Figures) -> dict[str, int]:
    """Each joint's servo id, where no file says otherwise."""
    return {name: servo.id for name, servo in zip(figures.names, figures.servos, strict=True)}


def guess_zero(figures: Figures, name: str, low: int, high: int, direction: int) -> float:
    """The zero that puts mid-range at the middle of the model's limits; the gripper's shut end."""
    if name == GRIPPER:
        return low if direction > 0 else high
    joint = figures.joints[figures.names.index(name)]
    return (low + high) / 2 - direction * (joint.lower + joint.upper) / 2 / TICK_RAD


def model_span(figures: Figures, name: str) -> float:
    """The ticks between a joint's limits: a whole turn where its stops are unknown."""
    i = figures.names.index(name)
    return float((figures.upper[i] - figures.lower[i]) * figures.gearing[i] / TICK_RAD)


def has_stops(figures: Figures, name: str) -> bool:
    """Whether the joint is known to turn far less than once."""
    return model_span(figures, name) < _NEARLY_A_TURN_TICKS


@dataclass(frozen=True)
class JointCalibration:
    """One servo, as it is mounted."""

    name: str
    id: int
    homing_offset: int  # What the servo must have stored for the rest to hold.
    range_min: int  # ticks
    range_max: int
    zero: float  # The tick at which the joint is at 0 rad, or the gripper is closed.
    direction: int  # 1 if the joint's position rises with the ticks, else -1.

    def angle(self, tick: float) -> float:
        """The servo's angle from zero [rad], in the joint's direction."""
        return self.direction * (tick - self.zero) * TICK_RAD

    def nearest(self, reading: int) -> int:
        """The tick that a reading means, taken to be within half a turn of mid-range."""
        return follow((self.range_min + self.range_max + 1) // 2, reading)


@dataclass(frozen=True)
class Calibration:
    """Every servo of one arm, in the order of `Figures.names`."""

    joints: tuple[JointCalibration, ...]
    confirmed: bool  # Zero and direction were measured, rather than guessed from the range.

    @property
    def ids(self) -> dict[str, int]:
        return {joint.name: joint.id for joint in self.joints}

    def applied_to(self, figures: Figures) -> Figures:
        """Return the arm with the gripper's measured travel."""
        if figures.jaws is None:
            return figures
        jaws = self.joints[figures.names.index(GRIPPER)]
        travel = (jaws.range_max - jaws.range_min) * TICK_RAD
        return replace(figures, jaws=figures.jaws.with_travel(travel))
