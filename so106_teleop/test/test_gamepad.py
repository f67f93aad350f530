"""The gamepad on the whole stack in simulated time, and its reader on one of SDL's virtual ones."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from so106_core.errors import Refusal, So106Error
from so106_core.interface.commands import JointTarget
from so106_core.scene import Scene
from so106_ik import Kinematics
from so106_ik.poses import difference
from so106_lab.stack import Stack
from so106_teleop import gamepad as pad
from so106_teleop.core import Teleop
from so106_teleop.gamepad_device import GamepadDevice

KINEMATICS = Kinematics()


class Couch:
    """Does the teleop node's job."""

    def __init__(self):
        self.stack = Stack(scene=Scene(start=tuple(KINEMATICS.figures.poses["home"])))
        self.core = Teleop(self.stack.figures)
        self.gamepad = pad.Gamepad(self.core, self.core.notify)
        self.period_s, self.set_obstacles = self.core.period_s, self.core.set_obstacles
        self.stack.attach(self)
        self.stack.run(0.05)

    def update(self, now_s, view):
        core, controller = self.core, self.stack.controller
        core.observe(now_s, view)
        self.gamepad.update(now_s, view)
        for order in core.take_orders(now_s):
            if isinstance(order, JointTarget):
                controller.target_joint(order, now_s)
            elif order.service == "stop":
                controller.stop(now_s)
        chunk = core.update(now_s, view)
        if (grabbed := core.heartbeat(now_s)) is not None:
            controller.grab(grabbed, now_s)
        return chunk

    def press(self, seconds, *buttons, axes=()):
        """Send one state at 20 Hz, or with no seconds, none for 1 s. Returns the tool's move."""
        before, move = KINEMATICS.fk(self.stack.view().position[:6]), np.empty(6)
        sticks = [dict(axes).get(i, 0.0) for i in range(pad.AXES)]
        for _ in range(round(20 * seconds) or 20):
            if seconds:
                now_s = self.stack.now_s
                self.gamepad.take(sticks, [i in buttons for i in range(21)], now_s, now_s)
            self.stack.run(0.05)
        difference(before, KINEMATICS.fk(self.stack.view().position[:6]), move)
        return move


@pytest.mark.parametrize(
    ("axes", "button", "way"),
    [
        ({pad.LEFT_Y: -1.0}, None, -1),
        ({pad.LEFT_X: 1.0}, None, 2),
        ({pad.RIGHT_Y: 1.0}, None, 3),
        ({}, pad.RIGHT, 4),
        ({}, pad.UP, -5),
        ({pad.RIGHT_X: 1.0}, None, 6),
    ],
)
def test_each_control_moves_one_axis_and_only_while_the_button_is_held(axes, button, way):
    couch = Couch()
    assert np.abs(couch.press(0.1, button, axes=axes)).max() < 1e-9
    couch.press(0.1, pad.HOLD)
    move = couch.press(0.5, pad.HOLD, button, axes=axes) + couch.press(0.3, pad.HOLD)
    speeds = np.repeat([pad.SPEED_M_S, pad.TURN_RAD_S], 3)
    assert move / speeds == pytest.approx(0.5 * np.sign(way) * np.eye(6)[abs(way) - 1], abs=0.04)
    assert couch.stack.view().grabbed and couch.core.asked


@pytest.mark.parametrize("end", ["release", "silence", "stop"])
def test_the_arm_holds_when_the_hold_ends_and_moves_again_only_at_a_new_press(end):
    couch, left = Couch(), {pad.LEFT_X: 1.0}
    stack = couch.stack
    assert couch.press(0.4, pad.HOLD, axes=left)[1] > 0.015
    if end == "silence":
        assert couch.press(0)[1] < 0.05 and "unplugged" in couch.core.notice(stack.now_s)
    else:
        buttons = (pad.HOLD, pad.STOP) if end == "stop" else ()
        assert couch.press(0.3, *buttons, axes=left)[1] < 0.015
    assert not stack.view().grabbed and stack.view().halted == (end == "stop")
    stack.controller.resume(stack.now_s)
    if end != "release":
        assert np.abs(couch.press(0.3, pad.HOLD, axes=left)).max() < 1e-4
    couch.press(0.1)
    assert couch.press(0.4, pad.HOLD, axes=left)[1] > 0.015


