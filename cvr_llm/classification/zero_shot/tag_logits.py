"""Array functions for multi-label zero-shot scoring. Each label is scored independently.

Shapes: k views of one file (the whole image and its crops), c labels, v background words,
d dimensions.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cvr_llm.arrays import FloatArray, l2_normalize, logit

# A lower bound, because a missing detection is weak evidence: the detector misses drawings, and
# other senses of a class name (COCO's "mouse" is the device).
_MIN_DETECTOR_LOGIT = -3.0
_MAX_UNCERTAIN_TAGS = 5
_UNCERTAIN_MARGIN = 2.0  # in logits: scores from 0.12 to 0.88 at a threshold of 0.5


@dataclass(frozen=True)
class CenteredTagEmbeddings:
    """Text embeddings minus the mean background word, which is slightly similar to every image."""

    labels: FloatArray  # [c, d], unit length
    distances: FloatArray  # [c], from the mean; small for a broad label such as "outdoors"
    background: FloatArray  # [v, d], unit length

    @classmethod
    def from_embeddings(cls, labels: FloatArray, background: FloatArray) -> CenteredTagEmbeddings:
        """Center `labels` [c, d] and `background` [v, d] on the mean of `background`."""
        mean = background.mean(axis=0)
        distances = np.linalg.norm(labels - mean, axis=1)
        return cls(l2_normalize(labels - mean), distances, l2_normalize(background - mean))

    def compute_similarity_std(self, views: FloatArray) -> float:
        """Return the standard deviation of the cosines of `views` [k, d] to the background."""
        return float((views @ self.background.T).std())

    def build_features(self, views: FloatArray, similarity_std: float | None) -> FloatArray:
        """Return each label's features for a logistic regression.

        Args:
            views: The embeddings of one file [k, d].
            similarity_std: The encoder's calibrated scale, or None to estimate it from `views`.

        Returns:
            [c, 3]: the maximum cosine divided by `similarity_std`, `distances` and a constant 1.
        """
        scale = similarity_std or self.compute_similarity_std(views)
        similarities = (views @ self.labels.T).max(axis=0) / scale
        return np.column_stack([similarities, self.distances, np.ones(len(similarities))])


def build_fusion_features(encoder_logits: FloatArray, detector_logits: FloatArray) -> FloatArray:
    """Return features [c, 3] for late fusion: both logits [c] and a constant 1."""
    clipped = np.maximum(detector_logits, _MIN_DETECTOR_LOGIT)
    return np.column_stack([encoder_logits, clipped, np.ones(len(encoder_logits))])


def find_uncertain_tags(scores: Sequence[float], threshold: float) -> dict[int, float]:
    """Return {index: distance in logits} for the `scores` nearest to `threshold`, nearest first.

    The nearest score is included at any distance. Scores of exactly 0 or 1 are excluded.
    """
    margins = np.abs(logit(np.array(scores)) - logit(np.array(threshold))).tolist()
    candidates = [index for index, score in enumerate(scores) if 0 < score < 1]
    if not candidates:
        return {}
    nearest = sorted(candidates, key=margins.__getitem__)[:_MAX_UNCERTAIN_TAGS]
    max_margin = max(_UNCERTAIN_MARGIN, margins[nearest[0]])
    return {index: margins[index] for index in nearest if margins[index] <= max_margin}


def sigmoid(logits: FloatArray) -> FloatArray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))
