"""`so106 emulate` on its pseudo-terminal, under clients that others wrote."""

import argparse
import json
import math
import os
import subprocess
import sys
import time

import pytest
import serial

from so106_core.errors import So106Error
from so106_description.figures import load_figures
from so106_sim.commands import emulate
from so106_sim.emulator.mounting import centred, to_lerobot

PING, PONG = bytes.fromhex("FF FF 01 02 01 FB"), bytes.fromhex("FF FF 01 02 00 FC")
MAIN = (
    "import argparse; from so106_sim.commands import emulate; p = argparse.ArgumentParser(); "
    "emulate.add_arguments(p); raise SystemExit(emulate.run(p.parse_args()))"
)


class Running:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.port = process.stdout.readline().strip()

    def order(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulate")
    options = ["--link", folder / "port", "--write-calibration", folder / "arm.json"]
    options += ["--fault", "set 6 firmware_minor 9"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", MAIN, *options], **pipes) as process:
        try:
            yield Running(process, folder)
        finally:
            process.terminate()
    assert process.returncode == 0
    assert not (folder / "port").is_symlink()


def test_rustypot_pings_reads_sync_reads_and_moves_it(running):
    rustypot = pytest.importorskip("rustypot")
    bus = rustypot.Sts3215PyController(running.port, 1_000_000, 5.0)
    ids = [1, 2, 3, 4, 5, 6, 7]
    assert all(bus.ping(i) for i in ids)
    assert bus.sync_read_model_number(ids) == [2825] * 4 + [777] * 3
    assert bus.read_present_voltage(2) == [120]
    start = bus.sync_read_present_position(ids)

    steps = [0.5, -0.3, -0.2, 0.4, -0.6, 0.7, 1.0]
    bus.sync_write_goal_position(ids, [a + b for a, b in zip(start, steps, strict=True)])
    wanted = pytest.approx([*steps[:6], 0.0425], abs=0.025)
    deadline = time.monotonic() + 30
    while True:
        true = list(json.loads(running.order("truth"))["joints"].values())
        read = [a - b for a, b in zip(bus.sync_read_present_position(ids), start, strict=True)]
        if (
            true == wanted and math.dist(read[:6], true[:6]) < 0.005
        ) or time.monotonic() > deadline:
            break
    assert true == wanted
    assert read[:6] == pytest.approx(true[:6], abs=0.005)
    assert all(bus.sync_read_torque_enable(ids))
    bus.close()


def test_only_the_right_baud_rate_is_heard(running):
    with serial.Serial(running.port, 250_000, timeout=0.1) as port:
        port.write(PING)
        assert port.read(6) == b""
    with serial.Serial(running.port, 1_000_000, timeout=10) as port:
        port.write(bytes.fromhex("FF FF 06 04 02 00 02 F1"))
        assert port.read(8)[-3:-1] == bytes([3, 9])


def test_unplugging_removes_the_port_until_it_is_plugged_in(running):
    with serial.Serial(running.port, 1_000_000, timeout=10) as port:
        assert running.order("unplug") == "ok"
        assert not os.path.exists(running.port)
        with pytest.raises(serial.SerialException):
            port.read(1)
    assert running.order("plug") == running.port
    with serial.Serial(running.port, 1_000_000, timeout=10) as port:
        port.write(PING)
        assert port.read(6) == PONG


def test_it_saves_its_calibration_and_carries_on_after_a_wrong_order(running):
    saved = json.loads((running.folder / "arm.json").read_text())
    assert saved == to_lerobot(centred(load_figures()))
    assert running.order("loss lots").startswith("error: the value is 'lots': give a number")
    assert running.order("mend") == "ok"


@pytest.mark.parametrize("option", ["--servos=sts9", "--servos=sts3215,sts3250", "--volts=nan"])
def test_an_impossible_build_is_refused(option):
    emulate.add_arguments(parser := argparse.ArgumentParser())
    with pytest.raises(So106Error, match="give "):
        emulate.run(parser.parse_args([option]))


@pytest.mark.parametrize(
    "option, cause",
    [("--write-calibration", "may be a real arm's"), ("--calibration", "id of shoulder_pan")],
)
def test_a_foreign_file_is_refused_and_kept(tmp_path, option, cause):
    path, parser = tmp_path / "arm.json", argparse.ArgumentParser()
    path.write_text('{"shoulder_pan": {}}')
    emulate.add_arguments(parser)
    with pytest.raises(So106Error, match=cause):
        emulate.run(parser.parse_args([option, str(path)]))
    assert path.read_text() == '{"shoulder_pan": {}}'
