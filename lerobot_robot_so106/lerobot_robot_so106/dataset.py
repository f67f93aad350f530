"""Writes recorded episodes with LeRobot's own dataset class, for `so106 dataset`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lerobot.datasets import LeRobotDataset
from lerobot.datasets.video_utils import VideoEncodingManager
from lerobot.utils.feature_utils import hw_to_dataset_features

from lerobot_robot_so106.scales import Scale, load_scales
from so106_core.errors import So106Error
from so106_lab.recording.disk import check_room
from so106_lab.recording.frames import Episode


def write_dataset(
    root: Path,
    episodes: Sequence[Episode],
    task: str,
    fps: int,
    units: str,
    calibration: Path | None,
) -> None:
    """The episodes share their joints and cameras. A failure keeps those that were finished."""
    figures, shapes = episodes[0].figures, episodes[0].shapes
    scales = dict.fromkeys(figures.names, Scale())
    if units != "radians":
        scales = load_scales(figures, units == "degrees", calibration, None)
    joints = {f"{name}.pos": float for name in scales}
    features = hw_to_dataset_features(joints, "action")
    features |= hw_to_dataset_features({**joints, **shapes}, "observation")
    check_room(root)
    dataset = LeRobotDataset.create(
        f"local/{root.name}", fps, features, root, robot_type="so106", use_videos=bool(shapes)
    )
    try:
        with VideoEncodingManager(dataset):
            for episode in episodes:
                for state, action, pictures in episode:
                    check_room(root)
                    frame = {f"observation.images.{name}": its for name, its in pictures.items()}
                    for key, row in (("observation.state", state), ("action", action)):
                        pairs = zip(scales.values(), row, strict=True)
                        frame[key] = np.array([scale.value(q) for scale, q in pairs], np.float32)
                    dataset.add_frame({**frame, "task": task})
                dataset.save_episode(parallel_encoding=False)
    except So106Error as error:
        raise So106Error(
            f"{error}. {root} holds the first {dataset.num_episodes} episodes"
        ) from None
