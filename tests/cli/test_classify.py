import csv
import json

import pytest

from cvr_llm.graphs.recognition import graph
from tests.helpers import COLOURS, write_class_directories, write_solid_image

LABELS = ("--labels", ",".join(COLOURS))


def list_images(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*.png"))


def test_cli_matches_graph(cvr, tmp_path):
    directory = write_class_directories(tmp_path / "in")
    assert cvr("classify", directory, *LABELS, "--out", tmp_path / "a.jsonl").status == 0
    rows = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert rows == graph.invoke({"paths": [directory], "labels": COLOURS})["predictions"]


def test_unused_descriptions_warning(cvr, tmp_path):
    (tmp_path / "d.json").write_text(json.dumps({name: [f"All {name}."] for name in COLOURS}))
    command = (
        "classify",
        write_solid_image(tmp_path / "a.png"),
        *LABELS,
        "--descriptions",
        tmp_path / "d.json",
    )
    assert "uses no descriptions" in cvr(*command, "--method", "name").err
    assert "uses no descriptions" not in cvr(*command).err


def test_csv_error_row_and_formula_escaping(cvr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_solid_image(tmp_path / "=1+1.png")
    (tmp_path / "broken.png").touch()
    assert cvr("classify", ".", "--labels", "@red,blue", "--out", "a.csv").status == 1
    header, valid, broken = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert [*header[:3], header[-1]] == ["path", "label", "confidence", "error"]
    assert (valid[:2], valid[-1]) == (["'=1+1.png", "'@red"], "")
    assert "not a JPEG" in broken[-1]


@pytest.mark.parametrize("flags", [(), ("--link",)])
def test_repeated_sort_is_idempotent(cvr, tmp_path, flags):
    for name, colour in [("a/x.png", "red"), ("b/x.png", "darkred"), ("y.png", "blue")]:
        write_solid_image(tmp_path / name, colour)
    out = tmp_path / "sorted"
    write_solid_image(out / "red" / "x.png", "firebrick")  # Not written by a sort.
    for _ in range(2):
        assert (
            cvr("classify", tmp_path, "--labels", "red,blue", "--sort-into", out, *flags).status
            == 0
        )
        assert list_images(out) == ["blue/y.png", "red/x (2).png", "red/x (3).png", "red/x.png"]
    cvr("classify", tmp_path, "--labels", "../red,sky/blue", "--sort-into", out, *flags)
    red_paths = ["_red/x (2).png", "_red/x (3).png", "_red/x.png"]
    assert list_images(out) == [*red_paths, "red/x.png", "sky_blue/y.png"]
    assert len(list_images(tmp_path)) == 8


def test_sort_keeps_edited_copy(cvr, tmp_path):
    original, out = write_solid_image(tmp_path / "in" / "x.png"), tmp_path / "out"
    cvr("classify", original, "--labels", "red", "--sort-into", out)
    write_solid_image(out / "red" / "x.png", "pink")
    cvr("classify", original, "--labels", "crimson", "--sort-into", out)
    assert list_images(out) == ["crimson/x.png", "red/x.png"]


def test_sort_replaces_links_and_moves_changed_file(cvr, tmp_path):
    original, out = tmp_path / "in" / "x.png", tmp_path / "out"
    for colour, flags in [("red", ["--link"]), ("blue", ["--link"]), ("blue", [])]:
        cvr("classify", write_solid_image(original, colour), *LABELS, "--sort-into", out, *flags)
        assert list_images(out) == [f"{colour}/x.png"]
        assert (out / colour / "x.png").is_symlink() == bool(flags)
    write_solid_image(out / "unrelated.png")
    assert "2 files" in cvr("classify", tmp_path, *LABELS).err


def test_inputs_are_not_overwritten(cvr, tmp_path):
    (labels_file := tmp_path / "labels.csv").write_text("red\nblue\n")
    result = cvr(
        "classify",
        write_solid_image(tmp_path / "x.png"),
        "--labels-file",
        labels_file,
        "--out",
        labels_file,
    )
    assert (result.status, labels_file.read_text()) == (2, "red\nblue\n")
    assert cvr("classify", tmp_path, *LABELS, "--report", tmp_path / "x.png").status == 2
    assert cvr("classify", tmp_path, *LABELS, "--sort-into", tmp_path).status == 2
