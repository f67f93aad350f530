"""An SO-101 through the plugin, beside LeRobot's own class for it."""

import json

import pytest

pytest.importorskip("lerobot", minversion="0.7")

from lerobot.robots import make_robot_from_config
from lerobot.robots.so_follower import SO101FollowerConfig

from lerobot_robot_so106 import SO106Config
from running_stack import RunningStack
from so106_bringup.nodes import Options
from so106_bringup.startup import private_namespace
from so106_control.feetech.calibration_file import load_calibration
from so106_description.figures import load_figures

ARM = load_figures(robot="so101")
RANGES = [(790, 3440), (1550, 3940), (870, 3070), (900, 3200), (0, 4095), (2030, 3500)]
TICKS = dict(enumerate((2400, 2550, 2100, 2500, 1700, 2400), 1))


@pytest.fixture(scope="module")
def rig():
    options = Options(namespace=private_namespace("test"), realtime=False, robot="so101")
    with RunningStack(options, only=("sim", "controller")) as running:
        yield running


@pytest.mark.parametrize("use_degrees", [True, False])
def test_an_owners_id_gives_the_same_keys_and_units(rig, tmp_path, use_degrees):
    keys = ("id", "drive_mode", "homing_offset", "range_min", "range_max")
    rows = (dict(zip(keys, (i, 0, -312, *ends), strict=True)) for i, ends in enumerate(RANGES, 1))
    (path := tmp_path / "so_follower" / "mine.json").parent.mkdir()
    path.write_text(json.dumps(dict(zip(ARM.names, rows, strict=True))))
    shared = {"id": "mine", "use_degrees": use_degrees}
    stock = make_robot_from_config(
        SO101FollowerConfig(port=str(tmp_path / "port"), calibration_dir=path.parent, **shared)
    )
    ours = make_robot_from_config(
        SO106Config(
            robot="so101",
            namespace=rig.options.namespace,
            timeout_s=60,
            calibration_dir=tmp_path / "so106",
            **shared,
        )
    )
    assert list(ours.action_features) == list(stock.action_features)
    action = dict(zip(stock.action_features, stock.bus._normalize(TICKS).values(), strict=True))
    angles = [joint.angle(TICKS[joint.id]) for joint in load_calibration(path, ARM).joints]

    ours.connect()
    try:
        ours.arm.configure(contact_limit_n=100.0)  # A sim that is short of CPU lags as if held.
        assert ours.send_action(action) == pytest.approx(action)
        rig.wait(lambda: ours.get_observation() == pytest.approx(action, abs=1), "the arm")
        rig.wait(
            lambda: ours.arm.state.reference * ARM.gearing == pytest.approx(angles, abs=1e-4),
            "the reference",
        )
    finally:
        ours.disconnect()
