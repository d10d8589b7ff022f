"""The `read` tool, `ask` and `find --text` on generated pages, with the real OCR models."""

import json

import numpy as np
import onnxruntime
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image, ImageFont

from cvr_llm.agent.reasoning.auto.context import PlannerContext
from cvr_llm.errors import UnparsedError
from cvr_llm.graphs import reasoning, search
from cvr_llm.tools.read import read
from tests.documents.generators import BROKEN_CMAP, draw_rows, show_scan, show_text, write_pdf
from tests.fakes import ScriptedChatModel
from tests.helpers import get_sample_path, write_text_image

RECEIPT = ["Garden Supply", "Compost\t18.40", "Shears\t24.95", "Tax\t4.95", "Total\t48.30"]
RECEIPT_LINES = [row.replace("\t", " ") for row in RECEIPT]
BOILERPLATE = [
    "Please complete every part of this form in capitals.",
    "Return it to the office within thirty days of the date above.",
]
RUSSIAN = ["Библиотека закрыта на ремонт", "Штраф 250 рублей"]


def read_lines(path, **arguments):
    return read.invoke({"image": str(path), **arguments}).splitlines()


def read_image(image, directory):
    image.save(directory / "page.png")
    return read_lines(directory / "page.png")


def score_files(directory, text):
    inputs = {"paths": [str(directory)], "text": text}
    matches = search.graph.invoke(inputs, context={"read_text": True})["matches"]
    return {match["path"].rpartition("/")[2]: match["score"] for match in matches}


def write_manual(directory, page_count, fact_index):
    contents = [show_text([f"Kiln manual, page {n}", *BOILERPLATE]) for n in range(page_count)]
    contents[fact_index] += show_text(["The fuse rating is 32 amps."], top=100)
    return write_pdf(directory / "manual.pdf", contents)


@pytest.fixture
def input_shapes(monkeypatch):
    """The shape of each array that is given to ONNX Runtime."""
    shapes, run = [], onnxruntime.InferenceSession.run

    def record_run(session, names, inputs, *arguments):
        shapes.extend(np.shape(array) for array in inputs.values())
        assert max(map(np.prod, shapes)) <= 3 * 3.3e6
        return run(session, names, inputs, *arguments)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", record_run)
    return shapes


@pytest.mark.parametrize("angle", [3, -2, 94, 180, 266])
def test_read_rotated_receipt(tmp_path, angle):
    receipt = draw_rows(RECEIPT, (30, 800), width=920)
    rotated = receipt.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    assert read_image(rotated, tmp_path) == RECEIPT_LINES


def test_read_boxes_refer_to_rotated_image(tmp_path):
    draw_rows(["Garden Supply Company", "", "", ""]).rotate(90, expand=True).save(
        tmp_path / "a.png"
    )
    call = {"type": "tool_call", "id": "", "args": {"image": str(tmp_path / "a.png")}}
    assert read.invoke(call).artifact["boxes"] == [
        pytest.approx([0.12, 0.58, 0.27, 0.96], abs=0.04)
    ]


def test_read_never_flips_single_cells(tmp_path):
    rows = [
        "Part\tJan\tFeb\tMar\tApr",
        "Bolts\t809\t866\t908\t906",
        "Nuts\t681\t986\t806\t608",
        "Pins\t668\t909\t898\t998",
        "Nails\t908\t980\t696\t968",
    ]
    image = draw_rows(rows, (30, 180, 330, 480, 630), font=ImageFont.load_default(26))
    lines = read_image(image, tmp_path)
    assert [line.replace("|", "").split() for line in lines] == [row.split() for row in rows]


def test_read_table_keeps_empty_cells(tmp_path):
    rows = ["Part\tJan\tFeb\tMar", "Bolts\t\t412\t7", "Nuts\t573\t\t245", "Pins\t31\t54\t"]
    lines = read_image(draw_rows(rows, (30, 220, 410, 600)), tmp_path)
    cells = [[cell.strip() for cell in line.split("|")] for line in lines]
    assert cells == [row.split("\t") for row in rows]


def test_read_table_with_long_cells_by_row(tmp_path):
    rows = [
        "Repaint the north stairwell\tMarrow and Sons, 3 March 2026",
        "Replace the boiler thermostat\tAshgrove Heating, 9 April 2026",
        "Clear the gutters of the annex\tPellam Roofing, 21 May 2026",
        "Service the passenger lift\tVertex Lifts Ltd, 2 June 2026",
    ]
    lines = read_image(draw_rows(rows, (30, 450), width=860, font_size=20), tmp_path)
    assert lines == [row.replace("\t", " ") for row in rows]


