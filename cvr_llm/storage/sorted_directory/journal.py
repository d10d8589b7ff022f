"""The append-only journal of a sorted directory: an entry for each placement and each removal."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cvr_llm.errors import MediaError
from cvr_llm.media.files import compute_content_hash
from cvr_llm.storage import file_hashes

_FORMAT_VERSION = 1
FILE_NAME = ".cvr-sorted.jsonl"


@dataclass(frozen=True)
class Placement:
    """A copy or symlink that a sort created.

    Attributes:
        path: Its last known location.
        source: The file that was sorted.
        hash: The content hash of `source` at that time.
        label: The label that it was sorted under.
        stat_signature: Its size and mtime, to skip hashing an unchanged copy.
        directory_inode: The inode of `path.parent`, which a rename preserves. None in old journals.
        time: Its ctime in nanoseconds when it was placed or last moved. 0 in old journals.
        is_pinned: Whether the user chose `path`, so that sorts leave it there.
        moved_to: The top-level directory that the user moved it to, until `corrections add`
            processes the move. Empty for the root.
    """

    path: Path
    source: Path
    hash: str
    label: str
    stat_signature: tuple[int, ...] = ()
    directory_inode: int | None = None
    time: int = 0
    is_pinned: bool = False
    moved_to: str | None = None

    def has_content(self, digest: str) -> bool:
        """Return whether it is intact and has content `digest`, or had it if its link is broken."""
        try:
            if not self.path.is_symlink():
                return compute_content_hash(self.path) == digest == self.hash
            target_hash = compute_content_hash(self.path) if self.path.exists() else self.hash
            return self.is_intact() and target_hash == digest
        except OSError, MediaError:
            return False

    def is_intact(self) -> bool:
        """Return whether it is still at `path`, and was neither edited nor replaced."""
        if os.path.islink(self.path):  # noqa: PTH114 (never raises)
            return os.path.realpath(self.path) == os.path.realpath(self.source)
        is_file = os.path.isfile(self.path)  # noqa: PTH113
        is_unchanged = is_file and get_stat_signature(self.path) == self.stat_signature
        return is_unchanged or self.has_content(self.hash)


class SortRecord(NamedTuple):
    """The label list of one sort, and whether it assigned tags."""

    labels: tuple[str, ...]
    are_tags: bool


def get_stat_signature(path: Path) -> tuple[int, ...]:
    """Return the size and mtime of `path`, without following a symlink."""
    status = path.lstat()
    return status.st_size, status.st_mtime_ns


def read_placements(root: Path) -> list[Placement]:
    """Return what sorts placed and did not remove, whatever the user has done with it since."""
    by_path: dict[Path, Placement | None] = {}
    for entry in _read_entries(root):
        with suppress(ValueError, KeyError, TypeError):
            parts = [Path(part).name for part in entry["at"]]
            if parts and not {"", ".."} & set(parts):
                path = root.joinpath(*parts)
                by_path[path] = None if entry.get("removed") else _parse_placement(path, entry)
    return [placement for placement in by_path.values() if placement]


def read_sorts(root: Path) -> list[SortRecord]:
    """Return the recorded sorts, oldest first. Journals of the first release have none."""
    entries = (entry for entry in _read_entries(root) if "labels" in entry)
    return [SortRecord(tuple(entry["labels"]), bool(entry.get("tags"))) for entry in entries]


def record_sort(root: Path, sort: SortRecord) -> None:
    """Append `sort`, unless it equals the last recorded one."""
    if read_sorts(root)[-1:] != [sort]:
        _append_entries(
            root, [{"format": _FORMAT_VERSION, "labels": sort.labels, "tags": sort.are_tags}]
        )


def record_changes(
    root: Path, *, removed: Sequence[Placement] = (), added: Sequence[Placement] = ()
) -> None:
    """Append both in one write. Removals come first, because two files may have swapped paths."""
    entries = [_serialize_placement(root, placement) | {"removed": True} for placement in removed]
    entries += [_serialize_placement(root, placement) for placement in added]
    if entries:
        _append_entries(root, entries)


def find_sorted_copies(directories: Sequence[Path], files: Sequence[str]) -> set[str]:
    """Return the `files` that a sort created and whose content an original in `files` also has.

    Args:
        directories: The directories that were searched. Those with a journal are sorted ones.
        files: Everything that the search found.
    """
    copy_hashes: dict[str, str] = {}
    for root in directories:
        if placements := read_placements(root):
            copy_hashes |= _find_copies(root, placements, files)
    if not copy_hashes:
        return set()
    sizes = set(map(_get_file_size, copy_hashes))
    originals = [file for file in files if file not in copy_hashes]
    if None not in sizes:
        originals = [file for file in originals if _get_file_size(file) in sizes]
    original_hashes = set(file_hashes.hash_files(originals))
    return {file for file, digest in copy_hashes.items() if digest in original_hashes}


def _find_copies(root: Path, placements: list[Placement], files: Sequence[str]) -> dict[str, str]:
    """Map each of `files` that a sort put under `root`, even if moved since, to its hash."""
    prefix = str(root / "_").removesuffix("_")  # Ends in a separator, or is empty for ".".
    candidates = [file for file in files if file.startswith(prefix)]
    recorded_hashes = {placement.path: placement.hash for placement in placements}
    placed_hashes = set(recorded_hashes.values())
    sources = {os.path.realpath(placement.source) for placement in placements}
    copy_hashes = {}
    for file, digest in zip(candidates, file_hashes.hash_files(candidates), strict=True):
        path, real_path = Path(file), os.path.realpath(file)
        if not Path(os.path.abspath(file)).is_relative_to(os.path.abspath(root)):  # noqa: PTH100
            continue
        if path.is_symlink():
            if real_path in sources:  # A broken link keeps its recorded hash.
                copy_hashes[file] = recorded_hashes.get(path, "")
                if isinstance(digest, str):
                    copy_hashes[file] = digest
        elif isinstance(digest, str) and real_path not in sources:
            is_in_copied_directory = any(parent in recorded_hashes for parent in path.parents)
            if digest in placed_hashes or is_in_copied_directory:
                copy_hashes[file] = digest
    return copy_hashes


def _get_file_size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None  # noqa: PTH113, PTH202


def _read_entries(root: Path) -> Iterator[dict[str, Any]]:
    lines = (root / FILE_NAME).read_bytes().splitlines() if os.path.isfile(root / FILE_NAME) else []  # noqa: PTH113
    for line in lines:
        with suppress(ValueError):  # A killed process may have truncated the line.
            if isinstance(entry := json.loads(line), dict):
                yield entry


def _append_entries(root: Path, entries: list[dict[str, Any]]) -> None:
    with (root / FILE_NAME).open("a") as journal:
        # The leading newline terminates a truncated last line.
        journal.write("".join(f"\n{json.dumps(entry)}" for entry in entries))


def _serialize_placement(root: Path, placement: Placement) -> dict[str, Any]:
    """Return the journal entry of `placement`. Existing journals depend on these key names."""
    entry = {
        "format": _FORMAT_VERSION,
        "at": placement.path.relative_to(root).parts,
        "from": str(placement.source),
        "hash": placement.hash,
        "label": placement.label,
        "stamp": placement.stat_signature,
        "directory_inode": placement.directory_inode,
        "time": placement.time,
    }
    if placement.is_pinned:
        entry["aside"] = True
    if placement.moved_to is not None:
        entry["moved_to"] = placement.moved_to
    return entry


def _parse_placement(path: Path, entry: dict[str, Any]) -> Placement:
    return Placement(
        path=path,
        source=Path(entry["from"]),
        hash=entry["hash"],
        label=entry.get("label") or path.parent.name,  # The first release recorded no label.
        stat_signature=tuple(entry.get("stamp", ())),
        directory_inode=entry.get("directory_inode"),
        time=entry.get("time", 0),
        is_pinned="aside" in entry,
        moved_to=entry.get("moved_to"),
    )
