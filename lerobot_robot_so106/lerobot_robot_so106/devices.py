"""The actions of LeRobot's own leader, gamepad and keyboard, which are not in this arm's terms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.robot import GRIPPER
from so106_ros.client import Arm
from so106_teleop.mirror import ROLL, Glide, mirrored

LEADER_KEYS = frozenset(
    f"{name}.pos"
    for name in ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", ROLL, GRIPPER)
)
DELTA_KEYS = ("delta_x", "delta_y", "delta_z")

_CLOSE, _STAY, _OPEN = 0, 1, 2
_JAWS_M_S = 0.08
_AHEAD_S = 1 / 30  # A step of LeRobot's usual rate.


def _number(action: Mapping[str, Any], key: str) -> float:
    if not math.isfinite(value := float(action[key])):
        raise Refusal(f"the action's {key} is not finite")
    return value


class Devices:
    """Each method sends one step, and returns the positions that it asks of all the joints."""

    def __init__(self, arm: Arm, speed_m_s: float) -> None:
        self._arm, self._speed_m_s = arm, speed_m_s
        self._glide, self._jaws = Glide(), 0.0

    def follow_leader(self, action: Mapping[str, Any]) -> Array:
        """Mirror an SO-101 leader, whose joints are in degrees and whose gripper is 0 to 100."""
        arm, schema = self._arm, self._arm.schema
        leader = {key.removesuffix(".pos"): _number(action, key) for key in LEADER_KEYS}
        leader = {n: v / 100 if n == GRIPPER else math.radians(v) for n, v in leader.items()}
        wanted, held_back = mirrored(leader, schema), arm.status().state == "blocked"
        target = self._glide.target(arm.now_s(), wanted, arm.state.reference, schema.dof, held_back)
        arm.stream_joints(target := target.clip(schema.lower, schema.upper))
        return target

    def follow_deltas(self, action: Mapping[str, Any]) -> Array:
        """Move the tool along `base_link`'s axes. Each delta, −1 to 1, is a share of the speed."""
        arm, schema = self._arm, self._arm.schema
        shares = floats([_number(action, key) for key in DELTA_KEYS]).clip(-1.0, 1.0)
        order = action.get(GRIPPER, _STAY)
        if order not in (_CLOSE, _STAY, _OPEN):
            raise Refusal(
                f"the action's gripper is {order}: give 0 to close, 1 to stay or 2 to open"
            )
        arm.stream_twist([*(self._speed_m_s * shares), 0.0, 0.0, 0.0])
        before, self._jaws = self._jaws, _JAWS_M_S * (order - _STAY)
        if GRIPPER in schema.joints and (self._jaws or before):
            arm.stream_velocities({GRIPPER: self._jaws})
        state = arm.state
        ahead = state.reference + _AHEAD_S * state.reference_velocity
        return floats(ahead.clip(schema.lower, schema.upper))
