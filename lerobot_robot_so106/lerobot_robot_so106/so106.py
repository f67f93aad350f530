"""LeRobot's `Robot`, over the `Arm` client."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.cameras import make_cameras_from_configs
from lerobot.robots import Robot
from lerobot.utils.errors import DeviceAlreadyConnectedError, DeviceNotConnectedError
from numpy.typing import ArrayLike

from lerobot_robot_so106.config_so106 import SO106Config
from lerobot_robot_so106.devices import DELTA_KEYS, LEADER_KEYS, Devices
from lerobot_robot_so106.scales import Scale, load_scales
from so106_core.arrays import Array, floats
from so106_core.documents import user_path
from so106_core.errors import Refusal, So106Error
from so106_core.interface.checks import check_positions, joint_indices
from so106_core.values import read_number
from so106_description.figures import load_figures
from so106_lab.recording.disk import check_room
from so106_ros.client import Arm, Motion

_POSITION = ".pos"
_STOCK_NAMES = ("so_follower", "so101_follower")  # From LeRobot 0.4.3, and before it.


def _picture(name: str, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except (OSError, RuntimeError) as error:  # LeRobot's time-outs and lost devices are OSErrors.
        raise So106Error(f"the camera {name} has failed, so the arm holds: {error}") from error


class SO106(Robot):
    """A running `so106 up`, sim or hardware. Actions pass through its limits and guards.

    Attributes:
        observed_s: When the last observation's joints were measured, on the arm's clock.
    """

    config_class = SO106Config
    name = "so106"
    supports_position_hold = True
    record_sent_action = True

    def __init__(self, config: SO106Config) -> None:
        self._arm: Arm | None = None
        self._connections = ExitStack()
        super().__init__(config)
        self.config = config
        self.observed_s: float | None = None
        read_number("jog_speed_m_s", config.jog_speed_m_s, 0.001, 1.0, "m/s")
        figures = load_figures(config.tool, config.robot)
        if config.use_radians:
            self._scales = dict.fromkeys(figures.names, Scale())
        else:
            own = self._lerobot_calibration(figures.names)
            self._scales = load_scales(figures, config.use_degrees, config.calibration, own)
        self.cameras = make_cameras_from_configs(config.cameras)

    @property
    def arm(self) -> Arm:
        """The client, for all that LeRobot's interface leaves out."""
        if self._arm is None:
            raise DeviceNotConnectedError(f"{self} is not connected: call connect()")
        return self._arm

    @property
    def action_features(self) -> dict[str, type]:
        return {name + _POSITION: float for name in self._scales}

    @property
    def observation_features(self) -> dict[str, type | tuple[int, int, int]]:
        shapes = {key: (c.height, c.width, channels) for key, c, channels, _ in self._images()}
        return {**self.action_features, **shapes}

    @property
    def is_connected(self) -> bool:
        return self._arm is not None

    @property
    def is_calibrated(self) -> bool:
        return self._arm is None or self._arm.schema.calibrated

    def connect(self, calibrate: bool = True) -> None:
        """Join the arm, which moves nothing, and open the cameras."""
        if self.is_connected:
            raise DeviceAlreadyConnectedError(f"{self} is already connected")
        with ExitStack() as connections:
            arm = connections.enter_context(
                Arm(self.config.namespace, timeout_s=self.config.timeout_s, robot=self.config.robot)
            )
            if arm.schema.tool != self.config.tool:
                raise So106Error(
                    f"the arm runs with another tool: pass --robot.tool={arm.schema.tool}"
                )
            for camera in self.cameras.values():
                camera.connect()
                connections.callback(camera.disconnect)
            self._arm, self._connections = arm, connections.pop_all()
            self._devices = Devices(arm, self.config.jog_speed_m_s)

    def calibrate(self) -> None:
        if not self.is_calibrated:
            raise So106Error(
                "end `so106 up`, which holds the serial port, and run `so106 calibrate`"
            )

    def configure(self) -> None:
        """Nothing to do: the hardware node sets the servos up."""

    def get_observation(self) -> dict[str, Any]:
        """Read the joints and cameras. A dead camera or a full disk brakes the arm, and raises."""
        state = self.arm.state
        self.observed_s = state.time_s
        joints = self._values(dict(zip(state.names, state.position, strict=True)))
        try:
            if self.config.watch_disk is not None:
                check_room(user_path(self.config.watch_disk))
            return {**joints, **{key: _picture(key, read) for key, _, _, read in self._images()}}
        except So106Error:
            with suppress(So106Error):
                self.arm.hold()
            raise

    def send_action(self, action: Mapping[str, Any]) -> dict[str, float]:
        """Stream one step, and return it as it was sent: inside the joint limits.

        A step from LeRobot's SO-101 leader, gamepad or keyboard comes back as this arm's joints, so
        a dataset has the same actions whichever device made it.
        """
        joints = self.arm.schema.joints
        if action.keys() == LEADER_KEYS != self.action_features.keys():
            positions = dict(zip(joints, self._devices.follow_leader(action), strict=True))
        elif action.keys() >= set(DELTA_KEYS):
            positions = dict(zip(joints, self._devices.follow_deltas(action), strict=True))
        else:
            self.arm.stream_joints(positions := self._positions(action))
        return self._values(positions)

    def send_chunk(self, actions: ArrayLike, fps: float, start_s: float | None = None) -> Motion:
        """Send a whole chunk: a row a step, in the order of `action_features`.

        As in LeRobot's asynchronous client, step i is due at start_s + i / fps. `start_s` is the
        time of the last observation by default.
        """
        rows, keys = floats(actions), list(self.action_features)
        if rows.ndim != 2 or rows.shape[1] != len(keys) or not fps > 0:
            raise Refusal(f"a chunk needs a positive fps, and a column each for {', '.join(keys)}")
        return self.arm.send_chunk(
            self._positions(dict(zip(keys, rows.T, strict=True))),
            times_s=np.arange(len(rows)) / fps,
            start_s=self.observed_s if start_s is None else start_s,
        )

    def disconnect(self) -> None:
        """Leave the arm holding, with its torque on."""
        if not self.is_connected:
            raise DeviceNotConnectedError(f"{self} is not connected")
        self._arm = None
        self._connections.close()

    def _lerobot_calibration(self, joints: tuple[str, ...]) -> Path | None:
        """LeRobot's file for this id. An SO-101's may be where LeRobot's own class saved it."""
        if self.calibration:
            return Path(self.calibration_fpath)
        stock = _STOCK_NAMES if {name + _POSITION for name in joints} == LEADER_KEYS else ()
        paths = (self.calibration_dir.parent / name / self.calibration_fpath.name for name in stock)
        return next((path for path in paths if path.is_file()), None)

    def _images(self) -> list[tuple[str, Any, int, Any]]:
        """Each picture's key, camera, channels and reader, keyed as LeRobot's own arms key them."""
        images = []
        for key, camera in self.cameras.items():
            if getattr(camera, "use_rgb", True):
                images.append((key, camera, 3, camera.read_latest))
            if getattr(camera, "use_depth", False):
                images.append((f"{key}_depth", camera, 1, camera.read_latest_depth))
        return images

    def _values(self, positions: Mapping[str, Array]) -> dict[str, float]:
        return {n + _POSITION: float(self._scales[n].value(q)) for n, q in positions.items()}

    def _positions(self, action: Mapping[str, Any]) -> dict[str, Array]:
        values = {k.removesuffix(_POSITION): v for k, v in action.items() if k.endswith(_POSITION)}
        schema, positions = self.arm.schema, {}
        for name, i in zip(values, joint_indices(list(values), schema.joints), strict=True):
            value = floats(values[name])
            if not np.isfinite(value).all():
                raise Refusal(f"the action for {name} is not finite")
            lower, upper = floats([schema.lower[i]]), floats([schema.upper[i]])
            if self.config.use_radians:  # Far outside the limits, these are a mistake of units.
                check_positions(value[..., None], [name], lower, upper)
            # LeRobot leaves it to the servos' own limits to clip.
            positions[name] = np.clip(self._scales[name].position(value), lower[0], upper[0])
        return positions
