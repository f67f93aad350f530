"""Scene files as people save them, and with the mistakes that people make."""

import json

import pytest

from so106_core.clearance import PLANNER_MARGIN_M, Clearance
from so106_core.documents import read_document
from so106_core.errors import So106Error
from so106_core.scene import Obstacle, Scene
from so106_description.figures import load_figures
from so106_description.scene_file import example_scenes, load_scene

TEXT = """\
# Café corner
start: [0, -0.3, 0.2, 0.9, 0, 0]
obstacles:
  - name: façade
    box: [0.3, 2e-2, .25]
    position: [0.35, -0.1, 0.125]
  - {name: no, cylinder: [0.03, 0.1], position: [0, 1, 0], rotation: [0, 1.5, 0], mass: 0.1}
"""
SCENE = Scene(
    (
        Obstacle("façade", "box", (0.3, 0.02, 0.25), (0.35, -0.1, 0.125)),
        Obstacle("no", "cylinder", (0.03, 0.1), (0, 1, 0), (0, 1.5, 0), 0.1),
    ),
    (0, -0.3, 0.2, 0.9, 0, 0),
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my scene.yaml"


@pytest.mark.parametrize(
    "data",
    [
        *(TEXT.encode(code) for code in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("  ", "\t").encode(),
        TEXT.replace(": ", ":\u00a0").replace("-0", "\u22120").encode(),
        TEXT.replace("box", "Box").encode(),
        f"---\n{TEXT}name: corner\n---\n".encode(),
    ],
    ids=lambda _: "",
)
def test_a_file_reads_the_same_however_it_was_saved(path, data):
    path.write_bytes(data)
    assert load_scene(path) == SCENE


def test_json_reads_the_same_even_with_a_trailing_comma(path):
    path.write_text(TEXT, encoding="utf-8")
    text = json.dumps(read_document(path), indent="\t")
    for variant in (text, text[:-2] + ",\n}"):
        path.write_text(variant)
        assert load_scene(path) == SCENE


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("    position:", "    postion:", ["façade", "postion", "did you mean position"]),
        ("    position: [0.35, -0.1, 0.125]\n", "", ["façade", "position is missing"]),
        ("2e-2", "-0.02", ["façade", "box", "above 0"]),
        ("2e-2", "2 cm", ["façade", "box", "'2 cm'"]),
        ("2e-2, .25", "0,02, 0,25", ["façade", "three edge lengths"]),
        ("0.35", ".nan", ["façade", "position"]),
        ("0.35", "350", ["façade", "metres"]),
        ("1.5", "90", ["'no'", "rotation", "degrees"]),
        ("mass: 0.1", "sphere: 0.1", ["'no'", "sphere and cylinder"]),
        ("mass: 0.1", "mass: 0", ["'no'", "mass"]),
        ("mass: 0.1", "position: [1, 1, 1]", ["line 7", "position", "twice"]),
        ("name: no", "name: façade", ["façade", "twice"]),
        ("obstacles", "obstacle", ["did you mean obstacles"]),
        ("obstacles", "things", ["obstacles is missing"]),
        ("0.9", "52", ["start", "wrist_flex", "degrees"]),
        ("start:", "version: 2\nstart:", ["newer"]),
        (".25]", ".25", ["line 6", "not valid"]),
        ("2e-2", "[" * 100_000, ["nest"]),
        (TEXT, "", ["empty"]),
        (TEXT, "\x89PNG\0", ["not a text file"]),
        (TEXT, "obstacles: [" + "1, " * 501 + "]", ["501", "500"]),
        (TEXT, "#" * 1_000_001, ["1 MB"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_mistake_is_named_in_one_line(path, old, new, words):
    path.write_text(TEXT.replace(old, new), encoding="utf-8")
    with pytest.raises(So106Error) as error:
        load_scene(path)
    message = str(error.value)
    assert message.startswith(str(path)) and "\n" not in message
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TEXT + "units: cm", "ignoring the unknown key 'units'"),
        (TEXT + "obstacle: [{name: b}]", "'obstacle': did you mean obstacles?"),
        (TEXT.replace("0.35, -0.1", "35, -10"), "'façade' is centred 36.4 m from the base"),
    ],
    ids=lambda value: value[:10],
)
def test_a_likely_slip_opens_with_a_warning(path, caplog, text, words):
    path.write_text(TEXT, encoding="utf-8")
    assert load_scene(path) == SCENE and not caplog.text
    path.write_text(text, encoding="utf-8")
    assert load_scene(path, quiet=True) == load_scene(path)
    (warning,) = caplog.messages
    assert str(path) in warning and words in warning


def test_a_missing_file_is_named(path):
    with pytest.raises(So106Error, match=r"my scene\.yaml: there is no such file.*cube, .*shelf"):
        load_scene(path)


@pytest.mark.parametrize("name", example_scenes())
def test_the_examples_load_by_name_and_start_clear(name):
    scene = load_scene(name)
    assert min(Clearance(load_figures(), scene.obstacles).distances(scene.start)) > PLANNER_MARGIN_M
