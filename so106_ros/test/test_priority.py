"""What a paced loop asks of the scheduler, seen from a process of its own."""

import os
import platform
import re
import subprocess
import sys

import pytest

SCRIPT = """
import os
from so106_ros.runtime.priority import wake_promptly
{}
wake_promptly()
print(open("/proc/self/sched").read())
"""


def scheduled(before):
    text = subprocess.check_output([sys.executable, "-c", SCRIPT.format(before)], text=True)
    return {key: int(value) for key, value in re.findall(r"^(\S+) +: +(\d+)$", text, re.M)}


def test_short_slices_keep_the_users_niceness_and_policy():
    if not os.path.exists("/proc/self/sched"):
        pytest.skip("this system does not show its scheduler")
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 12):
        pytest.skip("this Linux has no slices to ask for")
    niced = scheduled("os.nice(19)")
    assert (niced.get("se.slice", 800_000), niced["prio"]) == (800_000, 139)
    assert scheduled("os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))")["policy"] == 3
