"""Extraction with the real encoder and the shipped ranker, and the checks of a model's values."""

from datetime import date
from typing import Literal

import pytest
from PIL import Image
from pydantic import BaseModel

from cvr_llm.agent.reasoning.auto import extraction
from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.agent.reasoning.response_format import to_json_schema
from cvr_llm.agent.reasoning.settings import ReasoningSettings
from cvr_llm.documents import pages
from cvr_llm.documents.fields.rereading import reread_span
from cvr_llm.documents.fields.sources import list_source_pages, read_document
from cvr_llm.documents.fields.verification import verify_fields
from cvr_llm.errors import ModelError
from cvr_llm.media.image.formats import pdf
from cvr_llm.models import text_encoder
from cvr_llm.questions import Question
from cvr_llm.storage.image_references import create_reference
from cvr_llm.tools.registry import TOOLS
from tests.documents.generators import draw_rows, show_scan, show_text, write_pdf
from tests.fakes import ScriptedChatModel
from tests.helpers import (
    SMALL_REASONER,
    SMALL_VIEWER,
    get_sample_path,
    write_solid_image,
    write_text_image,
)

INVOICE = [
    "Harbour Tools Ltd",
    "14 Quay Street",
    "Bristol BS1 4DJ",
    "Invoice No: HT-20931",
    "Date: 04/03/2026",
    "Due date: 18/03/2026",
    "Payment method: Credit card",
    "Description\tQty\tPrice\tAmount",
    "Claw hammer\t2\t600.00\t1,200.00",
    "Wood glue\t3\t11.50\t34.50",
    "\t\tSubtotal\t1,234.50",
    "\t\tVAT 20%\t246.90",
    "\t\tTotal\t1,481.40",
]


class Item(BaseModel):
    description: str
    quantity: int
    amount: float


class Vendor(BaseModel):
    name: str
    address: str | None


class Invoice(BaseModel):
    vendor: Vendor
    invoice_number: str
    issue_date: date
    payment_method: Literal["cash", "card"] | None
    items: list[Item]
    total: float
    iban: str | None


def show_rows(rows):
    return "".join(
        show_text([cell], left, 280 - 16 * index)
        for index, row in enumerate(rows)
        for left, cell in zip((30, 170, 240, 330), row.split("\t"), strict=False)
        if cell
    )


def create_schema(**types):
    properties = {
        name: {"type": ["string", "null"], "format": "date"}
        if field_type == "date"
        else {"type": [field_type, "null"]}
        for name, field_type in types.items()
    }
    return {"type": "object", "properties": properties}


def create_context(path, schema=None, question="Extract.", **settings):
    return PlannerContext(
        Question(images=[path], question=question),
        [create_reference(path)],
        ReasoningSettings(**settings),
        response_format=to_json_schema(schema),
    )


def fill_schema(path, schema, **settings):
    """Run the plan with the real tools, and return its state update."""
    context = create_context(path, schema, **settings)
    tools, config = {tool.name: tool for tool in TOOLS}, context.tool_context.add_to_config({})
    plan, results = extraction.fill_response_format(context), None
    try:
        while True:
            calls = [call | {"id": "call", "type": "tool_call"} for call in plan.send(results)]
            results = [tools[call["name"]].invoke(call, config) for call in calls]
    except StopIteration as stop:
        return stop.value


def verify_values(path, values, schema):
    return verify_fields(values, schema, [create_reference(path)])


@pytest.fixture
def invoice_path(tmp_path):
    return write_pdf(tmp_path / "invoice.pdf", [show_rows(INVOICE)])


def test_extract_pydantic_class(invoice_path):
    update = fill_schema(invoice_path, Invoice)
    assert update["structured_response"] == Invoice(
        vendor=Vendor(name="Harbour Tools Ltd", address="14 Quay Street Bristol BS1 4DJ"),
        invoice_number="HT-20931",
        issue_date=date(2026, 3, 4),
        payment_method="card",
        items=[
            Item(description="Claw hammer", quantity=2, amount=1200),
            Item(description="Wood glue", quantity=3, amount=34.5),
        ],
        total=1481.4,
        iban=None,
    )
    evidence = update["field_evidence"]
    citation = evidence["items.1.amount"]["citation"]
    assert (citation["page"], citation["text"]) == (1, "34.50")
    assert citation["box"] == pytest.approx([0.79, 0.51, 0.85, 0.555], abs=0.02)
    assert evidence["iban"]["citation"] is None
    assert update["confidence"] == min(field["confidence"] for field in evidence.values())
    assert update["calibrated"]


