"""The interface of a classification task, and the steps that all tasks share."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray
from cvr_llm.classification.classifier import FileClassifier, ZeroShotScorer
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.corrections.repository import load_run_examples
from cvr_llm.classification.corrections.resolver import CorrectionResolver
from cvr_llm.classification.few_shot.examples import Example, read_examples
from cvr_llm.classification.labels import humanize_label
from cvr_llm.classification.schemas import ClassificationInput, RankedFiles, Ranking, Summary
from cvr_llm.classification.settings import ClassificationSettings
from cvr_llm.classification.validation import validate_destinations, validate_tag_settings
from cvr_llm.classification.zero_shot.methods import METHODS, Method
from cvr_llm.errors import MediaError
from cvr_llm.media.files import MediaType, get_media_type
from cvr_llm.progress import TaskProgressCallback

_MAX_SUMMARY_ERRORS = 5


@dataclass(frozen=True)
class ClassificationTask(ABC):
    """A classification mode, bound to the settings and labels of one run.

    A run calls `index_files`, `classify_files`, and then `build_rows` or `write_table`.
    """

    settings: ClassificationSettings
    labels: Sequence[str]
    descriptions: Sequence[Sequence[str]]  # one list per label, or empty
    examples_directory: str | None

    is_multi_label: ClassVar[bool] = False

    @property
    def method(self) -> Method:
        return METHODS[self.settings.method]

    @property
    def label_texts(self) -> list[str]:
        """The labels as the models read them: "night stand" for "night_stand"."""
        return [humanize_label(label) for label in self.labels]

    def validate_options(self, request: ClassificationInput) -> None:
        """Raise `InputError` if this task cannot apply a setting or a field of `request`."""
        validate_destinations(request)
        validate_tag_settings(self.settings)

    def index_files(self, files: list[str], progress: TaskProgressCallback) -> RankedFiles:
        """Hash and encode `files`. Each ranking is empty, or holds that file's read error."""
        indexed = RankedFiles(files=files, hashes=[], rankings=[])
        for outcome in self._add_to_index(files, progress):
            is_hash = isinstance(outcome, str)
            indexed["hashes"].append(str(outcome) if is_hash else "")
            indexed["rankings"].append(Ranking() if is_hash else Ranking(error=str(outcome)))
        return indexed

    def create_contexts(
        self, media_types: Iterable[MediaType], progress: TaskProgressCallback
    ) -> list[ClassificationContext]:
        """Embed the examples, and return one context for each of `media_types`."""
        examples = read_examples(
            self.examples_directory, self.labels, self.settings, multi_label=self.is_multi_label
        )
        label_progress = partial(progress, "Embedding labels")
        return [
            ClassificationContext(
                media_type,
                self.label_texts,
                self.settings,
                self.descriptions,
                examples,
                label_progress,
            )
            for media_type in media_types
        ]

    def classify_files(self, indexed: RankedFiles, progress: TaskProgressCallback) -> list[Ranking]:
        """Return a ranking for each file of `indexed`, the result of `index_files`."""
        paths_by_type = group_by_media_type(indexed)
        if not paths_by_type:
            return indexed["rankings"]
        contexts = self.create_contexts(paths_by_type, progress)
        all_paths = {
            digest: path for paths in paths_by_type.values() for digest, path in paths.items()
        }
        resolver = CorrectionResolver(self.labels, self.settings)
        examples = {example.hash: example for example in contexts[0].examples}
        examples |= load_run_examples(all_paths, resolver, contexts[0])

        rankings: dict[str, Ranking] = {}
        for context in contexts:
            paths = paths_by_type[context.media_type]
            rankings.update(self._rank_files(context, paths, examples, progress))
        return [
            rankings.get(digest, read_error)
            for digest, read_error in zip(indexed["hashes"], indexed["rankings"], strict=True)
        ]

    def summarize_rows(self, ranked: RankedFiles) -> Summary:
        """Count the files of `ranked`: in total, failed, unsure and by label."""
        summary = Summary(files=0, failed=0, unsure=0, by_label={}, first_errors=[])
        file_counts = Counter[str]()
        current_file_labels = set[str]()
        for row in self.build_rows(ranked):
            if not row.get("start"):  # A row with start > 0 continues the previous video.
                summary["files"] += 1
                current_file_labels.clear()
            row_labels = self.get_row_labels(row)
            file_counts.update(label for label in row_labels if label not in current_file_labels)
            current_file_labels.update(row_labels)
            summary["unsure"] += bool(row.get("unsure"))
            if row["error"]:
                summary["failed"] += 1
                if len(summary["first_errors"]) < _MAX_SUMMARY_ERRORS:
                    summary["first_errors"].append(f"{row['path']}: {row['error']}")
        summary["by_label"] = dict(file_counts.most_common())
        return summary

    @abstractmethod
    def create_scorer(self, context: ClassificationContext) -> ZeroShotScorer:
        """Return the zero-shot scorer for the files of `context`."""

    @abstractmethod
    def assign_labels(
        self, logits: FloatArray, examples: Mapping[int, Example]
    ) -> tuple[NDArray[np.bool], FloatArray]:
        """Decide the labels of n files at once, without building their rankings.

        Args:
            logits: One row per file.
            examples: By row index, known labels that override `logits`.

        Returns:
            Which outcomes each file has [n, labels + 1], where the last is "none of these", and
            each file's confidence [n].
        """

    @abstractmethod
    def get_escalation_key(self, ranking: Ranking) -> float | None:
        """Return a key that sorts uncertain files first, or None if rescoring changes nothing."""

    @abstractmethod
    def query_viewer(self, path: Path, ranking: Ranking) -> Ranking:
        """Return `ranking`, updated with the vision model's predictions for `path`."""

    @abstractmethod
    def build_rows(self, ranked: RankedFiles) -> Iterator[Any]:
        """Yield the output rows, in the order of the files."""

    @abstractmethod
    def get_row_labels(self, row: Any) -> list[str]:
        """Return the labels by which `row` is counted and sorted: none if it is unreadable."""

    @abstractmethod
    def write_table(
        self, path: Path, ranked: RankedFiles, embeddings: Iterable[list[float] | None] | None
    ) -> None:
        """Write the rows to `path`, with `embeddings` as an optional last column."""

    def _add_to_index(
        self, files: list[str], progress: TaskProgressCallback
    ) -> list[str | MediaError]:
        """Return each file's hash or read error."""
        return self.settings.index.add_files(
            files, ray_address=self.settings.ray, progress=partial(progress, "Embedding")
        )

    def _rank_files(
        self,
        context: ClassificationContext,
        paths: Mapping[str, str],
        examples: Mapping[str, Example],
        _progress: TaskProgressCallback,
    ) -> Iterator[tuple[str, Ranking]]:
        """Yield each file's hash and ranking. `paths` and `examples` are keyed by hash."""
        return FileClassifier(context, self.create_scorer(context)).rank_files(paths, examples)


def group_by_media_type(indexed: RankedFiles) -> dict[MediaType, dict[str, str]]:
    """Return the readable files as {media type: {hash: path}}. Duplicates have one entry."""
    paths_by_type: defaultdict[MediaType, dict[str, str]] = defaultdict(dict)
    for path, digest in zip(indexed["files"], indexed["hashes"], strict=True):
        if digest:
            paths_by_type[get_media_type(path)][digest] = path
    return paths_by_type
