"""The browser front end. viser's thread only queues events: the node's loop acts on them."""

from __future__ import annotations

import json
import math
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from so106_core.arrays import Array, floats
from so106_core.errors import Refusal
from so106_ros.wire.geometry import to_pose
from so106_teleop.core import Teleop
from so106_teleop.drawing import Drawing, to_wxyz
from so106_teleop.orders import Readings
from so106_teleop.panel import AXES, boxes, controls_html, script_html, status_html

Action = Callable[[float], object]  # Takes the time.

_DRAW_PERIOD_S, _PANEL_PERIOD_S = 0.035, 0.1
_UNWATCHED_PERIOD_S = 1.0  # So that a new tab does not open on an old picture.
_BEAT_PERIOD_S = 0.5
_MAX_ACTIONS = 200


class Page:
    """Shows the core to any number of browser tabs, and passes on what they do.

    viser runs callbacks in order only if they are coroutines, so they all are.
    """

    def __init__(self, server: viser.ViserServer, core: Teleop, readings: Readings) -> None:
        self._server, self._core, self._readings = server, core, readings
        self._actions: deque[Action] = deque(maxlen=_MAX_ACTIONS)
        self._stop_pressed = threading.Event()  # Kept apart, so that no flood can push it out.
        self._dragging: set[int | None] = set()
        self._seen: tuple[int | None, Array] | None = None  # A tab, and the handle as it drew it.
        self._boxes = boxes(core.figures)
        self._drawn_s = self._panel_s = -math.inf
        self._build_view()
        self._build_panel()
        self._draw(0.0)

    def take_input(self, now_s: float, on_refusal: Callable[[Refusal], object]) -> None:
        """Hand the core what has happened in the browsers since the last call."""
        for _ in range(len(self._actions)):
            try:
                self._actions.popleft()(now_s)
            except Refusal as refusal:
                on_refusal(refusal)
        if self._stop_pressed.is_set():  # Last, so that it undoes whatever came with it.
            self._stop_pressed.clear()
            self._core.stop()

    def show(self, now_s: float) -> None:
        period_s = _DRAW_PERIOD_S if self._server.get_clients() else _UNWATCHED_PERIOD_S
        if now_s - self._drawn_s >= period_s:
            self._drawn_s = now_s
            with self._server.atomic():
                self._draw(now_s)

    def _build_view(self) -> None:
        server, scene = self._server, self._server.scene
        server.initial_camera.position = (0.72, 1.2, 0.78)
        server.initial_camera.fov = math.radians(38)
        server.initial_camera.look_at = (0.22, 0.05, 0.1)
        scene.configure_default_lights(cast_shadow=False)
        self._drawing = Drawing(scene, self._core.figures)
        self._handle = scene.add_transform_controls(
            "/handle", scale=0.1, line_width=3.5, depth_test=False, visible=False
        )
        self._miss = scene.add_icosphere("/miss", 0.017, (230, 30, 30), opacity=0.7, visible=False)
        self._beat = scene.add_frame("/heartbeat", show_axes=False)  # page.js watches it move.
        self._handle.on_update(self._on_handle)

    def _build_panel(self) -> None:
        gui, core = self._server.gui, self._core
        gui.configure_theme(control_layout="fixed", show_logo=False, show_share_button=False)
        stop = gui.add_button("Stop (Esc)", color="red")
        stop.on_hold(self._on_stop)  # As the button goes down. A click needs it to come up again.
        stop.on_click(self._on_stop)
        channel = gui.add_text("", "", visible=False)  # page.js sends its orders through this.
        channel.on_update(self._on_order)
        gui.add_html(script_html(channel._impl.uuid))
        gui.add_command("Stop", hotkey="escape").on_trigger(self._on_stop)  # Before page.js runs.
        gui.add_button("Resume", color="gray").on_click(self._queue(lambda _: core.resume()))
        self._status = gui.add_html("")
        self._live: Any = gui.add_checkbox(
            "Arm follows", core.live, hint="Off: drag, then plan to here"
        )
        self._live.on_update(self._on_live)
        self._folds = gui.add_checkbox("Other folds", True, hint="Other ways to reach the handle")
        gui.add_button("Plan to here").on_click(self._queue(core.plan_to))
        gui.add_button("Home").on_click(self._queue(core.home))
        shown = list(self._boxes.values())
        with gui.add_folder("Handle [mm]"):
            gui.add_html(controls_html(shown[: len(AXES)], sliders=False))
            gui.add_button("Point down").on_click(self._queue(self._point_down))
        with gui.add_folder("Joints [°]" + (", gripper [mm]" if core.figures.jaws else "")):
            gui.add_html(controls_html(shown[len(AXES) :], sliders=True))

    def _queue(self, action: Action) -> Callable[[Any], Any]:
        async def on_event(_: Any) -> None:
            self._actions.append(action)

        return on_event

    async def _on_stop(self, _: Any) -> None:
        self._stop_pressed.set()

    async def _on_live(self, event: Any) -> None:
        if event.client_id is not None:
            live = bool(event.target.value)
            self._actions.append(lambda _: self._core.set_live(live))

    async def _on_order(self, event: Any) -> None:
        try:
            order = json.loads(event.target.value)
            if order["name"] == "stop":
                self._stop_pressed.set()
            elif order["name"] == "seen":
                self._seen = event.client_id, floats(order["columns"]).reshape(4, 4).T
            else:
                self._actions.append(partial(self._set, order["name"], str(order["text"])))
        except (ValueError, LookupError, TypeError):
            return  # page.js sends no such thing.

    def _set(self, name: object, text: str, now_s: float) -> None:
        """Act on a number that was typed, or on a slider."""
        if (box := self._boxes.get(str(name))) is None:
            raise Refusal(f"the page has no box called {name!r:.40}")
        if box.name not in AXES:
            self._core.jog(box.name, box.read(text), now_s)
        elif self._core.handle is not None:
            pose = self._core.handle.copy()
            pose[AXES.index(box.name), 3] = box.read(text)
            self._core.place(pose, now_s)

    def _point_down(self, now_s: float) -> None:
        if self._core.handle is not None:
            pose = self._core.handle.copy()
            turn = Rotation.align_vectors([[0.0, 0.0, -1.0]], [pose[:3, 2]])[0]
            pose[:3, :3] = turn.as_matrix() @ pose[:3, :3]
            self._core.place(pose, now_s)

    async def _on_handle(self, event: viser.TransformControlsEvent) -> None:
        core, client = self._core, event.client_id
        who = f"browser {client}"
        if event.phase == "start":
            self._dragging.add(client)
            seen = self._seen[1] if self._seen and self._seen[0] == client else None
            self._seen = None
            self._actions.append(partial(core.grab, who, seen=seen))
        elif event.phase == "update":
            values = floats([*event.target.position, *np.roll(event.target.wxyz, -1)])
            self._actions.append(lambda now_s: core.drag(who, _pose(values), now_s))
        else:
            self._dragging.discard(client)
            closed = client not in self._server.get_clients()  # viser ends a closed tab's drag.
            self._actions.append(partial(core.lose if closed else core.release, who))

    def _draw(self, now_s: float) -> None:
        core, drawing, joints = self._core, self._drawing, self._readings.joints
        if joints is not None:
            drawing.show_arm(joints)
        drawing.show_obstacles(core.figures.parts + core.obstacles)
        drawing.show_objects(self._readings.objects, self._readings.grasped)
        self._beat.position = (float(now_s // _BEAT_PERIOD_S % 1000), 0.0, 0.0)
        drawing.show_plan(self._readings.plan)
        if core.handle is not None and not self._dragging and not self._actions:
            self._handle.position, self._handle.wxyz = core.handle[:3, 3], to_wxyz(core.handle)
            self._handle.visible = True
        if core.miss:
            self._miss.position = core.miss.pose[:3, 3]
        self._miss.visible = core.miss is not None
        if now_s - self._panel_s >= _PANEL_PERIOD_S:
            self._panel_s = now_s
            drawing.show_folds(core.other_folds() if self._folds.value else np.empty(0))
            self._draw_panel(now_s)

    def _draw_panel(self, now_s: float) -> None:
        core, readings = self._core, self._readings
        status = status_html(core, readings, self._boxes, now_s)
        if status != self._status.content:
            self._status.content = status
        if self._live.value != core.live and not self._actions:
            self._live.value = core.live


def _pose(values: Array) -> Array:
    if values.shape != (7,):
        raise Refusal("the handle's pose needs a position and a quaternion")
    return to_pose(values.tolist())
