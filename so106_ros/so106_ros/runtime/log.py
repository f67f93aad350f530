"""A log that a flood cannot fill."""

from dataclasses import dataclass

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.impl.logging_severity import LoggingSeverity

from so106_ros import clock

BURST_LINES = 12
LINES_PER_S = 1.0
REPEAT_AFTER_S = 2.0


@dataclass
class Throttle:
    """Lets a burst of different lines through, then one a second, and counts the rest."""

    allowance: float = BURST_LINES
    last_s: float = 0.0
    last_text: str = ""
    dropped: int = 0

    def admit(self, text: str, now_s: float) -> str | None:
        """Return the line to write, or None."""
        waited_s = now_s - self.last_s
        allowance = min(self.allowance + waited_s * LINES_PER_S, BURST_LINES)
        if allowance < 1 or (text == self.last_text and waited_s < REPEAT_AFTER_S):
            self.dropped += 1
            return None
        line = f"{text} ({self.dropped} earlier lines were left out)" if self.dropped else text
        self.allowance, self.last_s, self.last_text, self.dropped = allowance - 1, now_s, text, 0
        return line


class Log:
    """A node's ROS log. Each method has its own throttle, so refusals cannot hide a fault."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._throttles = {kind: Throttle() for kind in ("info", "warning", "error", "refusal")}

    def info(self, text: str) -> None:
        self._write("info", LoggingSeverity.INFO, text)

    def warning(self, text: str) -> None:
        self._write("warning", LoggingSeverity.WARN, text)

    def error(self, text: str) -> None:
        self._write("error", LoggingSeverity.ERROR, text)

    def refusal(self, text: str) -> None:
        self._write("refusal", LoggingSeverity.WARN, text)

    def _write(self, kind: str, severity: LoggingSeverity, text: str) -> None:
        if line := self._throttles[kind].admit(text, clock.now()):
            # rclpy's logger walks the stack to find its caller, which takes up to 6 ms.
            rclpy_implementation.rclpy_logging_rcutils_log(severity, self._name, line, "", "", 0)
