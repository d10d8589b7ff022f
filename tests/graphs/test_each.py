"""The `each` graph and `cvr ask --each`, with a fake viewer that names the image's colour."""

import base64
import csv
import errno
import io
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from PIL import Image

from cvr_llm.agent.each import resumable_run
from cvr_llm.errors import FatalError, InputError, OutageError
from cvr_llm.graphs.each import builder, graph
from cvr_llm.graphs.toolkit import ask_each
from cvr_llm.storage import cache
from tests.fakes import ScriptedChatModel, get_last_message_text, make_completion
from tests.helpers import COLOURS, SMALL_VIEWER, get_sample_path, write_solid_image

SETTINGS = {"viewer": "openai:fake", "method": "viewer"}
FLAGS = ("--each", "--viewer", "openai:fake", "--method", "viewer")
UNAVAILABLE = (503, {"error": {"message": "down"}}, {})


def get_dominant_colour(request):
    url = request["messages"][-1]["content"][0]["image_url"]["url"]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
    return "white" if pixels.min() > 200 else COLOURS[pixels.mean(axis=(0, 1)).argmax()]


def reply_with_colour(request):
    colour = get_dominant_colour(request)
    return (
        200,
        make_completion(colour.upper() if "Shout" in get_last_message_text(request) else colour),
        {},
    )


@pytest.fixture
def directory(tmp_path, endpoint, monkeypatch):
    """Nine solid images, whose colours cycle through red, green and blue."""
    endpoint.request_hook = reply_with_colour
    monkeypatch.setenv("CVR_RETRIES", "0")
    monkeypatch.setattr(resumable_run, "_CHUNK_SIZE", 5)
    for index in range(9):
        write_solid_image(tmp_path / "in" / f"secret-{index}.png", COLOURS[index % 3], index)
    return tmp_path / "in"


def test_row_order_and_single_error_row(cvr, directory, endpoint, tmp_path, home):
    (directory / "a.png").write_text("broken")
    (directory / "b.png").symlink_to("nowhere")
    out = tmp_path / "rows.parquet"
    result = cvr("ask", directory, "-q", "Colour?", "-q", "Shout it.", *FLAGS, "--out", out)
    assert (result.status, result.out) == (1, "")
    assert result.err.splitlines()[-1] == "11 files: 2 failed."
    table = pd.read_parquet(out)
    assert list(table) == ["path", "question", "answer", "confidence", "error"]
    assert [Path(path).name for path in table.dropna(subset="error")["path"]] == ["a.png", "b.png"]
    assert "JPEG" in table["error"][0]
    assert "a.png" not in table["error"][0]
    assert list(table["answer"][2:]) == ["red", "RED", "green", "GREEN", "blue", "BLUE"] * 3
    assert "secret" not in json.dumps(endpoint.requests)
    assert not (home / "data" / "pictures").exists()


def test_options_and_duplicate_files(cvr, directory, monkeypatch):
    monkeypatch.chdir(directory)
    shutil.copy("secret-1.png", "copy.png")
    files, choices = ("secret-1.png", "secret-2.png", "copy.png"), ("-o", "blue", "-o", "green")
    result = cvr("ask", *files, "-q", "Colour?", *choices, *FLAGS, "--json")
    rows = [(row["path"], row["answer"]) for row in map(json.loads, result.out.splitlines())]
    assert rows == list(zip(files, ["green", "blue", "green"], strict=True))


