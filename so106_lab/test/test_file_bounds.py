"""Small files that would expand hugely are refused, whichever command reads them."""

import pytest
from mcap.writer import CompressionType, Writer

from so106_control.feetech.calibration_file import load_calibration
from so106_core.errors import So106Error
from so106_description.figures import load_figures
from so106_description.identified import figures_for
from so106_description.scene_file import load_scene
from so106_lab.evaluation import load_sweep
from so106_lab.recording import reader
from so106_sim.randomisation import load_randomisation

BILLION = "1"
for level in range(9):
    BILLION = f"[&a{level} {BILLION}{f', *a{level}' * 9}]"


@pytest.mark.parametrize(
    ("load", "text"),
    [
        (load_scene, "obstacles: [{name: a, box: %s}]"),
        (load_sweep, "set: {kp: %s}"),
        (load_randomisation, "mass: %s"),
        (lambda path: figures_for("gripper", path), "joints: {}\nversion: %s"),
        (lambda path: load_calibration(path, load_figures()), '{"gripper": {"id": %s}}'),
    ],
)
def test_aliases_are_bounded(tmp_path, load, text):
    (tmp_path / "file").write_text(text % BILLION)
    with pytest.raises(So106Error, match="file: its aliases expand it past the limit"):
        load(tmp_path / "file")


def entries(path, compression, sizes):
    """Write a String of each size, in a chunk of its own, and read them back."""
    with open(path, "wb") as file:
        writer = Writer(file, chunk_size=1, compression=compression)
        writer.start()
        schema = writer.register_schema("std_msgs/msg/String", "ros2msg", b"string data")
        channel = writer.register_channel("/action_schema", "cdr", schema)
        for size in sizes:
            writer.add_message(channel, 0, b"\0\1\0\0" + bytes(size), 0)
        writer.finish()
    recording = reader.Recording(path)
    found = [entry for entry in recording.entries(["action_schema"]) if len(entry.data) < 5e6]
    assert not recording.cut
    return found


@pytest.mark.parametrize("compression", [CompressionType.ZSTD, CompressionType.LZ4])
def test_a_chunk_and_a_message_are_bounded(tmp_path, compression):
    small, large = entries(tmp_path / "a.mcap", compression, [8, reader.MAX_MESSAGE_BYTES])
    assert small.message().data == ""
    with pytest.raises(ValueError, match="over 4 MB"):
        large.message()
    with pytest.raises(So106Error, match="a chunk unpacks to over the limit of 64 MB"):
        entries(tmp_path / "a.mcap", compression, [reader.MAX_CHUNK_BYTES])


def test_all_chunks_together_are_bounded(tmp_path):
    with pytest.raises(So106Error, match="200 times its size"):
        entries(tmp_path / "a.mcap", CompressionType.ZSTD, [10_000_000] * 8)
