"""The incremental indexer: hash files, find missing results, compute and store them.

Results are keyed by content hash, so a renamed or copied file is not processed again.
"""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched

from cvr_llm.errors import MediaError
from cvr_llm.indexing.cluster import map_distributed
from cvr_llm.storage import file_hashes

type HashedFile = tuple[str, str]  # a path and its content hash
type ProgressCallback = Callable[[int, int], None]  # takes the completed and the total count
type BatchFunction[R] = Callable[[Sequence[HashedFile]], list[R | MediaError]]

LOOKUP_BATCH_SIZE = 2048


@dataclass(frozen=True, kw_only=True)
class Indexer[R]:
    """Computes a result of type `R` for each file that has none in a store.

    Attributes:
        are_stored: Returns whether each file's result is in the store.
        compute: Returns each file's result or error. It gets absolute paths, and must be
            picklable if `ray_address` is set.
        save: Stores a result, always in this process. None if `compute` has already stored it.
        batch_size: The number of files in each call of `compute`.
        concurrency: The number of simultaneous calls of `compute`.
        ray_address: The Ray cluster that runs `compute`, or None for this process.
        progress: Gets the number of files that are stored, computed or failed.
    """

    are_stored: Callable[[Sequence[HashedFile]], list[bool]]
    compute: BatchFunction[R]
    save: Callable[[HashedFile, R], None] | None
    batch_size: int = 1
    concurrency: int = 1
    ray_address: str | None
    progress: ProgressCallback

    def add_files(
        self, paths: Sequence[str], hashes: Sequence[str] | None = None
    ) -> list[str | MediaError]:
        """Compute and store the missing results. A file that fails does not stop the others.

        Args:
            paths: The files to index.
            hashes: Their content hashes, if known. Otherwise they are computed, and verified
                again at the end, since a file can change during a long run.

        Returns:
            For each path, its content hash or its error.
        """
        outcomes: list[str | MediaError] = []
        missing: list[int] = []
        for start in range(0, len(paths), LOOKUP_BATCH_SIZE):
            batch = slice(start, start + LOOKUP_BATCH_SIZE)
            outcomes += hashes[batch] if hashes else file_hashes.hash_files(paths[batch])
            missing += self._select_missing(paths, outcomes, range(start, len(outcomes)))
            self.progress(len(outcomes) - len(missing), len(paths))

        # A duplicate waits for the first copy, and is computed only if it still has no result.
        first_copies, duplicates = _split_duplicates(outcomes, missing)
        self._compute_results(paths, outcomes, first_copies, len(missing))
        if duplicates:
            duplicates = self._select_missing(paths, outcomes, duplicates)
            self.progress(len(paths) - len(duplicates), len(paths))
            self._compute_results(paths, outcomes, duplicates, len(duplicates))

        if missing and not hashes:
            _reject_changed_files(paths, outcomes)
        return outcomes

    def _select_missing(
        self, paths: Sequence[str], outcomes: Sequence[str | MediaError], indices: Sequence[int]
    ) -> list[int]:
        """Return those of `indices` whose file is readable and has no stored result."""
        missing: list[int] = []
        for batch in batched(indices, LOOKUP_BATCH_SIZE, strict=False):
            readable = [index for index in batch if isinstance(outcomes[index], str)]
            stored = self.are_stored([(paths[index], str(outcomes[index])) for index in readable])
            pairs = zip(readable, stored, strict=True)
            missing += (index for index, is_stored in pairs if not is_stored)
        return missing

    def _compute_results(
        self,
        paths: Sequence[str],
        outcomes: list[str | MediaError],
        indices: Sequence[int],
        pending_count: int,
    ) -> None:
        """Compute and save the results at `indices`, and write any errors into `outcomes`."""
        compute = self.compute  # The task must not capture `self`, which may not be picklable.
        tasks = (
            {index: (os.path.abspath(paths[index]), str(outcomes[index])) for index in batch}  # noqa: PTH100
            for batch in batched(indices, self.batch_size, strict=False)
        )
        completed = map_distributed(
            lambda task: compute(list(task.values())),
            tasks,
            ray_address=self.ray_address,
            concurrency=self.concurrency,
        )
        for task, results in completed:
            for (index, file), result in zip(task.items(), results, strict=True):
                if isinstance(result, MediaError):
                    outcomes[index] = result
                elif self.save:
                    self.save(file, result)
            pending_count -= len(task)
            self.progress(len(paths) - pending_count, len(paths))


def retry_duplicates[R](
    compute: BatchFunction[R], files: Sequence[HashedFile]
) -> list[R | MediaError]:
    """Return `compute(files)`, after retrying separately each failed file that has a duplicate.

    The encoder reads identical files from only one of their paths. If that file was modified or
    deleted, its error must not apply to the other copies.
    """
    results = compute(files)
    copy_counts = Counter(content_hash for _, content_hash in files)
    for index, (path, content_hash) in enumerate(files):
        if isinstance(results[index], MediaError) and copy_counts[content_hash] > 1:
            (results[index],) = compute([(path, content_hash)])
    return results


def _split_duplicates(
    hashes: Sequence[str | MediaError], indices: Sequence[int]
) -> tuple[list[int], list[int]]:
    """Split `indices` into the first occurrence of each hash, and the rest."""
    first_copies, duplicates = [], []
    seen_hashes = set()
    for index in indices:
        if hashes[index] in seen_hashes:
            duplicates.append(index)
        else:
            first_copies.append(index)
            seen_hashes.add(hashes[index])
    return first_copies, duplicates


def _reject_changed_files(paths: Sequence[str], outcomes: list[str | MediaError]) -> None:
    """Replace each hash in `outcomes` that its file no longer has with an error."""
    for start in range(0, len(paths), LOOKUP_BATCH_SIZE):
        current_hashes = file_hashes.hash_files(paths[start : start + LOOKUP_BATCH_SIZE])
        for index, current in enumerate(current_hashes, start):
            if isinstance(outcomes[index], str) and current != outcomes[index]:
                is_readable = isinstance(current, str)
                outcomes[index] = (
                    MediaError(file_hashes.FILE_CHANGED_MESSAGE) if is_readable else current
                )
