"""The sim back end, driven by raw servo commands with no controller."""

from dataclasses import replace

import numpy as np
import pytest

from so106_core.chain import forward, pack_chain
from so106_core.errors import Refusal
from so106_core.interface.backend import ServoCommand
from so106_core.robot import TICK_RAD
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_sim.backend import ACTUATORS, PlantSettings, SimBackend
from so106_sim.plant import Plant
from so106_sim.servos import POSITION, Servos, drive, servo_table

FIGURES = load_figures()
ZERO = np.zeros(7)
HOME = np.append(FIGURES.poses["home"], 0.0)
UNIT = np.eye(7)
both = pytest.mark.parametrize("actuator", ACTUATORS)


class Rig:
    def __init__(self, actuator="servo", scene=None, figures=FIGURES, **settings):
        self.backend = SimBackend(figures, scene or Scene(), actuator, PlantSettings(**settings))
        self.plant, self.now_s, self.states = self.backend.plant, 0.0, []
        self.weight = self.plant.gravity_torque()

    def run(self, seconds, position=None, velocity=ZERO, effort=None, epoch=None):
        """Stream one command, or none."""
        effort = self.weight if effort is None else effort
        epoch = self.backend.info.epoch if epoch is None else epoch
        for _ in range(round(seconds * 1000)):
            if position is not None:
                command = ServoCommand(self.now_s, epoch, position, velocity, effort)
                self.backend.offer(command, self.now_s)
            self.now_s += 0.001
            if state := self.backend.step(self.now_s):
                self.states.append(state)
        return self.plant.position

    def glide(self, start, end, seconds=1.0):
        for share in (1 - np.cos(np.linspace(0, np.pi, round(seconds * 50)))) / 2:
            self.run(0.02, start + share * (end - start), effort=self.plant.gravity_torque())
        return self.run(0.3, end, effort=self.plant.gravity_torque())


@both
@pytest.mark.parametrize("tool", ["gripper", "none"])
def test_it_holds_the_start_until_the_first_command(actuator, tool):
    scene = Scene(start=tuple(HOME[:6]))
    rig = Rig(actuator, scene, load_figures(tool), mass=1.2, stiffness=0.6)
    assert rig.run(1.0)[:6] == pytest.approx(HOME[:6], abs=2e-4)


@both
def test_info_tells_nothing_of_the_plant(actuator):
    assert Rig(actuator, mass=1.3, stiffness=0.5, extra_delay_s=0.02).backend.info == (
        Rig(actuator).backend.info
    )


def test_the_bus_gives_whole_ticks_at_100_hz_and_late():
    rig = Rig()
    rig.run(0.5, HOME)
    ticks = np.array([state.position[:6] for state in rig.states]) / TICK_RAD
    assert ticks == pytest.approx(ticks.round(), abs=1e-9)
    assert np.diff([state.time_s for state in rig.states]) == pytest.approx(0.01)
    while not (state := rig.backend.step(rig.now_s)):
        rig.now_s += 0.001
    assert rig.now_s - state.time_s == pytest.approx(0.003)


@both
@pytest.mark.parametrize("extra_s", [0.0, 0.03])
def test_a_command_acts_after_the_stated_delay(actuator, extra_s):
    delays = []
    for phase in range(10):
        rig = Rig(actuator, extra_delay_s=extra_s)
        rig.run(0.05 + phase / 1000, ZERO)
        sent_s = rig.now_s
        while rig.plant.effort[0] == 0:
            rig.run(0.001, ZERO, effort=rig.weight + UNIT[0])
        delays.append(rig.now_s - sent_s)
    assert np.mean(delays) == pytest.approx(rig.backend.info.delay_s + extra_s, abs=0.001)


@pytest.mark.parametrize("stiffness", [0.6, 1.0])
def test_a_goal_written_as_is_sags_by_weight_over_stiffness(stiffness):
    rig = Rig(stiffness=stiffness, friction=0.0)
    sag = -rig.run(2.0, ZERO, effort=ZERO)[1:4]
    spring = stiffness * np.array(rig.backend.info.stiffness)
    assert sag == pytest.approx((rig.plant.gravity_torque() / spring)[1:4], abs=TICK_RAD)


