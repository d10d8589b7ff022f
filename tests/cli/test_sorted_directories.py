"""Sorted directories after a user has moved, renamed, edited or deleted files."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from cvr_llm.graphs.recognition import graph
from cvr_llm.storage import corrections
from tests.helpers import COLOURS, write_class_directories, write_solid_image

LABELS = ("--labels", ",".join(COLOURS))
TAGS = ("--tags", "--no-detector")
RED = "photos/red/red-0.png"


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_directories(tmp_path / "photos")


@pytest.fixture
def sort(cvr):
    return lambda *flags: cvr("classify", "photos", *LABELS, "--sort-into", "sorted", *flags)


def list_tree(pattern="*.png"):
    return sorted(path.relative_to("sorted").as_posix() for path in Path("sorted").rglob(pattern))


def list_corrections():
    return [(Path(stored.path).stem, *stored.labels) for stored in corrections.read_corrections()]


def move(old_path, new_path):
    time.sleep(0.02)  # A file system's clock can be one tick behind the system's.
    Path("sorted", new_path).parent.mkdir(parents=True, exist_ok=True)
    Path("sorted", old_path).rename(Path("sorted", new_path))


def downgrade_journal():
    """Keep only what the first release recorded."""
    journal = Path("sorted/.cvr-sorted.jsonl")
    entries = [json.loads(line) for line in journal.read_text().split("\n") if '"at"' in line]
    lines = [
        json.dumps({key: entry[key] for key in ("format", "hash", "from", "at")})
        for entry in entries
    ]
    journal.write_text("\n".join(lines))


def add_row(cvr, column, value):
    Path("fixes.csv").write_text(f'path,{column}\n{RED},"{value}"')
    assert cvr("corrections", "add", "fixes.csv", *LABELS).status == 0


def find_paths(cvr, *paths):
    assert cvr("find", "red", *paths, "--top", 99, "--out", "hits.jsonl").status == 0
    return sorted(json.loads(line)["path"] for line in Path("hits.jsonl").read_text().splitlines())


@pytest.mark.parametrize("variant", ["copy", "link", "tags", "old journal", "copied tree"])
def test_directory_rename_stores_nothing(cvr, sort, variant):
    flags = {"link": ("--link",), "tags": (*TAGS, "--threshold", 1e-6)}.get(variant, ())
    sort(*flags)
    if variant == "old journal":
        downgrade_journal()
    if variant == "copied tree":
        shutil.copytree(Path("sorted").rename("backup"), "sorted")
    for old_name, new_name in [("red", "Rot"), ("Rot", "red"), ("red", "pink")]:
        move(old_name, new_name)
        expected = list_tree()
        assert sort(*flags).status == 0
        assert (list_corrections(), list_tree()) == ([], expected)
    result = cvr("corrections", "add", "sorted", "--labels", "pink,green,blue")
    assert (list_corrections(), '"red" is now "pink"' in result.err) == ([], True)


@pytest.mark.parametrize("has_old_journal", [False, True])
def test_directory_swap_stores_nothing(cvr, sort, has_old_journal):
    sort()
    if has_old_journal:
        downgrade_journal()
    for old_name, new_name in [("red", "temp"), ("blue", "red"), ("temp", "blue")]:
        move(old_name, new_name)
    move("blue/red-0.png", "green/red-0.png")
    cvr("corrections", "add", "sorted")
    assert list_corrections() == [("red-0", "green")]


@pytest.mark.parametrize("flags", [(), ("--link",)])
@pytest.mark.parametrize("target", ["blue/red-0.png", "blue/navy/renamed.png"])
def test_only_corrections_add_stores_move(cvr, sort, flags, target):
    sort(*flags)
    move("red/red-0.png", target)
    move("green/green-0.png", "rubbish/green-0.png")
    move("blue/blue-0.png", "blue/favourite.png")
    expected = list_tree()
    for _ in range(2):
        sort(*flags)
        assert (list_corrections(), list_tree()) == ([], expected)
    result = cvr("corrections", "add", "sorted")
    assert result.out == f"{Path(RED).absolute()}: blue\nAdded 1 correction.\n"
    assert '"rubbish" is not a label' in result.err
    sort(*flags, "--alone")
    assert (list_corrections(), list_tree()) == ([("red-0", "blue")], expected)
    assert cvr("corrections", "add", "sorted").out == "Added 0 corrections.\n"


def test_old_journal_accepts_move_but_not_file_rename(cvr, sort):
    sort()
    downgrade_journal()
    move("red/red-0.png", "blue/red-0.png")
    move("green/green-0.png", "green/favourite.png")
    assert cvr("corrections", "add", "sorted").status == 0
    assert list_corrections() == [("red-0", "blue")]


def test_add_subdirectory_stores_only_its_moves(cvr, sort):
    sort()
    move("red/red-0.png", "blue/red-0.png")
    move("red/red-1.png", "green/red-1.png")
    assert cvr("corrections", "add", "sorted/green").status == 0
    assert list_corrections() == [("red-1", "green")]


def test_edited_moved_copy_is_reported(cvr, sort):
    sort()
    move("red/red-0.png", "blue/red-0.png")
    write_solid_image(Path("sorted/blue/red-0.png"), "pink")
    result = cvr("corrections", "add", "sorted")
    assert (result.status, "blue/red-0.png" in result.err, list_corrections()) == (1, True, [])


def test_move_between_tags_changes_two_tags(cvr, sort):
    add_row(cvr, "tags", "red, green")
    sort(*TAGS)
    move("green/red-0.png", "blue/red-0.png")
    sort(*TAGS)
    assert (list_tree("red-0.png"), len(list_corrections())) == (
        ["blue/red-0.png", "red/red-0.png"],
        1,
    )
    cvr("corrections", "add", "sorted")
    sort(*TAGS)
    assert list_tree("red-0.png") == ["blue/red-0.png", "red/red-0.png"]


@pytest.mark.parametrize("label", ["green", "red"])
@pytest.mark.parametrize("should_add_moves", [False, True])
def test_newer_decision_overrides_move(cvr, sort, label, should_add_moves):
    sort()
    move("red/red-0.png", "blue/red-0.png")
    add_row(cvr, "label", label)
    if should_add_moves:
        assert "a newer decision" in cvr("corrections", "add", "sorted").err
    sort()
    assert (list_corrections(), list_tree("red-0*")) == ([("red-0", label)], [f"{label}/red-0.png"])


def test_newer_move_overrides_decision(cvr, sort):
    add_row(cvr, "label", "green")
    sort()
    move("green/red-0.png", "blue/red-0.png")
    sort()
    assert (list_corrections(), list_tree("red-0*")) == ([("red-0", "green")], ["blue/red-0.png"])
    cvr("corrections", "add", "sorted")
    assert list_corrections() == [("red-0", "blue")]


def test_remove_inferred_corrections_by_source(cvr):
    corrections.get_database_path().parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(corrections.get_database_path())) as database:
        database.executescript(
            (Path(__file__).parents[1] / "storage/corrections-1.sql").read_text()
        )
    assert "b.jpg" in cvr("corrections", "list", "--source", "sorted folder").out
    assert (
        cvr("corrections", "remove", "--source", "sorted folder").out == "Removed 1 correction.\n"
    )
    assert [stored.source for stored in corrections.read_corrections()] == ["review", "table"]


@pytest.mark.parametrize("change", ["delete", "overwrite", "exclude"])
def test_copy_is_found_without_its_original(cvr, change):
    cvr("classify", "photos", *LABELS, "--sort-into", "library/sorted")
    assert len(find_paths(cvr, ".")) == 6
    if change == "exclude":
        assert len(find_paths(cvr, "library")) == 6
        return
    if change == "delete":
        Path(RED).unlink()
    else:
        write_solid_image(Path(RED), "pink")
    copies = [path for path in find_paths(cvr, ".") if "sorted" in path]
    assert copies == ["library/sorted/red/red-0.png"]


def test_copy_is_skipped_after_originals_are_renamed(cvr, sort):
    sort()
    Path("photos").rename("archive")
    assert {path.split("/")[0] for path in find_paths(cvr, ".")} == {"archive"}


@pytest.mark.parametrize("link", [False, True])
@pytest.mark.parametrize("method", ["embed", "score"])
def test_file_changed_before_sort_fails_alone(link, method):
    inputs = {"paths": ["photos"], "labels": list(COLOURS), "sort_into": "sorted", "link": link}
    for update in graph.stream(inputs | {"out": "rows.jsonl"}, context={}, stream_mode="updates"):
        if method in update:
            write_solid_image(Path(RED), "blue", seed=9)
            Path("photos/green/green-0.png").unlink()
    rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
    assert [row["path"] for row in rows if row["error"]] == ["photos/green/green-0.png", RED]
    assert list_tree() == [
        "blue/blue-0.png",
        "blue/blue-1.png",
        "green/green-1.png",
        "red/red-1.png",
    ]
    assert update["report"]["summary"]["failed"] == 2


def test_file_moved_during_run_is_not_copied_again(sort):
    sort()
    inputs = {"paths": ["photos"], "labels": list(COLOURS), "sort_into": "sorted"}
    for update in graph.stream(inputs, context={}, stream_mode="updates"):
        if "score" in update:
            move("red/red-0.png", "green/red-0.png")
    assert (list_tree("red-0*"), list_corrections()) == (["green/red-0.png"], [])
