import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.evals.statistics import Scores, compute_interval
from cvr_llm.evals.tag_metrics import compute_mean_average_precision, compute_micro_f1
from tests.evals.helpers import write_json_lines
from tests.helpers import write_solid_image


def generate_scores(seed, file_count, labels=3, noise=1.0):
    rng = np.random.default_rng(seed)
    targets = rng.random((file_count, labels)) < 0.3
    targets[0] = True
    return (targets + noise * rng.normal(size=targets.shape)).round(1), targets


def compute_reference_average_precision(scores, targets):
    return np.mean([targets[scores >= score].mean() for score in scores[targets]])


@given(st.integers(0, 999), st.integers(1, 30))
def test_pseudo_value_mean_matches_definition(seed, file_count):
    scores, targets = generate_scores(seed, file_count)
    expected = np.mean(
        list(map(compute_reference_average_precision, scores.T, targets.T, strict=True))
    )
    assert compute_mean_average_precision(scores, targets).mean() == pytest.approx(expected)
    predicted = scores > 0.5
    true_positives, errors = (predicted & targets).sum(), (predicted != targets).sum()
    assert compute_micro_f1(predicted, targets).mean() == pytest.approx(
        2 * true_positives / (2 * true_positives + errors)
    )


@pytest.mark.parametrize(
    "metric", [compute_mean_average_precision, lambda s, t: compute_micro_f1(s > 0.5, t)]
)
def test_interval_width_matches_sampling_variance(metric):
    samples = [metric(*generate_scores(seed, 300)) for seed in range(200)]
    estimate = compute_interval(Scores(dict(enumerate(samples[0]))))
    standard_deviation = 100 * np.std([values.mean() for values in samples])
    assert estimate["high"] - estimate["low"] == pytest.approx(
        2 * 1.96 * standard_deviation, rel=0.25
    )


@pytest.fixture
def tags_path(tmp_path):
    targets = {"red": ["red", "Warm"], "orange": ["warm"], "blue": []}
    for color in targets:
        write_solid_image(tmp_path / f"{color}.png", color)
    rows = ({"image": f"{c}.png", "labels": tags, "skill": c[0]} for c, tags in targets.items())
    return write_json_lines(tmp_path / "tags.jsonl", rows)


def read_metrics(out):
    (estimates,) = json.loads((out / "metrics.json").read_text())["methods"].values()
    return {name: round(estimate["value"], 1) for name, estimate in estimates.items()}


def test_missing_prediction_has_no_tags(tags_path, cvr, tmp_path):
    path = write_json_lines(
        tmp_path / "given.jsonl",
        [
            {
                "path": str(tmp_path / "red.png"),
                "tags": ["red"],
                "scores": {"red": 0.9, "warm": 0.2},
            },
            {"id": "blue.png", "tags": ["warm"], "scores": {"red": 0.1, "warm": 0.6}},
        ],
    )
    assert cvr("eval", tags_path, "--predictions", path, "--out", tmp_path / "run").status == 0
    values = read_metrics(tmp_path / "run")
    assert (values["map"], values["f1"]) == (round(50 * (1 + (1 / 2 + 2 / 3) / 2), 1), 40)
    assert (values["f1/r"], values["f1/o"]) == (66.7, 0)


def test_evaluation_matches_classify_output(tags_path, cvr, tmp_path):
    assert cvr("eval", tags_path, "--out", tmp_path / "run").status == 0
    rows = tmp_path / "rows.jsonl"
    cvr("classify", tmp_path, "--labels", "red,Warm", "--tags", "--out", rows)
    cvr("eval", tags_path, "--predictions", rows, "--out", tmp_path / "given")
    assert read_metrics(tmp_path / "run") == read_metrics(tmp_path / "given")
    assert read_metrics(tmp_path / "run")["map"] > 75
    assert cvr("eval", "--rescore", "--out", tmp_path / "run").status == 0


@pytest.mark.parametrize(
    ("second", "flags", "message"),
    [
        ({"image": "b.png", "labels": "dog"}, [], "line 2: expected a row like"),
        ({"image": "b.png", "labels": [3]}, [], "line 2: expected a row like"),
        ({"image": "a.png", "labels": []}, [], "duplicate id"),
        ({"image": "b.png", "labels": []}, ["--method", "name"], 'Method "name"'),
        ({"image": "b.png", "labels": []}, ["--set", "tags=false"], "Cannot set"),
    ],
)
def test_invalid_tags_input_rejected(cvr, tmp_path, second, flags, message):
    tags_path = write_json_lines(
        tmp_path / "tags.jsonl", [{"image": "a.png", "labels": ["dog"]}, second]
    )
    result = cvr("eval", tags_path, *flags, "--out", tmp_path / "run")
    assert (result.status, message in result.err) == (2, True)
