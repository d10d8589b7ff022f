"""Sort files into a directory for each label: decide which placements to create, keep or delete.

A placement is a copy or symlink that a sort created. It is pinned if the user has moved or renamed
it, and then stays where it is.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

from cvr_llm.errors import FatalError, InputError, MediaError, summarize_error
from cvr_llm.media.files import compute_content_hash
from cvr_llm.paths import expand_user
from cvr_llm.storage.file_names import LabelDirectories, get_directory_name
from cvr_llm.storage.sorted_directory import journal
from cvr_llm.storage.sorted_directory.journal import Placement, SortRecord
from cvr_llm.storage.sorted_directory.reconciliation import reconcile_journal
from cvr_llm.storage.sorted_directory.symlinks import add_resolution_chain, resolve_parent
from cvr_llm.storage.sorted_directory.writer import (
    FILE_CHANGED_MESSAGE,
    LabelledFile,
    PlacementWriter,
    recover_interrupted_sort,
    remove_empty_directories,
)

_log = logging.getLogger(__name__)


def check_sort_destination(directory: Path, paths: Sequence[str]) -> None:
    """Raise InputError unless `directory` can be the destination for sorting `paths`."""
    root = directory.resolve()
    if any(Path(expand_user(path)).resolve().is_relative_to(root) for path in paths):
        raise InputError(f"The files to sort are inside {directory}: sort into another directory.")
    if directory.is_file():
        raise InputError(f"{directory} is a file: sort into a directory.")


def sort_files(
    directory: Path,
    labelled: Iterable[tuple[Path, str]],
    link: bool,
    *,
    sort: SortRecord | None = None,
    expected_hashes: Mapping[Path, str] | None = None,
    decision_times: Mapping[str, int] | None = None,
) -> dict[Path, str]:
    """Place each file under its label. A copy that the user moved stays where it is.

    Args:
        directory: The root of the sorted tree.
        labelled: Paths with their labels. A path occurs once for each of its tags.
        link: Whether to create symlinks and not copies.
        sort: The label list, which is recorded for `corrections add`.
        expected_hashes: The content that was labelled. A file that now differs is not sorted.
        decision_times: By hash, when a person last decided the label. It overrides older moves.

    Returns:
        An error message for each path that was not sorted.
    """
    with lock_directory(directory):
        root = directory.resolve()
        if sort:
            journal.record_sort(root, sort)
        sorter = _Sorter(root, link, bool(sort and sort.are_tags), decision_times or {})
        sorter.sort_files(labelled, expected_hashes or {})
    return sorter.writer.errors


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold the sorted directory's inter-process lock, and convert OSError to FatalError."""
    from filelock import FileLock

    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / ".cvr-lock"):
            yield
    except OSError as error:
        raise FatalError(
            f"Cannot sort into {directory} ({summarize_error(error)}):"
            " check that it is writable and has free space, and rerun."
        ) from error


