"""The time of a move in a sorted directory, relative to a stored decision."""

import shutil
from pathlib import Path

import pytest

from cvr_llm.classification.corrections.moves import import_moves
from cvr_llm.storage import corrections, file_hashes
from cvr_llm.storage.corrections import Correction
from tests.helpers import COLOURS, write_class_directories

MOVED = Path("sorted/blue/red-0.png")


@pytest.fixture(autouse=True)
def sorted_directory(tmp_path, monkeypatch, cvr):
    monkeypatch.chdir(tmp_path)
    write_class_directories(tmp_path / "photos")
    cvr("classify", "photos", "--labels", ",".join(COLOURS), "--sort-into", "sorted")


def wait_until_after(time):
    """Return a later time of the file system's clock, which is coarser than the system's."""
    while True:
        Path("clock").touch()
        if (now := Path("clock").stat().st_mtime_ns) > time:
            return now


def store_decision(after):
    time = wait_until_after(after)
    content_hash = file_hashes.hash_file("photos/red/red-0.png")
    decision = Correction(content_hash, "red-0.png", ("green",), tuple(COLOURS), time=time)
    corrections.replace_corrections([], [decision])
    wait_until_after(time)


@pytest.mark.parametrize("event", ["chmod", "restore"])
def test_later_ctime_does_not_make_move_newer(event):
    wait_until_after(wait_until_after(0))
    Path("sorted/red/red-0.png").rename(MOVED)
    store_decision(after=MOVED.stat().st_ctime_ns)
    if event == "chmod":
        for path in Path("sorted").rglob("*"):
            path.chmod(0o700)
    else:
        shutil.copytree(Path("sorted").rename("backup"), "sorted")
    assert len(import_moves(Path("sorted")).superseded) == 1
    assert [stored.labels for stored in corrections.read_corrections()] == [("green",)]


def test_move_names_decision_that_it_replaces():
    store_decision(after=wait_until_after(0))
    Path("sorted/red/red-0.png").rename(MOVED)
    (warning,) = import_moves(Path("sorted")).warnings
    assert warning.startswith('Replaced "green" for red-0.png')
