"""Few-shot learning from examples and corrections, on top of the zero-shot logits.

Kernel ridge regression with an RBF kernel predicts the residual between the examples' labels and
their zero-shot probabilities. If the zero-shot stage clustered the files, label propagation
follows. Near-duplicates of an example always take its labels.

Shapes: m examples, n files, c outcomes, d dimensions.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray, softmax
from cvr_llm.classification.context import ClassificationContext
from cvr_llm.classification.few_shot import algorithms
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.few_shot.features import (
    FileFeatures,
    WhitenedPCA,
    cap_distance_scale,
    estimate_distance_scale,
)
from cvr_llm.classification.scored_batch import ScoredBatch
from cvr_llm.classification.zero_shot import tag_logits

# Maps the features of n files to their logits [n, c].
LogitAdapter = Callable[[FileFeatures], FloatArray]

_MAX_EXAMPLES = 2048  # Fitting takes cubic time.
_NONE_MARGIN = 8.0  # in logits, by which "none of these" trails if only examples introduce it


class FewShotLearner:
    """Fits a `LogitAdapter` to any examples, given one `sample` of the run's files."""

    def __init__(self, context: ClassificationContext, sample: ScoredBatch) -> None:
        self.config = context.calibration.few_shot
        self._context = context
        self._sample = sample
        self._multi_label = sample.is_multi_label

    def build_features(self, embeddings: FloatArray, logits: FloatArray) -> FileFeatures:
        """Build an adapter's input from `embeddings` [n, d] and zero-shot `logits` [n, c]."""
        if self._context.settings.alone:
            return FileFeatures(embeddings, logits, embeddings[:, :0])
        return FileFeatures(embeddings, logits, self._pca.transform(embeddings))

    def fit(
        self, examples: Sequence[Example], embeddings: FloatArray, logits: FloatArray
    ) -> LogitAdapter:
        """Fit an adapter.

        External corrections change only their near-duplicates. They are not fitted, because
        nothing in this run can contradict a wrong one.

        Args:
            examples: At least one example or correction.
            embeddings: Their embeddings [m, d].
            logits: Their zero-shot logits [m, c].
        """
        targets = self._build_targets(examples, logits.shape[1])
        outcome_count = targets.shape[1]
        logits = _pad_none_column(logits, outcome_count)
        residuals = targets - self._compute_probabilities(logits)
        rows = _select_examples(residuals)
        examples = [examples[row] for row in rows]
        embeddings, logits, targets = embeddings[rows], logits[rows], targets[rows]
        is_fitted = np.array([not example.is_external for example in examples])

        def compute_zero_shot(files: FileFeatures) -> FloatArray:
            return _pad_none_column(files.logits, outcome_count)

        adapter: LogitAdapter = compute_zero_shot
        if is_fitted.any():
            adapter = self._fit_regression(adapter, embeddings, residuals[rows], is_fitted)
            if self._sample.is_clustered:
                fitted = self.build_features(embeddings[is_fitted], logits[is_fitted])
                adapter = self._fit_propagation(adapter, fitted, targets[is_fitted])
            if not self._multi_label and not self._context.settings.alone:
                sample_hashes = set(self._sample.hashes)
                is_in_sample = [example.hash in sample_hashes for example in examples]
                is_correct = logits.argmax(axis=1) == targets.argmax(axis=1)
                adapter = self._add_shrinkage(adapter, compute_zero_shot, is_correct[is_in_sample])

        radius = self.config.duplicate_radius * cap_distance_scale(self._distance_scale)

        def adapt_logits(files: FileFeatures) -> FloatArray:
            distances = files.compute_distances(embeddings)
            return algorithms.label_near_duplicates(
                adapter(files), distances, targets, radius, multi_label=self._multi_label
            )

        return adapt_logits

    def _fit_regression(
        self,
        zero_shot: LogitAdapter,
        embeddings: FloatArray,
        residuals: FloatArray,
        is_fitted: NDArray[np.bool],
    ) -> LogitAdapter:
        """Regress the `residuals` [m, c] of the examples for which `is_fitted` is true."""
        bandwidth = self.config.bandwidth * self._distance_scale
        temperature = self.config.temperature
        fitted = embeddings[is_fitted]
        kernel = np.exp((fitted @ fitted.T - 1) / bandwidth)
        coefficients = algorithms.fit_kernel_ridge(kernel, residuals[is_fitted], self.config.ridge)

        def adapt_logits(files: FileFeatures) -> FloatArray:
            distances = files.compute_distances(embeddings)[is_fitted]
            predicted = np.exp(distances / -bandwidth).T @ coefficients
            logits = zero_shot(files)
            adapted = algorithms.add_residuals(self._compute_probabilities(logits), predicted)
            if self._multi_label:  # Subtract the log-probability that the tag does not apply.
                adapted -= algorithms.add_residuals(
                    self._compute_probabilities(-logits), -predicted
                )
            return temperature * adapted

        return adapt_logits

    def _fit_propagation(
        self, adapter: LogitAdapter, examples: FileFeatures, targets: FloatArray
    ) -> LogitAdapter:
        """Propagate `targets` [m, c] through the sample, starting from `adapter`'s logits."""
        config, sample = self.config, self._sample_features
        coefficients, biases = algorithms.propagate_labels(
            np.vstack([sample.components, examples.components]),
            config.prior_weight * np.vstack([adapter(sample), adapter(examples)]),
            targets,
            config.propagation_weight,
            len(self._context.labels),
        )

        def adapt_logits(files: FileFeatures) -> FloatArray:
            logits = config.prior_weight * adapter(files) + files.components @ coefficients + biases
            return np.asarray(logits / config.propagation_temperature)

        return adapt_logits

    def _add_shrinkage(
        self, adapter: LogitAdapter, zero_shot: LogitAdapter, is_correct: NDArray[np.bool]
    ) -> LogitAdapter:
        """Interpolate towards `zero_shot` once most of its errors have been corrected."""
        sample = self._sample_features
        weight = algorithms.compute_shrinkage(
            sample.logits, adapter(sample), is_correct, self.config.full_recall
        )
        return lambda files: weight * zero_shot(files) + (1 - weight) * adapter(files)

    def _build_targets(self, examples: Sequence[Example], outcome_count: int) -> FloatArray:
        """Return targets [m, c], with an extra column if an example adds "none of these"."""
        outcome_count = max(outcome_count, 1 + max(max(example.labels) for example in examples))
        default = np.nan if self._multi_label else 0
        targets = np.full((len(examples), outcome_count), default, np.float32)
        for row, example in enumerate(examples):
            targets[row, list(example.labels)] = list(example.labels.values())
        return targets

    def _compute_probabilities(self, logits: FloatArray) -> FloatArray:
        activation = tag_logits.sigmoid if self._multi_label else softmax
        return activation(logits / self.config.temperature)

    @cached_property
    def _distance_scale(self) -> float:
        embeddings = [] if self._context.settings.alone else list(self._sample.embeddings)
        embeddings += [example.embedding for example in self._context.examples]
        return estimate_distance_scale(np.array(embeddings))

    @cached_property
    def _pca(self) -> WhitenedPCA:
        return WhitenedPCA.fit(self._sample.embeddings)

    @cached_property
    def _sample_features(self) -> FileFeatures:
        return self.build_features(self._sample.embeddings, self._sample.logits)


def _pad_none_column(logits: FloatArray, outcome_count: int) -> FloatArray:
    """Append a column for "none of these" if `logits` has fewer than `outcome_count`."""
    if logits.shape[1] == outcome_count:
        return logits
    return np.column_stack([logits, logits.max(axis=1) - _NONE_MARGIN])


def _select_examples(residuals: FloatArray) -> NDArray[np.intp]:
    """Return at most `_MAX_EXAMPLES` rows: half with the largest residuals, half evenly spaced."""
    if len(residuals) <= _MAX_EXAMPLES:
        return np.arange(len(residuals))
    order = np.argsort(-np.nanmax(np.abs(residuals), axis=1), kind="stable")
    half = _MAX_EXAMPLES // 2
    return np.append(order[:half], order[np.linspace(half, len(order) - 1, half).astype(int)])
