"""The table of topics and services. Names are relative, so a namespace gives a second arm."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

# any: published reliable and subscribed best effort, so that every pairing connects.
Delivery = Literal["any", "reliable", "latched", "best effort"]
Role = Literal["in", "out", "teleop", "sim", "internal"]

_CHUNK_BYTES = 4 << 20  # 10,000 points with every field filled take 2.6 MB.


def _load(type_name: str, kind: str) -> Any:
    package, name = type_name.split("/")
    return getattr(import_module(f"{package}.{kind}"), name)


@dataclass(frozen=True)
class Topic:
    """One row of the table."""

    name: str
    type_name: str
    role: Role
    delivery: Delivery
    depth: int
    meaning: str
    max_bytes: int = 1 << 16  # A longer message is refused before it is decoded.

    @property
    def type(self) -> Any:
        """The message class."""
        return _load(self.type_name, "msg")

    @property
    def is_chunk(self) -> bool:
        return self.type_name.startswith("trajectory_msgs/")

    @property
    def stamped(self) -> bool:
        """Whether its messages open with a header."""
        return self.is_chunk or self.type_name.endswith(("Stamped", "JointState"))

    @property
    def publisher_qos(self) -> QoSProfile:
        return self._qos(reliable=self.delivery != "best effort")

    @property
    def subscriber_qos(self) -> QoSProfile:
        return self._qos(reliable=self.delivery in ("reliable", "latched"))

    def _qos(self, reliable: bool) -> QoSProfile:
        latched = self.delivery == "latched"
        return QoSProfile(
            depth=self.depth,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
        )


@dataclass(frozen=True)
class Service:
    """One service, and the node that serves it."""

    name: str
    type_name: str
    node: str
    meaning: str

    @property
    def type(self) -> Any:
        """The service class."""
        return _load(self.type_name, "srv")


def of_camera(name: str) -> tuple[Topic, Topic]:
    """A camera's pictures, and its calibration."""
    return (
        Topic(f"camera/{name}/image_raw", "sensor_msgs/Image", "out", "any", 5, "", 1 << 26),
        Topic(f"camera/{name}/camera_info", "sensor_msgs/CameraInfo", "out", "any", 5, ""),
    )


def parameter_service(node: str, name: str) -> Service:
    """One of the services that ROS gives every node, such as `get_parameters`."""
    return Service(f"{node}/{name}", "rcl_interfaces/" + name.title().replace("_", ""), node, "")


_POSE = "geometry_msgs/PoseStamped"
_WRENCH = "geometry_msgs/WrenchStamped"
_JOINTS = "sensor_msgs/JointState"
_CHUNK = "trajectory_msgs/JointTrajectory"
_MARKERS = "visualization_msgs/MarkerArray"
_STATUS = "diagnostic_msgs/DiagnosticStatus"
_STRING = "std_msgs/String"
_TRIGGER = "std_srvs/Trigger"

# fmt: off
TARGET_POSE = Topic("target_pose", _POSE, "in", "any", 1,
    "Go straight there, on the present fold. May be streamed")
TARGET_TWIST = Topic("target_twist", "geometry_msgs/TwistStamped", "in", "any", 1,
    "Tool velocity, in `base_link` or `tcp`. Stops 0.2 s after the last one")
TARGET_DELTA = Topic("target_delta", _POSE, "in", "any", 50,
    "A step from the commanded pose, in `base_link` or `tcp`")
POSE_TRAJECTORY = Topic("pose_trajectory", "trajectory_msgs/MultiDOFJointTrajectory", "in",
    "reliable", 2, "A chunk of timed poses", _CHUNK_BYTES)
TARGET_JOINT = Topic("target_joint", _JOINTS, "in", "any", 10,
    "Positions; or velocities alone; or efforts alone. The last two time out")
JOINT_TRAJECTORY = Topic("joint_trajectory", _CHUNK, "in", "reliable", 5,
    "A chunk: each point is due at stamp + `time_from_start`. `frame_id` is its label",
    _CHUNK_BYTES)
RESIDUAL_JOINT = Topic("residual_joint", _JOINTS, "in", "any", 1,
    "A bounded offset on top of the reference. Fades when it stops")
TARGET_WRENCH = Topic("target_wrench", _WRENCH, "in", "any", 1,
    "Impedance mode's extra force and torque")
TARGET_STIFFNESS = Topic("target_stiffness", "std_msgs/Float64MultiArray", "in", "any", 1,
    "Impedance mode's spring: 3 × N/m, then 3 × N·m/rad")
GOAL_POSE = Topic("planner/goal_pose", _POSE, "in", "reliable", 2,
    "Go to this pose around obstacles, on any fold")
GOAL_JOINT = Topic("planner/goal_joint", _JOINTS, "in", "reliable", 2,
    "Go to these joint positions around obstacles")
OBSTACLES = Topic("obstacles", _MARKERS, "in", "reliable", 100,
    "CUBE, SPHERE or CYLINDER, keyed by (`ns`, `id`); ADD, DELETE or DELETEALL. "
    "One in frame `tcp` is held, and its `text` is its mass", _CHUNK_BYTES)

