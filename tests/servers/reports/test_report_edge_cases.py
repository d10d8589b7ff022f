"""A report shows true figures and whole results, and restores its position."""

import io
import json
import re
from urllib.request import urlopen

import pytest
from PIL import Image
from playwright.sync_api import expect

from cvr_llm.servers.reports.report import FileCard, QuestionCard
from tests.helpers import COLOURS, write_class_directories, write_solid_image
from tests.servers.page_helpers import (
    assert_accessible_layout,
    build_metrics,
    get_tile_names,
)


@pytest.fixture
def image(tmp_path):
    return write_solid_image(tmp_path / "a.png")


@pytest.fixture
def file_cards(image):
    return [
        FileCard(name=f"{index}.png", path=image, label=COLOURS[index % 3], confidence=index / 400)
        for index in range(400)
    ]


def build_question(image, question="What?", **fields):
    defaults = {"descriptions": [], "options": [], "answer": "Red", "confidence": None}
    return QuestionCard(question=question, images=[image], **defaults | fields)


def write_document(path, page_count):
    """Page `index` is grey, with the value 20 * `index`."""
    first, *others = (Image.new("RGB", (60, 80), (20 * index,) * 3) for index in range(page_count))
    first.save(path, save_all=True, append_images=others)
    return str(path)


def read_page_indices(tab):
    urls = tab.locator("#image-pane img").evaluate_all("images => images.map((image) => image.src)")
    images = (Image.open(io.BytesIO(urlopen(url).read())) for url in urls)
    return [round(image.getpixel((30, 30))[0] / 20) for image in images]


def get_scroll_top(tab):
    return tab.evaluate("document.querySelector('main').scrollTop")


def test_long_tool_result_shown_whole(open_report, image):
    text = "\n".join(f"Item {index}    {index}.00" for index in range(500))
    tab = open_report(questions=[build_question(image, trace=[{"step": "read", "text": text}])])
    assert tab.locator("dd").first.inner_text() == text
    assert_accessible_layout(tab)


def test_link_to_late_file_keeps_order(open_report, file_cards):
    tab = open_report("#large=250", files=file_cards)
    expect(tab.locator("#details p")).to_have_text("249.png ")
    tab.keyboard.press("ArrowRight")
    tab.reload()
    expect(tab.locator("#details p")).to_have_text("250.png ")
    tab.keyboard.press("Escape")
    expect(tab.get_by_title("250.png")).to_be_in_viewport()
    assert get_tile_names(tab)[:251] == [f"{index}.png" for index in range(251)]


def test_back_and_reload_restore_position(open_report, file_cards):
    tab = open_report(files=file_cards)
    while len(get_tile_names(tab)) < 200:
        tab.keyboard.press("End")
    tab.get_by_title("180.png").scroll_into_view_if_needed()
    scroll_top = get_scroll_top(tab)
    tab.get_by_role("link", name="green").click()
    expect(tab.locator(".tile").first).to_have_attribute("title", "1.png")
    assert get_scroll_top(tab) == 0
    for navigate in (tab.go_back, tab.reload):
        navigate()
        expect(tab.get_by_title("180.png")).to_be_in_viewport()
        assert get_scroll_top(tab) == pytest.approx(scroll_top, abs=2)


def test_close_large_view_after_first_page_of_questions(open_report, image):
    questions = [build_question(image, f"Question {index}?") for index in range(100)]
    tab = open_report("#large=70.1", questions=questions)
    tab.keyboard.press("ArrowRight")
    tab.keyboard.press("Escape")
    article = tab.locator("article", has_text="Question 70?")
    expect(article.get_by_role("button")).to_be_focused()
    expect(article).to_be_in_viewport()
    tab.reload()
    expect(article).to_be_in_viewport()


def test_tag_figures_match_bars(open_report, image):
    row = {"path": image, "tags": ["lotus"], "scores": {"lotus": 0.9749, "rose": 0.23}}
    tab = open_report("#large=1", rows=[row])
    expect(tab.locator("#details h2")).to_have_text("lotus 97%")
    expect(tab.locator(".ranking > *")).to_have_text(["lotus97%", "rose23%"])
    expect(tab.locator(".tile")).to_have_text("lotus 97%a.png")


@pytest.mark.parametrize("suffix", ["pdf", "tiff"])
def test_document_shows_every_page(open_report, tmp_path, suffix):
    path = write_document(tmp_path / f"manual.{suffix}", 12)
    rows = [{"path": path, "label": "manual"}]
    for contents in ({"rows": rows}, {"questions": [build_question(path)]}):
        tab = open_report(**contents)
        expect(tab.locator("main")).to_contain_text("12 pages")
        tab.locator("main img").click()
        assert read_page_indices(tab) == list(range(12))
        tab.keyboard.press("PageDown")
        expect(tab.get_by_text("Page 2 of 12")).to_be_in_viewport()
    assert_accessible_layout(tab)


def test_omitted_pages_stated(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr("cvr_llm.servers.reports.document_pages.MAX_PAGES_PER_REPORT", 5)
    paths = [write_document(tmp_path / f"{name}.pdf", 3) for name in "abc"]
    tab = open_report("#large=1", rows=[{"path": path, "label": "manual"} for path in paths])
    expect(tab.get_by_text("Page 3 of 3")).to_be_attached()
    for notice in ("2 evenly spaced pages of this document", "only the first page"):
        tab.keyboard.press("ArrowRight")
        expect(tab.locator("#details")).to_contain_text(notice)


def test_confusion_without_prediction_lists_files(open_url, cvr, tmp_path):
    directory = write_class_directories(tmp_path / "in", images_per_class=1)
    choices = {"red/red-0.png": None, "green/green-0.png": [], "blue/blue-0.png": 1}
    lines = [json.dumps({"id": key, "choice": choice}) for key, choice in choices.items()]
    (tmp_path / "mine.jsonl").write_text("\n".join(lines))
    cvr("eval", directory, "--predictions", tmp_path / "mine.jsonl", "--out", tmp_path / "out")
    tab = open_url((tmp_path / "out" / "report.html").as_uri())
    for color in COLOURS:
        tab.get_by_label("Confusions").get_by_role("link").filter(
            has_text=re.compile(f"^{color}")
        ).click()
        expect(tab.locator(".tile")).to_have_attribute("title", f"{color}/{color}-0.png")


def test_search_normalizes_names(open_report, image):
    file_names = ["IMG_55065.jpg", "cafe\u0301 noir.jpg", "\u1112\u1161\u11ab.jpg", "Straße-7.jpg"]
    tab = open_report(files=[FileCard(name=name, path=image, label="x") for name in file_names])
    queries = {"img 55065": 0, "55065 img": 0, "img55065": 0, "café": 1, "CAFE_noir": 1}
    for query, index in (queries | {"\ud55c": 2, "strasse 7": 3}).items():
        tab.get_by_label("Search").fill(query)
        assert get_tile_names(tab) == [file_names[index]]


def test_significance_corrected_for_multiple_comparisons(open_report):
    differences = {"b - a": (4.2, 0.2, 8.2), "c - a": (10, 6, 14), "c - b": (5.8, 1.8, 9.8)}
    tab = open_report(metrics=build_metrics({"a": 50, "b": 54.2, "c": 60}, differences))
    expect(tab.locator(".comparisons b")).to_have_text(
        ["Could be chance, among 3 comparisons:", "A real difference:"]
    )
