"""Calibration files: LeRobot's and ours, sound and not."""

import json
import math
from dataclasses import replace

import pytest

from so106_control.feetech.calibration_file import (
    calibration_path,
    load_calibration,
    load_ids,
    save_calibration,
)
from so106_core.errors import So106Error
from so106_description.figures import load_figures

FIGURES = load_figures()


def lerobot(**changes):
    entry = {"drive_mode": 0, "homing_offset": -312, "range_min": 1000, "range_max": 3400}
    table = {name: {"id": i + 1, **entry} for i, name in enumerate(FIGURES.names)}
    for name, change in changes.items():
        table[name] = change and {**table.get(name, entry), **change}
    return {name: entry for name, entry in table.items() if entry}


@pytest.fixture
def save(tmp_path):
    def write(content, encoding="utf-8"):
        text = content if isinstance(content, str) else json.dumps(content, indent=4)
        (tmp_path / "arm.json").write_bytes(text.encode(encoding))
        return tmp_path / "arm.json"

    return write


def test_a_lerobot_file_gives_an_unconfirmed_guess(save):
    table = lerobot(elbow_flex={"drive_mode": 1}, wrist_yaw={"id": 7}, gripper={"id": 5})
    calibration = load_calibration(save(table), FIGURES)
    elbow, yaw, gripper = (calibration.joints[i] for i in (2, 4, 6))
    assert not calibration.confirmed
    assert (yaw.id, gripper.id) == (7, 5)
    turn = 600 * 2 * math.pi / 4096  # Tick 2800 is 600 past mid-range; the offset plays no part.
    assert yaw.angle(2800) == pytest.approx(turn)
    assert elbow.angle(2800) == pytest.approx(-turn + (1.5708 - 1.78024) / 2)
    assert gripper.angle(1000) == 0
    assert gripper.angle(3400) / calibration.applied_to(FIGURES).gearing[6] == pytest.approx(0.085)


def test_the_gripper_entry_is_needed_only_with_a_gripper(save):
    for table in (lerobot(), lerobot(gripper=None)):
        assert len(load_calibration(save(table), load_figures("none")).joints) == 6


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lerobot(elbow_flex={"homing_offset": 2073}), "elbow_flex's homing_offset is 2073"),
        (lerobot(wrist_roll={"range_max": 4120}), "wrist_roll's range_max is 4120"),
        (lerobot(shoulder_pan={"range_min": 5, "range_max": 4090}), "shoulder_pan.*seam"),
        (lerobot(shoulder_pan={"range_min": 0, "range_max": 4095}), "shoulder_pan.*seam"),
        (lerobot(gripper={"range_max": 1000}), "gripper's range.*never swept"),
        (lerobot(gripper={"range_min": 3400, "range_max": 1000}), "gripper's range"),
        (lerobot(gripper={"range_min": 1000.5}), "gripper's range_min.*whole"),
        (lerobot(gripper={"range_min": None}), "gripper's range_min"),
        (lerobot(gripper={"range_min": math.nan}), "gripper's range_min"),
        (lerobot(gripper={"id": 6}), "wrist_roll and gripper both have id 6"),
        (lerobot(gripper={"id": 254}), "gripper's id is 254"),
        (lerobot(wrist_yaw=None), "no wrist_yaw.*SO-101"),
        (lerobot(gripper=None), "--tool none"),
        (lerobot(left_wheel={"id": 8}), "'left_wheel' is none of the joints"),
        ({**lerobot(), "gripper": 3}, "gripper has no id"),
        ({"homing_offset": [1, 2], "motor_names": []}, "early format"),
        ({"format": "so106-calibration", "version": 2, "joints": {}}, "version is 2"),
        ({"version": 1, "obstacles": []}, "not a calibration"),
        (json.dumps(lerobot())[:200], "not valid"),
        ("", "empty"),
        ("[1, 2]", "not a table"),
        (" " * 200_000, "limit"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line_with_its_name_the_cause_and_a_cure(save, content, words):
    path = save(content)
    before = path.read_bytes()
    with pytest.raises(So106Error, match=words) as refusal:
        load_calibration(path, FIGURES)
    message = str(refusal.value)
    assert str(path) in message and "\n" not in message
    assert "so106 calibrate" in message or "update so106" in message
    assert path.read_bytes() == before


def test_ids_can_be_taken_from_a_file_with_a_bad_range(save):
    table = lerobot(shoulder_pan={"range_min": 5, "range_max": 4090, "id": 9})
    assert load_ids(save(table), FIGURES)["shoulder_pan"] == 9


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(save, encoding):
    clean = load_calibration(save(lerobot()), FIGURES)
    odd = dict(reversed(lerobot(gripper={"id": 7.0, "drive_mode": False}).items()))
    text = json.dumps(odd, indent="\t").replace("\n", "\r\n")
    assert load_calibration(save(text, encoding), FIGURES) == clean


def test_saving_round_trips_and_keeps_every_old_file(save):
    path = save(lerobot(wrist_yaw={"drive_mode": 1}))
    first = path.read_bytes()
    calibration = replace(load_calibration(path, FIGURES), confirmed=True)
    kept = [save_calibration(path, calibration) for _ in range(2)]
    assert load_calibration(path, FIGURES) == calibration
    assert json.loads(path.read_text())["version"] == 1
    assert [old.read_bytes() for old in kept] == [first, path.read_bytes()]


def test_with_no_file_the_message_names_the_default_place(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert calibration_path("") == tmp_path / "so106" / "calibration.json"
    with pytest.raises(So106Error, match=f"no calibration at {tmp_path}.*so106 calibrate"):
        load_calibration("", FIGURES)
