"""What rviz draws: the handle with its menu, a note, and a Stop button that never moves.

The note is a marker of its own, because rviz moves a marker back when it is replaced, which would
disturb a drag. No marker is ever erased, or a click in its open menu would be lost.
"""

from __future__ import annotations

import textwrap
from enum import IntEnum
from typing import Any

from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import InteractiveMarker, InteractiveMarkerControl, Marker, MenuEntry

from so106_core.arrays import Array
from so106_core.robot import BASE_FRAME
from so106_ros.wire.geometry import pose_values

HANDLE, NOTE, STOP = "tool", "note", "stop"

_SCALE_M = 0.12
_STOP_AT_M = (-0.16, 0.0, 0.22)  # Behind the base, where the arm seldom hides it.
_HALF = 0.5**0.5
# A control acts along or about its own x axis. These turn it onto the tool's axes (x, y, z, w).
_AXES = {"x": (0.0, 0.0, 0.0, 1.0), "y": (0.0, 0.0, _HALF, _HALF), "z": (0.0, -_HALF, 0.0, _HALF)}


class Entry(IntEnum):
    """The menu, in its order."""

    STOP = 1
    RESUME = 2
    OPEN_GRIPPER = 3
    CLOSE_GRIPPER = 4
    HOME = 5
    PLAN_TO_HERE = 6
    ARM_FOLLOWS_THE_MARKER = 7


def header() -> Any:
    """With a zero stamp the marker follows its frame, and feedback comes back in that frame."""
    return Header(frame_id=BASE_FRAME)


def to_message(pose: Array) -> Any:
    px, py, pz, x, y, z, w = pose_values(pose)
    return Pose(position=Point(x=px, y=py, z=pz), orientation=Quaternion(x=x, y=y, z=z, w=w))


def _entry(entry: Entry, prefix: str = "") -> Any:
    title = prefix + entry.name.replace("_", " ").capitalize()
    return MenuEntry(id=int(entry), title=title, command_type=MenuEntry.FEEDBACK)


def _ball(
    mode: int, diameter_m: float, colour: tuple[float, float, float], alpha: float = 0.7
) -> Any:
    ball = Marker(
        type=Marker.SPHERE,
        scale=Vector3(x=diameter_m, y=diameter_m, z=diameter_m),
        color=ColorRGBA(r=colour[0], g=colour[1], b=colour[2], a=alpha),
    )
    return InteractiveMarkerControl(
        name="ball", interaction_mode=mode, always_visible=True, markers=[ball]
    )


def handle_marker(*, gripper: bool, live: bool) -> Any:
    """Return the 6-axis marker. rviz adds the arrows and rings."""
    control = InteractiveMarkerControl
    controls = [_ball(control.MOVE_3D, 0.025, (0.2, 0.7, 0.9))]
    for axis, (x, y, z, w) in _AXES.items():
        for verb, mode in (("move", control.MOVE_AXIS), ("rotate", control.ROTATE_AXIS)):
            turn = Quaternion(x=x, y=y, z=z, w=w)
            controls.append(control(name=f"{verb}_{axis}", interaction_mode=mode, orientation=turn))
    ticks = {Entry.ARM_FOLLOWS_THE_MARKER: "[x]" if live else "[ ]"}  # rviz draws these as boxes.
    menu = [_entry(e, ticks.get(e, "")) for e in Entry if gripper or "GRIPPER" not in e.name]
    return InteractiveMarker(
        header=header(), name=HANDLE, scale=_SCALE_M, controls=controls, menu_entries=menu
    )


def note_marker(text: str, *, missed: bool) -> Any:
    """Return a line of text: over a red ball for a missed target, or alone. It may be empty."""
    control = InteractiveMarkerControl
    plain = text.replace("°", " deg").encode("ascii", "replace").decode()  # All that its font has.
    marker = InteractiveMarker(
        header=header(), name=NOTE, scale=0.8 * _SCALE_M, description=textwrap.fill(plain[:300], 44)
    )
    # rviz disconnects from a server that sends a marker with no controls.
    unseen = control(name="text", interaction_mode=control.NONE)
    marker.controls = [_ball(control.MENU, 0.035, (1.0, 0.1, 0.1)) if missed else unseen]
    marker.menu_entries = [_entry(Entry.STOP), _entry(Entry.PLAN_TO_HERE)]
    return marker


def stop_marker(*, outer: bool) -> Any:
    """Return a button that stops the arm at a press. Its menu has Resume.

    Where two displays show it, the `outer` one hides the other, and so gets the clicks.
    """
    x, y, z = _STOP_AT_M
    button = _ball(InteractiveMarkerControl.BUTTON, 0.07 if outer else 0.06, (0.9, 0.0, 0.0), 1.0)
    label = Marker(type=Marker.TEXT_VIEW_FACING, text="STOP", scale=Vector3(z=0.03))
    label.pose.position.z, label.color = 0.06, ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
    button.markers.append(label)
    return InteractiveMarker(
        header=header(),
        name=STOP,
        scale=0.5 * _SCALE_M,
        pose=Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(w=1.0)),
        controls=[button],
        menu_entries=[_entry(Entry.STOP), _entry(Entry.RESUME)],
    )
