"""What a launch gives its nodes. No node is started, and the last tests need launch_ros."""

import runpy
from pathlib import Path
from unittest.mock import Mock
from xml.etree import ElementTree

import pytest

from so106_bringup.nodes import Options
from so106_core.errors import LAUNCHED, So106Error
from so106_core.robot import ARM_RATES
from so106_description.figures import load_figures
from so106_description.urdf import build_urdf
from so106_teleop.address import Address
from so106_teleop.web_server import WebServer

PARAMETERS = """
/**:
  ros__parameters: {realtime: false}
controller:
  ros__parameters: {max_velocity: [1, 1.5, 1, 1, 1, 1, 0.05], speed_scale: 0.5}
left:
  controller:
    ros__parameters: {speed_scale: 0.25}
/*/scene:
  ros__parameters: {scene: wall}
"""


@pytest.fixture
def params_file(tmp_path):
    (path := tmp_path / "parameters.yaml").write_text(PARAMETERS)
    return str(path)


def parameters(**given):
    options = Options(**given)
    return {row.name: options.parameters(row) for row in options.nodes()}


def speeds(urdf):
    joints = ElementTree.fromstring(urdf).findall("joint[@type='revolute']/limit")
    return [float(limit.get("velocity")) for limit in joints]


def test_a_params_file_goes_by_name_and_namespace_and_yields_to_arguments(params_file):
    root, left = (parameters(params_file=params_file, namespace=space) for space in ("", "left"))
    assert (root["controller"]["speed_scale"], left["controller"]["speed_scale"]) == (0.5, 0.25)
    assert {type(speed) for speed in root["controller"]["max_velocity"]} == {float}
    assert root["sim"] == {"realtime": False}
    assert (root["scene"].get("scene"), left["scene"]["scene"]) == (None, "wall")
    cube = parameters(params_file=params_file, namespace="left", scene="cube")
    assert cube["scene"]["scene"] == "cube"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("speed_scale: 0.5", "ros__parameters"),
        ("controller: {speed_scale: 0.5}", "ros__parameters"),
        ("ros__parameters: {speed_scale: 0.5}", "a node's name"),
        ("controller: {ros__parameters: {speed_scale: null}}", "speed_scale"),
        ("controler: {ros__parameters: {speed_scale: 0.5}}", "controler.*controller"),
    ],
)
def test_a_bad_params_file_is_named_before_any_node_starts(params_file, text, cause):
    Path(params_file).write_text(text)
    with pytest.raises(So106Error, match=rf"parameters\.yaml.*{cause}"):
        Options(params_file=params_file).check()


def test_a_wrong_scene_lists_the_examples():
    with pytest.raises(So106Error, match=r"cube, pick_place, .*wall"):
        Options(scene="walls").check()


def test_a_launched_node_advises_an_argument_and_not_a_flag(monkeypatch):
    monkeypatch.setenv(LAUNCHED, "1")
    monkeypatch.setattr("socket.create_server", Mock(side_effect=PermissionError))
    with pytest.raises(So106Error, match=r"teleop_address:=$"):
        WebServer(Address("127.0.0.1", 0), "test")


@pytest.mark.parametrize("robot", ["so106", "so101"])
def test_the_urdf_gives_the_speeds_that_the_controller_allows(robot):
    figures = load_figures(robot=robot)
    assert speeds(build_urdf(figures))[: figures.dof] == [ARM_RATES[0]] * figures.dof
    assert speeds(build_urdf(figures, 0.5))[: figures.dof] == [0.5] * figures.dof


@pytest.fixture
def launch(monkeypatch):
    """Expand a launch file. Returns each node's settings, by name, and the lines that it logs."""
    pytest.importorskip("launch_ros", reason="launch_ros comes with a ROS 2 install")
    from launch.actions import LogInfo
    from launch_ros.actions import PushRosNamespace

    from launch import LaunchContext
    from so106_bringup import launching

    monkeypatch.setattr(launching, "Node", dict)
    monkeypatch.setattr(launching, "_typed", dict)
    stock = {"robot_state_publisher", "rviz2"}
    monkeypatch.setattr(launching, "get_packages_with_prefixes", lambda: stock)

    def expand(name, pushed=None, **arguments):
        path, context = Path(__file__).parents[1] / f"launch/{name}.launch.py", LaunchContext()
        context.launch_configurations.update(arguments)
        entities = runpy.run_path(str(path))["generate_launch_description"]().entities
        for entity in ([PushRosNamespace(pushed)] if pushed else []) + entities:
            actions = entity.execute(context)
        lines = [action.msg[0].text for action in actions if isinstance(action, LogInfo)]
        return {node["executable"]: node for node in actions if isinstance(node, dict)}, lines

    return expand


@pytest.mark.parametrize(
    ("given", "wanted"), [("", "/left"), ("arm", "/left/arm"), ("/right", "/right")]
)
def test_every_node_goes_under_a_pushed_namespace(launch, given, wanted):
    nodes, _ = launch("teleop", "left", namespace=given)
    assert {"sim", "controller", "teleop", "rviz2"} <= set(nodes)
    assert {node["namespace"] for node in nodes.values()} == {wanted}


def test_a_launch_passes_on_its_params_file_and_warns_of_sim_time(launch, params_file):
    nodes, lines = launch("sim", "left", params_file=params_file, use_sim_time="true")
    assert nodes["controller"]["parameters"]["speed_scale"] == 0.25
    urdf = nodes["robot_state_publisher"]["parameters"]["robot_description"]
    assert speeds(urdf)[:6] == [1, 1.5, 1, 1, 1, 1]
    assert any("use_sim_time is ignored" in line for line in lines)
