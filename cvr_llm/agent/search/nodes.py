"""The search graph's nodes."""

import logging
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
from langgraph.runtime import Runtime

from cvr_llm.agent.progress import report_progress
from cvr_llm.agent.runtime import StateUpdate, get_settings
from cvr_llm.agent.search.state import SearchInput, SearchSettings, SearchState, SearchSummary
from cvr_llm.documents.text_index import index_texts, score_texts
from cvr_llm.documents.words import UNREADABLE, UNREADABLE_MESSAGE
from cvr_llm.errors import InputError
from cvr_llm.indexing.file_index import find_input_files
from cvr_llm.indexing.indexer import HashedFile
from cvr_llm.indexing.timeline import add_files_with_timelines
from cvr_llm.retrieval.search import MATCH_THRESHOLD, Match, SearchQuery, embed_examples
from cvr_llm.storage import tables

_MAX_LISTED_PATHS = 5
_FILE_CHANGED = "The file changed while it was being searched: run this again."


def find_files(state: SearchState, runtime: Runtime[SearchSettings]) -> StateUpdate:
    """Validate the input, and expand its paths into files."""
    inputs = SearchInput.from_state(state)
    settings = get_settings(runtime, SearchSettings)
    if inputs.out:
        tables.check_table_path(Path(inputs.out))
    if settings.read_text and not inputs.text:
        raise InputError("Searching the text in files requires a text query, but it is empty.")
    files = find_input_files(inputs.paths)
    examples = find_input_files(inputs.like) if inputs.like else []
    list(embed_examples(settings.index, examples))  # Rejects a bad one before the slow indexing.
    update = {"files": files, "like": examples, "needs_text": settings.read_text, "text_scores": {}}
    return dict(inputs) | update


def embed_files(state: SearchState, runtime: Runtime[SearchSettings]) -> StateUpdate:
    """Add the files to the index, and record each one's content hash or error."""
    settings = get_settings(runtime, SearchSettings)
    paths = state["files"]
    outcomes = add_files_with_timelines(settings.index, paths, settings.ray, report_progress)
    pairs = zip(paths, outcomes, strict=True)
    return {
        "hashes": [outcome if isinstance(outcome, str) else "" for outcome in outcomes],
        "errors": {path: str(outcome) for path, outcome in pairs if not isinstance(outcome, str)},
    }


def route_after_embedding(state: SearchState) -> Literal["read", "rank"]:
    return "read" if state["needs_text"] else "rank"


def read_texts(state: SearchState, runtime: Runtime[SearchSettings]) -> StateUpdate:
    """Score the text in the files against the query, and warn about text that was not read."""
    settings = get_settings(runtime, SearchSettings)
    files = _get_indexed_files(state)
    progress = partial(report_progress, "Reading")
    texts, errors = index_texts(files, ray_address=settings.ray, progress=progress)
    illegible = [path for path, file_hash in files if UNREADABLE in texts.get(file_hash, "")]
    _warn_about_files(UNREADABLE_MESSAGE + " It was not searched in", illegible)
    skipped = [path for path, file_hash in files if file_hash not in texts and path not in errors]
    _warn_about_files("Text in videos and shapes is not read. It was not searched in", skipped)
    return {
        "text_scores": score_texts(state["text"], texts),
        "errors": state["errors"] | {path: str(error) for path, error in errors.items()},
    }


def rank_files(state: SearchState, runtime: Runtime[SearchSettings]) -> StateUpdate:
    """Score every indexed file, and output the top matches and a summary."""
    index = get_settings(runtime, SearchSettings).index
    files = _get_indexed_files(state)
    examples = [embedding for _, embedding in embed_examples(index, state["like"])]
    query = SearchQuery(index, state["text"], examples, state["text_scores"])
    scores = query.score_files(files)
    unscored_files = [files[file_index] for file_index in np.flatnonzero(np.isnan(scores))]
    errors = state["errors"] | {path: _FILE_CHANGED for path, _ in unscored_files}
    first_errors = islice(errors.items(), _MAX_LISTED_PATHS)
    summary = SearchSummary(
        files=len(state["files"]),
        fits=bool((scores >= MATCH_THRESHOLD).any()),
        failed=len(errors),
        first_errors=[f"{path}: {error}" for path, error in first_errors],
    )
    return {"matches": query.get_top_matches(files, scores, state["top"]), "summary": summary}


def write_matches(state: SearchState) -> StateUpdate:
    """Write the matches to the table `out`, if it is set."""
    if state["out"]:
        tables.check_table_path(Path(state["out"]))  # A server's clients can edit the state.
        tables.write_table(Path(state["out"]), state["matches"], Match)
    return {}


def _get_indexed_files(state: SearchState) -> list[HashedFile]:
    pairs = zip(state["files"], state["hashes"], strict=True)
    return [(path, content_hash) for path, content_hash in pairs if content_hash]


def _warn_about_files(message: str, paths: list[str]) -> None:
    if paths:
        listed = ", ".join(paths[:_MAX_LISTED_PATHS])
        remainder = len(paths) - _MAX_LISTED_PATHS
        suffix = f" and {remainder} more" if remainder > 0 else ""
        logging.getLogger(__name__).warning("%s %s%s.", message, listed, suffix)
