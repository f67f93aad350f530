"""`so106 fk`, `so106 ik` and `so106 workspace`."""

import argparse
import csv
import io
import json

import numpy as np
import pytest
from matplotlib.image import imread

from so106_core.errors import So106Error
from so106_ik import Kinematics, vector_from_pose
from so106_ik.commands import fk, ik, workspace

ARM = Kinematics()
NAMES = ARM.figures.arm_names
JOINTS = np.array([[0.0, -0.3, 0.2, 0.9, 0.0, 0.0], [0.125, -0.25, 0.21, 0.85, -0.05, 1.234]])
POSES = np.array([vector_from_pose(ARM.fk(q)) for q in JOINTS])
AXES = ("x", "y", "z", "rx", "ry", "rz")
HEADER, FIRST, SECOND = (",".join(map(str, row)) for row in (NAMES, *JOINTS))
CLEAN = f"time,{HEADER}\n0.0,{FIRST}\n0.1,{SECOND}\n"


@pytest.fixture
def run(capsys):
    def run(command, *words, status=0):
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        assert command.run(parser.parse_args(list(map(str, words)))) == status
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in words else out

    return run


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        path = tmp_path / "my recording.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


def column(text, names):
    return np.array([[float(row[n]) for n in names] for row in csv.DictReader(io.StringIO(text))])


@pytest.mark.parametrize("unit", ["rad", "deg", "norm"])
def test_ik_then_fk_returns_the_pose_in_every_unit(run, unit):
    answer = run(ik, *POSES[1], "--unit", unit, "--json")
    assert answer["status"] == "ok" and answer["version"] == 1
    assert run(fk, *answer["q"], "--unit", unit, "--json")["pose"] == pytest.approx(POSES[1])
    if unit == "deg":
        assert answer["q"] == pytest.approx(np.degrees(JOINTS[1]))


def test_all_lists_every_fold_and_one_can_be_named(run):
    pose = (0.3, 0, 0.3, 0, 1.5, "-1e-9")
    folds = [answer["fold"] for answer in run(ik, *pose, "--all", "--json")["answers"]]
    assert folds == ["front-up-direct", "front-up-flipped"]
    assert all(fold in run(ik, *pose, "--all") for fold in folds)
    assert run(ik, *pose, "--fold", folds[1], "--json")["fold"] == folds[1]


def test_no_answer_gives_the_cause_and_the_gap(run):
    assert "out of reach. The closest pose is 487" in run(ik, 1, 0, 0.3, 0, 1.57, 0, status=1)
    under_table = (0.25, 0, -0.05, 0, 3.14, 0, "--json")
    assert run(ik, *under_table)["status"] == "ok"
    assert run(ik, *under_table, "--clear", status=1)["status"] == "collision"


