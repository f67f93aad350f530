"""`so106 status`, `stop`, `resume`, `jog` and `set`, on a running sim."""

import pytest

from so106_bringup.cli import main
from so106_bringup.commands.set import parse_value
from so106_ros import topics
from so106_ros.runtime import connection


@pytest.fixture
def so106(rig, capsys):
    """Run a command line, check its exit status, and return all that it printed."""

    def run(line, status=0):
        returned = main([*line.split(), "--namespace", rig.options.namespace])
        text = "".join(capsys.readouterr())
        assert returned == status, text
        return text

    return run


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("wrist_roll 10", "add --degrees"),
        ("wrist_roll -45 --degrees", "at most 30°"),
        ("wrist_roll nan", "finite"),
        ("gripper 10", "in metres"),
        ("gripper 0.01 --degrees", "in metres"),
    ],
)
def test_jog_refuses_a_slip_before_it_connects(line, cause, capsys):
    assert main(["jog", *line.split(), "--namespace", "nobody"]) == 1
    assert cause in capsys.readouterr().err


def test_values_are_read_as_people_type_them():
    typed = ["1", "False", "[1, 2,3]", "1 -2e-1", "impedance", ""]
    assert list(map(parse_value, typed)) == [1.0, False, [1, 2, 3], [1, -0.2], "impedance", ""]


def test_jog_moves_one_joint_by_its_step(rig, so106):
    before = rig.joints(topics.TRUE_JOINT_STATES).position
    assert "wrist_roll moved by -0." in so106("jog wrist_roll -2e-1")
    so106("jog shoulder_pan 10 --degrees")
    so106("jog gripper 0.01")
    moved = rig.joints(topics.TRUE_JOINT_STATES).position - before
    assert moved[:6] == pytest.approx([0.175, 0, 0, 0, 0, -0.2], abs=0.03)
    assert moved[6] == pytest.approx(0.01, abs=0.002)


def test_a_stop_shows_in_the_status_and_refuses_a_jog_until_resume(rig, so106):
    so106("stop")
    assert "so106 resume" in so106("jog wrist_roll 0.1", 1)
    shown = so106("status")
    assert "state    stopped" in shown and "wrist_yaw" in shown and "MISSING" not in shown
    rig.call(topics.TORQUE, data=False)
    assert "torque is off" in so106("resume")
    assert "takes commands" in so106("resume --torque")
    so106("jog shoulder_lift -0.2")  # Up from the table, on which the arm has fallen.


def test_set_lists_shows_sets_and_gives_causes(so106):
    assert so106("set controller speed_scale 0.2") == "controller.speed_scale = 0.2\n"
    assert "from 0.01 to 1" in so106("set speed_scale -1", 1)
    assert so106("set speed_scale") == "controller.speed_scale = 0.2\n"
    so106("set ik.detour false")
    so106("set position_cost 1 1 0")
    listed = so106("set")
    assert "ik.detour = false" in listed and "ik.position_cost = 1 1 0" in listed
    assert "planner.horizon_s" in so106("set horizon 1", 1)


def test_with_nodes_dead_stop_needs_only_the_controller(rig, so106, monkeypatch):
    for name in ("planner", "ik", "sim"):
        rig.kill(name)
    assert "Stopped" in so106("stop")
    shown = so106("status")
    assert "MISSING  ik, planner, sim\n" in shown and "cause    servo state stopped" in shown
    rig.kill("controller")
    assert "the controller is not running" in so106("status")
    monkeypatch.setattr(connection, "REPLY_WITHIN_S", 0.5)
    assert "NOT STOPPED" in so106("stop", 1)
