"""How a paced loop asks Linux to be run on time."""

import ctypes
import os
import platform
import struct
from contextlib import suppress
from pathlib import Path

PRIORITY = 49  # SCHED_FIFO. Under the kernel's interrupt threads, which carry the serial port.
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # Neither Python nor most C libraries wrap it.
_SLICE_NS = 800_000  # Long enough for a busy tick, which would else be cut in two.


def go_realtime() -> bool:
    """Raise this thread, and just under it Fast DDS's, which hand it its messages."""
    try:
        policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK  # A viewer's threads must not inherit it.
        os.sched_setscheduler(0, policy, os.sched_param(PRIORITY))
    except (OSError, AttributeError):
        return False
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if (task / "comm").read_text().startswith(("dds.shm.", "dds.udp.")):
                os.sched_setscheduler(int(task.name), policy, os.sched_param(PRIORITY - 1))
    return True


def wake_promptly() -> None:
    """Ask for short time slices. From Linux 6.12 such a thread is run sooner, and any user may."""
    call = platform.system() == "Linux" and _SCHED_SETATTR.get(platform.machine())
    if call and os.sched_getscheduler(0) == os.SCHED_OTHER:  # A policy that the user chose stays.
        attributes = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, 0, os.nice(0), 0, _SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, attributes, 0)
