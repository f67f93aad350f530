"""The two single-threaded loops that nodes run in. rclpy's executors cost too much at 1 kHz."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation

from so106_core.interface.source import Schedule
from so106_ros import clock
from so106_ros.runtime import priority
from so106_ros.runtime.health import LoopStatistics
from so106_ros.runtime.node import Node, message_taker

Tick = Callable[[float], object]

_POLL_SPACING_S = 0.5e-3  # A paced loop looks at one slow input for each so much of its period.
_RARE_TURNS = 3  # Services and chores share so many places among the slow inputs.
_SLOW_RESERVE_S = 0.6e-3  # No slow input is begun this close to the next tick,
_MAX_PASSED_OVER = 3  # unless so many ticks in a row have had no time for one.
_MIN_SLEEP_S = 20e-6  # An overloaded real-time loop must still let others run.


class _Requests:
    """Takes service requests, and holds the replies back until a tick has shown their effect."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.replies: list[tuple[Any, Any, Any]] = []

    def take(self, service: Any) -> bool:
        request, header = service.handle.service_take_request(service.srv_type.Request)
        if header is not None:
            self.answer(service, request, header)
        return header is not None

    def answer(self, service: Any, request: Any, header: Any) -> None:
        self._node.posted_ns = header.source_timestamp
        response = service.callback(request, service.srv_type.Response())
        self.replies.append((service, response, header))

    def reply(self) -> None:
        for service, response, header in self.replies:
            try:
                service.send_response(response, header)
            except RuntimeError:
                self._node.log.warning(f"The caller of {service.srv_name} left before the reply")
        self.replies.clear()


def _begin(node: Node, period_s: float, realtime: bool = False) -> LoopStatistics:
    for slip in node.params.slips():
        node.log.warning(slip)
    # What start-up built stays for good. Left in view, it makes a collection take 50 ms or more.
    gc.collect()
    gc.freeze()
    granted = realtime and priority.go_realtime()
    if realtime and not granted:
        node.log.info("Running without real-time priority. To allow it, raise `ulimit -r` to 49.")
    node.statistics = LoopStatistics(period_s, clock.now(), time.process_time(), granted)
    return node.statistics


def next_deadline(due_s: float, start_s: float, period_s: float) -> tuple[float, float, int]:
    """After a tick that was due at `due_s` and began at `start_s`, plan the next.

    Returns its place on the fixed grid, when to wake for it, and how many ticks were skipped.
    Lateness of under a period is made up, but ticks never come closer than 0.6 of one.
    """
    skipped = max(int((start_s - due_s) / period_s), 0)
    due_s += (skipped + 1) * period_s
    return due_s, max(due_s, start_s + 0.6 * period_s), skipped


def run_paced(node: Node, period_s: float, tick: Tick) -> None:
    """Call `tick(now_s)` at absolute deadlines until the node is told to end.

    Before each tick it takes one message or request from every urgent input. After the tick, the
    other inputs, services and chores take turns while there is time, so a flood delays only them.
    """
    realtime = node.params.flag("realtime", True, "Ask for SCHED_FIFO priority")
    requests = _Requests(node)
    takers: list[tuple[Any, Callable[[], bool]]]
    takers = [(source, message_taker(source, node)) for source in node.subscriptions]
    takers += [(source, partial(requests.take, source)) for source in node.services]
    urgent = [take for source, take in takers if source in node.urgent]
    slow = [take for source, take in takers if source not in (*node.urgent, *node.services)]
    rare = [take for _, take in takers if take not in (*urgent, *slow)]
    rare_turns = cycle(rare + [chore.run_if_due for chore in node.chores])
    slow += [lambda: next(rare_turns)()] * _RARE_TURNS
    turns, polls = cycle(slow), round(period_s / _POLL_SPACING_S)

    priority.wake_promptly()
    statistics = _begin(node, period_s, realtime)
    monotonic, passed_over = time.monotonic, 0
    due_s = monotonic()
    while node.running:
        start_s = monotonic()
        statistics.starts_s.append(start_s)
        for take in urgent:
            take()
        tick(clock.now())
        if requests.replies:
            requests.reply()

        enough_s = start_s + period_s - _SLOW_RESERVE_S
        passed_over += 1
        if passed_over > _MAX_PASSED_OVER or monotonic() < enough_s:
            passed_over = 0
            for take in islice(turns, polls):
                if take() and monotonic() > enough_s:
                    break

        due_s, wake_s, skipped = next_deadline(due_s, start_s, period_s)
        statistics.overruns += skipped
        time.sleep(max(wake_s - monotonic(), _MIN_SLEEP_S))