def test_read_three_columns_in_order(tmp_path):
    columns = [
        ["The harbour board met on", "the pier, which was hit by", "the winter storms. It has"],
        ["moved by several inches", "and the steps are no longer", "safe to use. Fishing crews"],
        ["asked for a pontoon so that", "they can land their catch."],
    ]
    rows = ["\t".join(column[n] for column in columns if n < len(column)) for n in range(3)]
    lines = read_image(draw_rows(rows, (30, 350, 670), width=1000, font_size=20), tmp_path)
    assert lines == [line for column in columns for line in column]


@pytest.mark.parametrize(
    "rows",
    [
        RUSSIAN,
        ["Η βιβλιοθήκη είναι κλειστή", "Πρόστιμο 250 ευρώ"],  # noqa: RUF001
        ["المكتبة مغلقة اليوم", "الغرامة 250 دينار"],
        ["Thư viện đóng cửa để sửa chữa", "Tiền phạt là 250 nghìn đồng mỗi người"],
        ["The library is closed for repairs", "Please come back on Monday", RUSSIAN[1]],
    ],
)
def test_read_reports_unsupported_script(tmp_path, rows):
    text = "\n".join(read_image(draw_rows(rows), tmp_path))
    assert "script that is not supported" in text
    assert "250" not in text


