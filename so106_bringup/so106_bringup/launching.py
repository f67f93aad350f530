"""The launch description that the three launch files share, made from the node table."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Any

from ament_index_python.packages import get_packages_with_prefixes
from launch.actions import DeclareLaunchArgument, LogInfo, OpaqueFunction, Shutdown
from launch.launch_description import LaunchDescription
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

import so106_teleop
from so106_bringup.nodes import BACKENDS, Options
from so106_bringup.params_file import read_parameters
from so106_core.errors import LAUNCHED
from so106_description.figures import load_figures
from so106_description.urdf import build_urdf
from so106_ros.clock import NO_SIM_TIME

RVIZ_FILE = Path(so106_teleop.__file__).with_name("so106.rviz")

_TF_IN_NAMESPACE = [("/tf", "tf"), ("/tf_static", "tf_static")]
_BOOLEANS = ["true", "false", "True", "False"]


def _typed(parameters: dict[str, Any]) -> list[dict[str, Any]]:
    """Without a type, launch_ros reads each string as YAML."""
    return [
        {
            name: ParameterValue(value, value_type=str) if isinstance(value, str) else value
            for name, value in parameters.items()
        }
    ]


def _on_backend_exit(event: Any, context: Any) -> list[Any]:
    # A back end that refused to start, or was closed, ends the launch. After any other death the
    # rest hold the arm, name the missing node on /diagnostics, and wait for it to be started again.
    gave_up = event.returncode >= 0 and not context.is_shutdown
    return [Shutdown(reason="the back end ended")] if gave_up else []


def _stock_node(package: str, options: Options, **settings: Any) -> Any:
    if package not in get_packages_with_prefixes():
        return LogInfo(
            msg=f"{package} is not installed, so it is left out. The arm works without it."
        )
    return Node(
        package=package,
        executable=package,
        namespace=options.absolute_namespace,
        remappings=_TF_IN_NAMESPACE,
        **settings,
    )


def _nodes(context: Any, fixed: dict[str, Any]) -> list[Any]:
    given = context.launch_configurations
    values = {
        option.name: given[option.name].lower() == "true"
        if isinstance(option.default, bool)
        else given[option.name]
        for option in fields(Options)
        if option.name not in fixed
    }
    if not values["namespace"].startswith("/"):  # It goes under any that PushRosNamespace has set.
        values["namespace"] = f"{given.get('ros_namespace', '').rstrip('/')}/{values['namespace']}"
    options = Options(**values, **fixed)
    options.check()
    nodes = [
        Node(
            package=row.package,
            executable=row.name,
            namespace=options.absolute_namespace,
            parameters=_typed(options.parameters(row)),
            additional_env={**options.environment(row), LAUNCHED: "1"},
            output="screen",
            on_exit=_on_backend_exit if row.name in BACKENDS else None,
        )
        for row in options.nodes()
    ]
    if given["use_sim_time"].lower() == "true":
        nodes.append(LogInfo(msg=f"WARNING: {NO_SIM_TIME}"))
    limits = read_parameters(options.params_file, options.absolute_namespace, "controller")
    figures = load_figures(options.tool, options.robot)
    description = {
        "robot_description": build_urdf(figures, limits.get("max_velocity")),
        "publish_frequency": 100.0,
    }
    nodes.append(_stock_node("robot_state_publisher", options, parameters=_typed(description)))
    if fixed.get("teleop") and given["rviz"].lower() == "true":
        nodes.append(_stock_node("rviz2", options, arguments=["-d", str(RVIZ_FILE)]))
    return nodes


def describe(**fixed: Any) -> LaunchDescription:
    """Return the stack's launch description. Each option that is not `fixed` is an argument."""
    arguments = [
        DeclareLaunchArgument(
            option.name,
            default_value=str(option.default).lower(),
            description=option.metadata["help"],
            choices=_BOOLEANS
            if isinstance(option.default, bool)
            else list(option.metadata["choices"]) or None,
        )
        for option in fields(Options)
        if option.name not in fixed
    ]
    switches = {"use_sim_time": ("false", "Not supported: true only gives a warning")}
    if fixed.get("teleop"):
        switches["rviz"] = "true", "Open rviz"
    arguments += [
        DeclareLaunchArgument(name, default_value=default, description=meaning, choices=_BOOLEANS)
        for name, (default, meaning) in switches.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_nodes, args=[fixed])])
