"""Reports show each value or answer beside the highlighted page or frame that it cites."""

import io
import re
from urllib.request import urlopen

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from cvr_llm.citations import create_citation
from cvr_llm.servers.cards import QuestionCard, build_field_cards
from cvr_llm.servers.reports import sources
from cvr_llm.servers.reports.report import render_report
from tests.helpers import write_solid_image
from tests.media.video.synthetic import get_scene_index, write_scene_video
from tests.servers.page_helpers import (
    INJECTION_PAYLOAD,
    assert_accessible_layout,
    get_natural_width,
)

BOX = [0.7, 0.8, 0.9, 0.83]


@pytest.fixture
def document(tmp_path):
    """Three white pages. Only the last has a red rectangle, at `BOX`."""
    pages = [Image.new("RGB", (600, 800), "white") for _ in range(3)]
    ImageDraw.Draw(pages[2]).rectangle((420, 640, 540, 664), "red")
    pages[0].save(tmp_path / "invoice.pdf", save_all=True, append_images=pages[1:])
    return str(tmp_path / "invoice.pdf")


def build_cards(path, fields, **evidence):
    defaults = {"confidence": {}, "citations": {}, "notes": {}, "calibrated": True, "error": None}
    return build_field_cards({"path": path, "fields": fields, **defaults, **evidence})


def load_image(frame):
    return Image.open(io.BytesIO(urlopen(frame.locator("img").get_attribute("src")).read()))


def assert_highlights_red_rectangle(frame):
    get_natural_width(frame.locator("img"))
    red_mask = load_image(frame).getchannel("G").point(lambda green: green < 128)
    image, box = (frame.locator(tag).bounding_box() for tag in ("img", "span"))
    expected = [edge * image["width"] / red_mask.width for edge in red_mask.getbbox()]
    left, top = box["x"] - image["x"], box["y"] - image["y"]
    assert [left, top, left + box["width"], top + box["height"]] == pytest.approx(expected, abs=3)


def test_values_sorted_beside_highlighted_source(open_report, document, tmp_path):
    cards = build_cards(
        document,
        {"seller": INJECTION_PAYLOAD, "vat": None, "items": [{"price": 1234.5}]},
        confidence={"seller": 0.99, "vat": 0.92, "items.0.price": 0.4},
        citations={"items.0.price": create_citation(1, page=3, box=BOX, text="1.234,50")},
        notes={"items.0.price": "Two candidates are close."},
    )
    cards += build_cards(str(tmp_path / "b.png"), {}, error=f"{tmp_path}/b.png is damaged.")
    tab = open_report(fields=cards, search_paths=[str(tmp_path)])
    expect(tab.locator("article h2")).to_have_text(["1234.5", "not found", INJECTION_PAYLOAD])
    expect(tab.locator("article").first).to_contain_text("✗ b.png is damaged.")
    row = tab.locator("article").nth(1)
    expect(row).to_have_text(
        re.compile(r"price\? 40%.*1\.234,50Two candidates.*invoice.pdf, page 3")
    )
    assert_highlights_red_rectangle(row.locator(".image-frame"))
    assert_accessible_layout(tab)
    row.get_by_role("button").click()
    assert_highlights_red_rectangle(tab.locator("#image-pane .image-frame"))
    tab.keyboard.press("ArrowRight")
    expect(tab.locator("#details h2")).to_have_text("not found")
    tab.keyboard.press("Escape")
    expect(tab.locator("article").nth(2).get_by_role("button")).to_be_focused()
    tab.get_by_role("link", name="items.price 1").click()
    expect(tab.locator("article h2")).to_have_text(["1234.5"])
    assert tmp_path.name not in (tmp_path / "report.html").read_text()


def test_images_bounded_and_omissions_stated(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_EXCERPT_COUNT", 2)
    monkeypatch.setattr(sources, "MAX_PAGE_COUNT", 1)
    cards = []
    for index in range(3):
        path = write_solid_image(tmp_path / f"{index}.png", seed=index)
        citations = {"n": create_citation(1, box=BOX)}
        cards += build_cards(
            path, {"n": index}, confidence={"n": 1 - index / 4}, citations=citations
        )
    assert render_report("", fields=cards).count(b"data:image/jpeg") == 2 + 1
    tab = open_report(fields=cards)
    expect(tab.locator("article").last).to_have_text(re.compile("0.png.*not in this report"))
    tab.locator("article button").nth(1).click()
    expect(tab.locator("#details")).to_contain_text("whole pages only")


def test_unmeasured_and_uncalibrated_confidence_marked(open_report, document):
    cards = build_cards(document, {"a": 1, "b": 2}, confidence={"a": 0.95}, calibrated=False)
    tab = open_report(fields=cards)
    expect(tab.locator("article .number")).to_have_text(["not measured", "95%, uncalibrated"])


def test_answer_cites_page_and_frame(open_report, document, tmp_path):
    video = str(write_scene_video(tmp_path / "film.mp4", [(0, 2), (1, 2), (2, 2)]))
    card = QuestionCard(
        question="Where?",
        images=[video, document],
        answer="Twice",
        confidence=0.8,
        calibrated=False,
        explanation=INJECTION_PAYLOAD,
        citations=[create_citation(2, page=3, box=BOX, text="32 A"), create_citation(1, time=5)],
        usage={"requests": 1, "input_tokens": 1200, "output_tokens": 30},
    )
    tab = open_report(questions=[card])
    for text in ("(80%, uncalibrated)", INJECTION_PAYLOAD, "1 request, 1,200 input tokens"):
        expect(tab.locator("article")).to_contain_text(text)
    captions = ["Image 2, page 3, “32 A”", "Image 1, at 0:05"]
    expect(tab.locator(".sources figcaption")).to_have_text(captions)
    page_frame, video_frame = tab.locator(".sources .image-frame").all()
    assert_highlights_red_rectangle(page_frame)
    assert get_scene_index(load_image(video_frame)) == 2
    assert_accessible_layout(tab)
