"""The emulator on a pseudo-terminal, in real time."""

import contextlib
import fcntl
import os
import select
import struct
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from pathlib import Path

from so106_core.errors import So106Error
from so106_sim.emulator.bus import DEFAULT_BAUD, Emulator

_IDLE_S = 0.005  # The physics never falls further behind than this.
_MAX_CATCH_UP_S = 1.0
_TCGETS2, _TERMIOS2 = 0x802C542A, struct.Struct("4I20B2I")  # Linux: the speed as a plain number.


class PtyServer:
    """Serves an emulator from a thread, inside a `with` block. Clients open `port`."""

    def __init__(self, emulator: Emulator, link: Path | None = None) -> None:
        """With `link`, `port` is that symbolic link, whose name survives unplugging."""
        if link is not None and link.exists() and not link.is_symlink():
            raise So106Error(f"{link} exists and is not a symbolic link: choose another name")
        self.port = ""
        self._emulator, self._link = emulator, link
        self._ends: tuple[int, int] | None = None  # The emulator's end, and the client's.
        self._lock, self._stop = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._serve, name="emulator", daemon=True)
        self._origin_s = 0.0

    def __enter__(self) -> "PtyServer":
        self.plug()
        self._origin_s = time.monotonic() - self._emulator.now_s
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self.unplug()

    @contextlib.contextmanager
    def paused(self) -> Iterator[Emulator]:
        """Lend the emulator, brought up to now, to another thread. Be brief: the bus waits."""
        with self._lock:
            self._emulator.advance(self._now())
            yield self._emulator

    def unplug(self) -> None:
        """Pull the USB cable: the port vanishes, and the servos carry on."""
        with self._lock:
            for end in self._ends or ():
                os.close(end)
            if self._ends and self._link:
                self._link.unlink(missing_ok=True)
            self._ends = None

    def plug(self) -> None:
        """Make the port, if it is not there."""
        with self._lock:
            if self._ends:
                return
            # Keeping the client's end open here lets clients come and go.
            self._ends = ours, theirs = os.openpty()
            os.set_blocking(ours, False)
            tty.setraw(theirs)
            settings = termios.tcgetattr(theirs)
            settings[4] = settings[5] = getattr(termios, f"B{DEFAULT_BAUD}", settings[5])
            termios.tcsetattr(theirs, termios.TCSANOW, settings)
            self.port = os.ttyname(theirs)
            if self._link:
                try:
                    self._link.unlink(missing_ok=True)
                    self._link.symlink_to(self.port)
                except OSError as error:
                    raise So106Error(f"cannot make {self._link}: {error.strerror}") from None
                self.port = str(self._link)

    def _now(self) -> float:
        """The emulator's time. It skips most of a long freeze of this process."""
        now_s = time.monotonic() - self._origin_s
        skipped_s = max(now_s - self._emulator.now_s - _MAX_CATCH_UP_S, 0.0)
        self._origin_s += skipped_s
        return now_s - skipped_s

    def _serve(self) -> None:
        while not self._stop.is_set():
            with self._lock:
                watched = self._ends[:1] if self._ends else ()
                self._exchange()
                wait_s = self._emulator.next_event_s - self._now()
            with contextlib.suppress(OSError):  # It may be unplugged meanwhile.
                select.select(watched, (), (), min(max(wait_s, 0.0), _IDLE_S))

    def _exchange(self) -> None:
        if self._ends:
            with contextlib.suppress(BlockingIOError):
                data = os.read(self._ends[0], 4096)
                self._emulator.write(data, self._now(), _baud(self._ends[1]))
        data = self._emulator.read(self._now())
        if data and self._ends:
            with contextlib.suppress(BlockingIOError):  # Nobody reads: it is lost.
                os.write(self._ends[0], data)


def _baud(terminal: int) -> int:
    """The rate that the client has set. Where that cannot be read, it is taken to be right."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            settings = fcntl.ioctl(terminal, _TCGETS2, bytes(_TERMIOS2.size))
            return int(_TERMIOS2.unpack(settings)[-1]) or DEFAULT_BAUD
    return DEFAULT_BAUD
