"""LeRobot's units. These tests need no LeRobot."""

import json
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pytest

from so106_control.feetech.calibration import Calibration, JointCalibration
from so106_control.feetech.calibration_file import save_calibration
from so106_core.robot import TICK_RAD
from so106_description.figures import load_figures
from so106_description.units import from_radians

# By path, since the package's __init__ imports LeRobot.
spec = spec_from_file_location(
    "scales", Path(__file__).parents[1] / "lerobot_robot_so106/scales.py"
)
sys.modules["scales"] = scales = module_from_spec(spec)
spec.loader.exec_module(scales)

FIGURES = load_figures()


def lerobot_file(folder, drive_mode=0):
    entry = {"drive_mode": drive_mode, "homing_offset": -312, "range_min": 1000, "range_max": 3400}
    path = folder / "lerobot.json"
    path.write_text(json.dumps({n: {"id": i + 1, **entry} for i, n in enumerate(FIGURES.names)}))
    return path


@pytest.mark.parametrize(
    ("name", "use_degrees", "drive_mode", "expected"),
    [
        ("wrist_yaw", False, 0, 50.0),
        ("wrist_yaw", False, 1, -50.0),
        ("wrist_yaw", True, 0, 52.747),
        ("wrist_yaw", True, 1, 52.747),
        ("gripper", True, 0, 75.0),
        ("gripper", False, 1, 25.0),
    ],
)
def test_tick_2800_reads_as_in_lerobot(tmp_path, name, use_degrees, drive_mode, expected):
    position = (-1 if drive_mode else 1) * 600 * TICK_RAD
    if name == "gripper":
        position = 0.085 * (0.25 if drive_mode else 0.75)
    scale = scales.load_scales(FIGURES, use_degrees, lerobot_file(tmp_path, drive_mode), None)[name]
    assert scale.value(position) == pytest.approx(expected, abs=1e-3)
    assert scale.position(expected) == pytest.approx(position, abs=1e-5)


def test_ranges_are_clamped_both_ways_and_degrees_never(tmp_path):
    ranged, degrees = (scales.load_scales(FIGURES, d, lerobot_file(tmp_path), None) for d in (0, 1))
    assert ranged["wrist_yaw"].value(3.0) == 100
    assert ranged["wrist_yaw"].position(150) == pytest.approx(1200 * TICK_RAD)
    assert (degrees["gripper"].value(0.1), degrees["gripper"].position(-5)) == pytest.approx(
        (100, 0)
    )
    assert degrees["wrist_yaw"].value(3.0) == pytest.approx(np.degrees(3.0) * 4096 / 4095)


def test_a_policy_keeps_its_units_after_the_arm_is_calibrated_anew(tmp_path):
    joints = [
        JointCalibration(name, i + 1, -112, 850, 3150, 3150 if name == "gripper" else 2100, -1)
        for i, name in enumerate(FIGURES.names)
    ]
    save_calibration(tmp_path / "ours.json", Calibration(tuple(joints), confirmed=True))
    both = scales.load_scales(FIGURES, False, tmp_path / "ours.json", lerobot_file(tmp_path))
    # With the homing offset 200 higher, what was tick 2800 now reads 2600.
    assert both["elbow_flex"].value(joints[2].angle(2600)) == pytest.approx(50.0)
    assert both["gripper"].value(0.085 * 550 / 2300) == pytest.approx(75.0)
    alone = scales.load_scales(FIGURES, False, tmp_path / "ours.json", None)
    assert alone["elbow_flex"].value(joints[2].angle(3150)) == pytest.approx(100.0)
    assert alone["gripper"].value(0.085) == pytest.approx(100.0)


def test_with_no_file_the_ranges_are_the_models():
    ranged, q = scales.load_scales(FIGURES, False, None, None), FIGURES.poses["park"]
    values = [ranged[name].value(angle) for name, angle in zip(FIGURES.arm_names, q, strict=True)]
    np.testing.assert_allclose(values, from_radians(q, "norm", FIGURES), atol=1e-9)
    assert ranged["gripper"].value(0.017) == pytest.approx(20.0)