def test_repeated_extraction_needs_no_encoder_or_text_layer(invoice_path, monkeypatch):
    schema = create_schema(total="number")
    expected = fill_schema(invoice_path, schema)
    monkeypatch.delattr(text_encoder, "get_text_encoder")
    monkeypatch.delattr(pdf, "read_text_layer")
    assert fill_schema(invoice_path, schema) == expected


def test_extract_scan_in_another_language(tmp_path):
    rows = ["Atelier Morel", "Facture 7718", "Buffet\t1.900,00", "Pose\t150,00"]
    rows += ["Total HT\t2.050,00", "TVA 20 %\t410,00", "Total TTC\t2.460,00"]
    path = write_text_image(tmp_path / "facture.png", rows)
    update = fill_schema(path, create_schema(total="number", tax="number", due_date="date"))
    assert update["structured_response"] == {"total": 2460, "tax": 410, "due_date": None}


def test_extract_untrained_fields_in_german(tmp_path):
    rows = ["Rechnungsnummer: 20931", "Datum: 14.03.2026", "Vertragsnummer: 77-4410"]
    rows += ["Kundennummer: 5512", "Arzt: Petra Lindner", "Gesamt: 180,00"]
    path = write_pdf(tmp_path / "a.pdf", [show_rows(rows)])
    update = fill_schema(path, create_schema(contract_number="string", doctor="string"))
    assert update["structured_response"] == {
        "contract_number": "77-4410",
        "doctor": "Petra Lindner",
    }


def test_ambiguous_date_has_low_confidence(tmp_path):
    path = write_pdf(tmp_path / "a.pdf", [show_rows([r for r in INVOICE if "Due" not in r])])
    evidence = fill_schema(path, create_schema(date="date"))["field_evidence"]["date"]
    assert evidence["confidence"] <= 0.5
    assert "2026-04-03" in evidence["note"]


def test_absent_required_field_raises(invoice_path):
    schema = {"type": "object", "properties": {"iban": {"type": "string"}}, "required": ["iban"]}
    with pytest.raises(ModelError, match='"iban"'):
        fill_schema(invoice_path, schema)


def test_constraint_excludes_span(invoice_path):
    schema = {"properties": {"total": {"type": ["number", "null"], "maximum": 1000}}}
    assert (fill_schema(invoice_path, schema)["structured_response"]["total"] or 0) <= 1000


def test_blank_pdf_gives_nulls(tmp_path):
    update = fill_schema(write_pdf(tmp_path / "a.pdf", [""]), create_schema(total="number"))
    assert update["structured_response"] == {"total": None}


def test_short_note_is_no_photograph(tmp_path):
    viewer = ScriptedChatModel(script=lambda _: "DE89")
    path = write_text_image(tmp_path / "note.png", ["Total: 5.00"], height=200)
    update = fill_schema(path, create_schema(iban="string"), viewer=viewer)
    assert update["structured_response"] == {"iban": None}


@pytest.mark.parametrize("angle", [pytest.param(4, marks=pytest.mark.slow), 93])
def test_rereading_agrees_on_rotated_scan(tmp_path, angle):
    image = draw_rows(["Harbour Tools Ltd", "14 Quay Street, Bristol"], width=420)
    image.rotate(angle, Image.Resampling.BICUBIC, True, fillcolor="white").save(tmp_path / "a.png")
    document = read_document(list_source_pages([create_reference(str(tmp_path / "a.png"))]))
    (page,), span = document.pages, max(document.candidates, key=lambda span: len(span.text))
    assert [agrees for agrees, _ in reread_span(page.scan, page.words, span)] == [True] * 4


@pytest.mark.slow
def test_illegible_text_lowers_confidence_of_null(tmp_path):
    draw_rows(["Счёт на оплату за ремонт", "Итого к оплате за работу"] * 2).save(tmp_path / "a.png")
    evidence = fill_schema(str(tmp_path / "a.png"), create_schema(iban="string"))["field_evidence"]
    assert evidence["iban"]["confidence"] == 0
    assert "script" in evidence["iban"]["note"]


