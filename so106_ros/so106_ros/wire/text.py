"""std_msgs/String as bytes, and the JSON that `servo/info` and `action_schema` carry in it."""

import json
from dataclasses import asdict, fields
from typing import Any, TypeVar

from so106_core.errors import Refusal
from so106_core.interface.backend import BackendInfo
from so106_core.interface.view import ActionSchema
from so106_ros.wire.cdr import Reader, Writer

Record = TypeVar("Record", BackendInfo, ActionSchema)


def encode_text(text: str) -> bytes:
    return Writer().string(text).finish()


def decode_text(data: bytes) -> str:
    return Reader(data).string()


def encode_json(record: BackendInfo | ActionSchema) -> bytes:
    """Return a String that holds the record as one JSON object."""
    # NumPy's scalars, but for float64, are not JSON's.
    return encode_text(json.dumps(asdict(record), default=lambda value: value.tolist()))


def decode_json(data: bytes, kind: type[Record]) -> Record:
    """Read a record. Keys that a later version adds are ignored."""
    try:
        entries: dict[str, Any] = json.loads(decode_text(data))
        known = {field.name: entries[field.name] for field in fields(kind) if field.name in entries}
        values: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in known.items()
        }
        return kind(**values)
    except (ValueError, TypeError, RecursionError) as error:
        raise Refusal(f"this is not the JSON of a {kind.__name__}: {error}") from None
