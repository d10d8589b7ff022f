"""End-to-end tests of the review page in Chromium, checked against the stored corrections."""

import csv
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from playwright.sync_api import expect

from tests.helpers import COLOURS, write_solid_image
from tests.servers.page_helpers import (
    INJECTION_PAYLOAD,
    ORDER_BY_PATH,
    assert_accessible_layout,
    expect_decided_count,
    expect_tile_labels,
    get_natural_width,
    get_tile,
    press_keys,
    read_stored_labels,
    wait_until_loaded,
)


def test_new_label_propagates_and_undo_reverts(open_url, start_review):
    tab = wait_until_loaded(open_url(start_review() + ORDER_BY_PATH))
    press_keys(tab, "End", "l")
    tab.keyboard.type("k9\n")
    press_keys(tab, "Home")  # While the request is pending.
    expect_tile_labels(tab, "blue", "green", "k9")
    expect(tab.get_by_role("status")).to_have_text(
        "✓ Saved red-2.png as k9. 2 other files followed."
    )
    assert read_stored_labels() == {"red-2": {"k9"}}
    expect(tab.get_by_label("Labels").get_by_role("link")).to_have_text(
        ["red0", "green3", "blue3", "k93", "none of these0"]
    )
    press_keys(tab, "Control+z")
    expect_tile_labels(tab, "blue", "green", "red")
    expect(get_tile(tab, "red-2")).to_be_focused()
    expect(tab.get_by_role("button", name="Undo")).to_be_disabled()
    assert read_stored_labels() == {}


def test_accept_reject_and_select_shortcuts(open_url, start_review):
    tab = wait_until_loaded(open_url(start_review() + ORDER_BY_PATH))
    second_label = tab.locator("#top-labels button span").nth(2).inner_text()
    press_keys(tab, "2", "a", "n", "Shift+ArrowRight", "ArrowRight", "ArrowRight", "x", "l")
    tab.keyboard.type("E")
    expect(tab.locator(".suggestions button")).to_have_text(["red", "green", "blue", "Add “E”"])
    press_keys(tab, "ArrowDown", "Enter")
    expect_decided_count(tab, 6)
    selected_labels = {stem: {"green"} for stem in ("green-0", "green-1", "red-0")}
    assert (
        read_stored_labels().items()
        >= ({"blue-0": {second_label}, "blue-2": set()} | selected_labels).items()
    )
    expect(tab.get_by_role("option", selected=True).and_(tab.locator(".tile"))).to_have_count(0)
    press_keys(tab, "Control+a", "Escape", "Control+a", "a")
    expect_decided_count(tab, 9)


def test_mouse_range_relabel_and_accept(open_url, start_review):
    tab = wait_until_loaded(open_url(start_review() + ORDER_BY_PATH))
    tab.get_by_role("button", name="Add a label").click()
    tab.keyboard.type("sky\n")
    expect(tab.get_by_role("link", name="sky")).to_be_visible()
    get_tile(tab, "blue-0").locator(".checkmark").click()
    get_tile(tab, "blue-2").click(modifiers=["Shift"])
    get_tile(tab, "blue-1").click()
    tab.get_by_role("button", name="Another label").click()
    tab.get_by_role("dialog").get_by_role("button", name="sky").click()
    expect_decided_count(tab, 2)
    get_tile(tab, "red-1").locator("img").click()
    tab.get_by_role("button", name="Accept").click()
    expect(tab.locator("#details")).not_to_contain_text("red-1")
    assert read_stored_labels() == {"blue-0": {"sky"}, "blue-2": {"sky"}, "red-1": {"red"}}
    tab.get_by_role("button", name="Undo").click()
    expect(tab.locator("#details")).to_contain_text("red-1")
    tab.locator("#details button", has_text="green").click()
    expect_decided_count(tab, 3)
    assert read_stored_labels()["red-1"] == {"green"}


def test_review_order_covers_each_class_first(open_url, start_review):
    tab = wait_until_loaded(open_url(start_review(["k1", "k2", "k3"])))
    press_keys(tab, "Enter")
    assert get_natural_width(tab.locator("#image-pane img")) == 32
    for label in ("k1", "k2", "k3"):
        file_name = tab.locator("#details p").inner_text()
        press_keys(tab, "l")
        tab.keyboard.type(f"{label}\n")
        expect(tab.locator("#details p")).not_to_have_text(file_name)
    assert {name.split("-")[0] for name in read_stored_labels()} == set(COLOURS)
    press_keys(tab, "r")
    expect(tab.locator(".tile .good")).to_have_count(3)
    expect(tab.locator(".tile").nth(6)).to_contain_text("decided")


def test_digit_toggles_tag(open_url, start_review):
    tab = wait_until_loaded(open_url(start_review(tags=True, detector=False) + ORDER_BY_PATH))
    press_keys(tab, "n", "ArrowLeft")
    expect(get_tile(tab, "blue-0")).to_contain_text("No tags")
    tags = tab.locator("#top-labels button span:first-of-type").all_inner_texts()
    press_keys(tab, "2", "3", "1", "2")
    expect(tab.get_by_role("status")).to_contain_text(f"Removed “{tags[1]}” from blue-0.png.")
    expect(tab.locator("#top-labels [aria-pressed=true]")).to_have_count(2)
    assert read_stored_labels() == {"blue-0": set(tags[::2])}


