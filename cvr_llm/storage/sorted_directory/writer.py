"""The file operations of a sort. A process that is killed during any of them loses no data."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cvr_llm.errors import FatalError, MediaError
from cvr_llm.media.files import compute_content_hash
from cvr_llm.storage import overwrite_guard
from cvr_llm.storage.file_names import UnusedPathFinder
from cvr_llm.storage.sorted_directory import journal
from cvr_llm.storage.sorted_directory.companions import CompanionIndex, has_same_bytes
from cvr_llm.storage.sorted_directory.journal import Placement
from cvr_llm.storage.sorted_directory.symlinks import add_resolution_chain, resolve_parent

FILE_CHANGED_MESSAGE = "The file changed after it was labelled: run the command again."
_TEMP_PREFIX = ".cvr-draft-"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledFile:
    """An input file with one of its labels."""

    path: Path  # as the caller gave it
    source: Path  # absolute
    hash: str
    label: str
    directory: Path  # of the label


class PlacementWriter:
    """Creates and deletes placements (copies or symlinks) under `root`, and journals them.

    Attributes:
        link: Whether to create symlinks and not copies.
        errors: An error message for each input path that was not sorted.
    """

    def __init__(self, root: Path, link: bool) -> None:
        self._root, self.link = root, link
        self.errors: dict[Path, str] = {}
        self._path_finder = UnusedPathFinder()
        self._companions = CompanionIndex()
        self._input_paths: set[Path] = set()

    def protect_input(self, source: Path) -> None:
        """Prevent the deletion of `source`, its frame files, and whatever they resolve through."""
        for entry in [source, *(source.iterdir() if source.is_dir() else [])]:
            add_resolution_chain(entry, self._input_paths)

    def is_protected(self, path: Path) -> bool:
        """Return whether `path` is an input, or an input resolves through it."""
        return resolve_parent(path) in self._input_paths

    def create_placement(self, file: LabelledFile, outdated: set[Placement]) -> Path:
        """Copy or link `file` to an unused name in its label's directory, and return that path.

        The placements in `outdated` are deleted, and removed from that set, after the temporary
        copy is complete and before it is renamed. The new placement can then reuse their names.

        Raises:
            MediaError: The file is unreadable, or no longer has `file.hash`.
        """
        with self._create_temp_copy(file.source, file.directory, file.hash) as temp_path:
            while outdated:
                self.delete_placement(outdated.pop(), file.source)
            requested_path = file.directory / resolve_parent(file.source).name
            has_conflict = partial(self._companions.has_conflict, file.source)
            placement = Placement(
                path=self._path_finder.find_unused_path(requested_path, has_conflict),
                source=file.source,
                hash=file.hash,
                label=file.label,
                stat_signature=journal.get_stat_signature(temp_path),
                directory_inode=file.directory.stat().st_ino,
                time=temp_path.lstat().st_ctime_ns,
            )
            # Recorded first: a killed sort must not leave a copy that looks like the user's file.
            journal.record_changes(self._root, added=[placement])
            temp_path.rename(placement.path)
        self._companions.register_file(placement.path)
        return placement.path

    def place_companions(self, file: LabelledFile, target: Path) -> None:
        """Copy or link the companion files of `file` beside its placement at `target`."""
        for companion, path in self._companions.pair_companions(file.source, target):
            if self.is_protected(companion):
                continue  # It is an input, so it is sorted by its label.
            if os.path.lexists(path) and not has_same_bytes(path, companion):
                _log.warning("Kept %s, which differs from %s.", path, companion)
            elif not os.path.lexists(path) or (path.is_symlink() and not self.link):
                try:
                    digest = compute_content_hash(companion)
                    with self._create_temp_copy(companion, path.parent, digest) as temp_path:
                        temp_path.replace(path)
                except MediaError as error:
                    self.errors[file.path] = f"Cannot sort its companion {companion.name}. {error}"

    def delete_placement(self, placement: Placement, original: Path) -> None:
        """Delete `placement` and its companions, if `original` has the same content."""
        if self.is_protected(placement.path):
            _log.warning("Kept %s: it is being sorted, or an input links to it.", placement.path)
            return
        for companion, path in self._companions.pair_companions(original, placement.path):
            if has_same_bytes(path, companion) and not self.is_protected(path):
                overwrite_guard.delete_duplicate(path, companion)
        if overwrite_guard.delete_duplicate(placement.path, original):
            remove_empty_directories(placement.path.parent)
            journal.record_changes(self._root, removed=[placement])
        else:
            _log.warning("Kept %s: it has content that %s does not.", placement.path, original)

    @contextmanager
    def _create_temp_copy(self, source: Path, directory: Path, digest: str) -> Iterator[Path]:
        """Yield a temporary copy or link of `source`. Raise MediaError unless it has `digest`."""
        # Named by content, so a leftover of a killed sort is only replaced by the same content.
        temp_directory = directory / f"{_TEMP_PREFIX}{digest[:16]}"
        with suppress(OSError):
            overwrite_guard.remove_copies(temp_directory)
        temp_directory.mkdir(parents=True)
        temp_path = temp_directory / "draft"
        try:
            try:
                if self.link:
                    self._create_symlink(source, temp_path)
                else:
                    self._copy_recursively(source, temp_path)
            except OSError:
                compute_content_hash(source)  # Raises MediaError if the source is the cause.
                raise
            if compute_content_hash(temp_path) != digest:
                raise MediaError(FILE_CHANGED_MESSAGE)
            yield temp_path
        finally:
            with suppress(OSError):
                overwrite_guard.remove_copies(temp_directory)

    def _create_symlink(self, source: Path, path: Path) -> None:
        try:
            path.symlink_to(source, source.is_dir())
        except OSError as error:
            raise FatalError(
                f"Cannot create a symbolic link in {self._root} ({error.strerror}): omit --link to"
                " make copies. Windows allows symbolic links only in Developer Mode."
            ) from error

    def _copy_recursively(self, source: Path, target: Path) -> None:
        if source.is_dir():
            target.mkdir()
            for entry in source.iterdir():
                if entry.name.startswith(".cvr-") or resolve_parent(entry) == self._root:
                    continue  # The destination may be inside the source.
                if entry.is_file() or (entry.is_dir() and not entry.is_symlink()):
                    self._copy_recursively(entry, target / entry.name)
        else:
            shutil.copy2(source, target)


def recover_interrupted_sort(directory: Path) -> None:
    """Complete or undo the operations that a killed sort left unfinished in `directory`."""
    overwrite_guard.finish_deletions(directory)
    remove_empty_directories(*directory.glob(f"{_TEMP_PREFIX}*"))


def remove_empty_directories(*directories: Path) -> None:
    """Remove those of `directories` that exist and are empty."""
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()
