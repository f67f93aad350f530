"""sensor_msgs/Image and CameraInfo as bytes."""

from __future__ import annotations

from struct import Struct

import numpy as np

from so106_core.camera import Camera, Picture
from so106_core.errors import Refusal
from so106_ros.wire.cdr import Reader, Writer

_SIZE = Struct("<2I")  # Height, then width.
# The bytes in a pixel, and where its red, green and blue are.
_ENCODINGS = {
    "rgb8": (3, [0, 1, 2]),
    "bgr8": (3, [2, 1, 0]),
    "rgba8": (4, [0, 1, 2]),
    "bgra8": (4, [2, 1, 0]),
    "mono8": (1, [0, 0, 0]),
}


def optical_frame(camera: Camera) -> str:
    return f"{camera.name}_optical_frame"


def encode_image(time_s: float, frame: str, picture: Picture) -> bytes:
    height, width, _ = picture.shape
    writer = Writer().header(time_s, frame).raw(_SIZE.pack(height, width)).string("rgb8")
    return writer.raw(b"\0", 1).count(3 * width).count(picture.size).raw(picture.tobytes()).finish()


def decode_image(data: bytes) -> Picture:
    """Return an Image's pixels as red, green and blue."""
    reader = Reader(data)
    reader.header(0.0)
    (height, width), encoding = reader.integers(_SIZE), reader.string()
    if encoding not in _ENCODINGS:
        raise Refusal(f"the image is {encoding[:20]!r}: publish one of {', '.join(_ENCODINGS)}")
    reader.skip(1)  # is_bigendian
    (channels, order), step, size = _ENCODINGS[encoding], reader.count(), reader.count()
    if not size or step < width * channels or size < height * step:
        raise Refusal(f"the image has {size} bytes: too few for {width} × {height} in {encoding}")
    rows = np.frombuffer(data, np.uint8, height * step, reader.skip(size)).reshape(height, step)
    pixels = rows[:, : width * channels].reshape(height, width, channels)
    return np.ascontiguousarray(pixels[:, :, order])


def encode_camera_info(time_s: float, camera: Camera) -> bytes:
    """An undistorted pinhole. Pixel centres are at whole numbers."""
    f, x, y = camera.focal_px, (camera.width - 1) / 2, (camera.height - 1) / 2
    intrinsics = np.array([[f, 0, x], [0, f, y], [0, 0, 1]])
    writer = Writer().header(time_s, optical_frame(camera))
    writer.raw(_SIZE.pack(camera.height, camera.width)).string("plumb_bob").sequence(np.zeros(5))
    writer.doubles(intrinsics).doubles(np.eye(3)).doubles(intrinsics @ np.eye(3, 4))
    return writer.raw(bytes(25)).finish()  # No binning, and no region of interest.
