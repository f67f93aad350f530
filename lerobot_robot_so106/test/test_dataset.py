"""`so106 dataset`, read back by real LeRobot. Skipped where LeRobot is not installed."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("lerobot", minversion="0.7")

from lerobot.datasets import LeRobotDataset

from lerobot_robot_so106 import SO106, SO106Config
from so106_bringup.cli import main
from so106_core.errors import So106Error
from so106_lab.recording.frames import Episode
from so106_lab.recording.reader import Recording
from so106_lab.recording.writer import RecordingWriter
from so106_ros import topics
from so106_ros.wire.images import encode_image

RELEASED = Path(__file__).parents[2] / "so106_bringup/test/released/files/run.mcap"


@pytest.fixture
def filmed(tmp_path):
    """The released recording, with a camera that sees orange."""
    path, rows = tmp_path / "filmed.mcap", {topic.name: topic for topic in topics.TOPICS}
    picture = encode_image(0.0, "", np.full((64, 96, 3), (240, 120, 0), np.uint8))
    with open(path, "wb") as file, closing(RecordingWriter(file)) as writer:
        for count, entry in enumerate(Recording(RELEASED).entries(rows)):
            at_ns = round(1e9 * entry.time_s)
            writer.add(rows[entry.topic], entry.data, at_ns, at_ns)
            if count % 40 == 0:
                writer.add(topics.of_camera("top")[0], picture, at_ns, at_ns)
    return path


def convert(out, *arguments):
    return main(
        ["dataset", *map(str, arguments), "--out", str(out), "--task", "Wavé", "--fps", "10"]
    )


def test_lerobot_reads_the_episodes_in_the_robots_terms(filmed, tmp_path):
    assert convert(tmp_path / "set", filmed, filmed) == 0
    dataset, frames = (
        LeRobotDataset("local/set", tmp_path / "set"),
        list(Episode(Recording(filmed), 10)),
    )
    assert (dataset.num_episodes, len(dataset)) == (2, 2 * len(frames))
    robot = SO106(SO106Config(calibration_dir=tmp_path))
    assert dataset.features["action"]["names"] == list(robot.action_features)
    row, frame = dataset[len(frames) + 5], frames[5]
    assert row["task"] == "Wavé"
    assert row["action"][0].item() == pytest.approx(np.degrees(frame.action[0]), abs=0.02)
    assert row["observation.state"][-1].item() == pytest.approx(frame.state[-1] / 0.00085, abs=0.01)
    colour = 255 * row["observation.images.top"][:, 30, 40].numpy()
    assert colour == pytest.approx([240, 120, 0], abs=6)


def test_a_mistake_writes_nothing_and_a_full_disk_keeps_what_is_finished(
    filmed, tmp_path, capsys, monkeypatch
):
    assert convert(tmp_path, filmed) == 1 and "exists" in capsys.readouterr().err
    assert convert(tmp_path / "set", filmed, RELEASED) == 1
    assert "its cameras are {}" in capsys.readouterr().err and not (tmp_path / "set").exists()

    checks = iter(range(len(Episode(Recording(filmed), 10)) + 4))

    def check_room(_):
        if next(checks, None) is None:
            raise So106Error("the disk is nearly full")

    monkeypatch.setattr("lerobot_robot_so106.dataset.check_room", check_room)
    assert convert(tmp_path / "set", filmed, filmed) == 1
    assert "holds the first 1 episodes" in capsys.readouterr().err
    dataset = LeRobotDataset("local/set", tmp_path / "set")
    assert dataset.num_episodes == 1 and dataset[3]["observation.images.top"].shape == (3, 64, 96)