class _Sorter:
    """The state of one `sort_files` call."""

    def __init__(
        self, root: Path, link: bool, are_tags: bool, decision_times: Mapping[str, int]
    ) -> None:
        self.writer = PlacementWriter(root, link)
        self._root, self._are_tags = root, are_tags
        self._decision_times = decision_times
        self._label_directories = LabelDirectories(root)
        self._targets: list[tuple[LabelledFile, Path]] = []  # each file with its placement's path
        self._pinned_count = 0

    def sort_files(
        self, labelled: Iterable[tuple[Path, str]], expected_hashes: Mapping[Path, str]
    ) -> None:
        """Bring the sorted directory up to date with `labelled`."""
        directories = {placement.path.parent for placement in journal.read_placements(self._root)}
        for directory in directories:
            recover_interrupted_sort(directory)
        files_by_hash = self._group_by_hash(labelled, expected_hashes)
        placements_by_hash = self._find_placements(files_by_hash)
        for digest, files in files_by_hash.items():
            existing = [old for old in placements_by_hash[digest] if old.has_content(digest)]
            self._sort_content(files, existing)
        # Last, because two images can share a sidecar that was removed with one of them.
        for file, target in self._targets:
            self.writer.place_companions(file, target)
        remove_empty_directories(*directories)
        if self._pinned_count:
            message = "Files that you moved or renamed in %s were left there: %d."
            message += " To store moves as corrections, run `cvr corrections add` on it."
            _log.info(message, self._root, self._pinned_count)

    def _group_by_hash(
        self, labelled: Iterable[tuple[Path, str]], expected_hashes: Mapping[Path, str]
    ) -> dict[str, list[LabelledFile]]:
        files_by_hash = defaultdict(list)
        get_hash = lru_cache(1)(compute_content_hash)  # A path is repeated for each of its tags.
        for path, label in labelled:
            source = path.absolute()
            self.writer.protect_input(source)
            try:
                digest = get_hash(path)
            except MediaError as error:
                self.writer.errors[path] = str(error)
                continue
            if digest == expected_hashes.get(path, digest):
                file = LabelledFile(path, source, digest, label, self._label_directories[label])
                files_by_hash[digest].append(file)
            else:
                self.writer.errors[path] = FILE_CHANGED_MESSAGE
        return dict(files_by_hash)

    def _find_placements(
        self, files_by_hash: dict[str, list[LabelledFile]]
    ) -> defaultdict[str, list[Placement]]:
        """Update the journal with the user's changes, and return the intact placements by hash."""
        intact, missing, _ = reconcile_journal(self._root)
        # These are placed again, so a later duplicate must not be taken for a move of them.
        intact_paths = {placement.path for placement in intact}
        obsolete = [
            old for old in missing if old.hash in files_by_hash and old.path not in intact_paths
        ]
        journal.record_changes(self._root, removed=obsolete)
        source_hashes = {file.source: file.hash for file in chain(*files_by_hash.values())}
        placements_by_hash = defaultdict(list)
        for placement in intact:
            # A symlink has the current content of its source.
            link_hash = source_hashes.get(placement.source) if placement.path.is_symlink() else None
            placements_by_hash[link_hash or placement.hash].append(placement)
        return placements_by_hash

    def _sort_content(self, files: list[LabelledFile], existing: list[Placement]) -> None:
        """Place `files`, which have one content, and delete the other copies of that content."""
        directories = {file.directory for file in files}
        decision_time = self._decision_times.get(files[0].hash, 0)
        pinned = {old for old in existing if self._remains_pinned(old, decision_time, directories)}
        self._pinned_count += len(pinned)
        if pinned and not self._are_tags:
            return
        movable = [old for old in existing if old not in pinned]
        outdated = {old for old in movable if not self._is_current(old, directories)}
        outdated |= {old for old in set(movable) - outdated if self._would_break(old, outdated)}
        current = [old for old in movable if old not in outdated]
        # A pinned copy represents the tag that it was moved to, and the one it was sorted under.
        covered = set(map(self._get_chosen_directory, pinned))
        covered |= {
            self._label_directories[old.label] for old in pinned if old.time >= decision_time
        }
        uncovered = [file for file in self._select_sources(files) if file.directory not in covered]
        for file, placement in _assign_placements(uncovered, current):
            if placement and placement.is_pinned:  # A newer decision has overridden the move.
                unpinned = replace(placement, label=file.label, is_pinned=False, moved_to=None)
                journal.record_changes(self._root, added=[unpinned])
            try:
                path = placement.path if placement else self.writer.create_placement(file, outdated)
                self._targets.append((file, path))
            except MediaError as error:
                self.writer.errors[file.path] = str(error)
        if originals := [file.source for file in files if file.path not in self.writer.errors]:
            for placement in outdated:
                self.writer.delete_placement(placement, originals[0])

    def _remains_pinned(
        self, placement: Placement, decision_time: int, directories: set[Path]
    ) -> bool:
        """Return whether the user moved `placement`, and no newer decision contradicts that."""
        is_newest = placement.time >= decision_time
        return placement.is_pinned and (
            is_newest or self._get_chosen_directory(placement) in directories
        )

    def _get_chosen_directory(self, placement: Placement) -> Path:
        return self._root / get_directory_name(placement.moved_to or placement.label)

    def _is_current(self, placement: Placement, directories: set[Path]) -> bool:
        """Return whether `placement` is in `directories`, and is a link or a copy as requested."""
        if placement.path.parent not in directories:
            return False
        if placement.path.is_symlink():
            return self.writer.link and placement.path.exists()
        return not self.writer.link or self.writer.is_protected(placement.path)

    def _would_break(self, placement: Placement, outdated: set[Placement]) -> bool:
        """Return whether `placement` is a symlink that removing `outdated` would leave dangling."""
        if not outdated or self.writer.is_protected(placement.path):
            return False  # Nothing that an input resolves through is removed.
        traversed: set[Path] = set()
        add_resolution_chain(placement.path, traversed)
        return any(resolve_parent(other.path) in traversed for other in outdated)

    def _select_sources(self, files: list[LabelledFile]) -> list[LabelledFile]:
        """Return the `files` outside the root, or else those not yet in their label's directory."""
        paths = {file: resolve_parent(file.source) for file in files}
        outside = [file for file in files if not paths[file].is_relative_to(self._root)]
        filled = {file.directory for file in files if paths[file].is_relative_to(file.directory)}
        return outside or [file for file in files if file.directory not in filled]


def _assign_placements(
    files: list[LabelledFile], placements: list[Placement]
) -> Iterator[tuple[LabelledFile, Placement | None]]:
    """Pair each file with its earlier copy, else an unclaimed one of its content, else None."""
    requested = {(file.directory, file.source) for file in files}
    by_source = {(placement.path.parent, placement.source): placement for placement in placements}
    unclaimed = defaultdict(list)
    for (directory, source), placement in by_source.items():
        if (directory, source) not in requested:
            unclaimed[directory].append(placement)
    for file in files:
        if (file.directory, file.source) in by_source:
            yield file, by_source[file.directory, file.source]
        else:
            yield file, unclaimed[file.directory].pop() if unclaimed[file.directory] else None
