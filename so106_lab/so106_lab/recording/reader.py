"""Reading one arm's messages from an MCAP file, even one that was cut off."""

from __future__ import annotations

import io
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import lz4.frame
import zstandard
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, McapRecord, Message, Metadata, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC
from mcap_ros2.decoder import DecoderFactory

from so106_core.documents import naming, user_path
from so106_core.errors import So106Error
from so106_core.values import check_version
from so106_lab.recording import FORMAT_VERSION, METADATA

SCHEMA_TOPIC = "action_schema"

MAX_MESSAGE_BYTES = 4_000_000  # The longest trajectory that the arm takes has 2.5 MB.
MAX_CHUNK_BYTES = 64_000_000  # Unpacked.
MAX_EXPANSION = 200  # All chunks may unpack to this many times the file, and one chunk more.

_MAX_RECORD_BYTES = 256 << 20
_LEAST_PICTURE_BYTES = 1000
_UNPACKERS: dict[str, Any] = {"zstd": zstandard.open, "lz4": lz4.frame.open}
_OTHER_FORMATS = {
    b"SQLite f": "a rosbag2 SQLite file: convert it to MCAP with `ros2 bag convert`",
    b"#ROSBAG ": "a ROS 1 bag: record with `so106 record`",
}


class Entry(NamedTuple):
    """One message."""

    topic: str  # Without the arm's namespace.
    time_s: float  # Of arrival, since 1970 on the recorder's clock.
    data: bytes
    decoder: Callable[[bytes], Any]

    def message(self) -> Any:
        """Decode it, or raise ValueError."""
        if len(self.data) > MAX_MESSAGE_BYTES:
            raise ValueError(f"a message on {self.topic} is over {MAX_MESSAGE_BYTES / 1e6:g} MB")
        try:
            return self.decoder(self.data)
        except Exception as error:  # The library raises whatever its parsing runs into.
            raise ValueError(f"a message on {self.topic} is malformed") from error


def stamp_s(message: Any) -> float:
    """A decoded message's stamp; 0 if it has none."""
    return float(message.header.stamp.sec + 1e-9 * message.header.stamp.nanosec)


