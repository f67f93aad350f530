"""The whole-arm clearance check, against MuJoCo's distances on the description's own model."""

import itertools

import mujoco
import numpy as np
import pytest

from five_joints import FIVE_JOINTS
from so106_core import clearance as check
from so106_core.clearance import (
    Clearance,
    pair_distances,
    pair_sweep,
    relax_margins,
    sweep,
    violated_pair,
)
from so106_core.clearance_packing import CLOSE_GAIN
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_description.mjcf import build_mjcf

ARM = load_figures()


def clutter(count, rng):
    shapes = [("box", (0.05, 0.002, 0.12)), ("sphere", (0.03,)), ("cylinder", (0.02, 0.1))]
    places = rng.uniform([-0.6, -0.6, 0.0], [0.6, 0.6, 0.6], (count, 3))
    return tuple(
        Obstacle(f"o{i}", *shapes[i % 3], tuple(place), tuple(rng.normal(size=3)))
        for i, place in enumerate(places)
    )


class Truth:
    """MuJoCo's distances between the geoms of links, by their depth in the chain."""

    def __init__(self, figures, obstacles=(), opening=0.0):
        xml = build_mjcf(figures, Scene(obstacles), opening=opening, visuals=False)
        self.model = model = mujoco.MjModel.from_xml_string(xml)
        model.opt.ccd_tolerance, model.opt.ccd_iterations = 1e-9, 500
        self.data = mujoco.MjData(model)
        self.links = figures.dof + 1
        # Body 0 is the world, so link i is body i + 1.
        self.geoms = {i: np.flatnonzero(model.geom_bodyid == i + 1) for i in range(-1, self.links)}

    def move(self, q):
        self.data.qpos[:] = q
        mujoco.mj_kinematics(self.model, self.data)

    def between(self, first, second):
        pairs = itertools.product(first, second)
        distances = (mujoco.mj_geomDistance(self.model, self.data, *p, 0.05, None) for p in pairs)
        return min(distances, default=0.05)

    def world(self):
        table, *obstacles = self.geoms[-1]
        to_table = min(self.between(self.geoms[i], [table]) for i in range(2, self.links))
        return min(
            to_table, *(self.between(self.geoms[i], obstacles) for i in range(1, self.links))
        )

    def own(self):
        least = 0.05
        for i, j in itertools.combinations(range(self.links), 2):
            names = self.model.body(i + 1).name, self.model.body(j + 1).name
            if j > i + 1 and names != ("wrist_flex_link", "tool_link"):
                gain = CLOSE_GAIN if names == ("forearm_link", "wrist_yaw_link") else 1.0
                least = min(least, gain * self.between(self.geoms[i], self.geoms[j]))
        return least


@pytest.mark.parametrize(
    ("figures", "opening", "count"),
    [(ARM, 0.0, 37), (ARM, 0.085, 1), (load_figures("none"), 0.0, 500), (FIVE_JOINTS, 0.04, 37)],
)
def test_it_matches_mujoco_and_never_reports_more_room(figures, opening, count):
    rng, dof = np.random.default_rng(count), figures.dof
    obstacles = clutter(count, rng)
    ours, truth = Clearance(figures, obstacles), Truth(figures, obstacles, opening)
    near = 0
    for q in rng.uniform(
        figures.lower[:dof], figures.upper[:dof], (60 if count > 99 else 300, dof)
    ):
        truth.move(q)
        pairs = zip(ours.distances(q, opening, 0.05), (truth.world(), truth.own()), strict=True)
        for found, true in pairs:
            assert found <= true + 1e-5
            if true > 0:
                near += true < 0.02
                assert found == pytest.approx(true, abs=2.5e-4)
    assert near > 10


def test_the_tool_cannot_touch_the_flex_link_which_is_why_they_are_not_watched():
    truth = Truth(ARM, opening=0.085)
    for yaw, roll in itertools.product(np.linspace(-np.pi, np.pi, 41), repeat=2):
        truth.move([0, 0, 0, 0, yaw, roll])
        assert truth.between(truth.geoms[4], truth.geoms[6]) > 0.006


