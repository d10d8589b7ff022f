from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from cvr_llm.arrays import l2_normalize, softmax
from cvr_llm.classification.few_shot import algorithms
from cvr_llm.classification.few_shot import learner as learner_module
from cvr_llm.classification.few_shot.active_learning import NeighbourGraph
from cvr_llm.classification.few_shot.examples import Example
from cvr_llm.classification.few_shot.features import FileFeatures, WhitenedPCA
from cvr_llm.classification.scored_batch import ScoredBatch
from cvr_llm.models.calibration import profiles

seeds = st.integers(0, 2**16)


def sample_uniform(seed, count):
    return l2_normalize(np.random.default_rng(seed).normal(size=(count, 64)))


def sample_clusters(seed, truth):
    centers = 3 * sample_uniform(0, 1) + sample_uniform(1, 10)
    return l2_normalize(centers[truth] + 0.7 * sample_uniform(seed + 2, len(truth)))


def adapt_logits(
    embeddings, logits, labels_by_row, tags=False, is_clustered=False, is_external=False
):
    """Return the logits of all files after fitting to the files in `labels_by_row`."""
    context = SimpleNamespace(
        labels=range(logits.shape[1]),
        settings=SimpleNamespace(alone=False),
        examples=(),
        calibration=profiles.EncoderCalibration(),
    )
    hashes = list(map(str, range(len(logits))))
    learner = learner_module.FewShotLearner(
        context, ScoredBatch(hashes, embeddings, logits, {}, is_clustered, tags)
    )
    examples = [
        Example(hashes[row], embeddings[row], labels, "", "correction", is_external)
        for row, labels in labels_by_row.items()
    ]
    rows = list(labels_by_row)
    adapter = learner.fit(examples, embeddings[rows], logits[rows])
    return adapter(learner.build_features(embeddings, logits))


@given(seeds, st.integers(1, 20))
def test_kernel_ridge_interpolates_residuals(seed, count):
    embeddings = sample_uniform(seed, count)
    kernel = np.exp(4 * (embeddings @ embeddings.T - 1))
    residuals = np.random.default_rng(seed).uniform(-1, 1, (count, 3))
    assert np.allclose(
        kernel @ algorithms.fit_kernel_ridge(kernel, residuals, 1e-6), residuals, atol=1e-4
    )


@given(seeds)
def test_correction_changes_only_its_cluster(seed):
    truth = np.arange(40) % 4
    embeddings = l2_normalize(sample_uniform(1, 4)[truth] + 0.3 * sample_uniform(seed + 2, 40))
    logits = 30 * np.eye(5)[truth]
    probabilities = softmax(adapt_logits(embeddings, logits, {0: {4: True}}))
    assert np.array_equal(probabilities.argmax(axis=1), np.where(truth == 0, 4, truth))
    assert probabilities[truth != 0].max(axis=1).min() > 0.9


@given(seeds)
def test_tags_added_removed_and_unknown(seed):
    truth = np.arange(40) % 4
    embeddings = l2_normalize(sample_uniform(1, 4)[truth] + 0.3 * sample_uniform(seed + 2, 40))
    logits = np.tile([-8.0, 8.0, 1.0], (40, 1))
    adapted = adapt_logits(embeddings, logits, {0: {0: True, 1: False}}, tags=True)
    assert np.array_equal(adapted[:, 0] > 0, truth == 0)
    assert np.array_equal(adapted[:, 1] < 0, truth == 0)
    assert np.allclose(adapted[:, 2], 1)


@given(seeds, st.booleans(), st.booleans())
def test_external_correction_leaves_other_logits_unchanged(seed, tags, is_clustered):
    embeddings = l2_normalize(
        sample_uniform(1, 4)[np.arange(60) % 4] + 0.5 * sample_uniform(seed + 2, 60)
    )
    logits = np.random.default_rng(seed).normal(size=(60, 4))
    adapted = adapt_logits(embeddings, logits, {0: {1: True}}, tags, is_clustered, is_external=True)
    assert adapted[0].argmax() == 1
    assert np.array_equal(adapted[1:], logits[1:])


def test_example_limit_keeps_largest_residuals(monkeypatch):
    monkeypatch.setattr(learner_module, "_MAX_EXAMPLES", 8)
    truth = np.arange(40) % 4
    labels = {row: {truth[row]: True} for row in range(39)} | {39: {0: True}}
    adapted = adapt_logits(sample_clusters(0, truth), 9 * np.eye(4)[truth], labels)
    assert adapted[39].argmax() == 0


