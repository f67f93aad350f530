"""The arm's body and its world, in MuJoCo. Torques go in; ground truth comes out."""

from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_core.robot import TOOL_FRAME, TWIST_SIZE, Figures
from so106_core.scene import Obstacle, Scene, check_placement, placed
from so106_core.values import unknown
from so106_description.mjcf import FINGERS, geom_size, geom_wxyz, moving_fingers, obstacle_geom
from so106_description.scene_file import start_for
from so106_sim.contacts import Contact, find_contacts
from so106_sim.gears import Gears
from so106_sim.model import GEOM_TYPES, build_model
from so106_sim.settings import PlantSettings

_HAND_SPEED_RAD_S = 3.0
_IDENTITY = np.eye(3).ravel()
_NO_MOVE = np.eye(4)
_SPARE = Obstacle("", "sphere", (0.01,), (0.0, 0.0, -1.0))


class Plant:
    """Joint arrays follow `figures.names`. Poses, forces and torques are in `base_link`.

    `model` and `data` are MuJoCo's own. `set_obstacles` may replace both, so do not keep them.
    """

    def __init__(
        self, figures: Figures, scene: Scene, settings: PlantSettings, dt_s: float
    ) -> None:
        if not 1e-4 <= dt_s <= 0.005:
            raise Refusal(f"the physics step is {dt_s} s: give 0.0001 to 0.005 s")
        self.figures = settings.apply(figures).holding(scene.obstacles)  # The arm as it really is.
        self.settings, self.dt_s = settings, dt_s
        self._start = start_for(scene, figures)
        self._loose = tuple(obstacle for obstacle in scene.obstacles if obstacle.loose)
        self._dof, self._count = figures.dof, len(figures.names)
        self._fingers = moving_fingers(self.figures)
        self._hand_goal: Array | None = None
        self._compile(len(scene.fixed))
        self.set_obstacles(scene.fixed)
        mujoco.mj_forward(self.model, self.data)
        self.gears.update()  # So that it is compiled now, and not in a timed loop.
        self.reset()

    def reset(self, position: ArrayLike | None = None) -> None:
        """Put the arm at rest at `position` (the scene's start), and loose objects back."""
        model, data = self.model, self.data
        mujoco.mj_resetData(model, data)
        model.dof_frictionloss[:] = self._unloaded_friction
        self._hand_goal = None
        start = self._coordinates(self._start if position is None else position, 0.0)
        data.qpos[: len(start)] = start
        # A loaded gear train rests against one side of its play.
        side = np.sign(self.gravity_torque().round(6))
        for i, joint in enumerate(self.figures.joints):
            motor = model.jnt_qposadr[model.actuator_trnid[i, 0]]
            data.qpos[motor] = start[i] + side[i] * joint.servo.model.backlash / 2
        mujoco.mj_forward(model, data)

    def step(self) -> None:
        """Advance by `dt_s`, under the torques in `ctrl`."""
        if self._hand_goal is not None:
            self._move_hand(self._hand_goal)
        mujoco.mj_step(self.model, self.data)
        self.gears.update()

    def place(self, objects: Sequence[Obstacle] | None = None) -> None:
        """Put loose objects at rest at these poses, by name. None puts all of them back."""
        objects, names = self._loose if objects is None else objects, [o.name for o in self._loose]
        for one in objects:
            if one.name not in names:
                raise unknown("loose object", one.name, names or ["none: the scene has none"])
            check_placement(one)
        for one in objects:
            joint = self.data.joint(obstacle_geom(names.index(one.name)))
            joint.qpos[:], joint.qvel[:] = (*one.position, *geom_wxyz(one)), 0.0

    def push(self, force: ArrayLike = (0, 0, 0), torque: ArrayLike = (0, 0, 0)) -> None:
        """Press on the tool at `tcp` [N, N·m] until the next call. With no arguments, let go."""
        self.data.xfrc_applied[self._tcp_body] = np.append(floats(force), floats(torque))

    def hold(self, position: ArrayLike | None) -> None:
        """Take the joints by hand, bring them to `position` at 3 rad/s and keep them there.

        The hand is far stronger than a servo. NaN leaves a joint free, and None lets go of all.
        """
        goal = self._coordinates([np.nan] * self._dof if position is None else position, np.nan)
        held = np.isfinite(goal)
        taken = held & (self.data.eq_active[self._hand] == 0)
        self.model.eq_data[self._hand, 0][taken] = self.qpos[: len(goal)][taken]
        self.data.eq_active[self._hand] = held
        self._hand_goal = np.nan_to_num(goal) if held.any() else None

    def block_jaws(self, opening: float) -> None:
        """Stop the jaws from closing past `opening` [m], as a rigid object would. 0 frees them."""
        for finger, share in self._fingers.items():
            self.model.joint(finger).range[0] = opening * share

    def set_obstacles(self, obstacles: Sequence[Obstacle]) -> None:
        """Replace the fixed obstacles. The arm and the loose objects are not disturbed.

        Held objects are passed over: only those of the first scene are really on the tool.
        """
        self.obstacles = tuple(one for one in obstacles if not (one.loose or one.held))
        if len(self.obstacles) > len(self._slots):
            self._grow(max(len(self.obstacles), 2 * len(self._slots)))
        for i, (geom, old) in enumerate(self._slots.items()):
            new = self.obstacles[i] if i < len(self.obstacles) else _SPARE
            if new != old:
                self._slots[geom], self._names[geom] = new, new.name
                _reshape(self.model, geom, new)

    @property
    def position(self) -> Array:
        """The true joint positions [rad; m for the gripper]."""
        return self._joints(self.qpos)

    @property
    def velocity(self) -> Array:
        """The true joint velocities [rad/s; m/s]."""
        return self._joints(self.qvel)

    @property
    def effort(self) -> Array:
        """What the motors really give [N·m; N]."""
        return self.ctrl * self._gearing

    def gravity_torque(self) -> Array:
        """The torque at each servo that would carry the arm's true weight here [N·m]."""
        still = mujoco.MjData(self.model) if self.qvel.any() else self.data
        still.qpos[:] = self.qpos
        mujoco.mj_forward(self.model, still)
        return np.append(still.qfrc_bias[: self._dof], 0.0)[: self._count]

    def tool_pose(self) -> Array:
        """The true 4 × 4 pose of `tcp`."""
        mujoco.mj_kinematics(self.model, self.data)
        site = self.data.site(TOOL_FRAME)
        return _pose(site.xpos, site.xmat)

    def loose_poses(self) -> dict[str, Array]:
        """The 4 × 4 pose of each loose object, by name."""
        mujoco.mj_kinematics(self.model, self.data)
        points, axes = self.data.xpos, self.data.xmat
        return {name: _pose(points[i], axes[i]) for name, i in self._loose_bodies.items()}

    def loose_objects(self) -> list[Obstacle]:
        """Each loose object, where it now is."""
        return list(map(placed, self._loose, self.loose_poses().values()))

    def grasped(self) -> set[str]:
        """The names of all that both fingers touch."""
        contacts = self.contacts()
        left, right = ({c.other for c in contacts if c.link == finger} for finger in FINGERS)
        return left & right

    def contacts(self) -> list[Contact]:
        """Everything that the arm touched in the last step, itself included."""
        return find_contacts(self.model, self.data, self._names, self._arm_geoms)

    def contact_wrench(self) -> Array:
        """The force [N] and the torque about `tcp` [N·m] that the world puts on the arm."""
        data, wrench = self.data, np.empty(TWIST_SIZE)
        mujoco.mj_rnePostConstraint(self.model, data)
        # MuJoCo gives each body's as torque then force, about the whole arm's centre of mass.
        total, centre = self._on_arm @ data.cfrc_ext, data.subtree_com[self._base_body]
        mujoco.mju_transformSpatial(wrench, total, 1, data.xpos[self._tcp_body], centre, _IDENTITY)
        return wrench[[3, 4, 5, 0, 1, 2]]

    def _compile(self, slots: int) -> None:
        """Build the model with room for this many fixed obstacles, which change in place."""
        loose = len(self._loose)
        # A slot is compiled as a stranger to every real obstacle, so that each is then reshaped.
        blank = replace(_SPARE, name="?")
        obstacles = self._loose + (blank,) * slots
        model, shafts = build_model(self.figures, obstacles, self.settings, self.dt_s)
        self.model, self.data = model, mujoco.MjData(model)
        self.gears = Gears(model, self.data, shafts, float(self.settings.m6_friction))
        self._unloaded_friction = model.dof_frictionloss.copy()
        self.qpos: Array = self.data.qpos
        self.qvel: Array = self.data.qvel
        self.ctrl: Array = self.data.ctrl  # Each servo's torque at its output [N·m].
        # Where in `qvel` each arm joint's motor is: its rotor, or the joint itself.
        self.motor_dofs = model.jnt_dofadr[model.actuator_trnid[: self._dof, 0]].astype(np.int64)
        self._gearing = self.figures.gearing
        self._tcp_body = model.body(TOOL_FRAME).id
        self._hand = slice(model.equality("hand_0").id, model.neq)
        self._hand_step = _HAND_SPEED_RAD_S * self.dt_s * self._coordinates(1 / self._gearing, 0.0)

        geoms = [model.geom(obstacle_geom(i)).id for i in range(loose + slots)]
        bodies = model.geom_bodyid[geoms].tolist()
        self._loose_bodies = {one.name: i for one, i in zip(self._loose, bodies, strict=False)}
        self._slots = dict.fromkeys(geoms[loose:], blank)
        self._base_body = model.body(self.figures.base.name).id
        self._on_arm = floats(model.body_rootid == self._base_body)  # 1 for each of its bodies.
        on_arm = self._on_arm[model.geom_bodyid]
        self._arm_geoms = frozenset(np.flatnonzero(on_arm).tolist())
        self._names = [
            model.body(model.geom_bodyid[i]).name if on_arm[i] else model.geom(i).name
            for i in range(model.ngeom)
        ]
        for geom, obstacle in zip(geoms, self._loose, strict=False):
            self._names[geom] = obstacle.name

    def _grow(self, slots: int) -> None:
        old_model, old_data = self.model, self.data
        self._compile(slots)
        for name in ("qpos", "qvel", "ctrl", "qacc_warmstart", "xfrc_applied", "eq_active"):
            getattr(self.data, name)[:] = getattr(old_data, name)
        self.model.eq_data[:], self.model.jnt_range[:] = old_model.eq_data, old_model.jnt_range
        self.model.dof_frictionloss[:] = old_model.dof_frictionloss

    def _move_hand(self, goal: Array) -> None:
        now = self.model.eq_data[self._hand, 0]
        now += np.minimum(np.maximum(goal - now, -self._hand_step), self._hand_step)

    def _coordinates(self, position: ArrayLike, missing: float) -> Array:
        """Joint values as `qpos` has them: the opening becomes the fingers' own."""
        values = floats(position)
        if values.shape not in ((self._dof,), (self._count,)):
            raise Refusal(f"give one value for each of {', '.join(self.figures.names)}")
        if self._count == self._dof:
            return values
        opening = values[-1] if len(values) > self._dof else missing
        return np.append(values[: self._dof], [opening * share for share in self._fingers.values()])

    def _joints(self, coordinates: Array) -> Array:
        values = coordinates[: self._count].copy()
        if len(self._fingers) == 2:
            values[-1] += coordinates[self._count]
        elif self._fingers:
            values[-1] /= self._gearing[-1]
        return values


def _reshape(model: mujoco.MjModel, geom: int, obstacle: Obstacle) -> None:
    size = geom_size(obstacle)
    half = np.resize(size, 3)[[0, 0, 1] if obstacle.shape == "cylinder" else [0, 1, 2]]
    model.geom_type[geom] = GEOM_TYPES[obstacle.shape]
    model.geom_size[geom] = np.append(size, [0.0, 0.0])[:3]
    model.geom_rbound[geom] = np.linalg.norm(size)
    model.geom_aabb[geom, 3:] = half
    model.geom_pos[geom], model.geom_quat[geom] = obstacle.position, geom_wxyz(obstacle)
    model.geom_sameframe[geom] = 0
    model.geom_contype[geom] = model.geom_conaffinity[geom] = obstacle is not _SPARE


def _pose(position: Array, rotation: Array) -> Array:
    pose = _NO_MOVE.copy()
    pose[:3, :3], pose[:3, 3] = rotation.reshape(3, 3), position
    return pose
