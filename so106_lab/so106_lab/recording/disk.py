"""Room on the disk. A LeRobot dataset cannot be read unless there is room to close its files."""

import shutil
from pathlib import Path

from so106_core.errors import So106Error

RESERVE_BYTES = 500_000_000


def check_room(path: Path) -> None:
    """Raise `So106Error` if the disk that holds `path`, or will hold it, is nearly full."""
    there = next(place for place in (path, *path.absolute().parents) if place.exists())
    if (free := shutil.disk_usage(there).free) < RESERVE_BYTES:
        raise So106Error(
            f"the disk of {path} is nearly full: {free / 1e6:.0f} MB are left, "
            f"and {RESERVE_BYTES / 1e6:.0f} MB are kept for closing the dataset"
        )