@given(seeds, st.lists(st.lists(st.integers(0, 9), min_size=1), min_size=1, max_size=5))
def test_cached_distances_match_recomputed(seed, selections):
    embeddings = sample_uniform(seed, 10)
    files = FileFeatures(embeddings, np.zeros((10, 2)), embeddings[:, :0])
    for rows in selections:
        expected = 1 - embeddings[rows] @ embeddings.T
        assert np.allclose(files.compute_distances(embeddings[rows]), expected, atol=1e-5)


def test_near_duplicates_use_nearest_example_within_radius():
    logits = np.tile([0.0, -30.0], (3, 1))
    distances = np.array([[0.05, 0.05, 0.15], [0.5, 0.01, 0.5]])
    targets = np.array([[0, 1], [1, 0]])
    result = algorithms.label_near_duplicates(logits, distances, targets, 0.1, multi_label=False)
    assert result.argmax(axis=1).tolist() == [1, 0, 0]


@given(seeds)
def test_propagation_denoises_clusters(seed):
    truth = np.arange(204) % 4
    embeddings = sample_clusters(seed, truth)
    logits = np.eye(4)[truth] + np.random.default_rng(seed).normal(0, 0.5, (204, 4))
    assert np.mean(logits.argmax(axis=1) == truth) < 0.92
    components = WhitenedPCA.fit(embeddings).transform(embeddings)
    coefficients, biases = algorithms.propagate_labels(components, logits, np.eye(4), 9, 4)
    assert np.mean((logits + components @ coefficients + biases).argmax(axis=1) == truth) > 0.98


def test_shrinkage_requires_most_errors_corrected():
    logits = np.tile([0.0, -np.log(4)], (1000, 1))  # 200 expected errors
    errors, confirmed = np.zeros(200, bool), np.ones(800, bool)
    assert algorithms.compute_shrinkage(logits, logits, errors, 0.75) > 0.9
    assert algorithms.compute_shrinkage(logits, logits, errors[:20], 0.75) < 0.02
    random_sample = np.append(errors[:100], confirmed[:400])
    assert algorithms.compute_shrinkage(logits, logits, random_sample, 0.75) == 0
    assert algorithms.compute_shrinkage(9 * logits, -logits, errors, 0.75) < 0.05


def test_merged_clusters_split_and_full_correction_changes_nothing_else():
    truth = np.arange(400) % 4
    embeddings = sample_clusters(0, truth)
    noise = np.random.default_rng(0).normal(0, 0.5, (400, 4))
    logits = (2 * np.eye(4)[np.maximum(truth, 1)] + noise).astype(np.float32)

    def predict(rows):
        labels = {row: {truth[row]: True} for row in rows}
        return adapt_logits(embeddings, logits, labels, is_clustered=True).argmax(axis=1)

    assert np.mean(predict(range(8)) == truth) > 0.98
    assert np.array_equal(predict(np.flatnonzero(logits.argmax(axis=1) != truth)), truth)


@given(seeds)
def test_active_learning_covers_each_uncertain_cluster_first(seed):
    truth = np.arange(100) % 5
    embeddings = l2_normalize(sample_uniform(seed, 5)[truth] + 0.2 * sample_uniform(seed + 1, 100))
    uncertainties, is_labelled = np.where(truth == 4, 0, 0.5), np.arange(100) == 3
    selected = NeighbourGraph.from_embeddings(embeddings).select_queries(
        uncertainties, is_labelled, 200
    )
    assert sorted(truth[selected[:3]]) == [0, 1, 2]
    assert sorted(selected) == np.flatnonzero(~is_labelled).tolist()


@pytest.mark.parametrize(
    ("model", "section"),
    [
        (profiles.EncoderCalibration, "encoders"),
        (profiles.TagCalibration, "tags"),
        (profiles.ViewerCalibration, "viewers"),
        (profiles.AgentCalibration, "agents"),
    ],
)
def test_profile_rejects_unknown_key(model, section):
    stored = next(iter(profiles._load_profiles()[section].values()))
    model(**stored)
    with pytest.raises(ValidationError, match="unknown_key"):
        model(**stored, unknown_key=1)


def test_profile_rejects_unknown_nested_key():
    stored = profiles.get_encoder_calibration("8799d3a7f661").clustering.model_dump()
    stored["thresholds"]["unknown_key"] = 1
    with pytest.raises(ValidationError, match="unknown_key"):
        profiles.EncoderCalibration(clustering=stored)
