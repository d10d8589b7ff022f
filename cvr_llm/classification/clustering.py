"""Transductive zero-shot classification: label propagation with class balancing.

An encoder whose text predictions are poor, as on satellite images, still embeds each class as a
cluster, and mostly errs by mislabelling whole clusters. Propagating soft labels while biasing
towards equal class sizes corrects that, but harms a data set that really is imbalanced. Callers
therefore check `PredictionStatistics` first. Shapes: n files, c labels, d dimensions.
"""

from dataclasses import dataclass

import numpy as np

from cvr_llm.arrays import FloatArray, l2_normalize, log_softmax, softmax

_TEXT_WEIGHT = 0.5
_PROPAGATION_WEIGHT = 12.0
_STRONG_BALANCE = 8.0
_WEAK_BALANCE = 2.0
_BALANCE_ITERATIONS = 5
_PSEUDO_COUNT = 0.5  # added to each class size
_RIDGE = 2.0
_VARIANCE_PRIOR_COUNT = 20  # pseudo-files whose variance is the mean over all dimensions
_NEIGHBOUR_COUNT = 7
_WALK_CONTINUATION_PROBABILITY = 0.8
_STEPS_PER_PHASE = 8  # The phases are warm-up, strong balancing and weak balancing.


@dataclass(frozen=True)
class PredictionStatistics:
    """Statistics of zero-shot predictions. Clustering is safer when all of them are high.

    The field names are keys of profiles.json.
    """

    files_per_label: float  # n / c
    balance: float  # see `compute_balance`
    # The mutual information of files and labels, over log(c). It is low if the predictions are
    # even only because all files are of one class that the encoder does not recognize.
    mutual_information: float
    uncertainty: float  # 1 - the mean confidence

    @classmethod
    def from_logits(cls, logits: FloatArray) -> PredictionStatistics:
        """Compute the statistics of `logits` [n, c]."""
        file_count, label_count = logits.shape
        probabilities = softmax(logits)
        marginal_entropy = _compute_entropy(probabilities.mean(axis=0))
        mutual_information = marginal_entropy - _compute_entropy(probabilities).mean()
        return cls(
            files_per_label=file_count / label_count,
            balance=compute_balance(probabilities),
            mutual_information=float(mutual_information / np.log(label_count)),
            uncertainty=1 - float(probabilities.max(axis=1).mean()),
        )

    def meets_thresholds(self, thresholds: object) -> bool:
        """Return whether each statistic reaches the attribute of `thresholds` with its name."""
        return all(value >= getattr(thresholds, name) for name, value in vars(self).items())


@dataclass(frozen=True)
class ClusterModel:
    """A linear model of the propagated labels, which also applies to files outside the sample."""

    mean: FloatArray  # [d]
    std: FloatArray  # [d]
    coefficients: FloatArray  # [d, c]
    biases: FloatArray  # [c]
    balance: float  # of the final labels. Real clusters stay balanced under weak balancing.

    def compute_logits(self, embeddings: FloatArray, logits: FloatArray) -> FloatArray:
        """Return updated logits for `embeddings` [n, d] and their zero-shot `logits` [n, c]."""
        predicted = l2_normalize((embeddings - self.mean) / self.std) @ self.coefficients
        text_scores = _TEXT_WEIGHT * log_softmax(logits)
        return np.asarray(text_scores + _PROPAGATION_WEIGHT * predicted + self.biases)


def fit_clusters(embeddings: FloatArray, logits: FloatArray) -> ClusterModel:
    """Propagate the zero-shot `logits` [n, c] among `embeddings` [n, d]."""
    mean, std = embeddings.mean(axis=0), estimate_std(embeddings)
    features = l2_normalize((embeddings - mean) / std)
    penalty = _RIDGE * np.eye(embeddings.shape[1], dtype=np.float32)
    ridge_solver = np.linalg.solve(features.T @ features + penalty, features.T)  # [d, n]
    regression_weights = _compute_leave_one_out_weights(features @ ridge_solver)
    affinity = (regression_weights + _compute_random_walk_weights(features)) / 2  # [n, n]

    text_scores = _TEXT_WEIGHT * log_softmax(logits)
    soft_labels, biases = np.zeros_like(text_scores), np.zeros_like(text_scores[0])
    for step in range(3 * _STEPS_PER_PHASE):
        # Without a warm-up, the first predictions would fix each cluster's label permanently.
        weight = _PROPAGATION_WEIGHT * min(1, step / _STEPS_PER_PHASE)
        scores = text_scores + weight * affinity @ soft_labels
        strength = _STRONG_BALANCE if step < 2 * _STEPS_PER_PHASE else _WEAK_BALANCE
        biases = balance_class_biases(scores, biases, strength)
        soft_labels = softmax(scores + biases)
    coefficients = ridge_solver @ soft_labels
    return ClusterModel(mean, std, coefficients, biases, compute_balance(soft_labels))


def estimate_std(embeddings: FloatArray) -> FloatArray:
    """Return the standard deviation [d] of `embeddings` [n, d], regularized for a small n."""
    variance = embeddings.var(axis=0)
    added_variance = _VARIANCE_PRIOR_COUNT * variance.mean() / len(embeddings)
    return np.asarray(np.sqrt(variance + added_variance).clip(1e-6))


def compute_balance(probabilities: FloatArray) -> float:
    """Return the perplexity of the mean of `probabilities` [n, c], divided by c.

    It ranges from 1/c, if one label has all the files, to 1 for equal class sizes.
    """
    return float(np.exp(_compute_entropy(probabilities.mean(axis=0))) / probabilities.shape[1])


def balance_class_biases(logits: FloatArray, biases: FloatArray, strength: float) -> FloatArray:
    """Update `biases` [c] towards equal class sizes for `logits` [n, c] (unbalanced Sinkhorn)."""
    balanced_size = len(logits) / logits.shape[1]
    for _ in range(_BALANCE_ITERATIONS):
        class_sizes = softmax(logits + biases).sum(axis=0)
        log_excess = np.log((class_sizes + _PSEUDO_COUNT) / (balanced_size + _PSEUDO_COUNT))
        biases = biases - (strength * log_excess + biases) / (1 + strength)
    return biases


def _compute_leave_one_out_weights(hat_matrix: FloatArray) -> FloatArray:
    """Return [n, n]: the weight of file j in the ridge prediction for file i, fitted without i."""
    leverage = hat_matrix.diagonal()
    return np.asarray((hat_matrix - np.diag(leverage)) / (1 - leverage[:, None]))


def _compute_random_walk_weights(features: FloatArray) -> FloatArray:
    """Return personalized PageRank [n, n] on a nearest-neighbour graph, with a zero diagonal."""
    identity = np.eye(len(features), dtype=np.float32)
    similarities = features @ features.T
    np.fill_diagonal(similarities, -np.inf)  # No file is its own neighbour.
    neighbour_count = min(_NEIGHBOUR_COUNT, len(features) - 1)
    cutoffs = np.partition(similarities, -neighbour_count, axis=1)[:, -neighbour_count, None]
    is_neighbour = similarities >= cutoffs
    adjacency = is_neighbour.astype(np.float32) + is_neighbour.T
    degrees = adjacency.sum(axis=1, keepdims=True)
    visits = np.linalg.inv(identity - _WALK_CONTINUATION_PROBABILITY * adjacency / degrees)
    np.fill_diagonal(visits, 0)
    return np.asarray(visits / visits.sum(axis=1, keepdims=True))


def _compute_entropy(probabilities: FloatArray) -> FloatArray:
    return np.asarray(-(probabilities * np.log(probabilities + 1e-12)).sum(axis=-1))
