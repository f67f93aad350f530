"""Chunks and streams as policies send them: late, overlapping and cut short."""

import numpy as np
import pytest

from lockstep_trace import Trace
from so106_core.errors import Refusal
from so106_core.interface.commands import Chunk
from so106_core.robot import ARM_RATES

LIMITS = np.array(ARM_RATES) * 1.0001
PAN = np.eye(6)[0]


def send_ramp(stack, start, speed=0.5, steps=30, stamp_s=None, first=0):
    times = (first + np.arange(steps)) / 30
    stack.send_chunk(times, np.outer(start + speed * times, PAN), stamp_s)
    return start + speed * times[-1]


def test_a_late_chunk_starts_inside_the_limits_and_an_expired_one_is_refused(stack):
    with pytest.raises(Refusal, match="expired"):
        send_ramp(stack, 0.0, stamp_s=stack.now_s - 1.1)
    trace = Trace(stack).run(0.05)
    end = send_ramp(stack, 0.0, stamp_s=stack.now_s - 0.7)
    trace.run(2.0)
    assert (trace.limit_use() <= LIMITS).all()
    assert trace.reference[-1, 0] == pytest.approx(end, abs=2e-4)
    assert trace.reference[:, 0].max() < end + 1e-4


@pytest.mark.parametrize(("steps", "first"), [(30, 0), (10, 1), (7, 0), (6, 1)])
def test_speed_stays_within_5_percent_across_joins(stack, steps, first):
    begin_s = stack.now_s

    def send():
        send_ramp(stack, 0.5 * (stack.now_s - begin_s) - 0.0, steps=steps, first=first)

    trace = Trace(stack).run(3.0, send, rate_hz=5)
    assert np.abs(trace.speed[1000:, 0] / 0.5 - 1).max() < 0.05


@pytest.mark.parametrize("rate_hz", [2, 5, 15])
def test_chunks_that_start_behind_cause_no_step_back(stack, rate_hz):
    ends = []

    def send():
        ends.append(send_ramp(stack, stack.view().position[0] - 0.05))

    trace = Trace(stack).run(2.0, send, rate_hz).run(2.0)
    assert trace.speed[:, 0].min() > -1e-3
    assert trace.reference[-1, 0] == pytest.approx(ends[-1], abs=2e-4)
    assert (trace.limit_use() <= LIMITS).all()


def test_a_chunk_that_ends_at_speed_starves_and_restarts_smoothly(stack):
    end = send_ramp(stack, 0.0)
    trace = Trace(stack).run(2.0)
    stack.run(20.0)
    assert stack.controller.report.state == "starved"
    assert trace.reference[:, 0].max() == pytest.approx(end, abs=2e-4)
    send_ramp(stack, end)
    assert (trace.run(0.5).limit_use() <= LIMITS).all()
    assert stack.controller.report.state == "moving"


def test_a_feasible_chunk_is_followed_exactly_and_the_arm_does_not_lag(stack):
    times = np.arange(0, 3.01, 0.05)
    shape = lambda t: 0.25 * (1 - np.cos(2 * np.pi * t / 3)) ** 2  # noqa: E731
    slope = (shape(times + 1e-6) - shape(times - 1e-6)) / 2e-6
    chunk = Chunk(stack.now_s, ("wrist_flex",), times, shape(times)[:, None], slope[:, None])
    stack.controller.chunk(chunk, stack.now_s)
    trace = Trace(stack).run(3.0)
    wanted = shape(np.arange(1, 3001) / 1000)
    assert np.abs(trace.reference[:, 3] - wanted).max() < 1e-4
    lag_s = np.linalg.lstsq(trace.speed[:, 3:4], wanted - trace.true_position[:, 3])[0][0]
    assert abs(lag_s) < 0.003


def test_a_future_stamp_delays_the_start_and_the_status_counts_steps(stack):
    send_ramp(stack, 0.0, stamp_s=stack.now_s + 0.5)
    assert not Trace(stack).run(0.49).speed.any()
    stack.run(0.5)
    values = stack.controller.report.status().values
    assert (values["chunk"], values["chunk_steps"], values["chunk_consumed"]) == ("1", 30, 15)


