"""The review page acts only on state that it shows, and shows every error."""

import csv
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from cvr_llm.media.files import compute_content_hash
from cvr_llm.storage import corrections
from cvr_llm.storage.corrections import Correction
from tests.helpers import COLOURS, get_sample_path, write_class_directories, write_solid_image
from tests.servers.page_helpers import (
    ORDER_BY_PATH,
    assert_accessible_layout,
    expect_decided_count,
    expect_tile_labels,
    get_tile,
    get_tile_names,
    press_keys,
    read_stored_labels,
    wait_until_loaded,
)


@pytest.fixture
def tab(open_url, start_review):
    return wait_until_loaded(open_url(start_review() + ORDER_BY_PATH))


@pytest.fixture
def paginated_tab(open_url, start_review, image_directory):
    """A review of 75 files, of which 60 are loaded at first."""
    write_class_directories(image_directory, images_per_class=25)
    return wait_until_loaded(open_url(start_review() + ORDER_BY_PATH), file_count=75)


def expect_status(tab, text):
    expect(tab.get_by_role("status")).to_contain_text(text)


def expect_label_list(tab, *labels):
    names = tab.get_by_label("Labels").locator("a > :first-child")
    expect(names).to_have_text([*labels, "none of these"])


def type_label(tab, label):
    press_keys(tab, "l")
    tab.keyboard.type(f"{label}\n")