class Recording:
    """Opens a file, or a rosbag2 folder with one file, or raises `So106Error`.

    Attributes:
        namespace: The arm's. It need be given only if the file holds several arms.
        cut: After a reading, whether the file ended early or in damage.
    """

    def __init__(self, path: str | Path, namespace: str | None = None) -> None:
        self.path, self.cut = user_path(path), False
        if self.path.is_dir():
            if len(inside := sorted(self.path.glob("*.mcap"))) != 1:
                raise So106Error(f"{path} is a folder with {len(inside)} MCAP files: name one file")
            self.path = inside[0]
        self._check_magic()
        self.namespace = self._find_arm(namespace)

    def fail(self, cause: str) -> So106Error:
        return So106Error(f"{self.path}: {cause}")

    def topics(self) -> list[str]:
        """The arm's topics, without its namespace."""
        prefix = f"{self.namespace}/"
        return sorted(t.removeprefix(prefix) for t in self._topics() if t.startswith(prefix))

    def entries(self, topics: Collection[str]) -> Iterator[Entry]:
        """The arm's messages on these topics, in the file's order."""
        wanted = {f"{self.namespace}/{name}": name for name in topics}
        schemas: dict[int, Schema] = {}
        channels: dict[int, tuple[str, Callable[[bytes], Any]]] = {}
        factory = DecoderFactory()
        for record in self._records():
            if isinstance(record, Message):
                if channel := channels.get(record.channel_id):
                    yield Entry(channel[0], record.log_time / 1e9, record.data, channel[1])
            elif isinstance(record, Schema):
                schemas[record.id] = record
            elif isinstance(record, Channel) and record.topic in wanted:
                decoder = None
                with suppress(Exception):
                    schema = schemas[record.schema_id]
                    decoder = factory.decoder_for(record.message_encoding, schema)
                if decoder is None:
                    raise self.fail(
                        f"{record.topic} does not hold ROS 2 messages with a definition"
                    )
                channels[record.id] = wanted[record.topic], decoder

    def _check_magic(self) -> None:
        if not self.path.is_file():
            raise self.fail("there is no such file")
        with open(self.path, "rb") as file:
            magic = file.read(len(MCAP0_MAGIC))
        if not magic:
            raise self.fail("the file is empty")
        if not MCAP0_MAGIC.startswith(magic):
            what = _OTHER_FORMATS.get(magic, "not an MCAP file: make one with `so106 record`")
            raise self.fail(f"this is {what}")

    def _records(self) -> Iterator[McapRecord]:
        with open(self.path, "rb") as file:
            reader = StreamReader(
                file, emit_chunks=True, validate_crcs=True, record_size_limit=_MAX_RECORD_BYTES
            )
            left = MAX_CHUNK_BYTES + MAX_EXPANSION * self.path.stat().st_size
            cameras: set[int] = set()
            try:
                for record in reader.records:
                    if isinstance(record, Metadata) and record.name == METADATA:
                        with naming(self.path):
                            check_version(record.metadata.get("version", ""), FORMAT_VERSION)
                    parts = [record]
                    if isinstance(record, Chunk):
                        chunk = self._unpacked(record, left)
                        left -= len(chunk.data)
                        parts = breakup_chunk(chunk, validate_crc=True)
                    for part in parts:
                        # A plain picture packs to next to nothing, and pictures are never kept.
                        if isinstance(part, Channel) and part.topic.endswith("/image_raw"):
                            cameras.add(part.id)
                        elif isinstance(part, Message) and part.channel_id in cameras:
                            left += len(part.data) * (len(part.data) > _LEAST_PICTURE_BYTES)
                        yield part
            except So106Error:
                raise
            except Exception:  # A cut shows as any of many errors, of four libraries.
                self.cut = True

    def _unpacked(self, chunk: Chunk, left: int) -> Chunk:
        """The library would unpack a chunk of any size, and the stated size may be false."""
        if chunk.compression not in _UNPACKERS:
            return chunk
        with _UNPACKERS[chunk.compression](io.BytesIO(chunk.data)) as stream:
            data = stream.read(MAX_CHUNK_BYTES + 1)
        if len(data) > MAX_CHUNK_BYTES:
            raise self.fail(f"a chunk unpacks to over the limit of {MAX_CHUNK_BYTES / 1e6:g} MB")
        if len(data) > left:
            raise self.fail(f"it unpacks to over the limit of {MAX_EXPANSION} times its size")
        return replace(chunk, data=data, compression="")

    def _topics(self) -> set[str]:
        with open(self.path, "rb") as file, suppress(Exception):  # A cut file has no summary.
            summary = SeekingReader(file, record_size_limit=_MAX_RECORD_BYTES).get_summary()
            if summary and summary.channels:
                return {channel.topic for channel in summary.channels.values()}
        return {record.topic for record in self._records() if isinstance(record, Channel)}

    def _find_arm(self, namespace: str | None) -> str:
        topics, ending = self._topics(), f"/{SCHEMA_TOPIC}"
        arms = sorted(topic.removesuffix(ending) for topic in topics if topic.endswith(ending))
        if not topics:
            cut = "is cut off before its first message" if self.cut else "holds no messages"
            raise self.fail(f"the recording {cut}")
        if not arms:
            raise self.fail(
                f"this is no recording of an SO-106: it has no {SCHEMA_TOPIC} topic, "
                f"only {str(sorted(topics))[1:-1]:.100}"
            )
        wanted = arms if namespace is None else [f"/{namespace.strip('/')}".rstrip("/")]
        if len(wanted) > 1 or wanted[0] not in arms:
            names = str([arm or "/" for arm in arms])[1:-1]
            raise self.fail(f"choose an arm by its namespace in the recording: {names:.100}")
        return wanted[0]
