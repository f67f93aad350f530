"""Programs and files from release cf8469f still work. released/README.md says what is kept."""

import hashlib
import inspect
import json
import re
import runpy
import shutil
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import get_type_hints

import pytest

RELEASED = Path(__file__).with_name("released")
ROOT, FILES = Path(__file__).parents[2], RELEASED / "files"
DIGEST = "5dce24552b4990f5"

# Each example, what it must print, and the test file that runs today's copy of it.
EXAMPLES = {
    "pick_and_place.py": ("Placed", "test_client.py"),
    "first_move.py": ("The tool is at", "test_client.py"),
    "policy_node.py": ("steps were used", "test_client.py"),
    "wipe_table.py": ("Pushed with", "test_client.py"),
    "learn_ik.py": ("one fold", "test_eval_experiments.py"),
}
SNIPPETS = {
    "arm_1.py": "",
    "arm_2.py": "",
    "evaluation_1.py": r"\[0\.\d+, 0\.\d+\]",
    "kinematics_1.py": r"\[.*\] front-up-direct 0\.\d+",
    "simulation_1.py": r"\[.*\]",
}


def rows(name):
    return [line.split() for line in (RELEASED / name).read_text().splitlines()]


def so106(*words):
    return resolve_name("so106_bringup.cli:main")([str(word) for word in words])


def test_the_released_files_are_unchanged():
    paths = [path for path in RELEASED.rglob("*.*") if path.suffix not in (".pyc", ".md")]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths)))
    assert digest.hexdigest()[:16] == DIGEST


@pytest.mark.parametrize("line", (RELEASED / "api.txt").read_text().splitlines())
def test_a_name_imports_and_takes_its_old_arguments(line):
    name, called, arguments = line.removesuffix(")").partition("(")
    found = resolve_name(name)
    if not called:
        return
    signature = inspect.signature(found)
    if "self" in signature.parameters:
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
    old = [word for word in arguments.split(", ") if word]
    names = [word.strip("*=") for word in old if word != "*"]
    positional = names[: next((i for i, word in enumerate(old) if word[0] == "*"), len(old))]
    assert list(signature.bind(*positional).arguments) == positional
    signature.bind(**dict.fromkeys(names))
    signature.bind(**dict.fromkeys(word for word in old if word.isidentifier()))


def test_what_calls_return_keeps_its_attributes():
    arm = resolve_name("so106_ros:Arm")
    schema = "joints units lower upper max_velocity max_acceleration max_jerk max_effort mode"
    schema += " speed_scale kp kd ki stiffness calibrated identified tool"
    assert set(schema.split()) <= set(get_type_hints(get_type_hints(arm.schema.fget)["return"]))
    assert {"state", "values"} <= set(get_type_hints(get_type_hints(arm.status)["return"]))

    figures = resolve_name("so106_description.figures:load_figures")()
    plant = resolve_name("so106_sim.backend:SimBackend")(figures).plant
    names = "position velocity effort tool_pose loose_poses contacts contact_wrench push hold"
    assert [name for name in [*names.split(), "block_jaws"] if not hasattr(plant, name)] == []
    assert set(resolve_name("so106_ik:Kinematics")().figures.poses) >= {"home", "park"}

    errors = "so106_description.errors:"
    for error in (errors + "Refusal", "so106_ros.client:MotionFailed"):
        assert issubclass(resolve_name(error), resolve_name(errors + "So106Error"))
    assert issubclass(resolve_name(errors + "Refusal"), ValueError)


@pytest.mark.parametrize("name", SNIPPETS)
def test_a_snippet_of_the_docs_runs(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(RELEASED / "snippets" / name))
    assert re.fullmatch(SNIPPETS[name], capsys.readouterr().out.strip(), re.DOTALL)


@pytest.fixture(scope="module")
def rig(start_rig):
    with start_rig(scene="cube") as running:
        yield running


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, request, monkeypatch, capsys):
    """Unless today's is the same to the byte, and another test runs that."""
    released, today = RELEASED / "examples" / name, ROOT / "examples" / name
    words, test_file = EXAMPLES[name]
    run_elsewhere = any(f'"{name}"' in p.read_text() for p in ROOT.glob(f"*/test/{test_file}"))
    if run_elsewhere and today.exists() and today.read_bytes() == released.read_bytes():
        return
    if "Arm(" in released.read_text():
        namespace = request.getfixturevalue("rig").options.namespace
        monkeypatch.setattr(sys, "argv", [name, namespace])
        with resolve_name("so106_ros:Arm")(namespace, timeout_s=60) as arm:
            arm.resume()  # One example's failure must not be the next one's too.
            arm.home()
    runpy.run_path(str(released), run_name="__main__")
    assert words in capsys.readouterr().out


