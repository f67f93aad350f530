"""A ROS parameters file, read once for all of the stack's nodes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from typing import Any

from so106_core.documents import naming, read_document
from so106_core.errors import Refusal

_KEY = "ros__parameters"
_SHAPE = f"give a node's name, then {_KEY}, then each parameter, indented in that order"


def _sections(entry: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each pattern of node names with its parameters. Namespaces may be nested keys."""
    if not isinstance(entry, dict):
        raise Refusal(f"{path or 'the file'} has no {_KEY}: {_SHAPE}")
    for key, inner in entry.items():
        if key != _KEY:
            yield from _sections(inner, f"{path}/{str(key).strip('/')}")
        elif not path or not isinstance(inner or {}, dict):
            raise Refusal(_SHAPE)
        else:
            yield path, inner or {}


def _names(pattern: str, namespace: str, node: str) -> bool:
    """As in ROS, but a node's name alone means it in any namespace."""
    wildcards = {"**": "(/[^/]+)*", "*": "/[^/]+"}
    regex = "".join(wildcards.get(part) or f"/{re.escape(part)}" for part in pattern.split("/")[1:])
    return pattern == f"/{node}" or bool(re.fullmatch(regex, f"{namespace.rstrip('/')}/{node}"))


def _plain(name: str, value: Any) -> Any:
    """ROS refuses a list such as [1, 2.5], whose numbers are of two types."""
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, list) and value and all(type(one) in (int, float) for one in value):
        return [float(one) for one in value]
    raise Refusal(f"{name} is {value!r:.40}: give a word, true, false, or one or more numbers")


def check_node_names(path: str, nodes: Collection[str]) -> None:
    """Refuse a name that is nearly one of ours. Any other may be that of the user's own node."""
    document = read_document(path) if path else None
    with naming(path):
        for pattern, _ in _sections({} if document is None else document, ""):
            name = pattern.rpartition("/")[2]
            if name not in nodes and (near := get_close_matches(name, nodes, 1, 0.85)):
                raise Refusal(f"no node is called {name}: did you mean {near[0]}?")


def read_parameters(path: str, namespace: str, node: str) -> dict[str, Any]:
    """Return what the file gives this node. An empty path gives nothing."""
    document = read_document(path) if path else None
    with naming(path):
        return {
            str(name): _plain(name, value)
            for pattern, parameters in _sections({} if document is None else document, "")
            if _names(pattern, namespace, node)
            for name, value in parameters.items()
        }
