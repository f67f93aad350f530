"""`so106 report`, on the in-process stack."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from mcap.writer import Writer

from recorded_session import GOOD, MARKUP, NAMES, call, deliver, session, sway
from so106_core.errors import So106Error
from so106_core.interface.commands import Chunk
from so106_core.scene import Obstacle
from so106_lab.commands import report as command
from so106_lab.recording.writer import RecordingWriter
from so106_ros import topics
from so106_ros.wire.chunks import encode_chunk
from so106_ros.wire.tickets import dated, stamped

INTO_THE_TABLE = sway([0.2, 1.0, 0.0, 0.0, 0.0, 0.0])
TOO_FAST = sway([0.7, 0.0, 0.0, 0.0, 0.0, 0.0], hz=2.0)


def report(path, *options):
    call(command, path, *options)
    return json.loads(path.with_suffix(".json").read_text())


@pytest.fixture
def figures_of(tmp_path, monkeypatch):
    """Record what `act(session)` does, and return the report's figures. Plots are slow: none."""
    monkeypatch.setattr("so106_lab.report.page.render", lambda *_: "")

    def figures(act, **plant):
        with session(tmp_path / "run.mcap", **plant) as running:
            act(running)
        return report(tmp_path / "run.mcap")

    return figures


@pytest.mark.parametrize("how", ["joints", "chunks", "poses", "pose chunks"])
def test_a_sound_policy_on_a_sound_arm_is_not_blamed(figures_of, how):
    figures = figures_of(lambda s: s.follow(GOOD, how))
    assert figures["verdict"]["blame"] == "neither"
    assert figures["asked_vs_commanded"]["compared_s"] > 3.0
    assert figures["asked_vs_commanded"]["position_m"]["rms"] < 0.002
    assert 0.0002 < figures["commanded_vs_done"]["position_m"]["rms"] < 0.003
    assert (figures["latency_s"]["stream_lag"]["count"] == 0) == how.endswith("chunks")


@pytest.mark.parametrize("how", ["joints", "chunks", "poses"])
@pytest.mark.parametrize("path", [INTO_THE_TABLE, TOO_FAST], ids=["table", "fast"])
def test_a_wrong_policy_is_blamed(figures_of, path, how):
    figures = figures_of(lambda s: s.follow(path, how))
    assert figures["verdict"]["blame"] == "policy"
    gaps = [figures[side]["worst_second_m"] for side in ("asked_vs_commanded", "commanded_vs_done")]
    assert gaps[0] > 5 * gaps[1]


@pytest.mark.parametrize(("joint", "how"), [(1, "joints"), (2, "chunks"), (3, "poses")])
def test_a_weak_joint_is_blamed_by_name(figures_of, joint, how):
    stiffness = tuple(0.2 if i == joint else 1.0 for i in range(6))
    verdict = figures_of(lambda s: s.follow(GOOD, how), stiffness=stiffness)["verdict"]
    assert (verdict["blame"], verdict["joint"]) == ("arm", NAMES[joint])


@pytest.mark.parametrize("repeats", [1, 50])
def test_a_far_goal_is_judged_by_where_it_ends(figures_of, repeats):
    true_power_w = []

    def act(running):
        plant = running.stack.backend.plant
        for ms in range(40 * repeats + 2500):
            if ms % 40 == 0 and ms < 40 * repeats:
                running.joints([1.2], NAMES[:1])
            running.run(0.001)
            true_power_w.append(max(plant.effort[0] * plant.velocity[0], 0.0))

    figures = figures_of(act)
    assert figures["verdict"]["blame"] == "neither"
    assert figures["asked_vs_commanded"]["compared_s"] > 1.0
    (move,) = figures["moves"]["list"]
    assert move["ended_s"] == pytest.approx(0.5 + 0.85, abs=0.05)  # 1.2 rad at the limits.
    assert move["overshoot_m"] < 0.005 and move["settling_s"] < 1.0
    assert figures["latency_s"]["target_to_motion"]["max"] < 0.03
    # The torque falls between two goals, and is read at one moment of that sawtooth.
    assert 1.0 < figures["energy_j"]["shoulder_pan"] / (sum(true_power_w) / 1e3) < 2.0


def test_an_unknown_obstacle_shows_as_force_saturation_and_a_fault(figures_of):
    def act(running):
        block = Obstacle("block", "box", (0.3, 0.3, 0.08), (0.3, 0.0, 0.04))
        running.stack.backend.set_obstacles([block])
        running.stack.controller.configure(0.0, contact_limit_n=100.0)
        running.follow(sway([0, 0.4, 0, 0, 0, 0]), "chunks")

    figures = figures_of(act)
    assert figures["verdict"]["blame"] == "arm"
    assert figures["peak_force_n"]["true"] > 5 and figures["peak_force_n"]["estimated"] > 5
    assert figures["saturation"]["shoulder_lift"] > 0 == figures["saturation"]["wrist_roll"]
    assert figures["stops"]["list"][0]["state"] == "fault"


@pytest.mark.usefixtures("figures_of")  # It draws no plots.
def test_stops_and_refusals_are_listed_and_only_one_is_the_policys(eventful):
    figures = report(eventful)
    (stop,) = figures["stops"]["list"]
    assert (stop["state"], stop["duration_s"]) == ("stopped", pytest.approx(1.0, abs=0.02))
    assert [refusal["halted"] for refusal in figures["refusals"]["list"]] == [False, True]
    assert figures["verdict"]["blame"] == "policy" and len(figures["verdict"]["policy"]) == 1
    assert figures["latency_s"]["target_interval"]["median"] == pytest.approx(0.04, abs=1e-3)


