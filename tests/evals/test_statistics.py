import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from cvr_llm.errors import InputError
from cvr_llm.evals.statistics import Scores, compute_interval, compute_paired_difference

unit_values = st.lists(st.floats(0, 1), min_size=1)


def create_scores(values, cluster_size=1):
    by_unit = {str(unit): float(value) for unit, value in enumerate(values)}
    return Scores(by_unit, {unit: str(int(unit) // cluster_size) for unit in by_unit})


def get_bounds(estimate):
    return estimate["low"], estimate["high"]


@given(st.lists(st.booleans(), min_size=1))
def test_binary_values_match_wilson(is_correct):
    wilson = binomtest(sum(is_correct), len(is_correct)).proportion_ci(method="wilson")
    assert get_bounds(compute_interval(create_scores(is_correct))) == pytest.approx(
        [100 * x for x in wilson], abs=1e-9
    )


@given(unit_values, st.integers(1, 5))
def test_interval_contains_mean_with_nonzero_width(values, cluster_size):
    estimate = compute_interval(create_scores(values, cluster_size))
    assert 0 <= estimate["low"] <= estimate["value"] <= estimate["high"] <= 100
    assert estimate["high"] - estimate["low"] > 1


@given(unit_values, st.integers(2, 5))
def test_duplicates_within_cluster_keep_interval(values, copies):
    repeated = create_scores([value for value in values for _ in range(copies)], copies)
    assert get_bounds(compute_interval(repeated)) == pytest.approx(
        get_bounds(compute_interval(create_scores(values))), abs=1e-6
    )


def test_coverage_with_clustered_errors():
    rng, covered = random.Random(0), 0
    for _ in range(500):
        success_rates = [rng.betavariate(1.4, 0.6) for _ in range(40)]  # mean 0.7
        low, high = get_bounds(
            compute_interval(
                create_scores([rng.random() < p for p in success_rates for _ in range(5)], 5)
            )
        )
        covered += low <= 70 <= high
    assert 0.92 < covered / 500 < 0.98


@given(unit_values, unit_values)
def test_paired_difference_antisymmetric(a, b):
    ab, ba = (
        compute_paired_difference(create_scores(a), create_scores(b)),
        compute_paired_difference(create_scores(b), create_scores(a)),
    )
    assert (ab["value"], ab["low"]) == pytest.approx((-ba["value"], -ba["high"]), abs=1e-6)
    assert ab["n"] == min(len(a), len(b))


def test_paired_difference_narrower_than_separate_intervals():
    better, worse = create_scores([1] * 220 + [0] * 180), create_scores([1] * 200 + [0] * 200)
    difference = compute_paired_difference(better, worse)
    assert compute_interval(better)["low"] < compute_interval(worse)["high"]
    assert difference["value"] == pytest.approx(5)
    assert difference["low"] > 0


def test_empty_scores_rejected():
    with pytest.raises(InputError, match="nothing to score"):
        compute_interval(Scores({}))
