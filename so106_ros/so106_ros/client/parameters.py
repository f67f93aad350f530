"""The running nodes' parameters, each named `node.parameter`, or just `parameter`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from rclpy.parameter import Parameter, parameter_value_to_python

from so106_core.errors import Refusal, So106Error
from so106_core.values import read_number
from so106_ros.runtime.connection import Connection
from so106_ros.topics import parameter_service

_ROS_OWN = ("use_sim_time", "start_type_description_service")


class Declared(NamedTuple):
    """A parameter, as its node describes it."""

    node: str
    name: str
    live: bool
    meaning: str
    span: tuple[float, ...] = ()  # The least and the most, if it is a number.

    def __str__(self) -> str:
        return f"{self.node}.{self.name}"


def _span(descriptor: Any) -> tuple[float, ...]:
    ranges = [*descriptor.floating_point_range, *descriptor.integer_range]
    return tuple(end for one in ranges for end in (one.from_value, one.to_value))


class RemoteParameters:
    """Finds, reads and sets parameters. It asks each node once which it has."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._declared: dict[str, list[Declared]] = {}

    def live(self) -> list[Declared]:
        """Every living node's parameters that can be set."""
        nodes = sorted(self._connection.nodes())
        return [row for node in nodes for row in self._of(node) if row.live]

    def find(self, given: str) -> Declared:
        """The parameter that a name means. Raises `Refusal`, with the choices, if there is none."""
        wanted, _, name = given.rpartition(".")
        heard = []
        for nodes in (list(self._declared), self._connection.nodes()):
            for node in nodes:
                heard.append(node)
                for row in self._of(node) if wanted in ("", node) else ():
                    if row.name == name:
                        return row
        known = [str(row) for node in sorted(set(heard)) for row in self._of(node) if row.live]
        raise Refusal(
            f"no running node has the parameter {given!r}: "
            f"the live ones are {', '.join(known) or 'none'}"
        )

    def get(self, row: Declared) -> Any:
        (value,) = self._call(row.node, "get_parameters", names=[row.name]).values
        return parameter_value_to_python(value)

    def set(self, values: Mapping[str, Any]) -> None:
        """Set all of these, or raise `Refusal` with none of them changed."""
        changes: dict[str, dict[Declared, Any]] = {}
        for given, value in values.items():
            row = self.find(given)
            if not row.live:
                raise Refusal(f"{row} is not live: it can be given only when its node starts")
            changes.setdefault(row.node, {})[row] = value
        # The controller goes last, so that a change of mode is never made and then undone.
        nodes = sorted(changes, key=lambda node: node == "controller")
        before = {node: {row: self.get(row) for row in changes[node]} for node in nodes[:-1]}
        for done, node in enumerate(nodes):
            try:
                self._set(node, changes[node])
            except So106Error:
                for changed in nodes[:done]:
                    self._set(changed, before[changed])
                raise

    def _set(self, node: str, values: Mapping[Declared, Any]) -> None:
        messages = []
        for row, value in values.items():
            if row.span and isinstance(value, int | float):  # ROS would refuse it in poorer words.
                read_number(row.name, value, row.span[0], row.span[1])
            try:
                plain = value if isinstance(value, str | bool) else np.array(value, float).tolist()
                messages.append(Parameter(row.name, value=plain).to_parameter_msg())
            except (TypeError, ValueError):
                raise Refusal(f"{row.name} must be text, a flag, or one or more numbers") from None
        result = self._call(node, "set_parameters_atomically", parameters=messages).result
        if not result.successful:
            raise Refusal(result.reason)

    def _of(self, node: str) -> list[Declared]:
        if node not in self._declared:
            names = self._call(node, "list_parameters").result.names
            self._declared[node] = [
                Declared(node, row.name, not row.read_only, row.description, _span(row))
                for row in self._call(node, "describe_parameters", names=names).descriptors
                if row.name not in _ROS_OWN
            ]
        return self._declared[node]

    def _call(self, node: str, name: str, **fields: Any) -> Any:
        return self._connection.call(parameter_service(node, name), **fields)
