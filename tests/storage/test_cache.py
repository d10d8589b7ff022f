import sqlite3
from contextlib import closing

from cvr_llm.storage import cache


def test_corrupt_entry_is_miss(home):
    cache.get_or_compute("key", lambda: "first")
    with closing(sqlite3.connect(home / "cache" / "results-1.sqlite")) as database, database:
        database.execute("UPDATE entry SET value = ?", [b'"forged"'])
    assert cache.get_or_compute("key", lambda: "second") == "second"


def test_corrupt_file_is_replaced(home):
    (home / "cache" / "results-1.sqlite").write_bytes(b"not a database" * 999)
    assert [cache.get_or_compute("key", lambda n=n: n) for n in range(3)] == [0, 0, 0]


def test_oldest_entries_are_evicted(monkeypatch):
    monkeypatch.setenv("CVR_CACHE_GB", "0.001")
    for index in range(1000):
        cache.set_many({str(index): bytes(4000)})
    assert cache.get_usage()[1] <= 1_000_000
    assert list(cache.get_many(["0", "999"])) == ["999"]


def test_unwritable_directory_falls_back_to_memory(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CVR_HOME", str(tmp_path / "file"))
    assert [cache.get_or_compute("key", lambda n=n: n) for n in range(2)] == [0, 0]
