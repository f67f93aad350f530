"""From a leader arm's joints to the follower's targets, with no jump. The plugin shares it."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.interface.view import ActionSchema
from so106_core.robot import GRIPPER

YAW, ROLL = "wrist_yaw", "wrist_roll"

GLIDE_RAD_S, GLIDE_M_S = 0.5, 0.03
_HAND_RAD_S, _JITTER_RAD = 8.0, 0.1  # A reading that moves by more than these allow has jumped.
_PAUSE_S = 0.3
_EASE_S = 0.1  # A glide gathers speed over so long. After a step in speed the arm would overrun it.
_LEAD_RAD = 0.3  # How far a target may get from an arm that a guard holds back.


def mirrored(leader: Mapping[str, float], schema: ActionSchema) -> Array:
    """Return where a leader asks each of the arm's joints to be, inside the limits.

    Both arms' joints are in rad, and the leader's gripper is 0 when shut and 1 when open. An SO-101
    and an SO-106 agree in their first four joints. Only the SO-106 has a yaw, which then stays at
    0, and their roll axes are opposite. The gripper is NaN if the leader has none.
    """
    wanted = {YAW: 0.0, **leader, GRIPPER: leader.get(GRIPPER, math.nan) * schema.upper[-1]}
    if lacking := [name for name in schema.joints if name not in wanted]:
        raise Refusal(f"the leader has no joint to match this arm's {lacking[0]}")
    if (YAW in leader) != (YAW in schema.joints):
        wanted[ROLL] = -wanted[ROLL]
    return floats([wanted[name] for name in schema.joints]).clip(schema.lower, schema.upper)


class Glide:
    """Targets that start at the arm, move as the leader does, and slowly close the gap.

    It starts again after a pause, and after a reading that no hand could have made.
    """

    def __init__(self) -> None:
        self._time_s = self._began_s = -math.inf
        self._wanted = self._offset = np.zeros(0)

    @property
    def closed(self) -> bool:
        """Whether the targets are the leader's own positions."""
        return not self._offset.any()

    def target(
        self, now_s: float, wanted: Array, reference: Array, dof: int, held_back: bool = False
    ) -> Array:
        """Return the next target. The first `dof` values are in rad, and any other is in m."""
        step_s, before = now_s - self._time_s, self._wanted
        self._time_s, self._wanted = now_s, wanted
        most_rad = _JITTER_RAD + _HAND_RAD_S * step_s
        if step_s > _PAUSE_S or np.abs(wanted - before)[:dof].max() > most_rad:
            self._offset, self._began_s = reference - wanted, now_s
        step_s = min(step_s, _PAUSE_S) * min((now_s - self._began_s) / _EASE_S, 1.0)
        for part, speed in ((self._offset[:dof], GLIDE_RAD_S), (self._offset[dof:], GLIDE_M_S)):
            if gap := np.abs(part).max(initial=0.0):
                part *= max(1.0 - speed * step_s / gap, 0.0)
        # Else the arm would rush after a far target the moment that it slid clear.
        lead = (wanted + self._offset - reference)[:dof]
        if held_back and (lead_rad := np.abs(lead).max()) > _LEAD_RAD:
            self._offset[:dof] -= lead * (1.0 - _LEAD_RAD / lead_rad)
        return wanted + self._offset
