"""The one reader of the text, YAML and JSON files that people write, and safe writing."""

import json
import logging
import math
import os
import re
import secrets
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
import yamlcore
from charset_normalizer import from_bytes

from so106_core.errors import Refusal, So106Error

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
# What word processors and web pages put in place of a space and a minus sign.
TYPOGRAPHY = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u2212": "-", "\u200b": None})

# Lowest first. By statistics alone, a short file's UTF-8 can pass for cp1252, and that for UTF-16.
_ENCODINGS = {"utf_32": 0, "utf_16": 0, "utf_8": 1, "cp1252": 2, "utf_16_le": 3, "utf_16_be": 3}


def user_path(path: str | Path) -> Path:
    """Expand `~`. Unlike with `Path.expanduser`, a name such as `~run` stays as it is."""
    return Path(os.path.expanduser(path))


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put a file, or a place in one, before the message of any `So106Error` raised within."""
    try:
        yield
    except So106Error as error:
        error.args = (f"{place}: {error}",)
        raise


def warn(path: str | Path, text: str) -> None:
    """Tell of a likely slip in a file that opens: on standard error, unless logging is set up."""
    logging.getLogger("so106").warning("warning: %s: %s", path, text)


def read_text(path: str | Path, max_bytes: int = MAX_BYTES) -> str:
    """Return a file's text with "\\n" line ends, whether it is UTF-8, UTF-16 or Windows-1252."""
    try:
        with open(user_path(path), "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise Refusal(f"{path}: cannot read it: {error.strerror}") from None
    if len(data) > max_bytes:
        raise Refusal(f"{path}: the file is over the limit of {max_bytes / 1e6:g} MB")
    fits = from_bytes(
        data, threshold=math.inf, cp_isolation=[*_ENCODINGS], preemptive_behaviour=False
    )
    best = min(fits, key=lambda fit: ("\0" in str(fit)[:2], _ENCODINGS[fit.encoding]), default="\0")
    if "\0" in (text := str(best)):
        raise Refusal(f"{path}: this is not a text file: save it as UTF-8")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _mapping(pairs: list[tuple[Any, Any]], place: str = "") -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if key in mapping:
            place = place or (f"in {mapping['name']!r:.60}, " if "name" in mapping else "")
            raise ValueError(f"{place}the key {key!r:.40} is given twice: keep one")
        mapping[key] = value
    return mapping


_CoreLoader: Any = getattr(yamlcore, "CCoreLoader", yamlcore.CoreLoader)


class _Loader(_CoreLoader):
    """YAML 1.2, in which 1e-3 is a number and `no` is a word, with the merge key `<<` of 1.1."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        place = f"in the entry at line {node.start_mark.line + 1}, "
        own = _mapping(self.construct_pairs(node, deep=True), place)
        merged = own.pop("<<", [])
        return dict(ChainMap(own, *map(dict, merged if isinstance(merged, list) else [merged])))


def _check_bounds(text: str, max_size: int) -> None:
    """Measure YAML with its aliases written out, before the loader or a check can choke on it."""
    size = 0.0
    sizes: dict[Any, float] = {}  # Of each anchor's value.
    begun: list[tuple[Any, float]] = []  # Each open list or mapping: its anchor, and `size` then.
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, size))
            size, sizes[event.anchor] = size + 1, math.inf  # An alias inside it would never end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = begun.pop()
            sizes[anchor] = size - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)  # The loader refuses an unknown one.
            if size > max_size:
                raise ValueError(f"its aliases expand it past the limit of {max_size / 1e6:g} MB")
        if len(begun) > MAX_DEPTH:
            raise RecursionError


def _parse(text: str, max_size: int) -> Any:
    with suppress(json.JSONDecodeError):  # libyaml refuses some JSON, such as an escaped emoji.
        return json.loads(text, object_pairs_hook=_mapping)
    # No YAML library takes these, and people's files have them: pasted text, tabs, // comments.
    text = (text if '"' in text else re.sub("[“”]", '"', text)).translate(TYPOGRAPHY)
    text = re.sub(r"(?m)^([ \t]*)(//.*)?", lambda start: start[1].expandtabs(2), text)
    _check_bounds(text, max_size)
    documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
    if len(documents) > 1:
        raise ValueError(f"it holds {len(documents)} YAML documents, split by ---: keep one")
    return documents[0] if documents else None


def read_document(path: str | Path, max_bytes: int = MAX_BYTES) -> Any:
    """Return the contents of a YAML or JSON file, or None if it is empty.

    Raises `So106Error`, naming the file and the line, for bad syntax or a repeated key.
    """
    text = read_text(path, max_bytes)
    try:
        return _parse(text, max_bytes)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = f"{line}not valid YAML or JSON: {error.problem}"
    except RecursionError:
        cause = "it is nested too deeply"
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        cause = str(error).partition("\n")[0]  # A value that its explicit tag cannot take.
    raise Refusal(f"{path}: {cause}")


def check_writable(path: Path, picture: bool = False) -> None:
    """Refuse an output before the work that would fill it, and not after."""
    if picture and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise So106Error(f"{path}: a picture's name must end in .png, .svg or .pdf")
    folder = next((one for one in path.absolute().parents if os.path.exists(one)), path)
    kept = os.path.exists(path) and not (path.is_file() and os.access(path, os.W_OK))
    if kept or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise So106Error(f"{path}: cannot write a file there: choose another place")


def write_atomically(path: str | Path, text: str) -> None:
    """Write UTF-8 text, making any missing folders. A failure leaves the old file whole."""
    target = Path(os.path.realpath(user_path(path)))
    draft = target.parent / f".{target.name}.{secrets.token_hex(4)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise So106Error(f"{path}: cannot write it: it is not an ordinary file")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "x", encoding="utf-8", newline="\n") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise So106Error(f"{path}: cannot write it: {error.strerror}") from None