def download_labels(tab):
    press_keys(tab, "e")
    with tab.expect_download() as download:
        tab.get_by_role("button", name="CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    return {row["path"].rpartition("/")[2]: row["label"] for row in rows}


def store_externally(path, label):
    correction = Correction(compute_content_hash(path), str(path), (label,), COLOURS)
    corrections.replace_corrections(corrections.read_corrections([correction.hash]), [correction])


def edit_label(tab, label, new_name=None):
    tab.get_by_role("button", name="Rename or remove").click()
    dialog = tab.get_by_role("dialog")
    dialog.get_by_label("Label", exact=True).select_option(label)
    dialog.get_by_label("New name").fill(new_name or "")
    dialog.get_by_role("button", name="Rename" if new_name else "Remove").click()


def test_export_error_shown(tab, tmp_path):
    (tmp_path / "tree").write_text("a file")
    press_keys(tab, "e")
    tab.get_by_role("button", name="Sort into").click()
    expect_status(tab, re.compile("✗ The export failed.*tree"))


@pytest.mark.parametrize(
    ("action", "keys"),
    [
        ("table", ["e", "Enter"]),
        ("undo", ["u"]),
        ("add-label", ["+", "k", "Enter"]),
        ("files*", ["r"]),
        ("revision*", []),
    ],
)
def test_request_error_shown(tab, action, keys):
    tab.route(f"**/{action}", lambda route: route.fulfill(status=500, body="Storage error"))
    press_keys(tab, *keys)
    expect_status(tab, "Storage error")


def test_unexpected_server_error_shown(tab, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(corrections, "replace_corrections", raise_disk_full)
    type_label(tab, "k9")
    expect_status(tab, "No space left on device")
    tab.reload()
    expect_label_list(tab, *COLOURS)


def test_error_survives_later_success(tab):
    tab.route("**/decide", lambda route: route.fulfill(status=400, body="Locked"), times=1)
    press_keys(tab, "a", "a")
    expect_status(tab, "✓ Saved blue-1.png")
    expect(tab.locator("footer")).to_contain_text("blue-0.png may not be saved. Locked")
    assert_accessible_layout(tab)
    tab.get_by_role("button", name="Dismiss").click()
    expect(tab.locator("footer")).not_to_contain_text("Locked")


def test_failed_filter_clears_tiles(tab):
    tab.route("**/files*", lambda route: route.fulfill(status=400, body="Locked"))
    tab.get_by_role("link", name="red 3").click()
    expect(tab.locator(".tile")).to_have_count(0)
    expect(tab.get_by_text("could not be loaded")).to_be_visible()


def test_undo_removes_new_label(tab):
    type_label(tab, "bleu")
    expect_label_list(tab, *COLOURS, "bleu")
    expect_decided_count(tab, 1)
    tab.get_by_role("link", name="bleu").click()
    press_keys(tab, "u")
    expect_label_list(tab, *COLOURS)
    expect_tile_labels(tab, "blue", "green", "red")
    assert read_stored_labels() == {}


def test_rename_merge_remove_label(tab):
    type_label(tab, "k8")
    expect_decided_count(tab, 1)
    edit_label(tab, "k8", "k9")
    expect_tile_labels(tab, "k9", "green", "red")
    assert read_stored_labels() == {"blue-0": {"k9"}}
    edit_label(tab, "k9", "Blue")
    expect_label_list(tab, *COLOURS)
    assert read_stored_labels() == {"blue-0": {"blue"}}
    edit_label(tab, "blue")
    expect_status(tab, "Removed “blue”, and the decision for it on 1 file.")
    assert read_stored_labels() == {}
    press_keys(tab, "u", "u")
    expect_tile_labels(tab, "k9", "green", "red")
    assert read_stored_labels() == {"blue-0": {"k9"}}


def test_another_tag_only_adds(open_url, start_review):
    tab = wait_until_loaded(open_url(start_review(tags=True, detector=False) + ORDER_BY_PATH))
    press_keys(tab, "n", "n", "Home")
    expect_decided_count(tab, 2)
    type_label(tab, "red")
    expect_status(tab, "Added “red” to blue-0.png.")
    press_keys(tab, "Shift+ArrowRight")
    expect(tab.locator("#top-labels [aria-pressed=mixed]")).to_contain_text("red")
    type_label(tab, "red")
    expect_status(tab, "Added “red” to blue-1.png; blue-0.png had it already.")
    type_label(tab, "red")
    expect_status(tab, "2 files, which had it already")
    assert read_stored_labels() == {"blue-0": {"red"}, "blue-1": {"red"}}


@pytest.mark.parametrize("selector", ["button.primary", "#top-labels button >> nth=1"])
def test_double_click_decides_one_file(tab, selector):
    tab.locator(selector).dblclick()
    expect_status(tab, "✓ Saved")
    press_keys(tab, "End", "a")
    expect_status(tab, "✓ Saved red-2.png")
    assert set(read_stored_labels()) == {"blue-0", "red-2"}


def test_sort_again_clears_selection(tab):
    press_keys(tab, "End", "x", "r")
    expect(tab.locator(".tile").first).to_have_attribute("tabindex", "0")
    press_keys(tab, "a")
    expect_decided_count(tab, 1)
    assert set(read_stored_labels()) == {"blue-0"}


@pytest.mark.parametrize("keys", [[], ["x"]])
def test_target_out_of_view_not_decided(paginated_tab, keys):
    press_keys(paginated_tab, *keys)
    paginated_tab.locator(".tile").nth(50).scroll_into_view_if_needed()
    press_keys(paginated_tab, "n")
    expect_status(paginated_tab, "Nothing was decided: the target, blue-0.png, was out of view")
    expect(get_tile(paginated_tab, "blue-0")).to_be_in_viewport()
    expect(paginated_tab.locator("#target")).to_contain_text("blue-0.png")
    press_keys(paginated_tab, "a")
    expect_decided_count(paginated_tab, 1)
    assert read_stored_labels() == {"blue-0": {"blue"}}


def test_typing_in_order_menu_decides_nothing(tab):
    tab.get_by_label("Order").focus()
    tab.keyboard.type("lea")
    expect(tab.get_by_label("Order")).to_have_value("confidence")
    tab.keyboard.type("n1")
    tab.reload()
    expect_decided_count(tab, 0)
    assert read_stored_labels() == {}


def test_restart_restores_added_label(tab, open_url, start_review):
    type_label(tab, "k9")
    expect_decided_count(tab, 1)
    restarted = wait_until_loaded(open_url(start_review() + ORDER_BY_PATH))
    expect_tile_labels(restarted, "k9", "green", "red")
    expect_status(restarted, "differ from the command's")
    assert download_labels(restarted)["blue-0.png"] == "k9"


def test_unlisted_label_notice(open_url, start_review, image_directory):
    path = image_directory / "red" / "red-0.png"
    corrections.replace_corrections(
        [], [Correction(compute_content_hash(path), str(path), ("k9",), (*COLOURS, "k9"))]
    )
    tab = wait_until_loaded(open_url(start_review() + ORDER_BY_PATH))
    expect(tab.locator("#overview")).to_contain_text("The decision on 1 file does not apply")
    tab.get_by_role("button", name="Add “k9”").click()
    expect_decided_count(tab, 1)
    expect(tab.locator("#overview")).to_be_hidden()


def test_external_correction_shown(tab, image_directory):
    store_externally(image_directory / "red" / "red-0.png", "green")
    expect(get_tile(tab, "red-0")).to_contain_text(re.compile("green.*decided"))
    tile_labels = tab.locator(".tile b").all_inner_texts()
    assert list(download_labels(tab).values()) == tile_labels


def test_follower_count_includes_unloaded_files(open_url, start_review, image_directory):
    for index in range(70):
        write_solid_image(image_directory / "red" / f"red-{index}.png", "red", index)
    tab = wait_until_loaded(
        open_url(start_review([*COLOURS, "k9"]) + "#order=path&label=red"), file_count=76
    )
    type_label(tab, "k9")
    expect_decided_count(tab, 1)
    follower_count = int(tab.get_by_role("link", name="k9").locator(".number").inner_text()) - 1
    assert follower_count > 60  # More than the tiles that are loaded.
    expect_status(tab, f"as k9. {follower_count} other files followed.")


@pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C as a signal")
def test_exit_message_quoted_command(open_url, cvr, image_directory, tmp_path):
    directory = image_directory.rename(tmp_path / "my photos")
    script = "from cvr_llm.cli.main import main; main()"
    arguments = ["review", directory, "--labels", "red,green,blue", "--no-browser", "--frames=4"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script, *arguments], **pipes) as process:
        try:
            tab = wait_until_loaded(open_url(process.stdout.readline().strip() + ORDER_BY_PATH))
            type_label(tab, 'Ann\'s "$HOME", too')
            expect_decided_count(tab, 1)
            process.send_signal(signal.SIGINT)
            lines = process.communicate()[1].splitlines()
        finally:
            process.kill()
    review_command, classify_command = map(shlex.split, lines[-2:])
    assert review_command == ["cvr", "review", *classify_command[2:]]
    assert classify_command[-2:] == ["--frames", "4"]
    assert re.search(r"""blue-0\.png +Ann's "\$HOME", too""", cvr(*classify_command[1:]).out)


def test_undo_keeps_newer_external_decision(tab, image_directory):
    type_label(tab, "red")
    expect_decided_count(tab, 1)
    press_keys(tab, "Home")
    type_label(tab, "blue")
    expect_status(tab, "✓ Saved blue-0.png as blue")
    store_externally(image_directory / "blue" / "blue-0.png", "green")
    press_keys(tab, "u")
    expect_status(tab, "Kept the newer decision on 1 file")
    assert [correction.labels for correction in corrections.read_corrections()] == [("green",)]


def test_moved_copy_does_not_replace_newer_decision(tab, tmp_path):
    press_keys(tab, "e")
    tab.get_by_role("button", name="Sort into").click()
    expect_status(tab, "✓ Sorted")
    (tmp_path / "tree/blue/blue-0.png").rename(tmp_path / "tree/green/blue-0.png")
    type_label(tab, "red")
    expect_decided_count(tab, 1)
    press_keys(tab, "e")
    tab.get_by_role("button", name="Sort into").click()
    expect_status(tab, "✓ Sorted")
    assert read_stored_labels() == {"blue-0": {"red"}}


def test_decision_skips_changed_files(tab, image_directory):
    write_solid_image(image_directory / "blue" / "blue-0.png", "yellow")
    (image_directory / "blue" / "blue-1.png").unlink()
    press_keys(tab, "Shift+ArrowRight", "Shift+ArrowRight", "a")
    expect_status(tab, re.compile("blue-0.png: .*replaced.*blue-1.png: .*deleted.*Saved blue-2"))
    assert read_stored_labels() == {"blue-2": {"blue"}}
    get_tile(tab, "blue-0").click()
    expect(tab.locator("#image-pane")).to_contain_text("The file was replaced")


def test_export_skips_changed_files(tab, image_directory, tmp_path):
    write_solid_image(image_directory / "blue" / "blue-0.png", "yellow")
    (image_directory / "blue" / "blue-1.png").unlink()
    labels = download_labels(tab)
    assert [labels[f"blue-{index}.png"] for index in range(3)] == ["", "", "blue"]
    press_keys(tab, "e")
    tab.get_by_role("button", name="Sort into").click()
    expect_status(tab, re.compile("Sorted into.*blue-0.png: .*replaced.*blue-1.png: .*deleted"))
    assert len(list(tmp_path.glob("tree/*/*.png"))) == 7


def test_overwritten_duplicate_uses_intact_copy(open_url, start_review, image_directory):
    duplicate = shutil.copy(image_directory / "blue" / "blue-0.png", image_directory / "z.png")
    tab = wait_until_loaded(open_url(start_review() + "#order=path&label=blue"))
    write_solid_image(duplicate, "yellow")
    press_keys(tab, "Control+a", "a")
    expect_decided_count(tab, 3)
    assert set(read_stored_labels()) == {"blue-0", "blue-1", "blue-2"}
    assert download_labels(tab)["z.png"] == ""


def test_select_all_in_search_selects_hits(open_url, start_review, image_directory):
    shutil.copy(get_sample_path("cat"), image_directory / "IMG_55065.png")
    shutil.copy(get_sample_path("rocket"), image_directory / "cafe\u0301.jpg")
    tab = wait_until_loaded(open_url(start_review()), file_count=11)
    searches = {"a photo of a cat": "IMG_55065", "img 55065": "IMG_55065", "café": "cafe\u0301"}
    for query, name in searches.items():
        tab.get_by_role("searchbox").fill(query)
        with tab.expect_response("**/files*"):
            press_keys(tab, "Enter")
        expect(tab.locator("[aria-selected=true]")).to_have_count(0)
        expect(tab.locator(".divider")).to_have_text(["1 hit", "Other files, nearest first"])
        press_keys(tab, "Control+a")
        expect(tab.locator("[aria-selected=true]")).to_have_attribute("title", re.compile(name))
    assert_accessible_layout(tab)


def test_reload_keeps_order_beyond_first_page(paginated_tab):
    press_keys(paginated_tab, "End")
    expect(paginated_tab.locator(".tile")).to_have_count(75)
    names = get_tile_names(paginated_tab)
    paginated_tab.locator(".tile").nth(70).locator("img").click()
    paginated_tab.reload()
    expect(paginated_tab.locator("#details")).to_contain_text(names[70])
    press_keys(paginated_tab, "ArrowRight")
    expect(paginated_tab.locator("#details")).to_contain_text(names[71])
