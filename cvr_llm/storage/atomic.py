"""Atomic file writes. A file that may be the user's goes through `overwrite_guard`."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cvr_llm.errors import FatalError, InputError

_TEMP_OR_LOCK_NAME = re.compile(r"(\.[0-9a-f]{32}\.draft)(\.lock)?")


@contextmanager
def write_atomically(path: Path, *, remove_stale_files: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception.

    The file keeps its permissions, and a symbolic link still points to it. Other hard links keep
    the previous content, because a write in place cannot be atomic.

    Args:
        path: The file to write.
        remove_stale_files: Delete killed processes' temporary files, which lists the directory.

    Raises:
        FatalError: The write failed, and `path` is unchanged.
    """
    real_path = Path(os.path.realpath(path))
    temp_path = real_path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        real_path.parent.mkdir(parents=True, exist_ok=True)
        if remove_stale_files:
            _remove_stale_temp_files(real_path.parent)
        with _hold_temp_file(temp_path, blocking=True):
            if real_path.exists():
                temp_path.touch(0o600)  # The file that it replaces may be private.
            yield temp_path
            _copy_permissions(real_path, temp_path)
            temp_path.replace(real_path)
    except OSError as error:
        raise FatalError(
            f"Cannot write {path} ({error.strerror}): free some disk space, or use another path."
        ) from error


@contextmanager
def _hold_temp_file(temp_path: Path, *, blocking: bool) -> Iterator[None]:
    """Lock `temp_path`, and delete it on exit. The OS releases the lock of a killed process."""
    from filelock import FileLock

    lock_path = temp_path.with_name(f"{temp_path.name}.lock")
    with FileLock(lock_path, blocking=blocking):
        try:
            yield
        finally:
            for path in (temp_path, lock_path):
                with suppress(OSError):
                    path.unlink()


def _remove_stale_temp_files(directory: Path) -> None:
    """Delete the temporary files in `directory` that no running process has locked."""
    with suppress(OSError):  # A directory can be writable but not readable.
        names = os.listdir(directory)  # noqa: PTH208 (a Path for each entry is slow)
        for name in {match[1] for match in map(_TEMP_OR_LOCK_NAME.fullmatch, names) if match}:
            # filelock.Timeout is an OSError.
            with suppress(OSError), _hold_temp_file(directory / name, blocking=False):
                pass


def _copy_permissions(source: Path, destination: Path) -> None:
    with suppress(OSError):  # `source` may not exist, and some file systems have no permissions.
        shutil.copystat(source, destination)
        os.utime(destination)
        if hasattr(os, "chown"):
            os.chown(destination, source.stat().st_uid, source.stat().st_gid)


def check_writable(path: Path, *suffixes: str) -> None:
    """Validate an output path before any work is done.

    Args:
        path: The file to write. Its parent directories need not exist.
        suffixes: The allowed suffixes. They keep `--report *.jpg` from overwriting an image.

    Raises:
        InputError: `path` has another suffix, or is not writable.
    """
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"Will not write {path}: name a file that ends in {' or '.join(suffixes)}."
        )
    real_path = Path(os.path.realpath(path))
    if os.path.lexists(real_path) and not (real_path.is_file() and os.access(real_path, os.W_OK)):
        raise InputError(f"{path} is not a file that may be written: name another.")
    ancestor = next(parent for parent in real_path.parents if parent.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InputError(f"Cannot write {path}: {ancestor} is not a writable directory.")
