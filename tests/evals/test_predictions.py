import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.errors import InputError
from cvr_llm.evals.datasets.base import FileDataset, LabeledFile
from cvr_llm.evals.datasets.registry import load_task
from cvr_llm.evals.plan import create_plan
from cvr_llm.evals.predictions import read_predictions
from cvr_llm.evals.runner import score_predictions
from cvr_llm.evals.scorers import ClassificationScorer
from cvr_llm.evals.solvers.classification import ClassificationSolver
from cvr_llm.evals.task import Task

WINOGAVIL_CSV = """ID,cue,associations,candidates,model_predictions
4,wet,"[""sea"", ""rain""]","[""sea"", ""ash"", ""rain""]","[""rain"", ""sea""]"
9,hot,"[""sun"", ""ash""]","[""sun"", ""ash"", ""ice""]","[""sun"", ""ice""]"
"""


def write_file(path, content):
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def create_task(labels, label=0, name="a.jpg"):
    files = FileDataset([LabeledFile(name, Path(name), label)], labels)
    return Task(files, ClassificationSolver(), ClassificationScorer(), name="pets")


def read_choices(path, task):
    return {key: result.choice for key, result in read_predictions(path, task).items()}


def test_gpt4vis_all_and_answered_only(tmp_path):
    truth = write_file(tmp_path / "truth.json", {"a": "cat", "b": "dog", "c": "dog", "d": "cat"})
    rankings = {"a": ["unlisted", "cat"], "b": ["cat", "dog"], "c": [], "unknown": ["cat"]}
    path = write_file(tmp_path / "p.json", rankings)
    metrics = score_predictions(path, tmp_path / "run", create_plan(target=truth))
    for section, n in [("methods", 4), ("answered_only", 3)]:
        assert metrics[section]["p"]["top1"]["value"] == pytest.approx(100 / n)
        assert metrics[section]["p"]["top5"]["value"] == pytest.approx(200 / n)


def test_gpt4vis_label_spelling(tmp_path):
    path = write_file(tmp_path / "p.json", {"a.jpg": ["BED", "Night_Stand"], "other.jpg": ["bed"]})
    assert read_choices(path, create_task(["bed", "night stand"])) == {"a.jpg": [1]}


def test_gpt4vis_duplicate_class_name(tmp_path):
    path = write_file(tmp_path / "p.json", {"a.jpg": ["missile"]})
    assert read_choices(path, create_task(["missile"] * 2, label=1)) == {"a.jpg": [1]}


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("woven/woven_0107.jpg", "woven_0107.jpg"),
        ("image_00002.jpg", "00002.jpg"),
        ("aligned/test_0001_aligned.jpg", "0001.jpg"),
        ("Diving/v_Diving_g01_c03.avi", "Diving/v_Diving_g01_c03"),
    ],
)
def test_gpt4vis_path_aliases(tmp_path, name, key):
    path = write_file(tmp_path / "p.json", {key: ["x"]})
    assert list(read_predictions(path, create_task(["x"], name=name))) == [name]


def test_winogavil_csv_as_target_and_predictions(tmp_path):
    path = write_file(tmp_path / "table.csv", WINOGAVIL_CSV)
    task = load_task(str(path), image_directory=tmp_path)
    scores = task.scorer.score(task.dataset, read_predictions(path, task))
    assert scores["jaccard"].values == {"4": 1, "9": 1 / 3}


def test_winogavil_wrong_split_rejected(tmp_path):
    task = load_task(str(write_file(tmp_path / "a.csv", WINOGAVIL_CSV)), image_directory=tmp_path)
    with pytest.raises(InputError, match="IDs restart"):
        read_predictions(
            write_file(tmp_path / "b.csv", WINOGAVIL_CSV.replace("rain", "snow")), task
        )


@given(st.lists(st.integers(0, 2)))
def test_choice_round_trip(tmp_path_factory, choice):
    path = write_file(tmp_path_factory.mktemp("run") / "p.jsonl", {"id": 5, "choice": choice})
    assert read_choices(path, create_task(list("xyz"), name="5")) == {"5": choice}


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("p.jsonl", {"id": "a.jpg", "choice": 2}, "line 1.*indices in 0..1"),
        ("p.jsonl", {"id": "a.jpg", "choice": "B"}, "indices"),
        ("p.jsonl", {"id": "a.jpg", "prediction": 1}, 'has a "choice"'),
        ("p.jsonl", {"id": "b.jpg", "choice": 0}, "No prediction"),
        ("p.jsonl", {"choice": 0}, '"id" is missing'),
        ("p.jsonl", '{"id": "a.jpg", "choice": 0}\n' * 2, "line 2: duplicate id"),
        ("p.json", {"a.jpg": "x"}, "best label"),
        ("p.json", "{", "invalid JSON"),
        ("p.csv", WINOGAVIL_CSV, "Cannot score"),
    ],
)
def test_invalid_predictions_rejected(tmp_path, file, content, message):
    with pytest.raises(InputError, match=message):
        read_predictions(write_file(tmp_path / file, content), create_task(["x", "y"]))


def test_integer_valued_floats_accepted(tmp_path):
    task = create_task(["cat", "dog"], name="7")
    path = write_file(tmp_path / "p.jsonl", {"id": 7.0, "choice": 1.0})
    assert read_choices(path, task) == {"7": [1]}
    with pytest.raises(InputError, match="expected indices"):
        read_predictions(write_file(path, {"id": 7, "choice": 0.5}), task)
