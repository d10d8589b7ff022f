"""Array types and numerical helpers that several packages share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

FloatArray = NDArray[np.floating[Any]]
Float64Array = NDArray[np.float64]
Int64Array = NDArray[np.int64]


def l2_normalize(vectors: ArrayLike) -> FloatArray:
    """Scale `vectors` [..., dim] to unit length, as float32. A zero vector stays zero."""
    array = np.asarray(vectors, np.float32)
    normalized: FloatArray = array / np.linalg.norm(array, axis=-1, keepdims=True).clip(1e-12)
    return normalized


def softmax(logits: ArrayLike, axis: int = -1) -> FloatArray:
    """Convert `logits` to probabilities that sum to 1 along `axis`."""
    array = np.asarray(logits)
    exponentials = np.exp(array - array.max(axis, keepdims=True))
    probabilities: FloatArray = exponentials / exponentials.sum(axis, keepdims=True)
    return probabilities


def logsumexp(logits: FloatArray) -> FloatArray:
    """Return log(sum(exp(logits))) over the last axis, without overflow. [..., c] -> [..., 1]"""
    maxima = logits.max(axis=-1, keepdims=True)
    return np.asarray(maxima + np.log(np.exp(logits - maxima).sum(axis=-1, keepdims=True)))


def log_softmax(logits: FloatArray) -> FloatArray:
    """Convert `logits` [..., c] to log-probabilities over the last axis."""
    return logits - logsumexp(logits)


def build_hadamard_matrix(size: int) -> FloatArray:
    """Return the orthonormal Walsh-Hadamard matrix [size, size], where `size` is a power of 2.

    Rotating by it spreads an outlier over all channels, which reduces quantization error.
    """
    indices = np.arange(size)
    signs = (-1.0) ** np.bitwise_count(indices[:, None] & indices)
    return np.asarray(signs / size**0.5, np.float32)


def get_segment_centers(length: int, count: int) -> list[int]:
    """Split `range(length)` into `count` equal segments, and return the center index of each.

    If `length` is less than `count`, every index is returned once.
    """
    count = min(count, length)
    return [(2 * segment + 1) * length // (2 * count) for segment in range(count)]


def logit(probabilities: FloatArray) -> FloatArray:
    """The inverse of the sigmoid, clipped to stay finite."""
    clipped = np.clip(probabilities, 1e-6, 1 - 1e-6)
    return np.asarray(np.log(clipped / (1 - clipped)))
