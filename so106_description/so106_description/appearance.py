"""What the arm looks like: boxes and cylinders, for the eye only. Collisions use the envelopes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from so106_core.arrays import Array, floats
from so106_core.robot import Box, Figures, Link

COLOURS = {  # red, green, blue, alpha
    "printed": (0.93, 0.92, 0.88, 1.0),
    "servo": (0.11, 0.11, 0.13, 1.0),
    "metal": (0.62, 0.64, 0.68, 1.0),
    "finger": (0.96, 0.45, 0.10, 1.0),
}


@dataclass(frozen=True, eq=False)
class Part:
    """A box, or the cylinder that fills it. Its edges follow the axes of its frame [m]."""

    centre: Array
    half_size: Array
    colour: str  # A key of COLOURS.
    axis: int | None = None  # A cylinder's axis: 0, 1 or 2 for x, y or z.

    @property
    def radius(self) -> float:
        """A cylinder's radius [m]."""
        return float(self.half_size[((self.axis or 0) + 1) % 3])


_Span = tuple[float, float]


def _block(x: _Span, y: _Span, z: _Span, colour: str = "printed", axis: int | None = None) -> Part:
    """A part from its extent along each axis [mm]."""
    low, high = floats([x, y, z]).T / 1000
    return Part((low + high) / 2, (high - low) / 2, colour, axis)


def _cheek(x: float, y: _Span, z: float, radius: float) -> list[Part]:
    """The round end of a side plate, with the servo's horn showing through it [mm]."""
    return [
        _block((x - radius, x + radius), y, (z - radius, z + radius), axis=1),
        _block((x - 7, x + 7), (y[0] - 0.6, y[1] + 0.6), (z - 7, z + 7), "metal", axis=1),
    ]


# In base_link with all joints at zero.
_LINKS = {
    "base_link": [
        _block((-66, -14), (-56, 56), (0, 10)),
        _block((-14, 26), (-56, -34), (0, 10)),
        _block((-14, 26), (34, 56), (0, 10)),
        _block((-60, -20), (-24, 24), (10, 72)),
        _block((-35.1, 10.1), (-12.4, 12.4), (28, 63), "servo"),
    ],
    "shoulder_link": [
        _block((-12, 12), (-12, 12), (19, 27), axis=2),
        _block((-12, 12), (-12, 12), (64, 72), axis=2),
        _block((-7, 7), (-7, 7), (72, 72.6), "metal", axis=2),
        _block((0, 20), (-12, 12), (19, 27)),
        _block((0, 20), (-12, 12), (64, 72)),
        _block((20, 46), (-18, 18), (19, 64)),
        _block((13, 49), (-22, 22), (64, 98)),
        _block((18, 42.8), (-17.5, 17.5), (83.9, 129.1), "servo"),
    ],
    "upper_arm_link": [
        *_cheek(30.4, (-29, -19), 119, 12.4),
        *_cheek(30.4, (19, 29), 119, 12.4),
        _block((18, 42.8), (-29, -19), (119, 150)),
        _block((18, 42.8), (19, 29), (119, 150)),
        _block((18, 42.8), (-29, 29), (150, 166)),
        _block((18, 42.8), (-20, 20), (166, 248)),
        _block((23.3, 68.5), (-17.5, 17.5), (219.1, 243.9), "servo"),
    ],
    "forearm_link": [
        *_cheek(58.4, (-29.4, -20.5), 231.5, 12.4),
        *_cheek(58.4, (20.5, 29.4), 231.5, 12.4),
        _block((58.4, 90), (-29.4, -20.5), (219.1, 243.9)),
        _block((58.4, 90), (20.5, 29.4), (219.1, 243.9)),
        _block((90, 106), (-29.4, 29.4), (219.1, 243.9)),
        _block((106, 150), (-20, 20), (219.1, 243.9)),
        _block((150, 176), (-24, 20), (219.1, 253)),
        _block((158.2, 203.4), (-22, 13), (224.3, 249.1), "servo"),
    ],
    "wrist_flex_link": [
        _block((183.3, 203.3), (-25.3, -22), (226.7, 246.7), "metal", axis=1),
        _block((179, 214), (-32.6, -25.3), (217, 255)),
        _block((179, 200), (-57, -32.6), (217, 220)),
        _block((178.8, 224), (-57.4, -32.6), (220, 255), "servo"),
    ],
    "wrist_link": [  # The SO-101's.
        *_cheek(193.3, (-27, -20), 236.8, 12),
        *_cheek(193.3, (20, 29), 236.8, 12),
        _block((193.3, 216), (-27, -20), (224.8, 248.8)),
        _block((193.3, 216), (20, 29), (224.8, 248.8)),
        _block((210, 222), (-27, 35), (221.1, 252.5)),
        _block((222, 253), (-10.4, 34.8), (224.4, 249.2), "servo"),
    ],
    "wrist_yaw_link": [
        _block((203.9, 223.9), (-55, -35), (255, 257.1), "metal", axis=2),
        _block((194, 234), (-58, -32), (257.1, 276)),
        _block((196, 231), (-57.4, -32.6), (264.3, 309.5), "servo"),
    ],
}

