"""The predictions under review, in memory, so that applying a correction needs no file access."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from cvr_llm.arrays import FloatArray
from cvr_llm.classification.classifier import FileClassifier
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.few_shot.active_learning import NeighbourGraph
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.schemas import Ranking
from cvr_llm.classification.tasks.factory import create_task

_QUERY_COUNT = 100  # how many files active learning selects


class PredictionTable:
    """The predictions for n files of one media type, with one row per hash, in sorted order.

    If no file is readable, only `errors`, `hashes` and `row_indices` are set.

    Attributes:
        errors: The error message of each unreadable file, by hash.
        embeddings: [n, d].
        label_matrix: Which outcomes each file has [n, labels + 1]. The last is "none of these".
        confidences: [n].
        is_decided: Whether each file is an example or has a correction [n].
    """

    def __init__(self, context: ClassificationContext, paths: Mapping[str, str]) -> None:
        """Compute the zero-shot predictions for `paths`, which is keyed by hash."""
        self._task = create_task(context.settings, context.labels)
        self.classifier = FileClassifier(context, self._task.create_scorer(context))
        batches = list(self.classifier.score_files(paths))
        self.errors = {digest: text for batch in batches for digest, text in batch.errors.items()}
        self.hashes = [digest for batch in batches for digest in batch.hashes]
        self.row_indices = {digest: row for row, digest in enumerate(self.hashes)}
        batches = [batch for batch in batches if batch.hashes]
        if not batches:
            return
        self._sample_size = len(batches[0].hashes)  # Active learning selects among these rows.
        self.embeddings = np.concatenate([batch.embeddings for batch in batches])
        zero_shot_logits = np.concatenate([batch.logits for batch in batches], dtype=np.float32)
        self._features = self.classifier.learner.build_features(self.embeddings, zero_shot_logits)
        self.apply_examples({})
        self._zero_shot_confidences = self.confidences[: self._sample_size]

    def apply_examples(self, examples: Mapping[str, Example]) -> None:
        """Recompute all predictions from the zero-shot logits and `examples`, keyed by hash."""
        adapter = self.classifier.fit_adapter(list(examples.values()))
        logits = adapter(self._features) if adapter else self._features.logits
        self._logits = np.asfortranarray(logits)  # NumPy reduces short C-order rows slowly.
        self._order_keys: FloatArray | None = None
        self._examples_by_row = {
            self.row_indices[digest]: example
            for digest, example in examples.items()
            if digest in self.row_indices
        }
        self.is_decided = np.zeros(len(self.hashes), bool)
        self.is_decided[list(self._examples_by_row)] = True
        self.label_matrix, self.confidences = self._task.assign_labels(
            self._logits, self._examples_by_row
        )

    def get_ranking(self, row: int) -> Ranking:
        (ranking,) = self.classifier.scorer.build_rankings(self._logits[row : row + 1])
        example = self._examples_by_row.get(row)
        return example.override_ranking(ranking) if example else ranking

    def get_all_rankings(self) -> dict[str, Ranking]:
        """Return every file's ranking, by hash."""
        rankings = list(self.classifier.scorer.build_rankings(self._logits))
        for row, example in self._examples_by_row.items():
            rankings[row] = example.override_ranking(rankings[row])
        return dict(zip(self.hashes, rankings, strict=True))

    def get_review_order_keys(self) -> FloatArray:
        """Return sort keys [n]: active learning's queries, then by confidence, decided last."""
        if self._order_keys is None:
            # The adapter can be confidently wrong about a cluster, so zero-shot uncertainty counts.
            confidences = self.confidences[: self._sample_size]
            uncertainties = 1 - (confidences + self._zero_shot_confidences) / 2
            queries = self._neighbour_graph.select_queries(
                uncertainties, self.is_decided[: self._sample_size], _QUERY_COUNT
            )
            self._order_keys = self.confidences + self.is_decided
            # Negative keys, scaled so that the queries of several tables interleave by table size.
            self._order_keys[queries] = np.arange(len(queries)) / len(self.hashes) - 2
        return self._order_keys

    @cached_property
    def _neighbour_graph(self) -> NeighbourGraph:
        # With `alone`, there are no principal components.
        vectors = self.embeddings if self._task.settings.alone else self._features.components
        return NeighbourGraph.from_embeddings(vectors[: self._sample_size])
