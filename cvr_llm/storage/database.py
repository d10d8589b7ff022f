"""SQLite databases that threads and processes share, and that only their owner can read."""

import logging
import os
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

from cvr_llm import config
from cvr_llm.errors import FatalError

_MAX_KEYS_PER_QUERY = 500
_TIMEOUT_SECONDS = 60  # of a wait for another process's lock
_PRAGMAS = """
    PRAGMA page_size = 16384;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -32000; -- 32 MB, since lookups by hash are random access
"""
_MOUNT_TABLE = Path("/proc/self/mountinfo")
_NETWORK_FILE_SYSTEMS = r"nfs4?|cifs|smb3|9p|afs|beegfs|ceph|gpfs|lustre|fuse\.\S+"


@contextmanager
def open_user_database(path: Path, schema: str, version: int) -> Iterator[sqlite3.Connection]:
    """Open a database that cannot be recomputed, and so is never replaced after an error.

    Args:
        path: The file. It is created if it is missing.
        schema: An SQL script for a new file, which must set `user_version` to `version`.
        version: The newest schema version that the caller can read.

    Raises:
        FatalError: The file has a newer version.
    """
    _make_private(path)
    with closing(sqlite3.connect(path, timeout=_TIMEOUT_SECONDS)) as connection:
        (stored_version,) = connection.execute("PRAGMA user_version").fetchone()
        if stored_version > version:
            raise FatalError(f"{path} is from a later release: upgrade cvr-llm.")
        if stored_version == 0:
            connection.executescript(schema)
        yield connection