def test_sparse_waypoints_are_met_on_time_without_overshoot(stack):
    stack.send_chunk([1.0, 2.0, 3.5], np.outer([0.5, 0.6, -0.3], PAN))
    pan = Trace(stack).run(4.0).reference[:, 0]
    assert pan[[999, 1999, 3499]] == pytest.approx([0.5, 0.6, -0.3], abs=1e-3)
    assert pan.max() < 0.601
    assert stack.controller.report.state == "holding"


def test_a_chunk_that_is_too_fast_is_slowed_along_its_own_path(stack):
    stack.controller.configure(stack.now_s, speed_scale=0.25)
    share = (1 - np.cos(np.linspace(0, np.pi, 30))) / 2
    stack.send_chunk(np.arange(30) / 30, np.outer(share, [1.2, 0, -0.3, 0, 0, 0]))
    trace = Trace(stack).run(3.5)
    assert np.abs(trace.reference[:, 2] + trace.reference[:, 0] / 4).max() < 0.006
    assert trace.reference[-1, 0] == pytest.approx(1.2, abs=2e-4)
    assert trace.limit_use()[0] <= 0.5
    assert "speed" in trace.guards


def test_a_lone_point_is_a_timed_move(stack):
    stack.send_chunk([2.0], [0.5 * PAN])
    pan = Trace(stack).run(2.1).reference[:, 0]
    assert pan[[999, -1]] == pytest.approx([0.25, 0.5], abs=2e-3)


@pytest.mark.parametrize(("amplitude", "omega"), [(0.3, 2.0), (0.6, 1.0), (0.2, 3.0)])
def test_a_streamed_sine_lags_under_50_ms_and_stops_within_30_mrad(stack, amplitude, omega):
    begin_s, sent = stack.now_s, []

    def send():
        sent.append(amplitude * np.sin(omega * (stack.now_s - begin_s)))
        stack.send_joints(sent[-1] * PAN)

    seconds = round(4 * np.pi / omega, 2)  # It stops dead at full speed.
    trace = Trace(stack).run(seconds, send)
    pan, times = trace.reference[:, 0], np.arange(1, len(trace.reference) + 1) / 1000
    lags_s = np.arange(0, 0.2, 0.001)
    misses = [np.std((pan - amplitude * np.sin(omega * (times - lag)))[1000:]) for lag in lags_s]
    lag_s = lags_s[np.argmin(misses)]
    tail = trace.run(1.0).reference[len(pan) :, 0]
    print(f"lag {lag_s:.3f} s, overshoot {tail.max() - sent[-1]:.4f} rad")
    assert lag_s <= 0.05
    assert tail.max() - sent[-1] <= 0.03
    assert tail[-1] == pytest.approx(sent[-1], abs=2e-4)
    assert (trace.limit_use() <= LIMITS).all()


def test_a_velocity_keeps_its_direction_at_the_speed_limit_and_times_out(stack):
    stack.controller.configure(stack.now_s, speed_scale=0.25)
    trace = Trace(stack).run(1.0, lambda: stack.send_joints([2, 0, -1, 0, 0, 0], "velocity"))
    assert trace.speed[-1, [0, 2]] == pytest.approx([0.5, -0.25], rel=0.01)
    assert "speed" in trace.guards
    assert not trace.run(0.5).speed[-1].any()
    assert stack.controller.report.state == "holding"


def test_a_residual_is_bounded_takes_no_ownership_and_fades(stack):
    residual = lambda: stack.controller.residual_joint(  # noqa: E731
        stack.joint_message({"shoulder_pan": 0.03, "wrist_roll": -0.5}), stack.now_s
    )
    trace = Trace(stack).run(1.0, residual)
    assert trace.reference[-1] == pytest.approx([0.03, 0, 0, 0, 0, -0.1], abs=1e-3)
    assert "residual" in trace.guards
    assert stack.view().owner.value == "none"
    stack.send_joints(0.5 * PAN)
    assert trace.run(1.5, residual).reference[-1, 0] == pytest.approx(0.53, abs=1e-3)
    assert trace.run(1.5).reference[-1] == pytest.approx(0.5 * PAN, abs=2e-4)
    assert (trace.limit_use() <= LIMITS).all()
    assert stack.controller.report.state == "holding"
