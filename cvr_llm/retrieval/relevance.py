"""Combine a search's logits into scores, and find the best-scoring interval of a video."""

from collections.abc import Sequence

import numpy as np

from cvr_llm.arrays import FloatArray

_MIN_ODDS_RATIO = 0.25  # relative to the peak


def combine_logits(logits: Sequence[FloatArray]) -> FloatArray:
    """Return the geometric mean of the sigmoids, a soft AND: [criteria, n] -> [n]."""
    log_probabilities = -np.logaddexp(0, -np.array(logits, float))
    return np.asarray(np.exp(log_probabilities.mean(axis=0)))


def find_peak_interval(scores: FloatArray) -> tuple[int, int]:
    """Return the first and last index of the run of high `scores` [n] around their maximum.

    The scores are probabilities. A high one has at least `_MIN_ODDS_RATIO` of the maximum's odds.
    """
    peak_index, peak = scores.argmax(), scores.max()
    # The odds are cross-multiplied, since a score may be exactly 1.
    is_high = scores * (1 - peak) >= _MIN_ODDS_RATIO * peak * (1 - scores)
    low_indices = np.flatnonzero(~is_high)
    low_before = low_indices[low_indices < peak_index].max(initial=-1)
    low_after = low_indices[low_indices > peak_index].min(initial=len(scores))
    return int(low_before) + 1, int(low_after) - 1
