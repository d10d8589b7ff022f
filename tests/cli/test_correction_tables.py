"""`corrections add TABLE`: each row is applied to the right content, or is reported."""

import csv
import json
import os
import time
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from cvr_llm.servers.review.label_lists import relabel_correction
from cvr_llm.storage import corrections
from cvr_llm.storage.corrections import Correction
from tests.helpers import COLOURS, write_class_directories, write_solid_image

LABELS = ("--labels", ",".join(COLOURS))
RED = "photos/red/red-0.png"
SUFFIXES = [".csv", ".jsonl", ".parquet"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_directories(tmp_path / "photos")


def list_corrections():
    return [(Path(stored.path).stem, *stored.labels) for stored in corrections.read_corrections()]


def edit_table(name, changes, dropped_columns=()):
    """Apply `changes`, which maps a substring of a row's path to new cells."""
    path, options = Path(name), {"encoding": "utf-8", "errors": "surrogateescape"}
    if path.suffix == ".parquet":
        rows = parquet.read_table(path).to_pylist()
    else:
        lines = path.read_text(**options).splitlines()
        rows = list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))
    for row in rows:
        for substring, cells in changes.items():
            row.update(cells if substring in row["path"] else {})
        for column in dropped_columns:
            row.pop(column, None)
    if path.suffix == ".parquet":
        parquet.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="", **options) as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def add_label(cvr, label):
    Path("fixes.csv").write_text(f"path,label\n{RED},{label}")
    assert cvr("corrections", "add", "fixes.csv", *LABELS).status == 0


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_newest_decision_wins_in_any_import_order(cvr, suffix):
    for label in ("green", "blue"):
        add_label(cvr, label)
        cvr("corrections", "export", "--out", label + suffix)
    expected = corrections.read_corrections()
    for order in (["blue", "green"], ["green", "blue"]):
        cvr("corrections", "remove", "--all")
        for label in order:
            assert cvr("corrections", "add", label + suffix).status == 0
        assert corrections.read_corrections() == expected


def test_export_with_minute_times_is_imported_as_older(cvr):
    add_label(cvr, "blue")
    digest = corrections.read_corrections()[0].hash
    Path("old.csv").write_text(
        "path,label,tags,among,source,time,hash\n"
        f'{RED},green,,"red, green, blue",review,2020-01-02 03:04,{digest}\n'
        f'b.png,red,,"red, green, blue",review,2020-01-02 03:04,{"b" * 64}\n'
        f'b.png,,red,"red, green, blue",review,2020-01-02 03:04,{"b" * 64}\n'
    )
    result = cvr("corrections", "add", "old.csv")
    assert list_corrections() == [("b", "red"), ("b", "red"), ("red-0", "blue")]
    assert (result.status, f'"green" for {RED}' in result.err) == (0, True)


def test_edited_export_is_new_decision(cvr):
    add_label(cvr, "blue")
    for name in ("edited.csv", "backup.csv"):
        cvr("corrections", "export", "--out", name)
    edit_table("edited.csv", {"red-0": {"label": "green"}})
    for name in ("edited.csv", "backup.csv"):
        cvr("corrections", "add", name)
        assert list_corrections() == [("red-0", "green")]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_correction_applies_to_labelled_content(cvr, suffix):
    cvr("classify", "photos", *LABELS, "--out", f"rows{suffix}")
    Path(RED).rename("photos/renamed.png")
    write_solid_image(Path(RED), "blue", seed=9)
    edit_table(f"rows{suffix}", {"red-0": {"label": "green"}})
    result = cvr("corrections", "add", f"rows{suffix}")
    cvr("classify", "photos", *LABELS, "--alone", "--out", "new.jsonl")
    rows = map(json.loads, Path("new.jsonl").read_text().splitlines())
    assert [row["path"] for row in rows if row["decided_by"] != "model"] == ["photos/renamed.png"]
    assert "has changed" in result.err


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("labels", ["red,green,blue", "red,green,blue,pink,grey,black"])
def test_misspelt_label_in_edited_table_is_reported(cvr, suffix, labels):
    cvr("classify", "photos", "--labels", labels, "--out", f"rows{suffix}")
    edit_table(f"rows{suffix}", {"red-0": {"label": "bleu"}, "red-1": {"label": "green"}})
    result = cvr("corrections", "add", f"rows{suffix}")
    assert (result.status, list_corrections()) == (1, [("red-1", "green")])
    assert f'{RED}: "bleu"' in result.err


