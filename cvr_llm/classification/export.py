"""Write the outputs of a run: its table, sorted directory, sidecars and label descriptions."""

import json
import logging
from collections.abc import Iterator, Sequence
from itertools import batched
from pathlib import Path

from cvr_llm.classification.corrections.resolver import CorrectionResolver
from cvr_llm.classification.schemas import NONE_OF_THESE, ClassificationInput, RankedFiles, Ranking
from cvr_llm.classification.tasks.base import ClassificationTask
from cvr_llm.classification.validation import validate_destinations
from cvr_llm.errors import MediaError
from cvr_llm.indexing.file_index import FileIndex
from cvr_llm.storage.corrections import read_corrections
from cvr_llm.storage.overwrite_guard import write_output
from cvr_llm.storage.sorted_directory import sorting
from cvr_llm.storage.sorted_directory.journal import SortRecord
from cvr_llm.storage.xmp.sidecars import SidecarWriter

_EMBEDDING_BATCH_SIZE = 512


def export_results(
    task: ClassificationTask, request: ClassificationInput, ranked: RankedFiles
) -> RankedFiles:
    """Write the table `request.out` and sort the files into `request.sort_into`, if set.

    Returns:
        `ranked`, with an error as the ranking of each file that could not be sorted.
    """
    validate_destinations(request)
    _write_table(task, request, ranked)  # First, so that a failing sort does not lose the labels.
    if not request.sort_into:
        return ranked
    errors = _sort_files(task, Path(request.sort_into), request.link, ranked)
    if not errors:
        return ranked
    for path, error in errors.items():
        logging.getLogger(__name__).warning("Not sorted: %s. %s", path, error)
    rankings = [
        Ranking(error=errors[path]) if path in errors else ranking
        for path, ranking in zip(map(Path, ranked["files"]), ranked["rankings"], strict=True)
    ]
    ranked = RankedFiles(files=ranked["files"], hashes=ranked["hashes"], rankings=rankings)
    _write_table(task, request, ranked)
    return ranked


def export_keywords(task: ClassificationTask, ranked: RankedFiles) -> SidecarWriter:
    """Write each readable file's labels to its XMP sidecars, except unsure ones.

    Returns:
        The writer, which has the counts and the errors.
    """
    writer = SidecarWriter()
    for row in task.build_rows(ranked):
        if not row["error"]:
            labels = [] if row.get("unsure") else task.get_row_labels(row)
            keywords = [label for label in labels if label.casefold() != NONE_OF_THESE]
            writer.update_file(row["path"], row["hash"], keywords=keywords)
    return writer


def save_descriptions(
    request: ClassificationInput, labels: Sequence[str], descriptions: Sequence[Sequence[str]]
) -> None:
    """Write {label: descriptions} as JSON to `request.save_descriptions`, if it is set."""
    if not request.save_descriptions:
        return
    validate_destinations(request)
    text = json.dumps(dict(zip(labels, descriptions, strict=True)), indent=2, ensure_ascii=False)
    # "the sentences" is hashed into the stored output marker, so it must not change.
    with write_output(Path(request.save_descriptions), "the sentences") as temp_path:
        temp_path.write_text(text, encoding="utf-8")


def _write_table(
    task: ClassificationTask, request: ClassificationInput, ranked: RankedFiles
) -> None:
    if request.out:
        embeddings = _load_embeddings(ranked, task.settings.index) if request.vectors else None
        task.write_table(Path(request.out), ranked, embeddings)


def _load_embeddings(ranked: RankedFiles, index: FileIndex) -> Iterator[list[float] | None]:
    """Yield the unit-length embedding of each file, or None if it is unreadable."""
    files = zip(ranked["files"], ranked["hashes"], strict=True)
    for batch in batched(files, _EMBEDDING_BATCH_SIZE, strict=False):
        readable = [(path, digest) for path, digest in batch if digest]
        embeddings = dict(zip(readable, index.embed_files(readable), strict=True))
        for rows in map(embeddings.get, batch):
            yield None if rows is None or isinstance(rows, MediaError) else rows[0].tolist()


def _sort_files(
    task: ClassificationTask, directory: Path, link: bool, ranked: RankedFiles
) -> dict[Path, str]:
    """Copy or link each file into its labels' subdirectories. Return the errors, by path."""
    assignments = (
        (Path(row["path"]), label)
        for row in task.build_rows(ranked)
        for label in task.get_row_labels(row)
    )
    corrected_hashes = [
        digest
        for digest, ranking in zip(ranked["hashes"], ranked["rankings"], strict=True)
        if ranking.get("decided_by") == "correction"
    ]
    resolver = CorrectionResolver(task.labels, task.settings)
    corrections = filter(resolver.is_relevant, read_corrections(corrected_hashes))
    return sorting.sort_files(
        directory,
        assignments,
        link,
        sort=SortRecord(tuple(task.labels), task.is_multi_label),
        expected_hashes=dict(zip(map(Path, ranked["files"]), ranked["hashes"], strict=True)),
        decision_times={correction.hash: correction.time for correction in corrections},
    )