class Database:
    """A database in the cache directory, which is opened on first use.

    Its contents can be recomputed, so errors are not fatal: a corrupt file is replaced, and an
    unusable one falls back to memory. The operation that hit the error reads or writes nothing.

    Args:
        file_name: Relative to the cache directory.
        schema: An idempotent SQL script, which runs on every new connection.
    """

    def __init__(self, file_name: str, schema: str) -> None:
        self._file_name = file_name
        self._schema = schema
        self._lock = threading.RLock()
        self._connections: dict[Path, sqlite3.Connection] = {}

    def select_in(self, query: str, keys: Sequence[Any], *parameters: Any) -> list[Any]:
        """Return the rows of `query`, which ends in `IN`, for any number of `keys`.

        `parameters` are bound to the placeholders in `query`.
        """
        rows: list[Any] = []
        with self._lock, self._recover_on_error():
            connection = self._get_connection()
            for batch in batched(keys, _MAX_KEYS_PER_QUERY, strict=False):
                placeholders = ",".join("?" * len(batch))
                rows += connection.execute(f"{query} ({placeholders})", (*parameters, *batch))
        return rows

    def select_all(self, query: str) -> list[Any]:
        with self._lock, self._recover_on_error():
            return self._get_connection().execute(query).fetchall()
        return []

    def execute_many(self, statement: str, rows: Sequence[Sequence[Any]]) -> None:
        """Run `statement` for each of `rows`, in one transaction. With no rows, do nothing."""
        if rows:
            with self.open_transaction() as connection:
                connection.executemany(statement, rows)

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._recover_on_error(), self._get_connection() as connection:
            yield connection

    def get_usage(self, table: str) -> tuple[int, int]:
        """Return the row count of `table`, and the size of the database in bytes."""
        return self._select_integer(f"SELECT count(*) FROM {table}"), self.get_used_bytes()

    def get_used_bytes(self) -> int:
        return self._select_integer(
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )

    def erase(self, statement: str, keys: Iterable[str | bytes] = ()) -> None:
        """Run a DELETE `statement`, and leave no trace of the deleted rows on disk.

        Args:
            statement: May refer to the temporary table `selected`, which holds `keys`.
            keys: The values of `selected`.

        Raises:
            FatalError: The file could not be rewritten. Unlike other methods, this one never
                falls back to memory.
        """
        with self._lock:
            self._get_connection()  # Replaces a corrupt file.
            if not self._path.exists():
                return
            try:
                with closing(self._open_connection(self._path)) as connection:
                    _delete_rows(connection, statement, keys)
            except sqlite3.OperationalError as error:
                raise FatalError(
                    f"Cannot erase data from {self._path}: {error}. Free some disk space or stop"
                    " other cvr processes, and run the command again."
                ) from error
            except sqlite3.DatabaseError as error:
                self._replace_connection(error)  # Deletes the corrupt file.

    @property
    def _path(self) -> Path:
        return config.get_cache_directory() / self._file_name

    def _select_integer(self, query: str) -> int:
        rows = self.select_all(query)
        return int(rows[0][0]) if rows else 0

    def _get_connection(self) -> sqlite3.Connection:
        from filelock import FileLock

        if (path := self._path) not in self._connections:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                # Switching to WAL mode ignores the busy timeout, so processes need their own lock.
                with FileLock(path.with_suffix(".lock")):
                    self._connections[path] = self._open_connection(path)
            except (OSError, sqlite3.DatabaseError) as error:
                self._replace_connection(error)
        return self._connections[path]

    def _open_connection(self, location: Path | str) -> sqlite3.Connection:
        if isinstance(location, Path):
            _make_private(location)
        connection = sqlite3.connect(location, timeout=_TIMEOUT_SECONDS, check_same_thread=False)
        connection.executescript(_PRAGMAS)
        if isinstance(location, Path):
            _set_journal_mode(connection, location)
        connection.executescript(self._schema)
        return connection

    @contextmanager
    def _recover_on_error(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            self._replace_connection(error)

    def _replace_connection(self, error: Exception) -> None:
        """Replace the connection: with a new file if it is corrupt, or else with memory."""
        path = self._path
        if connection := self._connections.pop(path, None):
            connection.close()
        other_causes = (
            OSError,
            sqlite3.OperationalError,
            sqlite3.DataError,
            sqlite3.ProgrammingError,
        )
        is_corrupt = not isinstance(error, other_causes)
        if is_corrupt:
            _warn_once(f"The cache file {path} is corrupt: replacing it with an empty one.")
            with suppress(OSError, sqlite3.DatabaseError):
                for file in path.parent.glob(f"{path.name}*"):
                    file.unlink()
                self._connections[path] = self._open_connection(path)
                return
        _warn_once(f"Cannot use the cache in {path.parent} ({error}): using memory instead.")
        self._connections[path] = self._open_connection(":memory:")


def _set_journal_mode(connection: sqlite3.Connection, path: Path) -> None:
    """Use write-ahead logging, unless other hosts may open `path`: it needs shared memory."""
    if _is_on_network_file_system(path):
        connection.execute("PRAGMA journal_mode = DELETE")
    elif not path.stat().st_size:  # The file persists its mode, so a file server follows a client.
        connection.execute("PRAGMA journal_mode = WAL")


def _is_on_network_file_system(path: Path) -> bool:
    """Always False outside Linux, which is the only system on which Ray joins several hosts."""
    with suppress(OSError):
        mounts, device = os.fsdecode(_MOUNT_TABLE.read_bytes()), path.stat().st_dev
        pattern = rf" {os.major(device)}:{os.minor(device)} .* - ({_NETWORK_FILE_SYSTEMS}) "
        return bool(re.search(pattern, mounts))
    return False


def _make_private(path: Path) -> None:
    """Give `path` mode 0600, creating it if needed. SQLite gives journal files the same mode."""
    with suppress(OSError):  # Opening the file reports the cause.
        if not path.exists():
            path.touch(0o600)
        path.chmod(0o600)


def _delete_rows(
    connection: sqlite3.Connection, statement: str, keys: Iterable[str | bytes]
) -> None:
    with connection:
        connection.execute("CREATE TEMP TABLE selected (key PRIMARY KEY)")
        connection.executemany("INSERT OR IGNORE INTO selected VALUES (?)", zip(keys))
        connection.execute(statement)
    connection.execute("VACUUM")
    is_blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_blocked:
        raise sqlite3.OperationalError("database is locked")


@cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)
