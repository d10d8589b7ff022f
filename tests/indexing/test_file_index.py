import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.errors import MediaError
from cvr_llm.graphs.recognition import graph
from cvr_llm.media import files
from cvr_llm.media.frame_sampler import FrameSampler
from cvr_llm.storage import cache, embedding_store, file_hashes
from tests.helpers import COLOURS, write_class_directories, write_solid_image


def classify(*paths, **context):
    return graph.invoke({"paths": paths, "labels": COLOURS}, context=context)["predictions"]


def wait_for_timestamp_resolution():
    time.sleep(0.05)


@pytest.fixture
def opened_paths(monkeypatch):
    paths, original_open = [], Path.open

    def record_open(path, *args, **kwargs):
        paths.append(path)
        return original_open(path, *args, **kwargs)

    monkeypatch.setattr(Path, "open", record_open)
    return paths


@pytest.mark.parametrize("frame_folders", [False, True])
def test_rerun_opens_no_unchanged_file(tmp_path, opened_paths, frame_folders):
    write_class_directories(tmp_path)
    wait_for_timestamp_resolution()
    first = classify(tmp_path, frame_folders=frame_folders)
    assert sum(path.suffix == ".png" for path in opened_paths) >= 6
    opened_paths.clear()
    cache.clear()  # The index must not depend on the result cache.
    assert classify(tmp_path, frame_folders=frame_folders) == first
    assert not [path for path in opened_paths if path.suffix == ".png"]


def test_edit_with_same_size_and_mtime(tmp_path):
    path = write_solid_image(tmp_path / "a.bmp", "red")
    wait_for_timestamp_resolution()
    before = Path(path).stat()
    assert classify(path)[0]["label"] == "red"
    write_solid_image(Path(path), "blue")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert Path(path).stat().st_size == before.st_size
    assert classify(path)[0]["label"] == "blue"


@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 2, st.binary(min_size=1, max_size=1))))
def test_hashes_after_edits_and_renames(steps):
    with tempfile.TemporaryDirectory() as directory:
        for source, destination, content in steps:
            Path(directory, source).write_bytes(content)
            for _ in range(2):
                for path in Path(directory).iterdir():
                    assert file_hashes.hash_file(path) == files.compute_content_hash(path)
                if Path(directory, source).exists():
                    Path(directory, source).replace(Path(directory, destination))


def test_edit_between_hashing_and_decoding(tmp_path, monkeypatch):
    path, original = write_solid_image(tmp_path / "a.png", "red"), FrameSampler.load_frames

    def overwrite_and_load(*args):
        write_solid_image(Path(path), "blue")
        return original(*args)

    with monkeypatch.context() as patch:
        patch.setattr(FrameSampler, "load_frames", overwrite_and_load)
        assert "changed while" in classify(path)[0]["error"]
    assert classify(write_solid_image(Path(path), "red"))[0]["label"] == "red"


def test_corrupt_embedding_is_recomputed(tmp_path, home):
    first = classify(path := write_solid_image(tmp_path / "a.png"))
    with closing(sqlite3.connect(home / "cache" / "vectors-1.sqlite")) as database, database:
        assert database.execute("UPDATE vector SET data = zeroblob(length(data))").rowcount == 1
    assert classify(path) == first


def test_forget_keeps_siblings_and_shared_embeddings(tmp_path, cvr):
    for name, colour in [("old/a.png", "red"), ("old/in/b.png", "blue"), ("older/c.png", "green")]:
        write_solid_image(tmp_path / name, colour)
    shutil.copy(tmp_path / "old" / "a.png", tmp_path / "older")
    classify(tmp_path)
    assert "4 files, 3 embeddings" in cvr("cache").out
    shutil.rmtree(tmp_path / "old")
    stdout = cvr("cache", "--forget", tmp_path / "old").out
    assert "Forgot 2 files" in stdout
    assert "2 files, 2 embeddings" in stdout
    cvr("cache", "--clear")
    assert (file_hashes.get_usage()[0], embedding_store.get_usage()[0]) == (0, 0)


def test_unreadable_directory_and_fifo(tmp_path, monkeypatch, cvr):
    write_solid_image(tmp_path / "in" / "a.png")
    write_solid_image(tmp_path / "in" / "locked" / "b.png")
    os.mkfifo(tmp_path / "in" / "pipe.jpg")
    original = os.scandir

    def scandir_with_error(path):  # chmod has no effect on root.
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return original(path)

    monkeypatch.setattr(os, "scandir", scandir_with_error)
    result = cvr(
        "classify", tmp_path / "in", "--labels", "red,blue", "--report", tmp_path / "r.html"
    )
    assert result.status == 1
    assert "3 files" in result.err
    assert "2 failed" in result.err
    assert "Permission denied" in result.out
    with pytest.raises(MediaError, match="not a regular file"):
        file_hashes.hash_file(tmp_path / "in" / "pipe.jpg")


def test_system_directories_are_skipped(tmp_path):
    system_directories = [
        "@eaDir/a.png",
        "#recycle",
        "$Recycle.Bin/S-1",
        "@Recycle",
        "x Previews.lrdata",
    ]
    for directory in [*system_directories, ".Trash-1000", "recycle", "#cats"]:
        write_solid_image(tmp_path / directory / "a.png")
    assert [Path(row["path"]).parent.name for row in classify(tmp_path)] == ["#cats", "recycle"]


@given(st.text("aB./", min_size=1).filter(lambda path: path[-1] not in "./"))
def test_get_suffix_equals_pathlib(path):
    assert files.get_suffix(path) == Path(path).suffix.lower()
