"""Mean average precision and micro F1 for multi-label classification, as per-file pseudo-values.

Neither metric is a mean over files, so each file gets an infinitesimal jackknife pseudo-value: the
metric plus the file's influence on it. The mean of the pseudo-values is the metric, and their
variance gives its confidence interval.
"""

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray

type Mask = NDArray[np.bool]


def compute_mean_average_precision(scores: FloatArray, targets: Mask) -> FloatArray:
    """Return mAP pseudo-values [files], over the labels that have at least one positive.

    Args:
        scores: Predicted scores [files, labels].
        targets: Whether each label applies to each file [files, labels].
    """
    labels = np.flatnonzero(targets.any(axis=0))
    total = sum(_compute_average_precision(scores[:, i], targets[:, i]) for i in labels)
    return np.asarray(total / len(labels))


def compute_micro_f1(predictions: Mask, targets: Mask) -> FloatArray:
    """Return micro F1 pseudo-values [files].

    Args:
        predictions: Whether each label was predicted for each file [files, labels].
        targets: Whether each label applies to each file [files, labels].
    """
    numerators = 2 * (predictions & targets).sum(axis=1)
    denominators = predictions.sum(axis=1) + targets.sum(axis=1)
    f1 = numerators.sum() / denominators.sum()
    return np.asarray(f1 + (numerators - f1 * denominators) / denominators.mean())


def _compute_average_precision(scores: FloatArray, targets: Mask) -> FloatArray:
    """Return pseudo-values [files] for one label. Files with equal scores share a rank."""
    _, ranks = np.unique(-scores, return_inverse=True)
    positives = np.bincount(ranks, targets)  # [ranks]
    retrieved = np.bincount(ranks).cumsum()  # [ranks]
    precision = positives.cumsum() / retrieved
    average_precision = positives @ precision / positives.sum()

    def sum_from_rank(values: FloatArray) -> FloatArray:
        """For each file, sum `values` [ranks] from its rank to the last."""
        return values[::-1].cumsum()[::-1][ranks]

    # A positive adds its own precision term. Every file also changes the precision of the
    # positives ranked at or below it.
    direct = targets * (precision[ranks] - average_precision)
    indirect = targets * sum_from_rank(positives / retrieved)
    indirect -= sum_from_rank(positives * precision / retrieved)
    return np.asarray(average_precision + len(targets) * (direct + indirect) / positives.sum())
