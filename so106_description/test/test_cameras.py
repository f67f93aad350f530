"""A scene file's cameras."""

import numpy as np
import pytest

from so106_core.errors import Refusal
from so106_description.cameras import BUILT_IN
from so106_description.scene_file import parse_scene

TOP = {"name": "top", "position": [0.3, 0, 0.8], "look_at": [0.3, 0, 0]}


def test_cameras_are_built_in_changed_or_new():
    wrist, front, top = parse_scene(
        {"cameras": ["wrist", {"Name": "front", "width": "64"}, TOP]}
    ).cameras
    assert wrist == BUILT_IN["wrist"]
    assert (front.width, front.position) == (64, BUILT_IN["front"].position)
    assert top.pose[:3, :3] == pytest.approx(np.array([[0, -1, 0], [-1, 0, 0], [0, 0, -1]]))


@pytest.mark.parametrize(
    ("cameras", "cause"),
    [
        ("front", "must be a list"),
        (["side"], "position and look_at"),
        (["front", "front"], "a name of its own"),
        ([{**TOP, "name": "top view"}], "a name of its own"),
        ([{**TOP, "fov": 60}], "fov is 60"),
        ([{**TOP, "look_at": [0.3, 0, 0.8]}], "away from"),
        ([{**TOP, "position": [0, 0, float("nan")]}], "x, y, z"),
        ([{**TOP, "frame": "wrist"}], "unknown frame"),
        ([{**TOP, "widht": 64}], "did you mean width"),
    ],
)
def test_a_wrong_camera_is_named(cameras, cause):
    with pytest.raises(Refusal, match=cause):
        parse_scene({"cameras": cameras})
