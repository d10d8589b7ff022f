"""Stateful test of sorts interleaved with user actions. Only the user may destroy content."""

import json
import os
import shutil
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from cvr_llm.classification.corrections.moves import import_moves
from cvr_llm.classification.corrections.tables import build_export_row, import_table
from cvr_llm.media.discovery import find_media
from cvr_llm.media.files import compute_content_hash
from cvr_llm.storage import corrections
from cvr_llm.storage.corrections import Correction
from cvr_llm.storage.sorted_directory import journal
from cvr_llm.storage.sorted_directory.sorting import sort_files

DIRECTORIES = ["in", "fav", "lib", "other lib"]
destinations = st.sampled_from(DIRECTORIES[2:])
LABELS = ("cat", "pet", "owl")  # No sort assigns "owl".
labels = st.sampled_from(LABELS[:2])
directory_names = st.sampled_from([*LABELS, "Katzen"])
names = st.sampled_from(["a.jpg", "b.jpg", "notes.txt"])
indices = st.integers(0, 11)
sort_arguments = st.tuples(
    st.sampled_from(DIRECTORIES),
    destinations,
    st.lists(labels, min_size=1, max_size=2),
    st.booleans(),
)


class SimulatedInterrupt(BaseException):
    pass


@contextmanager
def interrupt_at_step(step, killed):
    """Raise in file system call number `step`. If `killed`, raise in all later calls as well."""
    steps = count()

    def wrap_function(function):
        def call(*args, **options):
            if ".cvr-lock" not in str(args):  # The OS releases a killed process's lock.
                current_step = next(steps)
                if current_step == step or (killed and current_step > step):
                    raise SimulatedInterrupt
            return function(*args, **options)

        return call

    with ExitStack() as stack:
        for name in ("rename", "replace", "unlink", "rmdir", "mkdir", "symlink", "utime"):
            stack.enter_context(patch.object(os, name, wrap_function(getattr(os, name))))
        stack.enter_context(suppress(SimulatedInterrupt))
        yield


