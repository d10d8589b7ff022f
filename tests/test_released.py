"""Backward compatibility with the data that released versions stored.

Commit f3012f6 wrote the files in `released/`, with the fake endpoint and CLIP ViT-B/32. The only
edit is that the path of their directory is replaced by <ROOT>.
"""

import json
import shutil
from pathlib import Path

import pytest

from cvr_llm.config import DEFAULT_MODELS
from tests.helpers import CLIP, REMOTE_MODEL_FLAGS, write_items


@pytest.fixture(autouse=True)
def root(tmp_path, home, monkeypatch):
    shutil.copytree(Path(__file__).with_name("released"), tmp_path, dirs_exist_ok=True)
    for file in [*tmp_path.glob("*/run.json"), tmp_path / "sorted" / ".cvr-sorted.jsonl"]:
        file.write_text(file.read_text().replace("<ROOT>", tmp_path.as_posix()))
    shutil.move(tmp_path / "data", home)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_pool_export_is_unchanged(cvr, root):
    exported = cvr("exemplars", "export", "--pool", "old").out
    assert parse_json_lines(exported) == parse_json_lines((root / "exported.jsonl").read_text())


def test_pool_search_and_add_use_stored_encoder(cvr, endpoint, root, monkeypatch):
    monkeypatch.setitem(DEFAULT_MODELS, "clip", "some other default")

    def retrieve_questions(image):
        question = ("-q", "Which colour?", "-o", "green", "-o", "grey", "--pool", "old", "--json")
        trace = json.loads(
            cvr("ask", image, *question, "--method", "paper", *REMOTE_MODEL_FLAGS).out
        )["trace"]
        return {step["text"].split(" ->")[0] for step in trace if step["step"] == "exemplars"}

    assert retrieve_questions("sample:cat") == {
        "Which colour?",
        "Which is cold?",
        "Why is this odd?",
    }
    assert retrieve_questions("photos/red/red.png") == {
        "Why is this odd?"
    }  # The others show this image.
    result = cvr("exemplars", "add", "exported.jsonl", "--pool", "old", "--gold")
    assert "holds 3" in result.out  # The keys are unchanged, so each replaces itself.
    items = write_items(root / "more", 1)
    assert "holds 4" in cvr("exemplars", "add", items, "--pool", "old", *REMOTE_MODEL_FLAGS).out
    assert CLIP in cvr("exemplars", "list").out
    flags = ("--method", "icl", "--set", "pool=old", "--out", "new", *REMOTE_MODEL_FLAGS)
    assert cvr("eval", "items.jsonl", *flags).status == 0


def test_stored_descriptions_are_reused(cvr, endpoint, root):
    flags = ("--method", "descriptions", "--sentences", 2, "--reasoner", "openai:fake")
    flags += ("--labels", "red,blue", "--clip", CLIP, "--save-descriptions", "again.json")
    assert (cvr("classify", "photos", *flags).status, endpoint.requests) == (0, [])
    assert json.loads((root / "again.json").read_text()) == json.loads(
        (root / "sentences.json").read_text()
    )


@pytest.mark.parametrize(
    ("run_directory", "method", "metric", "expected"),
    [("asked", "caid", "accuracy", 50), ("classified", "name", "top1", 100)],
)
def test_eval_log_is_rescored(cvr, root, run_directory, method, metric, expected):
    assert cvr("eval", "--rescore", "--out", run_directory).status == 0
    actual = json.loads((root / run_directory / "metrics.json").read_text())["methods"][method][
        metric
    ]
    assert (actual["value"], actual["n"]) == (expected, 2)


def test_eval_log_is_judged_but_not_resumed(cvr, endpoint, root):
    judgement = json.loads(
        cvr("judge", "base", "caid", "--log", "asked", "--json", *REMOTE_MODEL_FLAGS[:2]).out
    )
    assert [pair["a"] for pair in judgement["pairs"]] == ["A ripe lemon.", "A ripe tomato."]
    log = (root / "asked" / "samples.jsonl").read_text()
    flags = ("--method", "base", "--method", "caid", "--out", "asked", *REMOTE_MODEL_FLAGS)
    assert "other code" in cvr("eval", "items.jsonl", *flags).err
    assert (root / "asked" / "samples.jsonl").read_text() == log


def test_sorted_copies_are_recognized(cvr, root):
    flags = ("--labels", "crimson,blue", "--clip", CLIP, "--sort-into", "sorted")
    assert "2 files" in cvr("classify", ".", *flags).err
    actual = sorted(path.relative_to(root).as_posix() for path in root.glob("sorted/*/*"))
    assert actual == ["sorted/blue/blue.png", "sorted/crimson/red.png"]
