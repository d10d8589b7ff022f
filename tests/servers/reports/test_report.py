"""End-to-end tests of reports in Chromium."""

import re
from pathlib import Path
from urllib.request import urlopen

import pytest
from PIL import Image
from playwright.sync_api import expect

from cvr_llm.servers.reports.report import FileCard, QuestionCard
from tests.helpers import (
    REMOTE_MODEL_FLAGS,
    get_sample_path,
    write_class_directories,
    write_items,
    write_solid_image,
    write_text_image,
)
from tests.media.video.synthetic import get_scene_index, write_scene_video
from tests.servers.page_helpers import (
    INJECTION_PAYLOAD,
    assert_accessible_layout,
    build_metrics,
    get_natural_width,
    get_tile_names,
)


@pytest.fixture
def build_card(tmp_path):
    path = write_solid_image(tmp_path / "a.png")
    return lambda name, label, **fields: FileCard(name=name, path=path, label=label, **fields)


def test_eval_report_metrics_and_mistakes_filter(open_url, cvr, tmp_path):
    write_solid_image(
        write_class_directories(tmp_path / "in") / "red" / "<b>really blue.png", "blue", 9
    )
    cvr("eval", tmp_path / "in", "--method", "template", "--out", tmp_path / "out")
    tab = open_url((tmp_path / "out" / "report.html").as_uri())
    expect(tab.locator("#overview")).to_contain_text("85.7")
    assert_accessible_layout(tab)
    tab.get_by_label("Mistakes only").check()
    expect(tab.locator(".tile")).to_have_text(re.compile("blue.*<b>really blue.png✗ is red"))
    tab.locator(".tile").click()
    expect(tab.locator(".ranking > *")).to_have_count(3)
    assert get_natural_width(tab.locator("#image-pane img")) == 32
    assert_accessible_layout(tab)


def test_model_output_escaped(open_url, cvr, endpoint, tmp_path):
    endpoint.script = lambda text: "A" if "with the letter" in text else INJECTION_PAYLOAD
    cvr(
        "ask",
        "sample:cat",
        "-q",
        INJECTION_PAYLOAD,
        "--report",
        tmp_path / "ask.html",
        *REMOTE_MODEL_FLAGS,
    )
    cvr(
        "eval",
        write_items(tmp_path, 2),
        "--method",
        "paper",
        "--out",
        tmp_path / "out",
        *REMOTE_MODEL_FLAGS,
    )
    for path in (tmp_path / "ask.html", tmp_path / "out" / "report.html"):
        tab = open_url(path.as_uri())
        expect(tab.locator("main")).to_contain_text(INJECTION_PAYLOAD)
        assert tab.locator("img[src=x]").count() == 0
    assert_accessible_layout(tab)


def test_step_boxes_in_thumbnail_and_large_view(open_report):
    step = {"step": "locate", "text": "1 of cat", "picture": 0, "boxes": [[0.5, 0.25, 1, 0.75]]}
    inputs = {
        "question": "Where?",
        "images": [get_sample_path("cat")],
        "descriptions": [],
        "options": [],
    }
    tab = open_report(
        questions=[QuestionCard(**inputs, answer="Right", confidence=None, trace=[step])]
    )
    for frame in (tab.locator("dd .image-frame"), tab.locator("#image-pane .image-frame")):
        get_natural_width(frame.locator("img"))
        image, box = (frame.locator(tag).bounding_box() for tag in ("img", "span"))
        assert box["x"] == pytest.approx(image["x"] + image["width"] / 2, abs=1)
        assert box["height"] == pytest.approx(image["height"] / 2, abs=1)
        frame.click()
    expect(tab.locator("#details")).to_contain_text("locate: 1 of cat")
    tab.keyboard.press("Escape")
    expect(tab.locator("dd button")).to_be_focused()


def test_large_view_keyboard_navigation_and_zoom(open_report, tmp_path):
    top = [{"label": "letter", "confidence": 0.6}, {"label": "receipt", "confidence": 0.3}]
    paths = [
        write_text_image(tmp_path / f"{'long name ' * 12}{index}.png", ["Dear reader"])
        for index in range(2)
    ]
    tab = open_report(rows=[{"path": path, **top[0], "top": top} for path in paths])
    expect(tab.locator(".tile")).to_have_count(2)
    for key in ("ArrowRight", "Enter"):
        tab.keyboard.press(key)
    expect(tab.locator("#details")).to_contain_text(Path(paths[1]).name)
    expect(tab.locator(".ranking > *")).to_have_text(["letter60%", "receipt30%"])
    assert get_natural_width(tab.locator("#image-pane img")) == 800
    tab.keyboard.press("ArrowLeft")
    tab.reload()
    expect(tab.locator("#details")).to_contain_text(Path(paths[0]).name)
    tab.keyboard.press("z")
    assert tab.locator("#image-pane img").bounding_box()["width"] > 2000
    tab.go_back()
    expect(tab.locator("#large-view")).to_be_hidden()


def test_back_restores_method_and_filter(open_report, build_card):
    cards = [build_card("by a", "cat", truth="dog", method="a")]
    cards += [
        build_card(f"{label} by b", label, truth="dog", method="b") for label in ("cat", "dog")
    ]
    tab = open_report(files=cards, metrics=build_metrics({"a": 0, "b": 50}, {}))
    tab.get_by_label("Method").select_option("b")
    tab.get_by_label("Mistakes only").check()
    tab.goto("about:blank")
    tab.go_back()
    expect(tab.locator(".tile")).to_have_attribute("title", "cat by b")
    expect(tab.get_by_label("Method")).to_have_value("b")
    expect(tab.get_by_label("Mistakes only")).to_be_checked()
    for _ in range(2):
        tab.go_back()
    expect(tab.locator(".tile")).to_have_attribute("title", "by a")
    expect(tab.get_by_label("Method")).to_have_value("a")


