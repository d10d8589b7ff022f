"""Corrections, the index and output markers, as commit 640bb1f stored them, still open whole.

That commit wrote `released_640bb1f/` with CLIP ViT-B/32 and `--exact`, whose index keys are the
same on every CPU. Only absolute paths have been replaced. Never regenerate these files.
"""

import csv
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

CLASSIFY_PHOTOS = ("classify", "photos", "--labels", "red,green,blue", "--exact")
CLASSIFY_VIDEOS = ("classify", "videos", "--labels", "red,blue", "--exact")


@pytest.fixture(autouse=True)
def released_files(tmp_path, home, monkeypatch):
    shutil.copytree(Path(__file__).with_name("released_640bb1f"), tmp_path, dirs_exist_ok=True)
    shutil.copytree(tmp_path / "home", home, dirs_exist_ok=True)
    for path in (tmp_path / "sorted" / ".cvr-sorted.jsonl", tmp_path / "corrections.csv"):
        path.write_text(path.read_text().replace("<ROOT>", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)


def read_labels(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return {Path(row["path"]).name: row["label"] for row in csv.DictReader(file)}


def list_vector_rows(home):
    """Encoding a file again would add a row, or replace one under a new rowid."""
    with closing(sqlite3.connect(home / "cache" / "vectors-1.sqlite")) as connection:
        return connection.execute("SELECT rowid, view, encoder FROM vector").fetchall()


def test_indexed_files_are_not_encoded_again(cvr, home):
    expected = list_vector_rows(home)
    assert cvr(*CLASSIFY_PHOTOS).status == 0
    assert cvr(*CLASSIFY_PHOTOS, "--tags", "--no-detector").status == 0
    assert cvr(*CLASSIFY_VIDEOS).status == 0
    assert cvr(*CLASSIFY_VIDEOS, "--moments").status == 0
    assert list_vector_rows(home) == expected


def test_stored_correction_applies(cvr):
    cvr(*CLASSIFY_PHOTOS, "--out", "new.csv")
    assert read_labels("new.csv")["green.png"] == "blue"


def test_exported_corrections_import(cvr, home):
    (home / "data" / "corrections.sqlite").unlink()
    assert cvr("corrections", "add", "corrections.csv").status == 0
    cvr(*CLASSIFY_PHOTOS, "--out", "new.csv")
    assert read_labels("new.csv")["green.png"] == "blue"


def test_unedited_table_is_replaced_without_backup(cvr):
    cvr("classify", "photos", "--labels", "crimson,navy", "--exact", "--out", "rows.csv")
    assert read_labels("rows.csv")["red.png"] == "crimson"
    assert list(Path().glob("*replaced*")) == []


def test_sorted_copies_are_recognized(cvr):
    cvr("classify", "photos", "--labels", "crimson,green,blue", "--exact", "--sort-into", "sorted")
    assert [path.as_posix() for path in Path().glob("sorted/*/red.png")] == [
        "sorted/crimson/red.png"
    ]
