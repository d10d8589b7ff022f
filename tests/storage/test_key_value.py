"""The key-value stores read and write the tables that release 640bb1f created."""

import sqlite3
from contextlib import closing

import pytest

from cvr_llm.storage.key_value import timelines, transcripts, unfinished_runs

RELEASED_SCRIPTS = {
    "timelines-1.sqlite": """
        CREATE TABLE timeline (hash TEXT PRIMARY KEY, version TEXT, spans TEXT);
        INSERT INTO timeline VALUES ('key', 'old', 'value');
    """,
    "transcripts-1.sqlite": """
        CREATE TABLE transcript (hash TEXT PRIMARY KEY, reader TEXT, text TEXT);
        INSERT INTO transcript VALUES ('key', 'old', 'value');
    """,
    "unfinished-1.sqlite": """
        CREATE TABLE done (job TEXT, file TEXT, value TEXT, UNIQUE (job, file));
        INSERT INTO done VALUES ('old', 'key', 'value');
    """,
}


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize(
    ("store", "entry_count"), [(timelines, 1), (transcripts, 1), (unfinished_runs, 2)]
)
def test_namespaces(home, store, entry_count, is_released):
    if is_released:
        for file_name, script in RELEASED_SCRIPTS.items():
            with closing(sqlite3.connect(home / "cache" / file_name)) as connection:
                connection.executescript(script)
    else:
        store.save_value("old", "key", "value")
    assert store.get_many("old", ["key", "other"]) == {"key": "value"}
    assert store.find_stored_keys("new", ["key"]) == set()
    store.save_value("new", "key", "new value")
    assert store.get_usage()[0] == entry_count
    store.delete_namespace("old")
    assert store.get_many("old", ["key"]) == {}
    assert store.get_many("new", ["key"]) == {"key": "new value"}
