"""Persistent key-value stores of text. Unlike the result cache, they never evict an entry.

The names of the files, tables and columns are part of the released cache format.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from cvr_llm.storage.database import Database


class KeyValueStore:
    """A SQLite table that maps a namespace and a key to a string.

    Args:
        file_name: Of the database, in the cache directory.
        table: The name of the table.
        columns: The names of the key, namespace and value columns.
        is_key_unique: Keep one value for each key, so that a new namespace replaces the old one.
    """

    def __init__(
        self, file_name: str, table: str, columns: tuple[str, str, str], *, is_key_unique: bool
    ) -> None:
        self._table = table
        self._key, self._namespace, self._value = key, namespace, value = columns
        constraint = f"PRIMARY KEY ({key})" if is_key_unique else f"UNIQUE ({namespace}, {key})"
        definitions = f"{key} TEXT, {namespace} TEXT, {value} TEXT, {constraint}"
        self._database = Database(file_name, f"CREATE TABLE IF NOT EXISTS {table} ({definitions})")

    def get_many(self, namespace: str, keys: Sequence[str]) -> dict[str, str]:
        """Return the values of those `keys` that are stored."""
        return dict(self._select_rows(f"{self._key}, {self._value}", namespace, keys))

    def find_stored_keys(self, namespace: str, keys: Sequence[str]) -> set[str]:
        """Return those `keys` that are stored, without loading their values."""
        return {key for (key,) in self._select_rows(self._key, namespace, keys)}

    def save_value(self, namespace: str, key: str, value: str) -> None:
        columns = f"{self._key}, {self._namespace}, {self._value}"
        statement = f"INSERT OR REPLACE INTO {self._table} ({columns}) VALUES (?, ?, ?)"
        self._database.execute_many(statement, [(key, namespace, value)])

    def delete_namespace(self, namespace: str) -> None:
        statement = f"DELETE FROM {self._table} WHERE {self._namespace} = ?"
        self._database.execute_many(statement, [(namespace,)])

    def list_keys(self) -> set[str]:
        """Return the keys of all namespaces."""
        rows = self._database.select_all(f"SELECT {self._key} FROM {self._table}")
        return {key for (key,) in rows}

    def erase_except(self, keys: Iterable[str]) -> None:
        """Erase all other keys, in every namespace, leaving no trace on disk."""
        self._database.erase(f"DELETE FROM {self._table} WHERE {self._key} NOT IN selected", keys)

    def clear(self) -> None:
        self.erase_except([])

    def get_usage(self) -> tuple[int, int]:
        """Return the number of entries, and their size in bytes."""
        return self._database.get_usage(self._table)

    def _select_rows(self, columns: str, namespace: str, keys: Sequence[str]) -> list[Any]:
        query = f"SELECT {columns} FROM {self._table} WHERE {self._namespace} = ? AND {self._key}"
        return self._database.select_in(f"{query} IN", keys, namespace)


# A video's content hash -> its segments as JSON. The namespace is the algorithm's version.
timelines = KeyValueStore(
    "timelines-1.sqlite", "timeline", ("hash", "version", "spans"), is_key_unique=True
)

# A file's content hash -> its text. The namespace identifies the text extractor.
transcripts = KeyValueStore(
    "transcripts-1.sqlite", "transcript", ("hash", "reader", "text"), is_key_unique=True
)

# A file's key -> its answers as JSON, until `cvr ask --each` ends. The namespace identifies the
# run. The result cache is no substitute: a large run evicts its own first replies, and on a cluster
# they are cached on the workers.
unfinished_runs = KeyValueStore(
    "unfinished-1.sqlite", "done", ("file", "job", "value"), is_key_unique=False
)
