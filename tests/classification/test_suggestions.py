import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.arrays import l2_normalize
from cvr_llm.classification import suggestions
from cvr_llm.classification.label_candidates import extract_candidates
from cvr_llm.classification.labels import validate_labels
from cvr_llm.classification.suggestions import cluster_embeddings, compute_silhouette
from tests.helpers import write_class_directories


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A photo of a red car with a rack on a road.", ["red car", "car", "red car with a rack"]),
        ("A photo of a field of tulips", ["field", "tulips", "field of tulips"]),
        ("A black and white cat sitting. A dog.", ["black and white cat", "white cat", "cat"]),
        ("The main subject is a **kiwi**, seen from above.", ["kiwi", "kiwi seen", "seen"]),
        ("A photo of a wine label", ["wine label"]),
        ("A photo of a", []),
    ],
)
def test_extract_candidates(caption, expected):
    assert extract_candidates(caption) == expected


@given(st.text())
def test_candidates_are_valid_labels(caption):
    for candidate in extract_candidates(caption):
        assert validate_labels([candidate]) == [candidate]


def test_silhouette_matches_definition():
    points = np.array([0.0, 1, 5])  # (5 - 1) / 5, (4 - 1) / 4, and 0 for the singleton
    silhouette = compute_silhouette(abs(points[:, None] - points), np.array([0, 0, 1]))
    assert silhouette == pytest.approx((0.8 + 0.75) / 3)


@given(st.lists(st.integers(4, 12), min_size=2, max_size=8))
def test_separated_clusters_are_recovered(sizes):
    expected = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(0, 0.03, (len(expected), 64))
    embeddings = l2_normalize(np.eye(64)[expected] + noise)
    assert cluster_embeddings(embeddings).tolist() == expected.tolist()
    assert set(cluster_embeddings(embeddings, 3)) == {0, 1, 2}


def test_cost_is_bounded_by_sample_and_count(tmp_path, endpoint, monkeypatch):
    monkeypatch.setattr(suggestions, "SAMPLE_SIZE", 5)
    endpoint.script = lambda _: "A square."
    settings = suggestions.SuggestionSettings(model="openai:fake")
    result = suggestions.suggest_labels([str(write_class_directories(tmp_path, 4))], settings, 1)
    assert (list(result.files_by_label), result.file_count) == (["square"], 12)
    assert (len(result.files_by_label["square"]), len(endpoint.requests)) == (5, 2)
