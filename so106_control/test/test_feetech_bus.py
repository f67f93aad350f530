"""The reply parser and the bus, against scripted bytes. Packets here are built by hand."""

import random

import pytest
from scservo_sdk import PortHandler

from so106_control.feetech import registers as reg
from so106_control.feetech.bus import Bus, PortError
from so106_control.feetech.dump import Dump
from so106_control.feetech.readings import Reader
from so106_control.feetech.replies import Packet, parse_replies


def packet(servo, data, error=0):
    body = bytes([servo, len(data) + 2, error, *data])
    return b"\xff\xff" + body + bytes([~sum(body) & 0xFF])


class ScriptedPort(PortHandler):
    """`answer(ids, address, count)` gives the bytes that follow each read."""

    name = "script"

    def __init__(self, answer):
        super().__init__(self.name)
        self.answer, self.sent, self.waiting, self.time_s = answer, [], b"", 0.0

    def now(self):
        return self.time_s

    def clearPort(self):
        pass

    def writePort(self, request):
        self.sent.append(bytes(request))
        if request[4] in (0x02, 0x82):
            ids = request[7:-1] or [request[2]]
            self.waiting += self.answer(ids, request[5], request[6])
        return len(request)

    def receive(self, timeout_s):
        received, self.waiting = self.waiting, b""
        self.time_s += 0.001 if received else timeout_s
        return received


def test_requests_match_the_manuals_examples():
    bus = Bus(ScriptedPort(lambda ids, _, count: b"".join(packet(i, [0] * count) for i in ids)))
    bus.read(1, 56, 2)
    bus.sync_read([1, 2, 3, 4, 5, 6], 56, 4)
    bus.sync_write(reg.GOAL, {1: 2048, 2: 1000})
    assert [request.hex(" ") for request in bus.port.sent] == [
        "ff ff 01 04 02 38 02 be",
        "ff ff fe 0a 82 38 04 01 02 03 04 05 06 24",
        "ff ff fe 0a 83 2a 02 01 00 08 02 e8 03 52",
    ]


def test_a_reply_with_an_alarm_keeps_its_data():
    burst = parse_replies(bytes.fromhex("FF FF 01 04 20 00 08 D2"), [1], 2)
    assert burst == ([Packet(1, 0x20, b"\x00\x08")], 0, False)


def test_signed_registers_are_sign_and_magnitude_and_never_wrap():
    assert reg.GOAL_SPEED.decode(b"\x32\x80", reg.GOAL_SPEED.address) == -50
    assert reg.HOMING_OFFSET.encode(-312) == (0x800 + 312).to_bytes(2, "little")
    for register, value in ((reg.HOMING_OFFSET, 2073), (reg.P_GAIN, 256), (reg.P_GAIN, -1)):
        with pytest.raises(ValueError, match=register.name):
            register.encode(value)


def test_data_that_looks_like_a_header_is_read():
    data = b"\xff\xff\x02\x08\xff\xff"
    bus = Bus(ScriptedPort(lambda ids, *_: b"".join(packet(i, data) for i in ids)))
    assert {i: r.data for i, r in bus.sync_read([1, 2], 50, 6).items()} == {1: data, 2: data}


def damaged_burst(rng, ids, count):
    """Return bytes with noise, lost, cut, corrupt and late packets, and what was really sent."""
    nasty = [0xFF, 0xFF, 0xFF, 0, count + 2, *ids]

    def some(n):
        return bytes(
            rng.choice(nasty) if rng.random() < 0.1 else rng.randrange(256) for _ in range(n)
        )

    pieces, sent = [], []
    for servo in rng.sample(ids, rng.randrange(3)):
        late = packet(servo, some(count + rng.randrange(1, 8)))
        pieces.append(late[rng.randrange(len(late)) if rng.random() < 0.3 else 0 :])
    for servo in ids:
        sent.append(Packet(servo, rng.choice([0, 0, 0x20]), some(count)))
        whole, fate = packet(servo, sent[-1].data, sent[-1].error), rng.random()
        if fate < 0.2:
            whole = whole[: rng.randrange(len(whole))]
        elif fate < 0.3:
            place = rng.randrange(len(whole))
            whole = (
                whole[:place] + bytes([whole[place] ^ rng.randrange(1, 256)]) + whole[place + 1 :]
            )
        noise = some(rng.randrange(1, 30)) if rng.random() < 0.2 else b""
        # Noise that fills a cut packet exactly is that packet with several bytes changed, which no
        # 8-bit checksum always catches. The next test covers it.
        pieces.append(whole + noise + b"\x00" * (bool(noise) and len(whole + noise) == count + 6))
    return b"".join(pieces), sent


