"""Demonstrations, the environments, the ROS camera and the chunk rollout, in real LeRobot."""

import time
from threading import Event, Timer
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("lerobot", minversion="0.7")
pytest.importorskip("datasets")

import torch
from lerobot.cameras import make_cameras_from_configs
from lerobot.datasets import LeRobotDataset
from lerobot.envs import make_env
from lerobot.robots import make_robot_from_config
from lerobot.utils.feature_utils import hw_to_dataset_features

from lerobot_robot_so106 import (
    ChunkRollout,
    ChunkRolloutConfig,
    RosCameraConfig,
    SO106Config,
    SO106EnvConfig,
)
from lerobot_robot_so106.demonstrate import main
from running_stack import RunningStack
from so106_bringup.nodes import Options
from so106_bringup.startup import private_namespace
from so106_core.errors import So106Error

STATE = "observation.environment_state"


def test_demonstrations_load_and_match_the_environment(tmp_path, capsys):
    arguments = ["Reach-v0", str(tmp_path / "reach"), "--episodes", "2", "--seed", "7"]
    assert main(arguments) == 0
    dataset = LeRobotDataset("local/reach", tmp_path / "reach")
    assert dataset.num_episodes == 2
    assert dataset.meta.stats["observation.state"]["std"].min() >= 0.01
    (env,) = make_env(SO106EnvConfig(task="Reach-v0", cameras=[]))["Reach-v0"].values()
    seen, _ = env.reset(seed=7)
    env.close()
    for key in ("observation.state", STATE):
        assert np.array_equal(seen[key][0], dataset[0][key])
    assert main(arguments) == 1
    assert "exists already" in capsys.readouterr().err


def test_a_camera_may_pause_while_lerobot_does():
    import psutil

    options = Options(namespace=private_namespace("test"), scene="pick_place", realtime=False)
    topic = f"/{options.namespace}/camera/front/image_raw"
    (camera,) = make_cameras_from_configs({"front": RosCameraConfig(topic=topic)}).values()
    with RunningStack(options, only=("sim",)) as rig, camera:
        (drawing,) = psutil.Process(rig.pid("sim")).children()
        drawing.suspend()
        try:
            with pytest.raises(TimeoutError, match="fell silent"):
                rig.wait(lambda: camera.read_latest() is None, "the picture to grow old")
            time.sleep(0.6)  # As when it saves an episode.
        finally:
            Timer(0.1, drawing.resume).start()
        assert camera.read_latest().shape == (240, 320, 3)


class Turning:
    """In a policy's place: turns the base at 0.3 rad/s from wherever it is."""

    config = SimpleNamespace(input_features={STATE: SimpleNamespace(shape=(18,))})

    def __init__(self, on_call):
        self.on_call, self.batches = on_call, []

    def chunk_inference_spec(self):
        return SimpleNamespace(execution_steps=15)

    def predict_action_chunk(self, batch):
        self.batches.append(batch)
        self.on_call(len(self.batches))
        chunk = batch["observation.state"][:, None].repeat(1, 240, 1)
        chunk[0, :, 0] += 0.01 * torch.arange(1, 241).clamp(max=150)
        return chunk


def test_a_rollout_sends_chunks_and_a_dead_camera_holds_the_arm(tmp_path):
    import psutil

    namespace = private_namespace("test")
    options = Options(namespace=namespace, scene="pick_place", realtime=False)
    topic = f"/{namespace}/camera/front/image_raw"
    camera = RosCameraConfig(topic=topic, width=320, height=240, fps=30, timeout_s=60)
    settings = {"use_radians": True, "timeout_s": 60, "cameras": {"front": camera}}
    robot = make_robot_from_config(
        SO106Config(namespace=namespace, calibration_dir=tmp_path, **settings)
    )
    with RunningStack(options, only=("sim", "controller")) as rig, robot:
        (drawing,) = psutil.Process(rig.pid("sim")).children()
        policy, same = Turning(lambda calls: calls == 3 and drawing.kill()), lambda value: value
        engine = SimpleNamespace(control_thread_owns_policy=True, reset=bool)
        cfg = SimpleNamespace(fps=30, duration=30, device="cpu", task="", display_data=False)
        ctx = SimpleNamespace(
            runtime=SimpleNamespace(cfg=cfg, shutdown_event=Event()),
            hardware=SimpleNamespace(robot_wrapper=SimpleNamespace(inner=robot)),
            policy=SimpleNamespace(
                policy=policy, inference=engine, preprocessor=same, postprocessor=same
            ),
            processors=SimpleNamespace(
                robot_observation_processor=same, robot_action_processor=lambda pair: pair[0]
            ),
            data=SimpleNamespace(
                dataset_features=hw_to_dataset_features(robot.observation_features, "observation"),
                ordered_action_keys=list(robot.action_features),
            ),
        )
        strategy = ChunkRollout(ChunkRolloutConfig())
        strategy.setup(ctx)
        with pytest.raises(So106Error, match=r"camera.*front.*fell silent"):
            strategy.run(ctx)
        rig.wait(lambda: robot.arm.status().state == "holding", "the arm to hold")
        assert 0.05 < robot.arm.state.position[0] < 1.0  # The last chunk would end past 1.5.
        assert not cfg.return_to_initial_position
        assert policy.batches[0][STATE][0, :3].tolist() == pytest.approx(
            (0.34, -0.12, 0.015), abs=1e-3
        )
        assert policy.batches[0]["observation.images.front"].shape == (1, 3, 240, 320)
        strategy._connections.close()
