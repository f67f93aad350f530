"""Radians, degrees and −100..100."""

import numpy as np
import pytest

from so106_core.errors import Refusal
from so106_description.figures import load_figures
from so106_description.units import UNITS, from_radians, to_radians

FIGURES = load_figures()


def test_norm_spans_the_limits():
    assert to_radians([-100] * 7, "norm", FIGURES) == pytest.approx(FIGURES.lower)
    assert to_radians([100] * 7, "norm", FIGURES) == pytest.approx(FIGURES.upper)
    assert to_radians([0] * 6, "norm", FIGURES)[2] == pytest.approx(-0.10472)


def test_degrees_leave_the_gripper_in_metres():
    assert to_radians([90] * 6 + [0.04], "deg", FIGURES) == pytest.approx([np.pi / 2] * 6 + [0.04])


@pytest.mark.parametrize("unit", UNITS)
def test_a_table_of_values_comes_back_unclipped(unit):
    q = np.random.default_rng(0).uniform(-4, 4, (5, 7))
    assert to_radians(from_radians(q, unit, FIGURES), unit, FIGURES) == pytest.approx(q)


@pytest.mark.parametrize("count, unit, cause", [(6, "grad", "rad, deg, norm"), (5, "deg", "got 5")])
def test_mistakes_are_refused(count, unit, cause):
    with pytest.raises(Refusal, match=cause):
        to_radians([0] * count, unit, FIGURES)
