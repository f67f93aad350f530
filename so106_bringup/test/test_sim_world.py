"""The sim's loose objects and cameras, over ROS."""

import numpy as np
import psutil
import pytest
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image

from so106_core.errors import Refusal
from so106_core.scene import Obstacle
from so106_ros import topics
from so106_ros.client import Sim
from so106_ros.wire.images import decode_image
from so106_ros.wire.markers import Edit, encode_edits, key_of

IMAGE, INFO = topics.of_camera("front")


@pytest.fixture(scope="module")
def rig(start_rig):
    with start_rig(only=("sim",), scene="pick_place") as running:
        yield running


@pytest.fixture(scope="module")
def sim(rig):
    with Sim(rig.namespace, timeout_s=60) as client:
        yield client


def cube_column(rig):
    red, _, blue = decode_image(rig.latest(IMAGE)).astype(int).transpose(2, 0, 1)
    return np.argwhere(blue > red + 70)[:, 1].mean()


def test_objects_are_placed_and_reset(rig, sim):
    sim.place({"cube": (0.25, -0.2, 0.05)})
    rig.wait(lambda: sim.objects["cube"][2, 3] < 0.016, "the cube to fall")
    assert sim.objects["cube"][:2, 3] == pytest.approx((0.25, -0.2), abs=0.002)
    sim.reset(arm=False)
    rig.wait(lambda: abs(sim.objects["cube"][0, 3] - 0.34) < 0.001, "the cube to be back")
    assert list(sim.objects) == ["cube", "plate"] and not sim.grasped


def test_a_wrong_placement_moves_nothing(rig, sim):
    for poses, cause in (
        ({"cub": (0, 0, 0)}, "did you mean cube"),
        ({"cube": (300, 0, 0)}, "10 m"),
    ):
        with pytest.raises(Refusal, match=cause):
            sim.place(poses)
    things = [Obstacle(name, "sphere", (0.01,), (0.2, 0.2, 0.2)) for name in ("cube", "ball")]
    rig.publish(topics.SIM_PLACE, encode_edits([Edit("add", key_of(o.name), o) for o in things]))
    rig.wait(lambda: "unknown loose object 'ball'" in rig.log("sim"), "the refusal")
    assert sim.objects["cube"][1, 3] == pytest.approx(-0.12, abs=0.001)


def test_a_camera_shows_the_world_and_its_death_spares_the_sim(rig, sim):
    pictures = rig.watch(IMAGE, keep=1)
    rig.wait(lambda: pictures or "cannot draw" in rig.log("sim"), "a picture", 60)
    if not pictures:
        pytest.skip(rig.log("sim"))
    image, info = rig.message(IMAGE), rig.message(INFO)
    assert (image.encoding, image.step, len(image.data)) == ("rgb8", 960, 960 * 240)
    assert (info.width, info.height, info.k[2], info.p[6]) == (320, 240, 159.5, 119.5)
    assert image.header.frame_id == info.header.frame_id == "front_optical_frame"
    before = cube_column(rig)
    sim.place({"cube": (0.34, -0.25, 0.015)})
    rig.wait(lambda: cube_column(rig) < before - 15, "the cube to move in the picture")

    (drawing,) = psutil.Process(rig.pid("sim")).children()
    drawing.terminate()
    rig.wait(lambda: "No pictures will come" in rig.log("sim"), "a warning")
    sim.reset()


def test_other_cameras_images_are_read():
    padded = Image(height=1, width=2, encoding="bgr8", step=8, data=bytes(range(8)))
    assert decode_image(serialize_message(padded)).tolist() == [[[2, 1, 0], [5, 4, 3]]]
    for change, cause in (({"encoding": "16UC1"}, "publish one of"), ({"height": 2}, "too few")):
        fields = {"height": 1, "width": 1, "encoding": "rgb8", "step": 3, "data": bytes(3)}
        with pytest.raises(Refusal, match=cause):
            decode_image(serialize_message(Image(**fields | change)))
