"""The changes that a review can undo, and the detection of other processes' corrections."""

from collections.abc import Sequence
from dataclasses import dataclass

from cvr_llm.servers.review.label_lists import LabelList
from cvr_llm.storage import corrections
from cvr_llm.storage.corrections import Correction


@dataclass(frozen=True)
class Change:
    """One step of the undo history."""

    description: str
    added: Sequence[Correction] = ()
    removed: Sequence[Correction] = ()
    previous_labels: LabelList | None = None  # None if the labels did not change.
    decided_hashes: Sequence[str] = ()

    def find_superseded_hashes(self) -> set[str]:
        """Return the files whose added correction another process has replaced or deleted."""
        stored = corrections.read_corrections([correction.hash for correction in self.added])
        keys = {(correction.hash, correction.time) for correction in stored}
        return {added.hash for added in self.added if (added.hash, added.time) not in keys}


class StoreMonitor:
    """Detects corrections that another process has stored or deleted."""

    def __init__(self) -> None:
        self._stat_signature: list[tuple[int, int]] | None = None
        self._corrections: set[Correction] = set()

    def record_write(self, added: Sequence[Correction], removed: Sequence[Correction]) -> None:
        """Record a write by this process, so that `poll_changes` does not report it."""
        self._corrections.difference_update(removed)
        self._corrections.update(added)

    def poll_changes(self) -> bool:
        """Return whether the store has changed since the last call."""
        database = corrections.get_database_path()
        files = (database, database.with_name(f"{database.name}-wal"))
        stat_results = [path.stat() for path in files if path.exists()]
        stat_signature = [(result.st_mtime_ns, result.st_size) for result in stat_results]
        if stat_signature == self._stat_signature:
            return False
        previous, self._corrections = self._corrections, set(corrections.read_corrections())
        self._stat_signature = stat_signature
        return self._corrections != previous