JOINT_STATES = Topic("joint_states", _JOINTS, "out", "reliable", 10, "Measured joints, 100 Hz")
CURRENT_POSE = Topic("current_pose", _POSE, "out", "reliable", 10, "Measured tool pose, 100 Hz")
REFERENCE = Topic("reference", _JOINTS, "out", "reliable", 10,
    "What is really being commanded, 100 Hz")
EXTERNAL_WRENCH = Topic("external_wrench", _WRENCH, "out", "reliable", 10,
    "Estimated contact at the tool")
CONTROLLER_STATUS = Topic("controller/status", _STATUS, "out", "latched", 1,
    "`holding`, `moving`, `starved`, `blocked`, `stopped` or `fault`")
IK_STATUS = Topic("ik/status", _STATUS, "out", "latched", 1,
    "`idle`, `tracking`, `reached`, `unreachable` or `blocked`")
PLANNER_STATUS = Topic("planner/status", _STATUS, "out", "latched", 1,
    "`idle`, `moving`, `reached` or `blocked`")
SCENE_STATUS = Topic("scene/status", _STATUS, "out", "latched", 1,
    "Why a message on `obstacles` was refused")
PLANNER_PATH = Topic("planner/path", "nav_msgs/Path", "out", "latched", 1,
    "The tool's path in the present plan", _CHUNK_BYTES)
SCENE = Topic("scene", _MARKERS, "out", "latched", 1,
    "All obstacles and held objects, and an arrow for each of the scene's frames", _CHUNK_BYTES)
ACTION_SCHEMA = Topic("action_schema", _STRING, "out", "latched", 1,
    "JSON: joints, frames, units, rates, limits, mode and gains")
DIAGNOSTICS = Topic("/diagnostics", "diagnostic_msgs/DiagnosticArray", "out", "reliable", 20,
    "Loop and bus rates, missing nodes, losses, volts and temperatures, 1 Hz")
TRUE_JOINT_STATES = Topic("sim/true_joint_states", _JOINTS, "out", "reliable", 10,
    "Ground truth, sim only")
CONTACT_WRENCH = Topic("sim/contact_wrench", _WRENCH, "out", "reliable", 10,
    "Ground truth, sim only")
SIM_OBJECTS = Topic("sim/objects", _MARKERS, "out", "latched", 1,
    "The sim's loose objects, as they move. `text` is `grasped` for one between the jaws",
    _CHUNK_BYTES)
SERVO_INFO = Topic("servo/info", _STRING, "out", "latched", 1,
    "JSON: the back end's stiffness, damping, limits, torque state, fault and epoch")
SERVO_COMMAND = Topic("servo/command", _JOINTS, "out", "best effort", 1,
    "The fast loop, stamped when sent. `frame_id` is the epoch")
SERVO_STATE = Topic("servo/state", _JOINTS, "out", "best effort", 1,
    "The fast loop, stamped when measured. `frame_id` is the epoch, "
    "followed by ` holding` while no command acts")

SIM_PLACE = Topic("sim/place", _MARKERS, "sim", "reliable", 10,
    "Put loose objects at rest at these poses. Send markers as `sim/objects` gives them")

TELEOP_POSE = Topic("teleop/asked_pose", _POSE, "teleop", "reliable", 50,
    "Each pose that the operator asks for, by a drag or by Plan to here")
TELEOP_JOINTS = Topic("teleop/asked_joint", _JOINTS, "teleop", "reliable", 50,
    "Likewise for the sliders and Home. One with no joints takes the last request back")

ROUTE_IK = Topic("route/ik", _CHUNK, "internal", "reliable", 1,
    "IK's chunks. `frame_id` is the ticket of the user's command", _CHUNK_BYTES)
ROUTE_PLANNER = Topic("route/planner", _CHUNK, "internal", "reliable", 1,
    "The planner's chunks, likewise", _CHUNK_BYTES)
ROUTE_TELEOP = Topic("route/teleop", _CHUNK, "internal", "reliable", 5,
    "Teleoperation's chunks, likewise", _CHUNK_BYTES)
TELEOP_GRAB = Topic("route/teleop_grab", "std_msgs/Bool", "internal", "reliable", 5,
    "True at 20 Hz while the marker is held, false on release")
HEARTBEAT = Topic("heartbeat", _STRING, "internal", "best effort", 20,
    "Each node's name, every 0.4 s")

STOP = Service("stop", _TRIGGER, "controller", "Brake, and refuse all motion until `resume`")
RESUME = Service("resume", _TRIGGER, "controller",
    "Accept commands again after a stop or a fault. Moves nothing")
HOME = Service("home", _TRIGGER, "planner", "Plan to the home pose. Replies on acceptance")
PARK = Service("park", _TRIGGER, "planner", "Plan to the park pose. Replies on acceptance")
TORQUE = Service("torque", "std_srvs/SetBool", "sim, hardware",
    "Switch torque on or off. The arm falls when it goes off")
SIM_RESET = Service("sim/reset", _TRIGGER, "sim", "Put the arm and loose objects back at the start")
SIM_RESET_OBJECTS = Service("sim/reset_objects", _TRIGGER, "sim",
    "Put only the loose objects back")
# fmt: on

TOPICS = tuple(row for row in list(globals().values()) if isinstance(row, Topic))
SERVICES = tuple(row for row in list(globals().values()) if isinstance(row, Service))
