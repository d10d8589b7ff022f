"""A report contains no absolute path."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from cvr_llm.servers.reports.redaction import PathRedactor, deduplicate_names
from cvr_llm.servers.reports.report import QuestionCard, render_report, write_report
from tests.helpers import REMOTE_MODEL_FLAGS, write_class_directories, write_solid_image
from tests.servers.page_helpers import (
    build_metrics,
    get_tile_names,
)


@pytest.fixture
def directory(tmp_path):
    return write_class_directories(tmp_path / "private client" / "photos", images_per_class=1)


def assert_no_private_path(html, tmp_path):
    assert "private client" not in html
    assert tmp_path.name not in html


def test_classify_report_relative_paths(open_url, cvr, directory, tmp_path):
    (directory / "broken.png").write_text("not an image")
    cvr("classify", directory, "--labels", "red,blue", "--report", tmp_path / "report.html")
    assert_no_private_path((tmp_path / "report.html").read_text(), tmp_path)
    tab = open_url((tmp_path / "report.html").as_uri() + "#order=given")
    assert get_tile_names(tab) == [
        "blue/blue-0.png",
        "broken.png",
        "green/green-0.png",
        "red/red-0.png",
    ]
    tab.get_by_label("Search").fill("private")
    expect(tab.locator(".tile")).to_have_count(0)


def test_find_like_report_title(cvr, directory, tmp_path):
    example = write_solid_image(directory.parent / "Client Files" / "example.png")
    cvr("find", directory, "--like", example, "--report", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert "<title>cvr find: example.png</title>" in html
    assert_no_private_path(html, tmp_path)


def test_eval_report_absolute_ids(cvr, directory, tmp_path):
    rows = [{"image": str(path), "labels": [path.parent.name]} for path in directory.glob("*/*")]
    (tmp_path / "tags.jsonl").write_text("\n".join(map(json.dumps, rows)))
    predictions = {"id": rows[0]["image"], "tags": ["red"], "scores": {"red": 0.9}}
    (tmp_path / "mine.jsonl").write_text(json.dumps(predictions))
    arguments = ("--predictions", tmp_path / "mine.jsonl", "--out", tmp_path / "out")
    cvr("eval", tmp_path / "tags.jsonl", *arguments)
    html = (tmp_path / "out" / "report.html").read_text()
    assert '"red/red-0.png"' in html
    assert_no_private_path(html, tmp_path)


def test_ask_report_trace(cvr, endpoint, directory, tmp_path):
    image = directory / "red" / "red-0.png"
    endpoint.script = lambda text: "Red."
    cvr(
        "ask", image, "-q", "What is it?", "--report", tmp_path / "report.html", *REMOTE_MODEL_FLAGS
    )
    assert_no_private_path((tmp_path / "report.html").read_text(), tmp_path)


def test_errors_and_method_names(open_url, directory, tmp_path):
    image = str(directory / "red" / "red-0.png")
    first, second = (f"auto clip={tmp_path}/{name}/encoder" for name in "ab")
    metrics = build_metrics({first: 60, second: 50}, {f"{second} - {first}": (-10, -14, -6)})
    metrics["work"][first]["commonest_errors"] = {f"Cannot open {image}": 1}
    card = QuestionCard(
        question="What is in /etc/hosts?",
        images=[image],
        descriptions=[],
        options=[],
        answer="",
        confidence=None,
        trace=[{"step": "read", "text": f"Cannot open '{image}'"}],
        error=f"Cannot open '{image}'",
        method=first,
    )
    write_report(tmp_path / "report.html", "Report", metrics=metrics, questions=[card])
    assert_no_private_path((tmp_path / "report.html").read_text(), tmp_path)
    tab = open_url((tmp_path / "report.html").as_uri())
    expect(tab.locator("article h2")).to_have_text("What is in /etc/hosts?")
    expect(tab.locator("article .bad")).to_have_text("✗ Cannot open 'red-0.png'")
    expect(tab.locator(".comparisons")).to_contain_text("is ahead of auto clip=encoder (2)")


def test_render_search_paths(directory, tmp_path):
    other = write_solid_image(tmp_path / "backup" / "photos" / "a.png")
    rows = [{"path": path, "label": "red"} for path in (str(directory / "red/red-0.png"), other)]
    assert b'"red/red-0.png"' in render_report("", rows=rows[:1], search_paths=[str(directory)])
    html = render_report(
        "", rows=rows, search_paths=[str(directory), str(tmp_path / "backup/photos")]
    )
    assert b'"photos/red/red-0.png"' in html
    assert b'"photos (2)/a.png"' in html


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("No such file: '/srv/data/a.png'", "No such file: 'a.png'"),
        ("hf:/srv/models/viewer failed", "hf:viewer failed"),
        ("Cannot load file:///srv/data/a.png", "Cannot load a.png"),
        (r"Cannot open C:\Users\ann\a.png", "Cannot open a.png"),
        (r"Cannot open \\server\share\a.png", "Cannot open a.png"),
        ("https://example.com/v1/chat returned 500", "https://example.com/v1/chat returned 500"),
        ("cats/and/dogs, 1/2/2020, a / b", "cats/and/dogs, 1/2/2020, a / b"),
    ],
)
def test_redact_message(message, expected):
    assert PathRedactor([]).redact_message(message) == expected


@given(st.dictionaries(st.text(max_size=3), st.sampled_from(["a", "a (2)", "b"])))
def test_deduplicate_names_unique(names_by_key):
    unique_names = deduplicate_names(names_by_key)
    assert list(unique_names) == list(names_by_key)
    assert len(set(unique_names.values())) == len(names_by_key)
