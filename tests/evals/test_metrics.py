from itertools import combinations
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.evals.datasets.base import FileDataset, LabeledFile
from cvr_llm.evals.metrics import (
    JACCARD,
    Metric,
    compute_expected_jaccard,
    compute_jaccard,
    contains_reference,
)
from cvr_llm.evals.scorers import ClassificationScorer
from cvr_llm.storage.items import Item
from tests.evals.helpers import create_results


def create_item(name, pick=1, **tags):
    return Item(
        id=name, images=list("abcd"), question="?", pick=pick, answer=range(pick), tags=tags
    )


@given(st.integers(1, 9), st.data())
def test_expected_jaccard_matches_enumeration(n, data):
    k = data.draw(st.integers(1, n))
    values = [compute_jaccard(choice, range(k)) for choice in combinations(range(n), k)]
    assert compute_expected_jaccard(n, k) == pytest.approx(fmean(values))


@pytest.mark.parametrize(
    ("choice", "accuracy", "jaccard"),
    [([1, 0], 1, 1), ([0, 2], 0, 1 / 3), ([0, 0], 0, 1 / 2), ([], 0, 0), (None, 0, 0)],
)
def test_only_jaccard_gives_partial_credit(choice, accuracy, jaccard):
    items, results = [create_item("a", pick=2)], create_results({"a": choice})
    assert Metric("accuracy").compute_scores(items, results).values == {"a": accuracy}
    assert Metric("jaccard", JACCARD).compute_scores(items, results).values == {"a": jaccard}


def test_group_metric_requires_all_items():
    items = [create_item(f"{group}{n}", group=group) for group in "xy" for n in (0, 1)]
    answered = create_results({"x0": [0], "x1": [0], "y0": [0]})
    metric = Metric("both", by_group=True)
    scores = metric.compute_scores(items, answered | create_results({"y1": None}))
    assert (scores.values, scores.chance) == ({"x": 1, "y": 0}, 1 / 16)
    assert metric.compute_scores(items, answered).values == {"x": 1}


def test_items_with_same_images_share_cluster():
    items, results = [create_item("a"), create_item("b")], create_results({"a": [0], "b": [1]})
    scores = Metric("accuracy").compute_scores(items, results)
    assert scores.clusters["a"] == scores.clusters["b"]


def test_top_k_ignores_lower_ranks():
    targets = {"first": 0, "fifth": 4, "sixth": 5, "failed": 0}
    samples = [LabeledFile(name, Path(name), label) for name, label in targets.items()]
    results = create_results(dict.fromkeys(targets, range(6)) | {"failed": None})
    scores = ClassificationScorer().score(FileDataset(samples, list("abcdefghij")), results)
    assert (list(scores["top1"].values.values()), scores["top1"].chance) == ([1, 0, 0, 0], 0.1)
    assert (list(scores["top5"].values.values()), scores["top5"].chance) == ([1, 1, 0, 0], 0.5)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("Total: RM 9.00.", True), ("19.00", False), ("9 00" + " word" * 31, False), ("", False)],
)
def test_contains_reference_whole_words(answer, expected):
    assert contains_reference(answer, ["9.00", "?"]) == expected
