"""Select files for the vision model (the "viewer"), and query it about them in parallel."""

from functools import partial
from pathlib import Path

from cvr_llm.classification.corrections.repository import get_corrected_rankings
from cvr_llm.classification.schemas import RankedFiles, Ranking
from cvr_llm.classification.tasks.base import ClassificationTask
from cvr_llm.errors import MediaError, ModelError
from cvr_llm.indexing.cluster import map_distributed
from cvr_llm.progress import TaskProgressCallback
from cvr_llm.storage import file_hashes


def rank_all_files(
    task: ClassificationTask, files: list[str], progress: TaskProgressCallback
) -> RankedFiles:
    """Run the `viewer` method: the vision model ranks the labels of every uncorrected file."""
    hashes = _hash_files(files)
    rankings = get_corrected_rankings(files, task.labels, task.settings)
    indices = [index for index, ranking in enumerate(rankings) if "decided_by" not in ranking]
    ranked = RankedFiles(files=files, hashes=hashes, rankings=rankings)
    return _query_files(task, ranked, indices, progress)


def rescore_uncertain_files(
    task: ClassificationTask, ranked: RankedFiles, progress: TaskProgressCallback
) -> RankedFiles:
    """Have the vision model rescore the `settings.escalate` least confident files of `ranked`."""
    candidates = []
    for index, ranking in enumerate(ranked["rankings"]):
        if "decided_by" not in ranking and (key := task.get_escalation_key(ranking)) is not None:
            candidates.append((key, index))
    indices = [index for _, index in sorted(candidates)[: task.settings.escalate]]
    return _query_files(task, ranked, indices, progress)


def _query_files(
    task: ClassificationTask,
    ranked: RankedFiles,
    indices: list[int],
    progress: TaskProgressCallback,
) -> RankedFiles:
    """Return a copy of `ranked` with new rankings at `indices`."""
    files, hashes, rankings = ranked["files"], ranked["hashes"], list(ranked["rankings"])
    # A Ray worker has a different working directory.
    queries = [(index, Path(files[index]).absolute(), rankings[index]) for index in indices]
    results = map_distributed(partial(_query_file, task), queries, ray_address=task.settings.ray)
    for completed_count, ((index, _, _), ranking) in enumerate(results, 1):
        (current_hash,) = _hash_files([files[index]])
        if current_hash and current_hash != hashes[index]:
            ranking = Ranking(error="The file changed while it was labelled: run this again.")
        rankings[index] = ranking
        progress("Querying the viewer", completed_count, len(indices))
    return RankedFiles(files=files, hashes=hashes, rankings=rankings)


def _query_file(task: ClassificationTask, query: tuple[int, Path, Ranking]) -> Ranking:
    """Return the updated ranking or, on failure, the previous ranking with an error."""
    _, path, ranking = query
    try:
        return task.query_viewer(path, ranking)
    except (MediaError, ModelError) as error:
        return ranking | Ranking(error=str(error))


def _hash_files(paths: list[str]) -> list[str]:
    """Return each file's content hash, or an empty string if it is unreadable."""
    return [digest if isinstance(digest, str) else "" for digest in file_hashes.hash_files(paths)]
