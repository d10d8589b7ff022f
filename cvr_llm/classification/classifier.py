"""Classify the files of one media type: zero-shot logits, then few-shot adaptation."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import Protocol

import numpy as np

from cvr_llm.arrays import FloatArray
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.few_shot.learner import FewShotLearner, LogitAdapter
from cvr_llm.classification.schemas import Ranking
from cvr_llm.classification.scored_batch import ScoredBatch


class ZeroShotScorer(Protocol):
    """Implemented by `LabelScorer` (single-label) and `TagScorer` (multi-label)."""

    batch_size: int

    def score_batch(self, files: Sequence[tuple[str, str]]) -> ScoredBatch:
        """Return the embeddings and logits of `files`, which are (path, hash) pairs."""

    def build_rankings(self, logits: FloatArray) -> Iterator[Ranking]:
        """Yield one ranking per row of `logits` [n, c]."""


class FileClassifier:
    """Classifies files in batches. The first batch is the sample for transductive methods."""

    learner: FewShotLearner  # created from the first batch

    def __init__(self, context: ClassificationContext, scorer: ZeroShotScorer) -> None:
        self._context = context
        self.scorer = scorer
        self._scored_examples: dict[str, tuple[FloatArray, FloatArray]] = {}  # embedding, logits

    def rank_files(
        self, paths: Mapping[str, str], examples: Mapping[str, Example]
    ) -> Iterator[tuple[str, Ranking]]:
        """Yield each file's hash and ranking. `paths` and `examples` are keyed by hash."""
        adapter = None
        for batch in self.score_files(paths):
            yield from ((digest, Ranking(error=error)) for digest, error in batch.errors.items())
            if not batch.hashes:
                continue
            logits = batch.logits
            adapter = adapter or self.fit_adapter(list(examples.values()))
            if adapter:
                logits = adapter(self.learner.build_features(batch.embeddings, logits))
            rankings = self.scorer.build_rankings(logits)
            for digest, ranking in zip(batch.hashes, rankings, strict=True):
                example = examples.get(digest)
                yield digest, example.override_ranking(ranking) if example else ranking

    def score_files(self, paths: Mapping[str, str]) -> Iterator[ScoredBatch]:
        """Yield batches of zero-shot logits for `paths`, which is keyed by hash."""
        hashes = sorted(paths)  # In this order, the first batch is a random sample.
        for batch_hashes in batched(hashes, self.scorer.batch_size, strict=False):
            batch = self.scorer.score_batch([(paths[digest], digest) for digest in batch_hashes])
            if batch.hashes and not hasattr(self, "learner"):
                self.learner = FewShotLearner(self._context, batch)
            yield batch

    def fit_adapter(self, examples: Sequence[Example]) -> LogitAdapter | None:
        """Fit an adapter to `examples`. Return None if none of them is usable."""
        if self._context.settings.alone:
            examples = [example for example in examples if example.decided_by != "correction"]
        by_hash = {example.hash: example for example in examples}
        missing = by_hash.keys() - self._scored_examples.keys()
        for batch in self.score_files({digest: by_hash[digest].path for digest in missing}):
            for row, digest in enumerate(batch.hashes):
                self._scored_examples[digest] = batch.embeddings[row], batch.logits[row]
        hashes = sorted(by_hash.keys() & self._scored_examples.keys())
        if not hashes:
            return None
        embeddings, logits = zip(*(self._scored_examples[digest] for digest in hashes), strict=True)
        usable = [by_hash[digest] for digest in hashes]
        return self.learner.fit(usable, np.stack(embeddings), np.stack(logits))