class SortingMachine(RuleBasedStateMachine):
    has_frame_directories = False

    def __init__(self):
        super().__init__()
        self.root, self.unique_contents = Path(tempfile.mkdtemp()).resolve(), map(str, count())
        corrections.replace_corrections(corrections.read_corrections(), [])
        self.decisions = set()  # (hash, label), as given on the review page
        self.moved_hashes = set()  # content that the user has moved, duplicated or linked
        self.exports = []

    def teardown(self):
        shutil.rmtree(self.root)

    def list_visible_paths(self, directory="."):
        """Return the paths under `directory` that have no hidden component."""
        paths = sorted((self.root / directory).rglob("*"))
        return [path for path in paths if "/." not in str(path).removeprefix(str(self.root))]

    def select_path(self, index, predicate=lambda _: True):
        """Return a list of one path that satisfies `predicate`, or an empty list."""
        paths = [
            path
            for path in self.list_visible_paths()
            if path.parent != self.root and predicate(path)
        ]
        return paths and [paths[index % len(paths)]]

    def read_contents(self):
        files = [path for path in self.root.rglob("*") if path.is_file() and not path.is_symlink()]
        internal_names = ("draft", ".cvr-bin", ".cvr-sorted", ".cvr-lock")
        return {
            path.read_text()
            for path in files
            if not any(name in str(path) for name in internal_names)
        }

    def list_media(self, directory):
        paths = [path for path in self.list_visible_paths(directory) if path.exists()]
        if self.has_frame_directories:
            frame_directories = [
                path for path in paths if path.is_dir() and list(path.glob("*.jpg"))
            ]
            return [
                directory
                for directory in frame_directories
                if all(map(Path.is_file, directory.glob("*.jpg")))
            ]
        return [path for path in paths if path.suffix == ".jpg" and path.is_file()]

    @initialize(link=st.booleans(), keep_originals=st.booleans())
    def create_initial_tree(self, link, keep_originals):
        for directory in [*DIRECTORIES, "in/clip"]:
            (self.root / directory).mkdir()
        for name in ("a.jpg", "b.jpg"):
            (self.root / "in/clip" / name).write_text(next(self.unique_contents))
        self.sort(("in", "lib", ["cat"], link))
        if not (link or keep_originals):
            shutil.rmtree(self.root / "in/clip")

    @rule(sort=sort_arguments)
    def sort(self, sort):
        for source, label in self.run_checked_sort(*sort):
            destination = self.root / sort[1]
            pinned = [
                entry.path for entry in journal.read_placements(destination) if entry.is_pinned
            ]
            candidates = [*(destination / label).rglob("*"), *pinned]
            assert any(
                read_media(path) == read_media(source) for path in candidates if path.exists()
            )

    @rule(sort=sort_arguments, step=st.integers(0, 24), killed=st.booleans())
    def interrupt_sort(self, sort, step, killed):
        self.run_checked_sort(*sort, interrupt_at_step(step, killed))

    def run_checked_sort(self, source, destination, labels, link, interruption=None):
        files = self.list_media(source) if source != destination else []
        labelled = [(file, labels[index % len(labels)]) for index, file in enumerate(files)]
        contents, sources = self.read_contents(), list(map(read_media, files))
        stored = corrections.read_corrections()
        with interruption or ExitStack():
            sort_files(
                self.root / destination, labelled, link, sort=journal.SortRecord(LABELS, False)
            )
        assert corrections.read_corrections() == stored, "a sort stored a correction"
        assert contents <= self.read_contents(), "content was lost"
        assert list(map(read_media, files)) == sources, "a file being sorted was modified"
        return labelled

    @rule(index=indices, name=names, is_duplicate=st.booleans())
    def add_file(self, index, name, is_duplicate):
        for directory in self.select_path(index, Path.is_dir):
            if not os.path.lexists(directory / name):
                (directory / name).write_text("0" if is_duplicate else next(self.unique_contents))
                self.record_user_move(directory / name)

    @rule(index=indices)
    def edit_file(self, index):
        for file in self.select_path(index, Path.is_file):
            status = file.stat()
            file.write_text(next(self.unique_contents))
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

    @rule(index=indices)
    def delete_path(self, index):
        for path in self.select_path(index):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    @rule(index=indices, directory=st.sampled_from(["in", "fav", "lib/cat", "lib/pet"]))
    def move_path(self, index, directory):
        for path in self.select_path(index):
            if not os.path.lexists(target := self.root / directory / path.name):
                with suppress(OSError):  # into itself, or into a missing directory
                    is_label_directory = path.parent.name in DIRECTORIES[2:] and path.is_dir()
                    path.rename(target)
                    if self.has_frame_directories or not is_label_directory:
                        self.record_user_move(target)

    @rule(index=indices, use_hard_link=st.booleans())
    def link_path(self, index, use_hard_link):
        paths = [path for directory in DIRECTORIES for path in self.list_media(directory)]
        for path in paths and [paths[index % len(paths)]]:
            if not os.path.lexists(user_link := self.root / "fav" / path.name):
                is_regular_file = path.is_file() and not path.is_symlink()
                if use_hard_link and is_regular_file:
                    user_link.hardlink_to(path)
                else:
                    user_link.symlink_to(path)

    def record_user_move(self, path):
        for moved in [path, *(path.rglob("*") if path.is_dir() else [])]:
            with suppress(ValueError):  # MediaError, for a broken link
                self.moved_hashes.add(compute_content_hash(moved))
            if moved.is_symlink():  # The move may be recorded with the target's earlier hash.
                for name in DIRECTORIES:
                    for placement in journal.read_placements(self.root / name):
                        if placement.source.resolve() == moved.resolve():
                            self.moved_hashes.add(placement.hash)

    @rule(destination=destinations, old_name=directory_names, new_name=directory_names)
    def rename_directory(self, destination, old_name, new_name):
        source, target = self.root / destination / old_name, self.root / destination / new_name
        if source.is_dir() and not os.path.lexists(target):
            source.rename(target)

    @rule()
    def delete_originals(self):
        shutil.rmtree(self.root / "in")
        (self.root / "in").mkdir()

    @rule(destination=destinations)
    def add_moves(self, destination):
        if (self.root / destination / journal.FILE_NAME).exists():
            import_moves(self.root / destination)

    @rule(index=indices, label=st.sampled_from(LABELS))
    def decide_and_export(self, index, label):
        for file in self.select_path(index, Path.is_file):
            decision = Correction(
                compute_content_hash(file), str(file), (label,), LABELS, False, "review"
            )
            corrections.replace_corrections(
                corrections.read_corrections([decision.hash]), [decision]
            )
            self.decisions.add((decision.hash, label))
            self.exports.append(
                [build_export_row(stored) for stored in corrections.read_corrections()]
            )

    @precondition(lambda self: self.exports)
    @rule(index=indices, has_minute_times=st.booleans())
    def import_old_export(self, index, has_minute_times):
        rows = self.exports[index % len(self.exports)]
        if has_minute_times:  # as older releases wrote them
            minute = time.strftime("%Y-%m-%d %H:%M", time.localtime(time.time() - 3600))
            rows = [row | {"time": minute} for row in rows]
        table = self.root / ".cvr-sorted-export.jsonl"
        table.write_text("".join(json.dumps(row) + "\n" for row in rows))
        stored = corrections.read_corrections()
        import_table(table)
        assert corrections.read_corrections() == stored, "an older decision replaced a newer one"

    @invariant()
    def check_corrections_have_user_source(self):
        for correction in corrections.read_corrections():
            if correction.source == "move":
                assert correction.hash in self.moved_hashes
            else:
                assert (correction.hash, *correction.labels) in self.decisions

    @invariant()
    def check_all_content_is_discovered(self):
        paths = map(Path, find_media([str(self.root)], find_copies=journal.find_sorted_copies))
        images = [
            path for path in self.list_visible_paths() if path.suffix == ".jpg" and path.is_file()
        ]
        assert set(map(read_media, images)) <= {
            read_media(path) for path in paths if path.is_file()
        }


