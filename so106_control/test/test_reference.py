"""The brake, the filter and the spline, against Ruckig, SciPy and their own promises."""

import numpy as np
import pytest
import ruckig
from scipy.interpolate import CubicHermiteSpline

from five_joints import FIVE_JOINTS
from so106_control.reference.braking import brake, rest_position
from so106_control.reference.channel import Channel
from so106_control.reference.chunks import Knots
from so106_control.reference.generator import ReferenceGenerator
from so106_control.reference.guard import CollisionGuard
from so106_control.reference.jerk_filter import follow
from so106_control.reference.limits import pack_limits
from so106_control.reference.spline import add_spline, estimate_velocities, ranges_ahead
from so106_control.reference.stream import StreamFollower
from so106_core.robot import ARM_RATES, TICK_RAD

DT_S = 0.001
WIDE = pack_limits([-9.0] * 6, [9.0] * 6, ARM_RATES)
UNBOUNDED = np.array([[-1e9] * 6, [1e9] * 6])


def peak_rates(positions):
    return np.array([np.abs(np.diff(positions, n, 0)).max() / DT_S**n for n in (1, 2, 3)])


def test_the_brake_is_as_quick_as_ruckigs_and_keeps_the_limits():
    rng = np.random.default_rng(0)
    for trial in range(200):
        state = np.array([np.zeros(6), rng.uniform(-1.4, 1.4, 6), rng.uniform(-10, 10, 6)])
        if trial % 2:  # One joint comes to rest just as its acceleration ramps out.
            state[1, 0] = -state[2, 0] * abs(state[2, 0]) / 2 / ARM_RATES[2]
        problem, peer = ruckig.InputParameter(6), ruckig.Trajectory(6)
        problem.control_interface = ruckig.ControlInterface.Velocity
        problem.synchronization = ruckig.Synchronization.No
        problem.current_velocity, problem.current_acceleration = state[1:].tolist()
        problem.max_acceleration, problem.max_jerk = [10.0] * 6, [ARM_RATES[2]] * 6
        ruckig.Ruckig(6).calculate(problem, peer)

        block = np.empty((600, 3, 6))
        assert brake(state, WIDE, DT_S, block) == pytest.approx(peer.duration, abs=1e-6)
        assert not block[-1, 1:].any()
        assert (peak_rates(block[:, 0]) <= np.array(ARM_RATES) * 1.0001).all()
        assert rest_position(block[50], WIDE) == pytest.approx(block[-1, 0], abs=1e-6)


def test_the_brake_keeps_the_direction_of_travel():
    velocity = np.array([2.0, -1.0, 0.5, 0.0, 0.1, -1.7])
    end = rest_position(np.array([np.zeros(6), velocity, np.zeros(6)]), WIDE)
    assert end == pytest.approx((0.1 + 5 / ARM_RATES[2]) * velocity)


def test_the_filter_keeps_every_limit_whatever_is_desired():
    rng, limits = np.random.default_rng(1), pack_limits([-0.5] * 6, [0.7] * 6, ARM_RATES)
    state, blocks = np.zeros((3, 6)), []
    for _ in range(400):
        steps = rng.choice([1, 4, 50, 400])
        desired = np.tile(rng.normal(0, [[1.0], [3.0], [20.0]], (3, 6)), (steps + 1, 1, 1))
        blocks.append(np.empty((steps, 3, 6)))
        follow(state, desired, UNBOUNDED, limits, 60.0, DT_S, blocks[-1])
        state = blocks[-1][-1]
    positions = np.concatenate(blocks)[:, 0]
    assert -0.5 <= positions.min() < -0.49
    assert 0.69 < positions.max() <= 0.7
    assert (peak_rates(positions) <= np.array(ARM_RATES) * 1.0001).all()


def test_the_filter_reaches_a_step_without_overshoot():
    steps = np.array([1e-4, 0.003, 0.05, 0.4, 1.0, 3.0])
    desired, block = np.zeros((2501, 3, 6)), np.empty((2500, 3, 6))
    desired[:, 0] = steps
    follow(np.zeros((3, 6)), desired, UNBOUNDED, WIDE, 60.0, DT_S, block)
    assert block[:, 0].max(axis=0) == pytest.approx(steps, abs=1e-6)
    assert block[-1, 0] == pytest.approx(steps, abs=1e-6)


def test_the_spline_matches_scipy_and_its_ranges_are_exact():
    rng = np.random.default_rng(2)
    times, (positions, velocities) = rng.uniform(0.1, 0.5, 8).cumsum(), rng.normal(size=(2, 8, 6))
    peer, at = CubicHermiteSpline(times, positions, velocities), np.arange(*times[[0, -1]], 1e-4)
    ours = np.zeros((len(at), 3, 6))
    add_spline(times, positions, velocities, times[0], 1e-4, False, ours)
    for order in range(3):
        assert ours[:, order] == pytest.approx(peer(at, order), abs=1e-6)
    wanted = [ours[:, 0].min(axis=0), ours[:, 0].max(axis=0)]
    assert ranges_ahead(times, positions, velocities)[0] == pytest.approx(
        np.array(wanted), abs=1e-3
    )

    shaped = ranges_ahead(times, positions, estimate_velocities(times, positions))[0]
    assert shaped == pytest.approx(np.array([positions.min(axis=0), positions.max(axis=0)]))


def test_five_joints_follow_a_goal_a_stream_and_a_chunk_and_stop_short_of_the_table():
    home, joints, guard = FIVE_JOINTS.poses["home"], range(5), CollisionGuard(FIVE_JOINTS)
    limits = pack_limits(FIVE_JOINTS.lower[:5], FIVE_JOINTS.upper[:5], ARM_RATES)
    generator = ReferenceGenerator(limits, DT_S, guard)
    channel, positions = Channel(generator, StreamFollower(TICK_RAD)), []
    generator.restart(home, 0.0)

    def run(seconds):
        for _ in range(round(seconds / DT_S)):
            channel.advance(generator.time_s + DT_S)
            positions.append(generator.state[0])
        return generator.state[0]

    channel.position(0.0, joints, home - 0.2)
    assert run(0.6) == pytest.approx(home - 0.2, abs=1e-4)
    for target in np.linspace(home - 0.2, home, 41):
        channel.position(generator.time_s, joints, target)
        run(0.02)
    assert run(0.4) == pytest.approx(home, abs=1e-4)
    now_s, sunk = generator.time_s, np.array([0.0, 0.9, 0.3, 0.5, 0.0])
    knots = Knots(now_s + np.array([0.0, 1.5]), np.array([home, sunk]), None)
    channel.chunk(now_s, joints, knots, now_s)
    assert 0.0049 < guard.clearance.distances(run(2.0))[0] < 0.007
    assert "table" in generator.acted
    assert (peak_rates(np.array(positions)) <= np.array(ARM_RATES) * 1.0001).all()
