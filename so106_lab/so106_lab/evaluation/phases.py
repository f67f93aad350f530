"""Splits contact into phases, and gives the slip and the friction-cone margin in each."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from so106_core.arrays import floats
from so106_sim.contacts import Contact

PHASES = ("free", "impact", "stable", "sliding")
TOUCH_N = 0.2  # A lighter touch counts as none.
IMPACT_S = 0.1  # How long a touch is new,
_BOUNCE_S = 0.05  # after being free for at least this long.
SLIDING_M_S = 0.002


class Touch(NamedTuple):
    """All of one moment's contacts. Slip and margin are weighted by each one's normal force."""

    normal_n: float
    slip_m_s: float
    cone_margin: float  # 1 − |tangential| / (μ × normal): 1 is a square push, 0 is slipping.


def touch_of(contacts: Sequence[Contact]) -> Touch:
    normal_n = slip = used = 0.0
    for contact in contacts:
        pressed_n = float(contact.force @ contact.normal)
        normal_n += pressed_n
        slip += pressed_n * math.hypot(*contact.slip)
        used += math.hypot(*(contact.force - pressed_n * contact.normal)) / contact.friction
    if normal_n < TOUCH_N:
        return Touch(0.0, math.nan, math.nan)
    return Touch(normal_n, slip / normal_n, max(1.0 - used / normal_n, 0.0))


def phases_of(touches: Sequence[Touch], dt_s: float) -> list[str]:
    """Name the phase of each sample."""
    names, free_s, touched_s = [], math.inf, 0.0
    for touch in touches:
        if touch.normal_n == 0.0:
            names.append("free")
            free_s, touched_s = free_s + dt_s, touched_s + dt_s
            continue
        touched_s, free_s = 0.0 if free_s >= _BOUNCE_S else touched_s + dt_s, 0.0
        if touched_s < IMPACT_S - dt_s / 2:
            names.append("impact")
        else:
            names.append("sliding" if touch.slip_m_s > SLIDING_M_S else "stable")
    return names


def summarise_phases(touches: Sequence[Touch], dt_s: float) -> dict[str, dict[str, float]]:
    """Figures for each phase. NaN where it never came, or where nothing touched."""
    names, table = np.array(phases_of(touches, dt_s)), floats(touches)
    summary = {}
    for phase in PHASES:
        rows = table[names == phase]
        normal_n, slip_m_s, margin = (rows if len(rows) else np.full((1, 3), np.nan)).T
        summary[phase] = {
            "time_s": len(rows) * dt_s,
            "normal_force_n": float(normal_n.mean()),
            "slip_m": float(slip_m_s.sum()) * dt_s,
            "slip_m_s": float(slip_m_s.mean()),
            "cone_margin": float(margin.mean()),
            "least_cone_margin": float(margin.min()),
        }
    return summary