def test_ordinary_poses_have_every_margin():
    assert check.GUARD_MARGIN_M < check.IK_MARGIN_M < check.PLANNER_MARGIN_M < 0.015
    clearance = Clearance(ARM)
    wrists = itertools.product(np.linspace(-0.7, 1.6, 47), np.linspace(-1.0, 1.0, 21))
    for q in [*ARM.poses.values(), *([0, -0.3, -0.5, flex, yaw, 0] for flex, yaw in wrists)]:
        assert min(clearance.distances(q)) > check.PLANNER_MARGIN_M


@pytest.mark.parametrize(
    ("q", "pair"),
    [
        ([0, 0, 0, -1.5, 0.7, 0], "wrist_yaw_link and forearm_link"),
        ([0, 0, 0, -2.2, 0, 0], "tool_link and forearm_link"),
        ([0, 0.9, 0.3, 0.5, 0, 0], "a finger and the table"),
    ],
)
def test_collisions_are_named(q, pair):
    nearest = Clearance(ARM).nearest(q)
    assert nearest.distance_m < 0
    assert nearest.pair == pair


def test_loose_objects_and_what_touches_only_the_base_are_ignored():
    loose = Obstacle("cube", "box", (0.1, 0.1, 0.1), (0.4, -0.045, 0.3), mass=0.1)
    clamp = Obstacle("clamp", "box", (0.02, 0.1, 0.01), (-0.066, 0.0, 0.005))
    assert Clearance(ARM, [loose, clamp]).distances(np.zeros(6))[0] > 0.02


def test_the_nearest_obstacle_is_named_and_depth_grows_inside_it():
    ball = Obstacle("ball", "sphere", (0.05,), (0.47, -0.045, 0.3))
    far = [o for o in clutter(100, np.random.default_rng(0)) if o.position[0] < -0.2]
    clearance = Clearance(ARM, [*far, ball])
    assert clearance.nearest(np.zeros(6)).pair == "a finger and obstacle 'ball'"
    depths = [clearance.distances([pan, 0, 0, 0, 0, 0])[0] for pan in (0.15, 0.1, 0.06, 0.0)]
    assert depths == sorted(depths, reverse=True) and depths[0] > 0 > depths[-1]


@pytest.mark.parametrize("figures", [ARM, FIVE_JOINTS])
def test_no_distance_changes_faster_than_its_sweep(figures):
    rng, dof = np.random.default_rng(2), figures.dof
    clearance = Clearance(figures, clutter(9, rng))
    packed, (before, after) = clearance.packed, np.empty((2, clearance.pair_count))
    for start in rng.uniform(figures.lower[:dof], figures.upper[:dof], (500, dof)):
        end = start + 0.1 * rng.normal(size=dof) * (rng.random(dof) < 0.3)
        pair_distances(packed, start, 0.085, np.inf, before)
        pair_distances(packed, end, 0.085, np.inf, after)
        bounds = np.array([pair_sweep(packed, i, start, end) for i in range(len(before))])
        apart = np.minimum(before, after) > 0
        assert (np.abs(after - before) <= bounds + 2.5e-4)[apart].all()
        assert sweep(packed, start, end) == bounds[: clearance.world_pair_count].max()


def test_from_inside_a_margin_the_arm_may_stay_or_leave_but_not_go_deeper():
    clearance = Clearance(ARM, [Obstacle("ball", "sphere", (0.05,), (0.38, 0.02, 0.3))])
    packed, pan = clearance.packed, np.eye(6)[0]
    margins = np.full(clearance.pair_count, check.IK_MARGIN_M)
    assert clearance.kind(violated_pair(packed, 0 * pan, 0.0, margins)) == "obstacle"
    relax_margins(packed, 0 * pan, 0.0, 1e-6, margins)
    assert (margins[clearance.world_pair_count :] == check.IK_MARGIN_M).all()
    allowed = [violated_pair(packed, turn * pan, 0.0, margins) < 0 for turn in (-0.001, 0.0, 0.001)]
    assert allowed == [False, True, True]
