import resource
import signal
import subprocess
import sys

import pytest

from cvr_llm.errors import FatalError
from cvr_llm.storage.atomic import write_atomically
from cvr_llm.storage.overwrite_guard import write_output

KILLED_WRITER = """
import os, pathlib, signal, sys
from cvr_llm.storage.atomic import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as temp_path:
    temp_path.write_text("partial")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def write_then_fill_disk(path, content):
    """Once the temporary file is complete, no file can grow past 10 bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with write_output(path, "a table", backup=True) as temp_path:
            temp_path.write_text(content)
            resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_hard_linked_output_is_whole_on_full_disk(tmp_path, caplog):
    caplog.set_level("ERROR", "cvr_llm")  # The size limit would also apply to captured output.
    with write_output(path := tmp_path / "a.csv", "a table") as temp_path:
        temp_path.write_text("old" * 100)
    (tmp_path / "b.csv").hardlink_to(path)
    write_then_fill_disk(path, "new" * 100)
    assert read_directory(tmp_path) == {"a.csv": "new" * 100, "b.csv": "old" * 100}


def test_full_disk_leaves_no_partial_backup(tmp_path):
    (path := tmp_path / "a.csv").write_text("edited" * 100)
    with pytest.raises(FatalError, match="Cannot write"):
        write_then_fill_disk(path, "new")
    assert read_directory(tmp_path) == {"a.csv": "edited" * 100}


def test_next_write_removes_temp_file_of_killed_process(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    (tmp_path / ".notes.draft").write_text("mine")
    process = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "a.csv"], check=False)
    assert process.returncode == -signal.SIGKILL
    assert "partial" in read_directory(tmp_path).values()
    with write_atomically(tmp_path / "b.csv") as temp_path:
        temp_path.write_text("new")
    assert read_directory(tmp_path) == {"a.csv": "old", "b.csv": "new", ".notes.draft": "mine"}


def test_concurrent_write_keeps_active_temp_file(tmp_path):
    with write_atomically(tmp_path / "a.csv") as outer_path:
        outer_path.write_text("outer")
        with write_atomically(tmp_path / "b.csv") as inner_path:
            inner_path.write_text("inner")
    assert read_directory(tmp_path) == {"a.csv": "outer", "b.csv": "inner"}