def test_fuzz_never_yields_a_reading_that_no_servo_sent():
    rng, taken, total = random.Random(106), 0, 0
    for _ in range(20_000):
        ids, count = rng.choice([[1, 2, 3, 4], [5, 6, 7]]), rng.choice([2, 18, 24])
        received, sent = damaged_burst(rng, ids, count)
        packets = parse_replies(received, ids, count).packets
        assert set(packets) <= set(sent), received.hex(" ")
        taken, total = taken + len(packets), total + len(sent)
    assert taken > 0.4 * total  # It is not safe merely by refusing everything.


def test_fuzz_of_pure_noise_yields_nothing():
    rng = random.Random(7)
    for _ in range(5_000):
        noise = bytes(rng.choice([0xFF, rng.randrange(256)]) for _ in range(rng.randrange(120)))
        assert parse_replies(noise, [1, 2, 3, 4], 18).packets == []


def reader_of(positions, start):
    """A reader of one servo, whose position register takes these values in turn."""
    values = iter(positions)

    def answer(ids, address, count):
        table = bytes(56) + next(values).to_bytes(2, "little") + bytes(20)
        return packet(1, table[address : address + count])

    bus = Bus(ScriptedPort(answer))
    return bus, Reader(bus, [Dump(1, 0, bytes(64))], [start])


def test_a_wild_position_with_a_good_checksum_is_dropped():
    bus, reader = reader_of([1000, 1003, 2900, 1006], 1000)
    assert [r and r.tick for _ in range(4) for r in reader.read()] == [1000, 1003, None, 1006]
    assert bus.counts.corrupt == 1


def test_readings_wrap_and_run_on_across_the_seam():
    _, reader = reader_of([4090, 4095, 0, 4120, 30, 0x8000 | 2], 4090)  # The last is −2.
    assert [reader.read()[0].tick for _ in range(6)] == [4090, 4095, 4096, 4120, 4126, 4094]


@pytest.mark.parametrize("lag", [1, 2, 5])
def test_a_late_reply_is_never_taken_for_a_later_request(lag):
    """Every reply comes `lag` requests late, just after that later request has gone out."""
    queue = [b""] * lag

    def answer(ids, _, count):
        queue.append(packet(1, [len(queue)] * count))
        return queue[-1 - lag]

    bus = Bus(ScriptedPort(answer))
    assert [bus.read(1, 56, 2) for _ in range(40)] == [None] * 40
    assert bus.counts.late == 40 - lag


def test_a_servo_missed_in_a_sync_read_is_asked_alone_and_never_given_old_data():
    silent = set()

    def answer(ids, _, count):  # A silent servo silences those after it too.
        speak = ids[: min([ids.index(i) for i in silent if i in ids], default=len(ids))]
        return b"".join(packet(i, [i] * count) for i in speak)

    bus = Bus(ScriptedPort(answer))
    assert set(bus.sync_read([1, 2, 3, 4], 56, 2)) == {1, 2, 3, 4}
    silent.add(2)
    assert set(bus.sync_read([1, 2, 3, 4], 56, 2)) == {1, 3, 4}


def test_the_bus_works_again_after_an_error_in_mid_transfer():
    def unplugged(*_):
        raise PortError("gone")

    bus = Bus(ScriptedPort(unplugged))
    with pytest.raises(PortError):
        bus.read(1, 56, 2)
    bus.port.answer = lambda ids, _, count: packet(1, [9] * count)
    assert bus.read(1, 56, 2).data == b"\x09\x09"
