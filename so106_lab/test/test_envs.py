"""The Gymnasium environments."""

import numpy as np
import pytest

pytest.importorskip("gymnasium")

import gymnasium
from gymnasium.utils.env_checker import check_env

import so106_lab.envs  # noqa: F401
from expert_episodes import ENVIRONMENTS, RANGES, expert_episode
from so106_core.errors import So106Error
from so106_lab.evaluation import Sweep, evaluate

# Actions are in SI units, which the checker would rather see scaled to ±1.
pytestmark = pytest.mark.filterwarnings("ignore:.*symmetric and normalized")


def make(name="PickPlace", **options):
    return gymnasium.make(f"so106/{name}-v0", **options)


@pytest.mark.parametrize(
    ("name", "action"),
    [("PickPlace", "joint_position"), ("Reach", "tool_delta"), ("Wipe", "impedance")],
)
def test_gymnasiums_own_checker_passes(name, action):
    check_env(make(name, action=action).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("name", "action"),
    [(name, "joint_position") for name in ENVIRONMENTS]
    + [("PickPlace", "tool_delta"), ("Peg", "impedance")],
)
def test_the_expert_succeeds_on_a_randomised_arm(name, action):
    info = expert_episode(make(name, action=action, randomisation=RANGES), seed=3)
    assert info["is_success"], info
    assert info["metrics"]["refusals"] == 0
    assert (info["metrics"]["peak_force_n"] > 0) == (name != "Reach")


@pytest.mark.parametrize(
    ("name", "action"),
    [("Reach", "tool_delta"), ("Stack", "joint_position"), ("Wipe", "impedance")],
)
def test_the_expert_succeeds_on_the_so101(name, action):
    env = make(name, action=action, robot="so101")
    assert env.observation_space["agent_pos"].shape == (6,)
    assert expert_episode(env, seed=3)["is_success"]


def test_a_stiff_expert_wipes_by_feel_inside_the_contact_limit():
    info = expert_episode(make("Wipe", randomisation=RANGES), seed=19)
    assert info["is_success"] and info["metrics"]["peak_force_n"] < 10, info


def test_eval_runs_the_same_task():
    sweep = Sweep(fixed={"task": "stack", "control_rate_hz": 100, "duration_s": 9}, episodes=1)
    assert evaluate(sweep)["cells"][0]["episodes"][0]["success"]


def test_a_seed_repeats_exactly_whatever_came_before():
    def trace(env, seed):
        rows = [env.reset(seed=seed)[0]]
        rows += [env.step(env.unwrapped.expert_action())[0] for _ in range(20)]
        return np.array([np.concatenate(list(row.values())) for row in rows])

    env = make(randomisation=RANGES)
    first, plant = trace(env, 1), env.unwrapped.stack.backend.plant.settings
    assert not np.array_equal(trace(env, 2), first)
    assert env.unwrapped.stack.backend.plant.settings != plant
    assert np.array_equal(trace(env, 1), first)
    assert np.array_equal(trace(make(randomisation=RANGES), 1), first)


def test_holding_still_fails_when_the_time_is_up():
    env = make(duration_s=1)
    start = env.reset(seed=0)[0]["agent_pos"]
    steps = [env.step(start) for _ in range(30)]
    assert [step[3] for step in steps] == [False] * 29 + [True]
    assert not any(step[1] or step[2] or step[4]["is_success"] for step in steps)
    assert steps[-1][4]["shortfall"] == "the cube is not on the plate"
    assert env.unwrapped.time_s == pytest.approx(1.0)


def test_the_guard_keeps_a_policy_off_the_table_and_says_so():
    env = make("Reach")
    action = env.reset(seed=0)[0]["agent_pos"].copy()
    action[1] += 1.2
    info = [env.step(action) for _ in range(60)][-1][4]
    assert "table" in info["guard"] and info["metrics"]["guarded_s"] > 0.5
    assert info["metrics"]["peak_force_n"] < 1.0


