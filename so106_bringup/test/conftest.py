"""Fixtures for tests over real ROS processes."""

import os
from contextlib import contextmanager
from itertools import groupby

import pytest

from so106_bringup.nodes import Options

RUNNING = []  # The rigs that are up.


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makemodule(module_path, parent):
    """launch_testing imports each file early, so one that skips itself would skip the folder."""
    try:
        return (yield)
    except pytest.skip.Exception:
        return pytest.Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show beside a failure what each running stack has said."""
    report = yield
    if report.failed:
        report.sections += [section for rig in RUNNING for section in account(rig)]
    return report


def account(rig):
    from so106_ros import topics
    from so106_ros.wire.status import decode_status

    for name in rig.processes.rows:
        yield f"{name}'s log", rig.log(name)[-3000:]
    statuses = map(decode_status, rig.watch(topics.CONTROLLER_STATUS).copy())
    steady = ({"state": s.state, **s.values, "tracking_error_rad": None} for s in statuses)
    changes = [str(status) for status, _ in groupby(steady)]
    yield "the controller's last statuses", "\n".join(changes[-12:])


@pytest.fixture(scope="session", autouse=True)
def private_domain():
    """Keep to this machine, and to a ROS domain of our own unless one is given."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
        patch.setenv("ROS_DOMAIN_ID", os.environ.get("ROS_DOMAIN_ID") or str(1 + os.getpid() % 100))
        yield


@pytest.fixture(scope="session")
def start_rig(tmp_path_factory):
    """`with start_rig(scene="wall") as rig:` runs a stack in a namespace of its own."""
    from running_stack import RunningStack
    from so106_bringup.startup import private_namespace

    @contextmanager
    def start(only=(), parameters=None, **options):
        logs = tmp_path_factory.mktemp("logs")
        options = Options(**{"namespace": private_namespace("test"), "realtime": False, **options})
        try:
            with RunningStack(options, only=only, parameters=parameters, logs=logs) as rig:
                RUNNING.append(rig)
                try:
                    yield rig
                finally:
                    RUNNING.remove(rig)
        finally:  # For a stack that fails to start, or that lives inside one test.
            for log in sorted(logs.iterdir()):
                print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}")

    return start


@pytest.fixture(scope="module")
def rig(start_rig):
    """The default sim stack, shared by the tests of one file."""
    with start_rig() as running:
        yield running
