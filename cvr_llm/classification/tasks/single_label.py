"""Single-label classification: the labels are ranked, and each file gets the best one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray, softmax
from cvr_llm.classification import viewer_scoring
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.schemas import (
    NONE_OF_THESE,
    REVIEW_COLUMNS,
    TOP_K,
    Prediction,
    RankedFiles,
    RankedLabel,
    Ranking,
)
from cvr_llm.classification.tasks.base import ClassificationTask
from cvr_llm.classification.zero_shot.label_scorer import LabelScorer
from cvr_llm.storage import tables

_RUNNER_UP_COLUMNS = [
    f"{name}_{rank}" for rank in range(2, TOP_K + 1) for name in ("label", "confidence")
]
PREDICTION_COLUMNS = [
    *("path", "label", "confidence", "unsure"),
    *_RUNNER_UP_COLUMNS,
    *REVIEW_COLUMNS,
    *("hash", "error"),
]


class SingleLabelTask(ClassificationTask):
    """The default task. Its rows are `Prediction`s."""

    def create_scorer(self, context: ClassificationContext) -> LabelScorer:
        return LabelScorer(self.method, context)

    def assign_labels(
        self, logits: FloatArray, examples: Mapping[int, Example]
    ) -> tuple[NDArray[np.bool], FloatArray]:
        outcomes, confidences = logits.argmax(axis=1), softmax(logits).max(axis=1)
        for row, example in examples.items():
            outcomes[row], confidences[row] = example.label, 1
        return outcomes[:, None] == np.arange(len(self.labels) + 1), confidences

    def get_escalation_key(self, ranking: Ranking) -> float | None:
        has_alternatives = len(ranking.get("outcomes", [])) > 1
        return ranking["confidences"][0] if has_alternatives else None

    def query_viewer(self, path: Path, ranking: Ranking) -> Ranking:
        if not ranking:
            return viewer_scoring.rank_labels(path, self.label_texts, self.settings)
        return viewer_scoring.rescore_labels(path, self.label_texts, ranking, self.settings)

    def build_rows(self, ranked: RankedFiles) -> Iterator[Any]:
        entries = zip(ranked["files"], ranked["hashes"], ranked["rankings"], strict=True)
        for path, digest, ranking in entries:
            top = self._build_top_labels(ranking)
            confidence = top[0]["confidence"] if top else None
            yield Prediction(
                path=path,
                label=top[0]["label"] if top else None,
                confidence=confidence,
                unsure=confidence is not None and confidence < self.settings.unsure_below,
                top=top,
                match=ranking.get("match"),
                error=ranking.get("error"),
                decided_by=ranking.get("decided_by", "model") if top else None,
                hash=digest or None,
            )

    def get_row_labels(self, row: Any) -> list[str]:
        return [row["label"]] if row["label"] else []

    def write_table(
        self, path: Path, ranked: RankedFiles, embeddings: Iterable[list[float] | None] | None
    ) -> None:
        rows = self.build_rows(ranked)
        tables.write_table(
            path, rows, Prediction, PREDICTION_COLUMNS, _to_csv_cells, embeddings=embeddings
        )

    def _get_outcome_name(self, outcome: int) -> str:
        return self.labels[outcome] if outcome < len(self.labels) else NONE_OF_THESE

    def _build_top_labels(self, ranking: Ranking) -> list[RankedLabel]:
        outcomes = ranking.get("outcomes", [])
        # A vision model without logprobs gives no confidences.
        confidences: Sequence[float | None] = ranking.get("confidences", [None] * len(outcomes))
        return [
            RankedLabel(
                label=self._get_outcome_name(outcome),
                confidence=confidence,
                index=outcome if outcome < len(self.labels) else None,
            )
            for outcome, confidence in zip(outcomes, confidences, strict=True)
        ]


def _to_csv_cells(row: Prediction) -> list[object]:
    """Flatten `row` to the values of `PREDICTION_COLUMNS`."""
    runners_up = [
        cell for entry in row["top"][1:] for cell in (entry["label"], entry["confidence"])
    ]
    runners_up += [None] * (len(_RUNNER_UP_COLUMNS) - len(runners_up))
    return [
        *(row["path"], row["label"], row["confidence"], "unsure" if row["unsure"] else ""),
        *runners_up,
        *(row["decided_by"], row["label"]),
        *(row["hash"], row["error"]),
    ]