def test_resume_after_outage(cvr, directory, endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("CVR_CONCURRENCY", "1")
    command = ("ask", directory, "-q", "Colour?", *FLAGS, "--out", tmp_path / "out" / "rows.csv")
    endpoint.request_hook = lambda request: (
        UNAVAILABLE if len(endpoint.requests) > 6 else reply_with_colour(request)
    )
    interrupted = cvr(*command)
    assert (interrupted.status, len(endpoint.requests), "resume" in interrupted.err) == (1, 8, True)
    assert not (tmp_path / "out").exists()
    cache.clear()  # Simulates replies that were evicted, or cached on Ray workers.
    write_solid_image(directory / "secret-0.png", "blue")
    endpoint.request_hook, endpoint.requests = reply_with_colour, []
    assert (cvr(*command).status, len(endpoint.requests)) == (0, 1 + 3)
    rows = csv.DictReader((tmp_path / "out" / "rows.csv").read_text().splitlines())
    assert [row["answer"] for row in rows] == ["blue", "green", "blue", *COLOURS, *COLOURS]


def test_other_question_does_not_resume(cvr, directory, endpoint):
    endpoint.request_hook = lambda request: (
        UNAVAILABLE if len(endpoint.requests) > 5 else reply_with_colour(request)
    )
    assert cvr("ask", directory, "-q", "Colour?", *FLAGS).status == 1
    endpoint.request_hook = reply_with_colour
    rows = graph.invoke({"paths": directory, "questions": "Shout it."}, context=SETTINGS)["answers"]
    assert [row["answer"] for row in rows] == ["RED", "GREEN", "BLUE"] * 3


def test_file_specific_server_error_is_not_outage(directory, endpoint):
    endpoint.request_hook = lambda request: (
        UNAVAILABLE if get_dominant_colour(request) == "green" else reply_with_colour(request)
    )
    result = graph.invoke({"paths": directory, "questions": "Colour?"}, context=SETTINGS)
    assert [row["answer"] for row in result["answers"]] == ["red", None, "blue"] * 3
    assert result["summary"]["failed"] == 3


def test_questions_and_files_run_concurrently(directory):
    barrier = threading.Barrier(6, timeout=20)
    viewer = ScriptedChatModel(script=lambda _: f"Number {barrier.wait()}")
    inputs = {"paths": sorted(directory.iterdir())[:3], "questions": ["What?", "Why?"]}
    rows = graph.invoke(inputs, context=SETTINGS | {"viewer": viewer})["answers"]
    assert len({row["answer"] for row in rows}) == 6


def test_progress_events_and_no_subgraph_checkpoints(directory, tmp_path):
    checkpointer, thread = InMemorySaver(), {"thread_id": "1"}
    inputs = {"paths": directory, "questions": "Colour?", "out": tmp_path / "rows.jsonl"}
    checkpointed_graph = builder.compile(checkpointer=checkpointer)
    *_, last_event = events = list(
        checkpointed_graph.stream(inputs, thread, context=SETTINGS, stream_mode="custom")
    )
    assert {event["done"] for event in events} == set(range(last_event["total"] + 1))
    assert list(checkpointer.storage["1"]) == [""]
    assert checkpointed_graph.get_state({"configurable": thread}).values["answers"] == []


def test_server_mode_rejects_out(directory, tmp_path, monkeypatch):
    monkeypatch.setenv("LANGSMITH_LANGGRAPH_API_VARIANT", "local_dev")
    with pytest.raises(InputError, match="writes no files"):
        graph.invoke({"paths": directory, "questions": "Colour?", "out": tmp_path / "rows.csv"})


def test_tool_returns_input_error(directory):
    assert "does not exist" in ask_each.invoke(
        {"path": str(directory / "no"), "question": "Colour?"}
    )


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (("-q", "Why?"), "--each"),
        (("-q", "Why?", "-q", "How?"), "--each"),
        (("-q", "Why?", "--out", "a.csv"), "--each"),
        (("--each",), "-q"),
        (("--each", "-q", "Why?", "-q", " "), "question is empty"),
        (("--each", "-q", "Why?", "-o", "one"), "two options"),
        (("--each", "-q", "Why?", "--chat"), "--chat"),
        (("--each", "-q", "Why?", "--out", "a.png"), ".parquet"),
        (("--each", "-q", "Why?", "--method", "clip"), "can only choose"),
        (("--each", "-q", "Why?", "--pool", "a", "--ray", "local"), "pool"),
    ],
)
def test_cli_usage_errors(cvr, directory, flags, expected_message):
    result = cvr("ask", directory, *flags)
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert expected_message in result.err


def test_tool_with_real_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("CVR_VIEWER", SMALL_VIEWER)
    for name in ("cat", "coffee"):
        shutil.copy(get_sample_path(name), tmp_path / f"{name}.png")
    arguments = {"path": str(tmp_path), "question": "What is this?", "options": ["a cup", "a cat"]}
    rows = ask_each.invoke(arguments)
    assert [(row["answer"], row["confidence"] > 0.5) for row in rows] == [
        ("a cat", True),
        ("a cup", True),
    ]


def test_lone_surrogate_in_reply(cvr, directory, endpoint):
    endpoint.request_hook = lambda _: (200, make_completion("red \ud83d"), {})
    out = directory.parent / "rows.csv"
    cvr("ask", directory / "secret-0.png", "-q", "Colour?", *FLAGS, "--out", out)
    assert list(pd.read_csv(out)["answer"]) == ["red ?"]


def get_answers(paths, context=SETTINGS):
    rows = graph.invoke({"paths": paths, "questions": "Colour?"}, context=context)["answers"]
    return [row["answer"] for row in rows]