@pytest.mark.parametrize("m6", [0.0, 1.0])
@pytest.mark.parametrize("payload_kg", [0.0, 0.2])
@pytest.mark.parametrize("backlash", [0.0, 1.0])
def test_friction_grows_with_load_holds_without_creep_and_breaks_away(backlash, payload_kg, m6):
    settings = PlantSettings(backlash=backlash, payload_kg=payload_kg, m6_friction=m6)
    plant, servo = Plant(FIGURES, Scene(), settings, 0.001), FIGURES.servos[2].model
    weight, start = plant.gravity_torque(), plant.position
    load = abs(weight[2])
    friction = servo.friction + load * (servo.load_friction + servo.stiction)
    if m6:  # Its friction also grows with the motor's torque, which is load + friction.
        friction = (0.0533 + (0.045 + 0.2436 + 0.1423 + 0.0034 * load) * load) / (1 - 0.045)

    def lifted_rad(share, steps):
        for step in range(steps):
            plant.ctrl[:] = weight - min(step / 50, 1.0) * share * friction * UNIT[2]
            plant.step()
        return start[2] - plant.position[2]

    assert abs(lifted_rad(0.95, 3000)) < TICK_RAD / 5
    assert lifted_rad(1.05, 200) > 2 * TICK_RAD


def test_the_firmware_law_has_a_dead_zone_a_start_force_and_a_sampled_d_term():
    servo = replace(FIGURES.servos[4], p=32, d=40, start_force=16, dead_zone=1)
    table, none, duties = servo_table([servo]), np.zeros(1), []
    table["drive"] = POSITION
    for goal in (1, 5, 5):
        table["goal"] = goal
        for _ in range(20):
            drive(table, none, none, np.zeros(1, np.int64), 0.001, np.zeros(1))
        duties.append(1000 * table["duty"][0])
    assert duties == pytest.approx([0, 32 * 4 / 4 + 40 * 4 / 8 + 16, 32 * 4 / 4 + 16])


@pytest.mark.parametrize(("joint", "measured_rad_s"), [(0, 8.0), (5, 4.9)])
def test_each_model_reaches_the_top_speed_that_real_ones_do(joint, measured_rad_s):
    servos = Servos(plant := Plant(FIGURES, Scene(), PlantSettings(), 0.001))
    servos.table["drive"], servos.table["goal"] = POSITION, 1300 * UNIT[joint]
    for _ in range(230):
        servos.step()
    assert plant.velocity[joint] == pytest.approx(measured_rad_s, rel=0.06)


def test_the_encoder_sees_the_backlash():
    rig, readings = Rig(), []
    for side in (1, -1):
        rig.plant.push(torque=(0.05 * side, 0, 0))  # Too little to turn the roll joint's motor.
        rig.weight = rig.plant.gravity_torque()
        rig.backend.set_torque(False, rig.now_s)
        rig.plant.hold([0, 0, 0, 0, 0, np.nan])
        rig.run(0.5)
        readings.append(rig.states[-1].position[5])
    assert readings[0] - readings[1] == pytest.approx(0.0175, abs=TICK_RAD)


def test_velocity_is_estimated_better_than_the_register_gives_it():
    rig, errors = Rig(), []
    for step in range(200):
        t = step / 100
        rig.run(0.01, 0.3 * (1 - np.cos(t)) * UNIT[0], 0.3 * np.sin(t) * UNIT[0])
        errors.append(rig.states[-1].velocity[0] - rig.plant.velocity[0])
    assert np.sqrt(np.mean(np.square(errors[50:]))) < 50 * TICK_RAD / np.sqrt(12)


@both
def test_it_holds_when_commands_stop(actuator):
    rig = Rig(actuator)
    for _ in range(300):
        here = rig.plant.position
        rig.run(0.001, here * UNIT[0], UNIT[0], rig.weight + 0.8 * UNIT[0])
    assert rig.plant.velocity[0] > 0.3
    rig.run(2.0)
    assert rig.plant.velocity == pytest.approx(ZERO, abs=1e-3)
    assert rig.plant.position == pytest.approx(here * UNIT[0], abs=0.04)


