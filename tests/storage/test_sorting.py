import json
import os
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvr_llm.media.discovery import find_media
from cvr_llm.storage import overwrite_guard
from cvr_llm.storage.file_names import annotate_file_name
from cvr_llm.storage.sorted_directory import journal
from cvr_llm.storage.sorted_directory.sorting import sort_files


def write_file(path, content="cat"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def create_symlink(target, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def read_tree(directory):
    paths = [path for path in directory.rglob("*") if path.is_symlink() or path.is_file()]
    internal_names = (journal.FILE_NAME, ".cvr-lock")
    return {
        str(path.relative_to(directory)): path.read_text()
        for path in paths
        if path.name not in internal_names
    }


@pytest.fixture
def sorted_root(tmp_path):
    return tmp_path / "lib"


@pytest.mark.parametrize("link", [False, True])
@pytest.mark.parametrize("label", ["cat", "pet"])
@pytest.mark.parametrize("link_depth", [1, 2])
def test_last_copy_survives_sorting_symlink_to_it(tmp_path, sorted_root, link, label, link_depth):
    sort_files(sorted_root, [(original := write_file(tmp_path / "in/a.jpg"), "cat")], False)
    original.unlink()
    user_link = sorted_root / "cat/a.jpg"
    for depth in range(link_depth):
        user_link = create_symlink(user_link, tmp_path / f"fav{depth}/a.jpg")
    for _ in range(2):
        sort_files(sorted_root, [(user_link, label)], link)
        assert read_tree(sorted_root) == {"cat/a.jpg": "cat", f"{label}/a.jpg": "cat"}
        assert user_link.read_text() == "cat"


def test_sorted_symlink_kept_while_input_resolves_through_it(tmp_path, sorted_root):
    sort_files(sorted_root, [(write_file(tmp_path / "in/a.jpg"), "cat")], True)
    user_link = create_symlink(sorted_root / "cat/a.jpg", tmp_path / "fav/a.jpg")
    sort_files(sorted_root, [(user_link, "pet")], False)
    assert user_link.read_text() == (sorted_root / "pet/a.jpg").read_text() == "cat"


def test_broken_symlink_is_recreated(tmp_path, sorted_root):
    sort_files(sorted_root, [(original := write_file(tmp_path / "in/a.jpg"), "cat")], True)
    sort_files(sorted_root, [(original.rename(tmp_path / "a.jpg"), "cat")], True)
    assert read_tree(sorted_root) == {"cat/a.jpg": "cat"}


def test_delete_duplicate_rejects_symlink_to_itself(tmp_path):
    copy = write_file(tmp_path / "lib/a.jpg")
    assert not overwrite_guard.delete_duplicate(copy, create_symlink(copy, tmp_path / "b.jpg"))
    assert read_tree(tmp_path) == {"lib/a.jpg": "cat", "b.jpg": "cat"}


def test_concurrent_delete_duplicate_keeps_both_copies(tmp_path, monkeypatch):
    copies = [write_file(tmp_path / name / "a.jpg") for name in ("one", "two")]
    barrier, is_subset = threading.Barrier(2, timeout=30), overwrite_guard._is_subset

    def synchronized_is_subset(copy, original):
        barrier.wait()
        result = is_subset(copy, original)
        barrier.wait()
        return result

    monkeypatch.setattr(overwrite_guard, "_is_subset", synchronized_is_subset)
    thread = threading.Thread(target=overwrite_guard.delete_duplicate, args=copies)
    thread.start()
    overwrite_guard.delete_duplicate(*copies[::-1])
    thread.join()
    assert read_tree(tmp_path) == {"one/a.jpg": "cat", "two/a.jpg": "cat"}


@pytest.mark.parametrize(
    ("label", "expected_path"), [("pet", "pet/a.jpg"), ("cat", "cat/a (2).jpg")]
)
def test_edit_with_same_size_and_mtime_is_detected(tmp_path, sorted_root, label, expected_path):
    sort_files(sorted_root, [(original := write_file(tmp_path / "in/a.jpg"), "cat")], False)
    shutil.copystat(original, write_file(sorted_root / "cat/a.jpg", "CAT"))
    sort_files(sorted_root, [(original, label)], False)
    assert read_tree(sorted_root) == {"cat/a.jpg": "CAT", expected_path: "cat"}


def test_symlink_to_changed_file_is_not_reused(tmp_path, sorted_root):
    sort_files(sorted_root, [(write_file(tmp_path / "a.jpg"), "cat")], True)
    write_file(tmp_path / "a.jpg", "tiger")
    sort_files(sorted_root, [(write_file(tmp_path / "b.jpg"), "cat")], True)
    assert read_tree(sorted_root) == {"cat/a.jpg": "tiger", "cat/b.jpg": "cat"}


@pytest.mark.parametrize("added_name", [None, "notes.txt", ".hidden", "more/1.jpg", "about.txt"])
def test_frame_directory_removed_only_if_unmodified(tmp_path, sorted_root, added_name):
    frame_directory = write_file(tmp_path / "clip/1.jpg").parent
    write_file(frame_directory / "about.txt", "as shot")
    sort_files(sorted_root, [(frame_directory, "cat")], False)
    if added_name:
        write_file(sorted_root / "cat/clip" / added_name, "mine")
    sort_files(sorted_root, [(frame_directory, "pet")], False)
    assert read_tree(sorted_root / "pet") == {"clip/1.jpg": "cat", "clip/about.txt": "as shot"}
    assert (
        (sorted_root / "cat/clip" / added_name).read_text() == "mine"
        if added_name
        else not (sorted_root / "cat").exists()
    )


def test_frame_directory_containing_destination(tmp_path):
    frame_directory = write_file(tmp_path / "clip/1.jpg").parent
    sort_files(frame_directory / "sorted", [(frame_directory, "cat")], False)
    assert read_tree(frame_directory) == {"1.jpg": "cat", "sorted/cat/clip/1.jpg": "cat"}


def test_user_files_in_destination_are_sorted(tmp_path, sorted_root):
    def run_sort():
        paths = list(map(Path, find_media([str(tmp_path)], find_copies=journal.find_sorted_copies)))
        sort_files(sorted_root, [(path, path.read_text().lower()) for path in paths], False)
        return sorted(path.read_text() for path in paths)

    (
        write_file(tmp_path / "a.jpg"),
        write_file(sorted_root / "rex.jpg", "dog"),
        write_file(sorted_root / "owl/b.jpg", "owl"),
    )
    assert run_sort() == run_sort() == ["cat", "dog", "owl"]
    assert read_tree(sorted_root) == {
        "cat/a.jpg": "cat",
        "dog/rex.jpg": "dog",
        "owl/b.jpg": "owl",
        "rex.jpg": "dog",
    }
    write_file(sorted_root / "cat/a.jpg", "tiger")  # overwrites a sorted copy
    assert run_sort() == ["cat", "dog", "owl", "tiger"]


def test_file_named_like_label_directory_is_kept(tmp_path, sorted_root):
    write_file(sorted_root / "cat", "notes")
    sort_files(sorted_root, [(write_file(tmp_path / "a.jpg"), "cat")], False)
    assert read_tree(sorted_root) == {"cat": "notes", "cat (2)/a.jpg": "cat"}


def test_journal_omits_only_removals_by_sort(tmp_path, sorted_root):
    first, second = write_file(tmp_path / "a.jpg"), write_file(tmp_path / "b.jpg", "dog")
    sort_files(sorted_root, [(first, "cat"), (second, "cat")], False)
    (sorted_root / "cat/b.jpg").unlink()
    sort_files(sorted_root, [(first, "big/cat")], False)
    placements = {
        (placement.source, placement.label, placement.is_intact())
        for placement in journal.read_placements(sorted_root)
    }
    assert placements == {(first, "big/cat", True), (second, "cat", False)}


@given(st.binary() | st.sampled_from([b"1", b"[]", b'{"at": 1}', b'{"at": ["..", "a"]}']))
def test_corrupt_journal_line_is_skipped(tmp_path_factory, line):
    directory = tmp_path_factory.mktemp("lib")
    entry = {"format": 1, "at": ["cat", "a.jpg"], "from": "a.jpg", "hash": "0"}
    (directory / journal.FILE_NAME).write_bytes(line + b"\n" + json.dumps(entry).encode())
    assert [placement.path for placement in journal.read_placements(directory)] == [
        directory / "cat/a.jpg"
    ]


@pytest.mark.parametrize("name", ["x" * 251 + ".jpg", "猫" * 83 + "xx.jpg", "x." + "y" * 253])
def test_name_collision_at_max_length(tmp_path, sorted_root, name):
    files = [write_file(tmp_path / content / name, content) for content in ("one", "two")]
    for label in ("cat", "cat", "pet"):
        sort_files(sorted_root, [(file, label) for file in files], False)
        assert (
            sorted(read_tree(sorted_root).values())
            == sorted(read_tree(sorted_root / label).values())
            == ["one", "two"]
        )


@given(st.text("aé猫. ", min_size=1, max_size=120), st.integers(2, 10**6))
def test_annotate_file_name_fits_and_keeps_suffix(stem, number):
    name = annotate_file_name(f"x{stem}.jpg", number)
    assert name.endswith(f" ({number}).jpg")
    assert len(name.encode()) <= 255


@pytest.mark.parametrize("has_same_content", [False, True])
def test_stat_calls_scale_linearly(tmp_path, monkeypatch, has_same_content):
    """Sort files that share a name, sort them again, and relabel them."""
    calls = Counter()

    def count_calls(function):
        return lambda *args, **options: calls.update(["all"]) or function(*args, **options)

    for name in ("stat", "lstat"):
        monkeypatch.setattr(os, name, count_calls(getattr(os, name)))

    def measure_stat_calls(file_count):
        directory = tmp_path / str(file_count)
        files = [
            write_file(directory / f"{index}/a.jpg", "cat" if has_same_content else str(index))
            for index in range(file_count)
        ]
        for label in ("cat", "cat", "pet"):
            calls.clear()
            sort_files(directory / "lib", [(file, label) for file in files], False)
            yield calls["all"]
            assert (
                len(read_tree(directory / "lib"))
                == len(read_tree(directory / "lib" / label))
                == file_count
            )

    assert all(
        large < 4.2 * small
        for small, large in zip(measure_stat_calls(40), measure_stat_calls(160), strict=True)
    )


@given(st.lists(st.sets(st.sampled_from("abc"), min_size=1), min_size=1, max_size=4), st.booleans())
def test_file_is_under_exactly_its_latest_tags(tmp_path_factory, tag_sets, link):
    sorted_root = tmp_path_factory.mktemp("lib")
    photo = write_file(sorted_root / "photo.jpg")
    for tags in tag_sets:
        sort_files(sorted_root / "sorted", [(photo, tag) for tag in sorted(tags)], link)
        assert read_tree(sorted_root / "sorted") == {f"{tag}/photo.jpg": "cat" for tag in tags}


def test_user_file_is_copied_to_its_other_tags(sorted_root):
    user_file = write_file(sorted_root / "cat" / "a.jpg")
    for tags in (["cat", "pet"], ["cat", "pet"], ["cat"]):
        sort_files(sorted_root, [(user_file, tag) for tag in tags], link=False)
        assert read_tree(sorted_root) == {f"{tag}/a.jpg": "cat" for tag in tags}