@pytest.mark.parametrize("overwritten_index", [0, 1])
def test_overwritten_duplicate_gets_own_answer(
    directory, endpoint, tmp_path, monkeypatch, overwritten_index
):
    monkeypatch.setenv("CVR_CONCURRENCY", "1")
    paths = [write_solid_image(tmp_path / name) for name in ("a.png", "b.png")]

    def overwrite_and_reply(request):
        if len(endpoint.requests) == 1:
            write_solid_image(Path(paths[overwritten_index]), "blue")
        return reply_with_colour(request)

    endpoint.request_hook = overwrite_and_reply
    expected = ["red", "red"]
    expected[overwritten_index] = "blue"
    assert get_answers(paths) == expected


def test_deleted_duplicate_fails_alone(directory, endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("CVR_CONCURRENCY", "1")
    paths = [write_solid_image(tmp_path / name) for name in ("a.png", "b.png")]
    endpoint.request_hook = lambda request: (
        Path(paths[1]).unlink(missing_ok=True) or reply_with_colour(request)
    )
    assert get_answers(paths) == ["red", None]


def test_resume_log_is_keyed_by_answered_content(directory, endpoint, monkeypatch):
    monkeypatch.setenv("CVR_CONCURRENCY", "1")

    def overwrite_then_fail(request):
        if len(endpoint.requests) == 1:
            write_solid_image(directory / "secret-1.png", "blue", 1)
        return UNAVAILABLE if len(endpoint.requests) > 3 else reply_with_colour(request)

    endpoint.request_hook = overwrite_then_fail
    with pytest.raises(OutageError):
        get_answers(directory)
    write_solid_image(directory / "secret-1.png", "green", 1)
    endpoint.request_hook = reply_with_colour
    assert get_answers(directory) == [*COLOURS] * 3


def test_run_on_other_paths_keeps_resume_log(directory, endpoint, monkeypatch):
    monkeypatch.setenv("CVR_CONCURRENCY", "1")
    endpoint.request_hook = lambda request: (
        UNAVAILABLE if len(endpoint.requests) > 6 else reply_with_colour(request)
    )
    with pytest.raises(OutageError):
        get_answers(directory)
    endpoint.request_hook = reply_with_colour
    get_answers(directory / "secret-0.png")
    cache.clear()
    endpoint.requests = []
    assert get_answers(directory) == [*COLOURS] * 3
    assert len(endpoint.requests) == 3


def test_identical_concurrent_runs_both_complete(directory):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(get_answers, [directory, directory])) == [[*COLOURS] * 3] * 2


def test_other_model_object_does_not_resume(directory, monkeypatch):
    first, second = (
        ScriptedChatModel(script=lambda _: "first"),
        ScriptedChatModel(script=lambda _: "second"),
    )
    with monkeypatch.context() as patch:
        patch.setattr(resumable_run.ResumableRun, "delete_log", lambda _: None)  # killed run
        get_answers(directory, SETTINGS | {"viewer": first})
    assert get_answers(directory, SETTINGS | {"viewer": second}) == ["second"] * 9


def test_stated_confidence_is_marked_and_json_has_evidence(cvr, directory, endpoint):
    reply = "Red\nExplanation: It is one colour.\nSource: image 1\nConfidence: 0.8"
    endpoint.request_hook = lambda _: (200, make_completion(reply), {})
    command = (
        "ask",
        directory / "secret-0.png",
        "-q",
        "Colour?",
        "--each",
        "--model",
        "openai:fake",
    )
    result = cvr(*command)
    assert "80% uncalibrated" in result.out
    assert "uncalibrated for 1 file" in result.err
    row = json.loads(cvr(*command, "--json").out)
    assert (row["calibrated"], row["explanation"]) == (False, "It is one colour.")
    assert [citation["image"] for citation in row["citations"]] == [1]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("answerer.FileAnswerer.answer_files", r"stopped \(.*Too many open files: 'weights'\)"),
        ("nodes.TemporaryFile", r"temporary file \(Too many open files\)"),
    ],
)
def test_os_error_names_its_cause(directory, tmp_path, monkeypatch, target, message):
    def raise_os_error(*_):
        raise OSError(errno.EMFILE, "Too many open files", "weights")

    monkeypatch.setattr(f"cvr_llm.agent.each.{target}", raise_os_error)
    inputs = {"paths": [str(directory)], "questions": ["Hue?"], "out": str(tmp_path / "a.csv")}
    with pytest.raises(FatalError, match=message):
        graph.invoke(inputs, context=SETTINGS)
