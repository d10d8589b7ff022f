"""`cvr extract` and `extract_fields`, on PDFs with a text layer."""

import csv
import datetime
import json
import re
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pydantic import BaseModel

import cvr_llm
from cvr_llm.errors import InputError, OutageError
from cvr_llm.graphs.each import graph
from cvr_llm.storage import cache
from tests.documents.generators import show_text, write_pdf
from tests.fakes import make_completion

FIELD_FLAGS = ("--field", "seller", "--field", "total:number", "--field", "issued:date")
MODEL_FLAGS = ("--model", "openai:fake")
VALUES = {"seller": "=Acme Ltd", "total": -1234.5, "issued": "2024-01-31"}
UNAVAILABLE = (503, {"error": {"message": "down"}}, {})


class LineItem(BaseModel):
    name: str
    count: int


class Order(BaseModel):
    notes: str
    paid: bool
    items: list[LineItem]


def write_invoice(path, number=0):
    lines = ["Seller: =Acme Ltd", f"Invoice {number}", "Issued: 31 Jan 2024", "Total: -1,234.50"]
    return write_pdf(path, [show_text(lines)])


def reply_with(endpoint, values):
    endpoint.request_hook = lambda _: (200, make_completion(json.dumps(values)), {})


@pytest.fixture
def directory(tmp_path, endpoint, monkeypatch):
    monkeypatch.setenv("CVR_RETRIES", "0")
    monkeypatch.chdir(tmp_path)
    reply_with(endpoint, VALUES)
    Path("in").mkdir()
    write_invoice(Path("in/a.pdf"))
    return Path("in")


def test_json_row_with_table_and_report(cvr, directory):
    (directory / "b.png").write_text("broken")
    outputs = ("--json", "--out", "a.csv", "--report", "a.html")
    result = cvr("extract", directory, *FIELD_FLAGS, *MODEL_FLAGS, *outputs)
    row, failed_row = map(json.loads, result.out.splitlines())
    assert (result.status, row["fields"], row["error"]) == (1, VALUES, None)
    assert (row["citations"]["total"]["page"], row["citations"]["total"]["text"]) == (
        1,
        "-1,234.50",
    )
    assert failed_row["fields"] == dict.fromkeys(VALUES)
    assert result.err.startswith("2 files: 1 failed")
    header, cells, failed_cells = csv.reader(Path("a.csv").read_text().splitlines())
    assert header[:5] == ["path", *VALUES, "confidence.seller"]
    assert cells[:4] == ["in/a.pdf", "'=Acme Ltd", "-1234.5", "2024-01-31"]
    assert failed_cells[-1] == failed_row["error"]
    assert '"name":"a.pdf"' in Path("a.html").read_text()


def test_parquet_column_types(cvr, directory):
    assert cvr("extract", directory, *FIELD_FLAGS, *MODEL_FLAGS, "--out", "a.parquet").status == 0
    (row,) = pq.read_table("a.parquet").to_pylist()
    assert (row["total"], row["issued"]) == (-1234.5, datetime.date(2024, 1, 31))
    assert {citation["field"] for citation in row["citations"]} == set(VALUES)


def test_nested_fields_and_reserved_column_name(directory, endpoint):
    values = {"notes": None, "paid": False, "items": [{"name": "Acme", "count": None}]}
    reply_with(endpoint, values)
    (row,) = cvr_llm.extract_fields(directory, Order, model="openai:fake")
    assert row["fields"] == values
    assert "Acme" in row["citations"]["items.0.name"]["text"]
    assert row["confidence"]["items"] == row["confidence"]["items.0.name"] > 0
    for out in ("a.parquet", "a.csv"):
        inputs = {"paths": directory, "response_format": Order, "out": out}
        graph.invoke(inputs, context={"model": "openai:fake"})
    table = pq.read_table("a.parquet")
    assert table.column_names[:4] == ["path", "fields.notes", "paid", "items"]
    assert table["items"].to_pylist() == [values["items"]]
    (cells,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert (json.loads(cells["items"]), cells["paid"]) == (values["items"], "False")


def test_value_that_fits_no_column_moves_to_notes(cvr, directory, endpoint):
    reply_with(endpoint, {"iban": 10**22, "issued": "2024-02-31"})
    flags = ("--field", "iban:integer", "--field", "issued:date", "--out", "a.parquet")
    assert cvr("extract", directory, *flags, *MODEL_FLAGS).status == 0
    (row,) = pq.read_table("a.parquet").to_pylist()
    assert (row["iban"], row["issued"], row["confidence.iban"]) == (None, None, 0)
    assert str(10**22) in row["notes"]


@pytest.mark.parametrize(
    ("changes", "is_resumed"),
    [({}, True), ({"system_prompt": "Be exact."}, False), ({"max_steps": 3}, False)],
)
def test_resume_depends_on_settings(directory, endpoint, monkeypatch, changes, is_resumed):
    monkeypatch.setenv("CVR_CONCURRENCY", "1")
    write_invoice(directory / "b.pdf", 1)
    endpoint.queued_responses = [endpoint.request_hook(None)]
    endpoint.request_hook = lambda _: UNAVAILABLE
    specs = FIELD_FLAGS[1::2]
    with pytest.raises(OutageError):
        cvr_llm.extract_fields(directory, specs, model="openai:fake")
    cache.clear()
    reply_with(endpoint, VALUES | {"total": 7})
    rows = cvr_llm.extract_fields(directory, specs, model="openai:fake", **changes)
    assert [row["fields"]["total"] for row in rows] == [-1234.5 if is_resumed else 7, 7]


def test_run_with_tools_does_not_resume(directory, endpoint, monkeypatch):
    def get_rate() -> float:
        """Return the exchange rate."""
        return 1.1

    monkeypatch.setattr("cvr_llm.agent.each.resumable_run.ResumableRun.delete_log", lambda _: None)
    for total in (1, 2):
        cache.clear()
        reply_with(endpoint, {"total": total})
        rows = cvr_llm.extract_fields(
            directory, ["total:number"], model="openai:fake", tools=[get_rate]
        )
        assert rows[0]["fields"] == {"total": total}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "either --field or --schema"),
        (("--field", "a", "--schema", "a.json"), "either --field or --schema"),
        (("--schema", "a.json"), "Cannot read a.json"),
        (("--field", "a:money"), 'unknown type "money"'),
        (("--field", "a", "--out", "a.xlsx"), ".parquet"),
        (("--field", "a", "--report", "a.csv"), ".html"),
    ],
)
def test_usage_errors(cvr, directory, endpoint, flags, message):
    result = cvr("extract", directory, *flags, *MODEL_FLAGS)
    assert (result.status, result.out, endpoint.requests) == (2, "", [])
    assert message in result.err


@pytest.mark.parametrize("inputs", [{"questions": ["A?", "B?"]}, {"options": ["a", "b"]}])
def test_response_format_rejects_options_and_several_questions(directory, inputs):
    with pytest.raises(InputError, match="at most one question"):
        graph.invoke({"paths": directory, "response_format": Order, **inputs})


def test_printed_table_with_real_weights(cvr, tmp_path):
    path = write_invoice(tmp_path / "a.pdf")
    result = cvr("extract", path, "--field", "total:number", "--field", "issued:date")
    assert re.search(r"a\.pdf +-1234\.5 +2024-01-31", result.out)
    assert re.search(r"1 file: 0 failed, \d values? under 90% confidence\.", result.err)