def test_reload_and_back_restore_filters(open_url, start_review):
    tab = wait_until_loaded(open_url(start_review() + ORDER_BY_PATH))
    press_keys(tab, "a", "/")
    tab.keyboard.type("plain green\n")
    expect(tab.locator(".tile b").first).to_have_text("green")
    tab.get_by_role("link", name="red 3").click()
    expect_tile_labels(tab, "red")
    press_keys(tab, "Space")
    file_name = tab.locator("#details p").inner_text()
    tab.reload()
    expect(tab.locator("#details p")).to_have_text(file_name)
    expect(tab.get_by_role("searchbox")).to_have_value("plain green")
    expect_decided_count(tab, 1)
    for _ in range(3):
        tab.go_back()
    expect_tile_labels(tab, "blue", "green", "red")
    press_keys(tab, "]")
    expect(tab.locator(".tile")).to_have_count(8)
    tab.get_by_label("Order").select_option("confidence")
    expect(tab.locator(".tile").first).not_to_have_attribute("title", re.compile("blue-1"))
    percentages = [int(text[:-1]) for text in tab.locator(".tile .number").all_inner_texts()]
    assert percentages == sorted(percentages)


def test_decisions_sync_between_tabs(open_url, start_review):
    url = start_review([*COLOURS, "k9"]) + ORDER_BY_PATH
    first_tab, second_tab = wait_until_loaded(open_url(url)), wait_until_loaded(open_url(url))
    press_keys(first_tab, "l", "k", "Enter")
    expect_tile_labels(second_tab, "k9", "green", "red")
    press_keys(second_tab, "End", "a")
    expect_decided_count(first_tab, 2)
    assert read_stored_labels() == {"blue-0": {"k9"}, "red-2": {"red"}}


def test_export_table_tree_and_sidecars(open_url, start_review, image_directory, tmp_path):
    tab = wait_until_loaded(open_url(start_review() + ORDER_BY_PATH))
    press_keys(tab, "n", "e")
    with tab.expect_download() as download:
        press_keys(tab, "Enter")
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert download.value.suggested_filename == "labels.csv"
    assert (len(rows), rows[0]["label"]) == (9, "none of these")
    tab.get_by_role("button", name="Export").click()
    tab.get_by_role("button", name="Sort into directories").click()
    expect(tab.get_by_role("status")).to_have_text(f"✓ Sorted into {tmp_path / 'tree'}.")
    assert (tmp_path / "tree" / "none of these" / "blue-0.png").exists()
    (image_directory / "red" / "red-0.png.xmp").write_text("not XML")
    tab.get_by_role("button", name="Export").click()
    tab.get_by_role("button", name="Write XMP sidecars").click()
    expect(tab.locator("footer")).to_contain_text("red-0.png.xmp is left unchanged")
    assert "<rdf:li>red</rdf:li>" in (image_directory / "red" / "red-1.png.xmp").read_text()
    assert not (image_directory / "blue" / "blue-0.png.xmp").exists()


def test_layout_and_escaping_in_every_view(open_url, start_review, image_directory):
    name = "<img src=x onerror=alert(1)>" + "long" * 40
    write_solid_image(image_directory / f"{name}.png", "yellow")
    (image_directory / "<i>broken.png").write_text("not an image")
    tab = wait_until_loaded(
        open_url(start_review([*COLOURS, INJECTION_PAYLOAD]) + ORDER_BY_PATH), file_count=10
    )
    tab.get_by_text("1 file cannot be read").click()
    expect(tab.locator("details")).to_contain_text("<i>broken.png")
    press_keys(tab, "Home", "l", "<", "Enter", "x")
    expect(tab.get_by_role("status")).to_contain_text(f"{name}.png as {INJECTION_PAYLOAD}")
    assert_accessible_layout(tab)
    for keys in (["Home", "Enter"], ["l"], ["Escape", "e"], ["Escape", "?"]):
        press_keys(tab, *keys)
        assert_accessible_layout(tab)
    assert tab.locator("img[src=x], i").count() == 0


@contextmanager
def run_review_command(working_directory, *arguments):
    """Run `cvr review`, and yield its process and URL. BROWSER=echo prints the single-use URL."""
    script = "from cvr_llm.cli.main import main; main()"
    command = [sys.executable, "-c", script, "review", *arguments]
    with subprocess.Popen(
        command, cwd=working_directory, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url, single_use_url = (process.stdout.readline().strip() for _ in range(2))
            with urlopen(single_use_url) as response:
                assert response.url == url != single_use_url
            with pytest.raises(HTTPError, match="403"):
                urlopen(single_use_url)
            yield process, url
        finally:
            process.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C as a signal")
def test_killed_server_shows_alert_and_keeps_decisions(
    open_url, image_directory, tmp_path, monkeypatch
):
    monkeypatch.setenv("BROWSER", "echo")
    (tmp_path / "reviewed").mkdir()
    arguments = ("photos", "--labels", "red,green,blue")
    with run_review_command(tmp_path, *arguments) as (process, url):
        tab = wait_until_loaded(open_url(url + ORDER_BY_PATH))
        press_keys(tab, "n")
        expect_decided_count(tab, 1)
        process.kill()
        process.wait()
        press_keys(tab, "a")
        expect(tab.get_by_role("alert")).to_contain_text("The server has stopped")
        expect(tab.get_by_role("status")).to_contain_text("blue-1.png may not be saved")
        expect(tab.locator(".tile .good")).to_have_count(1)
        assert_accessible_layout(tab)
    with run_review_command(tmp_path, *arguments) as (process, url):
        tab = wait_until_loaded(open_url(url + "#decided=yes"))
        expect(tab.locator(".tile")).to_have_text("none of theseblue-0.png✓ decided")
        press_keys(tab, "e")
        expect(tab.get_by_role("dialog")).to_contain_text(str(tmp_path / "reviewed (2)"))
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        expect(tab.locator("#disconnected")).to_be_visible()
