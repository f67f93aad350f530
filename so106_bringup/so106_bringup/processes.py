"""Running the table's nodes as child processes that never outlive their parent."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from so106_bringup.nodes import BACKENDS, NODE_ENVIRONMENT, Options
from so106_core.errors import So106Error

_PR_SET_PDEATHSIG = 1
_GRACE_S = 3.0


class NodeEnded(So106Error):
    """A node's process has ended."""

    def __init__(self, name: str, status: int) -> None:
        how = f"with status {status}" if status >= 0 else f"by {signal.Signals(-status).name}"
        super().__init__(f"node {name} ended {how}")
        self.status = status


@contextmanager
def interrupt_once() -> Iterator[None]:
    """Raise KeyboardInterrupt at the first signal to end. No second one cuts clean-up short."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As under nohup.
        numbers.append(signal.SIGHUP)

    def interrupt(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def spawn(
    command: list[str], log: Path | None = None, **environment: str
) -> subprocess.Popen[bytes]:
    """Start a child that gets SIGTERM when the calling thread ends, however it ends.

    It has a process group of its own, so Ctrl+C reaches only the parent, which chooses the order.
    """
    prctl, parent = getattr(ctypes.CDLL(None), "prctl", None), os.getpid()

    def tie_to_parent() -> None:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if prctl:
            prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))
        if os.getppid() != parent:
            os._exit(1)

    with ExitStack() as files:
        output = files.enter_context(log.open("ab")) if log else None
        return subprocess.Popen(
            command,
            env={**os.environ, **NODE_ENVIRONMENT, **environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=tie_to_parent,
        )


def end(children: Iterable[subprocess.Popen[bytes]]) -> None:
    """Ask these children to end, frozen or not, and kill those that do not."""
    children = list(children)
    for child in children:
        child.terminate()
        child.send_signal(signal.SIGCONT)
    deadline_s = time.monotonic() + _GRACE_S
    for child in children:
        try:
            child.wait(max(deadline_s - time.monotonic(), 0.0))
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()


class NodeProcesses:
    """The processes of one stack.

    Args:
        parameters: More parameters, by node name.
        logs: A folder for each node's output, as `<name>.log`. By default they share ours.
    """

    def __init__(
        self,
        options: Options,
        parameters: Mapping[str, Mapping[str, object]] | None = None,
        logs: Path | None = None,
    ) -> None:
        self.rows = {row.name: row for row in options.nodes()}
        self.children: dict[str, subprocess.Popen[bytes]] = {}
        self._options = options
        self._parameters = parameters or {}
        self._logs = logs

    def start(self, name: str) -> None:
        row = self.rows[name]
        command = [sys.executable, "-m", row.module, "--ros-args"]
        command += ["-r", f"__ns:={self._options.absolute_namespace}"]
        for key, value in {
            **self._options.parameters(row),
            **self._parameters.get(name, {}),
        }.items():
            command += ["-p", f"{key}:={json.dumps(value, ensure_ascii=False)}"]  # JSON is YAML.
        log = self._logs and self._logs / f"{name}.log"
        self.children[name] = spawn(command, log, **self._options.environment(row))

    def check(self) -> None:
        """Raise `NodeEnded` if one has."""
        for name, child in self.children.items():
            if (status := child.poll()) is not None:
                raise NodeEnded(name, status)

    def close(self) -> None:
        """End them all: the back end last, so that it carries out the controller's braking."""
        end(child for name, child in self.children.items() if name not in BACKENDS)
        end(self.children.values())
