"""The geometry of a run's embeddings: cosine distances and principal components.

Shapes: m examples, n files, c outcomes, d dimensions, r principal components.
"""

from dataclasses import dataclass

import numpy as np

from cvr_llm.arrays import FloatArray, l2_normalize
from cvr_llm.classification.clustering import estimate_std

# A distance scale is the typical cosine distance between files: see `estimate_distance_scale`.
_MIN_DISTANCE_SCALE = 0.03
_PRIOR_DISTANCE_SCALE = 0.2
_PRIOR_FILE_COUNT = 10  # the weight of `_PRIOR_DISTANCE_SCALE`, as a pseudo-count
_MAX_DUPLICATE_SCALE = 0.25
_MAX_DISTANCE_SAMPLE_SIZE = 256
_MAX_COMPONENTS = 128
_MIN_EIGENVALUE = 1e-3  # Smaller ones are rounding noise, which whitening would amplify.
_WHITENING_EXPONENT = -0.25  # of the eigenvalues; 0 is plain PCA, and -0.5 is full whitening


def estimate_distance_scale(embeddings: FloatArray) -> float:
    """Return the median pairwise cosine distance of `embeddings` [n, d] (the median heuristic).

    A small median is smoothed towards a prior, because a few similar files do not show how far
    apart different ones would be.
    """
    count = len(embeddings)
    if count < 2:
        return _PRIOR_DISTANCE_SCALE
    sample = embeddings[:: 1 + count // _MAX_DISTANCE_SAMPLE_SIZE]
    median = float(np.median(1 - (sample @ sample.T)[np.triu_indices(len(sample), 1)]))
    smoothed = np.average([median, _PRIOR_DISTANCE_SCALE], weights=[count, _PRIOR_FILE_COUNT])
    return max(median, float(smoothed), _MIN_DISTANCE_SCALE)


def cap_distance_scale(scale: float) -> float:
    """Limit `scale`, so that diverse files do not enlarge the near-duplicate radius."""
    return min(scale, _MAX_DUPLICATE_SCALE)


@dataclass(frozen=True)
class WhitenedPCA:
    """Principal component analysis of standardized embeddings, with partial whitening."""

    mean: FloatArray  # [d]
    std: FloatArray  # [d]
    basis: FloatArray  # [d, r]

    @classmethod
    def fit(cls, embeddings: FloatArray) -> WhitenedPCA:
        """Fit to `embeddings` [n, d]."""
        mean, std = embeddings.mean(axis=0), estimate_std(embeddings)
        standardized = l2_normalize((embeddings - mean) / std)
        eigenvalues, eigenvectors = np.linalg.eigh(standardized.T @ standardized)
        largest = np.flatnonzero(eigenvalues > _MIN_EIGENVALUE)[-_MAX_COMPONENTS:]
        scales = eigenvalues[largest] ** _WHITENING_EXPONENT
        return cls(mean, std, eigenvectors[:, largest] * scales)

    def transform(self, embeddings: FloatArray) -> FloatArray:
        """Project `embeddings` [n, d] to unit vectors [n, r]."""
        return l2_normalize(((embeddings - self.mean) / self.std) @ self.basis)


@dataclass
class FileFeatures:
    """The input of a logit adapter."""

    embeddings: FloatArray  # [n, d]
    logits: FloatArray  # [n, c], zero-shot
    components: FloatArray  # [n, r], from `WhitenedPCA.transform`

    def __post_init__(self) -> None:
        self._example_keys: list[bytes] = []
        self._distances = np.empty((0, len(self.embeddings)), np.float32)

    def compute_distances(self, examples: FloatArray) -> FloatArray:
        """Return the cosine distances [m, n] from the embeddings `examples` [m, d].

        The last call's rows are cached, so only new `examples` are computed.
        """
        keys = [embedding.tobytes() for embedding in examples]
        if keys != self._example_keys:
            rows = dict(zip(self._example_keys, self._distances, strict=True))
            missing = [index for index, key in enumerate(keys) if key not in rows]
            new_rows = 1 - examples[missing] @ self.embeddings.T
            rows.update(zip([keys[index] for index in missing], new_rows, strict=True))
            self._example_keys, self._distances = keys, np.stack([rows[key] for key in keys])
        return self._distances