@pytest.mark.parametrize(
    ("command", "words", "cause"),
    [
        (fk, "45 0 0 0 0 0", "shoulder_pan: 45 is outside .* --unit deg"),
        (fk, "0 0 0", "give 6 numbers"),
        (fk, "0 0 0 0 0 one", "'one' is not a number"),
        (fk, "missing.csv", "cannot read it"),
        (ik, "0 0 nan 0 0 0", "finite"),
        (ik, "0.3 0 0.3 0 90 0", "looks like degrees"),
        (workspace, "--orientation sideways", "takes down, up"),
        (workspace, "--step 1e-6", "--step is 1e-06: give a number from 0.004"),
        (workspace, "--out picture.doc", "must end in"),
    ],
)
def test_bad_arguments_name_the_cause(run, command, words, cause):
    with pytest.raises(So106Error, match=cause):
        run(command, *words.split())


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "Bench run, 3 May\n\n# joints\n" + CLEAN.replace("\n", ",,\n,,,\n") + "  \n",
        CLEAN.replace(",", "  ").replace("-", "\u2212"),
        CLEAN.replace(HEADER, HEADER.replace("_", " ").title().replace(",", " [rad], ")),
        CLEAN.replace(HEADER, ",".join(f"{name}.pos" for name in NAMES)),
        CLEAN.replace("\n0.0,", "\ns" + ",rad" * 6 + "\n#N/A,"),
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
        f"{FIRST}\n{SECOND}",
    ],
)
def test_a_recording_reads_the_same_however_it_was_saved(run, saved, content):
    assert column(run(fk, saved(content)), AXES) == pytest.approx(POSES, abs=1e-8)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("0.85", "n/a"), "row 3, column wrist_flex: 'n/a' is not a number"),
        (CLEAN.replace("0.85", "1e999"), "row 3, column wrist_flex"),
        (CLEAN.replace(",1.234", ""), "row 3, column wrist_roll: the cell is empty"),
        (CLEAN.replace("0.21", "21"), "row 3, column elbow_flex: 21 is outside"),
        (CLEAN.replace(".", ","), "row 2 has 14 cells for 7 columns"),
        (CLEAN.replace("wrist_yaw", "gripper"), "no column wrist_yaw"),
        (CLEAN.replace("time", "wrist_yaw"), "wrist_yaw twice"),
        (CLEAN.replace("0.0,0.0,-", '"6 inch,0.0,-'), "line 2 has an unclosed quote"),
        (f'{HEADER},note\n{FIRST},"6 in\n{FIRST},b\n{SECOND},"8 in\n', "line 2 has an unclosed"),
        (CLEAN.replace("time", "a," * 4096), "row 1 is over the limit of 4096 columns"),
        (CLEAN + "," * 1_000_001, "limit of 1,000,000 characters"),
        (HEADER + ",a" * 4000 + f"\n{FIRST}" * 7000, "limit of 25,000,000 cells"),
        (HEADER, "no rows"),
        ("", "no header"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_recording_is_refused_by_row_and_column(run, saved, content, cause):
    with pytest.raises(So106Error, match=cause):
        run(fk, saved(content))


def test_a_numbered_label_is_kept_and_a_row_commented_out_is_told_of(run, saved, caplog):
    labelled = f'label,{HEADER}\n#1,{FIRST}\n# A note\n"two\nlines",{SECOND}\n'
    rows = run(fk, saved(labelled), "--json")["rows"]
    assert [row["label"] for row in rows] == ["#1", "two\nlines"] and not caplog.text
    rows = run(fk, saved(CLEAN + f"#2,{FIRST}\n"), "--json")["rows"]
    assert len(rows) == 2 and "start with #, from row 4" in caplog.text


def test_rotations_in_degrees_are_refused_unless_the_header_says_so(run, saved):
    row = "\n0.3,0,0.3,0,90,0\n"
    with pytest.raises(So106Error, match=r"row 2: .*looks like degrees.*ry_deg"):
        run(ik, saved("x,y,z,rx,ry,rz" + row))
    rows = run(ik, saved("x,y,z,rx_deg,ry_deg,rz_deg" + row), "--json")["rows"]
    assert rows[0]["ry"] == pytest.approx(np.pi / 2)


def test_a_recording_goes_there_and_back_with_its_other_columns(run, saved, tmp_path):
    source = saved(CLEAN.replace("0.1,", "=A1,"))
    poses, joints = tmp_path / "poses.csv", tmp_path / "joints.csv"
    run(fk, source, "--out", poses)
    run(ik, poses, "--unit", "deg", "--out", joints)
    rows = list(csv.DictReader(io.StringIO(joints.read_text())))
    assert [(row["time"], row["format_version"]) for row in rows] == [("0.0", "1"), ("'=A1", "1")]
    assert column(run(fk, joints), AXES) == pytest.approx(POSES, abs=1e-7)
    with pytest.raises(So106Error, match="header says deg"):
        run(fk, joints, "--unit", "rad")
    with pytest.raises(So106Error, match="would overwrite"):
        run(fk, source, "--out", source)


def test_a_recording_in_millimetres_with_a_pose_out_of_reach(run, saved):
    path = saved("x (mm),y (mm),z (mm),rx,ry,rz\n300,0,300,0,1.5,0\n900,0,300,0,1.5,0\n")
    rows = run(ik, path, "--json", status=1)["rows"]
    assert [row["status"] for row in rows] == ["ok", "out_of_reach"]
    assert rows[1]["position_gap_m"] == pytest.approx(0.39, abs=0.02)


def test_workspace_answers_for_a_point(run):
    near = run(workspace, 0.25, 0, 0.05, "--json")
    assert near["reachable"] and near["in_orientation"] and not near["dexterous"]
    assert (
        pytest.approx(np.array([[0, 0, -1], [0.25, 0, 0.05]]), abs=1e-8)
        == ARM.fk(near["example"]["q"])[:3, 2:].T
    )
    far = run(workspace, 0.5, 0, 0.15, "--json")
    assert far["reachable"] and not far["in_orientation"]
    assert "Not reachable" in run(workspace, 0.6, 0, 0.15)
    assert not run(workspace, 0.25, 0, -0.02, "--json")["reachable"]
    bare = run(workspace, 0.17, 0, 0.15, "--frame", "flange", "--ignore-collisions", "--json")
    assert bare["dexterous"]


def test_workspace_draws_a_picture(run, tmp_path):
    summary = run(workspace, "--step", 0.05, "--out", tmp_path / "w.png", "--json")
    assert imread(tmp_path / "w.png").std() > 0.05
    top = summary["top"]
    assert 0 < top["in_orientation_m2"] < top["reachable_m2"] < np.pi * 0.55**2
