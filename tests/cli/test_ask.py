import io
import json
import re
import subprocess
import sys

import pytest

from tests.helpers import (
    CLIP,
    REMOTE_MODEL_FLAGS,
    SMALL_REASONER,
    SMALL_VIEWER,
    get_sample_path,
    write_items,
)

ASK_ABOUT_CAT = ("ask", "sample:cat", "-q", "Which colour?")


def test_steps_on_stderr_answer_on_stdout(cvr, endpoint):
    result = cvr(
        *ASK_ABOUT_CAT, "-o", "blue", "-o", "red", "--method", "paper", *REMOTE_MODEL_FLAGS
    )
    assert (result.status, result.out) == (0, "Answer: red\nConfidence: not measured\n")
    *step_lines, explanation, source, usage = result.err.splitlines()
    assert explanation == "Explanation: The reasoner answered from the captioner's descriptions."
    assert source == "Source: image 1"
    assert usage == "Usage: 7 requests, 49 input and 21 output tokens"
    assert [line[:14].strip() for line in step_lines] == [
        "prompt",
        "description",
        "exemplars",
        "first guess",
        "question",
        "revised prompt",
        "second look",
    ]


def test_unused_viewer_warning(cvr, endpoint):
    result = cvr(
        *ASK_ABOUT_CAT,
        "-o",
        "blue",
        "-o",
        "red",
        *REMOTE_MODEL_FLAGS,
        "--viewer",
        "openai:fake",
        "--method",
        "caid",
    )
    assert "viewer is not used" in result.err


def test_chat_stops_at_empty_line(cvr, endpoint, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("And why?\nWhere?\n\nNot this\n"))
    result = cvr(*ASK_ABOUT_CAT, "--chat", "--method", "viewer", "--viewer", "openai:fake")
    assert re.findall("Answer: .*Question: (.*)", result.out) == [
        "Which colour?",
        "And why?",
        "Where?",
    ]
    assert [turn["content"] for turn in endpoint.requests[-1]["messages"][:-1:2]] == [
        "Which colour?",
        "And why?",
    ]


def test_chat_prints_each_step_once(cvr, endpoint, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("And why?\n"))
    result = cvr(*ASK_ABOUT_CAT, "--chat", "--json", "--method", "base", *REMOTE_MODEL_FLAGS)
    first, second = (json.loads(line)["trace"] for line in result.out.splitlines())
    expected = [step["step"] for step in first + second if step["step"] != "answer"]
    assert expected.count("description") == 2
    assert [line[:14].strip() for line in result.err.splitlines() if line[:14].strip()] == expected


def test_pick_prints_paths(cvr, endpoint):
    images = ("sample:cat", "sample:rocket")
    flags = ("-q", "Which purrs?", "--pick", "1", "--method", "base", *REMOTE_MODEL_FLAGS)
    assert f"({get_sample_path('cat')})\n" in cvr("ask", *images, *flags).out


def test_removed_matcher_is_rejected(cvr, monkeypatch):
    assert cvr(*ASK_ABOUT_CAT, "--matcher", CLIP).status == 2
    monkeypatch.setenv("CVR_MATCHER", CLIP)
    result = cvr(*ASK_ABOUT_CAT, *REMOTE_MODEL_FLAGS)
    assert result.status == 2
    assert "set CVR_CLIP instead" in result.err


def test_paper_method_with_real_weights(cvr):
    models = ("--reasoner", SMALL_REASONER, "--captioner", SMALL_VIEWER)
    result = json.loads(
        cvr(*ASK_ABOUT_CAT, "-o", "brown", "-o", "blue", "--method", "paper", "--json", *models).out
    )
    assert "cat" in result["descriptions"][0]
    assert result["answer"] == ["brown", "blue"][result["choice"][0]]
    assert 0.5 <= result["confidence"] <= 1


def test_control_characters_replaced(cvr, endpoint):
    endpoint.script = lambda _: "\x1b[2J[bold]x"
    assert "\ufffd[2J[bold]x" in cvr(*ASK_ABOUT_CAT, *REMOTE_MODEL_FLAGS).out


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (("ask", "nowhere.jpg", "-q", "Why?"), 2, "nowhere.jpg"),
        (("ask", __file__, "-q", "Why?"), 2, "not a JPEG"),
        (("ask", "sample:cat", "-q", " "), 2, "question is empty"),
        ((*ASK_ABOUT_CAT, "--pick", "2"), 2, "Cannot pick"),
        ((*ASK_ABOUT_CAT, "--method", "best"), 2, "'paper'"),
        ((*ASK_ABOUT_CAT, "--reasoner", "hf:not a name"), 2, "nor a model"),
        ((*ASK_ABOUT_CAT, "--reasoner", "openai:gpt-6-luna"), 2, "OPENAI_API_KEY"),
        ((*ASK_ABOUT_CAT, "--pool", "../x"), 2, "cannot name a pool"),
    ],
)
def test_input_error_is_one_line(cvr, arguments, status, cause):
    result = cvr(*arguments)
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert cause in result.err


def test_pool_add_use_export_remove(cvr, endpoint, tmp_path):
    pool = ("--pool", "tiles")
    assert (
        "holds 5"
        in cvr("exemplars", "add", write_items(tmp_path, 5), *pool, *REMOTE_MODEL_FLAGS).out
    )
    assert "tiles" in cvr("exemplars", "list").out
    flags = ("-o", "blue", "-o", "red", "--k", "2", "--method", "paper", "--json")
    trace = json.loads(cvr(*ASK_ABOUT_CAT, *flags, *pool, *REMOTE_MODEL_FLAGS).out)["trace"]
    assert sum("-> red" in step["text"] for step in trace) == 4  # two for each prediction
    assert len(endpoint.requests[-1]["messages"]) == 5
    cvr("exemplars", "remove", "item-0", *pool)
    cvr("exemplars", "export", *pool, "--out", tmp_path / "export.jsonl")
    cvr("cache", "--clear")
    assert (
        "holds 4" in cvr("exemplars", "add", tmp_path / "export.jsonl", "--pool", "b", "--gold").out
    )
    assert cvr("exemplars", "list", "--pool", "b").out.count("gold") == 4
    assert [cvr("exemplars", "remove", "--all", *pool).status for _ in range(2)] == [0, 2]


def test_import_loads_no_heavy_library():
    code = (
        "import sys, cvr_llm.cli.main\n"
        "from cvr_llm.graphs import judge, reasoning, recognition\n"
        "print({'torch', 'chromadb', 'transformers', 'onnxruntime', 'openai'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
