"""The mathematics of single-label zero-shot scoring. Each file is scored independently.

Shapes: n files, c labels, k texts per label, v background words, d dimensions. File embeddings
have unit length, and text embeddings are scaled so that a dot product is a logit.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cvr_llm.arrays import FloatArray, l2_normalize, log_softmax, logsumexp, softmax

_MAX_RERANK_CANDIDATES = 10
_RELATED_WORD_COUNT = 4
_BACKGROUND_TOP_K = 3
_MAX_SAMPLED_LABELS = 1000


def stack_cyclically(groups: Sequence[FloatArray]) -> FloatArray:
    """Stack c arrays [k_i, d] into [max(k_i), c, d], repeating the rows of the shorter ones."""
    max_length = max(map(len, groups))
    return np.stack([group[np.arange(max_length) % len(group)] for group in groups], axis=1)


def compute_ensemble_logits(embeddings: FloatArray, text_embeddings: FloatArray) -> FloatArray:
    """Apply the prompt ensemble of GPT4Vis: the mean of one softmax per text index.

    Maps `embeddings` [n, d] and `text_embeddings` [k, c, d] to log-probabilities [n, c].
    """
    total = sum(softmax(embeddings @ texts.T) for texts in text_embeddings)
    return np.asarray(np.log(total / len(text_embeddings) + 1e-12))


def select_rerank_candidates(logits: FloatArray, margin: float) -> NDArray[np.bool]:
    """Return a mask [n, c] of the top labels within `margin` of each row's best logit.

    A row with only one such label needs no reranking, and has no candidates.
    """
    top_logits = -np.sort(-logits, axis=1)[:, :_MAX_RERANK_CANDIDATES]
    is_candidate = logits >= np.maximum(top_logits[:, -1:], top_logits[:, :1] - margin)
    return np.asarray(is_candidate & (is_candidate.sum(axis=1, keepdims=True) > 1))


def rerank_candidates(
    logits: FloatArray, new_logits: FloatArray, is_candidate: NDArray[np.bool]
) -> FloatArray:
    """Redistribute the candidates' total probability by `new_logits`. All arrays are [n, c]."""
    log_total = logsumexp(np.where(is_candidate, logits, -np.inf))
    reranked = log_total + log_softmax(np.where(is_candidate, new_logits, -np.inf))
    return np.where(is_candidate, reranked, logits)


def apply_bayes_update(probabilities: FloatArray, log_likelihoods: FloatArray) -> FloatArray:
    """Apply Bayes' rule to some of one file's outcomes, and preserve their total probability."""
    posterior = softmax(np.log(probabilities + 1e-5) + log_likelihoods)
    return np.asarray(probabilities.sum() * posterior)


def build_rejection_features(
    embeddings: FloatArray,
    label_embeddings: FloatArray,
    background_embeddings: FloatArray,
    *,
    is_non_photo: bool,
) -> FloatArray:
    """Return the features of a logistic regression that predicts "none of these".

    Args:
        embeddings: The files [n, d].
        label_embeddings: The labels [c, d].
        background_embeddings: Generic words that compete with the labels [v, d].
        is_non_photo: Whether the files are satellite images or textures.

    Returns:
        [n, 6]: the best label's logit, the mean of the top background logits, the best label's
        log-probability, log(c), `is_non_photo` and a constant 1.
    """
    logits = embeddings @ label_embeddings.T
    best_logits = logits.max(axis=1)
    # Exclude the words nearest to the best label: "pet" and "animal" do not compete with "dog".
    similarities = label_embeddings[logits.argmax(axis=1)] @ l2_normalize(background_embeddings).T
    related_words = np.argsort(similarities, axis=1)[:, -_RELATED_WORD_COUNT:]
    background_logits = embeddings @ background_embeddings.T
    np.put_along_axis(background_logits, related_words, -np.inf, axis=1)
    ones = np.ones(len(embeddings), np.float32)
    return np.column_stack(
        [
            best_logits,
            np.sort(background_logits, axis=1)[:, -_BACKGROUND_TOP_K:].mean(axis=1),
            best_logits - logsumexp(logits)[:, 0],
            np.log(len(label_embeddings)) * ones,
            is_non_photo * ones,
            ones,
        ]
    )


def compute_description_accuracy(
    description_embeddings: FloatArray, label_embeddings: FloatArray
) -> float:
    """Return the fraction of descriptions [c, d] whose nearest label [c, d] is the correct one."""
    label_count = len(label_embeddings)
    sample = np.arange(0, label_count, 1 + label_count // _MAX_SAMPLED_LABELS)
    nearest_labels = (description_embeddings[sample] @ label_embeddings.T).argmax(axis=1)
    return float(np.mean(nearest_labels == sample))
