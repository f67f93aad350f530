"""The one reader, its bounds, and writing."""

import json
from pathlib import Path

import pytest

from so106_core.documents import (
    check_writable,
    read_document,
    read_text,
    user_path,
    write_atomically,
)
from so106_core.errors import So106Error

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


@pytest.fixture
def read(path):
    def read(text):
        path.write_text(text, encoding="utf-8")
        return read_document(path)

    return read


@pytest.mark.parametrize(
    "word", ["façade", "é", "20°", "€5 – ×3", "½ ¾", "−1,−2,−3", "a\u200bb", "壁"]
)
def test_a_short_file_is_never_taken_for_another_encoding(path, word):
    for text in (f"# {word}\nmass: 1.2\n", f"obstacles:\n- {{name: {word}, sphere: 0.02}}\n"):
        for encoding in ENCODINGS:
            if (data := text.encode(encoding, "ignore")).decode(encoding) == text:
                path.write_bytes(data)
                assert read_text(path) == text, encoding


def test_scalars_are_those_of_yaml_1_2(read):
    assert read("[1e-3, 010, .5, True, ~]") == [0.001, 10, 0.5, True, None]
    words = ["yes", "no", "on", "off", "1:30", "1_2", "2024-01-01", "="]
    assert read(f"[{', '.join(words)}]") == words


def test_aliases_and_merges_are_written_out(read):
    found = read("a: &a {x: 1, y: 1}\nb: &b {<<: *a, y: 2}\nc: {<<: [*b, {x: 3, z: 3}]}\nd: *a")
    assert found["c"] == {"x": 1, "y": 2, "z": 3} and found["d"] == {"x": 1, "y": 1}


def test_json_and_near_json(read):
    assert read(json.dumps({"name": "🧱"}, indent="\t")) == {"name": "🧱"}
    assert read("{\n\t// A note\n\t“a”:\t[1, −2,],\n}") == {"a": [1, -2]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"name": "wall", "a": 1, "a": 2}', "in 'wall', the key 'a' is given twice"),
        ("a: &a [*a]", "aliases expand it past the limit of 1 MB"),
        (f"- &a {'x' * 10_000}\n" + "- *a\n" * 100, "aliases expand"),
        ("a: *b", "undefined alias"),
        ("a: {<<: 3}", "file: "),
        ("a: !!python/name:os.getcwd", "line 1: not valid"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_document_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(So106Error, match=cause):
        read(text)


def test_a_tilde_is_the_home_folder_only_where_it_can_be(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert (user_path("~/a"), user_path("~run")) == (tmp_path / "a", Path("~run"))


def test_an_output_is_checked_without_making_anything(path):
    check_writable(path / "new" / "folders.png", picture=True)
    assert not path.exists()
    path.write_text("old")
    check_writable(path)
    for bad in (path.parent, path / "inside"):
        with pytest.raises(So106Error, match="cannot write"):
            check_writable(bad)


def test_a_failed_write_leaves_the_old_file_whole(path):
    write_atomically(path, "old")
    with pytest.raises(UnicodeEncodeError):
        write_atomically(path, "new \udc80")
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(So106Error, match="cannot write"):
        write_atomically(path / "inside", "text")