def test_a_stick_held_against_the_table_winds_nothing_up_and_the_triggers_work_the_jaws():
    couch = Couch()
    plant = couch.stack.backend.plant
    couch.press(2.5, pad.HOLD, axes={pad.RIGHT_Y: -1.0, pad.OPEN: -1.0})
    assert 0.0 < plant.tool_pose()[2, 3] < 0.04 and plant.position[6] > 0.08
    couch.press(0.2, pad.HOLD)
    plant.block_jaws(0.07)
    assert couch.press(0.6, pad.HOLD, axes={pad.RIGHT_Y: 1.0, pad.CLOSE: -1.0})[2] > 0.04
    couch.press(0.4)
    assert couch.stack.controller.report.status().values["gripper"] == "grasped"


@pytest.mark.parametrize(
    ("axes", "count", "age_s", "cause"),
    [
        ([0, 0, 1, 0, 0, 1, 0, 0], 11, 0, "game_controller_node"),  # joy_node, with an Xbox pad.
        ([np.nan] * 6, 21, 0, "from -1 to 1"),
        ([32767] * 6, 21, 0, "from -1 to 1"),
        ([1] * 6, 21, 2, "old"),
    ],
)
def test_a_message_that_cannot_be_trusted_takes_nothing(axes, count, age_s, cause):
    couch = Couch()
    now_s = couch.stack.now_s
    with pytest.raises(Refusal, match=cause):
        couch.gamepad.take(axes, [i == pad.HOLD for i in range(count)], now_s - age_s, now_s)
    assert not couch.core.holder


def test_the_reader_gives_ross_layout_and_names_an_unplugged_gamepad(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pygame = pytest.importorskip("pygame")
    folder = Path(pygame.__file__).parents[1] / "pygame_ce.libs"
    if not (libraries := list(folder.glob("libSDL2-2*"))):
        pytest.skip("this pygame brings no SDL of its own")
    monkeypatch.setenv("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
    sdl = ctypes.CDLL(str(libraries[0]))
    sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
    pygame.joystick.init()
    if pygame.joystick.get_count():
        pytest.skip("a real gamepad is plugged in")
    with pytest.raises(So106Error, match="there is no gamepad"):
        GamepadDevice()
    index = sdl.SDL_JoystickAttachVirtual(1, pad.AXES, pad.BUTTONS, 0)  # 1 is a game controller.
    device, stick = GamepadDevice(), ctypes.c_void_p(sdl.SDL_JoystickOpen(index))
    for axis, value in {pad.LEFT_Y: -32768, pad.OPEN: -32768, pad.CLOSE: 32767}.items():
        sdl.SDL_JoystickSetVirtualAxis(stick, axis, ctypes.c_int16(value))
    sdl.SDL_JoystickSetVirtualButton(stick, pygame.CONTROLLER_BUTTON_LEFTSHOULDER, 1)
    axes, buttons = device.read()
    assert axes == pytest.approx([0, 1, 0, 0, 0, -1], abs=1e-3)
    assert np.flatnonzero(buttons).tolist() == [pad.HOLD]
    sdl.SDL_JoystickDetachVirtual(index)
    with pytest.raises(So106Error, match="is disconnected"):
        device.read()


def test_a_leader_arm_is_left_alone():
    couch = Couch()
    couch.stack.controller.grab(True, couch.stack.now_s)
    couch.press(0.05)
    with pytest.raises(Refusal, match="a leader arm has the arm"):
        couch.press(0.05, pad.HOLD)
    with pytest.raises(Refusal, match="a leader arm has the arm"):
        couch.core.jog("wrist_roll", 0.3, couch.stack.now_s)
