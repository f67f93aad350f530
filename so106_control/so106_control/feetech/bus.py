"""Requests and replies on the servo bus.

The SDK builds the requests. Its receiving side is not used: after a lost or late reply it hands
out old data as new, and it drops the error byte of a sync read.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple, Protocol

from scservo_sdk import BROADCAST_ID, INST_PING, SCS_SETEND, protocol_packet_handler

from so106_control.feetech.registers import Register
from so106_control.feetech.replies import OVERHEAD, parse_replies, without_echoes
from so106_core.errors import So106Error

# Outside the control cycle there is time to wait, longer at each try.
PATIENT_WAITS_S = (0.02, 0.02, 0.04, 0.08, 0.16)
_REQUEST_OVERHEAD = 8  # Bytes of a read, or of a sync read or write before its ids.
_MIN_WAIT_S = 0.004
_MAX_LATENCY_S = 0.02
_USUAL_LOSS = 0.05
_LENGTHS = 8  # How many lengths of one read there are to choose from.
_OWED_FOR_S = 1.0  # A reply that has not come by then never will.
_ECHOES = 8  # An echo may come this many requests late.
# A servo acts on a write at its next control tick, and forgets it if another comes first.
_WRITE_GAP_S = 0.002
_RESET_TURNS = 0x0A


class PortError(So106Error):
    """The serial port cannot be opened, or has gone."""


class Port(Protocol):
    """What the bus needs, beside the rest of the SDK's `PortHandler`. All may raise PortError."""

    name: str
    baudrate: int
    is_using: bool

    def open(self) -> None:
        """Open it, unless it is open."""

    def close(self) -> None: ...

    def set_baud(self, baud: int) -> None: ...

    def now(self) -> float:
        """The time [s], on the clock that the driver's `now_s` comes from."""

    def receive(self, timeout_s: float) -> bytes:
        """Wait for some bytes. Empty if none came."""


class Reply(NamedTuple):
    time_s: float  # When it was asked for, so never later than it was measured.
    error: int
    data: bytes  # At least as many bytes as were asked for.


@dataclass
class BusCounts:
    """Totals since the start."""

    asked: int = 0  # Replies
    lost: int = 0  # Replies that did not come sound and in time, for any reason
    corrupt: int = 0  # Requests answered with damaged bytes
    late: int = 0  # Times that an answer to an earlier request turned up
    wire_bytes: int = 0  # Both ways

    def since(self, earlier: BusCounts) -> BusCounts:
        return BusCounts(*(a - b for a, b in zip(astuple(self), astuple(earlier), strict=True)))

    def warning(self) -> str:
        """Say so if more than a few replies were lost."""
        if self.lost <= _USUAL_LOSS * self.asked:
            return ""
        return f"{self.lost / self.asked:.0%} of replies are lost: reseat the servo cables"


class _Requests(protocol_packet_handler):
    """The SDK's builder of requests, which also keeps the last few, to know their echoes."""

    def __init__(self) -> None:
        SCS_SETEND(0)
        self.recent: deque[bytes] = deque(maxlen=_ECHOES)

    def txPacket(self, port: Port, packet: list[int]) -> object:
        result = super().txPacket(port, packet)
        if (request := bytes(packet)) not in self.recent:
            self.recent.append(request)
        return result


