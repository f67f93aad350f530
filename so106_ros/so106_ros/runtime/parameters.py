"""Node parameters that are checked when they are set."""

from __future__ import annotations

import difflib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import rclpy.node
from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.exceptions import InvalidParameterValueException
from rclpy.parameter import Parameter

from so106_core.errors import Refusal
from so106_ros.clock import NO_SIM_TIME

T = TypeVar("T")
Setter = Callable[[T], object] | None
Span = tuple[float, float]  # The least and the greatest value.


class _Entry(NamedTuple):
    convert: Callable[[Any], Any]
    on_set: Setter[Any]


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        raise Refusal(f"must be a finite number, not {str(value)[:40]}")
    return float(value)


def _exactly(kind: type[T], wanted: str) -> Callable[[Any], T]:
    def convert(value: Any) -> T:
        if type(value) is not kind:
            raise Refusal(f"must be {wanted}, not {str(value)[:40]}")
        return value

    return convert


class Parameters:
    """Declares a node's parameters, and returns each one's value at start-up.

    Without `on_set` a parameter is read-only. With it, `on_set(value)` is called for the start-up
    value and for each later one, and raises `Refusal` to refuse it. A number's `span` is described
    to ROS, so that tools can show it.
    """

    def __init__(self, node: rclpy.node.Node, on_refusal: Callable[[str, Refusal], None]) -> None:
        self._node = node
        self._on_refusal = on_refusal
        self._entries: dict[str, _Entry] = {}
        node.add_on_set_parameters_callback(self._on_set)

    def text(self, name: str, default: str, meaning: str, on_set: Setter[str] = None) -> str:
        return self._declare(name, default, meaning, _exactly(str, "text"), on_set)

    def flag(self, name: str, default: bool, meaning: str, on_set: Setter[bool] = None) -> bool:
        return self._declare(name, default, meaning, _exactly(bool, "true or false"), on_set)

    def integer(self, name: str, default: int, meaning: str, span: tuple[int, int]) -> int:
        return self._declare(name, default, meaning, _exactly(int, "a whole number"), None, span)

    def number(
        self, name: str, default: float, meaning: str, span: Span, on_set: Setter[float] = None
    ) -> float:
        """A finite number. An integer is taken too."""
        return self._declare(name, float(default), meaning, _number, on_set, span)

    def numbers(
        self,
        name: str,
        default: float | Sequence[float],
        count: int | None,
        meaning: str,
        span: Span,
        on_set: Setter[tuple[float, ...]] = None,
    ) -> tuple[float, ...]:
        """`count` finite numbers, or one that stands for them all. With None, `on_set` counts."""

        def convert(value: Any) -> tuple[float, ...]:
            values = [value] if isinstance(value, str | int | float | None) else list(value)
            if count is None:
                return tuple(map(_number, values))
            if len(values) not in (1, count):
                raise Refusal(f"must be one number or {count}, not {len(values)}")
            return tuple(map(_number, values)) * (count // len(values))

        start = float(default) if isinstance(default, int | float) else list(map(float, default))
        return self._declare(name, start, meaning, convert, on_set, span)

    def set(self, values: Mapping[str, Any]) -> None:
        """Change live parameters from inside the node."""
        self._node.set_parameters([Parameter(name, value=value) for name, value in values.items()])

    def slips(self) -> list[str]:
        """Say which of the values that were given at the start will have no effect."""
        slips = [NO_SIM_TIME] if self._node.get_parameter("use_sim_time").value else []
        for name in self._node._parameter_overrides.keys() - self._entries.keys():
            for near in difflib.get_close_matches(name, self._entries, 1, 0.75):
                slips.append(f"the parameter {name} is unknown and ignored: did you mean {near}?")
        return slips

    def _declare(
        self,
        name: str,
        default: Any,
        meaning: str,
        convert: Callable[[Any], T],
        on_set: Setter[T],
        span: Span | None = None,
    ) -> T:
        # Dynamic typing, because ROS would refuse the integer 5 for a double.
        descriptor = ParameterDescriptor(
            description=meaning, dynamic_typing=True, read_only=on_set is None
        )
        if span:
            low, high = span
            descriptor.additional_constraints = f"{low:.10g} to {high:.10g}"
            if isinstance(default, int):
                descriptor.integer_range = [IntegerRange(from_value=low, to_value=high)]
            else:
                ends = FloatingPointRange(from_value=float(low), to_value=float(high))
                descriptor.floating_point_range = [ends]
        try:
            given = self._node.declare_parameter(name, default, descriptor).value
            self._entries[name] = _Entry(convert, on_set)
            value = convert(given)
            if on_set:
                on_set(value)
        except InvalidParameterValueException:
            raise Refusal(
                f"parameter {name}: must be {descriptor.additional_constraints}"
            ) from None
        except Refusal as refusal:
            raise Refusal(f"parameter {name}: {refusal}") from None
        return value

    def _on_set(self, parameters: list[Any]) -> SetParametersResult:
        """Apply all of one request, or none of it."""
        applied: list[str] = []
        for parameter in parameters:
            if (parameter.name, parameter.value) == ("use_sim_time", True):
                return SetParametersResult(successful=False, reason=NO_SIM_TIME)
            if parameter.name not in self._entries:  # It is being declared, or is ROS's own.
                continue
            try:
                self._apply(parameter.name, parameter.value)
            except Refusal as refusal:
                for name in reversed(applied):
                    self._apply(name, self._node.get_parameter(name).value)
                self._on_refusal(f"parameter {parameter.name}", refusal)
                return SetParametersResult(successful=False, reason=f"{parameter.name}: {refusal}")
            applied.append(parameter.name)
        return SetParametersResult(successful=True)

    def _apply(self, name: str, value: Any) -> None:
        convert, on_set = self._entries[name]
        if on_set:
            on_set(convert(value))
