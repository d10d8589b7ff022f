"""The result cache: model replies, text embeddings and other results, keyed by a hash of inputs.

It is persistent, and evicts the oldest entries first once it exceeds `CVR_CACHE_GB`.
"""

import hashlib
import json
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from cvr_llm import config
from cvr_llm.storage.database import Database

_database = Database(
    "results-1.sqlite",
    """
    CREATE TABLE IF NOT EXISTS entry (key TEXT UNIQUE, value BLOB, crc INTEGER);
    CREATE TABLE IF NOT EXISTS source (key TEXT, hash TEXT, PRIMARY KEY (key, hash)) WITHOUT ROWID;
    CREATE TRIGGER IF NOT EXISTS delete_sources AFTER DELETE ON entry
    BEGIN DELETE FROM source WHERE key = old.key; END;
    """,
)
_EVICT_OLDEST = "DELETE FROM entry WHERE rowid IN (SELECT rowid FROM entry ORDER BY rowid LIMIT 64)"

_key_locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_key_locks_mutex = threading.Lock()
_writes_enabled = ContextVar("writes_enabled", default=True)
_sources: ContextVar[tuple[str, ...]] = ContextVar("sources", default=())


def make_key(*parts: Any) -> str:
    """Return the SHA-256 of `parts`, which must be JSON-serializable."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def get_or_compute[T](key: str, compute: Callable[[], T], sources: Iterable[str] = ()) -> T:
    """Return the JSON value under `key`, computing it once even for concurrent callers.

    Args:
        key: From `make_key`.
        compute: Called on a miss. An exception is not cached.
        sources: Content hashes of the files that the value is derived from, if no enclosing
            `derived_from` block names them. They also apply to entries that `compute` uses.
    """
    with get_key_lock(key), derived_from(sources):
        if (serialized := get_many([key]).get(key)) is not None:
            value: T = json.loads(serialized)
            _record_sources([key])
        else:
            value = compute()
            if _writes_enabled.get():
                set_many({key: json.dumps(value).encode()})
        return value


@contextmanager
def derived_from(hashes: Iterable[str]) -> Iterator[None]:
    """Record these content hashes as the sources of the entries that the block uses.

    `cvr cache --forget` keeps an entry only if all its sources are files elsewhere.
    """
    with _sources.set((*_sources.get(), *hashes)):
        yield


@contextmanager
def disable_writes() -> Iterator[None]:
    """Make `get_or_compute` store nothing in this block, for a caller that has its own store."""
    with _writes_enabled.set(False):
        yield


def get_key_lock(key: str) -> threading.Lock:
    """Return the lock to hold while computing `key`, so that other threads wait for the result."""
    with _key_locks_mutex:
        return _key_locks.setdefault(key, threading.Lock())


def get_many(keys: Sequence[str]) -> dict[str, bytes]:
    """Return the values of those `keys` that are stored. A wrong checksum counts as a miss."""
    rows = _database.select_in("SELECT key, value, crc FROM entry WHERE key IN", keys)
    return {
        key: value
        for key, value, crc in rows
        if isinstance(value, bytes) and zlib.crc32(value) == crc
    }


def set_many(entries: Mapping[str, bytes]) -> None:
    """Store `entries`, and evict the oldest ones while the cache exceeds its size limit."""
    rows = [(key, value, zlib.crc32(value)) for key, value in entries.items()]
    with _database.open_transaction() as connection:
        connection.executemany("INSERT OR REPLACE INTO entry VALUES (?, ?, ?)", rows)
        _record_sources(entries)
        while _database.get_used_bytes() > get_max_bytes():
            if not connection.execute(_EVICT_OLDEST).rowcount:
                break


def list_sources() -> set[str]:
    """Return the content hashes that entries were derived from."""
    return {source for (source,) in _database.select_all("SELECT DISTINCT hash FROM source")}


def erase_except(hashes: Iterable[str]) -> None:
    """Erase every entry that has no recorded source, or has a source outside `hashes`."""
    kept_keys = "SELECT key FROM source GROUP BY key HAVING min(hash IN selected)"
    _database.erase(f"DELETE FROM entry WHERE key NOT IN ({kept_keys})", hashes)


def clear() -> None:
    erase_except([])


def get_max_bytes() -> int:
    return int(config.get_env_number("CVR_CACHE_GB", 8) * 1e9)


def get_usage() -> tuple[int, int]:
    """Return the number of entries, and their size in bytes."""
    return _database.get_usage("entry")


def _record_sources(keys: Iterable[str]) -> None:
    rows = [(key, source) for key in keys for source in _sources.get()]
    _database.execute_many("INSERT OR IGNORE INTO source VALUES (?, ?)", rows)
