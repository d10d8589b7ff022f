"""Store corrections, and load those that apply to a run as few-shot examples."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.corrections.resolver import CorrectionResolver, supersedes
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.schemas import Ranking
from cvr_llm.classification.scored_batch import partition_outcomes
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.media.discovery import find_media
from cvr_llm.storage import corrections as store
from cvr_llm.storage import file_hashes
from cvr_llm.storage.corrections import Correction, group_by_hash

_MAX_EXTERNAL_CORRECTIONS = 256  # Their files may have to be encoded again.
_MAX_LOGGED_LABELS = 5
_log = logging.getLogger(__name__)


def save_corrections(new: Sequence[Correction]) -> list[Correction]:
    """Store the corrections `new`, and return the stored ones that they replace."""
    earlier = group_by_hash(store.read_corrections([correction.hash for correction in new]))
    replaced = [
        old for correction in new for old in earlier[correction.hash] if supersedes(correction, old)
    ]
    store.replace_corrections(replaced, new)
    return replaced


def find_corrections(paths: Sequence[str]) -> list[Correction]:
    """Return the corrections of files under `paths`, matched by content or by stored path."""
    files = list(find_media(list(filter(os.path.lexists, paths))))
    directories = filter(os.path.isdir, paths)  # Each may hold the frames of one video.
    hashes = set(file_hashes.hash_files([*files, *directories]))
    roots = {Path(os.path.abspath(path)) for path in paths if path.strip()}  # noqa: PTH100 (keeps links)
    return [
        correction
        for correction in store.read_corrections()
        if correction.hash in hashes
        or not roots.isdisjoint([Path(correction.path), *Path(correction.path).parents])
    ]


def load_run_examples(
    paths: Mapping[str, str], resolver: CorrectionResolver, context: ClassificationContext
) -> dict[str, Example]:
    """Load the corrections of a run's files, and those of other files with a similar label list.

    `paths` and the result are keyed by hash.
    """
    stored = store.read_corrections() if context.settings.corrections else []
    internal = group_by_hash([correction for correction in stored if correction.hash in paths])
    applicable = filter(resolver.is_relevant, filter(resolver.matches_label_list, stored))
    external = [correction for correction in applicable if correction.hash not in paths]
    selected = internal | group_by_hash(external[-_MAX_EXTERNAL_CORRECTIONS:])
    examples = _build_examples(selected, paths, resolver, context)
    for digest in examples.keys() - paths.keys() - {example.hash for example in context.examples}:
        examples[digest] = examples[digest]._replace(is_external=True)
    if examples:
        count = len(examples.keys() & internal)
        _log.info("Corrections: %d of these files, %d of others.", count, len(examples) - count)
    if unused := [history[-1] for digest, history in internal.items() if digest not in examples]:
        labels = {label for correction in unused for label in correction.labels}
        names = ", ".join(sorted(labels)[:_MAX_LOGGED_LABELS])
        _log.info("Corrections that do not fit this list: %d (%s).", len(unused), names or "none")
    return examples


def load_file_examples(
    paths: Mapping[str, str], resolver: CorrectionResolver, context: ClassificationContext
) -> dict[str, Example]:
    """Load the corrections of only the files in `paths`, which is keyed by hash."""
    stored = group_by_hash(store.read_corrections(list(paths)))
    return _build_examples(stored, paths, resolver, context)


def get_corrected_rankings(
    files: Sequence[str], labels: Sequence[str], settings: ClassificationSettings
) -> list[Ranking]:
    """Return each file's corrected ranking, or an empty one, for methods without embeddings."""
    stored = group_by_hash(store.read_corrections() if settings.corrections else [])
    resolver = CorrectionResolver(labels, settings)
    rankings = []
    for digest in file_hashes.hash_files(files) if stored else files:
        outcomes = list(resolver.resolve_labels(stored[str(digest)]))
        corrected = Ranking(outcomes=outcomes, confidences=[1.0], decided_by="correction")
        rankings.append(corrected if outcomes else Ranking())
    return rankings


def _build_examples(
    stored: Mapping[str, list[Correction]],
    paths: Mapping[str, str],
    resolver: CorrectionResolver,
    context: ClassificationContext,
) -> dict[str, Example]:
    """Embed the corrected files. Skip a file that is neither on disk nor in the index."""
    example_paths = {
        digest: paths.get(digest, history[-1].path)
        for digest, history in stored.items()
        if any(map(resolver.is_relevant, history))
    }
    files = [(path, digest) for digest, path in example_paths.items()]
    embeddings, _ = partition_outcomes(files, context.settings.index.embed_files(files))
    examples = {}
    for digest, rows in embeddings.items():
        predicted_label = int((context.label_embeddings @ rows[0]).argmax())
        if labels := resolver.resolve_labels(stored[digest], predicted_label):
            examples[digest] = Example(digest, rows[0], labels, example_paths[digest], "correction")
    return examples
