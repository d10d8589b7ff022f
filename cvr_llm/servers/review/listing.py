"""Count, filter, sort and search the files of a review."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray
from cvr_llm.classification.schemas import NONE_OF_THESE, RankedFiles
from cvr_llm.retrieval.search import MATCH_THRESHOLD, SearchQuery
from cvr_llm.servers.review.name_search import compile_query, normalize_text
from cvr_llm.servers.review.session import ReviewSession

# The page's API: active learning order, confidence ascending, confidence descending, input order.
SortOrder = Literal["teaching", "confidence", "surest", "path"]


def count_files(session: ReviewSession) -> dict[str, Any]:
    """Return the file counts, in which duplicates count once."""
    label_counts = np.count_nonzero(session.label_matrix, axis=0).tolist()
    return {
        "files": len(session.hashes),
        "decided": int(session.is_decided.sum()),
        "unsure": int((session.confidences < session.settings.unsure_below).sum()),
        "failed": len(session.failures),
        # As pairs: a JavaScript object would move integer-like keys such as "2024" first.
        "by_label": list(zip([*session.labels, NONE_OF_THESE], label_counts, strict=True)),
    }


def count_unlisted_labels(session: ReviewSession) -> Counter[str]:
    """Count, by label, the undecided files that were given a label that is not in the list."""
    hashes = (digest for digest in session.unlisted_labels if digest not in session.corrected)
    return Counter(name for digest in hashes for name in session.unlisted_labels[digest])


def list_files(
    session: ReviewSession,
    order: SortOrder = "teaching",
    label: str | None = None,
    search: str | None = None,
    decided: bool | None = None,
    limit: int = 60,
) -> tuple[list[dict[str, Any]], int, int | None]:
    """Filter the files by `label` and `decided`, and sort them by `search` or else by `order`.

    Returns:
        The first `limit` rows, the count of all filtered files, and how many match `search`.
    """
    is_included = np.ones(len(session.hashes), bool)
    if label is not None:
        is_included &= session.label_matrix[:, session.get_outcome_index(label)]
    if decided is not None:
        is_included &= session.is_decided == decided
    included = np.flatnonzero(is_included)
    if search:
        scores, is_name_match = _score_search(session, search)
    sort_keys = -(scores + is_name_match) if search else _get_sort_keys(session, order)
    page = included[np.argsort(sort_keys[included], kind="stable")[:limit]]
    rows = get_rows(session, [session.hashes[index] for index in page])
    if not search:
        return rows, len(included), None
    is_hit = is_name_match | (scores >= MATCH_THRESHOLD)
    for row, index in zip(rows, page, strict=True):
        row["hit"] = "name" if is_name_match[index] else "content" if is_hit[index] else None
    return rows, len(included), int(is_hit[included].sum())


def get_rows(session: ReviewSession, hashes: Sequence[str]) -> list[dict[str, Any]]:
    """Return the current output row of each of `hashes` that is under review."""
    rankings = {
        digest: table.get_ranking(table.row_indices[digest])
        for digest in hashes
        for table in session.tables
        if digest in table.row_indices
    }
    files = [session.paths[digest] for digest in rankings]
    ranked = RankedFiles(files=files, hashes=list(rankings), rankings=list(rankings.values()))
    return list(session.task.build_rows(ranked))


def _get_sort_keys(session: ReviewSession, order: SortOrder) -> FloatArray:
    if order == "teaching":
        return np.concatenate([table.get_review_order_keys() for table in session.tables])
    if order == "path":
        input_indices = {digest: index for index, digest in enumerate(session.indexed["hashes"])}
        return np.array([input_indices[digest] for digest in session.hashes], float)
    return session.confidences if order == "confidence" else -session.confidences


def _score_search(session: ReviewSession, text: str) -> tuple[FloatArray, NDArray[np.bool]]:
    """Return each file's probability of showing `text`, and whether its name has `text`."""
    query, pattern = SearchQuery(session.settings.index, text), compile_query(text)
    is_name_match = [
        any(pattern.match(normalize_text(path.rpartition(os.sep)[2])) for path in paths)
        for paths in map(session.known_paths.__getitem__, session.hashes)
    ]
    scores = [query.score_embeddings(table.embeddings) for table in session.tables]
    return np.concatenate(scores), np.array(is_name_match)
