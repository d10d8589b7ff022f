"""Export a review's labels. Each function also returns the skipped files' errors, by path."""

from typing import Any

from cvr_llm.classification.export import export_keywords, export_results
from cvr_llm.classification.schemas import RankedFiles, Ranking
from cvr_llm.servers.review.session import ReviewSession, describe_file_change
from cvr_llm.storage import file_hashes


def export_files(session: ReviewSession, **destination: Any) -> dict[str, str]:
    """Write a table or sort the files. `destination` holds fields of `ClassificationInput`."""
    ranked, errors = _collect_rankings(session)
    exported = export_results(session.task, session.request.model_copy(update=destination), ranked)
    pairs = zip(ranked["files"], exported["rankings"], strict=True)
    all_errors = {path: ranking["error"] for path, ranking in pairs if "error" in ranking}
    return errors | {path: all_errors[path] for path in all_errors if path not in session.failures}


def export_sidecars(session: ReviewSession) -> dict[str, Any]:
    """Write the labels to XMP sidecars, and return the written count and the skipped files."""
    ranked, errors = _collect_rankings(session)
    writer = export_keywords(session.task, ranked)
    return {"writtenCount": writer.written_count, "skipped": errors | writer.errors}


def _collect_rankings(session: ReviewSession) -> tuple[RankedFiles, dict[str, str]]:
    """Return every file's current ranking, and the errors of those that changed on disk."""
    session.reload_corrections()  # Another process may have stored some.
    by_hash = dict(item for table in session.tables for item in table.get_all_rankings().items())
    files, hashes = session.indexed["files"], list(session.indexed["hashes"])
    rankings, errors = [], {}
    for index, (path, digest) in enumerate(zip(files, file_hashes.hash_files(files), strict=True)):
        if hashes[index] and hashes[index] != digest:
            hashes[index], errors[path] = "", describe_file_change(path)
        error = errors.get(path) or session.failures.get(path)
        rankings.append(Ranking(error=error) if error else by_hash[hashes[index]])
    return RankedFiles(files=files, hashes=hashes, rankings=rankings), errors
