import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.arrays import build_hadamard_matrix, l2_normalize, softmax
from cvr_llm.classification.zero_shot import label_logits

seeds = st.integers(0, 999)


def sample_unit_vectors(seed, count):
    return l2_normalize(np.random.default_rng(seed).normal(size=(count, 16)))


def test_ensemble_averages_softmax_and_cycles_shorter_lists():
    embeddings = sample_unit_vectors(0, 1)
    longer, shorter = 5 * sample_unit_vectors(1, 3), 5 * sample_unit_vectors(2, 2)
    per_text = [
        softmax([embeddings[0] @ longer[k], embeddings[0] @ shorter[k % 2]]) for k in range(3)
    ]
    text_embeddings = label_logits.stack_cyclically([longer, shorter])
    logits = label_logits.compute_ensemble_logits(embeddings, text_embeddings)
    assert np.exp(logits[0]) == pytest.approx(np.mean(per_text, axis=0), abs=1e-6)


@given(seeds, st.integers(2, 30))
def test_rerank_changes_only_candidates(seed, label_count):
    logits, new_logits = 4 * np.random.default_rng(seed).normal(size=(2, 20, label_count))
    is_candidate = label_logits.select_rerank_candidates(logits, 7)
    rows = is_candidate.any(axis=1)
    logits, new_logits, is_candidate = logits[rows], new_logits[rows], is_candidate[rows]
    probabilities = softmax(label_logits.rerank_candidates(logits, new_logits, is_candidate))
    assert set(is_candidate.sum(axis=1)) <= set(range(2, 11))
    assert probabilities[~is_candidate] == pytest.approx(softmax(logits)[~is_candidate])
    assert np.array_equal(
        np.where(is_candidate, probabilities, -np.inf).argmax(axis=1),
        np.where(is_candidate, new_logits, -np.inf).argmax(axis=1),
    )


@given(seeds, st.integers(1, 9))
def test_bayes_updates_compose_and_preserve_total(seed, count):
    rng = np.random.default_rng(seed)
    prior = 0.9 * softmax(rng.normal(size=count))
    first, second = rng.normal(size=(2, count))
    update = label_logits.apply_bayes_update
    sequential = update(update(prior, first), second)
    assert sequential == pytest.approx(update(prior, first + second), abs=1e-2)
    assert sequential.sum() == pytest.approx(0.9)


def test_description_accuracy_detects_shuffled_labels():
    labels = sample_unit_vectors(0, 12)
    descriptions = labels + sample_unit_vectors(1, 12) / 4
    assert label_logits.compute_description_accuracy(descriptions, labels) == 1
    assert label_logits.compute_description_accuracy(np.roll(descriptions, 1, axis=0), labels) == 0


def test_hadamard_matrix_is_orthogonal():
    matrix = build_hadamard_matrix(64)
    assert matrix @ matrix.T == pytest.approx(np.eye(64), abs=1e-6)
