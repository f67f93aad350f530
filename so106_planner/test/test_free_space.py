"""The proof that a move is clear, and the curve that plans are made of."""

import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline

from so106_core.clearance import Clearance
from so106_core.scene import Obstacle
from so106_description.figures import load_figures
from so106_planner.free_space import SLACK_M, WORLD_MARGIN_M, edge_is_clear, make_space
from so106_planner.spline import STEP_S, Plan

ARM = load_figures()
HOME = ARM.poses["home"]


def space_of(clearance, start=HOME):
    return make_space(clearance, 0.0, start, np.empty((0, 6)), np.zeros(1), tight=False)


def test_no_fast_move_slips_through_a_wire_or_a_foil():
    rng = np.random.default_rng(0)
    thin = [("box", (0.1, 1e-4, 0.1)), ("cylinder", (1e-4, 0.3)), ("sphere", (1e-3,))]
    verdicts = []
    for i in range(150):
        place = tuple(rng.uniform([0.2, -0.2, 0.1], [0.45, 0.2, 0.4]))
        obstacle = Obstacle("thin", *thin[i % 3], place, tuple(rng.normal(size=3)))
        clearance = Clearance(ARM, [obstacle])
        a, b = rng.normal(0, 0.3, (2, 6))
        a[0], b[0] = -2.0, 2.0
        if min(clearance.distances(a)) < WORLD_MARGIN_M:
            continue
        world, own = np.min([clearance.distances(q, 0, 0.02) for q in np.linspace(a, b, 400)], 0)
        verdicts.append(edge_is_clear(space_of(clearance, a), a, b, 0.0))
        if verdicts[-1]:
            assert world >= WORLD_MARGIN_M - SLACK_M
        else:
            assert world < 0.02 or own < 0.02
    assert 20 < sum(verdicts) < len(verdicts) - 20


def test_from_a_contact_the_only_way_is_out():
    clearance = Clearance(ARM, [Obstacle("ball", "sphere", (0.05,), (0.38, 0.02, 0.3))])
    start, pan = np.zeros(6), np.eye(6)[0]
    assert clearance.distances(start)[0] < 0
    space = space_of(clearance, start)
    assert edge_is_clear(space, start, start + pan, 0.0)
    assert not edge_is_clear(space, start, start - 0.01 * pan, 0.0)


def test_a_plan_starts_from_the_given_state_and_its_points_are_its_curve():
    velocity = np.array([1.0, -2.0, 0.0, 0.3, 0.0, 0.0])
    plan = Plan(
        5.0,
        HOME,
        velocity,
        np.array([ARM.lower[:6], ARM.upper[:6], *np.outer([2, 10, 400], np.ones(6))]),
    )
    start_s, positions, velocities = plan.points()
    curve = CubicHermiteSpline(start_s + STEP_S * np.arange(len(positions)), positions, velocities)
    assert curve(5.0) == pytest.approx(HOME) and curve(5.0, 1) == pytest.approx(velocity)
    plan.advance(5.2)
    for time_s in np.linspace(5.0, 5.2, 17):
        assert plan.position(time_s) == pytest.approx(curve(time_s))
    plan.advance(500.0)
    assert plan.at_rest and plan.position(500.0) == pytest.approx(positions[-1])