@pytest.mark.parametrize("label", ["bleu", "none of these"])
def test_unchecked_label_is_reported(cvr, label):
    Path("fixes.csv").write_text(f"path,label\n{RED},{label}")
    message = cvr("corrections", "add", "fixes.csv").err
    assert (f"line 2, {RED}" in message, f'"{label}"' in message) == (True, True)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_edited_tag_lists_are_applied(cvr, suffix):
    flags = ("--tags", "--no-detector", "--threshold", 1e-6)
    cvr("classify", "photos", *LABELS, *flags, "--out", f"rows{suffix}")
    edit_table(f"rows{suffix}", {"blue-0": {"tags": []}, "red-0": {"tags": ["red"]}})
    assert cvr("corrections", "add", f"rows{suffix}").status == 0
    assert list_corrections() == [("blue-0",), ("red-0", "red")]


def test_tag_lists_without_original_column(cvr):
    fields = {"scores": {"red": 0.9, "blue": 0.2}, "decided_by": "model"}
    tags = {"red/red-0": ["red"], "red/red-1": ["blue"], "blue/blue-0": ["red", "blue"]}
    rows = [
        {"path": f"photos/{name}.png", "tags": tag_list} | fields for name, tag_list in tags.items()
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = cvr("corrections", "add", "rows.jsonl")
    assert (result.status, list_corrections()) == (1, [("red-1", "blue")])
    assert "line 3" in result.err


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_export_round_trip_with_large_list_and_non_utf8_path(cvr, suffix):
    labels = tuple(f"Art der Blüte {number:06}" for number in range(8000))
    paths = ["/photos/caf\udce9.jpg", "/photos/日本語の写真.jpg"]
    expected = [
        Correction(f"{index}" * 64, path, labels[:1], labels) for index, path in enumerate(paths)
    ]
    corrections.replace_corrections([], expected)
    cvr("corrections", "export", "--out", f"all{suffix}")
    cvr("corrections", "remove", "--all")
    assert cvr("corrections", "add", f"all{suffix}").status == 0
    assert corrections.read_corrections() == expected


@pytest.mark.parametrize("dropped_columns", [(), ("hash",)])
def test_edited_table_with_non_utf8_path(cvr, dropped_columns):
    Path(RED).rename(os.fsdecode(b"photos/caf\xe9.png"))
    cvr("classify", "photos", "--labels", "red,grün", "--out", "rows.csv")
    edit_table("rows.csv", {"caf": {"label": "grün", "decided_by": "Ann"}}, dropped_columns)
    assert cvr("corrections", "add", "rows.csv").status == 0
    assert list_corrections() == [("caf\udce9", "grün")]


def test_windows_1252_table_with_accent_only_in_path(cvr):
    Path(RED).rename("photos/café.png")
    Path("fixes.csv").write_text("path,label\nphotos/café.png,blue", encoding="cp1252")
    assert cvr("corrections", "add", "fixes.csv", *LABELS).status == 0
    assert list_corrections() == [("café", "blue")]


def test_export_row_without_label_is_reported(cvr):
    add_label(cvr, "blue")
    cvr("corrections", "export", "--out", "all.csv")
    edit_table("all.csv", {}, dropped_columns=["label"])
    assert "line 2" in cvr("corrections", "add", "all.csv").err
    assert list_corrections() == [("red-0", "blue")]


def test_predictions_without_original_are_not_stored(cvr):
    Path("old.csv").write_text(f"path,label,confidence,unsure\n{RED},blue,0.6,\n")
    result = cvr("corrections", "add", "old.csv")
    assert result.status == 1
    assert "decided_by" in result.err
    assert list_corrections() == []


def test_adding_an_unchanged_table_again_keeps_newer_decision(cvr):
    for age_seconds, name, label in [(60, "first.csv", "blue"), (30, "second.csv", "green")]:
        Path(name).write_text(f"path,label\n{RED},{label}\n")
        os.utime(name, (time.time() - age_seconds,) * 2)
    for name in ("first.csv", "second.csv", "first.csv"):
        cvr("corrections", "add", name, *LABELS)
    assert list_corrections() == [("red-0", "green")]


def test_older_export_does_not_undo_label_rename(cvr):
    Path("table.csv").write_text(f"path,label\n{RED},blue\n")
    cvr("corrections", "add", "table.csv", *LABELS)
    cvr("corrections", "export", "--out", "export.csv")
    (stored,) = corrections.read_corrections()
    corrections.replace_corrections([stored], [relabel_correction(stored, "blue", "green")])
    cvr("corrections", "add", "export.csv")
    assert list_corrections()[-1] == ("red-0", "green")
