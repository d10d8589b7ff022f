"""Single-label zero-shot scoring: run a method's stages on files of one media type.

Shapes: n files, c outcomes (the labels, then optionally "none of these"), d dimensions.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from cvr_llm.arrays import FloatArray, softmax
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.schemas import TOP_K, Ranking
from cvr_llm.classification.scored_batch import ScoredBatch, partition_outcomes
from cvr_llm.classification.zero_shot.methods import Method
from cvr_llm.classification.zero_shot.stages import LogitFunction, apply_clustering

_MIN_BATCH_SIZE = 64
_MAX_BATCH_SIZE = 2048
_MAX_LOGITS_PER_BATCH = 4_000_000


class LabelScorer:
    """Fits the stages to the first batch that it scores, and reuses them for later batches."""

    def __init__(self, method: Method, context: ClassificationContext) -> None:
        self._method = method
        self._context = context
        self._logit_function: LogitFunction | None = None
        self.is_clustered = False
        batch_size = min(_MAX_BATCH_SIZE, _MAX_LOGITS_PER_BATCH // len(context.labels))
        self.batch_size = max(_MIN_BATCH_SIZE, batch_size)

    def score_batch(self, files: Sequence[tuple[str, str]]) -> ScoredBatch:
        """Return the embeddings and logits of `files`, which are (path, hash) pairs."""
        by_hash, errors = partition_outcomes(files, self._context.settings.index.embed_files(files))
        embeddings = np.array([self.select_embedding(views) for views in by_hash.values()])
        logits = self.compute_logits(embeddings) if by_hash else np.empty(0)
        return ScoredBatch(list(by_hash), embeddings, logits, errors, self.is_clustered)

    def compute_logits(self, embeddings: FloatArray) -> FloatArray:
        """Map `embeddings` [n, d] to logits [n, c]."""
        if self._logit_function is None:
            self._logit_function = self._fit_stages(embeddings)
        return self._logit_function(embeddings)

    def build_rankings(self, logits: FloatArray) -> Iterator[Ranking]:
        """Yield the `TOP_K` outcomes of each row of `logits` [n, c]."""
        probabilities = softmax(logits)
        top_outcomes = np.argsort(-probabilities, axis=1, kind="stable")[:, :TOP_K]
        confidences = np.take_along_axis(probabilities, top_outcomes, axis=1).astype(float).round(4)
        has_none_outcome = logits.shape[1] > len(self._context.labels)
        for row, outcomes in enumerate(top_outcomes.tolist()):
            ranking = Ranking(outcomes=outcomes, confidences=confidences[row].tolist())
            if has_none_outcome:
                ranking["match"] = round(1 - float(probabilities[row, -1]), 4)
            yield ranking

    def select_embedding(self, views: FloatArray) -> FloatArray:
        """Return the row of `views` [1 + tiles, d] that is most similar to any label."""
        if len(views) == 1 or not self._method.uses_tiles:
            return np.asarray(views[0])
        best_logits = (views @ self._context.label_embeddings.T).max(axis=1)
        return np.asarray(views[best_logits.argmax()])

    def _fit_stages(self, sample: FloatArray) -> LogitFunction:
        function: LogitFunction = np.zeros_like  # The first stage ignores it.
        for stage in self._method.stages:
            updated = stage(self._context, function, sample)
            if stage is apply_clustering and updated is not function:
                self.is_clustered = True
            function = _cache_sample_logits(updated, sample)
        return function


def _cache_sample_logits(function: LogitFunction, sample: FloatArray) -> LogitFunction:
    """Compute `function(sample)` only once: it is needed both to fit and to predict."""
    get_sample_logits = cache(lambda: function(sample))
    return lambda embeddings: get_sample_logits() if embeddings is sample else function(embeddings)