class FrameDirectorySortingMachine(SortingMachine):
    has_frame_directories = True


@pytest.mark.parametrize("link", [False, True])
@pytest.mark.parametrize("source", ["clip", "clip/a.jpg"])
def test_rerun_completes_sort_killed_at_any_step(tmp_path, source, link):
    (tmp_path / "clip").mkdir()
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / "clip" / name).write_text(name)
    trees = []
    for step in [10**6, *range(30)]:
        destination = tmp_path / str(step)
        sort_files(destination, [(tmp_path / source, "cat")], False)
        with interrupt_at_step(step, killed=True):
            sort_files(destination, [(tmp_path / source, "pet")], link)
        sort_files(destination, [(tmp_path / source, "pet")], link)
        trees.append({path.relative_to(destination) for path in destination.rglob("*")})
        assert read_media(destination / "pet" / Path(source).name) == read_media(tmp_path / source)
    assert all(tree == trees[0] for tree in trees)


def test_link_through_outdated_copy_is_replaced(tmp_path):
    original, library, other = tmp_path / "a.jpg", tmp_path / "lib", tmp_path / "other"
    original.write_text("content")
    sort_files(library, [(original, "cat")], False)
    sort_files(other, [(library / "cat" / "a.jpg", "cat")], True)
    sort_files(library, [(other / "cat" / "a.jpg", "pet")], True)
    sort_files(library, [(original, "pet")], True)
    assert (library / "pet" / "a.jpg").read_text() == "content"


def read_media(path):
    if path.is_dir():
        return [frame.read_text() for frame in sorted(path.glob("*.jpg")) if frame.is_file()]
    return path.read_text() if path.exists() else None


TestFiles, TestFrameDirectories = SortingMachine.TestCase, FrameDirectorySortingMachine.TestCase
TestFiles.settings = TestFrameDirectories.settings = settings(
    max_examples=50, stateful_step_count=30
)
