import shutil

import pytest

from cvr_llm.errors import InputError
from cvr_llm.evals.runner import evaluate, rescore
from tests.evals.helpers import write_json_lines
from tests.helpers import get_sample_path

ROWS = [
    {"image": "cat", "captions": ["A tabby cat.", "A cup of coffee."], "skill": "pets"},
    {"image": "./cat", "captions": "A rocket on its launch pad."},
    {"image": "rocket", "captions": ["A rocket at night."]},
    {"image": "coffee", "captions": ["An espresso."]},
]


def write_captions(directory, rows):
    for name in ("cat", "rocket", "coffee"):
        shutil.copy(get_sample_path(name), directory / name)
    return write_json_lines(directory / "items.jsonl", rows)


def test_recall_and_rescore(tmp_path):
    estimates = evaluate(write_captions(tmp_path, ROWS), tmp_path / "run")["methods"]["auto"]
    values = {name: estimate["value"] for name, estimate in estimates.items()}
    assert values == {"recall1": 75, "recall5": 100, "recall1/pets": 100, "recall5/pets": 100}
    assert rescore(tmp_path / "run")["methods"]["auto"] == estimates
    write_captions(tmp_path, [ROWS[0] | {"captions": ["A dog."]}, *ROWS[1:]])
    with pytest.raises(InputError, match="have changed"):
        rescore(tmp_path / "run")


def test_limit_keeps_all_candidates(tmp_path):
    metrics = evaluate(write_captions(tmp_path, ROWS), tmp_path / "run", limit=1)
    recall = metrics["methods"]["auto"]["recall1"]
    assert (recall["n"], round(recall["chance"])) == (1, 33)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"image": "cat", "captions": []}, "line 5: expected a row like"),
        ({"image": "cat", "captions": ["A cat."], "id": 1}, "duplicate id"),
        ({"image": "gone", "captions": ["A cat."]}, "does not exist"),
        ({"image": "items.jsonl", "captions": ["A cat."]}, "items.jsonl: "),
    ],
)
def test_invalid_row_stops_run(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        evaluate(write_captions(tmp_path, [*ROWS, row]), tmp_path / "run")