class _Arrival(NamedTuple):
    posted_ns: int  # Cyclone DDS's time of reception is that of the take, so it gives no order.
    urgent: bool
    deliver: Callable[[], object]


def _take_arrivals(node: Node, requests: _Requests) -> bool:
    """Handle what is waiting, oldest first. Return whether a tick should follow at once."""
    arrivals: list[_Arrival] = []
    for source in node.subscriptions:
        for _ in range(source.qos_profile.depth):
            taken = source.handle.take_message(source.msg_type, source.raw)
            if taken is None:
                break
            message, info = taken
            handle = partial(source.callback, message)
            arrivals.append(_Arrival(info["source_timestamp"], source in node.urgent, handle))
    for service in node.services:
        request, header = service.handle.service_take_request(service.srv_type.Request)
        if header is not None:
            handle = partial(requests.answer, service, request, header)
            arrivals.append(_Arrival(header.source_timestamp, True, handle))
    for arrival in sorted(arrivals, key=lambda arrival: arrival.posted_ns):
        node.posted_ns = arrival.posted_ns
        arrival.deliver()
    return any(arrival.urgent for arrival in arrivals)


def run_on_arrival(node: Node, period_s: float, tick: Tick) -> None:
    """Sleep until an urgent input or the next tick, until the node is told to end.

    `tick(now_s)` is called at once after an urgent message or any request, and else every
    `period_s`. A flood is handled in batches, 100 a second, so that it leaves the cores to the
    paced loops.
    """
    requests = _Requests(node)
    subscriptions = [source.handle for source in node.subscriptions if source in node.urgent]
    services = [source.handle for source in node.services]
    context: Any = node.context.handle
    waiter = rclpy_implementation.WaitSet(len(subscriptions), 0, 0, 0, len(services), 0, context)
    statistics = _begin(node, period_s)
    schedule = Schedule(period_s, clock.now())
    try:
        while node.running:
            waiter.clear_entities()
            for subscription in subscriptions:
                waiter.add_subscription(subscription)
            for service in services:
                waiter.add_service(service)
            waiter.wait(round(1e9 * min(max(schedule.due_s - clock.now(), 0.0), 0.1)))
            schedule.prompted |= _take_arrivals(node, requests)
            if not schedule.starts(now_s := clock.now()):
                continue
            statistics.overruns = schedule.skipped
            statistics.starts_s.append(now_s)
            tick(now_s)
            requests.reply()
            for chore in node.chores:
                chore.run_if_due()
            time.sleep(max(schedule.rested_s - clock.now(), 0.0))
    finally:
        waiter.destroy_when_not_in_use()


def run_with_executor(node: Node, period_s: float, tick: Tick) -> None:
    """Run on rclpy's own executor, for a slow node that needs actions, timers or clients."""
    executor = SingleThreadedExecutor(context=node.context)
    executor.add_node(node)
    statistics = _begin(node, period_s)

    def on_timer() -> None:
        statistics.starts_s.append(clock.now())
        tick(statistics.starts_s[-1])
        for chore in node.chores:
            chore.run_if_due()

    node.create_timer(period_s, on_timer)
    try:
        while node.running:
            executor.spin_once(timeout_sec=0.1)
    finally:
        executor.shutdown()
