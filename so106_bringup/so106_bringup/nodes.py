"""Which nodes run, with which parameters: the one table of `so106 up` and the launch files."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, fields
from importlib.util import find_spec
from typing import Any

from so106_bringup.params_file import check_node_names, read_parameters
from so106_core.errors import So106Error
from so106_teleop.address import DEFAULT_ADDRESS, parse_address

_OF_THE_STACK = ("backend", "namespace", "teleop", "params_file")  # No one node takes these.
BACKENDS = ("sim", "hardware")
DISCOVERY_RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"

# The matrices are small, and idle BLAS threads spin on the cores that the loops need.
NODE_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}


def keep_discovery_local() -> None:
    """Keep ROS traffic on this machine, unless the environment says otherwise."""
    os.environ.setdefault(DISCOVERY_RANGE, "LOCALHOST")


def _option(default: str | bool, meaning: str, metavar: str = "", *choices: str) -> Any:
    return field(
        default=default, metadata={"help": meaning, "metavar": metavar, "choices": choices}
    )


@dataclass(frozen=True)
class Options:
    """How to start the stack. Each field is a flag of `so106 up` and a launch argument."""

    backend: str = _option("sim", "MuJoCo, or a real arm on a serial port", "", *BACKENDS)
    scene: str = _option("", "A scene file, or an example: cube, pick_place, wall, …", "FILE")
    robot: str = _option("so106", "The arm: so106, so101 or a robot file", "ROBOT")
    tool: str = _option("gripper", "The tool on the flange: gripper, none or a tool file", "TOOL")
    model: str = _option("", "This arm's model, from `so106 identify`", "FILE")
    namespace: str = _option("", "Put every topic under this name, for a second arm", "NAME")
    teleop: bool = _option(False, "Serve teleoperation, for a browser and for rviz")
    teleop_address: str = _option(DEFAULT_ADDRESS, "teleop: the page's address, or none", "IP:PORT")
    realtime: bool = _option(True, "Ask for real-time priority for the fast loops")
    actuator: str = _option("servo", "sim: Feetech servos or torque motors", "", "servo", "ideal")
    viewer: bool = _option(False, "sim: open MuJoCo's viewer")
    randomisation: str = _option("", "sim: draw the plant from the ranges in this file", "FILE")
    port: str = _option("", "hardware: the serial port, if there is more than one", "PORT")
    calibration: str = _option("", "hardware: from `so106 calibrate` or LeRobot", "FILE")
    trust_calibration: bool = _option(
        False, "hardware: you have checked zero, direction and model, so allow every command"
    )
    params_file: str = _option("", "ROS parameters for the nodes, as YAML", "FILE")

    def check(self) -> None:
        """Raise `So106Error` for a mistake, once, before several nodes would each report it."""
        from so106_description.identified import figures_for
        from so106_description.scene_file import load_scene, start_for

        parse_address(self.teleop_address)
        if self.teleop_address != DEFAULT_ADDRESS and not self.teleop:
            raise So106Error("teleop_address applies only with teleop")
        used = {name for node in self.nodes() for name in node.options}
        for option in fields(self):
            value, choices = getattr(self, option.name), option.metadata["choices"]
            if choices and value not in choices:
                raise So106Error(f"{option.name} must be {' or '.join(choices)}, not {value!r}")
            if value != option.default and option.name not in {*used, *_OF_THE_STACK}:
                raise So106Error(f"{option.name} does not apply to the {self.backend} back end")
        if not re.fullmatch(r"/?([A-Za-z_]\w*(/[A-Za-z_]\w*)*/?)?", self.namespace, re.ASCII):
            raise So106Error(
                f"namespace {self.namespace!r} must be letters, digits and _, not led by a digit"
            )
        check_node_names(self.params_file, [node.name for node in NODES])
        for node in self.nodes():
            self.parameters(node)
        figures = figures_for(self.tool, self.model, self.robot)
        scene = load_scene(self.scene, quiet=True)  # The scene node gives any warnings.
        if self.backend == "sim":
            start_for(scene, figures)

    @property
    def absolute_namespace(self) -> str:
        return "/" + self.namespace.strip("/")

    def nodes(self) -> list[NodeRow]:
        """The nodes to run, the back end first."""
        wanted = {name: name == self.backend for name in BACKENDS}
        wanted |= {"teleop": self.teleop, "actions": find_spec("control_msgs") is not None}
        return [node for node in NODES if wanted.get(node.name, True)]

    def parameters(self, node: NodeRow) -> dict[str, Any]:
        """The node's parameters: those of `params_file`, then the options that were given."""
        parameters = read_parameters(self.params_file, self.absolute_namespace, node.name)
        for name in node.options:
            if getattr(self, name) != getattr(Options, name):
                parameters[name] = getattr(self, name)
        return parameters | ({"await_scene": True} if node.moves_arm else {})

    def environment(self, node: NodeRow) -> dict[str, str]:
        """Variables for the node's process. Without a window, MuJoCo need not look for OpenGL."""
        windowed = self.viewer and "viewer" in node.options
        return NODE_ENVIRONMENT if windowed else {**NODE_ENVIRONMENT, "MUJOCO_GL": "disable"}


@dataclass(frozen=True)
class NodeRow:
    """A node: `ros2 run <package> <name>`, or `python -m <module>`."""

    name: str
    module: str
    options: tuple[str, ...]  # The fields of Options that it takes as parameters.
    moves_arm: bool = False

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


_ARM = ("robot", "tool", "model")
NODES = (
    NodeRow(
        "sim", "so106_sim.node", (*_ARM, "realtime", "scene", "actuator", "viewer", "randomisation")
    ),
    NodeRow(
        "hardware",
        "so106_control.feetech.node",
        (*_ARM, "realtime", "port", "calibration", "trust_calibration"),
    ),
    NodeRow("controller", "so106_control.node", (*_ARM, "realtime"), moves_arm=True),
    NodeRow("ik", "so106_ik.node", _ARM, moves_arm=True),
    NodeRow("planner", "so106_planner.node", _ARM, moves_arm=True),
    NodeRow("scene", "so106_planner.scene_node", (*_ARM, "scene")),
    NodeRow("teleop", "so106_teleop.node", (*_ARM, "teleop_address"), moves_arm=True),
    NodeRow("actions", "so106_bringup.actions.node", _ARM),
)
