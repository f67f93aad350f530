"""Sweep files, options and policies that are wrong, or merely untidy."""

import argparse
import json
from pathlib import Path

import numpy as np
import pytest

from so106_core.errors import So106Error
from so106_lab.commands import eval as command
from so106_lab.evaluation import Sweep, evaluate, load_sweep
from so106_lab.evaluation.condition import SETTINGS
from so106_lab.evaluation.metric_names import METRICS

BRIEF = ["--set", "duration_s=0.3", "--episodes", "1", "--jobs", "1"]
CLEAN = "episodes: 3\nset:\n  task: wipe\nsweep:\n  inference_delay_s: [0.001, 0.1]\n"


def run(*arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args([str(one) for one in arguments]))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.001", "1e-3").replace("wipe", "Wipe").replace("  ", "\t").encode(),
        b'{"episodes": "3", "set": {"task": "wipe"}, "randomisation": null,'
        b' "sweep": {"inference_delay_s": ["0.001", 0.1]}}',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "sweep").write_bytes(data)
    wanted = Sweep({"inference_delay_s": [0.001, 0.1]}, {"task": "wipe"}, episodes=3)
    assert load_sweep(tmp_path / "sweep") == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a sweep"),
        ("sweep: {kp: [1, 2}", "line 1"),
        ("version: 2", "only version 1"),
        ("sweeps: {}", "did you mean sweep"),
        ("task: wipe", "under `set:` or `sweep:`"),
        ("sweep: [kp]", "settings by name"),
        ("sweep: {chunk_lenght: [1]}", "did you mean chunk_length"),
        ("sweep: {kp: []}", "no values"),
        ("sweep: {kp: [10, 10.0]}", "twice"),
        ("sweep: {kp: [.nan]}", "kp is nan"),
        ("sweep: {kp: [-5]}", "kp is -5.0: give a number from"),
        ("set: {kp: [1, 2, 3]}", "one value or 6"),
        ("set: {task: juggle}", "choose from reach"),
        ("set: {task: [wipe, peg]}", "several values"),
        ("set: {inference_delay_s: 100}", "0 to 2 s"),
        ("set: {inference_delay_s: true}", "0 to 2 s"),
        ("set: {chunk_length: 2.5}", "whole number"),
        ("set: {control_rate_hz: 300}", "try 333.3"),
        ("set: {plant.mass: 0}", "the plant's mass"),
        ("set: {kp: 5}\nsweep: {kp: [6]}", "both set and swept"),
        ("set: {interface: impedance}\nsweep: {gravity_compensation: [true, false]}", "falls"),
        ("episodes: 0", "episodes is 0"),
        ("episodes: 99999\nsweep: {kp: [1, 2]}", "the limit is 100,000"),
        ("randomisation: {mass: [2, 1]}", "low, high"),
        ("randomisation: absent.yaml", "absent.yaml: cannot read"),
    ],
)
def test_a_wrong_file_is_refused_in_one_line_with_the_cause(tmp_path, text, cause):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(So106Error, match=rf"s\.yaml: .*{cause}") as caught:
        load_sweep(tmp_path / "s.yaml")
    assert "\n" not in str(caught.value)


def test_options_go_on_top_of_the_file_and_everything_is_written(tmp_path, capsys):
    (tmp_path / "ranges.yaml").write_text("payload_kg: [0.05, 0.1]")
    (tmp_path / "s.yaml").write_text(CLEAN + "randomisation: ranges.yaml")
    out, plot = tmp_path / "new" / "r.json", tmp_path / "r.png"
    options = ["--set", "inference_delay_s=0", "--sweep", "kp=20,[9,8,7,6,5,4],default"]
    assert run(tmp_path / "s.yaml", *options, *BRIEF, "--out", out, "--plot", plot) == 0
    document = json.loads(out.read_text())
    assert (document["format"], document["version"], document["complete"]) == (
        "so106 eval",
        1,
        True,
    )
    assert [cell["settings"]["kp"] for cell in document["cells"]] == [20, [9, 8, 7, 6, 5, 4], None]
    assert 0.05 < document["cells"][0]["episodes"][0]["plant"]["payload_kg"] < 0.1
    assert list(document["cells"][0]["metrics"]) == list(METRICS)
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert "left the strip unwiped" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "task"], "give NAME=VALUE"),
        (["--set", "kp=1,2"], "several values"),
        (["--sweep", "kp=1", "--sweep", "kp=2"], "twice"),
        (["--metric", "sag"], "unknown metric"),
        (["--plot", "a.png"], "one to three"),
        (["--sweep", "kp=5", "--plot", "a.txt"], "must end in"),
        (["s.yaml", "--out", "./s.yaml"], "already uses"),
        (["--out", "."], "cannot write"),
        (["--out", "s.yaml/r.json"], "cannot write"),
        (["--jobs", "0"], "1 or more"),
        (["--policy", "p.py"], "file.py:name"),
        (["--policy", "absent.py:act"], "no such policy file"),
        (["--policy", "p.py:absent"], "no function"),
        (["--policy", "p.py:raises"], r"ZeroDivisionError.*p\.py, line 1"),
        (["--policy", "p.py:short"], r"shape \(5,\)"),
        (["--policy", "p.py:silent"], "a NoneType"),
    ],
)
def test_a_wrong_option_or_policy_names_its_cause(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    Path("s.yaml").write_text(CLEAN)
    answers = {"raises": "1 / 0", "short": "[0] * 5", "silent": "None"}
    Path("p.py").write_text("".join(f"{name} = lambda _: {a}\n" for name, a in answers.items()))
    with pytest.raises(So106Error, match=cause):
        run(*BRIEF, *arguments)
    assert Path("s.yaml").read_text() == CLEAN


def test_an_interrupted_run_keeps_the_episodes_that_had_ended(tmp_path):
    (tmp_path / "p.py").write_text(
        "class Tired:\n"
        "    episodes = 0\n"
        "    def reset(self):\n"
        "        self.episodes += 1\n"
        "    def __call__(self, seen):\n"
        "        if self.episodes == 3:\n"
        "            raise KeyboardInterrupt\n"
        "        return seen.reference\n"
    )
    out = tmp_path / "r.json"
    out.write_text("an earlier run")
    with pytest.raises(KeyboardInterrupt):
        run(*BRIEF, "--episodes", 5, "--policy", tmp_path / "p.py:Tired", "--out", out)
    assert out.read_text() == "an earlier run"
    document = json.loads((tmp_path / "r.partial-1.json").read_text())
    assert (document["complete"], len(document["cells"][0]["episodes"])) == (False, 2)


@pytest.mark.parametrize(("value", "cause"), [(45.0, "degrees"), (np.nan, "finite")])
def test_actions_that_the_arm_would_refuse_are_counted_and_move_nothing(value, cause):
    sweep = Sweep(fixed={"duration_s": 0.5}, episodes=1)
    episode = evaluate(sweep, lambda _: np.full((5, 6), value))["cells"][0]["episodes"][0]
    assert cause in episode["last_refusal"]
    assert episode["metrics"]["refusals"] == 3
    assert episode["metrics"]["energy_j"] < 0.01


def test_a_policy_that_cannot_reach_other_processes_is_refused_at_once():
    with pytest.raises(So106Error, match="one job"):
        evaluate(Sweep(), lambda seen: seen.reference, jobs=2)


def test_the_manual_names_every_setting_and_metric():
    page = (Path(__file__).parents[2] / "docs" / "evaluation.md").read_text(encoding="utf-8")
    names = [name for name in (*SETTINGS, *METRICS) if not name.startswith("plant.")]
    assert [name for name in names if f"`{name}`" not in page] == []