@both
def test_a_limp_arm_moved_by_hand_is_held_where_it_is_left(actuator):
    rig = Rig(actuator)
    rig.run(0.1, ZERO)
    rig.backend.set_torque(False, rig.now_s)
    assert not rig.backend.info.torque_on
    assert rig.run(0.2, ZERO)[2] > 0.05  # It falls, commands or not.
    rig.plant.hold(HOME)
    assert rig.run(0.6) == pytest.approx(HOME, abs=1e-3)
    rig.backend.set_torque(True, rig.now_s)
    rig.plant.hold(None)
    assert rig.run(0.5, ZERO, epoch=0) == pytest.approx(HOME, abs=0.05)
    assert rig.backend.info.epoch == rig.states[-1].epoch == 1


@both
def test_torque_is_capped_at_stall(actuator):
    rig = Rig(actuator, stiffness=1.7)
    rig.plant.hold(ZERO)
    rig.run(0.3, ZERO, effort=np.full(7, 1e4))
    stall = [servo.model.stall_torque for servo in FIGURES.servos] * FIGURES.gearing
    assert rig.plant.effort == pytest.approx(stall)


def test_the_bounded_goal_keeps_a_blocked_joint_under_the_trip():
    rig = Rig()
    rig.plant.hold(ZERO)
    rig.run(2.5, UNIT[0])
    assert not rig.backend.info.fault


def test_overload_cuts_the_output_until_torque_is_cycled():
    rig = Rig(overload_duty=0.5)
    rig.plant.hold(ZERO)
    rig.run(1.9, UNIT[0])
    assert not rig.backend.info.fault
    rig.run(0.3, UNIT[0])
    assert "overload trip on shoulder_pan:" in rig.backend.info.fault
    assert rig.plant.effort[0] == pytest.approx(
        0.2 * FIGURES.servos[0].model.full_duty_torque, rel=0.01
    )
    rig.backend.set_torque(True, rig.now_s)
    assert not rig.backend.info.fault


@both
def test_calibration_error_is_in_the_reading_only(actuator):
    rig = Rig(actuator, calibration_error_rad=(0, 0, 0.12, 0, 0, 0))
    assert rig.run(0.1) == pytest.approx(ZERO, abs=1e-3)
    assert rig.states[-1].position == pytest.approx(0.12 * UNIT[2], abs=TICK_RAD)


def test_a_payload_weighs_on_the_joints_as_a_force_at_the_tool():
    _, jacobian = forward(pack_chain(FIGURES), ZERO)
    extra = Rig(payload_kg=0.1).weight - Rig().weight
    assert extra[:6] == pytest.approx(jacobian[2] * 0.981)


def test_contact_wrench_balances_the_motors():
    start = (0.0, 0.0, 0.0, np.pi / 2, 0.0, 0.0)
    rig = Rig("servo", Scene(start=start), friction=0.0)
    rig.run(2.0, np.append(start, 0) + 0.12 * UNIT[1])
    wrenches, efforts = [], []
    for _ in range(500):  # With no friction the joints dither by a tick, so take the mean.
        rig.run(0.001)
        wrenches.append(rig.plant.contact_wrench())
        efforts.append(rig.plant.effort)
    wrench = np.mean(wrenches, axis=0)
    _, jacobian = forward(pack_chain(FIGURES), rig.plant.position)
    assert wrench[2] > 2
    assert {contact.other for contact in rig.plant.contacts()} == {"table"}
    held = rig.plant.gravity_torque() - np.mean(efforts, axis=0)
    assert jacobian.T @ wrench == pytest.approx(held[:6], abs=0.02)