# In the flange frame. A tool that is not listed is drawn as its envelopes.
_HORN = _block((-10, 10), (-10, 10), (-1.5, 2), "metal", axis=2)
_TOOLS = {
    "gripper": [
        _block((-22, 22), (-22, 22), (2, 12), axis=2),
        _block((-25, 25), (-17, 17), (12, 22)),
        _block((-22.6, 22.6), (-12.4, 12.4), (20, 55), "servo"),
        _block((-25, 25), (-17, 17), (46, 55)),
        _block((-95, 95), (-15, 15), (55, 63)),
        _block((-92, 92), (-5, 5), (63, 70), "metal"),
    ]
}
_HINGED = [
    _block((-30, 35), (-24, 24), (2, 11)),
    _block((15, 35), (-24, 24), (11, 40)),
    _block((-30.4, 15), (-17.5, 17.5), (11, 35.8), "servo"),
]
_CARRIAGE_M = 0.015
_LIKE_M = 0.0085  # A link whose envelopes differ by more from its drawing is drawn as those.


def link_parts(figures: Figures, link: Link) -> list[Part]:
    """Return a link's parts, in `base_link` with all joints at zero. Fingers come apart."""
    if link is not figures.joints[-1].link:
        return _if_alike(_LINKS.get(link.name), link)
    horn = [on_flange(figures, _HORN)]
    if figures.tool not in _TOOLS:
        return horn + _envelopes(link.boxes)
    drawn = _HINGED if figures.jaws and figures.jaws.hinge else _TOOLS[figures.tool]
    return horn + _if_alike([on_flange(figures, part) for part in drawn], link, 0.011)


def _if_alike(parts: list[Part] | None, link: Link, like_m: float = _LIKE_M) -> list[Part]:
    def bounds(shapes: Sequence[Part | Box]) -> Array:
        centres, halves = floats([(shape.centre, shape.half_size) for shape in shapes]).swapaxes(
            0, 1
        )
        return floats([(centres - halves).min(axis=0), (centres + halves).max(axis=0)])

    if parts and link.boxes and abs(bounds(parts) - bounds(link.boxes)).max() <= like_m:
        return parts
    return _envelopes(link.boxes)


def finger_envelope(figures: Figures, side: int) -> Part:
    """Return the closed finger on the flange's +x (side 1) or −x (side −1), in `base_link`."""
    box = _finger(figures)
    return on_flange(figures, Part(box.centre * (side, 1, 1), box.half_size, "finger"))


def finger_parts(figures: Figures, side: int) -> list[Part]:
    """Return that finger as it looks."""
    return [on_flange(figures, part) for part in finger_shapes(figures, side)]


def finger_shapes(figures: Figures, side: int) -> list[Part]:
    """Return a finger as it looks, in the frame that `Jaws.pose` places.

    A sliding one is a carriage, then steps that thin toward the tip.
    """
    if (jaws := figures.jaws) and jaws.hinge:
        hub = Part(jaws.hinge.point, floats([0.010, 0.024, 0.010]), "finger", axis=1)
        neck = Part(
            jaws.hinge.point + floats([0, 0, 0.01]), floats([0.0085, 0.021, 0.010]), "finger"
        )
        shapes = [Part(box.centre, box.half_size, "finger") for box in jaws.boxes(side)]
        return shapes + ([hub, neck] if side < 0 else [])
    box = _finger(figures)
    (inner, _, root), (width, depth, length) = box.centre - box.half_size, 2 * box.half_size
    steps = [(width, root - _CARRIAGE_M, root, "servo")]
    for i in range(4):
        low = root + i * length / 4
        steps.append((width * (1 - i / 5), low, low + length / 4, "finger"))
    return [
        Part(
            floats([side * (inner + thickness / 2), box.centre[1], (low + high) / 2]),
            floats([thickness, depth, high - low]) / 2,
            colour,
        )
        for thickness, low, high, colour in steps
    ]


def on_flange(figures: Figures, part: Part) -> Part:
    """Move a part from the flange frame to `base_link`, with all joints at zero."""
    rotation, origin = figures.flange[:3, :3], figures.flange[:3, 3]
    return replace(
        part,
        centre=origin + rotation @ part.centre,
        half_size=np.abs(rotation.round()) @ part.half_size,
        axis=None if part.axis is None else int(np.abs(rotation[:, part.axis]).argmax()),
    )


def _finger(figures: Figures) -> Box:
    if figures.jaws is None:
        raise ValueError(f"the tool {figures.tool!r} has no fingers")
    return figures.jaws.finger


def _envelopes(boxes: Iterable[Box]) -> list[Part]:
    return [Part(box.centre, box.half_size, "printed") for box in boxes]