class Bus:
    """The servos on one port. A read gives only sound replies to that very request."""

    def __init__(self, port: Port) -> None:
        self.port = port
        self.counts = BusCounts()
        self.latency_s = 0.001  # What a request takes beyond its time on the wire, smoothed.
        self._sdk = _Requests()
        self._begun = b""  # The start of an echo whose end is still to come.
        self._written_s: dict[int, float] = {}  # id: by when it had its last write
        self._owed: defaultdict[int, dict[int, float]] = defaultdict(dict)  # id: {length: asked_s}

    def wire_time_s(self, byte_count: int) -> float:
        return 10 * byte_count / self.port.baudrate

    def read(
        self, servo: int, address: int, count: int, wait_s: float | None = None
    ) -> Reply | None:
        """Read one servo, once. By default, wait only a little longer than replies have taken."""
        count = self._fresh_length((servo,), count)
        asked_s = self._ask(_REQUEST_OVERHEAD, self._sdk.readTx, servo, address, count)
        return self._collect((servo,), count, _REQUEST_OVERHEAD, asked_s, wait_s).get(servo)

    def read_patiently(self, servo: int, address: int, count: int) -> Reply | None:
        """Read one servo, trying again for a third of a second."""
        for wait_s in PATIENT_WAITS_S:
            if reply := self.read(servo, address, count, wait_s):
                return reply
        return None

    def sync_read(self, ids: Sequence[int], address: int, count: int) -> dict[int, Reply]:
        """Read servos of one model at once, and then ask each one that was missed by itself.

        Nothing marks a gap in the replies, and one silent servo may silence those after it.
        """
        length, sent = self._fresh_length(ids, count), _REQUEST_OVERHEAD + len(ids)
        asked_s = self._ask(sent, self._sdk.syncReadTx, address, length, list(ids), len(ids))
        replies = self._collect(ids, length, sent, asked_s, None)
        for servo in ids:
            if servo not in replies and (reply := self.read(servo, address, count)):
                replies[servo] = reply
        return replies

    def write(self, servo: int, register: Register, value: int) -> None:
        """Write one register. Only reading it back shows that it took: acks are optional."""
        data, sent = list(register.encode(value)), OVERHEAD + 1 + register.size
        self._order(servo, sent, self._sdk.writeTxOnly, servo, register.address, len(data), data)

    def reset_turns(self, servo: int) -> None:
        """Tell a servo to clear its count of turns. This may turn its torque off."""
        self._order(servo, OVERHEAD, self._sdk.txPacket, [0, 0, servo, 2, _RESET_TURNS, 0])

    def settle(self, *ids: int) -> None:
        """Wait until these servos have acted on their last writes."""
        due_s = max(self._written_s.get(servo, -math.inf) for servo in ids) + _WRITE_GAP_S
        while (left_s := due_s - self.port.now()) > 0:
            self._drain(left_s)

    def sync_write(self, register: Register, values: Mapping[int, int]) -> None:
        """Write one register of several servos, keyed by id. No servo answers."""
        if values:
            data: list[int] = []
            for servo, value in values.items():
                data += (servo, *register.encode(value))
            write, sent = self._sdk.syncWriteTxOnly, _REQUEST_OVERHEAD + len(data)
            self.settle(*values)
            self._ask(sent, write, register.address, register.size, data, len(data))
            self._written_s |= dict.fromkeys(values, self.port.now() + self.wire_time_s(sent))

    def anyone_there(self, wait_s: float) -> bool:
        """Ping all servos at once. Their replies may collide, so any byte counts."""
        self._ask(OVERHEAD, self._sdk.txPacket, [0, 0, BROADCAST_ID, 2, INST_PING, 0])
        deadline_s, received = self.port.now() + wait_s, b""
        while (left_s := deadline_s - self.port.now()) > 0:
            received = without_echoes(received + self.port.receive(left_s), self._sdk.recent)
            if received and not self._begins_echo(received):
                return True
        return False

    def _order(
        self, servo: int, sent: int, send: Callable[..., object], *arguments: object
    ) -> None:
        """Send one servo a request that changes it, and wait for an ack that may not come."""
        self.settle(servo)
        asked_s = self._ask(sent, send, *arguments)
        self._collect((servo,), 0, sent, asked_s, PATIENT_WAITS_S[0], counted=False)
        self._written_s[servo] = self.port.now()

    def _begins_echo(self, received: bytes) -> bool:
        return any(request.startswith(received) for request in self._sdk.recent)

    def _drain(self, wait_s: float) -> None:
        """Drop what comes between requests."""
        if more := self.port.receive(wait_s):
            self._begun = without_echoes(self._begun + more, self._sdk.recent)
            if self._begun and not self._begins_echo(self._begun):
                self._begun = b""
                self._note_late()

    def _fresh_length(self, ids: Sequence[int], count: int) -> int:
        """Choose a length for a read, at least `count`, that none of these servos still owes.

        A reply names neither its request nor its address, so its length has to do: a late reply
        is then too short or too long to pass for a new one.
        """
        owed = [self._owed[servo] for servo in ids if self._owed[servo]]
        if not owed:
            return count
        forgotten_s = self.port.now() - _OWED_FOR_S

        def last_asked_s(length: int) -> float:
            return max(forgotten_s, *(lengths.get(length, forgotten_s) for lengths in owed))

        return min(range(count, count + _LENGTHS), key=last_asked_s)

    def _ask(self, sent: int, send: Callable[..., object], *arguments: object) -> float:
        """Send a request of `sent` bytes through the SDK, and return the time just before."""
        self._drain(0.0)
        self.counts.wire_bytes += sent
        asked_s = self.port.now()
        try:
            send(self.port, *arguments)
        finally:
            self.port.is_using = False  # The SDK leaves it set, and would refuse all that follows.
        return asked_s

    def _collect(
        self,
        ids: Sequence[int],
        count: int,
        sent: int,
        asked_s: float,
        wait_s: float | None,
        counted: bool = True,
    ) -> dict[int, Reply]:
        size, received, self._begun = OVERHEAD + count, self._begun, b""
        wire_s = self.wire_time_s(sent + size * len(ids))
        if wait_s is None:
            wait_s = _MIN_WAIT_S + 2 * self.latency_s
        deadline_s = self.port.now() + wire_s + wait_s
        last_header = bytes((0xFF, 0xFF, ids[-1], count + 2))
        while True:
            left_s = deadline_s - self.port.now()
            received += self.port.receive(max(left_s, 0.0))
            received = without_echoes(received, self._sdk.recent)
            # Servos answer in order, so once the last has spoken there is nothing to wait for.
            if left_s <= 0 or 0 <= received.find(last_header) <= len(received) - size:
                break
        burst = parse_replies(received, ids, count)
        replies = {p.id: Reply(asked_s, p.error, p.data) for p in burst.packets}
        self.counts.wire_bytes += len(received)
        if not counted:
            return replies

        self.counts.asked += len(ids)
        self.counts.corrupt += burst.damaged
        if burst.late:
            self._note_late()
        if len(replies) == len(ids):
            latency_s = min(max(self.port.now() - asked_s - wire_s, 0.0), _MAX_LATENCY_S)
            self.latency_s += 0.1 * (latency_s - self.latency_s)
        else:
            for servo in set(ids) - set(replies):
                self.counts.lost += 1
                self._owed[servo][count] = asked_s
        return replies

    def _note_late(self) -> None:
        self.counts.late += 1
        self.latency_s = min(self.latency_s + 0.001, _MAX_LATENCY_S)  # Perhaps we wait too little.
