"""`so106 up`, `home`, `park` and `demo` as a user runs them, and what they leave behind."""

import signal
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import psutil
import pytest

from running_stack import START_TIMEOUT_S
from so106_bringup.processes import end, spawn
from so106_bringup.startup import private_namespace
from so106_core.interface.backend import BackendInfo
from so106_description.figures import load_figures
from so106_ros import topics
from so106_ros.runtime.observer import Observer
from so106_ros.wire.text import decode_json

SO106 = [sys.executable, "-m", "so106_bringup.cli"]


def so106(*arguments):
    return subprocess.run([*SO106, *arguments], capture_output=True, text=True, timeout=280)


@contextmanager
def up(tmp_path, *arguments):
    """Yields the process, its nodes and an observer, once it is ready."""
    namespace, log = private_namespace("test"), tmp_path / "up.log"
    process = spawn([*SO106, "up", "--namespace", namespace, *arguments], log)
    try:
        with closing(Observer(namespace)) as observer:

            def ready():
                assert process.poll() is None
                return "ready" in log.read_text().splitlines()

            observer.wait(ready, "the line `ready`", START_TIMEOUT_S)
            yield process, psutil.Process(process.pid).children(), observer
    finally:
        end([process])
        print(log.read_text())


def living(nodes):
    def alive(node):
        try:
            return node.is_running() and node.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(alive, nodes))


def test_home_park_and_ctrl_c(tmp_path):
    poses = load_figures().poses
    with up(tmp_path) as (process, nodes, observer):
        assert len(nodes) >= 5
        assert all(node.environ()["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST" for node in nodes)
        namespace = ("--namespace", observer.node.get_namespace())
        twin = so106("up", *namespace)
        assert (twin.returncode, twin.stdout) == (1, "")
        assert "already running" in twin.stderr

        assert so106("home", *namespace).returncode == 0
        assert np.allclose(observer.joints().position[:6], poses["home"], atol=0.02)
        assert so106("park", *namespace).returncode == 0
        assert not decode_json(observer.latest(topics.SERVO_INFO), BackendInfo).torque_on
        # The limp upper arm leans back on its stop, 0.4 rad away.
        assert np.allclose(observer.joints().position[:3], poses["park"][:3], atol=0.45)

        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert living(nodes) == []
    assert "Traceback" not in (tmp_path / "up.log").read_text()


def test_a_dead_node_ends_the_rest_even_if_one_is_frozen(tmp_path):
    with up(tmp_path, "--tool", "none", "--actuator", "ideal") as (process, nodes, observer):
        assert len(observer.joints().names) == 6
        by_module = {node.cmdline()[2]: node for node in nodes}
        by_module["so106_planner.node"].suspend()
        by_module["so106_ik.node"].kill()
        assert process.wait(30) == 1
        assert living(nodes) == []
    assert "node ik ended by SIGKILL" in (tmp_path / "up.log").read_text()


def test_the_nodes_do_not_outlive_a_killed_parent(tmp_path):
    with up(tmp_path) as (process, nodes, observer):
        process.kill()
        assert observer.wait(lambda: not living(nodes), "the nodes to end")


def test_the_demo_reports_and_plots(tmp_path):
    plot = tmp_path / "demo.png"
    demo = so106("demo", "--out", str(plot))
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "Controller loop" in demo.stdout
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("up --scene missing.yaml", "missing.yaml"),
        ("up --namespace 2nd", "namespace"),
        ("up --port /dev/null", "does not apply to the sim"),
        ("up --tool spoon", "spoon"),
        ("demo --out missing/demo.png", "cannot write"),
        ("dance", "choose from"),
    ],
)
def test_a_mistake_gives_one_line(arguments, cause):
    result = so106(*arguments.split())
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1
    assert cause in result.stderr
