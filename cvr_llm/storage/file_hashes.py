"""Content hashes of files, cached by path and `stat` signature so that a file is read once."""

import os
import stat
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from cvr_llm import config
from cvr_llm.errors import CvrError, MediaError
from cvr_llm.media.files import combine_frame_hashes, compute_content_hash, list_frame_files
from cvr_llm.storage.database import Database

type _Entry = tuple[str, str]  # a stat signature and a content hash

FILE_CHANGED_MESSAGE = "The file changed while it was being read: run this again."

_IS_WINDOWS = sys.platform == "win32"
_NO_SIGNATURE = ""  # never matches, so the file is hashed again
_SECOND_NS = 10**9
_COARSE_RESOLUTION_NS = 2 * _SECOND_NS  # of timestamps in whole seconds, as on FAT
_FINE_RESOLUTION_NS = _SECOND_NS // 50

_database = Database(
    "catalogue-1.sqlite",
    "CREATE TABLE IF NOT EXISTS file (path BLOB PRIMARY KEY, stamp TEXT, hash TEXT) WITHOUT ROWID",
)


def hash_files(paths: Sequence[str]) -> list[str | MediaError]:
    """Return each path's content hash, or its error. A directory is hashed as a video's frames."""
    keys = [_get_key(path) for path in paths]
    rows = _database.select_in("SELECT path, stamp, hash FROM file WHERE path IN", keys)
    stored = {key: (signature, content_hash) for key, signature, content_hash in rows}
    results: list[str | MediaError] = []
    changed_rows = []
    for path, key in zip(paths, keys, strict=True):
        try:
            signature, content_hash = _refresh_entry(path, stored.get(key))
        except CvrError as error:
            results.append(MediaError(str(error)))
            continue
        results.append(content_hash)
        if (signature, content_hash) != stored.get(key):
            changed_rows.append((key, signature, content_hash))
    _database.execute_many("INSERT OR REPLACE INTO file VALUES (?, ?, ?)", changed_rows)
    return results


def hash_file(path: str | Path) -> str:
    """Return the content hash of `path`. Raises MediaError if it is unreadable."""
    (result,) = hash_files([str(path)])
    if isinstance(result, MediaError):
        raise result
    return result


def check_unchanged(path: str | Path, content_hash: str) -> None:
    """Raise MediaError unless `path` still has `content_hash`.

    Call this after reading a file, so that no result is stored under the wrong hash.
    """
    if hash_file(path) != content_hash:
        raise MediaError(FILE_CHANGED_MESSAGE)


def get_change_time(path: str | Path, status: os.stat_result) -> int:
    """Return when `path`, which has `status`, last changed in any way, in nanoseconds.

    On Windows `os.stat` gives the creation time as the ctime, and only `os.fstat` the change time.
    """
    if not _IS_WINDOWS or not stat.S_ISREG(status.st_mode):
        return status.st_ctime_ns
    with Path(path).open("rb") as file:
        return os.fstat(file.fileno()).st_ctime_ns


def read_hashes_by_path() -> dict[str, str]:
    """Return the last known content hash of each indexed absolute path."""
    rows = _database.select_all("SELECT path, hash FROM file")
    return {os.fsdecode(path): content_hash for path, content_hash in rows}


def erase_paths(paths: Iterable[str]) -> None:
    _database.erase("DELETE FROM file WHERE path IN selected", map(_get_key, paths))


def clear() -> None:
    _database.erase("DELETE FROM file")


def get_usage() -> tuple[int, int]:
    """Return the number of files, and the size of their entries in bytes."""
    return _database.get_usage("file")


def _get_key(path: str) -> bytes:
    return os.fsencode(os.path.abspath(path))  # noqa: PTH100 (keeps symlinks, and is fast)


def _refresh_entry(path: str, stored: _Entry | None) -> _Entry:
    """Return `stored` if the file's signature still matches it, or else hash the file."""
    config.check_readable(path)
    try:
        status = os.stat(path)  # noqa: PTH116 (constructing a Path takes longer than this call)
        if stat.S_ISDIR(status.st_mode):
            return _NO_SIGNATURE, combine_frame_hashes(map(hash_file, list_frame_files(Path(path))))
        change_time = get_change_time(path, status)
    except OSError as error:
        raise MediaError(f"The file cannot be opened: {error.strerror}.") from error
    # A program can restore the size and mtime after an edit, but not the ctime.
    signature = f"{status.st_size} {status.st_mtime_ns} {change_time} {status.st_ino}"
    if stored and signature == stored[0]:
        return stored
    # A second edit within the timestamps' resolution would leave the same signature.
    is_coarse = status.st_mtime_ns % _SECOND_NS == 0
    resolution_ns = _COARSE_RESOLUTION_NS if is_coarse else _FINE_RESOLUTION_NS
    if abs(time.time_ns() - change_time) <= resolution_ns:
        signature = _NO_SIGNATURE
    return signature, compute_content_hash(Path(path))