def test_an_old_stop_excuses_no_refusal(figures_of):
    def act(running):
        for service in (running.stack.controller.stop, running.stack.controller.resume):
            service(running.stack.now_s)
            running.run(0.1)
        for wait_s in (1.0, 0.1):  # The first may have been sent before the resume.
            running.joints([0.0], ["elbow"])
            running.run(wait_s)

    figures = figures_of(act)
    assert [refusal["halted"] for refusal in figures["refusals"]["list"]] == [True, False]
    assert figures["verdict"]["blame"] == "policy"


@pytest.mark.parametrize("named_by", ["sending", "stamp", "arrival"])
@pytest.mark.parametrize("lost", [False, True])
def test_an_obeyed_command_is_in_the_recording_or_is_called_missing(figures_of, named_by, lost):
    def act(running):
        for pan in (0.02, 0.0):
            now_s = running.stack.now_s
            data = encode_chunk(Chunk(now_s, NAMES[:1], np.array([0.3]), np.array([[pan]])))
            data = {"sending": dated(data, now_s - 1e-3), "arrival": stamped(data, None)}.get(
                named_by, data
            )
            if not (lost and pan):
                running.recorder.add(topics.JOINT_TRAJECTORY, data)
            deliver(running.stack, topics.JOINT_TRAJECTORY, data)
            running.run(0.6)

    figures = figures_of(act)
    assert figures["missing"]["count"] == lost
    assert ("missing from the recording: 1" in figures["verdict"]["summary"]) == lost
    assert figures["verdict"]["summary"].startswith("The arm ") != lost


def test_the_page_stands_alone_and_shows_names_as_text(eventful):
    sync_api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("no Chromium")
    report(eventful)
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(eventful.with_suffix(".html").as_uri(), timeout=120_000)
        assert page.inner_text("h1") == eventful.name
        assert MARKUP in page.inner_text(".verdict")
        assert page.evaluate("[...document.images].map(i => i.naturalWidth)") == [1400] * 4
        assert len([url for url in requests if not url.startswith("data:")]) == 1
    command._check_replaceable(eventful.with_suffix(".html"), command._PAGE_MARK, "--out")


def test_it_needs_no_ros(eventful, tmp_path):
    code = (
        "import sys; sys.modules.update(rclpy=None, so106_ros=None);"
        "from argparse import Namespace;"
        "from so106_lab.commands.report import run;"
        "run(Namespace(file=sys.argv[1], out=sys.argv[2], json=None, tolerance=0.01, arm=None))"
    )
    subprocess.run([sys.executable, "-c", code, eventful, tmp_path / "out.html"], check=True)
    assert json.loads((tmp_path / "out.json").read_text())["version"] == 1


def test_a_file_cut_or_damaged_anywhere_reads_up_to_there(eventful, tmp_path, figures_of):
    whole, path, durations = eventful.read_bytes(), tmp_path / "cut.mcap", []
    for share in (0.2, 0.5, 0.8):
        at = int(share * len(whole))
        for data in (whole[:at], whole[:at] + bytes(3000) + whole[at + 3000 :]):
            path.write_bytes(data)
            figures = report(path)
            assert figures["cut_off"]
            durations.append(figures["duration_s"])
    assert 0.4 < durations[0] < durations[2] < durations[4]


def foreign(path):
    with open(path, "wb") as file:
        writer = Writer(file)
        writer.start()
        writer.add_message(writer.register_channel("/camera", "json", 0), 1, b"{}", 1)
        writer.finish()


def no_messages(path):
    with open(path, "wb") as file:
        RecordingWriter(file).close()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.touch(), "is empty"),
        (lambda path: path.mkdir(), "folder with 0 MCAP files"),
        (lambda path: path.write_text("time,q\n0,1\n"), "not an MCAP file"),
        (lambda path: path.write_bytes(b"SQLite format 3\0"), "ros2 bag convert"),
        (lambda path: path.write_bytes(b"\x89MCAP0\r\n\x01\x20"), "cut off before its first"),
        (no_messages, "holds no messages"),
        (foreign, "no recording of an SO-106.*'/camera'"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, make, cause):
    make(tmp_path / "bad.mcap")
    with pytest.raises(So106Error, match=f"bad.mcap.*{cause}"):
        report(tmp_path / "bad.mcap")
    assert not (tmp_path / "bad.html").exists()


def test_the_recording_is_never_overwritten_and_the_arm_must_be_in_it(eventful):
    with pytest.raises(So106Error, match="file of their own"):
        report(eventful, "--out", eventful)
    with pytest.raises(So106Error, match="'/left'"):
        report(eventful, "--arm", "right")


@pytest.mark.parametrize("suffix", [".json", ".html"])
def test_a_file_that_nobody_named_is_replaced_only_if_it_is_a_report(figures_of, tmp_path, suffix):
    own = tmp_path / f"run{suffix}"
    own.write_text('{"obstacles": []}')
    with pytest.raises(So106Error, match=f"run{suffix} exists"):
        figures_of(lambda _: None)
    assert own.read_text() == '{"obstacles": []}'
    report(tmp_path / "run.mcap", {".json": "--json", ".html": "--out"}[suffix], own)
    report(tmp_path / "run.mcap")


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(So106Error, match="no such file"):
        call(command, "~run.mcap")