def test_read_fax_with_non_square_pixels(tmp_path):
    page = draw_rows(["Quillfeather Garden Supply", "Invoice 40417"], width=1728, font_size=22)
    fax = page.resize((1728, page.height * 98 // 204)).convert("1", dither=Image.Dither.NONE)
    fax.save(tmp_path / "fax.tif", compression="group3", dpi=(204, 98))
    assert read_lines(tmp_path / "fax.tif") == ["Quillfeather Garden Supply", "Invoice 40417"]


@pytest.mark.parametrize("region", [[0, 0, 0.005, 1], [0, 0, 1, 0.005]])
def test_read_thin_region_is_bounded(tmp_path, input_shapes, region):
    Image.new("RGB", (2000, 2000), "white").save(tmp_path / "blank.png")
    assert read_lines(tmp_path / "blank.png", region=region) == ["There is no text."]
    assert 0 < sum(map(np.prod, input_shapes)) < 3 * 2e6


def test_read_text_layer_in_unsupported_script(tmp_path):
    with rc_context({"pdf.fonttype": 42}):
        (figure := Figure()).text(0.1, 0.5, "\n".join(RUSSIAN))
        figure.savefig(tmp_path / "russian.pdf")
    assert read_lines(tmp_path / "russian.pdf") == RUSSIAN


def test_read_long_pdf_needs_little_ocr(tmp_path, input_shapes):
    lines = read_lines(write_manual(tmp_path, 70, 40))
    assert lines[lines.index("[42]") - 1] == "The fuse rating is 32 amps."
    assert sum(map(np.prod, input_shapes)) < 3 * 1e6


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_read_rotated_text_layer(tmp_path, rotation):
    content = show_text(["Tax", "Total"]) + show_text(["4.95", "48.30"], left=350)
    path = write_pdf(tmp_path / "a.pdf", [content], rotation=rotation)
    assert read_lines(path) == ["Tax 4.95", "Total 48.30"]


def test_read_pdf_region(tmp_path):
    path = write_pdf(tmp_path / "a.pdf", [show_text(["Header"]) + show_text(["Footer"], top=20)])
    assert read_lines(path, region=[0, 0.5, 1, 1]) == ["Footer"]


@pytest.mark.parametrize(
    "entry", [b"<33> <33> <0037>", b"<33> <33> <0038>", b"<7A> <7A> <0065>", b"<7A> <7A> <0021>"]
)
def test_read_character_map_with_one_error(tmp_path, entry):
    lines = [*BOILERPLATE, "The fuse rating is 32 amps.", "Size 8"]
    cmap = BROKEN_CMAP.replace(b"<21> <7A> <0024>", entry)
    path = write_pdf(tmp_path / "a.pdf", [show_text(lines, font="Broken")], cmap=cmap)
    assert read_lines(path) == lines


def test_read_replaces_wrong_invisible_text(tmp_path):
    content = show_scan(380, 45) + show_text(["Lorem ipsum dolor sit amet"], top=138, render_mode=3)
    path = write_pdf(tmp_path / "a.pdf", [content], scan=draw_rows(["Quillfeather Garden Supply"]))
    assert read_lines(path) == ["Quillfeather Garden Supply"]


@pytest.mark.parametrize("source", ["form", "annotation", "scan", "broken_map", "page_2_of_200"])
def test_find_text_that_pdf_shows(tmp_path, source):
    footer, name = show_text(BOILERPLATE, top=40), "Philippa Thorncastle"
    scan = draw_rows([name])
    arguments = {
        "form": ([footer], None, (f"/Subtype /Widget /FT /Tx /T (name) /V ({name})", name)),
        "annotation": ([footer], None, (f"/Subtype /FreeText /Contents ({name})", name)),
        "scan": ([show_scan(380, 45) + footer], scan),
        "broken_map": ([show_text([name, *BOILERPLATE], font="Broken")],),
        "page_2_of_200": ([footer, show_scan(380, 45), *[footer] * 198], scan),
    }
    write_pdf(tmp_path / "match.pdf", *arguments[source])
    write_pdf(tmp_path / "other.pdf", [footer])
    scores = score_files(tmp_path, "Thorncastle")
    assert scores["match.pdf"] > 0.95 > scores["other.pdf"]


def test_find_text_matches_whole_words(tmp_path):
    texts = {"rent": "The rent is due: 1234", "parent": "The current parent: 912 345 678"}
    for name, text in texts.items():
        write_pdf(tmp_path / f"{name}.pdf", [show_text([text, *BOILERPLATE])])
    for query in ("rent", "1234"):
        scores = score_files(tmp_path, query)
        assert scores["rent.pdf"] > 0.95 > scores["parent.pdf"]


def test_find_small_print_in_photograph(tmp_path):
    photograph = Image.open(get_sample_path("cat")).convert("RGB").resize((900, 600))
    photograph.paste(
        draw_rows(["Quillon"], width=110, font_size=14).crop((24, 20, 90, 46)), (9, 560)
    )
    photograph.save(tmp_path / "cat.png")
    assert score_files(tmp_path, "Quillon")["cat.png"] > 0.9


def test_find_cyrillic_capitals_with_latin_homoglyphs(tmp_path):
    draw_rows(["РЕСТОРАН"]).save(tmp_path / "sign.png")  # noqa: RUF001
    draw_rows(["LIBRARY"]).save(tmp_path / "other.png")
    scores = score_files(tmp_path, "ресторан")
    assert scores["sign.png"] > 0.95 > scores["other.png"]
    assert "may be Cyrillic" in read_lines(tmp_path / "sign.png")[-1]
    assert read_lines(tmp_path / "other.png") == ["LIBRARY"]


def test_find_reports_unsupported_script(tmp_path, cvr):
    draw_rows(RUSSIAN).save(tmp_path / "notice.png")
    for _ in range(2):  # The second search uses the stored transcript.
        stderr = cvr("find", "ремонт", tmp_path, "--text").err
        assert "script that is not supported" in stderr
        assert "notice.png" in stderr


def ask_as_kind(monkeypatch, kind, path, question):
    """Return the output and the reasoner's prompts, with the router's decision fixed to `kind`."""
    monkeypatch.setattr(PlannerContext, "question_type", kind)
    reasoner = ScriptedChatModel(script=lambda _: "An answer")
    context = {"reasoner": reasoner, "captioner": ScriptedChatModel(script=lambda _: "A page")}
    output = reasoning.graph.invoke({"images": [str(path)], "question": question}, context=context)
    return output, [call[-1].text for call in reasoner.calls]


@pytest.mark.parametrize("kind", ["text", "plain"])
def test_ask_long_pdf_selects_relevant_passage(tmp_path, monkeypatch, kind):
    path = write_manual(tmp_path, 120, 110)
    _, prompts = ask_as_kind(monkeypatch, kind, path, "What is the fuse rating?")
    assert "The fuse rating is 32 amps." in prompts[-1]
    assert len(prompts[-1]) < 13_000


@pytest.mark.parametrize("kind", ["text", "transcribe"])
def test_ask_reports_unsupported_script(tmp_path, monkeypatch, kind):
    draw_rows(RUSSIAN).save(tmp_path / "notice.png")
    output, _ = ask_as_kind(monkeypatch, kind, tmp_path / "notice.png", "What is the fine?")
    assert "script that is not supported" in output["answer"]


def test_multiple_choice_rejects_unsupported_script(tmp_path, monkeypatch):
    draw_rows(RUSSIAN).save(tmp_path / "notice.png")
    monkeypatch.setattr(PlannerContext, "question_type", "text")
    question = {"images": [tmp_path / "notice.png"], "question": "Fine?", "options": ["25", "250"]}
    viewer = ScriptedChatModel(script=lambda _: "A")
    with pytest.raises(UnparsedError, match="script that is not supported"):
        reasoning.graph.invoke(question, context={"viewer": viewer})


def test_trace_holds_whole_tool_result(tmp_path, cvr, endpoint):
    lines = [f"Line {number} of a notice that is long enough to be cut" for number in range(14)]
    path = write_text_image(tmp_path / "notice.png", lines)
    result = cvr("ask", path, "-q", "What is it?", "--viewer", "openai:fake", "--json")
    steps = {step["step"]: step["text"] for step in json.loads(result.out)["trace"]}
    assert lines[-1] in steps["read"]
