"""Reading a gamepad through SDL, whose database gives every make the same layout."""

from __future__ import annotations

import os

from so106_core.errors import So106Error
from so106_teleop.gamepad import AXES, BUTTONS

_FULL = 32767


class GamepadDevice:
    """Opens the first gamepad, or raises `So106Error`. It needs no screen."""

    def __init__(self) -> None:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        try:
            import pygame
            from pygame._sdl2 import controller
        except ImportError:
            raise So106Error(
                "reading a gamepad needs pygame: run `pip install pygame-ce`"
            ) from None
        pygame.display.init()  # SDL's events need it.
        controller.init()
        self._pump = pygame.event.clear
        known = [i for i in range(controller.get_count()) if controller.is_controller(i)]
        if not known and controller.get_count():
            raise So106Error("SDL does not know this gamepad: set SDL_GAMECONTROLLERCONFIG for it")
        if not known:
            raise So106Error(
                "there is no gamepad: plug one in, and check that /dev/input is readable"
            )
        self._pad = controller.Controller(known[0])
        self.name = str(self._pad.name)

    def read(self) -> tuple[list[float], list[int]]:
        """Return the axes and buttons as ROS's `game_controller_node` gives them."""
        self._pump()
        if not self._pad.attached():
            raise So106Error(f"the gamepad {self.name} is disconnected: check its cable or battery")
        axes = [min(-self._pad.get_axis(i) / _FULL, 1.0) for i in range(AXES)]
        return axes, [int(self._pad.get_button(i)) for i in range(BUTTONS)]
