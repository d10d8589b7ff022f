"""The mathematics of few-shot learning: kernel ridge regression and label propagation.

Shapes: m examples, n files, c outcomes, r principal components. A matrix of `targets` holds 1
where a label applies, 0 where it does not, and NaN where that is unknown.
"""

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray, softmax
from cvr_llm.classification.clustering import balance_class_biases

_MIN_PROBABILITY_RATIO = 0.03  # Keeps the ranking of labels whose probability would be negative.
_PROPAGATION_STEPS = 4
_PROPAGATION_RIDGE = 0.5
_BALANCE_STRENGTH = 4.0
_DUPLICATE_MARGIN = 8.0  # in logits, at distance 0
_CONFIDENT_PROBABILITY = 0.9
_ERROR_PSEUDO_COUNT = 5  # A few corrected errors do not show that no other error remains.
_SHRINKAGE_EXPONENT = 4  # Keeps the weight small until most errors have been corrected.


def fit_kernel_ridge(kernel: FloatArray, residuals: FloatArray, ridge: float) -> FloatArray:
    """Return the dual coefficients [m, c] for `kernel` [m, m] and `residuals` [m, c].

    A NaN residual, from an unknown target, counts as 0.
    """
    regularized = kernel + ridge * np.eye(len(kernel))
    return np.linalg.solve(regularized, np.nan_to_num(residuals)).astype(np.float32)


def add_residuals(probabilities: FloatArray, residuals: FloatArray) -> FloatArray:
    """Return log(`probabilities` + `residuals`), bounded below so that it is finite. All [n, c]."""
    total = np.maximum(probabilities + residuals, _MIN_PROBABILITY_RATIO * probabilities)
    return np.asarray(np.log(total + 1e-30))


def propagate_labels(
    components: FloatArray, logits: FloatArray, targets: FloatArray, weight: float, label_count: int
) -> tuple[FloatArray, FloatArray]:
    """Run label propagation with class mass normalization.

    Each step regresses the soft labels on `components`, and adds each file's leave-one-out
    prediction to its `logits`.

    Args:
        components: Unit vectors [n, r]. The last m rows are the examples.
        logits: The logits before propagation [n, c].
        targets: The labels to which the examples are clamped [m, c].
        weight: The logit that a unanimous neighbourhood adds.
        label_count: How many leading outcomes are biased towards equal class sizes.

    Returns:
        `coefficients` [r, c] and `biases` [c]. The logits of any file become
        `logits + components @ coefficients + biases`.
    """
    ridge = _PROPAGATION_RIDGE * np.eye(components.shape[1], dtype=np.float32)
    solver = np.linalg.inv(components.T @ components + ridge) @ components.T  # [r, n]
    leverage = np.einsum("nr,rn->n", components, solver)[:, None]
    scores, biases = logits, np.zeros_like(logits[0])
    for _ in range(_PROPAGATION_STEPS):
        biases[:label_count] = balance_class_biases(
            scores[:, :label_count], biases[:label_count], _BALANCE_STRENGTH
        )
        soft_labels = softmax(scores + biases)
        soft_labels[-len(targets) :] = targets
        coefficients = solver @ soft_labels
        leave_one_out = (components @ coefficients - leverage * soft_labels) / (1 - leverage)
        scores = logits + weight * leave_one_out
    return weight * coefficients, biases


def label_near_duplicates(
    logits: FloatArray,
    distances: FloatArray,
    targets: FloatArray,
    radius: float,
    *,
    multi_label: bool,
) -> FloatArray:
    """Give each file the `targets` [m, c] of its nearest example, if that is within `radius`.

    `distances` is [m, n]. Returns a copy of `logits` [n, c] in which all other rows are unchanged.
    """
    min_distances = distances.min(axis=0)
    rows = np.flatnonzero(min_distances < radius)
    nearest_targets = targets[distances[:, rows].argmin(axis=0)]
    margins = _DUPLICATE_MARGIN * (1 - min_distances[rows, None] / radius)
    updated = logits[rows]
    if multi_label:
        updated = np.where(nearest_targets == 0, np.minimum(updated, -margins), updated)
    else:
        margins += np.where(nearest_targets == 1, -np.inf, updated).max(axis=1, keepdims=True)
    result = logits.copy()
    result[rows] = np.where(nearest_targets == 1, np.maximum(updated, margins), updated)
    return result


def compute_shrinkage(
    logits: FloatArray, adapted_logits: FloatArray, is_correct: NDArray[np.bool], full_recall: float
) -> float:
    """Return the weight, in 0..1, with which the zero-shot logits replace the adapted ones.

    This counters selection bias: a user who corrects every error, and confirms nothing, implies
    that the remaining predictions are right.

    Args:
        logits: The zero-shot logits of the run's files [n, c].
        adapted_logits: Their logits after few-shot learning [n, c].
        is_correct: For each example among those files, whether its zero-shot label was right.
        full_recall: The fraction of the estimated errors at which the weight reaches 1.
    """
    confidences = softmax(logits).max(axis=1)
    is_changed = logits.argmax(axis=1) != adapted_logits.argmax(axis=1)
    corrected_count = np.count_nonzero(~is_correct)
    error_count = max(
        float((1 - confidences).sum()),
        # Confidences do not reveal confident errors, such as those of a meaningless label name.
        float(np.count_nonzero(is_changed & (confidences > _CONFIDENT_PROBABILITY))),
        float(corrected_count),
    )
    # The two rates are equal for examples that were drawn at random.
    corrected_rate = corrected_count / (error_count + _ERROR_PSEUDO_COUNT)
    confirmed_rate = np.count_nonzero(is_correct) / max(1, len(logits) - error_count)
    relative_recall = np.clip((corrected_rate - confirmed_rate) / full_recall, 0, 1)
    return float(relative_recall) ** _SHRINKAGE_EXPONENT
