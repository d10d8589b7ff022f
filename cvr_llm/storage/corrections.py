"""The SQLite database of label corrections, keyed by content hash. It is user data, not cache."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from time import time_ns

from cvr_llm import config
from cvr_llm.errors import FatalError
from cvr_llm.storage.database import open_user_database

_SCHEMA_VERSION = 1
# `list` has each distinct list of candidate labels once, and `correction.among` refers to it.
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS list (id INTEGER PRIMARY KEY, labels TEXT UNIQUE);
    CREATE TABLE IF NOT EXISTS correction (
        hash TEXT, path BLOB, labels TEXT, among INTEGER REFERENCES list, are_tags INTEGER,
        source TEXT, time INTEGER, PRIMARY KEY (hash, time, among)
    );
    PRAGMA user_version = {_SCHEMA_VERSION};
    COMMIT;
"""


@dataclass(frozen=True)
class Correction:
    """A person's decision about the labels of one file.

    Attributes:
        hash: The SHA-256 of the file's content.
        path: The file's path at the time of the decision.
        labels: One label, or any number of tags. Empty for "none of these".
        candidate_labels: The label list that `labels` was chosen from. Empty if unknown.
        are_tags: Whether the decision is multi-label.
        source: "table", "review" or "move". Older releases also stored "sorted folder".
        time: The time of the decision, in nanoseconds since the epoch.
    """

    hash: str
    path: str
    labels: tuple[str, ...]
    candidate_labels: tuple[str, ...] = ()
    are_tags: bool = False
    source: str = "table"
    time: int = field(default_factory=time_ns)


def get_database_path() -> Path:
    """Return the path of the database, which may not exist yet."""
    return config.get_data_directory() / "corrections.sqlite"


def read_corrections(hashes: Sequence[str] | None = None) -> list[Correction]:
    """Return the corrections of the files with `hashes`, or of all files, oldest first."""
    if not get_database_path().exists():
        return []
    query = "SELECT hash, path, correction.labels, among, are_tags, source, time FROM correction"
    with _open_transaction() as database:
        if hashes is None:
            rows = database.execute(query).fetchall()
        else:
            query += " WHERE hash IN (SELECT value FROM json_each(?))"
            rows = database.execute(query, [json.dumps(hashes)]).fetchall()
        label_lists = dict(database.execute("SELECT id, labels FROM list"))
    parse_labels = cache(lambda text: tuple(json.loads(text)))  # Many rows share one long list.
    corrections = [
        Correction(
            hash=digest,
            path=os.fsdecode(path),
            labels=parse_labels(labels),
            candidate_labels=parse_labels(label_lists[list_id]),
            are_tags=bool(are_tags),
            source=source,
            time=time,
        )
        for digest, path, labels, list_id, are_tags, source, time in rows
    ]
    return sorted(corrections, key=lambda correction: correction.time)


def group_by_hash(corrections: Iterable[Correction]) -> defaultdict[str, list[Correction]]:
    """Return the corrections of each content hash, in their original order."""
    grouped = defaultdict(list)
    for correction in corrections:
        grouped[correction.hash].append(correction)
    return grouped


def replace_corrections(old: Sequence[Correction], new: Sequence[Correction]) -> None:
    """Delete the corrections `old` and insert `new`, in one durable transaction."""
    with _open_transaction("IMMEDIATE") as database:

        @cache
        def get_list_id(candidate_labels: tuple[str, ...]) -> int:
            values = [json.dumps(candidate_labels)]
            database.execute("INSERT OR IGNORE INTO list (labels) VALUES (?)", values)
            (list_id,) = database.execute("SELECT id FROM list WHERE labels = ?", values).fetchone()
            return int(list_id)

        for correction in old:
            key = correction.hash, correction.time, get_list_id(correction.candidate_labels)
            database.execute("DELETE FROM correction WHERE (hash, time, among) = (?, ?, ?)", key)
        for correction in new:
            row = (
                correction.hash,
                os.fsencode(correction.path),
                json.dumps(correction.labels),
                get_list_id(correction.candidate_labels),
                correction.are_tags,
                correction.source,
                correction.time,
            )
            database.execute("INSERT OR REPLACE INTO correction VALUES (?, ?, ?, ?, ?, ?, ?)", row)


@contextmanager
def _open_transaction(mode: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
    """Open or create the database, and commit on exit unless the block raises an exception."""
    path = get_database_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_user_database(path, _SCHEMA, _SCHEMA_VERSION) as database, database:
            database.execute(f"BEGIN {mode}")
            yield database
    except (OSError, sqlite3.DatabaseError) as error:
        raise FatalError(
            f"Cannot use the corrections in {path} ({error}): check the free disk space and"
            " permissions, or move the file away to start with an empty database."
        ) from error