def test_a_stop_ends_the_episode_with_its_cause():
    env = make("Reach")
    start = env.reset(seed=0)[0]["agent_pos"]
    env.unwrapped.stack.controller.stop(env.unwrapped.stack.now_s, "a test")
    _, reward, terminated, _, info = env.step(start)
    assert (reward, terminated, info["shortfall"]) == (0.0, True, "stopped: a test")
    assert info["metrics"]["refusals"] == 1


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_vector_environments_match_single_ones(mode):
    envs = gymnasium.make_vec("so106/PickPlace-v0", 2, vectorization_mode=mode)
    start = envs.reset(seed=5)[0]["agent_pos"]
    seen, *_, info = envs.step(start)
    envs.close()
    env = make()
    env.reset(seed=6)
    assert np.array_equal(seen["environment_state"][1], env.step(start[1])[0]["environment_state"])
    assert info["is_success"].tolist() == [False, False]


def test_a_scene_of_your_own(tmp_path):
    (tmp_path / "raised.py").write_text("def test(objects, tool):\n    return tool[2, 3] > 0.15\n")
    spread = {"cube": (0.02, 0.02, 0)}
    env = make("Scene", scene="cube", success=f"{tmp_path}/raised.py:test", spread=spread)
    one, other = (env.reset(seed=seed)[0] for seed in (0, 1))
    assert 0 < np.abs(one["environment_state"] - other["environment_state"])[:2].max() < 0.04
    assert not env.step(other["agent_pos"])[4]["is_success"]
    other["agent_pos"][1] -= 0.3
    assert any(env.step(other["agent_pos"])[4]["is_success"] for _ in range(45))
    with pytest.raises(So106Error, match="no scripted expert"):
        env.unwrapped.expert_action()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("Reach", {"action": "tool_deltas"}, "did you mean tool_delta"),
        ("Reach", {"cameras": ["top"]}, "choose from wrist, front"),
        ("Reach", {"image_size": 96}, "height, width"),
        ("Peg", {"robot": "so101"}, "needs parallel jaws"),
        ("Reach", {"fps": 0}, "fps is 0"),
        ("Reach", {"stifness": 3}, "did you mean stiffness"),
        ("Reach", {"randomisation": {"mass": (2, 1)}}, "low, high"),
        ("Scene", {"scene": "cube", "spread": {"ball": (0, 0, 0)}}, "unknown object"),
        ("Scene", {"scene": "cube", "success": 3}, "must be a function"),
    ],
)
def test_a_wrong_argument_is_named(name, options, cause):
    with pytest.raises(So106Error, match=cause):
        make(name, **options)


@pytest.mark.parametrize("action", [[0.0] * 3, [np.nan] * 7, "up"])
def test_a_wrong_action_is_refused_and_no_time_passes(action):
    env = make("Reach").unwrapped
    env.reset(seed=0)
    with pytest.raises(So106Error, match="7 finite numbers"):
        env.step(action)
    assert env.time_s == 0


def test_pictures_agree_with_the_cameras_geometry():
    from so106_description.cameras import BUILT_IN

    env = make(cameras=["wrist", "front"], render_mode="rgb_array").unwrapped
    try:
        env.reset(seed=0)
    except So106Error as error:
        pytest.skip(str(error))
    for _ in range(42):  # To above the cube, with the jaws open.
        seen = env.step(env.expert_action())[0]
    assert seen in env.observation_space
    assert np.array_equal(env.render(), seen["pixels"]["front"])
    plant = env.stack.backend.plant
    env.close()
    for name, camera in BUILT_IN.items():
        pose = plant.tool_pose() @ camera.pose if name == "wrist" else camera.pose
        x, y, z, _ = np.linalg.solve(pose, plant.loose_poses()["cube"][:, 3])
        red, _, blue = seen["pixels"][name].astype(int).transpose(2, 0, 1)
        found = np.argwhere(blue > red + 70).mean(axis=0)
        wanted = camera.focal_px * np.array([y, x]) / z + (119.5, 159.5)
        assert found == pytest.approx(wanted, abs=4), name
