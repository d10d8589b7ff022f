"""The only code that deletes or overwrites a file that may be the user's.

It does so only if the same bytes exist elsewhere, or if an output marker shows that the file is
an unmodified output of this package, which can be regenerated, or if the new content is an edit
of the file's current content.
"""

import hashlib
import json
import logging
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cvr_llm import config
from cvr_llm.errors import InputError
from cvr_llm.storage.atomic import write_atomically
from cvr_llm.storage.file_names import UnusedPathFinder, annotate_file_name

_STAGING_DIRECTORY = ".cvr-aside"
_TRASH_DIRECTORY = ".cvr-bin"
_log = logging.getLogger(__name__)


@contextmanager
def write_output(path: Path, output_type: str, *, backup: bool = False) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path`, unless that would lose user data.

    Args:
        path: The output file that the user named.
        output_type: Such as "a table". It is hashed into the stored output markers, so after
            rewording it, earlier outputs are no longer recognized.
        backup: If `path` is not an unmodified output of this type, copy it to a new name and
            continue, instead of raising an error. An items file is refused regardless.

    Raises:
        InputError: `path` has content that cannot be regenerated.
    """
    with write_atomically(path) as temp_path:
        yield temp_path
        new_hash = _hash_file(temp_path)
        if path.exists() and path.stat().st_size:
            old_hash = _hash_file(path)
            if old_hash != new_hash and not _get_marker_path(output_type, old_hash).exists():
                if not backup or _is_items_file(path):
                    raise InputError(
                        f"{path} has content that cannot be regenerated, and {output_type} would"
                        " replace it: name another file, or delete this one."
                    )
                _create_backup(path)
        marker_path = _get_marker_path(output_type, new_hash)
        with suppress(OSError):  # Without a marker, the next run treats the file as the user's.
            marker_path.parent.mkdir(parents=True, exist_ok=True)
            marker_path.touch()
        has_hard_links = path.exists() and path.stat().st_nlink > 1
    if has_hard_links:
        _log.warning("Replaced %s. Its other hard links keep the previous content.", path)


def write_edited_content(
    path: Path, original: bytes | None, edited: bytes, *, remove_stale_files: bool = True
) -> None:
    """Atomically replace `path` with `edited`, if it still holds `original` (compare-and-swap).

    Args:
        path: A file that other programs may also edit.
        original: The content from which `edited` was made, or None if `path` did not exist.
        edited: Must preserve all the user's data in `original`.
        remove_stale_files: See `write_atomically`.

    Raises:
        InputError: Another program has changed `path`.
    """
    with write_atomically(path, remove_stale_files=remove_stale_files) as temp_path:
        temp_path.write_bytes(edited)
        if (path.read_bytes() if os.path.lexists(path) else None) != original:
            raise InputError(f"Another program changed {path.name}: run this again.")


def delete_duplicate(duplicate: Path, original: Path) -> bool:
    """Delete the file, directory or symlink `duplicate` if `original` has all of its content.

    `duplicate` is moved to a staging directory for the comparison. That makes the comparison fail
    if `original` only links to it, or if another process is deleting `original` as its duplicate.

    Returns:
        Whether `duplicate` was deleted. Otherwise it is moved back.
    """
    directory = duplicate.parent
    staged = directory / _STAGING_DIRECTORY / duplicate.name
    staged.parent.mkdir(exist_ok=True)
    try:
        duplicate.rename(staged)
        is_redundant = original.exists() if staged.is_symlink() else _is_subset(staged, original)
        if is_redundant:  # A rename is atomic, so a half-deleted directory is never restored.
            (directory / _TRASH_DIRECTORY).mkdir(exist_ok=True)
            staged.rename(directory / _TRASH_DIRECTORY / duplicate.name)
    finally:
        finish_deletions(directory)
    return is_redundant


def finish_deletions(directory: Path) -> None:
    """Restore what `delete_duplicate` staged in `directory`, and empty its trash directory."""
    if (directory / _STAGING_DIRECTORY).is_dir():
        for staged in list((directory / _STAGING_DIRECTORY).iterdir()):
            staged.rename(UnusedPathFinder().find_unused_path(directory / staged.name))
        (directory / _STAGING_DIRECTORY).rmdir()
    if (directory / _TRASH_DIRECTORY).is_dir():
        remove_copies(directory / _TRASH_DIRECTORY)


def remove_copies(directory: Path) -> None:
    """Delete `directory`, which must hold only duplicates. Its files may be read-only."""

    def retry_as_writable(_function: object, name: str, error: BaseException) -> None:
        """Windows refuses to delete a read-only file."""
        path = Path(name)
        if not (isinstance(error, PermissionError) and stat.S_ISREG(path.lstat().st_mode)):
            raise error
        path.chmod(path.stat().st_mode | stat.S_IWRITE)
        path.unlink()

    shutil.rmtree(directory, onexc=retry_as_writable)


def _is_subset(path: Path, original: Path) -> bool:
    """Return whether every file at or under `path` has an identical counterpart in `original`."""
    try:
        if path.is_symlink():  # Only the user can have put a symlink inside a copied directory.
            return False
        if path.is_dir():
            children = path.iterdir()
            return original.is_dir() and all(
                _is_subset(child, original / child.name) for child in children
            )
        return path.is_file() and original.is_file() and _hash_file(path) == _hash_file(original)
    except OSError:
        return False


def _create_backup(path: Path) -> None:
    requested_path = path.with_name(annotate_file_name(path.name, "replaced"))
    backup_path = UnusedPathFinder().find_unused_path(requested_path)
    with write_atomically(backup_path) as temp_path:
        shutil.copy2(path, temp_path)
    _log.warning("The previous content of %s is now in %s.", path, backup_path.name)


def _is_items_file(path: Path) -> bool:
    """Detect a file of questions, which is easily mistaken for a .jsonl table of results."""
    with path.open("rb") as file, suppress(ValueError, TypeError):
        record = json.loads(file.readline(2**20))
        has_task = "question" in record or "fields" in record
        return has_task and ("images" in record or "descriptions" in record)
    return False


def _get_marker_path(output_type: str, digest: str) -> Path:
    """Return the empty file whose existence records that this package wrote content `digest`."""
    name = hashlib.sha256(os.fsencode(f"{output_type} {digest}")).hexdigest()
    return config.get_data_directory() / "written" / name


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
