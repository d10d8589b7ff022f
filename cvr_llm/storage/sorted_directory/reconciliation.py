"""Update a sorted directory's journal with the files and directories that the user has moved."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cvr_llm.storage import file_hashes
from cvr_llm.storage.file_names import get_directory_name
from cvr_llm.storage.sorted_directory import journal
from cvr_llm.storage.sorted_directory.journal import Placement


class Reconciliation(NamedTuple):
    """The journal's placements, compared with the files that exist."""

    intact: list[Placement]  # at their current paths
    missing: list[Placement]  # deleted, edited, or moved out of the sorted directory
    untracked: list[Path]  # files that no sort placed


def reconcile_journal(root: Path) -> Reconciliation:
    """Find the moved placements under `root`, and record their new paths.

    The caller must hold `lock_directory(root)`.
    """
    intact: list[Placement] = []
    displaced: list[Placement] = []
    for placement in journal.read_placements(root):
        (intact if placement.is_intact() else displaced).append(placement)
    if not displaced:
        return Reconciliation(intact, [], [])
    tracked_paths = {placement.path for placement in intact}
    sources = {os.path.realpath(placement.source) for placement in [*intact, *displaced]}
    candidates = [
        path
        for path in _walk_untracked(root, tracked_paths)
        if str(path.parent.resolve() / path.name) not in sources
    ]
    new_paths = _match_paths(displaced, candidates)
    renamed = _find_directory_renames(intact, new_paths)
    relocated = [_apply_move(root, old, path, old in renamed) for old, path in new_paths.items()]
    journal.record_changes(root, removed=list(new_paths), added=relocated)
    matched_paths = set(new_paths.values())
    return Reconciliation(
        intact=intact + relocated,
        missing=[placement for placement in displaced if placement not in new_paths],
        untracked=[path for path in candidates if path not in matched_paths and path.is_file()],
    )


def get_top_directory(root: Path, path: Path) -> str:
    """Return the name of the child directory of `root` that contains `path`, or "" if none does."""
    return "".join(path.parent.relative_to(root).parts[:1])


def _walk_untracked(root: Path, tracked_paths: set[Path]) -> Iterator[Path]:
    """Yield files, and also directories, since a directory of video frames is sorted as a unit."""
    for parent, directory_names, file_names in root.walk():
        for names in (directory_names, file_names):
            visible_names = (name for name in sorted(names) if not name.startswith("."))
            names[:] = [name for name in visible_names if parent / name not in tracked_paths]
            yield from (parent / name for name in names)


def _match_paths(displaced: list[Placement], candidates: list[Path]) -> dict[Placement, Path]:
    """Pair placements with candidates of the same content, or for symlinks of the same target."""
    hashes_by_source = {os.path.realpath(old.source): old.hash for old in displaced}
    digests = file_hashes.hash_files([str(path) for path in candidates])
    unmatched = {
        path: hashes_by_source.get(os.path.realpath(path)) if path.is_symlink() else digest
        for path, digest in zip(candidates, digests, strict=True)
    }
    # Tags and duplicates give one content several placements, so the closest matches go first.
    key_functions: list[Callable[[Path, int | None], object]] = [
        lambda path, inode: (inode, path.name),
        lambda path, inode: inode,
        lambda path, inode: path.parent,
        lambda path, inode: path.name,
        lambda path, inode: None,
    ]
    new_paths: dict[Placement, Path] = {}
    for get_key in key_functions:
        by_key = defaultdict(list)
        for old in displaced:
            if old not in new_paths:
                by_key[old.hash, get_key(old.path, old.directory_inode)].append(old)
        for path, digest in list(unmatched.items()):
            matches = by_key[str(digest), get_key(path, path.parent.stat().st_ino)]
            if matches and not _predates_placement(path, matches[-1]):
                new_paths[matches.pop()] = path
                del unmatched[path]
    return new_paths


def _predates_placement(path: Path, placement: Placement) -> bool:
    """Return whether `path` is a duplicate older than `placement`, and so not its moved file.

    The stat signature is also compared, because the ctime is unreliable on FAT.
    """
    has_same_signature = journal.get_stat_signature(path) == placement.stat_signature
    return not has_same_signature and path.lstat().st_ctime_ns < placement.time


def _find_directory_renames(
    intact: list[Placement], new_paths: dict[Placement, Path]
) -> set[Placement]:
    """Return the placements whose paths changed because their directory was renamed or moved."""
    groups = defaultdict(list)
    for old in new_paths:
        groups[old.path.parent, old.directory_inode].append(old)
    occupied = {placement.path.parent for placement in intact}
    renamed: set[Placement] = set()
    for (old_directory, inode), group in groups.items():
        counts = Counter(new_paths[old].parent for old in group)
        existing = [directory for directory in (*counts, old_directory) if directory.is_dir()]
        new_directories = {path for path in existing if path.stat().st_ino == inode}
        # Old journals have no inodes, and copying a tree changes them. A rename is then assumed
        # if the directory's files all left, and most of them are in a directory that is new.
        was_emptied = old_directory.is_dir() and not any(old_directory.iterdir())
        is_file_move = old_directory in occupied or (was_emptied and len(group) == 1)
        if not new_directories and not is_file_move:
            for directory in occupied & counts.keys():
                del counts[directory]
            max_count = max(counts.values(), default=0)
            new_directories = {path for path, count in counts.items() if count == max_count}
        renamed.update(old for old in group if new_paths[old].parent in new_directories)
    return renamed


def _estimate_move_time(old: Placement, path: Path) -> int:
    """Return the latest time at which `old` can have been moved to `path`.

    A move sets the file's ctime and its new directory's mtime. `chmod` and a restore change only
    the first, and other files' moves only the second.
    """
    times = file_hashes.get_change_time(path, path.lstat()), path.parent.stat().st_mtime_ns
    return min((time for time in times if time > old.time), default=old.time)


def _apply_move(root: Path, old: Placement, path: Path, is_directory_rename: bool) -> Placement:
    """Return the placement `old` at its new `path`, with any move to another label recorded."""
    new = replace(
        old,
        path=path,
        stat_signature=journal.get_stat_signature(path),
        directory_inode=path.parent.stat().st_ino,
    )
    top_directory = get_top_directory(root, path)
    if not is_directory_rename and top_directory != get_top_directory(root, old.path):
        new = replace(new, moved_to=top_directory, time=_estimate_move_time(old, path))
        # The user saw the link's target as it was at the time of the move.
        is_live_link = path.is_symlink() and path.exists()
        if is_live_link and file_hashes.get_change_time(path, path.stat()) <= new.time:
            digest = file_hashes.hash_files([str(path)])[0]
            new = replace(new, hash=digest if isinstance(digest, str) else old.hash)
    label_directory = get_directory_name(old.label)
    is_restored = (
        path.parent == root / label_directory
        and new.moved_to in (None, label_directory)
        and old.source.stem in (path.stem, re.sub(r" \(\d+\)$", "", path.stem))
    )
    return replace(new, is_pinned=not is_restored)
