"""`cvr eval` on an items file with `fields`."""

import json
from pathlib import Path

import pytest

import cvr_llm
from cvr_llm.agent.each.fields import get_value_type
from cvr_llm.errors import InputError
from cvr_llm.evals.extraction import load_extraction_task, matches_expected
from cvr_llm.storage import cache
from tests.documents.generators import show_text, write_pdf
from tests.fakes import make_completion
from tests.models import provider_servers as servers

ITEMS = [
    {"images": ["a.pdf"], "fields": {"seller": "ACME, Ltd.", "total": 9, "due": None}},
    {"image": "b.pdf", "fields": {"seller": "Acme Ltd", "total": 90.0, "due": "2024-01-31"}},
]
VALUES = {"seller": "Acme Ltd", "total": 9.0, "due": None}


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(name).absolute()


def read_metrics(directory):
    (estimates,) = json.loads(Path(directory, "metrics.json").read_text())["methods"].values()
    return {name: (round(estimate["value"]), estimate["n"]) for name, estimate in estimates.items()}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("value", "expected", "is_match"),
    [
        ("Straße 7", "STRASSE-7.", True),
        ("€", "$", False),
        ("काम", "कम", False),
        (9.0, 9, True),
        (900, 9.0, False),
        ("9", 9, False),
        (1, True, False),
        ("", None, False),
        (None, 0, False),
        ([], None, True),
        ([{"a": "X", "b": 1}], [{"a": "x"}], True),
        ([1, 2], [1], False),
    ],
)
def test_matches_expected(value, expected, is_match):
    assert matches_expected(value, expected) == is_match


def test_metrics_usage_and_rescore(cvr, endpoint):
    for name in "ab":
        write_pdf(Path(f"{name}.pdf"), [show_text(["Acme Ltd", f"Invoice {name}", "Total 9.00"])])
    endpoint.request_hook = lambda _: (200, make_completion(json.dumps(VALUES)), {})
    metrics = cvr_llm.evaluate(
        write_lines("a.jsonl", ITEMS), "out", settings={"model": "openai:fake"}
    )
    expected = {"accuracy": (67, 6), "absent": (100, 1), "all_fields": (50, 2)}
    expected |= {"field/seller": (100, 2), "field/total": (50, 2), "field/due": (50, 2)}
    assert read_metrics("out").items() >= expected.items()
    work = metrics["work"]["auto"]
    assert (work["requests"], work["tokens"]) == (2, {"input": 14, "output": 6})
    assert "2024-01-31" not in json.dumps(endpoint.requests)
    write_lines("a.jsonl", json.loads(json.dumps(ITEMS).replace("90.0", "9")))
    assert cvr("eval", "--rescore", "--out", "out").status == 0
    assert read_metrics("out")["field/total"] == (100, 2)


def test_failed_document_has_no_correct_nulls(cvr):
    rows = [{"path": "a.pdf", "fields": dict.fromkeys(VALUES), "error": "Damaged"}]
    rows.append({"path": "b.pdf", "fields": VALUES, "error": None})
    items, predictions = write_lines("a.jsonl", ITEMS), write_lines("mine.jsonl", rows)
    assert cvr("eval", items, "--predictions", predictions, "--out", "out").status == 0
    assert read_metrics("out").items() >= {"accuracy": (17, 6), "absent": (0, 1)}.items()
    write_lines("mine.jsonl", [rows[1] | {"confidence": 0.9}])
    result = cvr("eval", items, "--predictions", predictions, "--out", "other")
    assert (result.status, "line 1: confidence" in result.err) == (2, True)


def test_schema_is_inferred_until_declared():
    declaring_row = {"image": "c.pdf", "schema": ["due", "n:integer"], "fields": {"n": 1}}
    rows = [*ITEMS, declaring_row, {"image": "d.pdf", "fields": {"n": None}}]
    samples = load_extraction_task(write_lines("a.jsonl", rows), "a").dataset.samples
    types = [list(map(get_value_type, s.response_format["properties"].values())) for s in samples]
    assert types == [["string", "number", "date"]] * 2 + [["string", "integer"]] * 2


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"fields": {"total": 1}}, "expected a row like"),
        ({"image": "c.pdf", "fields": {"total": "9.00"}}, "fields.total is '9.00'"),
        ({"image": "c.pdf", "fields": {"on": "31/01/24"}, "schema": ["on:date"]}, "YYYY-MM-DD"),
        ({"image": "c.pdf", "fields": {"totl": 1}, "schema": ["total"]}, "not in the schema"),
        ({"image": "a.pdf", "fields": {"total": 1}}, 'duplicate id "a.pdf"'),
    ],
)
def test_invalid_item(row, message):
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        load_extraction_task(write_lines("a.jsonl", [*ITEMS, row]), "a")


def test_run_with_tools_repeats_every_sample(endpoint):
    def get_rate() -> float:
        """Return the exchange rate."""
        return 1.1

    write_pdf(Path("a.pdf"), [show_text(["Total 9.00"])])
    items = write_lines("a.jsonl", [{"image": "a.pdf", "fields": {"total": 9}}])
    for total, accuracy in [(8, 0), (9, 100)]:
        cache.clear()
        endpoint.queued_responses = [(200, make_completion(json.dumps({"total": total})), {})]
        cvr_llm.evaluate(items, "out", settings={"model": "openai:fake", "tools": [get_rate]})
        assert read_metrics("out")["accuracy"] == (accuracy, 1)


@pytest.mark.parametrize(
    ("model", "server_class"),
    [
        ("anthropic:claude-sonnet-5-6", servers.AnthropicServer),
        ("google_genai:gemini-3.8-flash", servers.GeminiServer),
        ("ollama:qwen3:4b", servers.OllamaServer),
    ],
)
def test_usage_of_other_providers(cvr, monkeypatch, model, server_class):
    write_pdf(Path("a.pdf"), [show_text(["Total 9.00"])])
    items = write_lines("a.jsonl", [{"image": "a.pdf", "fields": {"total": 9, "due": None}}])
    with server_class() as server:
        server.script = lambda _: servers.Turn('{"total": 9, "due": null}')
        monkeypatch.setenv("CVR_MODEL_BASE_URL", server.url)
        monkeypatch.setenv("CVR_MODEL_API_KEY", servers.API_KEY)
        result = cvr("eval", items, "--model", model, "--out", "out")
        server.shutdown()
    assert "auto: 1 request, 7 input and 3 output tokens." in result.err
    assert read_metrics("out")["accuracy"] == (100, 2)
