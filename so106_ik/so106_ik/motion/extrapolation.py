"""Following a stream of targets with little lag, by carrying on the way that they are going."""

import math
from collections import deque

import numpy as np

from so106_description.arrays import Array
from so106_description.chain import forward
from so106_ik.motion.timing import STEP_S

MAX_PERIOD_S = 0.3  # Targets further apart than this are not a stream.

_BASELINE_S = 0.03  # Slopes over less time would mostly measure jitter.
_AHEAD_S = 0.05  # How far past the newest target the arm heads before it gives up on the next.
_OVERSHOOT_M = 0.025  # The most that a sudden end of the stream may carry the tool past it.
_OVERSHOOT_RAD = 0.2


class GoalExtrapolator:
    """The last few goals of a stream [rad], with the times at which they were made."""

    def __init__(self) -> None:
        self._goals: deque[tuple[float, Array]] = deque(maxlen=64)

    def clear(self) -> None:
        self._goals.clear()

    def add(self, stamp_s: float, goal: Array) -> None:
        if self._goals and not 0.0 < stamp_s - self._goals[-1][0] <= MAX_PERIOD_S:
            self._goals.clear()
        self._goals.append((stamp_s, goal))

    def forecast(self, chain: Array, acceleration: Array) -> Array | None:
        """Return where to be at each STEP_S from now, ending on the newest goal.

        Returns None unless the last two slopes agree, so that a step or noise is not carried on.
        """
        picked = [len(self._goals) - 1]
        for index in range(len(self._goals) - 2, -1, -1):
            if self._goals[picked[-1]][0] - self._goals[index][0] >= _BASELINE_S:
                picked.append(index)
                if len(picked) == 3:
                    break
        else:
            return None
        (new_s, goal), (middle_s, middle), (old_s, old) = (self._goals[index] for index in picked)
        recent, earlier = (goal - middle) / (new_s - middle_s), (middle - old) / (middle_s - old_s)
        if recent @ earlier <= 0.0:
            return None
        velocity = recent * min(1.25 * float(recent @ earlier / (recent @ recent)), 1.0)

        tool = forward(chain, goal)[1] @ velocity
        rate = max(math.hypot(*tool[:3]) / _OVERSHOOT_M, math.hypot(*tool[3:]) / _OVERSHOOT_RAD)
        braking_s = float((np.abs(velocity) / acceleration).max()) / 2
        reach_s = min(_AHEAD_S, 1.0 / max(rate, 1e-9) - braking_s)
        period_s = (new_s - old_s) / (picked[0] - picked[2])
        steps = math.ceil(1.25 * period_s / STEP_S) + 1
        ahead_s = reach_s + STEP_S * np.arange(-steps + 1, 2)
        return np.vstack([goal + ahead_s[:, None] * velocity, goal])
