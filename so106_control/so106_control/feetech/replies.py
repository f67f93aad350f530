"""Finds the servos' replies in the bytes that followed one request.

A reply is `FF FF id length error data… checksum`. The checksum has only eight bits, so a packet
that is cut short, and filled up by whatever follows it, passes once in 256 times. In a burst that
shows any damage, a checksum is therefore not enough: see `_stands_alone`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from so106_control.feetech.registers import MAX_ID

HEADER = b"\xff\xff"
OVERHEAD = 6  # Bytes of a packet that are not data.


class Packet(NamedTuple):
    id: int
    error: int
    data: bytes


class Burst(NamedTuple):
    """What a run of bytes held."""

    packets: list[Packet]  # Answers to this request, in their order of arrival.
    late: int  # Sound packets that answer another request.
    damaged: bool  # Some bytes belong to no sound packet.


def without_echoes(received: bytes, requests: Iterable[bytes]) -> bytes:
    """Drop the requests that an adapter has handed back. They are framed just like replies."""
    for request in requests:
        received = received.replace(request, b"")
    return received


def parse_replies(received: bytes, ids: Sequence[int], count: int) -> Burst:
    """Pick out the replies of `count` data bytes from the servos `ids`."""
    size = OVERHEAD + count
    if len(received) == size * len(ids):
        packets = []
        for start, servo in zip(range(0, len(received), size), ids, strict=True):
            if received[start + 2] != servo or _packet_end(received, start) != start + size:
                break
            packets.append(_packet(received, start, start + size))
        else:
            return Burst(packets, 0, False)

    packets, late, explained = [], 0, 0
    start = received.find(HEADER)
    while start >= 0:
        end = _packet_end(received, start)
        if not end or not _stands_alone(received, start, end):
            start = received.find(HEADER, start + 1)
            continue
        if end - start == size and received[start + 2] in ids:
            packets.append(_packet(received, start, end))
        else:
            late += 1
        explained += end - start
        start = received.find(HEADER, end)
    return Burst(packets, late, explained < len(received))


def _packet(received: bytes, start: int, end: int) -> Packet:
    return Packet(received[start + 2], received[start + 4], received[start + 5 : end - 1])


def _packet_end(received: bytes, start: int) -> int:
    """Where the whole, well-formed packet at `start` ends; 0 if there is none."""
    if len(received) < start + OVERHEAD or not received.startswith(HEADER, start):
        return 0
    servo, length, error = received[start + 2 : start + 5]
    end = start + 4 + length
    if servo > MAX_ID or length < 2 or error > 0x7F or end > len(received):
        return 0
    return end if sum(received[start + 2 : end]) & 0xFF == 0xFF else 0


def _stands_alone(received: bytes, start: int, end: int) -> bool:
    """Whether no other packet may start inside this one, and no stray byte follows it.

    This drops a few good replies. They are asked for again, alone, where neither test applies.
    """
    inner = received.find(HEADER, start + 2, end) >= 0
    return not inner and HEADER.startswith(received[end : end + 2])
