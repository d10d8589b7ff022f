import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.arrays import l2_normalize
from cvr_llm.classification.clustering import PredictionStatistics, fit_clusters


def sample_clusters(truth, label_count=10, first_label_bias=2.0):
    """Return tightly clustered embeddings, and noisy logits that favour the first label."""
    centers = l2_normalize(np.random.default_rng(1).normal(size=(label_count, 16)))
    rng = np.random.default_rng(0)
    embeddings = l2_normalize(centers[truth] + rng.normal(size=(len(truth), 16)) / 10)
    logits = 1.5 * np.eye(label_count)[truth] + rng.normal(size=(len(truth), label_count))
    logits[:, 0] += first_label_bias
    return embeddings, logits.astype(np.float32)


def test_clustering_corrects_sample_and_held_out_files():
    truth = np.arange(700) % 10
    embeddings, logits = sample_clusters(truth)
    model = fit_clusters(embeddings[:500], logits[:500])
    is_correct = model.compute_logits(embeddings, logits).argmax(axis=1) == truth
    assert np.mean(logits.argmax(axis=1) == truth) < 0.5
    assert is_correct[:500].mean() > 0.95
    assert is_correct[500:].mean() > 0.95


@given(st.integers(0, 999))
def test_clustering_is_permutation_equivariant(seed):
    embeddings, logits = sample_clusters(np.arange(60) % 3, label_count=3)
    rng = np.random.default_rng(seed)
    rows, columns = rng.permutation(60), rng.permutation(3)
    expected = fit_clusters(embeddings, logits).compute_logits(embeddings, logits)
    embeddings, logits = embeddings[rows], logits[rows][:, columns]
    actual = fit_clusters(embeddings, logits).compute_logits(embeddings, logits)
    assert actual == pytest.approx(expected[rows][:, columns], abs=0.05)


def test_statistics_distinguish_balanced_from_single_class():
    balanced, single_class = (
        PredictionStatistics.from_logits(2 * sample_clusters(truth, first_label_bias=0)[1])
        for truth in (np.arange(500) % 10, np.zeros(500, int))
    )
    assert balanced.balance > 0.97 > 0.7 > single_class.balance
    assert balanced.meets_thresholds(balanced)
    assert not single_class.meets_thresholds(balanced)
