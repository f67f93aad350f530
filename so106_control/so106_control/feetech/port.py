"""The serial port, in place of the SDK's, which spins while it waits and goes by the wall clock."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import termios
import time
from pathlib import Path

import serial
from scservo_sdk import PortHandler
from serial.tools import list_ports

from so106_control.feetech.bus import PortError
from so106_control.feetech.registers import BAUD_RATES
from so106_core.documents import user_path
from so106_core.errors import argument

_WRITE_TIMEOUT_S = 0.1


class SerialPort(PortHandler):
    """A `Port` that one process holds alone, and that sleeps until bytes come."""

    name: str

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name
        self.baudrate: int = BAUD_RATES[0]
        self._serial: serial.Serial | None = None

    def open(self) -> None:
        if self._serial is not None:
            return
        # LeRobot and the SDK take no lock, so look for them before touching the port's settings.
        if holder := _holder(self.name):
            raise PortError(f"{self.name} is in use by {holder}: close that program first")
        try:
            self._serial = serial.Serial(self.name, self.baudrate, timeout=0, exclusive=True)
            fcntl.ioctl(self._fd(), termios.TIOCEXCL)
        except (OSError, ValueError, termios.error) as error:
            self.close()
            raise PortError(_explain(self.name, error)) from None
        # An FTDI adapter holds replies back for 16 ms unless told not to. Others refuse this.
        with contextlib.suppress(ValueError, NotImplementedError):
            self._serial.set_low_latency_mode(True)

    def close(self) -> None:
        if self._serial is not None:
            with contextlib.suppress(OSError):
                fcntl.ioctl(self._fd(), termios.TIOCNXCL)
            with contextlib.suppress(OSError):
                self._serial.close()
            self._serial = None

    def set_baud(self, baud: int) -> None:
        if self._serial is not None:
            try:
                self._serial.baudrate = baud
            except (OSError, ValueError, termios.error) as error:
                raise PortError(f"{self.name} cannot run at {baud} baud: {error}") from None
        self.baudrate = baud

    def now(self) -> float:
        return time.monotonic()

    def receive(self, timeout_s: float) -> bytes:
        fd = self._fd()
        try:
            if not select.select((fd,), (), (), timeout_s)[0]:
                return b""
            if received := os.read(fd, 4096):
                return received
        except BlockingIOError:
            return b""
        except OSError:
            pass
        raise self._lost()  # Readable with nothing to read: the adapter is gone.

    def clearPort(self) -> None:
        """Do nothing: the bus drains the input itself, to count what came late."""

    def writePort(self, packet: list[int]) -> int:
        fd, rest = self._fd(), bytes(packet)
        while rest:
            try:
                rest = rest[os.write(fd, rest) :]
            except BlockingIOError:
                if not select.select((), (fd,), (), _WRITE_TIMEOUT_S)[1]:
                    raise self._lost() from None
            except OSError:
                raise self._lost() from None
        return len(packet)

    def _fd(self) -> int:
        if self._serial is None:
            raise self._lost()
        return self._serial.fileno()

    def _lost(self) -> PortError:
        self.close()  # While it is held, a replugged adapter gets another name.
        return PortError(f"{self.name} is disconnected: check the USB cable")


def usb_ports() -> list[str]:
    """The USB serial ports of this machine."""
    return sorted(port.device for port in list_ports.comports() if port.vid is not None)


def choose_port(name: str | None) -> str:
    """Return `name`; or, if it is empty, the machine's only USB serial port."""
    if name:
        return str(user_path(name))
    ports = usb_ports()
    if not ports:
        cure = f"plug in the servo adapter, or pass {argument('port')}"
        raise PortError(f"there is no USB serial port: {cure}")
    if len(ports) > 1:
        raise PortError(
            f"there are several serial ports ({', '.join(ports)}): "
            f"pass {argument('port')}; `so106 check` shows which has the arm"
        )
    return ports[0]


def _explain(name: str, error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code in (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.ENOTDIR):
        return f"there is no port {name}: plug in the servo adapter; `so106 check` finds its name"
    if code in (errno.EACCES, errno.EPERM):
        return (
            f"no permission to open {name}: join its group "
            "(usually `sudo usermod -aG dialout $USER`), then log in again"
        )
    if code in (errno.EBUSY, errno.EAGAIN):
        return f"{name} is in use by another program: close that program first"
    return f"{name} is not a usable serial port: `so106 check` finds the adapter's name"


def _holder(name: str) -> str:
    """Name another process that has the port open, as far as /proc shows."""
    device = os.path.realpath(name)
    if not Path(device).is_char_device():
        return ""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            files = set()
            for entry in (process / "fd").iterdir():
                with contextlib.suppress(OSError):  # It may have been closed meanwhile.
                    files.add(os.readlink(entry))
            # Whoever made a pseudo-terminal, as the emulator does, keeps both of its ends open.
            made_it = device.startswith("/dev/pts/") and any(f.endswith("/ptmx") for f in files)
            if device in files and not made_it and process.name != str(os.getpid()):
                return f"{(process / 'comm').read_text().strip()} (process {process.name})"
    return ""