@pytest.mark.slow
def test_photograph_uses_viewer():
    schema = create_schema(animal="string", animal_count="integer")
    update = fill_schema(get_sample_path("cat"), schema, viewer=SMALL_VIEWER)
    assert "cat" in update["structured_response"]["animal"].lower()
    assert update["structured_response"]["animal_count"] == 1
    assert not update["calibrated"]


@pytest.mark.parametrize(("reply", "expected"), [("Two.", 2), ("It has 12.", 12), ("Many.", None)])
def test_photograph_reply_is_parsed(tmp_path, reply, expected):
    viewer = ScriptedChatModel(script=lambda _: reply)
    path = write_solid_image(tmp_path / "red.png")
    update = fill_schema(path, create_schema(count="integer"), viewer=viewer)
    assert update["structured_response"] == {"count": expected}


def test_question_selects_span_without_reasoner(tmp_path):
    contents = [show_text([f"Kiln manual, page {n}", "Keep the lid closed."]) for n in range(12)]
    contents[8] += show_text(["The fuse rating is 32 amps."], top=100)
    path = write_pdf(tmp_path / "a.pdf", contents)
    context = create_context(path, question="What is the fuse rating?", reasoner=SMALL_REASONER)
    update = extraction.answer_from_text(context, [])
    assert (update["answer"], update["citations"][0]["page"]) == ("32 amps", 9)
    assert update["calibrated"]


@pytest.mark.slow
def test_question_without_span_uses_reasoner(invoice_path):
    question = "Is the total above 900?"
    context = create_context(invoice_path, question=question, reasoner=SMALL_REASONER)
    update = extraction.answer_from_text(context, INVOICE[-2:])
    assert update["answer"]
    assert "explanation" not in update


def test_remote_reasoner_answer_is_cited(invoice_path):
    reasoner = ScriptedChatModel(script=lambda _: "HT-20931")
    context = create_context(invoice_path, question="Which invoice?", reasoner=reasoner)
    (citation,) = extraction.answer_from_text(context, INVOICE)["citations"]
    assert (citation["page"], citation["text"]) == (1, "HT-20931")


@pytest.mark.parametrize(
    ("value", "confidence", "printed"),
    [
        (1481.4, 0.9, "1,481.40"),
        (481.4, 0.1, None),
        ("2026-03-04", 0.9, "04/03/2026"),
        ("2026-04-03", 0.5, "04/03/2026"),
        ("2026-03-05", 0.1, None),
        ("14 Quay Street, Bristol BS1 4DJ", 0.9, "14 Quay Street Bristol BS1 4DJ"),
        ("Harbor Tools Ltd", 0.5, "Harbour Tools Ltd"),
        ("2093", 0.1, None),
        (None, None, None),
    ],
)
def test_verify_value(invoice_path, value, confidence, printed):
    (evidence,) = verify_values(invoice_path, {"x": value}, {"properties": {"x": {}}}).values()
    assert evidence["confidence"] == confidence
    assert (evidence["citation"] or {}).get("text") == printed
    assert bool(evidence["note"]) == (confidence in (0.1, 0.5))


def test_verify_long_pdf_reads_few_pages(tmp_path, monkeypatch):
    contents = [show_text([f"Terms and conditions, part {n}"]) for n in range(40)]
    contents[25] = show_rows(INVOICE)
    page_keys, compute_words = [], pages._compute_words

    def record_page(page, region):
        page_keys.append(page.key)
        return compute_words(page, region)

    monkeypatch.setattr(pages, "_compute_words", record_page)
    path = write_pdf(tmp_path / "a.pdf", contents)
    evidence = verify_values(path, {"total": 1481.4}, create_schema(total="number"))
    assert evidence["total"]["citation"]["page"] == 26
    assert len(page_keys) == 9


def test_verify_long_scan_reports_unread_pages(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "recognize_spans", lambda *_, **__: [])
    path = write_pdf(tmp_path / "a.pdf", [show_scan()] * 20, draw_rows(["Terms"]))
    evidence = verify_values(path, {"total": 5}, create_schema(total="number"))["total"]
    assert evidence["confidence"] is None
    assert "12 scanned pages" in evidence["note"]
