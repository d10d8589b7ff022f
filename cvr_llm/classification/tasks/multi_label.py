"""Multi-label classification (`tags`): a file gets every label whose score reaches a threshold."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray
from cvr_llm.classification import viewer_scoring
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.labels import get_label_key, join_labels
from cvr_llm.classification.schemas import (
    NONE_OF_THESE,
    REVIEW_COLUMNS,
    RankedFiles,
    Ranking,
    TagPrediction,
)
from cvr_llm.classification.tasks.base import ClassificationTask
from cvr_llm.classification.zero_shot.tag_logits import find_uncertain_tags, sigmoid
from cvr_llm.classification.zero_shot.tag_scorer import TagScorer, create_crop_indexer
from cvr_llm.errors import MediaError
from cvr_llm.progress import TaskProgressCallback
from cvr_llm.storage import tables

_RESERVED_COLUMNS = set(map(get_label_key, ["path", "tags", "hash", "error", *REVIEW_COLUMNS]))


class MultiLabelTask(ClassificationTask):
    """Scores each label independently. Its rows are `TagPrediction`s."""

    is_multi_label = True

    def create_scorer(self, context: ClassificationContext) -> TagScorer:
        return TagScorer(context)

    def assign_labels(
        self, logits: FloatArray, examples: Mapping[int, Example]
    ) -> tuple[NDArray[np.bool], FloatArray]:
        """A file's confidence is that of its least confident tag decision."""
        scores = sigmoid(logits)
        for row, example in examples.items():
            scores[row, list(example.labels)] = list(example.labels.values())
        has_tag = scores >= self.settings.threshold
        confidences = np.where(has_tag, scores, 1 - scores).min(axis=1)
        return np.column_stack([has_tag, ~has_tag.any(axis=1)]), confidences

    def get_escalation_key(self, ranking: Ranking) -> float | None:
        margins = find_uncertain_tags(ranking.get("scores", []), self.settings.threshold)
        return min(margins.values(), default=None)

    def query_viewer(self, path: Path, ranking: Ranking) -> Ranking:
        return viewer_scoring.rescore_tags(path, self.label_texts, ranking, self.settings)

    def build_rows(self, ranked: RankedFiles) -> Iterator[TagPrediction]:
        entries = zip(ranked["files"], ranked["hashes"], ranked["rankings"], strict=True)
        for path, digest, ranking in entries:
            scores = {}
            if "scores" in ranking:
                scores = dict(zip(self.labels, ranking["scores"], strict=True))
            tags = [label for label, score in scores.items() if score >= self.settings.threshold]
            tags.sort(key=scores.__getitem__, reverse=True)
            yield TagPrediction(
                path=path,
                tags=tags,
                scores=scores,
                error=ranking.get("error"),
                decided_by=ranking.get("decided_by", "model") if scores else None,
                original=list(tags),
                hash=digest or None,
            )

    def get_row_labels(self, row: TagPrediction) -> list[str]:
        if not row["scores"]:
            return []
        return row["tags"] or [NONE_OF_THESE]

    def write_table(
        self, path: Path, ranked: RankedFiles, embeddings: Iterable[list[float] | None] | None
    ) -> None:
        score_columns = [
            f"{label} (score)" if get_label_key(label) in _RESERVED_COLUMNS else label
            for label in self.labels
        ]
        tables.write_table(
            path,
            self.build_rows(ranked),
            TagPrediction,
            ["path", "tags", *score_columns, *REVIEW_COLUMNS, "hash", "error"],
            self._to_csv_cells,
            nested_keys=self.labels,
            embeddings=embeddings,
        )

    def _to_csv_cells(self, row: TagPrediction) -> list[object]:
        tags = join_labels(row["tags"])
        scores = map(row["scores"].get, self.labels)
        # The second `tags` is the "original" column, against which an import detects edits.
        return [row["path"], tags, *scores, row["decided_by"], tags, row["hash"], row["error"]]

    def _add_to_index(
        self, files: list[str], progress: TaskProgressCallback
    ) -> list[str | MediaError]:
        """Also index each file's crops and detections."""
        outcomes = super()._add_to_index(files, progress)
        readable_files = [
            (path, outcome)
            for path, outcome in zip(files, outcomes, strict=True)
            if isinstance(outcome, str)
        ]
        create_crop_indexer(self.label_texts, self.settings).add_files(
            readable_files,
            ray_address=self.settings.ray,
            progress=partial(progress, "Embedding crops"),
        )
        return outcomes