def test_a_sliding_finger_stays_on_the_table_at_the_edge_of_its_friction_cone():
    down = np.pi / 2 * UNIT[3]
    rig = Rig(scene=Scene(start=tuple(down[:6])), table_height_m=0.005)
    rig.run(0.7, down + 0.12 * UNIT[1])
    for step in range(1000):
        rig.run(0.001, down + 0.12 * UNIT[1] + 0.0004 * step * UNIT[0], 0.4 * UNIT[0])
        if step > 500:
            contacts, force = rig.plant.contacts(), rig.plant.contact_wrench()[:3]
            assert force[2] > 5
            assert np.hypot(*force[:2]) == pytest.approx(0.6 * force[2], rel=0.05)
            assert sum(contact.force for contact in contacts) == pytest.approx(force)
            assert contacts[0].slip @ force < 0
            assert contacts[0].position[2] == pytest.approx(0.005, abs=5e-4)


def test_obstacles_change_without_disturbing_the_arm():
    rigs = Rig(), Rig()
    far = [Obstacle(f"far{i}", "cylinder", (0.02, 0.1), (-0.3, 0.05 * i, 0.05)) for i in range(9)]
    for count in (1, 9, 3, 0):
        rigs[0].backend.set_obstacles(far[:count])
        first, second = (rig.run(0.1, HOME) for rig in rigs)
        assert first == pytest.approx(second, abs=1e-9)


@pytest.mark.parametrize(
    "shape, size", [("box", (0.04, 0.04, 0.2)), ("sphere", (0.02,)), ("cylinder", (0.02, 0.2))]
)
def test_a_moved_obstacle_touches_the_arm_where_its_surface_is(shape, size):
    rig = Rig()
    post = Obstacle("post", shape, size, (0.38, 0.0, 0.3))
    for gap, touching in ((0.002, False), (-0.002, True)):
        rig.backend.set_obstacles([replace(post, position=(0.38, -0.005 + gap, 0.3))])
        rig.run(0.001)
        pairs = {(contact.link, contact.other) for contact in rig.plant.contacts()}
        assert pairs == ({("left_finger", "post")} if touching else set())
    rig.backend.set_obstacles([])
    rig.run(0.001)
    assert not rig.plant.contacts()


def test_the_gripper_picks_up_carries_and_sets_down_a_cube():
    down = np.array([0.0, 0.0, 0.0, np.pi / 2, 0.0, 0.0, 0.07])
    x, y, _ = forward(pack_chain(FIGURES), down)[0][:3, 3]
    cube = Obstacle("cube", "box", (0.03, 0.03, 0.03), (x, y, 0.015), mass=0.1)
    rig = Rig(scene=Scene((cube,), tuple(down[:6] - 0.6 * UNIT[2, :6])))
    gripping = down - 0.042 * UNIT[6]  # 2 mm past the cube's faces.
    up, aside = -0.6 * UNIT[2], 0.8 * UNIT[0]

    rig.glide(down + up, down + up, 0.6)
    rig.glide(down + up, down)
    rig.glide(down, gripping)
    rig.glide(gripping, gripping + up)
    rig.glide(gripping + up, gripping + up + aside)

    def in_hand():
        return (np.linalg.inv(rig.plant.tool_pose()) @ rig.plant.loose_poses()["cube"])[:3, 3]

    before = in_hand()
    rig.run(3.0)
    assert in_hand() == pytest.approx(before, abs=2e-4)
    assert rig.plant.loose_poses()["cube"][2, 3] > 0.1
    assert rig.plant.contact_wrench()[:3] == pytest.approx([0, 0, -0.981], abs=0.02)

    rig.glide(gripping + up + aside, gripping + aside)
    rig.glide(gripping + aside, down + aside)
    rig.glide(down + aside, down + aside + up)
    expected = [*forward(pack_chain(FIGURES), down + aside)[0][:2, 3], 0.015]
    assert rig.plant.loose_poses()["cube"][:3, 3] == pytest.approx(expected, abs=0.008)

    rig.backend.reset(rig.now_s)
    assert rig.plant.loose_poses()["cube"][:3, 3] == pytest.approx(cube.position)
    assert rig.backend.info.epoch == 1


@pytest.mark.parametrize(
    "settings", [{"mass": np.nan}, {"stiffness": 0}, {"friction": (1, 2)}, {"payload_kg": "x"}]
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(Refusal, match=next(iter(settings))):
        PlantSettings(**settings).apply(FIGURES)