def test_the_example_sweep_scores_the_example_policy(tmp_path):
    sweep, policy = (RELEASED / "examples" / name for name in ("eval_sweep.yaml", "eval_policy.py"))
    brief = "--set observation_delay_s=0 --set chunk_length=10 --episodes 1 --jobs 1"
    out = tmp_path / "results.json"
    options = "--policy", f"{policy}:toward_goal", "--out", out, *brief.split()
    assert so106("eval", sweep, *options) == 0
    assert [cell["success_rate"] for cell in json.loads(out.read_text())["cells"]] == [1.0]


@pytest.mark.parametrize("row", rows("commands.txt"), ids=lambda row: row[0])
def test_a_command_keeps_its_flags(row, capsys):
    with pytest.raises(SystemExit):
        so106(row[0], "--help")
    assert set(row[1:]) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


@pytest.mark.parametrize(("package", "name", "module"), rows("executables.txt"))
def test_an_executable_is_still_installed(package, name, module):
    target = re.search(rf'"{name} = ([\w.:]+)"', (ROOT / package / "setup.py").read_text())
    assert target and resolve_name(target[1]) is resolve_name(f"{module}:main")


def test_each_executable_starts_by_python_m():
    """Each gets as far as refusing its arguments, in its own name."""
    bad = ["--ros-args", "-r", "__ns:=/released", "-p", "tool:=spoon"]
    with ExitStack() as children:
        started = {}
        for _, name, module in rows("executables.txt"):
            child = subprocess.Popen([sys.executable, "-m", module, *bad], stderr=subprocess.PIPE)
            started[name] = children.enter_context(child)
            children.callback(child.kill)
        for name, child in started.items():
            said = child.communicate(timeout=120)[1].decode()
            assert ("so106: no command" if name == "so106" else f"so106 {name}: ") in said


@pytest.mark.parametrize("name", ["sim", "hardware", "teleop"])
def test_a_launch_file_is_there_and_so_is_what_the_old_one_imports(name):
    assert (ROOT / "so106_bringup" / "launch" / f"{name}.launch.py").is_file()
    assert find_spec("so106_bringup.launching")
    pytest.importorskip("launch_ros", reason="launch_ros comes with a ROS 2 install")
    old = runpy.run_path(str(RELEASED / "launch" / f"{name}.launch.py"))
    arguments = old["generate_launch_description"]().get_launch_arguments()
    assert {"scene", "tool", "namespace", "port"} <= {argument.name for argument in arguments}


def test_its_calibration_and_model_open_whole():
    model = resolve_name("so106_description.identified:figures_for")(
        "gripper", FILES / "model.yaml"
    )
    assert model.delay_s == 0.020789
    assert [joint.servo.stiffness for joint in model.joints[:2]] == pytest.approx(
        [32.068086, 33.765369]
    )
    assert model.joints[1].link.com.tolist() == [0.038589, 0.0, 0.205329]

    load = resolve_name("so106_control.feetech.calibration_file:load_calibration")
    calibration = load(FILES / "calibration.json", model)
    written = json.loads((FILES / "calibration.json").read_text())["joints"]
    read = {j.name: {key: getattr(j, key) for key in written[j.name]} for j in calibration.joints}
    assert calibration.confirmed and read == written


def test_its_scene_sweep_and_randomisation_open_whole(caplog, tmp_path):
    scene = resolve_name("so106_description.scene_file:load_scene")(FILES / "scene.yaml")
    assert [one.size for one in scene.obstacles] == [(0.3, 0.02, 0.24), (0.033, 0.115), (0.02,)]
    assert scene.start[0] == -0.9 and len(scene.fixed) == 2 and not caplog.text

    load_sweep = resolve_name("so106_lab.evaluation:load_sweep")
    sweep = load_sweep(FILES / "sweep.yaml")
    assert (len(sweep.points()), sweep.randomisation.ranges["mass"]) == (6, (0.9, 1.2))
    (tmp_path / "sweep").write_text(json.dumps({"randomisation": f"{FILES}/randomisation.yaml"}))
    plant = load_sweep(tmp_path / "sweep").randomisation.draw(0)
    assert (plant.payload_kg, plant.extra_delay_s) == (0.1, pytest.approx(0.0032382756))


def test_its_recording_is_reported_whole(tmp_path):
    assert so106("report", shutil.copy(FILES / "run.mcap", tmp_path)) == 0
    report = json.loads((tmp_path / "run.json").read_text())
    assert (report["duration_s"], report["targets"]) == (14.1, {"joint_trajectory": 18})
    assert not report["cut_off"] and not report["unreadable"]
    assert report["verdict"]["blame"] == "neither" and not report["missing"]["count"]