def test_confusions_include_every_mistake(open_report, build_card):
    cards = [
        build_card(f"{index}", f"label {index + 1}", truth=f"label {index}") for index in range(100)
    ]
    cards += [
        build_card(f"owl {index}", "owl" if index < 5 else "hawk", truth="owl")
        for index in range(10)
    ]
    cards += [build_card("owl 10", None, truth="owl", error="Damaged")]
    tab = open_report(files=cards)
    confusions = tab.get_by_label("Confusions")
    while tab.locator("nav .list-action").count():
        tab.locator("nav .list-action").first.dispatch_event("click")
    counts = confusions.locator(".number").all_inner_texts()
    assert sum(int(count.split()[0]) for count in counts) == 106
    expect(tab.get_by_role("link", name="owl 5 of 11", exact=True)).to_be_visible()
    expect(confusions.get_by_role("link").first).to_have_text("owl predicted as hawk5 of 11")
    confusions.get_by_role("link").first.click()
    expect(tab.locator(".tile")).to_have_count(5)
    assert get_tile_names(tab) == [f"owl {index}" for index in range(5, 10)]


def test_sort_filter_and_search(open_report, build_card):
    files = [("vacation/a.jpg", "dog", 0.7), ("b.jpg", "cat", 0.9), ("my_cat.jpg", "dog", 0.4)]
    tab = open_report(
        files=[build_card(name, label, confidence=confidence) for name, label, confidence in files]
    )
    assert get_tile_names(tab) == ["my_cat.jpg", "vacation/a.jpg", "b.jpg"]
    tab.get_by_label("Order").select_option("sure")
    assert get_tile_names(tab) == ["b.jpg", "vacation/a.jpg", "my_cat.jpg"]
    tab.get_by_label("Search").fill("Cat")
    assert get_tile_names(tab) == ["b.jpg", "my_cat.jpg"]
    tab.get_by_role("link", name="dog 2").click()
    expect(tab.locator(".tile")).to_have_attribute("title", "my_cat.jpg")
    tab.get_by_label("Search").fill("[(\\")
    expect(tab.get_by_text("No files here.")).to_be_visible()


def test_difference_significance_text(open_report):
    differences = {"b - a": (-10, -14, -6), "c - a": (1, -2, 4), "c - b": (11, 7, 15)}
    tab = open_report(metrics=build_metrics({"a": 60, "b": 50, "c": 61}, differences))
    expect(tab.locator(".comparisons p")).to_have_text(
        [
            "A real difference: a is ahead of b by 10.0 points of top1"
            " (95% interval 6.0 to 14.0, on 200 pairs).",
            "Could be chance: c is ahead of a by 1.0 points of top1"
            " (95% interval -2.0 to 4.0, on 200 pairs).",
        ]
    )


def test_file_listed_under_each_tag(open_report, tmp_path):
    scores = {"both": {"cat": 0.9, "dog": 0.6}, "neither": {"cat": 0.1, "dog": 0.2}}
    tags = {"both": ["cat", "dog"], "neither": []}
    paths = {name: write_solid_image(tmp_path / f"{name}.png") for name in tags}
    tab = open_report(
        rows=[{"path": paths[name], "tags": tags[name], "scores": scores[name]} for name in tags]
    )
    expect(tab.locator(".tile")).to_have_text(["cat 90%, dog 60%both.png", "No tagsneither.png"])
    expect(tab.get_by_label("Labels").get_by_role("link")).to_have_text(
        ["cat1", "dog1", "No tags1"]
    )


def test_lazy_rendering_and_scroll_reset(open_report, build_card):
    cards = [
        build_card(f"{index}.png", f"label {index % 10}", confidence=1 - index / 1e4)
        for index in range(10_000)
    ]
    tab = open_report(title=INJECTION_PAYLOAD, files=cards)
    assert tab.title() == INJECTION_PAYLOAD
    assert get_tile_names(tab)[0] == "9999.png"
    rendered_count = len(get_tile_names(tab))
    assert rendered_count < 300
    tab.keyboard.press("End")
    expect(tab.locator(".tile").nth(rendered_count)).to_be_attached()
    tab.get_by_role("link", name="label 3").click()
    expect(tab.locator(".tile").first).to_have_attribute("title", "9993.png")
    assert tab.evaluate("document.querySelector('main').scrollTop") == 0


@pytest.mark.parametrize("fields", [{"score": 0.9}, {"label": "cat", "confidence": 0.9}])
def test_video_segment_order_and_thumbnails(open_report, tmp_path, fields):
    video = str(write_scene_video(tmp_path / "film.mp4", [(0, 2), (1, 2), (2, 2)]))
    tab = open_report(
        rows=[{"path": video, "start": start, "end": start + 2, **fields} for start in (4, 0, 2)]
    )
    expect(tab.locator(".tile .time-range")).to_have_text(["0:04-0:06", "0:00-0:02", "0:02-0:04"])
    urls = tab.locator(".tile img").evaluate_all("images => images.map((image) => image.src)")
    assert [get_scene_index(Image.open(urlopen(url))) for url in urls] == [2, 0, 1]
