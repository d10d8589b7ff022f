"""Storage on Windows and on a network file system, both simulated."""

import errno
import os
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from cvr_llm.errors import FatalError
from cvr_llm.storage import database
from cvr_llm.storage.sorted_directory.sorting import sort_files


@pytest.fixture
def photo(tmp_path):
    (path := tmp_path / "in" / "a.jpg").parent.mkdir()
    path.write_text("cat")
    return path


def list_entries(root):
    return sorted(str(path.relative_to(root)) for path in root.glob("*/**/*"))


def test_windows_sorts_read_only_file_again(tmp_path, photo, monkeypatch):
    unlink = os.unlink

    def unlink_unless_read_only(path, *, dir_fd=None):
        if not os.lstat(path, dir_fd=dir_fd).st_mode & stat.S_IWRITE:
            raise PermissionError(errno.EACCES, "Access is denied")
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", unlink_unless_read_only)
    photo.chmod(0o444)
    for label, link in [("cat", False), ("pet", False), ("pet", True), ("cat", False)]:
        assert sort_files(tmp_path / "out", [(photo, label)], link) == {}
        assert list_entries(tmp_path / "out") == [f"{label}/a.jpg"]
    assert stat.S_IMODE(photo.stat().st_mode) == 0o444


def test_windows_link_without_privilege_keeps_copies(tmp_path, photo, monkeypatch):
    def refuse_symlink(*_):
        raise OSError(errno.EINVAL, "A required privilege is not held by the client")

    sort_files(tmp_path / "out", [(photo, "cat")], False)
    monkeypatch.setattr(Path, "symlink_to", refuse_symlink)
    with pytest.raises(FatalError, match=r"required privilege.*omit --link.*Developer Mode"):
        sort_files(tmp_path / "out", [(photo, "cat")], True)
    assert list_entries(tmp_path / "out") == ["cat/a.jpg"]


@pytest.fixture
def set_file_system(home, monkeypatch):
    """A function that sets the type of CVR_HOME's file system, in a fake mount table."""
    monkeypatch.setattr(database, "_MOUNT_TABLE", home / "mountinfo")
    device = f"{os.major(home.stat().st_dev)}:{os.minor(home.stat().st_dev)}"
    return lambda name: (home / "mountinfo").write_text(
        f"35 1 {device}0 / /other rw shared:1 - nfs4 server:/other rw\n"
        f"36 1 {device} / /home rw shared:2 - {name} source rw\n"
    )


def open_database():
    return database.Database("test.sqlite", "CREATE TABLE IF NOT EXISTS entry (key PRIMARY KEY)")


def insert_key(key):
    """Insert `key` as a new process would, and return the journal mode that it used."""
    store = open_database()
    store.execute_many("INSERT INTO entry VALUES (?)", [[key]])
    with closing(store._get_connection()) as connection:
        return connection.execute("PRAGMA journal_mode").fetchone()[0]


def test_network_file_system_disables_write_ahead_log(home, set_file_system):
    set_file_system("ext4")
    assert [insert_key("a"), insert_key("b")] == ["wal", "wal"]
    set_file_system("nfs4")
    with ThreadPoolExecutor(4) as executor:
        assert set(executor.map(insert_key, "cdefghij")) == {"delete"}
    set_file_system("ext4")  # as the file server sees it
    assert insert_key("private key") == "delete"
    assert open_database().get_usage("entry")[0] == 11
    open_database().erase("DELETE FROM entry WHERE key IN selected", ["private key"])
    assert not any(b"private" in path.read_bytes() for path in home.glob("cache/test.*"))


def test_write_ahead_log_of_another_host_is_not_shared(home, set_file_system, monkeypatch, caplog):
    monkeypatch.setattr(database, "_TIMEOUT_SECONDS", 0)
    set_file_system("ext4")
    insert_key("a")
    with closing(sqlite3.connect(home / "cache" / "test.sqlite")) as file_server:
        file_server.execute("SELECT * FROM entry").fetchall()
        set_file_system("nfs")
        assert insert_key("b") == "memory"
        assert file_server.execute("SELECT * FROM entry").fetchall() == [("a",)]
    assert "database is locked" in caplog.text
